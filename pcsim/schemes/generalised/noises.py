"""Each noise in generalised coordinates. Time is in ticks, the usual interval between samples.

A smooth noise has derivatives of its own. A white, Matérn or very rough one has few or none, so the circuit
estimates what interpolation makes of it instead: the polynomial through its values, if an output shows it
directly, and otherwise the slope of the polynomial through its integral, which is all that the states keep.
"""

import math
from typing import Literal, NamedTuple

import numpy as np

from pcsim.model.model import Model
from pcsim.model.noise import Chain, gaussian_chain, matern_chain
from pcsim.model.quantities import Variable
from pcsim.schemes.generalised.windows import derivative_weights
from pcsim.schemes.links import candidates

ROUGH = 0.2  # ticks; the samples say nothing about the derivatives of a rougher noise
_SLACK = 4.0


class Shape(NamedTuple):
    """The errors' highest `order`, and how many samples the senses interpolate `behind` and `ahead`.

    A noise less smooth than `rough` ticks is taken as interpolated. If `static`, each row is settled on its own.
    """

    order: int
    behind: int
    ahead: int
    rough: float
    static: bool = False


class Noise(NamedTuple):
    """The noise of a hidden equation, on the `channels` where it is not zero.

    Attributes:
        mixing: (channel, channel), a triangular root of its covariance; a state's is per tick.
        scale: (channel,), its `noise`, likewise.
        form: whether its units stand for its own derivatives, or interpolate its values or its integral.
        root: (order, order), a triangular root of their covariance for a unit noise.
        share: how many independent values of it a tick holds.
        slack: the rate per tick at which an estimate of it may leave its own Taylor series.
    """

    variable: Variable
    channels: np.ndarray
    mixing: np.ndarray
    scale: np.ndarray
    form: Literal["own", "values", "integral"]
    root: np.ndarray
    share: float
    slack: float

    @property
    def orders(self) -> int:
        return len(self.root)

    def links(self) -> tuple[np.ndarray, np.ndarray]:
        """Γ among `channels`, and its pattern. Channels that are linked through a noiseless one are linked directly."""
        assert self.variable.lateral
        links, pattern = self.variable.lateral.value, candidates(self.variable)
        for silent in np.flatnonzero(self.variable.noise == 0):
            links = links + np.outer(links[silent], links[silent]) / (1 - links[silent, silent])
            pattern = pattern | np.outer(pattern[silent], pattern[silent])
        among = np.ix_(self.channels, self.channels)
        return links[among], pattern[among]


def hidden_noises(model: Model, tick: float, shape: Shape) -> dict[str, Noise]:
    """The noises of states, causes, and any output that another equation uses."""
    dynamics = model.dynamics
    felt = set().union(*dynamics.parents.values())
    sensed = dynamics.observe.slopes.columns - dynamics.parts["noises"].start
    return {
        v.name: _noise(v, tick, shape, any(np.isin(np.r_[dynamics.noises[v.name]], sensed)))
        for v in model.having("state", "cause", "output")
        if v.noise.any() and (v.role != "output" or v.name in felt)
    }


def _noise(variable: Variable, tick: float, shape: Shape, direct: bool) -> Noise:
    channels, width = np.flatnonzero(variable.noise), variable.smoothness / tick
    mixing = variable.mixing[channels]
    per_tick = 1.0 if variable.role != "state" else tick if width else math.sqrt(tick)
    mixing, scale = np.linalg.cholesky(mixing @ mixing.T) * per_tick, variable.noise[channels] * per_tick
    power = -2 * np.linalg.inv(_chain(variable, tick, 0).drift)[0, 0] if width else 1.0
    nodes = np.arange(-shape.behind, shape.ahead + 1.0)
    form: Literal["own", "values", "integral"]
    if has_derivatives(variable, shape.rough * tick):
        form, root = "own", derivative_root(variable, tick, shape.order)
    elif direct or len(nodes) == 1:
        form, power = "values", sampled_power(variable, tick, 1.0)
        root = _interpolated(nodes, correlation(variable, tick, nodes - nodes[:, None]), 0, shape.order)
    else:
        form, root = "integral", _interpolated(nodes, _integrals(variable, tick, len(nodes)), 1, shape.order)
    share = 1 / (power * (np.linalg.inv(root)[:, 0] ** 2).sum())
    slack = _SLACK / max(1.0, width) if form == "own" else math.inf
    return Noise(variable, channels, mixing, scale, form, root, share, slack)


def _interpolated(nodes: np.ndarray, covariance: np.ndarray, first: int, order: int) -> np.ndarray:
    """A root of the covariance of a polynomial's derivatives, from the `first` on, at the sample."""
    weights = derivative_weights(tuple(nodes))[first : first + order + 1]
    rounding = 1e-12 * covariance.max() * np.eye(len(nodes))
    return np.linalg.cholesky(weights @ (covariance + rounding) @ weights.T)


def _integrals(variable: Variable, tick: float, count: int) -> np.ndarray:
    """The covariance of a unit noise's integral up to each of `count` samples."""
    steps = np.arange(count - 1)
    lags, between = steps - steps[:, None], np.eye(count - 1)
    if variable.smoothness:
        # Two intervals overlap in a triangle of lags; the grid is densest where the kernel may be sharp.
        half = np.geomspace(1e-3 * min(1.0, variable.smoothness / tick), 0.5, 200)
        half = np.concatenate([[0], half, 1 - half[::-1], [1]])
        grid = np.concatenate([-half[::-1], half])
        between = np.trapezoid(correlation(variable, tick, lags[..., None] + grid) * (1 - abs(grid)), grid)
    summing = np.tri(count, count - 1, -1)
    return summing @ between @ summing.T


def _chain(variable: Variable, tick: float, order: int) -> Chain:
    width = variable.smoothness / tick
    if variable.kernel == "gaussian":
        return gaussian_chain(width, order)
    return matern_chain(width, variable.kernel)


def has_derivatives(variable: Variable, roughest: float) -> bool:
    """Whether its noise has derivatives of every order, and a smoothness of at least `roughest`."""
    return variable.kernel == "gaussian" and variable.smoothness >= roughest


def derivative_root(variable: Variable, tick: float, order: int) -> np.ndarray:
    """A root of the covariance of such a unit noise and its derivatives up to `order`."""
    drift = _chain(variable, tick, order).drift
    return np.array([np.linalg.matrix_power(drift, k)[0] for k in range(order + 1)])


def correlation(variable: Variable, tick: float, lags: np.ndarray) -> np.ndarray:
    """The autocorrelation of its noise at these lags in ticks, without the floor."""
    if not variable.smoothness:
        return 1.0 * (lags == 0)
    if variable.kernel == "gaussian":
        return np.exp(-((lags * tick / variable.smoothness) ** 2) / 4)
    chain = _chain(variable, tick, 0)
    scaled = np.abs(lags) * -chain.drift[-1, -1] / chain.size
    return np.exp(-scaled) * np.polyval([1 / 3, 1, 1][-chain.size :], scaled)


def sampled_power(variable: Variable, tick: float, interval: float) -> float:
    """A unit noise's power at zero frequency, when it is sampled every `interval` ticks."""
    step = max(interval, variable.smoothness / tick / 8)
    return step * correlation(variable, tick, step * np.arange(-200, 201)).sum()
