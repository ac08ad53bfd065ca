"""Generalised coordinates against Kalman filtering as noise grows smoother, at equal look-ahead.

The Kalman filter takes every noise as white. Its noise levels are tuned against the truth of the very
record that it is scored on, which can only flatter it. The circuit is not tuned.
"""

import matplotlib.pyplot as plt
import numpy as np
from scipy.optimize import minimize

import pcsim
from pcsim.plot.style import BLUE, GREY, VERMILION


def error(model, data, **solver):
    """The RMS error of the states, once the start is forgotten."""
    mean = pcsim.infer(model, data, record=False, **solver).mean["x"]
    return np.sqrt(np.mean((mean.values - data["x"].values)[20:] ** 2))


def kalman_error(model, data, lookahead):
    white = model.updated({f"{name}.smoothness": 0 for name in model.variables})
    causes = [name for name in model.variables if name not in ("x", "y")]

    def score(logs):
        noises = {"x.noise": np.exp(logs[:2])} | {f"{v}.noise": np.exp(log) for v, log in zip(causes, logs[2:])}
        return error(white.updated(noises), data, solver="reference", lookahead=lookahead)

    first = np.array([-4, -3, 0] if causes else [-3, 0])
    simplex = [first, *(first - np.eye(len(first)))]
    return minimize(score, first, method="Nelder-Mead", options={"initial_simplex": simplex, "maxfev": 30}).fun


def contest(name, smoothness, lookahead, samples=500):
    """The errors of the exact posterior, the circuit and the Kalman filter, at this smoothness."""
    model = pcsim.load_model(name)
    model = model.updated({f"{v.name}.smoothness": smoothness for v in model.variables.values() if v.smoothness})
    data = pcsim.simulate(model, np.arange(samples), seed=0)
    exact, circuit = (error(model, data, solver=s, lookahead=lookahead) for s in ("reference", "rate"))
    return exact, circuit, kalman_error(model, data, lookahead)


def main():
    figure, axes = plt.subplots(1, 2, figsize=(10, 4), layout="constrained")
    smoothness = [1 / 8, 1 / 2, 1, 2, 4]
    print("RMS error over the exact posterior's, at smoothness", *smoothness)
    for ax, name in zip(axes, ("spring", "convolution")):
        for lookahead, style in ((0, "o-"), (3, "s--")):
            exact, circuit, kalman = np.transpose([contest(name, s, lookahead) for s in smoothness])
            for label, errors, colour in (("Kalman", kalman, VERMILION), ("circuit", circuit, BLUE)):
                label = f"{label}, look-ahead {lookahead}"
                print(f"  {name:12}{label:23}", *(f"{ratio:6.3f}" for ratio in errors / exact))
                ax.semilogx(smoothness, errors / exact, style, color=colour, label=label, fillstyle="none")
        ax.axhline(1, color=GREY, linewidth=0.6, zorder=0)
        ax.set_xticks(smoothness, [f"{s:g}" for s in smoothness])
        ax.set_xticks([], minor=True)
        ax.set(xlabel="Smoothness of the noise (sample intervals)", title=f"The {name} model")
        ax.spines[["top", "right"]].set_visible(False)
    plt.setp(axes, ylabel="RMS error of the states / exact posterior's")
    axes[0].legend(frameon=False)
    figure.savefig("smoothness.png", dpi=200)


if __name__ == "__main__":
    main()
