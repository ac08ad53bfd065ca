"""Reading delimited text as people, spreadsheets and instruments save it."""

import bz2
import csv
import gzip
import io
import json
import lzma
import re
import statistics
import zlib
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from pcsim.data.cells import MISSING, NO_NUMBER, folded, unescaped
from pcsim.errors import DataError
from pcsim.support import limits
from pcsim.support.files import PathLike

_OPENERS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_PREAMBLE = 200  # lines in which to look for the header
_COMMENT = r" *#+(?![^ \n])|```|sep=.(?!.)"
_NUMBER = re.compile(r"[-+\N{MINUS SIGN}]?[.,]?\d[\d.,]*([eE][-+]?\d+)?")
_SUMMARY = re.compile(r"((grand )?totals?|sum|mean|average):?")


def read_table(
    path: PathLike,
    columns: Sequence[str] = (),
    others: Collection[str] = (),
    words: Mapping[str, Collection[Any]] = {},
    trial: str | None = None,
) -> pd.DataFrame:
    """A text table, indexed by line number. A row of empty cells is kept as missing values.

    Args:
        columns: those sought, in the order that a table with no header has them.
        others: more names by which to know the header.
        words: columns to keep as typed, each with the words in it that never mean a missing value.
        trial: a column of labels, which become numbers only if that keeps them apart.
    """
    path, expected = Path(path), {folded(name) for name in (*columns, *others)}
    text = _read_text(path)
    separator, start, names = _layout(path, text, expected)
    if not start:
        numbered = [f"column{k + 1}" for k in range(len(names))]
        in_order = len(columns) == len(names) and expected.isdisjoint(numbered)
        names = _bids_names(path, len(names)) or (list(columns) if in_order else numbered)
    header = text.count("\n", 0, start) + bool(start)
    text = (text[start:] if start else "\n" + text).rstrip(f" \t\n{separator}")
    labels = {folded(name): NO_NUMBER.difference(listed) for name, listed in words.items()}
    labels |= {folded(trial): MISSING} if trial else {}
    missing = {k: labels[folded(name)] for k, name in enumerate(names) if folded(name) in labels}
    table = _parsed(path, *_rows(path, text, header, len(names)), separator, len(names), missing)
    for k in missing:
        table[k] = _labels(table[k], may_be_numbers=bool(trial) and folded(names[k]) == folded(trial))
    _refuse_summary(path, table, {word for listed in words.values() for word in listed})
    return table.iloc[:, : len(names)].set_axis(names, axis=1)


def _read_text(path: Path) -> str:
    try:
        with _OPENERS.get(path.suffix.lower(), open)(path, "rt", encoding="utf-8-sig") as file:
            if not file.seekable():  # a pipe
                return file.read()
            file.buffer.seek(limits.TABLE_BYTES)  # holds none of it in memory
            if not file.buffer.read(1):
                file.seek(0)
                return file.read()
    except (OSError, EOFError, zlib.error, lzma.LZMAError) as problem:
        raise DataError(f"{path}: {getattr(problem, 'strerror', None) or problem}. Check the path and file.") from None
    except UnicodeDecodeError:
        raise DataError(f"{path.name}: it is not UTF-8 text, nor a format pcsim reads. Save it as UTF-8.") from None
    raise DataError(f"{path.name}: its text is past the limit of {limits.TABLE_BYTES:,} bytes. Use .npz or netCDF.")


