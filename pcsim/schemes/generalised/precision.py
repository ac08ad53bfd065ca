"""The precision of generalised observations: the sensors' noise as interpolated, and aliasing."""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from pcsim._kernels import narrow
from pcsim.discretisation.latents import Latents, per_channel
from pcsim.schemes.generalised.noises import ROUGH, correlation, derivative_root, has_derivatives, sampled_power
from pcsim.schemes.generalised.stimulus import Stimulus
from pcsim.schemes.generalised.windows import Window
from pcsim.schemes.generalised.wiring import FlowWiring
from pcsim.support.state import Stateful

POINTS, HALFWAY = np.linspace(-1, 0, 5), 2  # of the interval that ends at a sample
_RECALL = 0.7  # per sample, of the measured size of the interpolation error


class Precision(NamedTuple):
    """Weights for the sensory errors, (channel and order, the same), zero where one is silent.

    `shares` are the independent values per tick that weigh each error's square, and are part of `whiten`.
    `wobble` is a root of how far the truth strays from its interpolant halfway through an interval: that of
    the states if it is modelled, and of the outputs if it is measured.
    """

    whiten: np.ndarray
    shares: np.ndarray
    wobble: np.ndarray


def _over_interval(errors: np.ndarray) -> np.ndarray:
    """One root from errors (point, channel, order, draw) at `POINTS`.

    A value is read at the sample, where it is exact. Derivatives also steer the flow on the way there.
    """
    earlier = errors[:-1] / math.sqrt(len(errors) - 1)
    earlier[:, :, 0] = 0
    return np.concatenate([*earlier, errors[-1]], axis=2).reshape(errors.shape[1] * errors.shape[2], -1)


def _inverse(root: np.ndarray, active: np.ndarray) -> np.ndarray:
    from scipy.linalg.lapack import dtrtri

    whiten, active = np.zeros((active.size, active.size)), active.ravel()
    if active.any():
        whiten[np.ix_(active, active)] = dtrtri(narrow(np.ascontiguousarray(root[active])), lower=True)[0]
    return whiten


