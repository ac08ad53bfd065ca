"""Lesions and drugs, as plain descriptions that a result's settings can hold."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from pcsim.errors import InputError
from pcsim.interventions.spells import check_covers, window
from pcsim.support.checks import number, one_of

Intervention = dict[str, Any]


def scale_precision(
    variable: str, factor: float, *, start: float | None = None, stop: float | None = None
) -> Intervention:
    """Multiply the precision (inverse variance) of a variable's noise by `factor`.

    Like every intervention, it acts in each trial on the samples with `start <= time < stop`, in the
    data's own time, and on the intervals that lead to them. By default that is all of them.
    """
    return _described("scale_precision", start, stop, variable=variable) | {
        "factor": number("factor", factor, 1e-12, 1e12)
    }


def silence(population: str, *, start: float | None = None, stop: float | None = None) -> Intervention:
    """Clamp a population's units to 0, so that they send nothing. Afterwards they resume from 0."""
    return _described("silence", start, stop, population=population)


def cut(
    projection: str | None = None,
    *,
    source: str | None = None,
    target: str | None = None,
    start: float | None = None,
    stop: float | None = None,
) -> Intervention:
    """Set to 0 the synapses that match all that is given: a projection, a source and a target population."""
    return _described("cut", start, stop, projection=projection, source=source, target=target)


def delay(
    projection: str | None = None,
    *,
    ms: float,
    source: str | None = None,
    target: str | None = None,
    start: float | None = None,
    stop: float | None = None,
) -> Intervention:
    """Make synapses, chosen as in `cut`, deliver what was sent `ms` milliseconds of neural time earlier."""
    return _described("delay", start, stop, projection=projection, source=source, target=target) | {
        "ms": number("ms", ms, 0.2, 10_000)
    }


_KINDS: dict[str, Callable[..., Intervention]] = {
    "scale_precision": scale_precision,
    "silence": silence,
    "cut": cut,
    "delay": delay,
}


def _described(kind: str, start: float | None, stop: float | None, **names: str | None) -> Intervention:
    given = {key: name for key, name in names.items() if name is not None}
    if not given:
        raise InputError(f"{kind}: it names nothing. Give a {' or a '.join(names)}.")
    for key, name in given.items():
        if not isinstance(name, str):
            raise InputError(f"{key}: it is {name!r:.40}. Give one name, and an intervention for each other.")
    return {"kind": kind, **given, **window(start, stop)}


def apart(interventions: Sequence[Intervention]) -> tuple[list[Intervention], list[Intervention]]:
    """Those that change the model, and the lesions, which change only a circuit."""
    scalings = [each for each in interventions if each["kind"] == "scale_precision"]
    return scalings, [each for each in interventions if each not in scalings]


def checked_interventions(interventions: Any, times: list[np.ndarray]) -> list[Intervention]:
    """One intervention or a list, made afresh, for trials with these sample times."""
    found, interventions = [], () if interventions is None else interventions
    for item in interventions if isinstance(interventions, list | tuple) else [interventions]:
        if not isinstance(item, Mapping) or "kind" not in item:
            raise InputError(f"interventions: {item!r:.40} is not one. Make each with pcsim.lab: {', '.join(_KINDS)}.")
        keys = dict(item)
        kind = one_of("interventions", keys.pop("kind"), _KINDS)
        try:
            inspect.signature(_KINDS[kind]).bind(**keys)
        except TypeError as problem:
            raise InputError(f"{kind}: {problem}. Make it with pcsim.lab.{kind}.") from None
        found.append(_KINDS[kind](**keys))
        check_covers(kind, found[-1], times)
    return found
