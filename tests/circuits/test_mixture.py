"""The default circuit on models that defeat one Gaussian, against grids and quadrature."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import pcsim
from benchmarks.accuracy_mixture import recovery
from pcsim import lab
from pcsim.data.trials import as_trials
from pcsim.discretisation.latents import Clock, Latents
from pcsim.gaussian.mixture.filtering import mixture_innovations
from pcsim.learning.replay import Replayer
from pcsim.model.unknowns import Unknowns
from tests.circuits.test_sampled import gap
from tests.oracles import unseen
from tests.oracles.cases import CASES
from tests.oracles.grid_filter import grid_posterior
from tests.oracles.nonlinear import swing
from tests.streaming.test_streaming import LINKS, assert_same, samples_of, streamed

OUTPUTS = {
    "relu(v)": lambda v: np.maximum(v, 0),
    "relu(v - 4)": lambda v: np.maximum(v - 4, 0),
    "v^2": np.square,
    "v^3": lambda v: v**3,
    "exp(v)": np.exp,
    "abs(v - 0.3)": lambda v: abs(v - 0.3),
    "tanh(3 * v)": lambda v: np.tanh(3 * v),
}


def rms(values):
    return np.sqrt(np.mean(np.square(values)))


def record(name, samples, seed=0):
    return CASES[name].model, CASES[name].records([seed], samples)[1][0]


def quadrature(output, noise, y):
    """The circuit's answer for v ~ N(0, 1), and the true mean, s.d. and surprise."""
    variables = {"v": {"noise": 1}, "y": {"columns": ["y"], "noise": noise}}
    run = pcsim.infer(pcsim.Model(equations=f"v = 0\ny = {output}", variables=variables), {"y": [y]})
    v, step = np.linspace(-12, 12, 240_001, retstep=True)
    logs = -(v**2 + ((y - OUTPUTS[output](v)) / noise) ** 2) / 2
    density = np.exp(logs - logs.max())
    mean = v @ density / density.sum()
    surprise = -logs.max() - np.log(density.sum() * step / (2 * np.pi * noise))
    return run, mean, np.sqrt((v - mean) ** 2 @ density / density.sum()), surprise


@settings(max_examples=25)
@given(st.sampled_from(list(OUTPUTS)), st.sampled_from([1, 0.1, 0.02]), st.floats(-2.2, 2.2), st.floats(-2, 2))
def test_one_sample_gives_the_true_posterior(output, noise, v, error):
    run, mean, sd, surprise = quadrature(output, noise, OUTPUTS[output](v) + noise * error)
    assert run.mean["v"].item() == pytest.approx(mean, abs=0.3 * sd)
    assert run.sd["v"].item() == pytest.approx(sd, rel=0.3)
    assert run.free_energy.item() == pytest.approx(surprise, abs=0.5)


@pytest.mark.parametrize(
    ("output", "noise", "y"), [("relu(v)", 0.1, 2), ("v^2", 1, 100), ("relu(v - 4)", 0.1, 2), ("exp(v)", 1, 500)]
)
def test_a_flat_start_hears_a_sample_however_far_out(output, noise, y):
    run, mean, sd, surprise = quadrature(output, noise, y)
    assert run.mean["v"].item() == pytest.approx(mean, abs=0.1 * sd)
    assert run.sd["v"].item() == pytest.approx(sd, rel=0.05)
    assert run.free_energy.item() == pytest.approx(surprise, abs=0.25)  # three children make a wavy bell


def test_a_hidden_sign_keeps_both_modes_in_its_quantiles():
    low, high = quadrature("v^2", 0.1, 4)[0].interval("v", 0.5)
    assert (low.item(), high.item()) == pytest.approx((-2, 2), abs=0.01)


@pytest.mark.parametrize("name", ["relu", "clipped", "double_well"])
def test_a_record_gives_the_grid_filters_answer_with_and_without_look_ahead(name):
    model, y = record(name, 30)
    answers, evidence = grid_posterior(name, y, [0, 3])
    for lookahead, (mean, sd) in answers.items():
        run = pcsim.infer(model, {"y": y}, lookahead=lookahead)
        assert rms(run.mean["x"].values - mean) < 0.25 * rms(sd)
        assert rms(run.sd["x"].values - sd) < 0.25 * rms(sd)
        assert -run.free_energy.sum().item() == pytest.approx(evidence, abs=0.1 * len(y))


