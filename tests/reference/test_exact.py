import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import multivariate_normal, norm

import pcsim
from pcsim.gaussian import record
from tests.model.test_simulation import KERNELS
from tests.oracles import dense_posterior as dense
from tests.oracles.linear import as_data, as_model


def reference(model, data, lookahead="all"):
    return pcsim.infer(model, data, solver="reference", lookahead=lookahead)


def conditioned(prior, cross, covariance, y):
    """Means and s.d.s of Gaussian-process regression."""
    weights = np.linalg.solve(covariance, cross.T).T
    return weights @ y, np.sqrt(prior - (weights * cross).sum(1))


@settings(max_examples=8)
@given(st.integers(0, 10_000), st.sampled_from([0, 3, None]))
def test_it_equals_dense_conditioning_with_gaps(seed, lookahead):
    spec = dense.random_model(seed)
    y = dense.simulate(**spec, bins=14, seed=seed)[0]
    y[np.random.default_rng(seed).random(y.shape) < 0.25] = y[5:8] = np.nan
    exact = dense.posterior(**spec, y=y, lookahead=lookahead)
    ours = reference(as_model(**spec), as_data(y), "all" if lookahead is None else lookahead)
    for name, mean, sd in (("x", exact.x, exact.x_sd), ("v", exact.v, exact.v_sd)):
        assert np.abs((ours.mean[name][1:] - mean) / sd).max() < 1e-4
        assert np.abs(ours.sd[name][1:] / sd - 1).max() < 1e-4
    assert ours.log_evidence == pytest.approx(exact.log_evidence, abs=1e-3)
    assert ours.posterior == "exact"


@pytest.mark.parametrize("kernel", KERNELS)
def test_irregular_times_and_every_kernel_equal_gaussian_process_regression(kernel):
    random = np.random.default_rng(0)
    time, y = np.cumsum(random.exponential(1, 25)), random.standard_normal(25)
    variables = {"v": {"noise": 2, "smoothness": 0.7}, "y": {"columns": ["y"], "noise": 0.5, "smoothness": 0.2}}
    model = pcsim.Model(equations="v = 0\ny = v", time="t", kernel=kernel, variables=variables)
    lags = time[:, None] - time
    signal = 4 * KERNELS[kernel](lags / 0.7)
    covariance = signal + 0.25 * (KERNELS[kernel](lags / 0.2) + 1e-4 * np.eye(25))
    ours, (mean, sd) = reference(model, {"time": time, "y": y}), conditioned(4, signal, covariance, y)
    assert ours.mean["v"][:, 0].values == pytest.approx(mean, abs=1e-7)
    assert ours.sd["v"][:, 0].values == pytest.approx(sd, abs=1e-7)
    assert ours.log_evidence == pytest.approx(multivariate_normal(cov=covariance).logpdf(y), abs=1e-6)


def leaky(**changes):
    variables = {"x": {"noise": 1.5}, "y": {"columns": ["y"], "noise": 0.3}}
    return pcsim.Model(equations="dx/dt = 2 - x / 2\ny = x", time="t", variables=variables).updated(changes)


def test_white_noise_gives_the_ornstein_uhlenbeck_posterior_from_a_stationary_start():
    time, y = np.array([0, 0.1, 0.7, 3, 3.2, 40]), np.array([4.5, 5, 3, 2, 2.5, 6])
    signal = 1.5**2 * np.exp(-np.abs(time[:, None] - time) / 2)
    mean, sd = conditioned(1.5**2, signal, signal + 0.09 * np.eye(6), y - 4)
    ours = reference(leaky(), {"time": time, "y": y})
    assert ours.mean["x"][:, 0].values == pytest.approx(4 + mean, abs=1e-10)
    assert ours.sd["x"][:, 0].values == pytest.approx(sd, abs=1e-10)


@pytest.mark.parametrize("kernel", ["gaussian", "matern32"])
def test_a_stationary_start_is_where_a_known_start_ends_up(kernel):
    variables = leaky(**{"x.smoothness": 0.3}).to_dict()["variables"] | {"v": {"noise": 1, "smoothness": 4}}
    model = leaky(equations="dx/dt = 2 - x / 2 + v\nv = 0\ny = x", kernel=kernel, variables=variables)
    y = np.r_[np.full(80, np.nan), 3, 5, 4]
    waited = reference(model.updated({"x.start_sd": 0}), {"time": np.arange(83), "y": y})
    direct = reference(model, {"time": np.arange(3), "y": y[80:]})
    assert direct.log_evidence == pytest.approx(waited.log_evidence, abs=1e-7)
    assert direct.mean["v"].values == pytest.approx(waited.mean["v"][80:].values, abs=1e-7)


