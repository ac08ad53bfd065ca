"""One sample, in any form, as a row: [observed channels, known inputs, time]."""

import math
from functools import lru_cache
from typing import Any

import numpy as np

from pcsim.data.trial import Trial
from pcsim.data.trials import indicators
from pcsim.errors import DataError
from pcsim.model.model import Model


class SampleReader:
    """Fills `row` quickly. It holds whatever numbers were given, until `check` has passed them."""

    def __init__(self, model: Model) -> None:
        self.model, dynamics = model, model.dynamics
        self.outputs = outputs = sum(variable.size for variable in model.having("output"))
        spans = dynamics.observed | {
            name: slice(outputs + span.start, outputs + span.stop) for name, span in dynamics.inputs.items()
        }
        self.fields = [(v, spans[name]) for name, v in model.variables.items() if v.columns]
        self.row = np.zeros(sum(v.size for v, _ in self.fields) + 1)
        self._logs = np.flatnonzero(self._channels("transform"))
        self._logged_outputs, self._held = self._logs[self._logs < outputs], self._channels("hold")
        self._columns = [column for v, _ in self.fields for column in v.columns]
        places = np.concatenate([np.arange(span.start, span.stop) for _, span in self.fields])
        self._places = slice(-1) if (np.diff(places) == 1).all() else places
        self._nothing = np.where(self._channels("levels"), 0, math.nan)
        self._coded = any(v.levels for v, _ in self.fields)

    def _channels(self, key: str) -> np.ndarray:
        marked = np.zeros(len(self.row), bool)
        for variable, span in self.fields:
            marked[span] = bool(getattr(variable, key))
        return marked

    def read(self, sample: Any) -> Any:
        """Fill all of the row but its time. Returns the time that the sample names, if any."""
        time = None
        try:
            if hasattr(sample, "keys"):
                time = self._read_named(sample)
            elif sample is None:
                self.row[:] = self._nothing
            elif self._coded:
                self._read_named(dict(zip(self._columns, sample, strict=True)))
            else:
                self.row[self._places] = _numbers(sample, len(self._columns))
        except DataError:
            raise
        except (TypeError, ValueError):
            raise DataError(
                f"sample: {sample!r:.60} does not fit the model. Give one value for each of "
                f"{', '.join(self._columns):.200}, in that order or by name."
            ) from None
        if len(self._logs):
            values = self.row[self._logs]
            if (values <= 0).any():
                place = self._logs[np.argmax(values <= 0)]
                raise self._error(place, "has no logarithm. Mark it missing (NaN), or remove the transform")
            self.row[self._logs] = np.log(values)
        return time

    def _read_named(self, sample: Any) -> Any:
        for variable, span in self.fields:
            columns = variable.columns
            if len(columns) == 1 and columns[0] in sample:
                value = sample[columns[0]]
            elif columns[-1] in sample and all(column in sample for column in columns):
                value = [sample[column] for column in columns]
            elif variable.name in sample:
                value = sample[variable.name]
            else:
                raise DataError(f'sample: it has no "{variable.name}". Add it, as NaN if it is missing.')
            if variable.levels and np.size(value) == 1:
                value = _event(np.asarray(value).item(), variable.levels)
            self.row[span] = _numbers(value, variable.size)
        return sample.get(self.model.time if self.model.time in sample else "time")

    def check(self, before: np.ndarray | None) -> np.ndarray:
        """A checked copy of the row, with gaps in held inputs filled from the row `before`."""
        row = self.row.copy()
        if np.isfinite(row).all():
            return row
        if before is not None:
            np.copyto(row, before, where=self._held & np.isnan(row))
        for place in np.flatnonzero(np.isinf(row)):
            raise self._error(place, "is not finite. Mark it missing (NaN)")
        for place in self.outputs + np.flatnonzero(np.isnan(row[self.outputs :])):
            raise self._error(place, "is not a known input. Fill it in; hold = true keeps an earlier value")
        return row

    def as_trial(self, rows: np.ndarray) -> Trial:
        logs = self._logged_outputs
        jacobian = -np.nansum(rows[:, logs], axis=1) if len(logs) else np.zeros(len(rows))
        return Trial(rows[:, -1], rows[:, : self.outputs], rows[:, self.outputs : -1], jacobian)

    def _error(self, place: int, fact: str) -> DataError:
        variable = next(v for v, span in self.fields if span.start <= place < span.stop)
        return DataError(f'sample: for "{variable.name}", {self.row[place]:g} {fact}.')


def _numbers(value: Any, size: int) -> np.ndarray:
    array = value.astype(float).filled(math.nan) if hasattr(value, "filled") else np.asarray(value, float)
    if array.size != size:
        raise ValueError
    return array.ravel()


@lru_cache(256)
def _event(code: Any, levels: tuple[float | str, ...]) -> np.ndarray:
    return indicators(np.array([math.nan if code is None else code]), levels)
