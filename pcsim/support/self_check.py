"""Whether a circuit's errors have grown larger than its model expects: Page's cumulative test for doubled errors.

A sample's `misfit` is the mean square of its standardised one-step errors over its `channels`, or NaN. The `level` is
the evidence, in nats, that errors have doubled since the likeliest moment. It depends on no later sample.
"""

import math

import numpy as np

from pcsim.support.compiling import compiled

ALARM = 13.0  # nats: ideal errors reach it once in some ten million samples, and a lone one at 6 s.d.
_MOST = ALARM + 1  # so that an alarm, however loud, clears within a few usual samples


@compiled()
def heard(level: float, misfit: float, channels: int) -> float:
    """The level after one more sample."""
    if math.isnan(misfit):
        return level
    return min(max(level + channels * (0.375 * misfit - math.log(2)), 0.0), _MOST)


@compiled()
def alarms(misfit: np.ndarray, channels: np.ndarray, level: float) -> tuple[np.ndarray, float]:
    """Which samples are surprising, and the level after them."""
    raised = np.empty(len(misfit), np.bool_)
    for row in range(len(misfit)):
        level = heard(level, misfit[row], channels[row])
        raised[row] = level >= ALARM and not math.isnan(misfit[row])
    return raised, level
