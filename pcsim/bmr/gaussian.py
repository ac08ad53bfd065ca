"""The Gaussian family, and a Gaussian likelihood in information form."""

from collections.abc import Iterable
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from pcsim.bmr.checks import Names, Parameters, axis_labels, broadcast, checked_names, chosen, real_array, refuse
from pcsim.bmr.distribution import Distribution
from pcsim.bmr.matrices import checked_covariance, is_regular, square_root, symmetrised
from pcsim.errors import InputError


class Gaussian(Distribution):
    """A Gaussian over `size` parameters, or a stack of independent blocks of them.

    `mean` is (size,) or (blocks, size). `cov` is one variance, variances shaped like `mean`, or matrices
    with one more axis. It may be singular: a variance of 0 fixes a parameter at its mean.
    """

    def __init__(self, mean: ArrayLike, cov: ArrayLike, names: Iterable[str] | None = None) -> None:
        labels = [axis_labels(mean, -1), axis_labels(cov, -1), axis_labels(cov, 0)]
        mean, cov = real_array(mean, "Gaussian: mean"), real_array(cov, "Gaussian: cov")
        if mean.ndim == 0:
            mean = np.broadcast_to(mean, cov.shape[-1:] or 1)
        size = mean.shape[-1]
        labels = labels if mean.ndim == 1 else labels[:2]  # the rows of a stack are its blocks
        if mean.ndim > 2 or cov.shape not in ((), mean.shape, (*mean.shape, size)):
            raise InputError(
                f"Gaussian: mean has shape {mean.shape} and cov has shape {cov.shape}. Give a mean of shape "
                "(size,) or (blocks, size), and one variance, variances, or one matrix per block."
            )
        if cov.ndim > mean.ndim and np.count_nonzero(cov) == np.count_nonzero(np.linalg.diagonal(cov)):
            cov = np.linalg.diagonal(cov).copy()
        if cov.ndim > mean.ndim:
            cov.flags.writeable, self.regular = True, True
            for index in np.ndindex(mean.shape[:-1]):
                cov[index], regular = checked_covariance(cov[index], f"Gaussian: cov{list(index) or ''}")
                self.regular &= regular
        else:
            refuse(cov < 0, cov, "Gaussian: cov is not positive semi-definite: variance", "Give 0 or more.")
            cov = np.broadcast_to(cov, mean.shape)
        self._store(mean, cov, checked_names(names, size, "Gaussian", *labels))

    @classmethod
    def computed(cls, mean: np.ndarray, cov: np.ndarray, names: Names) -> "Gaussian":
        """Wrap arrays that are valid by construction, with no copy and no check."""
        gaussian = cls.__new__(cls)
        gaussian._store(mean, cov, names)
        return gaussian

    def _store(self, mean: np.ndarray, cov: np.ndarray, names: Names) -> None:
        mean.flags.writeable = cov.flags.writeable = False
        self.mean, self.names, self.independent = mean, names, cov.ndim == mean.ndim
        self.variance = cov if self.independent else np.linalg.diagonal(cov)
        if not self.independent:
            self.cov = cov

    @cached_property
    def cov(self) -> np.ndarray:
        """The covariance, (size, size) or (blocks, size, size)."""
        cov = self.variance[..., None] * np.eye(self.mean.shape[-1])
        cov.flags.writeable = False
        return cov

    @cached_property
    def regular(self) -> bool:
        """Whether no parameter that varies is a linear function of the others."""
        return self.independent or all(map(is_regular, self.cov.reshape(-1, *self.cov.shape[-2:])))

    def blocks(self, count: int = 1) -> list["Gaussian"]:
        """The blocks of a stack, or `count` times a single Gaussian."""
        if self.mean.ndim == 1:
            return [self] * count
        spread = self.variance if self.independent else self.cov
        return [Gaussian.computed(mean, cov, self.names) for mean, cov in zip(self.mean, spread)]

    @classmethod
    def stacked(cls, blocks: list["Gaussian"], shape: tuple[int, ...], names: Names) -> "Gaussian":
        """The inverse of `blocks`, for a mean of `shape`."""
        independent = all(block.independent for block in blocks)
        cov = np.array([block.variance if independent else block.cov for block in blocks])
        mean = np.array([block.mean for block in blocks])
        return cls.computed(mean.reshape(shape), cov.reshape(shape + cov.shape[2:]), names)

    def without(self, parameters: Parameters, value: ArrayLike = 0.0) -> "Gaussian":
        """This Gaussian given that `parameters` (names, indices or a mask) equal `value`: a reduced prior.

        `value` is one number, or one per parameter of the Gaussian.
        """
        shape = self.mean.shape
        off = chosen(parameters, shape, self.names, "without")
        value = broadcast(real_array(value, "without: value"), shape, "without: value")
        if self.independent:
            return self.computed(np.where(off, value, self.mean), np.where(off, 0, self.variance), self.names)
        blocks = map(_conditioned, self.blocks(), np.atleast_2d(off), np.atleast_2d(value))
        return self.stacked(list(blocks), shape, self.names)


class Likelihood:
    """ln p(data | θ) = information · θ − ½ θᵀ precision θ + constant, without the prior.

    `information` is (size,) or (blocks, size); `precision` has one more axis and may be singular. For a
    regression they are Xᵀy / σ² and XᵀX / σ². For a log likelihood with gradient g and curvature Λ at θ₀,
    they are g + Λθ₀ and Λ.
    """

    def __init__(self, precision: ArrayLike, information: ArrayLike) -> None:
        self.information = real_array(information, "Likelihood: information")
        self.precision = real_array(precision, "Likelihood: precision")
        shape = self.information.shape
        if len(shape) not in (1, 2) or self.precision.shape != (*shape, shape[-1]):
            raise InputError(
                f"Likelihood: precision has shape {self.precision.shape} and information has shape {shape}. "
                "Give (size, size) and (size,), or (blocks, size, size) and (blocks, size)."
            )
        self.precision.flags.writeable = True
        for index in np.ndindex(shape[:-1]):
            place = f"Likelihood: precision{list(index) or ''}"
            self.precision[index] = symmetrised(self.precision[index], place)
        self.precision.flags.writeable = False


def _conditioned(gaussian: Gaussian, off: np.ndarray, value: np.ndarray) -> Gaussian:
    """Conditioning on a square root, which keeps the covariance positive semi-definite."""
    root = square_root(gaussian.cov)[0]
    given = np.flatnonzero(off)
    given = given[square_root(gaussian.cov[np.ix_(given, given)])[1]] if len(given) else given
    basis, triangle = np.linalg.qr(root[given].T, mode="complete")
    step = np.linalg.solve(triangle[: len(given)].T, (value - gaussian.mean)[given])
    mean = gaussian.mean + root @ basis[:, : len(given)] @ step
    root = root @ basis[:, len(given) :]
    root[off | (np.linalg.norm(root, axis=1) < 1e-12 * gaussian.sd)] = 0  # so little is left only by rounding
    return Gaussian.computed(np.where(off, value, mean), root @ root.T, gaussian.names)
