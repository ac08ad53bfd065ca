"""Model reduction's speed, beside SPM's recorded times (under Octave, which is slower than MATLAB).

Each time starts from plain arrays, so it includes checking them. Like SPM's, a search's time leaves
out the model average, which is computed on first use.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np

from benchmarks.harness import SHARED, Timing, best_time, golden
from benchmarks.regressions import Regression, recorded_regressions, sparse_regression
from pcsim import bmr


def _search(mean: np.ndarray, cov: np.ndarray, prior: bmr.Gaussian) -> None:
    bmr.search(bmr.Gaussian(mean, cov), prior)


def _moments(regression: Regression) -> tuple[np.ndarray, np.ndarray]:
    """The posterior under a standard normal prior."""
    likelihood = regression.likelihood()
    cov = np.linalg.inv(likelihood.precision + np.eye(len(likelihood.information)))
    return cov @ likelihood.information, cov


def _against_spm() -> Iterator[Timing]:
    for size in (200, 500):
        case = golden(f"bmr_search{size}")
        (regression,), prior = recorded_regressions(case)
        posterior = regression.posterior(prior)
        seconds = best_time(partial(_search, posterior.mean, posterior.cov, prior))
        yield Timing(f"Search, {size} parameters", seconds, "SPM (Octave)", case["cpu_seconds"], 1000)
    case = golden("peb_16x158")
    subjects, prior = recorded_regressions(case)
    posteriors = [subject.posterior(prior) for subject in subjects]

    def pool() -> list[bmr.Gaussian]:
        given = [bmr.Gaussian(each.mean, each.cov) for each in posteriors]
        return bmr.peb(given, prior, case["inputs"]["group_design"]).subjects

    yield Timing("PEB, 16 subjects by 158 parameters", best_time(pool, 3), "SPM (Octave)", case["cpu_seconds"], 30)


def timings() -> Iterator[Timing]:
    if SHARED.is_dir():
        yield from _against_spm()
    rng = np.random.default_rng(0)
    for work, blocks, size in (("2,000 dense parameters", 1, 2000), ("1,000 blocks of 100", 1000, 100)):
        fits = [_moments(sparse_regression(rng, size, 2 * size, density=0.25)) for _ in range(blocks)]
        mean, cov = (np.squeeze(part) for part in zip(*fits))
        seconds = best_time(partial(_search, mean, cov, bmr.Gaussian(np.zeros(size), 1)), 2)
        yield Timing(f"Search, {work}", seconds, "numpy.linalg.inv", best_time(partial(np.linalg.inv, cov), 2), 0.2)


if __name__ == "__main__":
    for timing in timings():
        print(timing)
