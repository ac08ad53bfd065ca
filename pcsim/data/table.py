"""Reading delimited text as people and spreadsheets save it."""

import csv
import io
import re
import statistics
import unicodedata
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from pcsim import limits
from pcsim.errors import DataError
from pcsim.files import PathLike

if TYPE_CHECKING:
    import pandas as pd

_PREAMBLE = 200  # lines in which to look for the header
_COMMENT = re.compile(r"#(?![A-Z/0]+[!?]|N/A)|```|sep=.(?!.)")  # a spreadsheet's #DIV/0! is a cell


def folded(name: object) -> str:
    """A name without the differences that people overlook: letter case, outer spaces and Unicode form."""
    return unicodedata.normalize("NFKC", str(name)).strip().casefold()


def read_table(path: PathLike, expected: Iterable[str] = ()) -> "pd.DataFrame":
    """A CSV or TSV file, indexed by line number. Columns that hold any text stay text.

    Comments and the lines above the header are skipped. The header is the line with most of the
    `expected` names, or else the first as wide as the data. A row of empty cells is kept as missing values.
    """
    import pandas as pd

    path = Path(path)
    text = _read_text(path)
    top = text.split("\n", _PREAMBLE)[:_PREAMBLE]
    separator, header, names = _find_header(path, top, {folded(name) for name in expected})
    text, lines = _body(text[len("\n".join(top[:header])) :], header, separator, single=len(names) == 1)
    if not len(lines):
        raise DataError(f"{path.name}: it has no rows below its header. Check how it was exported.")
    if separator != ",":
        text = _with_decimal_points(path, text, separator, lines)
    width = 1 + max(len(names), top[header - 1].count(separator), text.count(separator, 0, text.find("\n")))
    try:
        table = pd.read_csv(
            io.BytesIO(text.encode()),
            sep=r"\s+" if separator == " " else separator,
            names=range(width),
            skipinitialspace=True,
            skip_blank_lines=False,
            low_memory=False,
        )
    except pd.errors.ParserError as problem:
        if found := re.search(r"fields in line (\d+)", str(problem)):
            raise _too_wide(path, lines[int(found[1]) - 1], names) from None
        raise DataError(f"{path.name}: it is not a table ({problem}). Check its quotes.") from None
    if len(table) == len(lines):  # otherwise a quoted cell spans lines
        table.index = pd.Index(lines, name="line")
    if (beyond := table.iloc[:, len(names) :].notna().any(axis=1)).any():
        raise _too_wide(path, beyond.idxmax(), names)
    named = [k for k, name in enumerate(names) if name or table[k].notna().any()]
    return table[named].set_axis([names[k] for k in named], axis=1)


def _read_text(path: Path) -> str:
    try:
        if path.stat().st_size > limits.TABLE_BYTES:
            raise DataError(
                f"{path.name}: it is past the limit of {limits.TABLE_BYTES:,} bytes. Use .npz or netCDF."
            )
        return path.read_text(encoding="utf-8-sig")
    except OSError as problem:
        raise DataError(f"{path}: {problem.strerror}. Check the path.") from None
    except UnicodeDecodeError:
        raise DataError(f'{path.name}: it is not UTF-8 text. Save it as "CSV UTF-8".') from None


def _cells(line: str, separator: str) -> list[str]:
    """A line's cells, up to the last that is filled."""
    try:
        cells = [
            cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True))
        ]
    except csv.Error:
        return []
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _find_header(path: Path, lines: list[str], expected: set[str]) -> tuple[str, int, list[str]]:
    """The separator, the header's line number and the column names."""
    top = {number: line for number, line in enumerate(lines, 1) if line.strip()}
    rows = [line for line in top.values() if not _COMMENT.match(line)]
    if not rows:
        raise DataError(f"{path.name}: it is empty. Check how it was exported.")
    rows = rows[len(rows) // 2 :]
    marks = "\t;," if path.suffix.lower() in (".csv", ".tsv") else "\t;, "
    separator = next(
        (mark for mark in marks if 2 * sum(mark in row.strip(" ") for row in rows) > len(rows)), ","
    )
    width = statistics.mode(len(_cells(row, separator)) for row in rows)

    def merit(number: int) -> tuple[int, bool]:
        cells = _cells(top[number].lstrip("#"), separator)  # numpy.savetxt writes its header as a comment
        wide = len(cells) >= width and not _COMMENT.match(top[number])
        return len(expected.intersection(map(folded, cells))), wide

    header = max(top, key=merit)
    return separator, header, _cells(top[header].lstrip("#"), separator)


def _body(text: str, header: int, separator: str, single: bool) -> tuple[str, np.ndarray]:
    """The rows in the text that follows the header, and the line number of each."""
    # In a table of a `single` column, an empty line is how a missing value is saved.
    skipped = _COMMENT.pattern + ("" if single else r"| *(?![^\n])")
    pieces = re.split(rf"\n(?=[#`s \n])(?:{skipped}).*", text)
    counts = [piece.count("\n") for piece in pieces]
    lines = header + 1 + np.arange(sum(counts)) + np.repeat(np.arange(len(counts)), counts)
    text = "".join(pieces) + "\n"
    end = text.index("\n", len(text.rstrip(f" \t\n{separator}")))  # empty rows at the end are no samples
    return text[1 : end + 1], lines[: len(lines) - text.count("\n", end + 1)]


def _with_decimal_points(path: Path, text: str, separator: str, lines: np.ndarray) -> str:
    """Text whose decimal commas are points. A mark that could as well group thousands is refused."""
    start, end = rf'(?<![^{separator}\n" ])', rf'(?![^{separator}\n" ])'
    doubtful = r"\." if separator == ";" else ","
    grouped = rf"[-+]?[1-9]\d{{0,2}}{doubtful}\d{{3}}{end}"
    if (doubtful[-1] in text) and (found := re.search(start + grouped, text)):
        decimal = rf"{start}(?!{grouped})[-+]?\d*{doubtful}\d+(?:[eE][-+]?\d+)?{end}"
        if not re.search(decimal, text):
            line = lines[text.count("\n", 0, found.start())]
            raise DataError(
                f'{path.name}, line {line}: the mark in "{found[0]}" may be decimal or may group thousands. '
                "Save the file with commas between cells, decimal points and no thousands marks."
            )
    return re.sub(r",(?=\d)", ".", text)


def _too_wide(path: Path, line: object, names: list[str]) -> DataError:
    return DataError(
        f"{path.name}, line {line}: it has more cells than the header's {len(names)}. "
        "Name every column, and write numbers with decimal points and no thousands marks."
    )