MOST_ERROR = {
    "van_der_pol": 0.6,
    "lorenz96": 1.0,
    "kitagawa": 4.0,
    "cause_relu": 0.05,  # the sensor's own error
    "cause_square": 0.05,
    "relu_layer_precise": 0.05,
}


@pytest.mark.parametrize(("name", "most"), MOST_ERROR.items())
def test_the_truth_is_not_lost(name, most):
    [x], [y] = CASES[name].records([3], 40)
    run = pcsim.infer(CASES[name].model, {"y": y})
    assert rms((run.mean["x"].values - x)[10:]) < most
    assert np.mean(abs(run.mean["x"].values - x) < 1.645 * run.sd["x"].values) > 0.8


def test_a_song_that_one_gaussian_loses_is_followed():
    model = pcsim.load_model("birdsong")
    data = pcsim.simulate(model, 128, seed=6)
    assert rms((pcsim.infer(model, data, record=False).mean["fast"].values - data["fast"].values)[31:]) < 0.5


@pytest.mark.parametrize("seed", [5003, 5018])
def test_a_tail_that_blows_up_where_the_model_never_goes_is_dropped(seed):
    [x], [y] = unseen.records("rossler", [seed])
    run = pcsim.infer(unseen.MODELS["rossler"], {"y": y[:30]}, record=False)
    assert rms(run.mean["x"].values - x[:30]) < 1.5  # the sensor's own error


def test_a_volatility_is_inferred_from_a_product():
    variables = {
        "x": {"noise": 0, "start": 0, "start_sd": 1},
        "w": {"noise": 1},
        "h": {"noise": 0.15, "start": -1.5, "start_sd": 1},
        "y": {"columns": ["y"], "noise": 0.2},
    }
    model = pcsim.Model(
        equations="dx/dt = exp(h) * w\nw = 0\ndh/dt = -(h + 1.5) / 100\ny = x", dt=1, variables=variables
    )
    random, h = np.random.default_rng(0), np.repeat([-3, 0.0], 50)
    y = np.cumsum(np.exp(h) * random.normal(size=100)) + 0.2 * random.normal(size=100)
    found = pcsim.infer(model, {"y": y}).mean["h"].values[:, 0]
    assert found[30:50].mean() < -2 and abs(found[75:].mean()) < 0.5


def test_a_mild_model_keeps_one_copy_and_spreads_its_prediction_units():
    model, data = swing(0, 40)
    assert (pcsim.infer(model, data).copies[20:] == 1).all()
    assert pcsim.build_circuit(model, data).populations["angle.spread"].size == 4


def test_the_units_settle_on_the_filter_that_learning_uses():
    model, y = record("relu", 20)
    [trial] = as_trials(model, {"y": y})
    latents, clock = Latents(model, 1.0, 8), Clock(trial.time)
    usual, smoother = (mixture_innovations(latents, trial, clock, "diffuse", effort) for effort in (0, 1))
    np.testing.assert_allclose(pcsim.infer(model, {"y": y}).free_energy, usual.surprise, atol=1e-3)
    replayed = Replayer(Unknowns(model), "native").in_copies(model, trial, 8, latents.given_start(), 1)
    np.testing.assert_allclose(replayed.errors, smoother.errors, atol=1e-3)


def test_later_samples_change_no_earlier_row_even_if_they_need_finer_steps():
    variables = {
        "x": {"noise": 1, "start": 0, "start_sd": 1},
        "y": {"columns": ["y"], "noise": 0.3},
        "u": {"columns": ["u"], "hold": True},
    }
    model = pcsim.Model(equations="dx/dt = -(1 + 300 * u) * sin(x)\ny = x^2", dt=0.5, variables=variables)
    data = pcsim.simulate(model, 12, inputs={"u": lambda t: 1.0 * (t >= 4)})
    whole, early = pcsim.infer(model, data), pcsim.infer(model, data.isel(time=slice(8)))
    for name in ("mean", "sd"):
        np.testing.assert_allclose(getattr(whole, name)["x"][:8], getattr(early, name)["x"], atol=1e-9)
    assert_same(streamed(pcsim.Stream(model), samples_of(model, data)), whole, 1e-6)


