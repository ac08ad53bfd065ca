"""The native engine's compiled loop. It runs any circuit's program, so no model waits for a compiler."""

from typing import Any, NamedTuple

import numpy as np

from pcsim._kernels import VECTOR_BYTES, sum_rows
from pcsim.model.operations import DIVIDE, MAX, MIN, apply
from pcsim.support.compiling import compiled

# Instructions are (kind, size, target, a, b), with a factor and an operation. COPY and ROWS write; the rest add.
COPY, SCALED, PRODUCT, APPLY, SYNAPSES, SINGLES, ROWS = range(7)
_FAST = {"contract", "reassoc", "nsz"}
_BARE: dict[str, Any] = {"_nrt": False}  # these loops allocate nothing, so they need count no references
_U = np.uint64  # unsigned indices let loops vectorise


class RowCode(NamedTuple):
    """What ROWS does, line by line.

    Attributes:
        lines: (line, 6): a row's first cell and width; its first term, first product and last term; and an operation.
            With none (-1) it is the weighted sum of its terms. Otherwise it is that of its one term's two rows.
        sources, partners: by term, the first cell of its row, and of another that multiplies it.
    """

    lines: np.ndarray = np.zeros((0, 6), np.int32)
    sources: np.ndarray = np.zeros(0, np.int32)
    partners: np.ndarray = np.zeros(0, np.int32)


class Code(NamedTuple):
    """A circuit's programs, over one array of cells: [states, held variables, shared, rates, scratch].

    Attributes:
        programs: (program, 4): its first and last instruction, and the first and last cell that it clears.
            Program 3p gives phase p's rates, 3p + 1 its `on_enter`, and 3p + 2 what probes need.
        runs: (run, 4): a row of synapses: its target cell, first source cell, first weight and length.
            SYNAPSES sums such rows; SINGLES is quicker where each is one synapse.
        phase_ends: the step at which each phase ends; `step_sizes` are in seconds.
        stages: (stage, 2), as in `stages.STAGES`.
    """

    instructions: np.ndarray
    factors: np.ndarray
    operations: np.ndarray
    programs: np.ndarray
    runs: np.ndarray
    states: int
    rates: int
    phase_ends: np.ndarray
    step_sizes: np.ndarray
    stages: np.ndarray
    rows: RowCode = RowCode()


class Taps(NamedTuple):
    """After `steps[k]` steps, `cells[starts[k]:starts[k + 1]]` go to those `columns` of a sample's row."""

    steps: np.ndarray
    starts: np.ndarray
    cells: np.ndarray
    columns: np.ndarray


class Spiking(NamedTuple):
    """A spiking circuit's neurons, numbered end to end, and their running state.

    Attributes:
        groups: (population, 5): first neuron, size, first cell of excess, refractory steps and reset program.
        thresholds, each_step: the programs that give every excess, and that end a step.
        starts: where each neuron's rows begin in `synapses`: (weight, place in `targets`, delay in steps).
        pending: (step, target), a ring of what is on its way to the cells `targets`.
        ready: the step from which each neuron may fire again.
        counts: the steps taken, and the rows of `log` that hold a spike's (step, neuron).
    """

    groups: np.ndarray
    thresholds: int
    each_step: int
    starts: np.ndarray
    synapses: np.ndarray
    targets: np.ndarray
    pending: np.ndarray
    random_cells: np.ndarray
    ready: np.ndarray
    counts: np.ndarray
    log: np.ndarray


