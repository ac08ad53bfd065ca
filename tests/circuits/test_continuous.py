"""The `continuous` and `local` schemes' answers, against the reference and the truth."""

import numpy as np
import pytest

import pcsim
from pcsim.errors import InputError, NumericalError
from tests.oracles.nonlinear import song, swing

CONVOLUTION = pcsim.load_model("convolution")
both = pytest.mark.parametrize("scheme", ["continuous", "local"])


def small(equations, y=0.3, clock=True, smoothness=0, **variables):
    keys = {"dt": 1, "smoothness": smoothness} if clock else {}
    return pcsim.Model(equations=equations, variables=variables | {"y": {"columns": ["y"], "noise": y}}, **keys)


def hidden(model, result, data):
    """Errors against the truth, and s.d.s, of the states and causes."""
    names = [v.name for v in model.having("state", "cause")]
    error = np.hstack([result.mean[name].values - data[name].values for name in names])
    return error, np.hstack([result.sd[name].values for name in names])


def rms(values):
    return np.sqrt(np.mean(np.square(values), 0))


# Each with the most that `continuous` may lose to the exact posterior, as a ratio of s.d.s.
LINEAR = {
    "smooth": (CONVOLUTION, 1.1),
    "precise": (CONVOLUTION.updated({"y.noise": 3e-4}), 8),
    "white": (CONVOLUTION.updated({"smoothness": 0, "v.smoothness": 0}), 1.5),
    "matern": (CONVOLUTION.updated({"kernel": "matern32"}), 1.2),
    "noiseless states": (CONVOLUTION.updated({"x.noise": 0}), 1.1),
    "lateral": (CONVOLUTION.updated({"x.noise": 0.1, "x.lateral": [[0, 0.6], [0.6, 0]]}), 1.1),
    "diffuse trend": (small("dx/dt = b\ndb/dt = 0\ny = x", x={"noise": 0.1, "start": 1e4}, b={"noise": 0.1}), 1.4),
    "fed back": (small("dx/dt = -x / 3 - y / 5\ny = x", smoothness=1, x={"noise": 0.3}), 1.1),
    "no states": (small("v = 1\nw = 3 * v\ny = w", v={"noise": 1}, w={"noise": 0}), 1.1),
}


@both
@pytest.mark.parametrize("name", LINEAR)
def test_intervals_are_the_true_errors_of_a_linear_circuit(name, scheme):
    model, most = LINEAR[name]
    data = pcsim.simulate(model, 1500)
    error, sd = hidden(model, pcsim.infer(model, data, scheme=scheme, lookahead=3, record=False), data)
    np.testing.assert_allclose(rms((error / sd)[20:]), 1, atol=0.12)  # about 4 standard errors
    if scheme == "continuous":
        start = data.isel(time=slice(60))
        exact = hidden(model, pcsim.infer(model, start, "reference", lookahead=3), start)[1]
        assert (sd[50] > 0.99 * exact[50]).all() and (sd[50] < most * exact[50]).all()


@both
@pytest.mark.parametrize("lookahead", [0, 2])
def test_missing_values_long_gaps_and_irregular_times_keep_honest_intervals(scheme, lookahead):
    random = np.random.default_rng(0)
    intervals = random.uniform(0.5, 1.5, 120)
    intervals[[30, 80]] = 40, 0.01
    data = pcsim.simulate(CONVOLUTION, np.cumsum(intervals))
    data["y"].values[random.random((120, 4)) < 0.2] = np.nan
    data["y"].values[[0, *range(50, 62)]] = np.nan
    result = pcsim.infer(CONVOLUTION, data, scheme=scheme, lookahead=lookahead)
    error, sd = hidden(CONVOLUTION, result, data)
    np.testing.assert_allclose(rms(error / sd), 1, atol=0.3)
    assert sd[56, 0] > 5 * np.median(sd[:, 0]) and np.isfinite(result.free_action)


