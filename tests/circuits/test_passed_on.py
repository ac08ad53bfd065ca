"""The free energy of a white output that other equations use."""

import numpy as np
import pytest

import pcsim

LINKS = [{}, {"lateral": [[0, 0.4], [0.4, 0]]}]


def chain(equations, links):
    variables = {
        "x": {"size": 2, "noise": 0.5},
        "y": {"columns": ["a", "b"], "noise": 0.3} | links,
        "z": {"columns": ["c", "d"], "noise": 0.2},
    }
    return pcsim.Model(equations=equations, dt=1, variables=variables)


@pytest.mark.parametrize("links", LINKS)
@pytest.mark.parametrize("scheme", ["sampled", "continuous"])
def test_a_use_too_weak_to_matter_barely_changes_the_scores(scheme, links):
    used, unused = (chain(f"dx/dt = -0.5 * x\ny = x\nz = x{use}", links) for use in (" + 1e-9 * y", ""))
    data = pcsim.simulate(unused, 30, 0)
    found, plain = (pcsim.infer(model, data, scheme=scheme, tau=0.001) for model in (used, unused))
    # The flow's gain follows other units, and so lags differently; the hold's path is the same.
    tolerance = 1e-3 if scheme == "sampled" else 0.25
    assert float(found.free_energy.sum()) == pytest.approx(float(plain.free_energy.sum()), rel=tolerance)
    assert found.free_action == pytest.approx(plain.free_action, rel=tolerance)


@pytest.mark.parametrize("links", LINKS)
@pytest.mark.parametrize("scheme", ["sampled", "continuous", "local"])
def test_static_rows_descend_from_a_moderate_height_to_their_surprise(scheme, links):
    model = chain("x = 0\ny = x\nz = y", links)
    drawn = pcsim.simulate(model, 5, 0)
    data = {name: drawn[name].values.copy() for name in "yz"}
    data["y"][1, 0] = data["y"][2] = np.nan
    found, surprise = pcsim.infer(model, data, scheme=scheme), pcsim.infer(model, data, "reference").surprise.values
    assert found.free_energy.values == pytest.approx(surprise, abs=1e-5)
    excess = found.traces["free_energy"].values.reshape(5, -1) - surprise[:, None]
    assert excess.min() > -1e-5
    assert excess.max() < 100  # the prior misses each of four channels by a few s.d. of its noise
