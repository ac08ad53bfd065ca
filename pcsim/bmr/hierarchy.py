"""The evidence for a group model, as a sum of its subjects' reductions.

Subject i, fitted under N(0, R), has posterior N(μ, Σ). Under N(m, S) its log Bayes factor is

    ½ μᵀ(R⁻¹S − I)w − ½ ln|G| + ½ ln|R| + wᵀm − ½ mᵀWm,

with E = I − ΣR⁻¹, G = Σ + ES, w = G⁻¹μ and W = G⁻¹E. Neither Σ nor S is inverted, so both may be tiny.
This is Gaussian in m, and so the group effects that set m are integrated out exactly.
"""

from functools import cached_property

import numpy as np
from scipy.linalg import cho_solve, solve_triangular

from pcsim.bmr.gaussian import Gaussian
from pcsim.bmr.matrices import cholesky, log_determinant, square_root
from pcsim.bmr.support import Support
from pcsim.errors import InputError


def times(matrices: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    return (matrices @ vectors[..., None])[..., 0]


class Hierarchy:
    """Subjects and group effects, over the parameters that the prior leaves free, in units of its s.d.

    There is one prior for each subject, or one for all.
    """

    def __init__(
        self,
        posteriors: list[Gaussian],
        priors: list[Gaussian],
        support: Support,
        design: np.ndarray,
        effects_prior: Gaussian,
    ) -> None:
        self.support, self.design, self.effects_prior = support, design, effects_prior
        self.unit = support.prior.sd[support.free]
        self.basis = support.basis * self.unit  # back to all the parameters, in their own units
        self.prior_means = np.array([prior.mean for prior in priors])
        self.mean = self.vectors(np.array([each.mean for each in posteriors]) - self.prior_means)
        self.cov = np.array([self.matrix(each.cov) for each in posteriors])
        self.identity = np.eye(len(self.unit))

        for index, posterior in enumerate(posteriors):
            support.posterior_factor(posterior, f"peb: the posterior of subject {index}")
        prior_covs, precisions, self.prior_volume = np.array([self.matrix(each.cov) for each in priors]), [], 0.0
        for index, factor in enumerate(map(cholesky, prior_covs)):
            if factor is None:
                raise InputError(
                    f"peb: the prior of subject {index} fixes a parameter that another's leaves free. "
                    "Fit every subject with the same free parameters."
                )
            precisions.append(cho_solve((factor, True), self.identity))
            self.prior_volume += log_determinant(factor) * len(posteriors) / len(priors)
        precision = np.broadcast_to(precisions, self.cov.shape)
        # Only a posterior that is somewhere broader than its prior, beyond rounding, can become improper.
        self.broadened = {
            index: np.linalg.inv(self.cov[index]) - precision[index]
            for index, room in enumerate((1 + 1e-9) * prior_covs - self.cov)
            if cholesky(room) is None
        }
        self.explained, self.pull = self.identity - self.cov @ precision, times(precision, self.mean)
        self.effects_root = square_root(effects_prior.cov)[0]
        self.free_root = self.effect_rows(self.effects_root).reshape(design.shape[1] * len(self.unit), -1)

    def vectors(self, values: np.ndarray) -> np.ndarray:
        return values[..., self.support.free] / self.unit

    def matrix(self, cov: np.ndarray) -> np.ndarray:
        return self.support.part(cov) / self.unit / self.unit[:, None]

    def effect_rows(self, root: np.ndarray) -> np.ndarray:
        """A root of the effects' covariance as (covariates, free parameters, rank)."""
        rows = root.reshape(self.design.shape[1], self.prior_means.shape[1], root.shape[1])
        return rows[:, self.support.free] / self.unit[:, None]

    def predicted(self, effects: np.ndarray) -> np.ndarray:
        """Each subject's group-level mean less its own prior mean, (subjects, free parameters)."""
        return self.vectors(self.design @ effects.reshape(self.design.shape[1], -1) - self.prior_means)

    def predicted_cov(self, root: np.ndarray) -> np.ndarray:
        """The covariance of each subject's group-level mean, from a root of the effects' covariance."""
        rows = self.effect_rows(root)
        cov = np.tensordot(rows, rows, (2, 2))
        return np.tensordot(self.design[:, :, None] * self.design[:, None], cov, ((1, 2), (0, 2)))


class GroupFit:
    """The exact posterior and evidence at one between-subject covariance, in the hierarchy's units."""

    def __init__(self, hierarchy: Hierarchy, between: np.ndarray) -> None:
        self.hierarchy, self.between = hierarchy, between
        self._require_proper_subjects()
        design, root = hierarchy.design, hierarchy.free_root
        mixed = hierarchy.cov + hierarchy.explained @ between
        self.inverse = np.linalg.inv(mixed)
        weight = self.inverse @ hierarchy.explained
        self.weight = (weight + weight.mT) / 2
        self.information = times(self.inverse, hierarchy.mean)

        expected = hierarchy.predicted(hierarchy.effects_prior.mean)
        precision = np.tensordot(design[:, :, None] * design[:, None], self.weight, (0, 0))
        precision = precision.transpose(0, 2, 1, 3).reshape(len(root), len(root))
        identity = np.eye(root.shape[1])
        factor = cholesky(identity + root.T @ precision @ root)
        if factor is None:
            raise InputError(
                "peb: the posterior of the group effects is improper, since the subjects' posteriors are "
                "broader than their priors. Check the order of the arguments, or narrow effects_prior."
            )
        unwhiten = solve_triangular(factor, identity, lower=True).T
        whitened = unwhiten.T @ (root.T @ (design.T @ self._errors(expected)).ravel())
        self.effects_root = hierarchy.effects_root @ unwhiten
        self.effects_mean = hierarchy.effects_prior.mean + self.effects_root @ whitened
        self.log_bayes_factor = 0.5 * float(
            np.vdot(hierarchy.pull @ between - hierarchy.mean, self.information)
            + np.vdot(expected, self.information + self._errors(expected))
            + whitened @ whitened
            + hierarchy.prior_volume
            - np.linalg.slogdet(mixed)[1].sum()
            - log_determinant(factor)
        )

    def _require_proper_subjects(self) -> None:
        root = square_root(self.between)[0]
        for index, precision in self.hierarchy.broadened.items():
            if cholesky(np.eye(root.shape[1]) + root.T @ precision @ root) is None:
                raise InputError(
                    f"peb: the updated posterior of subject {index} is improper: its posterior is broader "
                    "than its prior, and so is the spread between subjects. Narrow between_cov."
                )

    def _errors(self, predicted: np.ndarray) -> np.ndarray:
        """Precision-weighted errors of the group-level means."""
        return self.information - times(self.weight, predicted)

    @cached_property
    def derivatives(self) -> tuple[np.ndarray, np.ndarray]:
        """The log evidence's gradient and Hessian in each parameter's log between-subject s.d.

        The gradient is exact. One trace in the Hessian is taken subject by subject, which is exact when
        the subjects are equally precise.
        """
        hierarchy, between, weight = self.hierarchy, self.between, self.weight
        errors = self._errors(hierarchy.predicted(self.effects_mean))
        marginal = weight - weight @ hierarchy.predicted_cov(self.effects_root) @ weight
        surprise = errors.T @ errors - marginal.sum(0)
        gradient = (between * surprise).sum(1)

        left, right = between @ marginal, between @ weight
        trace = (left.mT * right + left * right.mT + marginal * (right @ between) + (left @ between) * weight).sum(0)
        slopes = between * errors[:, None] + hierarchy.identity * (errors @ between)[:, None]
        weighted = weight @ slopes
        shared = np.tensordot(
            hierarchy.effect_rows(self.effects_root), np.tensordot(hierarchy.design, weighted, (0, 0)), ((0, 1), (0, 1))
        )
        misfit = np.tensordot(slopes, weighted, ((0, 1), (0, 1))) - shared.T @ shared
        hessian = trace / 2 - misfit + np.diag(gradient) + between * surprise
        return gradient, (hessian + hessian.T) / 2

    def subjects(self, effects: Gaussian) -> list[Gaussian]:
        """Each subject's posterior, given this belief about the group effects."""
        hierarchy, between = self.hierarchy, self.between
        predicted = hierarchy.predicted(effects.mean)
        mean = predicted + self._errors(predicted) @ between
        follows = hierarchy.identity - between @ self.weight
        cov = between @ self.inverse @ hierarchy.cov
        cov += follows @ hierarchy.predicted_cov(square_root(effects.cov)[0]) @ follows.mT
        cov = hierarchy.basis @ cov @ hierarchy.basis.T
        return [
            Gaussian.computed(centre, (spread + spread.T) / 2, hierarchy.support.prior.names)
            for centre, spread in zip(hierarchy.prior_means + mean @ hierarchy.basis.T, cov)
        ]
