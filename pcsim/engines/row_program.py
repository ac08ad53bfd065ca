"""Generating the native engine's programs for a circuit whose units lie in rows.

A row holds its lags end to end, each with all its lanes, so one instruction does a synapse for all of them. Zeros lie
between rows, where shifted synapses have no source. Each row's whole equation is done before the next row's.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from pcsim._kernels import VECTOR_BYTES
from pcsim.circuit.network import Circuit, Population, Port, Probe
from pcsim.circuit.stages import STAGES, turn_of
from pcsim.circuit.units import Unit, parse_unit
from pcsim.engines import kernel
from pcsim.engines.program import make_taps
from pcsim.errors import InputError
from pcsim.model import operations
from pcsim.model.algebra import ONE, Sum
from pcsim.support import limits

_NO_SYNAPSE = -1  # indexes the 1 that follows the last weight


class Terms(NamedTuple):
    """Each adds `factor` times a synapse's weight times the row at `source`, and any at `partner`, to its `row`."""

    row: np.ndarray
    source: np.ndarray
    partner: np.ndarray | int
    factor: float
    synapse: np.ndarray | int = _NO_SYNAPSE


class RowProgram:
    """What `Program` is to other circuits.

    Attributes:
        starts: by port, the first cell of each row.
        factors, synapses: by term of `code`, a number and the synapse whose weight it multiplies.
    """

    linear = False  # so it is never composed, which would make it dense

    def __init__(self, circuit: Circuit, groups: Sequence[Sequence[Probe]], reads: Sequence[Port] = ()) -> None:
        self.circuit, self.dtype = circuit, np.dtype(np.float32 if circuit.single else float)
        populations, self._vector = circuit.populations, VECTOR_BYTES // self.dtype.itemsize
        self._units = {name: parse_unit(circuit, population) for name, population in populations.items()}
        ends = np.cumsum([0, *(len(projection.weights) for projection in circuit.projections.values())]).tolist()
        self.weights = dict(zip(circuit.projections, map(slice, ends, ends[1:])))
        self._widest = max(population.lags for population in populations.values()) * circuit.lanes
        self.size, self.order, self._scratch = 0, dict[Port, None](), list[int]()
        self.cells, self.starts, self._margins = dict[Port, slice](), dict[Port, np.ndarray](), self._overhangs()
        states = self._place((name, unit.rates) for name, unit in self._units.items())
        self.kept = self._place((p.name, p.held) for p in populations.values())
        self.shared = {name: self._take(self._widest) for name in ("1", *circuit.modulators)}
        stepped = 0 if circuit.method == "turns" else states  # turns are taken in place
        self._rates = self._take(stepped).start
        self._place((name, unit.instants) for name, unit in self._units.items())
        self.arriving = self._synapses_by_target()

        self._lines, self._terms = [np.zeros((0, 6), int)], [[np.zeros(0, int)] * 4]
        self._blocks: dict[tuple, tuple[int, int]] = {}
        self._calls: list[tuple[int, int]] = []
        programs, watched = [], [*(probe.port for group in groups for probe in group), *reads]
        for phase in circuit.phases:
            self._gated = {name: parse_unit(circuit, p, phase.name) for name, p in populations.items()}
            marks = [len(self._calls)]
            self._write_step(phase.seconds / phase.steps)
            marks.append(len(self._calls))
            self._write_events(phase.name)
            marks.append(len(self._calls))
            self._need(watched, set())
            programs += [(first, last, 0, 0) for first, last in zip(marks, [*marks[1:], len(self._calls)])]
        self._take(4 * self._vector)  # the last row's last block
        sources, partners, self.factors, self.synapses = map(np.concatenate, zip(*self._terms))
        self.code = kernel.Code(
            np.array([(kernel.ROWS, 0, 0, *call) for call in self._calls], np.uint64).reshape(-1, 5),
            np.zeros(len(self._calls)),
            np.zeros(len(self._calls), int),
            np.array(programs, np.uint64),
            np.zeros((0, 4), np.uint64),
            stepped,
            self._rates,
            np.cumsum([phase.steps for phase in circuit.phases]),
            np.array([phase.seconds / phase.steps for phase in circuit.phases]),
            np.array(STAGES["euler" if circuit.method == "turns" else circuit.method]),
            kernel.RowCode(*(array.astype(np.int32) for array in (np.concatenate(self._lines), sources, partners))),
        )
        self.taps, self.columns = make_taps(groups, self._probed)

    def indices(self, port: Port, lags: int) -> np.ndarray:
        """The cells (row, lag, lane) of a port's first so many lags."""
        return self.starts[port][:, None, None] + np.arange(lags * self.circuit.lanes).reshape(lags, -1)

    def _probed(self, probe: Probe) -> np.ndarray:
        population = self.circuit.populations[probe.port.population]
        lane, unit = np.divmod(np.arange(population.size) if probe.units is None else probe.units, population.size)
        row, lag = np.divmod(unit, population.lags)
        return self.starts[probe.port][row] + lag * self.circuit.lanes + lane

    def _take(self, count: int) -> slice:
        first, self.size = self.size, self.size + count + -count % self._vector
        if self.size > limits.ROW_CELLS:
            raise InputError(
                f"this circuit holds over {limits.ROW_CELLS:,} values, which is the limit. "
                "Use fewer lags or twins, or a smaller model."
            )
        return slice(first, first + count)

    def _overhangs(self) -> dict[Port, int]:
        """By source, how many lags of zeros its synapses read on either side of a row."""
        found, populations = dict[Port, int](), self.circuit.populations
        for projection in self.circuit.projections.values():
            shifts, longest = np.append(projection.shifts, 0), max(populations[t].lags for t, _ in projection.targets)
            for source in projection.sources:
                beyond = shifts.max() + longest - populations[source.population].lags
                found[source] = max(found.get(source, 0), -shifts.min(), beyond)
        return found

    def _place(self, variables: Iterable[tuple[str, Iterable[str]]]) -> int:
        for name, names in variables:
            population, lanes = self.circuit.populations[name], self.circuit.lanes
            for port in (Port(name, variable) for variable in names):
                self._take(self._margins.get(port, 0) * lanes)
                stride = (population.lags + self._margins.get(port, 0)) * lanes
                stride += -stride % self._vector
                self.cells[port] = cells = self._take(population.rows * stride)
                self.starts[port] = np.arange(cells.start, cells.stop, stride)
        return self.size

    def _synapses_by_target(self) -> dict[Port, list[tuple[Port, Terms]]]:
        found: dict[Port, list[tuple[Port, Terms]]] = {}
        for name, projection in self.circuit.projections.items():
            for source, target, pre, post, which in self.circuit.row_bundles(projection):
                cells = self.starts[source][pre] + projection.shift_of(which) * self.circuit.lanes
                found.setdefault(target, []).append(
                    (source, Terms(post, cells, -1, 1, self.weights[name].start + which))
                )
        return found

    def _write_step(self, seconds: float) -> None:
        populations, turns = self.circuit.populations, self.circuit.method == "turns"
        for turn in range(1 + turns) if seconds else ():
            due = {
                n: u for n, u in self._gated.items() if u.rates and (not turns or turn_of(populations[n].role) == turn)
            }
            self._need((port for name, unit in due.items() for port in self._inputs(name, unit.rates.values())), set())
            for name, unit in due.items():
                own = {variable: Sum(unit.graph, {register: 1.0}) for register, variable in unit.names.items()}
                jobs = [
                    (self.starts[Port(name, x)], own[x] + seconds * rate)
                    if turns
                    else (self.starts[Port(name, x)] + self._rates, rate)
                    for x, rate in unit.rates.items()
                ]
                self._write(populations[name], unit, jobs, populations[name].moving, ("step", seconds))

    def _write_events(self, phase: str) -> None:
        """Row by row, which is all at once since a row reads nothing that another row assigns."""
        due = {name: unit.events[phase] for name, unit in self._gated.items() if phase in unit.events}
        self._need((port for name, sums in due.items() for port in self._inputs(name, sums.values())), set())
        for name, assigned in due.items():
            jobs = [(self.starts[Port(name, variable)], value) for variable, value in assigned.items()]
            self._write(self.circuit.populations[name], self._gated[name], jobs, None, ("enter", phase), at_once=True)

    def _inputs(self, name: str, sums: Iterable[Sum]) -> list[Port]:
        """The ports that these sums of a population read."""
        used = [Port(name, variable) for value in sums for variable in self._gated[name].uses(value)]
        return used + [source for port in used for source, _ in self.arriving.get(port, [])]

    def _need(self, ports: Iterable[Port], done: set[Port]) -> None:
        """Write whatever computes the instantaneous ones among these ports, unless it is `done`."""
        for port in ports:
            unit = self._gated[port.population]
            if port not in done and port.variable in unit.instants:
                done.add(port)
                self._need(self._inputs(port.population, [value := unit.instants[port.variable]]), done)
                population = self.circuit.populations[port.population]
                self._write(population, unit, [(self.starts[port], value)], None, (port.variable,))
                self.order[port] = None

    def _write(
        self, population: Population, unit: Unit, jobs: list[tuple[np.ndarray, Sum]], lags: int | None, kind: tuple,
        at_once: bool = False,
    ) -> None:  # fmt: skip
        """Call the lines that put each job's value in its rows. Phases share any that they have in common."""
        ungated = self._units[population.name]
        key = population.name, kind, None if unit.names == ungated.names else id(unit)
        if key not in self._blocks:
            writer = _RowWriter(self, population, unit)
            if at_once:
                staged = [(target, writer.staged(value)) for target, value in jobs]
                writer.lines += [(target, -1, [Terms(writer.rows, cells, -1, 1)]) for target, cells in staged]
            for target, value in () if at_once else jobs:
                writer.put(target, value)
            self._blocks[key] = self._add(writer.lines, population.rows, (lags or population.lags) * self.circuit.lanes)
        self._calls.append(self._blocks[key])

    def _add(self, lines: list[tuple[np.ndarray, int, list[Terms]]], rows: int, width: int) -> tuple[int, int]:
        """Each row's `lines` in turn. A line's plain terms come before its products."""
        parts = [[np.zeros(0, int)] * 5]
        for k, (_, _, groups) in enumerate(lines):
            for row, source, partner, factor, synapse in groups:
                slot = 2 * (row * len(lines) + k) + (np.asarray(partner) >= 0)
                parts.append(list(np.broadcast_arrays(slot, source, partner, factor, synapse)))
        slots, *terms = map(np.concatenate, zip(*parts))
        order, first = np.argsort(slots, kind="stable"), sum(map(len, self._lines))
        edges = np.append(0, np.bincount(slots, minlength=2 * rows * len(lines)).cumsum())
        edges += sum(len(each[0]) for each in self._terms)
        targets = np.column_stack([target for target, _, _ in lines]).ravel()
        codes = np.tile([code for _, code, _ in lines], rows)
        self._lines.append(np.column_stack([targets, width + 0 * codes, edges[:-1:2], edges[1::2], edges[2::2], codes]))
        self._terms.append([column[order] for column in terms])
        return first, first + len(targets)

    def scratch(self, number: int) -> int:
        """The first cell of a spare row, which every row may use in its turn."""
        if number == len(self._scratch):
            self._scratch.append(self._take(self._widest).start)
        return self._scratch[number]


