"""A model's functions and its flow at many points at once, one to a lane. Arrays are (coordinate, point)."""

import numpy as np

from pcsim._kernels import WIDTH, cut, load, mix, padded_zeros, paste, store
from pcsim.discretisation.integration import NODE, WEIGHT
from pcsim.model.operations import DIVIDE, MAX, MIN, MULTIPLY, POWER, apply
from pcsim.model.tape import Tape
from pcsim.support.compiling import compiled


@compiled()
def bundle_registers(tape: Tape, count: int) -> np.ndarray:
    """Registers for `run_bundle`. The caller writes the arguments from row 1. The last row is scratch."""
    registers = padded_zeros(2 + tape.arguments + len(tape.codes), count)
    for p in range(count):
        registers[0, p] = 1.0
    return registers


@compiled(inline="always")
def _sum(tape: Tape, row: int, registers: np.ndarray, out: np.ndarray, place: int, count: int) -> None:
    for p in range(0, count, WIDTH):
        one = load(registers, 0, p)
        total = mix(0.0, one, 0.0, one)
        for k in range(tape.starts[row], tape.starts[row + 1]):
            total = mix(tape.weights[k], load(registers, np.intp(tape.registers[k]), p), 1.0, total)
        store(out, place, p, total)


@compiled(error_model="numpy", _nrt=False)
def run_bundle(tape: Tape, registers: np.ndarray, out: np.ndarray, count: int) -> None:
    """The tape at `count` points, into the padded `out`. The cheapest operations are vectorised."""
    b = registers[-1]
    for node, code in enumerate(tape.codes):
        a = registers[1 + tape.arguments + node]
        _sum(tape, 2 * node, registers, registers, 1 + tape.arguments + node, count)
        _sum(tape, 2 * node + 1, registers, registers, len(registers) - 1, count)
        if code == MULTIPLY:
            for p in range(count):
                a[p] *= b[p]
        elif code == DIVIDE:
            for p in range(count):
                a[p] /= b[p]
        elif code in (MAX, MIN):
            sign = 1.0 if code == MAX else -1.0
            for p in range(count):
                a[p] = a[p] if sign * a[p] > sign * b[p] else b[p] + 0.0 * a[p]  # the product keeps a NaN
        elif code == POWER:
            for p in range(count):
                a[p] = a[p] * a[p] * a[p] if b[p] == 3 else a[p] ** b[p]
        else:
            for p in range(count):
                a[p] = apply(code, a[p], b[p])
    for k in range(len(out)):
        _sum(tape, 2 * len(tape.codes) + k, registers, out, k, count)


@compiled(error_model="numpy")
def integrate_bundle(
    tape: Tape, states: np.ndarray, noises: np.ndarray, drives: np.ndarray, weights: np.ndarray, edges: np.ndarray,
    duration: float,
) -> np.ndarray:  # fmt: skip
    """As `integrate`, for `states` (state, path) under `noises` (node × noise channel, path) and the shared
    `drives` (node, [inputs, time]). A path that leaves the equations' domain ends as NaN."""
    (size, paths), channels = states.shape, len(noises) // len(drives)
    registers = bundle_registers(tape, paths)
    rates, before, after = padded_zeros(size, paths), padded_zeros(size, paths), padded_zeros(size, paths)
    paste(after, 0, 0, states)
    for k in range(len(weights)):
        registers[1 + tape.arguments - len(weights) + k] = weights[k]
    for n in range(len(drives) // 2):
        step = (edges[n + 1] - edges[n]) * duration
        for stage in range(4):
            at = 2 * n + NODE[stage]
            for i in range(size):
                for p in range(0, paths, WIDTH):
                    if not stage:
                        store(before, i, p, load(after, i, p))
                    store(registers, 1 + i, p, mix(1.0, load(before, i, p), step * NODE[stage] / 2, load(rates, i, p)))
            for i in range(channels):
                for p in range(paths):
                    registers[1 + size + i, p] = noises[at * channels + i, p]
            for i in range(drives.shape[1]):
                for p in range(paths):
                    registers[1 + size + channels + i, p] = drives[at, i]
            run_bundle(tape, registers, rates, paths)
            for i in range(size):
                for p in range(0, paths, WIDTH):
                    store(after, i, p, mix(1.0, load(after, i, p), step * WEIGHT[stage], load(rates, i, p)))
    return cut(after, 0, 0, size, paths)
