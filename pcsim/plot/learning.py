"""Plots of learnt weights: their wiring, their course while awake, and the evidence for them."""

from typing import Any, TypeAlias

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike
from scipy.sparse import coo_array, issparse, sparray
from scipy.special import logit

from pcsim.bmr.checks import real_array
from pcsim.errors import InputError
from pcsim.model.sparsity import non_zeros, values_at
from pcsim.plot.panels import legend_above, time_label
from pcsim.plot.style import BLUE, COLOURS, GREEN, GREY, VERMILION, axes, plain
from pcsim.result.learnt import Learnt
from pcsim.support.checks import chosen

_MOST_LINES, _MOST_ARROWS, _MOST_LABELS = 200, 150, 40  # more are slow to draw, and too crowded to read
_MOST_CELLS = 200  # along a side of a sparse matrix's picture; smaller cells would fall between its pixels

Drawable: TypeAlias = Learnt | ArrayLike | sparray


def _matrix(weights: Drawable, name: str | None) -> coo_array:
    """Its non-zeros, in row-major order."""
    given: Any = weights.mean[_name(weights, name)] if isinstance(weights, Learnt) else weights
    given = given if issparse(given) else real_array(given, "weights")
    if given.ndim > 2:
        raise InputError(f"weights: they have shape {given.shape}. Give a matrix, or a learnt result.")
    shape = (1, 1, *given.shape)[-2:]
    places, sizes = non_zeros(given.reshape(shape))
    return coo_array((real_array(sizes, "weights") if len(sizes) else sizes, np.unravel_index(places, shape)), shape)


