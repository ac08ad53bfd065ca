"""The numeric arrays of a MATLAB file."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import scipy.io


def read_mat(path: Path) -> dict[str, Any]:
    """Arrays by name. A struct's field is "struct.field", and also "field" where that is unique."""
    if h5py.is_hdf5(path):  # version 7.3, which stores arrays transposed
        with h5py.File(path) as stored:
            arrays = {name: np.squeeze(item[()]).T for name, item in _leaves(stored)}
    else:
        stored = scipy.io.loadmat(path, simplify_cells=True)
        arrays = dict(_leaves(stored))
    fields = [name.rpartition(".")[2] for name in arrays]
    return {field: array for field, array in zip(fields, arrays.values()) if fields.count(field) == 1} | arrays


def _leaves(tree: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, item in tree.items():
        if name.startswith(("__", "#")):
            continue
        if isinstance(item, Mapping):
            yield from _leaves(item, f"{prefix}{name}.")
        elif not isinstance(item, list):
            yield prefix + name, item
