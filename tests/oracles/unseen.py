"""Nonlinear models of other kinds than those on which the default circuit was tuned. Each has a hidden "x"."""

import numpy as np

import pcsim


def _model(equations, x, outputs, noise, dt=None, **more):
    variables = {"x": x, "y": {"columns": [f"y{k}" for k in range(outputs)], "noise": noise}} | more
    return pcsim.Model(equations=equations, variables=variables, **({"dt": dt} if dt else {}))


def _state(noise, start, start_sd, **more):
    return {"size": np.size(start), "noise": noise, "start": start, "start_sd": start_sd} | more


MODELS = {
    "excitable_cell": _model(
        "dx/dt = [x[0] - x[0]^3 / 3 - x[1] + 0.3, 0.08 * (x[0] + 0.7 - 0.8 * x[1])]\ny = sigmoid(3 * x[0])",
        _state([0.2, 0.02], [-1, -0.3], 0.5), 1, 0.1, dt=2,
    ),
    "bearings": _model(
        "dx/dt = [x[2], x[3], -0.05 * x[0] - 0.2 * x[2], -0.05 * (x[1] - 4) - 0.2 * x[3]]\n"
        "y = x[0] / sqrt(x[0]^2 + x[1]^2 + 0.1)",
        _state([0, 0, 0.25, 0.25], [0, 4, 0, 0], [1.5, 1.5, 0.3, 0.3]), 1, 0.02, dt=1,
    ),
    "predators": _model(
        "dx/dt = [1 - exp(x[1]) - 0.15 * exp(x[0]), exp(x[0]) - 1]\ny = exp(x[1])",
        _state(0.25, [0, 0], 0.7), 1, 0.3, dt=1,
    ),
    "duffing_gusts": _model(
        "dx/dt = [x[1], x[0] - x[0]^3 - 0.3 * x[1] + v]\nv = 0\ny = max(x[0], 0.3 * x[0])",
        _state(0, [0, 0], 0.8), 1, 0.2, dt=0.7, v={"noise": 0.4, "smoothness": 0.5},
    ),
    "phase_slips": _model("dx/dt = 0.8 - sin(x)\ny = cos(x)", _state(0.5, 0.9, 0.5), 1, 0.15, dt=1),
    "wilson_cowan": _model(
        "dx/dt = -x + sigmoid([12 * x[0] - 10 * x[1] - 3 + 1.5 * sin(t / 3), 10 * x[0] - 2 * x[1] - 5])\n"
        "y = x[0] - x[1]",
        _state(0.06, [0.2, 0.2], 0.2), 1, 0.08, dt=1,
    ),
    "rossler": _model(
        "dx/dt = [-x[1] - x[2], x[0] + 0.2 * x[1], 0.2 + x[2] * (x[0] - 5.7)]\ny = x[1]",
        _state([0.1, 0.1, 0], [0, -5, 0.1], [2, 2, 0.02]), 1, 1.5, dt=0.8,
    ),
    "toggle_switch": _model(
        "dx/dt = 3 / (1 + [x[1], x[0]]^2) - x\ny = tanh(x[0] / 2)", _state(0.5, [1.2, 1.2], 0.5), 1, 0.2, dt=2
    ),
    "two_beacons": _model(
        "x = [0.2, 0.3]\ny = sqrt([(x[0] - 1)^2, (x[0] + 1)^2] + x[1]^2)", {"size": 2, "noise": 1}, 2, 0.05
    ),
    "dry_friction": _model(
        "dx/dt = [x[1], -x[0] - 0.4 * sign(x[1])]\ny = x[0]", _state([0, 0.6], [1, 0], 0.5), 1, 0.2, dt=1
    ),
}  # fmt: skip


def records(name, seeds, samples=100):
    """The true x (record, sample, channel) and data (record, sample, output)."""
    drawn = [pcsim.simulate(MODELS[name], samples if MODELS[name].dt else 40, seed=seed) for seed in seeds]
    return tuple(np.array([each[variable].values for each in drawn]) for variable in "xy")
