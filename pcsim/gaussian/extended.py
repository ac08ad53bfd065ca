"""The extended filter's innovations, in one compiled loop, so that it can be run once per learnt entry."""

from typing import NamedTuple

import numpy as np

from pcsim._kernels import add_scaled, dot, paste, product
from pcsim.data.trial import Trial
from pcsim.discretisation.latents import Clock, Latents
from pcsim.discretisation.routes import Interval
from pcsim.discretisation.transition import FixedTransition, cross, cuts_of, fixed_transitions, piece_of
from pcsim.discretisation.varying import VaryingSystem
from pcsim.errors import NumericalError
from pcsim.gaussian.innovations import Carried, Innovations, Start, first_sample
from pcsim.gaussian.kalman import predict
from pcsim.gaussian.second_order import predict_second_order
from pcsim.gaussian.sensing import Senses, sense
from pcsim.model.tape import new_registers
from pcsim.support.compiling import compiled


class FilterOptions(NamedTuple):
    """How the filter approximates.

    Attributes:
        substeps: Runge-Kutta steps per usual interval.
        iterated: whether the outputs are linearised at each sample's posterior mode, or over its prior.
        second_order: whether the flow's curvature counts. The start must then have no flat direction.
    """

    substeps: int
    iterated: bool = False
    second_order: bool = False


class Lost(NumericalError):
    """The filter diverged. Naming the equation at fault can take far longer than filtering did, and a search passes
    over most such failures. So that is left until the message is wanted."""

    def __str__(self) -> str:
        system, mean, interval, now = self.args
        try:
            with np.errstate(all="ignore"):
                system.view(system.dynamics.observe, system.move(mean, interval).mean, 0.0, now)
        except NumericalError as fault:
            return str(fault)
        return f"at time {now[-1]:g}, the filter diverged. Check the parameters' init and the start."

    def __reduce__(self) -> tuple:
        return NumericalError, (str(self),)


def extended_innovations(
    latents: Latents,
    trial: Trial,
    clock: Clock,
    start: Start | Carried,
    options: FilterOptions,
    moves: np.ndarray | None = None,
) -> Innovations:
    """Noises must be chains. The result's `leans` are for the `moves` (latent, any) of the start's mean."""
    system, (count, channels) = VaryingSystem(latents), trial.observed.shape
    moves = np.zeros((latents.size, 0)) if moves is None else moves.copy()
    errors, whiten, surprise = np.zeros((count, channels)), np.zeros((count, channels, channels)), np.zeros(count)
    leans = np.zeros((count, channels, moves.shape[1]))
    mean, root, flat = first_sample(latents, trial, start)
    now, begin, end = latents.drives(trial)
    senses = Senses.of(latents, options.iterated)
    cuts, firsts = cuts_of(system, clock, begin, end)
    for rows, way in fixed_transitions(system, trial.time, clock, options.substeps):
        done, root, flat = _filter(
            way, options.second_order, senses, cuts, firsts[rows.start :],
            np.ascontiguousarray(trial.observed[rows]), now[rows], begin[rows], end[rows], mean, root, flat, moves,
            errors[rows], whiten[rows], surprise[rows], leans[rows],
        )  # fmt: skip
        if (k := rows.start + done) < rows.stop:
            raise Lost(system, mean, Interval(0.0, clock.lengths[k], begin[k], end[k]), now[k])
    return Innovations(errors, whiten, np.arange(count), surprise, (mean, root, flat), leans)


@compiled(error_model="numpy", inline="always")
def carry(
    way: FixedTransition, second_order: bool, cuts: np.ndarray, begin: np.ndarray, end: np.ndarray,
    mean: np.ndarray, root: np.ndarray, flat: np.ndarray, moves: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:  # fmt: skip
    """A belief's mean, root and flat directions after an interval. The `moves` of its mean follow, in place."""
    if not way.pieces:
        return mean.copy(), root, flat
    for piece in range(way.pieces):
        edges, after, path = piece_of(way, piece, cuts, mean[: len(way.after)], begin, end)
        prior, matrix, noise = cross(way, edges, after, mean, path)
        if second_order:
            drift, root = predict_second_order(way, edges, mean, root, path, prior, matrix, noise)
            add_scaled(prior, 1.0, drift)
        else:
            root, flat, _ = predict(root, flat, matrix, noise)
        if moves.shape[1]:
            paste(moves, 0, 0, product(matrix, moves))
        mean = prior
    return mean, root, flat


@compiled(error_model="numpy")
def _filter(
    way: FixedTransition, second_order: bool, senses: Senses, cuts: np.ndarray, firsts: np.ndarray,
    observed: np.ndarray, now: np.ndarray, begin: np.ndarray, end: np.ndarray,
    mean: np.ndarray, root: np.ndarray, flat: np.ndarray, moves: np.ndarray,
    errors: np.ndarray, whiten: np.ndarray, surprise: np.ndarray, leans: np.ndarray,
) -> tuple[int, np.ndarray, np.ndarray]:  # fmt: skip
    """Filter samples at equal intervals, changing `mean` and `moves` in place. Returns how many succeeded."""
    size, drives, known = len(mean), now.shape[1], 1 + len(senses.arguments)
    registers = new_registers(senses.observe.tape)
    for i in range(len(way.weights)):
        registers[known + drives + i] = way.weights[i]
    for k in range(len(observed)):
        prior, root, flat = carry(
            way, second_order, cuts[firsts[k] : firsts[k + 1]], begin[k], end[k], mean, root, flat, moves
        )
        for i in range(drives):
            registers[known + i] = now[k, i]
        step, slope, settled = sense(senses, registers, observed[k], prior, root, flat, errors[k])
        surprise[k] = step.constant
        for c in range(len(step.scored)):
            surprise[k] += 0.5 * step.scored[c] * errors[k, c] ** 2
        for i in range(size):
            prior[i] += dot(step.gain[i], errors[k])
        if not settled or not np.isfinite(surprise[k] + dot(prior, prior)):
            return k, root, flat
        paste(whiten[k], 0, 0, step.whiten)
        if moves.shape[1]:
            paste(leans[k], 0, 0, product(step.whiten, product(slope, moves)))
            corrected = product(step.gain, leans[k])
            for i in range(size):
                add_scaled(moves[i], -1.0, corrected[i])
        root, flat = step.root, step.flat
        for i in range(size):
            mean[i] = prior[i]
    return len(observed), root, flat
