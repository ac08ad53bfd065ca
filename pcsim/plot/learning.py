"""Plots of learnt weights: their wiring, their course while awake, and the evidence for them."""

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike
from scipy.special import logit

from pcsim.bmr.checks import real_array
from pcsim.errors import InputError
from pcsim.plot.panels import legend_above, time_label
from pcsim.plot.style import BLUE, COLOURS, GREEN, GREY, VERMILION, axes, plain
from pcsim.result.learnt import Learnt
from pcsim.support.checks import chosen

_MOST_LINES, _MOST_ARROWS, _MOST_LABELS = 200, 150, 40  # more are slow to draw, and too crowded to read


def _matrix(weights: Learnt | ArrayLike, name: str | None) -> np.ndarray:
    if isinstance(weights, Learnt):
        weights = weights.mean[_name(weights, name)]
    matrix = np.atleast_2d(real_array(weights, "weights"))
    if matrix.ndim > 2:
        raise InputError(f"weights: they have shape {matrix.shape}. Give a matrix, or a learnt result.")
    return matrix


def _name(learnt: Learnt, name: str | None) -> str:
    """By default the largest learnt array."""
    learns = learnt.unknowns.quantities
    return chosen("learnt quantity", name or max(learns, key=lambda key: len(learns[key].mean)), learns)


def weight_matrix(
    weights: Learnt | ArrayLike, name: str | None = None, limit: float | None = None, ax: Axes | None = None
) -> Axes:
    """Weights by target (row) and source (column), coloured up to ±`limit`. Absent synapses are grey."""
    matrix, ax = _matrix(weights, name), axes(ax, (4.6, 3.8))
    limit = limit or np.abs(matrix).max() or 1.0
    colours = colormaps["RdBu"].with_extremes(bad="0.8")
    image = ax.imshow(np.ma.masked_equal(matrix, 0), colours, vmin=-limit, vmax=limit, interpolation="nearest")
    ax.figure.colorbar(image, ax=ax, label="Weight", shrink=0.8)
    ax.set(xlabel="From unit", ylabel="To unit")
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_locator(MaxNLocator(8, integer=True, min_n_ticks=1))
    return ax


def network(
    weights: Learnt | ArrayLike, name: str | None = None, limit: float | None = None, ax: Axes | None = None
) -> Axes:
    """Units on a ring, with a line for each synapse between them, as thick as its weight over `limit`."""
    matrix = _matrix(weights, name)
    if len(matrix) != matrix.shape[1]:
        raise InputError(f"weights: they have shape {matrix.shape}. Give a square matrix, or use weight_matrix.")
    ax, units, directed = axes(ax, (4, 4)), len(matrix), not np.array_equal(matrix, matrix.T)
    angle = np.pi / 2 - 2 * np.pi * np.arange(units) / units
    places = np.column_stack([np.cos(angle), np.sin(angle)])
    targets, sources = np.nonzero((matrix if directed else np.tril(matrix)) * ~np.eye(units, dtype=bool))
    sizes = matrix[targets, sources]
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
    awake: Learnt, name: str | None = None, truth: ArrayLike | None = None, ax: Axes | None = None
) -> Axes:
    """Each learnt entry through the waking pass, with trials end to end. `truth` adds dashed levels."""
    if not isinstance(awake, Learnt) or awake.history is None:
        raise InputError("weight_history: there is no history. Give the result of pcsim.wake.")
    name = _name(awake, name)
    course, quantity, ax = awake.history[name], awake.unknowns.quantities[name], axes(ax)
    if "trial" in course.dims:
        values = course.transpose("trial", ...).values.reshape(-1, quantity.index.size)
        values = values[~np.isnan(values[:, 0])]
        time, label = np.linspace(0, 100, len(values)), "Share of the trials heard (%)"
    else:
        values, time = course.values.reshape(len(course), -1), course["time"].values
        label = time_label(awake.parent)
    places = quantity.places[awake.present[awake.unknowns.spans[name]]]
    places = places[:: 1 + len(places) // _MOST_LINES]
    few = len(places) <= len(COLOURS)
    for k, place in enumerate(places):
        entry = awake.unknowns.names[awake.unknowns.spans[name].start + quantity.index.flat[place]]
        look = {"color": COLOURS[k], "label": plain(entry)} if few else {"color": BLUE, "lw": 0.6, "alpha": 0.5}
        ax.plot(time, values[:, place], **look)
    if truth is not None:
        levels = np.unique(real_array(truth, "truth"))[:_MOST_LINES]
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
