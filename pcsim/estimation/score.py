"""What a likelihood gives to learning, and what a circuit may give to a likelihood."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple, Protocol

import numpy as np

from pcsim.data.trial import Trial
from pcsim.gaussian.innovations import Carried
from pcsim.gaussian.mixture.filtering import Predictions
from pcsim.model.model import Model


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


class Replay(Protocol):
    """A circuit that runs over a trial, with the model at the present values and noise chains of this `order`."""

    def __call__(self, model: Model, trial: Trial, order: Any, start: Any, options: Any = None) -> Replayed:
        """`start` is the latents' mean, root and flat directions, with the filter's `FilterOptions`; or else their
        mean and the `SettledGains` that follow from it."""

    def in_copies(self, model: Model, trial: Trial, order: Any, start: Carried, effort: int) -> Predictions:
        """By the circuit whose belief splits."""
