"""A model's functions and its flow, for many particles at once. Arrays are (coordinate, particle)."""

from typing import NamedTuple

import numpy as np

from pcsim.discretisation.bundles import bundle_registers, run_bundle
from pcsim.model.tape import Tape
from pcsim.support.compiling import compiled

_BLOCK = 128  # particles that share their steps: enough to vectorise, while a hard one slows only these
_SHORTEST = 1e-7  # of a segment: a particle that needs shorter steps has diverged, or left the equations' domain
# A step may also err by these shares of a particle's distance from another, which grows as the cloud spreads, and
# of its own size and travel, which are all that a state with no spread has.
_APART, _ALONE = 1e-4, 1e-9

# Cash and Karp's (1990) pair of orders 5 and 4.
_AT = np.array([0, 1 / 5, 3 / 10, 3 / 5, 1, 7 / 8])
_STAGES = np.array(
    [
        [0, 0, 0, 0, 0, 0],
        [1 / 5, 0, 0, 0, 0, 0],
        [3 / 40, 9 / 40, 0, 0, 0, 0],
        [3 / 10, -9 / 10, 6 / 5, 0, 0, 0],
        [-11 / 54, 5 / 2, -70 / 27, 35 / 27, 0, 0],
        [1631 / 55296, 175 / 512, 575 / 13824, 44275 / 110592, 253 / 4096, 0],
    ]
)
_FIFTH = np.array([37 / 378, 0, 250 / 621, 125 / 594, 0, 512 / 1771])
_ERROR = _FIFTH - np.array([2825 / 27648, 0, 18575 / 48384, 13525 / 55296, 277 / 14336, 1 / 4])


class Grid(NamedTuple):
    """Part of an interval, in pieces. Each has a node at either end and one in the middle.

    Attributes:
        stops: the fractions of the interval at which steps end: nodes, and switches in time.
        nodes: the fractions at which the nodes lie.
        start, end: [inputs, time] at the ends of the whole interval, which lasts `duration`.
        places: the argument that each row of the noises feeds.
    """

    stops: np.ndarray
    nodes: np.ndarray
    start: np.ndarray
    end: np.ndarray
    duration: float
    places: np.ndarray


@compiled()
def evaluate(tape: Tape, values: np.ndarray, places: np.ndarray, shared: np.ndarray) -> np.ndarray:
    """The outputs, where the rows of `values` are the arguments at `places`, and the others are `shared`."""
    outputs, total = len(tape.starts) - 1 - 2 * len(tape.codes), values.shape[1]
    registers, block, out = bundle_registers(tape, _BLOCK), np.empty((outputs, _BLOCK)), np.empty((outputs, total))
    for i in range(len(shared)):
        registers[1 + i] = shared[i]
    for first in range(0, total, _BLOCK):
        count = min(_BLOCK, total - first)
        for i in range(len(places)):
            _copy(registers[1 + places[i]], values[i, first:], count)
        run_bundle(tape, registers, block, count)
        for i in range(outputs):
            _copy(out[i, first:], block[i], count)
    return out


@compiled(inline="always")
def _copy(target: np.ndarray, source: np.ndarray, count: int) -> None:
    for p in range(count):
        target[p] = source[p]


@compiled(inline="always")
def _add(target: np.ndarray, weight: float, source: np.ndarray, count: int) -> None:
    for p in range(count):
        target[p] += weight * source[p]


@compiled()
def _note_fault(arguments: np.ndarray, state: np.ndarray, rates: np.ndarray, step: float, fault: np.ndarray) -> None:
    """The arguments of the step's first stage whose rates were not finite, or else of its last."""
    for i in range(len(fault)):
        fault[i] = arguments[i]
    for stage in range(len(rates)):
        for i in range(len(state)):
            fault[i] = state[i]
            for before in range(stage):
                fault[i] += step * _STAGES[stage, before] * rates[before, i]
        for rate in rates[stage]:
            if not np.isfinite(rate):
                return


