"""The line that fits an equation best over a Gaussian, and how far the equation bends away from it."""

import math
from typing import NamedTuple

import numpy as np

from pcsim._kernels import add_scaled, cut, dot, padded_zeros, paste, product
from pcsim.discretisation.bundles import bundle_registers, integrate_bundle, run_bundle
from pcsim.gaussian.mixture.components import TIE
from pcsim.gaussian.mixture.inner import inner
from pcsim.model.tape import Tape

# Gauss and Hermite's five points, less the centre. Three would miss the bend of a cube.
_INNER, _OUTER = math.sqrt(5 - math.sqrt(10)), math.sqrt(5 + math.sqrt(10))
NODES = (-_INNER, _INNER, -_OUTER, _OUTER)
MASSES = tuple(4.8 / (node**4 - 6 * node**2 + 3) ** 2 for node in NODES)
_CENTRE = 1 - sum(MASSES)
# Two more points, on a diagonal and out of step with those, catch a staircase or a wave that looks straight to them.
_CHECKS = (0.47, -0.83)
_HUGE = 1e100  # a larger value counts as outside the equations' domain


class Curve(NamedTuple):
    """A function of the model, at many points (coordinate, point) at once.

    With `edges` it is the flow over those steps, from [states, noises at each node] to the states. Without, it is
    the `tape` itself, from [states, noises]. With a `sample`, its values become `whiten @ (values - sample)`.

    Attributes:
        drives: (node, [inputs, time]).
    """

    tape: Tape
    outputs: int
    drives: np.ndarray
    weights: np.ndarray
    edges: np.ndarray
    duration: float
    sample: np.ndarray
    whiten: np.ndarray


class Pieces(NamedTuple):
    """Gaussians in the standard coordinates of their `parent`, each with its line. The last is scratch.

    Attributes:
        lift: (parent, the curve's coordinate, axis and then 1), the map to the curve's points.
        width: (parent,), how many axes it uses.
        floor: (parent, output), noise that hides a bend: what these axes leave out, or the outputs' own smooth noise.
        centre, axes: (piece, coordinate) and (piece, axis, coordinate).
        mean, slope, scatter: (piece, output), (piece, axis, output), and the lower triangle (piece, output, output)
            of the covariance about the line.
        curl: (piece,), that scatter over the outputs' variance, summed.
        bend: (piece,), the same; but over the variance of their noise if there is a sample.
        way: (piece, axis), the unit vector along which it bends most.
    """

    lift: np.ndarray
    width: np.ndarray
    floor: np.ndarray
    parent: np.ndarray
    log_weight: np.ndarray
    centre: np.ndarray
    axes: np.ndarray
    mean: np.ndarray
    slope: np.ndarray
    scatter: np.ndarray
    curl: np.ndarray
    bend: np.ndarray
    way: np.ndarray


@inner()
def new_pieces(weight: np.ndarray, room: int, coordinates: int, axes: int, outputs: int) -> Pieces:
    """The first are the parents themselves, which have these weights. The caller fills `lift` and `width`."""
    parents, room = len(weight), max(room, len(weight)) + 1
    pieces = Pieces(
        np.zeros((parents, coordinates, axes + 1)), np.zeros(parents, np.int64), np.zeros((parents, outputs)),
        np.zeros(room, np.int64), np.zeros(room), np.zeros((room, axes)), np.zeros((room, axes, axes)),
        np.zeros((room, outputs)), np.zeros((room, axes, outputs)), np.zeros((room, outputs, outputs)),
        np.zeros(room), np.zeros(room), np.zeros((room, axes)),
    )  # fmt: skip
    for k in range(parents):
        pieces.parent[k], pieces.log_weight[k] = k, math.log(weight[k])
        for j in range(axes):
            pieces.axes[k, j, j] = 1.0
    return pieces


@inner()
def orthonormal(rows: np.ndarray) -> np.ndarray:
    """Each row's part that is new, in order, of length 1. A row that adds no direction becomes 0. It works in place."""
    for i in range(len(rows)):
        whole = dot(rows[i], rows[i])
        for _ in range(2):  # once loses the right angles of a row that adds little
            for j in range(i):
                add_scaled(rows[i], -dot(rows[i], rows[j]), rows[j])
        left = dot(rows[i], rows[i])
        scale = 1 / math.sqrt(left) if left > 1e-24 * whole else 0.0
        for k in range(rows.shape[1]):
            rows[i, k] *= scale
    return rows


