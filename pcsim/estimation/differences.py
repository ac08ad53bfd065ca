"""The score of the Gaussian-sum filter's likelihood, by wide differences.

Splitting and merging leave that likelihood rough, so a slope shows only over about one posterior s.d.
"""

import copy
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.linalg import eigh

from pcsim import policy
from pcsim.errors import NumericalError
from pcsim.estimation.likelihood import TAIL
from pcsim.estimation.objective import FLAT, Objective, Optimum
from pcsim.estimation.score import Score

_HALVINGS = 8  # of a step that leaves the model's domain
_LOG_REACH = 0.7  # the most in a log noise or smoothness, since its curvature changes as it goes
_SUITED = 2.5  # the ratio of curvatures, measured and guessed, within which the steps were of the right length
# Roughness is suspected where the samples' squared bends sum to this, as a jitter of 0.3 nats makes them; or where
# about so few samples tell all. Steps are then this many s.d., over which the likelihood falls by 3 nats.
_RAGGED, _FEW, _FURTHER = 0.5, 5, 2.5


@dataclass
class Guess:
    """The likelihood's `curvature` (entry, entry) as last measured, and whether it has proved `rough`."""

    curvature: np.ndarray
    rough: bool = False


class _Along(NamedTuple):
    """Each sample's log density's slope and bend along an axis, and its errors' fall; and the steps' length."""

    slopes: np.ndarray
    bends: np.ndarray
    traces: np.ndarray
    reach: float

    @property
    def roughness(self) -> float:
        """The share of the slopes' scatter that it makes up. Jitter adds twelve times as much to that of the bends."""
        return float(self.reach**2 * self.bends @ self.bends / 12 / (self.slopes @ self.slopes + 1e-300))


@dataclass(frozen=True, eq=False, kw_only=True)
class MixtureObjective(Objective):
    """Each slope tunes the `guess` for the next."""

    guess: Guess

    def at(self, vector: np.ndarray, kept: np.ndarray | None = None) -> Optimum:
        kept = np.ones(len(vector), bool) if kept is None else kept
        return Optimum(self, vector * kept, kept, DifferenceScore(self, vector * kept))


