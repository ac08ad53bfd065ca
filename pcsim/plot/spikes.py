"""What a spiking circuit's neurons did, beside what they said."""

from itertools import cycle
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from pcsim.plot.beliefs import Pick
from pcsim.plot.panels import ALL, grid, legend_above, listed, rows_of, trial_index
from pcsim.plot.style import BLUE, COLOURS, GREY, axes, plain
from pcsim.result.result import Result

MOST_NEURONS = 100  # drawn from one population, evenly spread through it; its band has about as many pixels
_BINS = 200  # at most, so that each is a few pixels wide


class _Window:
    """A trial's spikes while these samples were presented, by population."""

    def __init__(self, result: Result, trial: Any, samples: slice) -> None:
        index = trial_index(listed(result)[0], trial)
        estimate, rows = result.estimates[index], rows_of(result, index, samples)
        if (spikes := estimate.spikes) is None:
            raise result.lacks("spikes", 'Use solver="spiking"')
        self.ends = estimate.series["neural_end"][samples]
        self.span = np.append(0, estimate.series["neural_end"])[min(rows[0], rows[-1])], self.ends.max()
        inside = slice(*np.searchsorted(spikes["time"], self.span, "right"))
        self.sizes = {name: 2 * sum(pairs) for name, pairs in result.facts["pools"].items()}
        self.spikes = {}
        for name in self.sizes:
            own = spikes["population"][inside] == name
            self.spikes[name] = spikes["time"][inside][own], spikes["neuron"][inside][own]


def raster(result: Result, *, trial: Any = None, samples: slice = ALL, ax: Axes | None = None) -> Axes:
    """A band for each population, with a row for each of up to 100 of its neurons."""
    window, ax = _Window(result, trial, samples), axes(ax, (9, 4))
    for band, ((name, size), colour) in enumerate(zip(window.sizes.items(), cycle(COLOURS))):
        (time, neuron), stride = window.spikes[name], -(-size // MOST_NEURONS)
        drawn = neuron % stride == 0
        height = band + 0.05 + 0.9 * (neuron[drawn] + 0.5) / size
        ax.plot(time[drawn], height, ".", color=colour, markersize=1.8, markeredgewidth=0, rasterized=True)
    labels = [f"{plain(name)}\n{size:,} neurons" for name, size in window.sizes.items()]
    ax.set_yticks(np.arange(len(labels)) + 0.5, labels, fontsize="small")
    ax.set(xlim=window.span, ylim=(len(labels), 0), xlabel="Neural time (s)")
    return ax


def firing_rates(result: Result, *, trial: Any = None, samples: slice = ALL, ax: Axes | None = None) -> Axes:
    """Each population's mean rate: in tenths of a sample's time, or in whole samples if there are over 20."""
    window, ax = _Window(result, trial, samples), axes(ax)
    presentations = round(np.ptp(window.span) / result.facts["sample_seconds"])
    bins = 10 * presentations if 10 * presentations <= _BINS else presentations // -(-presentations // _BINS)
    edges = np.linspace(*window.span, bins + 1)
    for (name, size), colour in zip(window.sizes.items(), cycle(COLOURS)):
        rates = np.histogram(window.spikes[name][0], edges)[0] / (size * np.diff(edges))
        ax.stairs(rates, edges, baseline=None, color=colour, linewidth=1, label=plain(name))
    ax.set(xlim=window.span, ylim=(0, None), xlabel="Neural time (s)", ylabel="Mean rate (Hz)")
    legend_above(ax)
    return ax


def spikes(
    result: Result,
    reference: Result | None = None,
    variable: str | None = None,
    *,
    channel: int = 0,
    trial: Any = None,
    samples: slice = ALL,
    axes: Any = None,
) -> np.ndarray:
    """On three axes that share neural time: the raster, firing rates, and one channel's decoded estimate.

    The estimate lies over the 90% band of the reference, or else of the rate circuit that was converted.
    """
    window, banded = _Window(result, trial, samples), reference or result.rate
    pick = Pick([result], banded, variable, channel, trial, samples)
    top, middle, bottom = column = grid(3, 1, axes)[:, 0]
    if isinstance(axes, Figure | None):  # make room for the raster
        height = min(9.0, 0.8 + 0.6 * len(window.sizes))
        top.get_gridspec().set_height_ratios([height, 1.3, 1.6])
        top.figure.set_size_inches(9, height + 3.9)
    raster(result, trial=trial, samples=samples, ax=top)
    firing_rates(result, trial=trial, samples=samples, ax=middle)
    label = f"{plain(banded.name)}, 90%"
    bottom.fill_between(window.ends, *pick.band(banded), color=GREY, alpha=0.3, lw=0, label=label)
    bottom.plot(window.ends, pick.belief(result)[0], ".-", color=BLUE, lw=0.8, ms=3, label="decoded from spikes")
    bottom.set(xlabel="Neural time (s)", ylabel=pick.label)
    legend_above(bottom)
    top.set_xlabel("")
    middle.set_xlabel("")
    return column