@compiled(error_model="numpy", fastmath={"contract"})
def follow(
    tape: Tape, grid: Grid, first_drive: int, states: np.ndarray, noises: np.ndarray, kicks: np.ndarray,
    kicked: np.ndarray, tolerance: np.ndarray, fault: np.ndarray,
) -> float:  # fmt: skip
    """Move `states` along the grid in place, and return the mean number of steps. A lost particle ends as NaN.

    Args:
        noises: (node, channel, particle), smooth or held. They follow a parabola through each piece.
        kicks: (node, kicked state, particle), what white noise adds to the states `kicked` at each node.
        tolerance: (state,), the error allowed in a step, besides `_APART` and `_ALONE`.
        fault: is given the arguments at which a particle was last lost.
    """
    (size, total), steps = states.shape, 0
    registers, rates = bundle_registers(tape, _BLOCK), np.empty((len(_AT), size, _BLOCK))
    now, then = np.empty((size, _BLOCK)), np.empty((size, _BLOCK))
    error, worst, reach = np.empty(_BLOCK), np.empty(_BLOCK), 1.0
    for first in range(0, total, _BLOCK):
        count, node = min(_BLOCK, total - first), 0
        for i in range(size):
            _copy(now[i], states[i, first:], count)
        for k, at in enumerate(grid.stops):
            if at >= grid.nodes[node]:
                while node + 1 < len(grid.nodes) and at >= grid.nodes[node + 1]:
                    node += 1
                for i in range(len(kicked)):
                    _add(now[kicked[i]], 1.0, kicks[node, i, first:], count)
                node += 1
            if k + 1 == len(grid.stops):
                break
            stop, piece = grid.stops[k + 1], 2 * ((node - 1) // 2)
            shortest, half = max(_SHORTEST * (stop - at), 1e-15), grid.nodes[piece + 1] - grid.nodes[piece]
            while at < stop:
                left = np.ceil((stop - at) / reach)
                width = (stop - at) / left
                step = width * grid.duration
                for stage in range(len(_AT)):
                    fraction = min(at + _AT[stage] * width, stop)
                    for i in range(size):
                        _copy(registers[1 + i], now[i], count)
                        for before in range(stage):
                            _add(registers[1 + i], step * _STAGES[stage, before], rates[before, i], count)
                    u = (fraction - grid.nodes[piece]) / half
                    for i in range(len(grid.places)):
                        noise = registers[1 + grid.places[i]]
                        _copy(noise, noises[piece, i, first:], count)
                        _add(noise, u * (u - 3) / 2, noises[piece, i, first:], count)
                        _add(noise, u * (2 - u), noises[piece + 1, i, first:], count)
                        _add(noise, u * (u - 1) / 2, noises[piece + 2, i, first:], count)
                    for i in range(len(grid.start)):
                        registers[1 + first_drive + i] = grid.start[i] + fraction * (grid.end[i] - grid.start[i])
                    run_bundle(tape, registers, rates[stage], count)
                worst[:], alive = 0.0, 0
                while alive < count - 1 and np.isnan(now[0, alive]):
                    alive += 1
                for i in range(size):
                    error[:] = 0.0
                    _copy(then[i], now[i], count)
                    for stage in range(len(_AT)):
                        _add(then[i], step * _FIFTH[stage], rates[stage, i], count)
                        _add(error, step * _ERROR[stage], rates[stage, i], count)
                    centre = now[i, alive]
                    for p in range(count):
                        way = grid.duration * max(abs(rates[0, i, p]), abs(rates[4, i, p]))
                        allowed = tolerance[i] + _APART * abs(now[i, p] - centre) + _ALONE * (abs(now[i, p]) + way)
                        worst[p] += abs(error[p]) / (allowed + 1e-300)
                largest, steps = 0.0, steps + count
                for p in range(count):
                    if worst[p] <= 1e6:
                        largest = max(largest, worst[p])
                    elif np.isfinite(now[0, p]):  # otherwise it is lost already
                        largest = 1e6
                grown = width * min(max(0.9 * (largest + 1e-10) ** -0.2, 0.1), 5.0)
                if largest > 1 and width > shortest:
                    reach = grown
                    continue
                for p in range(count if largest > 1 else 0):
                    if not worst[p] <= 1 and np.isfinite(now[0, p]):
                        _note_fault(registers[1:, p], now[:, p], rates[:, :, p], step, fault)
                for i in range(size):
                    for p in range(count):
                        now[i, p] = then[i, p] if worst[p] <= 1 else np.nan
                at = stop if left == 1 else at + width
                reach = max(grown, reach) if left == 1 or largest > 1 else grown
        for i in range(size):
            _copy(states[i, first:], now[i], count)
    return steps / total
