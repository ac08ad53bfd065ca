"""Tables and status on the terminal. Users' names are shown as typed, never read as markup."""

import sys
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pcsim.report.page import TextTable


def say(*lines: str) -> None:
    """Print lines, with escapes for whatever the terminal cannot encode."""
    encoding = sys.stdout.encoding or "utf-8"
    print("\n".join(lines).encode(encoding, "backslashreplace").decode(encoding))


def show(table: "TextTable") -> None:
    """Print a table with a line for each row, so that no number is ever cut or wrapped."""
    from rich.cells import cell_len

    full = [table.header, *(row if len(row) == len(table.header) else row[:-1] for row in table.rows)]
    widths = [max(cell_len(row[k]) for row in full if k < len(row)) for k in range(len(table.header))]
    for row in [table.header, ["-" * width for width in widths], *table.rows]:
        gaps = [" " * (width - cell_len(cell)) for width, cell in zip(widths, row)]
        left = table.labels if len(row) == len(widths) else len(row)
        say("  ".join(cell + gap if k < left else gap + cell for k, (cell, gap) in enumerate(zip(row, gaps))).rstrip())
    if table.left_out:
        say(f"... and {table.left_out:,} more")


def announce(step: str) -> None:
    """Say which step has begun, if someone is watching."""
    if sys.stderr.isatty():
        print(f"Running {step} ...", file=sys.stderr)