@inner()
def transposed(matrix: np.ndarray) -> np.ndarray:
    return cut(matrix.T, 0, 0, matrix.shape[1], len(matrix))


@inner()
def evaluate(curve: Curve, points: np.ndarray) -> np.ndarray:
    """(output, point); NaN outside the equations' domain."""
    count, outputs = points.shape[1], curve.outputs
    if len(curve.edges):
        return integrate_bundle(
            curve.tape, points[:outputs], points[outputs:], curve.drives, curve.weights, curve.edges, curve.duration
        )
    registers, out, drives = bundle_registers(curve.tape, count), padded_zeros(outputs, count), curve.drives.shape[1]
    paste(registers, 1, 0, points)
    for i in range(drives + len(curve.weights)):
        value = curve.drives[0, i] if i < drives else curve.weights[i - drives]
        for p in range(count):
            registers[1 + len(points) + i, p] = value
    run_bundle(curve.tape, registers, out, count)
    values = cut(out, 0, 0, outputs, count)
    for c in range(len(curve.sample)):
        for p in range(count):
            values[c, p] = 0.0 if np.isnan(curve.sample[c]) else values[c, p] - curve.sample[c]
    return product(curve.whiten, values) if len(curve.sample) else values


@inner(inline="always")
def _corners(axes: int) -> int:
    """How many points lie off the axes, where products of coordinates show."""
    return 0 if axes < 2 else 4 if axes == 2 else 6 if axes <= 4 else 8


