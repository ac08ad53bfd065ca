"""Choosing a stretch of time."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from pcsim.circuit.rules import Block, Rule
from pcsim.errors import InputError
from pcsim.support.checks import number


def window(start: float | None, stop: float | None) -> dict[str, float]:
    """The limits that are given, checked."""
    given = {"start": start, "stop": stop}
    limits = {key: number(key, time, -math.inf, math.inf) for key, time in given.items() if time is not None}
    if limits.get("start", -math.inf) >= limits.get("stop", math.inf):
        raise InputError(f"stop: it is {stop}, which is not after the start. Give a later time.")
    return {key: time for key, time in limits.items() if math.isfinite(time)}


def rounding(time: np.ndarray) -> float:
    """How far a sample's time may lie from one that a user means by it, as in single precision."""
    steps = np.diff(time, axis=0)
    return 1e-3 * steps[steps > 0].min() if (steps > 0).any() else 0.0


def during(limits: Mapping[str, Any], time: np.ndarray, nudge: float | None = None) -> np.ndarray:
    """Which samples lie from "start" up to "stop". One that misses a limit by rounding alone is on it."""
    nudged = time + (rounding(time) if nudge is None else nudge)
    return (nudged >= limits.get("start", -math.inf)) & (nudged < limits.get("stop", math.inf))


def check_covers(place: str, limits: Mapping[str, Any], times: list[np.ndarray]) -> None:
    if times and not any(during(limits, time).any() for time in times):
        first, last = min(map(np.nanmin, times)), max(map(np.nanmax, times))
        raise InputError(
            f"{place}: no sample lies between its start and stop. Give times of the data, from {first:g} to {last:g}."
        )


class Spells(Rule):
    """A rule that has work to do only where its `spell` changes. `nudge` is the samples' `rounding`.

    Attributes:
        now, before: (presentation,), the spell of each and of the one before, which is -1 at the start.
        last: that of the latest sample.
    """

    carried: tuple[str, ...] = ("last",)
    last = -1
    nudge: float

    def spell(self, time: np.ndarray) -> np.ndarray:
        """A whole number for each sample."""
        raise NotImplementedError

    def begin(self, block: Block) -> None:
        super().begin(block)
        self.now = self.spell(block.trial.time)[block.rows].astype(int)
        self.before, self.last = np.append(self.last, self.now[:-1]), self.now[-1]
        self._switches = np.append(np.flatnonzero(self.now != self.before), len(block))

    def idle_until(self, presentation: int) -> int:
        return int(self._switches[np.searchsorted(self._switches, presentation)])
