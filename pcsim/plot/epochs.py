"""Evoked responses and difference waves."""

import math
from itertools import cycle

import numpy as np
import xarray as xr
from matplotlib.axes import Axes

from pcsim.errors import InputError
from pcsim.plot.panels import dots, legend_above
from pcsim.plot.style import COLOURS, GREY, axes, plain

MOST_WAVES = 12  # six colours, solid and then dashed
_SLACK = 1e-5  # ms of rounding in a latency


def evoked(averages: xr.Dataset, *, label: str | None = None, ax: Axes | None = None) -> Axes:
    """Each wave from `lab.average` or `lab.difference`, with a band of one standard error.

    Nothing is drawn where nothing was recorded.
    Called again on the same axes, it goes on to the next colours. `label` leads each wave's legend entry.
    """
    if "sem" not in getattr(averages, "data_vars", ()) or "latency" not in averages.dims:
        raise InputError("averages: they are not waves. Give what pcsim.lab.average or difference returns.")
    others = [dim for dim in averages["mean"].dims if dim != "latency"]
    shape = [averages.sizes[dim] for dim in others]
    if np.prod(shape) > MOST_WAVES:
        raise InputError(f"averages: they hold {np.prod(shape)} waves. Choose {MOST_WAVES} or fewer with .sel.")
    ax, contrast = axes(ax), averages.attrs.get("contrast")
    latency, points = _recorded(averages)
    drawn = len(ax.get_legend_handles_labels()[0]) % len(COLOURS)
    for index, colour in zip(np.ndindex(*shape), cycle(COLOURS[drawn:] + COLOURS[:drawn])):
        wave = averages.isel(dict(zip(others, index)))
        levels = [(dim, wave[dim].item() if dim in wave.coords else k) for dim, k in zip(others, index)]
        parts = [level if isinstance(level, str) else f"{dim} {level:g}" for dim, level in levels]
        name = ", ".join(filter(None, [label, *parts])) or contrast or "mean"
        mean, sem = (np.append(wave[key].values, np.nan)[points] for key in ("mean", "sem"))
        ax.fill_between(latency, mean - sem, mean + sem, color=colour, alpha=0.2, linewidth=0)
        dashes = "-" if len(ax.get_legend_handles_labels()[0]) < len(COLOURS) else "--"
        ax.plot(latency, mean, dashes, color=colour, linewidth=1.4, label=plain(name), **dots(latency, mean))
    if contrast:
        ax.axhline(0, color=GREY, linewidth=0.6, zorder=0)
    signal, units = averages.attrs.get("long_name", "Signal"), averages.attrs.get("units")
    ylabel = signal + (f" ({units})" if units else "") + (f"\n{contrast}" if contrast else "")
    ax.set(xlabel="Latency (ms of neural time)", ylabel=plain(ylabel))
    legend_above(ax)
    return ax


def _recorded(averages: xr.Dataset) -> tuple[np.ndarray, np.ndarray]:
    """The latencies of a line, and which value it has at each; -1 breaks it. A bin's mean holds across it."""
    latency, half = averages["latency"].values, averages.attrs.get("bin_ms", 0) / 2
    period = averages.attrs.get("sample_ms", 1.0)
    begins, ends = averages.attrs.get("recorded_ms", (0.0, period))
    if ends - begins >= period and not half:
        return latency, np.arange(len(latency))
    slack = -_SLACK if begins == 0 else _SLACK  # a sample's end is not also the next one's start
    line: list[tuple[float, int]] = []
    for point, (low, high) in enumerate(zip(latency - half, latency + half)):
        first, last = (low + (_SLACK if half else -_SLACK) - ends) / period, (high + slack - begins) / period
        for sample in range(math.ceil(first), math.floor(last) + 1):
            start, stop = sample * period + begins, sample * period + ends
            left, right = max(low, start), min(high, stop)
            if line and (left if half else start) > line[-1][0] + _SLACK:
                line.append((np.nan, -1))
            line += [(left, point), (right, point)] if half else [(low, point)]
    return np.array([time for time, _ in line]), np.array([point for _, point in line], int)
