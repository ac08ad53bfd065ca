import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import least_squares

import pcsim
from pcsim.schemes.sampled import path_gains
from tests.circuits.test_sampled import gap
from tests.oracles.nonlinear import golden_case, song, swing, three_levels, tuned_kalman

W = np.random.default_rng(0).standard_normal((6, 3))
OUTPUTS = {
    "exp(v)": np.exp,
    "v^3": lambda v: v**3,
    "relu(v)": lambda v: np.maximum(v, 0),
    "log(v + 4)": lambda v: np.log(np.maximum(v + 4, 1e-9)),
    "concat(sin(v), cos(v))": lambda v: np.r_[np.sin(v), np.cos(v)],
    "tanh(W @ v)": lambda v: np.tanh(W @ v),
}


def rmse(estimate, truth, first):
    return np.sqrt(np.mean((np.asarray(estimate) - np.asarray(truth))[first:] ** 2))


@settings(max_examples=30)
@given(st.sampled_from(list(OUTPUTS)), st.sampled_from([1, 0.1, 1e-3]), st.integers(0, 999))
def test_a_point_belief_descends_to_a_mode_of_the_nonlinear_free_energy(output, noise, seed):
    random, function, size = np.random.default_rng(seed), OUTPUTS[output], 3 if "W" in output else 1
    y = function(random.uniform(-3, 3, size))
    y += noise * random.standard_normal(len(y))
    variables = {"v": {"size": size, "noise": 1}, "y": {"columns": range(len(y)), "noise": noise}}
    model = pcsim.Model(equations=f"v = 0.3\ny = {output}", variables=variables, parameters={"W": W})
    found = pcsim.infer(model, {"y": y[None]}, belief="point").mean["v"].values[0]

    def errors(v):
        return np.r_[v - 0.3, (y - function(v)) / noise]

    assert 0.5 * errors(found) @ errors(found) - least_squares(errors, found, ftol=1e-14).cost < 0.01


@pytest.mark.parametrize("belief", ["mixture", "point"])
@settings(max_examples=20)
@given(st.sampled_from(list(OUTPUTS)), st.sampled_from([1, 0.1, 1e-3]), st.integers(0, 999))
def test_free_energy_never_rises_within_a_hold(belief, output, noise, seed):
    size = 3 if "W" in output else 1
    channels = len(OUTPUTS[output](np.ones(size)))
    variables = {"v": {"size": size, "noise": 1}, "y": {"columns": range(channels), "noise": noise}}
    model = pcsim.Model(equations=f"v = 0.3\ny = {output}", variables=variables, parameters={"W": W})
    energy = (
        pcsim.infer(model, pcsim.simulate(model, 3, seed), belief=belief).traces["free_energy"].values.reshape(3, -1)
    )
    assert (np.diff(energy) <= 1e-9 * (1 + np.abs(energy[:, :-1]))).all()  # rounding alone


def test_linearising_seldom_ends_where_linearising_at_every_step_does(monkeypatch):
    model, data = swing(0, 12)
    steer, looks, runs = path_gains.steer, [], []
    monkeypatch.setattr(path_gains, "steer", lambda *arguments: looks.append(arguments[-1]) or steer(*arguments))
    for longest in (path_gains.PathGains.longest_coast, 1):
        monkeypatch.setattr(path_gains.PathGains, "longest_coast", longest)
        looks.clear()
        runs.append((pcsim.infer(model, data, lookahead=1, belief="point"), len(looks)))
    (seldom, few), (always, many) = runs
    assert gap(seldom, always) < 1e-4
    assert few < many / 2


@pytest.mark.parametrize("noise", [1e-6, 1e-8])
@pytest.mark.parametrize(("prior", "sd"), [(10.4, 0.1), (10.6, 0.1), (10.8, 1), (11, 0.1), (11.3, 1)])
def test_a_precise_sample_draws_the_units_out_of_saturation(prior, sd, noise):
    variables = {"v": {"noise": sd}, "y": {"columns": "y", "noise": noise}}
    model = pcsim.Model(equations=f"v = {prior}\ny = 10 - 0.05 * softplus((10 - v) / 0.05)", variables=variables)
    point, mixture = (pcsim.infer(model, {"y": [9.96]}, belief=belief) for belief in ("point", "mixture"))
    assert point.mean["v"].item() == pytest.approx(right := 10 - 0.05 * np.log(np.expm1(0.8)))
    np.testing.assert_allclose(np.ravel(mixture.interval("v")), right, atol=20 * noise)


def test_bogaczs_exercise_settles_at_the_root_of_its_cubic():
    v = pcsim.infer(pcsim.load_model("bogacz"), {"u": [2.0]}, belief="point").mean["v"].item()
    assert v == pytest.approx(np.roots([2, 0, -3, -3]).real.max(), abs=1e-6)