@pytest.mark.parametrize("hold", [False, True])
@pytest.mark.parametrize("equations", ["dx/dt = u - x / 3\ny = x", "dx/dt = sin(t) - x / 3\ny = x + u + t"])
def test_known_inputs_and_time_are_followed(equations, hold):
    state, known = {"noise": 0.05, "start": 0, "start_sd": 1}, {"columns": ["u"], "hold": hold}
    model = small(equations, 0.05, smoothness=0.5, x=state, u=known)
    data = pcsim.simulate(model, 100, inputs={"u": np.repeat(np.random.default_rng(0).normal(size=20), 5)})
    exact = pcsim.infer(model, data, "reference", lookahead=1)
    found = pcsim.infer(model, data, scheme="continuous", lookahead=1)
    assert rms(found.mean["x"].values - data["x"].values) < 1.5 * rms(exact.mean["x"].values - data["x"].values)


@both
@pytest.mark.parametrize("lookahead", [0, 1, 3])
@pytest.mark.parametrize("model", [LINEAR["white"][0], pcsim.load_model("pendulum")], ids=["linear", "nonlinear"])
def test_no_estimate_uses_a_sample_beyond_the_lookahead(model, lookahead, scheme):
    data, output = pcsim.simulate(model, 0.1 * np.arange(16)), model.having("output")[0].name
    changed = data.copy(deep=True)
    changed[output].values[10:] += 0.1
    before, after = (pcsim.infer(model, d, scheme=scheme, lookahead=lookahead).estimates[0] for d in (data, changed))
    safe = 10 - lookahead
    np.testing.assert_array_equal(after.mean[:safe], before.mean[:safe])
    np.testing.assert_array_equal(after.sd[:safe], before.sd[:safe])
    assert (after.mean[safe] != before.mean[safe]).any()


@pytest.mark.parametrize(("size", "duration"), [(1e-9, 1e3), (1e7, 1e-4)])
@pytest.mark.parametrize("flow", ["-x / 3", "0", "-x^3 / size^2"])
def test_other_units_only_rescale_the_continuous_answer(flow, size, duration):
    def estimate(size, duration):
        start = {"start": 0, "start_sd": size} if "^" in flow else {}
        model = pcsim.Model(
            equations=f"dx/dt = ({flow} + v) / duration\nv = 0\ny = x / size^2",
            dt=duration,
            smoothness=duration,
            variables={
                "x": {"noise": 0.1 * size / duration} | start,
                "v": {"noise": 0.3 * size},
                "y": {"columns": ["y"], "noise": 0.1 / size},
            },
            parameters={"size": size, "duration": duration},
        )
        result = pcsim.infer(model, {"y": np.sin(np.arange(20) / 2) / size}, scheme="continuous", lookahead=2)
        return np.array([result.mean["x"], result.sd["x"], result.mean["v"], result.sd["v"]]) / size

    np.testing.assert_allclose(estimate(size, duration), estimate(1.0, 1.0), atol=1e-7)


def test_on_a_random_walk_the_continuous_circuit_is_the_kalman_filter():
    model = pcsim.load_model("nile").updated({"level.start": 1000})
    data = pcsim.simulate(model, 100)
    exact, found = pcsim.infer(model, data, "reference"), pcsim.infer(model, data, scheme="continuous")
    assert np.abs((found.mean["level"] - exact.mean["level"]) / exact.sd["level"]).max() < 0.05
    np.testing.assert_allclose(found.sd["level"], exact.sd["level"], rtol=0.002)


def test_a_diffuse_state_is_unknown_until_it_is_seen():
    y = np.r_[np.nan, np.nan, 1e5 + 50 * np.arange(10.0)]
    result = pcsim.infer(LINEAR["diffuse trend"][0], {"y": y}, scheme="continuous")
    assert np.isinf(result.sd["x"].values.ravel()).tolist() == [True] * 2 + [False] * 10
    assert np.isinf(result.sd["b"].values.ravel()).tolist() == [True] * 3 + [False] * 9
    np.testing.assert_allclose(result.mean["x"][2:, 0], y[2:], atol=0.03)
    np.testing.assert_allclose(result.mean["b"][3:, 0], 50, atol=0.03)