@compiled(error_model="numpy", **_BARE)
def _write_rows(code: RowCode, first_line: int, last_line: int, cells: np.ndarray, weights: np.ndarray) -> None:
    lines, sources, partners = code
    vector = VECTOR_BYTES // cells.itemsize
    for line in range(first_line, last_line):
        to, width, operation, done = np.int64(lines[line, 0]), np.int64(lines[line, 1]), lines[line, 5], 0
        first, middle, last = np.int64(lines[line, 2]), np.int64(lines[line, 3]), np.int64(lines[line, 4])
        if operation >= 0:
            a, b = _U(sources[first]), _U(partners[first])
            for k in range(_U(width)):
                cells[_U(to) + k] = apply(np.int64(operation), np.float64(cells[a + k]), np.float64(cells[b + k]))
            continue
        while width - done > 3 * vector:
            done = sum_rows(4, cells, weights, sources, partners, first, middle, last, to, done, width)
        if width - done > 2 * vector:
            sum_rows(3, cells, weights, sources, partners, first, middle, last, to, done, width)
        elif width - done > vector:
            sum_rows(2, cells, weights, sources, partners, first, middle, last, to, done, width)
        elif width > done:
            sum_rows(1, cells, weights, sources, partners, first, middle, last, to, done, width)


@compiled(fastmath=_FAST, error_model="numpy", **_BARE)
def execute(code: Code, program: int, cells: np.ndarray, weights: np.ndarray) -> None:
    table, runs = code.instructions, code.runs
    for cell in range(code.programs[program, 2], code.programs[program, 3]):
        cells[cell] = 0.0
    for line in range(code.programs[program, 0], code.programs[program, 1]):
        kind, size, to, a, b = table[line, 0], table[line, 1], table[line, 2], table[line, 3], table[line, 4]
        factor, operation = code.factors[line], code.operations[line]
        if kind == SCALED:
            for k in range(size):
                cells[to + k] += factor * cells[a + k]
        elif kind == SYNAPSES:
            for run in range(a, b):
                source, first, total = runs[run, 1], runs[run, 2], 0.0
                for k in range(runs[run, 3]):
                    total += weights[first + k] * cells[source + k]
                cells[runs[run, 0]] += total
        elif kind == PRODUCT:
            for k in range(size):
                cells[to + k] += factor * cells[a + k] * cells[b + k]
        elif kind == SINGLES:
            for k in range(b - a):
                cells[runs[a + k, 0]] += weights[to + k] * cells[runs[a + k, 1]]
        elif kind == ROWS:
            _write_rows(code.rows, np.int64(a), np.int64(b), cells, weights)
        elif kind == APPLY and operation == DIVIDE:
            for k in range(size):
                cells[to + k] += factor * cells[a + k] / cells[b + k]
        elif kind == APPLY and (operation in (MAX, MIN)):
            sign = 1.0 if operation == MAX else -1.0
            for k in range(size):
                x, y = cells[a + k], cells[b + k]
                cells[to + k] += factor * (x if sign * x > sign * y or x != x else y)
        elif kind == APPLY:
            for k in range(size):
                cells[to + k] += factor * apply(operation, cells[a + k], cells[b + k])
        else:
            for k in range(size):
                cells[to + k] = cells[a + k]


@compiled(fastmath=_FAST, **_BARE)
def step(code: Code, phase: int, cells: np.ndarray, weights: np.ndarray, memory: np.ndarray) -> bool:
    """One step of a phase. False if a rate is not finite, with the cells left as they then were."""
    rates, states, seconds = _U(code.rates), _U(code.states), code.step_sizes[phase]
    for stage in range(len(code.stages)):
        execute(code, 3 * phase, cells, weights)
        keep, push, total = code.stages[stage, 0], code.stages[stage, 1], 0.0
        for k in range(states):
            total += cells[rates + k]
        if not abs(total) < 1e150:
            return False
        for k in range(states):
            memory[k] = keep * memory[k] + seconds * cells[rates + k]
            cells[k] += push * memory[k]
    return True


@compiled(error_model="numpy", inline="always", **_BARE)
def _reset(code: Code, program: int, cells: np.ndarray, unit: np.uint64) -> None:
    """`execute` for one unit, of a program that clears nothing and has no synapses."""
    table = code.instructions
    for line in range(code.programs[program, 0], code.programs[program, 1]):
        kind, to, a, b = table[line, 0], table[line, 2] + unit, table[line, 3] + unit, table[line, 4] + unit
        if kind == COPY:
            cells[to] = cells[a]
        elif kind == SCALED:
            cells[to] += code.factors[line] * cells[a]
        else:
            cells[to] += code.factors[line] * apply(code.operations[line], cells[a], cells[b])


