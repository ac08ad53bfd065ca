"""Lateral links are synapses between error units, with the model's own pattern."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import pcsim
from pcsim import lab
from tests.circuits.test_sampled import gap

CHAIN = np.array([[0, 0.5, 0], [0.5, 0, -0.4], [0, -0.4, 0]])
KINDS = [(name, smoothness) for name in "xvy" for smoothness in (0, 0.7)]


def linked(names, smoothness, links=CHAIN, output="x + 0.5 * v"):
    """Three channels whose noises are white and independent, but for those of the variables in `names`."""
    variables = {
        "x": {"size": 3, "noise": [0.6, 1, 0.8], "start_sd": 1},
        "v": {"size": 3, "noise": [1, 0.5, 0.7]},
        "y": {"columns": list("abc"), "noise": [0.4, 0.3, 0.5]},
    }
    for name in names:
        variables[name] |= {"lateral": links} | ({"smoothness": smoothness, "kernel": "matern32"} if smoothness else {})
    return pcsim.Model(
        equations=f"dx/dt = A @ x + v\nv = 0\ny = {output}",
        time="t",
        variables=variables,
        parameters={"A": [[-0.5, 0.3, 0], [0, -0.4, 0], [0.2, 0, -0.8]]},
    )


def gappy(model):
    data = pcsim.simulate(model, [0, 1, 2, 2.5, 3.5, 4.5, 8, 9], seed=1)
    data["y"][2, 1] = data["y"][4] = np.nan
    return data


def channel_pairs(circuit, name):
    """The (target, source) channels that a projection joins."""
    projection = circuit.projections[name]
    source, target = (circuit.populations[ports[0].population] for ports in (projection.sources, projection.targets))
    return sorted(zip(projection.post // target.orders, projection.pre // source.orders))


@pytest.mark.parametrize(("name", "smoothness"), KINDS)
def test_only_the_links_cross_channels_and_cutting_them_changes_the_answer(name, smoothness):
    model = linked(name, smoothness)
    data = gappy(model)
    circuit = pcsim.build_circuit(model, data)
    links = circuit.projections[f"{name}.lateral"]
    (source,), (target,) = links.sources, links.targets
    assert source.population == target.population and circuit.populations[source.population].role == "error"
    assert channel_pairs(circuit, links.name) == sorted(zip(*np.nonzero(CHAIN)))
    for other in {f"{name}.noise", f"{name}.motion"} & circuit.projections.keys():
        assert all(post == pre for post, pre in channel_pairs(circuit, other))

    exact, run = (pcsim.infer(model, data, solver, lookahead=2) for solver in ("reference", "rate"))
    assert gap(run, exact) < 1e-3  # the sweep's integration error
    assert run.sd["x"].values == pytest.approx(exact.sd["x"].values, rel=1e-6)
    assert run.free_energy.sum() == pytest.approx(-exact.log_evidence, abs=0.01)
    energy = run.traces["free_energy"].values.reshape(8, -1)
    assert (np.diff(energy) <= 1e-7).all()
    assert gap(pcsim.infer(model, data, lookahead=2, interventions=lab.cut(links.name)), exact) > 0.03


@settings(max_examples=6)
@given(st.integers(0, 10_000), st.sampled_from([0, 0.7]), st.booleans())
def test_any_links_are_exact_however_ill_conditioned_or_silent_their_channels(seed, smoothness, silent):
    random = np.random.default_rng(seed)
    links = np.triu(random.standard_normal((3, 3)) * (random.random((3, 3)) < 0.7), 1)
    links = (links + links.T) * 0.999 / np.linalg.eigvalsh(links + links.T).max(initial=0.1)
    model = linked("xvy", smoothness, links)
    if silent:
        model = model.updated({"x.noise": random.permutation([0, 1, 2]), "v.noise": random.permutation([0, 0, 1])})
    data = gappy(model)
    assert gap(pcsim.infer(model, data, sweep_steps=64), pcsim.infer(model, data, "reference")) < 1e-4


@pytest.mark.parametrize("smoothness", [0, 0.7])
def test_nonlinear_outputs_descend_as_they_do_with_the_correlation_in_the_equations(smoothness):
    """Unlinked causes times a root of the covariance are the same model, in a circuit with no links."""
    model = linked("y", 0, output="x + tanh(v)")
    smooth = {"v.smoothness": smoothness, "v.kernel": "matern32"} if smoothness else {}
    model = model.updated(smooth | {"v.lateral": CHAIN, "x.lateral": CHAIN})
    root = np.array([[1], [0.5], [0.7]]) * np.linalg.cholesky(np.linalg.inv(np.eye(3) - CHAIN))
    keys = model.updated({"v.lateral": None, "v.noise": 1}).to_dict()
    keys["parameters"]["R"], keys["equations"] = root, "dx/dt = A @ x + R @ v\nv = 0\ny = x + tanh(R @ v)"
    data = gappy(model)
    run, plain = (pcsim.infer(each, data, lookahead=1) for each in (model, pcsim.Model(**keys)))
    assert run.mean["x"].values == pytest.approx(plain.mean["x"].values, abs=1e-4)
    assert run.traces["free_energy"].values == pytest.approx(plain.traces["free_energy"].values, abs=1e-4)


@pytest.mark.parametrize("smoothness", [0, 0.7])
def test_a_stream_gives_the_exact_filter(smoothness):
    model = linked("xvy", smoothness)
    data = pcsim.simulate(model, np.arange(60.0))
    stream, exact = pcsim.Stream(model, interval=1), pcsim.infer(model, data, "reference")
    means = [stream.push(row, time).mean["x"] for time, row in enumerate(data["y"].values)]
    assert np.array(means) == pytest.approx(exact.mean["x"].values, abs=1e-3)


def test_brian2_has_the_same_links_and_answer():
    model = linked("xy", 0).updated({"v.lateral": CHAIN, "v.smoothness": 1, "v.kernel": "matern32"})
    data = gappy(model).isel(time=slice(3))
    built = pcsim.to_brian2(model, data)
    for name, orders in (("x", 1), ("v", 2), ("y", 1)):
        (links,) = built.synapses[f"{name}.lateral"]
        assert sorted(zip(links.j[:] // orders, links.i[:] // orders)) == sorted(zip(*np.nonzero(CHAIN)))
    native, brian = (pcsim.infer(model, data, engine=e, sweep_steps=4, tau=0.008) for e in ("native", "brian2"))
    assert gap(brian, native) < 1e-6


@pytest.mark.parametrize("smoothness", [0, 0.7])
def test_spikes_follow_the_rate_circuit_through_the_links(smoothness):
    model = linked("xvy", smoothness)
    data = pcsim.simulate(model, np.arange(12.0))
    exact = pcsim.infer(model, data, "reference")
    cuts = [lab.cut(f"{name}.lateral") for name in "xvy"]
    intact, cut = (gap(pcsim.infer(model, data, "spiking", neurons=3000, interventions=c), exact) for c in ([], cuts))
    assert intact < 0.5 and cut > 2 * intact


@pytest.mark.parametrize("scheme", ["continuous", "local"])
@pytest.mark.parametrize(("name", "smoothness"), KINDS)
def test_flows_have_the_links_at_every_order(scheme, name, smoothness):
    model = linked(name, smoothness)
    data = pcsim.simulate(model, np.arange(5.0))
    circuit = pcsim.build_circuit(model, data, scheme=scheme)
    links = circuit.projections[f"{name}.lateral"]
    orders = circuit.populations[f"{name}.error"].orders
    assert channel_pairs(circuit, links.name) == sorted(orders * list(zip(*np.nonzero(CHAIN))))
    assert set(links.weights) == set(-CHAIN[CHAIN != 0])
    unlinked = pcsim.build_circuit(model.updated({f"{name}.lateral": None}), data, scheme=scheme)
    assert circuit.synapses - unlinked.synapses == len(links.weights)
    intact, cut = (pcsim.infer(model, data, scheme=scheme, interventions=c) for c in ([], lab.cut(links.name)))
    assert gap(cut, intact) > 0.03


@pytest.mark.parametrize("scheme", ["continuous", "local"])
@pytest.mark.parametrize(("noise", "missing"), [([1, 0.5, 2], False), ([1, 0, 2], False), ([1, 0.5, 2], True)])
def test_flows_settle_on_the_posterior_of_linked_causes_and_outputs(scheme, noise, missing):
    variables = {
        "v": {"size": 3, "noise": noise, "lateral": CHAIN},
        "y": {"columns": list("abc"), "noise": 0.8, "lateral": -CHAIN},
    }
    model, y = pcsim.Model(equations="v = 0\ny = v", variables=variables), np.array([1, np.nan if missing else 2, -1])
    prior, seen = np.outer(noise, noise) * np.linalg.inv(np.eye(3) - CHAIN), ~np.isnan(y)
    spread = (prior + 0.64 * np.linalg.inv(np.eye(3) + CHAIN))[np.ix_(seen, seen)]
    weighted = np.linalg.solve(spread, y[seen])
    run = pcsim.infer(model, {"y": [y]}, scheme=scheme)
    assert run.mean["v"].values[0] == pytest.approx(prior[:, seen] @ weighted, abs=1e-5)
    assert run.free_energy.item() == pytest.approx((y[seen] @ weighted + np.linalg.slogdet(2 * np.pi * spread)[1]) / 2)
