"""The covariance of a filter's error, from sample to sample. Means are the caller's business."""

import numpy as np

from pcsim._kernels import exact_product, product, shift, spreads, unchanged
from pcsim.gaussian.kalman import Update, predict, remember, update
from pcsim.gaussian.passes import carried_spreads
from pcsim.support.state import Stateful


class Tracker(Stateful):
    """A sample is `predict`, then `observe` as often as its slope changes, then `commit`.

    Attributes:
        root, flat, spent: as in `passes.Belief`, after the last commit, with `rows` carried for earlier samples.
        prior: what `kalman.predict` made of them.
        latest: the last update.
    """

    carried = ("root", "flat", "spent")
    latest: Update

    def __init__(self, root: np.ndarray, flat: np.ndarray, rows: int = 0) -> None:
        self.root, self.flat = (np.vstack([part, np.zeros((rows, part.shape[1]))]) for part in (root, flat))
        self.spent = np.zeros(rows)

    def predict(self, transition: np.ndarray, noise: np.ndarray) -> None:
        self.prior = predict(self.root, self.flat, transition, noise)

    def observe(self, slope: np.ndarray, sensor: np.ndarray, seen: np.ndarray) -> Update:
        self.latest = update(self.prior[0], self.prior[1], slope, sensor, seen)
        return self.latest

    def commit(self, report: np.ndarray | None = None) -> np.ndarray | float:
        """Keep the last update. Returns the s.d.s of `report @ state`, for the earliest sample that is carried."""
        self._before, (root, flat, lost) = (self.root, self.flat, self.spent), self.latest[:3]
        self.root, self.flat = root, flat
        if report is None:
            return np.nan
        if not len(self.spent):
            return spreads(product(report, root), exact_product(report, flat))
        self.spent = self.spent + (self.prior[2] ** 2).sum(1) + (lost**2).sum(1)
        sd = carried_spreads(root, flat, self.spent[-len(report) :])
        shift(self.spent, np.zeros(len(report)))
        self.root, self.flat = remember(root, report, False), remember(flat, report, True)
        return sd

    def settled(self, tolerance: float) -> bool:
        """Whether the last sample changed no row by more than this share of its length."""
        root, flat, spent = self._before
        same = unchanged(self.root, root, tolerance) and unchanged(self.flat, flat, tolerance)
        return same and unchanged(self.spent[None], spent[None], tolerance)

    def widen(self, noise: np.ndarray) -> None:
        """Between two samples, add the covariance whose root is `noise`."""
        self.root, _, lost = predict(self.root, self.flat, np.eye(len(noise)), np.ascontiguousarray(noise))
        self.spent = self.spent + (lost**2).sum(1)

    def carried_sd(self) -> np.ndarray:
        """Of the carried rows, given every sample so far."""
        return carried_spreads(self.root, self.flat, self.spent)
