"""Pruning a fit, against enumeration and known wiring."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import multivariate_normal

import pcsim
from benchmarks import networks
from pcsim import policy


def test_the_best_regression_is_found_with_its_exact_evidence(regression):
    model, data = regression

    def evidence(kept):
        u = data["u"][:, np.array(kept)]
        return multivariate_normal.logpdf(data["y"], cov=u @ u.T + 0.25 * np.eye(60))

    best = np.array(max(itertools.product([False, True], repeat=6), key=evidence))
    slept = pcsim.sleep(pcsim.fit(model, data), inclusion_rate=0.5)
    assert (slept.kept["b"] == best).all() and 0 < best.sum() < 6
    assert slept.log_evidence == pytest.approx(evidence(best))
    factors = [evidence(best | one) - evidence(best & ~one) for one in np.eye(6, dtype=bool)]
    assert slept.evidence["b"] == pytest.approx(factors, abs=1e-5)
    assert not slept.mean["b"][~best].any() and not slept.sd["b"][~best].any()
    assert pcsim.sleep(slept, inclusion_rate=0.5).log_evidence == pytest.approx(slept.log_evidence)  # counted once


def test_protected_entries_stay_and_lost_ones_regrow(regression):
    slept = pcsim.sleep(pcsim.fit(*regression), protect=["b[1]"])
    assert slept.fate["b"].tolist() == ["kept", "protected", "kept", "pruned", "pruned", "kept"]
    bare = replace(slept, vector=np.zeros(6), blocks=[], covariances=[])
    assert pcsim.sleep(bare).fate["b"].tolist() == ["regrown", "pruned", "regrown", "pruned", "pruned", "regrown"]


@pytest.mark.parametrize("whole", [2000, 20])
def test_the_chain_is_recovered_whole_or_unit_by_unit(monkeypatch, whole):
    monkeypatch.setattr(policy, "_JOINT_ADJOINT", whole)
    y, _, A = networks.make_network(8, bins=1024)
    fitted = pcsim.fit(networks.network_model(8), {"y": y})
    slept = pcsim.sleep(fitted)
    assert fitted.settings["score"] == "sweep"
    assert 0.67 < np.sqrt(np.mean((fitted.mean["A"] / fitted.sd["A"])[A == 0] ** 2)) < 1.33  # 3 s.d. for 42
    assert networks.wrong_edges(slept.kept["A"], A) == (0, 0)
    assert slept.log_evidence > fitted.log_evidence
    assert not slept.model.parameters["A"].value[A == 0].any()


def test_lateral_links_are_pruned_to_the_true_ones():
    links = 0.4 * (np.eye(5, k=1) + np.eye(5, k=-1))
    y = np.random.default_rng(0).multivariate_normal(np.zeros(5), 4 * np.linalg.inv(np.eye(5) - links), 1000)
    noise = {"noise": {"about": 1}, "lateral": {"sd": 0.25, "prune": True}}
    model = pcsim.Model(equations="y = 0", variables={"y": {"columns": list("abcde"), **noise}})
    slept = pcsim.sleep(pcsim.fit(model, {"y": y}), inclusion_rate=0.05)  # under even odds, 2 s.d. keep a link
    assert (slept.kept["y.lateral"] == (links != 0)).all()
    assert (np.abs(slept.mean["y.lateral"] - links) <= 3.5 * slept.sd["y.lateral"]).all()
    assert slept.noise["y"] == pytest.approx([2] * 5, rel=0.08)


def test_a_nonlinear_model_keeps_only_its_true_terms():
    model = pcsim.Model(
        equations="dx/dt = c @ [1, x, x^2, x^3]\ny = x",
        dt=0.025,  # the extended filter's bias grows with the interval; here it is a fifth of an s.d.
        variables={"x": {"noise": 0.8, "start_sd": 1}, "y": {"columns": ["y"], "noise": 0.05}},
        parameters={"c": {"sd": 1, "shape": 4, "prune": True}},
    )
    slept = pcsim.sleep(pcsim.fit(model, pcsim.simulate(model, 3000, parameters={"c": [0, 1.5, 0, -1.5]})))
    assert slept.kept["c"].tolist() == [False, True, False, True]
    assert (np.abs(slept.mean["c"] - [0, 1.5, 0, -1.5]) <= 3 * slept.sd["c"]).all()
