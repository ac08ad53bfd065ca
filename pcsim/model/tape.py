"""Expressions compiled to flat arrays of instructions, which one cached Numba kernel runs."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from pcsim.model.algebra import ONE, Graph, Node, Sum, register_of
from pcsim.model.operations import BINARY, MULTIPLY, NAMES, apply
from pcsim.support.compiling import compiled


class Tape(NamedTuple):
    """Registers hold 1, the arguments, then one value per node.

    The weighted sums are the rows of a compressed sparse matrix: two per node, then one per output.
    """

    arguments: int
    codes: np.ndarray
    starts: np.ndarray
    registers: np.ndarray
    weights: np.ndarray


@compiled(inline="always")
def _row(tape: Tape, row: int, registers: np.ndarray) -> float:
    total = 0.0
    for k in range(tape.starts[row], tape.starts[row + 1]):
        total += tape.weights[k] * registers[tape.registers[k]]
    return total


@compiled()
def new_registers(tape: Tape) -> np.ndarray:
    """Registers for `run`. The caller writes the arguments from index 1."""
    return np.ones(1 + tape.arguments + len(tape.codes))


@compiled()
def run(tape: Tape, registers: np.ndarray, out: np.ndarray) -> None:
    nodes = len(tape.codes)
    for node in range(nodes):
        a, b = _row(tape, 2 * node, registers), _row(tape, 2 * node + 1, registers)
        code = tape.codes[node]
        registers[1 + tape.arguments + node] = a * b if code == MULTIPLY else apply(code, a, b)
    for k in range(len(out)):
        out[k] = _row(tape, 2 * nodes + k, registers)


@compiled()
def _run_rows(tape: Tape, points: np.ndarray, out: np.ndarray) -> None:
    registers = new_registers(tape)
    for row in range(len(points)):
        for k in range(tape.arguments):
            registers[1 + k] = points[row, k]
        run(tape, registers, out[row])


def evaluate(tape: Tape, points: np.ndarray) -> np.ndarray:
    """A tape's outputs (..., output) at points (..., argument)."""
    points = np.ascontiguousarray(points, float)
    count, size = math.prod(points.shape[:-1]), len(tape.starts) - 1 - 2 * len(tape.codes)
    out = np.empty((count, size))
    _run_rows(tape, points.reshape(count, tape.arguments), out)
    return out.reshape(*points.shape[:-1], size)


class SlopeTape(NamedTuple):
    """A tape whose outputs are a function's values, then its Jacobian's entries at (rows, columns)."""

    tape: Tape
    rows: np.ndarray
    columns: np.ndarray


class Function:
    """A vector function of a vector, with its Jacobian in the first `varied` arguments."""

    def __init__(
        self, graph: Graph, arguments: Sequence[Sum], outputs: Sequence[Sum], varied: int | None = None
    ) -> None:
        self.graph, self.arguments, self.outputs = graph, list(arguments), list(outputs)
        self.varied = len(arguments) if varied is None else varied

    @cached_property
    def tape(self) -> Tape:
        order = [ONE, *map(register_of, self.arguments), *(register for register, _ in self.nodes)]
        place = {register: k for k, register in enumerate(order)}
        rows = [side for _, node in self.nodes for side in (node.a, node.b)] + self.outputs
        return Tape(
            len(self.arguments),
            np.array([NAMES.index(node.operation) for _, node in self.nodes], np.int64),
            np.cumsum([0] + [len(row.terms) for row in rows]).astype(np.uint64),
            np.array([place[register] for row in rows for register in row.terms], np.uint64),
            np.array([weight for row in rows for weight in row.terms.values()], float),
        )

    @cached_property
    def _derived(self) -> tuple["Function", np.ndarray, np.ndarray]:
        """The function that gives these values and then the Jacobian's entries, and the rows and columns of those."""
        gradients = self.graph.gradients(self.outputs, self.arguments[: self.varied])
        entries = [(row, *entry) for row, gradient in enumerate(gradients) for entry in gradient.items()]
        rows, columns = (np.array([entry[k] for entry in entries], np.int64) for k in (0, 1))
        return Function(self.graph, self.arguments, self.outputs + [entry[2] for entry in entries]), rows, columns

    @cached_property
    def slopes(self) -> SlopeTape:
        both, rows, columns = self._derived
        return SlopeTape(both.tape, rows, columns)

    def fixed(self, last: np.ndarray) -> "Function":
        """With these numbers folded in for its last arguments, which it then ignores. It has fewer nodes to run."""
        graph, free = Graph(), len(self.arguments) - len(last)
        symbols = list(graph.symbols(len(self.arguments)))
        known = dict(zip([ONE, *map(register_of, self.arguments)], [1.0, *symbols[:free], *last.tolist()]))

        def copied(item: Sum) -> Sum:
            return graph.total([known[register] for register in item.terms], list(item.terms.values()))

        for register, node in self.nodes:
            known[register] = graph.apply(node.operation, copied(node.a), copied(node.b))
        return Function(graph, symbols, list(map(copied, self.outputs)), self.varied)

    @cached_property
    def nodes(self) -> list[tuple[int, Node]]:
        return self.graph.needed(self.outputs)

    def __call__(self, points: np.ndarray) -> np.ndarray:
        """Values (..., output) at points (..., argument)."""
        return evaluate(self.tape, points)

    def linearise(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Values (..., output) and Jacobians (..., output, varied) at points (..., argument)."""
        function, rows, columns = self._derived
        both, size = function(points), len(self.outputs)
        jacobian = np.zeros((*both.shape[:-1], size, self.varied))
        jacobian[..., rows, columns] = both[..., size:]
        return both[..., :size], jacobian

    def fault(self, point: np.ndarray) -> str | None:
        """The first operation that leaves its domain at `point`, in words, with its equation."""
        tape, nodes = self.slopes.tape, self._derived[0].nodes
        registers = new_registers(tape)
        registers[1 : 1 + tape.arguments] = point
        run(tape, registers, np.empty(0))
        for k in np.flatnonzero(~np.isfinite(registers[1 + tape.arguments :]))[:1]:
            node = nodes[k][1]
            sides = [_row(tape, 2 * k + side, registers) for side in range(1 + (node.operation in BINARY))]
            if np.isfinite(sides).all():
                shown = ", ".join(f"{side:.4g}" for side in sides)
                return f'the equation of "{node.label}" needs {node.operation}({shown}), which is not finite'
        return None
