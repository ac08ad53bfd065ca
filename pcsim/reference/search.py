"""Line searches along a Gauss-Newton step."""

from collections.abc import Sequence
from functools import cached_property, partial

import numpy as np

from pcsim.reference.linearised import Linearised
from pcsim.reference.path import Path
from pcsim.support.line_search import backtrack, lbfgs_step, lowest

_SHORTEST_STEP = 1e-5  # posterior s.d.: the finest tolerance that a search is given
_MENDS = 3  # corrections of one step, each of which integrates the path again


class Search:
    """A line search from a linearised path, whose merit is an augmented Lagrangian.

    It judges defects and misses by the prediction errors that they cause, so neither the model's units nor
    a precise sensor shortens the steps. Its `place`, its `step` and any other way are vectors of [shocks, states].
    """

    def __init__(self, linear: Linearised, penalty: float) -> None:
        self.linear, self.penalty, self.path = linear, penalty, linear.path
        self.solution, self.errors = linear.solve(), linear.whiten(self.path.defects, self.path.misses)
        self.place, self._size = np.append(self.path.shocks, self.path.states), len(self.path.shocks)
        self.step = np.append(self.solution.shocks, self.solution.states) - self.place
        self._broken = float((self.errors**2).sum())

    @cached_property
    def full(self) -> Path:
        return self._moved(self.step, 1)

    def inner(self, one: np.ndarray, other: np.ndarray) -> float:
        """Over the shocks; the states only follow."""
        return one[: self._size] @ other[: self._size]

    def direction(self, earlier: Sequence[list[np.ndarray]]) -> np.ndarray:
        """The step, corrected by limited-memory BFGS for the curvature seen in `earlier` pairs of place and step."""
        secants = np.diff(np.array([*earlier, [self.place, self.step]]), axis=0)
        convex = [(move, -rise) for move, rise in secants if -self.inner(move, rise) > 1e-3 * self.inner(move, move)]
        return lbfgs_step(self.step, convex, inner=self.inner) if convex else self.step

    @property
    def level(self) -> bool:
        """Whether the path obeys the model so nearly that its step is the action's gradient."""
        return self._broken < 0.1 * self.inner(self.step, self.step)

    def along(self, way: np.ndarray) -> tuple[Path, float]:
        """A path that way, and how much lower its merit is; 0 if none is lower."""
        slope = self.inner(self.step, way) + self.penalty * self._broken
        if slope < 1e-12 and self.full.finite:
            return self.full, 1e-12
        shortest = _SHORTEST_STEP / np.fmax(self.inner(way, way) ** 0.5, _SHORTEST_STEP)
        if not (found := backtrack(partial(self._attempt, way, slope=slope), slope, 0.1, shortest)):
            return self.path, 0.0
        best, length, rise = found
        stretch = lowest(length, rise, slope)
        if not 0.6 < stretch < 2 and self.level:
            other, lower = self._attempt(way, length * stretch, slope)
            best, rise = (other, lower) if lower < rise else (best, rise)
        return best, -rise

    def _moved(self, way: np.ndarray, length: float) -> Path:
        moved = self.place + length * way
        return Path(self.path.stretch, moved[: self._size], moved[self._size :].reshape(self.path.states.shape))

    def _attempt(self, way: np.ndarray, length: float, slope: float) -> tuple[Path, float]:
        """The path at `length`, mended if the constraints' curvature spoils it, and its merit's rise."""
        best = self.full if way is self.step and length == 1 else self._moved(way, length)
        rise, penalised = self._rise(best)
        for _ in range(_MENDS):
            if not 0.1 * length * slope < penalised < np.inf or rise < -0.3 * length * slope:
                break
            lower, penalised = self._rise(mended := self.linear.mend(best))
            if not lower < rise:
                break
            best, rise = mended, lower
        return best, rise

    def _rise(self, path: Path) -> tuple[float, float]:
        """How much higher a path's merit is, and the penalty that it includes."""
        if not path.finite:
            return np.inf, np.inf
        errors, change = self.linear.whiten(path.defects, path.misses), path.shocks - self.path.shocks
        action = change @ (self.path.shocks + 0.5 * change) + ((errors - self.errors) * self.solution.errors).sum()
        penalised = 0.5 * self.penalty * (errors**2).sum()
        return action + penalised - 0.5 * self.penalty * self._broken, penalised


class ClosedSearch(Search):
    """A search among closed paths. Its merit is the action itself, which never rises, so it cannot cycle."""

    def _attempt(self, way: np.ndarray, length: float, slope: float) -> tuple[Path, float]:
        best = close(self.linear, self._moved(way, length), self.path.action - 0.3 * length * slope)
        return best, best.action - self.path.action


def close(linear: Linearised, path: Path, enough: float) -> Path:
    """A closed path near `path`, which is mended a few times first unless its action is low `enough`."""
    best = Path(path.stretch, path.shocks)
    for _ in range(_MENDS):
        if best.action <= enough or not path.finite:
            break
        path = linear.mend(path)
        closed = Path(path.stretch, path.shocks)
        if closed.action >= best.action and np.isfinite(best.action):
            break
        best = closed
    return best
