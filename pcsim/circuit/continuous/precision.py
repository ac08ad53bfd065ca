"""The precision of generalised observations: the sensors' noise as interpolated, and interpolation's own error."""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from pcsim.circuit.continuous.noises import (
    ROUGH,
    correlation,
    derivative_root,
    has_derivatives,
    sampled_power,
)
from pcsim.circuit.continuous.windows import Presentations, Window
from pcsim.circuit.continuous.wiring import Slopes, Wiring
from pcsim.gaussian.exponential import discretise
from pcsim.gaussian.invariant import InvariantSystem
from pcsim.gaussian.latents import Latents, per_channel
from pcsim.gaussian.roots import narrow
from pcsim.model.dynamics import spans

_EARLIER = np.array([-1.0, -0.75, -0.5, -0.25])  # points of the interval before a sample
_HORIZON = 32.0  # ticks over which a state's amplitude is judged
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
    """One root from errors (point, channel, order, draw) at `_EARLIER`, then at the sample.

    A value is read at the sample, where it is exact. Derivatives also steer the flow on the way there.
    """
    earlier = errors[:-1] / math.sqrt(len(_EARLIER))
    earlier[:, :, 0] = 0
    return np.concatenate([*earlier, errors[-1]], axis=2).reshape(errors.shape[1] * errors.shape[2], -1)


def _inverse(root: np.ndarray, active: np.ndarray) -> np.ndarray:
    from scipy.linalg.lapack import dtrtri

    whiten, active = np.zeros((active.size, active.size)), active.ravel()
    if active.any():
        whiten[np.ix_(active, active)] = dtrtri(narrow(np.ascontiguousarray(root[active])), lower=True)[0]
    return whiten


class SensorNoise:
    """What the sensors' noise alone does to the polynomials."""

    def __init__(self, wiring: Wiring, latents: Latents) -> None:
        self.wiring, self.outputs, self.sensor = wiring, wiring.model.having("output"), latents.sensor
        self._recall: dict[int, tuple[np.ndarray, np.ndarray, np.ndarray]] = {}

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

    def of(self, window: Window) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The noise at each row, the weights (point, channel, order, row), and each error's share."""
        if id(window) not in self._recall:
            if len(self._recall) > 256:
                self._recall.clear()
            orders, samples = self.wiring.orders, self._samples(window)
            points = window.length * np.append(_EARLIER, 0)
            weights = np.array([window.derivatives(time, orders) for time in points])
            shares, active = np.ones((len(samples), orders)), window.active(orders)
            roots = _over_interval(weights @ samples).reshape(len(samples), orders, -1)
            for channel in np.flatnonzero(active[:, 0] & (window.length > 0)):
                # A steady error must count as it would at the noise's power at zero frequency.
                steady = (_inverse(roots[channel], active[channel])[:, 0] ** 2).sum()
                shares[channel] = 1 / (steady * self._power(channel, window.length))
            self._recall[id(window)] = samples, weights, shares.ravel()
        return self._recall[id(window)]

    def _power(self, channel: int, length: float) -> float:
        power = length * (self.sensor[channel] ** 2).sum()
        for v in self.outputs:
            span, tick = self.wiring.model.dynamics.observed[v.name], self.wiring.tick
            if span.start <= channel < span.stop and v.smoothness and v.name not in self.wiring.noises:
                power += sampled_power(v, tick, length) * (v.mixing[channel - span.start] ** 2).sum()
        return power

    def textbook(self, window: Window) -> Precision:
        """DEM's precision, which takes the derivatives as measured. A rough noise's are those interpolated."""
        samples, weights, _ = self.of(window)
        orders, tick = self.wiring.orders, self.wiring.tick
        parts = [(weights[-1] @ samples).reshape(len(samples) * orders, -1)]
        for v in self.outputs:
            if has_derivatives(v, ROUGH * tick) and v.name not in self.wiring.noises:
                span = self.wiring.model.dynamics.observed[v.name]
                rows = slice(span.start * orders, span.stop * orders)
                parts.append(np.zeros((len(parts[0]), v.size * orders)))
                parts[0][rows], parts[-1][rows] = (
                    0,
                    per_channel(v.mixing, derivative_root(v, tick, orders - 1)),
                )
        whiten = _inverse(np.hstack(parts), window.active(orders))
        return Precision(whiten, np.ones(len(whiten)), np.zeros((self.wiring.heads.sum(), 0)))


