"""Every form that data may take, from files to labelled arrays, as plain sources."""

import os
import zipfile
import zlib
from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from pcsim.data.binding import in_column_order
from pcsim.data.labels import TRIAL_TIME
from pcsim.data.source import Source, keyed
from pcsim.data.table import folded, read_table
from pcsim.errors import DataError

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr

    from pcsim.model.model import Model


def open_sources(data: Any, model: "Model", expected: Collection[str]) -> list[Source]:
    """One source, or one per trial of a list or a trial dimension. `expected` are the columns sought."""
    if isinstance(data, str | os.PathLike):
        return _from_file(Path(data), model, expected)
    if hasattr(data, "data_vars"):
        return _from_dataset(data, model)
    if isinstance(data, Mapping):
        return [Source(data)]
    if hasattr(data, "iloc"):
        frame = data if data.ndim == 2 else data.to_frame(_sole_name(data.name, model, expected))
        return [_from_frame(frame, model, expected)]
    if hasattr(data, "dims"):
        return _from_dataset(data.to_dataset(name=_sole_name(data.name, model, expected)), model)
    if isinstance(data, list | tuple) and data and all(map(_is_record, data)):
        import pandas as pd

        return [_from_frame(pd.DataFrame(data), model, expected)]
    if isinstance(data, list | tuple) and data and not _is_row(data[0]):
        parts = [source for item in data for source in open_sources(item, model, expected)]
        return [replace(source, trial=k) for k, source in enumerate(parts)]
    return [_from_array(data, model)]


def _is_record(item: Any) -> bool:
    """Whether it is one sample's values by column, as in JSON."""
    return isinstance(item, dict) and all(isinstance(cell, str) or not np.iterable(cell) for cell in item.values())


def _is_row(item: Any) -> bool:
    first = item[0] if isinstance(item, list | tuple) and item else item
    return first is None or isinstance(first, int | float | np.number | np.bool_)


def _sole_name(name: Any, model: "Model", expected: Collection[str]) -> Any:
    return name if str(name) in expected else model.having("output")[0].name


def _from_file(path: Path, model: "Model", expected: Collection[str]) -> list[Source]:
    suffix = path.suffix.lower()
    if suffix in (".nc", ".nc4", ".cdf", ".netcdf"):
        from pcsim.data.netcdf import read_netcdf

        sources = _from_dataset(read_netcdf(path)[""], model)
    elif suffix in (".npz", ".npy", ".mat"):
        sources = [_from_binary(path, model)]
    elif suffix in (".xlsx", ".xls", ".ods"):
        raise DataError(f'{path.name}: pcsim does not read workbooks. Save the sheet as "CSV UTF-8".')
    else:
        sources = [_from_frame(read_table(path, expected), model, expected)]
    return [replace(source, name=path.name) for source in sources]


def _from_binary(path: Path, model: "Model") -> Source:
    from scipy.io.matlab import MatReadError

    from pcsim.data.matlab import read_mat

    if not path.is_file():
        raise DataError(f"{path}: there is no such file. Check the path.")
    try:
        if path.suffix.lower() == ".mat":
            return Source(read_mat(path), either_way=True)
        with path.open("rb") as file:
            stored = np.load(file, allow_pickle=False)
            if not isinstance(stored, np.ndarray):
                return Source(dict(stored))
    except (OSError, ValueError, EOFError, IndexError, TypeError, zipfile.BadZipFile, zlib.error, MatReadError):
        raise DataError(
            f"{path.name}: it is cut short, damaged or not plain arrays in {path.suffix}. Save it again."
        ) from None
    return _from_array(stored, model)


def _from_frame(frame: "pd.DataFrame", model: "Model", expected: Collection[str]) -> Source:
    if model.time is not None:
        frame = frame.dropna(how="all") if frame.index.name == "line" else frame
    index, lines = frame.index, None
    if hasattr(index, "to_timestamp"):  # periods, such as months
        index = index.to_timestamp()
    arrays = keyed(list(frame.columns), [column for _, column in frame.items()])
    if index.name == "line":
        lines = index.to_numpy()
    elif any(name is not None for name in index.names):
        arrays = {name: index.get_level_values(name) for name in index.names if name is not None} | arrays
    if list(frame.columns) == list(range(frame.shape[1])) and "0" not in expected:
        return _from_array(frame.to_numpy(), model)
    clocks = {"time", folded(model.time)}
    if index.dtype.kind in "fMm" and clocks.isdisjoint(map(folded, arrays)):
        arrays["time"] = index
    return Source(arrays, lines=lines, tabular=True)


def _from_dataset(dataset: "xr.Dataset", model: "Model") -> list[Source]:
    variables = dataset.variables
    if "trial" in dataset.sizes:
        labels = dataset["trial"].values.tolist()
        parts = [_from_dataset(dataset.isel(trial=k, drop=True), model)[0] for k in range(len(labels))]
        return [
            replace(part if TRIAL_TIME in variables else _unpadded(part, dataset), trial=label)
            for part, label in zip(parts, labels)
        ]
    clock = variables.get(model.time, variables.get("time"))
    dim = clock.dims[0] if clock is not None and clock.ndim == 1 else "time"
    arrays = {
        name: np.moveaxis(item.values, item.dims.index(dim), 0) if dim in item.dims[1:] else item.values
        for name, item in variables.items()
        if item.ndim
    }
    for name in arrays.keys() & model.variables.keys():
        for channel in variables.keys() & set(variables[name].dims) - {dim} if arrays[name].ndim == 2 else ():
            arrays[name] = in_column_order(arrays[name], variables[channel].values, model.variables[str(name)])
    if TRIAL_TIME in arrays:
        arrays.setdefault("time", arrays[TRIAL_TIME])
        rows = ~np.isnan(arrays[TRIAL_TIME])
        arrays = {name: array[rows] for name, array in arrays.items() if len(array) == len(rows)}
    return [Source(arrays)]


def _unpadded(source: Source, dataset: "xr.Dataset") -> Source:
    """One trial of a trial dimension, without its last rows if they hold nothing."""
    padded = [
        source.arrays[name]
        for name, item in dataset.data_vars.items()
        if "trial" in item.dims and item.ndim > 1 and item.dtype.kind == "f"
    ]
    filled = [np.flatnonzero(~np.isnan(array.reshape(len(array), -1)).all(axis=1)) for array in padded]
    stop = max((rows[-1] + 1 for rows in filled if len(rows)), default=None)
    return Source({name: array[:stop] for name, array in source.arrays.items()})


def _from_array(data: Any, model: "Model") -> Source:
    array = Source({"array": data}).array("array")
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
        raise DataError(
            f"data: the array has shape {array.shape}, not (time, {sum(widths.values())}). "
            f"Put time first, give trials as a list, or name the parts: {{{form}}}."
        )
    return Source(dict(zip(widths, np.split(array, np.cumsum(list(widths.values()))[:-1], axis=1))))
