"""One sample of the particle filter."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from pcsim.data.trial import Trial
from pcsim.discretisation.latents import Clock
from pcsim.model.model import Model
from pcsim.model.noise import Held
from pcsim.reference.particles.cells import Cloud, cloud_of, jitter_cell
from pcsim.reference.particles.sensors import SampleLikelihood, Sensors
from pcsim.reference.particles.space import Space
from pcsim.reference.particles.tempering import Swarm, Travel, normals, picks, resample, temper, widened
from pcsim.reference.particles.transition import ParticleSegment, ParticleTransition, tape_operations

# Each independent run scales its jitter by one of these, so that any bias from it shows as disagreement.
JITTERS = (0.5, 0.7, 1.0, 1.4)
_PROBES = 40  # particles that try out the noise's grid for all the rest; few, since each try follows them thrice
_MOST_OPERATIONS = 1e9  # at effort 1, for one run's tempering of one sample, so that no sample stalls the trial
_MOST_LOST = 0.9  # of the particles, past which the model itself has diverged or left its domain


class ParticleRun(NamedTuple):
    """One run at a sample.

    Attributes:
        departures: where each of the cloud's points was at the sample before.
        evidence: the log probability of the sample, given the earlier ones.
        lost: the share of the particles that diverged or left the equations' domain on the way.
        learnt: as in `SampleLikelihood`, and the same in every run.
    """

    cloud: Cloud
    departures: np.ndarray
    evidence: float
    lost: float
    learnt: np.ndarray


class Regime:
    """A model's parts. Interventions change its noises from some rows on."""

    def __init__(self, model: Model, tick: float, effort: float) -> None:
        self.space = Space(model, tick, finest=effort > 1)
        self.sensors, self.transition = Sensors(self.space), ParticleTransition(self.space, effort)


