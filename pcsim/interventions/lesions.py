"""Cutting, silencing and delaying, done to any plan. Its gains do not allow for them."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from pcsim.circuit.network import Circuit, Population, Port, Projection
from pcsim.circuit.rules import Block, Changes, Reader, for_copies
from pcsim.errors import InputError
from pcsim.interventions.descriptions import Intervention, apart
from pcsim.interventions.spells import Spells, during, rounding
from pcsim.run.plan import Plan
from pcsim.support import limits
from pcsim.support.checks import chosen
from pcsim.support.state import State

Masks = dict[str, np.ndarray]  # by projection, over its synapses


def lesioned(plan: Plan, interventions: Sequence[Intervention], time: np.ndarray) -> Plan:
    """The plan under the lesions among these interventions, for samples as many and as far apart as `time`."""
    intact, lesions = plan.circuit, list[Cut]()
    # Delays come last, so that what is cut is not delivered late.
    for lesion in sorted(apart(interventions)[1], key=lambda lesion: lesion["kind"] == "delay"):
        circuit = lesions[-1].circuit if lesions else intact
        if lesion["kind"] == "silence":
            name = chosen("population", lesion["population"], intact.populations)
            lesions.append(Silence(circuit, lesion, _matching(intact, None, name, None)))
        elif lesion["kind"] == "cut":
            lesions.append(Cut(circuit, lesion, _synapses(intact, lesion)))
        else:
            delay = Delay(circuit, lesion, _synapses(intact, lesion), len(time))
            if any(delay.overlaps(other) for other in lesions if isinstance(other, Delay)):
                raise InputError("delay: two delays act on one synapse at once. Give one, with their sum.")
            lesions.append(delay)
        lesions[-1].nudge = rounding(time)
    if not lesions:
        return plan
    plan.excuse(partial(_severed, intact, [lesion for lesion in lesions if not isinstance(lesion, Delay)]))
    return replace(plan, circuit=lesions[-1].circuit, rules=[*plan.rules, *lesions])


def _severed(circuit: Circuit, cuts: Sequence["Cut"], projection: str, presentation: int) -> np.ndarray:
    masks = [cut.synapses[projection] for cut in cuts if projection in cut.synapses and cut.now[presentation]]
    return np.any([np.zeros(len(circuit.projections[projection].pre), bool), *masks], axis=0)


def _matching(circuit: Circuit, name: str | None, source: str | None, target: str | None) -> Masks:
    found: Masks = {}
    for projection in [circuit.projections[name]] if name else circuit.projections.values():
        for bundle in circuit.row_bundles(projection):
            if source in (None, bundle.source.population) and target in (None, bundle.target.population):
                found.setdefault(projection.name, np.zeros(len(projection.pre), bool))[bundle.which] = True
    return found


def _synapses(circuit: Circuit, lesion: Intervention) -> Masks:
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


class Cut(Spells):
    """Synapses of its `circuit` that weigh nothing during the `lesion`, and afterwards what was last asked for."""

    carried: tuple[str, ...] = (*Spells.carried, "_asked")

    def __init__(self, circuit: Circuit, lesion: Intervention, synapses: Masks) -> None:
        self.circuit, self.lesion, self.synapses = circuit, lesion, synapses
        self._asked = {name: circuit.projections[name].weights for name in synapses}

    def spell(self, time: np.ndarray) -> np.ndarray:
        return during(self.lesion, time, self.nudge)

    def __call__(self, presentation: int, step: int, read: Reader) -> Changes:
        switches = not step and self.now[presentation] != self.before[presentation]
        return self._applied(presentation, self._asked) if switches else {}

    def amend(self, presentation: int, changes: Changes) -> Changes:
        if names := self.synapses.keys() & changes.keys():
            self._asked = self._asked | {name: np.array(changes[name], float) for name in names}
        return self._applied(presentation, changes) if names and self.now[presentation] else changes

    def _applied(self, presentation: int, changes: Changes) -> Changes:
        for name in self.synapses.keys() & changes.keys():
            weights = changes[name] + np.zeros(len(self.synapses[name]))
            changes = {**changes, **self._rewired(name, weights, bool(self.now[presentation]))}
        return changes

    def _rewired(self, name: str, weights: np.ndarray, active: bool) -> Changes:
        return {name: np.where(self.synapses[name] & active, 0, weights)}


class Silence(Cut):
    """A population behind a gate, with its outgoing synapses cut."""

    def __init__(self, circuit: Circuit, lesion: Intervention, outgoing: Masks) -> None:
        population, self._gate = circuit.populations[lesion["population"]], f"awake{len(circuit.modulators)}"
        gated = {**circuit.populations, population.name: replace(population, gates=(*population.gates, self._gate))}
        modulators = {**circuit.modulators, self._gate: 1.0}
        super().__init__(replace(circuit, populations=gated, modulators=modulators), lesion, outgoing)

    def __call__(self, presentation: int, step: int, read: Reader) -> Changes:
        return {**super().__call__(presentation, step, read), self._gate: 1.0 - self.now[presentation]}


class Delay(Cut):
    """Synapses fed by axons that take time to conduct. Nothing was sent before the trial began.

    Each axon adds up what it is sent. The rule keeps the recent totals, and has the axon deliver during a
    step the mean that it was sent over that step's span, a delay earlier. Steps are split to half a delay.
    """

    carried = (*Cut.carried, "_totals", "_carried", "_taken", "_ends")

    def __init__(self, circuit: Circuit, lesion: Intervention, synapses: Masks, samples: int) -> None:
        super().__init__(circuit, lesion, synapses)
        if circuit.in_rows:
            raise InputError("delay: the window circuit is unstable if its synapses lag. Use another scheme.")
        if any(circuit.projections[name].spiking for name in synapses):
            raise InputError("delay: those synapses carry spikes. Use the spiking setting delay, or name others.")
        longest, seconds = max(phase.seconds / phase.steps for phase in circuit.phases), lesion["ms"] / 1000
        split = math.ceil(2 * longest / seconds - 1e-9)
        self.phases = tuple(phase._replace(steps=phase.steps * split) for phase in circuit.phases)
        self.circuit = circuit = self._with_axons(replace(circuit, phases=self.phases))
        self._check_size(samples)
        self.steps, self._taken = tuple(range(circuit.steps)), 0

        self._ends = ends = circuit.time_of(np.arange(circuit.steps + 1))
        self._lengths = np.where(np.diff(ends) > 0, np.diff(ends), np.inf)
        laps, within = np.divmod(ends - seconds, circuit.seconds)
        earlier = laps * circuit.steps + np.interp(within, ends, np.arange(len(ends)))
        self._earlier, self._share = np.floor(earlier).astype(int), earlier % 1
        memory = int((np.arange(len(ends)) - self._earlier).max()) + 2
        self._totals = np.zeros((memory, circuit.copies * circuit.populations[self._axons].size))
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

    def _check_size(self, presentations: int) -> None:
        if (total := self.circuit.steps * presentations) > limits.DELAYED_STEPS:
            raise InputError(
                f"delay: this trial would take {total:,} steps, past the limit of {limits.DELAYED_STEPS:,}. "
                "Use a longer delay, fewer samples or a less stiff scheme."
            )

    def overlaps(self, other: "Delay") -> bool:
        both, shared = (self.lesion, other.lesion), self.synapses.keys() & other.synapses.keys()
        at_once = max(each.get("start", -math.inf) for each in both) < min(each.get("stop", math.inf) for each in both)
        return at_once and any((self.synapses[name] & other.synapses[name]).any() for name in shared)

    def begin(self, block: Block) -> None:
        self._check_size(len(block))
        super().begin(block)
        self._first, self._taken = self._taken, self._taken + len(block)

    def end(self, read: Reader) -> None:
        self._totals[self._taken * len(self.steps) % len(self._totals)] = self._sent(read)

    def resume(self, state: State) -> None:
        """Totals that were kept at other steps are interpolated."""
        ends, totals = self._ends, self._totals
        super().resume(state)
        if not np.array_equal(ends, self._ends):
            (rows, times), (kept, then) = self._history(ends, totals), self._history(self._ends, self._totals)
            totals[rows] = np.transpose([np.interp(times, then, axon) for axon in self._totals[kept].T])
            self._ends, self._totals = ends, totals

    def _history(self, ends: np.ndarray, totals: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The rows of a ring of totals, oldest first, and their times before the present."""
        back, steps = np.arange(1 - len(totals), 1), len(ends) - 1
        return (self._taken * steps + back) % len(totals), back // steps * ends[-1] + ends[back % steps]

    def idle_until(self, presentation: int) -> int:
        return presentation

    def _rewired(self, name: str, weights: np.ndarray, active: bool) -> Changes:
        late = weights[..., self.synapses[name]] * active
        return {**super()._rewired(name, weights, active), f"{self._axons}.{name}": late}

    def __call__(self, presentation: int, step: int, read: Reader) -> Changes:
        totals, first = self._totals, (self._first + presentation) * len(self.steps)
        total = self._sent(read)
        totals[(first + step) % len(totals)] = total
        if step == 0:
            self._carried = total
        rows, share = first + self._earlier[step : step + 2], self._share[step : step + 2, None]
        before, after = (1 - share) * totals[rows % len(totals)] + share * totals[(rows + 1) % len(totals)]
        late = ((after - before) / self._lengths[step]).reshape(self.circuit.copies, -1)
        return {**super().__call__(presentation, step, read), self._axons: late if len(late) > 1 else late[0]}

    def _sent(self, read: Reader) -> np.ndarray:
        """Each axon's total so far, copy by copy."""
        return self._carried + for_copies(read(Port(self._axons, "total")), self.circuit.copies).ravel()
