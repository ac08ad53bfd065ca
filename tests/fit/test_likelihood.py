"""The likelihood and its derivatives, against dense Gaussian densities and against each other."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.linalg import expm
from scipy.stats import multivariate_normal

import pcsim
from pcsim.data.trials import as_trials
from pcsim.estimation.score import Replayed
from pcsim.gaussian import settled
from pcsim.model.spectral import spectral_chain
from pcsim.model.unknowns import Unknowns
from tests.fit.scores import scorer


def learnt(about):
    return {"about": about, "factor": 3}


def everything(smoothness, start):
    """A linear model that learns one of every kind of thing."""
    smooth = {"smoothness": learnt(smoothness)} if smoothness else {}
    lateral = {"mean": [[0, 0.3], [0.3, 0]], "sd": 0.3}
    return pcsim.Model(
        equations="dx/dt = A @ x + B * u + b + v\nv = g * u\ny = C @ x + g^2 * u + v / 3",
        time="t",
        variables={
            "x": {"size": 2, "noise": learnt(0.7), "lateral": lateral, **smooth, **start},
            "v": {"noise": learnt(0.3)},
            "u": {"columns": ["u"]},
            "y": {"columns": ["a", "b"], "noise": learnt(0.3) | {"shared": True}, "lateral": lateral, **smooth},
        },
        parameters={
            "A": {"mean": [[-0.5, 0.6], [-0.4, -0.3]], "sd": 1},
            "B": {"mean": [1, 0], "sd": 1},
            "b": {"mean": 0.2, "sd": 1},
            "g": {"mean": 0.5, "sd": 1},
            "C": {"mean": [[1, 0], [1, 1]], "sd": 1},
        },
    )


def both_ways(model, data, weights=None, **options):
    unknowns = Unknowns(model)
    trials, vector = as_trials(model, data), unknowns.init()
    return [
        scorer(unknowns, trials, weights, method=method, resume={"order": 2}, **options)(vector)
        for method in ("traces", "adjoint")
    ], np.arange(unknowns.size)


@settings(max_examples=8)
@given(
    st.sampled_from([0, 0.5, 1.5]),
    st.sampled_from([{}, {"start": 1, "start_sd": 2}]),
    st.sampled_from([0, 0.2]),
    st.booleans(),
    st.integers(0, 100),
)
def test_the_adjoint_pass_and_the_traces_give_one_gradient(smoothness, start, missing, uneven, seed):
    rng, data = np.random.default_rng(seed), []
    for count in (40, 40, 17):
        y = np.where(rng.random((count, 2)) < missing, np.nan, rng.normal(size=(count, 2)))
        time = np.cumsum(rng.choice([1, 1, 0.4, 2.5] if uneven else [1], count))
        data.append({"t": time, "y": y, "u": rng.normal(size=count)})
    (traces, adjoint), entries = both_ways(everything(smoothness, start), data, [1, 0.5, 0.2])
    scale = np.sqrt(traces.curvature([entries])[0].diagonal()) + 1
    assert adjoint.log_likelihood == pytest.approx(traces.log_likelihood, rel=1e-5)
    assert np.abs((adjoint.gradient(entries) - traces.gradient(entries)) / scale).max() < 2e-3


def test_the_adjoint_pass_stays_accurate_in_an_unstable_model():
    rng = np.random.default_rng(0)
    y = np.where(rng.random((300, 2)) < 0.1, np.nan, rng.normal(size=(300, 2)))
    model = everything(0, {"start_sd": 1}).updated({"A.mean": [[0.4, 0.6], [-0.4, 0.3]]})
    (traces, adjoint), entries = both_ways(model, {"t": np.arange(300), "y": y, "u": rng.normal(size=300)})
    assert adjoint.gradient(entries) == pytest.approx(traces.gradient(entries), rel=1e-3, abs=1e-2)


def test_the_adjoint_pass_is_the_same_from_checkpoints(monkeypatch):
    rng = np.random.default_rng(0)
    data = {"t": np.arange(30), "y": rng.normal(size=(30, 2)), "u": rng.normal(size=30)}
    (_, kept), entries = both_ways(everything(0.5, {}), data)
    monkeypatch.setattr(settled, "_BLOCK_BYTES", 10_000)
    monkeypatch.setattr(settled, "_KEPT_BYTES", 10_000)
    assert np.allclose(both_ways(everything(0.5, {}), data)[0][1].gradient(entries), kept.gradient(entries))


def test_coactivity_gives_the_fisher_information(decay):
    model = decay[0].updated({"smoothness": learnt(0.5)})
    (traces, adjoint), entries = both_ways(model, pcsim.simulate(model, 6000, seed=0))
    exact, estimated = traces.curvature([entries])[0], adjoint.curvature([entries])[0]
    scale = np.sqrt(np.outer(exact.diagonal(), exact.diagonal()))
    assert np.abs((estimated - exact) / scale).max() < 0.15  # both are sampled, and the bands are coarse


@pytest.mark.parametrize("method", ["traces", "adjoint"])
def test_value_and_slope_match_a_dense_gaussian_with_gaps(decay, method):
    model, y = decay[0], decay[1][:40].copy()
    y[[0, 7, 8, 30]] = np.nan
    time = np.flatnonzero(np.isfinite(y))

    def dense(vector):
        rate, state, sensor = vector[0], *np.exp(vector[1:])
        covariance = state**2 / (2 * rate) * np.exp(-rate * np.abs(time[:, None] - time))
        return 0.5 * multivariate_normal.logpdf(y[time], cov=covariance + sensor**2 * np.eye(len(time)))

    vector = np.array([0.4, 0.1, -0.5])
    trials = as_trials(model, {"y": y})
    score = scorer(Unknowns(model), trials, [0.5], method=method, resume={"order": 2})(vector)
    slope = [(dense(vector + step) - dense(vector - step)) / 2e-5 for step in 1e-5 * np.eye(3)]
    assert score.log_likelihood == pytest.approx(dense(vector), abs=1e-5)
    assert score.gradient(np.arange(3)) == pytest.approx(slope, abs=1e-4)


@pytest.mark.parametrize("method", ["traces", "adjoint"])
def test_replayed_errors_stand_in_for_the_filters(decay, method):
    model, y = decay
    unknowns, trials = Unknowns(model), as_trials(model, {"y": y})

    def silent(model, trial, order, start, *manner):
        return Replayed(np.zeros((len(trial), 1)), np.zeros((len(trial), 1)))

    options = {"method": method, "resume": {"order": 2}}
    replayed = scorer(unknowns, trials, replay=silent, **options)(unknowns.mean)
    zeros = scorer(unknowns, as_trials(model, {"y": 0 * y}), **options)(unknowns.mean)
    assert replayed.log_likelihood == pytest.approx(zeros.log_likelihood)
    assert replayed.gradient(np.arange(3)) == pytest.approx(zeros.gradient(np.arange(3)), rel=1e-4)


def test_the_extended_filter_is_exact_for_a_linear_model_in_disguise(decay):
    model, y = decay[0].updated({"x.start_sd": 1, "x.smoothness": 0.7}), decay[1][:50]
    disguised = model.updated({"equations": "dx/dt = -rate * log(exp(x))\ny = log(exp(x))"})
    values = [
        scorer(Unknowns(each), as_trials(each, {"y": y}), resume={"substeps": 16})(np.array([0.4, 0, -1]))
        for each in (model, disguised)
    ]
    assert not disguised.linear
    assert values[1].log_likelihood == pytest.approx(values[0].log_likelihood, abs=5e-3)  # Runge-Kutta's error
    assert values[1].gradient(np.arange(3)) == pytest.approx(values[0].gradient(np.arange(3)), abs=2e-2)


@pytest.mark.parametrize(("order", "error"), [(2, 0.02), (3, 0.005), (5, 1e-3), (8, 2e-4)])
def test_spectral_chains_have_the_gaussian_autocorrelation(order, error):
    drift, diffusion = spectral_chain(1.5, order)
    lags = np.linspace(0, 30, 61)
    assert np.allclose(drift + drift.T + diffusion @ diffusion.T, 0)  # so its variance is 1
    assert expm(drift * lags[:, None, None])[:, 0, 0] == pytest.approx(np.exp(-(lags**2) / 9), abs=error)
