"""Where, between two samples, a flow switches or changes fast with time or a known input.

Error control sees only what its steps sample, so it would pass over a short pulse. But the *argument* of the function
that makes the pulse is smooth and slow, so that is watched instead, and each change of its zone is found by bisection.
"""

import math
from functools import lru_cache

import numpy as np

from pcsim.errors import NumericalError
from pcsim.model.algebra import ONE, Node, Sum, register_of
from pcsim.model.dynamics import Dynamics
from pcsim.model.tape import Function, SlopeTape, new_registers, run
from pcsim.support import limits
from pcsim.support.compiling import compiled

# What a change of zone means. A jump needs a step to end on either side, and a corner on it. A factor's root only
# guides the search. The rest are smooth, and need steps to end only where they are steep.
_JUMP, _STAIR, _CORNER, _ROOT, _WAVE, _SATURATING, _LOGARITHM = range(7)
_PROBES = 16  # even stretches that the search starts from
_DEPTH = 48  # halvings of an interval, which leave a few rounding errors of a fraction
HAIR = 2.0**-_DEPTH
# Zones to an interval. The fewest steps sample it five times, so they see any slower wave or wider pulse.
_STEEP_WAVE, _STEEP = 6.0, 16.0
_SATURATED = 5.5  # zones, or an argument of 44, whose exponential is lost in rounding


