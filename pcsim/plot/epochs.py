"""Evoked responses and difference waves."""

from itertools import cycle
from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes

from pcsim.errors import InputError
from pcsim.plot.panels import legend_above
from pcsim.plot.style import COLOURS, GREY, axes, plain

if TYPE_CHECKING:
    import xarray as xr

MOST_WAVES = 12


def evoked(averages: "xr.Dataset", *, label: str | None = None, ax: Axes | None = None) -> Axes:
    """Each wave from `lab.average` or `lab.difference`, with a band of one standard error.

    Called again on the same axes, it goes on to the next colours. `label` leads each wave's legend entry.
    """
    if "sem" not in getattr(averages, "data_vars", ()) or "latency" not in averages.dims:
        raise InputError("averages: they are not waves. Give what pcsim.lab.average or difference returns.")
    others = [dim for dim in averages["mean"].dims if dim != "latency"]
    shape = [averages.sizes[dim] for dim in others]
    if np.prod(shape) > MOST_WAVES:
        raise InputError(f"averages: they hold {np.prod(shape)} waves. Choose {MOST_WAVES} or fewer with .sel.")
    ax, contrast = axes(ax), averages.attrs.get("contrast")
    drawn = len(ax.get_legend_handles_labels()[0]) % len(COLOURS)
    for index, colour in zip(np.ndindex(*shape), cycle(COLOURS[drawn:] + COLOURS[:drawn])):
        wave = averages.isel(dict(zip(others, index)))
        levels = [(dim, wave[dim].item() if dim in wave.coords else k) for dim, k in zip(others, index)]
        parts = [level if isinstance(level, str) else f"{dim} {level:g}" for dim, level in levels]
        name = ", ".join(filter(None, [label, *parts])) or contrast or "mean"
        latency, mean, sem = (wave[key].values for key in ("latency", "mean", "sem"))
        if width := averages.attrs.get("bin_ms"):  # a bin's mean holds across it
            latency = (latency[:, None] + [-width / 2, width / 2]).ravel()
            mean, sem = mean.repeat(2), sem.repeat(2)
        ax.fill_between(latency, mean - sem, mean + sem, color=colour, alpha=0.2, linewidth=0)
        dashes = "-" if len(ax.get_legend_handles_labels()[0]) < len(COLOURS) else "--"
        ax.plot(latency, mean, dashes, color=colour, linewidth=1.4, label=plain(name))
    if contrast:
        ax.axhline(0, color=GREY, linewidth=0.6, zorder=0)
    signal, units = averages.attrs.get("long_name", "Signal"), averages.attrs.get("units")
    ylabel = signal + (f" ({units})" if units else "") + (f"\n{contrast}" if contrast else "")
    ax.set(xlabel="Latency (ms of neural time)", ylabel=plain(ylabel))
    legend_above(ax)
    return ax
