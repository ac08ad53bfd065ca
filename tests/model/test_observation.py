"""The Gaussian observation against SciPy's density, and its derivatives against differences of that."""

import numpy as np
import pytest
from scipy.stats import multivariate_normal

from pcsim.model.observation import Observation

ROOTS = {"independent": np.diag([0.5, 2.0, 1.2]), "correlated": np.array([[0.5, 0, 0], [1.5, 2, 0], [-0.7, 0.9, 1.2]])}
SEEN = np.array([[1, 1, 1], [0, 1, 1], [1, 0, 1], [0, 0, 1], [0, 0, 0], [0, 1, 1]], bool)
RANDOM = np.random.default_rng(0)
PREDICTED, SAMPLE = RANDOM.standard_normal(SEEN.shape), np.where(SEEN, RANDOM.standard_normal(SEEN.shape), np.nan)


@pytest.fixture(params=ROOTS)
def observation(request):
    return Observation(ROOTS[request.param])


def test_the_log_density_is_the_marginal_of_the_seen_channels(observation):
    covariance = observation.root @ observation.root.T
    expected = [
        multivariate_normal.logpdf(sample[seen], mean[seen], covariance[np.ix_(seen, seen)]) if seen.any() else 0
        for sample, mean, seen in zip(SAMPLE, PREDICTED, SEEN)
    ]
    assert observation.log_density(SAMPLE, PREDICTED) == pytest.approx(expected, abs=1e-12)


def test_score_and_curvature_are_its_derivatives(observation):
    """Central differences of a quadratic are exact at any step."""

    def slope(function, change):
        return (function(SAMPLE, PREDICTED + change) - function(SAMPLE, PREDICTED - change)) / 2

    score = np.stack([slope(observation.log_density, unit) for unit in np.eye(3)], -1)
    hessian = np.stack([slope(observation.score, unit) for unit in np.eye(3)], -1)
    slopes = np.random.default_rng(1).standard_normal((*SEEN.shape, 2))
    assert observation.score(SAMPLE, PREDICTED) == pytest.approx(score, abs=1e-12)
    expected = -slopes.swapaxes(1, 2) @ hessian @ slopes
    assert observation.curvature(SAMPLE, PREDICTED, slopes) == pytest.approx(expected, abs=1e-12)


def test_a_missing_channel_ignores_its_prediction(observation):
    wild = np.where(SEEN, PREDICTED, np.inf)
    assert np.array_equal(observation.score(SAMPLE, wild), observation.score(SAMPLE, PREDICTED))


def test_draws_have_the_covariance_and_whiten_to_the_identity(observation):
    """Of 100,000 draws, a unit variance has a standard error of 0.0045."""
    predicted = np.full((100_000, 3), 4.0)
    errors = observation.draw(predicted, np.random.default_rng(2)) - predicted
    assert errors.T @ errors / len(errors) == pytest.approx(observation.root @ observation.root.T, abs=0.1)
    white = observation.whiten(errors, np.tile(SEEN[1], (len(errors), 1)))
    assert white.T @ white / len(white) == pytest.approx(np.diag(SEEN[1] * 1.0), abs=0.02)
