"""The reduction identity for Gaussians, in a form that survives singular priors."""

import numpy as np
from scipy.linalg import solve_triangular

from pcsim.bmr.checks import label
from pcsim.bmr.gaussian import Gaussian
from pcsim.bmr.matrices import EPSILON, cholesky, log_determinant, square_root
from pcsim.bmr.support import Support
from pcsim.errors import InputError, NumericalError

MOST_ROUNDING = 0.1  # nats, or a tenth of the Bayes factor


def reduce_gaussian(posterior: Gaussian, prior: Gaussian, reduced: Gaussian) -> tuple[float, Gaussian]:
    """The log Bayes factor and reduced posterior of one block.

    Write θ = reduced mean + root z. The reduced prior is then N(0, I) in z whatever its rank, and the
    natural parameters add there: the precision of z is I + (posterior's − prior's).
    """
    support = Support(prior)
    factor = support.posterior_factor(posterior, "reduce: the posterior")
    support.require(reduced, "reduce: the reduced prior")
    root = square_root(reduced.cov)[0]

    def whitened(gaussian: Gaussian, factor: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        terms = np.column_stack([root, gaussian.mean - reduced.mean])[support.free]
        terms = solve_triangular(factor, terms, lower=True)
        return terms[:, :-1], terms[:, -1]

    added, added_target = whitened(posterior, factor)
    removed, removed_target = whitened(prior, support.factor)
    identity = np.eye(root.shape[1])
    # QR, not normal equations: a precise posterior would otherwise swamp the other terms.
    basis, triangle = np.linalg.qr(np.vstack([added, identity]))
    inverse = solve_triangular(triangle, identity)
    overlap = removed @ inverse
    remainder = identity - overlap.T @ overlap
    remainder_factor = cholesky(remainder)
    if remainder_factor is None:
        direction = np.abs(root @ inverse @ np.linalg.eigh(remainder)[1][:, 0])
        worst = support.free[(direction[support.free] / prior.sd[support.free]).argmax()]
        raise InputError(
            f"reduce: the reduced posterior is improper: its precision is not positive for parameter "
            f"{label(posterior.names or prior.names, (int(worst),))}, where the posterior is broader than "
            "the prior. Narrow the reduced prior there."
        )
    unwhiten = solve_triangular(remainder_factor, identity, lower=True).T
    spread = inverse @ unwhiten
    mode = spread @ (unwhiten.T @ (basis[: len(added)].T @ added_target - overlap.T @ removed_target))

    # The four log partition functions, with their quadratic terms taken about the mode so that none is large.
    misfit = (
        np.square(added_target - added @ mode).sum() - np.square(removed_target - removed @ mode).sum() + mode @ mode
    )
    volume = sum(map(log_determinant, (factor, triangle, remainder_factor))) - log_determinant(support.factor)
    log_bayes_factor = -(misfit + volume) / 2

    # Far outside the full prior, the data's part of the posterior is smaller than the posterior's rounding.
    reach = np.column_stack([removed @ spread, removed_target - removed @ mode])
    reach = solve_triangular(support.factor, reach, lower=True, trans="T") * prior.sd[support.free, None]
    rounding = EPSILON * np.square(reach).sum()
    if rounding > max(MOST_ROUNDING, 1e-6 * abs(log_bayes_factor)):  # a huge answer keeps six digits
        raise NumericalError(
            f"reduce: rounding in the posterior leaves the answer uncertain by about {rounding:.1g} nats, as "
            "the reduced prior lies far outside the full one. Fit the full model under a broader prior."
        )
    spread = root @ spread
    return log_bayes_factor, Gaussian.computed(reduced.mean + root @ mode, spread @ spread.T, None)
