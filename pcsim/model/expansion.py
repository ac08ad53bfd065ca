"""A syntax tree written out as an array of scalar expressions, with its shapes checked."""

import ast
import math
from collections.abc import Mapping
from functools import partial, reduce
from itertools import pairwise

import numpy as np

from pcsim.errors import ModelError
from pcsim.model import operations
from pcsim.model.algebra import Graph, Sum, as_objects
from pcsim.model.sparse_terms import SparseTerms, written_out
from pcsim.model.sparsity import looked_up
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

Terms = np.ndarray | SparseTerms


class Expander:
    """Arrays hold numbers or sums. Whatever has one entry acts as a scalar.

    A sparse matrix stays sparse through whatever leaves its zeros 0.
    """

    def __init__(self, graph: Graph, names: Mapping[str, Terms]) -> None:
        self.graph, self.names = graph, names

    def expand(self, node: ast.expr) -> np.ndarray:
        return written_out(self.terms(node))

    def terms(self, node: ast.expr, depth: int = 0) -> Terms:
        """As `expand`, but sparse where it can be."""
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
                return self._each("multiply", factor, self.terms(node.operand, depth))
            case ast.BinOp():
                return self._chain(node, depth)
            case ast.Attribute(attr="T"):
                return self.terms(node.value, depth).T
            case ast.Subscript():
                return self._index(self.terms(node.value, depth), node)
            case ast.List(elts=[_, *_]):
                return self._list(node, depth)
            case ast.Call(func=ast.Name(id=name), keywords=[]):
                return self._call(name, [self.terms(argument, depth) for argument in node.args])
        kind = {ast.Compare: "a comparison", ast.Tuple: "a comma outside [ ]"}.get(type(node), "something")
        raise ModelError(
            f"it holds {kind} that the model language lacks. "
            "Use numbers, names, arithmetic, @, .T, indices, lists and functions such as step and max."
        )

    def _name(self, name: str) -> Terms:
        if name in self.names:
            return self.names[name]
        if name == "pi":
            return np.array(math.pi)
        raise ModelError(
            f'"{name}" is not defined.{suggestion(name, self.names)} '
            "Add it to [variables] or [parameters], or give it an equation."
        )

    def _chain(self, node: ast.expr, depth: int) -> Terms:
        """a + b + c + ... in a loop, since a long sum is not deep nesting."""
        links = []
        while isinstance(node, ast.BinOp):
            links.append(node)
            node = node.left
        value = self.terms(node, depth)
        for link in reversed(links):
            right = self.terms(link.right, depth)
            if isinstance(link.op, ast.MatMult):
                value = self._product(value, right)
            elif type(link.op) in _OPERATORS:
                value = self._each(_OPERATORS[type(link.op)], value, right)
            else:
                raise ModelError("it uses an operator that the language lacks. Use + - * / ^ % or @.")
        return value

    def _each(self, operation: str, a: Terms, b: Terms | None = None) -> Terms:
        b = np.array(0.0) if b is None else b
        if a.shape != b.shape and a.size != 1 and b.size != 1:
            raise ModelError(
                f"shapes {a.shape} and {b.shape} do not match, and only scalars broadcast. "
                "Give both the same shape, or use @ for a matrix product."
            )
        shape = max(a, b, key=lambda side: (side.size, side.ndim)).shape
        a, b = (written_out(side).ravel() if side.size == 1 else side for side in (a, b))
        if (places := self._places_left(operation, a, b)) is None:
            return self._paired(operation, written_out(a).ravel(), written_out(b).ravel()).reshape(shape)
        return SparseTerms(shape, places, self._paired(operation, _at(a, places), _at(b, places)))

    def _places_left(self, operation: str, a: Terms, b: Terms) -> np.ndarray | None:
        """Where the result may not be 0, if it is sparse."""
        sparse = [side.places for side in (a, b) if isinstance(side, SparseTerms)]
        if not sparse:
            return None
        if operation == "multiply":
            return reduce(np.intersect1d, sparse)
        elsewhere = [np.zeros(1) if isinstance(side, SparseTerms) else side for side in (a, b)]
        if all(side.size == 1 for side in elsewhere) and self._paired(operation, *elsewhere)[0].number == 0:
            return reduce(np.union1d, sparse)
        return None

    def _paired(self, operation: str, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        pairs = np.broadcast(a, b)
        copied = [len(self.graph.constant(side[0]).terms) for side in (a, b) if len(side) == 1 < pairs.size]
        self.graph.spend(pairs.size * max([1, *copied]))
        if operation in ("add", "subtract"):
            signs = (1.0, 1.0 if operation == "add" else -1.0)
            return as_objects([self.graph.total(pair, signs) for pair in pairs])
        return as_objects([self.graph.apply(operation, *pair) for pair in pairs])

    def _product(self, a: Terms, b: Terms) -> Terms:
        a, b = (side if side.ndim else np.atleast_1d(written_out(side)) for side in (a, b))
        if a.shape[-1] != b.shape[0]:
            raise ModelError(
                f"@ cannot join shapes {a.shape} and {b.shape}: the first's last size must be the "
                "second's first. Check the sizes, or transpose with .T."
            )
        if isinstance(a, SparseTerms):
            return self._sparse_product(a, b) if isinstance(b, SparseTerms) else self._sparse_by_dense(a, b)
        if isinstance(b, SparseTerms):
            return self._sparse_by_dense(b.T, a.T).T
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

    def _dots(self, a: np.ndarray, b: np.ndarray, groups: list[slice]) -> list[Sum]:
        """The sum of `a * b` over each group."""
        for numbers, other in ((a, b), (b, a)):
            if numbers.dtype != object:
                parts, weights = other.tolist(), numbers.tolist()
                return [self.graph.total(parts[group], weights[group]) for group in groups]
        products = [self.graph.apply("multiply", *pair) for pair in zip(a, b)]
        return [self.graph.total(products[group]) for group in groups]

    def _sparse_by_dense(self, a: SparseTerms, b: np.ndarray) -> np.ndarray:
        columns, used, rows = np.atleast_2d(b.T), a.columns, a.rows()
        _check_entries(len(rows) * len(columns))
        self.graph.spend(len(used) * len(columns))
        dots = [dot for column in columns for dot in self._dots(a.entries, column[used], rows)]
        return as_objects(dots).reshape(*b.shape[1:], len(rows)).T

    def _sparse_product(self, a: SparseTerms, b: SparseTerms) -> SparseTerms:
        first, counts = b.starts[a.columns], np.diff(b.starts)[a.columns]
        self.graph.spend(int(counts.sum()))
        left = np.repeat(np.arange(len(counts)), counts)  # each pair of entries that meet
        right = np.arange(len(left)) + (first + counts - np.cumsum(counts))[left]
        places = a.places[left] // a.shape[1] * b.shape[1] + b.columns[right]
        order = np.argsort(places, kind="stable")
        places, starts = np.unique(places[order], return_index=True)
        groups = [slice(*ends) for ends in pairwise([*starts.tolist(), len(order)])]
        dots = self._dots(a.entries[left[order]], b.entries[right[order]], groups)
        return SparseTerms((a.shape[0], b.shape[1]), places, as_objects(dots))

    def _index(self, value: Terms, node: ast.Subscript) -> Terms:
        parts = node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]
        value = value if isinstance(value, SparseTerms) else np.atleast_1d(value)
        index = tuple(
            slice(*(bound and _whole(bound) for bound in (part.lower, part.upper, part.step)))
            if isinstance(part, ast.Slice)
            else _whole(part)
            for part in parts
        )
        try:
            picked = value[index] if isinstance(value, SparseTerms) else value[(*index, ...)]
        except (IndexError, ValueError, OverflowError):
            picked = np.empty(0)
        if not picked.size:
            raise ModelError(
                f"[{ast.unparse(node.slice)}] picks nothing from shape {value.shape}. Indices count from 0."
            )
        return picked

    def _list(self, node: ast.List, depth: int) -> np.ndarray:
        items = [written_out(self.terms(item, depth)) for item in node.elts]
        items = [
            value.reshape(()) if value.size == 1 and not isinstance(item, ast.List) else value
            for item, value in zip(node.elts, items)
        ]
        if len({item.shape for item in items}) > 1 or items[0].ndim > 1:
            raise ModelError("a list must hold scalars, or rows of one length. Use concat(...) to join vectors.")
        _check_entries(len(items) * items[0].size)
        return np.stack(items)

    def _call(self, name: str, arguments: list[Terms]) -> Terms:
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
                return np.concatenate([written_out(argument).ravel() for argument in arguments])
            case "min" | "max", [only]:
                return reduce(partial(self._paired, name), written_out(only).reshape(-1, 1)).reshape(())
            case "min" | "max", [_, _, *_]:
                return reduce(lambda a, b: self._each(name, a, b), arguments)
            case "atan2", [a, b]:
                return self._each(name, a, b)
            case "sum" | "mean", [only]:
                entries = only.entries if isinstance(only, SparseTerms) else only.ravel()
                return self._product(np.full(len(entries), 1.0 if name == "sum" else 1 / only.size), entries)
            case "relu", [only]:
                return self._each("max", only)
            case "log10", [only]:
                return self._each("divide", self._each("log", only), np.array(math.log(10)))
            case _, [only] if name in _UNARY:
                return self._each(name, only)
        wanted = "2" if name == "atan2" else "at least 1" if name in ("concat", "min", "max") else "1"
        raise ModelError(f"{name} has {len(arguments)} arguments. Give it {wanted}.")


def _at(value: Terms, places: np.ndarray) -> np.ndarray:
    if isinstance(value, SparseTerms):
        return looked_up(value.places, value.entries, places)
    return value if value.size == 1 else value.take(places)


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
