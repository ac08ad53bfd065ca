"""What a likelihood gives to learning, and what a circuit may give to a likelihood."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

import numpy as np


class Score(ABC):
    """A log likelihood at one vector of `Unknowns`. Derivatives are worked out when first asked for.

    Attributes:
        log_likelihood: in nats, summed over trials with their weights.
        errors: each trial's whitened innovations (sample, channel); NaN where missing.
    """

    log_likelihood: float
    errors: list[np.ndarray]

    @property
    def misfit(self) -> float:
        """Half the squared errors' excess over their expectation, in nats."""
        return sum(float(np.nansum(errors**2 - 1)) for errors in self.errors) / 2

    @abstractmethod
    def gradient(self, entries: np.ndarray) -> np.ndarray:
        """The slope of the log likelihood in these entries, given as indices."""

    @abstractmethod
    def curvature(self, blocks: list[np.ndarray]) -> list[np.ndarray]:
        """The Fisher information (entry, entry) within each block of indices."""


class Replayed(NamedTuple):
    """What a circuit's units hold at the end of each sample.

    Attributes:
        errors: (sample, output channel), `Update.whiten` times the data less their prediction; 0 if missing.
        latents: (sample, latent), the updated means, laid out by `Latents`.
    """

    errors: np.ndarray
    latents: np.ndarray


# Takes the model at the present values, a trial, the order of the noise chains, and the start: the latents'
# mean, root and flat directions, or else their mean and the `SettledGains` that follow from it. With the
# former it also takes the filter's `FilterOptions`.
Replay = Callable[..., Replayed]
