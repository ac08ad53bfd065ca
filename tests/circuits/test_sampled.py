import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import pcsim
from pcsim.data.trials import as_trials
from pcsim.engines import ENGINES, native
from pcsim.run import traces
from pcsim.run.trials import run_plan
from pcsim.schemes.mixture.plan import sampled
from tests.oracles import dense_posterior as dense
from tests.oracles.dense_chain import chain_estimator, surprise
from tests.oracles.linear import as_data, as_model, golden_convolution, roll_rate_score

MODEL = pcsim.load_model("convolution")


def gap(result, reference):
    """The largest difference of means, in the reference's s.d."""
    ours, theirs = result.estimates[0], reference.estimates[0]
    return (np.abs(ours.mean - theirs.mean) / np.maximum(theirs.sd, 1e-12)).max()


@settings(max_examples=8)
@given(st.integers(0, 10_000), st.sampled_from([0, 3]))
def test_it_settles_on_its_own_models_posterior_and_surprise(seed, lookahead):
    spec = dense.random_model(seed)
    y = dense.simulate(**spec, bins=10, seed=seed)[0]
    estimator, sd, root = chain_estimator(**spec, bins=10, lookahead=lookahead)
    run = pcsim.infer(as_model(**spec), as_data(y), lookahead=lookahead)
    mean, spread = (np.hstack([part["x"], part["v"]])[1:] for part in (run.mean, run.sd))
    assert np.abs((mean - estimator @ y.ravel()) / sd).max() < 0.01  # the sweep's integration error
    assert spread == pytest.approx(sd, rel=1e-5)
    assert run.free_energy.sum() == pytest.approx(surprise(root, y), abs=0.05)
    energy = run.traces["free_energy"].values.reshape(11, -1)
    assert (np.diff(energy) <= 1e-9 * np.abs(energy[:, :-1]) + 1e-7).all()  # rounding alone


def test_free_action_nears_the_surprise_from_above_as_units_quicken():
    spec = dense.random_model(4) | {"obs_sd": 1.0}
    y = dense.simulate(**spec, bins=6, seed=0)[0]
    floor = surprise(chain_estimator(**spec, bins=6, lookahead=0)[2], y)
    excess = [pcsim.infer(as_model(**spec), as_data(y), tau=tau).free_action - floor for tau in (4e-3, 4e-4, 4e-5)]
    assert excess[2] > 0
    assert excess == pytest.approx([100 * excess[2], 10 * excess[2], excess[2]], rel=0.01)


def awkward():
    """White and Matérn noise, a held cause, both kinds of input, time, a diffuse start, gaps and odd times."""
    model = pcsim.Model(
        equations="dx/dt = [x[1] + v, u - step_input + w + 0.01 * t]\nv = 0.5\nw = 0\ny = [x[0] + u, x[1] + v]",
        time="t",
        variables={
            "x": {"size": 2, "noise": [0.3, 0]},
            "v": {"noise": 0.5},
            "w": {"noise": 1, "smoothness": 1, "kernel": "matern32"},
            "u": {"columns": ["u"]},
            "step_input": {"columns": ["s"], "hold": True},
            "y": {"columns": ["a", "b"], "noise": [0.1, 0.2]},
        },
    )
    time = np.array([1, 2, 2.5, 3.7, 4.7, 12, 13, 13.1])
    data = pcsim.simulate(model, time, inputs={"u": np.sin, "step_input": np.cos})
    data["y"][2, 0] = data["y"][4] = np.nan
    return model, data


@pytest.mark.parametrize("lookahead", [0, 2, 20])
def test_it_is_exact_where_no_noise_needs_approximating(lookahead):
    model, data = awkward()
    run, exact = (pcsim.infer(model, data, solver, lookahead=lookahead) for solver in ("rate", "reference"))
    assert gap(run, exact) < 1e-4
    assert np.allclose(run.estimates[0].sd, exact.estimates[0].sd, rtol=1e-9)
    assert run.free_energy.values == pytest.approx(exact.surprise.values, abs=1e-5)
    assert set(run.errors) == {"x", "v", "w", "y"}


