"""Running the units while their weights stay as they are."""

import numpy as np
from numba import njit

from pcsim.engines.composition import Composition, worth_composing
from pcsim.gaussian.roots import dot
from pcsim.streaming.window import WindowPlan

_OPTIMISM = 8  # a spell of fixed weights is expected to last this many times as long as it has so far


class Settled:
    """The circuit at its present weights, which suit samples `length` ticks apart that lack the `missing`.

    It is stepped until composing its steps into one matrix would pay. The matrix takes the vector
    [row, inputs and time before it, live cells, 1] to [record, inputs and time, live cells].
    """

    def __init__(self, plan: WindowPlan, length: float, missing: np.ndarray) -> None:
        self.plan, self.length, self.interval = plan, length, length * plan.latents.tick
        self.missing, self.weights = missing, plan.machine.weights.copy()
        self._feed, self._count = plan.feed(length), 0
        self._matrix: np.ndarray | None = None
        self._live, self._ahead = np.empty(0, int), False  # whether the machine's cells are out of date

    def suits(self, plan: WindowPlan, length: float, missing: np.ndarray) -> bool:
        """Whether a circuit has come back to these weights."""
        return (
            plan is self.plan
            and length == self.length
            and np.array_equal(missing, self.missing)
            and np.allclose(plan.machine.weights, self.weights, rtol=1e-10, atol=0)
        )

    def enter(self, before: np.ndarray) -> None:
        """Take over from the machine, whose last row was `before`."""
        vector = np.concatenate([before, before[self.plan.outputs :], self.plan.machine.cells[self._live], [1]])
        self._vectors = np.array([vector, vector])  # the next, and the last that was used

    def leave(self) -> None:
        """Hand the units' states back to the machine."""
        if self._ahead:
            self.plan.machine.cells[: len(self._onward)] = self._onward @ self._vectors[1]
            self._ahead = False

    def advance(self, row: np.ndarray) -> np.ndarray | None:
        """The record of one more sample. None, with nothing changed, if it has other gaps or is diverging."""
        record = np.empty(self.plan.width)
        if self._matrix is not None:
            if not _advance(self._matrix, self._vectors, row, self.missing, record):
                return None
            self._ahead = True
            return record
        machine, vector = self.plan.machine, self._vectors[0]
        if not (_place(vector, row, self.missing) and np.abs(machine.cells).max() < 1e100):
            return None
        machine.step(0, (self._feed @ vector[:-1])[None], record[None], 0, self.plan.circuit.steps)
        self._count += 1
        if worth_composing(machine.program, _OPTIMISM * self._count):
            self._compose(machine.composed(), len(row))
        self.enter(row)
        return record

    def _compose(self, composition: Composition, size: int) -> None:
        self._live, live, outputs = composition.live, len(composition.live), self.plan.outputs

        def from_vector(matrix: np.ndarray) -> np.ndarray:
            return np.hstack([matrix[:, live:-1] @ self._feed, matrix[:, :live], matrix[:, -1:]])

        self._onward = from_vector(composition.onward)
        drive = np.eye(size - outputs, self._onward.shape[1], outputs)
        parts = [from_vector(composition.shown), drive, self._onward[self._live]]
        self._matrix = np.ascontiguousarray(np.vstack(parts))


@njit(cache=True)
def _place(vector: np.ndarray, row: np.ndarray, missing: np.ndarray) -> bool:
    """Put a row at the head of the vector. False unless just the `missing` are NaN, and nothing is huge."""
    for k in range(len(row)):
        if np.isnan(row[k]) != missing[k]:
            return False
        vector[k] = 0.0 if missing[k] else row[k]
    total = 0.0
    for value in vector:
        total += abs(value)
    return total < 1e100


@njit(cache=True)
def _advance(matrix: np.ndarray, vectors: np.ndarray, row: np.ndarray, missing: np.ndarray, record: np.ndarray) -> bool:
    vector, last = vectors[0], vectors[1]
    if not _place(vector, row, missing):
        return False
    for k in range(len(vector)):
        last[k] = vector[k]
    for k in range(len(record)):
        record[k] = dot(matrix[k], last)
    for k in range(len(matrix) - len(record)):
        vector[len(row) + k] = dot(matrix[len(record) + k], last)
    return True
