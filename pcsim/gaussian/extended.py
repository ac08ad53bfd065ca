"""The extended filter's innovations, in one compiled loop, so that it can be run once per learnt entry.

Its Runge-Kutta steps are the same at all values of the weights, which keeps the likelihood smooth in them.
"""

import math

import numpy as np
from numba import njit

from pcsim.data.trial import Trial
from pcsim.errors import NumericalError
from pcsim.gaussian.innovations import Carried, Innovations, Start, first_sample
from pcsim.gaussian.integration import integrate, sensitivities
from pcsim.gaussian.invariant import distinct_rows
from pcsim.gaussian.kalman import predict, update
from pcsim.gaussian.latents import Clock, Latents
from pcsim.gaussian.roots import add_scaled, cut, dot, paste, product
from pcsim.gaussian.varying import Interval, VaryingSystem
from pcsim.model.tape import Slopes, run, workspace

_RELINEARISATIONS = 60


def extended_innovations(
    latents: Latents, trial: Trial, clock: Clock, start: Start | Carried, substeps: int, iterated: bool
) -> Innovations:
    """`substeps` is the number of Runge-Kutta steps per usual interval. Noises must be chains.

    The outputs are linearised at the prediction or, if `iterated`, at each sample's posterior mode.
    """
    system, dynamics = VaryingSystem(latents), latents.model.dynamics
    count, channels = trial.observed.shape
    out = Innovations(
        np.zeros((count, channels)), np.zeros((count, channels, channels)), np.arange(count), np.zeros(count)
    )
    mean, root, flat = first_sample(latents, trial, start)
    now, begin, end = latents.drives(trial)
    arguments, weights = latents.arguments(), latents.model.weights
    kind = distinct_rows(clock.lengths[:, None])[1]
    edges = np.flatnonzero(np.diff(kind, prepend=-1, append=-1))
    for first, last in zip(edges, edges[1:]):
        length, rows = clock.lengths[first], slice(first, last)
        steps = math.ceil(substeps * length - 1e-9)
        along, after = np.zeros((0, 0)), np.zeros((latents.states.start, 0))
        if steps:
            along, after = system.segment(Interval(0.0, length, begin[first], end[first]), steps)
        done, root, flat = _filter(
            dynamics.flow.slopes, dynamics.observe.slopes, weights, arguments, latents.sensor,
            np.ascontiguousarray(along), np.ascontiguousarray(after), steps, length * latents.tick,
            _RELINEARISATIONS if iterated else 1,
            np.ascontiguousarray(trial.observed[rows]), now[rows], begin[rows], end[rows], mean, root, flat,
            out.errors[rows], out.whiten[rows], out.surprise[rows],
        )  # fmt: skip
        if (k := first + done) < last:
            # The careful integrator names the equation at fault.
            moved = system.move(mean, Interval(0.0, length, begin[k], end[k]))
            system.view(dynamics.observe, moved.mean, 0.0, now[k])
            raise NumericalError(
                f"at time {trial.time[k]:g}, the filter diverged. Check the parameters' init and the start."
            )
    return out._replace(last=(mean, root, flat))


@njit(cache=True, error_model="numpy")
def _filter(
    flow: Slopes, observe: Slopes, weights: np.ndarray, arguments: np.ndarray, sensor: np.ndarray,
    along: np.ndarray, after: np.ndarray, steps: int, duration: float, rounds: int,
    observed: np.ndarray, now: np.ndarray, begin: np.ndarray, end: np.ndarray,
    mean: np.ndarray, root: np.ndarray, flat: np.ndarray,
    errors: np.ndarray, whiten: np.ndarray, surprise: np.ndarray,
) -> tuple[int, np.ndarray, np.ndarray]:  # fmt: skip
    """Filter samples at equal intervals, moving `mean` in place. Returns how many succeeded."""
    size, channels, drives, chains = len(mean), len(sensor), now.shape[1], len(after)
    states, nodes = size - chains, 2 * steps + 1
    noises = len(arguments) - states
    registers, seen = workspace(observe.tape), np.zeros(channels, np.bool_)
    for i in range(len(weights)):
        registers[1 + len(arguments) + drives + i] = weights[i]
    values, miss = np.empty(channels + len(observe.rows)), np.zeros(channels)
    path = np.empty((nodes, noises + drives))
    for k in range(len(observed)):
        prior = mean.copy()
        if steps:
            for node in range(nodes):
                for i in range(noises):
                    path[node, i] = dot(mean[:chains], along[node * noises + i])
                for i in range(drives):
                    path[node, noises + i] = begin[k, i] + (end[k, i] - begin[k, i]) * node / (nodes - 1)
            state, _, stages, _ = integrate(
                flow.tape, states + len(flow.rows), mean[chains:].copy(), path, weights, duration
            )
            on_state, on_noise = sensitivities(stages, flow.rows, flow.columns, noises, duration)
            lean = np.zeros((size, after.shape[1]))
            paste(lean, 0, 0, after)
            for i in range(size):
                prior[i] = dot(mean[:chains], after[i]) if i < chains else state[i - chains]
            for row in range(len(along)):
                for i in range(states):
                    if on_noise[row // noises, row % noises, i] != 0:
                        add_scaled(lean[chains + i], on_noise[row // noises, row % noises, i], along[row])
            matrix = np.zeros((size, size))
            paste(matrix, 0, 0, cut(lean, 0, 0, size, chains))
            paste(matrix, chains, chains, on_state.T)
            root, flat, _ = predict(root, flat, matrix, cut(lean, 0, chains, size, lean.shape[1] - chains))
        for c in range(channels):
            seen[c] = not np.isnan(observed[k, c])
        for i in range(drives):
            registers[1 + len(arguments) + i] = now[k, i]
        shift, root_after, flat_after = np.zeros(size), root, flat
        eagerness, change, last_change = 1.0, 0.0, np.inf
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
            paste(whiten[k], 0, 0, step.whiten)
            root_after, flat_after = step.root, step.flat
            change /= eagerness
            if turn and (change < 1e-12 or last_change <= change < 1e-8):
                break
            if turn > 2 and change > 0.8 * last_change:  # shorter steps calm a linearisation that swings
                eagerness = max(eagerness / 2, 0.25)
            last_change = change
        if not np.isfinite(surprise[k] + dot(prior, shift)) or (rounds > 1 and change > 1e-7):
            return k, root, flat
        root, flat = root_after, flat_after
        for i in range(size):
            mean[i] = prior[i] + shift[i]
    return len(observed), root, flat
