"""A model's equations and their exact time derivatives, written over a circuit's units."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from pcsim.model.algebra import Graph, Sum, as_objects, register_of
from pcsim.model.generalised import time_derivatives
from pcsim.model.model import Model
from pcsim.schemes.generalised.noises import Noise

Table = dict[str, np.ndarray]  # by variable, (channel, order) sums; derivatives are per tick


class Generalised(NamedTuple):
    """A prediction unit's value is `drives` plus its own state, which moves at `motions` under D.

    `errors` are each hidden equation's, unweighted, on the channels and orders that have noise.
    `free` marks the units whose own state is in use; the rest follow the model exactly.
    """

    drives: Table
    motions: Table
    errors: Table
    free: dict[str, np.ndarray]


def generalise(
    model: Model, graph: Graph, tick: float, noises: Mapping[str, Noise], own: Table, known: Table, lines: Table | None
) -> Generalised:
    """`known` holds the inputs and "t" with their derivatives.

    With `lines`, the inputs as they truly run between samples, a unit's own state is only its departure from
    what its equation predicts. Without, it is the unit's whole value, as in the textbook circuit.
    """
    relative, zero = lines is not None, graph.constant(0)
    depth = own[model.having("output")[0].name].shape[1] + (not relative)
    stand_ins, sides = _differentiate(model, graph, tick, own | known, depth)
    replace = _Substitution(graph)
    for name, table in known.items():
        for k in range(depth):
            replace.define(stand_ins[name][k], table[:, k] if k < table.shape[1] else [zero] * len(table))

    values = {name: np.full((len(table), depth + 1), zero) for name, table in own.items()}
    drives = {name: np.full(table.shape, zero) for name, table in own.items()}
    free = {name: np.zeros(table.shape, bool) for name, table in own.items()}
    errors = {name: np.full((len(n.channels), n.orders), zero) for name, n in noises.items()}
    states = list(model.dynamics.states)
    for name in states:
        values[name][:, 0], free[name][:, 0] = own[name][:, 0], True
    for k in range(depth):
        for name in states:
            replace.define(stand_ins[name][k], values[name][:, k])
        for name, derivatives in sides.items():
            place, predicted = k + (name in states), as_objects([replace(side) for side in derivatives[k]])
            drive, value = predicted.copy(), predicted.copy()
            if name in noises and k < noises[name].orders:
                live = noises[name].channels
                if not relative and name not in model.dynamics.observed:
                    drive[live] = zero
                value[live], free[name][live, place] = drive[live] + own[name][live, place], True
                errors[name][:, k] = value[live] - predicted[live]
            values[name][:, place] = value
            drives[name][:, place : place + 1] = drive[:, None]
            if name not in states:
                replace.define(stand_ins[name][k], value)

    motions = {}
    for name, table in own.items():
        onward = np.column_stack([(table * free[name])[:, 1:], np.full(len(table), zero)])
        whole = not relative and name not in model.dynamics.observed
        motions[name] = (values[name][:, 1 : table.shape[1] + 1] if whole else onward) * free[name]
    if lines is not None and states:
        given = {name: table[:, 0] for name, table in (lines | {name: own[name] for name in states}).items()}
        departures = {name: (own[name] * free[name])[:, 0] for name in noises if name not in states}
        flows = model.dynamics.right_sides(graph, _with_time(given, zero), model.weights, departures)
        for name in states:
            motions[name][:, 0] += flows[name] * tick
    return Generalised(drives, motions, errors, free)


def is_redrawn(noise: Noise) -> bool:
    """Whether it is a white cause that only the states feel, so that each draw shows after its sample."""
    return noise.form == "integral" and noise.variable.role == "cause" and not noise.variable.smoothness


def as_redrawn(
    model: Model, graph: Graph, noises: Mapping[str, Noise], errors: Table, units: Table, ahead: int
) -> Table:
    """The reported channels, with each such cause at its mean over the coming interval, if that was seen."""
    dynamics, departures = model.dynamics, {}
    for name, noise in noises.items():
        means = [bool(ahead) / math.factorial(k + 1) for k in range(noise.orders)]
        departures[name] = np.full(noise.variable.size, graph.constant(0))
        departures[name][noise.channels] = [
            graph.total(orders, means if is_redrawn(noise) else [1.0]) for orders in errors[name]
        ]
    computed = dynamics.reported.keys() - dynamics.states.keys()
    given = {name: table[:, 0] for name, table in units.items() if name not in computed}
    sides = dynamics.right_sides(graph, _with_time(given, graph.constant(0)), model.weights, departures)
    causes = {v.name: sides[v.name] + departures.get(v.name, 0.0) for v in model.having("cause")}
    return {name: (sides | causes | given)[name] for name in dynamics.reported}


def _with_time(given: Table, zero: Sum) -> Table:
    return given | {"t": np.array(given["t"][0] if "t" in given else zero)}


def _differentiate(model: Model, graph: Graph, tick: float, tables: Table, depth: int) -> tuple[Table, Table]:
    """By variable, (order, channel): symbols that stand for it, and its right side over those symbols."""
    symbols = {name: graph.symbols(depth * len(table)).reshape(depth, -1) for name, table in tables.items()}
    given = _with_time({name: table[0] for name, table in symbols.items()}, graph.constant(0))
    sides = model.dynamics.right_sides(graph, given, model.weights)
    every, derived = np.hstack(list(symbols.values())), {}
    for name, side in sides.items():
        per_tick = side * tick if name in model.dynamics.states else side
        derived[name] = np.array([as_objects(row) for row in time_derivatives(graph, list(per_tick), every)])
    return symbols, derived


class _Substitution:
    """Rewrites sums with some of their symbols replaced."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self._known: dict[int, Sum] = {}

    def define(self, symbols: np.ndarray, values: np.ndarray | list[Sum]) -> None:
        self._known |= zip(map(register_of, symbols), values)

    def _linear(self, item: Sum) -> Sum:
        parts = [self._known.get(register, 1.0) for register in item.terms]
        return self.graph.total(parts, item.terms.values())

    def __call__(self, item: Sum) -> Sum:
        for register, node in self.graph.needed([item]):
            if register not in self._known:
                self._known[register] = self.graph.apply(node.operation, *map(self._linear, node[1:3]))
        return self._linear(item)
