"""The window circuit: what it is made of, its answers, its refusals, and every way of running it."""

import ast
from pathlib import Path

import numpy as np
import pytest

import pcsim
from benchmarks.accuracy_window import gaps, network_record, sparse_network, with_missing
from pcsim.data.trials import as_trials
from pcsim.schemes import window
from pcsim.schemes.registry import SCHEMES
from tests.oracles import dense_posterior as dense
from tests.oracles.linear import as_model

SMALL = {"scheme": "window", "lags": 4, "nodes": 2, "steps": 40, "twins": 5}
KEYS = "lags", "nodes", "steps", "arrival_sd", "margin", "longest", "twins"


def leaky(flow="-0.4 * x", more=None, state=None, **keys):
    variables = {"x": {"noise": 1, "start_sd": 1} | (state or {}), "y": {"columns": ["y"], "noise": 0.5}} | (more or {})
    return pcsim.Model(equations=f"dx/dt = {flow}\ny = x", variables=variables, **keys or {"dt": 0.5})


def test_each_synapse_is_an_edge_of_the_model_or_lies_within_a_channel():
    A = np.array([[-0.5, 0.4, 0], [0, -0.5, 0.3], [0, 0, -0.5]])
    B, C = np.array([[0], [0], [1.0]]), np.array([[1.0, 0, 0], [0, 1, 0]])
    model = as_model(A, B, C, 0.3, 1.0, 0.2, 0.5)
    [trial] = as_trials(model, pcsim.simulate(model, 3))
    circuit = SCHEMES["window"](model, trial, 0, lags=4, nodes=3, steps=10).circuit
    blocks = ("x", "x", A), ("x", "v", B), ("y", "x", C)
    edges = {frozenset([(to, i), (of, j)]) for to, of, block in blocks for i, j in np.argwhere(block).tolist()}

    def channels(ports):
        populations = (circuit.populations[port.population] for port in ports)
        return [(p.variable, row * p.lags // p.orders) for p in populations for row in range(p.rows)]

    joined = set()
    for projection in circuit.projections.values():
        sources, targets = channels(projection.sources), channels(projection.targets)
        joined |= {frozenset([sources[pre], targets[post]]) for pre, post in zip(projection.pre, projection.post)}
    assert {pair for pair in joined if len(pair) == 2} == {pair for pair in edges if len(pair) == 2}


def test_the_scheme_imports_no_filter():
    trees = (ast.parse(path.read_text(encoding="utf-8")) for path in Path(window.__file__).parent.glob("*.py"))
    modules = {node.module for tree in trees for node in ast.walk(tree) if isinstance(node, ast.ImportFrom)}
    others = {name for name in modules if name.startswith("pcsim.schemes") and ".window" not in name}
    assert not others | {name for name in modules if name.startswith(("pcsim.gaussian", "pcsim.reference"))}


@pytest.mark.parametrize("missing", [0, 0.25])
def test_convolution(missing):
    model = pcsim.load_model("convolution")
    data = with_missing(pcsim.simulate(model, 64, seed=3), missing)
    result = pcsim.infer(model, data, scheme="window", record=False)
    gap, ratio = gaps(result, pcsim.infer(model, data, "reference"))
    assert gap <= 0.02
    assert ratio == pytest.approx(1, abs=0.1)


def driven():
    variables = {
        "x": {"noise": 0, "start_sd": 1},
        "v": {"noise": 1, "smoothness": 1.0},
        "y": {"columns": ["y"], "noise": 0.5},
    }
    return pcsim.Model(equations="dx/dt = v - x\nv = 0\ny = x", dt=0.5, variables=variables)


@pytest.mark.parametrize(
    ("make", "lookahead"),
    [(leaky, 2), (lambda: leaky(state={"smoothness": 1.0, "kernel": "matern32"}), 0), (driven, 0)],
    ids=["look-ahead", "Matern", "zero noise"],
)
def test_it_reaches_the_exact_mean(make, lookahead):
    data = pcsim.simulate(model := make(), 48, seed=1)
    result = pcsim.infer(model, data, scheme="window", lookahead=lookahead, record=False)
    gap, ratio = gaps(result, pcsim.infer(model, data, "reference", lookahead=lookahead))
    assert gap <= 0.05
    assert ratio == pytest.approx(1, abs=0.15)


def test_known_inputs_at_uneven_times():
    model, random = leaky("u - 0.4 * x", {"u": {"columns": ["u"]}}, time="time"), np.random.default_rng(0)
    time = np.cumsum(random.uniform(0.3, 0.9, 40))
    data = {"time": time, "u": np.sin(time), "y": random.standard_normal(40)}
    assert gaps(pcsim.infer(model, data, scheme="window"), pcsim.infer(model, data, "reference"))[0] <= 0.05


@pytest.mark.parametrize("seed", [0, 1])
def test_random_white_models(seed):
    data = pcsim.simulate(model := as_model(**dense.random_model(seed) | {"smoothness": 0}), 32, seed=seed)
    result = pcsim.infer(model, data, scheme="window", record=False)
    assert gaps(result, pcsim.infer(model, data, "reference"), 1)[0] <= 0.05


def test_a_sparse_network_stays_sparse():
    model, A = sparse_network(60)
    result = pcsim.infer(model, data := network_record(A, 24), scheme="window", record=False)
    assert result.facts["synapses"] <= 200 * 60
    assert gaps(result, pcsim.infer(model, data, "reference"))[0] <= 0.05


def test_pendulum():
    data = pcsim.simulate(model := pcsim.load_model("pendulum"), 96, seed=0)
    runs = [pcsim.infer(model, data, scheme=scheme, record=False) for scheme in ("window", "sampled")]
    ours, theirs = (
        np.hstack([run.mean[x].values - data[x].values for x in model.dynamics.states])[32:] for run in runs
    )
    assert np.linalg.norm(ours) <= 1.2 * np.linalg.norm(theirs)


def test_its_settings_skip_the_rehearsal_and_are_saved(monkeypatch, tmp_path):
    data = pcsim.simulate(model := leaky(), 16)
    pcsim.infer(model, data, scheme="window").save(tmp_path / "result.nc")
    first = pcsim.load_result(tmp_path / "result.nc")
    monkeypatch.delattr("pcsim.schemes.window.plan.rehearsed")
    again = pcsim.infer(model, data, scheme="window", **{key: first.settings[key] for key in KEYS})
    assert again.mean.equals(first.mean)
    assert again.sd.equals(first.sd)


def test_too_few_steps_are_never_returned_as_settled():
    data = pcsim.simulate(model := pcsim.load_model("convolution"), 48, seed=0)
    result = pcsim.infer(model, data, scheme="window", lags=6, nodes=3, steps=8, record=False)
    assert result.settings["steps"] > 8
    assert gaps(result, pcsim.infer(model, data, "reference"))[0] <= 0.2


def test_a_model_that_never_forgets_is_refused():
    model = leaky("0", state={"noise": 0.001})
    with pytest.raises(pcsim.NumericalError, match='Use scheme="sampled"'):
        pcsim.infer(model, pcsim.simulate(model, 200), scheme="window")


@pytest.mark.parametrize("flow", ["-0.4 * x", "-sin(x)"])
def test_brian2_agrees_with_native(flow):
    data, settings = pcsim.simulate(model := leaky(flow), 4), SMALL | {"arrival_sd": 0.0, "margin": 1.0}
    native, brian = (pcsim.infer(model, data, engine=engine, **settings) for engine in ("native", "brian2"))
    assert float(abs((brian.mean["x"] - native.mean["x"]) / native.sd["x"]).max()) <= 1e-6
    np.testing.assert_allclose(brian.sd["x"], native.sd["x"], rtol=1e-6)


def test_a_linear_circuit_needs_no_callback():
    native = pcsim.infer(model := leaky(), data := pcsim.simulate(model, 3), **SMALL)
    built = pcsim.to_brian2(model, data, **SMALL)
    assert "NetworkOperation" not in {type(part).__name__ for part in built.network.objects}
    built.network.run(3 * built.sample_duration, namespace={})
    assert built.groups["x.prediction"].value[0] == pytest.approx(native.mean["x"][-1].item(), abs=1e-9)


def test_a_slow_drift_is_seen_in_rehearsal():
    data = pcsim.simulate(model := as_model(**dense.random_model(1025) | {"smoothness": 0}), 48, seed=1025)
    assert gaps(pcsim.infer(model, data, scheme="window"), pcsim.infer(model, data, "reference"), 1)[0] <= 0.05


def test_a_lesion_cuts_the_senses_off():
    data, cut = pcsim.simulate(model := leaky(), 12), pcsim.lab.silence("y.error")
    assert abs(pcsim.infer(model, data, **SMALL).mean["x"]).max() > 0.1
    assert abs(pcsim.infer(model, data, interventions=[cut], **SMALL).mean["x"]).max() < 1e-9


@pytest.mark.parametrize("lookahead", [0, 1])
def test_a_stream_gives_the_same_rows(lookahead):
    data = pcsim.simulate(model := leaky(), 12)
    whole = pcsim.infer(model, data, lookahead=lookahead, **SMALL)
    stream = pcsim.Stream(model, lookahead=lookahead, **SMALL)
    beliefs = [stream.push(y) for y in np.asarray(data["y"])]
    np.testing.assert_allclose([b.mean["x"] for b in beliefs[lookahead:]], whole.mean["x"][: 12 - lookahead], atol=1e-9)


def test_each_trial_starts_afresh():
    model = leaky()
    first, second = ({"y": np.asarray(pcsim.simulate(model, 10, seed=seed)["y"])} for seed in (0, 1))
    both, alone = pcsim.infer(model, [first, second], **SMALL), pcsim.infer(model, second, **SMALL)
    np.testing.assert_allclose(both.mean["x"][:, 1], alone.mean["x"], atol=1e-9)


def test_motion_is_the_slope_of_a_noiseless_path():
    model = leaky(state={"noise": 0, "start": 2, "start_sd": 0})
    result = pcsim.infer(model, pcsim.simulate(model, 8), **SMALL | {"nodes": 3, "steps": 200})
    np.testing.assert_allclose(result.motion["x"][1:, 1], -0.4 * result.mean["x"][1:], rtol=1e-2)