@inner(inline="always")
def _side(corner: int, axis: int) -> int:
    """The inner node at which a corner lies on an axis. Corners come in opposite pairs, with Walsh's signs."""
    return ((2 * axis >> corner // 2) + corner) % 2


@inner()
def regress(curve: Curve, pieces: Pieces, which: np.ndarray) -> None:
    """Fit the lines of those pieces of one parent. One whose centre is outside the domain loses all weight."""
    parent, most = pieces.parent[which[0]], pieces.centre.shape[1]
    axes = pieces.width[parent]
    each = 1 + 4 * axes + _corners(axes) + len(_CHECKS)
    points = np.ones((most + 1, each * len(which)))
    for n, k in enumerate(which):
        for i in range(most):
            row = points[i, n * each : (n + 1) * each]
            for p in range(each):
                row[p] = pieces.centre[k, i]
            for j in range(axes):
                for node in range(4):
                    row[1 + 4 * j + node] += NODES[node] * pieces.axes[k, j, i]
                for corner in range(_corners(axes)):
                    row[1 + 4 * axes + corner] += NODES[_side(corner, j)] * pieces.axes[k, j, i]
                for check in range(len(_CHECKS)):
                    row[each - 1 - check] += _CHECKS[check] / math.sqrt(axes) * pieces.axes[k, j, i]
    values = evaluate(curve, product(pieces.lift[parent], points))
    misses = np.empty((curve.outputs, 5 * axes + _corners(axes) + len(_CHECKS)))
    for n, k in enumerate(which):
        _fit(pieces, k, axes, values, n * each, misses)
        _judge(pieces, k, axes, misses, len(curve.sample) > 0)


@inner(_nrt=False)
def _fit(pieces: Pieces, k: int, axes: int, values: np.ndarray, first: int, misses: np.ndarray) -> None:
    """`misses` becomes a root of the scatter: five columns for each axis, then the corners' and the checks'."""
    corners = _corners(axes)
    for c in range(len(values)):
        centre, row = values[c, first], values[c, first + 1 :]
        if not abs(centre) < _HUGE:
            pieces.log_weight[k], centre = -np.inf, 0.0
        pieces.mean[k, c] = centre
        last, rise = 4 * axes + corners + len(_CHECKS), 0.0
        for p in range(last):
            row[p] -= centre
        for j in range(axes):
            shift = slope = 0.0
            for node in range(4):  # outside the domain, it is taken to go on straight
                p = 4 * j + node
                if not abs(row[p]) < _HUGE:
                    known = row[p - 2] * _OUTER / _INNER if node > 1 else -row[p ^ 1]
                    row[p] = known if abs(known) < _HUGE else 0.0
                shift, slope = shift + MASSES[node] * row[p], slope + MASSES[node] * NODES[node] * row[p]
            for node in range(4):
                misses[c, 5 * j + node] = math.sqrt(MASSES[node]) * (row[4 * j + node] - NODES[node] * slope - shift)
            misses[c, 5 * j + 4], pieces.slope[k, j, c] = math.sqrt(_CENTRE) * -shift, slope
            pieces.mean[k, c], rise = pieces.mean[k, c] + shift, rise + slope
        for check in range(len(_CHECKS)):  # against the parabola
            at = _CHECKS[check] / math.sqrt(max(axes, 1))
            miss = row[last - 1 - check] - at * rise - at**2 * (pieces.mean[k, c] - centre)
            misses[c, -1 - check] = miss / 2 if abs(miss) < _HUGE else 0.0
        for corner in range(corners):
            joint = row[4 * axes + corner]
            for j in range(axes):
                joint -= row[4 * j + _side(corner, j)]
            misses[c, 5 * axes + corner] = joint / (_INNER**2 * math.sqrt(corners)) if abs(joint) < _HUGE else 0.0
        for other in range(c + 1):
            pieces.scatter[k, c, other] = dot(misses[c], misses[other])


@inner(_nrt=False)
def _judge(pieces: Pieces, k: int, axes: int, misses: np.ndarray, sensed: bool) -> None:
    """Set the piece's `curl`, `bend` and `way`."""
    worst, most, pieces.bend[k], pieces.curl[k] = 0, 0.0, 0.0, 0.0
    for c in range(len(misses)):
        variance = pieces.floor[pieces.parent[k], c] + pieces.scatter[k, c, c] + (1e-11 * pieces.mean[k, c]) ** 2
        for j in range(axes):
            variance += pieces.slope[k, j, c] ** 2
        bend = pieces.scatter[k, c, c] / (1 + pieces.floor[pieces.parent[k], c] if sensed else variance + 1e-300)
        pieces.bend[k] += bend
        pieces.curl[k] += pieces.scatter[k, c, c] / (variance + sensed + 1e-300)
        if bend > TIE * most:
            worst, most = c, bend
    if not len(misses):
        return
    row, way, whole = misses[worst], pieces.way[k], pieces.scatter[k, worst, worst] + 1e-300
    corner, steepest = 0, whole
    for other in range(_corners(axes)):
        corner = other if abs(row[5 * axes + other]) > TIE * abs(row[5 * axes + corner]) else corner
    for j in range(axes):
        steepest = max(steepest, pieces.slope[k, j, worst] ** 2)
    joint = dot(row[5 * axes : -len(_CHECKS)], row[5 * axes :]) > 0.8 * whole
    for j in range(axes):
        own, slope = dot(row[5 * j : 5 * j + 5], row[5 * j :]), pieces.slope[k, j, worst]
        if joint:  # towards the worst corner, mostly along the axes that are known to matter
            way[j] = NODES[_side(corner, j)] * (0.2 + math.sqrt((own + slope**2) / steepest))
        else:  # a function of one sum of the axes scatters along each as the fourth power of its part in that sum
            way[j] = math.copysign(max(own / whole, 1e-12) ** 0.25, slope + 1e-6 * math.sqrt(steepest))
    length = math.sqrt(dot(way[:axes], way))
    for j in range(axes):
        way[j] /= length


@inner(_nrt=False)
def cholesky(matrix: np.ndarray, ridge: float, lower: np.ndarray) -> None:
    """Fill `lower` from the lower triangle of `matrix + ridge I`, which may be singular."""
    for r in range(len(matrix)):
        for c in range(r + 1):
            value = matrix[r, c] - dot(lower[r, :c], lower[c])
            if c < r:
                lower[r, c] = value / lower[c, c] if lower[c, c] else 0.0
            else:
                lower[r, r] = math.sqrt(ridge + (value if value > 1e-13 * matrix[r, r] else 1e-13 * matrix[r, r]))
