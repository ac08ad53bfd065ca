"""One pass, in which one lane watches the data and the others watch dreams."""

import time
from typing import Any

import numpy as np

from pcsim.data.trial import Trial
from pcsim.learning.days import Day, history
from pcsim.learning.hebbian.circuit import LANES, Plastic, usual_interval
from pcsim.learning.hebbian.statistics import Statistics
from pcsim.learning.hebbian.units import Units
from pcsim.model.model import Model
from pcsim.result.learnt import Learnt
from pcsim.result.whiteness import whiteness
from pcsim.schemes.window.layout import WindowShape
from pcsim.support import limits
from pcsim.support.checks import whole_number
from pcsim.support.progress import track

_POOL = 8  # samples to a change; h is summed over them, since neighbours' are correlated
# The curvature is a third of what has been heard, so that early evidence, from poor weights, fades. With the dreams'
# own noise, that leaves this many times the least variance.
_BOLDNESS, _EXCESS = 3, 9 / 5 * LANES / (LANES - 1)
_CAUTION, _CAUTION_EACH = 16, 2.5  # samples' worth of information that restrain a step: at least; and by entry
_TEMPERING = 0.25  # the power of its misfit by which the data's statistic counts less in the curvature
_STEPS = {False: 40, True: 320}  # by whether a noise comes through a chain, whose far end is slow to settle
_LONGEST_STEP = 0.3  # of an entry's reach, over the root of its unit's entries, since their noise adds up


def wake_window(
    model: Model | Learnt,
    data: Any,
    forgetting: float,
    seed: int,
    lags: int = 4,
    nodes: int = 2,
    steps: int | None = None,
) -> Learnt:
    started, day = time.perf_counter(), Day.of(model, data, forgetting, seed)
    chained = any(v.smoothness and v.kernel != "gaussian" for v in day.unknowns.model.having("state", "output"))
    steps = _STEPS[chained] if steps is None else steps
    sizes = ("lags", lags, 2, 1000), ("nodes", nodes, 2, 10), ("steps", steps, 2, limits.SWEEP_STEPS)
    shape = WindowShape(*(whole_number(*size) for size in sizes))
    waking = Waking(day, shape, np.random.default_rng([seed, round(day.age)]))
    with track("waking", waking.samples - day.age) as advance:
        changes = [waking.hear(trial, advance) for trial in day.trials]
    blocks, covariances = waking.units.posterior(waking.curvature * _BOLDNESS / _EXCESS, day.kept)
    return Learnt(
        unknowns=day.unknowns,
        vector=waking.vector,
        blocks=blocks,
        covariances=covariances,
        log_likelihood=np.nan,
        log_evidence=np.nan,
        trials=day.store,
        trial_weights=day.weights,
        whiteness=whiteness(day.unknowns.model, [day.trials[0].observed[:2] * np.nan]),
        settings={"method": "wake", "scheme": "window", "seed": seed} | {size[0]: size[1] for size in sizes},
        history=history(day.unknowns, changes, day.trials, day.trials.labels),
        seconds=time.perf_counter() - started,
    )


class Waking:
    """`information` is each entry's in one sample, and `_power` each state's mean square; both are running means."""

    def __init__(self, day: Day, shape: WindowShape, random: np.random.Generator) -> None:
        self.units, self.vector, self._kept = Units(day.unknowns), day.vector, day.kept
        tick = usual_interval(day.store)
        self._plastic = Plastic(Statistics(day.unknowns), day.vector, day.kept, tick, shape, whole=False)
        self._dreams, self._rest = self._plastic.dreams(LANES - 1, random), self._plastic.machine.state()
        self.samples, self._earlier, self._pools = day.age + sum(map(len, day.trials)), day.age / _POOL, 0
        self.curvature = np.zeros((*self.units.there.shape, self.units.there.shape[1]))
        self._information, self._power = np.zeros(self.units.there.shape), np.zeros(len(self._dreams.states))

    def hear(self, trial: Trial, advance: Any) -> tuple[list[np.ndarray], list[int]]:
        """The vector at first and after each change, and the rows at which it changed."""
        plastic, tick, vectors = self._plastic, self._plastic.wiring.tick, [self.vector]
        plastic.machine.resume(self._rest)
        heard = plastic.heard(trial, _POOL, plastic.wiring.shape.lags - 1)
        for first in range(0, len(heard.drives), _POOL):
            plastic.retune(self.vector)
            self._dreams.retune(plastic.model)
            pool = heard.at(slice(first, first + _POOL))
            dreamt = plastic.dreamt(self._dreams, pool, np.sqrt(self._power))
            shown = {port: np.empty((*rows.shape[:2], 1, LANES), np.float32) for port, rows in dreamt.items()}
            for port, rows in shown.items():
                rows[:, :, 0, :1], rows[:, :, 0, 1:] = pool.shown[port], dreamt[port]
            activity = [plastic.settle({port: rows[k] for port, rows in shown.items()}) for k in range(_POOL)]
            self._learn(plastic.statistics(activity), (plastic.states()[:, :, 0] ** 2).mean(1))
            vectors.append(self.vector)
            advance(_POOL)
        ends = trial.time[0] + tick * (_POOL * np.arange(1, len(vectors)) - 1.5)
        return vectors, np.searchsorted(trial.time, ends).clip(0, len(trial) - 1).tolist()

    def _learn(self, statistics: np.ndarray, power: np.ndarray) -> None:
        units, self._pools = self.units, self._pools + 1
        own, pools = units.own(statistics), self._earlier + self._pools
        own -= own[..., 1:].mean(2, keepdims=True)
        slope = own[..., 0] + units.pull(self.vector) * _POOL / self.samples
        squares = (own**2).sum(1)  # a poor model inflates the data's, which would hold its own mending back
        own[..., 0] /= (squares[:, :1] / squares[:, 1:].mean(1, keepdims=True).clip(1e-300)).clip(1) ** _TEMPERING
        covariance = own @ own.swapaxes(1, 2) / (LANES - 1)
        self._power += (power - self._power) / self._pools
        rate = _BOLDNESS / (self._pools + _BOLDNESS - 1)
        self._information += rate * (covariance.diagonal(0, 1, 2) / _POOL - self._information)
        self.curvature *= pools / (pools + _BOLDNESS - 1)
        self.curvature += covariance
        # Earlier days hold each entry by what its information is today.
        earlier = _POOL * self._earlier / _BOLDNESS * (self._earlier / pools) ** (_BOLDNESS - 1)
        entries = units.own(self._kept).sum(1, keepdims=True)
        caution = np.maximum(_CAUTION, _CAUTION_EACH * entries)
        step = units.newton(self.curvature, self._information * (caution + earlier), slope, self._kept)
        longest = _LONGEST_STEP * units.reach(self._information) / np.sqrt(entries.clip(_POOL))
        self.vector = self.vector + units.joined(step.clip(-longest, longest))
