"""Keeping the descent of a nonlinear free energy within the reach of its linearisation."""

from collections.abc import Callable

import numpy as np

from pcsim.gaussian.roots import narrow

_FRACTIONS = np.append(0.0, 0.5 ** np.arange(24))


class Descent:
    """One sample's free energy along straight lines from where the units stand.

    Args:
        expect: the outputs (point, channel) at latents (point, latent).
        support: the latents on which the outputs depend.
    """

    def __init__(
        self, expect: Callable[[np.ndarray], np.ndarray], sample: np.ndarray, sensor: np.ndarray, support: np.ndarray
    ) -> None:
        self.expect, self.support, self.seen = expect, support, ~np.isnan(sample)
        self.sample = sample[self.seen]
        self.weigh = np.linalg.inv(narrow(sensor[self.seen])).T

    def along(
        self, latent: np.ndarray, moved: np.ndarray, prior_error: np.ndarray, slope: np.ndarray, way: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The fall in free energy at each of `_FRACTIONS` of a step, and the fall that `slope` promises.

        `way` is the step of the latents, then that of the prior error units.
        """
        step, turn = way[: len(latent)], way[len(latent) :]
        at, support = _FRACTIONS[:, None], self.support
        prior = ((prior_error + at * turn) * (moved[support] + at * step[support])).sum(1)
        with np.errstate(all="ignore"):
            errors = (self.sample - self.expect(latent + at * step)[:, self.seen]) @ self.weigh
            straight = errors[0] - at * ((slope @ step)[self.seen] @ self.weigh)
            actual, promised = (0.5 * ((e**2).sum(1) + prior) for e in (errors, straight))
        self.rounding = 1e-11 * (1 + actual[0])
        return np.where(np.isnan(actual), -np.inf, actual[0] - actual), promised[0] - promised

    def safe_rate(self, *line: np.ndarray) -> float:
        """The share of 1/τ at which units may move, so that they descend and the promise is half kept.

        It is at most a half, or the loop through the error units would ring.
        """
        actual, promised = self.along(*line)
        kept = actual >= 0.5 * np.maximum(promised, 0) - self.rounding
        return float(_FRACTIONS[2:][kept[2:]].max(initial=0))
