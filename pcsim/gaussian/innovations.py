"""A trial's prediction errors under a model, with their covariances."""

import math
from typing import Literal, NamedTuple

import numpy as np

from pcsim.data.trial import Trial
from pcsim.discretisation.invariant import InvariantSystem
from pcsim.discretisation.latents import Clock, Latents
from pcsim.discretisation.steps import block_length
from pcsim.errors import NumericalError
from pcsim.gaussian.passes import first_belief, forward

# For states with no `start_sd`. Likelihoods under different starts cannot be compared.
Start = Literal["stationary", "diffuse"]
Carried = tuple[np.ndarray, np.ndarray, np.ndarray]  # the latents' mean, root and flat directions


class Innovations(NamedTuple):
    """`errors[k]` is `whiten[slot[k]]` times sample k less its prediction, and 0 where that is missing."""

    errors: np.ndarray
    whiten: np.ndarray
    slot: np.ndarray
    surprise: np.ndarray
    last: Carried | tuple[()] = ()  # after the last sample, to go on from
    leans: np.ndarray = np.empty((0, 0, 0))  # (sample, channel, any), the errors' fall per unit move of the start


def first_sample(
    latents: Latents, trial: Trial, start: Start | Carried, system: InvariantSystem | None = None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The latents' mean, root and flat directions before the first sample."""
    if not isinstance(start, str):
        return start[0].copy(), start[1], start[2]
    if start == "diffuse":
        return latents.given_start()
    drive = np.append(trial.inputs[0], trial.time[0])
    mean, root, flat = (system or InvariantSystem(latents, drive)).start(drive)
    if flat.shape[1]:
        raise NumericalError("the states have no stationary start at these values. Give them start and start_sd.")
    return mean, root, flat


def invariant_innovations(system: InvariantSystem, trial: Trial, clock: Clock, start: Start | Carried) -> Innovations:
    if not math.isfinite(system.drift.sum()):
        raise NumericalError("an equation is not finite at these values. Check the parameters' init.")
    belief = first_belief(*first_sample(system.latents, trial, start, system))
    steps, length = (system.steps(trial, clock), block_length(system.latents.size, len(system.readout.constant)))
    parts, slots = [], 0
    for first in range(0, len(trial), length):
        filtered = forward(steps(slice(first, first + length)), belief, False)
        parts.append((filtered.errors, filtered.whiten.copy(), filtered.slot + slots, filtered.surprise))
        belief, slots = filtered.belief, slots + len(filtered.whiten)
    errors, whiten, slot, surprise = map(np.concatenate, zip(*parts))
    return Innovations(errors, whiten, slot, surprise, belief[:3])
