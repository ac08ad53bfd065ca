"""Damped Fisher scoring, with secant corrections for the curvature that it leaves out."""

import math
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from pcsim import policy
from pcsim.errors import NumericalError
from pcsim.estimation.differences import DifferenceScore, MixtureObjective
from pcsim.estimation.objective import Objective, Optimum
from pcsim.support.line_search import backtrack, lbfgs_step
from pcsim.support.progress import track

ITERATIONS = 300  # only a guard: a climb that is still moving then is an error
ROUGH = 0.05  # posterior s.d.: near enough to compare models, or to hand over to a finer likelihood
_LOG_STEP = 1.0  # about the most that a log noise or smoothness moves at once, since its curvature changes as it goes
_SHORT = 2.0  # posterior s.d. (RMS) within which the log joint is taken to be quadratic
_LENGTHS, _SUFFICIENT = (1.0, 0.35, 0.1), 0.05  # few, since each costs a filter; and the share of its promise to keep
_SECANTS, _PATIENCE = 60, 15  # how many are remembered, and the steps between two chances to give up
_BY_UNIT = 10  # first steps that go unit by unit even where the whole curvature is affordable; see `maximise`
# Posterior s.d. that may seem to be left when steps gain next to nothing, and when none gains, as at a kink.
_CREEPING, _KINKED = 0.3, 1.0
_STRIDES, _STUCK = 25, 2.0  # on a rough likelihood: the most steps, and the s.d. that may seem left when none gains
_ROUGHNESS = 2.0  # nats that a short step on it may seem to lose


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
    start: Optimum,
    tolerance: float = ROUGH,
    iterations: int = ITERATIONS,
    give_up: Callable[[Optimum], bool] | None = None,
) -> Optimum:
    """Climb from `start`, under its options, until within `tolerance` posterior s.d. (RMS).

    Check the result's `converged`, or use `converge`. A slow climb asks `give_up` every so often.
    """
    if isinstance(start.objective, MixtureObjective):
        return _stride(replace(start, iterations=0), min(iterations, _STRIDES))
    point = guide = replace(start, iterations=0, converged=False)
    costly = start.objective.options.gradient == "adjoint"  # its curvature is far more work than its gradient
    # Far from the top, co-activity misjudges how units depend on each other, unless links join their noises.
    linked = any(quantity.kind == "lateral" for quantity in start.unknowns.quantities.values())
    if costly and not linked and len(point.blocks) == 1:
        guide = replace(point, by_unit=True)
    secants: deque[tuple[np.ndarray, np.ndarray]] = deque(maxlen=_SECANTS)
    size, damping, climb = max(start.kept.sum(), 1), 0.0, [point.log_joint]
    with track("Learning", None) as advance, np.errstate(all="ignore"):
        while True:
            if not all(np.isfinite(part).all() for part in (point.slope, *guide.precisions)):
                return point
            newton = _Newton(point, guide, 0.0)
            distance = math.sqrt(max(point.slope @ newton(point.slope), 0) / size)
            if guide.by_unit and (distance < _CREEPING or point.iterations >= min(_BY_UNIT, iterations)):
                guide = point
                continue
            # Ten steps have gained less than a move of about `ROUGH` s.d. would.
            creeping = len(climb) > 10 and climb[-1] - climb[-11] < 0.002 * size
            point.converged = distance < (_CREEPING if creeping else tolerance)
            if point.converged or point.iterations >= iterations:
                return point
            if give_up and point.iterations % _PATIENCE == _PATIENCE - 1 and give_up(point):
                return point
            if not point.iterations and costly and distance > _SHORT:
                damping = max(damping, 0.3)
            better, damping = _step(point, newton, damping, secants, tolerance**2 / 100)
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
            if not costly or _square(point.vector - guide.vector, guide) > size:
                guide = replace(point, by_unit=True) if guide.by_unit else point
            climb.append(point.log_joint)
            advance()


def _stride(point: Optimum, iterations: int) -> Optimum:
    """Climb a likelihood that is rough, and whose slopes are dear. A step too short to be checked is just taken."""
    size = point.kept.sum()
    with track("Learning", None) as advance, np.errstate(all="ignore"):
        for _ in range(iterations if size else 0):
            step, score = _Newton(point, point, 0.0)(point.slope), point.score
            assert isinstance(score, DifferenceScore)
            if score.outdated:
                point = point.moved(0 * step)
                continue
            promised, better = point.slope @ step, None
            short = promised < 1 + size / 2
            for length in _LENGTHS:
                with suppress(NumericalError):
                    gain = (trial := point.moved(length * step)).log_joint - point.log_joint
                    if gain > (-_ROUGHNESS if short else 0):
                        better = _extended(point, trial) if gain > 0.7 * promised and not short else trial
                        if length == 1 and promised > 1 and gain < promised / 4:  # it has stepped across the top
                            better = max(trial, point.moved(step / 2), key=lambda each: each.log_joint)
                        break
            if score.suited and better and short:
                return replace(
                    better, score=score.carried_to(better.score, better.vector - point.vector), converged=True
                )
            if score.suited and not better:
                return replace(point, converged=promised < _STUCK**2 * size)
            point = better or replace(point, score=score.afresh())
            advance()
    return replace(point, converged=not size)


