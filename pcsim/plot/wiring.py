"""A drawing of a circuit: its populations, level by level, and the projections between them."""

import math
from collections import Counter, defaultdict
from typing import Any

from matplotlib.axes import Axes
from matplotlib.colors import to_rgb
from matplotlib.lines import Line2D

from pcsim.plot.hierarchy import heights
from pcsim.plot.style import BLUE, GREEN, GREY, ORANGE, VERMILION, axes, plain
from pcsim.result.result import Result

# From left to right, with the colour of each role's boxes and of the arrows that leave them.
ROLES = {"sense": GREEN, "error": VERMILION, "dendrite": ORANGE, "prediction": BLUE, "readout": GREY}
_MOST_INCHES = 60  # bounds the memory of a saved image


class Drawing:
    """A circuit's wiring, laid out with a box for each population, or for all of a variable's dendrites.

    Attributes:
        boxes, places: each box's population and its (x, y), by name.
        synapses: how many there are from one box to another.
        rows: their labels, from the bottom up.
        size: inches enough for the boxes not to touch.
    """

    def __init__(self, result: Result) -> None:
        if "wiring" not in result.facts:
            raise result.lacks("circuit to draw", "Run a circuit")
        wiring, level, box_of = result.facts["wiring"], heights(result.model), {}
        self.boxes: dict[str, dict[str, Any]] = {}
        for population in wiring["populations"]:
            owner = population["variable"] if population["role"] == "dendrite" else ""
            name = box_of[population["name"]] = f"{owner} dendrites" if owner else population["name"]
            self.boxes.setdefault(name, population | {"size": 0})["size"] += population["size"]
        self.synapses: Counter[tuple[str, str]] = Counter()
        for link in wiring["projections"]:
            self.synapses[box_of[link["source"]], box_of[link["target"]]] += link["synapses"]

        cells: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
        for name, box in self.boxes.items():
            cells[box["variable"] if box["variable"] in level else ""][box["role"]].append(name)
        rows = [name for name in (*reversed(level), "") if name in cells]
        self.places, self.columns = dict[str, tuple[float, float]](), 0
        for role in dict.fromkeys([*ROLES, *(role for row in cells.values() for role in row)]):
            width = max(len(cells[row][role]) for row in rows)
            for y, row in enumerate(rows):
                for k, name in enumerate(cells[row][role]):
                    self.places[name] = (self.columns + k + (width - len(cells[row][role])) / 2, y)
            self.columns += width
        self.rows = [f"level {level[name]}\n{plain(name)}" if name else "shared" for name in rows]
        pitch = 0.6 + 0.065 * max(map(len, self.boxes))  # a margin, and the longest name at 9 points
        across, up = max(9, 1.1 + pitch * (self.columns + 0.2)), 0.6 + 1.15 * len(rows)
        self.size = min(across, _MOST_INCHES), min(up, _MOST_INCHES)


def circuit(result: Result, ax: Axes | None = None) -> Axes:
    """Each population with its number of units, senses at the bottom. Thicker arrows have more synapses.

    A ring marks a population that projects to itself. A variable's dendrites share one box.
    """
    drawing = Drawing(result)
    places, rows, ax = drawing.places, drawing.rows, axes(ax, drawing.size)
    boxes, colours = {}, {}
    for name, population in drawing.boxes.items():
        size = population["size"]
        colour = colours[name] = ROLES.get(population["role"], GREY)
        tint = tuple(0.88 + 0.12 * part for part in to_rgb(colour))
        boxes[name] = ax.text(
            *places[name],
            f"{plain(name)}\n{size:,} unit{'s' * (size != 1)}{' ↻' * ((name, name) in drawing.synapses)}",
            ha="center",
            va="center",
            fontsize=9,
            bbox={"boxstyle": "round,pad=0.4", "facecolor": tint, "edgecolor": colour},
            zorder=3,
        )
    most = max(drawing.synapses.values(), default=1)
    for (source, target), synapses in drawing.synapses.items():
        if source == target:
            continue
        arrow = {
            "arrowstyle": "-|>",
            "connectionstyle": "arc3,rad=0.16",
            "color": colours[source],
            "alpha": 0.75,
            "linewidth": 0.5 + 1.5 * math.log1p(synapses) / math.log(2 + most),
            "patchA": boxes[source].get_bbox_patch(),
            "patchB": boxes[target].get_bbox_patch(),
        }
        ax.annotate("", places[target], places[source], arrowprops=arrow, zorder=2)
    ax.set(xlim=(-0.6, drawing.columns - 0.4), ylim=(-0.5, len(rows) - 0.5), xticks=[])
    ax.set_yticks(range(len(rows)), rows)
    ax.tick_params(length=0)
    ax.spines[:].set_visible(False)
    for row in range(0, len(rows), 2):
        ax.axhspan(row - 0.5, row + 0.5, color="#f4f4f4", linewidth=0, zorder=0)
    present = {population["role"] for population in drawing.boxes.values()}
    keys = [
        Line2D([], [], color=colour, label=f"from {role} units") for role, colour in ROLES.items() if role in present
    ]
    ax.legend(handles=keys, loc="upper center", bbox_to_anchor=(0.5, 0), ncols=5, frameon=False, fontsize="small")
    return ax
