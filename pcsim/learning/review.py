"""A second look at what has been heard, when evidence gathered at earlier weights no longer holds.

Waking sums quadratics, each about the weights of its moment. Far from those weights they are wrong, and later samples
cannot take them back. So the sum is checked against the stored samples. If it fails, filters search for better
weights, the samples are replayed through the circuit there, and its errors times their traces replace the sum.
"""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from pcsim import policy
from pcsim.data.trial import Trial
from pcsim.discretisation.latents import Clock
from pcsim.errors import NumericalError
from pcsim.estimation.finishing import finished, rescued
from pcsim.estimation.likelihood import TrialsLikelihood
from pcsim.estimation.mirrors import likeliest_image
from pcsim.estimation.objective import Objective, Optimum
from pcsim.estimation.scoring import ITERATIONS, converge
from pcsim.estimation.starts import best_optimum, mirrored
from pcsim.estimation.summary import covariance, summarise
from pcsim.learning.evidence import Evidence
from pcsim.learning.replay import Replayer
from pcsim.model.unknowns import Unknowns

_ASTRAY = 0.7  # posterior s.d. (RMS) from the mode, at which 90% intervals would cover 82%
_NARROW = 1.5  # times too narrow, at which they would cover 73%
_PIECE, _REACH = 0.5, 4.0  # of a model's memory: samples so close weigh much the same, and older ones under 2%


class Review(NamedTuple):
    """The `evidence` about better weights, and the replay's whitened `errors` (sample, channel) by trial."""

    evidence: Evidence
    errors: list[np.ndarray]


@dataclass(frozen=True)
class Reviewer:
    """Holds the `trials` heard so far, and their `weights`. Replays run on that `engine`."""

    trials: Sequence[Trial]
    weights: Sequence[float]
    engine: str

    def after(self, trial: Trial) -> "Reviewer":
        return replace(self, trials=[*self.trials, trial], weights=[*self.weights, 1.0])

    def review(self, evidence: Evidence, order: int, last: bool) -> Review | None:
        """None if the evidence holds; `NumericalError` if it does not, and no better weights can be found.

        The `last` looks further afield. Its curvature need not suit the traces, so it spans all that can be afforded.
        """
        likelihood, vector, kept = self._remembered(evidence.unknowns), evidence.vector, evidence.kept
        with np.errstate(all="ignore"):
            if not (last and policy.finishes_by_mixture(likelihood)):  # a single Gaussian cannot vouch for itself
                with suppress(NumericalError, np.linalg.LinAlgError):
                    point = _objective(likelihood, vector, order).at(vector, kept)
                    if _holds(evidence, point) and not (last and _has_rivals(point)):
                        return None
            point = _best_climb(likelihood, evidence, order, last)
            if last and not likelihood.unknowns.model.linear:  # its errors have heavier tails than Fisher allows for
                point.precisions = list(map(covariance, summarise(point, {"method": "wake"}).covariances))
            if _holds(evidence, point):
                return None
            revised = Evidence(evidence.unknowns, point.vector, point.blocks if last else evidence.blocks)
            if last:
                revised.curvatures = [whole - prior for whole, prior in zip(point.precisions, revised.precisions)]
            else:
                revised.curvatures = point.score.curvature(revised.blocks)
            revised.slope[kept], errors = self._replayed(point)
        return Review(revised, errors)

    def _replayed(self, point: Optimum) -> tuple[np.ndarray, list[np.ndarray]]:
        """Error times trace, and the errors: the circuit's, or the filter's where the circuit cannot follow."""
        objective, entries = point.objective, np.flatnonzero(point.kept)
        with suppress(NumericalError):
            likelihood = replace(objective.likelihood, replay=Replayer(point.unknowns, self.engine))
            replayed = replace(objective, likelihood=likelihood).at(point.vector, point.kept)
            return replayed.gradient(entries), replayed.score.errors
        return point.gradient(entries), point.score.errors

    def _remembered(self, unknowns: Unknowns) -> TrialsLikelihood:
        """A model's memory cuts the trials into pieces, each discounted by its age."""
        model = unknowns.model
        if not model.memory:
            return TrialsLikelihood.of(unknowns, self.trials, self.weights)
        pieces, weights, later, cut = list[Trial](), list[float](), 0.0, False
        for trial, weight in zip(reversed(self.trials), reversed(self.weights)):
            if later > _REACH:
                break
            ages = later + (trial.time[-1] - trial.time) / model.memory
            parts = math.ceil((ages[0] - later) / _PIECE) or 1
            for rows in np.array_split(np.arange(len(trial)), min(parts, len(trial))):
                if ages[rows[-1]] <= _REACH:
                    pieces.append(trial.part(slice(rows[0], rows[-1] + 1)))
                    weights.append(weight * np.exp(-ages[rows]).mean())
            later, cut = ages[0] + Clock(trial.time).tick / model.memory, cut or parts > 1
        if cut:  # the model's start says nothing of a trial's middle
            starts = (f"{state.name}.{key}" for state in model.having("state") for key in ("start", "start_sd"))
            unknowns = Unknowns(model.updated(dict.fromkeys(starts)))
        return TrialsLikelihood.of(unknowns, pieces, weights)


def _objective(likelihood: TrialsLikelihood, vector: np.ndarray, order: int) -> Objective:
    objective = Objective.near(likelihood, vector, order=order)
    return objective.using(policy.review_options(likelihood.unknowns, objective.options))


def _holds(evidence: Evidence, point: Optimum) -> bool:
    """Whether the mode is near, and the intervals wide enough, by the likelihood's quadratic at `point`."""
    square, variance = 0.0, np.zeros(len(point.vector))
    for block, precision in zip(point.blocks, point.precisions):
        spread, slope = covariance(precision), point.slope[block] + precision @ (point.vector - evidence.vector)[block]
        square += slope @ spread @ slope
        variance[block] = spread.diagonal()
    for block, precision in zip(evidence.blocks, evidence.precisions):
        variance[block] /= covariance(precision).diagonal()
    return square < _ASTRAY**2 * point.kept.sum() and variance.max() < _NARROW**2


def _has_rivals(point: Optimum) -> bool:
    """Whether another optimum may be higher: a mirror image, or one that explains what this one leaves."""
    unknowns = point.unknowns
    poor = not unknowns.model.dynamics.invariant and not point.fits
    return poor or likeliest_image(unknowns, point.vector, point.kept) is not None


def _best_climb(likelihood: TrialsLikelihood, evidence: Evidence, order: int, last: bool) -> Optimum:
    """From the present weights; and from the model's own, if that fails or leaves poor residuals."""
    unknowns, kept, found = likelihood.unknowns, evidence.kept, list[Optimum]()
    starts = evidence.vector, unknowns.init() * kept

    def climb(vector: np.ndarray) -> Optimum:
        objective = _objective(likelihood, vector, order)
        if not last:
            return converge(objective, vector, kept)
        try:
            return finished(mirrored(converge(objective, vector, kept)), starts)
        except NumericalError as failure:
            return rescued(objective, starts, kept, failure)

    with suppress(NumericalError):
        found.append(climb(starts[0]))
    try:
        if not (found and found[0].fits):
            afield = last and kept.all() and not unknowns.model.dynamics.invariant
            found.append(
                best_optimum(likelihood, starts[1], order, ITERATIONS, None, 0)[0] if afield else climb(starts[1])
            )
    except NumericalError:
        if not found:
            raise
    return max(found, key=lambda optimum: optimum.log_joint)
