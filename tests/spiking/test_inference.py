"""Inference by spiking neurons, against the rate circuit, the exact posterior and the truth."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import ndtri

import pcsim
from tests.oracles import dense_posterior as dense
from tests.oracles.linear import as_data, as_model
from tests.oracles.nonlinear import song, swing
from tests.spiking.measures import CONVOLUTION, gap, glitched, hidden, mean_rate, overdriven, peak_rate, surprise_ratio

DATA = pcsim.simulate(CONVOLUTION, 40, seed=30)
SHORT = DATA.isel(time=slice(6))


def spiking(model=CONVOLUTION, data=DATA, **options):
    return pcsim.infer(model, data, "spiking", **options)


def to_exact(run, data, **options):
    return pcsim.compare(run, pcsim.infer(run.model, data, "reference", **options))


@pytest.fixture(scope="module")
def usual():
    return spiking()


def test_it_follows_its_rate_circuit_at_plausible_rates(usual):
    assert gap(usual) < 0.25
    assert mean_rate(usual) < 50 and peak_rate(usual) <= 300
    assert usual.facts["neurons"] == 1000 and usual.facts["calibration"] == "recording"
    assert set(usual.spikes["population"]) >= {"y.error", "v.error", "x.prediction"}


def test_it_is_close_to_the_exact_posterior(usual):
    scores, exact = to_exact(usual, DATA), pcsim.infer(CONVOLUTION, DATA, "reference")
    assert scores["gap"].max() < 0.2  # an RMSE 1.02 times the exact one
    assert np.abs(scores["sd_ratio"] - 1).max() < 0.05
    assert abs(usual.free_energy.sum() + exact.log_evidence) < 0.1 * len(DATA["time"])


def test_a_state_is_its_neurons_spikes_filtered():
    """Rebuilt from the table of spikes and the quanta alone."""
    data = DATA.isel(time=slice(3))  # too short for start-up to have quanta of its own
    run = spiking(data=data, record=["x.prediction", "x.prediction.voltage"])
    start = pcsim.build_circuit(CONVOLUTION, data, solver="spiking").populations["x.prediction"].start
    pairs, own = run.facts["pools"]["x.prediction"][0], run.spikes.query("population == 'x.prediction'")
    own = own[own["neuron"] < 2 * pairs]
    time, trace = run.traces["neural_time"].values[::50], run.predictions["x"].values[::50, 0]
    ago = time[:, None] - own["time"].to_numpy()
    filtered = (np.exp(-ago / 0.8) * (ago > -1e-9)) @ np.where(own["neuron"] < pairs, 1, -1)
    rebuilt = start["quantum"][0] * filtered + start["baseline"][0] * (1 - np.exp(-time / 0.8))
    np.testing.assert_allclose(trace, rebuilt, atol=1e-3 * np.abs(trace).max())  # Euler's decay


def test_more_neurons_narrow_the_gap_and_the_intervals(usual):
    few = spiking(neurons=60)
    assert gap(few) > 3 * gap(usual)
    assert (few.sd["x"] > usual.sd["x"])[5:].all()


@settings(max_examples=8)
@given(st.integers(1000, 10**6), st.sampled_from(["recording", "model"]))
def test_random_models_stay_within_their_intervals(seed, calibrate):
    spec = dense.random_model(seed)
    y = dense.simulate(**spec, bins=24, seed=seed)[0]
    y[np.random.default_rng(seed).random(y.shape) < 0.15] = np.nan
    run = spiking(as_model(**spec), as_data(y), calibrate=calibrate, record=False)
    exact = dense.posterior(**spec, y=y, lookahead=0)
    assert gap(run) < 5
    assert np.sqrt(np.mean(((run.mean["x"][1:] - exact.x) / run.sd["x"][1:]) ** 2)) < 1


def test_look_ahead_gaps_and_irregular_times():
    data = pcsim.simulate(CONVOLUTION, np.cumsum(np.random.default_rng(0).uniform(0.3, 2.5, 30)), seed=2)
    data["y"].values[12:17] = np.nan
    assert to_exact(spiking(data=data, lookahead=2), data, lookahead=2)["gap"].max() < 0.3


def test_white_causes_and_known_inputs():
    variables = {"x": {"noise": 0.3}, "v": {"noise": 1}, "u": {"columns": "u"}, "y": {"columns": "y", "noise": 0.2}}
    model = pcsim.Model(equations="dx/dt = v + u - x\nv = 2\ny = x + v / 2", dt=0.5, variables=variables)
    data = pcsim.simulate(model, 25, inputs={"u": lambda t: 3 * np.sin(t)})
    assert to_exact(spiking(model, data), data)["gap"].max() < 0.1


def test_a_diffuse_state_far_from_zero_loses_no_accuracy():
    model = pcsim.load_model("nile")
    data = pcsim.simulate(model, 20)
    data["volume"] += 1e7
    assert to_exact(spiking(model, data, neurons=100), data)["largest_gap"].max() < 0.1


def test_nonlinear_outputs_reach_the_mode():
    u = np.array([2.0, 4, 12, 1])
    v = np.linspace(0, 5, 50_001)[:, None]
    mode = v[np.argmin((v - 3) ** 2 + (u - v**2) ** 2, axis=0), 0]
    np.testing.assert_allclose(spiking(pcsim.load_model("bogacz"), {"u": u}).mean["v"][:, 0], mode, atol=0.02)


@pytest.mark.parametrize(("draw", "name", "most"), [(swing, "angle", 1.1), (song, "control", 2)])
def test_nonlinear_models_are_nearly_as_accurate_as_in_rates(draw, name, most):
    model, data = draw(30)
    run = spiking(model, data, record=False)
    own, rate = (np.linalg.norm((each.mean[name] - data[name].values)[32:]) for each in (run, run.rate))
    assert own < most * rate


@pytest.mark.parametrize(
    ("harm", "most"), [({"delay": 0.001}, 1), ({"killed": 0.25}, 2), ({"membrane_noise": 0.1}, 0.5)]
)
def test_it_bears_delays_noise_and_the_loss_of_neurons(usual, harm, most):
    run = spiking(**harm)
    assert gap(run) < most and not run.spikes.equals(usual.spikes)
    assert run.spikes.groupby(["population", "neuron"]).ngroups <= 1002 - 1000 * harm.get("killed", 0)


def test_error_neurons_fire_on_surprise():
    assert surprise_ratio(30) > 3


@pytest.mark.filterwarnings("ignore:.*saturated")
def test_it_recovers_from_twice_its_range():
    calm, loud = overdriven(30)
    run = spiking(data=loud, calibrate=calm, headroom=1)
    assert run.estimates[0].series["saturated"][20:25].any() and run.facts["calibration"] == "data"
    assert (np.abs(hidden(run, run.mean) - hidden(run, run.rate.mean)) < ndtri(0.95) * hidden(run, run.sd))[34:].all()


def test_saturation_widens_the_intervals_and_is_reported():
    calm, loud = glitched(30)
    with pytest.warns(RuntimeWarning, match=r'at time 2\d, the neurons of ".*" saturated'):
        run = spiking(data=loud, calibrate=calm)
    widening = (run.sd["x"] / run.rate.sd["x"]).values
    assert widening[20:27].max() > 3 and widening[-5:].max() < 1.1


def test_a_runaway_is_an_error():
    with pytest.raises(pcsim.NumericalError, match=r'at time \d+, .* "x" ran away.* saturated. Raise headroom'):
        spiking(data=DATA.assign(y=100 * DATA["y"]), calibrate="model")


def test_ranges_from_the_model_let_no_later_sample_in():
    changed = SHORT.copy(deep=True)
    changed["y"].values[4:] += 0.02
    first, second = (spiking(data=data, calibrate="model").mean["x"].values for data in (SHORT, changed))
    assert (first[:4] == second[:4]).all() and (first[4:] != second[4:]).all()


def test_the_seed_alone_decides_the_spikes():
    def spikes(**options):
        return spiking(data=SHORT, membrane_noise=0.05, **options).spikes

    assert spikes(record=False).equals(spikes(record=["y.error.voltage", "v.error.orders"]))
    assert not spikes().equals(spikes(seed=1))
    assert (spiking(data=SHORT).mean["x"] != spiking(data=SHORT, seed=1).mean["x"])[-1].all()


def test_trials_share_their_neurons_but_not_their_noise():
    run = spiking(data=[SHORT, SHORT], membrane_noise=0.05)
    first, second = run.estimates
    assert first.facts["pools"] == second.facts["pools"] and set(run.spikes["trial"]) == {0, 1}
    assert 0 < np.abs(first.mean - second.mean).max() < 0.05


def test_brian2_fires_the_same_spikes():
    model = pcsim.load_model("nile")
    data, options = (pcsim.simulate(model, 3), {"neurons": 60, "step": 5e-4, "delay": 1e-3, "membrane_noise": 0.05})
    native, brian = (spiking(model, data, engine=engine, lookahead=1, **options) for engine in ("native", "brian2"))
    assert len(native.spikes) > 100 and native.spikes.equals(brian.spikes)
    np.testing.assert_allclose(brian.mean["level"], native.mean["level"], atol=1e-3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"neurons": 10}, "neurons: this circuit has 20 units.* at least 40"),
        ({"neurons": 10**9}, "neurons: it is 1000000000"),
        ({"neurons": 10**6, "data": DATA}, "too many spikes"),
        ({"delay": 1}, r"delay \(in seconds\)"),
        ({"killed": 25}, "killed: it is 25"),
        ({"calibrate": "modle"}, "calibrate: there is no 'modle'"),
        ({"tau": 0.001}, "tau: the spiking solver has no such setting"),
        ({"scheme": "local"}, 'only "sampled" runs in spikes'),
        ({"lookahead": "all"}, "lookahead"),
        ({"record": "y.voltage"}, 'no population "y.voltage"'),
        (
            {"model": pcsim.load_model("nile"), "data": {"year": [1, 2], "volume": [1, 2]}, "calibrate": "model"},
            "diffuse",
        ),
    ],
)
def test_bad_settings_are_named(options, message):
    with pytest.raises(pcsim.InputError, match=message):
        spiking(**{"data": SHORT} | options)


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("flight", ["21_wind", "22_wind"])
def test_a_start_far_broader_than_the_signal_saturates_nothing(shared, flight):
    model = pcsim.load_model("quadrotor")
    data = pcsim.read_data(shared / "data" / "quadrotor" / f"flight{flight}.csv", model).isel(time=slice(300))
    run = pcsim.infer(model, data, "spiking", lookahead=3)
    assert pcsim.compare(run, run.rate)["largest_gap"].max() < 1


@pytest.mark.parametrize(
    ("C", "noise", "settings"),
    [
        ([[1, 0], [1, 1e-3]], 1e-7, {}),
        (np.eye(2), 1e-4, {"neurons": 3000}),
        ([[1, 0], [1, 0.1]], 1e-3, {"killed": 0.2}),
    ],
)
def test_intervals_cover_the_truth_where_the_data_are_finer_than_the_spikes(C, noise, settings):
    model = pcsim.Model(
        equations="dx/dt = A @ x\ny = C @ x",
        dt=1,
        parameters={"A": [[-0.2, 1], [-1, -0.2]], "C": C},
        variables={"x": {"size": 2, "noise": 0.5, "start_sd": 1}, "y": {"columns": ["a", "b"], "noise": noise}},
    )
    data = pcsim.simulate(model, 120)
    run = pcsim.infer(model, data, "spiking", record=False, **settings)
    z = np.abs(run.mean["x"].values - data["x"].values) / run.sd["x"].values
    np.testing.assert_allclose((z < 1.645).mean(0), 0.9, atol=0.07)
    assert z.max() < 4
