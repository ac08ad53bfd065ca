"""Each noise in generalised coordinates. Time is in ticks, the usual interval between samples."""

import math
from typing import NamedTuple

import numpy as np

from pcsim.model.model import Model
from pcsim.model.noise import Chain, gaussian_chain, matern_chain
from pcsim.model.quantities import Variable

_ROUGH = 0.2  # ticks; the samples say nothing about the derivatives of a rougher noise
_SLACK = 4.0


class Noise(NamedTuple):
    """The noise of a hidden equation, on the `channels` where it is not zero.

    Attributes:
        mixing: (channel, channel), a triangular root of its covariance; for a state, of the change in a tick.
        root: (order, order), a triangular root of the covariance of a unit noise's derivatives.
        share: how many independent values of it a tick holds.
        slack: the rate per tick at which an estimate of it may leave its own Taylor series.
    """

    variable: Variable
    channels: np.ndarray
    mixing: np.ndarray
    root: np.ndarray
    share: float
    slack: float

    @property
    def orders(self) -> int:
        return len(self.root)


def hidden_noises(model: Model, tick: float, order: int) -> dict[str, Noise]:
    """The noises of states, causes, and any output that another equation uses."""
    felt = set().union(*model.dynamics.parents.values())
    return {
        v.name: _noise(v, tick, order)
        for v in model.having("state", "cause", "output")
        if v.noise.any() and (v.role != "output" or v.name in felt)
    }


def _noise(variable: Variable, tick: float, order: int) -> Noise:
    channels = np.flatnonzero(variable.noise)
    mixing = variable.mixing[channels]
    mixing = np.linalg.cholesky(mixing @ mixing.T)
    if variable.role == "state":
        mixing = mixing * (tick if variable.smoothness else math.sqrt(tick))
    if not variable.smoothness:
        return Noise(variable, channels, mixing, np.eye(1), 1.0, math.inf)
    width = variable.smoothness / tick
    root = derivative_root(variable, tick, order if width >= _ROUGH else 0)
    power = -2 * np.linalg.inv(_chain(variable, tick, 0).drift)[0, 0]
    share = 1 / (power * (np.linalg.inv(root)[:, 0] ** 2).sum())
    slack = 2 / power if len(root) == 1 else _SLACK / max(1.0, width)
    return Noise(variable, channels, mixing, root, share, slack)


def _chain(variable: Variable, tick: float, order: int) -> Chain:
    width = variable.smoothness / tick
    if variable.kernel == "gaussian":
        return gaussian_chain(width, order)
    return matern_chain(width, variable.kernel)


def derivative_root(variable: Variable, tick: float, order: int) -> np.ndarray:
    """A root of the covariance of a smooth unit noise's derivatives: up to `order`, or all that it has."""
    drift = _chain(variable, tick, order).drift
    orders = min(order + 1, len(drift))
    return np.array([np.linalg.matrix_power(drift, k)[0, :orders] for k in range(orders)])


def has_derivatives(variable: Variable, tick: float) -> bool:
    """Whether its noise has derivatives of every order, at a scale that the samples can show."""
    return variable.kernel == "gaussian" and variable.smoothness >= _ROUGH * tick


def correlation(variable: Variable, tick: float, lags: np.ndarray) -> np.ndarray:
    """The autocorrelation of its noise at these lags in ticks, without the floor."""
    if not variable.smoothness:
        return 1.0 * (lags == 0)
    if variable.kernel == "gaussian":
        return np.exp(-((lags * tick / variable.smoothness) ** 2) / 4)
    chain = _chain(variable, tick, 0)
    scaled = np.abs(lags) * -chain.drift[-1, -1] / chain.size
    return np.exp(-scaled) * np.polyval([1 / 3, 1, 1][-chain.size :], scaled)
