"""Running a linear circuit and its gain rule in one compiled call a sample, at a fixed interval."""

from typing import Any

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
from pcsim.schemes.sampled.gains import InvariantGains
from pcsim.streaming.response import measure_response
from pcsim.streaming.window import WindowPlan
from pcsim.support.compiling import compiled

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


class Composed:
    """The circuit's `Response` to samples `length` ticks apart, whichever channels they lack.

    From `enter` on it holds the units' states and the rule's belief. It reads samples from `row`.
    """

    def __init__(self, plan: WindowPlan, rule: InvariantGains, length: float, row: np.ndarray) -> None:
        self.plan, self.length, self.interval = plan, length, length * plan.latents.tick
        self._size = plan.row.stop
        self._live, shown, self._onward = measure_response(plan, rule, length)
        drive = np.eye(len(row) - plan.outputs, shown.shape[1], plan.outputs)
        errors = np.r_[tuple(plan.parts[f"{name}.error"] for name in plan.model.dynamics.observed)]
        self._vectors = np.zeros((2, shown.shape[1]))  # the next, and the last that was used
        mismatch = shown[plan.parts["mismatch"]].copy()
        mismatch[:, -len(rule.belief.root) - plan.outputs :] = 0  # as the hold begins
        whole = _by_lanes(np.vstack([shown, drive, self._onward[self._live]]))
        units = _by_lanes(mismatch), whole, self._vectors, errors, plan.width, np.empty(plan.outputs)

        _, root, flat, spent = rule.belief
        transition, noise, slope, report = rule.matrices()
        self._sheet = new_workspace(root, flat, len(transition), noise.shape[1], plan.outputs, 0)
        self._spent, self._steady, sources = spent.copy(), np.zeros(1, bool), root.shape[1] + flat.shape[1]
        matrices = tuple(map(across, (transition, noise, slope, report, plan.latents.sensor)))
        room = padded_zeros(sources, len(report)), np.empty((sources + 1, len(root)))
        update = np.empty((plan.outputs, plan.outputs)), np.empty(plan.outputs), np.empty(len(report) + 1)
        gains = self._sheet, self._spent, matrices, room, np.zeros(plan.outputs, bool), self._steady, update
        self._parts = row, units, gains
        self._bundle = _bundled(self._parts)
        self._ahead = 0  # samples by which the machine and the rule are behind

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_bundle": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state, _bundle=_bundled(state["_parts"]))

    def enter(self, before: np.ndarray, rule: InvariantGains) -> None:
        """Take over from the machine and the rule, whose last row was `before`."""
        known = np.concatenate([before, before[self.plan.outputs :], self.plan.machine.cells[self._live], [1]])
        self._vectors[0, : len(known)], self._rule, self._ahead = known, rule, 0
        work, columns = self._sheet.work, slice(self._sheet.first, self._sheet.end)
        work[self._sheet.channels :][: self._sheet.size, columns] = rule.belief.root.T
        work[self._sheet.diffuse :, columns] = rule.belief.flat.T
        self._spent[:], self._steady[:] = rule.belief.spent, False

    def hand_back(self) -> int:
        """Bring the machine and the rule up to date. Returns how many samples they were behind."""
        if behind := self._ahead:
            self.plan.machine.cells[: len(self._onward)] = self._onward @ self._vectors[1]
            root, flat = root_and_flat(self._sheet, len(self._rule.belief.root))
            self._rule.belief = self._rule.belief._replace(root=root, flat=flat, spent=self._spent.copy())
            self._ahead = 0
        return behind

    def advance(self) -> np.ndarray | None:
        """The values of one more sample. None, with nothing changed, if it lacks an input or is diverging."""
        values = np.empty(self._size)
        if not _advance(self._bundle, values):
            return None
        self._ahead += 1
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
    sheet, spent, (transition, noise, slope, report, sensor), (shown, notes), seen, steady, update = gains
    whiten, scored, spread = update
    repeated = True
    for c in range(len(seen)):
        repeated &= seen[c] != np.isnan(row[c])
        seen[c] = not np.isnan(row[c])
    if repeated and steady[0]:
        return
    note(sheet, spent, notes)
    move(sheet, sheet.size, transition, noise)
    spend(sheet, spent, len(noise))
    spread[-1] = observe(sheet, slope, sensor, seen, whiten, scored)
    show(sheet, report, shown)
    conclude(sheet, shown, spent, spread[:-1])
    steady[0] = as_noted(sheet, spent, notes)


@compiled(fastmath=FAST, _nrt=False)
def _take(row: np.ndarray, units: tuple, gains: tuple, values: np.ndarray) -> bool:
    to_mismatch, to_all, vectors, errors, width, unweighted = units
    sheet, (whiten, scored, spread) = gains[0], gains[6]
    vector, last, channels, rows = vectors[0], vectors[1], sheet.channels, sheet.end - sheet.first
    known, total = len(vector) - rows - channels, 0.0
    for k in range(len(row)):
        vector[k] = 0.0 if k < channels and np.isnan(row[k]) else row[k]
    for k in range(known):
        total += abs(vector[k])
    for k in range(sheet.size):
        total += sheet.work[channels + k, sheet.first + k]
    if not total < _HUGE:
        return False
    _follow_gains(row, gains)

    for k in range(len(vector)):
        last[k] = vector[k] if k < known else 0.0
    mismatch, out = to_mismatch[3][0], to_all[3][0]
    _times(to_mismatch, last)
    for c in range(channels):
        innovation = dot(whiten[c], mismatch)
        add_scaled(last[known : known + rows], innovation, sheet.work[c][sheet.first :])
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
    return True


@compiled()
def _advance(bundle: Any, values: np.ndarray) -> bool:
    row, units, gains = bundle.parts
    return _take(row, units, gains, values)
