"""Waking in spikes: the same plasticity, driven by the filtered spikes of the error neurons."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from pcsim.data.trials import as_trials
from pcsim.errors import InputError, NumericalError
from pcsim.learning.plans import WakingPlan
from pcsim.learning.waking import wake_circuit
from pcsim.model.model import Model, check_model
from pcsim.result.learnt import Learnt
from pcsim.schemes.plan import Plan
from pcsim.spiking.calibration import Survey
from pcsim.spiking.held import Held
from pcsim.spiking.held_wiring import HOLD_SECONDS, chain_order, slowness_for
from pcsim.spiking.plan import SpikingPlan
from pcsim.spiking.ranges import Gauged
from pcsim.spiking.settings import Settings, check_size, checked
from pcsim.spiking.verdict import describe

_ASTRAY = 2.0  # times the rate circuit's RMS innovation, or 1 if that is less


def wake_in_spikes(model: Model | Learnt, data: Any, options: dict[str, Any], given: dict[str, Any]) -> Learnt:
    """`options` are those of every waking circuit, and `given` the neurons' settings."""
    settings = checked(given)
    if settings.described["calibrate"] != "recording":
        raise InputError("calibrate: weights change while waking, so ranges come from the recording. Remove it.")
    check_model(parent := model.parent if isinstance(model, Learnt) else model)
    order = min(4, chain_order(parent, settings.neurons)) if settings.order is None else settings.order
    check_size(settings.neurons, sum(map(len, as_trials(parent, data))))
    options = options | {"seed": settings.biology.seed, "order": order}
    neurons = _Converter(settings)
    quietly: dict[str, Any] = {"engine": "native", "record": False}
    rate = wake_circuit(model, data, **options | quietly, convert=neurons.gauged)
    neurons.calibrate()
    learnt = wake_circuit(model, data, **options, convert=neurons.spiking)
    _check_followed(learnt, rate)
    assert learnt.activity is not None
    for estimate in learnt.activity.estimates:
        describe(estimate, neurons.wiring, neurons.pools, settings)
    described = learnt.settings | settings.described | {"solver": "spiking"}
    activity = replace(learnt.activity, settings=described)
    return replace(learnt, settings=described, activity=activity, seconds=rate.seconds + learnt.seconds)


class _Converter:
    """Gauges a first pass by the rate circuit, whose learning is discarded, and then makes spiking plans."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self._runs: dict[int, tuple[Gauged, Held]] = {}
        self._numbers: dict[int, int] = {}

    @staticmethod
    def _held(plan: WakingPlan) -> Held:
        return Held(plan, plan.rule.gains, slowness_for(plan.circuit.phases[0].steps))

    def gauged(self, plan: WakingPlan) -> Plan:
        held = self._held(plan)
        self._runs[id(plan.trial)] = Gauged(held, held.stage[held.rows]), held
        return self._runs[id(plan.trial)][0]

    def calibrate(self) -> None:
        runs = list(self._runs.values())
        survey = Survey.of(runs, np.empty(0))
        model, observed = survey.latents.model, np.concatenate([held.plan.trial.observed for _, held in runs])
        spread = {name: np.linalg.norm(v.mixing, axis=1) for name, v in model.variables.items() if v.role != "input"}
        for name in model.dynamics.states:
            spread[name] = HOLD_SECONDS * survey.demands[f"{name}.prediction"].ranges[-1]
        for name, span in model.dynamics.observed.items():
            spread[name] = spread[name] + np.ma.masked_invalid(observed[:, span]).std(0).filled(0)
        survey = survey._replace(spread=np.concatenate([spread[name] for name in model.dynamics.reported]))
        self.pools = survey.pools(survey.pairs(self.settings.neurons), self.settings.headroom)
        self.wiring = runs[0][1].circuit.wiring()

    def spiking(self, plan: WakingPlan) -> Plan:
        held, number = self._held(plan), self._numbers.setdefault(id(plan.trial), len(self._numbers))
        return SpikingPlan(held, held.staged(self.pools), self.settings.biology, number)


def _check_followed(spiking: Learnt, rate: Learnt) -> None:
    heard, rehearsed = spiking.innovations, rate.innovations
    assert heard is not None and rehearsed is not None
    for name in rehearsed:
        own, usual = (math.sqrt(float((each[name] ** 2).mean())) for each in (heard, rehearsed))
        if own > _ASTRAY * max(usual, 1):
            raise NumericalError(
                f'the spiking errors of "{name}" ran away: their RMS is {own:.2g} s.d., and the rate '
                f"circuit's {usual:.2g}. Add neurons, or wake with the rate solver."
            )
