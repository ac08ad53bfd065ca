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


def compile_tape(graph: Graph, arguments: Sequence[Sum], outputs: Sequence[Sum]) -> Tape:
    nodes = graph.needed(outputs)
    order = [ONE, *map(register_of, arguments), *(register for register, _ in nodes)]
    place = {register: k for k, register in enumerate(order)}
    rows = [side for _, node in nodes for side in (node.a, node.b)] + list(outputs)
    return Tape(
        len(arguments),
        np.array([NAMES.index(node.operation) for _, node in nodes], np.int64),
        np.cumsum([0] + [len(row.terms) for row in rows]).astype(np.uint64),
        np.array([place[register] for row in rows for register in row.terms], np.uint64),
        np.array([weight for row in rows for weight in row.terms.values()], float),
    )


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
        return compile_tape(self.graph, self.arguments, self.outputs)

    @cached_property
    def _entries(self) -> list[tuple[int, int, Sum]]:
        gradients = self.graph.gradients(self.outputs, self.arguments[: self.varied])
        return [(row, *entry) for row, gradient in enumerate(gradients) for entry in gradient.items()]

    @cached_property
    def slopes(self) -> SlopeTape:
        rows, columns = (np.array([entry[k] for entry in self._entries], np.int64) for k in (0, 1))
        outputs = self.outputs + [entry[2] for entry in self._entries]
        return SlopeTape(compile_tape(self.graph, self.arguments, outputs), rows, columns)

    def fixed(self, last: np.ndarray) -> "Function":
        """With these numbers folded in for its last arguments, which it then ignores. It has fewer nodes to run."""
        graph, free = Graph(), len(self.arguments) - len(last)
        symbols = list(graph.symbols(len(self.arguments)))
        known: dict[int, Sum | float] = {
            ONE: 1.0,
            **dict(zip(map(register_of, self.arguments), symbols[:free] + last.tolist())),
        }

        def copied(item: Sum) -> Sum:
            return graph.total([known[register] for register in item.terms], list(item.terms.values()))

        for register, node in self._nodes:
            known[register] = graph.apply(node.operation, copied(node.a), copied(node.b))
        return Function(graph, symbols, list(map(copied, self.outputs)), self.varied)

    @cached_property
    def _nodes(self) -> list[tuple[int, Node]]:
        return self.graph.needed(self.outputs)

    def __call__(self, points: np.ndarray) -> np.ndarray:
        """Values (..., output) at points (..., argument)."""
        return _evaluate(self.tape, points, len(self.outputs))

    def linearise(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Values (..., output) and Jacobians (..., output, varied) at points (..., argument)."""
        tape, rows, columns = self.slopes
        size = len(self.outputs)
        both = _evaluate(tape, points, size + len(rows))
        jacobian = np.zeros((*both.shape[:-1], size, self.varied))
        jacobian[..., rows, columns] = both[..., size:]
        return both[..., :size], jacobian

    def fault(self, point: np.ndarray) -> str | None:
        """The first operation that leaves its domain at `point`, in words, with its equation."""
        tape = self.slopes.tape
        registers = new_registers(tape)
        registers[1 : 1 + tape.arguments] = point
        run(tape, registers, np.empty(0))
        nodes = self.graph.needed(self.outputs + [entry[2] for entry in self._entries])
        for k in np.flatnonzero(~np.isfinite(registers[1 + tape.arguments :]))[:1]:
            node = nodes[k][1]
            sides = [_row(tape, 2 * k + side, registers) for side in range(1 + (node.operation in BINARY))]
            if np.isfinite(sides).all():
                shown = ", ".join(f"{side:.4g}" for side in sides)
                return f'the equation of "{node.label}" needs {node.operation}({shown}), which is not finite'
        return None


def _evaluate(tape: Tape, points: np.ndarray, outputs: int) -> np.ndarray:
    points = np.ascontiguousarray(points, float)
    count = math.prod(points.shape[:-1])
    out = np.empty((count, outputs))
    _run_rows(tape, points.reshape(count, tape.arguments), out)
    return out.reshape(*points.shape[:-1], outputs)
