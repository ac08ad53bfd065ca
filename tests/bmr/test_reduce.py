"""Each family against a refit or quadrature, to 1e-8 nats."""

import mpmath
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import integrate, stats

from benchmarks.harness import golden
from benchmarks.regressions import sparse_regression
from pcsim import bmr

seeds = st.integers(0, 2**32 - 1)
counts = st.floats(1, 30)
NATS = {"atol": 1e-8, "rtol": 0}


@given(seeds, st.integers(0, 5), st.integers(0, 5), st.sampled_from([0, 1, 40]))
def test_gaussian_equals_a_refit_at_any_rank_and_in_any_units(seed, rank, reduced_rank, decades):
    rng = np.random.default_rng(seed)
    regression = sparse_regression(rng, 5, 8, 0.5)
    root = rng.normal(size=(5, rank))
    reduced_root = root @ rng.normal(size=(rank, reduced_rank))
    prior = bmr.Gaussian(rng.normal(size=5), root @ root.T)
    reduced = bmr.Gaussian(prior.mean + root @ rng.normal(size=rank), reduced_root @ reduced_root.T)
    unit = 10 ** rng.uniform(-decades, decades, 5)
    given = (regression.posterior(prior), prior, reduced)
    result = bmr.reduce(*(bmr.Gaussian(g.mean * unit, g.cov * np.outer(unit, unit)) for g in given))
    assert_allclose(result.log_bayes_factor, regression.log_evidence(reduced) - regression.log_evidence(prior), **NATS)
    assert_allclose(result.posterior.mean / unit, regression.posterior(reduced).mean, **NATS)
    assert_allclose(result.posterior.cov / np.outer(unit, unit), regression.posterior(reduced).cov, **NATS)


def test_gaussian_is_exact_on_every_recorded_case(shared):
    case = golden("bmr_gaussian")
    for inputs, truth in zip(case["inputs"], case["truth"], strict=True):
        given = (bmr.Gaussian(inputs[f"{x}_mean"], inputs[f"{x}_cov"]) for x in ("posterior", "prior", "reduced"))
        assert_allclose(bmr.reduce(*given).log_bayes_factor, truth["exact_dF"], **NATS, err_msg=inputs["label"])


def test_a_posterior_a_million_times_narrower_than_the_prior_loses_nothing():
    posterior, prior = bmr.Gaussian([3, 0.2], [1e-12, 0.1]), bmr.Gaussian([0, 0], 1)
    reduced = bmr.Gaussian([1, 0], [[0.5, 0.3], [0.3, 0.5]])
    data = np.array([3, 0.2 / 0.9]), np.diag([0, 0.1 / 0.9])  # the observation that gives this posterior
    expected = [stats.multivariate_normal(g.mean, g.cov + data[1]).logpdf(data[0]) for g in (reduced, prior)]
    assert_allclose(bmr.reduce(posterior, prior, reduced).log_bayes_factor, expected[0] - expected[1], **NATS)


@given(seeds)
def test_savage_dickey_is_the_density_ratio(seed):
    rng = np.random.default_rng(seed)
    prior = bmr.Gaussian(rng.normal(size=4), np.eye(4) + 0.5, names="abcd".replace("", " ").split())
    posterior = sparse_regression(rng, 4, 9).posterior(prior)
    heights = [stats.multivariate_normal(g.mean[1:3], g.cov[1:3, 1:3]).logpdf([0.2, 0.2]) for g in (posterior, prior)]
    result = bmr.savage_dickey(posterior, prior, ["b", "c"], 0.2)
    assert_allclose(result.log_bayes_factor, heights[0] - heights[1], **NATS)
    assert_array_equal(result.posterior.sd[1:3], 0)


def test_a_tiny_variance_agrees_with_zero_and_blocks_add_up():
    posterior, prior = bmr.Gaussian([[0.3, 1], [0, 2]], 0.1), bmr.Gaussian([0, 0], 1)
    exact, near = (bmr.reduce(posterior, prior, bmr.Gaussian([0, 0], [v, 1])) for v in (0, np.exp(-16)))
    assert_allclose(exact.parts, [np.log(10) / 2 - 0.45, np.log(10) / 2])
    assert_allclose(near.log_bayes_factor, exact.parts.sum(), atol=2e-6)  # of the order of e^-16 / 0.1


def log_integral(integrand, upper):
    return np.log(integrate.quad(integrand, 0, upper, epsabs=0, epsrel=1e-11, limit=200)[0])


@given(counts, counts, counts, counts, counts, counts)
def test_beta_equals_quadrature(a, b, new_a, new_b, heads, tails):
    def evidence(a, b):
        scale = float(mpmath.beta(a, b))
        return log_integral(lambda x: x ** (a + heads - 1) * (1 - x) ** (b + tails - 1) / scale, 1)

    result = bmr.reduce(bmr.Beta(a + heads, b + tails), bmr.Beta(a, b), bmr.Beta(new_a, new_b))
    assert_allclose(result.log_bayes_factor, evidence(new_a, new_b) - evidence(a, b), **NATS)
    assert_allclose([result.posterior.a, result.posterior.b], [new_a + heads, new_b + tails])


