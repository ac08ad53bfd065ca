"""Damped Fisher scoring, with secant corrections for the curvature that it leaves out."""

import math
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from pcsim.errors import NumericalError
from pcsim.estimation.likelihood import TrialsLikelihood
from pcsim.estimation.score import Score, ScoreFunction
from pcsim.model.unknowns import Unknowns
from pcsim.result.whiteness import whiteness
from pcsim.support.line_search import backtrack, lbfgs_step
from pcsim.support.progress import track

ITERATIONS = 300
ROUGH = 0.05  # posterior s.d.: near enough to compare models, or to hand over to a finer likelihood
FLAT = 1e-6  # the precision that keeps a flat prior's curvature invertible
_LOG_STEP = 1.0  # about the most that a log noise or smoothness moves at once
_SHORT = 2.0  # posterior s.d. (RMS) within which the log joint is taken to be quadratic
_LENGTHS, _SUFFICIENT = (1.0, 0.35, 0.1), 0.05  # of a step, and the share of its promise that it must keep
_SECANTS, _PATIENCE = 60, 15
_BY_UNIT = 10  # the most steps taken unit by unit where the whole curvature is affordable
# Posterior s.d. that may seem to be left when steps gain next to nothing, and when none gains, as at a kink.
_CREEPING, _KINKED = 0.3, 1.0


@dataclass(eq=False)
class Optimum:
    """A vector of `unknowns` with its score, and Laplace's approximation about it.

    Attributes:
        kept: (entry,), false for pruned entries, which are 0.
        converged: whether it is the maximum.
        by_unit: whether to take the curvature unit by unit even where the whole is affordable.
    """

    unknowns: Unknowns
    vector: np.ndarray
    kept: np.ndarray
    score: Score
    iterations: int = 0
    converged: bool = False
    by_unit: bool = False

    @cached_property
    def log_joint(self) -> float:
        return self.score.log_likelihood + self.unknowns.log_prior(self.vector, self.kept)

    @cached_property
    def slope(self) -> np.ndarray:
        """(entry,), of the log joint; 0 where pruned."""
        slope = self.unknowns.precision * (self.unknowns.mean - self.vector) * self.kept
        slope[self.kept] += self.score.gradient(np.flatnonzero(self.kept))
        return slope

    @cached_property
    def blocks(self) -> list[np.ndarray]:
        """The kept entries: all together if that is affordable, else unit by unit."""
        if self.by_unit:
            return self.unknowns.blocks(self.kept)
        return blocks_of(self.unknowns, self.kept, self.score)

    @cached_property
    def precisions(self) -> list[np.ndarray]:
        """The posterior precision of each block."""
        prior = np.where(self.unknowns.precision > 0, self.unknowns.precision, FLAT)
        curvatures = self.score.curvature(self.blocks)
        return [matrix + np.diag(prior[block]) for block, matrix in zip(self.blocks, curvatures)]

    @property
    def fits(self) -> bool:
        """Whether the residuals are white, and not too large."""
        residuals = whiteness(self.unknowns.model, self.score.errors)
        return residuals.white and not (residuals.rms > 1.5).any()

    @cached_property
    def log_evidence(self) -> float:
        volume = sum(np.linalg.slogdet(precision / (2 * np.pi))[1] for precision in self.precisions)
        return self.log_joint - 0.5 * float(volume)


def blocks_of(unknowns: Unknowns, among: np.ndarray, score: Score) -> list[np.ndarray]:
    return [np.flatnonzero(among)] if 0 < among.sum() <= score.whole else unknowns.blocks(among)


class _Newton:
    """Solves at `point` with the precision of `guide`, its diagonal raised by the share `damping`."""

    def __init__(self, point: Optimum, guide: Optimum, damping: float) -> None:
        self.guide, self.blocks, self.factors = guide, guide.blocks, []
        restraint = np.abs(point.slope) * point.unknowns.logarithmic / _LOG_STEP
        for block, precision in zip(guide.blocks, guide.precisions):
            scale = np.sqrt(precision.diagonal())
            extra = np.diag(damping + 1e-12 + restraint[block] / scale**2)
            self.factors.append((scale, cho_factor(precision / np.outer(scale, scale) + extra)))

    def __call__(self, slope: np.ndarray) -> np.ndarray:
        step = np.zeros(len(slope))
        for block, (scale, factor) in zip(self.blocks, self.factors):
            step[block] = cho_solve(factor, slope[block] / scale, check_finite=False) / scale
        return step


