"""The lines of a text table: their cells, and which of them are comments."""

import csv
import re
from itertools import islice, zip_longest
from pathlib import Path

from pcsim.errors import DataError

COMMENT = re.compile(r"#(?![A-Z/0]+[!?]|N/A)|```|sep=.(?!.)")  # a spreadsheet's #DIV/0! is a cell
_LABEL = r"(?:\d+|[0-9a-fA-F]{6}|[0-9a-fA-F]{8})"  # what follows the # of a serial number or a colour
MAY_BE_ROW = re.compile(rf"#{_LABEL}$|#[^\s,;]+ +[-+.]?\d|#[^\s,;][^\t,;]*[\t,;]")
_NUMBER = re.compile(r"[-+\N{MINUS SIGN}]?(?:[.,]?\d[-+\d.,:/ eETZ]*|inf)|\d+[- ][A-Za-z]{3,9}[- ]\d[\d: ]*")  # or date
_MISSING = frozenset({"", "nan", "na", "n/a", "#n/a"})
_SAMPLE = 1000  # rows that show what each column holds


def cells(line: str, separator: str) -> list[str]:
    """A line's cells, up to the last that is filled."""
    try:
        found = [cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True))]
    except csv.Error:
        return []
    while found and not found[-1]:
        found.pop()
    return found


def skipped_spans(path: Path, text: str, start: int, separator: str, width: int) -> list[tuple[int, int]]:
    """The comments and blank lines below a header of `width` names, which ends at `start`.

    Each span begins at the line break before it.
    """
    # In a table of a single column, an empty line is how a missing value is saved.
    skipped = COMMENT.pattern + ("" if width == 1 else r"| *(?![^\n])")
    spans, layout = [], None
    for found in re.compile(rf"\n(?=[#`s \n])(?:{skipped}).*").finditer(text, start):
        if found[0].startswith("\n#") and not found[0].startswith("\n# "):
            layout = layout or _Layout(text, start, separator, width)
            is_row = layout.is_row(found[0][1:])
            if is_row is None:
                line = 1 + text.count("\n", 0, found.start() + 1)
                label = cells(found[0][1:], separator)[0][:40]
                raise DataError(
                    f"{path.name}, line {line}: it starts with #, and may be a comment or a row of data. "
                    f'Put a space after the # of a comment, or quotes around a label: "{label}".'
                )
            if is_row:
                continue
        spans.append(found.span())
    return spans


def _form(cell: str) -> str:
    """What labels of one series, such as s01 and s02, have in common."""
    return re.sub(r"\d+", "0", cell)


class _Layout:
    """What the columns hold, going by the rows that cannot be comments, or failing those by the others."""

    def __init__(self, text: str, start: int, separator: str, width: int) -> None:
        def sample(opening: str) -> list[list[str]]:
            lines = islice(re.compile(rf"\n({opening}.+)").finditer(text, start), _SAMPLE)
            return [row for line in lines if (row := cells(line[1], separator))]

        self.separator, self.width = separator, width
        self.serial_or_colour = re.compile(rf"#{_LABEL} *(?:{separator}|$)")
        plain = sample(f"(?!{COMMENT.pattern})")
        labels = {row[0] for row in plain if row[0].casefold() not in _MISSING}
        words = {label for label in labels if not _NUMBER.fullmatch(label)}
        self.all_marked = not labels
        self.numbered = bool(labels) and not words
        self.forms = {_form(word) for word in words} | {row[0] for row in plain if row[0] not in labels}
        self.has_bare_serials = any(self.serial_or_colour.match(f"#{label}") for label in labels)
        columns = list(zip_longest(*(row[:width] for row in plain or sample("#(?! )")), fillvalue=""))
        self.numeric = [k for k in range(1, len(columns)) if any(map(_NUMBER.fullmatch, columns[k]))]

    def is_row(self, line: str) -> bool | None:
        """Whether a line that starts with # and no space is data, or None if it reads both ways."""
        if not self.has_bare_serials and not self.numbered and self.serial_or_colour.match(line):
            return True
        row = cells(line, self.separator)
        if not row or line.startswith("##"):
            return False
        unmarked = row[0][1:]
        if _form(unmarked) in self.forms or (self.numbered and (not unmarked or _NUMBER.fullmatch(unmarked))):
            return False  # without its # it is a row like the others
        numbers = sum(k < len(row) and bool(_NUMBER.fullmatch(row[k])) for k in self.numeric)
        spaced = self.separator == " "
        filled = len(row) == self.width
        full_width = filled or (not spaced and len(row) < self.width <= 1 + line.count(self.separator))
        if self.numbered:
            return None if full_width and numbers and 2 * numbers > len(self.numeric) else False
        if not self.all_marked:
            return None if (numbers and not spaced) or (filled and 2 * numbers >= len(self.numeric)) else False
        if full_width and (numbers or (filled and not self.numeric)):
            prose = (spaced and numbers < len(self.numeric)) or (self.width == 1 and " " in unmarked)
            return None if prose or _NUMBER.fullmatch(unmarked) else True
        return None if full_width or (numbers and not spaced) else False
