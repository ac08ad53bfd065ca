"""Each sample's misfit, and the surprise that it adds up to."""

import numpy as np
import pytest

import pcsim
from pcsim.support.self_check import alarms
from tests.circuits.test_continuous import CONVOLUTION, LINEAR, small

DRIFT = small("dx/dt = -x / 5\ny = x", 0.5, x={"noise": 0.5})


def squared_innovations(y, decay, variance, mean, prior):
    """By the scalar Kalman filter, with a sensor's variance of 1/4."""
    for value in y:
        yield (value - mean) ** 2 / (prior + 0.25)
        gain = 0 if np.isnan(value) else prior / (prior + 0.25)
        mean, prior = decay * (mean + gain * np.nan_to_num(value - mean)), decay**2 * (1 - gain) * prior + variance


@pytest.mark.parametrize(("settings", "slack"), [({}, 1e-6), ({"lookahead": 2}, 1e-6), ({"solver": "spiking"}, 0.1)])
def test_misfit_is_the_kalman_filters_squared_innovation(settings, slack):
    y = pcsim.simulate(DRIFT, 60)["y"].values.ravel()
    y[[7, 40]] = np.nan
    right = np.array([*squared_innovations(y, np.exp(-0.2), 0.625 * (1 - np.exp(-0.4)), 0, 0.625)])
    np.testing.assert_allclose(pcsim.infer(DRIFT, {"y": y}, **settings).misfit ** 0.5, right**0.5, atol=slack)


@pytest.mark.parametrize("scheme", ["sampled", "continuous", "local"])
def test_a_static_rows_misfit_is_exact_and_a_diffuse_start_has_none(scheme):
    static = small("v = 1\ny = 2 * v", 1, False, v={"noise": 1})
    found = pcsim.infer(static, {"y": [7.0, np.nan, 2]}, scheme=scheme).misfit
    np.testing.assert_allclose(found, [5, np.nan, 0], atol=1e-6)
    walk = pcsim.infer(small("dx/dt = 0\ny = x", x={"noise": 1}), {"y": [np.nan, 1e3, 1e3, 1e3]}, scheme=scheme)
    assert np.isnan(walk.misfit).values.tolist() == [True, True, False, False] and not walk.surprised.any()


@pytest.mark.parametrize("scheme", ["sampled", "continuous", "local"])
@pytest.mark.parametrize("model", [DRIFT, CONVOLUTION, LINEAR["white"][0]], ids=["drift", "smooth", "white"])
def test_an_outlier_and_a_noisy_stretch_surprise_and_nothing_else_does(model, scheme):
    data, noise = pcsim.simulate(model, 600), model.variables["y"].noise
    data["y"].values[300, 0] += 20 * noise[0]
    data["y"].values[400:440] += 6 * noise * np.random.default_rng(0).standard_normal((40, len(noise)))
    result = pcsim.infer(model, data, scheme=scheme, record=False)
    surprised = result.surprised.values
    assert surprised[300] and surprised[400:440].mean() > 0.75
    assert not surprised[np.r_[:300, 315:400, 455:600]].any()
    assert 0.4 < result.misfit[:300].mean() < 1.2 and "surprised at" in repr(result)
    shorter = pcsim.infer(model, data.isel(time=slice(420)), scheme=scheme, record=False)
    assert shorter.surprised.values.tolist() == surprised[:420].tolist()


@pytest.mark.parametrize("channels", [1, 3, 50])
def test_ideal_errors_hardly_ever_raise_the_alarm(channels):
    misfit = np.random.default_rng(0).chisquare(channels, (100, 10_000)) / channels
    assert sum(alarms(record, np.full(10_000, channels), 0.0)[0].any() for record in misfit) < 3


def test_surprise_is_kept_by_trial_in_a_file(tmp_path):
    result = pcsim.infer(DRIFT, [{"y": [0.0, 0, 9, np.nan]}, {"y": [0.0, 0]}])
    result.save(tmp_path / "result.nc")
    for each in (result, pcsim.load_result(tmp_path / "result.nc")):
        assert each.surprised.values.T.tolist() == [[False, False, True, False], [False] * 4]
        assert repr(each).endswith("; surprised at 1 sample (time 2 of trial 0)>")
    assert not hasattr(pcsim.infer(DRIFT, {"y": [9.0]}, "reference"), "surprised")


@pytest.mark.parametrize("scheme", ["sampled", "continuous"])
def test_a_stream_is_surprised_where_the_batch_is(scheme):
    data = pcsim.simulate(CONVOLUTION, np.r_[:150, 150.5:200])  # one sample is stepped between composed ones
    y, stream = data["y"].values, pcsim.Stream(CONVOLUTION, scheme=scheme, lookahead=1, interval=1)
    y[140:160] += 4 * CONVOLUTION.variables["y"].noise * np.random.default_rng(0).standard_normal((20, 4))
    y[[145, 155], 1:], y[152] = np.nan, np.nan
    readings = [stream.push(*sample) for sample in zip(y, data["time"].values)][1:] + stream.pending()
    batch = pcsim.infer(CONVOLUTION, data, scheme=scheme, lookahead=1).surprised.values
    assert batch.any() and [reading.surprised for reading in readings] == batch.tolist()
