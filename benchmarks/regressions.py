"""Linear regressions with closed-form answers, for checking and timing model reduction."""

from collections.abc import Iterator
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import block_diag

from pcsim import bmr


class Regression(NamedTuple):
    """y = design @ θ + noise. Answers come from the data's own covariance, with no reduction."""

    design: np.ndarray
    y: np.ndarray
    noise_variance: float = 1.0

    def _data_cov(self, prior: bmr.Gaussian) -> np.ndarray:
        return self.design @ prior.cov @ self.design.T + self.noise_variance * np.eye(len(self.y))

    def log_evidence(self, prior: bmr.Gaussian) -> float:
        cov, error = self._data_cov(prior), self.y - self.design @ prior.mean
        return -(error @ np.linalg.solve(cov, error) + np.linalg.slogdet(2 * np.pi * cov)[1]) / 2

    def posterior(self, prior: bmr.Gaussian) -> bmr.Gaussian:
        gain = np.linalg.solve(self._data_cov(prior), self.design @ prior.cov).T
        remaining = np.eye(len(gain)) - gain @ self.design
        cov = remaining @ prior.cov @ remaining.T + self.noise_variance * gain @ gain.T
        return bmr.Gaussian(prior.mean + gain @ (self.y - self.design @ prior.mean), cov)

    def likelihood(self) -> bmr.Likelihood:
        weighted = self.design.T / self.noise_variance
        return bmr.Likelihood(weighted @ self.design, weighted @ self.y)


def sparse_regression(
    rng: np.random.Generator, size: int, rows: int, correlation: float = 0.0, density: float = 0.5
) -> Regression:
    """Regressors that share one correlation; a share `density` of them have standard normal effects."""
    design = np.sqrt(1 - correlation) * rng.normal(size=(rows, size))
    design += np.sqrt(correlation) * rng.normal(size=(rows, 1))
    effects = rng.normal(size=size) * (rng.random(size) < density)
    return Regression(design, design @ effects + rng.normal(size=rows))


def all_masks(size: int) -> np.ndarray:
    return np.array(list(product([False, True], repeat=size)))


def brute_force(regression: Regression) -> float:
    """The best log Bayes factor over all subsets, under a standard normal prior, by refitting each."""
    likelihood = regression.likelihood()
    masks = all_masks(len(likelihood.information))
    precision = likelihood.precision * masks[:, None] * masks[..., None] + np.eye(masks.shape[1])
    information = (likelihood.information * masks)[..., None]
    fit = (information * np.linalg.solve(precision, information)).sum((1, 2))
    scores = (fit - np.linalg.slogdet(precision)[1]) / 2
    return scores.max() - scores[-1]


def _uniform_numbers(state: int) -> Iterator[float]:
    modulus = 2**31 - 1
    while True:
        state = 48271 * state % modulus
        yield 12**0.5 * (state / modulus - 0.5)


def recorded_regressions(case: dict[str, Any]) -> tuple[list[Regression], bmr.Gaussian]:
    """The regressions (one per subject) and the prior of a search or group study recorded from SPM."""
    inputs = case["inputs"]
    size = len(inputs["prior_var"])
    regressions = []
    for seed, y in zip(inputs.get("design_seeds") or [inputs["design_seed"]], np.atleast_2d(inputs["y"])):
        design = np.fromiter(_uniform_numbers(seed), float, len(y) * size).reshape(len(y), size)
        regressions.append(Regression(design, y, inputs["noise_var"]))
    return regressions, bmr.Gaussian(0, inputs["prior_var"])


def group_study(
    rng: np.random.Generator, subjects: int, size: int, between: float, noise: float = 0.02
) -> tuple[list[bmr.Gaussian], bmr.Gaussian, np.ndarray, np.ndarray]:
    """Posteriors, prior, design and true effects of two equal groups. Variances are in units of the prior's."""
    design = np.column_stack([np.ones(subjects), np.resize([-1, 1], subjects)])
    effects = rng.normal(size=(2, size))
    measured = design @ effects + rng.normal(0, np.sqrt(between + noise), (subjects, size))
    posteriors = [bmr.Gaussian(each / (1 + noise), noise / (1 + noise)) for each in measured]
    return posteriors, bmr.Gaussian(np.zeros(size), 1), design, effects.ravel()


def group_coverage(studies: int, subjects: int, size: int, between: float, **options: Any) -> float:
    """The share of true group effects that lie within their 90% intervals."""
    rng, covered = np.random.default_rng(1000 + subjects), []
    for _ in range(studies):
        *given, truth = group_study(rng, subjects, size, between)
        effects = bmr.peb(*given, **options).effects
        covered.append(np.abs(effects.mean - truth) < 1.6449 * effects.sd)
    return float(np.mean(covered))


def joint_fit(
    subjects: list[Regression], design: np.ndarray, effects_prior: bmr.Gaussian, between_cov: np.ndarray
) -> tuple[bmr.Gaussian, float]:
    """The posterior over the effects and then each subject's parameters, and the log evidence."""
    count, size = len(subjects), len(between_cov)
    mixing = np.eye(len(effects_prior.mean) + count * size)
    mixing[-count * size :, : -count * size] = np.kron(design, np.eye(size))
    sources = block_diag(effects_prior.cov, *[between_cov] * count)
    prior = bmr.Gaussian(mixing[:, : -count * size] @ effects_prior.mean, mixing @ sources @ mixing.T)
    everyone = Regression(
        block_diag(np.zeros((0, len(effects_prior.mean))), *(subject.design for subject in subjects)),
        np.concatenate([subject.y for subject in subjects]),
        subjects[0].noise_variance,
    )
    return everyone.posterior(prior), everyone.log_evidence(prior)
