"""A drawing of a circuit: its populations, level by level, and the projections between them."""

import math
from collections import Counter, defaultdict
from typing import Any

from matplotlib.axes import Axes
from matplotlib.colors import to_rgb
from matplotlib.lines import Line2D
from matplotlib.text import Text

from pcsim.plot.hierarchy import heights
from pcsim.plot.style import BLUE, GREEN, GREY, ORANGE, VERMILION, axes, plain
from pcsim.result.result import Result

# From left to right, with the colour of each role's boxes and of the arrows that leave them.
ROLES = {"sense": GREEN, "error": VERMILION, "dendrite": ORANGE, "prediction": BLUE, "readout": GREY}


def circuit(result: Result, ax: Axes | None = None) -> Axes:
    """Each population with its number of units, senses at the bottom. Thicker arrows have more synapses.

    A ring marks a population that projects to itself. A variable's dendrites share one box.
    """
    places, rows = layout(result)
    wiring = _grouped(result)
    ax = axes(ax, drawing_size(result))
    recurrent = {link["source"] for link in wiring["projections"] if link["source"] == link["target"]}
    boxes: dict[str, Text] = {}
    colours = {}
    for population in wiring["populations"]:
        name, size = population["name"], population["size"]
        colour = colours[name] = ROLES.get(population["role"], GREY)
        tint = tuple(0.88 + 0.12 * part for part in to_rgb(colour))
        boxes[name] = ax.text(
            *places[name],
            f"{plain(name)}\n{size:,} unit{'s' * (size != 1)}{' ↻' * (name in recurrent)}",
            ha="center",
            va="center",
            fontsize=9,
            bbox={"boxstyle": "round,pad=0.4", "facecolor": tint, "edgecolor": colour},
            zorder=3,
        )
    most = max((link["synapses"] for link in wiring["projections"]), default=1)
    for link in wiring["projections"]:
        source, target = link["source"], link["target"]
        if source == target:
            continue
        arrow = {
            "arrowstyle": "-|>",
            "connectionstyle": "arc3,rad=0.16",
            "color": colours[source],
            "alpha": 0.75,
            "linewidth": 0.5 + 1.5 * math.log1p(link["synapses"]) / math.log(2 + most),
            "patchA": boxes[source].get_bbox_patch(),
            "patchB": boxes[target].get_bbox_patch(),
        }
        ax.annotate("", places[target], places[source], arrowprops=arrow, zorder=2)
    ax.set(xlim=(-0.6, max(x for x, _ in places.values()) + 0.6), ylim=(-0.5, len(rows) - 0.5), xticks=[])
    ax.set_yticks(range(len(rows)), rows)
    ax.tick_params(length=0)
    ax.spines[:].set_visible(False)
    for row in range(0, len(rows), 2):
        ax.axhspan(row - 0.5, row + 0.5, color="#f4f4f4", linewidth=0, zorder=0)
    present = {population["role"] for population in wiring["populations"]}
    keys = [
        Line2D([], [], color=colour, label=f"from {role} units") for role, colour in ROLES.items() if role in present
    ]
    ax.legend(handles=keys, loc="upper center", bbox_to_anchor=(0.5, 0), ncols=5, frameon=False, fontsize="small")
    return ax


def _grouped(result: Result) -> dict[str, list[dict[str, Any]]]:
    """The wiring, with each variable's dendrites as one population."""
    if "wiring" not in result.facts:
        raise result.lacks("circuit to draw", "Run a circuit")
    wiring, box = result.facts["wiring"], {}
    populations: dict[str, dict[str, Any]] = {}
    for population in wiring["populations"]:
        owner = population["variable"] if population["role"] == "dendrite" else ""
        name = box[population["name"]] = f"{owner} dendrites" if owner else population["name"]
        populations.setdefault(name, population | {"name": name, "size": 0})["size"] += population["size"]
    synapses: Counter[tuple[str, str]] = Counter()
    for link in wiring["projections"]:
        synapses[box[link["source"]], box[link["target"]]] += link["synapses"]
    links = [{"source": a, "target": b, "synapses": count} for (a, b), count in synapses.items()]
    return {"populations": list(populations.values()), "projections": links}


def layout(result: Result) -> tuple[dict[str, tuple[float, float]], list[str]]:
    """Each population's (x, y), and the label of each row from the bottom up."""
    level = heights(result.model)
    cells: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for population in _grouped(result)["populations"]:
        variable = population["variable"] if population["variable"] in level else ""
        cells[variable][population["role"]].append(population["name"])
    rows = [name for name in (*reversed(level), "") if name in cells]
    roles: dict[Any, None] = dict.fromkeys([*ROLES, *(role for row in cells.values() for role in row)])
    places, left = {}, 0
    for role in roles:
        width = max(len(cells[name][role]) for name in rows)
        for y, name in enumerate(rows):
            for k, box in enumerate(cells[name][role]):
                places[box] = (left + k + (width - len(cells[name][role])) / 2, float(y))
        left += width
    return places, [f"level {level[name]}\n{plain(name)}" if name else "shared" for name in rows]


def drawing_size(result: Result) -> tuple[float, float]:
    """Inches enough for the boxes not to touch."""
    places, rows = layout(result)
    pitch = 0.6 + 0.065 * max(map(len, places))
    return min(max(9, 1.1 + pitch * (1.2 + max(x for x, _ in places.values()))), 60), min(0.6 + 1.15 * len(rows), 60)
