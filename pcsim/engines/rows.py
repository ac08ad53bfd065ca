"""The native engine for a circuit whose units lie in rows."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from pcsim._kernels import VECTOR_BYTES
from pcsim.circuit.network import Port
from pcsim.circuit.rules import Changes
from pcsim.engines import kernel
from pcsim.engines.native import NativeMachine
from pcsim.engines.row_program import RowProgram


class RowMachine(NativeMachine):
    """Its `weights` are those of the program's terms, which follow the `_synapses`' own."""

    program: Any
    _compile = RowProgram

    def _allocate(self) -> None:
        program = self.program
        spare = np.zeros(program.size + VECTOR_BYTES, program.dtype)
        first = -spare.ctypes.data % VECTOR_BYTES // spare.itemsize  # aligned rows load twice as fast
        self.cells = spare[first : first + program.size]
        self._synapses = np.concatenate([*(p.weights for p in program.circuit.projections.values()), [1.0]])
        self.weights = (program.factors * self._synapses[program.synapses]).astype(program.dtype)
        self._terms: dict[str, np.ndarray] = {}

    def _view(self, port: Port) -> np.ndarray:
        population, lanes = self.program.circuit.populations[port.population], self.program.circuit.lanes
        rows = self.cells[self.program.cells[port]].reshape(population.rows, -1)
        return rows[:, : population.lags * lanes].reshape(population.rows, population.lags, lanes)

    def read(self, port: Port) -> np.ndarray:
        if self.program.cells[port].start >= self.program.kept:
            kernel.execute(self.program.code, 2, self.cells, self.weights)
        return self._view(port)

    def change(self, changes: Changes) -> None:
        program = self.program
        for name, value in changes.items():
            if name in program.weights:
                span = program.weights[name]
                if name not in self._terms:
                    self._terms[name] = np.flatnonzero(
                        (span.start <= program.synapses) & (program.synapses < span.stop)
                    )
                self._synapses[span], terms = value, self._terms[name]
                self.weights[terms] = program.factors[terms] * self._synapses[program.synapses[terms]]
        super().change({name: value for name, value in changes.items() if name not in program.weights})

    def _input_cells(self, inputs: Mapping[Port, Any]) -> np.ndarray:
        return np.concatenate([self.program.indices(port, rows.shape[2]).ravel() for port, rows in inputs.items()])

    def _input_rows(self, inputs: Mapping[Port, Any], stretch: slice) -> np.ndarray:
        lanes, count = self.program.circuit.lanes, stretch.stop - stretch.start
        parts = (np.broadcast_to(rows[stretch], (count, *rows.shape[1:3], lanes)) for rows in inputs.values())
        return np.concatenate([part.reshape(count, -1) for part in parts], axis=1, dtype=self.program.dtype)
