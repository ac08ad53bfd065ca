import numpy as np
import pytest

import pcsim


@pytest.fixture(scope="session")
def regression():
    """y = u @ b + noise of s.d. 0.5, with b ~ N(0, 1), and three true coefficients of six."""
    rng = np.random.default_rng(0)
    u = rng.normal(size=(60, 6))
    model = pcsim.Model(
        equations="y = u @ b",
        variables={"u": {"columns": list("abcdef")}, "y": {"columns": ["y"], "noise": 0.5}},
        parameters={"b": {"sd": 1, "shape": 6, "prune": True}},
    )
    return model, {"u": u, "y": u @ [1, 0, -0.7, 0, 0, 0.4] + 0.5 * rng.normal(size=60)}


@pytest.fixture(scope="session")
def decay():
    """One state seen in noise, with its rate and both noise levels to learn."""
    model = pcsim.Model(
        equations="dx/dt = -rate * x\ny = x",
        dt=1,
        variables={
            "x": {"noise": {"about": 1, "factor": 3}},
            "y": {"columns": ["y"], "noise": {"about": 0.5, "factor": 3}},
        },
        parameters={"rate": {"mean": 0.3, "sd": 0.3}},
    )
    return model, pcsim.simulate(model, 300, seed=1)["y"].values.ravel()
