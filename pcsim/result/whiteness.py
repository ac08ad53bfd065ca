"""Whether prediction errors are white, as they are when the model is right."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc

from pcsim.model.model import Model

LEVEL = 0.01  # how often a right model may be called not white


class Whiteness(NamedTuple):
    """Of the whitened one-step errors. Arrays have one entry per output channel, NaN with too few samples.

    Attributes:
        rms: 1 if the noise levels are right.
        lag_one: their correlation with the sample before.
        p_value: of the Ljung-Box test over up to ten lags.
    """

    channels: list[str]
    rms: np.ndarray
    lag_one: np.ndarray
    p_value: np.ndarray

    @property
    def white(self) -> bool:
        """Whether no channel fails at the 1% level, corrected for their number."""
        return not (self.p_value < LEVEL / len(self.channels)).any()

    def __str__(self) -> str:
        if np.isnan(self.p_value).all():
            return "There are too few samples to tell whether the residuals are white."
        worst = int(np.nanargmin(self.p_value))
        name, correlation, chance = (column[worst] for column in (self.channels, self.lag_one, self.p_value))
        facts = f"{name}: lag-one correlation {correlation:.2f}, p = {chance:.2g}"
        if self.white:
            return f"The residuals are white (worst is {facts})."
        return f"The residuals are NOT white ({facts}), so the intervals may be too narrow."


def whiteness(model: Model, errors: Sequence[np.ndarray]) -> Whiteness:
    """`errors` holds each trial's (sample, channel), NaN where missing."""
    lags = int(np.clip(max(map(len, errors)) // 5, 1, 10))  # few beside the length, for the chi-squared law to hold
    gap = np.full((lags, errors[0].shape[1]), np.nan)
    joined = np.concatenate([part for trial in errors for part in (trial, gap)])
    seen, joined = np.isfinite(joined), np.nan_to_num(joined)
    pairs = np.array([(seen[k:] & seen[:-k]).sum(0) for k in range(1, lags + 1)])
    sums = np.array([np.einsum("tc,tc->c", joined[k:], joined[:-k]) for k in range(1, lags + 1)])
    count = seen.sum(0)
    with np.errstate(invalid="ignore", divide="ignore"):
        power = (joined**2).sum(0) / count
        statistic = np.nansum((sums / power) ** 2 / pairs, 0) * (count + 2) / count
        p_value = np.where((count >= 5) & pairs.any(0), chdtrc((pairs > 0).sum(0), statistic), np.nan)
        lag_one = np.clip(sums[0] / pairs[0] / power, -1, 1)
    channels = [channel for output in model.having("output") for channel in output.channels]
    return Whiteness(channels, np.sqrt(power), lag_one, p_value)
