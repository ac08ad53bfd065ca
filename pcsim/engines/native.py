"""The native engine: a circuit's program, stepped by one cached Numba kernel."""

from bisect import bisect_left
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from pcsim.circuit.network import SPIKE, Circuit, Diverged, Port, Probe
from pcsim.circuit.rules import Changes, Rule
from pcsim.engines import kernel
from pcsim.engines.composition import Composition, worth_composing
from pcsim.engines.neurons import Neurons
from pcsim.engines.program import Program
from pcsim.support.state import State, Stateful

_CHUNK_VALUES = 1_000_000  # keeps a stretch's recordings small
_CHUNK_STEPS, _CHUNK_NEURON_STEPS = 2_000_000, 200_000_000  # keep progress and Ctrl+C lively
_NO_DRAWS = np.zeros((0, 0))


class NativeMachine(Stateful):
    """A circuit's running state. `input_cells` are those of the ports that it is run with, end to end."""

    _composition: Composition | None
    _compile: Any = Program

    def __init__(
        self, circuit: Circuit, groups: Sequence[Sequence[Probe]], rule: Rule | None = None, reads: Sequence[Port] = ()
    ) -> None:
        self.program: Program = self._compile(circuit, groups, rule.reads if rule else reads)
        self.rule, self._total, program = rule, circuit.steps, self.program
        self._allocate()
        self.input_cells, self._memory = np.empty(0, int), np.zeros(program.code.states)
        self.neurons = Neurons(program) if circuit.spiking else None
        self._spiking = {k: g[0].port.population for k, g in enumerate(groups) if g and g[0].port.variable == SPIKE}
        self._chunk = min(_CHUNK_VALUES // max(len(program.taps.cells), 1), _CHUNK_STEPS // self._total) or 1
        if self.neurons:
            self._chunk = min(self._chunk, _CHUNK_NEURON_STEPS // (self._total * self.neurons.count)) or 1
        self.change({"1": 1.0, **circuit.modulators})
        for population in circuit.populations.values():
            for variable, value in population.start.items():
                self._view(Port(population.name, variable))[:] = value

    def _allocate(self) -> None:
        self.cells = np.zeros(self.program.size)
        self.weights = np.concatenate([np.empty(0), *(p.weights for p in self.program.circuit.projections.values())])

    def _view(self, port: Port) -> np.ndarray:
        return self.cells[self.program.cells[port]]

    def _input_cells(self, inputs: Mapping[Port, np.ndarray]) -> np.ndarray:
        return self.program.indices(inputs)

    def _input_rows(self, inputs: Mapping[Port, np.ndarray], stretch: slice) -> np.ndarray:
        return np.ascontiguousarray(np.concatenate([rows[stretch] for rows in inputs.values()], axis=1), float)

    def state(self) -> State:
        return [self.cells[: self.program.code.rates].copy(), self.weights.copy()], [
            self.neurons and self.neurons.state()
        ]

    def resume(self, state: State) -> None:
        self.cells[: self.program.code.rates], self.weights[:] = state[0]
        if self.neurons:
            self.neurons.resume(state[1][0])
        self._composition, self._fixed_for = None, 0

    def read(self, port: Port) -> np.ndarray:
        cells = self.program.cells[port]
        if cells.start >= self.program.kept:
            kernel.execute(self.program.code, 2, self.cells, self.weights)
            return self.cells[cells].copy()
        return self.cells[cells]

    def change(self, changes: Changes) -> None:
        for name, value in changes.items():
            if name in self.program.weights:
                self.weights[self.program.weights[name]] = value
            elif name in self.program.shared:
                self.cells[self.program.shared[name]] = value
            else:
                self._view(name)[:] = value
        if changes:
            self._composition, self._fixed_for = None, 0

    def run(self, inputs: Mapping[Port, np.ndarray]) -> Iterator[tuple[slice, list[np.ndarray]]]:
        count, rule = len(next(iter(inputs.values()))), self.rule
        if not len(self.input_cells):
            self.input_cells = self._input_cells(inputs)
        chunk = min(self._chunk, _CHUNK_VALUES // max(len(self.input_cells), 1)) or 1
        for first in range(0, count, chunk):
            last = min(first + chunk, count)
            rows = self._input_rows(inputs, slice(first, last))
            out, now = np.empty((last - first, len(self.program.taps.cells))), first
            while now < last:
                busy = rule.idle_until(now) if rule else count
                if rule and busy == now and len(rule.steps) == 1:
                    self.change(rule(now, 0, self.read))
                    busy = rule.idle_until(now + 1)
                end = min(max(busy, now + 1), last)
                stretch = slice(now - first, end - first)
                if rule and busy == now:
                    self._present(rule, now, rows[stretch], out[stretch])
                else:
                    self._coast(now, rows[stretch], out[stretch], busy - now)
                now = end
            recorded = [out[:, columns].reshape(len(out), *shape) for columns, shape in self.program.columns]
            if self.neurons:
                spikes = self.neurons.take()
                for k, population in self._spiking.items():
                    recorded[k] = spikes[population]
            yield slice(first, last), recorded

    def _present(self, rule: Rule, sample: int, inputs: np.ndarray, out: np.ndarray) -> None:
        """One whole presentation, stopping for the rule."""
        steps, step = rule.steps, 0
        while step < self._total:
            self.change(rule(sample, step, self.read))
            due = bisect_left(steps, max(rule.next_step(step), step + 1))
            self.step(sample, inputs, out, step, step := steps[due] if due < len(steps) else self._total)

    def _coast(self, sample: int, inputs: np.ndarray, out: np.ndarray, fixed_for: int) -> None:
        """Whole presentations, with weights that will stay as they are for `fixed_for`, or have for longer."""
        if self._composition is None and worth_composing(self.program, max(fixed_for, self._fixed_for)):
            self._composition = self.composed()
        self._fixed_for += len(inputs)
        if not (self._composition and self._composition.run(self.cells, inputs, out)):
            self.step(sample, inputs, out, 0, self._total)

    def step(self, sample: int, inputs: np.ndarray, out: np.ndarray, first_step: int, last_step: int) -> None:
        """Those steps of each row of `inputs`, the first of which is `sample`."""
        if (neurons := self.neurons) is None:
            self._advance(sample, inputs, out, first_step, last_step, None, _NO_DRAWS)
            return
        for rows, begin, end in neurons.batches(len(inputs), first_step, last_step):
            draws = neurons.draw(end - begin)
            self._advance(sample + rows.start, inputs[rows], out[rows], begin, end, neurons.arrays, draws)
            neurons.flush()

    def _advance(self, sample: int, inputs: np.ndarray, out: np.ndarray, *how: Any) -> None:
        state = self.program.code, self.cells, self.weights, self._memory, self.input_cells
        failed = kernel.advance(*state, inputs, self.program.taps, out, *how)
        if failed >= 0:
            raise Diverged(self._culprit(), sample + failed)

    def composed(self) -> Composition:
        """A whole sample at the present weights, as a matrix."""
        return Composition(self.program, self.cells, self.weights, self.input_cells)

    def _culprit(self) -> str:
        """The first population to leave a function's domain, or else the one that grew largest."""
        program = self.program
        sizes = {port: np.nan_to_num(np.abs(self.cells[at]), nan=np.inf).max() for port, at in program.cells.items()}
        largest = max((port for port in sizes if program.cells[port].stop <= program.kept), key=sizes.__getitem__)
        failed = (port for port in program.order if sizes[port] > 1e150 and sizes[largest] < 1e30)
        return next(failed, largest).population
