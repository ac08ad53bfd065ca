"""The rule that changes a running circuit's weights and noise precisions."""

import math
from dataclasses import dataclass, field

import numpy as np

from pcsim import policy
from pcsim.circuit.rules import Changes, Reader, Rule, joined
from pcsim.data.trial import Trial
from pcsim.discretisation.latents import Clock, Latents
from pcsim.errors import NumericalError
from pcsim.gaussian.extended import FilterOptions
from pcsim.learning.activity import Activity, activity_ports, as_activity
from pcsim.learning.evidence import Evidence
from pcsim.learning.local_traces import LocalTraces
from pcsim.learning.review import Reviewer
from pcsim.learning.synapses import Synapses
from pcsim.learning.twin_traces import TwinTraces
from pcsim.model.model import Model
from pcsim.model.unknowns import Unknowns
from pcsim.schemes.sampled.gains import Gains
from pcsim.schemes.sampled.schedule import Schedule
from pcsim.support.checks import one_of, whole_number

_TRACES = "exact", "local"
_LONGEST_POOL = 256  # samples, so that the weights still change however much is remembered
_ALARM, _CHANCE = 1.25, 8.0  # n errors alarm if their squares sum past n times the one, plus √n times the other
_DAY_SPACING = 1.2  # about the growth in samples from one day's check to the next
_LEAST_MEMORY = 50  # ticks: under a shorter one stale evidence soon fades, and is not reviewed


