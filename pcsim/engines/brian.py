"""The Brian2 engine: a NeuronGroup per population, and Synapses for each pair that a projection joins.

Brian2 holds summed variables fixed over its time step, so each Runge-Kutta stage takes one tick of
its clock, as does each call of the rule and each phase's `on_enter`. A spiking circuit keeps true time
instead: each tick is one of its steps.
"""

import graphlib
import signal
import sys
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

from pcsim.circuit.network import SPIKE, Bundle, Circuit, Diverged, Population, Port, Projection
from pcsim.circuit.rules import SHARES, Changes, Rule, for_copies
from pcsim.circuit.stages import STAGES, turn_of
from pcsim.circuit.units import EACH_STEP, RESET, THRESHOLD, Unit, parse_unit
from pcsim.engines.brian_text import as_text
from pcsim.errors import InputError
from pcsim.model.algebra import Sum

MOST_STEPS = 5000  # per sample; a tick takes about a millisecond
_TURN = threading.RLock()


def _import_brian2() -> Any:
    """Brian2's import replaces the exception hook, and the handler of Ctrl+C, which fails off the main thread."""
    hook, set_handler, importer = sys.excepthook, signal.signal, threading.get_ident()

    def unless_importing(*arguments: Any) -> Any:
        return None if threading.get_ident() == importer else set_handler(*arguments)

    signal.signal = unless_importing  # type: ignore[assignment]
    try:
        import brian2
    finally:
        sys.excepthook, signal.signal = hook, set_handler
    return brian2


b2 = _import_brian2()


@contextmanager
def numpy_target() -> Iterator[None]:
    """Brian2's preferences, names and parsers are global, so threads take turns with it."""
    with _TURN:
        before = b2.prefs.codegen.target
        b2.prefs.codegen.target = "numpy"
        try:
            yield
        finally:
            b2.prefs.codegen.target = before


def _stage(equations: Any, variables: Any = None, method_options: Any = None) -> str:
    """A Brian2 state updater that makes one stage of `stages.STAGES`."""
    rates = equations.get_substituted_expressions(variables)
    lines = [f"{x}_memory = stage_keep * {x}_memory + stage_step * second * ({rate})" for x, rate in rates]
    return "\n".join(lines + [f"{x} += stage_push * {x}_memory" for x, _ in rates])


def _in_turn(
    turn: int, states: Sequence[str], equations: Any, variables: Any = None, method_options: Any = None
) -> str:
    """One for the method "turns"."""
    rates = dict(equations.get_substituted_expressions(variables))
    return "\n".join(f"{x} += stage_turn{turn} * second * ({rates[x]})" for x in states)


def _at_once(unit: Unit, assigned: Mapping[str, Sum]) -> str:
    lines = [f"new_{name} = {as_text(unit, value)}" for name, value in assigned.items()]
    return "\n".join(lines + [f"{name} = new_{name}" for name in assigned])


