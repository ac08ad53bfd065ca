"""Writing recordings and tables."""

import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from pcsim.data.cells import escaped
from pcsim.data.labels import Labels
from pcsim.data.netcdf import write_netcdf
from pcsim.data.recording import EVERY_ROLE, read_recording
from pcsim.errors import InputError, within_memory
from pcsim.model.model import Model
from pcsim.support.files import PathLike, replacing

TABLES = {".csv": ",", ".tsv": "\t"}


def checked_suffix(path: PathLike, allowed: Sequence[str] = (".nc", *TABLES)) -> str:
    """The ending of a file to be written, which chooses its format."""
    if (suffix := Path(path).suffix.lower()) not in allowed:
        raise InputError(f"{path}: its ending names no format. Use one of: {', '.join(allowed)}.")
    if Path(path).is_dir():
        raise InputError(f"{path}: it is a folder. Name a file.")
    return suffix


def to_json(value: Any) -> str:
    """JSON, with NumPy's numbers and arrays as plain ones."""
    return json.dumps(value, default=lambda item: item.tolist())


def as_frame(
    model: Model, times: Sequence[np.ndarray], columns: Sequence[Mapping[str, np.ndarray]], labels: Labels
) -> pd.DataFrame:
    """Trials one below another, after a column of times and, if they are labelled, one of trials."""
    table = {model.time or "time": np.concatenate(times)}
    if labels:
        table["trial"] = np.repeat(labels, [len(time) for time in times])
    return pd.DataFrame(table | {name: np.concatenate([part[name] for part in columns]) for name in columns[0]})


def write_table(table: pd.DataFrame, path: PathLike, fixed_header: bool = False) -> None:
    """Write CSV or TSV whose text stays text in a spreadsheet. A fixed header is pcsim's own, and is left as it is."""
    separator = TABLES[checked_suffix(path, tuple(TABLES))]
    texts = {name: column.map(escaped) for name, column in table.select_dtypes(exclude="number").items()}
    header = list(table if fixed_header else map(escaped, table))
    with replacing(path) as scratch:
        table.assign(**texts).to_csv(scratch, sep=separator, index=False, header=header)


@within_memory
def write_data(data: Any, model: Model, path: PathLike) -> None:
    """Save data, hidden variables included, as netCDF or a table that `read_data` reads back."""
    recording = read_recording(data, model, roles=EVERY_ROLE)
    if checked_suffix(path) == ".nc":
        write_netcdf(path, "data", recording.to_dataset())
        return
    columns = [dict(_columns(model, values)) for values in recording.values]
    write_table(as_frame(model, recording.times, columns, recording.labels), path)


def _columns(model: Model, values: Mapping[str, np.ndarray]) -> Iterator[tuple[str, np.ndarray]]:
    """Each variable's own columns; a hidden one, or events given as indicators, go by their channels."""
    for name, array in values.items():
        variable = model.variables[name]
        yield from zip(variable.columns if len(variable.columns) == array.shape[1] else variable.channels, array.T)