def test_a_linear_model_that_varies_with_time_and_inputs_is_exact():
    variables = {"x": {"noise": 0.5}, "v": {"noise": 0.5}, "u": {"columns": "u"}, "y": {"columns": "y", "noise": 0.2}}
    model = pcsim.Model(
        equations="dx/dt = sin(2 * t) - u * x + v\nv = 0\ny = x * log(1 + u)", time="t", variables=variables
    )
    data = pcsim.simulate(model, [0, 0.5, 1, 1.2, 5, 5.5], inputs={"u": lambda t: 1 + 0.5 * np.cos(t)})
    assert gap(*(pcsim.infer(model, data, solver, lookahead=1) for solver in ("rate", "reference"))) < 1e-3


@pytest.mark.parametrize(("draw", "name"), [(song, "fast"), (swing, "angle"), (three_levels, "low")])
def test_it_matches_a_tuned_extended_kalman_filter_with_honest_intervals(draw, name):
    cases = [draw(seed, 80) for seed in range(3)]
    runs = [(pcsim.infer(model, data), data[name].values) for model, data in cases]
    errors = [rmse(run.mean[name], truth, 32) for run, truth in runs]
    covered = [np.abs(run.mean[name] - truth)[32:] < 1.645 * run.sd[name][32:] for run, truth in runs]
    assert np.median(errors) < 1.1 * tuned_kalman(cases, [name])[name][0]
    assert 0.8 <= np.mean(covered) <= 0.97


def test_every_level_has_its_own_errors_and_predictions():
    run = pcsim.infer(*song(0, 4))
    assert set(run.errors) == set(run.predictions) == {"slow", "control", "fast", "song"}
    joined = {(link["source"], link["target"]) for link in run.facts["wiring"]["projections"]}
    assert {("slow.prediction", "control.prediction"), ("song.error", "slow.prediction")} <= joined


@pytest.mark.parametrize(("draw", "settings"), [(song, {}), (swing, {"tau": 0.004})])
def test_brian2_agrees_with_the_native_engine(draw, settings):
    model, data = draw(0, 3)
    native, brian = (pcsim.infer(model, data, engine=e, lookahead=1, **settings) for e in ("native", "brian2"))
    assert gap(brian, native) < 1e-4
    for name, trace in native.traces.items():
        np.testing.assert_allclose(brian.traces[name], trace, atol=1e-6)


def test_stiff_flows_get_the_steps_they_need():
    variables = {"x": {"noise": 0.1, "start": 3, "start_sd": 0.01}, "y": {"columns": "y", "noise": 1}}
    model = pcsim.Model(equations="dx/dt = 20 * (8 - x^3)\ny = x", dt=1, variables=variables)
    run = pcsim.infer(model, {"y": [3.0, 2, 2]})
    assert run.mean["x"][-1].item() == pytest.approx(2, abs=1e-4)
    assert run.sd["x"][-1].item() == pytest.approx(0.1 / np.sqrt(2 * 240), rel=0.02)  # its rate there is 240


@pytest.mark.parametrize(
    ("equations", "message"),
    [
        ("dx/dt = -1\ny = log(x)", r'at time 3, the equation of "y"'),
        ("dx/dt = -1 - sqrt(x)\ny = x", r'at time 1\.\d+, the equation of "x" needs sqrt'),
        ("dx/dt = x^2\ny = x", r'at time 0\.4\d*, the equation of "x" diverged'),
    ],
)
def test_a_failure_names_the_equation_and_time(equations, message):
    variables = {"x": {"noise": 0, "start": 2.5, "start_sd": 0}, "y": {"columns": "y", "noise": 1}}
    with pytest.raises(pcsim.NumericalError, match=message):
        pcsim.infer(pcsim.Model(equations=equations, dt=1, variables=variables), {"y": np.zeros(5)})


def test_it_recovers_from_spms_bad_starts(shared):
    model, data, truth = golden_case("birdsong", shared / "golden")
    run = pcsim.infer(model, data, lookahead=3)
    assert rmse(run.mean["fast"], truth["fast"], 31) <= 0.45
    assert rmse(run.mean["control"], truth["control"], 31) <= 1.0
    model, data, truth = golden_case("lorenz", shared / "golden")
    assert rmse(pcsim.infer(model, data).mean["x"], truth["x"], 32) <= 0.42
    model, data, truth = golden_case("double_well", shared / "golden")
    run = pcsim.infer(model, data)  # the data hide the sign, so the mean lies between the wells
    assert rmse(np.hypot(run.mean["x"], run.sd["x"]), abs(truth["x"]), 0) <= 0.83
