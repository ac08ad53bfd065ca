"""Each way of realising a smooth noise of unit variance as a few hidden numbers."""

import math
from typing import NamedTuple

import numpy as np


class Chain(NamedTuple):
    """A noise in generalised coordinates: dη/dt = drift η + diffusion × unit white noise.

    η is the noise and its derivatives, whitened so that its stationary covariance is the identity.
    The noise itself is η[0].
    """

    drift: np.ndarray
    diffusion: np.ndarray

    @property
    def size(self) -> int:
        return len(self.drift)


def ladder(couplings: np.ndarray, damping: float, time_scale: float) -> Chain:
    """A chain whose neighbours are joined by `couplings`, and whose last unit is damped and driven."""
    drift = np.diag(couplings, 1) - np.diag(couplings, -1)
    drift[-1, -1] = -damping
    diffusion = np.zeros((len(drift), 1))
    diffusion[-1] = math.sqrt(2 * damping / time_scale)
    return Chain(drift / time_scale, diffusion)


def gaussian_chain(smoothness: float, order: int) -> Chain:
    """Close to autocorrelation exp(-t²/4s²): right in `order` derivatives, and in power at zero frequency."""
    damping = math.exp(math.lgamma(order / 2 + 1) - math.lgamma(order / 2 + 0.5))
    return ladder(np.sqrt(np.arange(1, order + 1) / 2), damping, smoothness)


# Squared couplings that give the chain a p-fold pole at -1, the Matérn spectrum.
_MATERN = {"matern12": [], "matern32": [1.0], "matern52": [1 / 3, 8 / 3]}


def matern_chain(smoothness: float, kernel: str) -> Chain:
    """Exactly Matérn, with length scale √2 s, so that the family tends to the Gaussian kernel."""
    size = len(_MATERN[kernel]) + 1
    return ladder(np.sqrt(_MATERN[kernel]), size, math.sqrt(2) * smoothness / math.sqrt(2 * size - 1))


class Bumps:
    """Exactly the Gaussian kernel, as standard normal weights on a grid of Gaussian bumps.

    Only the weights within 7 s of the present are kept, newest first. Times are in ticks of the usual
    sample interval; the grid divides or is a multiple of a tick, so regular samples repeat one step.
    """

    def __init__(self, smoothness: float, tick: float) -> None:
        self.width = smoothness / tick
        widest = 0.55 * self.width  # the kernel is then right to 1e-14
        self.spacing = math.floor(widest) if widest >= 1 else 1 / math.ceil(1 / widest)
        self.reach = math.ceil(7 * self.width / self.spacing)  # a bump has fallen to 2e-11 there
        self.size = 2 * self.reach + 1

    def newest(self, ticks: float) -> int:
        """The grid index of the newest bump kept at this time."""
        # Just past a half, so that rounding does not decide for a sample midway between two bumps.
        return math.floor(ticks / self.spacing + 0.501) + self.reach

    def phase(self, ticks: np.ndarray) -> np.ndarray:
        """Equal at times when the kept bumps lie alike."""
        place = ticks / self.spacing
        return np.round(place - np.floor(place + 0.501), 11) + 0.0

    def heights(self, ticks: np.ndarray, newest: int, count: int) -> np.ndarray:
        """(time, bump) heights of `count` bumps, from `newest` backwards."""
        offsets = ticks[:, None] - (newest - np.arange(count)) * self.spacing
        peak = math.sqrt(self.spacing / (math.sqrt(math.pi) * self.width))
        return peak * np.exp(-0.5 * (offsets / self.width) ** 2)


class Held:
    """A white cause: drawn at each sample and held until the next."""

    size = 1
