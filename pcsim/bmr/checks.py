"""Checks on what users pass: arrays, names and choices of parameters."""

from collections.abc import Iterable
from itertools import combinations
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from pcsim.errors import InputError

Names = tuple[str, ...] | None
Parameters = ArrayLike | Iterable[int | str]


def real_array(value: ArrayLike, place: str) -> np.ndarray:
    """A read-only copy of `value`, which must hold finite real numbers."""
    try:
        if np.ma.is_masked(value) or np.iscomplexobj(value):
            raise TypeError
        array = np.array(value, dtype=float, order="C")
    except (TypeError, ValueError):
        raise InputError(f"{place} is not an array of real numbers. Give a number or a full array.") from None
    if array.size == 0:
        raise InputError(f"{place} is empty. Give at least one number.")
    refuse(~np.isfinite(array), array, place, "Give finite numbers.")
    array.flags.writeable = False
    return array


def refuse(bad: np.ndarray, values: np.ndarray, place: str, remedy: str, error: type = InputError) -> None:
    """Raise an error that shows the first entry of `values` where `bad` holds."""
    if bad.any():
        index = first(bad)
        raise error(f"{place}{list(index) or ''} is {values[index]:g}. {remedy}")


def first(mask: np.ndarray) -> tuple[int, ...]:
    return tuple(int(i) for i in np.unravel_index(mask.argmax(), mask.shape))


def broadcast(array: np.ndarray, shape: tuple[int, ...], place: str) -> np.ndarray:
    try:
        return np.broadcast_to(array, shape)
    except ValueError:
        raise InputError(f"{place} has shape {array.shape}, which does not fit. Give shape {shape}.") from None


def axis_labels(value: Any, axis: int) -> Names:
    """The labels along an axis of a pandas object, if they are distinct text."""
    labels = value.axes[axis] if hasattr(value, "iloc") else ()
    named = len(labels) and labels.is_unique and all(isinstance(each, str) for each in labels)  # type: ignore[union-attr]
    return tuple(labels) if named else None


def agreed_names(names: Any, labels: Iterable[Names], place: str) -> Any:
    """`names`, or else the first of the `labels` on the axes that they name, which must be in one order."""
    found = [each for each in labels if each]
    names = list(map(str, names)) if found and np.iterable(names) and not isinstance(names, str) else names
    for one, other in combinations([*found, *([tuple(names)] if isinstance(names, list) else [])], 2):
        if one != other and set(one) == set(other):
            raise InputError(
                f"{place}: the labels come in two orders, {list(one)!r:.60} and {list(other)!r:.60}. "
                "Put every axis in one order, with reindex."
            )
    return found[0] if names is None and found else names


def checked_names(names: Iterable[str] | None, count: int, place: str, *labels: Names) -> Names:
    if (names := agreed_names(names, labels, place)) is None:
        return None
    names = tuple(map(str, [names] if isinstance(names, str) or not np.iterable(names) else names))
    if len(names) != count or len(set(names)) != count:
        raise InputError(f"{place}: {len(set(names))} distinct of {len(names)} names. Give {count}, all distinct.")
    return names


def label(names: Names, index: tuple[int, ...]) -> str:
    """What tables and messages call the entry at `index`; the last axis carries the names."""
    if names is None:
        return str(list(index))
    return f"{list(index[:-1]) or ''} {names[index[-1]]}".lstrip()


def chosen(parameters: Any, shape: tuple[int, ...], names: Names, place: str) -> np.ndarray:
    """A mask of `shape` from a boolean mask, or from indices or names along the last axis."""
    if parameters is None or isinstance(parameters, bool):
        return np.full(shape, bool(parameters))
    if isinstance(parameters, np.ndarray) and parameters.dtype == bool:
        return broadcast(parameters, shape, place)
    if isinstance(parameters, str) or not np.iterable(parameters):
        parameters = [parameters]
    entries = np.array(list(parameters), dtype=object)
    if entries.size and all(isinstance(entry, bool | np.bool_) for entry in entries.flat):
        return broadcast(entries.astype(bool), shape, place)
    size = shape[-1]
    mask = np.zeros(size, bool)
    for entry in entries:
        if isinstance(entry, str) and names and entry in names:
            entry = names.index(entry)
        if not isinstance(entry, int | np.integer) or not -size <= entry < size:
            raise InputError(f"{place}: there is no parameter {entry!r}. Give names, indices below {size} or booleans.")
        if mask[entry]:
            raise InputError(f"{place}: parameter {entry} is listed twice. If this is a mask, make it boolean.")
        mask[entry] = True
    return np.broadcast_to(mask, shape)
