"""A model run forwards, as the world that makes the data, by the sample or by the block."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from pcsim._kernels import dot
from pcsim.data.trial import Trial
from pcsim.discretisation.invariant import InvariantSystem
from pcsim.discretisation.latents import Clock, Latents
from pcsim.discretisation.routes import Interval
from pcsim.discretisation.steps import Steps, block_length
from pcsim.discretisation.varying import VaryingSystem
from pcsim.support.compiling import compiled
from pcsim.support.progress import track


class World:
    """It starts at the first sample of `trial`, which gives it times and inputs. No output is read.

    Steps and blocks draw from one distribution. They give the same numbers if the sensors have their own generator,
    `sensing`, except where a linear model's block mixes intervals that need different numbers of draws.
    """

    def __init__(
        self, latents: Latents, trial: Trial, clock: Clock, random: np.random.Generator,
        sensing: np.random.Generator | None = None,
    ) -> None:  # fmt: skip
        self.latents, self.random, self.sensing = latents, random, sensing or random
        self.system = InvariantSystem(latents) if latents.model.dynamics.invariant else VaryingSystem(latents)
        self._trial, self._clock, self._done = replace(trial, observed=np.zeros(trial.observed.shape)), clock, 0
        mean, root, _ = self.system.start(np.append(trial.inputs[0], trial.time[0]))
        self.latent = mean + root @ random.standard_normal(len(mean))

    def run(self, count: int | None = None) -> tuple[np.ndarray, np.ndarray]:
        """The hidden values and the samples, each (sample, channel), at the next `count` times, or at the rest."""
        rows = range(self._done, len(self._trial))[:count]
        with track("Simulating", len(rows)) as advance:
            if isinstance(self.system, InvariantSystem):
                hidden, predicted = self._exact(self.system, rows, advance)
            else:
                hidden, predicted = self._integrated(self.system, rows, advance)
        self._done = rows.stop
        return hidden, self.latents.observation.draw(predicted, self.sensing)

    def step(self, interval: float, inputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The same, each (channel,), `interval` after the latest sample, with these `inputs` there.

        What was left of the trial is dropped. A held input acts from the new sample on.
        """
        row = max(self._done - 1, 0)
        time, known = self._trial.time[row] + np.array([0.0, interval]), np.array([self._trial.inputs[row], inputs])
        self._trial = Trial(time, np.zeros((2, self.latents.observation.channels)), known, np.zeros(2))
        self._clock, self._done = self._clock.onward(row, interval / self.latents.tick), 1
        hidden, sample = self.run()
        return hidden[0], sample[0]

    def _exact(self, system: InvariantSystem, rows: range, advance: Callable) -> tuple[np.ndarray, np.ndarray]:
        steps_of, blocks = system.steps(self._trial, self._clock), []
        length = block_length(self.latents.size, len(system.readout.constant))
        for first in rows[::length]:
            steps = steps_of(slice(first, min(first + length, rows.stop)))
            draws = self.random.standard_normal((len(steps.kind), steps.noise.shape[2]))
            blocks.append(_follow_steps(steps, self.latent, draws))
            advance(len(draws))
        hidden, predicted = map(np.concatenate, zip(*blocks))
        return hidden, predicted

    def _integrated(self, system: VaryingSystem, rows: range, advance: Callable) -> tuple[np.ndarray, np.ndarray]:
        (now, start, end), hidden, predicted = self.latents.drives(self._trial), [], []
        for k in rows:
            ticks, length = self._clock.ticks[k], self._clock.lengths[k]
            self.latent = system.draw(self.latent, Interval(ticks - length, length, start[k], end[k]), self.random)
            hidden.append(system.view(system.dynamics.readout, self.latent, ticks, now[k])[0])
            predicted.append(system.view(system.dynamics.observe, self.latent, ticks, now[k])[0])
            advance(1)
        return np.array(hidden), np.array(predicted)


@compiled()
def _follow_steps(steps: Steps, latent: np.ndarray, draws: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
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
