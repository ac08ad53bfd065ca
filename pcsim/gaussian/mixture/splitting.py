"""Splitting pieces where they matter and an equation bends across them; and what a sample makes of a piece."""

import math
from typing import NamedTuple

import numpy as np

from pcsim._kernels import add_scaled, dot
from pcsim.gaussian.mixture.components import TIE
from pcsim.gaussian.mixture.inner import inner
from pcsim.gaussian.mixture.regression import Curve, Pieces, cholesky, regress

# Children this much narrower keep the mean and the variance. Wider ones keep more tail, but need more splits.
_NARROWER = 0.6
_HOPE = 0.75  # of the evidence that scatter costs a piece; not all, since only part of the piece could regain it
_UNFELT, _NEARLY_STRAIGHT = 0.005, 0.1  # a bend that needs no split in any case; the curl of x² at 2 s.d. from 0


def _children(count: int) -> np.ndarray:
    """(child, [offset, log weight]), by Gauss and Hermite's points. The last stays in the middle."""
    nodes, masses = np.polynomial.hermite_e.hermegauss(count)
    order = np.r_[: count // 2, count // 2 + 1 : count, count // 2]
    return np.column_stack([nodes * math.sqrt(1 - _NARROWER**2), np.log(masses / masses.sum())])[order]


# Three leave ripples of about 6% in the density, which a likelihood's slope would take for information.
THREE, FIVE = _children(3), _children(5)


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


@inner()
def new_corrections(pieces: Pieces, channels: int) -> Corrections:
    room, axes = pieces.centre.shape
    errors = np.zeros((room, channels))
    scratch = np.zeros((channels, channels)), np.zeros((channels + 1, axes + 1))
    return Corrections(np.zeros((room, axes)), np.zeros((room, axes, axes)), errors, errors.copy(), *scratch)


@inner(_nrt=False)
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


@inner(_nrt=False)
def place_belief(pieces: Pieces, k: int, shift: np.ndarray, upper: np.ndarray, to: int) -> None:
    """Make piece `to` the belief with this mean and root of precision in the axes of piece k."""
    pieces.parent[to], pieces.log_weight[to] = pieces.parent[k], 0.0
    for i in range(len(shift)):
        pieces.centre[to, i] = pieces.centre[k, i]
        for j in range(len(shift)):
            pieces.centre[to, i] += shift[j] * pieces.axes[k, j, i]
            value = pieces.axes[k, j, i]
            for earlier in range(j):
                value -= upper[earlier, j] * pieces.axes[to, earlier, i]
            pieces.axes[to, j, i] = value / upper[j, j]


@inner(_nrt=False)
def _hidden_evidence(corrections: Corrections) -> float:
    """Nats that the piece last corrected may gain by splitting, if part of it fits several bent channels exactly."""
    total = most = 0.0
    for c in range(len(corrections.lower)):
        total, most = total + math.log(corrections.lower[c, c]), max(most, math.log(corrections.lower[c, c]))
    return _HOPE * (total - most)


@inner(inline="always")
def _felt_bend(curve: Curve, pieces: Pieces, k: int, corrections: Corrections) -> float:
    """Outputs that are nearly straight over the prior hide no other mode, so only the posterior's own bend counts."""
    if pieces.bend[k] < _UNFELT or pieces.curl[k] > _NEARLY_STRAIGHT:
        return pieces.bend[k]
    spare = len(pieces.bend) - 1
    place_belief(pieces, k, corrections.shift[k], corrections.precision[k], spare)
    regress(curve, pieces, np.full(1, spare))
    return min(pieces.bend[k], max(pieces.bend[spare] - pieces.log_weight[spare], pieces.curl[k] / 2))


@inner(_nrt=False)
def log_total(logs: np.ndarray) -> float:
    top, total = -np.inf, 0.0
    for value in logs:
        top = value if value > top else top
    for value in logs:
        total += math.exp(value - top) if value > top - 40 else 0.0
    return top + math.log(total)


@inner()
def split(
    curve: Curve, pieces: Pieces, corrections: Corrections, most: int, tolerance: float, stakes: np.ndarray,
    children: np.ndarray,
) -> np.ndarray:  # fmt: skip
    """Fit the parents, then split the neediest piece while √weight × ln(1 + bend) is over the `tolerance`.

    Returns the log weights of all the pieces, at most `most`. These include the likelihood of any sample.
    Any `stakes` are other log weights for those pieces, by which it then goes on until there is no room.
    """
    count, room = len(pieces.width), len(pieces.bend)
    logs, needs, leanings = np.empty(room), np.empty(room), np.zeros(room)
    which, along, done, fresh = np.empty(len(children), np.int64), np.empty(pieces.centre.shape[1]), 0, 0
    while True:
        if done < len(pieces.width):
            which[0], fresh, done = done, 1, done + 1
        else:
            k = 0
            for other in range(count):
                k = other if needs[other] > needs[k] + (TIE - 1) else k
            if count + len(which) - 1 > most or not needs[k] - log_total(logs[:count]) / 2 > math.log(tolerance):
                for k in range(count):
                    logs[k] -= leanings[k]
                if not len(stakes):
                    return logs[:count]
                for k in range(count):
                    leanings[k] = stakes[k] - logs[k] if logs[k] > -np.inf else 0.0
                    logs[k], needs[k] = logs[k] + leanings[k], needs[k] + leanings[k] / 2
                stakes, most = stakes[:0], room - 1
                continue
            for n in range(len(which) - 1):
                which[n], leanings[count], count = count, leanings[k], count + 1
            which[-1], fresh = k, len(which)
            _divide(pieces, which, children, along)
        regress(curve, pieces, which[:fresh])
        for n in range(fresh):
            k = which[n]
            logs[k] = pieces.log_weight[k] - (correct(pieces, k, corrections) if len(curve.sample) else 0.0)
            logs[k] = logs[k] + leanings[k] if logs[k] > -np.inf else -np.inf
            hidden, bend = _hidden_evidence(corrections), pieces.bend[k]
            if len(curve.sample):
                bend = _felt_bend(curve, pieces, k, corrections)
            needs[k] = (logs[k] + hidden) / 2 + math.log(math.log1p(bend))


@inner(_nrt=False)
def _divide(pieces: Pieces, which: np.ndarray, children: np.ndarray, along: np.ndarray) -> None:
    """The `children` take the places `which`, of which the last is the piece's own."""
    k = which[-1]
    axes = pieces.width[pieces.parent[k]]
    for i in range(len(along)):
        along[i] = 0.0
    for j in range(axes):
        add_scaled(along, pieces.way[k, j], pieces.axes[k, j])
    for j in range(axes):
        add_scaled(pieces.axes[k, j], (_NARROWER - 1) * pieces.way[k, j], along)
    for n, child in enumerate(which):
        pieces.parent[child] = pieces.parent[k]
        pieces.log_weight[child] = pieces.log_weight[k] + children[n, 1]
        for i in range(len(along)):
            pieces.centre[child, i] = pieces.centre[k, i] + children[n, 0] * along[i]
            for j in range(axes):
                pieces.axes[child, j, i] = pieces.axes[k, j, i]
