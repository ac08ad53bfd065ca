import numpy as np
import pytest

import pcsim
from pcsim.data.trials import as_trials
from pcsim.result.estimate import Estimate
from pcsim.result.result import assemble

WIRING = {
    "populations": [
        {"name": "y.error", "size": 1, "role": "error", "variable": "y"},
        {"name": "y.prediction", "size": 1, "role": "prediction", "variable": "y"},
        {"name": "v.error", "size": 1, "role": "error", "variable": "v"},
        {"name": "x.prediction", "size": 2, "role": "prediction", "variable": "x"},
        {"name": "$clock$", "size": 1, "role": "sense", "variable": ""},
    ],
    "projections": [
        {"source": "y.error", "target": "x.prediction", "synapses": 2},
        {"source": "x.prediction", "target": "x.prediction", "synapses": 4},
        {"source": "x.prediction", "target": "y.prediction", "synapses": 1},
    ],
}


@pytest.fixture(scope="session")
def model():
    return pcsim.Model(
        equations="dx/dt = [x[1], v + u]\ny = x[0]\nv = 0",
        time="t",
        variables={
            "x": {"size": 2, "noise": 1},
            "v": {"noise": 1},
            "y": {"columns": ["y"], "noise": 1},
            "u": {"columns": ["u"]},
        },
    )


@pytest.fixture(scope="session")
def made(model):
    """Makes results whose numbers are known: channel c has mean (c + 1) t² + shift, and s.d. 2."""

    def estimate(time, shift):
        scale, steps = np.arange(1, 5), np.arange(3 * len(time))
        motion = np.stack([time**2, 2 * time, 2 + 0 * time], axis=1)[..., None] * scale
        return Estimate(
            mean=motion[:, 0] + shift,
            sd=np.full((len(time), 4), 2.0),
            series={"free_energy": time + 1, "accuracy": -time, "complexity": np.ones(len(time))},
            totals={"free_action": float(len(time))},
            motion=motion,
            neural_time=steps / 10,
            held_sample=steps // 3,
            traces={
                "y.error": -1.0 * steps[:, None],
                "x.prediction": np.outer(steps, [1.0, 2]),
                "free_energy": steps / 2,
            },
            spikes={
                "population": np.array(["y.error", "x.prediction"]),
                "neuron": np.array([3, len(time)]),
                "time": np.array([0.1, 0.2]),
            },
            facts={"units": 6, "synapses": 7, "wiring": WIRING},
        )

    def make(*times, shift=0.0, rate=None):
        data = [{"time": time, "y": np.sin(time), "u": time} for time in map(np.array, times)]
        data = data if len(data) > 1 else data[0]
        trials = as_trials(model, data)
        settings = {"solver": "rate", "scheme": "sampled", "lookahead": np.int64(2)}
        estimates = [estimate(trial.time, shift) for trial in trials]
        return assemble(model, data, trials, estimates, settings, rate=rate, seconds=1.5)

    return make
