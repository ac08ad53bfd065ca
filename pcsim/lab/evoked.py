"""Evoked responses: epochs around events, averages by condition, and difference waves."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pcsim.errors import InputError, within_memory
from pcsim.interventions.spells import rounding
from pcsim.lab.stimuli import as_table, check_size
from pcsim.result.learnt import Learnt
from pcsim.result.result import Result
from pcsim.support.checks import chosen, number

_DIMS = ("event", "latency", "unit")
_OF_UNITS: dict[str, tuple[str, Callable[[np.ndarray], np.ndarray]]] = {
    "rms": ("RMS of ", lambda trace: np.sqrt((trace**2).mean(1))),
    "mean": ("Mean of ", lambda trace: trace.mean(1)),
    "units": ("", lambda trace: trace),
}
_SLACK = 1e-5  # ms: above the rounding of neural time, and far below any step


@within_memory
def epochs(
    result: Result | Learnt,
    population: str,
    events: Any,
    window: tuple[float, float] = (0, 1000),
    *,
    signal: str = "rms",
    bin_ms: float | None = None,
) -> xr.DataArray:
    """A population's activity around each event, over (event, latency), with the events' columns as labels.

    Latency is in milliseconds of neural time, from when the circuit starts on the first sample at or after
    the event. It is NaN outside the trial.

    Args:
        events: their times, in the data's own time; or a table with a "time" column, and a "trial" column
            unless each event happens in every trial.
        window: the first and last latency.
        signal: "rms" is the root mean square over the units: the size of the activity, never negative.
            "mean" keeps the sign, and "units" keeps each unit; an error is positive when its variable is
            above the prediction. "spikes" is the population's firing rate, in Hz per neuron.
        bin_ms: average over bins this wide, each at its centre. Spikes take 20 by default.
    """
    if isinstance(result, Learnt):
        if result.activity is None:
            raise InputError("result: it holds no activity. Give what pcsim.wake returns, before sleep or saving.")
        result = result.activity
    if not isinstance(result, Result):
        raise InputError(f"result: it is a {type(result).__name__}. Give what pcsim.infer or wake returns.")
    if "sample_seconds" not in result.facts:
        raise result.lacks("neural time", "Run a circuit")
    spiking = chosen("signal", signal, [*_OF_UNITS, "spikes"]) == "spikes"
    edges = _edges(window, 20 if spiking and bin_ms is None else bin_ms)
    (table, trial, onsets), period = _placed(result, events), 1000 * result.facts["sample_seconds"]
    if spiking:
        latency, values = _spike_rates(result, population, trial, onsets, edges)
        recorded = [0.0, period]
        name, units = f"Firing of {population}", "Hz"
    else:
        prefix, reduce = _OF_UNITS[signal]
        chosen("population", population, [name for name in result.traces if name != "free_energy"])
        latency, values, recorded = _traces(result, population, reduce, trial, onsets, edges)
        if bin_ms is not None:
            latency, values = _binned(latency, values, edges)
        name, units = prefix + population, "s.d." if population.endswith(".error") else ""
    labels: dict[str, Any] = {str(key): ("event", column.to_numpy()) for key, column in table.items()}
    labels["latency"] = ("latency", latency, {"units": "ms"})
    about = {"long_name": name, "units": units, "bin_ms": edges[1] - edges[0] if spiking or bin_ms else 0}
    about |= {"sample_ms": period, "recorded_ms": recorded}  # the part of each sample that the values cover
    return xr.DataArray(values, labels, _DIMS[: values.ndim], attrs=about)


def _edges(window: Any, width: float | None) -> np.ndarray:
    ends = [number("window", end, -1e9, 1e9) for end in np.ravel(window).tolist()]
    if len(ends) != 2 or ends[0] >= ends[1]:
        raise InputError(f"window: it is {window!r:.40}. Give the first and last latency in ms, as (0, 1000).")
    length = ends[1] - ends[0]
    width = length if width is None else number("bin_ms", width, length / 1e6, length)
    return ends[0] + width * np.arange(math.floor(length / width + 1e-9) + 1)


def _placed(result: Result, events: Any) -> tuple[pd.DataFrame, np.ndarray, np.ndarray]:
    """The events, the position of each one's trial, and the neural ms at which the circuit starts on its sample."""
    table, labels = as_table(events, "time"), result.labels or [0]
    if "time" not in table or table["time"].dtype.kind not in "fiu":
        raise InputError('events: they have no numbers under "time". Give the time of each, as in the data.')
    for name in set(_DIMS) & set(table):
        raise InputError(f'events: "{name}" names a dimension of the epochs. Rename that column.')
    if "trial" not in table and result.labels:
        table = pd.DataFrame({"trial": labels}).merge(table, "cross")
    named = table.get("trial", pd.Series(0, table.index))
    trial = named.map({label: labels.index(chosen("trial", label, labels)) for label in named.unique()}).to_numpy(int)
    ends = np.empty(len(table))
    for index in np.unique(trial):
        time, times = result.trials[index].time, table["time"].to_numpy()[trial == index]
        slack = rounding(time)
        for stray in times[~((times >= time[0] - slack) & (times <= time[-1] + slack))]:
            raise InputError(f"events: one is at {stray:g}. Give times of the data, {time[0]:g} to {time[-1]:g}.")
        ends[trial == index] = result.estimates[index].series["neural_end"][np.searchsorted(time, times - slack)]
    return table, trial, 1000 * (ends - result.facts["sample_seconds"])


