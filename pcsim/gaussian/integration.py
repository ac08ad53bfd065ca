"""Runge-Kutta steps of a model's flow, and their exact derivatives."""

import numpy as np
from numba import njit

from pcsim.gaussian.roots import add_scaled
from pcsim.model.tape import Tape, run, workspace

_NODE = (0, 1, 1, 2)  # of each stage, in half steps
_WEIGHT = (1 / 6, 1 / 3, 1 / 3, 1 / 6)


@njit(cache=True)
def integrate(
    tape: Tape, outputs: int, state: np.ndarray, along: np.ndarray, weights: np.ndarray, duration: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Fourth-order steps from `state`, given [noises, inputs, time] `along` the ends and middles of the steps.

    Returns the last state, the distance each state travelled, the tape's outputs at every stage, and
    the last arguments used. It stops at the first rate that is not finite.
    """
    size, steps = len(state), len(along) // 2
    registers = workspace(tape)
    point = registers[1 : 1 + tape.arguments]
    for k in range(len(weights)):
        point[len(point) - len(weights) + k] = weights[k]
    state, travel, step = state.copy(), np.zeros(size), duration / steps
    stages = np.zeros((steps, 4, outputs))
    for n in range(steps):
        for stage in range(4):
            for i in range(size):
                point[i] = state[i] + 0.5 * step * _NODE[stage] * stages[n, max(stage - 1, 0), i]
            for i in range(along.shape[1]):
                point[size + i] = along[2 * n + _NODE[stage], i]
            run(tape, registers, stages[n, stage])
            for value in stages[n, stage]:
                if not np.isfinite(value):
                    return state * np.nan, travel, stages, point
        for i in range(size):
            for stage in range(4):
                state[i] += step * _WEIGHT[stage] * stages[n, stage, i]
                travel[i] += step * _WEIGHT[stage] * abs(stages[n, stage, i])
    return state, travel, stages, point


@njit(cache=True)
def sensitivities(
    stages: np.ndarray, rows: np.ndarray, columns: np.ndarray, noises: int, duration: float
) -> tuple[np.ndarray, np.ndarray]:
    """How the last state leans on the first (first, last), and on the noise at each node (node, noise, last).

    `stages` holds the rates, then the Jacobian's entries at (rows, columns).
    """
    steps, size = len(stages), stages.shape[2] - len(rows)
    step = duration / steps
    on_state, on_noise = np.eye(size), np.zeros((2 * steps + 1, noises, size))
    on_rate, on_point, on_end = np.empty((size, size)), np.zeros((size, size)), np.empty((size, size))
    for n in range(steps - 1, -1, -1):
        for stage in range(3, -1, -1):
            onward = 0.5 * step * _NODE[stage + 1] if stage < 3 else 0.0
            for i in range(size):
                for j in range(size):
                    if stage == 3:
                        on_end[i, j] = on_state[i, j]
                    on_rate[i, j] = step * _WEIGHT[stage] * on_end[i, j] + onward * on_point[i, j]
                    on_point[i, j] = 0.0
            for k in range(len(rows)):
                slope = stages[n, stage, size + k]
                if columns[k] < size:
                    add_scaled(on_point[columns[k]], slope, on_rate[rows[k]])
                elif columns[k] < size + noises:
                    add_scaled(on_noise[2 * n + _NODE[stage], columns[k] - size], slope, on_rate[rows[k]])
            add_scaled(on_state.ravel(), 1.0, on_point.ravel())
    return on_state, on_noise


@njit(cache=True)
def fastest_rate(stages: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> float:
    """Roughly the Jacobian's spectral radius over the interval, in a form that ignores the states' units."""
    size = stages.shape[2] - len(rows)
    slopes, fastest = np.zeros((size, size)), 0.0
    for n in range(len(stages)):
        for k in range(len(rows)):
            if columns[k] < size:
                slopes[rows[k], columns[k]] = stages[n, 0, size + k]
        for i in range(size):
            total = 0.0
            for j in range(size):
                total += abs(slopes[i, j] * slopes[j, i])
            fastest = max(fastest, total)
    return np.sqrt(fastest)
