"""The native engine: a circuit's program, stepped by one cached Numba kernel."""

from bisect import bisect_left
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from pcsim.circuit.network import SPIKE, Changes, Circuit, Diverged, Port, Probe, Rule
from pcsim.engines import kernel
from pcsim.engines.composition import Composition, worth_composing
from pcsim.engines.neurons import Neurons
from pcsim.engines.program import Program

_CHUNK_VALUES = 1_000_000
_CHUNK_STEPS = 2_000_000  # keeps progress and Ctrl+C lively
_CHUNK_NEURON_STEPS = 200_000_000
_NO_DRAWS = np.zeros((0, 0))


class Machine:
    """A circuit's running state. Inputs are rows of the `inputs` ports, end to end."""

    def __init__(self, circuit: Circuit, inputs: Sequence[Port], probes: Sequence[Probe]) -> None:
        self.program = program = Program(circuit, probes)
        self.cells = np.zeros(program.size)
        self.weights = np.concatenate([np.empty(0), *(p.weights for p in circuit.projections.values())])
        self._memory = np.zeros(program.code.states)
        self._input_cells = program.indices(inputs)
        self._composition: Composition | None = None
        self._total = circuit.steps
        self.neurons = Neurons(program) if circuit.spiking else None
        self.change({"1": 1.0, **circuit.modulators})
        for population in circuit.populations.values():
            for variable, value in population.start.items():
                self.cells[program.cells[Port(population.name, variable)]] = value

    def read(self, port: Port) -> np.ndarray:
        return self.cells[self.program.cells[port]]

    def change(self, changes: Changes) -> None:
        for name, value in changes.items():
            if name in self.program.weights:
                self.weights[self.program.weights[name]] = value
            else:
                self.cells[self.program.shared[name]] = value
            self._composition = None

    def step(self, sample: int, inputs: np.ndarray, out: np.ndarray, first_step: int, last_step: int) -> None:
        """Those steps of each row of `inputs`, the first of which is `sample`."""
        if (neurons := self.neurons) is None:
            self._advance(sample, inputs, out, first_step, last_step, None, _NO_DRAWS)
            return
        for rows, begin, end in neurons.batches(len(inputs), first_step, last_step):
            draws = neurons.draw(end - begin)
            self._advance(sample + rows.start, inputs[rows], out[rows], begin, end, neurons.state, draws)
            neurons.flush()

    def _advance(self, sample: int, inputs: np.ndarray, out: np.ndarray, *how: Any) -> None:
        state = self.program.code, self.cells, self.weights, self._memory, self._input_cells
        failed = kernel.advance(*state, inputs, self.program.taps, out, *how)
        if failed >= 0:
            raise Diverged(self._culprit(), sample + failed)

    def present(self, rule: Rule, sample: int, inputs: np.ndarray, out: np.ndarray) -> None:
        """One whole sample, stopping for the rule at each of its steps."""
        stops, step = (*rule.steps, self._total), 0
        next_step = getattr(rule, "next_step", None)
        while step < self._total:
            if step in rule.steps:
                self.change(rule(sample, step, self.read))
            until = stops[bisect_left(stops, max(next_step(step), step + 1) if next_step else step + 1)]
            self.step(sample, inputs, out, step, until)
            step = until

    def composed(self) -> Composition:
        """A whole sample at the present weights, as a matrix."""
        return Composition(self.program, self.cells, self.weights, self._input_cells)

    def _culprit(self) -> str:
        """The first population to leave a function's domain, or else the one that grew largest."""
        program = self.program
        sizes = {port: np.nan_to_num(np.abs(self.read(port)), nan=np.inf).max() for port in program.cells}
        largest = max((port for port in sizes if program.cells[port].stop <= program.kept), key=sizes.__getitem__)
        failed = (port for port in program.order if sizes[port] > 1e150 and sizes[largest] < 1e30)
        return next(failed, largest).population

    def run(self, sample: int, inputs: np.ndarray, out: np.ndarray, fixed_for: int) -> None:
        """Whole samples, with weights that will stay as they are for `fixed_for` samples."""
        if self._composition is None and worth_composing(self.program, fixed_for):
            self._composition = self.composed()
        if not (self._composition and self._composition.run(self.cells, inputs, out)):
            self.step(sample, inputs, out, 0, self.program.circuit.steps)


def run(
    circuit: Circuit,
    inputs: Mapping[Port, np.ndarray],
    rule: Rule | None,
    probes: Sequence[Probe],
    compose: bool = True,
) -> Iterator[list[np.ndarray]]:
    """Present each row of `inputs` in turn. Yields each probe's (sample, step, unit), stretch by stretch."""
    machine = Machine(circuit, list(inputs), probes)
    rows = np.ascontiguousarray(np.hstack(list(inputs.values())), float)
    width, total = len(machine.program.taps.cells), circuit.steps
    chunk = max(1, min(_CHUNK_VALUES // max(width, 1), _CHUNK_STEPS // total))
    if machine.neurons:
        chunk = max(1, min(chunk, _CHUNK_NEURON_STEPS // (total * machine.neurons.count)))
    for first in range(0, len(rows), chunk):
        last = min(first + chunk, len(rows))
        out, sample = np.empty((last - first, width)), first
        while sample < last:
            busy = rule.idle_until(sample) if rule else len(rows)
            if rule and busy == sample and not any(rule.steps):
                machine.change(rule(sample, 0, machine.read))
                busy = rule.idle_until(sample + 1)
            end = min(max(busy, sample + 1), last)
            given, taken = rows[sample:end], out[sample - first : end - first]
            if rule and busy == sample:
                machine.present(rule, sample, given, taken)
            else:
                machine.run(sample, given, taken, (busy - sample) * compose)
            sample = end
        spikes = machine.neurons.take() if machine.neurons else {}
        yield [
            spikes[probe.port.population]
            if probe.port.variable == SPIKE
            else out[:, columns].reshape(len(out), len(probe.steps), (columns.stop - columns.start) // len(probe.steps))
            for probe, columns in zip(probes, machine.program.columns)
        ]
