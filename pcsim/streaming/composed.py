"""Running a linear circuit and its gain rule in one compiled call a sample, at a fixed interval."""

from typing import Any, cast

import numpy as np
from numba import types
from numba.experimental import structref

from pcsim._kernels import (
    FAST,
    WIDTH,
    across,
    add_scaled,
    as_noted,
    conclude,
    dot,
    load,
    mix,
    move,
    new_workspace,
    note,
    observe,
    padded_zeros,
    root_and_flat,
    show,
    spend,
    store,
    whole_lanes,
)
from pcsim.run.simulator import Simulator
from pcsim.schemes.sampled.gains import InvariantGains
from pcsim.schemes.sampled.readout import SampledReadout
from pcsim.streaming.reading import Spans
from pcsim.streaming.response import measure_response
from pcsim.streaming.samples import SampleReader
from pcsim.streaming.watch import Watch
from pcsim.support.compiling import compiled
from pcsim.support.self_check import ALARM, heard

_HUGE = 1e100  # past this a sample is stepped, so that any divergence is named


@structref.register
class _BundleType(types.StructRef):
    pass


class _Bundle(structref.StructRefProxy):
    """Arrays that compiled code takes as one pointer. Passing them singly would take longer than a sample."""


structref.define_proxy(_Bundle, _BundleType, ["parts"])


@compiled()
def _bundled(parts: tuple) -> Any:
    return _Bundle(parts)


class Composed(Spans):
    """The circuit's `Response` to samples `length` ticks apart, whichever channels they lack.

    From `enter` on it holds the units' states and the rule's covariance, and reads samples from the reader's row.
    A sample's values are what the probes record, its s.d.s, the constant part of its free energy, its row,
    and whether it was a surprise.

    Attributes:
        ahead: the samples by which the simulator is behind.
    """

    def __init__(
        self, simulator: Simulator, rule: InvariantGains, watch: Watch, reader: SampleReader, length: float
    ) -> None:
        self.simulator, self.rule, self.reader, latents = simulator, rule, reader, rule.latents
        self.watch, self._level = watch, np.zeros(1)
        self.length, self.interval, self.ahead = length, length * latents.tick, 0
        self._live, shown, self._onward = measure_response(simulator, rule, reader, length)
        row, outputs, width, reported = reader.row, reader.outputs, len(shown), latents.noise_channels
        names = [name for monitor in simulator.monitors for name in monitor.probes]
        self._spans = spans = {name: span for name, (span, _) in zip(names, simulator.machine.program.columns)}
        by_variable = {name: spans[port.population] for name, port in simulator.plan.ports.errors.items()}
        super().__init__(latents.model, spans["means"].stop - reported, width, by_variable)
        self._size, self._means = width + reported + len(row) + 2, shown[spans["means"]]

        drive = np.eye(len(row) - outputs, shown.shape[1], outputs)
        errors = np.r_[tuple(self.errors[name] for name in latents.model.dynamics.observed)]
        self._vectors = np.zeros((2, shown.shape[1]))  # the next, and the last that was used
        root, flat, spent = rule.tracker.root, rule.tracker.flat, rule.tracker.spent
        mismatch = shown[spans["mismatch"]].copy()
        mismatch[:, -len(root) - outputs :] = 0  # as the hold begins
        whole = _by_lanes(np.vstack([shown, drive, self._onward[self._live]]))
        units = _by_lanes(mismatch), whole, self._vectors, errors, width, np.empty(outputs), self._level

        transition, noise = rule.move[:2]
        self._workspace = new_workspace(root, flat, len(transition), noise.shape[1], outputs, 0)
        self._spent, self._steady, sources = spent.copy(), np.zeros(1, bool), root.shape[1] + flat.shape[1]
        matrices = tuple(map(across, (transition, noise, rule.slope, rule.report, latents.observation.root)))
        room = padded_zeros(sources, reported), np.empty((sources + 1, len(root)))
        update = np.empty((outputs, outputs)), np.empty(outputs), np.empty(reported + 1)
        gains = self._workspace, self._spent, matrices, room, np.zeros(outputs, bool), self._steady, update
        self._parts = row, units, gains
        self._bundle = _bundled(self._parts)

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_bundle": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state, _bundle=_bundled(state["_parts"]))

    def enter(self, before: np.ndarray) -> None:
        """Take over from the simulator, whose last row was `before`."""
        known = np.concatenate([before, before[self.reader.outputs :], self.simulator.machine.cells[self._live], [1]])
        self._vectors[0, : len(known)], self.ahead, tracker = known, 0, self.rule.tracker
        work, columns = self._workspace.work, slice(self._workspace.first, self._workspace.end)
        work[self._workspace.channels :][: self._workspace.size, columns] = tracker.root.T
        work[self._workspace.diffuse :, columns] = tracker.flat.T
        self._spent[:], self._steady[:], self._level[:] = tracker.spent, False, self.watch.level

    def last_row(self) -> np.ndarray:
        """While it is `ahead`. Missing values are 0."""
        return self._vectors[1, : len(self.reader.row)].copy()

    def hand_back(self) -> None:
        """Bring the simulator up to date."""
        simulator, tracker, last = self.simulator, self.rule.tracker, self._vectors[1]
        simulator.machine.cells[: len(self._onward)] = self._onward @ last
        simulator.held, self.ahead = self.reader.as_trial(self.last_row()[None]), 0
        cast(SampledReadout, simulator.plan.readout).recent = self._means @ last
        tracker.root, tracker.flat = root_and_flat(self._workspace, len(tracker.root))
        tracker.spent, self.watch.level = self._spent.copy(), float(self._level[0])
        self.rule.unsettle()

    def free_energy(self, values: np.ndarray) -> float:
        first = -len(self.reader.row) - 1
        sample, constant = self.reader.as_trial(values[None, first:-1]), values[first - 1]
        units = [values[None, None, self._spans[name]] for name in ("mismatch", "prior", "moved")]
        squares = cast(SampledReadout, self.simulator.plan.readout).half_squares(~np.isnan(sample.observed), *units)
        return float(np.sum(squares) + constant - sample.log_jacobian[0])

    def advance(self) -> np.ndarray | None:
        """The values of one more sample. None, with nothing changed, if it lacks an input or is diverging."""
        values = np.empty(self._size)
        if not _advance(self._bundle, values):
            return None
        self.ahead += 1
        return values


