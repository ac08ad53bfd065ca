"""Sample times as increasing numbers in the model's unit."""

import re
import warnings
from contextlib import suppress
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from pcsim.data.source import Source, as_text, first_row
from pcsim.errors import DataError

SECONDS = {"ms": 1e-3, "s": 1, "min": 60, "h": 3600, "day": 86400, "week": 604800}
_CALENDAR = {"month": "M", "year": "Y"}
TIME_UNITS = (*SECONDS, *_CALENDAR)


def read_times(source: Source, key: Any, unit: str | None) -> np.ndarray:
    """A column of times. Dates count from the first row, in `unit`, which must then be given. NaN is missing."""
    if unit is not None and unit not in TIME_UNITS:
        raise DataError(f'time_unit: "{unit}" is unknown. Use one of: {", ".join(TIME_UNITS)}.')
    column, stated = _dated(source, key), source.attribute(key, "units").partition(" since ")[0]
    if column.dtype.kind in "Mm" and len(column):
        if unit is None:
            fact = "it holds dates or clock times, and the model's unit of time is not known."
            raise source.error(key, None, f"{fact} Give time_unit (--time-unit) as one of: {', '.join(TIME_UNITS)}.")
        column = _elapsed(source, key, column, unit)
    elif unit and stated and stated.lower() not in (unit, f"{unit}s"):
        try:
            scale = pd.Timedelta(1, stated.lower() if stated[1:] else stated) / pd.Timedelta(SECONDS[unit], "s")
        except (ValueError, KeyError):
            raise source.error(key, None, f'its unit, "{stated}", cannot be put in {unit}. Omit time_unit.') from None
        return source.numbers(key, column) * scale
    return source.numbers(key, column)


def heeded(source: Source, key: Any, unit: str | None, dt: float | None, rows: int) -> bool:
    """Whether a model with no time column reads these as times. Dates need a unit, which gaps make it ask for."""
    with suppress(DataError):
        if (column := _dated(source, key)).dtype.kind in "Mm":
            return bool(unit or (dt and _broken(np.diff(column) / np.timedelta64(1, "s"), source.tabular)))
        numbers = pd.notna(pd.to_numeric(column, errors="coerce")).sum()
        return not source.tabular or (len(column) == rows and 2 * numbers > rows)
    return bool(unit)


def _dated(source: Source, key: Any) -> np.ndarray:
    """A column, as dates or durations if it spells them. Numbers do if every one is a date such as 20240131."""
    column = source.column(key)
    if column.dtype.kind in "OUS" and len(column):
        return _parsed_dates(source, key, column)
    if column.dtype.kind not in "fiu" or not len(column) or source.attribute(key, "units"):
        return column
    if not 1800_00_00 < column.min() <= column.max() < 2200_00_00 or (column % 1).any():
        return column
    dates = pd.to_datetime(column.astype(int).astype(str), format="%Y%m%d", errors="coerce")
    return column if dates.hasnans else dates.to_numpy()


def _parsed_dates(source: Source, key: Any, column: np.ndarray) -> np.ndarray:
    """Text as dates or durations if its first cell is one; otherwise as it is."""
    cells = pd.Series(as_text(column))
    with warnings.catch_warnings(action="ignore"):  # that the day must come first, or cannot
        guesses = {guess_datetime_format(cells[0], dayfirst) or "" for dayfirst in (False, True)}
    forms = ["ISO8601"] if re.match(r"\d{4}[-/]\d", cells[0]) else sorted(form for form in guesses if "%d" in form)
    if not forms and not re.match(r"\d+[:/]\d", cells[0]):
        return column
    readings = [pd.to_datetime(cells, format=form, utc=True, errors="coerce").dt.tz_localize(None) for form in forms]
    readings = readings or [pd.to_timedelta(cells.where(cells.str.match(r"\d+:\d\d:\d\d"), ""), errors="coerce")]
    best, *others = sorted(readings, key=lambda dates: dates.isna().sum())
    remedy = "Write dates as 2024-01-31 or 2024-01-31 14:30:00, and clock times as 14:30:00."
    if best.isna().any():
        row = first_row(best.isna().to_numpy())
        raise source.error(key, row, f"{cells[row]!r:.40} is no date or time, or is unlike the first. {remedy}")
    if others and others[0].notna().all() and (differ := (best != others[0]).to_numpy()).any():
        row = first_row(differ)
        raise source.error(key, row, f"{cells[row]!r} may have the day or the month first. {remedy}")
    return best.to_numpy()


