"""Estimates over the reference's band."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from pcsim.errors import InputError
from pcsim.model.model import Model
from pcsim.plot.panels import ALL, Results, grid, legend_above, listed, rows_of, styled, time_label, trial_index
from pcsim.plot.style import BLUE, GREY, axes, plain
from pcsim.result.result import Result
from pcsim.result.scores import LEVEL, check_comparable, informative, truth
from pcsim.support.checks import chosen

MOST_PANELS = 8  # rows, which make a figure 14 inches tall


class Pick:
    """A checked choice of channel, trial and samples."""

    def __init__(
        self, results: list[Result], reference: Result, name: str | None, channel: int, trial: Any, samples: slice
    ) -> None:
        for result in results:
            check_comparable(result, reference)
        first, reported = results[0], results[0].model.dynamics.reported
        self.variable = first.model.variables[chosen("variable", name or next(iter(reported)), reported)]
        if not 0 <= channel < self.variable.size:
            raise InputError(
                f"channel: {self.variable.name} has no channel {channel}. Give 0 to {self.variable.size - 1}."
            )
        self.channel, self.trial, self.samples = channel, trial_index(first, trial), samples
        self.time = first.trials[self.trial].time[samples]
        self.label = "log " * bool(self.variable.transform) + plain(self.variable.channels[channel])
        separate = len(rows_of(first, self.trial, samples)) == 1 or first.model.static
        self.markers: dict[str, Any] = {"linestyle": "", "marker": "o", "markersize": 3} if separate else {}

    def belief(self, result: Result) -> tuple[np.ndarray, np.ndarray]:
        column = result.model.dynamics.reported[self.variable.name].start + self.channel
        estimate = result.estimates[self.trial]
        return estimate.mean[self.samples, column], estimate.sd[self.samples, column]

    def band(self, result: Result) -> tuple[np.ndarray, np.ndarray]:
        column = result.model.dynamics.reported[self.variable.name].start + self.channel
        low, high = result.estimates[self.trial].interval(LEVEL)
        return low[self.samples, column], high[self.samples, column]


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
    first, banded = results[0], reference or results[0]
    pick = Pick(results, banded, variable, channel, trial, samples)
    name, time = pick.variable.name, pick.time
    ax = axes(ax)
    centre, (low, high) = pick.belief(banded)[0], pick.band(banded)
    colour = BLUE if reference is None else GREY
    band: dict[str, Any] = {"color": colour, "alpha": 0.25, "label": f"{plain(banded.name)}, 90%"}
    if pick.markers:
        ax.vlines(time, low, high, linewidth=min(10, 300 / len(time)), **band)
    else:
        ax.fill_between(time, low, high, linewidth=0, **band)
        if reference is not None:
            ax.plot(time, centre, color=GREY, linewidth=0.7)
    dots: dict[str, Any] = {"color": "black", "markersize": 3.5 if len(time) <= 150 else 2, "zorder": 1.5}
    if pick.variable.role == "output":
        seen = first.trials[pick.trial].observed[samples, first.model.dynamics.observed[name].start + channel]
        ax.plot(time, seen, "x", label="observed", markeredgewidth=0.7, **dots)
    elif data is not None and name in (truths := truth(first, data)):
        ax.plot(time, truths[name][pick.trial][samples, channel], "o", label="truth", markeredgewidth=0, **dots)
    for result, style in styled(results):
        ax.plot(time, pick.belief(result)[0], **style | pick.markers)
    _ignore_vague_start(ax, centre, np.maximum(high - centre, centre - low))
    ax.set(xlabel=time_label(first.model), ylabel=pick.label)
    legend_above(ax)
    return ax


def gaps(
    results: Results,
    reference: Result,
    variable: str | None = None,
    *,
    channel: int = 0,
    trial: Any = None,
    samples: slice = ALL,
    ax: Axes | None = None,
) -> Axes:
    """One channel's means less the reference's, in its s.d., which shows what a narrow band hides."""
    results = listed(results)
    pick = Pick(results, reference, variable, channel, trial, samples)
    ax = axes(ax)
    centre, sd = pick.belief(reference)
    ax.axhline(0, color=GREY, linewidth=0.7)
    for result, style in styled(results):
        scaled = (pick.belief(result)[0] - centre) / np.where(informative(centre, sd), sd, np.nan)
        ax.plot(pick.time, scaled, **style | pick.markers)
    ax.set(xlabel=time_label(reference.model), ylabel=f"{pick.label}: gap (s.d.)")
    legend_above(ax)
    return ax


def _ignore_vague_start(ax: Axes, centre: np.ndarray, reach: np.ndarray) -> None:
    """Keep a few very wide intervals, as under a vague prior, from flattening everything else."""
    finite = np.isfinite(reach)
    if not finite.any():
        return
    usual = np.minimum(reach[finite], 3 * np.median(reach[finite]))  # wider than this counts as vague
    values = np.concatenate(
        [centre[finite] - usual, centre[finite] + usual, *(np.ravel(line.get_ydata()) for line in ax.lines)]
    )
    low, high = np.nanmin(values), np.nanmax(values)
    if 0 < 1.5 * (high - low) < np.ptp(ax.get_ylim()):  # only for a clear gain, with Matplotlib's 5% margins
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
