"""How much a nonlinear circuit should forget, judged by the size of its own errors.

A filter that linearised in the wrong place is sure of the wrong thing, and its whitened errors stay larger
than 1. While they do, each state's variance is widened by about the logarithm of their mean square, the
factor by which it proved overconfident. When they fit the model, nothing is forgotten.
"""

import math

import numpy as np

from pcsim.support.state import Stateful

_MEMORY = 8  # samples over which errors are averaged
_OUTLIER = 30.0  # the most that one sample's mean square counts for
_DOUBT = 2.0  # the average before any sample: the first linearisations are the least sure


class Forgetting(Stateful):
    """`rate` is the share of the states' covariance to add before the next sample."""

    carried = ("rate", "_level", "_start_variance", "_lowest", "_highest")

    def __init__(self, start_sd: np.ndarray) -> None:
        self.rate, self._level = 0.0, _DOUBT
        self._start_variance, self._lowest, self._highest = start_sd**2, start_sd + np.inf, start_sd - np.inf

    def hear(self, square: float, channels: int) -> None:
        """Take in one sample's summed squared whitened errors."""
        if not channels:
            self.rate = 0.0
            return
        self._level += (min(square / channels, _OUTLIER) - self._level) / _MEMORY
        by_chance = math.sqrt(2 / (channels * (2 * _MEMORY - 1)))  # one s.d. of that average
        self.rate = min(1.0, max(0.0, math.log(self._level) - by_chance))

    def widening(self, states: np.ndarray, root: np.ndarray) -> np.ndarray:
        """A root of the covariance to add to that of `root`, the spread of the estimates `states`.

        Widening stops at half a state's starting s.d., or half the s.d. of the range that it has covered;
        otherwise directions that the data do not show would grow without limit.
        """
        self._lowest, self._highest = np.minimum(self._lowest, states), np.maximum(self._highest, states)
        ceiling = np.maximum(self._start_variance, (self._highest - self._lowest) ** 2 / 12) / 4
        room = ceiling / np.maximum((root**2).sum(1), 1e-300) - 1
        return np.sqrt(np.clip(room, 0, self.rate))[:, None] * root
