"""Inference by spiking neurons."""

import time
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from pcsim.data.trial import Trial
from pcsim.data.trials import as_trials
from pcsim.model.model import Model
from pcsim.result.estimate import Estimate
from pcsim.result.result import Result, assemble
from pcsim.run.refining import run_intervened, run_refined
from pcsim.run.running import Recorded, run_plan
from pcsim.schemes.plan import Plan
from pcsim.schemes.sampled.plan import SampledPlan
from pcsim.spiking.calibration import Survey, imagined
from pcsim.spiking.code import Pools
from pcsim.spiking.held import HeldInference
from pcsim.spiking.held_wiring import DESCENT_STEP, chain_order, slowness_for, sweep_for
from pcsim.spiking.plan import SpikingPlan
from pcsim.spiking.ranges import Gauged
from pcsim.spiking.settings import Settings, check_size, checked
from pcsim.spiking.verdict import check_followed, describe, widened
from pcsim.support.checks import whole_number


def infer_spiking(
    model: Model,
    data: Any,
    trials: Sequence[Trial],
    chosen: dict[str, Any],
    given: dict[str, Any],
    record: Recorded,
    started: float,
) -> Result:
    """As `infer`, which has `chosen` the scheme, engine and so on; `given` are the spiking settings."""
    settings = checked(given, chosen["scheme"])
    solver = Spiking(model, trials, chosen["lookahead"], settings, chosen.get("interventions", ()))
    estimates, rates = solver.run(chosen["engine"], record)
    shared = {key: value for key, value in chosen.items() if key not in given}
    shared |= {"lookahead": solver.lookahead, "order": solver.order}
    rate = assemble(model, data, trials, rates, shared | {"solver": "rate", "engine": "native"})
    seconds = time.perf_counter() - started
    return assemble(model, data, trials, estimates, shared | settings.described, rate=rate, seconds=seconds)


def first_plan(
    model: Model, trials: Sequence[Trial], scheme: str, lookahead: int, given: dict[str, Any], interventions: Sequence
) -> Plan:
    """The spiking plan that `infer` would run on the first trial."""
    solver = Spiking(model, trials, lookahead, checked(given, scheme), interventions)
    solver.calibrate()
    return solver.plan(0)[0]


class Spiking:
    """A circuit's neurons, shared out and ranged for these trials. Every trial runs on the same neurons.

    The rate circuit runs twice on the calibrating data: first to learn how noisy its spikes will be, and
    then with gains that allow for that noise.
    """

    def __init__(
        self, model: Model, trials: Sequence[Trial], lookahead: int, settings: Settings, interventions: Sequence = ()
    ) -> None:
        self.model, self.trials, self.settings, self._interventions = model, trials, settings, interventions
        check_size(settings.neurons, sum(map(len, trials)))
        self.lookahead = whole_number("lookahead", lookahead)
        self.order = chain_order(model, settings.neurons) if settings.order is None else settings.order
        self._refined: dict[str, Any] = {}
        self._jitter: dict[str, np.ndarray] | None = None
        self._resting: dict[str, Pools] = {}
        source = settings.described["calibrate"]
        self._calibrating = (
            trials
            if source == "recording"
            else imagined(model, trials)
            if source == "model"
            else as_trials(model, settings.calibrate)
        )
        first = self._run_rate(self._calibrating, False)[0]
        if first.diffuse:
            self._resting = first.pools(first.pairs(settings.neurons), 1)
            first = self._run_rate(self._calibrating, False)[0]
        self._pairs = first.pairs(settings.neurons)
        rough = first.pools(self._pairs, settings.headroom)
        self._jitter = {name: settings.biology.unsteadiness(code.pairs) * code.quantum for name, code in rough.items()}

    def _plan(
        self, trial: Trial, interventions: Sequence, sweep_steps: int = 0, tau: float = 0
    ) -> tuple[Plan, HeldInference]:
        made, tau = [], tau or (0.005 if self.model.dynamics.linear_outputs else DESCENT_STEP)

        def held(model: Model) -> Plan:
            slowness = slowness_for(steps := max(sweep_steps, sweep_for(model, trial, self.order)))
            plan = SampledPlan(model, trial, self.lookahead, order=self.order, tau=tau, sweep_steps=steps)
            made.append(HeldInference(plan, slowness, self._jitter))
            if self._resting:
                made[-1].rest_at(self._resting)
            return made[-1]

        if not interventions:
            return held(self.model), made[0]
        from pcsim.lab.applying import intervened

        return intervened(held, self.model, trial.time, interventions), made[0]

    def _run_rate(self, trials: Sequence[Trial], record: Recorded) -> tuple[Survey, list[Estimate]]:
        runs: dict[int, tuple[Gauged, HeldInference]] = {}

        def gauged(number: int, trial: Trial, interventions: Sequence = (), **refined: Any) -> Plan:
            plan, held = self._plan(trial, interventions, **refined)
            self._refined |= refined
            runs[number] = Gauged(plan, held.stage[held.rows]), held
            return runs[number][0]

        samples, done = sum(map(len, trials)), list(self._interventions)
        run = partial(run_intervened, self.model, done) if done else run_refined
        estimates = [
            run(partial(gauged, number), trial, "native", record, len(trial) / samples, self._refined)
            for number, trial in enumerate(trials)
        ]
        mean, sd = (np.concatenate([getattr(each, part) for each in estimates]) for part in ("mean", "sd"))
        spread = mean.std(0) + np.nan_to_num(np.median(sd, axis=0), posinf=0)
        return Survey.of(list(runs.values()), spread), estimates

    def calibrate(self, record: Recorded = False) -> list[Estimate]:
        """Set the ranges. Returns the rate circuit's estimates for the trials."""
        if not isinstance(record, bool):
            record = [name for name in record if not str(name).endswith(".voltage")]
        survey, estimates = self._run_rate(self.trials, record)
        if self._calibrating is not self.trials:
            survey = self._run_rate(self._calibrating, False)[0]
        self.pools = survey.pools(self._pairs, self.settings.headroom)
        return estimates

    def plan(self, number: int, every_step: bool = False) -> tuple[SpikingPlan, HeldInference]:
        """The calibrated circuit, set up for one of the trials."""
        plan, held = self._plan(self.trials[number], self._interventions, **self._refined)
        return SpikingPlan(plan, held.staged(self.pools), self.settings.biology, number, every_step), held

    def _silenced(self, plan: Plan, trial: Trial) -> Plan:
        """A pool that is only asked for nothing goes on idling, so its dendrites are silenced too."""
        silences = [each for each in self._interventions if each["kind"] == "silence"]
        if not silences:
            return plan
        from pcsim.lab.applying import with_lesions

        return with_lesions(plan, trial.time, silences)

    def run(self, engine: str, record: Recorded) -> tuple[list[Estimate], list[Estimate]]:
        """Each trial's estimate from the spikes, and from the rate circuit."""
        rates, estimates, samples = self.calibrate(record), [], sum(map(len, self.trials))
        for number, (trial, rate) in enumerate(zip(self.trials, rates)):
            plan, held = self.plan(number, every_step=".voltage" in str(record))
            estimates.append(run_plan(self._silenced(plan, trial), engine, trial.time, record, len(trial) / samples))
            check_followed(self.model, trial.time, estimates[-1], rate, held)
            estimates[-1].sd = widened(estimates[-1], rate, held)
            describe(estimates[-1], rate.facts["wiring"], self.pools, self.settings)
        return estimates, rates
