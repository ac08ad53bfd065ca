"""Generating the native engine's programs from a circuit."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial

import numpy as np

from pcsim.circuit.network import SPIKE, Circuit, Port, Probe, Projection
from pcsim.circuit.stages import STAGES
from pcsim.circuit.units import EACH_STEP, RESET, THRESHOLD, Unit, parse_unit
from pcsim.engines import kernel
from pcsim.model import operations
from pcsim.model.algebra import ONE, Sum

_SHORT_RUN = 3  # synapses; a projection whose rows average fewer is summed one by one


def make_taps(
    groups: Sequence[Sequence[Probe]], cells_of: Callable[[Probe], np.ndarray]
) -> tuple[kernel.Taps, list[tuple[slice, tuple[int, int]]]]:
    """The taps, and where each group lies in a sample's row of recordings, with its shape (step, unit)."""
    steps, cells, first, places = [np.arange(0)], [np.arange(0)], 0, []
    for group in groups:
        moments = np.array(group[0].steps if group else [0], int)
        units = np.concatenate([np.arange(0), *(cells_of(probe) for probe in group if len(moments))])
        places.append((slice(first, first := first + len(moments) * len(units)), (len(moments), len(units))))
        steps.append(np.repeat(moments, len(units)))
        cells.append(np.tile(units, len(moments)))
    when = np.concatenate(steps)
    columns = np.argsort(when, kind="stable")
    distinct, starts = np.unique(when[columns], return_index=True)
    return kernel.Taps(distinct, np.append(starts, len(when)), np.concatenate(cells)[columns], columns), places


