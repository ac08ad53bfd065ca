"""What plasticity reads from the circuit."""

from itertools import chain
from typing import NamedTuple

import numpy as np

from pcsim.circuit.network import Port, at
from pcsim.schemes.sampled.basis import Basis
from pcsim.schemes.sampled.wiring import Wiring


class Activity(NamedTuple):
    """The units over consecutive samples, from row `first` of a trial.

    Attributes:
        errors: (sample, output channel), the whitened innovations on which the sensory error units settled.
        before, prior, after: (sample, latent), as each sweep began, as it ended, and as the hold ended.
    """

    first: int
    errors: np.ndarray
    before: np.ndarray
    prior: np.ndarray
    after: np.ndarray

    @property
    def rows(self) -> slice:
        return slice(self.first, self.first + len(self.errors))

    def as_latents(self, basis: Basis) -> "Activity":
        """With the latents that the units stand for, in place of their own values."""
        return Activity(self.first, self.errors, *map(basis.latents, self[2:]))


def activity_ports(wiring: Wiring) -> list[Port]:
    """Where a circuit holds it as a hold ends."""
    return [*chain(*wiring.innovations), *wiring.hidden, *at(wiring.hidden, "moved")]


def as_activity(wiring: Wiring, first: int, readings: np.ndarray, before: np.ndarray) -> Activity:
    """From rows of those ports end to end, and the latents' units `before` the first of them."""
    errors, after, moved = np.hsplit(readings, readings.shape[1] - len(before) * np.array([2, 1]))
    errors = errors.reshape(len(errors), len(wiring.innovations), -1).sum(1)
    return Activity(first, errors, np.vstack([before, after[:-1]]), after - moved, after)