def _common_steps(result: Result, period: float) -> np.ndarray:
    """The ms into a sample, above 0 and up to `period`, that every trial recorded: each may be thinned differently."""
    firsts = (1000 * np.asarray(e.neural_time)[: np.count_nonzero(e.held_sample == 0)] for e in result.estimates)
    recorded = [set(np.round((steps - _SLACK) % period + _SLACK, 6).tolist()) for steps in firsts]
    return np.array(sorted(set.intersection(*recorded)))


def _traces(
    result: Result, population: str, reduce: Callable, trial: np.ndarray, onsets: np.ndarray, edges: np.ndarray
) -> tuple[np.ndarray, np.ndarray, list[float]]:
    """The latencies, each event's values at them, and the part of each sample that was recorded."""
    period = 1000 * result.facts["sample_seconds"]
    within = _common_steps(result, period)
    first, last = math.floor(edges[0] / period) - 1, math.ceil(edges[-1] / period)
    tail = reduce(result.estimates[0].traces[population][:1]).shape[1:]
    check_size("epochs", len(onsets) * (last - first) * len(within) * math.prod(tail), "Shorten the window")
    latency = (period * np.arange(first, last)[:, None] + within).ravel()
    latency = latency[(latency > edges[0] + _SLACK) & (latency <= edges[-1] + _SLACK)]
    if not len(latency):
        raise InputError(f"window: nothing was recorded in it. Widen it; each sample takes {period:g} ms.")
    values = np.empty((len(onsets), len(latency), *tail))
    for index in np.unique(trial):
        estimate, own = result.estimates[index], trial == index
        steps, wanted = 1000 * np.asarray(estimate.neural_time), onsets[own, None] + latency
        nearest = np.minimum(np.searchsorted(steps, wanted - _SLACK), len(steps) - 1)
        taken = reduce(estimate.traces[population])[nearest]
        taken[np.abs(steps[nearest] - wanted) > _SLACK] = np.nan
        values[own] = taken
    unbroken = len(within) > 1 and within[0] + period - within[-1] <= np.diff(within).max() + _SLACK
    return latency, values, [0.0, period] if unbroken else within[[0, -1]].tolist()


def _binned(latency: np.ndarray, values: np.ndarray, edges: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Means over the bins in which anything was recorded."""
    bins = np.searchsorted(edges, latency - _SLACK) - 1
    used, firsts, counts = np.unique(bins, return_index=True, return_counts=True)
    sums = np.add.reduceat(values, firsts, axis=1)
    return (edges[used] + edges[used + 1]) / 2, (sums.swapaxes(1, -1) / counts).swapaxes(1, -1)


def _spike_rates(
    result: Result, population: str, trial: np.ndarray, onsets: np.ndarray, edges: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    sizes = {each["name"]: each["size"] for each in result.facts["wiring"]["populations"]}
    spikes = result.spikes
    spikes = spikes[spikes["population"] == chosen("population", population, sizes)]
    check_size("epochs", len(onsets) * len(edges), "Shorten the window")
    rates = np.empty((len(onsets), len(edges) - 1))
    for index in np.unique(trial):
        own = spikes[spikes["trial"] == result.labels[index]] if result.labels else spikes
        bounds = onsets[trial == index, None] + edges
        counts = np.diff(np.searchsorted(np.sort(1000 * own["time"].to_numpy()), bounds + _SLACK))
        end = 1000 * result.estimates[index].series["neural_end"][-1]
        inside = (bounds[:, :-1] > -_SLACK) & (bounds[:, 1:] < end + _SLACK)
        rates[trial == index] = np.where(inside, 1000 * counts / (sizes[population] * np.diff(edges)), np.nan)
    return (edges[:-1] + edges[1:]) / 2, rates


@within_memory
def average(epochs: xr.DataArray, by: str | Sequence[str] = "condition") -> xr.Dataset:
    """The "mean" over events, its standard error "sem" and their "count", for each value of the labels `by`.

    Each label becomes a dimension; `by=[]` pools all events. Events whose label is NaN are left out.
    """
    if not isinstance(epochs, xr.DataArray) or "event" not in epochs.dims:
        raise InputError("epochs: they have no events. Give what pcsim.lab.epochs returns.")
    labels = [name for name, label in epochs.coords.items() if label.dims == ("event",)]
    names = [chosen("by", name, labels) for name in (by if isinstance(by, list | tuple) else [by])]
    for name in {"mean", "sem", "count"}.intersection(names):
        raise InputError(f'by: "{name}" names a part of the averages. Rename that column of the events.')
    groups = epochs.groupby(names) if names else epochs
    count = groups.count("event").fillna(0).astype(int)
    sem = groups.std("event", ddof=1) / np.sqrt(count)
    found = xr.Dataset({"mean": groups.mean("event"), "sem": sem, "count": count}, attrs=epochs.attrs)
    return found.transpose(*names, ...)


def difference(averages: xr.Dataset, first: Any, second: Any, by: str = "condition") -> xr.Dataset:
    """The difference wave, `first` minus `second`: positive where the first has more of the signal.

    Its "sem" takes the two sets of events as independent.
    """
    if not isinstance(averages, xr.Dataset) or "sem" not in averages:
        raise InputError("averages: they have no standard errors. Give what pcsim.lab.average returns.")
    levels = averages[chosen("by", by, [dim for dim in averages.dims if dim not in _DIMS])].values.tolist()
    one, other = (averages.sel({by: chosen(by, level, levels)}, drop=True) for level in (first, second))
    wave = {"mean": one["mean"] - other["mean"], "sem": (one["sem"] ** 2 + other["sem"] ** 2) ** 0.5}
    return xr.Dataset(wave, attrs=averages.attrs | {"contrast": f"{first} − {second}"})
