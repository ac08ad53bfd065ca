"""Results that print as tables, in a terminal and in a notebook."""

import html
from collections.abc import Mapping
from typing import Any

import numpy as np

SHOWN_ROWS = 40  # about a screenful


class Tabulated:
    """A result with a title and columns."""

    def title(self) -> str:
        raise NotImplementedError

    def columns(self) -> Mapping[str, Any]:
        """The table's columns by heading; `pandas.DataFrame` takes them as they are."""
        raise NotImplementedError

    def table(self, rows: int | None = None) -> str:
        """The table as text: all of it, or its first `rows`."""
        cells, note = self._cells(rows)
        widths = [max(map(len, column)) for column in zip(*cells)]
        lines = ["  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in cells]
        return "\n".join([_cell(self.title()), *lines, note]).rstrip()

    def __repr__(self) -> str:
        return self.table(SHOWN_ROWS)

    def _repr_html_(self) -> str:
        cells, note = self._cells(SHOWN_ROWS)
        body = "".join(
            "<tr>" + "".join(f"<{tag}>{html.escape(cell)}</{tag}>" for cell in row) + "</tr>"
            for tag, row in zip(["th"] + ["td"] * len(cells), cells)
        )
        return f"<table><caption>{html.escape(self.title())}</caption>{body}</table>{note}"

    def _cells(self, rows: int | None) -> tuple[list[list[str]], str]:
        columns = self.columns()
        values = list(columns.values())
        body = [list(map(_cell, row)) for row in zip(*(column[:rows] for column in values))]
        hidden = len(values[0]) - len(body)
        return [list(columns), *body], f"... {hidden} more rows: print .table() for all" if hidden else ""


def _cell(value: object) -> str:
    if isinstance(value, bool | np.bool_):
        return "yes" if value else "no"
    if isinstance(value, float):
        return "-" if np.isnan(value) else f"{value + 0:.4g}"
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in str(value))
