"""A report's parts, and the self-contained HTML page that holds them."""

import base64
import io
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
import pandas as pd

from pcsim import __version__
from pcsim.support.files import PathLike, replacing

LISTED_ROWS = 500  # of a long table, so that the page stays light


@dataclass
class TextTable:
    """Cells as text. The first `labels` columns name the rows; a row that is short ends in a remark."""

    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    labels: int = 1
    left_out: int = 0  # further rows

    @classmethod
    def of(cls, frame: pd.DataFrame, labels: int = 1, digits: int = 6, most: int = LISTED_ROWS) -> "TextTable":
        rows = [[number(cell, digits) for cell in row] for row in frame.head(most).itertuples(index=False)]
        return cls([str(name).replace("_", " ") for name in frame.columns], rows, labels, len(frame) - len(rows))


class Picture:
    """The figure that holds these axes, as a PNG in base 64."""

    def __init__(self, axes: Any, caption: str) -> None:
        image = io.BytesIO()
        np.ravel(axes)[0].figure.savefig(image, format="png", dpi=150)  # 9 inches are 1.5 times the page's width
        self.png, self.caption = base64.b64encode(image.getvalue()).decode(), caption


@dataclass
class Listing:
    """Text to show as it is, folded away under its title."""

    title: str
    text: str


Part = str | TextTable | Picture | Listing


@dataclass
class Page:
    title: str
    lead: Sequence[str] = ()
    sections: dict[str, list[Part]] = field(default_factory=dict)

    def save(self, path: PathLike) -> None:
        source = Path(__file__).with_name("page.html").read_text(encoding="utf-8")
        template = jinja2.Template(
            source, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
        )
        with replacing(path) as scratch:
            scratch.write_text(template.render(page=self, version=__version__), encoding="utf-8")


def number(value: Any, digits: int = 3) -> str:
    """A cell's text; empty for what is not known."""
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return f"{value:,.0f}" if 10**digits <= abs(value) < 1e10 else f"{value:z.{digits}g}"
    return f"{value:,}" if isinstance(value, int) else str(value)
