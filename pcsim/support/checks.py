"""Checks on the arguments of public calls."""

import math
from collections.abc import Collection, Iterable
from numbers import Integral, Real
from typing import Any

from pcsim.errors import InputError
from pcsim.support.spelling import suggestion


def one_of(name: str, value: Any, choices: Collection[str]) -> str:
    if not isinstance(value, str) or value.lower() not in choices:
        raise InputError(f"{name}: there is no {value!r:.40}. Use one of: {', '.join(choices)}.")
    return value.lower()


def chosen(place: str, name: Any, choices: Iterable[Any]) -> Any:
    """`name`, if it is exactly one of a user's own names or labels, which need not be text."""
    known = list(choices)
    if getattr(name, "ndim", 0) or name not in known:
        spelt = [str(choice) for choice in known]
        raise InputError(
            f'{place}: there is no "{name}".{suggestion(str(name), spelt)} Use one of: {", ".join(spelt)}.'
        )
    return name


def whole_number(name: str, value: Any, least: int = 0, most: float = math.inf) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or not least <= int(value) <= most:
        bounds = f"{least} or more" if most == math.inf else f"from {least} to {most:,}"
        raise InputError(f"{name}: it is {value!r:.40}. Give a whole number, {bounds}.")
    return int(value)


def number(name: str, value: Any, least: float, most: float) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not least <= float(value) <= most:
        raise InputError(f"{name}: it is {value!r:.40}. Give a number from {least:g} to {most:g}.")
    return float(value)


def check_settings(settings: Iterable[str], known: Collection[str], owner: str) -> None:
    for name in set(settings) - set(known):
        remedy = f"Its settings are: {', '.join(known)}" if known else "Remove it"
        raise InputError(f"{name}: {owner} has no such setting. {remedy}.")
