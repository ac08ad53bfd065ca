"""A model in generalised coordinates: its equations differentiated exactly along time."""

from collections.abc import Sequence
from weakref import WeakKeyDictionary

import numpy as np

from pcsim.model.algebra import Graph, Sum
from pcsim.model.dynamics import Dynamics
from pcsim.model.tape import Function

_made: WeakKeyDictionary[Dynamics, dict[int, list[Function]]] = WeakKeyDictionary()


def time_derivatives(graph: Graph, sums: Sequence[Sum], orders: np.ndarray) -> list[list[Sum]]:
    """`sums` and their derivatives in time. `orders` is (order, quantity): symbols, then their derivatives."""
    found = [list(sums)]
    for order in range(1, len(orders)):
        found.append(graph.along(found[-1], list(orders[:order].ravel()), list(orders[1 : order + 1].ravel())))
    return found


def _functions(dynamics: Dynamics, orders: int) -> list[Function]:
    """By order: that derivative of [flow, readout], from [weights, orders of (states, noises, inputs, time)]."""
    known = _made.setdefault(dynamics, {})
    if orders not in known:
        graph, moving = dynamics.graph, dynamics.parts["time"].stop
        symbols = np.append(dynamics.arguments[:moving], graph.symbols((orders - 1) * moving)).reshape(orders, -1)
        arguments = [*dynamics.arguments[moving:], *symbols.ravel()]
        derived = time_derivatives(graph, dynamics.flow.outputs + dynamics.readout.outputs, symbols)
        known[orders] = [Function(graph, arguments, outputs) for outputs in derived]
    return known[orders]


def motion(
    dynamics: Dynamics, weights: np.ndarray, states: np.ndarray, noises: np.ndarray, drive: np.ndarray
) -> np.ndarray:
    """(sample, order, reported channel), given states, the noises' (sample, order, channel) and [inputs, time].

    Known inputs are taken to stay as they are.
    """
    count, orders, _ = noises.shape
    parts = dynamics.parts
    points = np.zeros((count, len(weights) + orders * parts["time"].stop))
    points[:, : len(weights)] = weights
    moving = points[:, len(weights) :].reshape(count, orders, -1)
    moving[:, 0, parts["states"]], moving[:, :, parts["noises"]] = states, noises
    moving[:, 0, parts["inputs"].start :], moving[:, 1:2, parts["time"]] = drive, 1
    reported = []
    for order, function in enumerate(_functions(dynamics, orders)):
        rates, values = np.hsplit(function(points), [parts["states"].stop])
        moving[:, order + 1 : order + 2, parts["states"]] = rates[:, None]
        reported.append(values)
    return np.stack(reported, axis=1)
