"""Waking in spikes: the same plasticity, driven by the filtered spikes of the error neurons."""

import math
from dataclasses import replace
from typing import Any, cast

import numpy as np

from pcsim.data.trial import Trial
from pcsim.data.trials import as_trials
from pcsim.errors import InputError, NumericalError
from pcsim.learning.waking import wake_circuit
from pcsim.model.model import Model, check_model
from pcsim.result.learnt import Learnt
from pcsim.run.plan import Plan
from pcsim.schemes.held.rules import Echo
from pcsim.schemes.held.wiring import HOLD_SECONDS, chain_order
from pcsim.spiking.calibration import Survey
from pcsim.spiking.monitor import in_spikes
from pcsim.spiking.ranges import Gauge
from pcsim.spiking.settings import SpikingSettings, check_size, checked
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
    # Replays are in rates, so they must not make up for what the neurons lose.
    reviews = bool(rate.settings["reviews"]) and not settings.described["killed"]
    learnt = wake_circuit(model, data, **options, convert=neurons.spiking, reviews=reviews)
    _check_followed(learnt, rate)
    assert learnt.activity is not None
    for estimate in learnt.activity.estimates:
        describe(estimate, neurons.wiring, neurons.pools, settings)
    described = learnt.settings | settings.described | {"solver": "spiking"}
    activity = replace(learnt.activity, settings=described)
    return replace(learnt, settings=described, activity=activity, seconds=rate.seconds + learnt.seconds)


class _Converter:
    """Gauges a first pass by the rate circuit, whose learning is discarded, and then makes spiking plans."""

    def __init__(self, settings: SpikingSettings) -> None:
        self.settings = settings
        self._gauges: dict[int, Gauge] = {}
        self._numbers: dict[int, int] = {}

    def gauged(self, plan: Plan, trial: Trial) -> Plan:
        self._gauges[id(trial)] = gauge = Gauge(plan.circuit, cast(Echo, plan.rules[-1]))
        return replace(plan, monitors=[gauge])

    def calibrate(self) -> None:
        runs = list(self._gauges.values())
        survey = Survey.of(runs, np.empty(0))
        model, observed = survey.latents.model, np.concatenate([run.block.trial.observed for run in runs])
        spread = {name: np.linalg.norm(v.mixing, axis=1) for name, v in model.variables.items() if v.role != "input"}
        for name in model.dynamics.states:
            spread[name] = HOLD_SECONDS * survey.demands[f"{name}.prediction"].ranges[-1]
        for name, span in model.dynamics.observed.items():
            spread[name] = spread[name] + np.ma.masked_invalid(observed[:, span]).std(0).filled(0)
        survey = survey._replace(spread=np.concatenate([spread[name] for name in model.dynamics.reported]))
        self.pools = survey.pools(survey.pairs(self.settings.neurons), self.settings.headroom)
        self.wiring = runs[0].echo.wiring.circuit.wiring()

    def spiking(self, plan: Plan, trial: Trial) -> Plan:
        number = self._numbers.setdefault(id(trial), len(self._numbers))
        return in_spikes(plan, cast(Echo, plan.rules[-1]), self.pools, self.settings.biology, number)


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
