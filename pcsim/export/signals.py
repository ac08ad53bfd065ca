"""What every format is given: named signals and spike trains on one clock, in seconds."""

from typing import Any, NamedTuple

import numpy as np

NATS = "nats"


class TimeSignal(NamedTuple):
    """`values` (time, channel) at `seconds`. The unit is "" if there is none, or it is not known."""

    name: str
    group: str
    description: str
    unit: str
    channels: list[str]
    seconds: np.ndarray
    values: np.ndarray


class NeuronSpikes(NamedTuple):
    population: str
    neuron: int
    seconds: np.ndarray


class TrialSignals(NamedTuple):
    """One trial, from `start` to `stop` seconds. Every trial has the same signals and neurons."""

    label: Any
    start: float
    stop: float
    signals: list[TimeSignal]
    trains: list[NeuronSpikes]


class Export(NamedTuple):
    """A whole result. `provenance` says what made it, as text."""

    name: str
    description: str
    provenance: dict[str, str]
    trials: list[TrialSignals]


def even_interval(seconds: np.ndarray) -> float | None:
    """The interval of times that are evenly spaced, to a millionth of it."""
    if len(seconds) < 2:
        return None
    even, interval = np.linspace(seconds[0], seconds[-1], len(seconds), retstep=True)
    return float(interval) if np.abs(seconds - even).max() < 1e-6 * interval else None
