"""A report's parts, and the self-contained HTML page that holds them."""

import base64
import io
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jinja2
import pandas as pd

from pcsim import __version__
from pcsim.support.files import PathLike, replacing

if TYPE_CHECKING:
    from matplotlib.figure import Figure

LISTED_ROWS = 500  # of a long table


@dataclass
class TextTable:
    """Cells as text. The first `labels` columns name the rows; a row that is short ends in a remark."""

    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    labels: int = 1

    @classmethod
    def of(cls, frame: pd.DataFrame, labels: int = 1, digits: int = 6) -> "TextTable":
        rows = [[number(cell, digits) for cell in row] for row in frame.itertuples(index=False)]
        return cls([str(name).replace("_", " ") for name in frame.columns], rows, labels)


@dataclass
class Picture:
    png: str  # in base 64
    caption: str

    @classmethod
    def of(cls, figure: "Figure", caption: str) -> "Picture":
        image = io.BytesIO()
        figure.savefig(image, format="png", dpi=150)
        return cls(base64.b64encode(image.getvalue()).decode(), caption)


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
        environment = jinja2.Environment(
            loader=jinja2.FileSystemLoader(Path(__file__).parent),
            autoescape=True,
            undefined=jinja2.StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
        )
        html = environment.get_template("page.html").render(page=self, version=__version__)
        with replacing(path) as scratch:
            scratch.write_text(html, encoding="utf-8")


def number(value: Any, digits: int = 3) -> str:
    """A cell's text; empty for what is not known."""
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return f"{value:,.0f}" if 10**digits <= abs(value) < 1e10 else f"{value:z.{digits}g}"
    return f"{value:,}" if isinstance(value, int) else str(value)
