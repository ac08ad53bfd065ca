"""Assembling a circuit, and growing the dendrites that compute a model's equations."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from pcsim.circuit.network import Circuit, Phase, Population, Port, Projection
from pcsim.model.algebra import ONE, Graph, Sum, register_of
from pcsim.model.operations import BINARY
from pcsim.model.tape import Function

TONIC = Port("tonic")
_INFIX = {"multiply": "a * b", "divide": "a / b", "power": "a ^ b", "mod": "a % b"}
_INFIX["inverse"] = "abs(sign(a)) / (a + 1 - abs(sign(a)))"

Coefficients = dict[int, Sum | float]


def units(role: str, *equations: str, held: Any = (), **on_enter: str) -> Population:
    """A kind of unit, for `Builder.place`. Each keyword is a phase, with the assignments made as it begins."""
    return Population("", 0, role, "\n".join(equations), held=held, on_enter=on_enter)


class Builder:
    """Collects populations and projections.

    Expressions over `graph` are wired as they stand: weighted sums become synapses, and nonlinear
    operations become layers of dendritic branches. A factor made of learnt `weights` alone is a synaptic
    weight; `formulas` gives such a projection's weights as a function of them.
    """

    def __init__(self, weights: ArrayLike = (), **constants: float) -> None:
        self.constants, self._values = constants, np.asarray(weights)
        self.populations: dict[str, Population] = {}
        self.projections: dict[str, Projection] = {}
        self.formulas: dict[str, Function] = {}
        self.graph = Graph()
        self.weights = self.graph.symbols(len(self._values))
        self._units: dict[int, tuple[Port, int]] = {ONE: (TONIC, 0)}

    @classmethod
    def continuing(cls, circuit: Circuit) -> "Builder":
        """One that starts with a circuit's populations and projections."""
        builder = cls()
        builder.populations, builder.projections = dict(circuit.populations), dict(circuit.projections)
        return builder

    def add(self, population: Population) -> str:
        self.populations[population.name] = population
        return population.name

    def place(self, kind: Population, name: str, size: int, variable: str = "", **more: Any) -> Port:
        """A population of that `kind`, with those of `constants` that it uses."""
        used = {key: value for key, value in self.constants.items() if re.search(rf"\b{key}\b", kind.equations)}
        return Port(self.add(replace(kind, name=name, size=size, variable=variable, constants=used, **more)))

    def size(self, ports: Sequence[Port]) -> int:
        return sum(self.populations[port.population].size for port in ports)

    def symbols(self, port: Port) -> np.ndarray:
        """Symbols that stand for a port's units in expressions."""
        symbols = self.graph.symbols(self.populations[port.population].size)
        self._units |= {register_of(symbol): (port, k) for k, symbol in enumerate(symbols)}
        return symbols

    def connect(
        self,
        name: str,
        sources: Sequence[Port],
        targets: Sequence[Port],
        matrix: np.ndarray,
        pattern: np.ndarray | None = None,
    ) -> None:
        """A synapse for each non-zero of `pattern`, by default of the (target, source) `matrix` itself.

        A rule changes it with `matrix[pattern]`, or with `matrix.ravel()` if the pattern is full.
        """
        post, pre = np.nonzero(matrix if pattern is None else pattern)
        self.project(name, sources, targets, pre, post, matrix[post, pre].astype(float))

    def project(
        self,
        name: str,
        sources: Sequence[Port],
        targets: Sequence[Port],
        pre: np.ndarray,
        post: np.ndarray,
        weights: np.ndarray,
    ) -> None:
        """Synapses given as arrays of their source units, target units and weights."""
        if TONIC in sources:
            self.add(Population(TONIC.population, 1, "dendrite", held=("value",), start={"value": 1.0}))
        self.projections[name] = Projection(name, tuple(sources), tuple(targets), pre, post, weights)

    def wire(self, name: str, targets: Sequence[Port], sums: Sequence[Sum], variable: str = "") -> None:
        """Deliver each sum to its unit of `targets`, through branches that serve `variable`."""
        split, branches = _Splitter(self.graph, self.weights, sums), {}
        rows = [split(item) for item in sums]
        waiting = [register for row in rows for register in row]
        while waiting:
            register = waiting.pop()
            if register not in branches and (node := self.graph.nodes[register]):
                branches[register] = node.operation, (split(node.a), split(node.b))
                waiting += [r for side in branches[register][1] for r in side]
        depth: dict[int, int] = {}
        layers: dict[tuple[int, str], list[int]] = {}
        for register, (operation, (a, b)) in sorted(branches.items()):
            depth[register] = 1 + max((depth.get(r, 0) for r in (*a, *b)), default=0)
            layers.setdefault((depth[register], operation), []).append(register)
        for (level, operation), registers in sorted(layers.items()):
            sides = "ab" if operation in BINARY else "a"
            equation = "value = " + _INFIX.get(operation, f"{operation}({', '.join(sides)})")
            layer = self.add(Population(f"{name}.{operation}{level}", len(registers), "dendrite", equation, variable))
            arguments = [branches[register][1][k] for k in range(len(sides)) for register in registers]
            self._sum(layer, [Port(layer, side) for side in sides], arguments)
            self._units |= {register: (Port(layer), k) for k, register in enumerate(registers)}
        self._sum(name, targets, rows)

    def _sum(self, name: str, targets: Sequence[Port], rows: Sequence[Coefficients]) -> None:
        ports = list(dict.fromkeys(self._units[r][0] for r in sorted({r for row in rows for r in row})))
        sizes = [1 if port == TONIC else self.populations[port.population].size for port in ports]
        first = dict(zip(ports, np.cumsum([0, *sizes]).tolist()))
        pre = np.array([first[self._units[r][0]] + self._units[r][1] for row in rows for r in row], int)
        post = np.repeat(np.arange(len(rows)), [len(row) for row in rows])
        factors = [factor for row in rows for factor in row.values()]
        order = np.lexsort((pre, post))
        if any(isinstance(factor, Sum) for factor in factors):
            outputs = [self.graph.constant(factors[k]) for k in order]
            self.formulas[name] = Function(self.graph, list(self.weights), outputs)
            weights = self.formulas[name](self._values)
        else:
            weights = np.array(factors, float)[order]
        if len(weights):
            self.project(name, ports, targets, pre[order], post[order], weights)

    def circuit(self, phases: Sequence[Phase], modulators: Mapping[str, float] | None = None) -> Circuit:
        return Circuit(self.populations, self.projections, tuple(phases), modulators or {})