def _layout(path: Path, text: str, expected: set[str]) -> tuple[str, int, list[str]]:
    """The separator, where the header ends, and the names in it; with no header, 0 and the cells of a row.

    The header is the line with most `expected` names, or else the first as wide as the data, if it holds no number.
    """
    if text.startswith("** CONVERTED FROM"):
        raise DataError(f"{path.name}: pcsim does not read EyeLink's ASC format. Export a sample report, or use MNE.")
    top = list(islice(re.finditer(r"(?m)^.*\S.*", text), _PREAMBLE))
    plain = [line for line in top if not re.match(_COMMENT, line[0])]
    if not plain:
        raise DataError(f"{path.name}: it is empty. Check how it was exported.")
    rows = [line[0] for line in plain[len(plain) // 2 :]]
    marks = "\t;," if re.search(r"\.[ct]sv(\.\w+)?$", path.name.lower()) else "\t;, "
    common = [mark for mark in marks if 2 * sum(mark in row.strip(" ") for row in rows) > len(rows)] or [","]

    def matches(line: re.Match, mark: str) -> int:  # numpy.savetxt writes its header as a comment
        return len(expected.intersection(map(folded, _cells(line[0].lstrip("#"), mark))))

    separator = max(common, key=lambda mark: max(matches(line, mark) for line in top)) if common[1:] else common[0]
    below = [_cells(row, separator) for row in rows]
    width = statistics.mode(map(len, below))
    header = max(top, key=lambda k: (matches(k, separator), k in plain and len(_cells(k[0], separator)) >= width))
    names = _cells(header[0].lstrip("#"), separator)
    among_samples = header in plain[1:] and all(map(_NUMBER.fullmatch, names + _cells(plain[0][0], separator)))
    wordy = not any(map(_NUMBER.fullmatch, names)) and not NO_NUMBER.issuperset(names)
    if wordy or (matches(header, separator) and not among_samples):
        return separator, header.end(), names
    counts = [cell for cell in names if cell] == [str(k) for k in range(sum(map(bool, names)))]
    if counts and not any(cell.lstrip("-").isdigit() for row in below for cell in row[-1:]):
        fact = f'"{header[0]:.30}" may be a sample, or a header that numbers the columns as pandas does.'
        raise DataError(f"{path.name}: {fact} Put a header of names above it, or in its place.")
    return separator, 0, max(names, *below, key=len)


def _cells(line: str, separator: str) -> list[str]:
    """A line's cells, up to the last that is filled."""
    cells = csv.reader([line.rstrip(f" {separator}")], delimiter=separator, skipinitialspace=True)
    with suppress(csv.Error):
        return [unescaped(cell) for cell in next(cells)]
    return []


def _bids_names(path: Path, width: int) -> list[str]:
    """BIDS keeps the names of a recording's columns in a JSON file beside it."""
    sidecar = path.with_name(path.name.removesuffix(".tsv.gz").removesuffix(".tsv") + ".json")
    with suppress(ValueError, AttributeError, TypeError):
        names = json.loads(sidecar.read_bytes()).get("Columns", []) if sidecar.is_file() else []
        if isinstance(names, list) and len(names) in (0, width):
            return list(map(str, names))
    raise DataError(f'{sidecar.name}: it is not JSON with a list of the table\'s {width} "Columns". Mend or remove it.')


def _rows(path: Path, text: str, header: int, width: int) -> tuple[str, np.ndarray]:
    """The text below line `header` without its comments, and the line number of each row in it."""
    doubtful = r"\n#(?!#*(?![^ \n])|[A-Z/0]+[!?]|N/A)"  # a spreadsheet's #DIV/0! is a cell
    if found := re.search(doubtful + r'|\n#[^"\n]*"[^"\n]*(?![^\n])', text):  # a lone quote may end a cell
        line = header + text.count("\n", 0, found.end())
        remedy = "Put a space after the # of a comment and pair its quotes, or put quotes around a label."
        raise DataError(f"{path.name}, line {line}: it starts with #, and may be a comment or data. {remedy}")
    blank = "" if width == 1 else r"| *(?=\n)"  # in a single column, an empty line is how a missing value is saved
    parts = re.split(rf"\n(?=[#`s \n])(?:(?:{_COMMENT}).*{blank})", text)
    counts = [part.count("\n") for part in parts]
    if not sum(counts):
        raise DataError(f"{path.name}: it has no rows below its header. Lines that start with # are comments.")
    return "".join(parts), header + 1 + np.arange(sum(counts)) + np.repeat(np.arange(len(counts)), counts)


def _parsed(
    path: Path, text: str, lines: np.ndarray, separator: str, width: int, labels: Mapping[int, Collection[str]]
) -> pd.DataFrame:
    """Numbered columns. Those in `labels` stay text, and have their own words for a missing value."""
    decimal = _decimal_mark(path, text, separator, lines) if separator != "," else "."
    room = 1 + max(width, *(row[0].count(separator) for row in islice(re.finditer(".+", text), _PREAMBLE)))
    too_wide = f"it has more cells than the {width} columns. Name each, and write numbers with no thousands marks."
    try:
        table = pd.read_csv(
            io.BytesIO(text[1:].encode()),
            sep=r"\s+" if separator == " " else separator,
            decimal=decimal,
            names=range(room),
            dtype=dict.fromkeys(labels, object),
            na_values={k: list(labels.get(k, NO_NUMBER)) for k in range(room)} if labels else list(NO_NUMBER),
            keep_default_na=False,
            skipinitialspace=True,
            skip_blank_lines=False,
            low_memory=False,
        )
    except pd.errors.ParserError as problem:
        if found := re.search(r"fields in line (\d+)", str(problem)):
            raise DataError(f"{path.name}, line {lines[int(found[1]) - 1]}: {too_wide}") from None
        raise DataError(f"{path.name}: it is not a table ({problem}). Check its quotes.") from None
    if len(table) == len(lines):  # otherwise a quoted cell spans lines
        table.index = pd.Index(lines, name="line")
    if (beyond := table.iloc[:, width:].notna().any(axis=1)).any():
        raise DataError(f"{path.name}, line {beyond.idxmax()}: {too_wide}")
    if separator == " " and table[width - 1].hasnans:
        for line, row in zip(lines, text.split("\n")[1:]):
            if 0 < len(row.split()) < width:
                raise DataError(f"{path.name}, line {line}: it has too few cells. Write NaN for a missing one.")
    for k in table.select_dtypes(exclude="number").columns.difference(list(labels)) if decimal == "," else ():
        table[k] = table[k].replace(",", ".", regex=True)
    return table


def _labels(cells: pd.Series, may_be_numbers: bool) -> pd.Series:
    typed = pd.Series(distinct := cells.dropna().unique(), distinct, object).str.strip()
    plain = may_be_numbers and typed.str.fullmatch(r"-?\d{1,18}(\.0+|\.\d*[1-9])?", flags=re.ASCII).all()
    apart = plain and pd.to_numeric(typed).nunique() == typed.nunique()
    return cells.map(pd.to_numeric(typed) if apart else typed.map(unescaped))


def _decimal_mark(path: Path, text: str, separator: str, lines: np.ndarray) -> str:
    """The mark in the rows' numbers. One that could as well group thousands is refused."""
    start, end = rf'(?<![^{separator}\n" ])', rf'(?![^{separator}\n" ])'
    group = rf"[-+]?[1-9]\d{{0,2}}[.,]\d{{3}}{end}"
    marks = {mark for mark in ".," if mark in text and (separator == ";" or "," in text)}
    sure = {mark for mark in marks if re.search(rf"{start}(?!{group})[-+]?\d*[{mark}]\d+([eE][-+]?\d+)?{end}", text)}
    decimal = sure or {"," if separator == ";" else "."}
    for mark in marks - decimal:
        if found := re.search(rf"{start}(?=[-+\d]+[{mark}]){group}", text):
            line = lines[text.count("\n", 0, found.start()) - 1]
            fact = f'the mark in "{found[0]}" may be decimal or may group thousands.'
            raise DataError(f"{path.name}, line {line}: {fact} Save it as CSV with points and no thousands marks.")
    return "," if "," in decimal else "."


def _refuse_summary(path: Path, table: pd.DataFrame, levels: Collection[Any]) -> None:
    """A spreadsheet's closing totals would pass for a sample if their label stood in an unused column."""
    for _, cells in table.select_dtypes(exclude="number").items():
        for line, cell in cells.iloc[1:].tail(3).items():  # room for a total, a mean and a note
            if _SUMMARY.fullmatch(folded(cell)) and cell not in levels and (cells == cell).sum() == 1:
                fact = f'"{cell}" looks like a summary of the rows above, not a sample.'
                raise DataError(f"{path.name}, line {line}: {fact} Remove that row, or rename the label.")
