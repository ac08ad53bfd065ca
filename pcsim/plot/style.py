"""What every plot shares. Nothing here changes Matplotlib's global style."""

from typing import Any

import matplotlib.pyplot as plt
from matplotlib.axes import Axes
from matplotlib.figure import Figure

# Okabe and Ito's palette, which stays distinct under colour blindness.
BLUE, VERMILION, GREEN, PURPLE, ORANGE, SKY = "#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9"
GREY = "#666666"
COLOURS = (BLUE, VERMILION, GREEN, PURPLE, ORANGE, SKY)


def axes(ax: Axes | None, size: tuple[float, float] = (7, 3)) -> Axes:
    """The caller's axes, or new ones on a figure of their own."""
    if ax is None:
        ax = plt.subplots(figsize=size, layout="constrained")[1]
        ax.spines[["top", "right"]].set_visible(False)
    return ax


def sheet(size: tuple[float, float], rows: int = 1, columns: int = 1) -> Any:
    """The axes of a new figure that is only to be saved, so that pyplot does not keep it."""
    return Figure(size, layout="constrained").subplots(rows, columns)


def plain(text: object) -> str:
    """A user's name, escaped so that Matplotlib draws it as typed."""
    return str(text).replace("$", r"\$")
