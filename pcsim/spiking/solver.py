"""Inference by spiking neurons."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, cast

import numpy as np

from pcsim.data.trial import Trial
from pcsim.data.trials import as_trials
from pcsim.interventions.applying import intervened, run_intervened
from pcsim.model.model import Model
from pcsim.result.estimate import Estimate
from pcsim.run.plan import Plan
from pcsim.run.traces import Recorded
from pcsim.run.trials import run_plan
from pcsim.schemes.held.plan import held
from pcsim.schemes.held.rules import Echo
from pcsim.schemes.held.wiring import chain_order
from pcsim.spiking.calibration import Survey, imagined
from pcsim.spiking.monitor import in_spikes
from pcsim.spiking.ranges import Gauge
from pcsim.spiking.settings import SpikingSettings, check_size
from pcsim.spiking.verdict import check_followed, describe, widened
from pcsim.support.checks import whole_number


class SpikingSolver:
    """A circuit's neurons, shared out and ranged for these trials. Every trial runs on the same neurons.

    The rate circuit runs twice on the calibrating data: first to learn how noisy its spikes will be, and
    then with gains that allow for that noise.
    """

    def __init__(
        self,
        model: Model,
        trials: Sequence[Trial],
        lookahead: Any,
        settings: SpikingSettings,
        interventions: Sequence = (),
    ) -> None:
        self.model, self.trials, self.settings, self._interventions = model, trials, settings, interventions
        check_size(settings.neurons, sum(map(len, trials)))
        self.lookahead = whole_number("lookahead", lookahead)
        self.order = chain_order(model, settings.neurons) if settings.order is None else settings.order
        self._refined: dict[str, Any] = {}
        self._jitter: dict[str, np.ndarray] | None = None
        self._baselines: dict[str, np.ndarray] = {}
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
            self._baselines = {
                name: code.baseline for name, code in first.pools(first.pairs(settings.neurons), 1).items()
            }
            first = self._run_rate(self._calibrating, False)[0]
        self._pairs = first.pairs(settings.neurons)
        rough = first.pools(self._pairs, settings.headroom)
        self._jitter = {name: settings.biology.unsteadiness(code.pairs) * code.quantum for name, code in rough.items()}

    def rate_plan(
        self, trial: Trial, interventions: Sequence, onward: float | None = None, **refined: Any
    ) -> tuple[Plan, Echo]:
        """The circuit that the neurons replace. The arguments are those of `intervened`."""
        made, refined = [], self._refined | refined

        def scheme(model: Model, trial: Trial) -> Plan:
            made.append(held(model, trial, self.lookahead, self.order, self._jitter, self._baselines, **refined))
            return made[-1]

        return intervened(scheme, self.model, trial, interventions, onward), cast(Echo, made[0].rules[-1])

    def _run_rate(self, trials: Sequence[Trial], record: Recorded) -> tuple[Survey, list[Estimate]]:
        gauges: dict[int, Gauge] = {}

        def gauged(trial: Trial, **settings: Any) -> Plan:
            plan, echo = self.rate_plan(trial, **settings)
            if settings["interventions"] is not self._interventions:  # the intact twin of a lesioned circuit
                return plan
            gauges[id(trial)] = Gauge(plan.circuit, echo)
            return replace(plan, monitors=[gauges[id(trial)]])

        samples, how = sum(map(len, trials)), (self._interventions, "native", record)
        estimates = [
            run_intervened(gauged, self.model, trial, *how, len(trial) / samples, refined=self._refined)
            for trial in trials
        ]
        mean, sd = (np.concatenate([getattr(each, part) for each in estimates]) for part in ("mean", "sd"))
        spread = mean.std(0) + np.nan_to_num(np.median(sd, axis=0), posinf=0)
        return Survey.of(list(gauges.values()), spread), estimates

    def calibrate(self, survey: Survey | None = None) -> None:
        """Set the ranges, from the calibrating data's `survey` if it has been made."""
        survey = survey or self._run_rate(self._calibrating, False)[0]
        self.pools = survey.pools(self._pairs, self.settings.headroom)

    def rehearse(self, record: Recorded = False) -> list[Estimate]:
        """The rate circuit's estimates for the trials. This also calibrates."""
        if not isinstance(record, bool):
            record = [name for name in record if not str(name).endswith(".voltage")]
        survey, estimates = self._run_rate(self.trials, record)
        self.calibrate(survey if self._calibrating is self.trials else None)
        return estimates

    def plan(self, trial: Trial, number: int = 0, **refined: Any) -> Plan:
        """The calibrated circuit, sized for a trial. Each `number` has its own noise."""
        plan, echo = self.rate_plan(trial, self._interventions, **refined)
        self.pooled = [port.population for port in echo.wiring.hidden + echo.errors]
        return in_spikes(plan, echo, self.pools, self.settings.biology, number)

    def run(self, engine: str, record: Recorded) -> tuple[list[Estimate], list[Estimate]]:
        """Each trial's estimate from the spikes, and from the rate circuit."""
        rates, estimates, samples = self.rehearse(record), [], sum(map(len, self.trials))
        for number, (trial, rate) in enumerate(zip(self.trials, rates)):
            estimates.append(
                estimate := run_plan(self.plan(trial, number), trial, engine, record, len(trial) / samples)
            )
            check_followed(self.model, trial.time, estimate, rate, self.pooled)
            estimate.sd = widened(estimate, rate)
            describe(estimate, rate.facts["wiring"], self.pools, self.settings)
            for each in (estimate, rate):
                del each.series["saturation"], each.series["allowance"]
        return estimates, rates
