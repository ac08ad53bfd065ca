"""The self-check of a running circuit."""

import numpy as np

from pcsim.result.estimate import Estimate
from pcsim.run.plan import Monitor
from pcsim.schemes.lost import LOST, lost_from
from pcsim.support.self_check import alarms


class Watch(Monitor):
    """Adds the series "surprised" to the read-out's "misfit", if there is one.

    Attributes:
        level: that of `alarms`.
        lost: the time from which a seeker of a mode has been lost, if it is.
    """

    carried = ("level", "lost", "_latest", "_count")

    def __init__(self) -> None:
        self.level, self._latest, self._count = 0.0, np.empty((0, 2)), 0  # the row and time of the last surprises
        self.lost: float | None = None

    def report(self, estimate: Estimate) -> None:
        trial, channels = self.block.trial, np.isfinite(self.block.trial.observed).sum(1)
        misfit = estimate.series.get("misfit", np.full(len(channels), np.nan))
        estimate.series["surprised"], self.level = alarms(misfit, channels, self.level)
        if "seeks_mode" in estimate.facts and len(rows := np.flatnonzero(estimate.series["surprised"])):
            self._latest = np.vstack([self._latest, np.column_stack([self._count + rows, trial.time[rows]])])[-LOST:]
            first = lost_from(self._latest[:, 0])
            self.lost = None if first is None else self._latest[first, 1] if self.lost is None else self.lost
        self._count += len(trial)
