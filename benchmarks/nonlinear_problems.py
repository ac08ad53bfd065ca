"""Nonlinear models to learn, each with the values that its records are drawn at."""

from typing import Any, NamedTuple

import numpy as np

import pcsim


class Problem(NamedTuple):
    """`world` draws the records at `times`, and `priors` say what is learnt from them."""

    world: pcsim.Model
    times: np.ndarray
    priors: dict[str, Any]

    @property
    def learner(self) -> pcsim.Model:
        return self.world.updated(self.priors)

    def record(self, seed: int) -> Any:
        return pcsim.simulate(self.world, self.times, seed)

    def z_scores(self, learnt: Any) -> np.ndarray:
        """Each learnt entry's distance from the truth, in posterior s.d."""
        values = {name: parameter.mean for name, parameter in self.world.parameters.items()}
        values |= {f"{name}.noise": variable.noise for name, variable in self.world.variables.items()}
        return (learnt.vector - learnt.unknowns.vector({key: values[key] for key in self.priors})) / learnt.entry_sd


def _model(equations: str, noise: float, parameters: dict[str, Any], outputs: int = 1, **hidden: Any) -> pcsim.Model:
    output = {"columns": [f"y{k}" for k in range(outputs)], "noise": noise}
    clock: dict[str, Any] = {"time": "t"} if "/dt" in equations else {}
    return pcsim.Model(equations=equations, **clock, variables=hidden | {"y": output}, parameters=parameters)


def _state(noise: Any, start: Any, start_sd: float) -> dict[str, Any]:
    return {"size": np.size(start), "noise": noise, "start": start, "start_sd": start_sd}


def _normal(mean: Any, sd: float) -> dict[str, Any]:
    return {"mean": mean, "sd": sd}


def _noises(**about: float) -> dict[str, Any]:
    return {f"{name}.noise": {"about": value, "factor": 3, "shared": True} for name, value in about.items()}


def problems() -> dict[str, Problem]:
    lorenz, chaos = pcsim.load_model("lorenz"), {"c": _normal(40, 10)}
    well = _model("dx/dt = a * x - b * x^3\ny = x", 0.3, {"a": 1.5, "b": 1}, x=_state(1, 0, 1))
    wells = {"a": _normal(1, 1), "b": _normal(1, 0.5), **_noises(x=0.7, y=0.2)}
    neuron = _model(
        "dx/dt = [c * (x[0] - x[0]^3 / 3 + x[1]), (a - x[0] - b * x[1]) / c]\ny = x[0]",
        0.3, {"a": 0.2, "b": 0.2, "c": 3}, x=_state(0, [0, 0], 1),
    )  # fmt: skip
    oscillator = _model(
        "dx/dt = [x[1], m * (1 - x[0]^2) * x[1] - k * x[0]]\ny = x[0]", 0.3, {"m": 1.5, "k": 1},
        x=_state([0, 0.7], [0, 0], 2),
    )  # fmt: skip
    rates = _model("dx/dt = W @ tanh(x) - x\ny = x", 0.5, {"W": [[1.5, -2], [2, 0.5]]}, 2, x=_state(1, [0, 0], 1))
    growth = _model("dx/dt = r - k * exp(x)\ny = x", 0.4, {"r": 1, "k": 0.5}, x=_state(0.7, 0, 1))
    decay, seen = "dx/dt = a * (m - x)\n", {"a": 0.5, "m": 0.5}
    seeing = {"a": _normal(1, 0.5), "m": _normal(0, 1), **_noises(x=0.5, y=0.2)}
    steered = _model(
        "dx/dt = g * tanh(v) - a * x\nv = 0\ny = x", 0.1, {"g": 2, "a": 0.5},
        x=_state(0.1, 0, 1), v={"noise": 1.5, "smoothness": 0.5},
    )  # fmt: skip
    factor = _model("v = 0\ny = tanh(w * v + b)", 0.2, {"w": [1, -0.7, 1.5], "b": [0, 0.5, -0.3]}, 3, v={"noise": 1})
    friction = _model("dx/dt = -a * sign(x) - b * x\ny = x", 0.2, {"a": 1, "b": 0.2}, x=_state(1, 0, 1))
    relaxation = _model(
        "dx/dt = [x[1], m * (1 - x[0]^2) * x[1] - x[0]]\ny = x[0]", 0.2, {"m": 5}, x=_state([0.1, 0.3], [1, 0], 0.5)
    )
    clipped = _model("dx/dt = -a * x\ny = min(max(x, -0.5), 0.5)", 0.03, {"a": 0.2}, x=_state(0.6, 0, 1))
    return {
        "lorenz": Problem(lorenz, np.arange(200.0), chaos),
        "lorenz_tight": Problem(lorenz.updated({"x.start_sd": 0.01}), np.arange(200.0), chaos),
        "lorenz_all": Problem(
            lorenz, np.arange(300.0), chaos | {"a": _normal(15, 5), "b": _normal(-3, 2), **_noises(y=0.5)}
        ),
        "well_fine": Problem(well, 0.1 * np.arange(2000), wells),
        "well_coarse": Problem(well, 0.4 * np.arange(1000), wells),
        "neuron": Problem(
            neuron,
            0.2 * np.arange(200),
            {"a": _normal(0, 0.4), "b": _normal(0, 0.4), "c": _normal(2, 1), **_noises(y=0.5)},
        ),
        "oscillator": Problem(
            oscillator, 0.4 * np.arange(400), {"m": _normal(1, 1), "k": _normal(1.5, 1), **_noises(y=0.5)}
        ),
        "rates": Problem(rates, 0.5 * np.arange(600), {"W": _normal(np.zeros((2, 2)), 2), **_noises(x=0.7, y=0.3)}),
        "growth": Problem(
            growth, 0.5 * np.arange(600), {"r": _normal(0.5, 1), "k": _normal(0.5, 0.5), **_noises(x=0.5, y=0.3)}
        ),
        "pendulum": Problem(
            pcsim.load_model("pendulum"),
            0.1 * np.arange(300),
            {"gravity": _normal(8, 3), "damping": _normal(0.5, 0.5), **_noises(velocity=0.5, position=0.2)},
        ),
        "exponential_output": Problem(
            _model(decay + "y = exp(x)", 0.5, seen, x=_state(0.6, 0, 1)), 0.5 * np.arange(600), seeing
        ),
        "saturating_output": Problem(
            _model(decay + "y = tanh(x)", 0.1, seen, x=_state(0.6, 0, 1)), 0.5 * np.arange(600), seeing
        ),
        "rectified_output": Problem(
            _model(decay + "y = max(x, 0)", 0.1, seen, x=_state(0.8, 0, 1)), 0.5 * np.arange(600), seeing
        ),
        "factor": Problem(factor, np.arange(300.0), {"w": _normal([0.5, -0.5, 0.5], 1), "b": _normal(np.zeros(3), 1)}),
        "friction": Problem(friction, 0.2 * np.arange(800), {"a": _normal(0.5, 1), "b": _normal(0.5, 0.5)}),
        "saturating_cause": Problem(steered, 0.5 * np.arange(400), {"g": _normal(1, 1), "a": _normal(1, 0.5)}),
        "van_der_pol": Problem(relaxation, np.arange(60.0), {"m": _normal(4, 1.5)}),
        "clipped_sensor": Problem(clipped, np.arange(500.0), {"a": _normal(0.5, 0.5), **_noises(x=1, y=0.3)}),
    }
