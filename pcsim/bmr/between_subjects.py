"""Learning the between-subject precision: Newton's method on the exact evidence, then Laplace's."""

from typing import NamedTuple

import numpy as np
from scipy.special import expit

from pcsim.bmr.gaussian import Gaussian
from pcsim.bmr.hierarchy import GroupFit, Hierarchy
from pcsim.errors import InputError, NumericalError
from pcsim.support.line_search import backtrack

LOG_FLOOR = -8.0  # the precision is the expected one times e^LOG_FLOOR + e^γ, which bounds the spread
MOST_STEPS = 200  # only a guard; after half of them a rough optimum will do
LONGEST_STEP = 2.0  # in any γ; a flat curvature would otherwise send Newton's step far away

# The mean and variance of the normal prior of each log precision γ.
USUAL = (0.0, 1 / 16)  # SPM's
# Centred on 16 times the expected spread, which offsets the narrowing that comes of holding an uncertain γ at its mode.
BROAD = (-float(np.log(16)), 4.0)


class Between(NamedTuple):
    """The fit at the most probable log precisions γ, their posterior, and the evidence with γ integrated out."""

    fit: GroupFit
    log_precision: Gaussian
    evidence: float
    widened: bool = False


def best_supported(hierarchy: Hierarchy, expected: np.ndarray, members: np.ndarray) -> Between:
    """Learn under the usual hyperprior, unless the broad one has more evidence."""
    usual = learn_between(hierarchy, expected, members, *USUAL)
    try:
        broad = learn_between(hierarchy, expected, members, *BROAD, usual.log_precision.mean)
    except NumericalError:
        if hierarchy.broadened:  # a wide spread makes such subjects improper, and the evidence has no peak
            return usual
        raise
    return broad._replace(widened=True) if broad.evidence > usual.evidence else usual


def learn_between(
    hierarchy: Hierarchy,
    expected: np.ndarray,
    members: np.ndarray,
    centre: float,
    variance: float,
    start: np.ndarray | None = None,
) -> Between:
    """`members` (free parameters, components) marks the γ of each parameter. The search begins at `start`, or 0."""

    def fit_at(log_precision: np.ndarray) -> tuple[GroupFit, float]:
        scale = np.exp(-np.logaddexp(LOG_FLOOR, members @ log_precision) / 2)
        fit = GroupFit(hierarchy, expected * scale * scale[:, None])
        return fit, fit.log_bayes_factor - np.sum((log_precision - centre) ** 2) / (2 * variance)

    def attempt(fraction: float) -> tuple[tuple[GroupFit, float], float]:
        try:
            tried = fit_at(log_precision + fraction * step)
        except InputError:  # an improper posterior: the step went too far
            return (fit, objective), np.inf
        return tried, objective - tried[1]

    log_precision = np.zeros(members.shape[1]) if start is None else start
    fit, objective = fit_at(log_precision)
    for taken in range(MOST_STEPS):
        gradient, hessian = fit.derivatives
        share = expit(log_precision - LOG_FLOOR)
        slope = -members * share / 2
        gradient = gradient @ slope
        curvature = np.diag(1 / variance - gradient * (1 - share)) - slope.T @ hessian @ slope
        gradient = gradient - (log_precision - centre) / variance
        values, directions = np.linalg.eigh(curvature)
        # Where the objective is not concave, the step still climbs; the floor keeps it finite where that is flat.
        values = np.maximum(np.abs(values), 0.01 / variance)
        cov = directions / values @ directions.T
        step = cov @ gradient
        # With few and unequal subjects the Hessian is rough, and the last digits come slowly.
        if settled := gradient @ step < (1e-10 if taken < MOST_STEPS // 2 else 0.05) + 1e-13 * abs(objective):
            break
        step /= max(1, np.abs(step).max() / LONGEST_STEP)
        if not (found := backtrack(attempt, 0.0, 0.0, lengths=[0.5**k for k in range(12)])):
            settled = gradient @ step < 1e-4  # rounding hides so small a gain
            break
        (fit, objective), fraction, _ = found
        log_precision = log_precision + fraction * step
    if not settled:
        raise NumericalError(
            "peb: the between-subject precision did not converge. Check that each posterior came from its prior, "
            'or give between_cov with components="fixed".'
        )
    evidence = objective - np.log(values * variance).sum() / 2
    return Between(fit, Gaussian.computed(log_precision, (cov + cov.T) / 2, None), float(evidence))