def weighted(errors: np.ndarray, active: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """`Precision.whiten`, from a root (point, channel, order, draw) of the errors at `POINTS`."""
    return np.sqrt(shares)[:, None] * _inverse(_over_interval(errors), active)


class SensorNoise:
    """What the sensors' noise alone does to the polynomials."""

    def __init__(self, wiring: FlowWiring, latents: Latents) -> None:
        self.wiring, self.outputs, self.sensor = wiring, wiring.model.having("output"), latents.observation.root
        self.of = lru_cache(256)(self._of)

    def _samples(self, window: Window) -> np.ndarray:
        """(channel, row, draw). An output that has a hidden error keeps only its white part here."""
        times, parts = np.nan_to_num(window.times), [per_channel(self.sensor, np.eye(len(window.times)))]
        for v in self.outputs:
            if v.smoothness and v.name not in self.wiring.noises:
                variances, modes = np.linalg.eigh(correlation(v, self.wiring.tick, times - times[:, None]))
                mixing = np.zeros((len(self.sensor), v.size))
                mixing[self.wiring.model.dynamics.observed[v.name]] = v.mixing
                parts.append(per_channel(mixing, modes * np.sqrt(np.maximum(variances, 0))))
        return np.hstack(parts).reshape(len(self.sensor), len(times), -1)

    def _of(self, window: Window) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The noise at each row, the weights (point, channel, order, row), and each error's share."""
        orders, samples = self.wiring.orders, self._samples(window)
        weights = np.array([window.derivatives(time, orders) for time in window.length * POINTS])
        shares, active = np.ones((len(samples), orders)), window.active(orders)
        roots = _over_interval(weights @ samples).reshape(len(samples), orders, -1)
        for channel in np.flatnonzero(active[:, 0] & (window.length > 0)):
            # A steady error must count as it would at the noise's power at zero frequency.
            steady = (_inverse(roots[channel], active[channel])[:, 0] ** 2).sum()
            shares[channel] = 1 / (steady * self._power(channel, window.length))
        return samples, weights, shares.ravel()

    def _power(self, channel: int, length: float) -> float:
        power = length * (self.sensor[channel] ** 2).sum()
        for v in self.outputs:
            span, tick = self.wiring.model.dynamics.observed[v.name], self.wiring.tick
            if span.start <= channel < span.stop and v.smoothness and v.name not in self.wiring.noises:
                power += sampled_power(v, tick, length) * (v.mixing[channel - span.start] ** 2).sum()
        return power

    def textbook(self, window: Window) -> Precision:
        """DEM's precision, which takes the derivatives as measured. A rough noise's are interpolated."""
        samples, weights, _ = self.of(window)
        orders, tick = self.wiring.orders, self.wiring.tick
        parts = [(weights[-1] @ samples).reshape(len(samples) * orders, -1)]
        for v in self.outputs:
            if has_derivatives(v, ROUGH * tick) and v.name not in self.wiring.noises:
                span = self.wiring.model.dynamics.observed[v.name]
                rows = slice(span.start * orders, span.stop * orders)
                parts.append(np.zeros((len(parts[0]), v.size * orders)))
                parts[0][rows], parts[-1][rows] = (0, per_channel(v.mixing, derivative_root(v, tick, orders - 1)))
        whiten = _inverse(np.hstack(parts), window.active(orders))
        return Precision(whiten, np.ones(len(whiten)), np.zeros((self.wiring.heads.sum(), 0)))


class MeasuredError(Stateful):
    """Where slopes vary, the interpolation error is the next term of Newton's series, sized from the data."""

    carried = ("_variance",)

    def __init__(self, noise: SensorNoise) -> None:
        self.noise, self._variance = noise, np.zeros(len(noise.sensor))

    def __call__(self, block: Stimulus, presentation: int) -> Precision:
        samples, weights, shares = self.noise.of(block.window(presentation))
        errors, active = self._measure(block, presentation)
        whiten = weighted(np.concatenate([weights @ samples, errors], axis=3), active, shares)
        return Precision(whiten, shares, errors[HALFWAY, :, 0])

    def root(self, block: Stimulus, presentation: int) -> np.ndarray:
        """(channel and order, draw), of the interpolation error alone at the sample. Ask in order."""
        errors = self._measure(block, presentation)[0][-1]
        return errors.reshape(-1, errors.shape[-1])

    def _measure(self, block: Stimulus, presentation: int) -> tuple[np.ndarray, np.ndarray]:
        """A root (point, channel, order, draw), and the (channel, order) whose error is known."""
        window = block.window(presentation)
        samples, weights, _ = self.noise.of(window)
        orders, counts = self.noise.wiring.orders, window.nodes.sum(1)
        active, sized = window.active(orders), (window.spare.sum(1) > counts) & (counts > 1)
        active &= sized[:, None] | (np.arange(orders) < np.maximum(counts - 2, 1)[:, None])
        errors = np.zeros((*weights.shape[:3], len(counts)))
        highest = window.derivatives(0.0, counts.max() + 1, window.spare)
        for channel in np.flatnonzero(sized):
            count, nodes = counts[channel], window.times[window.nodes[channel]]
            difference = highest[channel, count] / math.factorial(count)
            square = (difference @ block.samples[block.rows[presentation], :, channel]) ** 2
            self._variance[channel] += (1 - _RECALL) * (square - self._variance[channel])
            excess = max(square, self._variance[channel]) - ((difference @ samples[channel]) ** 2).sum()
            shape = _newton_term(tuple(nodes), window.length, orders)
            errors[:, channel, :, channel] = math.sqrt(max(excess, 0)) * shape
        return errors, active


@lru_cache(256)
def _newton_term(nodes: tuple[float, ...], length: float, orders: int) -> np.ndarray:
    """(point, order): the derivatives of the monic polynomial that is zero at the nodes."""
    term = np.polynomial.Polynomial.fromroots(nodes)
    return np.column_stack([term.deriv(k)(length * POINTS) for k in range(orders)])