class _Splitter:
    """Writes a sum as activities times factors that are numbers, or depend on learnt weights alone."""

    def __init__(self, graph: Graph, weights: np.ndarray, sums: Sequence[Sum]) -> None:
        self.graph = graph
        self.slow = {ONE, *map(register_of, weights)}
        for register, node in graph.needed(sums):
            if self._is_slow(node.a) and self._is_slow(node.b):
                self.slow.add(register)

    def _is_slow(self, item: Sum) -> bool:
        return self.slow.issuperset(item.terms)

    def __call__(self, item: Sum) -> Coefficients:
        found: Coefficients = {}
        for register, weight in item.terms.items():
            for activity, factor in self._term(register).items():
                factor = factor * weight
                found[activity] = found[activity] + factor if activity in found else factor
        return found

    def _term(self, register: int) -> Coefficients:
        node = self.graph.nodes[register]
        if register in self.slow and register != ONE:
            return {ONE: Sum(self.graph, {register: 1.0})}
        if node and node.operation in ("multiply", "divide") and self._is_slow(node.b):
            return {r: self.graph.apply(node.operation, factor, node.b) for r, factor in self(node.a).items()}
        if node and node.operation == "multiply" and self._is_slow(node.a):
            return {r: node.a * factor for r, factor in self(node.b).items()}
        return {register: 1.0}
