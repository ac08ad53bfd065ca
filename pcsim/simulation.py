"""Drawing data from a model."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from pcsim._kernels import dot
from pcsim.data.trial import Trial
from pcsim.data.trials import as_dataset, as_time, input_values, joined
from pcsim.discretisation.invariant import InvariantSystem
from pcsim.discretisation.latents import Clock, Latents
from pcsim.discretisation.routes import Interval
from pcsim.discretisation.steps import Steps, block_length
from pcsim.discretisation.varying import VaryingSystem
from pcsim.errors import NumericalError, within_memory
from pcsim.model.model import Model, check_model
from pcsim.support import limits
from pcsim.support.checks import whole_number
from pcsim.support.compiling import compiled
from pcsim.support.progress import track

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
    latents = Latents(model, clock.tick, order=None)
    hidden, sensed = draw(latents, trial, clock, random)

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


def draw(latents: Latents, trial: Trial, clock: Clock, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """The reported values and the samples, each (sample, channel), for a trial whose outputs are all 0."""
    hidden, sensed = (_invariant if latents.model.dynamics.invariant else _varying)(latents, trial, clock, random)
    return hidden, latents.observation.draw(sensed, random)


def _invariant(
    latents: Latents, trial: Trial, clock: Clock, random: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    system = InvariantSystem(latents)
    mean, root, _ = system.start(np.append(trial.inputs[0], trial.time[0]))
    latent = mean + root @ random.standard_normal(len(mean))
    steps_of, length = system.steps(trial, clock), block_length(latents.size, len(system.readout.constant))
    blocks = []
    with track("Simulating", len(trial)) as advance:
        for first in range(0, len(trial), length):
            steps = steps_of(slice(first, first + length))
            blocks.append(_follow(steps, latent, random.standard_normal((len(steps.kind), steps.noise.shape[2]))))
            advance(len(steps.kind))
    hidden, sensed = map(np.concatenate, zip(*blocks))
    return hidden, sensed


@compiled()
def _follow(steps: Steps, latent: np.ndarray, draws: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    hidden, sensed = steps.baseline.copy(), -steps.target
    for k, kind in enumerate(steps.kind):
        before = latent.copy()
        for i in range(len(latent)):
            latent[i] = (
                steps.offset[k, i] + dot(steps.transition[kind, i], before) + dot(steps.noise[kind, i], draws[k])
            )
        for i in range(hidden.shape[1]):
            hidden[k, i] += dot(steps.report[kind, i], latent)
        for i in range(sensed.shape[1]):
            sensed[k, i] += dot(steps.slope[kind, i], latent)
    return hidden, sensed


def _varying(
    latents: Latents, trial: Trial, clock: Clock, random: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    system, dynamics = VaryingSystem(latents), latents.model.dynamics
    now, start, end = latents.drives(trial)
    mean, root, _ = system.start(now[0])
    latent = mean + root @ random.standard_normal(len(mean))
    hidden, sensed = [], []
    with track("Simulating", len(trial)) as advance:
        for k, (ticks, length) in enumerate(zip(clock.ticks, clock.lengths)):
            latent = system.draw(latent, Interval(ticks - length, length, start[k], end[k]), random)
            hidden.append(system.view(dynamics.readout, latent, ticks, now[k])[0])
            sensed.append(system.view(dynamics.observe, latent, ticks, now[k])[0])
            advance(1)
    return np.array(hidden), np.array(sensed)
