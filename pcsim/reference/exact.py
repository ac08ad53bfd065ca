"""The exact posterior of a linear model whose matrices do not change."""

from bisect import bisect_right
from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from pcsim.data.trial import Trial
from pcsim.discretisation.invariant import InvariantSystem
from pcsim.discretisation.latents import Clock, Latents
from pcsim.discretisation.steps import Steps
from pcsim.errors import NumericalError
from pcsim.gaussian.record import condition
from pcsim.model.model import Model


class Moments(NamedTuple):
    """Means and s.d.s (sample, channel), and each sample's surprise after the outputs' transforms."""

    mean: np.ndarray
    sd: np.ndarray
    surprise: np.ndarray


@lru_cache(2)
def _system(model: Model, tick: float) -> InvariantSystem:
    """Shared by trials, and by repeated calls."""
    return InvariantSystem(Latents(model, tick, order=None))


def exact_posterior(model: Model, trial: Trial, lookahead: int, later: Mapping[int, Model]) -> Moments:
    """From each row in `later` on, that model holds instead. It may differ only in the size of its noises."""
    clock = Clock(trial.time)
    system = _system(model, clock.tick)
    start = system.start(np.append(trial.inputs[0], trial.time[0]))
    width = len(system.readout.constant)
    rows, models = sorted(later), [model, *(later[row] for row in sorted(later))]
    steps_of = {each: _system(each, clock.tick).steps(trial, clock) for each in set(models)}

    def steps(block: slice) -> Steps:
        return steps_of[models[bisect_right(rows, block.start)]](block)

    mean, sd, surprise = condition(steps, len(trial), start, width, lookahead, rows)
    _check_finite(model, trial, mean, sd)
    return Moments(mean, sd, surprise)


def _check_finite(model: Model, trial: Trial, mean: np.ndarray, sd: np.ndarray) -> None:
    """An infinite s.d. is a diffuse state's; one that grows past all bounds is a divergence."""
    if np.abs(mean).max() < 1e150 and sd.max() < 1e150:
        return
    failed = ~((np.abs(mean) < 1e150) & ((sd < 1e150) | np.isinf(sd)))
    for row, channel in np.argwhere(failed)[:1]:
        name = next(name for name, span in model.dynamics.reported.items() if channel < span.stop)
        raise NumericalError(
            f'at time {trial.time[row]:g}, "{name}" diverged. Check that its equation is stable, or observe it.'
        )
