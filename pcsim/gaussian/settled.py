"""Gains for trials that share their sample times and gaps, held fixed wherever they have settled."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from pcsim.discretisation.invariant import InvariantSystem
from pcsim.gaussian.tracker import Tracker

SETTLED = 1e-6  # the change in one step, relative to each latent's spread
_BLOCK_BYTES, _KEPT_BYTES = 200_000_000, 600_000_000


class Run(NamedTuple):
    """Samples `length` ticks apart that share one `Update`. `before` and `after` are roots of the updated
    covariance at the sample before the run, and within it.
    """

    rows: slice
    length: float
    before: np.ndarray
    after: np.ndarray
    gain: np.ndarray
    whiten: np.ndarray
    constant: float


class SettledGains:
    """Runs in order or in reverse. Those that memory cannot hold are worked out again from a checkpoint."""

    def __init__(self, system: InvariantSystem, lengths: np.ndarray, seen: np.ndarray, root: np.ndarray) -> None:
        self.system, self.lengths, self.seen = system, lengths, seen
        self.slope = system.observe.latent @ system.latents.arguments()
        changed = (lengths[1:] != lengths[:-1]) | (seen[1:] != seen[:-1]).any(1)
        self._changes = np.append(1 + np.flatnonzero(changed), len(lengths))
        self._bytes = 8 * (len(root) + seen.shape[1]) ** 2
        self._checkpoints: list[tuple[int, np.ndarray]] = [(0, root)]
        self._kept: dict[int, list[Run]] = {}

    def _block(self, number: int) -> list[Run]:
        if number in self._kept:
            return self._kept[number]
        (row, root), runs = self._checkpoints[number], list[Run]()
        tracker, sensor = Tracker(root, np.zeros((len(root), 0))), self.system.latents.observation.root
        while row < len(self.lengths) and (not runs or len(runs) * self._bytes < _BLOCK_BYTES):
            tracker.predict(*self.system.transition(0.0, self.lengths[row])[:2])
            step = tracker.observe(self.slope, sensor, self.seen[row])
            tracker.commit()
            stop = self._changes[np.searchsorted(self._changes, row, "right")] if tracker.settled(SETTLED) else row + 1
            runs.append(
                Run(slice(row, stop), self.lengths[row], root, step.root, step.gain, step.whiten, step.constant)
            )
            row, root = stop, step.root
        if row < len(self.lengths) and number + 1 == len(self._checkpoints):
            self._checkpoints.append((row, root))
        if number * _BLOCK_BYTES < _KEPT_BYTES:
            self._kept[number] = runs
        return runs

    def __iter__(self) -> Iterator[Run]:
        for number, _ in enumerate(self._checkpoints):  # which grows on the first pass
            yield from self._block(number)

    def __reversed__(self) -> Iterator[Run]:
        for number in reversed(range(len(self._checkpoints))):
            yield from reversed(self._block(number))