@given(counts, counts, counts, counts, counts, counts)
def test_gamma_equals_quadrature(shape, rate, new_shape, new_rate, events, time):
    def evidence(shape, rate):
        scale = rate**shape / float(mpmath.gamma(shape))
        upper = (3 * (shape + events) + 50) / (rate + time)
        return log_integral(lambda x: scale * x ** (shape + events - 1) * np.exp(-(rate + time) * x), upper)

    result = bmr.reduce(bmr.Gamma(shape + events, rate + time), bmr.Gamma(shape, rate), bmr.Gamma(new_shape, new_rate))
    assert_allclose(result.log_bayes_factor, evidence(new_shape, new_rate) - evidence(shape, rate), **NATS)
    assert_allclose([result.posterior.shape, result.posterior.rate], [new_shape + events, new_rate + time])


@given(seeds, st.sampled_from([1, 2000, 10**11]), st.booleans())
def test_dirichlet_equals_a_refit_in_exact_arithmetic(seed, scale, drop):
    rng = np.random.default_rng(seed)
    prior, reduced = rng.integers(1, 64, (2, 4)) / 16
    data = rng.integers(0, 9, 4) * scale
    if drop:
        reduced[0] = data[0] = 0

    def evidence(counts):
        with mpmath.workdps(40):
            terms = [mpmath.log(mpmath.rf(a, int(n))) for a, n in zip(counts, data) if n]
            return sum(terms) - mpmath.log(mpmath.rf(counts.sum(), int(data.sum())))

    result = bmr.reduce(bmr.Dirichlet(prior + data), bmr.Dirichlet(prior), bmr.Dirichlet(reduced))
    assert_allclose(result.log_bayes_factor, float(evidence(reduced) - evidence(prior)), **NATS)
    assert_array_equal(result.posterior.counts, reduced + data)


def test_a_zero_count_is_refuted_by_any_observation():
    result = bmr.reduce(bmr.Dirichlet([[1.05, 9], [1, 9]]), bmr.Dirichlet([1, 1]), bmr.Dirichlet([0, 1]))
    assert_allclose(result.parts, [-np.inf, np.log(9)])


def test_dirichlet_matches_spm_under_its_conventions(shared):
    case = golden("bmr_dirichlet")
    for inputs, outputs in zip(case["inputs"], case["outputs"], strict=True):
        given = (bmr.Dirichlet(np.transpose(inputs[x]) + 1 / 32) for x in ("posterior", "prior", "reduced_prior"))
        assert_allclose(-bmr.reduce(*given).parts, outputs["F"], **NATS)


@pytest.mark.parametrize("draws", [1, 4])
@given(seeds)
def test_categorical_and_multinomial_equal_a_sum_over_outcomes(draws, seed):
    rng = np.random.default_rng(seed)
    prior, reduced = rng.dirichlet(np.ones(3)), np.append(rng.dirichlet(np.ones(2)), 0)
    likelihood = rng.random(3)
    outcomes = np.array([c for c in np.ndindex((draws + 1,) * 3) if sum(c) == draws])
    joint = [stats.multinomial(draws, p).pmf(outcomes) * (likelihood**outcomes).prod(1) for p in (reduced, prior)]
    family = bmr.Categorical if draws == 1 else lambda p: bmr.Multinomial(draws, p)
    result = bmr.reduce(family(prior * likelihood / (prior @ likelihood)), family(prior), family(reduced))
    assert_allclose(result.log_bayes_factor, np.log(joint[0].sum() / joint[1].sum()), **NATS)
    assert_allclose(result.posterior.mean, joint[0] @ outcomes / joint[0].sum(), **NATS)


def test_huge_reduced_counts_give_the_evidence_of_a_point():
    coin = bmr.reduce(bmr.Beta(9, 3), bmr.Beta(1, 1), bmr.Beta(1e15, 1e15))
    assert_allclose(coin.log_bayes_factor, np.log(11 * stats.binom.pmf(8, 10, 0.5)), **NATS)
    rate = bmr.reduce(bmr.Gamma(6, 3), bmr.Gamma(1, 1), bmr.Gamma(2e15, 1e15))
    assert_allclose(rate.log_bayes_factor, stats.poisson.logpmf(5, 4) - stats.nbinom.logpmf(5, 1, 1 / 3), **NATS)


def test_pandas_labels_name_the_parameters_and_must_agree():
    mean, backwards = pd.Series({"a": 1.0, "b": 2.0}), ["b", "a"]
    assert bmr.Gaussian(mean, 1).names == bmr.Dirichlet(mean).names == ("a", "b")
    for call in (
        lambda: bmr.Gaussian(mean, pd.DataFrame(np.diag([4, 1]), backwards, backwards)),
        lambda: bmr.Gaussian(mean, 1, names=backwards),
        lambda: bmr.reduce(bmr.Dirichlet(mean + 1), bmr.Dirichlet(mean[backwards]), bmr.Dirichlet(mean)),
    ):
        with pytest.raises(ValueError, match="one order"):
            call()