class Learner:
    """What lasts from trial to trial, with the methods that suit the model's size and the day's `samples`.

    Evidence gathered far from the answer misleads, so in the `pooling`'s youth it fades quickly.

    Attributes:
        age: how many samples have been heard; `remembered` discounts them by the model's memory.
        strain: the most that one change may add to any rate of the states, per usual interval.
        reviewer: None if the evidence cannot go stale, or a replay would undo a lesion.
        reviews: the ages at which it replaced the evidence. `residuals` are the latest replay's errors.
        unmended: why the latest check, having failed, led to no review.
        options: how the circuit treats a curved flow and outputs.
        settings: what was chosen, as a result reports it.
    """

    unmended = ""
    strain = 0.5  # at first; a trial that diverges lowers it

    def __init__(
        self, unknowns: Unknowns, vector: np.ndarray, kept: np.ndarray, age: float, samples: int, traces: str | None,
        order: int | None, spiking: bool, reviewer: Reviewer | None,
    ) -> None:  # fmt: skip
        model, entries = unknowns.model, np.flatnonzero(kept)
        self.order = order = policy.waking_order(model) if order is None else whole_number("order", order, 0, 16)
        self.options = options = FilterOptions(0, *policy.waking_filter(model, spiking))
        size = Latents(model, 1.0, order).size
        traces = policy.waking_traces(len(entries), size) if traces is None else one_of("traces", traces, _TRACES)
        curvature = policy.waking_curvature(len(entries), traces)
        blocks = [entries] if curvature == "joint" else unknowns.blocks(kept)
        exact = traces == "exact"
        self.traces = TwinTraces(unknowns, entries, order, options) if exact else LocalTraces(unknowns, blocks)
        # No kept entry is exactly 0, so that the circuit is wired with all their synapses.
        vector = np.where(kept & (vector == 0), 1e-9 * np.minimum(unknowns.sd, 1), vector)
        self.evidence = Evidence(unknowns, vector, blocks)
        self.pooling = policy.waking_pooling(unknowns, size, age + samples)
        self.age, self.remembered = age, 0.0 if model.memory else age
        self.reviewer = reviewer if policy.waking_goes_stale(unknowns, size) else None
        self.reviews: tuple[int, ...] = ()
        self.residuals: list[np.ndarray] | None = None
        self._dawn, self._checked, self._ahead = age, 0.0, samples
        self.settings = {"traces": traces, "waking order": order, "waking curvature": curvature}
        self.settings |= {"pooling": self.pooling._asdict()}
        self.settings |= {"waking iterated": options.iterated, "waking bent": options.second_order}

    @property
    def pool(self) -> int:
        return min(max(self.pooling.least, int(self.pooling.share * self.remembered)), _LONGEST_POOL)

    @property
    def model(self) -> Model:
        return self.evidence.unknowns.at(self.evidence.vector)

    def learn(
        self, activity: Activity, scored: np.ndarray, gains: Gains, ticks: float, drive: np.ndarray, trial: Trial
    ) -> np.ndarray | None:
        """One change of weights from the `trial`'s samples that took `ticks`; [inputs, time] was `drive` at the last.

        Returns a root of any covariance that the change adds to the latents.
        """
        evidence, latents, memory = self.evidence, gains.latents, gains.latents.model.memory
        slope, curvatures = self.traces.gather(activity, scored, evidence.vector, gains)
        if not np.isfinite(slope).all():
            name = evidence.unknowns.names[np.argmin(np.isfinite(slope))]
            raise NumericalError(
                f'at time {drive[-1]:g}, the eligibility trace of "{name}" diverged. '
                "Check its init and prior, and the equations that use it."
            )
        span = memory / latents.tick if memory else math.inf
        lasting = math.exp(-ticks / span)
        heard = int(scored.any(1).sum())
        young = min(self.age + heard, self.pooling.youth)
        evidence.fade(lasting * (((self.age + 1) / (young + 1)) ** 2 if young > self.age else 1))
        evidence.add(slope if latents.size else evidence.excused(slope, curvatures, scored.sum()), curvatures)
        self.age, self.remembered = self.age + heard, lasting * self.remembered + len(scored)
        point = np.concatenate([latents.arguments() @ activity.after[-1], drive])
        change = evidence.step(lambda vector: self._is_gentle(vector, gains, point), latents.tick)
        self._ahead -= len(scored)
        if self.reviewer and span >= _LEAST_MEMORY and self._is_due(activity.errors[scored > 0], span):
            self._review(self.reviewer.after(trial.part(slice(activity.rows.stop))), latents.tick)
        return self.traces.follow(change) if self.evidence is evidence else None

    def _review(self, reviewer: Reviewer, tick: float) -> None:
        self._checked, self.unmended = self.age, ""
        try:
            if review := reviewer.review(self.evidence, self.order, not self._ahead):
                (self.evidence, self.residuals), self.reviews = review, (*self.reviews, round(self.age))
                self.evidence.step(lambda vector: True, tick)
                self.traces.clear()
        except NumericalError as failure:
            self.unmended = str(failure)

    def _is_due(self, errors: np.ndarray, span: float) -> bool:
        """Whether to check the evidence: past youth if these errors are too large, and as a day ends.

        Checks grow rarer as what is remembered grows, up to a `span` of ticks, which bounds the cost of a sample.
        """
        alarm = errors @ errors > _ALARM * len(errors) + _CHANCE * math.sqrt(len(errors))
        if self._ahead:
            return alarm and self.age > max(self.pooling.youth, self._checked + min(self._checked, span))
        dawn, dusk = (math.ceil(math.log(1 + age, _DAY_SPACING) + age / span) for age in (self._dawn, self.age))
        return alarm or self._checked > 0 or dusk > dawn

    def _is_gentle(self, vector: np.ndarray, gains: Gains, point: np.ndarray) -> bool:
        """Whether the equations hold at `vector`, with rates, spreads and noise correlations near the present."""
        latents, tracker = gains.latents, gains.tracker
        old, new = latents.model, self.evidence.unknowns.at(vector)
        for before, after in zip(old.variables.values(), new.variables.values()):
            if before.lateral and after.lateral:
                mixing = before.mixing / np.where(before.noise > 0, before.noise, 1)[:, None]
                shift = mixing.T @ (after.lateral.value - before.lateral.value) @ mixing
                # At 1 the noise's precision would no longer be positive.
                if np.abs(np.linalg.eigvalsh(shift)).max() > 0.5:
                    return False
        dynamics, points = old.dynamics, np.array([np.append(point, model.weights) for model in (old, new)])
        (rates, slopes), (outputs, views) = dynamics.flow.linearise(points), dynamics.observe.linearise(points)
        if not math.isfinite(rates.sum() + slopes.sum() + outputs[1].sum()):
            return False
        # A weight from a hidden variable scales the errors' spread, which the curvature takes as fixed.
        if (seen := np.nan_to_num(views[1] - views[0])[:, : dynamics.parts["noises"].stop]).any():
            spread = tracker.latest.whiten @ seen @ latents.arguments() @ tracker.prior[0]
            if np.linalg.norm(spread, 2) > 1:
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
        self._trial, self._clock, self._drives = trial, Clock(trial.time), gains.latents.drives(trial)[0]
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
        gains.retune(Latents(self.learner.model, gains.latents.tick, self.learner.order))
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
        self._doubt = self.learner.learn(activity, scored, gains, ticks, self._drives[stop - 1], self._trial)
        history.surprise += 0.5 * np.nansum(history.errors[activity.rows] ** 2)
        history.vectors.append(self.learner.evidence.vector)
        history.changed.append(stop - 1)
        self._first, self._before, self._readings, self._scored, self._changed = stop, units.after[-1], [], [], True
