"""What plasticity reads from the circuit."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pcsim.circuit.network import Port
from pcsim.model.model import Model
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

    def part(self, start: int, stop: int) -> "Activity":
        return Activity(self.first + start, *(array[start:stop] for array in self[1:]))

    def as_latents(self, basis: Basis) -> "Activity":
        """With the latents that the units stand for, in place of their own values."""
        return Activity(self.first, self.errors, *map(basis.latents, self[2:]))


class Ports(NamedTuple):
    """Where a circuit holds it as a hold ends. The innovations are `errors` plus `explained`, and `moved` is
    how far the `latents` have come from their prior."""

    errors: Sequence[Port]
    explained: Sequence[Port]
    latents: Sequence[Port]
    moved: Sequence[Port]

    @classmethod
    def of(cls, model: Model, wiring: Wiring) -> "Ports":
        errors = [f"{name}.error" for name in model.dynamics.observed]
        return cls(
            [Port(name) for name in errors],
            [Port(name, "explained") for name in errors],
            wiring.latents,
            [port._replace(variable="moved") for port in wiring.latents],
        )

    @property
    def all(self) -> list[Port]:
        return [port for group in self for port in group]


def as_activity(first: int, readings: np.ndarray, before: np.ndarray) -> Activity:
    """From rows of `Ports.all` end to end, and the latents' units `before` the first of them."""
    channels = readings.shape[1] // 2 - len(before)
    errors, explained, after, moved = np.split(readings, np.cumsum([channels, channels, len(before)]), axis=1)
    return Activity(first, errors + explained, np.vstack([before, after[:-1]]), after - moved, after)
