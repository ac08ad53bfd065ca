"""Lateral links as synapses that waking changes and sleep removes."""

import numpy as np
import pytest

import pcsim
from pcsim.data.trials import as_trials
from pcsim.learning import replay
from pcsim.model.unknowns import Unknowns
from tests.fit.scores import scorer

PAIR = np.array([[0, 0.6, 0], [0.6, 0, 0], [0, 0, 0]])


def regions(name, smoothness):
    variables = {"x": {"size": 3, "noise": 1 if name == "x" else 0.2}, "y": {"columns": list("abc"), "noise": 0.3}}
    variables[name] |= {"lateral": {"sd": 0.3, "init": 0, "prune": True}, "smoothness": smoothness}
    return pcsim.Model(equations="dx/dt = -x\ny = x", dt=1, kernel="matern32", variables=variables)


@pytest.mark.parametrize(("name", "smoothness"), [("x", 0), ("x", 0.7), ("y", 0)])
def test_a_pruned_link_leaves_every_circuit_and_may_regrow(name, smoothness, plans):
    model, key = regions(name, smoothness), f"{name}.lateral"
    data = pcsim.simulate(model, 200, parameters={key: PAIR}, seed=1)
    awake, fitted = pcsim.wake(model, data), pcsim.fit(model, data)
    assert len(plans[0].circuit.projections[key].weights) == 6
    assert (np.abs(awake.mean[key] - fitted.mean[key]) <= fitted.sd[key]).all()

    slept = pcsim.sleep(awake)
    assert (slept.kept[key] == (PAIR != 0)).all()
    assert slept.mean[key] == pytest.approx(pcsim.sleep(fitted).mean[key], abs=0.005)
    assert len(plans[-1].circuit.projections[key].weights) == 2  # the last replay
    audit = pcsim.audit(slept)
    assert audit.synapses == tuple(pcsim.build_circuit(each.model, data).synapses for each in (awake, slept))
    assert audit.synapses[0] - audit.synapses[1] == 4 and audit.gains[0] == audit.gains[1]

    changed = pcsim.simulate(model, 200, parameters={key: PAIR[::-1, ::-1]}, seed=2)
    again = pcsim.wake(slept, changed, forgetting=0.02)
    assert len(plans[-1].circuit.projections[key].weights) == 2
    assert pcsim.sleep(again).fate[key][1, 2] == "regrown"


@pytest.mark.parametrize("first_noise", [1, 0])
def test_a_retuned_replay_gives_the_filters_score(first_noise):
    model, links = regions("x", 0.7).updated({"x.noise": [first_noise, 1, 1]}), {"x.lateral": PAIR[::-1, ::-1]}
    unknowns, data = Unknowns(model), pcsim.simulate(model, 24, parameters=links)
    replayed, filtered = (
        scorer(unknowns, as_trials(model, data), replay=by, method="adjoint")(unknowns.vector(links))
        for by in (replay.Replayer(unknowns, "native"), None)
    )
    assert replayed.log_likelihood == pytest.approx(filtered.log_likelihood, abs=0.01)  # its holds are brief
    assert replayed.gradient(np.arange(3)) == pytest.approx(filtered.gradient(np.arange(3)), abs=0.01)
    assert np.isfinite(pcsim.wake(model, data, traces="local").vector).all()
