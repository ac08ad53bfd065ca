"""A syntax tree written out as an array of scalar expressions, with its shapes checked."""

import ast
import math
from collections.abc import Mapping
from functools import reduce

import numpy as np

from pcsim.errors import ModelError
from pcsim.model import operations
from pcsim.model.algebra import Graph, Sum, as_objects
from pcsim.model.syntax import too_deep
from pcsim.support import limits
from pcsim.support.spelling import suggestion

_OPERATORS: dict[type, str] = {
    ast.Add: "add", ast.Sub: "subtract", ast.Mult: "multiply", ast.Div: "divide", ast.Pow: "power",
    ast.Mod: "mod",
}  # fmt: skip
_ALIASES = {"ln": "log", "arcsin": "asin", "arccos": "acos", "arctan": "atan", "arctan2": "atan2"}
_UNARY = [name for name in operations.NAMES if name not in (*operations.BINARY, "inverse")]
FUNCTIONS = sorted([*_UNARY, *_ALIASES, "atan2", "concat", "log10", "max", "mean", "min", "relu", "sum"])


class Expander:
    """Arrays hold numbers or sums. Whatever has one entry acts as a scalar."""

    def __init__(self, graph: Graph, names: Mapping[str, np.ndarray]) -> None:
        self.graph, self.names = graph, names

    def expand(self, node: ast.expr, depth: int = 0) -> np.ndarray:
        if depth > 2 * limits.NESTING:  # a bracket may hold both a call and an operator
            raise too_deep()
        depth += 1
        match node:
            case ast.Constant(value=int() | float() as value) if not isinstance(value, bool):
                return np.array(value if abs(value) < 1e308 else math.inf, float)
            case ast.Name(id=name):
                return self._name(name)
            case ast.UnaryOp(op=ast.USub() | ast.UAdd() as sign):
                factor = np.array(-1.0 if isinstance(sign, ast.USub) else 1.0)
                return self._each("multiply", factor, self.expand(node.operand, depth))
            case ast.BinOp():
                return self._chain(node, depth)
            case ast.Attribute(attr="T"):
                return self.expand(node.value, depth).T
            case ast.Subscript():
                return self._index(self.expand(node.value, depth), node)
            case ast.List(elts=[_, *_]):
                return self._list(node, depth)
            case ast.Call(func=ast.Name(id=name), keywords=[]):
                return self._call(name, [self.expand(argument, depth) for argument in node.args])
        kind = {ast.Compare: "a comparison", ast.Tuple: "a comma outside [ ]"}.get(type(node), "something")
        raise ModelError(
            f"it holds {kind} that the model language lacks. "
            "Use numbers, names, arithmetic, @, .T, indices, lists and functions such as step and max."
        )

    def _name(self, name: str) -> np.ndarray:
        if name in self.names:
            return self.names[name]
        if name == "pi":
            return np.array(math.pi)
        raise ModelError(
            f'"{name}" is not defined.{suggestion(name, self.names)} '
            "Add it to [variables] or [parameters], or give it an equation."
        )

    def _chain(self, node: ast.expr, depth: int) -> np.ndarray:
        """a + b + c + ... in a loop, since a long sum is not deep nesting."""
        links = []
        while isinstance(node, ast.BinOp):
            links.append(node)
            node = node.left
        value = self.expand(node, depth)
        for link in reversed(links):
            right = self.expand(link.right, depth)
            if isinstance(link.op, ast.MatMult):
                value = self._product(value, right)
            elif type(link.op) in _OPERATORS:
                value = self._each(_OPERATORS[type(link.op)], value, right)
            else:
                raise ModelError("it uses an operator that the language lacks. Use + - * / ^ % or @.")
        return value

    def _each(self, operation: str, a: np.ndarray, b: np.ndarray | None = None) -> np.ndarray:
        b = np.array(0.0) if b is None else b
        if a.shape != b.shape and a.size != 1 and b.size != 1:
            raise ModelError(
                f"shapes {a.shape} and {b.shape} do not match, and only scalars broadcast. "
                "Give both the same shape, or use @ for a matrix product."
            )
        shape = max(a, b, key=lambda side: (side.size, side.ndim)).shape
        pairs = np.broadcast(a.ravel(), b.ravel())
        self.graph.spend(pairs.size)
        if operation in ("add", "subtract"):
            signs = (1.0, 1.0 if operation == "add" else -1.0)
            return as_objects([self.graph.total(pair, signs) for pair in pairs]).reshape(shape)
        return as_objects([self.graph.apply(operation, *pair) for pair in pairs]).reshape(shape)

    def _product(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        a, b = np.atleast_1d(a, b)
        if a.shape[-1] != b.shape[0]:
            raise ModelError(
                f"@ cannot join shapes {a.shape} and {b.shape}: the first's last size must be the "
                "second's first. Check the sizes, or transpose with .T."
            )
        rows, columns = np.atleast_2d(a), np.atleast_2d(b.T)
        _check_entries(len(rows) * len(columns))
        self.graph.spend(min(_entries(a) * len(columns), _entries(b) * len(rows)))
        dots = [self._dot(row, column) for row in rows for column in columns]
        return as_objects(dots).reshape(a.shape[:-1] + b.shape[1:])

    def _dot(self, a: np.ndarray, b: np.ndarray) -> Sum:
        for numbers, other in ((a, b), (b, a)):
            if numbers.dtype != object:
                used = np.flatnonzero(numbers)
                return self.graph.total(other[used], numbers[used].tolist())
        return self.graph.total([self.graph.apply("multiply", *pair) for pair in zip(a, b)])

    def _index(self, value: np.ndarray, node: ast.Subscript) -> np.ndarray:
        parts = node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]
        value = np.atleast_1d(value)
        index = tuple(
            slice(*(bound and _whole(bound) for bound in (part.lower, part.upper, part.step)))
            if isinstance(part, ast.Slice)
            else _whole(part)
            for part in parts
        )
        try:
            picked = value[(*index, ...)]
        except (IndexError, ValueError, OverflowError):
            picked = np.empty(0)
        if not picked.size:
            raise ModelError(
                f"[{ast.unparse(node.slice)}] picks nothing from shape {value.shape}. Indices count from 0."
            )
        return picked

    def _list(self, node: ast.List, depth: int) -> np.ndarray:
        items = [self.expand(item, depth) for item in node.elts]
        items = [
            value.reshape(()) if value.size == 1 and not isinstance(item, ast.List) else value
            for item, value in zip(node.elts, items)
        ]
        if len({item.shape for item in items}) > 1 or items[0].ndim > 1:
            raise ModelError("a list must hold scalars, or rows of one length. Use concat(...) to join vectors.")
        _check_entries(len(items) * items[0].size)
        return np.stack(items)

    def _call(self, name: str, arguments: list[np.ndarray]) -> np.ndarray:
        if name not in FUNCTIONS:
            raise ModelError(
                f'there is no function "{name}".{suggestion(name, FUNCTIONS)} For a product, write {name} * (...).'
            )
        name = _ALIASES.get(name, name)
        match name, arguments:
            case "concat", [_, *_]:
                if any(argument.ndim > 1 for argument in arguments):
                    raise ModelError("concat joins scalars and vectors, not matrices. Index a row or column.")
                _check_entries(sum(argument.size for argument in arguments))
                return np.concatenate([argument.ravel() for argument in arguments])
            case "min" | "max", [only]:
                return reduce(lambda a, b: self._each(name, a, b), only.reshape(-1, 1)).reshape(())
            case "min" | "max", [_, _, *_]:
                return reduce(lambda a, b: self._each(name, a, b), arguments)
            case "atan2", [a, b]:
                return self._each(name, a, b)
            case "sum" | "mean", [only]:
                return self._product(np.full(only.size, 1.0 if name == "sum" else 1 / only.size), only.ravel())
            case "relu", [only]:
                return self._each("max", only)
            case "log10", [only]:
                return self._each("divide", self._each("log", only), np.array(math.log(10)))
            case _, [only] if name in _UNARY:
                return self._each(name, only)
        wanted = "2" if name == "atan2" else "at least 1" if name in ("concat", "min", "max") else "1"
        raise ModelError(f"{name} has {len(arguments)} arguments. Give it {wanted}.")


def _entries(array: np.ndarray) -> int:
    return array.size if array.dtype == object else int(np.count_nonzero(array))


def _check_entries(count: int) -> None:
    if count > limits.ARRAY_ENTRIES:
        raise ModelError(f"it makes an array past the limit of {limits.ARRAY_ENTRIES:,} entries. Make it smaller.")


def _whole(node: ast.expr) -> int:
    match node:
        case ast.Constant(value=int() as value) if not isinstance(value, bool):
            return value
        case ast.UnaryOp(op=ast.USub(), operand=ast.Constant()):
            return -_whole(node.operand)
    raise ModelError("an index must be a whole number or a slice, as in x[0] or x[1:3].")
