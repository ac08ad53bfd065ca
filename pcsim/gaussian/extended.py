"""The extended filter's innovations, in one compiled loop, so that it can be run once per learnt entry."""

from typing import NamedTuple

import numpy as np
from numba import njit

from pcsim.data.trial import Trial
from pcsim.errors import NumericalError
from pcsim.gaussian.bending import bend
from pcsim.gaussian.crossing import Crossing, cross, crossings, path_of
from pcsim.gaussian.innovations import Carried, Innovations, Start, first_sample
from pcsim.gaussian.kalman import predict, update
from pcsim.gaussian.latents import Clock, Latents
from pcsim.gaussian.roots import add_scaled, dot, paste, product
from pcsim.gaussian.varying import Interval, VaryingSystem
from pcsim.model.tape import Slopes, run, workspace

_RELINEARISATIONS = 60


class Manner(NamedTuple):
    """How the filter approximates.

    Attributes:
        substeps: Runge-Kutta steps per usual interval.
        iterated: whether the outputs are linearised at each sample's posterior mode, or at its prediction.
        bent: whether the flow's curvature counts, as in `bending`. The start must then have no flat direction.
    """

    substeps: int
    iterated: bool = False
    bent: bool = False


def extended_innovations(
    latents: Latents,
    trial: Trial,
    clock: Clock,
    start: Start | Carried,
    manner: Manner,
    moves: np.ndarray | None = None,
) -> Innovations:
    """Noises must be chains. The result's `leans` are for the `moves` (latent, any) of the start's mean."""
    system, dynamics = VaryingSystem(latents), latents.model.dynamics
    count, channels = trial.observed.shape
    moves = np.zeros((latents.size, 0)) if moves is None else moves.copy()
    errors, whiten, surprise = np.zeros((count, channels)), np.zeros((count, channels, channels)), np.zeros(count)
    leans = np.zeros((count, channels, moves.shape[1]))
    mean, root, flat = first_sample(latents, trial, start)
    now, begin, end = latents.drives(trial)
    arguments, rounds = latents.arguments(), _RELINEARISATIONS if manner.iterated else 1
    for rows, way in crossings(system, clock, manner.substeps):
        done, root, flat = _filter(
            way, manner.bent, dynamics.observe.slopes, arguments, latents.sensor, rounds,
            np.ascontiguousarray(trial.observed[rows]), now[rows], begin[rows], end[rows], mean, root, flat, moves,
            errors[rows], whiten[rows], surprise[rows], leans[rows],
        )  # fmt: skip
        if (k := rows.start + done) < rows.stop:
            # The careful integrator names the equation at fault.
            moved = system.move(mean, Interval(0.0, clock.lengths[k], begin[k], end[k]))
            system.view(dynamics.observe, moved.mean, 0.0, now[k])
            raise NumericalError(
                f"at time {trial.time[k]:g}, the filter diverged. Check the parameters' init and the start."
            )
    return Innovations(errors, whiten, np.arange(count), surprise, (mean, root, flat), leans)


@njit(cache=True, error_model="numpy")
def _filter(
    way: Crossing, bent: bool, observe: Slopes, arguments: np.ndarray, sensor: np.ndarray, rounds: int,
    observed: np.ndarray, now: np.ndarray, begin: np.ndarray, end: np.ndarray,
    mean: np.ndarray, root: np.ndarray, flat: np.ndarray, moves: np.ndarray,
    errors: np.ndarray, whiten: np.ndarray, surprise: np.ndarray, leans: np.ndarray,
) -> tuple[int, np.ndarray, np.ndarray]:  # fmt: skip
    """Filter samples at equal intervals, changing `mean` and `moves` in place. Returns how many succeeded."""
    size, channels, drives = len(mean), len(sensor), now.shape[1]
    registers, seen = workspace(observe.tape), np.zeros(channels, np.bool_)
    for i in range(len(way.weights)):
        registers[1 + len(arguments) + drives + i] = way.weights[i]
    values, miss = np.empty(channels + len(observe.rows)), np.zeros(channels)
    for k in range(len(observed)):
        prior = mean.copy()
        if way.steps:
            path = path_of(way, mean[: len(way.after)], begin[k], end[k])
            prior, matrix, noise = cross(way, mean, path)
            if bent:
                drift, root = bend(way, mean, root, path, prior, matrix, noise)
                add_scaled(prior, 1.0, drift)
            else:
                root, flat, _ = predict(root, flat, matrix, noise)
            if moves.shape[1]:
                paste(moves, 0, 0, product(matrix, moves))
        for c in range(channels):
            seen[c] = not np.isnan(observed[k, c])
        for i in range(drives):
            registers[1 + len(arguments) + i] = now[k, i]
        shift, eagerness, change, last_change = np.zeros(size), 1.0, 0.0, np.inf
        for turn in range(rounds):
            for i in range(len(arguments)):
                registers[1 + i] = dot(arguments[i], prior) + dot(arguments[i], shift)
            run(observe.tape, registers, values)
            slope = np.zeros((channels, len(arguments)))
            for i in range(len(observe.rows)):
                if observe.columns[i] < len(arguments):
                    slope[observe.rows[i], observe.columns[i]] = values[channels + i]
            slope = product(slope, arguments)
            step = update(root, flat, slope, sensor, seen)
            for c in range(channels):
                miss[c] = observed[k, c] - values[c] + dot(slope[c], shift) if seen[c] else 0.0
            surprise[k], change = step.constant, 0.0
            for c in range(channels):
                error = dot(step.whiten[c], miss)
                change, errors[k, c] = change + abs(error - errors[k, c]), error
                surprise[k] += 0.5 * step.scored[c] * error**2
            for i in range(size):
                shift[i] += eagerness * (dot(step.gain[i], errors[k]) - shift[i])
            change /= eagerness
            if turn and (change < 1e-12 or last_change <= change < 1e-8):
                break
            if turn > 2 and change > 0.8 * last_change:  # shorter steps calm a linearisation that swings
                eagerness = max(eagerness / 2, 0.25)
            last_change = change
        if not np.isfinite(surprise[k] + dot(prior, shift)) or (rounds > 1 and change > 1e-7):
            return k, root, flat
        paste(whiten[k], 0, 0, step.whiten)
        if moves.shape[1]:
            paste(leans[k], 0, 0, product(step.whiten, product(slope, moves)))
            corrected = product(step.gain, leans[k])
            for i in range(size):
                add_scaled(moves[i], -1.0, corrected[i])
        root, flat = step.root, step.flat
        for i in range(size):
            mean[i] = prior[i] + shift[i]
    return len(observed), root, flat
