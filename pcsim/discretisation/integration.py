"""Runge-Kutta steps of a model's flow, and their exact derivatives."""

from typing import NamedTuple

import numpy as np

from pcsim._kernels import WIDTH, cut, load, mix, padded_zeros, paste, store
from pcsim.discretisation.grids import collect, lay_out
from pcsim.model.tape import SlopeTape, Tape, new_registers, run
from pcsim.support.compiling import compiled

NODE = (0, 1, 1, 2)  # of each stage, in half steps
WEIGHT = (1 / 6, 1 / 3, 1 / 3, 1 / 6)
_UNDERFLOW = 1e-280  # near which a state that dies away loses its digits


class Attempt(NamedTuple):
    """Where some steps lead, as `integrate` returns it, and how well they follow the flow.

    Attributes:
        error: the largest, as a share of the way travelled.
        rate: the fastest along the way: roughly the Jacobian's spectral radius, in a form that ignores the units.
        stride: the largest product of a step and the rate.
        total: the rate's integral over time.
        lively_rate, lively_stride, lively_total: the same for what oscillates, or is shaken by rough noise.
    """

    state: np.ndarray
    stages: np.ndarray
    point: np.ndarray
    error: float
    rate: float
    stride: float
    total: float
    lively_rate: float
    lively_stride: float
    lively_total: float


