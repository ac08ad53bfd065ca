"""Checking a user's probabilities and names."""

from collections.abc import Iterable, Sequence
from itertools import islice

import numpy as np
from numpy.typing import ArrayLike

from pcsim.bmr.checks import refuse
from pcsim.discrete.arrays import Floats
from pcsim.errors import InputError, ModelError

SUM_TOLERANCE = 1e-6  # admits single-precision input


def as_distributions(name: str, values: ArrayLike, axes: Sequence[str], error: type[InputError] = ModelError) -> Floats:
    """A read-only copy of `values` with the given axes, each of whose rows is a distribution."""
    wanted = f"Give an array of numbers shaped ({', '.join(axes)})."
    try:
        array = np.array(values, dtype=float, order="C")
    except (TypeError, ValueError):
        raise error(f"{name} is not a rectangular array of numbers. {wanted}") from None
    if array.ndim != len(axes) or array.shape[-1] == 0:
        raise error(f"{name} has shape {array.shape}. {wanted}")
    refuse(~(np.isfinite(array) & (array >= 0)), array, name, "Give a finite number, 0 or more.", error)
    totals = array.sum(axis=-1, keepdims=True)
    misfit = np.abs(totals - 1)
    if (misfit > SUM_TOLERANCE).any():
        place = np.argwhere(misfit > SUM_TOLERANCE)[0].tolist()
        row = f" row {', '.join(map(str, place[:-1]))}" if array.ndim > 1 else ""
        transposed = array.ndim == 2 and np.allclose(array.sum(axis=0), 1)
        remedy = "Its columns do sum to 1, so transpose it." if transposed else "Divide it by its sum."
        raise error(f"{name}{row} sums to {totals[tuple(place)]:.9g}, not 1. {remedy}")
    array /= np.where(misfit > 1e-14, totals, 1)  # rows that are right keep every bit
    array.flags.writeable = False
    return array


def as_names(name: str, names: Iterable[object] | None, count: int) -> tuple[str, ...]:
    """`count` distinct names; by default "0", "1", ..."""
    names = range(count) if names is None else names
    texts = tuple(map(str, islice(names, count + 1))) if isinstance(names, Iterable) else ()
    if len(texts) != count:
        raise ModelError(f"{name} does not fit the arrays, which have {count} {name}. Give one name for each.")
    if len(set(texts)) < count or "" in texts:
        raise ModelError(f"{name} has a repeated or empty name. Give each a name of its own.")
    return texts
