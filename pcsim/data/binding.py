"""Finding each of a model's variables among a source's arrays."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from pcsim.data.cells import folded, level_of
from pcsim.data.source import Source, as_text, first_row
from pcsim.errors import DataError
from pcsim.model.model import Model
from pcsim.model.quantities import Variable
from pcsim.support.spelling import suggestion

Columns = Mapping[str, str | Sequence[str] | None]


class Binding:
    """Which columns hold what: the model's choices, changed by the user's `columns`."""

    def __init__(self, model: Model, columns: Columns | None = None) -> None:
        self.model = model
        self.columns = {name: list(variable.columns) for name, variable in model.variables.items()}
        self.time, self.chosen = model.time, set[str]()
        self.trial: str | None = "trial"
        if not isinstance(columns, Mapping | None):
            raise DataError(f'columns: it is {columns!r:.40}. Give a dict, as in {{"y": ["left", "right"]}}.')
        optional = {"trial"} if model.time else {"trial", "time"}
        self.ignored = {key for key, given in (columns or {}).items() if given is None and key in optional}
        for key, given in (columns or {}).items():
            if key not in self.ignored:
                self._rebind(key, [str(name) for name in np.asarray(given).flat])
        self.used = {self.time or "time", *(name for names in self.columns.values() for name in names)}
        self.names = self.used | model.variables.keys()
        self._reserved = {"time", "trial", *map(folded, model.variables)}
        if "trial" not in self.chosen and "trial" in self.names | self.ignored:  # a variable's, or ignored
            self.trial = None

    @cached_property
    def _places(self) -> dict[str, dict[str, int]]:
        """Of each variable's own columns."""
        return {name: {c: k for k, c in enumerate(v.columns)} for name, v in self.model.variables.items()}

    def _rebind(self, key: str, names: list[str]) -> None:
        variables = self.model.variables
        owners = {name: places[key] for name, places in self._places.items() if key in places}
        if key not in variables and not owners and key not in ("time", self.model.time, "trial"):
            remedy = f"Use time, trial or one of: {', '.join(variables)}."
            raise DataError(f'columns: the model has no "{key}".{suggestion(key, variables)} {remedy}')
        needed = (len(variables[key].columns) or variables[key].size) if key in variables else 1
        if len(names) not in (1, needed):  # one name may be a matrix's
            raise DataError(f'columns: "{key}" takes {needed}, not {len(names)}. Name one column per channel.')
        if key in variables:
            self.columns[key] = names
        elif owners:
            for owner, place in owners.items():
                if place < len(self.columns[owner]):  # the variable may have been given one matrix
                    self.columns[owner][place] = names[0]
        elif key == "trial":
            self.trial = names[0]
        elif self.time is None:
            raise DataError(f'columns: the model reads no time column. Set time = "{names[0]}" in it, and no dt.')
        else:
            self.time = names[0]
        self.chosen.update([key] if key in variables else owners or ["trial" if key == "trial" else "time"])

    def time_key(self, source: Source) -> Any:
        """Where the times are. If the model names no such column, they only show gaps and where trials start."""
        if self.time is None and not source.tabular and "time" in source.arrays.keys() - self.ignored:
            return "time" if self.model.dt else None
        if self.time is None:
            taken = {folded(name) for owner, names in self.columns.items() for name in (owner, *names)}
            free = () if "time" in self.ignored else {"time", "t"} - taken
            return next((key for key in source.arrays if folded(key) in free), None)
        names = [self.time] if "time" in self.chosen else [self.time, "time"]
        for name in sorted(names, key=lambda name: len(name) == 1 and name not in source.arrays):  # "time" before "T"
            if (key := source.find(name, self.names)) is not None:
                return key
        raise _absent(source, self.time, "time")

    def trial_key(self, source: Source) -> Any:
        key = self.trial and source.find(self.trial, self.names)
        if key is None and "trial" in self.chosen and (source.tabular or source.trial is None):  # not a dimension
            raise _absent(source, str(self.trial), "trial")
        return key

    def keys(self, source: Source, variable: Variable) -> list[Any] | None:
        """One key for the whole variable, or one per column. None if a hidden variable is not there."""
        name, columns = variable.name, self.columns[variable.name]
        choices = [columns] if columns else []
        if name not in self.chosen and not (source.either_way and any("." in column for column in columns)):
            choices += [names for names in ([name], variable.channels) if self.used.isdisjoint(names)]
            # Data keyed by variable, as pcsim returns them, hold other things under columns that share those names.
            whole = getattr(source.arrays.get(name), "ndim", 0) == 2 and not source.either_way
            if whole and not self._reserved.isdisjoint(map(folded, columns)):
                return [name]
        for names in choices:
            keys = [source.find(column, self.names) for column in names]
            if None not in keys:
                return keys
        if source.tabular and len(columns) < len(variable.columns):
            raise DataError(f'columns: "{name}" takes {len(variable.columns)}, not 1. Name one column per channel.')
        if columns:
            raise _absent(source, next(c for c in columns if source.find(c, self.names) is None), name)
        return None

    def values(self, source: Source, variable: Variable) -> np.ndarray | None:
        """A variable's (time, channel) values as recorded, or None for a hidden one that was not."""
        keys = self.keys(source, variable)
        try:
            return None if keys is None else read_variable(source, variable, keys)
        except DataError:
            if variable.columns or variable.name in self.chosen:
                raise
            return None  # something else that shares a hidden variable's name