def _by_lanes(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """For each lane of rows, where its columns that are not zero start; those; their entries; room for a product."""
    out = padded_zeros(2, len(matrix))  # its second row stays zero
    padded = np.zeros((whole_lanes(len(matrix)), matrix.shape[1]))
    padded[: len(matrix)] = matrix
    lanes = padded.reshape(-1, WIDTH, matrix.shape[1]).mT
    lane, column = np.nonzero(lanes.any(2))
    entries = padded_zeros(len(lane), WIDTH)
    entries[:] = lanes[lane, column]
    return np.searchsorted(lane, np.arange(len(lanes) + 1)), column.astype(np.uint64), entries, out


@compiled(_nrt=False)
def _times(matrix: tuple, vector: np.ndarray) -> None:
    """Put the product in the first row of the matrix's room."""
    starts, columns, entries, out = matrix
    for lane in range(len(starts) - 1):
        total = load(out, 1, 0)
        for k in range(starts[lane], starts[lane + 1]):
            total = mix(vector[columns[k]], load(entries, k, 0), 1.0, total)
        store(out, 0, lane * WIDTH, total)


@compiled(_nrt=False)
def _follow_gains(row: np.ndarray, gains: tuple) -> None:
    """Take the covariance through a sample, unless it has settled for samples like this."""
    workspace, spent, (transition, noise, slope, report, sensor), (shown, notes), seen, steady, update = gains
    whiten, scored, spread = update
    repeated = True
    for c in range(len(seen)):
        repeated &= seen[c] != np.isnan(row[c])
        seen[c] = not np.isnan(row[c])
    if repeated and steady[0]:
        return
    note(workspace, spent, notes)
    move(workspace, workspace.size, transition, noise)
    spend(workspace, spent, len(noise))
    spread[-1] = observe(workspace, slope, sensor, seen, whiten, scored)
    show(workspace, report, shown)
    conclude(workspace, shown, spent, spread[:-1])
    steady[0] = as_noted(workspace, spent, notes)


@compiled(fastmath=FAST, _nrt=False)
def _take(row: np.ndarray, units: tuple, gains: tuple, values: np.ndarray) -> bool:
    to_mismatch, to_all, vectors, errors, width, unweighted, level = units
    workspace, (whiten, scored, spread) = gains[0], gains[6]
    vector, last, channels, rows = vectors[0], vectors[1], workspace.channels, workspace.end - workspace.first
    known, total = len(vector) - rows - channels, 0.0
    for k in range(len(row)):
        vector[k] = 0.0 if k < channels and np.isnan(row[k]) else row[k]
    for k in range(known):
        total += abs(vector[k])
    for k in range(workspace.size):
        total += workspace.work[channels + k, workspace.first + k]
    if not total < _HUGE:
        return False
    _follow_gains(row, gains)

    for k in range(len(vector)):
        last[k] = vector[k] if k < known else 0.0
    mismatch, out = to_mismatch[3][0], to_all[3][0]
    _times(to_mismatch, last)
    squares, seen, counted = 0.0, 0, 0.0
    for c in range(channels):
        innovation = dot(whiten[c], mismatch)
        squares, seen, counted = squares + innovation**2, seen + gains[4][c], counted + scored[c]
        add_scaled(last[known : known + rows], innovation, workspace.work[c][workspace.first :])
        add_scaled(last[known + rows :], innovation * scored[c], whiten[c])
    _times(to_all, last)
    for k in range(len(row), known - 1):
        vector[k] = out[width + k - len(row)]
    for k in range(width):
        values[k] = out[k]
    for c in range(channels):
        unweighted[c] = out[errors[c]]
    for c in range(channels):
        values[errors[c]] = dot(whiten[c], unweighted)
    for k in range(len(spread)):
        values[width + k] = spread[k]
    for k in range(len(row)):
        values[width + len(spread) + k] = row[k]
    values[-1] = 0.0
    if counted == seen > 0:
        level[0] = heard(level[0], squares / seen, seen)
        values[-1] = level[0] >= ALARM
    return True


@compiled()
def _advance(bundle: Any, values: np.ndarray) -> bool:
    row, units, gains = bundle.parts
    return _take(row, units, gains, values)
