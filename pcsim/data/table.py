"""Reading delimited text as people and spreadsheets save it."""

import io
import re
import statistics
import unicodedata
from collections.abc import Iterable
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from pcsim import limits
from pcsim.data.lines import COMMENT, MAY_BE_ROW, cells, skipped_spans
from pcsim.errors import DataError
from pcsim.files import PathLike

if TYPE_CHECKING:
    import pandas as pd

_PREAMBLE = 200  # lines in which to look for the header
_SUMMARY = re.compile(r"((grand )?totals?|sum|mean|average):?")


def folded(name: object) -> str:
    """A name without the differences that people overlook: letter case, outer spaces and Unicode form."""
    return unicodedata.normalize("NFKC", str(name)).strip().casefold()


def read_table(path: PathLike, expected: Iterable[str] = ()) -> "pd.DataFrame":
    """A CSV or TSV file, indexed by line number. Columns that hold any text stay text.

    Comments and the lines above the header are skipped, but not rows whose label starts with #. The header is
    the line with most of the `expected` names, or else the first as wide as the data. A row of empty cells is
    kept as missing values.
    """
    import pandas as pd

    path = Path(path)
    text = _read_text(path)
    top = [line[0].removesuffix("\n") for line in islice(re.finditer(r".*\n?", text), _PREAMBLE)]
    separator, header, names = _find_header(path, top, {folded(name) for name in expected})
    start = len("\n".join(top[:header]))
    commented = text.find("\n#", start, start + 3) >= 0
    text, lines = _body(text, start, header, separator, skipped_spans(path, text, start, separator, len(names)))
    if not len(lines):
        remedy = "Lines that start with # are comments: put quotes around such labels."
        raise DataError(
            f"{path.name}: it has no rows below its header. {remedy if commented else 'Check how it was exported.'}"
        )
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
    if separator == " " and table[len(names) - 1].hasnans:
        for line, row in zip(lines, text.split("\n")):
            if 0 < len(row.split()) < len(names):
                raise DataError(
                    f"{path.name}, line {line}: it has too few cells, and spaces do not show which is "
                    "missing. Write NaN there."
                )
    _refuse_summary(path, table)
    named = [k for k, name in enumerate(names) if name or table[k].notna().any()]
    return table[named].set_axis([names[k] for k in named], axis=1)


def _refuse_summary(path: Path, table: "pd.DataFrame") -> None:
    """A spreadsheet's closing totals would pass for a sample if their label stood in an unused column."""
    for line, row in table.iloc[1:].tail(3).iterrows():
        for column, cell in row.items():
            if isinstance(cell, str) and _SUMMARY.fullmatch(folded(cell)) and (table[column] == cell).sum() == 1:
                raise DataError(
                    f'{path.name}, line {line}: "{cell}" looks like a summary of the rows above, not a sample. '
                    "Remove that row, or rename the label."
                )


def _read_text(path: Path) -> str:
    try:
        if path.stat().st_size > limits.TABLE_BYTES:
            raise DataError(f"{path.name}: it is past the limit of {limits.TABLE_BYTES:,} bytes. Use .npz or netCDF.")
        return path.read_text(encoding="utf-8-sig")
    except OSError as problem:
        raise DataError(f"{path}: {problem.strerror}. Check the path.") from None
    except UnicodeDecodeError:
        raise DataError(f'{path.name}: it is not UTF-8 text. Save it as "CSV UTF-8".') from None


def _find_header(path: Path, lines: list[str], expected: set[str]) -> tuple[str, int, list[str]]:
    """The separator, the header's line number and the column names."""
    top = {number: line for number, line in enumerate(lines, 1) if line.strip()}
    first = next((number for number, line in top.items() if not COMMENT.match(line)), 0)
    rows = [
        line for number, line in top.items() if not COMMENT.match(line) or (number > first and MAY_BE_ROW.match(line))
    ]
    if not rows:
        raise DataError(f"{path.name}: it is empty. Check how it was exported.")
    rows = rows[len(rows) // 2 :]
    marks = "\t;," if path.suffix.lower() in (".csv", ".tsv") else "\t;, "
    common = [mark for mark in marks if 2 * sum(mark in row.strip(" ") for row in rows) > len(rows)] or [","]

    def matches(line: str, mark: str) -> int:  # numpy.savetxt writes its header as a comment
        return len(expected.intersection(map(folded, cells(line.lstrip("#"), mark))))

    separator = common[0]
    if len(common) > 1:  # the other marks lie inside cells
        separator = max(common, key=lambda mark: max(matches(line, mark) for line in top.values()))
    width = statistics.mode(len(cells(row, separator)) for row in rows)

    def merit(number: int) -> tuple[int, bool]:
        wide = len(cells(top[number], separator)) >= width and not COMMENT.match(top[number])
        return matches(top[number], separator), wide

    header = max(top, key=merit)
    return separator, header, cells(top[header].lstrip("#"), separator)


def _body(text: str, start: int, header: int, separator: str, gaps: list[tuple[int, int]]) -> tuple[str, np.ndarray]:
    """The rows that follow the header, which ends at `start`, less the `gaps`, and the line number of each."""
    edges = [start, *(edge for gap in gaps for edge in gap), len(text)]
    spans = list(zip(edges[::2], edges[1::2]))
    counts = [text.count("\n", *span) for span in spans]
    lines = header + 1 + np.arange(sum(counts)) + np.repeat(np.arange(len(counts)), counts)
    if len(spans) > 1:  # a long file is copied no more often than it must be
        text, start = "".join(text[slice(*span)] for span in spans), 0
    end = len(text)
    while end > start and not text[(last := text.rfind("\n", start, end)) : end].strip(f" \t\n{separator}"):
        end, lines = last, lines[:-1]  # empty rows at the end are no samples
    return text[start + 1 : end + 1], lines


def _with_decimal_points(path: Path, text: str, separator: str, lines: np.ndarray) -> str:
    """Text whose decimal commas are points. A mark that could as well group thousands is refused."""
    start, end = rf'(?<![^{separator}\n" ])', rf'(?![^{separator}\n" ])'
    grouped = {mark: rf"[-+]?[1-9]\d{{0,2}}[{mark}]\d{{3}}{end}" for mark in ".," if mark in text}
    decimal = {
        mark
        for mark, group in grouped.items()
        if re.search(rf"{start}(?!{group})[-+]?\d*[{mark}]\d+(?:[eE][-+]?\d+)?{end}", text)
    } or {"," if separator == ";" else "."}
    for mark in grouped.keys() - decimal:
        if found := re.search(start + grouped[mark], text):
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
