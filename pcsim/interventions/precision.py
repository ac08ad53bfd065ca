"""Scaling a precision: a change of the model, so that gains and intervals follow it."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from pcsim.circuit.network import Circuit, Phase, Port
from pcsim.circuit.rules import SHARES, Block, Changes, Reader, Rules
from pcsim.errors import InputError
from pcsim.interventions.descriptions import Intervention, apart
from pcsim.interventions.spells import Spells, during
from pcsim.model.model import Model
from pcsim.model.schema import LogNormal
from pcsim.result.estimate import Estimate
from pcsim.run.plan import Detail, Plan, Readout, Recording, Refine
from pcsim.support.checks import chosen

_PAUSE = Phase("pause", 0.0, 1)
Factors = tuple[float, ...]  # of each variable that is ever scaled


def _factors(interventions: Sequence[Intervention], time: np.ndarray, nudge: Any = None) -> dict[str, np.ndarray]:
    factors: dict[str, np.ndarray] = {}
    for each in apart(interventions)[0]:
        now = np.where(during(each, time, nudge), each["factor"], 1.0)
        factors[each["variable"]] = factors.get(each["variable"], 1) * now
    return factors


def regimes(
    model: Model, interventions: Sequence[Intervention], time: np.ndarray, nudge: float | None = None
) -> tuple[dict[Factors, Model], np.ndarray]:
    """The distinct models that these samples are under, and which one each is under."""
    if not (factors := _factors(interventions, time, nudge)):
        return {(): model}, np.zeros(len(time), int)
    noisy = [name for name, variable in model.variables.items() if variable.noise.any()]
    names = [chosen("variable with noise", name, noisy) for name in factors]
    distinct, which = np.unique(np.column_stack(list(factors.values())), axis=0, return_inverse=True)
    return {tuple(row): _scaled(model, dict(zip(names, row))) for row in distinct}, which.ravel()


def _scaled(model: Model, factors: Mapping[str, float]) -> Model:
    changes = {}
    for name, factor in factors.items():
        given, noise = model.table.variables[name].noise, model.variables[name].noise / np.sqrt(factor)
        if isinstance(given, LogNormal):
            noise = given.model_dump() | {"about": given.about / np.sqrt(factor)}
        changes[f"{name}.noise"] = noise
    return model.updated(changes)


def switched(plans: Mapping[Factors, Plan], interventions: Sequence[Intervention], start: float, nudge: float) -> Plan:
    """One circuit whose units carry on from the time `start`, with at each sample the weights of its factors' plan."""
    first = plans[tuple(factors[0] for factors in _factors(interventions, np.array([start]), nudge).values())]
    if len(plans) == 1:
        return first
    if any(_layout(plan.circuit) != _layout(first.circuit) for plan in plans.values()):
        raise InputError(
            "scale_precision: this circuit's units depend on that precision, so it cannot change "
            "during a run. Leave out start and stop, or use the sampled scheme."
        )
    rule = Switch(plans, interventions, circuit := _with_pause(first.circuit))
    rule.nudge = nudge
    return replace(first, circuit=circuit, rules=[rule], readout=Spliced(rule))