def maximise(
    score: ScoreFunction,
    unknowns: Unknowns,
    vector: np.ndarray,
    kept: np.ndarray | None = None,
    tolerance: float = ROUGH,
    iterations: int = ITERATIONS,
    give_up: Callable[[Optimum], bool] | None = None,
) -> Optimum:
    """Climb the log likelihood plus log prior from `vector`, until within `tolerance` posterior s.d. (RMS).

    Only the `kept` entries move; the others are 0. Check the result's `converged`, or use `converge`.
    A slow climb asks `give_up` every so often.
    """
    kept = np.ones(unknowns.size, bool) if kept is None else kept
    point = guide = Optimum(unknowns, vector * kept, kept, score(vector * kept))
    # Far from the top, co-activity misjudges how units depend on each other, unless links join their noises.
    linked = any(quantity.kind == "lateral" for quantity in unknowns.quantities.values())
    if point.score.costly and not linked and len(point.blocks) == 1:
        guide = replace(point, by_unit=True)
    secants: deque[tuple[np.ndarray, np.ndarray]] = deque(maxlen=_SECANTS)
    size, damping, climb = max(kept.sum(), 1), 0.0, [point.log_joint]
    with track("Learning", None) as advance, np.errstate(all="ignore"):
        while True:
            if not all(np.isfinite(part).all() for part in (point.slope, *guide.precisions)):
                return point
            newton = _Newton(point, guide, 0.0)
            distance = math.sqrt(max(point.slope @ newton(point.slope), 0) / size)
            if guide.by_unit and (distance < _CREEPING or point.iterations >= min(_BY_UNIT, iterations)):
                guide = point
                continue
            creeping = len(climb) > 10 and climb[-1] - climb[-11] < 0.002 * size
            point.converged = distance < (_CREEPING if creeping else tolerance)
            if point.converged or point.iterations >= iterations:
                return point
            if give_up and point.iterations % _PATIENCE == _PATIENCE - 1 and give_up(point):
                return point
            if not point.iterations and point.score.costly and distance > _SHORT:
                damping = max(damping, 0.3)
            better, damping = _step(score, point, newton, damping, secants, tolerance**2 / 100)
            if better is None and guide is not point:
                guide, damping = point, 0.0
                continue
            if better is None:
                point.converged = distance < _KINKED
                return point
            moved, fall = better.vector - point.vector, point.slope - better.slope
            # Secants, and an earlier point's curvature, hold here only while steps are short.
            if _square(moved, guide) > _SHORT**2 * size:
                secants.clear()
            elif moved @ fall > 0.01 * _square(moved, guide):
                secants.append((moved, fall))
            point = better
            if not point.score.costly or _square(point.vector - guide.vector, guide) > size:
                guide = replace(point, by_unit=True) if guide.by_unit else point
            climb.append(point.log_joint)
            advance()


def _square(step: np.ndarray, point: Optimum) -> float:
    """A step's squared length in posterior s.d."""
    return sum(step[block] @ matrix @ step[block] for block, matrix in zip(point.blocks, point.precisions))


def _step(
    score: ScoreFunction, point: Optimum, newton: _Newton, damping: float, secants: deque, least: float
) -> tuple[Optimum | None, float]:
    """A higher point and the next damping; None if no step promises more than `least` nats."""
    while damping < 1e12:
        step = lbfgs_step(point.slope, secants, _Newton(point, newton.guide, damping) if damping else newton)
        step /= max(1.0, np.abs(step[point.unknowns.logarithmic]).max(initial=0) / (3 * _LOG_STEP))
        promised = point.slope @ step
        lengths = [length for length in _LENGTHS if length * promised >= (0 if secants else least)]
        if found := backtrack(partial(_attempt, score, point, step), promised, _SUFFICIENT, lengths=lengths):
            better, length, rise = found
            eased = damping / (5 if -rise > 0.5 * promised else 2) if damping > 1e-7 else 0.0
            return better, eased if length == 1 else max(damping / math.sqrt(length), 1e-5)
        if len(lengths) < len(_LENGTHS) and not secants:
            break
        damping = damping if secants else max(10 * damping, 1e-2)
        secants.clear()
    return None, damping


