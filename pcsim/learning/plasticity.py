"""The rule that changes a running circuit's weights and noise precisions."""

import math
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np

from pcsim.circuit.network import Changes, Reader
from pcsim.data.trial import Trial
from pcsim.discretisation.latents import Clock, Latents
from pcsim.errors import NumericalError
from pcsim.gaussian.extended import FilterOptions
from pcsim.learning.activity import Activity, Ports, as_activity
from pcsim.learning.evidence import Evidence
from pcsim.learning.gains import BlockGains, PlasticPathGains
from pcsim.learning.synapses import Synapses
from pcsim.schemes.sampled.gains import Loop

_LONGEST_POOL = 256  # samples


class Eligibility(Protocol):
    def begin(self, trial: Trial, clock: Clock, latents: Latents) -> None: ...

    def follow(self, change: np.ndarray) -> np.ndarray | None: ...

    def gather(
        self, activity: Activity, scored: np.ndarray, vector: np.ndarray, latents: Latents, loop: Loop
    ) -> tuple[np.ndarray, list[np.ndarray]]: ...


class Learner:
    """What lasts from trial to trial. Each change of weights pools a `share` of the samples remembered.

    Evidence gathered far from the answer misleads, so for the first `youth` samples it fades quickly.

    Attributes:
        age: how many samples have been heard; `remembered` discounts them by the model's memory.
        strain: the most that one change may add to any rate of the states, per usual interval.
        manner: how the circuit treats a curved flow and outputs.
    """

    strain = 0.5

    def __init__(
        self,
        evidence: Evidence,
        traces: Eligibility,
        order: int,
        manner: FilterOptions,
        share: float,
        least: int,
        youth: int,
        age: float,
    ) -> None:
        self.evidence, self.traces, self.order, self.manner = evidence, traces, order, manner
        self.share, self.least, self.youth = share, least, youth
        self.age, self.remembered = age, 0.0 if evidence.unknowns.model.memory else age

    @property
    def pool(self) -> int:
        return min(max(self.least, int(self.share * self.remembered)), _LONGEST_POOL)

    def latents(self, tick: float) -> Latents:
        return Latents(self.evidence.unknowns.at(self.evidence.vector), tick, self.order)

    def learn(
        self, activity: Activity, scored: np.ndarray, latents: Latents, loop: Loop, ticks: float, drive: np.ndarray
    ) -> np.ndarray | None:
        """One change of weights from samples that took `ticks`; [inputs, time] was `drive` at the last.

        Returns a root of any covariance that the change adds to the latents.
        """
        evidence, memory, count = self.evidence, latents.model.memory, len(scored)
        slope, curvatures = self.traces.gather(activity, scored, evidence.vector, latents, loop)
        if not np.isfinite(slope).all():
            name = evidence.unknowns.names[np.argmin(np.isfinite(slope))]
            raise NumericalError(
                f'at time {drive[-1]:g}, the eligibility trace of "{name}" diverged. '
                "Check its init and prior, and the equations that use it."
            )
        span = memory / latents.tick if memory else math.inf
        lasting = math.exp(-ticks / span)
        heard = int(scored.any(1).sum())
        young = min(self.age + heard, self.youth)
        evidence.fade(lasting * (((self.age + 1) / (young + 1)) ** 2 if young > self.age else 1))
        evidence.add(slope if latents.size else evidence.excused(slope, curvatures, scored.sum()), curvatures)
        self.age, self.remembered = self.age + heard, lasting * self.remembered + count
        point = np.concatenate([latents.arguments() @ activity.after[-1], drive])
        return self.traces.follow(evidence.step(lambda vector: self._is_gentle(vector, latents, point), latents.tick))

    def _is_gentle(self, vector: np.ndarray, latents: Latents, point: np.ndarray) -> bool:
        """Whether the equations hold at `vector`, with rates and noise correlations near the present."""
        old, new = latents.model, self.evidence.unknowns.at(vector)
        for before, after in zip(old.variables.values(), new.variables.values()):
            if before.lateral and after.lateral:
                mixing = before.mixing / np.where(before.noise > 0, before.noise, 1)[:, None]
                shift = mixing.T @ (after.lateral.value - before.lateral.value) @ mixing
                if np.abs(np.linalg.eigvalsh(shift)).max() > 0.5:
                    return False
        dynamics, points = old.dynamics, np.array([np.append(point, model.weights) for model in (old, new)])
        (rates, slopes), outputs = dynamics.flow.linearise(points), dynamics.observe(points[1])
        if not math.isfinite(rates.sum() + slopes.sum() + outputs.sum()):
            return False
        change = (slopes[1] - slopes[0])[:, dynamics.parts["states"]] * latents.tick
        return not change.any() or np.abs(np.linalg.eigvals(change)).max() <= self.strain


