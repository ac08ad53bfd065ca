"""Learning the between-subject precision: Newton's method on the exact evidence, then Laplace's."""

import numpy as np
from scipy.special import expit

from pcsim.bmr.gaussian import Gaussian
from pcsim.bmr.hierarchy import GroupFit, Hierarchy
from pcsim.errors import InputError, NumericalError

LOG_FLOOR = -8.0  # the precision is the expected one times e^LOG_FLOOR + e^γ
MOST_STEPS = 200
LONGEST_STEP = 2.0


def learn_between(
    hierarchy: Hierarchy, expected: np.ndarray, members: np.ndarray, variance: float
) -> tuple[GroupFit, Gaussian, float]:
    """The fit at the most probable log precisions γ, their posterior, and the evidence with γ integrated out.

    `members` (free parameters, components) marks the γ of each parameter; each γ has prior N(0, variance).
    """

    def fit_at(log_precision: np.ndarray) -> tuple[GroupFit, float]:
        scale = np.exp(-np.logaddexp(LOG_FLOOR, members @ log_precision) / 2)
        fit = GroupFit(hierarchy, expected * scale * scale[:, None])
        return fit, fit.log_bayes_factor - log_precision @ log_precision / (2 * variance)

    log_precision = np.zeros(members.shape[1])
    fit, objective = fit_at(log_precision)
    for _ in range(MOST_STEPS):
        gradient, hessian = fit.derivatives
        share = expit(log_precision - LOG_FLOOR)
        slope = -members * share / 2
        gradient = gradient @ slope
        curvature = np.diag(1 / variance - gradient * (1 - share)) - slope.T @ hessian @ slope
        gradient = gradient - log_precision / variance
        values, directions = np.linalg.eigh(curvature)
        # Where the objective is not concave, the step still climbs.
        values = np.maximum(np.abs(values), 0.01 / variance)
        cov = directions / values @ directions.T
        step = cov @ gradient
        if gradient @ step < 1e-10 + 1e-13 * abs(objective):
            break
        step /= max(1, np.abs(step).max() / LONGEST_STEP)
        for fraction in 0.5 ** np.arange(12):
            try:
                trial, value = fit_at(log_precision + fraction * step)
            except InputError:  # an improper posterior: the step went too far
                continue
            if value > objective:
                fit, objective, log_precision = trial, value, log_precision + fraction * step
                break
        else:
            if gradient @ step < 1e-4:  # rounding hides so small a gain
                break
            raise _not_converged()
    else:
        raise _not_converged()
    evidence = objective - np.log(values * variance).sum() / 2
    return fit, Gaussian.computed(log_precision, (cov + cov.T) / 2, None), float(evidence)


def _not_converged() -> NumericalError:
    return NumericalError(
        "peb: the between-subject precision did not converge. Check that each posterior came from its prior, "
        'or give between_cov with components="fixed".'
    )
