"""The rough cost of a filter. It depends on sizes alone, so that the choices made by it repeat."""

import math
from collections.abc import Sequence

import numpy as np

from pcsim.data.trial import Trial
from pcsim.discretisation.latents import Clock, Latents
from pcsim.errors import ModelError
from pcsim.model.model import Model


def filter_seconds(model: Model, order: int | None, trials: Sequence[Trial], clocks: Sequence[Clock]) -> float:
    """Over all the trials; infinite if the model is too large at this `order`."""
    try:
        latents = Latents(model, clocks[0].tick, order)
    except ModelError:
        return math.inf
    size, total = latents.size + len(latents.sensor), 0.0
    periodic = any(bumps.spacing > 1 for _, bumps in latents.bumps)
    for trial, clock in zip(trials, clocks):
        gaps = np.isnan(trial.observed)
        changes = 1 + ((gaps[1:] != gaps[:-1]).any(1) | (np.diff(clock.lengths) != 0)).sum()
        settles = model.dynamics.invariant and not periodic
        fresh = min(len(trial), changes * (20 if size > len(latents.sensor) else 1)) if settles else len(trial)
        steps = fresh + 8 * len(np.unique(clock.lengths))
        total += 3e-4 + steps * (4e-6 + 6e-9 * size**2 + 1e-10 * size**3) + len(trial) * (2e-7 + 4e-10 * size**2)
    return total
