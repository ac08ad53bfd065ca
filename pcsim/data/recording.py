"""Data matched to a model, checked, and cut into trials, still on their own scale."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pcsim.data import clock
from pcsim.data.binding import Binding, Columns, check_lengths
from pcsim.data.forms import open_sources
from pcsim.data.labels import Labels, channel_dim, labelled
from pcsim.data.source import Source, as_text, first_row
from pcsim.errors import DataError, within_memory
from pcsim.model.model import Model, check_model
from pcsim.model.quantities import Role, Variable

EVERY_ROLE: tuple[Role, ...] = ("state", "cause", "output", "input")
_IGNORE = 'ignore it with columns={"trial": None} (--columns trial=none)'


@dataclass(eq=False)
class Recording:
    """Each trial's times and its (time, channel) values by variable."""

    times: list[np.ndarray]
    values: list[dict[str, np.ndarray]]
    labels: Labels = None

    def to_dataset(self) -> xr.Dataset:
        shared = [name for name in self.values[0] if all(name in trial for trial in self.values)]
        fields = {name: ((channel_dim(name),), [trial[name] for trial in self.values]) for name in shared}
        return labelled(fields, self.times, self.labels)


@within_memory
def read_data(source: Any, model: Model, columns: Columns | None = None, *, time_unit: str | None = None) -> xr.Dataset:
    """A recording as one (time, channel) variable per variable of the model, on the data's own scale.

    Args:
        source: a file (CSV, TSV, .npz, .npy, .mat, netCDF), dict, array, pandas, xarray or MNE object, or a
            list of them, one per trial. Values of hidden variables are kept, for scoring only.
        columns: other columns than the model's, as in {"u": "uVal", "time": "seconds", "trial": None}.
        time_unit: the model's unit of time, if the times are dates or state their own: "s", "day", "year" and so on.
    """
    return read_recording(source, model, columns, time_unit, EVERY_ROLE).to_dataset()


def read_recording(
    data: Any,
    model: Model,
    columns: Columns | None = None,
    time_unit: str | None = None,
    roles: tuple[Role, ...] = ("output", "input"),
) -> Recording:
    check_model(model)
    binding = Binding(model, columns)
    variables = [variable for variable in model.variables.values() if variable.role in roles]
    sources = open_sources(data, binding)
    if not sources:
        raise DataError("data: they hold no trials. Give at least one.")
    trials = (trial for source in sources for trial in _trials(source, binding, variables, time_unit))
    labels, times, values = map(list, zip(*trials))
    if len(sources) > 1 and len(labels) > len(sources) or len(set(labels)) < len(labels):
        labels = list(range(len(labels)))
    return Recording(clock.restarted(times), values, None if labels == [None] else labels)


def _trials(
    source: Source, binding: Binding, variables: list[Variable], time_unit: str | None
) -> Iterator[tuple[Any, np.ndarray, dict[str, np.ndarray]]]:
    model = binding.model
    found = {variable.name: binding.values(source, variable) for variable in variables}
    arrays = {name: array for name, array in found.items() if array is not None and model.variables[name].columns}
    length = check_lengths(source, arrays)
    time_key, trial_key = binding.time_key(source), binding.trial_key(source)
    if not model.time and time_key not in (None, "time"):
        source = replace(source, tabular=True)  # as in a table, such times only show gaps
    if not model.time and time_key is not None and not clock.heeded(source, time_key, time_unit, model.dt, length):
        time_key = None
    stamps = None if time_key is None else clock.read_times(source, time_key, time_unit)
    index = {key: source.column(key) for key in (time_key, trial_key) if key is not None}
    check_lengths(source, index | arrays)
    arrays = {name: array for name, array in found.items() if array is not None and len(array) == length}

    groups: dict = {} if trial_key is None else trial_rows(source, trial_key, stamps, "trial" in binding.chosen)
    for label, rows in (groups or {source.trial: slice(None)}).items():
        own = replace(source, rows=rows) if groups else source
        if stamps is None or not (model.time or model.dt):
            time = np.arange(len(rows) if groups else length) * (model.dt or 1.0)
        else:
            if model.time or not source.tabular:
                clock.check_increasing(own, time_key, stamps[rows])
            time = clock.on_grid(own, time_key, stamps[rows], model.dt) if model.dt else stamps[rows]
        part = {name: array[rows] for name, array in arrays.items()}
        check_known(own, binding, part)
        yield label, time, part


def trial_rows(source: Source, key: Any, times: np.ndarray | None, chosen: bool) -> dict[Any, np.ndarray]:
    """Each trial's rows, in order of first appearance; none if the column only counts events and was not `chosen`."""
    column = source.column(key)
    column = column if column.dtype.kind in "fiu" else as_text(column)
    if (blank := column == "" if column.dtype.kind == "U" else ~np.isfinite(column)).any():
        raise source.error(key, first_row(blank), f"the trial is missing. Label every row, or {_IGNORE}.")
    if column.dtype.kind == "f" and (column == column.round()).all() and np.abs(column).max() < 2**63:
        column = column.astype(int)
    codes, labels = pd.factorize(column)
    _, firsts, sizes = np.unique(codes, return_index=True, return_counts=True)
    if not (chosen or len(labels) == 1 or (times is not None and np.ptp(times[firsts]) == 0)):
        if len(labels) == len(column):
            return {}
        if (np.diff(codes) < 0).any() or np.median(sizes) == 1:
            fact = "it may only count events, since its labels come back or most have one row."
            raise source.error(key, None, f'{fact} Confirm it with columns={{"trial": "{key}"}}, or {_IGNORE}.')
    return dict(zip(labels.tolist(), np.split(np.argsort(codes, kind="stable"), np.cumsum(sizes)[:-1])))


def check_known(source: Source, binding: Binding, values: dict[str, np.ndarray]) -> None:
    """An input may have gaps only where earlier samples settle its value."""
    for name, array in values.items():
        variable = binding.model.variables[name]
        if variable.role == "input" and not (variable.levels and array.shape[1] == 1):
            for row, channel in np.argwhere(np.isnan(array[:1] if variable.hold else array)):
                keys = binding.keys(source, variable) or [name]
                remedy = "Fill it in." if variable.hold else "Fill it in, or set hold = true to keep the last value."
                raise source.error(keys[min(channel, len(keys) - 1)], row, f"a known input is missing. {remedy}")
