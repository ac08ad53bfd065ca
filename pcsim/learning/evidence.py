"""What waking has learnt so far, and the change of weights that it calls for."""

from collections.abc import Callable

import numpy as np

from pcsim.estimation.scoring import FLAT
from pcsim.estimation.summary import covariance
from pcsim.model.unknowns import Unknowns

_DAMPINGS = (0.0, *(0.01 * 3.0 ** np.arange(24)))


class Evidence:
    """The log likelihood as a quadratic about `vector`: its `slope`, and a curvature for each of `blocks`."""

    def __init__(self, unknowns: Unknowns, vector: np.ndarray, blocks: list[np.ndarray]) -> None:
        self.unknowns, self.vector, self.blocks = unknowns, vector, blocks
        self.slope = np.zeros(unknowns.size)
        self.curvatures = [np.zeros((len(block), len(block))) for block in blocks]

    @property
    def precisions(self) -> list[np.ndarray]:
        """The posterior's, block by block."""
        prior = np.where(self.unknowns.precision > 0, self.unknowns.precision, FLAT)
        return [curvature + np.diag(prior[block]) for block, curvature in zip(self.blocks, self.curvatures)]

    def recall(self, blocks: list[np.ndarray], covariances: list[np.ndarray], share: float) -> None:
        """Start from `share` of the likelihood behind a posterior whose mode is `vector`, without its prior."""
        unknowns, owner, place = self.unknowns, *np.full((2, self.unknowns.size), -1)
        for number, block in enumerate(self.blocks):
            owner[block], place[block] = number, np.arange(len(block))
        for block, spread in zip(blocks, covariances):
            if not np.isfinite(spread).all():
                continue  # a point estimate
            curvature = covariance(spread) - np.diag(unknowns.precision[block])
            self.slope[block] = (unknowns.precision * (self.vector - unknowns.mean))[block]
            for number in np.unique(owner[block]):
                own = np.flatnonzero(owner[block] == number)
                self.curvatures[number][np.ix_(*[place[block[own]]] * 2)] = curvature[np.ix_(own, own)]
        self.fade(share)

    def fade(self, share: float) -> None:
        self.slope = share * self.slope
        self.curvatures = [share * curvature for curvature in self.curvatures]

    def add(self, slope: np.ndarray, curvatures: list[np.ndarray]) -> None:
        """Take in new samples. Errors far too large for a learnt noise count only as much as it allows."""
        slope, summed = slope.copy(), []
        for block, old, new in zip(self.blocks, self.curvatures, curvatures):
            scales = self.unknowns.logarithmic[block]
            information = np.abs(new.diagonal()[scales])
            excess = (np.abs(slope[block[scales]]) / (information + 6 * np.sqrt(information) + 4)).max(
                initial=1
            )
            trust = np.where(scales, 1, excess**-0.5)
            slope[block] /= excess
            summed.append(old + trust[:, None] * new * trust)
        self.slope, self.curvatures = self.slope + slope, summed

    def step(self, allowed: Callable[[np.ndarray], bool]) -> np.ndarray:
        """Move towards the posterior mode, with the least damping that is `allowed`. Returns the change."""
        unknowns, change = self.unknowns, np.zeros(self.unknowns.size)
        pull = self.slope + unknowns.precision * (unknowns.mean - self.vector)
        # A flat prior's pull is 0, but the step must exist before the data say anything.
        floor = np.where(unknowns.logarithmic, np.maximum(unknowns.precision, 1e-2), unknowns.precision)
        for damping in _DAMPINGS:
            for block, curvature in zip(self.blocks, self.curvatures):
                added = floor[block] + (damping + 1e-12) * (floor[block] + curvature.diagonal())
                change[block] = np.linalg.solve(curvature + np.diag(added), pull[block])
                change[block] /= max(1, 2 * np.abs(change[block][unknowns.logarithmic[block]]).max(initial=0))
            if allowed(self.vector + change):
                break
        else:
            change[:] = 0
        self.vector = self.vector + change
        for block, curvature in zip(self.blocks, self.curvatures):
            self.slope[block] -= curvature @ change[block]
        return change