@compiled(**_BARE)
def fire(code: Code, spiking: Spiking, cells: np.ndarray, weights: np.ndarray) -> None:
    """End a step: thresholds, the arrival of spikes, resets, then `each_step`."""
    execute(code, spiking.thresholds, cells, weights)
    groups, synapses, pending, log = spiking.groups, spiking.synapses, spiking.pending, spiking.log
    now, logged, ring = spiking.counts[0], spiking.counts[1], len(pending) - 1
    for group in range(len(groups)):
        first, size, excess = _U(groups[group, 0]), _U(groups[group, 1]), _U(groups[group, 2])
        for unit in range(size):
            neuron = first + unit
            if cells[excess + unit] > 0 and spiking.ready[neuron] <= now:
                spiking.ready[neuron] = now + groups[group, 3]
                log[logged, 0], log[logged, 1] = now, neuron
                logged += 1
                for k in range(spiking.starts[neuron], spiking.starts[neuron + _U(1)]):
                    pending[(now + synapses[k, 2]) & ring, synapses[k, 1]] += weights[synapses[k, 0]]
    for k in range(len(spiking.targets)):
        cells[spiking.targets[k]] += pending[now & ring, k]
        pending[now & ring, k] = 0.0
    group = 0
    for k in range(spiking.counts[1], logged):
        while log[k, 1] >= groups[group, 0] + groups[group, 1]:
            group += 1
        _reset(code, groups[group, 4], cells, _U(log[k, 1] - groups[group, 0]))
    execute(code, spiking.each_step, cells, weights)
    spiking.counts[0], spiking.counts[1] = now + 1, logged


@compiled(**_BARE)
def advance(
    code: Code,
    cells: np.ndarray,
    weights: np.ndarray,
    memory: np.ndarray,
    input_cells: np.ndarray,
    inputs: np.ndarray,
    taps: Taps,
    out: np.ndarray,
    first_step: int,
    last_step: int,
    spiking: Spiking | None,
    draws: np.ndarray,
) -> int:
    """Steps `first_step` to `last_step` of each row of `inputs`. Returns the row that diverged, or -1.

    `draws` is (step, random cell), for a single row.
    """
    total = code.phase_ends[-1]
    for row in range(len(inputs)):
        if first_step == 0:
            for k in range(len(input_cells)):
                cells[input_cells[k]] = inputs[row, k]
        phase = tap = 0
        for now in range(first_step, last_step + (last_step == total)):
            while now >= code.phase_ends[phase] and now < total:
                phase += 1
            if now == (code.phase_ends[phase - 1] if phase else 0):
                execute(code, 3 * phase + 1, cells, weights)
            while tap < len(taps.steps) and taps.steps[tap] < now:
                tap += 1
            if tap < len(taps.steps) and taps.steps[tap] == now:
                execute(code, 3 * phase + 2, cells, weights)
                for k in range(taps.starts[tap], taps.starts[tap + 1]):
                    out[row, taps.columns[k]] = cells[taps.cells[k]]
                    if not np.isfinite(cells[taps.cells[k]]):
                        return row
            if now == total:
                break
            if spiking is not None:
                for k in range(len(spiking.random_cells)):
                    cells[spiking.random_cells[k]] = draws[now - first_step, k]
            if not step(code, phase, cells, weights, memory):
                return row
            if spiking is not None:
                fire(code, spiking, cells, weights)
    return -1


@compiled(fastmath=_FAST)
def recur(matrix: np.ndarray, rows: np.ndarray) -> None:
    """Fill the leading columns of each row with `matrix` times the row before."""
    for row in range(1, len(rows)):
        for i in range(len(matrix)):
            total = 0.0
            for j in range(matrix.shape[1]):
                total += matrix[i, j] * rows[row - 1, j]
            rows[row, i] = total
