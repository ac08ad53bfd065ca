"""Small operations on rows of probabilities, in which zeros stay zero."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pcsim.errors import InputError
from pcsim.support import limits

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]

TINY = float(np.finfo(float).tiny)
MOST_NUMBERS = limits.RECORDING_BYTES // 8  # in one array


class Parts(NamedTuple):
    """One array for each part of a model: probabilities, counts, concentrations or a mask."""

    initial: NDArray[Any]  # (state,); the paper's D
    transition: NDArray[Any]  # (state, next state); the paper's B
    emission: NDArray[Any]  # (state, symbol); the paper's A


def log(probabilities: Floats) -> Floats:
    """The logarithm, with -inf at zero and no warning."""
    with np.errstate(divide="ignore"):
        return np.log(probabilities)


def check_size(numbers: int, what: str, remedy: str, limit: int = MOST_NUMBERS) -> None:
    if numbers > limit:
        raise InputError(f"{what} would take {numbers:,} numbers, and the limit is {limit:,}. {remedy}")


def check_positive(name: str, value: object) -> None:
    if not isinstance(value, int | float | np.number) or not 0 < float(value) < np.inf:
        raise InputError(f"{name} is {value!r}. Give a finite number above 0.")