def _square(step: np.ndarray, point: Optimum) -> float:
    """A step's squared length in posterior s.d."""
    return sum(step[block] @ matrix @ step[block] for block, matrix in zip(point.blocks, point.precisions))


def _step(
    point: Optimum, newton: _Newton, damping: float, secants: deque, least: float
) -> tuple[Optimum | None, float]:
    """A higher point and the next damping; None if no step promises more than `least` nats."""
    while damping < 1e12:
        step = lbfgs_step(point.slope, secants, _Newton(point, newton.guide, damping) if damping else newton)
        step /= max(1.0, np.abs(step[point.unknowns.logarithmic]).max(initial=0) / (3 * _LOG_STEP))
        promised = point.slope @ step
        lengths = [length for length in _LENGTHS if length * promised >= (0 if secants else least)]
        if found := backtrack(partial(_attempt, point, step), promised, _SUFFICIENT, lengths=lengths):
            better, length, rise = found
            eased = damping / (5 if -rise > 0.5 * promised else 2) if damping > 1e-7 else 0.0
            return better, eased if length == 1 else max(damping / math.sqrt(length), 1e-5)
        if len(lengths) < len(_LENGTHS) and not secants:
            break
        damping = damping if secants else max(10 * damping, 1e-2)
        secants.clear()
    return None, damping


def _attempt(point: Optimum, step: np.ndarray, length: float) -> tuple[Optimum, float]:
    """The point `length` along `step`, and the fall in the log joint; infinite where there is no slope to go on by."""
    promised = length * (point.slope @ step)
    with suppress(NumericalError):
        trial = point.moved(length * step)
        gain = trial.log_joint - point.log_joint
        if gain > 0.8 * promised and length == 1:  # still straight, so the curvature was overrated
            trial = _extended(point, trial)
        if gain <= _SUFFICIENT * promised or np.isfinite(trial.slope).all():
            return trial, -gain
    return point, math.inf


def _extended(point: Optimum, reached: Optimum) -> Optimum:
    """The best of the step to `reached` and a few doublings of it."""
    with suppress(NumericalError):
        for _ in range(3):
            step = 2 * (reached.vector - point.vector)
            if np.abs(step[point.unknowns.logarithmic]).max(initial=0) > 2 * _LOG_STEP:
                break
            if (further := point.moved(step)).log_joint <= reached.log_joint:
                break
            reached = further
    return reached


def converge(
    objective: Objective, vector: np.ndarray, kept: np.ndarray | None = None, iterations: int = ITERATIONS
) -> Optimum:
    """`maximise` roughly until the policy has no better options, and then finely. Failure is an error."""
    likelihood, options, spent = objective.likelihood, objective.options, 0
    rough: Optimum | None = None  # an optimum that the options suit

    def eased(point: Optimum) -> bool:
        nonlocal options
        options = policy.eased(likelihood, options, point.vector, point.score.log_likelihood)
        return options != point.objective.options

    while True:
        objective = objective.using(options := policy.with_traces(likelihood, options, vector))
        try:
            start = replace(rough, objective=objective) if rough else objective.at(vector, kept)
            tolerance = policy.tolerance(likelihood, options) if rough else ROUGH
            point = maximise(start, tolerance, iterations - spent, eased)
        except NumericalError as problem:
            rough, options = None, policy.revised(likelihood, options, vector, math.nan, 0.0, converged=False)
            if options == objective.options:
                raise NumericalError(f"learning cannot start: {problem}") from None
            continue
        vector, score, spent = point.vector, point.score, spent + point.iterations
        exhausted = spent >= iterations and not point.converged
        if options == objective.options and not (rough or exhausted):
            options = policy.revised(likelihood, options, vector, score.log_likelihood, score.misfit, point.converged)
        if options != objective.options:
            rough = None
        elif not point.converged:
            raise not_converged(point, spent, exhausted)
        elif rough:
            point.iterations = spent
            return point
        else:
            rough = point


def not_converged(point: Optimum, steps: int, exhausted: bool) -> NumericalError:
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