class Switch(Spells):
    """Every plan's rules watch the units throughout. Those that come in may `take_over` from the last."""

    def __init__(self, plans: Mapping[Factors, Plan], interventions: Sequence[Intervention], circuit: Circuit) -> None:
        self.plans, self._factors, self._interventions = list(plans.values()), np.array(list(plans)), interventions
        self.rules = [Rules(plan.rules, plan.circuit.phases) for plan in self.plans]
        self.steps, self.phases = (0, *(step + 1 for step in self.rules[0].steps)), circuit.phases
        self.reads, self.carried = self.rules[0].reads, (*self.carried, "_latest")
        self._latest: list[Changes] = [
            {name: projection.weights for name, projection in plan.circuit.projections.items()}
            | dict(plan.circuit.modulators)
            | {Port(p.name, name): p.start[name] for p in plan.circuit.populations.values() for name in p.tuned}
            for plan in self.plans
        ]

    def spell(self, time: np.ndarray) -> np.ndarray:
        factors = np.column_stack(list(_factors(self._interventions, time, self.nudge).values()))
        return (factors[:, None] == self._factors).all(2).argmax(1)

    def idle_until(self, presentation: int) -> int:
        return min(super().idle_until(presentation), *(rule.idle_until(presentation) for rule in self.rules))

    def __call__(self, presentation: int, step: int, read: Reader) -> Changes:
        now, before = self.now[presentation], self.before[presentation]
        if step == 1:
            return self._latest[now] if before not in (now, -1) else {}
        if step == 0 and before not in (now, -1):
            for heir, other in zip(self.plans[now].rules, self.plans[before].rules):
                heir.take_over(other, read)
        asked: list[Changes] = [{}] * len(self.rules)
        for k, rule in enumerate(self.rules):
            with suppress(*(() if k == now else (Refine,))):
                watches = k == now or not all(part.inherits for part in rule.rules)
                asked[k] = rule(presentation, max(step - 1, 0), read) if watches else {}
        self._latest = [{**latest, **_lasting(changes)} for latest, changes in zip(self._latest, asked)]
        return asked[now]


class Spliced(Readout):
    """At each sample, what the read-out of that sample's plan gives."""

    def __init__(self, switch: Switch) -> None:
        self.switch, self.readouts = switch, [plan.readout for plan in switch.plans]
        self.lag, self.phases = self.readouts[0].lag, self.readouts[0].phases
        self.place_probes("usual")

    def parts(self) -> Sequence[Readout]:
        return self.readouts

    def place_probes(self, detail: Detail) -> None:
        for readout in self.readouts:
            readout.place_probes(detail)
        self.probes, self.energy_steps = readout.probes, readout.energy_steps

    def begin(self, block: Block) -> None:
        self.block = block
        for readout in self.readouts:
            readout.begin(block)

    def read(self, presentations: slice, recorded: Recording) -> None:
        for readout in self.readouts:
            readout.read(presentations, recorded)
        self.energy = _spliced([readout.energy for readout in self.readouts], self.switch.now[presentations])

    def report(self, estimate: Estimate) -> None:
        which, parts = self.switch.now[self.block.arrives], [replace(estimate, series={}) for _ in self.readouts]
        for readout, part in zip(self.readouts, parts):
            readout.report(part)
        for name in [*part.beliefs(), *["motion"] * (part.motion is not None)]:
            setattr(estimate, name, _spliced([getattr(part, name) for part in parts], which))
        estimate.series |= {name: _spliced([part.series[name] for part in parts], which) for name in part.series}

    def pending(self) -> Estimate:
        return self.readouts[self.switch.last].pending()


def _lasting(changes: Changes) -> Changes:
    """Those that are not for particular copies of a circuit, which come and go."""
    return {name: value for name, value in changes.items() if name != SHARES and np.ndim(value) != 2}


def _spliced(arrays: list, which: np.ndarray) -> np.ndarray:
    return np.array(arrays)[which, np.arange(len(which))]


def _with_pause(circuit: Circuit) -> Circuit:
    """An instant between the first phase's events and its steps, so that latches see the old weights."""
    first = circuit.phases[0].name
    populations = {
        name: replace(p, on_enter={_PAUSE.name if key == first else key: text for key, text in p.on_enter.items()})
        for name, p in circuit.populations.items()
    }
    return replace(circuit, populations=populations, phases=(_PAUSE, *circuit.phases))


def _layout(circuit: Circuit) -> tuple:
    """All of a circuit but its weights and its start."""
    units = [(p.name, p.size, p.equations, p.constants) for p in circuit.populations.values()]
    synapses = [(p.name, p.pre.tobytes(), p.post.tobytes()) for p in circuit.projections.values()]
    return circuit.phases, units, synapses
