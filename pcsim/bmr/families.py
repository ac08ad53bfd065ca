"""The families other than the Gaussian. Each supplies natural parameters and a log partition function."""

from collections.abc import Iterable
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import gammaln, logsumexp, softmax

from pcsim.bmr.checks import Names, axis_labels, checked_names, real_array, refuse
from pcsim.bmr.distribution import Distribution
from pcsim.errors import InputError


def log_gamma_change(start: np.ndarray, end: np.ndarray, step: np.ndarray) -> np.ndarray:
    """ln Γ(end) − ln Γ(start), where end = start + step, accurate for large counts. Zeros add nothing."""
    large = np.minimum(start, end) > 1000  # where the terms of Stirling's series that are left out are below 1e-18
    before, after, step = np.where(large, start, 1), np.where(large, end, 1), np.where(large, step, 0)
    stirling = (before - 0.5) * np.log1p(step / before) + step * (np.log(after) - 1)
    stirling += (1 / after - 1 / before) / 12 - (after**-3.0 - before**-3.0) / 360
    return np.where(large, stirling, gammaln(np.where(end > 0, end, 1)) - gammaln(np.where(start > 0, start, 1)))


class ExponentialFamily(Distribution):
    """Distributions whose natural parameters, up to a constant, lie along `natural`'s last axis."""

    natural: np.ndarray
    impossible: float = 0.0  # the natural parameter of an outcome that cannot occur

    def with_natural(self, natural: np.ndarray, names: Names) -> Self:
        """A member of this family. By default each natural parameter is an argument, and there are no names."""
        return type(self)(*np.moveaxis(natural, -1, 0))

    def log_partition_change(self, start: np.ndarray, end: np.ndarray, step: np.ndarray) -> np.ndarray:
        """A(end) − A(start) for each distribution. `step` is end − start, free of their rounding."""
        raise NotImplementedError


class _Counts(ExponentialFamily):
    def _store(self, counts: np.ndarray, place: str) -> np.ndarray:
        refuse(counts < 0, counts, place, "Give counts of 0 or more.")
        total = counts.sum(-1)
        refuse(total == 0, total, f"{place}: the sum", "Give each distribution a positive count.")
        self.natural = counts
        mean = counts / total[..., None]
        self.variance = mean * (1 - mean) / (total[..., None] + 1)
        return mean

    def log_partition_change(self, start: np.ndarray, end: np.ndarray, step: np.ndarray) -> np.ndarray:
        entries = log_gamma_change(start, end, step).sum(-1)
        return entries - log_gamma_change(start.sum(-1), end.sum(-1), step.sum(-1))


class Dirichlet(_Counts):
    """Dirichlet distributions along the last axis of `counts`. A count of 0 rules its outcome out."""

    def __init__(self, counts: ArrayLike, names: Iterable[str] | None = None) -> None:
        self.counts = np.atleast_1d(real_array(counts, "Dirichlet: counts"))
        self.mean = self._store(self.counts, "Dirichlet: counts")
        self.names = checked_names(names, self.counts.shape[-1], "Dirichlet", axis_labels(counts, -1))

    def with_natural(self, natural: np.ndarray, names: Names) -> Self:
        return type(self)(natural, names)


class Beta(_Counts):
    """Beta distributions with mean a / (a + b), entry by entry. A count of 0 fixes the value at 0 or 1."""

    def __init__(self, a: ArrayLike, b: ArrayLike) -> None:
        counts = _pair("Beta", a=a, b=b)
        self.a, self.b = np.moveaxis(counts, -1, 0)
        self.mean = self._store(counts, "Beta: (a, b)")[..., 0]
        self.variance = self.variance[..., 0]


class Gamma(ExponentialFamily):
    """Gamma distributions with mean shape / rate, entry by entry."""

    def __init__(self, shape: ArrayLike, rate: ArrayLike) -> None:
        self.natural = _pair("Gamma", shape=shape, rate=rate)
        self.shape, self.rate = np.moveaxis(self.natural, -1, 0)
        for name, value in (("shape", self.shape), ("rate", self.rate)):
            refuse(value <= 0, value, f"Gamma: {name}", "Give a positive number.")
        self.mean = self.shape / self.rate
        self.variance = self.mean / self.rate

    def log_partition_change(self, start: np.ndarray, end: np.ndarray, step: np.ndarray) -> np.ndarray:
        growth = step[..., 1] / start[..., 1]
        log_ratio = np.where(growth > -0.5, np.log1p(np.maximum(growth, -0.5)), np.log(end[..., 1] / start[..., 1]))
        shapes = log_gamma_change(start[..., 0], end[..., 0], step[..., 0])
        return shapes - step[..., 0] * np.log(end[..., 1]) - start[..., 0] * log_ratio


class Multinomial(ExponentialFamily):
    """Beliefs about the counts of `n` draws, with probabilities along the last axis of `p`."""

    impossible = -np.inf

    def __init__(self, n: int, p: ArrayLike, names: Iterable[str] | None = None) -> None:
        place = self.title()
        draws = real_array(n, f"{place}: n")
        if draws.ndim or draws < 1 or draws % 1:
            raise InputError(f"{place}: n is {n}. Give one whole number of draws, 1 or more.")
        self.n, self.p = int(draws), np.atleast_1d(real_array(p, f"{place}: p"))
        refuse(self.p < 0, self.p, f"{place}: p", "Give probabilities of 0 or more.")
        total = self.p.sum(-1)
        # The tolerance admits single-precision input.
        refuse(np.abs(total - 1) > 1e-6, total, f"{place}: the sum of p", "Make the last axis sum to 1.")
        self.names = checked_names(names, self.p.shape[-1], place, axis_labels(p, -1))
        self.mean, self.variance = self.n * self.p, self.n * self.p * np.maximum(1 - self.p, 0)
        with np.errstate(divide="ignore"):
            self.natural = np.log(self.p)

    def log_partition_change(self, start: np.ndarray, end: np.ndarray, step: np.ndarray) -> np.ndarray:
        return self.n * (logsumexp(end, axis=-1) - logsumexp(start, axis=-1))

    def with_natural(self, natural: np.ndarray, names: Names) -> Self:
        return type(self)(self.n, softmax(natural, axis=-1), names)


class Categorical(Multinomial):
    """Beliefs about one outcome, with probabilities along the last axis of `p`."""

    def __init__(self, p: ArrayLike, names: Iterable[str] | None = None) -> None:
        super().__init__(1, p, names)

    def with_natural(self, natural: np.ndarray, names: Names) -> Self:
        return type(self)(softmax(natural, axis=-1), names)


def _pair(family: str, **given: ArrayLike) -> np.ndarray:
    arrays = [real_array(value, f"{family}: {name}") for name, value in given.items()]
    try:
        pair = np.stack(np.broadcast_arrays(*arrays), axis=-1)
    except ValueError:
        raise InputError(
            f"{family}: {' and '.join(given)} have shapes {arrays[0].shape} and {arrays[1].shape}. Give them one shape."
        ) from None
    pair.flags.writeable = False
    return pair
