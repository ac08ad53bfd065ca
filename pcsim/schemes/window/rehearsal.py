"""Choosing a window's settings, by running it on the model's own dreams.

Each dream is watched by three lanes. A setting is in doubt if the lane with less of it answers differently, or for the
nodes, if a circuit with one more does. The one most in doubt is raised, until none is.
"""

from collections.abc import Iterator
from operator import attrgetter
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from pcsim.circuit.network import Diverged
from pcsim.data.trial import Trial
from pcsim.engines.rows import RowMachine
from pcsim.errors import NumericalError
from pcsim.model.model import Model
from pcsim.run.dreams import Dreams
from pcsim.schemes.window.action import Action
from pcsim.schemes.window.layout import Lanes, Start, WindowShape
from pcsim.schemes.window.presenting import Entering
from pcsim.schemes.window.readout import reported
from pcsim.schemes.window.scaling import Scaling
from pcsim.schemes.window.settling import MOST, distances, raised, refusal
from pcsim.schemes.window.wiring import WindowWiring

# In s.d.s, by whether the model is linear. The answer is nearer the exact one than these lanes are to it. A nonlinear
# answer is a mode, so it is held only to what would add a twentieth to its error.
_TOLERANCE = {
    True: {"steps": 0.035, "lags": 0.04, "nodes": 0.012, "drift": 0.06},
    False: {"steps": 0.15, "lags": 0.4, "nodes": 0.1},
}
# Past this many channels times lags times steps, a linear model's tolerances widen as a power of it, up to a factor.
_CHEAP, _WIDENING, _WIDEST = 20_000, 0.35, 2.5
_LAST_RESORT = 1.5  # times its tolerance, for a setting that can rise no further
_BOLDNESS = {"steps": 0.4, "lags": 0.15}  # the power of its doubt by which a setting rises faster, up to a doubt of 8
_FIRST_STEPS = 32  # fewer cannot damp the ringing
_SCORED, _AT_ONCE = 12, 6  # samples, once the window has filled one and a half times; and between looks at the doubts
_FORGETFUL, _TETHER = 8, 1.5  # lags past which a nonlinear window is tethered; and then by so many s.d.s of its error
_LONGER, _LONG_RUN = 3, 48  # times the lags, and samples, that show a drift
_LOST, _AMPLE = 2.0, WindowShape(lags=32, nodes=3, steps=600)  # a misfit; and settings that hold on to a chaotic path
_LARGE, _FINENESS = 400, 32  # channels, which stand in for more dreams; and in smaller models, a dream's steps a tick
_REHEARSED: WeakKeyDictionary[Model, dict[tuple, dict[str, Any]]] = WeakKeyDictionary()


class Outcome(NamedTuple):
    """A run's `answers` (sample, record, channel) and their error `variance` (sample, 1, channel).

    Attributes:
        apart: how far the hasty and the short lanes were, as "steps" and "lags".
        misfit: its action over what a settled window's would be, over the most that chance allows.
    """

    answers: np.ndarray
    variance: np.ndarray
    apart: dict[str, float]
    misfit: float


class Audition(NamedTuple):
    shape: WindowShape
    doubts: dict[str, float]

    @property
    def worst(self) -> float:
        return max(self.doubts.values(), default=0.0)


def rehearsed(
    model: Model, trial: Trial, tick: float, lookahead: int, longest: float, start: Start, given: dict[str, Any]
) -> dict[str, Any]:
    """The settings, with those that are `given` as None filled in. No output of the trial is read."""
    drives = np.column_stack([trial.inputs, trial.time])[: 1 if model.dynamics.invariant else 2 * MOST.lags]
    key = round(np.log(tick), 6), lookahead, longest, len(trial) > 1, drives[:, :-1].tobytes(), repr(given)
    known = _REHEARSED.setdefault(model, {})
    if key not in known:
        known[key] = Rehearsal(model, drives, tick, lookahead, longest, start, len(trial) > 1).choose(given)
    return known[key]


