"""Scalar expressions as weighted sums and nonlinear nodes, with exact derivatives.

This is the shape of a dendritic tree: synapses sum, and branches apply a nonlinearity. It also
keeps a dense 200-state model cheap to expand, which a general algebra system does not.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from pcsim.errors import ModelError
from pcsim.model import operations
from pcsim.support import limits

ONE = 0  # the register that holds the number 1


class Sum:
    """A weighted sum of a graph's registers. Never changed once made."""

    __slots__ = ("graph", "terms")

    def __init__(self, graph: Graph, terms: dict[int, float]) -> None:
        self.graph = graph
        self.terms = terms

    @property
    def number(self) -> float | None:
        """Its value, if that is a constant."""
        if len(self.terms) > (ONE in self.terms):
            return None
        return self.terms.get(ONE, 0.0)

    def __add__(self, other: Sum | float) -> Sum:
        return self.graph.total((self, other))

    __radd__ = __add__

    def __sub__(self, other: Sum | float) -> Sum:
        return self.graph.total((self, other), (1.0, -1.0))

    def __rsub__(self, other: float) -> Sum:
        return self.graph.total((other, self), (1.0, -1.0))

    def __neg__(self) -> Sum:
        return self.graph.total((self,), (-1.0,))

    def __mul__(self, other: Sum | float) -> Sum:
        return self.graph.apply("multiply", self, other)

    __rmul__ = __mul__

    def __truediv__(self, other: Sum | float) -> Sum:
        return self.graph.apply("divide", self, other)

    def __rtruediv__(self, other: float) -> Sum:
        return self.graph.apply("divide", other, self)


class Node(NamedTuple):
    operation: str
    a: Sum
    b: Sum
    label: str  # the equation that first used it


class Graph:
    """Registers: the number 1, symbols, and nodes that depend on earlier registers only."""

    def __init__(self) -> None:
        self.nodes: list[Node | None] = [None]
        self.label = ""  # given to each new node
        self._known: dict[tuple, int] = {}
        self._work = 0

    def symbols(self, count: int) -> np.ndarray:
        """`count` new symbols, as an object array of sums."""
        first = len(self.nodes)
        self.nodes += [None] * count
        return as_objects([Sum(self, {first + k: 1.0}) for k in range(count)])

    def constant(self, value: Sum | float) -> Sum:
        if isinstance(value, Sum):
            return value
        return Sum(self, {ONE: float(value)} if value else {})

    def total(self, parts: Iterable[Sum | float], weights: Iterable[float] | None = None) -> Sum:
        terms: dict[int, float] = {}
        for part, weight in ((p, 1.0) for p in parts) if weights is None else zip(parts, weights):
            if weight:
                for register, value in self.constant(part).terms.items():
                    terms[register] = terms.get(register, 0.0) + weight * value
        return Sum(self, {register: value for register, value in terms.items() if value})

    def spend(self, terms: int) -> None:
        """Count work about to be done on a user's equations, and refuse past the limit."""
        self._work += terms
        if self._work > limits.TERMS:
            raise ModelError(f"it takes the model past the limit of {limits.TERMS:,} terms. Make it smaller.")

    def apply(self, operation: str, first: Sum | float, second: Sum | float = 0.0) -> Sum:
        """An operation of `operations.NAMES`, folded where it is linear or constant."""
        a, b = self.constant(first), self.constant(second)
        x, y = a.number, b.number
        if x is not None and y is not None:
            return self.constant(operations.apply(operations.NAMES.index(operation), x, y))
        if operation == "multiply":
            if x is not None:
                return self.total((b,), (x,))
            if y is not None:
                return self.total((a,), (y,))
        elif operation == "divide" and y is not None:
            return self.total((a,), (1 / y if y else math.inf,))
        elif operation == "divide" and x == 0:
            return a
        elif operation == "power" and y in (0, 1, 2):
            return self.constant(1) if y == 0 else a if y == 1 else a * a
        keys = [tuple(sorted(a.terms.items())), tuple(sorted(b.terms.items()))]
        key = (operation, *(sorted(keys) if operation == "multiply" else keys))
        if key not in self._known:
            self._known[key] = len(self.nodes)
            self.nodes.append(Node(operation, a, b, self.label))
        return Sum(self, {self._known[key]: 1.0})

    def needed(self, sums: Iterable[Sum]) -> list[tuple[int, Node]]:
        """The nodes that `sums` depend on, each after its own arguments."""
        found: dict[int, Node] = {}
        waiting = [register for item in sums for register in item.terms]
        while waiting:
            register = waiting.pop()
            if register not in found and (node := self.nodes[register]):
                found[register] = node
                waiting += [*node.a.terms, *node.b.terms]
        return sorted(found.items())

    def gradients(self, sums: Sequence[Sum], symbols: Sequence[Sum]) -> list[dict[int, Sum]]:
        """Each sum's non-zero derivatives, by position in `symbols`."""
        return self._forward(sums, {register_of(s): {k: self.constant(1)} for k, s in enumerate(symbols)})

    def along(self, sums: Sequence[Sum], symbols: Sequence[Sum], rates: Sequence[Sum | float]) -> list[Sum]:
        """Each sum's rate of change when `symbols` change at `rates`."""
        seeds = {register_of(symbol): {0: self.constant(rate)} for symbol, rate in zip(symbols, rates)}
        return [change.get(0, self.constant(0)) for change in self._forward(sums, seeds)]

    def _forward(self, sums: Sequence[Sum], known: dict[int, dict[int, Sum]]) -> list[dict[int, Sum]]:
        def of(item: Sum) -> dict[int, Sum]:
            return self._merge((known[r], weight) for r, weight in item.terms.items() if r in known)

        for register, node in self.needed(sums):
            self.label = node.label
            value = Sum(self, {register: 1.0})
            parts = []
            for argument, rule in zip((node.a, node.b), _SLOPES[node.operation]):
                if inner := of(argument):
                    slope = rule(self.apply, node.a, node.b, value)
                    parts.append(({k: change * slope for k, change in inner.items()}, 1.0))
            if parts:
                known[register] = self._merge(parts)
        return [of(item) for item in sums]

    def _merge(self, parts: Iterable[tuple[Mapping[int, Sum], float]]) -> dict[int, Sum]:
        merged: dict[int, dict[int, float]] = {}
        for gradient, weight in parts:
            for k, change in gradient.items():
                terms = merged.setdefault(k, {})
                for register, value in change.terms.items():
                    terms[register] = terms.get(register, 0.0) + weight * value
        return {k: Sum(self, terms) for k, terms in merged.items() if any(terms.values())}

    def degree(self, sums: Sequence[Sum], symbols: Iterable[Sum]) -> float:
        """The highest polynomial degree of `sums` in `symbols`; infinite if not a polynomial."""
        degrees: dict[int, float] = {register_of(symbol): 1 for symbol in symbols}

        def of(item: Sum) -> float:
            return max((degrees.get(register, 0) for register in item.terms), default=0)

        for register, node in self.needed(sums):
            a, b = of(node.a), of(node.b)
            if node.operation == "multiply" or (node.operation == "divide" and not b):
                degrees[register] = a + b
            elif a or b:
                degrees[register] = math.inf
        return max(map(of, sums), default=0)