class ParticleFilter:
    """`later` is as for `exact_posterior`.

    Attributes:
        operations: the arithmetic done so far, roughly. It stands for time, but is the same on every machine.
        operations_each: what a particle takes at a sample, but for its flow and shocks.
        usual_operations: what each particle of a run has lately cost a sample, over all runs and moves.
        shocks: how many standard normals a particle last took.
    """

    def __init__(
        self, model: Model, trial: Trial, later: Mapping[int, Model], effort: float, random: np.random.Generator
    ) -> None:
        self.trial, self.clock, self.random, self.effort = trial, Clock(trial.time), random, effort
        regimes = {each: Regime(each, self.clock.tick, effort) for each in {model, *later.values()}}
        self.under = np.full(len(trial), regimes[model])
        for row in sorted(later):
            self.under[row:] = regimes[later[row]]
        self.space = space = regimes[model].space
        self.drives, self._starts, self._ends = space.latents.drives(trial)
        self._redrawn = np.array(
            [k for s in space.drawn if isinstance(s.form, Held) for k in range(s.span.start, s.span.stop)], int
        )
        self._redrawn = self._redrawn[self._redrawn < space.carried]
        mean, root, _ = space.latents.given_start()
        self._start_mean, self._start_sd = np.zeros((space.carried, 1)), np.ones((space.carried, 1))
        self._start_mean[: space.states, 0] = mean[space.latents.states]
        self._start_sd[: space.states, 0] = root.diagonal()[space.latents.states]
        self._start_sd[regimes[model].sensors.rows] = 0
        self.operations_each = 40 + tape_operations(space.observe.tape) + space.size * (8 + space.size / 8)
        self.usual_operations, self.shocks, self._weighing = 0.0, 1, 0.0
        self._transitions = [regime.transition for regime in regimes.values()]

    @property
    def operations(self) -> float:
        return self._weighing + sum(transition.operations for transition in self._transitions)

    def advance(self, before: Sequence[ParticleRun], row: int, count: int) -> list[ParticleRun]:
        """The runs at `row`, with `count` particles in each. There are none `before` the first."""
        regime, space = self.under[row], self.space
        before = () if space.memoryless else before
        duration = self.clock.lengths[row] * self.clock.tick
        learnt = before[0].learnt if before else np.zeros((len(regime.sensors.rows),) * 2)
        sample = SampleLikelihood(regime.sensors, learnt, duration, self.trial.observed[row], self.drives[row])
        earlier = self.operations
        if before:
            segments = self._plan(before[row % len(JITTERS)].cloud, row, duration)
            runs = [self._onward(run.cloud, segments, sample, row, count, j) for run, j in zip(before, JITTERS)]
        else:
            runs = [self._first(sample, row, count) for _ in JITTERS]
        self.usual_operations += max(0.2, 1 / (row + 1)) * ((self.operations - earlier) / count - self.usual_operations)
        return runs

    def _plan(self, cloud: Cloud, row: int, duration: float) -> list[ParticleSegment]:
        space, probes = self.space, cloud.points[:, picks(cloud.counts, _PROBES, self.random)]
        probes[space.fresh] = self.random.standard_normal((space.size - space.carried, _PROBES))
        shares = np.add.reduceat(cloud.counts, cloud.edges[:-1]) / cloud.counts.sum()
        spread = np.sqrt(shares @ (cloud.roots[:, : space.states] ** 2).sum(2))
        return self.under[row].transition.plan(
            probes, spread, self._starts[row], self._ends[row], duration, self.random
        )

    def _first(self, sample: SampleLikelihood, row: int, count: int) -> ParticleRun:
        space = self.space

        def travel(parents: np.ndarray, shocks: np.ndarray) -> Swarm:
            points = np.zeros((space.size, count))
            points[: space.carried] = self._start_mean + self._start_sd * shocks[: space.carried]
            return Swarm(parents, shocks, points[:0], points, self._weigh(sample, points, shocks))

        return self._condition(travel, np.zeros(count, int), space.carried, np.zeros((0, 1)), row, sample)

    def _onward(
        self, cloud: Cloud, segments: list[ParticleSegment], sample: SampleLikelihood, row: int, count: int,
        jitter: float,
    ) -> ParticleRun:  # fmt: skip
        space, transition = self.space, self.under[row].transition
        # The jitter keeps each cell's mean and covariance, and vanishes as the particles multiply.
        # It only refills what resampling thins out, so a forecast has none.
        widths = np.minimum(jitter * np.diff(cloud.edges) ** (-1 / (space.dimension + 2)), 0.9) * bool(len(sample.seen))

        def depart(parents: np.ndarray, shocks: np.ndarray) -> np.ndarray:
            points = cloud.points.take(parents, 1)
            points[space.fresh] = shocks[space.fresh]
            for cell, (first, last) in enumerate(pairwise(np.searchsorted(parents, cloud.edges).tolist())):
                offsets = cloud.roots[cell] @ shocks[: space.carried, first:last]
                jitter_cell(points, first, offsets, cloud.means[cell], widths[cell])
            return points

        *lead, last = segments
        parents, departing = picks(cloud.counts, count, self.random), space.size
        origins = cloud.points[: space.key]
        if lead:  # across a long gap only the last segment's noise is moved
            departed = depart(parents, normals(self.random, space.size, count))
            reached = departed.copy()
            for segment in lead:
                transition.move(segment, reached, normals(self.random, segment.draws, count))
            parents, departing, origins = np.arange(count), 0, np.nan_to_num(reached[: space.key])

        def travel(parents: np.ndarray, shocks: np.ndarray) -> Swarm:
            departures = departed.take(parents, 1) if lead else depart(parents, shocks)
            points, arriving = reached.take(parents, 1) if lead else departures.copy(), departing + last.draws
            transition.move(last, points, shocks[departing:arriving])
            points[self._redrawn] = shocks[arriving : arriving + len(self._redrawn)]
            return Swarm(parents, shocks, departures, points, self._weigh(sample, points, shocks))

        return self._condition(travel, parents, departing + last.draws + len(self._redrawn), origins, row, sample)

    def _weigh(self, sample: SampleLikelihood, points: np.ndarray, shocks: np.ndarray) -> np.ndarray:
        self.shocks = max(len(shocks), 1)
        self._weighing += (self.operations_each + 10 * len(shocks)) * points.shape[1]
        return sample.weigh(points, shocks[len(shocks) - sample.draws :])

    def _condition(
        self, travel: Travel, parents: np.ndarray, shocks: int, origins: np.ndarray, row: int,
        sample: SampleLikelihood,
    ) -> ParticleRun:  # fmt: skip
        space, count = self.space, len(parents)
        spent, shocks = self.operations, shocks + sample.draws
        swarm = travel(parents, normals(self.random, shocks, count))
        journeys = self.effort * _MOST_OPERATIONS / (self.operations - spent)
        lost = float(np.isinf(swarm.likelihood).mean())
        if lost > _MOST_LOST:
            point, own = swarm.arrivals[:, swarm.likelihood.argmin()], self.under[row]
            if np.isnan(point[: space.states]).any():
                raise space.failure(space.dynamics.flow, own.transition.fault)
            raise space.failure(space.observe.function, own.space.arguments(own.space.observe, point, sample.drive))
        swarm, weights, evidence = temper(swarm, travel, origins, journeys, self.random)
        if sample.unexplained(swarm.likelihood.max()):
            wide = widened(travel)
            tried = wide(parents, normals(self.random, shocks, count))
            if np.isfinite(tried.likelihood).any():
                again = temper(tried, wide, origins, journeys, self.random)
                swarm, weights, evidence = again if again[2] > evidence + 1 else (swarm, weights, evidence)
        counts = resample(weights, count, self.random.random())
        kept = np.flatnonzero(counts)
        points = swarm.arrivals.take(kept, 1)
        if space.size > space.carried:
            points[space.fresh] = normals(self.random, space.size - space.carried, len(kept))
        shape = (0, 0) if space.memoryless else (space.key, space.carried)
        cloud = cloud_of(points, counts[kept], *shape)
        return ParticleRun(cloud, swarm.departures.take(kept[cloud.tree.order], 1), evidence, lost, sample.learnt)