@pytest.mark.parametrize("lookahead", [0, 1, "all"])
def test_a_diffuse_start_is_least_squares(lookahead):
    variables = {"x": {"size": 2, "noise": 0}, "y": {"columns": ["y"], "noise": 0.5}}
    model = pcsim.Model(equations="dx/dt = [x[1], 0]\ny = x[0]", time="t", variables=variables)
    time, y = np.array([0, 1, 1.5, 4, 5]), 1e6 + np.array([np.nan, 1, 2.5, 3, 7])
    ours = reference(model, {"time": time, "y": y}, lookahead)
    for row in range(5):
        last = 4 if lookahead == "all" else min(row + lookahead, 4)
        design = np.column_stack([np.ones(last), time[1 : last + 1] - time[row]])
        if last < 2:
            assert np.isinf(ours.sd["x"][row, 1])
            continue
        covariance = np.linalg.inv(design.T @ design)
        assert ours.mean["x"][row].values == pytest.approx(covariance @ design.T @ y[1 : last + 1], abs=1e-7)
        assert ours.sd["x"][row].values == pytest.approx(0.5 * np.sqrt(covariance.diagonal()))


def test_static_rows_with_correlated_noise_a_transform_and_gaps_have_the_closed_form_evidence():
    lateral = np.array([[0, 0.5, 0], [0.5, 0, -0.3], [0, -0.3, 0]])
    y = {"columns": list("abc"), "noise": 0.4, "lateral": lateral, "transform": "log"}
    model = pcsim.Model(equations="v = 1\ny = [v, 2 * v, 0]", variables={"v": {"noise": 2}, "y": y})
    logs = np.array([[0.3, 1.0, -0.2], [np.nan, 2.0, 0.5], [1.0, np.nan, 0.1]])
    covariance = 4 * np.outer([1, 2, 0], [1, 2, 0]) + 0.16 * np.linalg.inv(np.eye(3) - lateral)
    expected = [
        multivariate_normal(np.array([1, 2, 0])[seen], covariance[np.ix_(seen, seen)]).logpdf(row[seen])
        - row[seen].sum()
        for row, seen in zip(logs, ~np.isnan(logs))
    ]
    for solver, series in (("reference", "surprise"), ("rate", "free_energy")):
        result = pcsim.infer(model, {"y": np.exp(logs)}, solver)
        assert -getattr(result, series).values == pytest.approx(expected, abs=1e-7)


def test_a_white_cause_is_drawn_at_a_sample_and_held():
    variables = {"x": {"noise": 0, "start_sd": 0}, "v": {"noise": 1}, "y": {"columns": ["y"], "noise": 1e-6}}
    model = pcsim.Model(equations="dx/dt = v\nv = 0\ny = x", time="t", variables=variables)
    ours = reference(model, {"time": [0, 2, 3], "y": [0, 1, -1]})
    assert ours.mean["v"][:, 0].values == pytest.approx([0.5, -2, 0], abs=1e-8)


def test_a_missing_sample_equals_leaving_it_out():
    model = pcsim.load_model("convolution")
    data = pcsim.simulate(model, 12)
    gapped = data.copy(deep=True)
    gapped["y"][5] = np.nan
    with_nan, without = reference(model, gapped), reference(model, data.drop_isel(time=5))
    assert with_nan.log_evidence == pytest.approx(without.log_evidence, abs=1e-7)
    assert np.allclose(with_nan.mean["x"].drop_isel(time=5), without.mean["x"], atol=1e-8)


@pytest.mark.parametrize("lookahead", [2, "all"])
def test_blocks_and_settled_gains_change_nothing(lookahead, monkeypatch):
    model = leaky()
    data = pcsim.simulate(model, 300)
    data["y"][200] = np.nan
    whole = reference(model, data, lookahead)
    monkeypatch.setattr(record, "block_length", lambda *_: 1)  # no step can reuse another's gain
    monkeypatch.setattr(record, "_KEPT_BYTES", 0)
    pieces = reference(model, data, lookahead)
    assert np.allclose(whole.estimates[0].mean, pieces.estimates[0].mean, rtol=0, atol=1e-10)
    assert np.allclose(whole.estimates[0].sd, pieces.estimates[0].sd, rtol=1e-10)


def test_forecasts_decay_to_the_prior_and_include_the_measurement_noise():
    forecast = pcsim.predict(leaky(), {"time": [0, 1], "y": [7.0, -50.0]}, observe=1, future=[3])
    gain = 2.25 / 2.34
    decay = np.exp(-np.array([1, 3]) / 2)
    assert forecast.mean["y"][1:, 0].values == pytest.approx(4 + 3 * gain * decay)
    assert forecast.sd["y"][1:, 0].values ** 2 == pytest.approx(2.34 - 2.25 * gain * decay**2)
    assert forecast.log_evidence == pytest.approx(norm(4, 2.34**0.5).logpdf(7))


def test_the_nile_has_its_published_levels_and_likelihood(shared):
    model, path = pcsim.load_model("nile"), shared / "data" / "nile" / "nile.csv"
    smoothed = reference(model, path)
    levels = smoothed.mean["level"].sel(time=[1871, 1898, 1899, 1970]).values[:, 0]
    assert levels == pytest.approx([1111.668, 999.585, 950.930, 798.370], abs=5e-4)
    assert smoothed.sd["level"].sel(time=[1871, 1920]).values[:, 0] ** 2 == pytest.approx(
        [4032.158, 2326.757], abs=5e-4
    )
    assert smoothed.log_evidence == pytest.approx(-633.4646, abs=5e-5)
    assert pcsim.infer(model, path).mean["level"][-1].item() == pytest.approx(798.37, abs=5e-3)
