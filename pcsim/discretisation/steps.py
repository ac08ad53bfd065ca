"""A linear model over a block of samples, as the filters and the worlds take it."""

from typing import NamedTuple

import numpy as np

_BLOCK_BYTES = 100_000_000  # bounds the memory of a long record


class Steps(NamedTuple):
    """Linear-Gaussian steps. Sample k uses the matrices of `kind[k]`, with standard normal w and z:

    state = transition @ state + offset[k] + noise @ w
    target[k] = slope @ state + sensor @ z      (NaN is missing)
    reported = report @ state + baseline[k]
    """

    kind: np.ndarray
    transition: np.ndarray
    noise: np.ndarray
    slope: np.ndarray
    report: np.ndarray
    sensor: np.ndarray
    offset: np.ndarray
    target: np.ndarray
    baseline: np.ndarray


def block_length(size: int, channels: int) -> int:
    """How many samples of a system of this size are handled at once."""
    return max(8, min(50_000, _BLOCK_BYTES // (40 * (size + channels) ** 2)))
