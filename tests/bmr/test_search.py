"""The searches against refitting every model. Tolerances of 1e-8 leave room for rounding only."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit, gammaln, logit, softmax

from benchmarks.harness import golden
from benchmarks.regressions import all_masks, brute_force, recorded_regressions, sparse_regression
from pcsim import bmr

seeds = st.integers(0, 2**32 - 1)
CLOSE = {"atol": 1e-8, "rtol": 1e-8}


def conditioned(prior, off, value):
    gain = prior.cov[:, off] @ np.linalg.pinv(prior.cov[np.ix_(off, off)])
    cov = (prior.cov - gain @ prior.cov[off]) * np.outer(~off, ~off)
    return bmr.Gaussian(np.where(off, value, prior.mean + gain @ (value - prior.mean)[off]), cov)


@pytest.mark.parametrize("from_likelihood", [False, True])
@given(seeds, st.booleans(), st.booleans(), st.sampled_from([0.5, 0.2]), st.sampled_from([0, 2, 12]))
def test_gaussian_search_equals_refitting_the_enumerated_models(
    from_likelihood, seed, correlated, grouped, rate, doubtful
):
    rng = np.random.default_rng(seed)
    regression = sparse_regression(rng, 7, 12, 0.6)
    root = np.diag(rng.uniform(0.5, 2, 7)) + 0.3 * correlated * rng.normal(size=(7, 7))
    root[6] = 0
    prior, value = bmr.Gaussian(0.3 * rng.normal(size=7), root @ root.T), 0.1 * rng.normal(size=7)
    switch = np.array([0, 1, 0, 2, 0] if grouped else range(5))
    best = bmr.search(
        regression.likelihood() if from_likelihood else regression.posterior(prior),
        prior,
        protect=[5],
        groups=[[0, 2, 4]] if grouped else None,
        inclusion_rate=rate,
        start=rng.random(7) < 0.5,
        off_value=value,
        doubtful=doubtful,
    )

    def score(kept):
        return regression.log_evidence(conditioned(prior, ~kept, value)) - regression.log_evidence(prior)

    models = best.models()
    assert len(np.unique(models.kept, axis=0)) == 2 ** min(doubtful, switch.max() + 1)
    assert_array_equal(models.kept[0], best.kept)
    scores = np.array([score(kept) for kept in models.kept])
    weights = softmax(scores + logit(rate) * np.array([len(set(switch[kept[:5]])) for kept in models.kept]))
    assert weights.argmax() == 0
    assert_allclose(models.log_bayes_factors, scores, **CLOSE)
    assert_allclose(models.probabilities, weights, **CLOSE)
    assert_allclose(best.log_bayes_factor, scores[0], **CLOSE)

    fits = [regression.posterior(conditioned(prior, ~kept, value)) for kept in models.kept]
    mean = weights @ [fit.mean for fit in fits]
    cov = np.tensordot(weights, [fit.cov + np.outer(fit.mean - mean, fit.mean - mean) for fit in fits], 1)
    for found, expected in (
        (best.posterior, fits[0]),
        (best.average, bmr.Gaussian(mean, cov)),
        (best.prior, conditioned(prior, ~best.kept, value)),
    ):
        assert_allclose(found.mean, expected.mean, **CLOSE)
        assert_allclose(found.cov, expected.cov, **CLOSE)
    varied = models.kept.any(0) & ~models.kept.all(0)
    assert_allclose(best.inclusion[varied], (weights @ models.kept)[varied], **CLOSE)
    for index in range(5):
        members = np.append(switch == switch[index], [False, False])
        assert_allclose(best.evidence[index], score(best.kept | members) - score(best.kept & ~members), **CLOSE)
    assert best.kept[5:].all() and (best.inclusion[5:] == 1).all()
    assert_array_equal(best.log_odds > 0, best.kept)


@given(seeds, st.sampled_from([0, 0.5, 0.9]))
def test_twelve_correlated_parameters_give_the_best_model(seed, correlation):
    regression, prior = (sparse_regression(np.random.default_rng(seed), 12, 24, correlation), bmr.Gaussian([0] * 12, 1))
    assert_allclose(bmr.search(regression.posterior(prior), prior).log_bayes_factor, brute_force(regression))


@given(seeds, st.booleans())
def test_no_move_of_one_or_two_parameters_improves_the_winner(seed, correlated):
    regression = sparse_regression(np.random.default_rng(seed), 9, 12, 0.9)
    prior = bmr.Gaussian(np.zeros(9), np.eye(9) + correlated)
    best = bmr.search(regression.posterior(prior), prior, doubtful=0)
    for move in (mask for mask in all_masks(9) if 0 < mask.sum() <= 2):
        rival = regression.log_evidence(prior.without(best.kept == move))
        assert rival <= regression.log_evidence(best.prior) + 1e-8


@pytest.mark.parametrize("size", [20, 64, 200, 500])
def test_the_winner_is_at_least_as_good_as_spms(shared, size):
    case = golden(f"bmr_search{size}")
    (regression,), prior = recorded_regressions(case)
    best = bmr.search(regression.posterior(prior), prior)
    found = regression.log_evidence(prior.without(~best.kept))
    assert_allclose(best.log_bayes_factor, found - regression.log_evidence(prior), **CLOSE)
    assert found >= regression.log_evidence(prior.without(np.equal(case["outputs"]["kept"], 0))) - 1e-8


@pytest.mark.parametrize("correlation", [0, 0.2])
def test_long_searches_stay_exact_in_any_units(correlation):
    rng = np.random.default_rng(0)
    regression = sparse_regression(rng, 200, 150, 0.5, density=0.1)
    prior = bmr.Gaussian(np.zeros(200), np.eye(200) + correlation)
    posterior, unit = regression.posterior(prior), 10 ** rng.uniform(-30, 30, 200)
    best = bmr.search(*(bmr.Gaussian(g.mean * unit, g.cov * np.outer(unit, unit)) for g in (posterior, prior)))
    refit = regression.posterior(prior.without(~best.kept))
    assert_array_equal(best.kept, bmr.search(posterior, prior).kept)
    assert_allclose(best.posterior.mean / unit, refit.mean, **CLOSE)
    assert_allclose(best.posterior.cov / np.outer(unit, unit), refit.cov, **CLOSE)


def test_blocks_share_one_learnt_rate_and_regrow():
    rng = np.random.default_rng(1)
    parts = [sparse_regression(rng, 30, 200, density=0.1).likelihood() for _ in range(40)]
    stack = bmr.Likelihood([part.precision for part in parts], [part.information for part in parts])
    prior, protected = bmr.Gaussian(np.zeros(30), 1), np.eye(40, 30, dtype=bool)
    best = bmr.search(stack, prior, inclusion_rate="learn", protect=protected, start=[])
    rate, odds = best.inclusion_rate, best.log_odds[~protected]
    assert abs(rate - 0.1) < 0.03  # three standard errors of 1,170 draws
    assert_allclose(rate, (expit(odds).sum() + 1) / (odds.size + 2))
    alone = [bmr.search(part, prior, inclusion_rate=rate, protect=mask) for part, mask in zip(parts, protected)]
    assert_array_equal(best.kept, [each.kept for each in alone])
    assert_allclose(best.log_bayes_factor, sum(each.log_bayes_factor for each in alone))
    assert_allclose(best.average.cov, [each.average.cov for each in alone], **CLOSE)


def test_twin_regressors_share_their_inclusion():
    regression, prior = sparse_regression(np.random.default_rng(2), 30, 300), bmr.Gaussian(np.zeros(30), 1)
    regression.design[:, 1] = regression.design[:, 0]
    regression.y[:] = regression.design[:, 0] + np.random.default_rng(3).normal(size=300)
    best = bmr.search(regression.posterior(prior), prior)
    assert_allclose(best.inclusion[0], best.inclusion[1])
    assert 0.5 < best.inclusion[0] < 0.9


def test_nothing_to_switch_leaves_the_posterior():
    posterior, prior = bmr.Gaussian([1, 0], [0.1, 0], names=["a", "b"]), bmr.Gaussian([0, 0], [1, 0])
    best = bmr.search(posterior, prior, protect="a", inclusion_rate="learn")
    assert best.kept.tolist() == [True, False] and best.log_bayes_factor == 0
    assert_allclose(best.average.cov, posterior.cov)


def polya(prior, data):
    return (gammaln(prior + data) - gammaln(prior)).sum(-1) - gammaln((prior + data).sum(-1)) + gammaln(prior.sum(-1))


@given(seeds, st.sampled_from([0.1, 0.5, 0.8]), st.booleans(), st.booleans(), st.sampled_from([0.5, np.inf]))
def test_dirichlet_search_equals_scoring_every_model(seed, rate, protect, grouped, seen):
    rng = np.random.default_rng(seed)
    prior = rng.uniform(0.2, 3, (3, 6))
    data = rng.gamma(0.3, 1, (3, 6)) * [[0.1], [3], [100]]
    options = {"protect": [0] if protect else None, "groups": [0, 1, 2, 3, 4, 4] if grouped else None}
    options["seen"] = seen
    fit = bmr.Dirichlet(prior + data), bmr.Dirichlet(prior)
    best = bmr.search(*fit, inclusion_rate=rate, shrink=0.1, **options)
    assert_array_equal(bmr.search(*fit, inclusion_rate=rate, shrink=0.1, doubtful=0, **options).kept, best.kept)
    every = all_masks(6)[1:]
    every = every[(every[:, 0] | (not protect)) & ((every[:, 4] == every[:, 5]) | (not grouped))]
    total = 0
    for row in range(3):
        counted = np.r_[data[row, :4], [data[row, 4:].sum()] * 2] if grouped else data[row]
        masks = every[every[:, counted >= seen].all(1)]
        reduced = prior[row] * np.where(masks, 1, 0.1)
        scores = polya(reduced, data[row]) - polya(prior[row], data[row])
        weights = softmax(scores + logit(rate) * masks[:, : 6 - grouped].sum(1))
        total += scores[weights.argmax()]
        assert_array_equal(best.kept[row], masks[weights.argmax()])
        assert_allclose(best.inclusion[row], weights @ masks, **CLOSE)
        assert_allclose(best.average.mean[row], weights @ bmr.Dirichlet(reduced + data[row]).mean, **CLOSE)
        assert_allclose(best.models(block=row).probabilities, np.sort(weights)[::-1], **CLOSE)
    assert_allclose(best.log_bayes_factor, total, **CLOSE)


def test_dirichlet_search_respects_zeros_and_rows_without_data():
    prior = np.array([[1, 1, 0], [1, 1, 1], [1, 1, 1]])
    data = np.array([[0, 104, 0], [105, 89, 0.05], [0, 0, 0]])
    best = bmr.search(bmr.Dirichlet(prior + data), bmr.Dirichlet(prior), inclusion_rate="learn")
    assert best.kept.astype(int).tolist() == [[0, 1, 0], [1, 1, 0], [1, 1, 1]]
    assert best.posterior.counts[0, 2] == best.inclusion[0, 2] == best.average.counts[0, 2] == 0


@pytest.mark.parametrize("rate", [0.5, 0.001, "learn"])
@pytest.mark.parametrize("concentration", [0.1, 1, 50])
def test_an_outcome_that_was_seen_is_kept_however_rare(rate, concentration):
    data, prior = np.array([1e9, 1000, 1, 0]), bmr.Dirichlet(np.full(4, concentration))
    best = bmr.search(bmr.Dirichlet(prior.counts + data), prior, inclusion_rate=rate)
    assert_array_equal(best.kept, data > 0)
    assert_array_equal(best.inclusion[:3], 1)


def test_the_rate_of_sparse_counts_is_learnt():
    best = bmr.search(bmr.Dirichlet(1 + 50 * np.eye(100)), bmr.Dirichlet(np.ones(100)), inclusion_rate="learn")
    assert_array_equal(best.kept, np.eye(100))
    assert abs(best.inclusion_rate - 0.01) < 0.002


@pytest.mark.parametrize("correlation", [0, 0.3])
def test_the_best_model_is_found_with_fewer_observations_than_parameters(correlation):
    prior = bmr.Gaussian(np.zeros(18), np.eye(18) * (1 - correlation) + correlation)
    for seed in range(25):
        fit = sparse_regression(np.random.default_rng(seed), 18, 15).likelihood()
        assert_array_equal(bmr.search(fit, prior).kept, bmr.search(fit, prior, doubtful=18).kept)


@pytest.mark.parametrize("blank", [None, np.nan])
def test_parameters_without_a_group_label_switch_alone(blank):
    fit = bmr.Gaussian([3, 0, 3, 0], 0.1), bmr.Gaussian(np.zeros(4), 1)
    assert bmr.search(*fit, groups=[blank, blank, "a", "a"]).kept.tolist() == [True, False, True, True]
