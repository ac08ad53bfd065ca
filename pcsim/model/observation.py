"""How a sample is distributed about what the outputs' equations predict.

A `sample` and what is `predicted` are (row, channel). A sample's missing channels are NaN, and are integrated out.
"""

import math
from functools import cached_property

import numpy as np

from pcsim._kernels import narrow
from pcsim.support.rows import distinct_rows

_KEPT_BYTES = 50_000_000  # of whiteners, since every row may miss other channels


class Observation:
    """`sample = predicted + root @ standard normals`, where `root` is square and lower triangular."""

    def __init__(self, root: np.ndarray) -> None:
        self.root, self.channels = root, len(root)
        self._whiteners: dict[bytes, np.ndarray] = {}

    def log_density(self, sample: np.ndarray, predicted: np.ndarray) -> np.ndarray:
        """(row,), in nats."""
        seen = ~np.isnan(sample)
        return -0.5 * (self.whiten(sample - predicted, seen) ** 2).sum(1) - self.normaliser(seen)

    def score(self, sample: np.ndarray, predicted: np.ndarray) -> np.ndarray:
        """(row, channel), the log density's slope in the prediction."""
        seen = ~np.isnan(sample)
        return self.whiten(self.whiten(sample - predicted, seen), seen, transposed=True)

    def curvature(self, sample: np.ndarray, predicted: np.ndarray, slopes: np.ndarray) -> np.ndarray:
        """(row, any, any), minus its Hessian in whatever moves the prediction by `slopes` (row, channel, any)."""
        whitened = self.whiten(slopes.swapaxes(1, 2), ~np.isnan(sample))
        return whitened @ whitened.swapaxes(1, 2)

    def draw(self, predicted: np.ndarray, random: np.random.Generator) -> np.ndarray:
        """A sample for each row."""
        return predicted + random.standard_normal(predicted.shape) @ self.root.T

    @cached_property
    def covariance(self) -> np.ndarray:
        return self.root @ self.root.T

    @cached_property
    def correlated(self) -> bool:
        return bool(np.tril(self.root, -1).any())

    def whitener(self, seen: np.ndarray) -> np.ndarray:
        """(channel, channel), the inverse root of the noise on the `seen` channels, and 0 at the others."""
        if (matrix := self._whiteners.get(seen.tobytes())) is None:
            matrix = np.zeros(self.root.shape)
            matrix[np.ix_(seen, seen)] = np.linalg.inv(narrow(self.root[seen]))
            if len(self._whiteners) * matrix.nbytes < _KEPT_BYTES:
                self._whiteners[seen.tobytes()] = matrix
        return matrix

    def whiten(self, errors: np.ndarray, seen: np.ndarray, transposed: bool = False) -> np.ndarray:
        """`errors` (row, ..., channel), times each row's `whitener`. `seen` is (row, channel)."""
        errors = np.where(np.expand_dims(seen, tuple(range(1, errors.ndim - 1))), errors, 0.0)
        if not self.correlated:
            return np.divide(errors, self.root.diagonal(), out=errors)
        first, kind = distinct_rows(seen)
        for k, matrix in enumerate(map(self.whitener, seen[first])):
            errors[kind == k] = errors[kind == k] @ (matrix if transposed else matrix.T)
        return errors

    def normaliser(self, seen: np.ndarray) -> np.ndarray:
        """(row,), the surprise of a sample with no error, in nats."""
        if not self.correlated:
            return seen @ np.log(math.sqrt(2 * math.pi) * self.root.diagonal())
        first, kind = distinct_rows(seen)
        scales = (self.whitener(present).diagonal()[present] for present in seen[first])
        return np.array([np.log(math.sqrt(2 * math.pi) / scale).sum() for scale in scales])[kind]
