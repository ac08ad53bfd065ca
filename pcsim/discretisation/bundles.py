"""Runge-Kutta steps of many nearby paths at once, one to a lane."""

import numpy as np

from pcsim._kernels import WIDTH, load, mix, store
from pcsim.discretisation.integration import NODE, WEIGHT
from pcsim.model.operations import MULTIPLY, apply
from pcsim.model.tape import Tape
from pcsim.support.compiling import compiled


@compiled(inline="always")
def _sum(tape: Tape, row: int, registers: np.ndarray, out: np.ndarray, place: int) -> None:
    one = load(registers, 0, 0)
    total = mix(0.0, one, 0.0, one)
    for k in range(tape.starts[row], tape.starts[row + 1]):
        total = mix(tape.weights[k], load(registers, np.intp(tape.registers[k]), 0), 1.0, total)
    store(out, place, 0, total)


@compiled(error_model="numpy")
def integrate_bundle(
    tape: Tape, states: np.ndarray, noises: np.ndarray, drives: np.ndarray, weights: np.ndarray, edges: np.ndarray,
    duration: float,
) -> np.ndarray:  # fmt: skip
    """As `integrate`, for `states` (state, path) under `noises` (node × noise channel, path) and the shared
    `drives` (node, [inputs, time]). A path that leaves the equations' domain ends as NaN."""
    (size, paths), nodes, first = states.shape, len(tape.codes), 1 + tape.arguments
    channels, steps = len(noises) // len(drives), len(drives) // 2
    registers, sides = np.ones((first + nodes, WIDTH)), np.empty((2, WIDTH))
    rates, before, after = np.zeros((size, WIDTH)), np.zeros((size, WIDTH)), np.zeros((size, WIDTH))
    ends = np.empty((size, paths))
    for k in range(len(weights)):
        registers[first - len(weights) + k] = weights[k]
    for path in range(0, paths, WIDTH):
        used = min(WIDTH, paths - path)
        for i in range(size):
            for lane in range(WIDTH):
                after[i, lane], rates[i, lane] = states[i, path + min(lane, used - 1)], 0.0
        for n in range(steps):
            step = (edges[n + 1] - edges[n]) * duration
            for stage in range(4):
                at = 2 * n + NODE[stage]
                for i in range(size):
                    if not stage:
                        store(before, i, 0, load(after, i, 0))
                    store(registers, 1 + i, 0, mix(1.0, load(before, i, 0), step * NODE[stage] / 2, load(rates, i, 0)))
                for i in range(channels):
                    for lane in range(used):
                        registers[1 + size + i, lane] = noises[at * channels + i, path + lane]
                for i in range(drives.shape[1]):
                    for lane in range(WIDTH):
                        registers[1 + size + channels + i, lane] = drives[at, i]
                for node in range(nodes):
                    _sum(tape, 2 * node, registers, sides, 0)
                    _sum(tape, 2 * node + 1, registers, sides, 1)
                    if tape.codes[node] == MULTIPLY:
                        for lane in range(WIDTH):
                            registers[first + node, lane] = sides[0, lane] * sides[1, lane]
                    else:
                        for lane in range(used):
                            registers[first + node, lane] = apply(tape.codes[node], sides[0, lane], sides[1, lane])
                for i in range(size):
                    _sum(tape, 2 * nodes + i, registers, rates, i)
                    store(after, i, 0, mix(1.0, load(after, i, 0), step * WEIGHT[stage], load(rates, i, 0)))
        for i in range(size):
            for lane in range(used):
                ends[i, path + lane] = after[i, lane]
    return ends
