"""Equations from text to syntax trees. The text is parsed, never run."""

import ast
import keyword
import re
import unicodedata
from collections.abc import Iterator
from typing import NamedTuple

from pcsim.errors import ModelError
from pcsim.support import limits

RESERVED = ("t", "time")
# As word processors and papers print them.
_TYPESET = str.maketrans({"\u2212": "-", "\u2013": "-", "\u00d7": "*", "\u00b7": "*", "\u00a0": " ", "^": "**"})


class Equation(NamedTuple):
    name: str
    differential: bool
    tree: ast.expr
    text: str

    @property
    def right(self) -> str:
        return self.text.partition("=")[2]

    @property
    def uses(self) -> set[str]:
        """The names on its right side, apart from the functions it calls."""
        nodes = list(ast.walk(self.tree))
        called = {id(node.func) for node in nodes if isinstance(node, ast.Call)}
        return {node.id for node in nodes if isinstance(node, ast.Name) and id(node) not in called}

    def error(self, problem: object) -> ModelError:
        return _error(self.text, problem)


def _error(text: str, problem: object) -> ModelError:
    return ModelError(f'equation "{text if len(text) <= 70 else text[:67] + "..."}": {problem}')


def canonical(name: str) -> str:
    """A name as Python's parser reads it, so that the micro sign and mu are one name."""
    return unicodedata.normalize("NFKC", name)


def check_name(name: str, place: str) -> None:
    if not name.isidentifier() or keyword.iskeyword(name) or name in RESERVED:
        raise ModelError(
            f'{place}: "{name}" cannot be a name. Use letters, digits and underscores, '
            'and avoid "t", "time" and Python\'s keywords.'
        )


def parse_equations(text: str) -> dict[str, Equation]:
    """One equation per line; a line goes on while a bracket is open, and `#` starts a comment."""
    if len(text) > limits.EQUATION_CHARACTERS:
        raise ModelError(
            f"equations: {len(text):,} characters is past the limit of {limits.EQUATION_CHARACTERS:,}. "
            "Put numbers in parameters, and use vectors and matrices."
        )
    equations: dict[str, Equation] = {}
    for line in _logical_lines(text):
        left, equals, right = (part.strip() for part in line.partition("="))
        if not equals or not right:
            raise _error(line, 'it needs two sides. Write "dx/dt = ..." or "v = ...".')
        derivative = re.fullmatch(r"d\s*(\w+)\s*/\s*dt", left)
        name = derivative[1] if derivative else left
        if not name.isidentifier():
            raise _error(line, 'the left side must be one whole variable, as in "dx/dt" or "v".')
        check_name(name, f'equation "{line[:70]}"')
        if name in equations:
            raise _error(line, f'"{name}" already has an equation. Keep one.')
        try:
            equations[name] = Equation(name, bool(derivative), parse_expression(right), line)
        except ModelError as problem:
            raise _error(line, problem) from None
    return equations


def parse_expression(text: str) -> ast.expr:
    # Python would warn of these before the error: "2if" is read as "2 if", and a string may hold a bad escape.
    if stray := re.search(r"\\|(?<![\w.])\.?\d[\w.]*?(?:and|else|for|if|in|is|not|or)", text):
        raise ModelError(f'it cannot be read (at "{stray[0]}"). Check its brackets, and write * for products.')
    try:
        return ast.parse(text.translate(_TYPESET).strip(), mode="eval").body
    except (SyntaxError, ValueError) as problem:
        reason = getattr(problem, "msg", problem)
        raise ModelError(f"it cannot be read ({reason}). Check its brackets, and write * for products.") from None
    except (RecursionError, MemoryError):
        raise ModelError("it has too many operations in a row. Split it with abbreviations.") from None


def _logical_lines(text: str) -> Iterator[str]:
    parts: list[str] = []
    depth = 0
    for physical in text.splitlines():
        line = physical.partition("#")[0].strip()
        parts.append(line)
        for bracket in re.findall(r"[][()]", line):
            depth += 1 if bracket in "[(" else -1
            if depth > limits.NESTING:
                raise _error(" ".join(parts), too_deep())
        if depth <= 0:
            if whole := " ".join(parts).strip():
                yield whole
            parts, depth = [], 0
    if parts:
        raise _error(" ".join(parts).strip(), "a bracket is never closed. Close it.")


def too_deep() -> ModelError:
    return ModelError(f"it is nested past the limit of {limits.NESTING} levels. Split it with abbreviations.")