def _cells(matrix: coo_array) -> tuple[np.ndarray, np.ndarray]:
    """The strongest weight in each cell of its picture, and how many rows and columns a cell covers."""
    mostly_zeros = 2 * matrix.nnz < np.prod(matrix.shape)
    cover = -(-np.array(matrix.shape) // _MOST_CELLS) if mostly_zeros else np.ones(2, int)
    highest, lowest = np.zeros((2, *-(-np.array(matrix.shape) // cover)))
    cells = matrix.row // cover[0], matrix.col // cover[1]
    np.maximum.at(highest, cells, matrix.data)
    np.minimum.at(lowest, cells, matrix.data)
    return np.where(highest >= -lowest, highest, lowest), cover


def _name(learnt: Learnt, name: str | None) -> str:
    """By default the largest learnt array."""
    learns = learnt.unknowns.quantities
    return chosen("learnt quantity", name or max(learns, key=lambda key: len(learns[key].mean)), learns)


def weight_matrix(
    weights: Drawable, name: str | None = None, limit: float | None = None, ax: Axes | None = None
) -> Axes:
    """Weights by target (row) and source (column), coloured up to ±`limit`. Absent synapses are grey.

    In a large matrix that is mostly zeros, each cell shows the strongest weight of a block.
    """
    matrix, ax = _matrix(weights, name), axes(ax, (4.6, 3.8))
    cells, cover = _cells(matrix)
    limit, (bottom, right) = limit or np.abs(cells).max() or 1.0, cover * cells.shape - 0.5
    colours = colormaps["RdBu"].with_extremes(bad="0.8")
    shown, extent = np.ma.masked_equal(cells, 0), (-0.5, right, bottom, -0.5)
    image = ax.imshow(shown, colours, vmin=-limit, vmax=limit, interpolation="nearest", extent=extent)
    ax.figure.colorbar(image, ax=ax, label="Weight", shrink=0.8)
    ax.set(xlabel="From unit", ylabel="To unit")
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_locator(MaxNLocator(8, integer=True, min_n_ticks=1))
    return ax


def network(weights: Drawable, name: str | None = None, limit: float | None = None, ax: Axes | None = None) -> Axes:
    """Units on a ring, with a line for each synapse between them, as thick as its weight over `limit`."""
    matrix = _matrix(weights, name)
    if matrix.shape[0] != matrix.shape[1]:
        raise InputError(f"weights: they have shape {matrix.shape}. Give a square matrix, or use weight_matrix.")
    ax, units, directed = axes(ax, (4, 4)), matrix.shape[0], (matrix != matrix.T).nnz > 0
    angle = np.pi / 2 - 2 * np.pi * np.arange(units) / units
    places = np.column_stack([np.cos(angle), np.sin(angle)])
    drawn = matrix.row != matrix.col if directed else matrix.row > matrix.col
    targets, sources, sizes = matrix.row[drawn], matrix.col[drawn], matrix.data[drawn]
    widths = 0.3 + 2.2 * np.minimum(np.abs(sizes) / (limit or np.abs(sizes).max(initial=0) or 1), 1)
    colours, radius = np.where(sizes > 0, BLUE, VERMILION).tolist(), min(9.0, 170 / units)
    if directed and len(sizes) <= _MOST_ARROWS:
        style = {"arrowstyle": "-|>", "connectionstyle": "arc3,rad=0.15", "shrinkA": radius, "shrinkB": radius}
        for target, source, width, colour in zip(targets, sources, widths, colours):
            look = {"linewidth": width, "color": colour, "mutation_scale": 4 + 3 * width}
            ax.annotate("", tuple(places[target]), tuple(places[source]), arrowprops=style | look)
    else:
        lines = list(np.stack([places[sources], places[targets]], 1))
        ax.add_collection(LineCollection(lines, colors=colours, linewidths=0.7 * widths, alpha=0.6))
    ax.scatter(places[:, 0], places[:, 1], s=(2 * radius) ** 2, color="white", edgecolor=GREY, zorder=3)
    for unit, (x, y) in enumerate(places if units <= _MOST_LABELS else ()):
        ax.text(x, y, str(unit), ha="center", va="center", fontsize=1.1 * radius, zorder=4)
    keys = [Line2D([], [], color=BLUE, label="positive"), Line2D([], [], color=VERMILION, label="negative")]
    ax.legend(handles=keys, loc="upper center", bbox_to_anchor=(0.5, 0.02), ncols=2, frameon=False, fontsize="small")
    ax.set(xlim=(-1.2, 1.2), ylim=(-1.2, 1.2), aspect="equal")
    ax.set_axis_off()
    return ax


def weight_history(
    awake: Learnt, name: str | None = None, truth: ArrayLike | sparray | None = None, ax: Axes | None = None
) -> Axes:
    """Each learnt entry through the waking pass, with trials end to end. `truth` adds dashed levels."""
    if not isinstance(awake, Learnt) or awake.history is None:
        raise InputError("weight_history: there is no history. Give the result of pcsim.wake.")
    name = _name(awake, name)
    course, quantity, ax = awake.history[name], awake.unknowns.quantities[name], axes(ax)
    if "trial" in course.dims:
        values = course.transpose("trial", ...).values.reshape(course.sizes["trial"] * course.sizes["time"], -1)
        values = values[~np.isnan(values[:, 0])]
        time, label = np.linspace(0, 100, len(values)), "Share of the trials heard (%)"
    else:
        values, time = course.values.reshape(len(course), -1), course["time"].values
        label = time_label(awake.parent)
    span = awake.unknowns.spans[name]
    entries = np.flatnonzero(awake.present[span])
    entries = entries[:: 1 + len(entries) // _MOST_LINES]
    few = len(entries) <= len(COLOURS)
    for k, place in enumerate(entries if quantity.sparse else quantity.places[entries]):
        entry = awake.unknowns.names[span.start + entries[k]]
        look = {"color": COLOURS[k], "label": plain(entry)} if few else {"color": BLUE, "lw": 0.6, "alpha": 0.5}
        ax.plot(time, values[:, place], **look)
    if truth is not None:
        true = values_at(truth, quantity.places[entries]) if issparse(truth) else truth
        levels = np.unique(real_array(true, "truth"))[:_MOST_LINES]
        ax.hlines(levels, time[0], time[-1], colors="k", linestyles="--", label="truth", lw=0.8)
    ax.set(xlabel=label, ylabel=plain(name))
    if few or truth is not None:
        legend_above(ax)
    return ax


def synapse_evidence(slept: Learnt, ax: Axes | None = None) -> Axes:
    """Each candidate synapse's log Bayes factor, in rank order, and the level at which it is kept."""
    if not isinstance(slept, Learnt) or slept.entry_evidence is None:
        raise InputError("synapse_evidence: nothing was pruned or kept. Give the result of pcsim.sleep.")
    ax, columns = axes(ax), slept.columns()
    order = np.argsort(-columns["evidence"])[: np.isfinite(columns["evidence"]).sum()]
    for fate, colour, marker in (("kept", BLUE, "o"), ("regrown", GREEN, "^"), ("pruned", GREY, "x")):
        if len(ranks := np.flatnonzero(columns["fate"][order] == fate)):
            ax.plot(1 + ranks, columns["evidence"][order[ranks]], marker, ms=4, color=colour, label=fate)
    ax.axhline(-logit(slept.settings["inclusion_rate"]), color="k", linestyle="--", lw=0.8, label="threshold")
    ax.set_yscale("symlog", linthresh=10)
    ax.autoscale_view()
    ax.set(xlabel="Candidate synapse, by rank", ylabel="Log Bayes factor (nats)")
    legend_above(ax)
    return ax
