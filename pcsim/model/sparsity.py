"""Arrays of numbers, dense or sparse, addressed by place: an entry's position in row-major order."""

import math
from typing import Any, TypeAlias

import numpy as np
from scipy.sparse import csr_array, issparse

from pcsim.errors import ModelError
from pcsim.support import limits

Numbers: TypeAlias = np.ndarray | csr_array


def tidied(matrix: Any) -> csr_array:
    """A copy of any sparse matrix in floats, with each non-zero stored once and in order, and no zero."""
    tidy = csr_array(matrix, copy=True)
    tidy.sum_duplicates()
    tidy.eliminate_zeros()
    return tidy.astype(float, copy=False)


def non_zeros(array: Numbers) -> tuple[np.ndarray, np.ndarray]:
    """The places of its non-zeros, in order, and their values."""
    if isinstance(array, np.ndarray):
        places = np.flatnonzero(array)
        return places, array.take(places)
    tidy = tidied(array)
    rows = np.repeat(np.arange(tidy.shape[0]), np.diff(tidy.indptr))
    return rows * tidy.shape[1] + tidy.indices, tidy.data


def looked_up(places: np.ndarray, values: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """The `values` at `wanted`, or 0 where that is not among the ordered `places`."""
    found = np.searchsorted(places, wanted)
    found[np.append(places, -1)[found] != wanted] = len(places)
    return np.append(values, 0.0)[found]


def values_at(array: Numbers, places: np.ndarray, shape: tuple[int, ...] | None = None) -> np.ndarray:
    """Its values at these places. A dense array is first broadcast to `shape`."""
    if not isinstance(array, np.ndarray):
        return looked_up(*non_zeros(array), places)
    return array.take(places) if shape is None else np.broadcast_to(array, shape).flat[places]


def scattered(shape: tuple[int, ...], places: np.ndarray, values: np.ndarray) -> csr_array:
    """The sparse matrix that stores exactly these values, at these ordered places."""
    rows, columns = np.divmod(places, shape[1])
    return csr_array((values, columns, np.searchsorted(rows, np.arange(shape[0] + 1))), shape)


def sparse_matrix(shape: tuple[int, ...], places: np.ndarray, values: np.ndarray) -> csr_array:
    """The sparse matrix that stores those of these values that are not 0."""
    return scattered(shape, places[values != 0], values[values != 0])


def check_dense(shape: tuple[int, ...]) -> None:
    if math.prod(shape) > limits.ARRAY_ENTRIES:
        raise ModelError(
            f"it needs a sparse array of shape {shape} written out in full, past the limit of "
            f"{limits.ARRAY_ENTRIES:,} entries. Make it smaller, or use it only in ways that leave its zeros 0."
        )


def dense(array: Any) -> np.ndarray:
    """A sparse array written out in full, within the limit; any other as it is."""
    if not issparse(array):
        return array
    check_dense(array.shape)
    return array.toarray()
