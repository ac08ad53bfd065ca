"""A floor under the learnt noise of a clipped sensor.

An output that saturates can predict clipped samples exactly, so its likelihood grows without limit as its noise
falls. Such a channel is taken to be rounded to the usual gap between its values.
"""

from collections.abc import Sequence

import numpy as np

from pcsim.data.trial import Trial
from pcsim.model.unknowns import Unknowns

_PILE = 3  # equal samples at a channel's least or greatest value, which continuous noise would not give


def noise_floors(unknowns: Unknowns, trials: Sequence[Trial]) -> dict[str, np.ndarray]:
    """By nonlinear output with a learnt noise and a clipped channel, the s.d. (channel,) of that rounding."""
    dynamics = unknowns.model.dynamics
    learnt = [name for name in dynamics.observed if f"{name}.noise" in unknowns.quantities]
    if dynamics.linear_outputs or not learnt:
        return {}
    floors = np.array([_floor(channel) for channel in np.concatenate([trial.observed for trial in trials]).T])
    return {name: floor for name in learnt if (floor := floors[dynamics.observed[name]]).any()}


def _floor(channel: np.ndarray) -> float:
    values, counts = np.unique(channel[np.isfinite(channel)], return_counts=True)
    clipped = len(values) > 1 and max(counts[0], counts[-1]) >= _PILE
    return float(np.median(np.diff(values))) / 12**0.5 if clipped else 0.0