class Rehearsal:
    """Unless it is to go `onward`, the window is for a single sample. Known inputs stay at the last of the `drives`."""

    def __init__(
        self, model: Model, drives: np.ndarray, tick: float, lookahead: int, longest: float, start: Start, onward: bool
    ) -> None:
        self.model, self.tick, self.lookahead, self.longest, self.start = model, tick, lookahead, longest, start
        self._drives, self._onward, self._dreamt = drives, onward or model.static, list[tuple[np.ndarray, ...]]()
        self._channels, random = model.dynamics.channels, np.random.default_rng(1)
        self.lanes = Lanes(2, idle=2) if self._channels > _LARGE else Lanes(5, idle=1)
        self._dreams = dreams = Dreams(model, tick, self.lanes.records, random)
        dreams.fineness = dreams.fineness if self._channels > _LARGE else _FINENESS
        dreams.states[:] = start.mean[:, None] + start.sd[:, None] * random.standard_normal(dreams.states.shape)

    def choose(self, given: dict[str, Any]) -> dict[str, Any]:
        static = self.model.static
        least = {"lags": 1 if static else 3 + 2 * self.lookahead, "nodes": 2 * (not static), "steps": _FIRST_STEPS}
        self._free = [name for name in given if given[name] is None and not (static and name in ("lags", "nodes"))]
        shape = WindowShape(
            longest=self.longest, **least | {name: given[name] for name in given if given[name] is not None}
        )
        tried = list(self._climb(shape))
        best = min(reversed(tried), key=attrgetter("worst"))
        if not self.model.linear and best.worst <= _LAST_RESORT < tried[-1].worst:
            self._free = [name for name in self._free if name == "nodes"]  # a longer window can lose the path
            tried = list(self._climb(best.shape))
        shape, doubts = tried[-1]
        if tried[-1].worst > _LAST_RESORT:
            raise NumericalError(refusal(max(doubts, key=doubts.__getitem__), shape, "on the model's own dreams"))
        return {name: getattr(shape, name) for name in given}

    def _climb(self, shape: WindowShape) -> Iterator[Audition]:
        while True:
            outcome = self.run(shape, judged=True)
            yield Audition(shape, doubts := self._doubts(shape, outcome))
            if not (more := self._next(shape, doubts)):
                return
            shape = self._tethered(more, outcome, doubts)

    def _tolerance(self, shape: WindowShape, name: str) -> float:
        widening = np.clip((self._channels * shape.lags * shape.steps / _CHEAP) ** _WIDENING, 1, _WIDEST)
        return _TOLERANCE[self.model.linear][name] * (float(widening) if self.model.linear else 1)

    def _doubts(self, shape: WindowShape, outcome: Outcome | None) -> dict[str, float]:
        """By free setting, its distance over its tolerance. Dearer checks wait until the cheaper ones are met."""
        if not outcome:
            return {"steps" if self.model.linear else "margin": np.inf}
        if outcome.misfit > _LOST and not self.model.linear and (lost := self._lost(shape)):
            return {lost: min(outcome.misfit, 8)}
        doubts = {name: far / self._tolerance(shape, name) for name, far in outcome.apart.items() if name in self._free}
        if "nodes" in self._free and not self._next(shape, doubts) and max([0, *doubts.values()]) <= _LAST_RESORT:
            doubts["nodes"] = self._coarseness(shape, outcome) / self._tolerance(shape, "nodes")
        met = not self._next(shape, doubts) and max([0, *doubts.values()]) <= _LAST_RESORT
        if met and self.model.linear and self._onward and "lags" in self._free:
            doubts["lags"] = max(doubts["lags"], self._drift(shape) / self._tolerance(shape, "drift"))
        # Lanes can agree on a poor answer, where a mode is too slow for any of them to move it.
        if outcome.misfit > 1 and (not self._next(shape, doubts) or max(doubts.values()) <= _LAST_RESORT):
            name = "steps" if self.model.linear or shape.lags >= MOST.lags / 2 else "lags"
            doubts[name] = max(doubts.get(name, 0), outcome.misfit**2)
        return doubts

    def _lost(self, shape: WindowShape) -> str | None:
        """Lanes that have lost the path say nothing by their distances, so the settings rise in proportion."""
        shares = {name: getattr(shape, name) / getattr(_AMPLE, name) for name in ("lags", "nodes", "steps")}
        return min(
            (name for name in shares if name in self._free and shares[name] < 1), key=shares.__getitem__, default=None
        )

    def _next(self, shape: WindowShape, doubts: dict[str, float]) -> WindowShape | None:
        """With more of the setting that is most in doubt, if there can be. A near miss leaves others their turn."""
        for name in sorted((name for name in doubts if doubts[name] > 1), key=doubts.__getitem__, reverse=True):
            more = name in self._free and raised(shape, name, min(doubts[name], 8) ** _BOLDNESS.get(name, 0))
            if more or doubts[name] > _LAST_RESORT:
                return more or None
        return None

    def _tethered(self, shape: WindowShape, outcome: Outcome | None, doubts: dict[str, float]) -> WindowShape:
        """A chaotic model never forgets, so its oldest states must be free to move by about their error."""
        forgets = shape.lags <= _FORGETFUL or (doubts.get("lags", 0) <= 1 and not np.any(shape.arrival_sd))
        if not outcome or forgets or "arrival_sd" not in self._free:
            return shape
        variance = np.median(outcome.variance[:, 0, : len(self.start.mean)], 0) / max(outcome.misfit, 1)
        return shape._replace(arrival_sd=[float(f"{sd:.2g}") for sd in _TETHER * np.sqrt(variance)])

    def _coarseness(self, shape: WindowShape, outcome: Outcome) -> float:
        """How far another node moves the answer, less what may come of settling differently."""
        if not (finer := self.run(shape._replace(nodes=shape.nodes + 1, steps=shape.steps * 4 // 3))):
            return 0.0
        [apart] = self._typical(np.stack([outcome.answers, finer.answers], -1), outcome.variance)
        return float(max(apart**2 - 0.5 * outcome.apart["steps"] ** 2, 0) ** 0.5)

    def _drift(self, shape: WindowShape) -> float:
        """How far a much longer window moves the end of a long run. Short ones can all drift away together."""
        longer = shape._replace(lags=min(_LONGER * shape.lags, MOST.lags))
        short, long = (self.run(each, least=_LONG_RUN) for each in (shape, longer))
        if not short or not long:
            return 0.0 if short else np.inf
        count = min(len(short.answers), len(long.answers))
        late = slice(count // 2, count)
        [apart] = self._typical(np.stack([long.answers[late], short.answers[late]], -1), long.variance[late])
        return float(apart)

    def _dream(self, count: int) -> tuple[Trial, np.ndarray, np.ndarray, np.ndarray]:
        """The first so many samples: their trial and lengths, and the truth and outputs (sample, channel, record)."""
        while (row := len(self._dreamt)) < count:
            length = (1.0, self.longest, 1.0, 0.75)[row % 4] if self.longest else 1.0
            length, drives = length * bool(row), self._drives[min(row, len(self._drives) - 1)].copy()
            drives[-1] = self._dreamt[-1][0][-1] + length * self.tick if row else drives[-1]
            self._dreamt.append((drives, np.array(length), *self._dreams.step(length, drives[:, None])))
        drives, lengths, truth, outputs = map(np.array, zip(*self._dreamt[:count]))
        return Trial(drives[:, -1], outputs[:, :, 0], drives[:, :-1], np.zeros(count)), lengths, truth, outputs

    def run(self, shape: WindowShape, judged: bool = False, least: int = 0) -> Outcome | None:
        """None if it diverges. If a linear model's is `judged`, it stops once a setting is sure to be in doubt."""
        wiring, records, lag = WindowWiring(self.model, self.tick, shape, self.lanes, self.start), self.lanes.records, 0
        count, scaling = 1, Scaling(wiring)
        if self._onward:
            count, lag = max(3 * shape.lags // 2 + _SCORED, least), min(self.lookahead, shape.lags - 1)
        circuit = wiring.circuit(scaling.scales())
        action, end = Action(wiring, circuit), [circuit.steps]
        probes = action.probes(end, records) | {"reported": reported(wiring, circuit.steps, lag + 1)}
        machine = RowMachine(circuit, list(probes.values()), scaling if scaling.varies else None)
        (trial, lengths, truth, outputs), parts = self._dream(count), []
        for first in range(0, count, _AT_ONCE):
            rows = slice(first, first + _AT_ONCE)
            scaling.begin(block := Entering(wiring, trial, lengths, rows, outputs[rows]))
            try:
                for _, groups in machine.run(block.inputs):
                    recorded = dict(zip(probes, groups))
                    units = groups[-1].reshape(len(groups[-1]), -1, lag + 1, self.lanes.size)[:, :, -1, : 3 * records]
                    parts.append((np.moveaxis(units.reshape(*units.shape[:2], 3, records), -1, 1), *action(recorded)))
            except Diverged:
                return None
            units, whole, _, leaving = map(np.concatenate, zip(*parts))
            if not np.abs(units).max() < 1e100:
                return None
            if len(units) > lag:
                gained = np.diff(whole, axis=0, prepend=0) + np.vstack([0 * leaving[:1], leaving[:-1]])
                outcome = self._outcome(units[lag:], truth, 2 * gained / outputs.shape[1], outputs.shape[1])
                sure = 2 * (count / len(units)) ** 0.5  # however well the rest goes, it will be twice too far
                doubts = (
                    far / self._tolerance(shape, name) for name, far in outcome.apart.items() if name in self._free
                )
                if judged and self.model.linear and max(doubts, default=0) > sure:
                    break
        return outcome

    def _outcome(self, units: np.ndarray, truth: np.ndarray, misfits: np.ndarray, outputs: int) -> Outcome:
        """Of `units` (sample, record, channel, kind of lane) and `misfits` (sample, record)."""
        squares = (units[..., 0] - truth[: len(units)].swapaxes(1, 2)) ** 2
        if self.model.linear:
            variance, misfit = squares.mean(1, keepdims=True), misfits.mean()
        else:  # a dream may take a while to lock on, and one or two may never
            units, squares, misfits = (part[len(part) // 2 :] for part in (units, squares, misfits))
            variance, misfit = np.median(squares.mean(0), 0) + 0 * squares[:, :1], np.median(misfits.mean(0))
        variance = np.maximum(variance, np.median(variance, 0))
        chance = 1.25 + 5 * (2 / (misfits.size * outputs)) ** 0.5
        apart = dict(zip(("steps", "lags"), self._typical(units, variance).tolist()))
        return Outcome(units[..., 0], variance, apart, float(misfit / chance))

    def _typical(self, units: np.ndarray, variance: np.ndarray) -> np.ndarray:
        """Each later lane's RMS distance from the first, in the variable where it is largest."""
        by_record = distances(self.model, units, variance).mean(0)
        return np.sqrt((by_record.mean(0) if self.model.linear else np.median(by_record, 0)).max(0))