def test_brian2_and_a_stream_run_the_same_copies():
    model, y = record("kitagawa", 3)
    native, brian = (pcsim.infer(model, {"y": y}, engine=e, lookahead=1, tau=0.004) for e in ("native", "brian2"))
    assert native.copies.min() > 1 and gap(brian, native) < 1e-6
    np.testing.assert_allclose(brian.errors["y"], native.errors["y"], atol=1e-6)
    assert_same(streamed(pcsim.Stream(model, lookahead=1, tau=0.004), y), native, 1e-6)


@pytest.mark.parametrize("lesion", [lab.silence("y.error"), lab.cut("gain"), lab.cut("precision")])
def test_splitting_cannot_bring_in_data_that_a_lesion_keeps_out(lesion):
    model, y = record("cause_relu", 12)
    deaf, other = (pcsim.infer(model, {"y": each}, interventions=lesion).mean["x"] for each in (y, y[::-1] + 1))
    np.testing.assert_allclose(deaf, other, atol=1e-6)


def test_a_spell_of_no_precision_is_like_missing_samples_and_a_short_delay_does_little():
    model, y = record("square", 16)
    spell = pcsim.infer(model, {"y": y}, interventions=lab.scale_precision("y", 1e-10, start=5, stop=9))
    delayed = pcsim.infer(model, {"y": y[:5]}, interventions=lab.delay("y.expected", ms=2))
    y[5:9] = np.nan
    missing = pcsim.infer(model, {"y": y})
    np.testing.assert_allclose(spell.sd["x"], missing.sd["x"], rtol=0.05)
    np.testing.assert_allclose(delayed.sd["x"], missing.sd["x"][:5], rtol=0.05)


@pytest.mark.parametrize("seed", [0, 9])
def test_it_locks_on_again_after_an_outlier(seed):
    assert recovery(seed) <= 20


NEARLY_LINEAR = {
    "linked": {"x.lateral": LINKS, "y.lateral": LINKS},
    "linked and smooth": {"x.lateral": LINKS, "x.smoothness": 0.5, "y.smoothness": 0.3, "y.kernel": "matern12"},
    "passed on": {"feedback": 0.3},
}


@pytest.mark.parametrize("name", NEARLY_LINEAR)
def test_a_nearly_linear_model_gives_the_linear_circuits_answer_through_gaps(name):
    changes = dict(NEARLY_LINEAR[name])
    fed = f" + {changes.pop('feedback')} * y" if "feedback" in changes else ""
    variables = {
        "x": {"size": 3, "noise": 0.5, "start": 0, "start_sd": 1},
        "v": {"noise": 0.5},
        "y": {"columns": list("abc"), "noise": 0.3},
    }
    equations = f"dx/dt = -x + v + 1e-5 * sin(x){fed}\nv = 0\ny = x + 1e-5 * x^2"
    model = pcsim.Model(equations=equations, time="t", variables=variables).updated(changes)
    data = pcsim.simulate(model, [0, 0.5, 1, 1.2, 1.7, 6, 6.5, 7])
    data["y"][0, 1], data["y"][3] = np.nan, np.nan
    straight = model.updated({"equations": equations.replace("1e-5", "0")})
    mixture, linear = (pcsim.infer(each, data, lookahead=1, tau=0.002) for each in (model, straight))
    assert straight.linear
    assert gap(mixture, linear) < 0.01
    np.testing.assert_allclose(mixture.sd["x"], linear.sd["x"], rtol=0.01)
    np.testing.assert_allclose(mixture.free_energy, linear.free_energy, atol=0.03)
    if not fed:  # beside that sensor's millionth of the noise, even this bend is large
        np.testing.assert_allclose(mixture.accuracy, linear.accuracy, atol=0.03)
    for variable, trace in linear.errors.items():
        np.testing.assert_allclose(mixture.errors[variable], trace, atol=0.05)
