"""Steps towards a minimum: which way, by limited-memory BFGS, and how far, by backtracking."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

import numpy as np

Point = TypeVar("Point")


def backtrack(
    attempt: Callable[[float], tuple[Point, float]],
    slope: float,
    share: float,
    shortest: float = 0.0,
    lengths: Sequence[float] | None = None,
) -> tuple[Point, float, float] | None:
    """The first point that meets Armijo's condition, its length and its rise; None if there is none.

    Args:
        attempt: gives the point at a length, and how much the cost rose there; inf or NaN if it failed.
        slope: the cost's first-order fall over a length of 1.
        share: of that fall, which must be beaten.
        shortest: the least length worth trying.
        lengths: to try, longest first. By default 1, and then the `lowest` of each parabola.
    """

    def interpolated() -> Iterator[float]:
        yield 1.0
        while True:  # bounded, since a parabola is a poor guide after a wild step
            yield length * min(max(lowest(length, rise, slope), 0.1), 0.6)

    length = rise = math.nan
    for length in interpolated() if lengths is None else lengths:
        if not length >= shortest:
            break
        point, rise = attempt(length)
        if rise < -share * length * slope:
            return point, length, rise
    return None


def lowest(length: float, rise: float, slope: float) -> float:
    """Where a parabola that starts down at `slope` and has this `rise` is lowest, in units of `length`; at most 8."""
    fall = slope * length
    return 0.5 * fall / max(rise + fall, fall / 16) if math.isfinite(rise) else 0.0


def lbfgs_step(
    downhill: np.ndarray,
    secants: Sequence[tuple[np.ndarray, np.ndarray]],
    solve: Callable[[np.ndarray], np.ndarray] = np.copy,
    inner: Callable[[np.ndarray, np.ndarray], float] = np.dot,
) -> np.ndarray:
    """`solve(downhill)`, corrected by `secants`: earlier moves, oldest first, each with the fall in `downhill`."""
    shares = []
    for move, fall in reversed(secants):
        shares.append(inner(move, downhill) / inner(move, fall))
        downhill = downhill - shares[-1] * fall
    step = solve(downhill)
    for move, fall in secants:
        step = step + (shares.pop() - inner(fall, step) / inner(move, fall)) * move
    return step
