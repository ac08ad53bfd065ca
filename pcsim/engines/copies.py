"""The native engine for a circuit that has copies. Those that have no share are not stepped."""

from collections.abc import Sequence

import numpy as np

from pcsim.circuit.network import Circuit, Diverged, Port, Probe
from pcsim.circuit.rules import SHARES, Changes, Rule, for_copies
from pcsim.engines import kernel
from pcsim.engines.native import NativeMachine
from pcsim.support.compiling import compiled
from pcsim.support.state import State


class CopiesMachine(NativeMachine):
    """`_cells` and `_weights` have a row for each copy that has a share."""

    def __init__(self, circuit: Circuit, groups: Sequence[Sequence[Probe]], rule: Rule | None = None) -> None:
        super().__init__(circuit, groups, rule)
        self.resume(([self.cells[None, : self.program.code.rates], self.weights[None], np.ones(1)], []))

    def state(self) -> State:
        return [self._cells[:, : self.program.code.rates].copy(), self._weights.copy(), self._shares], []

    def resume(self, state: State) -> None:
        cells, weights, self._shares = state[0]
        self._cells, self._weights = np.zeros((len(cells), self.program.size)), weights.copy()
        self._cells[:, : cells.shape[1]], self._fresh = cells, False

    def read(self, port: Port) -> np.ndarray:
        cells = self.program.cells[port]
        if cells.start >= self.program.kept and not self._fresh:
            self._fresh = True
            _refresh(self.program.code, self._cells, self._weights)
        return self._cells[:, cells]

    def change(self, changes: Changes) -> None:
        if not hasattr(self, "_shares"):
            super().change(changes)
            return
        if SHARES in changes:
            self._shares, had = np.asarray(changes[SHARES]), len(self._shares)
            if len(self._shares) != had:
                self._cells, self._weights = (
                    for_copies(rows, len(self._shares)) for rows in (self._cells, self._weights)
                )
        for name, value in changes.items():
            if name in self.program.weights:
                self._weights[:, self.program.weights[name]] = for_copies(value, len(self._shares))
            elif name != SHARES:
                self._cells[:, self.program.shared[name]] = value
        self._fresh = False

    def _coast(self, sample: int, inputs: np.ndarray, out: np.ndarray, fixed_for: int) -> None:
        self.step(sample, inputs, out, 0, self._total)

    def step(self, sample: int, inputs: np.ndarray, out: np.ndarray, first_step: int, last_step: int) -> None:
        if not first_step:
            out[:] = 0
        state = self.program.code, self._cells, self._weights, self._memory, self.input_cells
        copy, row = _advance(*state, inputs, self.program.taps, out, first_step, last_step, self._shares)
        self._fresh = False
        if row >= 0:
            self.cells = self._cells[copy]
            raise Diverged(self._culprit(), sample + row)


@compiled()
def _refresh(code: kernel.Code, cells: np.ndarray, weights: np.ndarray) -> None:
    for copy in range(len(cells)):
        kernel.execute(code, 2, cells[copy], weights[copy])


@compiled()
def _advance(
    code: kernel.Code, cells: np.ndarray, weights: np.ndarray, memory: np.ndarray, input_cells: np.ndarray,
    inputs: np.ndarray, taps: kernel.Taps, out: np.ndarray, first_step: int, last_step: int, shares: np.ndarray,
) -> tuple[int, int]:  # fmt: skip
    """`kernel.advance`, adding each copy's share of the recordings to `out`. Returns any copy and row that diverged."""
    own, draws = np.zeros(out.shape), np.zeros((0, 0))
    for copy in range(len(shares)):
        row = kernel.advance(
            code, cells[copy], weights[copy], memory, input_cells, inputs, taps, own, first_step, last_step, None, draws
        )
        if row >= 0:
            return copy, row
        for row in range(len(out)):
            for k in range(out.shape[1]):
                out[row, k] += shares[copy] * own[row, k]
    return -1, -1
