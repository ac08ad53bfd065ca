"""The values that a Gaussian prior allows: a plane, when its covariance is singular."""

import numpy as np
from scipy.linalg import solve_triangular

from pcsim.bmr.checks import label
from pcsim.bmr.gaussian import Gaussian
from pcsim.bmr.matrices import cholesky, square_root
from pcsim.errors import InputError

TOLERANCE = 1e-5  # in prior standard deviations; rounding in a variance is its square root here


class Support:
    """The `free` parameters, which determine the others: θ − mean = basis @ (θ − mean)[free]."""

    def __init__(self, prior: Gaussian) -> None:
        self.prior = prior
        root, self.free = square_root(prior.cov)
        self.factor = root[self.free]
        self.bound = np.setdiff1d(np.arange(len(root)), self.free)
        self.basis = np.eye(len(root))[:, self.free]
        self.basis[self.bound] = solve_triangular(self.factor, root[self.bound].T, lower=True, trans="T").T

    def part(self, cov: np.ndarray) -> np.ndarray:
        return cov[np.ix_(self.free, self.free)]

    def require(self, other: Gaussian, place: str, rounding: float = 0.0) -> None:
        """Refuse a Gaussian with mass where the prior has none.

        Fixed parameters have no scale of their own, so they may stray only by `rounding`.
        """
        prior, bound = self.prior, self.bound
        constraints = -self.basis[bound] @ np.eye(len(self.basis))[self.free]
        constraints[np.arange(len(bound)), bound] = 1
        spread = np.sqrt(np.abs(((constraints @ other.cov) * constraints).sum(1)))
        shift = np.abs(constraints @ (other.mean - prior.mean))
        slack = rounding + TOLERANCE * np.where(prior.sd > 0, np.maximum(prior.sd, other.sd), 0)[bound]
        outside = (spread > slack) | (shift > slack + 1e-12 * np.abs(prior.mean[bound]))
        if outside.any():
            name = label(prior.names or other.names, (int(bound[outside.argmax()]),))
            raise InputError(
                f"{place} moves parameter {name}, which the full prior fixes or ties to others, so the data "
                "say nothing about that. Keep it as the full prior has it, or fit a full model that frees it."
            )

    def posterior_factor(self, posterior: Gaussian, place: str) -> np.ndarray:
        """The Cholesky factor, over the free parameters, of a posterior that came from this prior."""
        self.require(posterior, place, rounding=1e-12 * self.prior.sd.max())
        factor = cholesky(self.part(posterior.cov))
        if factor is None:
            raise InputError(
                f"{place} has a singular covariance where the prior has not, so it has no density. "
                "Give the posterior of the full model, with the prior that it was fitted under."
            )
        return factor
