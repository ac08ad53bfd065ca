"""The rule that changes a running circuit's weights and noise precisions."""

import math
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np

from pcsim.circuit.rules import Changes, Reader, Rule, joined
from pcsim.data.trial import Trial
from pcsim.discretisation.latents import Clock, Latents
from pcsim.errors import NumericalError
from pcsim.gaussian.extended import FilterOptions
from pcsim.learning.activity import Activity, Loop, activity_ports, as_activity
from pcsim.learning.evidence import Evidence
from pcsim.learning.synapses import Synapses
from pcsim.schemes.sampled.gains import Gains
from pcsim.schemes.sampled.schedule import Schedule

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
        options: how the circuit treats a curved flow and outputs.
    """

    strain = 0.5

    def __init__(
        self,
        evidence: Evidence,
        traces: Eligibility,
        order: int,
        options: FilterOptions,
        share: float,
        least: int,
        youth: int,
        age: float,
    ) -> None:
        self.evidence, self.traces, self.order, self.options = evidence, traces, order, options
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
class History:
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


class Plasticity(Rule):
    """Comes before `gains` in one trial. It reads the units as each hold ends, and now and then changes the weights."""

    block: Schedule

    def __init__(self, learner: Learner, gains: Gains, synapses: Synapses, trial: Trial) -> None:
        self.learner, self.gains, self.synapses, self._ports = learner, gains, synapses, activity_ports(gains.wiring)
        self._clock, self._drives = Clock(trial.time), gains.latents.drives(trial)[0]
        self.history = History(np.full(trial.observed.shape, np.nan), [learner.evidence.vector])
        self._readings: list[np.ndarray] = []
        self._scored: list[np.ndarray] = []
        self._first, self._before = 0, gains.wiring.start[0]  # in the units' basis; their noises start at 0
        self._open = self._changed = False
        learner.traces.begin(trial, self._clock, gains.latents)

    def __call__(self, presentation: int, step: int, read: Reader) -> Changes:
        if not self.block.departs[presentation]:
            return {}
        self.end(read)
        gains, changed, self._open, self._changed = self.gains, self._changed, True, False
        if not changed:
            return {}
        gains.end(read)
        if self._doubt is not None:
            gains.tracker.widen(self._doubt)
        gains.retune(self.learner.latents(gains.latents.tick))
        return self.synapses.weights(gains.latents, gains.basis)

    def end(self, read: Reader) -> None:
        """Take in a hold that has just ended, and learn if enough are pooled."""
        if not self._open:
            return
        gains, history, self._open = self.gains, self.history, False
        self._readings.append(joined(read, self._ports))
        self._scored.append(gains.tracker.latest.scored)
        history.surprise += gains.tracker.latest.constant
        stop = self._first + len(self._readings)
        if len(self._readings) < self.learner.pool and stop < len(history.errors):
            return
        units = as_activity(gains.wiring, self._first, np.array(self._readings), self._before)
        activity, scored = units.as_latents(gains.basis), np.array(self._scored)
        history.errors[activity.rows] = np.where(scored > 0, activity.errors, np.nan)
        ticks = self._clock.lengths[activity.rows].sum() + (not self._first)
        loop = Loop(gains.move.matrix, gains.held, gains.slope, gains.tracker.prior[0])
        self._doubt = self.learner.learn(activity, scored, gains.latents, loop, ticks, self._drives[stop - 1])
        history.surprise += 0.5 * np.nansum(history.errors[activity.rows] ** 2)
        history.vectors.append(self.learner.evidence.vector)
        history.changed.append(stop - 1)
        self._first, self._before, self._readings, self._scored, self._changed = stop, units.after[-1], [], [], True