class _RowWriter:
    """Gathers one population's `lines`: the cells of each row's target, an operation or -1 for a sum, and terms."""

    def __init__(self, program: RowProgram, population: Population, unit: Unit) -> None:
        self.program, self.population, self.unit, self.rows = program, population, unit, np.arange(population.rows)
        self.lines: list[tuple[np.ndarray, int, list[Terms]]] = []
        self._spares = 0

    def put(self, target: np.ndarray, value: Sum) -> np.ndarray:
        terms = []
        for register, factor in value.terms.items():
            node = self.unit.graph.nodes[register]
            if node and node.operation == "multiply":
                terms.append(Terms(self.rows, self._operand(node.a), self._operand(node.b), factor))
            elif node:
                direct = value.terms == {register: 1.0}
                line = [Terms(self.rows, self._operand(node.a), self._operand(node.b), 1)]
                self.lines.append((target if direct else self._spare(), operations.NAMES.index(node.operation), line))
                if direct:
                    return target
                terms.append(Terms(self.rows, self.lines[-1][0], -1, factor))
            elif (cells := self._symbol(register)) is not None:
                terms.append(Terms(self.rows, cells, -1, factor))
            else:
                arriving = self.program.arriving.get(Port(self.population.name, self.unit.names[register]), [])
                terms += [synapses._replace(factor=factor) for _, synapses in arriving]
        self.lines.append((target, -1, terms))
        return target

    def staged(self, value: Sum) -> np.ndarray:
        return self.put(self._spare(), value)

    def _spare(self) -> np.ndarray:
        self._spares += 1
        return np.full(len(self.rows), self.program.scratch(self._spares - 1))

    def _symbol(self, register: int) -> np.ndarray | None:
        """Its rows, unless it is a synaptic input."""
        name, program = "1" if register == ONE else self.unit.names[register], self.program
        if name in program.shared:
            return np.full(len(self.rows), program.shared[name].start)
        if name in self.population.links:
            return program.starts[self.population.links[name]].repeat(len(self.rows))
        return program.starts.get(Port(self.population.name, name))

    def _operand(self, value: Sum) -> np.ndarray:
        match list(value.terms.items()):
            case [(register, 1.0)] if not self.unit.graph.nodes[register]:
                if (cells := self._symbol(register)) is not None:
                    return cells
        return self.staged(value)