class ModelledError:
    """For a linear model: the exact covariance of what the senses carry less what is truly there."""

    def __init__(self, noise: SensorNoise, system: InvariantSystem, start: tuple, slopes: Slopes) -> None:
        self.noise, self.system, wiring, latents = noise, system, noise.wiring, system.latents
        growth = system.rates.real.max(initial=0) * wiring.tick
        move = system.transition(0.0, min(_HORIZON, 2 / growth) if growth > 0 else _HORIZON)
        self.amplitude = narrow(np.column_stack([move.matrix @ start[1], move.matrix @ start[0], move.noise]))
        arguments = latents.arguments()
        self._observe, self._outputs = system.observe.latent @ arguments, slopes.outputs
        # The latents, then the integral of each noise that is estimated through it; all per tick.
        self._noises = {
            name: arguments[len(system.state_matrix) :][wiring.model.dynamics.noises[name]][noise.channels]
            * wiring.tick ** (noise.variable.role == "state")
            for name, noise in wiring.noises.items()
        }
        summed = {name: noise for name, noise in wiring.noises.items() if noise.form == "integral"}
        self._sums = spans({"": latents.size} | {name: len(noise.channels) for name, noise in summed.items()})
        drift = np.vstack([system.drift * wiring.tick, *(self._noises[name] for name in summed)])
        self._drift = np.pad(drift, [(0, 0), (0, len(drift) - latents.size)])
        white = [latents.white[wiring.model.dynamics.noises[name]][n.channels] for name, n in summed.items()]
        chains = np.pad(latents.noise_flow()[1], [(0, len(drift) - latents.size), (0, 0)])
        self._diffusion = np.hstack([chains, np.vstack([system.white, *white])]) * math.sqrt(wiring.tick)
        self._step = lru_cache(32)(self._make_step)

    def _make_step(self, gap: float) -> tuple[np.ndarray, np.ndarray]:
        matrix, noise, _, _ = discretise(self._drift, self._diffusion, np.zeros((len(self._drift), 0)), gap)
        return matrix, noise

    def _paths(self, window: Window, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Joint roots (time, latent or integral, draw) at the window's rows, and at `points`."""
        used, held, size = window.times[window.nodes.any(0)], self.system.latents.held, len(self._drift)
        rows = np.clip(np.nan_to_num(window.times), used.min(), used.max())
        times, which = np.unique(np.round(np.concatenate([rows, points]), 9), return_inverse=True)
        width = size + len(held)
        roots = np.zeros((len(times), size, len(times) * width))
        roots[0, : len(self.amplitude), : len(self.amplitude)] = self.amplitude
        for k, gap in enumerate(np.round(np.diff(times), 9), 1):
            matrix, roots[k, :, k * width : k * width + size] = self._step(gap)
            roots[k, :, : k * width] = matrix @ roots[k - 1, :, : k * width]
            if k in which[: len(rows)]:
                roots[k, held] = np.eye(len(held), roots.shape[2], k * width + size)
        return roots[which[: len(rows)]], roots[which[len(rows) :]]

    def _true_outputs(self, weights: np.ndarray, rows: np.ndarray, now: np.ndarray) -> np.ndarray:
        """What the circuit would predict if each unit held just what it stands for. `weights` is (order, row)."""
        wiring, latents = self.noise.wiring, self.system.latents
        hidden = [now[:0]]
        for name, noise in wiring.noises.items():
            head = self._noises[name]
            if noise.form == "own":
                heads = [head]
                while len(heads) < noise.orders:
                    heads.append(heads[-1] @ self._drift[: latents.size, : latents.size])
                orders = np.array(heads) @ now[: latents.size]
            elif noise.form == "values":
                orders = np.tensordot(weights[: noise.orders], head @ rows[:, : latents.size], 1)
            else:
                orders = np.tensordot(weights[1 : noise.orders + 1], rows[:, self._sums[name]], 1)
            hidden.append(orders.swapaxes(0, 1).reshape(-1, now.shape[1]))
        on_states, on_noises = self._outputs[:, wiring.heads], self._outputs[:, ~wiring.heads]
        outputs = on_states @ now[latents.states] + on_noises @ np.vstack(hidden)
        return outputs.reshape(len(self._observe), wiring.orders, -1)

    def __call__(self, window: Window) -> Precision:
        (_, weights, shares), latents = self.noise.of(window), self.system.latents
        orders, times = self.noise.wiring.orders, window.length * np.append(_EARLIER, 0)
        active, states = window.active(orders), latents.states
        if not active.any():
            return Precision(np.zeros((active.size, active.size)), shares, self.amplitude[states, :0])
        rows, points = self._paths(window, times)
        fullest = window.nodes[[window.nodes.sum(1).argmax()]]
        best = [window.derivatives(time, orders + 1, fullest)[0] for time in times]
        truth = [self._true_outputs(fit, rows, now) for fit, now in zip(best, points)]
        smooth = weights @ (self._observe @ rows[:, : latents.size]).swapaxes(0, 1) - truth
        white = weights @ per_channel(latents.sensor, np.eye(len(rows))).reshape(len(active), len(rows), -1)
        whiten = _inverse(_over_interval(np.concatenate([smooth, white], axis=3)), active)
        wobble = narrow(np.tensordot(best[2][0], rows[:, states], 1) - points[2, states])
        return Precision(np.sqrt(shares)[:, None] * whiten, shares, wobble)


class MeasuredError:
    """For any other model: the interpolation error is the next term of Newton's series, sized from the data."""

    def __init__(self, noise: SensorNoise, presentations: Presentations, observed: np.ndarray) -> None:
        self.noise, self.shown = noise, presentations
        self._around = presentations.around(np.nan_to_num(observed), 0.0)
        self._variance = np.zeros(observed.shape[1])

    def __call__(self, presentation: int) -> Precision:
        window = self.shown.windows[self.shown.kinds[presentation]]
        samples, weights, shares = self.noise.of(window)
        orders, counts = self.noise.wiring.orders, window.nodes.sum(1)
        active, sized = window.active(orders), (window.spare.sum(1) > counts) & (counts > 1)
        active &= sized[:, None] | (np.arange(orders) < np.maximum(counts - 2, 1)[:, None])
        errors = np.zeros((*weights.shape[:3], len(counts)))
        highest = window.derivatives(0.0, counts.max() + 1, window.spare)
        for channel in np.flatnonzero(sized):
            count, nodes = counts[channel], window.times[window.nodes[channel]]
            difference = highest[channel, count] / math.factorial(count)
            square = (difference @ self._around[self.shown.rows[presentation], :, channel]) ** 2
            self._variance[channel] += (1 - _RECALL) * (square - self._variance[channel])
            excess = max(square, self._variance[channel]) - ((difference @ samples[channel]) ** 2).sum()
            shape = _newton_term(tuple(nodes), window.length, orders)
            errors[:, channel, :, channel] = math.sqrt(max(excess, 0)) * shape
        whiten = _inverse(_over_interval(np.concatenate([weights @ samples, errors], axis=3)), active)
        return Precision(np.sqrt(shares)[:, None] * whiten, shares, errors[2, :, 0])


@lru_cache(256)
def _newton_term(nodes: tuple[float, ...], length: float, orders: int) -> np.ndarray:
    """(point, order): the derivatives of the monic polynomial that is zero at the nodes."""
    term = np.polynomial.Polynomial.fromroots(nodes)
    return np.column_stack([term.deriv(k)(length * np.append(_EARLIER, 0)) for k in range(orders)])