@compiled()
def integrate(
    tape: Tape, outputs: int, state: np.ndarray, along: np.ndarray, weights: np.ndarray, edges: np.ndarray,
    duration: float,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:  # fmt: skip
    """Fourth-order steps from `state`, given [noises, inputs, time] `along` the ends and middles of the steps.

    The steps' `edges` are fractions of the `duration`.

    Returns the last state, the distance each state travelled, the tape's outputs at every stage, and
    the last arguments used. It stops at the first rate that is not finite.
    """
    size, steps = len(state), len(along) // 2
    registers = new_registers(tape)
    point = registers[1 : 1 + tape.arguments]
    for k in range(len(weights)):
        point[len(point) - len(weights) + k] = weights[k]
    state, travel = state.copy(), np.zeros(size)
    stages = np.zeros((steps, 4, outputs))
    for n in range(steps):
        step = (edges[n + 1] - edges[n]) * duration
        for stage in range(4):
            for i in range(size):
                point[i] = state[i] + 0.5 * step * NODE[stage] * stages[n, max(stage - 1, 0), i]
            for i in range(along.shape[1]):
                point[size + i] = along[2 * n + NODE[stage], i]
            run(tape, registers, stages[n, stage])
            for value in stages[n, stage]:
                if not np.isfinite(value):
                    return state * np.nan, travel, stages, point
        for i in range(size):
            for stage in range(4):
                state[i] += step * WEIGHT[stage] * stages[n, stage, i]
                travel[i] += step * WEIGHT[stage] * abs(stages[n, stage, i])
    return state, travel, stages, point


@compiled()
def sensitivities(
    stages: np.ndarray, rows: np.ndarray, columns: np.ndarray, noises: int, noise_nodes: int, edges: np.ndarray,
    duration: float,
) -> tuple[np.ndarray, np.ndarray]:  # fmt: skip
    """How the last states (columns) lean on the first, and on the noise (noise node × noise).

    `stages` holds the rates, then the Jacobian's entries at (rows, columns).
    """
    steps, size = len(stages), stages.shape[2] - len(rows)
    on_noise = padded_zeros((2 * steps + 1) * noises, size)
    on_state, on_rate = padded_zeros(size, size), padded_zeros(size, size)
    on_point, on_end = padded_zeros(size, size), padded_zeros(size, size)
    for i in range(size):
        on_state[i, i] = 1.0
    for n in range(steps - 1, -1, -1):
        step = (edges[n + 1] - edges[n]) * duration
        for stage in range(3, -1, -1):
            onward = 0.5 * step * NODE[stage + 1] if stage < 3 else 0.0
            node = (2 * n + NODE[stage]) * noises - size
            for j in range(0, size, WIDTH):
                for i in range(size):
                    if stage == 3:
                        store(on_end, i, j, load(on_state, i, j))
                    later = load(on_point, i, j)
                    store(on_rate, i, j, mix(step * WEIGHT[stage], load(on_end, i, j), onward, later))
                    store(on_point, i, j, mix(0.0, later, 0.0, later))
                for k in range(len(rows)):
                    slope, lean, to = stages[n, stage, size + k], load(on_rate, rows[k], j), columns[k]
                    if to < size:
                        store(on_point, to, j, mix(slope, lean, 1.0, load(on_point, to, j)))
                    elif to < size + noises:
                        store(on_noise, node + to, j, mix(slope, lean, 1.0, load(on_noise, node + to, j)))
                for i in range(size):
                    store(on_state, i, j, mix(1.0, load(on_state, i, j), 1.0, load(on_point, i, j)))
    on_noise = cut(on_noise, 0, 0, len(on_noise), size)
    if noise_nodes < 2 * steps + 1:
        by_node = collect(on_noise.reshape(2 * steps + 1, noises * size), edges, noise_nodes)
        on_noise = by_node.reshape(noise_nodes * noises, size)
    return cut(on_state, 0, 0, size, size), on_noise


@compiled()
def latent_transition(on_state: np.ndarray, lean: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The latents' transition matrix and a root of their noise. `lean` is their slope in [noise latents, draws]."""
    size, first = len(lean), len(lean) - len(on_state)
    matrix = np.zeros((size, size))
    paste(matrix, 0, 0, cut(lean, 0, 0, size, first))
    paste(matrix, first, first, on_state.T)
    return matrix, cut(lean, 0, first, size, lean.shape[1] - first)


@compiled()
def _pace(
    stages: np.ndarray, rows: np.ndarray, columns: np.ndarray, shaken: np.ndarray, edges: np.ndarray, duration: float
) -> tuple[float, ...]:
    """The `Attempt` from its `rate` on. Rough noise drives the `shaken` states."""
    size = stages.shape[2] - len(rows)
    slopes, fastest, stride, total = np.zeros((size, size)), 0.0, 0.0, 0.0
    liveliest, lively_stride, lively_total = 0.0, 0.0, 0.0
    for n in range(len(stages)):
        for k in range(len(rows)):
            if columns[k] < size:
                slopes[rows[k], columns[k]] = stages[n, 0, size + k]
        rate, lively = 0.0, 0.0
        for i in range(size):
            both, signed = 0.0, 0.0
            for j in range(size):
                both, signed = both + abs(slopes[i, j] * slopes[j, i]), signed + slopes[i, j] * slopes[j, i]
            rate, lively = max(rate, both), max(lively, both if shaken[i] else (both - signed) / 2)
        step, rate, lively = (edges[n + 1] - edges[n]) * duration, np.sqrt(rate), np.sqrt(lively)
        fastest, stride, total = max(fastest, rate), max(stride, step * rate), total + step * rate
        liveliest, lively_stride = max(liveliest, lively), max(lively_stride, step * lively)
        lively_total += step * lively
    return fastest, stride, total, liveliest, lively_stride, lively_total


@compiled(error_model="numpy")
def _doubling_error(
    rough: np.ndarray, state: np.ndarray, travel: np.ndarray, stages: np.ndarray, rows: np.ndarray,
    columns: np.ndarray, point: np.ndarray, edges: np.ndarray, duration: float,
) -> float:  # fmt: skip
    """The largest error of `state` as a share of its travel, from the `rough` state that half the steps reach.

    What rounding can cause is not counted: that of the state, and that of the arguments of its rate.
    """
    size, rounding, error = len(state), 1e-13 * np.abs(state) + _UNDERFLOW, 0.0
    for n in range(len(stages)):
        scale = 1e-15 * (edges[n + 1] - edges[n]) * duration
        for k in range(len(rows)):
            rounding[rows[k]] += scale * abs(stages[n, 0, size + k] * point[columns[k]])
    for i in range(size):
        excess = abs(rough[i] - state[i]) - rounding[i]
        if not excess <= 0:
            error = max(error, excess / (15 * travel[i])) if excess < np.inf else np.inf
    return error


@compiled()
def follow(
    flow: SlopeTape, rates: Tape | None, state: np.ndarray, noises: np.ndarray, shaken: np.ndarray, edges: np.ndarray,
    start: np.ndarray, end: np.ndarray, weights: np.ndarray, duration: float,
) -> tuple:  # fmt: skip
    """An `Attempt`, as a plain tuple, which is quicker to return. With no `rates` tape, the error is left at 0."""
    along, size, error = lay_out(noises, edges, start, end), len(state), 0.0
    last, travel, stages, point = integrate(flow.tape, size + len(flow.rows), state, along, weights, edges, duration)
    if rates is not None:
        rough = integrate(rates, size, state, along[::2].copy(), weights, edges[::2].copy(), duration)[0]
        error = _doubling_error(rough, last, travel, stages, flow.rows, flow.columns, point, edges, duration)
    return (last, stages, point, error, *_pace(stages, flow.rows, flow.columns, shaken, edges, duration))
