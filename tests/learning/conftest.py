import numpy as np
import pytest

import pcsim
from pcsim.learning.review import Reviewer
from pcsim.run.simulator import Simulator

CHAIN = 0.5 * np.eye(4, k=-1) - np.eye(4, k=1) - 0.25 * np.eye(4)


@pytest.fixture(scope="session")
def chain():
    """The true weights of a four-node chain."""
    return CHAIN


@pytest.fixture(scope="session")
def network():
    """Four nodes in white noise, with every synapse a candidate."""
    return pcsim.Model(
        equations="dx/dt = A @ x\ny = x",
        dt=1,
        variables={"x": {"size": 4, "noise": 1}, "y": {"columns": list("abcd"), "noise": 0.3}},
        parameters={"A": {"sd": 0.5, "shape": [4, 4], "diagonal": -0.5, "prune": True}},
    )


@pytest.fixture(scope="session")
def day(network):
    return lambda seed, A=CHAIN, bins=600: pcsim.simulate(network, bins, seed, parameters={"A": A})


@pytest.fixture(scope="session")
def awake(network, day):
    return pcsim.wake(network, day(0))


@pytest.fixture(scope="session")
def slept(awake):
    return pcsim.sleep(awake)


@pytest.fixture(scope="session")
def regression():
    """Makes the model y = w · u."""

    def make(size, noise=0.5, **keys):
        return pcsim.Model(
            equations="y = w @ u",
            variables={"u": {"columns": [f"u{k}" for k in range(size)]}, "y": {"columns": ["y"], "noise": noise}},
            parameters={"w": {"sd": 2, "shape": [size], "prune": True}},
            **keys,
        )

    return make


@pytest.fixture
def unreviewed(monkeypatch):
    """Waking ends where its one pass does."""
    monkeypatch.setattr(Reviewer, "review", lambda *_: None)


@pytest.fixture
def plans(monkeypatch):
    """The plan of every step that a simulator takes during the test."""
    taken, step = [], Simulator.step
    monkeypatch.setattr(Simulator, "step", lambda self, *a, **k: taken.append(self.plan) or step(self, *a, **k))
    return taken
