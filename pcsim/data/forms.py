"""Every form that data may take, from files to labelled arrays, as plain sources."""

import os
import zipfile
import zlib
from collections.abc import Mapping
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from pandas.api.types import is_scalar

from pcsim.data.binding import Binding
from pcsim.data.cells import folded
from pcsim.data.labels import TRIAL_TIME
from pcsim.data.netcdf import read_netcdf
from pcsim.data.source import Source
from pcsim.data.table import read_table
from pcsim.errors import DataError
from pcsim.support.files import existing

_UNREAD = {
    'Save the sheet as "CSV UTF-8".': ".xlsx .xlsm .xls .ods",
    "Open it with MNE, and give the Raw or Epochs object.": ".fif .edf .bdf .gdf .set .fdt .vhdr .vmrk .eeg .cnt .ds",
    "Extract the regions' time series, and give those.": ".nii .img .gii .mgz",
    "Unpack it first.": ".zip .tar .tgz .7z .zst .mat .nc .npy .npz",
    "Load it in Python, and give the table or arrays.": ".h5 .hdf5 .nwb .json .parquet .feather .pkl .psydat .xdf",
}


def open_sources(data: Any, binding: Binding) -> list[Source]:
    """One source, or one per trial of a list or a trial dimension."""
    if isinstance(data, str | os.PathLike):
        return [replace(source, name=Path(data).name) for source in _from_file(existing(data), binding)]
    if isinstance(data, xr.Dataset):
        return _from_dataset(data, binding)
    if isinstance(data, Mapping):
        return [Source(data)]
    if hasattr(data, "ch_names") and hasattr(data, "get_data"):  # known by these, so MNE need not be installed
        return _from_mne(data, binding)
    if isinstance(data, pd.Series | xr.DataArray):
        name = data.name if str(data.name) in binding.names else binding.model.having("output")[0].name
        return open_sources(data.to_frame(name) if isinstance(data, pd.Series) else data.to_dataset(name=name), binding)
    if isinstance(data, pd.DataFrame):
        return [_from_frame(data, binding)]
    first = data[0] if isinstance(data, list | tuple) and data else None
    if isinstance(first, dict) and all(isinstance(row, dict) and all(map(is_scalar, row.values())) for row in data):
        return [_from_frame(pd.DataFrame(data), binding)]
    corner = first[0] if isinstance(first, list | tuple) and first else first
    if isinstance(corner, int | float | np.number | np.bool_ | None):  # rows of numbers, not a list of trials
        return [_from_array(data, binding)]
    parts = [source for item in data for source in open_sources(item, binding)]
    return [replace(source, trial=k) for k, source in enumerate(parts)]


def _from_file(path: Path, binding: Binding) -> list[Source]:
    suffix = path.suffix.lower()
    inner = Path(path.stem).suffix.lower() if suffix in (".gz", ".bz2", ".xz") else suffix
    if suffix in (".nc", ".nc4", ".cdf", ".netcdf"):
        return _from_dataset(read_netcdf(path)[""], binding)
    if suffix == ".mat":
        from pcsim.data.matlab import from_matlab

        return from_matlab(path, binding)
    if suffix in (".npz", ".npy"):
        return [_from_numpy(path, binding)]
    for remedy in (remedy for remedy, endings in _UNREAD.items() if inner in endings.split()):
        raise DataError(f"{path.name}: pcsim does not read {inner}{suffix * (suffix != inner)} files. {remedy}")
    coded = [v for v in binding.model.having("input") if any(isinstance(level, str) for level in v.levels or ())]
    words = {name: v.levels or () for v in coded for name in (v.name, *binding.columns[v.name])}
    order = dict.fromkeys(filter(None, chain([binding.time], *binding.columns.values())))
    table = read_table(path, list(order), binding.names, words, binding.trial)
    return [_from_frame(table.dropna(how="all") if binding.time else table, binding)]


def _from_numpy(path: Path, binding: Binding) -> Source:
    try:
        with path.open("rb") as file:
            stored = np.load(file, allow_pickle=False)
            if not isinstance(stored, np.ndarray):
                return Source(dict(stored))
    except (OSError, ValueError, EOFError, zipfile.BadZipFile, zlib.error):
        raise DataError(f"{path.name}: it is cut short, damaged or not plain arrays. Save it again.") from None
    return _from_array(stored, binding)


def _from_frame(frame: pd.DataFrame, binding: Binding) -> Source:
    index = frame.index.to_timestamp() if isinstance(frame.index, pd.PeriodIndex) else frame.index
    repeated = frame.columns[frame.columns.duplicated()]
    arrays = dict(frame.items()) | dict.fromkeys(repeated, DataError("two columns have this name. Rename one."))
    lines = index.to_numpy() if index.name == "line" else None
    arrays = {name: index.get_level_values(name) for name in index.names if name not in (None, "line")} | arrays
    if list(frame.columns) == list(range(frame.shape[1])) and "0" not in binding.names:
        return _from_array(frame.to_numpy(), binding)
    if index.dtype.kind in "fMm" and {"time", folded(binding.time)}.isdisjoint(map(folded, arrays)):
        arrays["time"] = index
    return Source(arrays, lines=lines, tabular=True)


