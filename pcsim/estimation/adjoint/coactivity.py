"""Fisher information from the co-activity of an adjoint pass's errors and activities.

Each entry's score is a sum over time of a few products, an error times an activity. The covariance of two
such sums follows from the cross-spectra of the four signals, which are averaged within bands of frequency.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pcsim.support.compiling import compiled


class Products(NamedTuple):
    """The score of `entry` holds `scale` times the product of the signals `error` and `activity`."""

    entry: np.ndarray
    error: np.ndarray
    activity: np.ndarray
    scale: np.ndarray


@dataclass(frozen=True, eq=False)
class Spectrum:
    """Signals' Fourier coefficients (frequency, signal), each standing for `count` (frequency,) samples.

    `frequency` is in cycles per sample, and `values` have the signals' variance.
    """

    frequency: np.ndarray
    values: np.ndarray
    count: np.ndarray


def information(spectra: Sequence[Spectrum], products: Products, blocks: list[np.ndarray]) -> list[np.ndarray]:
    """The covariance of the scores within each block of entries."""
    order = np.argsort(products.entry, kind="stable")
    entries = products.entry[order]
    chosen = []
    for block in blocks:
        first, last = np.searchsorted(entries, block), np.searchsorted(entries, block, "right")
        place = np.repeat(np.arange(len(block)), last - first)
        chosen.append((place, order[np.arange(len(place)) + (last - np.cumsum(last - first))[place]]))
    terms = np.concatenate([terms for _, terms in chosen])
    used = np.union1d(products.error[terms], products.activity[terms])
    parts = [
        (place, *(np.searchsorted(used, side[terms]) for side in products[1:3]), products.scale[terms])
        for place, terms in chosen
    ]

    frequency, count = (np.concatenate([getattr(s, field) for s in spectra]) for field in ("frequency", "count"))
    values = np.concatenate([s.values[:, used] for s in spectra]) * np.sqrt(count)[:, None]
    # More bands follow the spectra better, but each averages fewer frequencies and costs a product.
    bands = min(24, math.ceil(math.sqrt(len(frequency) / 2)), max(len(s.frequency) for s in spectra))
    band = np.minimum((bands * (2 * frequency) ** (1 / 1.3)).astype(int), bands - 1)
    matrices = [np.zeros((len(block), len(block))) for block in blocks]
    cross = np.empty((len(used), len(used)), complex)
    for number in np.unique(band):
        rows = values[band == number] / count[band == number].sum() ** 0.25
        np.matmul(rows.T, rows.conj(), out=cross)
        for matrix, part in zip(matrices, parts):
            _add_band(matrix, cross, *part)
    return [matrix + matrix.T for matrix in matrices]


@compiled(fastmath=True)
def _add_band(
    half: np.ndarray, cross: np.ndarray, place: np.ndarray, error: np.ndarray, activity: np.ndarray, scale: np.ndarray
) -> None:
    for p in range(len(place)):
        with_error, with_activity, row = cross[error[p]], cross[activity[p]], half[place[p]]
        for q in range(p + 1):
            both = with_error[error[q]] * with_activity[activity[q]].conjugate()
            both += with_error[activity[q]] * with_activity[error[q]].conjugate()
            row[place[q]] += scale[p] * scale[q] * both.real * (0.5 if p == q else 1.0)
