"""What waking has learnt so far, and the change of weights that it calls for."""

from collections.abc import Callable

import numpy as np

from pcsim.estimation.objective import FLAT
from pcsim.estimation.summary import covariance
from pcsim.model.unknowns import Unknowns

_DAMPINGS = (0.0, *(0.01 * 3.0 ** np.arange(24)))  # up to 1e9, which leaves next to no step
_LOG_STEP = 0.5  # the most that a log noise or smoothness moves at once, since its curvature changes as it goes
_ROUGHEST = 0.05  # ticks: samples cannot tell a rougher noise from white, and it would only slow the sweep


class Evidence:
    """The log likelihood as a quadratic about `vector`: its `slope`, and a curvature for each of `blocks`."""

    def __init__(self, unknowns: Unknowns, vector: np.ndarray, blocks: list[np.ndarray]) -> None:
        self.unknowns, self.vector, self.blocks = unknowns, vector, blocks
        self.slope = np.zeros(unknowns.size)
        self.curvatures = [np.zeros((len(block), len(block))) for block in blocks]
        self._kinds = np.concatenate([np.full(len(q.mean), q.kind) for q in unknowns.quantities.values()])

    @property
    def kept(self) -> np.ndarray:
        """(entry,), false for pruned entries, which are in no block."""
        return np.isin(np.arange(self.unknowns.size), np.concatenate(self.blocks))

    @property
    def precisions(self) -> list[np.ndarray]:
        """The posterior's, block by block."""
        prior = np.where(self.unknowns.precision > 0, self.unknowns.precision, FLAT)
        return [curvature + np.diag(prior[block]) for block, curvature in zip(self.blocks, self.curvatures)]

    def recall(self, blocks: list[np.ndarray], covariances: list[np.ndarray], share: float) -> None:
        """Start from `share` of the likelihood behind a posterior whose mode is `vector`."""
        unknowns, (owner, place) = self.unknowns, np.full((2, self.unknowns.size), -1)
        for number, block in enumerate(self.blocks):
            owner[block], place[block] = number, np.arange(len(block))
        for block, spread in zip(blocks, covariances):
            if not np.isfinite(spread).all():
                continue  # a point estimate
            sizes, axes = np.linalg.eigh(covariance(spread) - np.diag(unknowns.precision[block]))
            curvature = axes * np.maximum(sizes, 0) @ axes.T
            self.slope[block] = (unknowns.precision * (self.vector - unknowns.mean))[block]
            for number in np.unique(owner[block]):
                own = np.flatnonzero(owner[block] == number)
                places = place[block[own]]
                self.curvatures[number][np.ix_(places, places)] = curvature[np.ix_(own, own)]
        self.fade(share)

    def fade(self, share: float) -> None:
        self.slope = share * self.slope
        self.curvatures = [share * curvature for curvature in self.curvatures]

    def excused(self, slope: np.ndarray, curvatures: list[np.ndarray], errors: float) -> np.ndarray:
        """A regression's slope over that many `errors`, less what doubt about its weights adds to them."""
        slope = slope.copy()
        for block, old, new in zip(self.blocks, self.curvatures, curvatures):
            noises, weights = self._kinds[block] == "noise", self._kinds[block] == "weight"
            if noises.any():
                known = old + np.diag(self.unknowns.precision[block] + 1e-12 * old.diagonal())
                among = np.ix_(weights, weights)
                doubt = np.trace(np.linalg.solve(known[among], new[among])) * len(self.blocks) / max(errors, 1)
                expected = (new @ noises / 2)[noises]  # what errors of unit size add to each slope
                slope[block[noises]] = (slope[block[noises]] + expected) / (1 + doubt) - expected
        return slope

    def add(self, slope: np.ndarray, curvatures: list[np.ndarray]) -> None:
        """Take in new samples. Errors far too large for a learnt noise count only as much as it allows."""
        slope, summed = slope.copy(), []
        for block, old, new in zip(self.blocks, self.curvatures, curvatures):
            scales = self.unknowns.logarithmic[block]
            information = np.abs(new.diagonal()[scales])
            excess = np.abs(slope[block[scales]] / (information + 6 * np.sqrt(information) + 4)).max(initial=1)
            trust = np.where(scales, 1, excess**-0.5)
            slope[block] /= excess
            summed.append(old + trust[:, None] * new * trust)
        self.slope, self.curvatures = self.slope + slope, summed

    def step(self, allowed: Callable[[np.ndarray], bool], tick: float) -> np.ndarray:
        """Move towards the posterior mode, with the least damping that is `allowed`. Returns the change."""
        unknowns, change = self.unknowns, np.zeros(self.unknowns.size)
        pull = self.slope + unknowns.precision * (unknowns.mean - self.vector)
        # A flat prior has no pull, but the step must exist before the data say anything.
        floor = np.where(unknowns.logarithmic, np.maximum(unknowns.precision, 1e-2), unknowns.precision)
        room = np.minimum(np.log(_ROUGHEST * tick) - self.vector, 0)
        least = np.where(self._kinds == "smoothness", room, -np.inf)
        for damping in _DAMPINGS:
            for block, curvature in zip(self.blocks, self.curvatures):
                added = floor[block] + (damping + 1e-12) * (floor[block] + curvature.diagonal())
                wanted = np.maximum(np.linalg.solve(curvature + np.diag(added), pull[block]), least[block])
                change[block] = wanted / np.abs(wanted[unknowns.logarithmic[block]] / _LOG_STEP).max(initial=1)
            if allowed(self.vector + change):
                break
        else:
            change[:] = 0
        self.vector = self.vector + change
        for block, curvature in zip(self.blocks, self.curvatures):
            self.slope[block] -= curvature @ change[block]
        return change
