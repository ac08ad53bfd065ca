"""Nonlinear models with data whose hidden truth is known."""

import json
from pathlib import Path

import numpy as np

import pcsim

GOLDEN = Path(__file__).parents[3] / "shared" / "golden"


def golden_case(name, folder=GOLDEN):
    """The shipped "lorenz", "double_well" or "birdsong", SPM's data for it, and the truth (time, channel)."""
    case = json.loads((folder / f"dem_{name}.json").read_text())
    y, x, v = (np.transpose(array) for array in (case["inputs"]["y"], case["truth"]["x"], case["truth"]["v"]))
    truth = {
        "lorenz": {"x": x},
        "double_well": {"x": x, "v": v},
        "birdsong": {"fast": x[:, :3], "slow": x[:, 3:], "control": v},
    }[name]
    model = pcsim.load_model(name)
    return model, {"time": np.arange(1.0, len(y) + 1), model.having("output")[0].name: y}, truth


def song(seed, samples=128):
    """The birdsong model and a song that starts near the attractors, far from the model's own start."""
    model = pcsim.load_model("birdsong")
    start = {"fast.start": [0, 0, 25], "fast.start_sd": 4, "slow.start": [0, 0, 29], "slow.start_sd": 4}
    return model, pcsim.simulate(model.updated(start), np.arange(1.0, samples + 1), seed=seed)


def swing(seed, samples=128):
    """The pendulum, and a swing that starts from a draw of its prior."""
    model = pcsim.load_model("pendulum")
    return model, pcsim.simulate(model, 0.1 * np.arange(samples), seed=seed)


def three_levels(seed, samples=128):
    """A slow drift sets an oscillator's rate; that oscillator pushes a Van der Pol one, which is seen."""
    model = pcsim.Model(
        equations="""
        ddrift/dt = -drift / 60
        rate = 0.15 + 0.06 * tanh(drift)
        dmiddle/dt = rate * [middle[1], -middle[0]] + 0.05 * (1 - sum(middle^2)) * middle
        push = 0.2 * middle[0]
        dlow/dt = 0.5 * [low[1], 0.5 * (1 - low[0]^2) * low[1] - low[0]] + [0, push]
        y = [low[0], 2 * tanh(low[1] / 2)]
        """,
        time="t",
        smoothness=0.5,
        variables={
            "low": {"size": 2, "noise": 0.02, "start": 0, "start_sd": 1.5},
            "middle": {"size": 2, "noise": 0.02, "start": 0, "start_sd": 1},
            "drift": {"noise": 0.1, "start": 0, "start_sd": 1},
            "rate": {"noise": 0.005},
            "push": {"noise": 0.01},
            "y": {"columns": ["y1", "y2"], "noise": 0.1},
        },
    )
    return model, pcsim.simulate(model, np.arange(1.0, samples + 1), seed=seed)
