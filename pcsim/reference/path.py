"""A stretch of a trial as a shooting problem, whose unknowns are the noises and each sample's states."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from pcsim.data.trial import Trial
from pcsim.discretisation.latents import Clock, Latents
from pcsim.discretisation.routes import Interval, Route
from pcsim.discretisation.varying import VaryingSystem
from pcsim.model.model import Model
from pcsim.reference.curvature import Curvature


@dataclass
class Leg:
    """A sample and the interval that leads to it.

    Attributes:
        heads: (noise channel, noise latent), the noises' values at the sample.
        rate: the flow's fastest rate when the `route` was chosen.
    """

    row: int
    route: Route
    heads: np.ndarray
    rate: float


class Problem:
    """What every stretch of one trial shares. `later` is as for `exact_posterior`.

    Attributes:
        under: by row, the problem whose noises hold there.
        sharpness: (sample, output), this model's sensor noise over that row's. Errors are scaled by it.
    """

    def __init__(self, model: Model, trial: Trial, tolerance: float, later: Mapping[int, Model] | None = None) -> None:
        self.trial, self.dynamics, self.clock = trial, model.dynamics, Clock(trial.time)
        self.latents = Latents(model, self.clock.tick, order=None)
        self.system = VaryingSystem(self.latents, tolerance)
        self.drives, self._starts, self._ends = self.latents.drives(trial)
        self.first = self.latents.states.start  # how many latents realise the noises
        self.states = self.latents.size - self.first
        self.varied = self.dynamics.parts["noises"].stop
        self._heads = lru_cache(64)(lambda ticks: self.latents.arguments(ticks)[self.states :, : self.first].copy())
        later, sensor = later or {}, self.latents.observation.root.diagonal()
        others = {other: Problem(other, trial, tolerance) for other in set(later.values())}
        self.under, self.sharpness = np.full(len(trial), self), np.ones(trial.observed.shape)
        for row, end in pairwise([*sorted(later), len(trial)]):
            self.under[row:end] = other = others[later[row]]
            self.sharpness[row:end] = sensor / other.latents.observation.root.diagonal()

    @cached_property
    def curvature(self) -> Curvature:
        return Curvature(self.dynamics.observe, self.varied)

    def points(self, values: np.ndarray, rows: slice | np.ndarray) -> np.ndarray:
        """The arguments of the model's functions at these `rows`, whose [states, noises] are `values`."""
        return np.hstack([values, self.drives[rows], np.tile(self.system.weights, (len(values), 1))])

    def reported(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The reported values (point, channel), and their slopes in [states, noises]."""
        values, slopes = self.dynamics.readout.linearise(points)
        for k in np.flatnonzero(~np.isfinite(values.sum(1) + slopes.sum((1, 2))))[:1]:
            raise self.system.failure(self.dynamics.readout, points[k])
        return values, slopes[..., : self.varied]

    def interval(self, row: int) -> Interval:
        length = self.clock.lengths[row]
        return Interval(self.clock.ticks[row] - length, length, self._starts[row], self._ends[row])

    def leg(self, row: int, latent: np.ndarray, at_least: int = 0) -> tuple[Leg, np.ndarray]:
        """The leg to `row`, with enough steps to follow the flow from `latent`, and where that leads."""
        if self.under[row] is not self:
            return self.under[row].leg(row, latent, at_least)
        route, passage, end = self.system.route(latent, self.interval(row), at_least)
        return Leg(row, route, self._heads(self.clock.ticks[row]), passage.rate), end


class Stretch:
    """Consecutive legs, with a Gaussian belief (`mean`, `root`) about the latents before the first.

    Its shocks are one vector of standard normals: that belief's, each leg's draws, then the sensors' noise.
    """

    def __init__(self, problem: Problem, mean: np.ndarray, root: np.ndarray, legs: list[Leg]) -> None:
        self.problem, self.mean, self.root, self.legs = problem, mean, root, legs
        ends = np.cumsum([len(mean)] + [leg.route.draws for leg in legs]).tolist()
        self.draws = [slice(*pair) for pair in zip(ends, ends[1:])]
        self.rows = slice(legs[0].row, legs[-1].row + 1)
        self.sharpness = problem.sharpness[self.rows]
        self.observed = problem.trial.observed[self.rows] * self.sharpness
        self.seen = ~np.isnan(self.observed)
        self.sensed = slice(ends[-1], ends[-1] + self.observed.size)

    def noises(self, shocks: np.ndarray) -> "Noises":
        start = self.mean + self.root @ shocks[: len(self.mean)]
        latent, given, latents = start[: self.problem.first], [], []
        values = np.empty((len(self.legs), self.problem.latents.noise_channels))
        for k, (leg, draws) in enumerate(zip(self.legs, self.draws)):
            given.append(np.concatenate([latent, shocks[draws]]))
            latents.append(latent := leg.route.after @ given[-1])
            values[k] = leg.heads @ latent
        return Noises(start[self.problem.first :], given, latents, values)

    @cached_property
    def quiet(self) -> "Noises":
        return self.noises(np.zeros(self.sensed.stop))

    def in_latents(self, k: int, slope: np.ndarray) -> np.ndarray:
        """Slopes in [states, noises] at sample `k`, as slopes in the latents."""
        states = self.problem.states
        return np.concatenate([slope[:, states:] @ self.legs[k].heads, slope[:, :states]], axis=1)


class Noises(NamedTuple):
    """What a stretch's shocks imply: the states before it, then three things for each leg.

    They are [noise latents, draws] before it, the noise latents after it, and the noises' values there.
    """

    start: np.ndarray
    given: list[np.ndarray]
    latents: list[np.ndarray]
    values: np.ndarray


class Path:
    """A guess at a stretch's shocks and states (sample, state), and how far it is from obeying the model.

    Attributes:
        defects: (sample, state), where the flow leads less where the path is.
        misses: (sample, output), the data less the outputs with all their noise; 0 where missing.
        slopes: (sample, output, [states, noises]), of the outputs.
    """

    def __init__(self, stretch: Stretch, shocks: np.ndarray, states: np.ndarray | None = None) -> None:
        """With no `states`, the path is closed: states follow the flow, and sensors take what is left."""
        self.stretch, self.shocks, self.noises = stretch, shocks, stretch.noises(shocks)
        problem, ends, self.before, self._passages = stretch.problem, [], [self.noises.start], []
        for k, (leg, given) in enumerate(zip(stretch.legs, self.noises.given)):
            self._passages.append(leg.route.follow(given, self.before[k]))
            ends.append(self._passages[k].state)
            self.before.append(ends[k] if states is None else states[k])
        self.states = np.array(ends) if states is None else states
        self.defects = np.array(ends) - self.states
        self.points = problem.points(np.hstack([self.states, self.noises.values]), stretch.rows)
        values, slopes = problem.dynamics.observe.linearise(self.points)
        values, slopes = values * stretch.sharpness, slopes * stretch.sharpness[..., None]
        observation = problem.latents.observation
        if states is None:  # the least sensor shocks that make these errors
            least = observation.score(stretch.observed, values) @ observation.root
            self.shocks = np.append(shocks[: stretch.sensed.start], least)
        self.sensed = self.shocks[stretch.sensed].reshape(values.shape) @ observation.root.T
        self.misses = np.where(stretch.seen, stretch.observed - values - self.sensed, 0.0)
        self.slopes = np.where(stretch.seen[..., None], slopes[..., : problem.varied], 0.0)
        self.finite = bool(np.isfinite(self.defects.sum() + self.misses.sum() + self.slopes.sum()))

    @property
    def action(self) -> float:
        """Half the summed squares of the shocks, in nats."""
        return 0.5 * float(self.shocks @ self.shocks) if self.finite else np.inf

    @property
    def rates(self) -> list[float]:
        return [passage.rate for passage in self._passages]

    @cached_property
    def leans(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """How each leg's last states (columns) lean on its first, and on [noise latents, draws] (rows)."""
        return [leg.route.slopes(passage)[:2] for leg, passage in zip(self.stretch.legs, self._passages)]

    def step_matrices(self, k: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Leg `k` linearised in the latents: its transition, its noise's root and the outputs' slope."""
        return *self.stretch.legs[k].route.transition(*self.leans[k]), self.stretch.in_latents(k, self.slopes[k])

    def push_on(self, k: int, change: np.ndarray, draws: np.ndarray) -> np.ndarray:
        """The change in the latents after leg `k`, from changes in those before it and in its draws."""
        first, (on_state, on_given) = self.stretch.problem.first, self.leans[k]
        given = np.concatenate([change[:first], draws])
        return np.concatenate([self.stretch.legs[k].route.after @ given, change[first:] @ on_state + given @ on_given])

    def pull_back(self, k: int, gradient: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Gradients (latent, ...) in the latents after leg `k`, in those before it and in its draws."""
        first, (on_state, on_given) = self.stretch.problem.first, self.leans[k]
        given = self.stretch.legs[k].route.after_back @ gradient[:first] + on_given @ gradient[first:]
        return np.concatenate([given[:first], on_state @ gradient[first:]]), given[first:]

    def toward(self, noises: Noises) -> tuple[np.ndarray, np.ndarray]:
        """The defects and misses, to first order, if the same states had other noises and silent sensors."""
        defects = self.defects + [
            (new - old) @ on_given for new, old, (_, on_given) in zip(noises.given, self.noises.given, self.leans)
        ]
        defects[0] += (noises.start - self.noises.start) @ self.leans[0][0]
        on_noises = self.slopes[..., self.stretch.problem.states :]
        change = np.einsum("kon,kn->ko", on_noises, noises.values - self.noises.values)
        return defects, (self.misses + self.sensed - change) * self.stretch.seen
