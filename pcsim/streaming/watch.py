"""The self-check of a running circuit."""

import numpy as np

from pcsim.result.estimate import Estimate
from pcsim.run.plan import Monitor
from pcsim.support.self_check import alarms


class Watch(Monitor):
    """Adds the series "surprised" to the read-out's "misfit", if there is one. `level` is that of `alarms`."""

    carried = ("level",)
    level = 0.0

    def report(self, estimate: Estimate) -> None:
        channels = np.isfinite(self.block.trial.observed).sum(1)
        misfit = estimate.series.get("misfit", np.full(len(channels), np.nan))
        estimate.series["surprised"], self.level = alarms(misfit, channels, self.level)
