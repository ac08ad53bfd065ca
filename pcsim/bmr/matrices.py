"""Checks and factors of covariances. Tolerances apply to correlations, so units do not matter."""

import numpy as np
from scipy.linalg import lapack

from pcsim.errors import InputError

EPSILON = float(np.finfo(float).eps)
ASYMMETRY = 1e-6  # an inverse computed at condition number 1e10 is about this asymmetric
INDEFINITENESS = 1e-9  # a negative eigenvalue of this size is taken for rounding


def _rank_tolerance(size: int) -> float:
    """The share of a variance that rounding leaves when other parameters explain all of it."""
    return 32 * size * EPSILON


def cholesky(matrix: np.ndarray) -> np.ndarray | None:
    """The lower factor of a symmetric matrix, or None unless it is positive definite."""
    factor, failed = lapack.dpotrf(matrix.T, lower=True)
    return None if failed else factor


def log_determinant(factor: np.ndarray) -> float:
    """The log determinant of F Fᵀ, for a triangular F."""
    return 2 * float(np.log(np.abs(factor.diagonal())).sum())


def is_regular(cov: np.ndarray) -> bool:
    """Whether the parameters that vary at all have a positive definite covariance."""
    varies = cov.diagonal() > 0
    if not varies.all():
        cov = cov[np.ix_(varies, varies)]
    factor = cholesky(cov)
    return factor is not None and bool((factor.diagonal() ** 2 > _rank_tolerance(len(cov)) * cov.diagonal()).all())


def symmetrised(matrix: np.ndarray, place: str) -> np.ndarray:
    """The symmetric part of a matrix whose asymmetry is only rounding."""
    symmetric = matrix + matrix.T
    symmetric *= 0.5
    scale = np.sqrt(ASYMMETRY * np.abs(matrix.diagonal()))
    excess = np.abs(symmetric - matrix) > scale[:, None] * scale
    if excess.any():
        row, column = np.argwhere(excess)[0]
        raise InputError(
            f"{place} is not symmetric: entry [{row}, {column}] is {matrix[row, column]:g} but "
            f"[{column}, {row}] is {matrix[column, row]:g}. Give a symmetric matrix."
        )
    return symmetric


def checked_covariance(matrix: np.ndarray, place: str) -> tuple[np.ndarray, bool]:
    """The matrix, symmetric and positive semi-definite, and whether it `is_regular`."""
    problem = f"{place} is not positive semi-definite"
    fixed = matrix.diagonal() <= 0
    if fixed.any():
        # Conditioning by hand leaves rounding errors in the row of the parameter that it fixes.
        largest = np.maximum(np.abs(matrix).max(0), np.abs(matrix).max(1))
        bad = fixed & (largest > 8 * EPSILON * matrix.diagonal().max())
        if bad.any():
            index = bad.argmax()
            raise InputError(
                f"{problem}: parameter {index} has variance {matrix[index, index]:g}. "
                "Give it a positive variance, or a row and column of zeros."
            )
        matrix = np.where(fixed[:, None] | fixed, 0.0, matrix)
    cov = symmetrised(matrix, place)
    regular = is_regular(cov)
    if not regular:
        least = np.linalg.eigvalsh(_correlation(cov)[0])[0]
        if least < -INDEFINITENESS:
            raise InputError(
                f"{problem}: its correlation matrix has the eigenvalue {least:.3g}. Give a valid covariance."
            )
    return cov, regular


def _correlation(cov: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    sd = np.sqrt(cov.diagonal())
    scale = np.where(sd > 0, sd, 1)
    return cov / scale / scale[:, None], sd


def square_root(cov: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A root (size, rank) with `root @ root.T == cov`, and the `rank` parameters that determine the rest.

    The root's rows for those parameters, in the order given, form a lower triangle.
    """
    correlation, sd = _correlation(cov)
    factor, order, rank, _ = lapack.dpstrf(correlation, tol=_rank_tolerance(len(cov)), lower=True)
    root = np.empty((len(cov), rank))
    root[order - 1] = np.tril(factor)[:, :rank]
    return sd[:, None] * root, order[:rank] - 1