class Program:
    """A circuit laid out in cells, with the code that steps it and the taps that record groups of probes.

    Attributes:
        cells: where each port lies; `shared` holds "1" and each modulator, repeated for every unit.
        kept: how many leading cells carry over from step to step: the states and held variables.
        order: the populations' instantaneous ports, each after those that it depends on.
        excess, resets: by firing population, the first cell of its threshold's excess, and its reset program.
        thresholds, each_step: the programs that a spiking circuit runs after each step.
    """

    def __init__(self, circuit: Circuit, groups: Sequence[Sequence[Probe]], reads: Sequence[Port] = ()) -> None:
        self.circuit = circuit
        watched = [*(p.port for group in groups for p in group if p.port.variable != SPIKE), *reads]
        self.units = {name: parse_unit(circuit, population) for name, population in circuit.populations.items()}
        self.linear = all(unit.linear for unit in self.units.values())
        self.size = 0
        self.cells: dict[Port, slice] = {}
        states = self._place((name, unit.rates) for name, unit in self.units.items())
        self.kept = self._place((p.name, p.held) for p in circuit.populations.values())
        widest = max(population.size for population in circuit.populations.values())
        self.shared = {name: self._take(widest) for name in ("1", *circuit.modulators)}
        self._rates = self._take(states).start
        scratch = self._place((name, [*unit.synaptic, *unit.instants]) for name, unit in self.units.items())

        self.weights: dict[str, slice] = {}
        self._sums: dict[str, tuple[int, ...]] = {}
        self._arriving: dict[Port, list[Projection]] = {}
        runs = [np.zeros((0, 4), int)]
        for projection in circuit.projections.values():
            first = next(reversed(self.weights.values())).stop if self.weights else 0
            self.weights[projection.name] = slice(first, first + len(projection.weights))
            if projection.spiking:
                continue
            done = sum(map(len, runs))
            runs.append(self._as_runs(projection, first))
            kind = kernel.SINGLES if len(runs[-1]) == len(projection.weights) else kernel.SYNAPSES
            self._sums[projection.name] = (kind, 0, first, done, done + len(runs[-1]))
            for target in projection.targets:
                self._arriving.setdefault(target, []).append(projection)

        self._lines: list[tuple[int, ...]] = []
        self._factors: list[float] = []
        self.order: dict[Port, None] = {}
        self._programs: list[tuple[int, int, int, int]] = []
        for phase in circuit.phases:
            self._gated = {name: parse_unit(circuit, p, phase.name) for name, p in circuit.populations.items()}
            for write in (
                self._write_rates,
                partial(self._write_events, phase.name),
                lambda: list(map(self._need, watched)),
            ):
                self.size = scratch
                self._write(write, self._rates)
        self.size = max(program[3] for program in self._programs)
        if circuit.spiking:
            self._write_stepwise(scratch)
        lines = np.array(self._lines, int).reshape(-1, 6)
        self.code = kernel.Code(
            lines[:, :5].astype(np.uint64),
            np.array(self._factors, float),
            lines[:, 5].copy(),
            np.array(self._programs, np.uint64),
            np.concatenate(runs).astype(np.uint64),
            states,
            self._rates,
            np.cumsum([phase.steps for phase in circuit.phases]),
            np.array([phase.seconds / phase.steps for phase in circuit.phases]),
            np.array(STAGES[circuit.method]),
        )
        self.taps, self.columns = make_taps(groups, self._probed)

    def _take(self, count: int) -> slice:
        self.size += count
        return slice(self.size - count, self.size)

    def _place(self, variables: Iterable[tuple[str, Iterable[str]]]) -> int:
        for population, names in variables:
            for name in names:
                self.cells[Port(population, name)] = self._take(self.circuit.populations[population].size)
        return self.size

    def indices(self, ports: Iterable[Port]) -> np.ndarray:
        return np.concatenate([np.arange(0), *(np.arange(self.cells[p].start, self.cells[p].stop) for p in ports)])

    def _as_runs(self, projection: Projection, first_weight: int) -> np.ndarray:
        pre, post = (
            self.indices(projection.sources)[projection.pre],
            self.indices(projection.targets)[projection.post],
        )
        begins = np.flatnonzero((np.diff(pre, prepend=-2) != 1) | (np.diff(post, prepend=-1) != 0))
        if len(begins) * _SHORT_RUN > len(pre):
            begins = np.arange(len(pre))
        return np.column_stack([post[begins], pre[begins], first_weight + begins, np.diff(begins, append=len(pre))])

    def _probed(self, probe: Probe) -> np.ndarray:
        return self.indices([probe.port])[slice(None) if probe.units is None else probe.units]

    def _emit(self, kind: int, size: int, to: int, a: int, b: int = 0, operation: int = 0, factor: float = 1) -> None:
        self._lines.append((kind, size, to, a, b, operation))
        self._factors.append(factor)

    def _write(self, write: Callable[[], object], cleared_from: int) -> int:
        """Add a program, which first clears the cells from `cleared_from` to the last that it takes."""
        self._done: set[object] = set()
        first = len(self._lines)
        write()
        self._programs.append((first, len(self._lines), cleared_from, self.size))
        return len(self._programs) - 1

    def _write_stepwise(self, scratch: int) -> None:
        firing = {name: unit for name, unit in self.units.items() if THRESHOLD in unit.stepwise}
        self.excess: dict[str, int] = {}
        ends = [self.size]

        def thresholds() -> None:
            for name, unit in firing.items():
                self.excess[name] = self._take(self.circuit.populations[name].size).start
                self._add(self.excess[name], name, unit, unit.stepwise[THRESHOLD]["excess"])

        # Resets clear nothing: they rely on the thresholds' program, which clears their scratch too.
        self.size = scratch
        self.resets = {
            name: self._write(partial(self._assign, {name: unit.stepwise[RESET]}), scratch)
            for name, unit in firing.items()
        }
        self.thresholds = self._write(thresholds, scratch)
        ends.append(self.size)
        self.size = scratch
        assigned = {name: unit.stepwise.get(EACH_STEP, {}) for name, unit in self.units.items()}
        self.each_step = self._write(partial(self._assign, assigned), scratch)
        self.size = max(self.size, *ends)

    def _write_rates(self) -> None:
        for name, unit in self._gated.items():
            for state, rate in unit.rates.items():
                self._add(self._rates + self.cells[Port(name, state)].start, name, unit, rate)

    def _write_events(self, phase: str) -> None:
        self._assign({name: unit.events.get(phase, {}) for name, unit in self.units.items()})

    def _assign(self, by_population: dict[str, dict[str, Sum]]) -> None:
        copies = []
        for name, assigned in by_population.items():
            size, unit = self.circuit.populations[name].size, self.units[name]
            for variable, value in assigned.items():
                copies.append((size, self.cells[Port(name, variable)].start, self._take(size).start))
                self._add(copies[-1][2], name, unit, value)
        for copy in copies:
            self._emit(kernel.COPY, *copy)

    def _need(self, port: Port) -> int:
        """Write whatever computes a port, unless this program already has. Returns its first cell."""
        if port not in self._done:
            self._done.add(port)
            unit = self._gated[port.population]
            if port.variable in unit.instants:
                self._add(self.cells[port].start, port.population, unit, unit.instants[port.variable])
                self.order[port] = None
            for projection in self._arriving.get(port, []):
                if projection not in self._done:
                    self._done.add(projection)
                    for source in projection.sources:
                        self._need(source)
                    self._emit(*self._sums[projection.name])
        return self.cells[port].start

    def _add(self, to: int, population: str, unit: Unit, value: Sum) -> None:
        size = self.circuit.populations[population].size
        for register, factor in value.terms.items():
            if node := unit.graph.nodes[register]:
                a, b = (self._operand(population, unit, side) for side in (node.a, node.b))
                kind = kernel.PRODUCT if node.operation == "multiply" else kernel.APPLY
                self._emit(kind, size, to, a, b, operations.NAMES.index(node.operation), factor)
            else:
                self._emit(kernel.SCALED, size, to, self._symbol(population, unit, register), factor=factor)

    def _symbol(self, population: str, unit: Unit, register: int) -> int:
        name = "1" if register == ONE else unit.names[register]
        return self.shared[name].start if name in self.shared else self._need(Port(population, name))

    def _operand(self, population: str, unit: Unit, value: Sum) -> int:
        match list(value.terms.items()):
            case [(register, 1.0)] if unit.graph.nodes[register] is None:
                return self._symbol(population, unit, register)
        scratch = self._take(self.circuit.populations[population].size).start
        self._add(scratch, population, unit, value)
        return scratch