class Switches:
    """The places where an integration step must end, for a model's flow with these learnt `weights`.

    Attributes:
        possible: whether any interval can have cuts.
    """

    def __init__(self, dynamics: Dynamics, weights: np.ndarray) -> None:
        self._watched, self._kinds, self._probes = _watched(dynamics)
        self._weights = np.ascontiguousarray(weights, float)
        self.possible = bool(len(self._kinds))

    def cuts(self, start: np.ndarray, end: np.ndarray) -> np.ndarray:
        """The sorted fractions, strictly inside (0, 1), of an interval whose [inputs, time] go straight between these.

        A jump has one on either side, a hair apart, so that the flow is smooth on every other closed stretch.
        """
        return self.each(start[None], end[None])[0]

    def each(self, starts: np.ndarray, ends: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The `cuts` of many intervals laid end to end, and where those of each begin (interval + 1,)."""
        if not self.possible:
            return np.zeros(0), np.zeros(len(starts) + 1, np.int64)
        search = self._watched.slopes, self._kinds, self._probes
        cuts, firsts = _search_each(*search, starts, ends, self._weights, limits.SWITCHES)
        if (k := len(firsts) - 1) < len(starts):
            raise NumericalError(
                f"between times {starts[k, -1]:g} and {ends[k, -1]:g}, the equations switch or turn more often than "
                f"the limit of {limits.SWITCHES:,} between two samples. Slow them, or start a new trial after the gap."
            )
        return cuts, firsts

    @property
    def felt(self) -> np.ndarray:
        """The learnt weights that the cuts depend on."""
        tape = self._watched.tape
        first = 1 + tape.arguments - len(self._weights)
        return self._weights[np.isin(np.arange(first, 1 + tape.arguments), tape.registers)]


@lru_cache(16)
def _watched(dynamics: Dynamics) -> tuple[Function, np.ndarray, int]:
    """The arguments to watch, as a function of [inputs, time, learnt weights]; the kind of each; and the probes."""
    graph, parts = dynamics.graph, dynamics.parts
    arguments = dynamics.arguments[parts["inputs"].start :]
    driven = parts["time"].stop - parts["inputs"].start
    known, moving = {ONE, *map(register_of, arguments)}, set(map(register_of, arguments[:driven]))
    watched: list[tuple[int, Sum]] = []
    for register, node in dynamics.flow.nodes:
        used = node.a.terms.keys() | node.b.terms.keys()
        if used <= known:
            known.add(register)
            if used & moving:
                moving.add(register)
                watched += _zoned(node)
        elif node.operation in ("sin", "cos", "exp"):  # of a sum, these have a factor that is free of the states
            part = Sum(graph, {r: weight for r, weight in node.a.terms.items() if r in known})
            if part.terms.keys() & moving:
                watched += _zoned(node._replace(a=part))
    # Even zones of a straight argument all show between an interval's two ends.
    needed = [(kind, item) for kind, item in watched if kind != _ROOT]
    straight = all(kind <= _WAVE and graph.degree([item], arguments[:driven]) <= 1 for kind, item in needed)
    watched = needed if straight else watched
    distinct = {(kind, *sorted(item.terms.items())): item for kind, item in watched if item.number is None}
    kinds = np.array([key[0] for key in distinct], np.int64)
    return Function(graph, list(arguments), list(distinct.values()), driven), kinds, 1 if straight else _PROBES


def _zoned(node: Node) -> list[tuple[int, Sum]]:
    """What to watch for one operation."""
    a, b, apply = node.a, node.b, node.a.graph.apply
    match node.operation:
        case "step":
            return [(_JUMP, a)]
        case "sign":
            return [(_JUMP, a), (_JUMP, -a)]
        case "floor":
            return [(_STAIR, a)]
        case "mod":  # the count of periods, rounded just as mod itself rounds it
            return [(_STAIR, (a - apply("mod", a, b)) / b + 0.5), (_ROOT, a / b)]
        case "abs" | "min" | "max":
            return [(_CORNER, a - b)]
        case "multiply":
            return [(_ROOT, a), (_ROOT, b)]
        case "divide":
            return [(_ROOT, a), (_LOGARITHM, b)]
        case "power" if b.number in (3, 4):
            return [(_ROOT, a)]
        case "power":
            return [(_ROOT, a), (_SATURATING, b * apply("log", apply("abs", a)))]
        case "atan2":
            return [(_JUMP, a), (_JUMP, -a), (_SATURATING, a / b)]
        case "sin" | "cos" | "tan":
            return [(_WAVE, a)]
        case "log" | "sqrt" | "inverse":
            return [(_LOGARITHM, a)]
    return [(_SATURATING, a)]


@compiled(error_model="numpy")
def _level(kind: int, value: float) -> float:
    """A number whose whole part is the zone."""
    if value != value:
        return 0.0
    if kind == _STAIR:
        return value
    if kind == _WAVE:
        return value / (math.pi / 2)
    if kind == _SATURATING:
        return math.copysign(min(math.log2(1 + abs(value)), _SATURATED), value)
    if kind == _LOGARITHM:
        return math.log(abs(value) + 1e-300)
    return 1.0 if value > 0 else 0.0


@compiled()
def _search_each(
    slopes: SlopeTape, kinds: np.ndarray, probes: int, starts: np.ndarray, ends: np.ndarray, weights: np.ndarray,
    most: int,
) -> tuple[np.ndarray, np.ndarray]:  # fmt: skip
    """It stops at an interval that has more than `most`."""
    cuts, firsts = [0.0], [0]
    for k in range(len(starts)):
        found = _search(slopes, kinds, probes, starts[k], ends[k], weights, most)
        if len(found) > most:
            break
        cuts.extend(found)
        firsts.append(len(cuts) - 1)
    return np.array(cuts)[1:], np.array(firsts)


@compiled(error_model="numpy")
def _search(
    slopes: SlopeTape, kinds: np.ndarray, probes: int, start: np.ndarray, end: np.ndarray, weights: np.ndarray,
    most: int,
) -> np.ndarray:  # fmt: skip
    """The cuts, from left to right. It gives up with more than `most` of them."""
    count, registers = len(kinds), new_registers(slopes.tape)
    registers[1 + len(start) : 1 + len(start) + len(weights)] = weights
    values, rates = np.empty(count + len(slopes.rows)), np.empty(count)
    # A stack of probes. The first is the left end of the stretch in hand, and the last its right end.
    at, levels = np.empty(_DEPTH + 3), np.empty((_DEPTH + 3, count))
    rising = np.empty((_DEPTH + 3, count), np.bool_)
    cuts, top, probed, fraction = [0.0], 0, 0, 0.0
    for _ in range(4 * _DEPTH * most):  # a few bisections to the full depth for each cut
        for i in range(len(start)):
            registers[1 + i] = start[i] + fraction * (end[i] - start[i])
        run(slopes.tape, registers, values)
        rates[:] = 0.0
        for k in range(len(slopes.rows)):
            rates[slopes.rows[k]] += values[count + k] * (end[slopes.columns[k]] - start[slopes.columns[k]])
        at[top] = fraction
        for k in range(count):  # a rate below 1e-9 of its value may be rounding, which must not pass for a turn
            levels[top, k], rising[top, k] = _level(kinds[k], values[k]), rates[k] > 1e-9 * abs(values[k])
        while top:
            width, halve, jumps, ends = at[top] - at[0], False, False, False
            for k in range(count):
                halve |= rising[0, k] != rising[top, k]  # an argument that turns may have visited another zone
                if np.floor(levels[0, k]) == np.floor(levels[top, k]):
                    continue
                change = abs(levels[top, k] - levels[0, k])
                if kinds[k] <= _ROOT:
                    halve, jumps, ends = True, jumps or kinds[k] <= _STAIR, ends or kinds[k] == _CORNER
                elif change > width * (_STEEP_WAVE if kinds[k] == _WAVE else _STEEP):
                    halve, ends = halve or change > 0.5, True
            if halve and width > HAIR:
                break
            if jumps and at[0] > cuts[-1]:
                cuts.append(at[0])
            if (jumps and at[top] < 1) or (ends and cuts[-1] + 4 * HAIR < at[top] < 1 - 4 * HAIR):
                cuts.append(at[top])
            at[0] = at[top]
            for k in range(count):
                levels[0, k], rising[0, k] = levels[top, k], rising[top, k]
            top -= 1
        if at[0] == 1 or len(cuts) > most + 1:
            return np.array(cuts)[1:]
        probed += not top
        fraction = (at[0] + at[top]) / 2 if top else probed / probes
        top += 1
    return np.zeros(most + 1)