def _elapsed(source: Source, key: Any, column: np.ndarray, unit: str) -> np.ndarray:
    if np.datetime_data(column.dtype)[0] in _CALENDAR.values():
        column = column.astype(f"{column.dtype.kind}8[s]")
    if unit in SECONDS:
        return (column - column[0]) / np.timedelta64(1, "s") / SECONDS[unit]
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


def check_increasing(source: Source, key: Any, time: np.ndarray) -> None:
    if (blank := np.isnan(time)).any():
        raise source.error(key, first_row(blank), "the time is missing. Fill it in, or delete the row.")
    if (stalled := time[1:] <= time[:-1]).any():
        k = first_row(stalled) + 1
        fact = "is repeated" if time[k] == time[k - 1] else f"comes after {time[k - 1]:.12g}"
        raise source.error(key, k, f"the time {time[k]:.12g} {fact}. Sort the rows, remove repeats, or label trials.")


def _broken(steps: np.ndarray, if_regular: bool = True) -> bool:
    """Whether times in any unit skip or go back. `if_regular` spares those that are mostly uneven, and so no clock."""
    usual = np.quantile(steps, 0.5, method="lower") if len(steps) else 0
    # Most steps are within a quarter of the usual one. One of over 1.5 is nearer to two, so a sample was skipped.
    regular = 2 * (4 * np.abs(steps - usual) < usual).sum() >= len(steps)
    return bool((regular or not if_regular) and np.any((steps > 1.5 * usual) | (steps < 0)))


def on_grid(source: Source, key: Any, stamps: np.ndarray, dt: float) -> np.ndarray:
    """Times in steps of `dt`, with the gaps that the stamps show. A table's count from 0, and may ignore them."""
    rows, known = np.arange(len(stamps)), ~np.isnan(stamps)
    if known.any() and not known.all():
        stamps = np.interp(rows, rows[known], stamps[known])
    steps = np.diff(stamps) / dt
    whole = steps.round()
    slips = steps - whole  # a quarter of a step leaves no doubt which whole step was meant
    if np.abs(slips).max(initial=0) > 0.25 or abs(slips.sum()) > 0.25 + 1e-3 * whole.sum():  # a clock may drift 0.1%
        whole = _rounded_steps(stamps, dt)
    if not len(whole) or whole.min() == 1:
        exact = not source.tabular and np.abs(slips).max(initial=0) < 1e-6  # off by rounding alone
        return stamps if exact else np.append(0, whole.cumsum()) * dt + (0 if source.tabular else stamps[0])
    usual = steps[steps <= 1 + max(0.5, _last_digit(stamps) / dt)]
    near_dt = len(steps) / 2 < len(usual) < len(steps) and abs(usual.mean() - 1) < 0.25
    if not source.tabular or near_dt or _broken(steps):
        fact = f"it does not step by the model's dt = {dt:g}, or skip whole steps. Put it in the unit of dt,"
        remedy = f'replace dt with time = "{key}", or ignore it with columns={{"time": None}} (--columns time=none).'
        raise source.error(key, None, f"{fact} {remedy}")
    return rows * dt


def _rounded_steps(stamps: np.ndarray, dt: float) -> np.ndarray:
    """The steps between stamps that are a grid's times to a few decimals; zeros if they are not."""
    places = (stamps - stamps[0]) / dt
    places -= np.angle(np.exp(2j * np.pi * places).mean()) / (2 * np.pi)
    return np.diff(places.round()) * (np.ptp(places - places.round()) - 1e-6 <= _last_digit(stamps) / dt < 1)


def _last_digit(stamps: np.ndarray) -> float:
    return next((10.0**-d for d in range(7) if np.allclose(stamps.round(d), stamps, 1e-15, 1e-9)), 0)


def restarted(times: list[np.ndarray]) -> list[np.ndarray]:
    """Each trial's times, moved back to the first trial's start if the clock runs on through them all."""
    if times[1:] and all(later[0] > earlier[0] and later[0] >= earlier[-1] for earlier, later in pairwise(times)):
        return [times[0], *(time - time[0] + times[0][0] for time in times[1:])]
    return times
