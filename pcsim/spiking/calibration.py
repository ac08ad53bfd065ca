"""Setting the neurons' ranges, by running the rate circuit that they will replace."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import reduce
from typing import NamedTuple

import numpy as np

from pcsim.data.trial import Trial
from pcsim.discretisation.latents import Clock, Latents
from pcsim.discretisation.varying import VaryingSystem
from pcsim.discretisation.world import World
from pcsim.errors import ModelError
from pcsim.model.model import Model
from pcsim.spiking.code import Pools
from pcsim.spiking.ranges import Demand, Gauge, pools_for, share_out
from pcsim.spiking.shares import held_claims

_SPARE = 1.2  # a pool of n pairs keeps this many times √n in reserve, if it is not tiny
_RUNS, _SAMPLES = 10, 3000  # simulated runs, or fewer once they hold this many samples


class Survey(NamedTuple):
    """What rate runs asked of each population, and the `spread` of each reported channel."""

    demands: dict[str, Demand]
    least: dict[str, np.ndarray | float]
    spread: np.ndarray
    latents: Latents
    diffuse: bool  # whether any state starts so

    @classmethod
    def of(cls, runs: Sequence[Gauge], spread: np.ndarray) -> "Survey":
        names, floors, gains = runs[0].demands, [run.echo.least_ranges() for run in runs], runs[0].echo.gains
        return cls(
            {name: reduce(Demand.joined, (run.demands[name] for run in runs)) for name in names},
            {name: reduce(np.maximum, (floor[name] for floor in floors)) for name in names},
            spread,
            gains.latents,
            bool(gains.wiring.start[2].any()),
        )

    def pairs(self, neurons: int) -> dict[str, np.ndarray]:
        ranges = {name: np.maximum(d.ranges, self.least[name])[-1] for name, d in self.demands.items()}
        return share_out(neurons, held_claims(self.latents, ranges, self.spread))

    def pools(self, pairs: Mapping[str, np.ndarray], headroom: float) -> dict[str, Pools]:
        """With quanta (stage, unit). A small pool gets more headroom: each neuron lost costs it more."""
        room = {
            name: headroom * np.minimum(each / np.maximum(each - _SPARE * np.sqrt(each), 1), 1 + each / 6)
            for name, each in pairs.items()
        }
        return {name: pools_for(d, pairs[name], room[name], self.least[name]) for name, d in self.demands.items()}


def imagined(model: Model, trials: Sequence[Trial]) -> list[Trial]:
    """Runs of the model at the trials' times, with their known inputs and their gaps. No output is read."""
    kinds = sorted(trials, key=lambda trial: -len(trial))
    runs: list[Trial] = []
    while len(runs) < _RUNS and sum(map(len, runs)) < _SAMPLES:
        trial, random = kinds[len(runs) % len(kinds)], np.random.default_rng((len(runs), 2**40))
        clock = Clock(trial.time)
        latents = Latents(model, clock.tick, order=None)
        if VaryingSystem(latents).start(latents.drives(trial)[0][0])[2].any():
            raise ModelError(
                "calibrate: a state's start is diffuse, so the model does not say how large it is. "
                'Give its start_sd, or use calibrate="recording".'
            )
        sensed = World(latents, trial, clock, random).run()[1]
        runs.append(replace(trial, observed=np.where(np.isnan(trial.observed), np.nan, sensed)))
    return runs
