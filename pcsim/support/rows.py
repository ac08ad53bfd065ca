"""Grouping the equal rows of an array."""

import numpy as np


def distinct_rows(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Where each distinct row first stands, and which of them each row is. Quick on long runs of equal rows."""
    changed = np.concatenate([[True], (keys[1:] != keys[:-1]).any(1)])
    begins = np.flatnonzero(changed)
    known: dict[bytes, int] = {}
    kinds = np.array([known.setdefault(keys[k].tobytes(), len(known)) for k in begins.tolist()])
    first = np.full(len(known), len(keys))
    np.minimum.at(first, kinds, begins)
    return first, kinds[changed.cumsum() - 1]
