"""What the units did: their traces in neural time, and free energy."""

from itertools import cycle
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from pcsim.plot.hierarchy import heights
from pcsim.plot.panels import ALL, Results, dots, grid, legend_above, listed, rows_of, styled, time_label, trial_index
from pcsim.plot.style import COLOURS, GREY, axes, plain
from pcsim.result.result import Result
from pcsim.support.checks import chosen

MOST_UNITS = 24  # drawn from one population; more would hide one another
MOST_LEVELS = 8  # rows, which make a figure 14 inches tall


def traces(result: Result, population: str, *, trial: Any = None, samples: slice = ALL, ax: Axes | None = None) -> Axes:
    """A recorded population's first 24 units while these samples were held, or "free_energy".

    Nothing is drawn where nothing was recorded.
    """
    name, index = chosen("population", population, result.traces), trial_index(result, trial)
    estimate, rows = result.estimates[index], rows_of(result, index, samples)
    held = np.clip(np.asarray(estimate.held_sample), 0, len(result.trials[index]) - 1)
    steps = (held >= min(rows[0], rows[-1])) & (held <= max(rows[0], rows[-1]))
    units, time = np.atleast_2d(estimate.traces[name].T), np.asarray(estimate.neural_time)[steps]
    pauses = _pauses(time, held[steps])
    ax = axes(ax)
    for unit, colour in zip(units[:MOST_UNITS], cycle(COLOURS)):
        broken = [np.insert(values, pauses, np.nan) for values in (time, unit[steps])]
        ax.plot(*broken, color=colour, linewidth=1.1, **dots(*broken))
    if name == "free_energy" and np.ptp(units[0, steps]) > 1000:  # each sample's arrival dwarfs the rest
        ax.set_yscale("symlog", linthresh=10)
        ax.yaxis.get_major_locator().set_params(numticks=6)  # type: ignore[call-arg]
    label = "Free energy (nats)" if name == "free_energy" else plain(name)
    label += " (s.d.)" if name.endswith(".error") else ""
    label += f"\n{MOST_UNITS} of {len(units)} units" if len(units) > MOST_UNITS else ""
    ax.set(xlabel="Neural time (s)", ylabel=label)
    return ax


def _pauses(time: np.ndarray, held: np.ndarray) -> np.ndarray:
    """The steps before which recording paused: for longer than it ever does within a sample."""
    intervals = np.diff(time)
    return 1 + np.flatnonzero(intervals > 1.001 * intervals[np.diff(held) == 0].max(initial=0))  # 1.001 for rounding


def errors(result: Result, variable: str | None = None, **choices: Any) -> Axes:
    """A variable's precision-weighted error units, by default the senses'. Takes the keywords of `traces`."""
    return traces(result, f"{_recorded(result, result.errors, variable)}.error", **choices)


def predictions(result: Result, variable: str | None = None, **choices: Any) -> Axes:
    """A variable's prediction units, by default the senses'. Takes the keywords of `traces`."""
    return traces(result, f"{_recorded(result, result.predictions, variable)}.prediction", **choices)


def _recorded(result: Result, names: Any, variable: str | None) -> str:
    lowest_first = [name for name in reversed(heights(result.model)) if name in names]
    return chosen("variable", variable or [*lowest_first, *names][0], names)


def recorded_levels(result: Result) -> list[str]:
    """The variables whose errors or predictions were recorded, from the top level down."""
    found = {str(name).removesuffix(".error").removesuffix(".prediction") for name in result.traces if "." in str(name)}
    return [name for name in heights(result.model) if name in found][-MOST_LEVELS:]


def levels(result: Result, *, trial: Any = None, samples: slice = ALL, axes: Any = None) -> np.ndarray:
    """Prediction units beside error units, with a row for each variable and the senses at the bottom."""
    names = recorded_levels(result)
    if not names:
        raise result.lacks("error or prediction traces", "Record those populations")
    panels = grid(len(names), 2, axes)
    for row, name in zip(panels, names):
        for ax, population in zip(row, (f"{name}.prediction", f"{name}.error")):
            if population in result.traces:
                traces(result, population, trial=trial, samples=samples, ax=ax)
            else:
                ax.set_yticks([])
                ax.text(0.5, 0.5, f"no {plain(population)} trace", color=GREY, ha="center", transform=ax.transAxes)
            ax.set_xlabel("Neural time (s)" if name == names[-1] else "")
    return panels


def free_energy(
    results: Results,
    reference: Result | None = None,
    *,
    trial: Any = None,
    samples: slice = ALL,
    ax: Axes | None = None,
) -> Axes:
    """Each circuit's free energy, sample by sample, over the reference's surprise."""
    results = listed(results)
    ax = axes(ax)

    def draw(result: Result, series: str, **style: Any) -> None:
        index, values = trial_index(result, trial), getattr(result, series)
        time = result.trials[index].time
        values = values.isel(trial=index, missing_dims="ignore").values[: len(time)]
        ax.plot(time[samples], values[samples], marker="o" if len(time) == 1 else "", **style)

    if reference is not None:
        draw(reference, "surprise", color=GREY, linewidth=3, alpha=0.4, label="reference's surprise")
    for result, style in styled(results):
        draw(result, "free_energy", **style)
    ax.set(xlabel=time_label(results[0].model), ylabel="Free energy (nats)")
    legend_above(ax)
    return ax


def misfit(result: Result, *, trial: Any = None, samples: slice = ALL, ax: Axes | None = None) -> Axes:
    """A circuit's misfit, sample by sample, with a mark wherever it was surprised."""
    index = trial_index(listed(result)[0], trial)
    time, rows = result.trials[index].time, list(rows_of(result, index, samples))
    values, raised = (
        a.isel(trial=index, missing_dims="ignore").values[rows] for a in (result.misfit, result.surprised)
    )
    time, ax = time[rows], axes(ax)
    ax.axhline(1, color=GREY, linewidth=0.7)
    ax.plot(time, values, color=COLOURS[0], linewidth=1.2, label=plain(result.name), **dots(time, values))
    if raised.any():
        ax.plot(time[raised], values[raised], "o", color=COLOURS[1], markersize=4, label="surprised")
    ax.set_yscale("symlog", linthresh=1, linscale=0.5)
    ax.yaxis.get_major_locator().set_params(numticks=5)  # type: ignore[call-arg]
    ax.set(xlabel=time_label(result.model), ylabel="Misfit", ylim=(0, max(10, 2 * np.nanmax(values, initial=0))))
    legend_above(ax)
    return ax