def register_of(symbol: Sum) -> int:
    return next(iter(symbol.terms))


def as_objects(sums: Sequence[Sum]) -> np.ndarray:
    return np.fromiter(sums, dtype=object, count=len(sums))


def _power_slope(f: Callable[..., Sum], a: Sum, b: Sum, value: Sum) -> Sum:
    if b.number is not None and b.number < 1:
        return b * value * f("inverse", a)
    return b * f("power", a, b - 1)


# The slopes of each operation in its first and second argument, from (apply, a, b, its value).
_SLOPES: dict[str, tuple[Callable[..., Sum | float], ...]] = {
    "multiply": (lambda f, a, b, y: b, lambda f, a, b, y: a),
    "divide": (lambda f, a, b, y: 1 / b, lambda f, a, b, y: -y / b),
    "power": (_power_slope, lambda f, a, b, y: y * f("log", a)),
    "mod": (lambda f, a, b, y: 1.0, lambda f, a, b, y: -f("floor", a / b)),
    "min": (lambda f, a, b, y: f("step", b - a), lambda f, a, b, y: 1 - f("step", b - a)),
    "max": (lambda f, a, b, y: f("step", a - b), lambda f, a, b, y: 1 - f("step", a - b)),
    "atan2": (lambda f, a, b, y: b / (a * a + b * b), lambda f, a, b, y: -a / (a * a + b * b)),
    "exp": (lambda f, a, b, y: y,),
    "log": (lambda f, a, b, y: 1 / a,),
    "sqrt": (lambda f, a, b, y: 0.5 * f("inverse", y),),
    "sin": (lambda f, a, b, y: f("cos", a),),
    "cos": (lambda f, a, b, y: -f("sin", a),),
    "tan": (lambda f, a, b, y: 1 + y * y,),
    "asin": (lambda f, a, b, y: 1 / f("sqrt", 1 - a * a),),
    "acos": (lambda f, a, b, y: -1 / f("sqrt", 1 - a * a),),
    "atan": (lambda f, a, b, y: 1 / (1 + a * a),),
    "sinh": (lambda f, a, b, y: f("cosh", a),),
    "cosh": (lambda f, a, b, y: f("sinh", a),),
    "tanh": (lambda f, a, b, y: 1 - y * y,),
    "sigmoid": (lambda f, a, b, y: y * (1 - y),),
    "softplus": (lambda f, a, b, y: f("sigmoid", a),),
    "abs": (lambda f, a, b, y: f("sign", a),),
    "sign": (),
    "step": (),
    "floor": (),
    "inverse": (lambda f, a, b, y: -(y * y),),
}
