"""Conditioning a belief on one sample of any outputs."""

from typing import NamedTuple

import numpy as np

from pcsim._kernels import add_scaled, beside, dot, narrow, product
from pcsim.discretisation.latents import Latents
from pcsim.discretisation.varying import linearise
from pcsim.gaussian.kalman import Update, update
from pcsim.gaussian.second_order import HALVINGS, orthonormalise
from pcsim.model.tape import SlopeTape, Tape, new_registers, run
from pcsim.support.compiling import compiled

# A standard normal on even points, which follow a kink better than Gauss's would.
_POINTS = np.linspace(-4.2, 4.2, 15)
_CHANCES = np.exp(-(_POINTS**2) / 2) / np.exp(-(_POINTS**2) / 2).sum()
_POINTS /= np.sqrt(_CHANCES @ _POINTS**2)
_ROUNDS = 200  # of Gauss-Newton, so that a search that creeps still ends
# Squared posterior s.d. left to the mode: enough, enough if rounding stops the descent, and the most allowed.
_SETTLED, _STALLED, _ALLOWED = 1e-22, 1e-16, 1e-13
_MEMORY, _LONGEST = 6, 30.0  # a step need only beat the worst of this many energies; and its greatest stretch


class Senses(NamedTuple):
    """The outputs, with `Latents.arguments` and the root of `Latents.observation`.

    Attributes:
        iterated: whether to linearise at the posterior mode, rather than over the prior's spread.
        felt: the rows of `arguments` that the outputs use; none if the outputs are linear.
    """

    values: Tape
    observe: SlopeTape
    arguments: np.ndarray
    sensor: np.ndarray
    iterated: bool
    felt: np.ndarray

    @classmethod
    def of(cls, latents: Latents, iterated: bool) -> "Senses":
        dynamics, arguments = latents.model.dynamics, latents.arguments()
        felt = arguments[:0] if dynamics.linear_outputs else arguments[dynamics.felt]
        return cls(dynamics.observe.tape, dynamics.observe.slopes, arguments, latents.observation.root, iterated, felt)


@compiled(error_model="numpy")
def _view(
    senses: Senses, registers: np.ndarray, latent: np.ndarray, sample: np.ndarray, miss: np.ndarray
) -> np.ndarray:
    """The outputs' slope at `latent`. The `sample` less their value goes in `miss`, or 0 where it is missing."""
    values, slope = linearise(senses.observe, len(sample), senses.arguments, latent, registers)
    for c in range(len(sample)):
        miss[c] = 0.0 if np.isnan(sample[c]) else sample[c] - values[c]
    return slope


@compiled(inline="always")
def _times(matrix: np.ndarray, vector: np.ndarray, out: np.ndarray) -> None:
    for i in range(len(out)):
        out[i] = dot(matrix[i], vector)


