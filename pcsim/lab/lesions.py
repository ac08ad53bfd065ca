"""Cutting, silencing and delaying, done to any plan's circuit and rule. The rule is not told."""

import math
from dataclasses import replace

import numpy as np

from pcsim.circuit.network import Changes, Circuit, Population, Port, Projection, Reader
from pcsim.errors import InputError
from pcsim.lab.altered import Altered
from pcsim.lab.choices import during
from pcsim.lab.interventions import Intervention
from pcsim.model.syntax import parse_equations
from pcsim.schemes.plan import Plan
from pcsim.support import limits
from pcsim.support.checks import chosen

Synapses = dict[str, np.ndarray]  # by projection, a mask over its synapses


def lesioned(plan: Plan, lesions: list[Intervention], time: np.ndarray) -> Plan:
    """The plan with these lesions, for a trial with these sample times."""
    intact = plan.circuit
    delayed: list[Delay] = []
    # Delays come last, so that what is cut is not delivered late.
    for lesion in sorted(lesions, key=lambda lesion: lesion["kind"] == "delay"):
        active = during(lesion, time)[plan.rows]
        if lesion["kind"] == "silence":
            name = chosen("population", lesion["population"], intact.populations)
            plan = Silence(plan, active, _matching(intact, None, name, None), name)
        elif lesion["kind"] == "cut":
            plan = Cut(plan, active, _synapses(intact, lesion))
        else:
            plan = Delay(plan, active, _synapses(intact, lesion), lesion["ms"] / 1000)
            if any(plan.overlaps(other) for other in delayed):
                raise InputError("delay: two delays act on one synapse at once. Give one, with their sum.")
            delayed.append(plan)
    return plan


def _matching(circuit: Circuit, name: str | None, source: str | None, target: str | None) -> Synapses:
    found: Synapses = {}
    for projection in [circuit.projections[name]] if name else circuit.projections.values():
        for bundle in circuit.bundles(projection):
            if source in (None, bundle.source.population) and target in (None, bundle.target.population):
                found.setdefault(projection.name, np.zeros(len(projection.pre), bool))[bundle.which] = True
    return found


def _synapses(circuit: Circuit, lesion: Intervention) -> Synapses:
    choices = {
        "projection": list(circuit.projections),
        "source": list(circuit.populations),
        "target": list(circuit.populations),
    }
    name, source, target = (
        chosen(key, lesion[key], names) if key in lesion else None for key, names in choices.items()
    )
    if found := _matching(circuit, name, source, target):
        return found
    near = {
        f'"{projection.name}" from {bundle.source.population} to {bundle.target.population}': None
        for projection in circuit.projections.values()
        for bundle in circuit.bundles(projection)
        if projection.name == name or bundle.source.population == source or bundle.target.population == target
    }
    raise InputError(f"{lesion['kind']}: no synapse matches. The nearest are: {'; '.join(near) or 'none'}.")


class Cut(Altered):
    """Synapses that weigh nothing while it is `active`, and afterwards what the rule last asked for."""

    def __init__(self, plan: Plan, active: np.ndarray, synapses: Synapses) -> None:
        super().__init__(plan, active)
        self.synapses = synapses
        self._asked = {name: plan.circuit.projections[name].weights.copy() for name in synapses}

    def __call__(self, sample: int, step: int, read: Reader) -> Changes:
        changes, switches = dict(super().__call__(sample, step, read)), self.switches(sample, step)
        for name, weights in self._asked.items():
            if switches or name in changes:
                weights[:] = changes.get(name, weights)
                changes |= self._rewired(name, weights, self.state[sample])
        return changes

    def _rewired(self, name: str, weights: np.ndarray, active: bool) -> Changes:
        return {name: np.where(self.synapses[name] & active, 0, weights)}


class Silence(Cut):
    """A population whose equations, and whatever is fed to it, are multiplied by a gate."""

    def __init__(self, plan: Plan, active: np.ndarray, outgoing: Synapses, name: str) -> None:
        super().__init__(plan, active, outgoing)
        circuit = plan.circuit
        population, self._gate = circuit.populations[name], f"awake{len(circuit.modulators)}"
        first = circuit.phases[0].name
        cleared = {e.name for e in parse_equations(population.equations).values() if e.differential}
        cleared |= {"value"} if Port(name) in plan.inputs else set()
        events = {first: "", **population.on_enter}
        for variable in sorted(cleared - parse_equations(events[first]).keys()):
            events[first] += f"\n{variable} = {variable}"
        gated = replace(
            population,
            equations=self._gated(population.equations),
            on_enter={phase: self._gated(text) for phase, text in events.items() if text},
        )
        self.circuit = replace(
            circuit,
            populations={**circuit.populations, name: gated},
            modulators={**circuit.modulators, self._gate: 1.0},
        )

    def _gated(self, text: str) -> str:
        sides = (equation.text.split("=", 1) for equation in parse_equations(text).values())
        return "\n".join(f"{left}= {self._gate} * ({right.strip()})" for left, right in sides)

    def __call__(self, sample: int, step: int, read: Reader) -> Changes:
        gate = {self._gate: float(not self.state[sample])} if self.switches(sample, step) else {}
        return {**super().__call__(sample, step, read), **gate}