def _from_dataset(dataset: xr.Dataset, binding: Binding) -> list[Source]:
    variables, trial = dataset.variables, binding.trial
    if trial in dataset.sizes and any(trial in item.dims and item.ndim > 1 for item in variables.values()):
        return [_one_trial(dataset, binding, k) for k in range(dataset.sizes[trial])]
    clocks = (key for name in (binding.time, "time", "t") for key in variables if folded(key) == folded(name))
    dim = next((variables[key].dims[0] for key in clocks if variables[key].ndim == 1), "time")
    arrays: dict = {name: item.T if dim in item.dims[1:] else item for name, item in variables.items() if item.ndim}
    for name, item in arrays.items():
        if item.ndim == 2 and item.dims[1] in variables:  # its channels have labels
            arrays[name] = pd.DataFrame(item.values, columns=variables[item.dims[1]].values)
    if TRIAL_TIME in arrays and arrays[TRIAL_TIME].ndim == 1:
        arrays.setdefault("time", arrays[TRIAL_TIME])
        rows = ~np.isnan(arrays[TRIAL_TIME].values)
        arrays = {name: array[rows] for name, array in arrays.items() if len(array) == len(rows)}
    return [Source(arrays)]


def _one_trial(dataset: xr.Dataset, binding: Binding, k: int) -> Source:
    """Unless it has its own times, it ends with its last row that holds anything."""
    (source,) = _from_dataset(dataset.isel({binding.trial: k}, drop=True), binding)
    names = [name for name, item in dataset.data_vars.items() if binding.trial in item.dims and item.ndim > 1]
    padded = [source.array(name) for name in names if TRIAL_TIME not in dataset and dataset[name].dtype.kind == "f"]
    filled = [np.flatnonzero(~np.isnan(array.reshape(len(array), -1)).all(axis=1)) for array in padded]
    stop = max((rows[-1] + 1 for rows in filled if len(rows)), default=None)
    label = dataset[binding.trial].values[k : k + 1].tolist()[0]
    return replace(source, arrays={name: array[:stop] for name, array in source.arrays.items()}, trial=label)


def _from_mne(data: Any, binding: Binding) -> list[Source]:
    """The named channels of a Raw, Epochs or Evoked, in MNE's units, over seconds. Each epoch is a trial."""
    if hasattr(data, "freqs"):
        raise DataError("data: pcsim does not read MNE's spectra. Give a Raw, Epochs or Evoked object.")
    data = data if getattr(data, "preload", True) else data.copy()  # reading drops bad epochs in place
    sought = {folded(name) for name in binding.names}
    picks = [k for k, name in enumerate(data.ch_names) if folded(name) in sought] or [0]
    names, values = [data.ch_names[k] for k in picks], data.get_data(picks=picks)
    if values.ndim == 2 and len(getattr(data, "annotations", ())):
        observed = {folded(name) for output in binding.model.having("output") for name in binding.columns[output.name]}
        cleaned = data.get_data(picks=picks, reject_by_annotation="NaN")
        values = np.where([[folded(name) in observed] for name in names], cleaned, values)
    labels = np.asarray(getattr(data, "selection", range(len(values)))).tolist() if values.ndim == 3 else [None]
    parts = [dict(zip(names, part)) for part in values.reshape(len(labels), len(names), len(data.times))]
    rest = dict.fromkeys(data.ch_names) | {"time": xr.Variable("time", data.times, {"units": "s"})}
    return [Source(rest | part, trial=label) for label, part in zip(labels, parts)]


def _from_array(data: Any, binding: Binding) -> Source:
    model, array = binding.model, Source({"array": data}).array("array")
    if array.dtype.names:
        return Source({name: array[name] for name in array.dtype.names}, tabular=True)
    widths = {name: len(variable.columns) for name, variable in model.variables.items() if variable.columns}
    form = ", ".join(f'"{name}": ...' for name in (["time"] if model.time else []) + list(widths))
    if not isinstance(data, list | tuple) and np.ndim(data) == 0:
        raise DataError(f"data: it is {data!r:.40}. Give a file, a table, a list of trials or {{{form}}}.")
    if model.time is not None:
        raise DataError(f"data: a bare array has no times. Give {{{form}}}, or set dt in the model.")
    array = array[:, None] if array.ndim == 1 else array
    if array.shape[1:] != (sum(widths.values()),):
        fact = f"data: the array has shape {array.shape}, not (time, {sum(widths.values())})."
        raise DataError(f"{fact} Put time first, give trials as a list, or name the parts: {{{form}}}.")
    return Source(dict(zip(widths, np.split(array, np.cumsum(list(widths.values()))[:-1], axis=1))))
