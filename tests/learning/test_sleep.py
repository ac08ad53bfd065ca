import itertools

import numpy as np
import pytest
from scipy.stats import multivariate_normal

import pcsim
from pcsim.data.trials import as_trials
from pcsim.engines.native import NativeMachine
from pcsim.learning.replay import Replayer
from pcsim.model.unknowns import Unknowns
from pcsim.support import limits
from tests.fit.scores import scorer


def test_it_finds_the_wiring_and_agrees_with_the_reference(network, day, slept, chain):
    reference = pcsim.sleep(pcsim.fit(network, day(0)))
    assert slept.settings["replayed"] >= 600 and "replayed" not in reference.settings
    np.testing.assert_array_equal(slept.kept["A"], chain != 0)
    np.testing.assert_array_equal(reference.kept["A"], chain != 0)
    assert (np.abs(slept.mean["A"] - reference.mean["A"]) <= 0.1 * reference.sd["A"]).all()
    assert slept.log_evidence == pytest.approx(reference.log_evidence, abs=0.3)


def test_it_finds_the_best_of_all_regressions_and_its_evidence(regression):
    rng = np.random.default_rng(0)
    u = rng.normal(size=(30, 4))
    y = u @ [1, 0, -0.5, 0] + 0.5 * rng.normal(size=30)
    evidence = {
        kept: multivariate_normal(cov=0.25 * np.eye(30) + 4 * (u * kept) @ u.T).logpdf(y)
        for kept in itertools.product([False, True], repeat=4)
    }
    slept = pcsim.sleep(pcsim.wake(regression(4), {"u": u, "y": y}), inclusion_rate=0.5)
    assert tuple(slept.kept["w"]) == max(evidence, key=evidence.get) == (True, False, True, False)
    assert slept.log_evidence == pytest.approx(max(evidence.values()), abs=1e-3)


@pytest.mark.parametrize("method", ["traces", "adjoint"])
def test_replay_gives_the_score_and_takes_it_from_the_units(method, monkeypatch):
    model = pcsim.Model(
        equations="dx/dt = A @ x + u\ny = x",
        time="t",
        smoothness={"about": 0.5},
        variables={"u": {"columns": ["u"]}, "x": {"size": 2, "noise": 1}, "y": {"columns": ["a", "b"], "noise": 0.3}},
        parameters={"A": {"sd": 1, "shape": [2, 2], "diagonal": -1}},
    )
    rng = np.random.default_rng(0)
    time, y = np.delete(np.arange(90.0), range(60, 65)), rng.normal(size=(85, 2))
    y[40, 0] = y[70] = np.nan
    unknowns, trials = Unknowns(model), as_trials(model, {"t": time, "y": y, "u": np.cos(time)})
    vector = unknowns.vector({"A": [[-1, 0], [0.7, -0.5]]})

    def score(replay):
        return scorer(unknowns, trials, replay=replay, method=method)(vector)

    entries, filtered, replayed = np.arange(5), score(None), score(Replayer(unknowns, "native"))
    np.testing.assert_allclose(replayed.errors[0], filtered.errors[0], atol=2e-3)
    np.testing.assert_allclose(replayed.gradient(entries), filtered.gradient(entries), rtol=2e-3)
    run = NativeMachine.run
    monkeypatch.setattr(NativeMachine, "run", lambda *given: ((k, [0 * v for v in chunk]) for k, chunk in run(*given)))
    silenced = score(Replayer(unknowns, "native"))
    assert not np.nan_to_num(silenced.errors[0]).any()
    assert np.abs(silenced.gradient(entries) - filtered.gradient(entries)).min() > 1


def test_a_pruned_synapse_is_gone_from_every_circuit(awake, slept, day, plans):
    data = day(5, bins=3)
    before, after = (pcsim.build_circuit(each.model, data).synapses for each in (awake, slept))
    assert (slept.synapses["before"], slept.synapses["after"]) == (before, after) == (before, before - 6)
    assert sum(map(len, pcsim.to_brian2(slept.model, data).synapses["x.equation"])) == 10
    again = pcsim.wake(slept, data)
    assert len(plans[0].circuit.projections["x.equation"].weights) == 10
    assert not again.history["A"].values[:, ~slept.kept["A"]].any()


def test_no_evidence_counts_twice(slept, day):
    for again in (pcsim.sleep(slept), pcsim.sleep(pcsim.wake(slept, day(0)))):
        np.testing.assert_allclose(again.sd["A"], slept.sd["A"], rtol=0.01)
        assert again.log_evidence == pytest.approx(slept.log_evidence, abs=0.05)
    doubled = pcsim.sleep(pcsim.wake(slept, day(1)), prune=False)
    np.testing.assert_allclose(doubled.sd["A"], slept.sd["A"] / np.sqrt(2), rtol=0.15)


def test_synapses_regrow_and_vanish_when_the_world_changes(slept, day, chain):
    world = chain.copy()
    world[3, 0], world[1, 2] = -0.5, 0
    later = pcsim.sleep(pcsim.wake(slept, day(2, world), forgetting=0.05))
    assert (later.fate["A"][3, 0], later.fate["A"][1, 2]) == ("regrown", "pruned")
    assert later.trial_weights.tolist() == [0.05, 1]


def test_the_store_is_bounded(regression, monkeypatch):
    monkeypatch.setattr(limits, "STORED_SAMPLES", 25)
    rng = np.random.default_rng(0)
    days = [{"u": rng.normal(size=(10, 2)), "y": rng.normal(size=10)} for _ in range(5)]
    for forgetting, weights in ((1, [1, 1, 1]), (0.1, [0.1, 1])):
        learnt = pcsim.wake(regression(2), days[0])
        for data in days[1:]:
            learnt = pcsim.wake(learnt, data, forgetting=forgetting)
        assert learnt.trial_weights.tolist() == weights
        np.testing.assert_array_equal(learnt.trials[-2].observed[:, 0], days[-2]["y"])


def test_a_circuit_with_every_synapse_pruned_can_wake_and_regrow(regression):
    rng = np.random.default_rng(1)
    u = rng.normal(size=(50, 2))
    empty = pcsim.sleep(pcsim.wake(regression(2), {"u": u, "y": np.zeros(50)}))
    assert not empty.kept["w"].any()
    assert pcsim.sleep(pcsim.wake(empty, {"u": u, "y": u[:, 1]})).kept["w"].tolist() == [False, True]
    assert pcsim.sleep(empty, protect="w[0]").kept["w"].tolist() == [True, False]


def test_spare_terms_of_a_nonlinear_model_are_pruned():
    model = pcsim.Model(
        equations="dx/dt = c @ [x, x^2, x^3, 1]\ny = x",
        dt=0.2,
        variables={"x": {"noise": 0.7, "start": 0, "start_sd": 1}, "y": {"columns": ["y"], "noise": 0.1}},
        parameters={"c": {"sd": 1, "shape": 4, "prune": True}},
    )
    slept = pcsim.sleep(pcsim.wake(model, pcsim.simulate(model, 400, parameters={"c": [1, 0, -1, 0]})))
    assert slept.kept["c"].tolist() == [True, False, True, False]
    assert (np.abs(slept.mean["c"] - [1, 0, -1, 0]) <= 3 * slept.sd["c"]).all()


def test_brian2_replays_as_the_native_engine_does(regression):
    awake = pcsim.wake(regression(2), {"u": [[1, 0], [0, 1]], "y": [3, 0.1]})
    slept = pcsim.sleep(awake, engine="brian2", inclusion_rate=0.5)
    np.testing.assert_allclose(slept.mean["w"], [3 * 4 / 4.25, 0], atol=0.02)