@both
def test_static_linear_rows_give_the_exact_posterior_and_surprise(scheme):
    model = small("w = 1\nv = 3 * w + u\ny = 2 * v", 1, False, w={"noise": 10}, v={"noise": 1}, u={"columns": ["u"]})
    data = {"y": np.array([1.0, np.nan, -40.0]), "u": np.array([0.0, 2.0, 5.0])}
    exact, found = pcsim.infer(model, data, "reference"), pcsim.infer(model, data, scheme=scheme)
    np.testing.assert_allclose(found.estimates[0].mean, exact.estimates[0].mean, atol=1e-6)
    np.testing.assert_allclose(found.estimates[0].sd, exact.estimates[0].sd, rtol=1e-6)
    np.testing.assert_allclose(found.free_energy, exact.surprise, atol=1e-6)
    assert (found.complexity > -1e-9).all() and found.complexity[1] == pytest.approx(0, abs=1e-9)


@both
def test_bogaczs_circuit_settles_on_the_root_of_his_cubic(scheme):
    light = np.array([2.0, -10.0, 1000.0])
    found = pcsim.infer(pcsim.load_model("bogacz"), {"u": light}, scheme=scheme).mean["v"].values.ravel()
    modes = [np.roots([2, 0, 1 - 2 * u, -3]).real.max() for u in light]
    np.testing.assert_allclose(found, modes, atol=1e-4)
    assert found[0] == pytest.approx(1.5675, abs=5e-5)


@both
def test_a_steep_output_is_reached_from_far_away(scheme):
    model = small("v = 0\ny = exp(v)", 0.1, False, v={"noise": 1})
    found = pcsim.infer(model, {"y": np.array([1000.0])}, scheme=scheme)
    assert found.mean["v"].item() == pytest.approx(np.log(1000), abs=1e-6)


@both
def test_motion_holds_derivatives_in_the_models_time(scheme):
    model = small("dx/dt = 0\ny = x", 0.01, x={"noise": 1, "smoothness": 2}).updated({"dt": 0.5})
    time = 0.5 * np.arange(60)
    motion = pcsim.infer(model, {"y": np.sin(time / 4)}, scheme=scheme, lookahead=3).motion["x"]
    np.testing.assert_allclose(motion.sel(order=1)[20:-3, 0], np.cos(time / 4)[20:-3] / 4, atol=0.01)


@both
def test_every_equation_has_error_and_prediction_units_at_the_order_that_the_lookahead_allows(scheme):
    data = pcsim.simulate(CONVOLUTION, 12)
    for lookahead, orders in ((0, 2), (2, 5), (9, 7)):
        populations = pcsim.build_circuit(CONVOLUTION, data, scheme=scheme, lookahead=lookahead).populations
        assert [populations[f"{name}.error"].size for name in "xvy"] == [2 * orders, orders, 4 * orders]
    result = pcsim.infer(CONVOLUTION, data, scheme=scheme)
    assert set(result.errors) == set(result.predictions) == set("xvy")


def test_the_continuous_circuit_locks_on_to_a_song():
    model, data = song(0, 64)
    result = pcsim.infer(model, data, scheme="continuous", lookahead=3, record=False)
    assert rms((result.mean["fast"].values - data["fast"].values)[40:].ravel()) < 0.6  # the sensor's noise


@both
def test_a_pendulum_is_tracked_with_honest_intervals(scheme):
    model, data = swing(0)
    error, sd = hidden(model, pcsim.infer(model, data, scheme=scheme, lookahead=3, record=False), data)
    assert rms(error[20:, 0]) < 0.09 and 0.8 < (np.abs(error) < 1.645 * sd)[20:, 0].mean() < 0.98


def test_leaving_a_domain_names_the_equation_and_the_time():
    model = small("dx/dt = -1\ny = sqrt(x)", 10, x={"noise": 0.01, "start": 2.5, "start_sd": 0.01})
    with pytest.raises(NumericalError, match=r'at time 3, the equation of "y"'):
        pcsim.infer(model, {"y": np.ones(6)}, scheme="continuous")


@pytest.mark.parametrize("setting", [{"order": 9}, {"order": 1.5}, {"tau": 0}, {"patience": 0}, {"rate": 2}])
def test_bad_settings_are_refused(setting):
    with pytest.raises(InputError, match=next(iter(setting))):
        pcsim.infer(CONVOLUTION, pcsim.simulate(CONVOLUTION, 5), scheme="continuous", **setting)


def test_too_large_a_circuit_is_refused():
    with pytest.raises(InputError, match="past the limit"):
        pcsim.infer(small("dx/dt = -x\ny = x[0]", x={"size": 800, "noise": 1}), {"y": np.ones(3)}, scheme="local")