def test_accuracy_and_complexity_are_the_expected_likelihood_and_the_divergence():
    model = pcsim.Model(equations="v = 1\ny = v", variables={"v": {"noise": 2}, "y": {"columns": "y", "noise": 1}})
    run = pcsim.infer(model, {"y": [4.0]})
    mean, variance = 1 + 3 * 0.8, 0.8
    assert run.accuracy.item() == pytest.approx(-0.5 * ((4 - mean) ** 2 + variance + np.log(2 * np.pi)))
    assert run.complexity.item() == pytest.approx(0.5 * ((variance + (mean - 1) ** 2) / 4 - 1 + np.log(4 / variance)))
    assert run.errors["v"][-1].item() == pytest.approx((mean - 1) / 2)


def test_extremely_precise_samples_are_still_settled_on():
    variables = {"x": {"noise": 1}, "y": {"columns": "y", "noise": 1e-9}}
    model = pcsim.Model(equations="dx/dt = -x\ny = x", dt=1, variables=variables)
    data = pcsim.simulate(model, 5)
    assert gap(pcsim.infer(model, data), pcsim.infer(model, data, "reference")) < 1e-3


def test_many_static_rows_are_independent():
    variables = {"v": {"noise": 2}, "y": {"columns": "y", "noise": 1}}
    y = np.random.default_rng(0).standard_normal(500)
    run = pcsim.infer(pcsim.Model(equations="v = 1\ny = v", variables=variables), {"y": y})
    assert run.mean["v"][:, 0].values == pytest.approx(1 + 0.8 * (y - 1), abs=1e-8)


def test_a_white_state_noises_error_is_its_posterior_mean_over_the_interval():
    variables = {"x": {"noise": 2, "start_sd": 0}, "y": {"columns": "y", "noise": 1}}
    run = pcsim.infer(pcsim.Model(equations="dx/dt = 0\ny = x", dt=4, variables=variables), {"y": [0, 3.0]})
    assert run.errors["x"][-1].item() == pytest.approx(4 * 3 / 17)


def test_brian2_agrees_with_the_native_engine():
    model, data = awkward()
    first, second = (
        pcsim.infer(model, data.isel(time=[0, 4, 5, 6]), engine=e, lookahead=1, sweep_steps=4, tau=0.008)
        for e in ENGINES
    )
    assert gap(second, first) < 1e-6
    assert np.allclose(second.errors["y"], first.errors["y"], atol=1e-8)


def test_users_can_read_the_equations_and_take_the_brian2_objects():
    import brian2

    data = pcsim.simulate(MODEL, 2)
    circuit, built = pcsim.build_circuit(MODEL, data), pcsim.to_brian2(MODEL, data)
    assert "y.error (4 error units)\n    dvalue/dt = hold * (drive - value) / tau" in str(circuit)
    assert isinstance(built.groups["x.prediction"], brian2.NeuronGroup)
    assert sum(len(part) for parts in built.synapses.values() for part in parts) == circuit.synapses


def test_synapses_stay_fixed_once_settled_and_composing_equals_stepping(monkeypatch):
    trial = as_trials(MODEL, pcsim.simulate(MODEL, 400))[0]
    recorded = []
    for compose in (True, False):
        if not compose:
            monkeypatch.setattr(native, "worth_composing", lambda *_: False)
        estimate = run_plan(plan := sampled(MODEL, trial, 1, order=3), trial, "native", True)
        del estimate.traces["free_energy"]  # no unit holds it
        recorded.append(np.concatenate([part.ravel() for part in (estimate.mean, *estimate.traces.values())]))
        assert plan.rules[0].idle_until(150) == 400
    assert not np.array_equal(*recorded)
    assert np.allclose(*recorded, rtol=0, atol=1e-9)


@pytest.mark.parametrize("solver", ["rate", "reference"])
def test_later_samples_and_the_truth_change_nothing(solver):
    data = pcsim.simulate(MODEL, 12)
    changed = data.copy(deep=True)
    changed["y"][8:] += 5
    changed["x"][:] = 0
    first, second = (pcsim.infer(MODEL, d, solver, lookahead=2).mean["x"].values for d in (data, changed))
    assert np.array_equal(first[:6], second[:6])
    assert (first[6] != second[6]).all()


