"""The synapses with which each copy settles on its component of the posterior.

A copy takes the prior of its heaviest piece, and the outputs' mean slope over its spread. If the outputs bend so much
on the way that its units might not settle, its gain is halved until they would, and it jumps the rest.
"""

import math
from typing import NamedTuple

import numpy as np

from pcsim._kernels import add_scaled, beside, dot, narrow, paste, product
from pcsim.gaussian.kalman import update
from pcsim.gaussian.mixture.components import Mixture
from pcsim.gaussian.mixture.inner import inner
from pcsim.gaussian.mixture.regression import NODES, Curve, evaluate, orthonormal, transposed
from pcsim.schemes.sampled.gains import corrections
from pcsim.support.compiling import compiled

_HALVINGS = 12  # of a spread that leaves the equations' domain, or of a gain, before it is given up
_CONTRACTION = 0.4  # the most of a move that the outputs' bend may undo or add


class Hearing(NamedTuple):
    """What is the same at every sample.

    Attributes:
        rows, columns: of the slopes that end the curve's values, which begin with the outputs and then the reported.
        arguments, bent: `Latents.arguments`, and the rows of it along which the spread lies.
        masses: as in `PopulationCode`.
        spread: (spread unit, 2), the value and the point whose departure from their mean is its offset.
        sensor: the root of the sensor's noise.
        support, own: the latents that have prior errors, and those that are passed on.
    """

    rows: np.ndarray
    columns: np.ndarray
    arguments: np.ndarray
    bent: np.ndarray
    masses: np.ndarray
    spread: np.ndarray
    sensor: np.ndarray
    support: np.ndarray
    own: np.ndarray


class Tuning(NamedTuple):
    """By copy, and in the latents' own terms.

    Attributes:
        start: (copy, row), where the hold begins.
        figures: (copy, 2), the squares that its units should end with, and `Gains.blur`.
    """

    start: np.ndarray
    precision: np.ndarray
    explained: np.ndarray
    gain: np.ndarray
    offset: np.ndarray
    spread: np.ndarray
    weigh: np.ndarray
    figures: np.ndarray