class Delay(Cut):
    """Synapses fed by axons that take `seconds` to conduct. Nothing was sent before the trial began.

    Each axon adds up what it is sent. The rule keeps the recent totals, and has the axon deliver during a
    step the mean that it was sent over that step's span, a delay earlier. Steps are split to half a delay.
    """

    def __init__(self, plan: Plan, active: np.ndarray, synapses: Synapses, seconds: float) -> None:
        super().__init__(plan, active, synapses)
        if any(plan.circuit.projections[name].spiking for name in synapses):
            raise InputError("delay: those synapses carry spikes. Use the spiking setting delay, or name others.")
        longest = max(phase.seconds / phase.steps for phase in plan.circuit.phases)
        self._split = split = math.ceil(2 * longest / seconds - 1e-9)
        if (total := split * plan.circuit.steps * len(self.rows)) > limits.DELAYED_STEPS:
            raise InputError(
                f"delay: this trial would take {total:,} steps, past the limit of {limits.DELAYED_STEPS:,}. "
                "Use a longer delay, fewer samples or a less stiff scheme."
            )
        phases = tuple(phase._replace(steps=phase.steps * split) for phase in plan.circuit.phases)
        self.renumber(lambda step: split * step)
        self.circuit = circuit = self._with_axons(replace(plan.circuit, phases=phases))
        self.steps = tuple(range(circuit.steps))

        ends = circuit.time_of(np.arange(circuit.steps + 1))
        self._lengths = np.where(np.diff(ends) > 0, np.diff(ends), np.inf)
        laps, within = np.divmod(ends - seconds, circuit.seconds)
        earlier = laps * circuit.steps + np.interp(within, ends, np.arange(len(ends)))
        self._earlier, self._share = np.floor(earlier).astype(int), earlier % 1
        memory = int((np.arange(len(ends)) - self._earlier).max()) + 2
        self._totals = np.zeros((memory, circuit.populations[self._axons].size))
        self._carried = np.zeros(self._totals.shape[1])

    def _with_axons(self, circuit: Circuit) -> Circuit:
        self._axons = name = f"delay{len(circuit.populations)}"
        used = {
            key: np.unique(circuit.projections[key].pre[mask], return_inverse=True)
            for key, mask in self.synapses.items()
        }
        added, size = [], 0
        for key, (units, which) in used.items():
            old, axons = circuit.projections[key], size + np.arange(len(units))
            sent, post = (Port(name, "sent"),), old.post[self.synapses[key]]
            added += [
                Projection(f"{name}.from.{key}", old.sources, sent, units, axons, np.ones(len(units))),
                Projection(f"{name}.{key}", (Port(name),), old.targets, axons[which], post, 0.0 * post),
            ]
            size += len(units)
        each = np.arange(size)
        added.append(Projection(name, (Port(name, "one"),), (Port(name, "late"),), each, each, 0.0 * each))
        population = Population(
            name,
            size,
            "dendrite",
            "dtotal/dt = sent\nvalue = late",
            held=("one",),
            on_enter={circuit.phases[0].name: "total = 0"},
            start={"one": 1.0},
        )
        return replace(
            circuit,
            populations={**circuit.populations, name: population},
            projections={**circuit.projections, **{projection.name: projection for projection in added}},
        )

    def overlaps(self, other: "Delay") -> bool:
        shared = self.synapses.keys() & other.synapses.keys()
        return (self.state & other.state).any() and any(
            (self.synapses[name] & other.synapses[name]).any() for name in shared
        )

    def idle_until(self, sample: int) -> int:
        return sample

    def _rewired(self, name: str, weights: np.ndarray, active: bool) -> Changes:
        late = weights[self.synapses[name]] * active
        return {**super()._rewired(name, weights, active), f"{self._axons}.{name}": late}

    def __call__(self, sample: int, step: int, read: Reader) -> Changes:
        totals, first = self._totals, sample * len(self.steps)
        total = self._carried + read(Port(self._axons, "total"))
        totals[(first + step) % len(totals)] = total
        if step == 0:
            self._carried = total
        rows, share = first + self._earlier[step : step + 2], self._share[step : step + 2, None]
        before, after = (1 - share) * totals[rows % len(totals)] + share * totals[(rows + 1) % len(totals)]
        changes = {} if step % self._split else super().__call__(sample, step // self._split, read)
        return {**changes, self._axons: (after - before) / self._lengths[step]}
