"""Keeping the descent of a nonlinear free energy within the reach of its linearisation.

The rule forecasts where its weights would take the units, and from that decides only how far to slow them and
how soon to linearise again. A `place` is [the latents' moves, the prior errors, the sensory errors].
"""

from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numba import njit

from pcsim._kernels import FAST, add_scaled
from pcsim.circuit.stages import STAGES
from pcsim.circuit.units import slopes_of
from pcsim.discretisation.latents import Latents
from pcsim.model.tape import Tape, new_registers, run
from pcsim.schemes.sampled import NONLINEAR
from pcsim.schemes.sampled.wiring import Wiring
from pcsim.support.compiling import compiled

_SETTLED = 1e-13  # nats left to descend when units rest
_FASTEST = 0.5  # of 1/τ; any faster, and the loop through the error units would ring
_BRAKED = 0.125  # if lagging errors lead uphill even at this rate, the units wait for them
_PATIENCE = 3  # steps that they wait before the slope is doubted
_HALVINGS = 23
_STALLED = 0.1  # of what is left to descend: a full step that gains less calls for a new slope
_ROUNDING = 1e-11  # of the free energy
# Only `steer` is called from Python. Its cache holds the rest, which compile sooner without wrappers.
_INNER: dict[str, Any] = {"error_model": "numpy", "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
_BARE = _INNER | {"_nrt": False}  # these loops allocate nothing


class Landscape(NamedTuple):
    """The free energy at one set of weights, with one set of channels seen.

    Attributes:
        outputs: the outputs' equations.
        rows, columns, entries: the sparse matrix from the latents to their first arguments.
        weights: their last arguments.
        support: the latents on which they depend, each of which has a prior error unit.
        weigh: (seen channel, channel), the inverse root of the sensor's covariance.
        stages: (stage, 2), those of one step of the hold, which lasts `span` time constants.
        slopes: those of `_unit_slopes`.
    """

    outputs: Tape
    rows: np.ndarray
    columns: np.ndarray
    entries: np.ndarray
    weights: np.ndarray
    support: np.ndarray
    weigh: np.ndarray
    stages: np.ndarray
    span: float
    slopes: np.ndarray


def landscape(latents: Latents, seen: np.ndarray, wiring: Wiring) -> Landscape:
    model, arguments = latents.model, latents.arguments()
    rows, columns = np.array(np.nonzero(arguments))
    parts = rows, columns, arguments[rows, columns], np.array(model.weights), wiring.support
    weigh, stages = latents.observation.whitener(seen)[seen], np.array(STAGES["rk4"])
    return Landscape(model.dynamics.observe.tape, *parts, weigh, stages, wiring.span, _unit_slopes())


@cache
def _unit_slopes() -> np.ndarray:
    """The hold's equations are linear. These are their two slopes each, per time constant and with `relax` at 1."""
    equations = (
        (NONLINEAR.state, "moved", ("gain", "moved")),
        (NONLINEAR.sensory, "value", ("drive", "value")),
        (NONLINEAR.sensory, "innovation", ("value", "feedback")),
    )
    return np.array([slopes_of(*each, sweep=0, hold=1, relax=1, tau=1) for each in equations])


class _Sample(NamedTuple):
    """One sample's `values`, the latents' `prior`, the outputs' `registers` and their `slope` in the latents."""

    values: np.ndarray
    prior: np.ndarray
    registers: np.ndarray
    slope: np.ndarray


@njit(**_BARE)
def _copy(target: np.ndarray, source: np.ndarray) -> None:
    for i in range(len(target)):
        target[i] = source[i]


@njit(fastmath=FAST, **_BARE)
def _row_times(matrix: np.ndarray, row: int, vector: np.ndarray) -> float:
    """With the leading entries of `vector`."""
    total = 0.0
    for j in range(matrix.shape[1]):
        total += matrix[row, j] * vector[j]
    return total


@njit(**_BARE)
def _mismatch(land: Landscape, sample: _Sample, place: np.ndarray, miss: np.ndarray) -> None:
    """Fill `miss` with the sample less the outputs; 0 where it is missing."""
    registers = sample.registers
    for row in land.rows:
        registers[1 + row] = 0.0
    for k in range(len(land.rows)):
        latent = land.columns[k]
        registers[1 + land.rows[k]] += land.entries[k] * (sample.prior[latent] + place[latent])
    run(land.outputs, registers, miss)
    for c in range(len(miss)):
        miss[c] = 0.0 if np.isnan(sample.values[c]) else sample.values[c] - miss[c]


@njit(**_BARE)
def _sensory(land: Landscape, miss: np.ndarray) -> float:
    """Half the squared errors, in units of the sensor's noise."""
    total = 0.0
    for i in range(len(land.weigh)):
        total += _row_times(land.weigh, i, miss) ** 2
    return total / 2


@njit(**_BARE)
def _energy(land: Landscape, sample: _Sample, place: np.ndarray, miss: np.ndarray) -> float:
    total = _sensory(land, miss)
    for k in range(len(land.support)):
        total += place[len(sample.prior) + k] * place[land.support[k]] / 2
    return total


@njit(**_BARE)
def _extrapolate(slope: np.ndarray, start: np.ndarray, miss: np.ndarray, end: np.ndarray, out: np.ndarray) -> None:
    """What straight outputs would make of `miss` on the way from `start` to `end`."""
    for c in range(len(miss)):
        out[c] = miss[c] - (_row_times(slope, c, end) - _row_times(slope, c, start))


@njit(**_BARE)
def _forecast(
    land: Landscape, sample: _Sample, whiten: np.ndarray, gain: np.ndarray, relax: float,
    place: np.ndarray, miss: np.ndarray, memory: np.ndarray, innovation: np.ndarray,
) -> None:  # fmt: skip
    """Take `place` and its `miss` through one step of the hold. The last two arrays are scratch."""
    size, channels, by = len(sample.prior), len(miss), land.slopes
    errors, skipped = len(place) - channels, len(gain) + channels - len(place)
    for stage in range(len(land.stages)):
        keep, push = land.stages[stage, 0], land.stages[stage, 1]
        for c in range(channels):
            memory[len(place) + c] = _row_times(sample.slope, c, place)
        for c in range(channels):
            innovation[c] = by[2, 0] * place[errors + c] + by[2, 1] * _row_times(whiten, c, memory[len(place) :])
        for i in range(len(place)):
            if i < errors:
                ascending = _row_times(gain, i if i < size else i + skipped, innovation)
                rate = relax * (by[0, 0] * ascending + by[0, 1] * place[i])
            else:
                rate = by[1, 0] * _row_times(whiten, i - errors, miss) + by[1, 1] * place[i]
            memory[i] = (keep * memory[i] if stage else 0.0) + land.span * rate
            place[i] += push * memory[i]
        _mismatch(land, sample, place, miss)


@njit(**_INNER)
def _left(
    land: Landscape, sample: _Sample, whiten: np.ndarray, gain: np.ndarray, start: np.ndarray, start_miss: np.ndarray
) -> float:
    """How far the free energy can fall on the line to the linearised mode."""
    size, channels, energy = len(sample.prior), len(start_miss), _energy(land, sample, start, start_miss)
    errors, skipped = len(start) - channels, len(gain) + channels - len(start)
    place, miss, left = np.zeros(len(start)), np.zeros(channels), 0.0
    _extrapolate(sample.slope, start, start_miss, place, miss)
    for c in range(channels):
        innovation = _row_times(whiten, c, miss)
        for i in range(errors):
            place[i] += gain[i if i < size else i + skipped, c] * innovation
    for _ in range(_HALVINGS + 1):
        _mismatch(land, sample, place, miss)
        fall = energy - _energy(land, sample, place, miss)
        if (left > 0 and not fall > left) or abs(fall) < _SETTLED / 10:
            break
        left = fall if fall > left else left
        for i in range(errors):
            place[i] = (place[i] + start[i]) / 2
    return left


@njit(**_INNER)
def _pace(
    land: Landscape, sample: _Sample, whiten: np.ndarray, gain: np.ndarray,
    start: np.ndarray, start_miss: np.ndarray, left: float, rates: np.ndarray,
) -> int:  # fmt: skip
    """Fill `rates` with "relax" for the coming steps, and return for how many the slope will serve.

    At each, the free energy falls by at least half of what the slope promises.
    """
    here, there, memory = np.zeros(len(start)), np.zeros(len(start)), np.zeros(len(start) + len(whiten))
    here_miss, there_miss, straight = np.zeros(len(whiten)), np.zeros(len(whiten)), np.zeros(len(whiten))
    _copy(here, start)
    _copy(here_miss, start_miss)
    energy, remaining, waited = _energy(land, sample, start, start_miss), left, 0
    for step in range(len(rates)):
        relax = _FASTEST
        while True:
            _copy(there, here)
            _copy(there_miss, here_miss)
            _forecast(land, sample, whiten, gain, relax, there, there_miss, memory, straight)
            _extrapolate(sample.slope, here, here_miss, there, straight)
            fall = energy - _energy(land, sample, there, there_miss)
            promised = energy - _energy(land, sample, there, straight)
            if fall >= (promised / 2 if promised > 0 else 0.0) - _ROUNDING * (1 + energy) or not relax:
                break
            # Later steps only wait out the errors' lag. All else is left to a new slope's first step.
            if step and (waited >= _PATIENCE or not abs(fall - promised) < -promised / 2):
                return step
            relax = 0.0 if relax <= (_BRAKED if step else 0.5**_HALVINGS) else relax / 2
        waited = 0 if relax else waited + 1
        if step and relax == _FASTEST and abs(fall) < _STALLED * remaining:
            return step
        rates[step], energy, remaining = relax, energy - fall, remaining - fall
        _copy(here, there)
        _copy(here_miss, there_miss)
        # The outputs' bend so far, over the way gone, is about how far the slope has moved the mode.
        _extrapolate(sample.slope, start, start_miss, here, straight)
        for c in range(len(straight)):
            straight[c] -= here_miss[c]
        if remaining < _SETTLED / 2 or remaining * left < _sensory(land, straight):
            return step + 1
    return len(rates)


@compiled(error_model="numpy")
def steer(
    land: Landscape, values: np.ndarray, drive: np.ndarray, prior: np.ndarray, units: np.ndarray,
    slope: np.ndarray, whiten: np.ndarray, fresh_whiten: np.ndarray, fresh_gain: np.ndarray, most: int,
) -> tuple[np.ndarray, float, np.ndarray]:  # fmt: skip
    """The gain for error units that keep `whiten`, the nats left to descend, and "relax" for up to `most` steps.

    There are no steps if the units have settled. `units` is [latents, prior errors, sensory errors], and `drive`
    is [inputs, time]. `fresh_gain` is for errors whitened by `fresh_whiten`, at the present `slope`. It has the
    latents' rows first, and the prior errors' last.
    """
    sample, last = _Sample(values, prior, new_registers(land.outputs), slope), 1 + land.outputs.arguments
    for i in range(1, last):
        k = i - last + len(land.weights) + len(drive)
        sample.registers[i] = 0.0 if k < 0 else drive[k] if k < len(drive) else land.weights[k - len(drive)]
    start, miss = np.zeros(len(units)), np.zeros(len(values))
    for i in range(len(units)):
        start[i] = units[i] - (prior[i] if i < len(prior) else 0.0)
    _mismatch(land, sample, start, miss)
    left = _left(land, sample, fresh_whiten, fresh_gain, start, miss)

    gain, rates = np.zeros(fresh_gain.shape), np.zeros(0 if left < _SETTLED else most)
    for i in range(len(gain)):  # gain @ whiten = fresh_gain @ fresh_whiten, and both are lower triangular
        for c in range(len(values)):
            add_scaled(gain[i, : c + 1], fresh_gain[i, c], fresh_whiten[c])
        for c in range(len(values) - 1, -1, -1):
            gain[i, c] = gain[i, c] / whiten[c, c] if whiten[c, c] else 0.0
            add_scaled(gain[i, :c], -gain[i, c], whiten[c])
    return gain, left, rates[: _pace(land, sample, whiten, gain, start, miss, left, rates)]