@pytest.mark.parametrize("solver", ["rate", "reference"])
def test_other_units_only_rescale(solver):
    data, volts, seconds = pcsim.simulate(MODEL, 12), 1e-6, 1e-3
    values = {name: parameter.value for name, parameter in MODEL.parameters.items()}
    scaled = MODEL.updated(
        {"A": values["A"] / seconds, "B": values["B"] * volts / seconds, "x.noise": 3.35e-4 * volts / seconds}
        | {"x.start_sd": volts, "y.noise": 0.0183 * volts, "smoothness": 0.5 * seconds, "v.smoothness": seconds}
    )
    first = pcsim.infer(MODEL, data, solver)
    second = pcsim.infer(scaled, {"time": data["time"].values * seconds, "y": data["y"].values * volts}, solver)
    assert np.allclose(second.mean["x"].values / volts, first.mean["x"].values, rtol=0, atol=1e-9)
    assert np.allclose(second.sd["v"].values, first.sd["v"].values, rtol=1e-8)


def test_trials_restart():
    one, two = pcsim.simulate(MODEL, 6, seed=1), pcsim.simulate(MODEL, 4, seed=2)
    both = pcsim.infer(MODEL, [one, two])
    assert np.array_equal(both.mean["x"].isel(trial=1)[:4], pcsim.infer(MODEL, two).mean["x"])


def test_generalised_coordinates_extrapolate_as_the_reference_forecasts():
    data = pcsim.simulate(MODEL, 12)
    taylor = pcsim.infer(MODEL, data).extrapolate(0.3, sample=-1)["x"].values
    forecast = pcsim.predict(MODEL, data, future=[11.3])
    assert np.abs((taylor - forecast.mean["x"][-1]) / forecast.sd["x"][-1]).max() < 0.1
    assert np.abs((forecast.mean["x"][-2] - forecast.mean["x"][-1]) / forecast.sd["x"][-1]).max() > 1


def test_recording_is_selectable_and_bounded(monkeypatch):
    data = pcsim.simulate(MODEL, 20)
    full = pcsim.infer(MODEL, data)
    assert pcsim.infer(MODEL, data, record=["v.error.orders"]).traces["v.error.orders"].shape == (520, 9)
    monkeypatch.setattr(traces, "_DEFAULT_BYTES", 1)
    assert np.array_equal(pcsim.infer(MODEL, data).errors["y"], full.errors["y"][25::26])
    monkeypatch.setattr(traces.limits, "RECORDING_BYTES", 1000)
    with pytest.raises(pcsim.InputError, match="past the limit"):
        pcsim.infer(MODEL, data, record=["y.error"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"scheme": "simple"}, "scheme: there is no 'simple'. Use one of: sampled"),
        ({"lookahead": -1}, "lookahead: it is -1"),
        ({"lookahead": "all"}, "a circuit cannot see"),
        ({"ordre": 3}, "no such setting. Its settings are: order"),
        ({"tau": 1}, "tau: it is 1"),
        ({"record": ["y.eror"]}, 'Did you mean "y.error"'),
    ],
)
def test_a_bad_setting_is_named(options, message):
    with pytest.raises(pcsim.InputError, match=message):
        pcsim.infer(MODEL, pcsim.simulate(MODEL, 3), **options)


@pytest.mark.parametrize("solver", ["rate", "reference"])
def test_divergence_names_the_variable_and_time(solver):
    variables = {"x": {"noise": 1, "start": 1, "start_sd": 1}, "y": {"columns": "y", "noise": 1}}
    model = pcsim.Model(equations="dx/dt = 5 * x\ny = x", dt=1, variables=variables)
    with pytest.raises(pcsim.NumericalError, match=r'at time [67]\d.*"x"'):
        pcsim.infer(model, {"y": np.r_[1, np.full(200, np.nan)]}, solver)


def test_it_beats_spm_on_its_convolution(shared):
    case = json.loads((shared / "golden" / "dem_convolution512.json").read_text())
    model, data, truth = golden_convolution(case)
    ours = pcsim.infer(model, data, lookahead=3).mean["x"].values
    assert np.linalg.norm(ours - truth) < np.linalg.norm(np.transpose(case["outputs"]["x"]) - truth)


def test_it_recovers_a_quadrotors_roll_rate_in_wind(shared):
    flights = [pd.read_csv(shared / "data" / "quadrotor" / f"flight{n}_wind.csv") for n in (21, 22)]
    model = pcsim.load_model("quadrotor")
    assert np.mean([roll_rate_score(pcsim.infer(model, f, lookahead=3), f) for f in flights]) <= 0.62
