"""Splitting pieces where they matter and an equation bends across them; and what a sample makes of a piece."""

import math
from typing import NamedTuple

import numpy as np

from pcsim._kernels import add_scaled, dot
from pcsim.gaussian.mixture.components import TIE
from pcsim.gaussian.mixture.regression import Curve, Pieces, cholesky, regress
from pcsim.support.compiling import compiled

# Three children, this much narrower, keep the mean and the variance. Wider ones keep more tail, but need more splits.
_NARROWER = 0.6
_APART = math.sqrt(3 - 3 * _NARROWER**2)


class Corrections(NamedTuple):
    """By piece, in its own axes, the belief given a sample.

    Attributes:
        shift, precision: (piece, axis), its mean; and (piece, axis, axis), an upper triangular root of its precision.
        errors: (piece, channel), standardised, each given the channels before it.
        surprise: (piece, channel), of each, less that of a sample that is just as the sensor would have it.
        lower, row: scratch.
    """

    shift: np.ndarray
    precision: np.ndarray
    errors: np.ndarray
    surprise: np.ndarray
    lower: np.ndarray
    row: np.ndarray


@compiled()
def new_corrections(pieces: Pieces, channels: int) -> Corrections:
    room, axes = pieces.centre.shape
    errors = np.zeros((room, channels))
    scratch = np.zeros((channels, channels)), np.zeros((channels + 1, axes + 1))
    return Corrections(np.zeros((room, axes)), np.zeros((room, axes, axes)), errors, errors.copy(), *scratch)


@compiled(error_model="numpy", _nrt=False)
def correct(pieces: Pieces, k: int, out: Corrections) -> float:
    """Condition a piece on its line's being 0, by Givens' rotations, which keep precise senses exact.

    Returns the sample's surprise.
    """
    axes, channels = pieces.width[pieces.parent[k]], out.errors.shape[1]
    shift, upper, row, total = out.shift[k], out.precision[k], out.row[channels, : axes + 1], 0.0
    cholesky(pieces.scatter[k, :channels], 1.0, out.lower)
    for i in range(axes):
        shift[i] = 0.0
        for j in range(axes):
            upper[i, j] = i == j
    for c in range(channels):
        for j in range(axes + 1):
            value = pieces.slope[k, j, c] if j < axes else -pieces.mean[k, c]
            for earlier in range(c):
                value -= out.lower[c, earlier] * out.row[earlier, j]
            row[j] = out.row[c, j] = value / out.lower[c, c]
        spread = out.lower[c, c]
        for i in range(axes):
            length = math.sqrt(upper[i, i] ** 2 + row[i] ** 2)
            cosine, sine = upper[i, i] / length, row[i] / length
            for j in range(i, axes):
                upper[i, j], row[j] = cosine * upper[i, j] + sine * row[j], cosine * row[j] - sine * upper[i, j]
            shift[i], row[axes] = cosine * shift[i] + sine * row[axes], cosine * row[axes] - sine * shift[i]
            spread /= cosine
        out.errors[k, c], out.surprise[k, c] = row[axes], row[axes] ** 2 / 2 + math.log(spread)
        total += out.surprise[k, c]
    for i in range(axes - 1, -1, -1):
        shift[i] = (shift[i] - dot(upper[i, i + 1 : axes], shift[i + 1 :])) / upper[i, i]
    return total


@compiled(error_model="numpy", _nrt=False)
def log_total(logs: np.ndarray) -> float:
    top, total = -np.inf, 0.0
    for value in logs:
        top = value if value > top else top
    for value in logs:
        total += math.exp(value - top) if value > top - 40 else 0.0
    return top + math.log(total)


@compiled(error_model="numpy")
def split(curve: Curve, pieces: Pieces, corrections: Corrections, most: int, tolerance: float) -> np.ndarray:
    """Fit the parents, then split the neediest piece while √weight × ln(1 + bend) is over the `tolerance`.

    Returns the log weights of all the pieces, at most `most`. These include the likelihood of any sample.
    """
    count, logs, needs = len(pieces.width), np.empty(len(pieces.bend)), np.empty(len(pieces.bend))
    which, along, done = np.empty(3, np.int64), np.empty(pieces.centre.shape[1]), 0
    while True:
        fresh = which
        if done < len(pieces.width):
            which[0], fresh, done = done, which[:1], done + 1
        else:
            k = 0
            for other in range(count):
                k = other if needs[other] > needs[k] + (TIE - 1) else k
            if count + 2 > most or not needs[k] - log_total(logs[:count]) / 2 > math.log(tolerance):
                return logs[:count]
            which[0], which[1], which[2], count = count, count + 1, k, count + 2
            _divide(pieces, which, along)
        regress(curve, pieces, fresh)
        for n in range(len(fresh)):
            k = fresh[n]
            logs[k] = pieces.log_weight[k] - (correct(pieces, k, corrections) if len(curve.sample) else 0.0)
            logs[k] = logs[k] if logs[k] > -np.inf else -np.inf
            needs[k] = logs[k] / 2 + math.log(math.log1p(pieces.bend[k]))


@compiled(error_model="numpy", _nrt=False)
def _divide(pieces: Pieces, children: np.ndarray, along: np.ndarray) -> None:
    """The last of the children is the piece itself, and stays in the middle."""
    k = children[2]
    axes = pieces.width[pieces.parent[k]]
    for i in range(len(along)):
        along[i] = 0.0
    for j in range(axes):
        add_scaled(along, pieces.way[k, j], pieces.axes[k, j])
    for j in range(axes):
        add_scaled(pieces.axes[k, j], (_NARROWER - 1) * pieces.way[k, j], along)
    for n, child in enumerate(children):
        pieces.parent[child] = pieces.parent[k]
        pieces.log_weight[child] = pieces.log_weight[k] + math.log(1 / 6 if n < 2 else 2 / 3)
        for i in range(len(along)):
            pieces.centre[child, i] = pieces.centre[k, i] + (-_APART, _APART, 0.0)[n] * along[i]
            for j in range(axes):
                pieces.axes[child, j, i] = pieces.axes[k, j, i]