def read_variable(source: Source, variable: Variable, keys: list[Any]) -> np.ndarray:
    if len(keys) > 1:
        parts = [_checked(source, variable, key, source.column(key)) for key in keys]
        check_lengths(source, dict(zip(keys, parts)))
        return np.stack(parts, axis=1)
    array = source.array(keys[0])
    labels, wanted = (list(map(folded, getattr(item, "columns", ()))) for item in (source.arrays[keys[0]], variable))
    if wanted and len(set(labels)) == len(labels) and sorted(labels) == sorted(wanted):
        places = {label: k for k, label in enumerate(labels)}
        array = array[:, [places[column] for column in wanted]]
    check_lengths(source, {keys[0]: array})
    array = array[:, None] if array.ndim == 1 else array
    widths = (variable.size, 1) if variable.levels else (variable.size,)
    if source.either_way and array.shape[1] not in widths:
        array = array.T
    if array.ndim != 2 or array.shape[1] not in widths:
        fact = f"it has shape {source.array(keys[0]).shape}, not (time, {widths[-1]})."
        raise source.error(keys[0], None, f"{fact} Put time first, and give trials as a list or a cell array.")
    return _checked(source, variable, keys[0], array)


def _checked(source: Source, variable: Variable, key: Any, array: np.ndarray) -> np.ndarray:
    levels = variable.levels or ()
    words = [level for level in levels if isinstance(level, str)]
    truths = array.dtype.kind == "b" and not {"true", "false"}.isdisjoint(map(folded, words))
    if words and (array.dtype.kind in "OUS" or truths):
        kinds = np.unique(codes := as_text(array)).tolist()
        for word in words:
            if len(same := [kind for kind in kinds if level_of(kind, levels) == word]) > 1:
                fact = f'"{same[0]}" and "{same[1]}" may be one event or two. Spell them alike, or list both in levels.'
                raise source.error(key, None, fact)
        return codes
    array = source.numbers(key, array)
    for word in filter(str.isdecimal, words if array.size == len(array) else ()):
        if int(word) in array and level_of(int(word), levels) is None:
            raise source.error(key, None, f'{int(word)} may be the level "{word}". Give text, or numbers as levels.')
    if variable.transform == "log" and (array <= 0).any():
        fact = f"{array[array <= 0][0]:g} has no logarithm. Mark it missing (NaN), or remove the transform."
        raise source.error(key, first_row(array <= 0), fact)
    return array


def check_lengths(source: Source, arrays: Mapping[Any, np.ndarray]) -> int:
    """The number of rows, which all must share."""
    (first, rows), *others = ((key, len(array)) for key, array in arrays.items())
    for key, length in others:
        if length != rows:
            fact = f'it has {length} rows, but "{first}" has {rows}. Give each one row per sample.'
            raise source.error(key, None, fact)
    if not rows:
        raise source.error(first, None, "it has no rows. Give at least one sample.")
    return rows


def _absent(source: Source, column: str, owner: str) -> DataError:
    names = [str(key) for key in source.arrays]
    listed = ", ".join(f'"{name:.30}"' for name in names[:12]) + (", ..." if len(names) > 12 else "")
    fact = f'there is no column "{column}" for {owner}; it has {listed or "none"}.{suggestion(column, names)}'
    remedy = f'Add it, or name another with columns={{"{owner}": ...}} (--columns {owner}=...).'
    return DataError(f"{source.name}: {fact} {remedy}")
