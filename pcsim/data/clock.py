"""Sample times as increasing numbers in the model's unit."""

import re
import warnings
from typing import Any

import numpy as np

from pcsim.data.source import Source, as_text, first_row
from pcsim.errors import DataError

_SECONDS = {"ms": 1e-3, "s": 1, "min": 60, "h": 3600, "day": 86400, "week": 604800}
_CALENDAR = {"month": "M", "year": "Y"}
TIME_UNITS = (*_SECONDS, *_CALENDAR)


def read_times(source: Source, key: Any, unit: str | None) -> np.ndarray:
    """A column of times. Dates count from the first row, in `unit`, which must then be given."""
    if unit is not None and unit not in TIME_UNITS:
        raise DataError(f'time_unit: "{unit}" is unknown. Use one of: {", ".join(TIME_UNITS)}.')
    column = source.column(key)
    if column.dtype.kind in "OUS" and len(column):
        column = _parsed_dates(source, key, column)
    elif column.dtype.kind in "fiu" and len(column):
        column = _compact_dates(column)
    if column.dtype.kind in "Mm" and len(column):
        if unit is None:
            raise source.error(
                key,
                None,
                "it holds dates or clock times, and the model's unit of time is not known. "
                f"Give time_unit (--time-unit) as one of: {', '.join(TIME_UNITS)}.",
            )
        column = _elapsed(source, key, column, unit)
    time = source.numbers(key, column)
    if np.isnan(time).any():
        raise source.error(key, first_row(np.isnan(time)), "the time is missing. Fill it in, or delete the row.")
    return time


def _compact_dates(column: np.ndarray) -> np.ndarray:
    """Numbers as dates if every one is a date such as 20240131; otherwise as they are."""
    if not 1800_00_00 < column.min() <= column.max() < 2200_00_00 or (column % 1).any():
        return column
    import pandas as pd

    dates = pd.to_datetime(column.astype(int).astype(str), format="%Y%m%d", errors="coerce")
    return column if dates.hasnans else dates.to_numpy()


def _parsed_dates(source: Source, key: Any, column: np.ndarray) -> np.ndarray:
    """Text as dates or durations if its first cell is one; otherwise as it is."""
    import pandas as pd

    cells = pd.Series(as_text(column))
    if re.match(r"\d+:\d\d:\d\d", cells[0]):
        readings = [pd.to_timedelta(cells, errors="coerce")]
    else:
        readings = [
            pd.to_datetime(cells, format=form, utc=True, errors="coerce").dt.tz_localize(None)
            for form in _date_formats(cells[0])
        ]
    remedy = "Write dates as 2024-01-31 or 2024-01-31 14:30:00, and clock times as 14:30:00."
    if not readings and not re.match(r"\d+[:/]\d", cells[0]):
        return column
    if not any(dates.notna()[0] for dates in readings):
        raise source.error(key, 0, f"{cells[0]!r:.40} is no date or time that reads only one way. {remedy}")
    best, *others = sorted(readings, key=lambda dates: dates.isna().sum())
    if best.isna().any():
        row = first_row(best.isna().to_numpy())
        raise source.error(key, row, f"{cells[row]!r:.40} is not a date or time like the first. {remedy}")
    if others and others[0].notna().all() and (differ := (best != others[0]).to_numpy()).any():
        row = first_row(differ)
        raise source.error(key, row, f"{cells[row]!r} may have the day or the month first. {remedy}")
    return best.to_numpy()


def _date_formats(cell: str) -> list[str]:
    """The formats that a date could be in."""
    from pandas.tseries.api import guess_datetime_format

    if re.match(r"\d{4}[-/]\d", cell):
        return ["ISO8601"]
    with warnings.catch_warnings(action="ignore"):  # that the day must come first, or cannot
        forms = {guess_datetime_format(cell, dayfirst) for dayfirst in (False, True)}
    return sorted(form for form in forms if form and "%d" in form)


def _elapsed(source: Source, key: Any, column: np.ndarray, unit: str) -> np.ndarray:
    if np.datetime_data(column.dtype)[0] in _CALENDAR.values():
        column = column.astype(f"{column.dtype.kind}8[s]")
    if unit in _SECONDS:
        return (column - column[0]) / np.timedelta64(1, "s") / _SECONDS[unit]
    if column.dtype.kind == "m":
        raise source.error(key, None, f"a duration has no calendar, so no {unit}s. Use time_unit day.")
    months = column.astype("datetime64[M]")
    if any(len(np.unique(column - edge.astype("datetime64[D]"))) == 1 for edge in (months, months + 1)):
        # The same day of each month, or its last, steps by whole months however long they are.
        return (months - months[0]) / np.timedelta64(12 if unit == "year" else 1, "M")
    period = column.astype(f"datetime64[{_CALENDAR[unit]}]")
    start, end = period.astype("datetime64[s]"), (period + 1).astype("datetime64[s]")
    count = period.astype(float) + (column - start) / (end - start)
    return count - count[0]


def check_increasing(source: Source, key: Any, time: np.ndarray, rows: np.ndarray | None = None) -> None:
    """`rows` are the source's rows that `time` came from, if not all."""
    if (stalled := time[1:] <= time[:-1]).any():
        k = first_row(stalled) + 1
        fact = "is repeated" if time[k] == time[k - 1] else f"comes after {time[k - 1]:.12g}"
        raise source.error(
            key,
            k if rows is None else int(rows[k]),
            f'the time {time[k]:.12g} {fact}. Sort the rows, remove repeats, or add a "trial" column.',
        )


def steps_by(time: np.ndarray, dt: float) -> bool:
    """Whether the times step by `dt`, though samples may be left out."""
    steps = np.diff(time) / dt
    return not len(steps) or (abs(steps.min() - 1) <= 1e-3 and np.abs(steps - steps.round()).max() <= 1e-3)


def counted(rows: int, dt: float, stamps: np.ndarray | None) -> np.ndarray:
    """Times from 0 in steps of `dt`, with the gaps that a table's own `stamps` show."""
    if stamps is not None and np.isfinite(stamps).all() and steps_by(stamps, dt):
        return np.append(0, np.round(np.diff(stamps) / dt).cumsum()) * dt
    return np.arange(rows) * dt


def check_interval(source: Source, time: np.ndarray, dt: float) -> None:
    if not steps_by(time, dt):
        raise source.error(
            "time",
            None,
            f'it does not step by the model\'s dt = {dt:g}. Leave it out, or replace dt with time = "time".',
        )


def restarted(times: list[np.ndarray]) -> list[np.ndarray]:
    """Each trial's times, moved back to the first trial's start if the clock runs on through them all."""
    if len(times) > 1 and all(
        later[0] > earlier[0] and later[0] >= earlier[-1] for earlier, later in zip(times, times[1:])
    ):
        return [times[0], *(time - time[0] + times[0][0] for time in times[1:])]
    return times