@dataclass
class Record:
    """One trial's learning.

    Attributes:
        errors: (sample, output channel), the whitened innovations; NaN where none was scored.
        vectors: the first one, and that after each of the rows `changed`.
        surprise: of the samples, each under the weights at its time, in nats.
    """

    errors: np.ndarray
    vectors: list[np.ndarray]
    changed: list[int] = field(default_factory=list)
    surprise: float = 0.0


class Plasticity:
    """A circuit's rule for one trial: it reads `ports` as each hold ends, learns, and then sets the gains."""

    def __init__(
        self, learner: Learner, gains: BlockGains | PlasticPathGains, synapses: Synapses, ports: Ports, trial: Trial
    ) -> None:
        self.learner, self.gains, self.synapses, self.ports = learner, gains, synapses, ports
        self.steps, self._drives = gains.steps, gains.latents.drives(trial)[0]
        self.record = Record(np.full(trial.observed.shape, np.nan), [learner.evidence.vector])
        self._readings: list[np.ndarray] = []
        self._scored: list[np.ndarray] = []
        self._first, self._before = 0, gains.belief.mean  # in the units' basis; their noises start at 0
        learner.traces.begin(trial, gains.clock, gains.latents)

    def idle_until(self, sample: int) -> int:
        return sample

    def next_step(self, step: int) -> int:
        """It learns only as a sample begins, so within one it is as idle as its gains."""
        return self.gains.next_step(step) if isinstance(self.gains, PlasticPathGains) else step + 1

    def __call__(self, sample: int, step: int, read: Reader) -> Changes:
        if step or not sample or not self.gains.schedule.departs[sample]:
            return self.gains(sample, step, read)
        if not self.hear(np.concatenate([read(port) for port in self.ports.all])):
            return self.gains(sample, step, read)
        if self._doubt is not None and isinstance(self.gains, PlasticPathGains):
            self.gains.widen(read, self._doubt)
        self.gains.retune(self.learner.latents(self.gains.latents.tick))
        return {**self.synapses.weights(self.gains.latents, self.gains.basis), **self.gains(sample, step, read)}

    def hear(self, reading: np.ndarray) -> bool:
        """Take in `ports.all` at the end of a hold. True if the weights then changed."""
        gains, record = self.gains, self.record
        self._readings.append(reading)
        self._scored.append(gains.latest.scored)
        record.surprise += gains.latest.constant
        stop = self._first + len(self._readings)
        if len(self._readings) < self.learner.pool and stop < len(record.errors):
            return False
        units = as_activity(self._first, np.array(self._readings), self._before)
        activity = units.as_latents(gains.basis)
        scored, lengths = np.array(self._scored), gains.clock.lengths[activity.rows]
        record.errors[activity.rows] = np.where(scored > 0, activity.errors, np.nan)
        ticks = lengths.sum() + (not self._first)
        self._doubt = self.learner.learn(activity, scored, gains.latents, gains.loop, ticks, self._drives[stop - 1])
        record.surprise += 0.5 * np.nansum(record.errors[activity.rows] ** 2)
        record.vectors.append(self.learner.evidence.vector)
        record.changed.append(stop - 1)
        self._first, self._before, self._readings, self._scored = stop, units.after[-1], [], []
        return True
