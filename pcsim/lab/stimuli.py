"""Sequences of tones, the signals that play them, and gaps in data."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from pcsim.data.labels import TRIAL_TIME
from pcsim.data.source import Source
from pcsim.errors import InputError, within_memory
from pcsim.interventions.spells import check_covers, during, window
from pcsim.support import limits
from pcsim.support.checks import chosen, number, whole_number

_MOST_EVENTS = 10_000_000  # their table takes some hundreds of MB


class Train(NamedTuple):
    """Stimuli played one after another.

    Attributes:
        time: (sample,), from 0.
        signal: (sample, channel), what the senses receive.
        envelope: (sample,), the same for every stimulus; a model can take it as a known input.
        events: a row per stimulus, with the "time" of its first sample.
    """

    time: np.ndarray
    signal: np.ndarray
    envelope: np.ndarray
    events: pd.DataFrame


@within_memory
def oddball(count: int, probability: float = 0.1, *, tones: ArrayLike = (0, 1), seed: int = 0) -> pd.DataFrame:
    """`count` stimuli in random order, that share of them "deviant" and the rest "standard".

    The columns are "condition", "tone" (the first of `tones` for standards, the second for deviants) and
    "standards", the number in a row just before it.
    """
    count, pair = whole_number("count", count, 1, _MOST_EVENTS), _numbers("tones", tones, 1)
    if len(pair) != 2:
        raise InputError(f"tones: there are {len(pair)}. Give two, the standard and the deviant.")
    random, place = np.random.default_rng(whole_number("seed", seed)), np.arange(count)
    deviant = random.permutation(count) < round(count * number("probability", probability, 0, 1))
    since = place - np.maximum.accumulate(np.where(deviant, place, -1))
    return pd.DataFrame(
        {
            "condition": np.where(deviant, "deviant", "standard"),
            "tone": pair[deviant.astype(int)],
            "standards": np.append(0, since[:-1]),
        }
    )


@within_memory
def roving(
    trains: int,
    repeats: ArrayLike = (2, 4, 8),
    deviances: ArrayLike = (1, 2, 4),
    *,
    span: tuple[float, float] = (0, 11),
    seed: int = 0,
) -> pd.DataFrame:
    """Trains of one repeated tone. Each is as long as one of `repeats`, and the next lies one of `deviances`
    higher or lower, within `span`. Every pairing of the two comes up once before any comes up again.

    Columns:
        tone, repetition: which tone it is, and how often it has now been played in a row.
        condition: "deviant" for a new tone, "standard" for the last of a longer train, else "other".
        deviance, standards: for a deviant, its distance from the train before and that train's length.
            A standard has those of the deviant that follows it, so that the two can be paired.
    """
    trains = whole_number("trains", trains, 1, _MOST_EVENTS)
    lengths = [whole_number("repeats", n, 1, _MOST_EVENTS // trains) for n in np.ravel(repeats).tolist()]
    ends, jumps = _numbers("span", span, 1), _numbers("deviances", deviances, 1)
    if not lengths:
        raise InputError("repeats: it is empty. Give the lengths of the trains.")
    if len(ends) != 2 or not 0 <= jumps.min() <= jumps.max() <= (ends[1] - ends[0]) / 2:
        raise InputError("deviances: they must lie from 0 to half the span. Give a wider span, as (low, high).")
    random, pairs = np.random.default_rng(whole_number("seed", seed)), len(lengths) * len(jumps)
    order = random.permuted(np.tile(np.arange(pairs), (-(-trains // pairs), 1)), axis=1).ravel()[:trains]
    length, jump = np.take(lengths, order // len(jumps)), jumps[order % len(jumps)]
    tones = [ends.mean()]
    for step in jump[:-1] * random.choice([-1, 1], trains - 1):
        tones.append(tones[-1] + step if ends[0] <= tones[-1] + step <= ends[1] else tones[-1] - step)

    train = np.repeat(np.arange(trains), length)
    repetition = 1 + np.arange(len(train)) - (np.cumsum(length) - length)[train]
    deviant = (repetition == 1) & (train > 0)
    standard = (repetition == length[train]) & (repetition > 1) & (train < trains - 1)
    paired = deviant | standard
    return pd.DataFrame(
        {
            "tone": np.take(tones, train),
            "repetition": repetition,
            "condition": np.select([deviant, standard], ["deviant", "standard"], "other"),
            "deviance": np.where(paired, jump[train - deviant], np.nan),
            "standards": np.where(paired, length[train - deviant], np.nan),
        }
    )


@within_memory
def tuning(tones: ArrayLike, channels: int = 12, width: float = 1.5) -> np.ndarray:
    """(tone, channel): each tone as a Gaussian bump of height 1 and s.d. `width`, over channels 0, 1, ..."""
    centres = _numbers("tones", tones, 1)
    places = np.arange(whole_number("channels", channels, 1, limits.CHANNELS))
    check_size("tones", len(centres) * len(places))
    return np.exp(-0.5 * ((places - centres[:, None]) / number("width", width, 1e-9, 1e9)) ** 2)


@within_memory
def train(
    events: Any, patterns: ArrayLike, envelope: ArrayLike, *, dt: float = 1, noise: float = 0, seed: int = 0
) -> Train:
    """Play each event's pattern under `envelope`, with white noise of s.d. `noise` throughout.

    Args:
        events: a table with a row per stimulus, or a list of their conditions.
        patterns: (event, channel), or (event,) for one channel. A pattern of 0 is an omitted stimulus.
        envelope: (sample,), from one onset to the next, so it includes any silence between them.
        dt: the interval between samples.
    """
    table = as_table(events, "condition")
    heights, shape = _numbers("patterns", patterns, 2), _numbers("envelope", envelope, 1)
    if len(heights) != len(table):
        raise InputError(f"patterns: there are {len(heights)}, for {len(table)} events. Give one for each.")
    check_size("events", heights.size * len(shape))
    signal = np.kron(heights.reshape(len(table), -1), shape[:, None])
    random = np.random.default_rng(whole_number("seed", seed))
    signal += random.normal(0, number("noise", noise, 0, 1e100), signal.shape)
    time = number("dt", dt, 1e-100, 1e100) * np.arange(len(signal))
    return Train(time, signal, np.tile(shape, len(table)), table.assign(time=time[:: len(shape)]))


def omit(data: Any, variable: str, *, start: float | None = None, stop: float | None = None, silence: float = 0) -> Any:
    """A copy of the data in which `silence` is observed for `start <= time < stop`. It can surprise.

    `data` is a dict with "time", or a Dataset from `simulate` or `read_data`.
    """
    return _filled(data, variable, window(start, stop), number("silence", silence, -1e100, 1e100))


def drop(data: Any, variable: str, *, start: float | None = None, stop: float | None = None) -> Any:
    """As `omit`, but those samples are missing (NaN). Nothing is observed, so nothing can surprise."""
    return _filled(data, variable, window(start, stop), np.nan)


def _filled(data: Any, variable: str, stretch: dict[str, float], value: float) -> Any:
    if not isinstance(data, Mapping) or not ("time" in data or TRIAL_TIME in data):
        raise InputError('data: it is not a dict or Dataset with "time". Pass it through pcsim.read_data first.')
    source, clock = Source(data), TRIAL_TIME if TRIAL_TIME in data else "time"
    chosen("variable", variable, data)
    if isinstance(data, xr.Dataset):
        source = Source(data.transpose(*data[clock].dims, ...))
    time, values = (source.numbers(key, source.array(key)) for key in (clock, variable))
    if values.shape[: time.ndim] != time.shape:
        raise InputError(f'data: "{variable}" has shape {values.shape}. Give it one row for each time.')
    check_covers("data", stretch, [time])
    values[during(stretch, time)] = value
    if isinstance(data, xr.Dataset):
        filled = source.arrays[variable].copy(data=values)
        return data.assign({variable: filled.transpose(*data[variable].dims)})
    return {**data, variable: values}


def as_table(events: Any, column: str) -> pd.DataFrame:
    """Events as a table, from columns or from a dict for each; a plain list becomes its one `column`."""
    rows = isinstance(events, list | tuple) and all(isinstance(event, Mapping) for event in events)
    tabular = rows or isinstance(events, Mapping | pd.DataFrame)
    try:
        table = pd.DataFrame(events if tabular else {column: np.atleast_1d(events)})
    except (ValueError, TypeError) as problem:
        raise InputError(f"events: they are not a table ({problem}). Give columns of equal length.") from None
    if table.empty:
        raise InputError("events: there are none. Give at least one.")
    return table.reset_index(drop=True)


def _numbers(place: str, given: ArrayLike, most_dims: int) -> np.ndarray:
    try:
        array = np.atleast_1d(np.asarray(given, float))
    except (ValueError, TypeError):
        array = np.empty(0)
    if not array.size or array.ndim > most_dims or not np.isfinite(array).all():
        raise InputError(f"{place}: it is {given!r:.40}. Give a list of finite numbers.")
    return array


def check_size(place: str, values: int, remedy: str = "Use fewer") -> None:
    if 8 * values > limits.RECORDING_BYTES:
        raise InputError(f"{place}: they are past the limit of {limits.RECORDING_BYTES / 1e9:g} GB. {remedy}.")
