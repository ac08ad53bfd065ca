"""The square-root steps against the textbook ones, at sizes on both sides of every lane and tile."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.linalg import block_diag
from scipy.stats import multivariate_normal

from pcsim.gaussian.kalman import predict, update


@settings(max_examples=100)
@given(st.integers(1, 45), st.integers(0, 40), st.integers(0, 20), st.integers(1, 20), st.integers(0, 999))
def test_a_step_equals_the_covariance_form(size, carried, noises, channels, seed):
    random, rows = np.random.default_rng(seed), size + carried

    def banded(*shape):
        low, high = random.integers(0, 60, 2)
        return np.triu(np.tril(random.standard_normal(shape), high), -low) * (
            random.random(shape) < random.random() * 2
        )

    root, transition, noise = np.tril(banded(rows, size)), banded(size, size), banded(size, noises)
    whole, pushed = block_diag(transition, np.eye(carried)), np.vstack([noise, np.zeros((carried, noises))])
    prior, flat, lost = predict(root, np.zeros((rows, 0)), transition, noise)
    expected = whole @ root @ root.T @ whole.T + pushed @ pushed.T
    assert_allclose(prior @ prior.T + block_diag(np.zeros((size, size)), lost @ lost.T), expected, atol=1e-9)
    assert not np.triu(prior, 1).any()

    slope, sensor = banded(channels, size), np.tril(banded(channels, channels), -1) / 4 + np.eye(channels)
    seen, error = random.random(channels) < 0.7, random.standard_normal(channels)
    seen[-1] = True
    step = update(prior, flat, slope, sensor, seen)
    felt = slope[seen] @ prior[:size]
    spread = felt @ felt.T + sensor[seen] @ sensor[seen].T
    gain = np.linalg.solve(spread, felt @ prior.T).T
    assert_allclose(step.root @ step.root.T, prior @ prior.T - gain @ spread @ gain.T, atol=1e-7)
    assert_allclose(step.gain @ step.whiten @ error, gain @ error[seen], atol=1e-8)
    surprise = step.constant + 0.5 * step.scored @ (step.whiten @ error) ** 2
    assert_allclose(surprise, -multivariate_normal(cov=spread).logpdf(error[seen]))
    assert not np.triu(step.root, 1).any()