class DifferenceScore(Score):
    """Steps go along axes in which the posterior is guessed to be standard.

    Attributes:
        suited: whether the last slope bore out that guess.
    """

    def __init__(self, objective: MixtureObjective, vector: np.ndarray) -> None:
        likelihood, self._objective, self._vector = objective.likelihood, objective, vector
        self._counts = np.repeat(likelihood.weights, [len(trial) for trial in likelihood.trials])
        self._rough = objective.guess.rough
        self._effort = policy.rough_effort(likelihood) if self._rough else 1
        self._surprise, self._scores, self.errors = self._run(vector)
        self.log_likelihood = likelihood.jacobian - float(self._counts @ self._surprise)
        self._measured, self.suited = np.zeros(len(vector), bool), False
        self._slope, self._curvature = np.zeros(len(vector)), np.zeros((len(vector), len(vector)))

    def _run(self, vector: np.ndarray, replayed: bool = False) -> tuple[np.ndarray, np.ndarray, list[np.ndarray]]:
        """Every sample's surprise and normal scores, end to end; and each trial's errors."""
        trials = self._objective.likelihood.by_mixture(vector, self._objective.options, replayed, self._effort)
        errors = [trial.errors for trial in trials]
        scores = np.nan_to_num(np.concatenate(errors)).clip(-TAIL, TAIL)
        return np.concatenate([trial.surprise for trial in trials]), scores, errors

    def _across(self, axis: np.ndarray, reach: float) -> _Along:
        """By steps of at most `reach` times the `axis`."""
        reach /= max(
            1, reach * np.abs(axis[self._objective.likelihood.unknowns.logarithmic]).max(initial=0) / _LOG_REACH
        )
        for _ in range(_HALVINGS):
            with suppress(NumericalError):
                (up, above, _), (down, below, _) = (self._run(self._vector + side * axis) for side in (reach, -reach))
                bends = (up + down - 2 * self._surprise) / reach**2
                return _Along((down - up) / (2 * reach), bends, (below - above) / (2 * reach), reach)
            reach /= 2
        raise NumericalError("the likelihood has no slope at these values. Check the parameters' init.")

    def _along(self, axis: np.ndarray) -> _Along:
        """Over short steps roughness can pass for just the information that was guessed. Over long ones it fades."""
        if self._rough:
            return self._across(axis, _FURTHER)
        near = self._across(axis, 1.0)
        told = near.slopes**2
        few = told.sum() > 1 / _SUITED and told.sum() ** 2 < _FEW * told @ told
        if near.reach == 1 and told.sum() < _SUITED**2 and (few or near.bends @ near.bends > _RAGGED):
            self._objective.guess.rough = True
        return near

    @property
    def outdated(self) -> bool:
        """Whether the likelihood has since proved rough, so that this must be worked out again."""
        return self._rough != self._objective.guess.rough

    def _measure(self, entries: np.ndarray) -> None:
        if self._measured[entries].all():
            return
        objective, among, counts = self._objective, np.ix_(entries, entries), self._counts
        prior = np.diag(np.maximum(objective.likelihood.unknowns.precision[entries], FLAT))
        last = objective.guess.curvature
        guess = last[among] + prior
        pulls = np.linalg.cholesky(guess + 1e-12 * np.diag(guess.diagonal()))
        axes = np.zeros((len(entries), len(self._vector)))
        axes[:, entries] = np.linalg.inv(pulls)
        along = [self._along(axis) for axis in axes]
        slopes, _, traces, _ = map(np.array, zip(*along))
        slope = slopes @ counts
        if objective.likelihood.replay:  # error times trace, with the circuit's errors in place of the filter's
            _, own, self.errors = self._run(self._vector, replayed=True)
            slope += np.einsum("atc,tc,t->a", traces, own - self._scores, counts)
        prior = axes[:, entries] @ prior @ axes[:, entries].T
        fisher = _information(along, counts, prior)
        sizes = np.linalg.eigvalsh(fisher + prior)
        self.suited = sizes[0] > 1 / _SUITED and sizes[-1] < _SUITED
        self._slope[entries], self._curvature[among] = pulls @ slope, pulls @ fisher @ pulls.T
        self._measured = np.isin(np.arange(len(self._vector)), entries)
        last[:] = np.diag(last.diagonal())  # other entries' old links might not suit the new
        last[among] = self._curvature[among]

    def gradient(self, entries: np.ndarray) -> np.ndarray:
        self._measure(entries)
        return self._slope[entries]

    def curvature(self, blocks: list[np.ndarray]) -> list[np.ndarray]:
        self._measure(np.concatenate([np.zeros(0, int), *blocks]))
        return [self._curvature[np.ix_(block, block)] for block in blocks]

    def carried_to(self, other: Score, step: np.ndarray) -> "DifferenceScore":
        """The `other` score, a short `step` away, with the slope and curvature that the quadratic here foretells."""
        assert isinstance(other, DifferenceScore)
        other._measured, other._curvature = self._measured, self._curvature.copy()
        other._slope = self._slope - self._curvature @ step
        return other

    def afresh(self) -> "DifferenceScore":
        """The same, to be measured again with the latest guess."""
        other = copy.copy(self)
        other._measured = np.zeros_like(self._measured)
        return other


def _information(along: list[_Along], counts: np.ndarray, prior: np.ndarray) -> np.ndarray:
    """Fisher's (axis, axis), as the scatter of the samples' slopes less its roughness."""
    slopes, bends, traces, reach = map(np.array, zip(*along))
    centred = slopes - (slopes @ counts / counts.sum())[:, None]
    scatter, smooth = centred * counts @ centred.T, np.sqrt([max(1 - each.roughness, 0.2) for each in along])
    # It is never below the errors' own, which counts where a few samples tell nearly all.
    ratios, turn = eigh(np.einsum("atc,btc,t->ab", traces, traces, counts) + prior, scatter + prior)
    turn = (scatter + prior) @ turn
    fisher = (scatter + turn * np.maximum(ratios - 1, 0) @ turn.T) * np.outer(smooth, smooth)
    # Where the likelihood is flatter, as under heavy tails, that widens the posterior. Short steps are noisy.
    fall = bends @ counts + 2 * np.sqrt(bends**2 @ counts) * (reach <= 1)
    flatter = np.sqrt(np.clip(fall / (fisher.diagonal() + 1e-300), 0.25, 1))
    return fisher * np.outer(flatter, flatter)