@compiled(error_model="numpy")
def _over_spread(
    senses: Senses, registers: np.ndarray, sample: np.ndarray,
    prior: np.ndarray, root: np.ndarray, slope: np.ndarray, miss: np.ndarray,
) -> np.ndarray:  # fmt: skip
    """Turn the tangent `slope` and `miss` into the best line over the prior, in place.

    Returns the sensor's root, widened by the outputs' scatter about that line.
    """
    size, channels, count = len(prior), len(sample), len(senses.felt)
    # Each direction among the root's standard normals, beside the sum of latents that measures it.
    ways = beside(product(senses.felt, root), senses.felt)
    orthonormalise(ways, size)
    tangent, wide = slope.copy(), beside(senses.sensor, np.zeros((channels, count * len(_POINTS))))
    offset, values = np.empty(size), np.empty((len(_POINTS), channels))
    centre, along = np.empty(len(senses.arguments)), np.empty(len(senses.arguments))
    _times(senses.arguments, prior, centre)
    for j in range(count):
        for i in range(size):
            offset[i] = dot(root[i], ways[j])
        _times(senses.arguments, offset, along)
        reach = 1.0
        for _ in range(HALVINGS if dot(along, along) else 0):
            for k in range(len(_POINTS)):
                for i in range(len(centre)):
                    registers[1 + i] = centre[i] + reach * _POINTS[k] * along[i]
                run(senses.values, registers, values[k])
            if dot(values.ravel(), values.ravel()) < 1e200:
                for c in range(channels):
                    mean = chord = 0.0
                    for k in range(len(_POINTS)):
                        mean, chord = mean + _CHANCES[k] * values[k, c], chord + _CHANCES[k] * _POINTS[k] * values[k, c]
                    miss[c] -= 0.0 if np.isnan(sample[c]) else mean - values[len(_POINTS) // 2, c]
                    add_scaled(slope[c], chord / reach - dot(tangent[c], offset), ways[j, size:])
                    for k in range(len(_POINTS)):
                        scatter = values[k, c] - mean - chord * _POINTS[k]
                        wide[c, channels + j * len(_POINTS) + k] = np.sqrt(_CHANCES[k]) * scatter
                break
            reach /= 2
    return narrow(wide)


@compiled(error_model="numpy")
def line_over_prior(
    senses: Senses, known: np.ndarray, prior: np.ndarray, root: np.ndarray, slope: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The outputs' mean less their value at `prior`, and the sensor's root with their scatter.

    Their tangent `slope` becomes the best line's, in place. `known` is [inputs, time, weights].
    """
    registers, channels = new_registers(senses.values), len(senses.sensor)
    for i in range(len(known)):
        registers[1 + len(senses.arguments) + i] = known[i]
    miss = np.zeros(channels)
    sensor = _over_spread(senses, registers, np.zeros(channels), prior, root, slope, miss)
    return -miss, sensor


@compiled(error_model="numpy")
def sense(
    senses: Senses, registers: np.ndarray, sample: np.ndarray,
    prior: np.ndarray, root: np.ndarray, flat: np.ndarray, errors: np.ndarray,
) -> tuple[Update, np.ndarray, bool]:  # fmt: skip
    """The update, the outputs' slope, and whether the mode was found. The whitened innovations go in `errors`.

    `registers` hold the inputs, time and weights. The mode is found by Gauss-Newton steps, each stretched by
    the curvature that the last one met, since plain ones swing or creep where an output saturates.
    """
    size, channels = len(prior), len(sample)
    seen, miss = np.empty(channels, np.bool_), np.empty(channels)
    for c in range(channels):
        seen[c] = not np.isnan(sample[c])
    slope = _view(senses, registers, prior, sample, miss)
    sensor = senses.sensor
    if len(senses.felt) and not senses.iterated:
        sensor = _over_spread(senses, registers, sample, prior, root, slope, miss)
    step = update(root, flat, slope, sensor, seen)
    _times(step.whiten, miss, errors)
    if not senses.iterated:
        return step, slope, True

    nothing = np.zeros((0, 0))
    weigh = update(nothing, nothing, np.zeros((channels, 0)), senses.sensor, seen).whiten
    # The shift from the prior, and that times the prior's precision; then the step of each.
    shift, pull, way, turn = np.zeros(size), np.zeros(size), np.zeros(size), np.zeros(size)
    latent, bare, rise = prior.copy(), np.empty(channels), np.empty(channels)
    _times(weigh, miss, bare)
    energies, stretch, last = np.full(_MEMORY, dot(bare, bare)), 1.0, np.inf
    for count in range(_ROUNDS):
        _times(step.gain, errors, way)
        add_scaled(way, -1.0, shift)
        for i in range(size):
            turn[i] = -pull[i]
        for c in range(channels):
            for k in range(c + 1):
                add_scaled(turn, errors[c] * step.whiten[c, k], slope[k])
        _times(slope, way, miss)
        _times(weigh, miss, rise)
        left = dot(way, turn) + dot(rise, rise)
        if not left > _SETTLED or last <= left < _STALLED:
            return step, slope, left == left
        last = left
        for _ in range(40):
            for i in range(size):
                latent[i] = prior[i] + shift[i] + stretch * way[i]
            there = _view(senses, registers, latent, sample, miss)
            _times(weigh, miss, bare)
            energy = dot(bare, bare) + dot(shift, pull) + stretch * (2 * dot(way, pull) + stretch * dot(way, turn))
            if energy <= energies.max() * (1 + 1e-12) - 1e-3 * stretch * left or (left < 1e-8 and energy == energy):
                break
            stretch /= 2
        else:
            return step, slope, False
        slope, energies[count % _MEMORY] = there, energy
        add_scaled(shift, stretch, way)
        add_scaled(pull, stretch, turn)
        for c in range(channels):
            rise[c], miss[c] = dot(slope[c], way), (miss[c] + dot(slope[c], shift) if seen[c] else 0.0)
        onward = -dot(way, pull)
        for c in range(channels):
            onward += bare[c] * dot(weigh[c], rise)
        if left > 1e-14:  # below this the secant is rounding error
            stretch = min(stretch * left / (left - onward), _LONGEST) if onward < left else min(2 * stretch, _LONGEST)
        step = update(root, flat, slope, senses.sensor, seen)
        _times(step.whiten, miss, errors)
    return step, slope, last < _ALLOWED
