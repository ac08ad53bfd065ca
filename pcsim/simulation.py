"""Drawing data from a model."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from pcsim.data.trial import Trial
from pcsim.data.trials import as_dataset, as_time, input_values, joined
from pcsim.discretisation.latents import Clock, Latents
from pcsim.discretisation.world import World
from pcsim.errors import NumericalError, within_memory
from pcsim.model.model import Model, check_model
from pcsim.support import limits
from pcsim.support.checks import whole_number

if TYPE_CHECKING:
    import xarray as xr


@within_memory
def simulate(
    model: Model, time: ArrayLike, seed: int = 0, inputs: Any = None, parameters: Mapping[str, Any] | None = None
) -> "xr.Dataset":
    """One draw of every variable, each (time, channel). A diffuse state starts at its `start`, or at 0.

    Args:
        time: the sample times, or a number of samples `dt` apart (1 apart if the model has no `dt`).
        inputs: each known input's values: an array, a number, or a function of the times.
        parameters: values for this draw alone, as `Model.updated` takes them. A learnt one is its prior mean.
    """
    check_model(model)
    model = model.updated(parameters) if parameters else model
    if np.ndim(time) == 0:
        time = np.arange(whole_number("time", time, 1, limits.SAMPLES)) * (model.dt or 1.0)
    time = as_time(time)
    random = np.random.default_rng(whole_number("seed", seed))
    outputs = sum(output.size for output in model.having("output"))
    known = input_values(model, time, inputs)
    trial = Trial(time, np.zeros((len(time), outputs)), joined(model, "input", known, time), np.zeros(len(time)))
    clock = Clock(time)
    hidden, sensed = World(Latents(model, clock.tick, order=None), trial, clock, random).run()

    values = {name: hidden[:, span] for name, span in model.dynamics.reported.items()}
    for output in model.having("output"):
        value = sensed[:, model.dynamics.observed[output.name]]
        values[output.name] = np.exp(value) if output.transform else value
    failed = {name: np.argmin(ok) for name, v in values.items() if not (ok := (np.abs(v) < 1e150).all(1)).all()}
    for name in sorted(failed, key=failed.__getitem__)[:1]:
        raise NumericalError(
            f'at time {time[failed[name]]:g}, "{name}" diverged. Check that its equation is stable, or stop earlier.'
        )
    return as_dataset(model, time, values | known)
