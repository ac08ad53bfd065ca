"""SPM's dual and triple estimation problems: two weights and two noise levels of the convolution model."""

import numpy as np

import pcsim

TIME = np.arange(1.0, 33)
BUMP = np.exp(-((TIME - 12) ** 2) / 4)
NOISE = np.exp(-4.0)  # log precision 8
TRUTH = {"A[1,0]": -0.5, "C[0,0]": 0.125, "y.noise": np.log(NOISE), "x.noise": np.log(NOISE)}


def convolution(cause: dict | None, noise: dict | float = NOISE, learn: bool = False) -> "pcsim.Model":
    """`cause` holds the hidden cause's keys; with None the cause is a known input."""
    keys = pcsim.load_model("convolution").to_dict()
    variables, parameters = keys["variables"], keys["parameters"]
    variables["x"] |= {"noise": noise, "start_sd": 0}
    variables["y"]["noise"] = noise
    variables["v"] = {"columns": ["v"]} if cause is None else cause
    if cause is None:
        keys["equations"] = keys["equations"].replace("v = 0\n", "")
    for name, place in {"A": (1, 0), "C": (0, 0)}.items() if learn else ():
        mean = np.array(parameters[name], float)
        sd = np.zeros(mean.shape)
        mean[place], sd[place] = 0, np.exp(4)
        parameters[name] = {"mean": mean, "sd": sd}
    return pcsim.Model(**keys)


def learner(problem: str) -> "pcsim.Model":
    """The model with SPM's priors. "bump" also learns the cause's size and smoothness."""
    vague = {"about": np.exp(-2), "factor": np.exp(2), "shared": True}  # log precision N(4, 16)
    loose = {"noise": {"about": 1, "factor": np.exp(2)}, "smoothness": {"about": 1, "factor": np.e}}
    cause = {"dual": None, "bump": loose}.get(problem, {"noise": 1})
    return convolution(cause, NOISE if problem == "parameters_only" else vague, learn=True)


def recorded(y: list) -> dict:
    """One of SPM's records, which has a row per channel, as data."""
    return {"t": TIME, "y": np.transpose(y), "v": BUMP}