def _attempt(score: ScoreFunction, point: Optimum, step: np.ndarray, length: float) -> tuple[Optimum, float]:
    """The point `length` along `step`, and the fall in the log joint; infinite where there is no slope to go on by."""
    vector, promised = point.vector + length * step, length * (point.slope @ step)
    with suppress(NumericalError):
        trial = Optimum(point.unknowns, vector, point.kept, score(vector), point.iterations + 1)
        gain = trial.log_joint - point.log_joint
        if gain > 0.8 * promised and length == 1:  # still straight, so the curvature was overrated
            trial = _extended(score, point, trial)
        if gain <= _SUFFICIENT * promised or np.isfinite(trial.slope).all():
            return trial, -gain
    return point, math.inf


def _extended(score: ScoreFunction, point: Optimum, reached: Optimum) -> Optimum:
    """The best of the step to `reached` and a few doublings of it."""
    with suppress(NumericalError):
        for _ in range(3):
            step = 2 * (reached.vector - point.vector)
            if np.abs(step[point.unknowns.logarithmic]).max(initial=0) > 2 * _LOG_STEP:
                break
            further = replace(reached, vector=point.vector + step, score=score(point.vector + step))
            if further.log_joint <= reached.log_joint:
                break
            reached = further
    return reached


def converge(
    likelihood: TrialsLikelihood, vector: np.ndarray, kept: np.ndarray | None = None, iterations: int = ITERATIONS
) -> Optimum:
    """`maximise`, revising the likelihood's discretisation until it suits the answer. Failure is an error."""
    unknowns, spent, polishing = likelihood.unknowns, 0, False
    score = _Remembered(likelihood)

    def eased(point: Optimum) -> bool:
        return likelihood.eased(point.vector, point.score)

    while True:
        settings, tolerance = likelihood.settings, likelihood.tolerance if polishing else ROUGH
        try:
            point = maximise(score, unknowns, vector, kept, tolerance, iterations - spent, eased)
        except NumericalError as problem:
            if not likelihood.revise(vector, None, converged=False):
                raise NumericalError(f"learning cannot start: {problem}") from None
            continue
        vector, spent = point.vector, spent + point.iterations
        if likelihood.settings != settings:
            polishing = False
        elif spent >= iterations and not point.converged:
            raise _not_converged(point, spent, exhausted=True)
        elif not polishing and likelihood.revise(vector, point.score, point.converged):
            score.last = None
        elif point.converged and not polishing:
            polishing, score.last = True, point
        elif point.converged:
            point.iterations = spent
            return point
        else:
            raise _not_converged(point, spent, exhausted=False)


class _Remembered:
    """A score function that does not work out `last` again."""

    def __init__(self, score: ScoreFunction) -> None:
        self.score = score
        self.last: Optimum | None = None

    def __call__(self, vector: np.ndarray) -> Score:
        last, self.last = self.last, None
        return last.score if last and np.array_equal(last.vector, vector) else self.score(vector)


def _not_converged(point: Optimum, steps: int, exhausted: bool) -> NumericalError:
    pull = np.zeros(len(point.vector))
    for block, precision in zip(point.blocks, point.precisions):
        pull[block] = np.abs(point.slope[block]) / np.sqrt(precision.diagonal())
    entry = int(np.argmax(np.nan_to_num(pull, nan=np.inf)))
    value = np.exp(point.vector[entry]) if point.unknowns.logarithmic[entry] else point.vector[entry]
    more = ", or raise iterations" if exhausted else ""
    return NumericalError(
        f'learning did not converge in {steps} steps: "{point.unknowns.names[entry]}" is at '
        f"{value:.4g} and still moving. Give it a closer init or a narrower prior{more}."
    )
