"""Slopes carried backwards through the discretisation, and through the stationary start."""

import math

import numpy as np
from scipy.sparse import csr_array

_TERMS = 12  # of the series; a step's drift has norm 1 at most, so the next term is 1 / 12!, or 2e-9
_SPARSE_ROWS = 150  # with fewer chains all stays dense; a 32-node network's gradient takes a quarter less time sparse


class Split:
    """A matrix whose first `rows` are sparse, as the noise chains' are, and whose others are dense."""

    def __init__(self, matrix: np.ndarray, rows: int) -> None:
        self.rows = rows if rows > _SPARSE_ROWS else 0
        self.dense = matrix[self.rows :]
        if self.rows:
            self.sparse = csr_array(matrix[:rows])
            self.transposed = self.sparse.T.tocsr()

    def times(self, other: np.ndarray) -> np.ndarray:
        dense = self.dense @ other
        return np.concatenate([self.sparse @ other, dense]) if self.rows else dense

    def transposed_times(self, other: np.ndarray) -> np.ndarray:
        out = self.dense.T @ other[self.rows :]
        if self.rows:
            out += self.transposed @ other[: self.rows]
        return out


def through_step(
    drift: np.ndarray, power: np.ndarray, chains: int, duration: float, on_matrix: np.ndarray, on_noise: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Slopes in the drift and in the white noise's covariance `power`, from those in one step's matrix and
    noise covariance. The step is a short series, doubled. The drift's first `chains` rows are sparse.
    """
    doublings = max(0, math.ceil(math.log2(max(np.abs(drift).sum(1).max() * duration, 1e-300))))
    step = duration / 2**doublings
    scaled = Split(drift * step, chains)

    def both_sides(half: np.ndarray) -> np.ndarray:
        return half + half.T

    noises = np.empty((_TERMS, *drift.shape))
    matrix, noises[0] = np.eye(len(drift)), power * step
    for k in range(1, _TERMS):
        matrix = scaled.times(matrix) / (_TERMS - k)
        matrix.flat[:: len(drift) + 1] += 1
        noises[k] = both_sides(scaled.times(noises[k - 1]))
    inverse = 1 / np.cumprod(np.arange(1.0, 2 * _TERMS + 1))  # of 1!, 2!, ...
    levels = [(matrix, np.tensordot(inverse[:_TERMS], noises, 1))]
    while len(levels) < doublings:
        matrix, noise = levels[-1]
        split = Split(matrix, chains)
        levels.append((split.times(matrix), noise + split.times(split.times(noise).T)))
    for matrix, noise in reversed(levels[:doublings]):
        split = Split(matrix, chains)
        carried = split.transposed_times(on_noise).T
        on_matrix = split.times(on_matrix.T).T + split.transposed_times(on_matrix) + 2 * carried @ noise
        on_noise = on_noise + split.transposed_times(carried)

    on_drift, on_power = np.zeros((2, *drift.shape))
    mixed, right, weighed = on_matrix, on_matrix.T, np.empty((_TERMS, *drift.shape))
    for k in range(_TERMS):
        on_drift += inverse[k] * mixed
        on_power += inverse[k] * on_noise
        weighed[k] = on_noise
        right = scaled.times(right)
        mixed = scaled.transposed_times(mixed) + right.T
        on_noise = both_sides(scaled.transposed_times(on_noise))
    # The noise's slope integrates a product of two series, by Gauss-Legendre quadrature.
    orders = np.arange(_TERMS)
    for node, weight in zip(*np.polynomial.legendre.leggauss(4)):
        early = (node + 1) / 2
        later = np.tensordot((1 - early) ** orders * inverse[:_TERMS] * (orders + 1), weighed, 1)
        on_drift += weight * later @ np.tensordot(early ** (orders + 1) * inverse[:_TERMS], noises, 1)
    return on_drift * step, on_power * step


def through_stationary(matrix: np.ndarray, chains: int, on_covariance: np.ndarray) -> np.ndarray:
    """The slope in a stable step's noise covariance, from that in its long-run covariance."""
    while np.abs(matrix).max() > 1e-6:
        split = Split(matrix, chains)
        on_covariance = on_covariance + split.transposed_times(split.transposed_times(on_covariance).T)
        matrix = split.times(matrix)
    return on_covariance
