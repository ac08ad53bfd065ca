"""Estimates over the reference's band."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from pcsim.errors import InputError
from pcsim.model.model import Model
from pcsim.plot.panels import (
    ALL,
    Results,
    chosen,
    grid,
    legend_above,
    listed,
    rows_of,
    styled,
    time_label,
    trial_index,
)
from pcsim.plot.style import BLUE, GREY, axes, plain
from pcsim.result.result import Result
from pcsim.result.scores import INTERVAL, check_comparable, truth

MOST_PANELS = 8


def estimates(
    results: Results,
    variable: str | None = None,
    reference: Result | None = None,
    data: Any = None,
    *,
    channel: int = 0,
    trial: Any = None,
    samples: slice = ALL,
    ax: Axes | None = None,
) -> Axes:
    """One channel's means over the 90% band of the reference, or else of the first result.

    An output is drawn with its observations, and a hidden variable with its truth if `data` holds it.
    """
    results = listed(results)
    first, model = results[0], results[0].model
    name = chosen("variable", variable or next(iter(model.dynamics.reported)), model.dynamics.reported)
    shown = model.variables[name]
    if not 0 <= channel < shown.size:
        raise InputError(f'channel: "{name}" has no channel {channel}. Give 0 to {shown.size - 1}.')
    banded = reference or first
    for result in results:
        check_comparable(result, banded)
    index = trial_index(first, trial)
    rows = rows_of(first, index, samples)
    time = first.trials[index].time[samples]

    def belief(result: Result) -> tuple[np.ndarray, np.ndarray]:
        estimate, column = result.estimates[index], result.model.dynamics.reported[name].start + channel
        return estimate.mean[samples, column], INTERVAL * estimate.sd[samples, column]

    ax = axes(ax)
    centre, reach = belief(banded)
    colour = BLUE if reference is None else GREY
    band: dict[str, Any] = {"color": colour, "alpha": 0.25, "label": f"{plain(banded.name)}, 90%"}
    marker = "o" if model.static or len(rows) == 1 else ""
    if marker:
        ax.vlines(time, centre - reach, centre + reach, linewidth=min(10, 300 / len(rows)), **band)
    else:
        ax.fill_between(time, centre - reach, centre + reach, linewidth=0, **band)
    if reference is not None and not marker:
        ax.plot(time, centre, color=GREY, linewidth=0.7)
    dots: dict[str, Any] = {"color": "black", "markersize": 3 if len(rows) <= 300 else 1.2, "zorder": 1.5}
    if shown.role == "output":
        seen = first.trials[index].observed[samples, model.dynamics.observed[name].start + channel]
        ax.plot(time, seen, "x", label="observed", markeredgewidth=0.7, **dots)
    elif data is not None and name in (truths := truth(first, data)):
        ax.plot(time, truths[name][index][samples, channel], "o", label="truth", markeredgewidth=0, **dots)
    for result, style in styled(results):
        style |= {"linestyle": "", "marker": marker, "markersize": 3} if marker else {}
        ax.plot(time, belief(result)[0], **style)
    _ignore_vague_start(ax, centre, reach)
    label = plain(shown.channels[channel])
    ax.set(xlabel=time_label(model), ylabel=f"log {label}" if shown.transform else label)
    legend_above(ax)
    return ax


def _ignore_vague_start(ax: Axes, centre: np.ndarray, reach: np.ndarray) -> None:
    """Keep a few very wide intervals, as under a vague prior, from flattening everything else."""
    finite = np.isfinite(reach)
    if not finite.any():
        return
    usual = np.minimum(reach[finite], 3 * np.median(reach[finite]))
    values = np.concatenate(
        [centre[finite] - usual, centre[finite] + usual, *(np.ravel(line.get_ydata()) for line in ax.lines)]
    )
    low, high = np.nanmin(values), np.nanmax(values)
    if 0 < 1.5 * (high - low) < np.ptp(ax.get_ylim()):
        ax.set_ylim(low - 0.05 * (high - low), high + 0.05 * (high - low))


def overview_channels(model: Model) -> list[tuple[str, int]]:
    """The (variable, channel) of each panel: hidden channels and each output's first, as many as fit."""
    ranked = [
        (channel, order, variable.name)
        for order, variable in enumerate(model.having("cause", "state", "output"))
        for channel in range(1 if variable.role == "output" else min(variable.size, MOST_PANELS))
    ]
    return [(name, channel) for channel, _, name in sorted(sorted(ranked)[:MOST_PANELS], key=lambda r: r[1])]


def overview(
    results: Results,
    reference: Result | None = None,
    data: Any = None,
    *,
    trial: Any = None,
    samples: slice = ALL,
    axes: Any = None,
) -> np.ndarray:
    """A column of `estimates`, with up to eight channels drawn from all the variables."""
    channels = overview_channels(listed(results)[0].model)
    column = grid(len(channels), 1, axes)[:, 0]
    for ax, (name, channel) in zip(column, channels):
        estimates(results, name, reference, data, channel=channel, trial=trial, samples=samples, ax=ax)
    for ax in column[:-1]:
        ax.set_xlabel("")
    legend_above(column[0], column[1:])
    return column
