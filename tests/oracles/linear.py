"""The dense oracle's models and data in pcsim's terms."""

import numpy as np

import pcsim


def as_model(A, B, C, state_sd, cause_sd, obs_sd, smoothness):
    return pcsim.Model(
        equations="dx/dt = A @ x + B @ v\nv = 0\ny = C @ x",
        dt=1,
        smoothness=smoothness,
        variables={
            "x": {"size": len(A), "noise": state_sd, "start": 0, "start_sd": 0},
            "v": {"size": np.shape(B)[1], "noise": cause_sd},
            "y": {"columns": [f"y{k}" for k in range(len(C))], "noise": obs_sd},
        },
        parameters={"A": A, "B": B, "C": C},
    )


def as_data(y):
    """The oracle's states are 0 one bin before its first row."""
    return {"y": np.vstack([np.full(y.shape[1], np.nan), y])}


def golden_convolution(case):
    """The shipped model at the noise levels of one of SPM's cases, its data, and the true states."""
    level = case["inputs"]["levels"][0]
    noises = {"x.noise": level["log_precision_state"], "y.noise": level["log_precision_output"]}
    model = pcsim.load_model("convolution").updated({key: np.exp(-value / 2) for key, value in noises.items()})
    y = np.transpose(case["inputs"]["y"])
    return model, {"time": np.arange(1, len(y) + 1), "y": y}, np.transpose(case["truth"]["x"])


def roll_rate_score(result, flight):
    """Bos et al.'s score: the squared error summed over each block of 240 rows, less 10 at each end."""
    error = result.mean["roll_rate"].values[:, 0] - flight["roll_rate"].to_numpy()
    return (error.reshape(-1, 240)[:, 10:-10] ** 2).sum(1).mean()
