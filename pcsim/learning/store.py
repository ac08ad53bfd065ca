"""What is kept of past days, for sleep to replay."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pcsim.data.trial import Trial
from pcsim.support import limits

_FAINTEST = 0.02  # a trial whose weight falls below this is dropped


class Store(NamedTuple):
    """Trials, the oldest first, and how much each still counts."""

    trials: Sequence[Trial]
    weights: np.ndarray

    @property
    def samples(self) -> float:
        """How many it holds, each counted by its weight."""
        return float(self.weights @ [len(trial) for trial in self.trials])

    def faded(self, forgetting: float, today: Sequence[Trial]) -> "Store":
        """With less weight, and without the trials that are about to be heard again."""
        again = {_identity(trial) for trial in today}
        keep = [k for k, trial in enumerate(self.trials) if _identity(trial) not in again]
        return Store([self.trials[k] for k in keep], forgetting * self.weights[keep])

    def followed_by(self, today: Sequence[Trial]) -> "Store":
        """All of `today`, after as many of the latest earlier samples as there is room for."""
        room, trials, weights = limits.STORED_SAMPLES, list(today), [1.0] * len(today)
        for trial, weight in zip(reversed(self.trials), self.weights[::-1]):
            if weight < _FAINTEST or len(trial) > room:
                break
            room -= len(trial)
            trials.insert(0, trial)
            weights.insert(0, weight)
        return Store(trials, np.array(weights))


def _identity(trial: Trial) -> bytes:
    return trial.time.tobytes() + trial.observed.tobytes() + trial.inputs.tobytes()
