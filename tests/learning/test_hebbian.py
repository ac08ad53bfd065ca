"""Local learning and sleep in the window circuit, against `fit` and the true wiring."""

import ast
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import pcsim
from benchmarks.accuracy_hebbian import distance, with_candidates
from benchmarks.networks import make_network, network_model, wrong_edges
from pcsim.learning import hebbian

A = np.array([[-0.4, 0.5, 0], [-0.5, -0.3, 0], [0, 0.5, -0.6]])
PRIOR = {"mean": 0, "sd": 0.5, "shape": [3, 3], "diagonal": -0.5, "prune": True}


def network(equations="dx/dt = A @ x\ny = x", x=1, y=0.4, outputs=3, more=None, weights=None, start=None, **keys):
    variables = {
        "x": {"size": 3, "noise": x} | (start or {}),
        "y": {"columns": [f"y{k}" for k in range(outputs)], "noise": y},
    }
    keys = {"smoothness": 0.5} | ({} if "time" in keys else {"dt": 1}) | keys
    parameters = {"A": PRIOR} | (weights or {})
    return pcsim.Model(equations=equations, variables=variables | (more or {}), parameters=parameters, **keys)


def record(model=None, samples=1024, seed=0, truth=A):
    return {"y": np.array(pcsim.simulate(model or network(), samples, parameters={"A": truth}, seed=seed)["y"])}


def gappy():
    y = record()["y"]
    return network(), {"y": np.where(np.random.default_rng(0).random(y.shape) < 0.25, np.nan, y)}


def driven():
    weights = {"b": {"mean": 0, "sd": 1, "shape": [3]}}
    model = network("dx/dt = A @ x + b * u\ny = x", more={"u": {"columns": ["u"]}}, weights=weights)
    inputs = {"u": np.sin(0.4 * np.arange(1024))}
    return model, pcsim.simulate(model, 1024, parameters={"A": A, "b": [1, 0, 0.5]}, inputs=inputs)


CASES = {
    "smooth": lambda: (network(), record()),
    "white": lambda: (network(smoothness=0), record(network(smoothness=0))),
    "noise levels": lambda: (network(x={"about": 1.5, "factor": 3}, y={"about": 0.8, "factor": 3}), record()),
    "trials": lambda: (network(), [record(samples=50, seed=seed) for seed in range(12)]),
    "missing": gappy,
    "inputs": driven,
}


@pytest.mark.parametrize("case", CASES)
def test_a_night_reaches_the_posterior(case):
    model, data = CASES[case]()
    fitted, slept = pcsim.fit(model, data), pcsim.sleep(pcsim.wake(model, data, scheme="window"), prune=False)
    assert distance(slept, fitted) <= 0.3
    ratios, levels = slept.entry_sd / fitted.entry_sd, fitted.unknowns.logarithmic
    np.testing.assert_allclose(ratios[~levels], 1, rtol=0.2)
    np.testing.assert_allclose(ratios[levels], 1, rtol=0.4)  # their curvature changes across the posterior


def test_units_of_time_and_size_do_not_matter():
    prior = PRIOR | {"sd": 500, "diagonal": -500}
    quick, data = network(x=1e5, y=40, weights={"A": prior}, dt=0.001, smoothness=0.0005), record(samples=256)
    usual, scaled = (
        pcsim.wake(network(), data, scheme="window"),
        pcsim.wake(quick, {"y": 100 * data["y"]}, scheme="window"),
    )
    np.testing.assert_allclose(scaled.vector / 1000, usual.vector, atol=0.005)


@pytest.fixture(scope="module")
def chain():
    made = make_network(8, seed=0)
    return made, pcsim.wake(network_model(8), {"y": made.y}, scheme="window")


def test_one_pass_and_a_night(chain, tmp_path):
    made, awake = chain
    assert distance(awake, pcsim.fit(awake.parent, {"y": made.y})) <= 0.7
    np.testing.assert_array_equal(awake.history["A"][-1], awake.mean["A"])
    awake.save(tmp_path / "awake.nc")
    slept = pcsim.sleep(pcsim.load_result(tmp_path / "awake.nc"))
    assert wrong_edges(slept.kept["A"], made.A) == (0, 0)
    audit = pcsim.audit(slept, {"y": make_network(8, seed=1).y})
    assert audit.synapses[1] < audit.synapses[0] and audit.gains == (0, 0) and audit.held_out[1] > audit.held_out[0]
    assert "nan" not in slept.title()


