import pytest

import pcsim


@pytest.fixture(scope="session")
def timed():
    """Two observed columns and a known input, with a time column."""
    return pcsim.Model(
        equations="dx/dt = -x + u\ny = [x, 2*x]",
        time="t",
        variables={"x": {"noise": 1}, "y": {"columns": ["left", "right"], "noise": 0.5}, "u": {"columns": ["drive"]}},
    )


@pytest.fixture(scope="session")
def stepped(timed):
    return timed.updated({"time": None, "dt": 0.5})
