"""`fit`, against closed forms, quadrature and published estimates."""

import numpy as np
import pytest
from scipy.integrate import quad
from scipy.special import logsumexp
from scipy.stats import multivariate_normal, norm

import pcsim
from benchmarks import estimation


def constant(noise, **level):
    """Three channels that show one learnt level."""
    variables = {"y": {"columns": ["a", "b", "c"], "noise": noise}}
    return pcsim.Model(equations="y = level", variables=variables, parameters={"level": {"sd": 2} | level})


def test_a_regression_has_its_closed_form_posterior_and_evidence(regression):
    model, data = regression
    u, y, fitted = data["u"], data["y"], pcsim.fit(model, data)
    covariance = np.linalg.inv(u.T @ u / 0.25 + np.eye(6))
    assert fitted.mean["b"] == pytest.approx(covariance @ u.T @ y / 0.25, abs=1e-7)
    assert np.allclose(fitted.posterior.cov, covariance, atol=1e-9)
    assert fitted.log_evidence == pytest.approx(multivariate_normal.logpdf(y, cov=u @ u.T + 0.25 * np.eye(60)))
    assert fitted.interval("b")[1] == pytest.approx(norm.ppf(0.95, fitted.mean["b"], fitted.sd["b"]))
    assert fitted.whiteness.white and not fitted.unidentified


def test_the_evidence_of_channels_that_share_a_noise_level_matches_quadrature():
    y = 1 + 0.3 * np.random.default_rng(0).normal(size=(40, 3))
    fitted = pcsim.fit(constant({"about": 1, "factor": 3, "shared": True}), {"y": y})
    logs = np.linspace(-2, -0.5, 31)
    terms = [multivariate_normal.logpdf(y.ravel(), cov=4 + np.exp(2 * log) * np.eye(120)) for log in logs]
    exact = logsumexp(terms + norm.logpdf(logs, 0, np.log(3))) + np.log(0.05)
    assert fitted.log_evidence == pytest.approx(exact, abs=0.03)  # Laplace's error, of order 1 / samples


def test_with_nothing_to_learn_the_evidence_is_the_references():
    model = pcsim.load_model("convolution")
    data = pcsim.simulate(model, 12)
    assert pcsim.fit(model, data).log_evidence == pytest.approx(pcsim.infer(model, data, "reference").log_evidence)


def test_a_missing_sample_is_one_left_out(decay):
    model, y = decay[0].updated({"dt": None, "time": "t"}), decay[1][:60]
    time, there = np.arange(60.0), np.arange(60) != 9
    gapped = pcsim.fit(model, {"t": time, "y": np.where(there, y, np.nan)})
    shorter = pcsim.fit(model, {"t": time[there], "y": y[there]})
    assert gapped.vector == pytest.approx(shorter.vector, abs=1e-3)
    assert gapped.log_evidence == pytest.approx(shorter.log_evidence, abs=1e-3)


@pytest.mark.parametrize("unit", [1e-6, 1e6])
def test_units_do_not_matter(decay, unit):
    model, y = decay
    scaled = model.updated({"x.noise": {"about": unit, "factor": 3}, "y.noise": {"about": unit / 2, "factor": 3}})
    volts, other = pcsim.fit(model, {"y": y}), pcsim.fit(scaled, {"y": y * unit})
    assert other.mean["rate"] == pytest.approx(volts.mean["rate"], rel=1e-3)
    assert other.log_evidence + len(y) * np.log(unit) == pytest.approx(volts.log_evidence, abs=0.01)


def test_what_the_data_cannot_tell_keeps_its_prior_and_is_reported():
    model = pcsim.Model(
        equations="y = a + b + c * u + d * t",
        dt=1,
        variables={"u": {"columns": ["u"]}, "y": {"columns": ["y"], "noise": 0.1}},
        parameters={name: {"mean": 0.5, "sd": 2} for name in "abcd"},
    )
    fitted = pcsim.fit(model, {"u": np.zeros(50), "y": np.random.default_rng(0).normal(3, 0.1, 50)})
    assert fitted.unidentified == ["a", "b", "c"]
    assert (fitted.mean["c"], fitted.sd["c"]) == pytest.approx((0.5, 2), abs=1e-3)
    assert "do not identify a, b, c" in str(fitted)


def test_a_prior_bounds_the_precision_of_constant_data_and_a_flat_one_is_an_error():
    data = {"y": np.ones((5, 3))}
    fitted = pcsim.fit(constant({"about": 1, "factor": 2}), data)
    assert (fitted.noise["y"] > 0.05).all() and np.isfinite(fitted.log_evidence)
    with pytest.raises(pcsim.NumericalError, match=r"did not converge.*y\.noise"):
        pcsim.fit(constant({"about": 1, "factor": np.inf}), data)


