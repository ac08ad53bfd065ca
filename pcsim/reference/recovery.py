"""Leaving a wrong mode. When the errors grow too large, the search restarts from a looser model's path."""

import copy
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from pcsim.errors import NumericalError
from pcsim.reference.path import Problem
from pcsim.reference.window import SHORTEST, MovingWindow, Summary, Visit

_PAIRS, _RECENT = 3, 10  # pairs of opposite random starts, and samples back: few, since each is filtered
_SPACING, _KEPT = 16, 12  # of the priors that a search can start from; they bound its reach and the memory
_REACH = 32  # samples back at a first attempt, which is kept short since its cost grows with it


class RecoveringWindow(MovingWindow):
    """Each attempt doubles the wait for the next, and how far back it starts, until the errors stay down."""

    def __init__(self, problem: Problem, lookahead: int) -> None:
        super().__init__(problem, lookahead)
        self._priors = deque([self.start], _KEPT)
        self._attempts = self._due = 0

    def drop_old_visits(self) -> None:
        """Forget the part of the path that no search will need again."""
        while (row := next(iter(self.visits))) < self._priors[0].row:
            del self.visits[row]

    def _choose(self, row: int, wanted: Sequence[int]) -> Summary | None:
        prior, summary = self.prior, super()._choose(row, wanted)
        if prior.row >= self._priors[-1].row + _SPACING:
            self._priors.append(prior)
        if not self.problem.states or (summary and (row < self._due or _plausible(summary))):
            self._attempts *= row < self._due + _REACH
            return summary
        reach = max(_REACH * 2**self._attempts, row - prior.row)
        early = next((p for p in reversed(self._priors) if p.row <= row - reach), self._priors[0])
        self._attempts += 1
        self._due = row + 2**self._attempts
        visits = [self.visits[k] for k in range(early.row, row + 1)]
        for guess in _guesses(self.problem, visits):
            # A restart is pursued only while its action is within the newest squared errors of the present path's.
            margin = (summary.mode.solution.errors[-1] ** 2).sum() if summary else np.inf
            ceiling = early.path(self.problem, visits).action + margin
            try:
                other = self.summarise(early, guess, wanted, self.tolerance, ceiling)
            except NumericalError:
                continue
            if other and (not summary or other.total < summary.total - 1):
                summary = other
                while self._priors[-1].row > early.row:
                    self._priors.pop()
                if _plausible(summary):
                    break
        return summary


def _guesses(problem: Problem, visits: list[Visit]) -> Iterator[list[Visit]]:
    """Paths that end as a looser model's do: the best from recent random starts, then a long one."""
    states, random = np.array([visit.states for visit in visits]), np.random.default_rng(visits[-1].leg.row)
    ranges = np.hypot(states.std(0), problem.latents.given_start()[1].diagonal()[problem.first :])

    def followed(count: int, start: np.ndarray, looseness: float) -> tuple[float, list[Visit]]:
        rows = slice(visits[-count].leg.row, visits[-1].leg.row + 1)
        loose = MovingWindow(_loosened(problem, rows, start, ranges, looseness), 0, tolerance=0.1)
        try:
            for k in range(count):
                surprise = loose.add(k, []).total
        except NumericalError:
            return np.inf, visits
        tail = [v._replace(draws=0 * v.draws, states=loose.visits[k].states) for k, v in enumerate(visits[-count:])]
        return surprise, visits[:-count] + tail

    count, offsets = min(len(visits), _RECENT), ranges * random.standard_normal((_PAIRS, len(ranges)))
    starts = states.mean(0) + np.concatenate([offsets, -offsets])
    yield min((followed(count, start, 0.01) for start in starts), key=lambda each: each[0])[1]
    yield followed(len(visits), states[0], 0.1)[1]


def _plausible(summary: Summary) -> bool:
    """Whether the newest errors are below a size that the model exceeds about once in 10,000 times."""
    count = summary.mode.path.stretch.seen[-SHORTEST:].sum()
    return (summary.mode.solution.errors[-SHORTEST:] ** 2).sum() < count + 4 * np.sqrt(2 * count) + 9


def _loosened(problem: Problem, rows: slice, start: np.ndarray, ranges: np.ndarray, looseness: float) -> Problem:
    """Some `rows`, where each state gains white noise of `looseness` times its range per sample."""
    model = copy.copy(problem.latents.model)
    model.variables = dict(model.variables)
    for state in model.having("state"):
        span = model.dynamics.states[state.name]
        own = state.noise * np.sqrt(2 * np.sqrt(np.pi) * state.smoothness or 1)
        noise = np.hypot(own, looseness * ranges[span] / np.sqrt(problem.clock.tick))
        model.variables[state.name] = replace(
            state, noise=noise, smoothness=0.0, start=start[span], start_sd=ranges[span]
        )
    return Problem(model, problem.trial.part(rows), 1e-3)
