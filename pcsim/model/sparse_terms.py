"""A sparse matrix of numbers or sums, as it stands in an equation."""

import math
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from pcsim.model.sparsity import check_dense, scattered


@dataclass(frozen=True, eq=False)
class SparseTerms:
    """`entries` stand at the ordered, row-major `places`, and all else is 0."""

    shape: tuple[int, ...]
    places: np.ndarray
    entries: np.ndarray
    ndim = 2

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def T(self) -> "SparseTerms":
        rows, columns = np.divmod(self.places, self.shape[1])
        places = columns * self.shape[0] + rows
        order = np.argsort(places)
        return SparseTerms(self.shape[::-1], places[order], self.entries[order])

    @property
    def columns(self) -> np.ndarray:
        return self.places % self.shape[1]

    @property
    def starts(self) -> np.ndarray:
        """Where each row's entries start, and then where the last row's end."""
        return np.searchsorted(self.places, np.arange(self.shape[0] + 1) * self.shape[1])

    def rows(self) -> list[slice]:
        return [slice(*ends) for ends in pairwise(self.starts.tolist())]

    def __getitem__(self, index: tuple) -> "SparseTerms | np.ndarray":
        """By whole numbers and slices. What has fewer than two dimensions is dense."""
        if len(index) > 2:
            raise IndexError
        rows, columns = (np.arange(size)[part] for size, part in zip(self.shape, (*index, slice(None))))
        numbered = scattered(self.shape, self.places, 1 + np.arange(len(self.places)))
        picked = numbered[np.atleast_1d(rows)][:, np.atleast_1d(columns)].sorted_indices().tocoo()
        places = picked.row.astype(np.int64) * picked.shape[1] + picked.col
        part = SparseTerms(picked.shape, places, self.entries[picked.data - 1])
        return part if rows.ndim and columns.ndim else written_out(part).reshape(rows.shape + columns.shape)


def written_out(value: SparseTerms | np.ndarray) -> np.ndarray:
    if isinstance(value, np.ndarray):
        return value
    check_dense(value.shape)
    full = np.full(value.size, 0.0, value.entries.dtype)
    full[value.places] = value.entries
    return full.reshape(value.shape)