def test_running_out_of_steps_is_an_error(decay):
    with pytest.raises(pcsim.NumericalError, match="did not converge in 1 steps"):
        pcsim.fit(decay[0], {"y": 30 * decay[1]}, iterations=1)


def test_a_wrong_model_leaves_residuals_that_are_not_white():
    fitted = pcsim.fit(constant({"about": 1}), {"y": np.sin(np.arange(100) / 5)[:, None] + np.zeros(3)})
    assert not fitted.whiteness.white and "NOT white" in str(fitted)
    assert fitted.whiteness.lag_one == pytest.approx([np.cos(0.2)] * 3, abs=0.02)


def test_a_point_estimate_has_no_spread_or_evidence(regression):
    point = pcsim.fit(*regression, method="map")
    assert point.mean["b"] == pytest.approx(pcsim.fit(*regression).mean["b"])
    assert np.isnan(point.sd["b"]).all() and np.isnan(point.log_evidence) and "log likelihood" in str(point)


@pytest.mark.parametrize("truth", [-0.3, 0.05])
def test_learning_crosses_the_edge_of_stability(truth):
    variables = {"x": {"noise": 1}, "y": {"columns": ["y"], "noise": 0.3}}
    model = pcsim.Model(
        equations="dx/dt = a * x\ny = x", dt=1, variables=variables, parameters={"a": {"sd": 1, "init": -truth}}
    )
    data = pcsim.simulate(model, 150, parameters={"a": truth})
    fitted = pcsim.fit(model, data)
    assert abs(fitted.mean["a"] - truth) < 3 * fitted.sd["a"] < 0.3
    assert fitted.log_likelihood == pytest.approx(pcsim.infer(fitted.model, data, "reference").log_evidence)


def test_a_nonlinear_output_has_the_likelihood_of_both_its_modes():
    variables = {"v": {"noise": 1}, "y": {"columns": ["y"], "noise": 0.3}}
    model = pcsim.Model(equations="v = 0.2\ny = v^2", variables=variables)
    exact = quad(lambda v: norm.pdf(v, 0.2) * norm.pdf(2, v**2, 0.3), -4, 4, points=[-1.4, 1.4])[0]
    assert pcsim.fit(model, {"y": [2.0]}).log_likelihood == pytest.approx(np.log(exact), abs=0.05)


def test_dual_estimation_is_calibrated():
    truth, model = estimation.convolution(None), estimation.learner("dual")
    scores = []
    for seed in range(12):
        fitted = pcsim.fit(model, pcsim.simulate(truth, estimation.TIME, seed, estimation.BUMP))
        scores.append((fitted.vector - [estimation.TRUTH[name] for name in fitted.unknowns.names]) / fitted.entry_sd)
    assert 0.7 < np.sqrt(np.mean(np.square(scores))) < 1.3  # three s.d. of the RMS of 48 standard normals


def test_the_nile_has_its_published_variances(shared):
    flat = {"about": 100, "factor": np.inf}
    model = pcsim.load_model("nile").updated({"level.noise": flat, "volume.noise": flat})
    fitted = pcsim.fit(model, shared / "data/nile/nile.csv")
    assert np.concatenate([fitted.noise["volume"], fitted.noise["level"]]) ** 2 == pytest.approx([15099, 1469.1], 1e-3)
    assert fitted.log_likelihood == pytest.approx(-633.4646, abs=1e-3)


def test_lynx_and_hare_have_their_published_rates(shared):
    mean = pcsim.fit(pcsim.load_model("lynx_hare"), shared / "data/lynx_hare/hudson-bay-lynx-hare.csv").mean
    rates = [mean[name] for name in ("alpha", "beta", "gamma", "delta")]
    assert rates == pytest.approx([0.55, 0.028, 0.80, 0.024], rel=0.03)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "mcmc"}, "laplace, map"),
        ({"init": {"rat": 1}}, "rate"),
        ({"init": {"rate": [1, 2]}}, "shape"),
        ({"init": {"y.noise": 0}}, "positive"),
        ({"init": 3}, "values by name"),
        ({"starts": 0}, "starts"),
        ({"data": {"y": np.full(5, np.nan)}}, "missing"),
    ],
)
def test_bad_arguments_are_refused(decay, options, message):
    with pytest.raises(pcsim.InputError, match=message):
        pcsim.fit(decay[0], **({"data": {"y": decay[1]}} | options))