@inner()
def _around(curve: Curve, hearing: Hearing, offsets: np.ndarray, latents: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The curve's values (value, point) at `offsets` (argument, point) from these latents, and their mean."""
    points = offsets.copy()
    for i in range(len(points)):
        centre = dot(hearing.arguments[i], latents)
        for p in range(points.shape[1]):
            points[i, p] += centre
    values = evaluate(curve, points)
    return values, _times(values, hearing.masses)


@inner()
def _times(matrix: np.ndarray, vector: np.ndarray) -> np.ndarray:
    out = np.empty(len(matrix))
    for i in range(len(out)):
        out[i] = dot(matrix[i], vector)
    return out


@inner(inline="always")
def _echo(
    curve: Curve, hearing: Hearing, offsets: np.ndarray, mean: np.ndarray, expected: np.ndarray,
    slope: np.ndarray, gain: np.ndarray, whiten: np.ndarray, move: np.ndarray,
) -> np.ndarray:  # fmt: skip
    """Where the outputs' bend would send units that stood at `move` from the `mean`; NaN outside the domain."""
    place, bend = mean.copy(), _times(slope, move)
    add_scaled(place[: len(move)], 1.0, move)
    there = _around(curve, hearing, offsets, place)[1][: curve.outputs - len(hearing.rows)]
    for c in range(len(bend)):
        bend[c] += expected[c] - there[c] + 0 * dot(there, there)
    return _times(gain, _times(whiten, bend))


@compiled(error_model="numpy")
def tune(curve: Curve, hearing: Hearing, sample: np.ndarray, after: Mixture, before: Mixture) -> Tuning:
    """`after` is the posterior, and `before` the prior of each component's heaviest piece."""
    (count, rows, size), channels, points = after.root.shape, len(sample), len(hearing.masses)
    plain, own, seen = curve.outputs - len(hearing.rows), hearing.own, np.empty(channels, np.bool_)
    out = Tuning(
        after.mean.copy(), np.empty((count, channels, channels)), np.empty((count, channels, size)),
        np.empty((count, rows + len(hearing.support), channels)), np.zeros((count, channels)),
        np.empty((count, len(hearing.spread))), np.empty((count, channels, channels + len(own))), np.zeros((count, 2)),
    )  # fmt: skip
    for c in range(channels):
        seen[c] = not np.isnan(sample[c])
    for k in range(count):
        mean, ways = after.mean[k], orthonormal(product(hearing.bent, after.root[k]))
        axes = product(product(hearing.arguments, after.root[k]), transposed(ways))
        offsets = np.zeros((len(axes), points))
        for halving in range(_HALVINGS + 1):
            for i in range(len(axes)):
                for p in range(1, points):
                    offsets[i, p] = 0.5**halving * (halving < _HALVINGS) * NODES[(p - 1) % 4] * axes[i, (p - 1) // 4]
            values, expected = _around(curve, hearing, offsets, mean)
            if dot(expected[:plain], expected) < 1e200:
                break
        for unit in range(len(hearing.spread)):
            out.spread[k, unit] = (
                values[hearing.spread[unit, 0], hearing.spread[unit, 1]] - expected[hearing.spread[unit, 0]]
            )
        direct, scatter = np.zeros((channels, len(axes))), np.zeros((channels, points))
        for entry, (c, i) in enumerate(zip(hearing.rows, hearing.columns)):
            if c < channels and i < len(axes) and abs(expected[plain + entry]) < 1e100:
                direct[c, i] = expected[plain + entry]
        slope, straight = product(direct, hearing.arguments), product(direct, offsets)
        for c in range(channels):
            for p in range(1, points):
                scatter[c, p] = math.sqrt(hearing.masses[p]) * (values[c, p] - values[c, 0] - straight[c, p])
        sensor = narrow(beside(hearing.sensor, scatter))
        step = update(before.root[k], np.empty((rows, 0)), slope, sensor, seen)

        apart = before.mean[k].copy()
        add_scaled(apart, -1.0, mean)
        miss = _times(slope, apart)
        for c in range(channels):
            miss[c] = sample[c] - expected[c] - miss[c] if seen[c] else 0.0
        innovation, nothing = _times(step.whiten, miss), np.empty((0, 0))
        gain, whitened = corrections(step.gain, step.scored, step.whiten, slope, nothing, hearing.support)
        for halving in range(_HALVINGS + 1):
            fall = np.zeros(size)
            add_scaled(fall, -1.0, _times(gain[:size], innovation))
            settles, move = True, fall
            for test in range(3 * (points > 1 or len(hearing.bent) > 0)):  # from the start, then its echo, then halfway
                echo = _echo(curve, hearing, offsets, mean, expected, slope, gain[:size], step.whiten, move)
                went, came = _times(whitened, move), _times(whitened, echo)
                settles = settles and dot(came, came) <= _CONTRACTION**2 * dot(went, went) + 1e-14
                move = echo
                if test:
                    move = np.zeros(size)
                    add_scaled(move, 0.5, fall)
            if settles:
                break
            add_scaled(gain.ravel(), -0.5 if halving < _HALVINGS else -1.0, gain.ravel().copy())

        moved = _times(gain, innovation)
        add_scaled(out.start[k], -1.0, moved)
        add_scaled(apart, 1.0, moved)
        paste(out.gain[k], 0, 0, gain)
        paste(out.precision[k], 0, 0, step.whiten)
        paste(out.explained[k], 0, 0, whitened)
        noises, left = np.empty((channels, len(own))), np.empty(channels + len(own))
        for c in range(channels):
            out.offset[k, c], left[c] = dot(slope[c], apart), miss[c] - dot(slope[c], moved)
            for j in range(len(own)):
                noises[c, j], left[channels + j] = slope[c, own[j]], moved[own[j]]
        weigh = update(nothing, nothing, np.empty((channels, 0)), narrow(beside(sensor, noises)), seen).whiten
        paste(out.weigh[k], 0, 0, beside(weigh, product(weigh, noises)))
        left, sensed = _times(out.weigh[k], left), product(step.whiten, sensor)
        out.figures[k, 0] = dot(left, left) / 2
        for j, latent in enumerate(hearing.support):
            counted = True
            for other in own:
                counted = counted and other != latent
            out.figures[k, 0] += counted * moved[rows + j] * moved[latent] / 2
        for c in range(channels):
            if seen[c]:
                wider = math.log(sensor[c, c] / hearing.sensor[c, c])
                out.figures[k, 1] += (1 - step.scored[c] * dot(sensed[c], sensed[c])) / 2 + wider
    return out
