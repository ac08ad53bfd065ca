"""Scaling a precision: a change of the model, so that gains and intervals follow it."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from pcsim.circuit.network import Changes, Circuit, Phase, Reader
from pcsim.errors import InputError
from pcsim.lab.altered import Altered
from pcsim.lab.choices import during
from pcsim.lab.interventions import Intervention
from pcsim.model.model import Model
from pcsim.model.schema import LogNormal
from pcsim.result.estimate import Estimate
from pcsim.schemes.plan import Plan, Refine
from pcsim.support.checks import chosen

_PAUSE = Phase("pause", 0.0, 1)


def regimes(model: Model, interventions: Sequence[Intervention], time: np.ndarray) -> tuple[list[Model], np.ndarray]:
    """The distinct models that these samples are under, and which one each is under."""
    noisy = [name for name, variable in model.variables.items() if variable.noise.any()]
    factors: dict[str, np.ndarray] = {}
    for each in interventions:
        if each["kind"] == "scale_precision":
            name = chosen("variable with noise", each["variable"], noisy)
            factors[name] = factors.get(name, 1) * np.where(during(each, time), each["factor"], 1.0)
    if not factors:
        return [model], np.zeros(len(time), int)
    distinct, which = np.unique(np.column_stack(list(factors.values())), axis=0, return_inverse=True)
    return [_scaled(model, dict(zip(factors, row))) for row in distinct], which.ravel()


def _scaled(model: Model, factors: Mapping[str, float]) -> Model:
    changes = {}
    for name, factor in factors.items():
        given, noise = model.table.variables[name].noise, model.variables[name].noise / np.sqrt(factor)
        if isinstance(given, LogNormal):
            noise = given.model_dump() | {"about": given.about / np.sqrt(factor)}
        changes[f"{name}.noise"] = noise
    return model.updated(changes)


class Switched(Altered):
    """One circuit, whose weights are at each sample those of `plans[which]`, and whose units carry on.

    Every plan's rule watches the units throughout. One with a `take_over(other, read)` method is then handed
    what the last knew, such as its covariance; any other goes on as if it had always been in charge.
    """

    def __init__(self, plans: Sequence[Plan], which: np.ndarray) -> None:
        first = plans[which[0]]
        super().__init__(first, which[first.rows])
        if any(_layout(plan.circuit) != _layout(first.circuit) for plan in plans):
            raise InputError(
                "scale_precision: this circuit's units depend on that precision, so it cannot change "
                "during a run. Leave out start and stop, or use the sampled scheme."
            )
        self.plans, self._which = plans, which
        self._rules = [Altered(plan, self.state) for plan in plans]
        self._latest: list[dict[str, np.ndarray | float]] = [
            {name: projection.weights for name, projection in plan.circuit.projections.items()}
            | dict(plan.circuit.modulators)
            for plan in plans
        ]
        self.circuit = _with_pause(first.circuit)
        self.renumber(lambda step: step + 1)
        self.steps = (0, *(step + 1 for step in self.steps))

    def excuse(self) -> None:
        for plan in self.plans:
            plan.excuse()

    def trace_every_step(self) -> None:
        for plan in self.plans:
            plan.trace_every_step()
        self._take_probes()

    def idle_until(self, sample: int) -> int:
        return min(rule.idle_until(sample) for rule in self._rules)

    def __call__(self, sample: int, step: int, read: Reader) -> Changes:
        now, switches = self.state[sample], sample and self.switches(sample, 0)
        if step == 1:
            return self._latest[now] if switches else {}
        if switches and step == 0 and hasattr(heir := self.plans[now].rule, "take_over"):
            heir.take_over(self.plans[self.state[sample - 1]].rule, read)
        for k, rule in enumerate(self._rules):
            with suppress(*(() if k == now else (Refine,))):
                asked = rule(sample, max(step - 1, 0), read)
                self._latest[k] |= asked
                if k == now:
                    changes = asked
        return changes

    def read(self, presentations: slice, recorded: Sequence[np.ndarray]) -> np.ndarray:
        energies = np.array([plan.read(presentations, recorded) for plan in self.plans])
        return energies[self.state[presentations], np.arange(energies.shape[1])]

    def estimate(self) -> Estimate:
        estimates, rows = [plan.estimate() for plan in self.plans], np.arange(len(self._which))

        def spliced(parts: list, lag: int = 0) -> np.ndarray:
            return np.array(parts)[self._which[np.minimum(rows + lag, rows[-1])], rows]

        first, self.constants = estimates[0], spliced([plan.constants for plan in self.plans])
        lag = getattr(_scheme(self.plan), "lag", 0)  # read-out units report a sample this much later
        return Estimate(
            spliced([estimate.mean for estimate in estimates], lag),
            spliced([estimate.sd for estimate in estimates], lag),
            {name: spliced([estimate.series[name] for estimate in estimates]) for name in first.series},
            {"free_action": float(spliced([_scheme(plan).actions for plan in self.plans]).sum())},
            None if first.motion is None else spliced([estimate.motion for estimate in estimates]),
            facts=first.facts,
        )


def _scheme(plan: Plan) -> Plan:
    """The scheme's own plan, inside any that wrap it."""
    return _scheme(plan.plan) if hasattr(plan, "plan") else plan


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
