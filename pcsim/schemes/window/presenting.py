"""Samples as the window's inputs. A long interval enters as several lags, with no sample until the last."""

from typing import Any

import numpy as np

from pcsim.circuit.network import Port
from pcsim.circuit.rules import Block
from pcsim.data.trial import Trial
from pcsim.errors import DataError
from pcsim.model.model import Model
from pcsim.model.switches import Switches
from pcsim.schemes.window.layout import WINDOW
from pcsim.schemes.window.levels import CLOCK
from pcsim.schemes.window.wiring import WindowWiring
from pcsim.support import limits

ROUNDING = 0.01  # ticks by which an interval may miss a whole number of them, as when times are rounded


def holds_causes(model: Model) -> bool:
    """Whether a white cause is held from sample to sample, so that each interval must be a single lag."""
    return not model.static and any(v.noise.any() and not v.smoothness for v in model.having("cause"))


class Jolts:
    """The twins' noise for one population, (presentation, row, 1, lane). It is drawn as needed, seeded by the time."""

    def __init__(self, wiring: WindowWiring, name: str, times: np.ndarray) -> None:
        self._seed, self._times = [wiring.seed, list(wiring.populations).index(name)], times.view(np.uint64)
        self._rows, self._lanes = wiring.populations[name].rows, wiring.lanes
        self.shape = len(times), self._rows, 1, self._lanes.size

    def __len__(self) -> int:
        return len(self._times)

    def __getitem__(self, presentations: slice) -> np.ndarray:
        times, twins = self._times[presentations].tolist(), self._lanes.twins
        draws = np.zeros((len(times), *self.shape[1:]))
        for own, time in zip(draws, times):
            own[:, 0, -twins:] = np.random.default_rng([*self._seed, time]).standard_normal((self._rows, twins))
        return draws


class Entering(Block):
    """The `new` rows of a trial. `records` (new row, channel, record) replace its outputs, if there are several."""

    def __init__(
        self, wiring: WindowWiring, trial: Trial, lengths: np.ndarray, new: slice, records: np.ndarray | None = None
    ) -> None:
        model, self.trial, self.lengths = wiring.model, trial.part(new), lengths[new]
        pieces = _pieces(wiring, self.trial.time, self.lengths)
        self.rows = rows = np.repeat(np.arange(len(pieces)), pieces)
        left = np.cumsum(pieces)[rows] - np.arange(len(rows)) - 1
        self.arrives, self.inputs = left == 0, dict[Port, Any]()

        drives = np.column_stack([trial.inputs, trial.time])
        now, start = drives[new][rows], np.vstack([drives[:1], drives[:-1]])[new][rows]
        held = np.array([known.hold for known in model.having("input") for _ in range(known.size)] + [False])
        shares = 1 - (left[:, None] + 1 - np.append(1, wiring.nodes.places)) / pieces[rows, None]
        known = start[:, :, None] + np.where(held, 0, now - start)[:, :, None] * shares[:, None]
        known[self.arrives, :, 0] = now[self.arrives]
        self.drives = known[:, :, 0]
        _check_smooth(model, start[self.arrives], np.where(held, start, now)[self.arrives])
        for name, span in (model.dynamics.inputs | {CLOCK: slice(-1, None)}).items():
            for at_nodes, values in ((False, known[:, span, :1]), (True, known[:, span, 1:])):
                if (name, at_nodes) in wiring.values:
                    self.inputs[wiring.values[name, at_nodes].ports("given")[0]] = values.reshape(len(rows), -1, 1, 1)

        observed = self.trial.observed[:, :, None] if records is None else records[:, :, wiring.lanes.record]
        observed = observed[rows, :, None]
        seen = ~np.isnan(observed) & self.arrives[:, None, None, None]
        for name, span in model.dynamics.observed.items():
            self.inputs[Port(f"{name}.sense")] = np.where(seen[:, span], observed[:, span], 0)
            self.inputs[Port(f"{name}.error", "present")] = seen[:, span]
        entering = np.where(self.lengths > 0, self.lengths / pieces, 1)[rows]
        self.inputs[Port(WINDOW, "entering")] = entering.reshape(-1, 1, 1, 1)
        times = np.ascontiguousarray(known[:, -1, 0])
        jolted = (name for name, population in wiring.populations.items() if "jolt" in population.held)
        jolts: dict[Port, Any] = {Port(name, "jolt"): Jolts(wiring, name, times) for name in jolted}
        self.inputs |= jolts


def _pieces(wiring: WindowWiring, time: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """How many lags each interval takes."""
    longest, whole = wiring.shape.longest, holds_causes(wiring.model)
    if wiring.model.static:
        return np.ones(len(time), int)
    pieces = (np.ceil(lengths / longest - 1e-9) if longest else np.rint(lengths)).clip(1)
    wrong = whole & (pieces > 1) | (not longest) & (lengths > 0) & (np.abs(lengths - pieces) > ROUNDING * pieces)
    for row in np.flatnonzero(wrong)[:1]:
        raise DataError(
            f"time: the interval before {time[row]:g} is {lengths[row]:.3g} of the usual, which this window cannot "
            f"hold. Give it longest={max(np.ceil(lengths[row]), 2) if whole else 1.25:g} or more."
        )
    if pieces.sum() > limits.SAMPLES:
        raise DataError(f"time: bridging its gaps takes over {limits.SAMPLES:,} intervals. Split it into trials.")
    return pieces.astype(int)


def _check_smooth(model: Model, starts: np.ndarray, ends: np.ndarray) -> None:
    """A polynomial cannot follow a flow that jumps or turns between two samples."""
    if model.dynamics.invariant:
        return
    cuts, firsts = Switches(model.dynamics, model.weights).each(starts, ends)
    for cut in np.flatnonzero(np.abs(cuts - 0.5) < 0.5 - ROUNDING)[:1]:
        row = np.searchsorted(firsts, cut, "right") - 1
        raise DataError(
            f"time: between {starts[row, -1]:g} and {ends[row, -1]:g} the equations switch or turn, which the window "
            'circuit cannot follow. Use scheme="sampled".'
        )
