"""A circuit as plain data: the only thing that engines and schemes share."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np

from pcsim.errors import InputError, NumericalError


class Port(NamedTuple):
    """One variable of every unit in a population."""

    population: str
    variable: str = "value"


def at(ports: Sequence[Port], variable: str) -> list[Port]:
    """Another variable of the same populations."""
    return [Port(port.population, variable) for port in ports]


SPIKE = "spike"  # the variable of a port that carries a firing population's spikes


class Firing(NamedTuple):
    """A unit fires as a step ends if `excess` is positive, and it has not for `refractory` seconds.

    It then makes the assignments of `reset`, all at once. It goes on integrating while refractory.
    """

    excess: str
    reset: str
    refractory: float = 0.0


@dataclass(frozen=True, eq=False)
class Population:
    """Units that share their equations, written in the model language with time in neural seconds.

    "dx/dt = ..." makes a state and "a = ..." an instantaneous value. Any other name is one of `constants`,
    one of `held`, a modulator of the circuit, a phase (1 during it and otherwise 0; only to make rates), or
    else a synaptic input: the sum of the projections that end on it.

    Attributes:
        role: "error", "prediction", "sense", "dendrite", "readout" or "neuron".
        variable: the model variable that it serves, if any.
        orders: units per channel, which lie side by side; the first is the value itself.
        held: variables that only inputs, spikes and assignments change. With `start`, per-unit constants.
        on_enter: by phase, assignments made all at once as it begins.
        gates: modulators that multiply all its equations and assignments. While one is 0, its units are 0.
        start: initial values of states and held variables; otherwise 0.
        tuned: held variables that a rule may change, such as a gain.
        lags: its units lie in rows of so many, which are wired alike. Only the first `moving` of each are stepped.
        links: by name, held variables of a population of one row, which each row reads lag by lag, like a modulator.
        firing: what makes its units neurons.
        each_step: assignments made all at once as each step ends, after its spikes and resets.
        random: held variables that are drawn afresh at each step, standard normal, from the stream of `seed`.

    The last four are for spiking circuits, where `firing` and `each_step` use only states, held variables
    and constants. Their `on_enter` should read only steady synaptic inputs: in Brian2 those are a step old.
    """

    name: str
    size: int
    role: str
    equations: str = ""
    variable: str = ""
    orders: int = 1
    constants: Mapping[str, float] = field(default_factory=dict)
    held: tuple[str, ...] = ()
    on_enter: Mapping[str, str] = field(default_factory=dict)
    start: Mapping[str, np.ndarray | float] = field(default_factory=dict)
    gates: tuple[str, ...] = ()
    tuned: tuple[str, ...] = ()
    lags: int = 1
    moving: int | None = None
    links: Mapping[str, Port] = field(default_factory=dict)
    firing: Firing | None = None
    each_step: str = ""
    random: tuple[str, ...] = ()
    seed: tuple[int, ...] = (0,)

    @property
    def rows(self) -> int:
        return self.size // self.lags


@dataclass(frozen=True, eq=False)
class Projection:
    """Synapses: each adds `weights` times unit `pre` of `sources` to unit `post` of `targets`.

    Units count through the listed ports, end to end. Synapses sorted by `post`, then `pre`, run fastest.
    If the sources are `SPIKE` ports, each spike adds its weights to states or held variables, `delay`
    seconds later.

    Where units lie in rows, `pre` and `post` count rows. Each entry then stands for a synapse onto every moving unit
    of its row, or every one if `throughout`, from the unit that is `shifts` lags further along, if there is one.
    """

    name: str
    sources: tuple[Port, ...]
    targets: tuple[Port, ...]
    pre: np.ndarray
    post: np.ndarray
    weights: np.ndarray
    delay: float = 0.0
    shifts: np.ndarray | int = 0
    throughout: bool = False

    def shift_of(self, which: np.ndarray) -> np.ndarray:
        return np.broadcast_to(self.shifts, len(self.pre))[which]

    def __post_init__(self) -> None:
        if self.delay and not self.spiking:
            raise InputError(f'projection "{self.name}": only spikes take a delay. Delay rates with pcsim.lab.delay.')

    @property
    def spiking(self) -> bool:
        return any(source.variable == SPIKE for source in self.sources)


class Phase(NamedTuple):
    """Part of the time given to each sample, integrated in equal steps."""

    name: str
    seconds: float
    steps: int


class Bundle(NamedTuple):
    """The synapses of a projection that join one port to one other; `which` finds them in its arrays."""

    source: Port
    target: Port
    pre: np.ndarray
    post: np.ndarray
    which: np.ndarray


@dataclass(frozen=True, eq=False)
class Circuit:
    """Populations and projections that go through `phases` once per sample. Print it to read its equations.

    `modulators` are numbers that every population can read, and a rule can change. A circuit with
    neurons takes Euler steps, equally long in every phase.

    A rate circuit may have up to so many `copies`, which share their inputs and modulators, and no synapse. One runs at
    first, until a rule gives them `SHARES`. Probes record their weighted mean.

    Or it may run in several `lanes`, which share their weights and nothing else, in `single` precision if asked. If it
    does, or its units lie in rows, then a port's values are (row, lag, lane), and a presentation's inputs are those of
    the first lags. Its sizes are one lane's, and a probe counts units through the lanes, end to end.
    """

    populations: Mapping[str, Population]
    projections: Mapping[str, Projection]
    phases: tuple[Phase, ...]
    modulators: Mapping[str, float] = field(default_factory=dict)
    method: Literal["euler", "rk4", "turns"] = "rk4"
    copies: int = 1
    lanes: int = 1
    single: bool = False

    def __post_init__(self) -> None:
        """Refuse what an engine would ignore."""
        spiking = self.spiking
        if spiking and self.method != "euler":
            raise InputError(f'method: a circuit with neurons takes Euler steps, not "{self.method}". Give "euler".')
        for name, population in self.populations.items():
            for phase in population.on_enter.keys() - {phase.name for phase in self.phases}:
                raise InputError(f'population "{name}": on_enter names "{phase}", which is no phase. Remove it.')
            if not spiking and (population.each_step or population.random):
                raise InputError(f'population "{name}": each_step and random need a circuit with neurons. Remove them.')
        for name, projection in self.projections.items():
            if projection.delay and self.steps_in(projection.delay) < 1:
                raise InputError(
                    f'projection "{name}": its delay of {projection.delay:g} s rounds to no step of '
                    f"{self.seconds / self.steps:g} s. Give a longer delay, or a shorter step."
                )

    @property
    def steps(self) -> int:
        """Integration steps per sample."""
        return sum(phase.steps for phase in self.phases)

    @property
    def seconds(self) -> float:
        """Neural time per sample."""
        return sum(phase.seconds for phase in self.phases)

    @property
    def spiking(self) -> bool:
        return any(population.firing for population in self.populations.values())

    @property
    def in_rows(self) -> bool:
        return self.lanes > 1 or self.method == "turns" or any(p.lags > 1 for p in self.populations.values())

    def steps_in(self, seconds: float) -> int:
        """The nearest whole number of a spiking circuit's steps."""
        return round(seconds * self.steps / self.seconds)

    def _rounded(self, seconds: float) -> float:
        return self.steps_in(seconds) * self.seconds / self.steps

    def time_of(self, steps: np.ndarray) -> np.ndarray:
        """Neural seconds into a sample after these numbers of steps."""
        ends = np.cumsum([(0, 0)] + [(phase.steps, phase.seconds) for phase in self.phases], axis=0)
        return np.interp(steps, *ends.T)

    @property
    def units(self) -> int:
        """Its units, not counting dendritic branches or the neurons that make units up."""
        return sum(p.size for p in self.populations.values() if p.role not in ("dendrite", "neuron"))

    @property
    def synapses(self) -> int:
        if self.in_rows:
            return sum(link["synapses"] for link in self.wiring()["projections"])
        return sum(len(projection.weights) for projection in self.projections.values())

    def _reach(self, projection: Projection, bundle: Bundle) -> tuple[np.ndarray, np.ndarray]:
        """For each entry that joins two rows, the first lag that it ends on, and how many."""
        source, target = (self.populations[port.population] for port in bundle[:2])
        shifts, lags = projection.shift_of(bundle.which), None if projection.throughout else target.moving
        first = np.maximum(-shifts, 0)
        return first, np.maximum(np.minimum(lags or target.lags, source.lags - shifts) - first, 0)

    def bundles(self, projection: Projection) -> list[Bundle]:
        """A projection's synapses from unit to unit, split by the ports that they join."""
        found = self.row_bundles(projection)
        for k, bundle in enumerate(found) if self.in_rows else ():
            first, counts = self._reach(projection, bundle)
            entry = np.repeat(np.arange(len(counts)), counts)
            lag, which = np.arange(len(entry)) + (first + counts - counts.cumsum())[entry], bundle.which[entry]
            pre, post = (rows[entry] * self.populations[p.population].lags for p, rows in zip(bundle[:2], bundle[2:4]))
            found[k] = bundle._replace(pre=pre + lag + projection.shift_of(which), post=post + lag, which=which)
        return [bundle for bundle in found if len(bundle.which)]

    def row_bundles(self, projection: Projection) -> list[Bundle]:
        """The same from row to row."""

        def locate(ports: tuple[Port, ...], units: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            firsts = np.cumsum([0] + [self.populations[port.population].rows for port in ports])
            port = np.searchsorted(firsts, units, "right") - 1
            return port, units - firsts[port]

        source, pre = locate(projection.sources, projection.pre)
        target, post = locate(projection.targets, projection.post)
        pair = source * len(projection.targets) + target
        groups = (np.flatnonzero(pair == key) for key in np.flatnonzero(np.bincount(pair)))
        return [
            Bundle(projection.sources[source[k[0]]], projection.targets[target[k[0]]], pre[k], post[k], k)
            for k in groups
        ]

    def wiring(self) -> dict[str, list[dict[str, Any]]]:
        """Which populations there are and how many synapses join them, fit for JSON."""
        counts: Counter[tuple[str, str]] = Counter()
        for projection in self.projections.values():
            for bundle in self.row_bundles(projection):
                count = self._reach(projection, bundle)[1].sum() if self.in_rows else len(bundle.which)
                counts[bundle.source.population, bundle.target.population] += int(count)
        return {
            "populations": [
                {"name": p.name, "size": p.size, "role": p.role, "variable": p.variable}
                for p in self.populations.values()
            ],
            "projections": [{"source": a, "target": b, "synapses": count} for (a, b), count in counts.items()],
        }

    def __str__(self) -> str:
        lines = ["Each sample: " + ", then ".join(f"{p.name} for {1000 * p.seconds:g} ms" for p in self.phases)]
        lines += [f"Up to {self.copies} copies of all this compete"] * (self.copies > 1)
        lines += [f"All this runs in {self.lanes} lanes"] * (self.lanes > 1)
        lines += ["At each step the error units move first"] * (self.method == "turns")
        arriving: dict[str, list[str]] = {}
        for projection in self.projections.values():
            for source, target, _, _, which in self.bundles(projection):
                line = f'{target.variable} += {len(which)} synapses "{projection.name}" from {" ".join(source)}'
                late = f", after {1000 * self._rounded(projection.delay):g} ms" if projection.delay else ""
                arriving.setdefault(target.population, []).append(line + late)
        for p in self.populations.values():
            body = [line.strip() for line in p.equations.strip().splitlines()]
            body += [f"as {phase} begins: {'; '.join(text.splitlines())}" for phase, text in p.on_enter.items()]
            if p.firing:
                excess, reset, refractory = p.firing
                body += [f"fires if {excess} > 0, at least {1000 * refractory:g} ms apart; then {reset}"]
            body += [f"as each step ends: {line.strip()}" for line in p.each_step.strip().splitlines()]
            body += [f"{name} is standard normal at each step" for name in p.random]
            body += [f"all this is multiplied by {gate}" for gate in p.gates]
            body += [f"{name} = {value:g}" for name, value in p.constants.items()]
            body += [f"{name} is held" for name in p.held if name not in p.random]
            body += [f"{name} is {' '.join(port)} at the same lag" for name, port in p.links.items()]
            body += arriving.get(p.name, [])
            lines += ["", f"{p.name} ({p.size} {p.role} units)", *(f"    {line}" for line in body)]
        return "\n".join(lines)


class Probe(NamedTuple):
    """Record `units` of a port (None for all) after each of `steps` steps of every sample.

    Where a phase begins, the value is that after its `on_enter`. A `SPIKE` port takes no steps or units,
    and gives a row for each spike: its sample, the step that it ends, and its unit. In a spiking circuit
    the latest step that can be recorded is the last but one.
    """

    port: Port
    steps: Sequence[int] = ()
    units: np.ndarray | None = None


class Diverged(NumericalError):
    """A unit's value stopped being finite."""

    def __init__(self, population: str, sample: int) -> None:
        super().__init__(population, sample)
        self.population, self.sample = population, sample

    def __str__(self) -> str:
        return f'population "{self.population}" stopped being finite at sample {self.sample}.'
