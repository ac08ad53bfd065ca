"""Forecasts: filtering part of a record, then running free."""

import time as clock
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from pcsim.data.trial import Trial
from pcsim.data.trials import as_time, as_trials, input_values, joined
from pcsim.errors import DataError, within_memory
from pcsim.inference import reference_estimates
from pcsim.model.model import Model, check_model
from pcsim.result.result import Result, assemble
from pcsim.support import limits
from pcsim.support.checks import whole_number


@within_memory
def predict(
    model: Model, data: Any, observe: int | None = None, *, future: ArrayLike = 0, inputs: Any = None, **settings: Any
) -> Result:
    """Filter the first `observe` samples of each trial (by default all), then run free, by the reference.

    An output's s.d. and intervals here include its own noise, so that they are those of a new measurement.

    Args:
        future: times past the end of the data, or how many more samples to add at the last interval.
        inputs: the known inputs at those times, as `simulate` takes them.
        settings: the reference's, as in `infer`.
    """
    started = clock.perf_counter()
    check_model(model)
    trials = as_trials(model, data)
    trials[:] = [_extended(model, trial, future, inputs) for trial in trials]
    seen = max(map(len, trials)) if observe is None else whole_number("observe", observe)
    estimates = reference_estimates(model, [_blinded(trial, seen) for trial in trials], 0, settings, measured=True)
    settings = {"solver": "reference", "lookahead": 0, "observe": seen, **settings}
    return assemble(model, data, trials, estimates, settings, seconds=clock.perf_counter() - started)


def _blinded(trial: Trial, seen: int) -> Trial:
    blind = np.arange(len(trial)) >= seen
    return replace(
        trial, observed=np.where(blind[:, None], np.nan, trial.observed), log_jacobian=trial.log_jacobian * ~blind
    )


def _extended(model: Model, trial: Trial, future: ArrayLike, inputs: Any) -> Trial:
    if np.ndim(future) == 0:
        interval = trial.time[-1] - trial.time[-2] if len(trial) > 1 else model.dt or 1.0
        future = trial.time[-1] + interval * np.arange(1, 1 + whole_number("future", future, 0, limits.SAMPLES))
    if not np.size(future):
        if inputs is not None:
            raise DataError("inputs: they are for future times, and there are none. Give future, or remove them.")
        return trial
    times = as_time(future)
    if times[0] <= trial.time[-1]:
        raise DataError(f"future: it starts at {times[0]:g}, but the data end at {trial.time[-1]:g}. Give later times.")
    return Trial(
        np.concatenate([trial.time, times]),
        np.concatenate([trial.observed, np.full((len(times), trial.observed.shape[1]), np.nan)]),
        np.concatenate([trial.inputs, joined(model, "input", input_values(model, times, inputs), times)]),
        np.concatenate([trial.log_jacobian, np.zeros(len(times))]),
    )
