"""Leaving a wrong mode. When the errors grow too large, the search starts again from a looser model's path."""

import copy
from collections import deque
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from pcsim.data.trial import Trial
from pcsim.errors import NumericalError
from pcsim.reference.path import Problem
from pcsim.reference.window import SHORTEST, Prior, Summary, Window

_LOOSENESS = (0.03, 0.15)  # the extra noise per sample, as a share of each state's range
_SPACING, _KEPT = 16, 12  # of the earlier priors that a search can start from
_REACH = 32  # samples back, at a first attempt


class RecoveringWindow(Window):
    """Each attempt that does not bring the errors down doubles the wait for the next, and how far back it starts."""

    def __init__(self, problem: Problem, lookahead: int) -> None:
        super().__init__(problem, lookahead)
        self._priors = deque([self.start], _KEPT)
        self._attempts = self._due = 0

    def drop_old_visits(self) -> None:
        """Forget the part of the path that no search will need again."""
        while (row := next(iter(self.visits))) < self._priors[0].row:
            del self.visits[row]

    def _choose(self, row: int, wanted: Sequence[int]) -> tuple[Prior, Summary | None]:
        prior, summary = super()._choose(row, wanted)
        if prior.row >= self._priors[-1].row + _SPACING:
            self._priors.append(prior)
        if not self.problem.states or (summary and (row < self._due or _plausible(summary))):
            self._attempts *= row < self._due + _REACH
            return prior, summary
        reach = max(_REACH * 2**self._attempts, row - prior.row)
        early = next((p for p in reversed(self._priors) if p.row <= row - reach), self._priors[0])
        self._attempts += 1
        self._due = row + 2**self._attempts
        for looseness in _LOOSENESS:
            other = self._restarted(early, row, looseness, wanted)
            if other and (not summary or _total(early, other) < _total(prior, summary) - 1):
                prior, summary = early, other
                while self._priors[-1].row > early.row:
                    self._priors.pop()
                if _plausible(summary):
                    break
        return prior, summary

    def _restarted(self, prior: Prior, row: int, looseness: float, wanted: Sequence[int]) -> Summary | None:
        visits = [self.visits[k] for k in range(prior.row, row + 1)]
        try:
            loose = Window(_loosened(self.problem, prior, np.array([v.states for v in visits]), looseness), 0)
            for k in range(len(visits)):
                loose.add(k, [])
            guess = [
                visit._replace(draws=0 * visit.draws, states=loose.visits[k].states)
                for k, visit in enumerate(visits)
            ]
            return self._summarise(prior, guess, wanted)
        except NumericalError:
            return None


def _total(prior: Prior, summary: Summary) -> float:
    return prior.surprise + summary.surprise.sum()


def _plausible(summary: Summary) -> bool:
    """Whether the newest errors are of a size that the model would exceed less than once in about 10,000 times."""
    count = summary.mode.path.stretch.seen[-SHORTEST:].sum()
    return (summary.mode.solution.errors[-SHORTEST:] ** 2).sum() < count + 4 * np.sqrt(2 * count) + 9


def _loosened(problem: Problem, prior: Prior, states: np.ndarray, looseness: float) -> Problem:
    """The samples of `states` under a model whose states have so much white noise that they follow the data."""
    model, rows = copy.copy(problem.latents.model), slice(prior.row, prior.row + len(states))
    ranges = np.hypot(states.std(0), problem.latents.given_start()[1].diagonal()[problem.first :])
    model.variables = dict(model.variables)
    for state in model.having("state"):
        span, tick = model.dynamics.states[state.name], problem.clock.tick
        own = state.noise * np.sqrt(2 * np.sqrt(np.pi) * state.smoothness or 1)
        noise = np.hypot(own, looseness * ranges[span] / np.sqrt(tick))
        model.variables[state.name] = replace(
            state, noise=noise, smoothness=0.0, start=states[0, span], start_sd=ranges[span]
        )
    trial = problem.trial
    return Problem(
        model,
        Trial(trial.time[rows], trial.observed[rows], trial.inputs[rows], trial.log_jacobian[rows]),
        1e-3,
    )
