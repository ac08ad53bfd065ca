"""A linear model's interpolation error, worked out exactly from the model."""

import math
from functools import lru_cache

import numpy as np

from pcsim._kernels import narrow
from pcsim.discretisation.exponential import discretise
from pcsim.discretisation.invariant import InvariantSystem
from pcsim.discretisation.latents import per_channel
from pcsim.schemes.generalised.precision import HALFWAY, POINTS, Precision, SensorNoise, weighted
from pcsim.schemes.generalised.windows import Window
from pcsim.schemes.generalised.wiring import Jacobians

_HORIZON = 32.0  # ticks over which the states' amplitude is judged


class ModelledError:
    """The covariance of what the senses carry, less what the circuit would predict if every unit were right.

    The world is the model's latents, then the integral of each noise that is estimated through it.
    """

    def __init__(self, noise: SensorNoise, system: InvariantSystem, start: tuple, slopes: Jacobians) -> None:
        self.noise, self.latents = noise, system.latents
        wiring, latents, tick = noise.wiring, system.latents, noise.wiring.tick
        summed = [n for n in wiring.noises.values() if n.form == "integral"]
        size = latents.size + sum(len(n.channels) for n in summed)
        world, arguments = np.eye(latents.size, size), latents.arguments()
        chains = latents.noise_flow()[1]
        self._drift = world.T @ system.drift @ world * tick
        self._diffusion = world.T @ np.hstack([chains, system.white]) * math.sqrt(tick)
        self._observe, self._states = system.observe.latent @ arguments @ world, world[latents.states]

        # The right prediction is `_now` of the world, plus `_fitted[k]` of its interpolant's k-th derivative.
        self._now = slopes.outputs[:, wiring.heads] @ self._states
        self._fitted = np.zeros((wiring.orders + 1, *self._now.shape))
        on_noises, unit, integral = slopes.outputs[:, ~wiring.heads], 0, latents.size
        for name, hidden in wiring.noises.items():
            channels = wiring.model.dynamics.noises[name].start + hidden.channels
            value = arguments[len(self._states) + channels] @ world * tick ** (hidden.variable.role == "state")
            if hidden.form == "integral":
                sums = np.s_[integral : (integral := integral + len(channels))]
                self._drift[sums], value = value, np.eye(size)[sums]
                self._diffusion[sums, chains.shape[1] :] = latents.white[channels] * math.sqrt(tick)
            mine = on_noises[:, unit : (unit := unit + len(channels) * hidden.orders)]
            for k in range(hidden.orders):
                effect = mine[:, k :: hidden.orders] @ value
                if hidden.form == "own":
                    self._now, value = self._now + effect, value @ self._drift
                else:
                    self._fitted[k + (hidden.form == "integral")] += effect

        growth = system.rates.real.max(initial=0) * tick
        move = system.transition(0.0, min(_HORIZON, 2 / growth) if growth > 0 else _HORIZON)
        self._amplitude = world.T @ np.column_stack([move.matrix @ start[1], move.matrix @ start[0], move.noise])
        self._step = lru_cache(32)(lambda gap: discretise(self._drift, self._diffusion, np.zeros((size, 0)), gap)[:2])

    def __call__(self, window: Window) -> Precision:
        (_, weights, shares), orders = self.noise.of(window), self.noise.wiring.orders
        active, used = window.active(orders), window.nodes.any(0)
        if not active.any():
            return Precision(np.zeros((active.size, active.size)), shares, self._states[:, :0])
        fullest, points = window.nodes[[window.nodes.sum(1).argmax()]], window.length * POINTS
        fits = np.array([window.derivatives(time, orders + 1, fullest)[0] for time in points])

        def at_row(row: int) -> np.ndarray:
            sensed = weights[..., row, None] * self._observe[:, None]
            errors = sensed.reshape(len(points), *self._now.shape) - np.tensordot(fits[..., row], self._fitted, 1)
            return np.vstack([*errors, fits[HALFWAY, 0, row] * self._states])

        def at_point(point: int) -> np.ndarray:
            return -np.vstack(
                [*(self._now * (k == point) for k in range(len(points))), self._states * (point == HALFWAY)]
            )

        terms = [(window.times[row], at_row(row)) for row in np.flatnonzero(used)]
        root = self._root([*terms, *zip(points, map(at_point, range(len(points))))], window.times)
        smooth, strayed = np.split(root, [len(points) * active.size])
        white = per_channel(self.latents.observation.root, np.eye(used.size)).reshape(len(active), used.size, -1)
        errors = np.concatenate([smooth.reshape(len(points), *active.shape, -1), weights @ white], axis=3)
        return Precision(weighted(errors, active, shares), shares, narrow(strayed) * (fullest.sum() > 1))

    def _root(self, terms: list[tuple[float, np.ndarray]], samples: np.ndarray) -> np.ndarray:
        """A root of the covariance of a sum of terms (time, matrix times the world then), latest first."""
        totals: dict[float, np.ndarray] = {}
        for time, matrix in terms:
            totals[round(time, 9)] = totals.get(round(time, 9), 0) + matrix
        times = np.union1d(list(totals), samples[(samples > min(totals)) & (samples < max(totals))])
        lean, parts, held = np.zeros_like(terms[0][1]), [], self.latents.held
        for time, earlier in zip(times[:0:-1], times[-2::-1]):
            lean = lean + totals.get(time, 0)
            if time in samples:  # white causes are drawn afresh
                parts.append(lean[:, held])
                lean[:, held] = 0
            transition, noise = self._step(round(time - earlier, 9))
            parts.append(lean @ noise)
            lean = lean @ transition
        return np.hstack([*parts, (lean + totals[times[0]]) @ self._amplitude])