@pytest.mark.parametrize("diagonal", [-0.5, 0.3], ids=["unwoken", "unstable"])
def test_sleep_recovers_from_poor_weights(chain, diagonal):
    made, awake = chain
    slept = pcsim.sleep(replace(awake, vector=diagonal * np.eye(8).ravel()))
    assert sum(wrong_edges(slept.kept["A"], made.A)) <= 1


def test_synapses_regrow_and_vanish_when_the_world_changes():
    new = A.copy()
    new[2, 1], new[0, 2] = 0, 0.5
    slept = pcsim.sleep(pcsim.wake(network(), record(), scheme="window"))
    assert (slept.kept["A"] == (A != 0)).all()
    for day in (1, 2):
        slept = pcsim.sleep(pcsim.wake(slept, record(seed=day, truth=new), forgetting=0.05))
    assert slept.settings["scheme"] == "window" and (slept.kept["A"] == (new != 0)).all()


def test_sparse_candidates_and_protection():
    made = make_network(12, 1024)
    model, allowed = with_candidates(made.A, 6, np.random.default_rng(0))
    row, column = np.argwhere(allowed & (made.A == 0))[0]
    slept = pcsim.sleep(pcsim.wake(model, {"y": made.y}, scheme="window"), protect=f"A[{row},{column}]")
    false, missed = wrong_edges(slept.kept["A"].toarray(), made.A)
    assert slept.kept["A"][row, column] and false + missed <= 3


@pytest.mark.parametrize(
    ("keys", "named"),
    [
        ({"equations": "dx/dt = A @ tanh(x)\ny = x", "start": {"start": 0, "start_sd": 1}}, "nonlinear equations"),
        ({"equations": "dx/dt = A @ x\ny = x[0]", "outputs": 1}, "hidden nodes"),
        ({"equations": "dx/dt = A @ x + v\nv = 0\ny = x", "more": {"v": {"noise": 1}}}, "hidden causes"),
        ({"equations": "dx/dt = A @ x\ny = c * x", "weights": {"c": {"mean": 1, "sd": 1}}}, "output's equation"),
        ({"equations": "dx/dt = A @ x - c^2 * x\ny = x", "weights": {"c": {"mean": 1, "sd": 1}}}, "multiplies"),
        ({"smoothness": {"about": 0.5, "factor": 2}}, "learnt smoothness"),
    ],
)
def test_what_it_cannot_learn_is_refused_by_name(keys, named):
    model = network(**keys)
    with pytest.raises(pcsim.ModelError, match=f'{named}.*scheme="sampled"'):
        pcsim.wake(model, {"y": np.zeros((8, keys.get("outputs", 3)))}, scheme="window")


@pytest.mark.parametrize("setting", [{"engine": "brian2"}, {"solver": "spiking"}, {"order": 2}, {"twins": 3}])
def test_settings_of_other_circuits_are_refused(setting):
    with pytest.raises(pcsim.InputError, match=f"{next(iter(setting))}: the window"):
        pcsim.wake(network(), record(samples=8), scheme="window", **setting)


def test_it_imports_no_filter():
    trees = (ast.parse(path.read_text(encoding="utf-8")) for path in Path(hebbian.__file__).parent.glob("*.py"))
    modules = {node.module for tree in trees for node in ast.walk(tree) if isinstance(node, ast.ImportFrom)}
    assert not {name for name in modules if name.startswith(("pcsim.gaussian", "pcsim.schemes.sampled"))}


def test_an_unstable_mode_in_the_dreams_does_not_stall_sleep():
    made = make_network(16, seed=0)
    awake = pcsim.wake(network_model(16), {"y": made.y}, scheme="window")
    slept = pcsim.sleep(replace(awake, vector=awake.vector + 0.05))  # all the nodes together now grow
    assert sum(wrong_edges(slept.kept["A"], made.A)) <= 2