class BrianCircuit:
    """A circuit as Brian2 objects.

    Attributes:
        network: the `brian2.Network`. Each sample takes `sample_duration`; run it with `namespace={}`.
        groups: a `NeuronGroup` by population name, with the population's own variable names. Any copies or lanes
            of the circuit lie end to end in it.
        shares: the weights of the copies that count.
        synapses: by projection name, one `Synapses` (weights `w`) for each pair of ports that it joins.
    """

    def __init__(self, circuit: Circuit, inputs: Mapping[Port, np.ndarray], rule: Rule | None = None) -> None:
        if circuit.steps > MOST_STEPS:
            raise InputError(
                f"this circuit is too stiff for Brian2: it needs {circuit.steps:,} steps per sample, and the "
                f'limit is {MOST_STEPS:,}. Use engine="native" or another scheme, or lower the top precision.'
            )
        self.circuit, self.rule, self.shares = circuit, rule, np.ones(1)
        self.repeats = circuit.copies * circuit.lanes
        self._slot = "after_start" if circuit.spiking else "end"  # of the rule, the inputs and `on_enter`
        self._make_schedule()
        self.clock = b2.Clock(circuit.seconds / self.ticks * b2.second, name="pcsim_clock*")
        self.sample_duration = self.ticks * self.clock.dt
        self.network = b2.Network()
        self._make_conductor()
        self._bundles = {name: circuit.bundles(p) for name, p in circuit.projections.items()}
        self._units = {name: parse_unit(circuit, p) for name, p in circuit.populations.items()}
        every = [bundle for bundles in self._bundles.values() for bundle in bundles]
        every = [bundle for bundle in every if bundle.source.variable != SPIKE]
        # Two Synapses cannot sum into one variable, so each bundle has its own.
        self._inlets = {id(bundle): f"{bundle.target.variable}_{k}" for k, bundle in enumerate(every)}
        self._arriving: dict[Port, list[Bundle]] = {}
        for bundle in every:
            self._arriving.setdefault(bundle.target, []).append(bundle)
        self.groups = {
            name: self._make_group(k, population, inputs)
            for k, (name, population) in enumerate(circuit.populations.items())
        }
        for name, population in circuit.populations.items():
            lane, unit = np.divmod(np.arange(population.size * self.repeats), population.size)
            for variable, (source, held) in population.links.items():
                index = lane * circuit.populations[source].size + unit % population.lags
                setattr(self.groups[name], variable, b2.linked_var(self.groups[source], held, index=index))
        rank = self._rank(every)
        self.synapses = {
            name: [
                self._make_pathway(b, projection, f"pathway_{number}_{k}")
                if projection.spiking
                else self._make_synapses(b, projection.weights[b.which], rank[id(b)])
                for k, b in enumerate(self._bundles[name])
            ]
            for number, (name, projection) in enumerate(circuit.projections.items())
        }
        self.first, self.samples = 0, max(map(len, inputs.values()), default=0)  # of the rule's block
        if rule:
            self.network.add(b2.NetworkOperation(self._tick, clock=self.clock, when=self._slot, order=-1))

    def _make_schedule(self) -> None:
        """A row of gates and stage coefficients per tick, and the ticks at which steps begin."""
        circuit, calls = self.circuit, {0, *(self.rule.steps if self.rule else ())}
        rows: list[dict[str, float]] = []
        self._rule_ticks: dict[int, int] = {}
        begins: list[int] = []
        for phase in circuit.phases:
            for k in range(phase.steps):
                before: list[dict[str, float]] = []
                if len(begins) in calls:
                    self._rule_ticks[len(rows)] = len(begins)
                    before.append({"stage_load": not rows})
                if k == 0:
                    before.append({f"enter_{phase.name}": 1})
                if circuit.spiking:
                    begins.append(len(rows))
                    rows.append({phase.name: 1} | {name: gate for row in before for name, gate in row.items()})
                    continue
                rows += before
                begins.append(len(rows))
                if circuit.method == "turns":
                    rows += [{phase.name: 1, f"stage_turn{turn}": phase.seconds / phase.steps} for turn in (0, 1)]
                    continue
                step = {phase.name: 1, "stage_step": phase.seconds / phase.steps}
                rows += [step | {"stage_keep": keep, "stage_push": push} for keep, push in STAGES[circuit.method]]
        self.ticks, self.step_ticks = len(rows), np.array([*begins, len(rows)])
        self._table = {name: [float(row.get(name, 0)) for row in rows] for name in sorted(set().union(*rows))}

    def _make_conductor(self) -> None:
        """One unit whose variables every group reads: gates, stage coefficients and modulators."""
        self._shared = [*self._table, *self.circuit.modulators]
        tables = {f"{name}_at": b2.TimedArray(values, dt=self.clock.dt) for name, values in self._table.items()}
        self.conductor = b2.NeuronGroup(
            1, "\n".join(f"{name} : 1" for name in self._shared), clock=self.clock, namespace=tables, name="conductor"
        )
        looked_up = [f"{name} = {name}_at(tick * dt)" for name in self._table]
        self.conductor.run_regularly("\n".join([f"tick = t_in_timesteps % {self.ticks}", *looked_up]), when="start")
        for name, value in self.circuit.modulators.items():
            setattr(self.conductor, name, value)
        self.network.add(self.conductor)

    def _make_group(self, number: int, population: Population, inputs: Mapping[Port, np.ndarray]) -> Any:
        unit = self._units[population.name]
        lines = [f"d{x}/dt = ({as_text(unit, rate)}) / second : 1" for x, rate in unit.rates.items()]
        method: Any = "euler" if self.circuit.spiking else _stage
        if self.circuit.method == "turns":
            method = partial(_in_turn, turn_of(population.role), list(unit.rates))
        lines += [f"{x}_memory : 1" for x in unit.rates if method is _stage]
        lines += [f"{name} = {as_text(unit, value)} : 1" for name, value in unit.instants.items()]
        lines += [f"{name} : 1" for name in population.held]
        lines += [f"{name} : 1 (linked)" for name in (*self._shared, *population.links)]
        for name in unit.synaptic:
            inlets = [self._inlets[id(b)] for b in self._arriving.get(Port(population.name, name), [])]
            lines += [f"{name} = {' + '.join(inlets)} : 1" if inlets else f"{name} : 1"]
            lines += [f"{inlet} : 1" for inlet in inlets]
        fed = {
            port.variable: self.presented(port, rows[:]) for port, rows in inputs.items() if port[0] == population.name
        }
        firing = population.firing and {
            "threshold": f"{as_text(unit, unit.stepwise[THRESHOLD]['excess'])} > 0",
            "reset": _at_once(unit, unit.stepwise[RESET]),
            "refractory": self.circuit.steps_in(population.firing.refractory) * self.clock.dt,
        }
        group = b2.NeuronGroup(
            population.size * self.repeats,
            "\n".join(lines),
            method=method,
            clock=self.clock,
            namespace={f"{name}_at": b2.TimedArray(rows, dt=self.sample_duration) for name, rows in fed.items()},
            name=f"population_{number}",
            **(firing or {}),
        )
        group.state_updater.active = bool(unit.rates or firing)
        for name in self._shared:
            setattr(group, name, b2.linked_var(self.conductor, name))
        for name, value in population.start.items():
            setattr(group, name, self._spread(population, value))
        code = [f"{x} = (1 - stage_load) * {x} + stage_load * {x}_at(t, i)" for x in fed]
        changes = [
            (name, f"enter_{phase}", as_text(unit, value))
            for phase, assigned in unit.events.items()
            for name, value in assigned.items()
        ]
        code += [f"new_{k} = {value}" for k, (_, _, value) in enumerate(changes)]
        code += [f"{x} = (1 - {gate}) * {x} + {gate} * new_{k}" for k, (x, gate, _) in enumerate(changes)]
        if code:
            group.run_regularly("\n".join(code), when=self._slot, name=f"{group.name}_enter")
        if EACH_STEP in unit.stepwise:
            last = _at_once(unit, unit.stepwise[EACH_STEP])
            group.run_regularly(last, when="after_resets", name=f"{group.name}_each_step")
        if population.random:
            self._add_stream(group, population)
        self.network.add(group)
        return group

    def _spread(self, population: Population, value: Any) -> np.ndarray:
        """A port's values, as its group holds them."""
        if not self.circuit.in_rows:
            return np.resize(value, population.size * self.repeats)
        return np.broadcast_to(value, (population.rows, population.lags, self.repeats)).transpose(2, 0, 1).ravel()

    def presented(self, port: Port, rows: np.ndarray) -> np.ndarray:
        """The same for each presentation's inputs."""
        population = self.circuit.populations[port.population]
        if self.circuit.in_rows:
            rows = np.pad(rows, [(0, 0), (0, 0), (0, population.lags - rows.shape[2]), (0, 0)])
        return np.array([self._spread(population, row) for row in rows])

    def _add_stream(self, group: Any, population: Population) -> None:
        """Brian2's own random numbers come from one global stream, so each population draws its own."""
        stream = np.random.default_rng(population.seed)

        def draw() -> None:
            for name in population.random:
                group.variables[name].set_value(stream.standard_normal(population.size))

        self.network.add(b2.NetworkOperation(draw, clock=self.clock, when="before_groups", order=-1))

    def _rank(self, bundles: list[Bundle]) -> dict[int, int]:
        """An order for the sums in which each follows those that it reads."""

        def feeding(port: Port) -> list[int]:
            unit = self._units[port.population]
            if port.variable not in unit.instants:
                return [id(bundle) for bundle in self._arriving.get(port, [])]
            used = unit.uses(unit.instants[port.variable])
            return [k for name in used for k in feeding(Port(port.population, name))]

        order = graphlib.TopologicalSorter({id(bundle): feeding(bundle.source) for bundle in bundles}).static_order()
        return {key: k for k, key in enumerate(order)}

    def _make_synapses(self, bundle: Bundle, weights: np.ndarray, rank: int) -> Any:
        inlet = f"{self._inlets[id(bundle)]}_post"
        synapses = b2.Synapses(
            self.groups[bundle.source.population],
            self.groups[bundle.target.population],
            f"w : 1\n{inlet} = w * {bundle.source.variable}_pre : 1 (summed)",
            clock=self.clock,
            namespace={},
            name=f"projection_{rank}",
        )
        copy, populations = np.arange(self.repeats)[:, None], self.circuit.populations
        pre, post = (units + copy * populations[port.population].size for units, port in zip(bundle[2:4], bundle[:2]))
        synapses.connect(i=pre.ravel(), j=post.ravel())
        synapses.w = np.tile(weights, len(copy))
        updater = synapses.summed_updaters[inlet]
        updater.when, updater.order = "before_groups", rank
        self.network.add(synapses)
        return synapses

    def _make_pathway(self, bundle: Bundle, projection: Projection, name: str) -> Any:
        synapses = b2.Synapses(
            self.groups[bundle.source.population],
            self.groups[bundle.target.population],
            "w : 1",
            on_pre=f"{bundle.target.variable}_post += w",
            delay=self.circuit.steps_in(projection.delay) * self.clock.dt,
            clock=self.clock,
            namespace={},
            name=name,
        )
        synapses.connect(i=bundle.pre, j=bundle.post)
        synapses.w = projection.weights[bundle.which]
        self.network.add(synapses)
        return synapses

    def read(self, port: Port) -> np.ndarray:
        group = self.groups[port.population]
        if port.variable in self._units[port.population].instants:
            values = group.get_states([port.variable], units=False, subexpressions=True, level=0)[port.variable]
        elif port.variable in self._units[port.population].synaptic and port in self._arriving:
            values = sum(group.variables[self._inlets[id(bundle)]].get_value() for bundle in self._arriving[port])
        else:
            values = group.variables[port.variable].get_value()
        if self.circuit.in_rows:
            return values.reshape(self.repeats, -1, self.circuit.populations[port.population].lags).transpose(1, 2, 0)
        return values.reshape(self.circuit.copies, -1)[: len(self.shares)] if self.circuit.copies > 1 else values

    def check(self, sample: int) -> None:
        """Brian2 only logs a divergence, so look for it."""
        for name, unit in self._units.items():
            if not all(np.abs(self.read(Port(name, state))).max() < 1e150 for state in unit.rates):
                raise Diverged(name, sample)

    def _tick(self) -> None:
        sample, tick = divmod(int(self.clock.variables["timestep"].get_value().item()), self.ticks)
        if tick in self._rule_ticks and sample - self.first < self.samples:
            self.call_rule(sample - self.first, self._rule_ticks[tick])

    def call_rule(self, sample: int, step: int) -> None:
        assert self.rule is not None
        if step == 0:
            self.check(max(sample - 1, 0))
            self._busy = self.rule.idle_until(sample) == sample
        self.change(self.rule(sample, step, self.read) if self._busy else {})

    def change(self, changes: Changes) -> None:
        changes, copies = dict(changes), self.repeats
        if SHARES in changes:
            shares = np.asarray(changes.pop(SHARES))
            self._mirror(min(len(shares), len(self.shares)))
            self.shares = shares
        for name, value in changes.items():
            if name in self.circuit.modulators:
                self.conductor.variables[name].set_value(value)
                continue
            if isinstance(name, Port):
                value = self._spread(self.circuit.populations[name.population], value)
                self.groups[name.population].variables[name.variable].set_value(value)
                continue
            value = for_copies(for_copies(value, len(self.shares)), copies)
            weights = np.broadcast_to(value, (copies, len(self.circuit.projections[name].weights)))
            for bundle, synapses in zip(self._bundles[name], self.synapses[name]):
                synapses.variables["w"].set_value(weights[:, bundle.which].ravel())

    def _mirror(self, first: int) -> None:
        """Brian2 steps every copy, so the idle ones from `first` on are kept like the first of all."""
        for name, unit in self._units.items():
            for state in unit.rates:
                values = self.groups[name].variables[state].get_value().reshape(self.circuit.copies, -1)
                values[first:] = values[0]


def build(circuit: Circuit, inputs: Mapping[Port, np.ndarray], rule: Rule | None) -> BrianCircuit:
    """The objects, checked by a run of no length. Building them needs no compiler."""
    with numpy_target():
        built = BrianCircuit(circuit, inputs, rule)
        built.network.run(0 * b2.second, namespace={})
    return built
