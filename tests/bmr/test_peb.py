"""Parametric empirical Bayes against fitting all the data at once."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import optimize, stats
from scipy.linalg import block_diag
from scipy.special import logsumexp

from benchmarks.harness import golden
from benchmarks.regressions import (
    Regression,
    group_coverage,
    group_study,
    joint_fit,
    recorded_regressions,
    sparse_regression,
)
from pcsim import bmr

seeds = st.integers(0, 2**32 - 1)
CLOSE = {"atol": 1e-8, "rtol": 0}


def assert_marginal(found, joint, start):
    part = slice(start, start + len(found.mean))
    assert_allclose(found.mean, joint.mean[part], **CLOSE)
    assert_allclose(found.cov, joint.cov[part, part], **CLOSE)


@given(seeds, st.integers(1, 3), st.integers(0, 3), st.booleans(), st.sampled_from([2, 9]))
def test_fixed_precision_equals_the_joint_fit(seed, rank, between_rank, own_priors, rows):
    rng = np.random.default_rng(seed)
    subjects = [sparse_regression(rng, 3, rows) for _ in range(5)]
    root, mean = rng.normal(size=(3, rank)), rng.normal(size=3)
    priors = [
        bmr.Gaussian(mean + own_priors * root @ rng.normal(size=rank), (1 + own_priors * i) * root @ root.T)
        for i in range(5)
    ]
    spread = root @ rng.normal(size=(rank, between_rank))
    design = np.column_stack([np.ones(5), rng.normal(size=5)])
    posteriors = list(map(Regression.posterior, subjects, priors))
    group = bmr.peb(
        posteriors, priors if own_priors else priors[0], design, components="fixed", between_cov=spread @ spread.T
    )
    joint, evidence = joint_fit(subjects, design, group.prior, spread @ spread.T)
    assert_allclose(group.log_bayes_factor, evidence - sum(map(Regression.log_evidence, subjects, priors)), **CLOSE)
    assert_marginal(group.effects, joint, 0)
    for index, subject in enumerate(group.subjects):
        assert_marginal(subject, joint, 6 + 3 * index)


@pytest.mark.parametrize("components", ["single", "all", ["a", "b", "a"]])
@pytest.mark.parametrize(("spread", "variance"), [(0.1, 1 / 16), (30, 1 / 16), (1.5, None)])
def test_learnt_precision_is_the_mode_of_the_joint_evidence(components, spread, variance):
    rng = np.random.default_rng(0)
    subjects = [sparse_regression(rng, 3, 6) for _ in range(6)]
    subjects = [each._replace(y=each.y + each.design @ rng.normal(0, spread, 3)) for each in subjects]
    prior, design = bmr.Gaussian([1, 0, 0], np.diag([1, 4, 0.5]) + 0.3), np.ones((6, 1))
    posteriors = [each.posterior(prior) for each in subjects]
    group = bmr.peb(posteriors, prior, components=components, log_precision_variance=variance)
    assert group.widened == (variance is None)
    hyperprior = stats.norm(-np.log(16), 2) if group.widened else stats.norm(0, 0.25)
    of = {1: [0, 0, 0], 2: [0, 1, 0], 3: [0, 1, 2]}[len(group.log_precision.mean)]

    def between(log_precision):
        scale = (16 * (np.exp(-8) + np.exp(log_precision[of]))) ** -0.5
        return prior.cov * np.outer(scale, scale)

    def log_joint(log_precision):
        evidence = joint_fit(subjects, design, prior, between(log_precision))[1]
        return evidence + hyperprior.logpdf(log_precision).sum()

    mode = optimize.minimize(lambda x: -log_joint(x), group.log_precision.mean + 0.1, jac="3-point").x
    assert_allclose(group.log_precision.mean, mode, atol=1e-4)  # the two optimisers' tolerances
    assert_allclose(group.between_cov, between(group.log_precision.mean))
    if components == "single":
        grid = mode + np.linspace(-1.5, 1.5, 61)
        heights = np.array([log_joint(np.array([x])) for x in grid])
        total = logsumexp(heights)
        separate = sum(each.log_evidence(prior) for each in subjects)
        # Laplace's error, for a posterior that is slightly skewed.
        assert_allclose(group.log_bayes_factor, total + np.log(0.05) - separate, atol=0.02)
        assert_allclose(group.log_precision.variance, np.exp(heights - total) @ (grid - mode) ** 2, rtol=0.05)


@given(seeds)
def test_three_levels_by_recursion_equal_the_joint_fit(seed):
    rng = np.random.default_rng(seed)
    prior = bmr.Gaussian([0.5, -1], [1, 2])
    sites = [[sparse_regression(rng, 2, 5) for _ in range(3)] for _ in range(3)]
    groups = [bmr.peb([each.posterior(prior) for each in site], prior, components="fixed") for site in sites]
    top = bmr.peb(groups, components="fixed", between_cov=0.3)

    everyone = sum(sites, [])
    site_prior = bmr.Gaussian(np.tile(prior.mean, 3), np.kron(np.ones((3, 3)), prior.cov) + block_diag(*[0.3] * 6))
    joint, evidence = joint_fit(everyone, np.repeat(np.eye(3), 3, 0), site_prior, prior.cov / 16)
    total = top.log_bayes_factor + sum(group.log_bayes_factor for group in groups)
    assert_allclose(total, evidence - sum(each.log_evidence(prior) for each in everyone), **CLOSE)
    assert_marginal(top.subjects[1], joint, 2)
    assert_marginal(groups[1].subjects_given(top.subjects[1])[0], joint, 12)


def test_a_search_over_effects_equals_a_refit_without_them():
    rng = np.random.default_rng(0)
    prior, design = (bmr.Gaussian([0, 0], 1, names=["a", "b"]), np.column_stack([np.ones(8), np.arange(8) - 3.5]))
    subjects = [sparse_regression(rng, 2, 30, density=0) for _ in range(8)]
    posteriors = [
        each._replace(y=each.y + each.design[:, 1] * z).posterior(prior) for each, z in zip(subjects, design[:, 1])
    ]
    group = bmr.peb(posteriors, prior, design, covariates=["mean", "age"], components="fixed")
    best = group.search()
    assert np.array(best.posterior.names)[best.kept].tolist() == ["age: b"]
    refit = bmr.peb(posteriors, prior, design, effects_prior=best.prior, components="fixed")
    assert_allclose(refit.log_bayes_factor - group.log_bayes_factor, best.log_bayes_factor, **CLOSE)
    assert_allclose(refit.subjects[0].cov, group.subjects_given(best.posterior)[0].cov, **CLOSE)


@pytest.mark.parametrize("components", ["single", "all"])
@pytest.mark.parametrize("between", [1 / 16, 1 / 4, 1])
def test_default_intervals_cover_however_much_subjects_differ(between, components):
    # Three binomial s.d.s of 400 effects.
    assert group_coverage(50, 16, 4, between, components=components) == pytest.approx(0.9, abs=0.045)


@pytest.mark.parametrize("between", [1 / 16, 1])
def test_the_prior_of_the_spread_changes_only_on_evidence_and_says_so(between):
    given = group_study(np.random.default_rng(0), 16, 4, between)[:3]
    default, held = bmr.peb(*given), bmr.peb(*given, log_precision_variance=1 / 16)
    assert not held.widened
    assert default.widened == (between == 1) == ("broad prior" in str(default))
    assert default.widened == (default.log_bayes_factor > held.log_bayes_factor)
    assert default.widened != np.array_equal(default.effects.cov, held.effects.cov)


@given(seeds, st.integers(1, 4), st.sampled_from(["single", "all"]))
def test_few_and_unequal_subjects_never_lose_evidence_to_the_default(seed, count, components):
    rng, prior = np.random.default_rng(seed), bmr.Gaussian(np.zeros(5), 1)
    subjects = [sparse_regression(rng, 5, rng.choice([1, 20]))._replace(noise_variance=0.01) for _ in range(count)]
    posteriors = [each.posterior(prior) for each in subjects]
    held = bmr.peb(posteriors, prior, components=components, log_precision_variance=1 / 16)
    assert bmr.peb(posteriors, prior, components=components).log_bayes_factor >= held.log_bayes_factor


def test_posteriors_broader_than_their_prior_keep_the_usual_spread():
    given = bmr.Gaussian([[3.0], [-3.0], [2.0], [-2.0]], 1.2), bmr.Gaussian(0, 1)
    assert bmr.peb(*given).log_bayes_factor == bmr.peb(*given, log_precision_variance=1 / 16).log_bayes_factor


def test_effects_fixed_in_advance_stay_fixed():
    prior = bmr.Gaussian(0, 1)
    group = bmr.peb(bmr.Gaussian([[0.5], [0.2]], 0.1), prior, effects_prior=bmr.Gaussian(0.3, 0))
    assert group.effects.mean == 0.3 and group.effects.sd == 0


def test_units_do_not_matter():
    rng = np.random.default_rng(0)
    prior, unit = bmr.Gaussian([1, 2, 3], 1), np.array([1e-20, 1, 1e20])
    given = [prior, *(sparse_regression(rng, 3, 6).posterior(prior) for _ in range(5))]
    scaled = [bmr.Gaussian(each.mean * unit, each.cov * np.outer(unit, unit)) for each in given]
    plain, other = (bmr.peb(each[1:], each[0], components="all") for each in (given, scaled))
    assert_allclose(other.effects.mean / unit, plain.effects.mean)
    assert_allclose(other.log_bayes_factor, plain.log_bayes_factor)


@pytest.mark.parametrize("name", ["peb_small", "peb_small_all"])
def test_defaults_are_close_to_spms(shared, name):
    case = golden(name)
    subjects, prior = recorded_regressions(case)
    inputs, outputs = case["inputs"], case["outputs"]
    posteriors = [each.posterior(prior) for each in subjects]
    group = bmr.peb(posteriors, prior, inputs["group_design"], components=inputs["components"])
    assert not group.widened
    # SPM regularises each subject and stops up to 0.02 short of its optimum.
    assert_allclose(group.effects.mean, np.ravel(outputs["group_mean"], "F"), atol=0.02)
    assert_allclose(group.effects.variance, np.diag(outputs["group_cov"]), rtol=0.05)
    assert_allclose(group.between_cov.diagonal(), outputs["between_subject_var"], rtol=0.05)
