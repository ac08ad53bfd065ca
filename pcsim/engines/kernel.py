"""The native engine's compiled loop. It runs any circuit's program, so no model waits for a compiler."""

from typing import NamedTuple

import numpy as np
from numba import njit

from pcsim.model.operations import apply

# Instructions are (kind, size, target, a, b, operation), each with a factor. All but COPY add to the target.
COPY, SCALED, PRODUCT, APPLY, SYNAPSES = range(5)
_FAST = {"contract", "reassoc", "nsz"}
_U = np.uint64  # unsigned indices let loops vectorise


class Code(NamedTuple):
    """A circuit's programs, over one array of cells: [states, held variables, shared, rates, scratch].

    Attributes:
        programs: (program, 3): its first and last instruction, and the end of the cells that it clears.
            Program 3p gives phase p's rates, 3p + 1 its `on_enter`, and 3p + 2 what probes need.
        runs: (run, 4): a target cell, then the first source cell, first weight and length of a row of synapses.
        phase_ends: the step at which each phase ends; `step_sizes` are in seconds.
        stages: (stage, 2), as in `stages.STAGES`.
    """

    instructions: np.ndarray
    factors: np.ndarray
    programs: np.ndarray
    runs: np.ndarray
    states: int
    rates: int
    phase_ends: np.ndarray
    step_sizes: np.ndarray
    stages: np.ndarray


class Taps(NamedTuple):
    """After `steps[k]` steps, cells `cells[starts[k]:starts[k + 1]]` go to those `columns` of a sample's row."""

    steps: np.ndarray
    starts: np.ndarray
    cells: np.ndarray
    columns: np.ndarray


@njit(cache=True, fastmath=_FAST, error_model="numpy", _nrt=False)
def execute(code: Code, program: int, cells: np.ndarray, weights: np.ndarray) -> None:
    table, runs = code.instructions, code.runs
    for cell in range(_U(code.rates), code.programs[program, 2]):
        cells[cell] = 0.0
    for line in range(code.programs[program, 0], code.programs[program, 1]):
        kind, size, to, a, b = table[line, 0], table[line, 1], table[line, 2], table[line, 3], table[line, 4]
        factor = code.factors[line]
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
        elif kind == APPLY:
            for k in range(size):
                cells[to + k] += factor * apply(np.int64(table[line, 5]), cells[a + k], cells[b + k])
        else:
            for k in range(size):
                cells[to + k] = cells[a + k]


@njit(cache=True, fastmath=_FAST, _nrt=False)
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


@njit(cache=True, _nrt=False)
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
) -> int:
    """Steps `first_step` to `last_step` of each row of `inputs`. Returns the row that diverged, or -1."""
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
            if now < total and not step(code, phase, cells, weights, memory):
                return row
    return -1


@njit(cache=True, fastmath=_FAST)
def recur(matrix: np.ndarray, rows: np.ndarray) -> None:
    """Fill the leading columns of each row with `matrix` times the row before."""
    for row in range(1, len(rows)):
        for i in range(len(matrix)):
            total = 0.0
            for j in range(matrix.shape[1]):
                total += matrix[i, j] * rows[row - 1, j]
            rows[row, i] = total
