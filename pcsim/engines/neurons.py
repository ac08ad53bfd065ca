"""The native engine's neurons: their synapses by source, their random streams and their spikes."""

from collections.abc import Iterator

import numpy as np

from pcsim.circuit.network import Port
from pcsim.engines import kernel
from pcsim.engines.program import Program
from pcsim.support.state import State, Stateful

_BATCH_VALUES = 500_000  # random numbers, or room for spikes, in one call of the kernel


class Neurons(Stateful):
    """Every firing population of a program, numbered end to end. `arrays` is what the kernel works on."""

    def __init__(self, program: Program) -> None:
        self.program, circuit = program, program.circuit
        self._firsts: dict[str, int] = {}
        self.count, groups = 0, []
        for name, population in circuit.populations.items():
            if population.firing:
                rest = max(1, circuit.steps_in(population.firing.refractory))
                groups.append((self.count, population.size, program.excess[name], rest, program.resets[name]))
                self._firsts[name] = self.count
                self.count += population.size
        noisy = [population for population in circuit.populations.values() if population.random]
        self._streams = [(np.random.default_rng(p.seed), p.size * len(p.random)) for p in noisy]
        random_cells = program.indices(Port(p.name, name) for p in noisy for name in p.random)

        shortest = min(group[3] for group in groups)
        self._batch_steps = shortest * max(1, _BATCH_VALUES // self.count)
        room = self.count * self._batch_steps // shortest
        if noisy:
            self._batch_steps = min(self._batch_steps, max(1, _BATCH_VALUES // len(random_cells)))
        self.arrays = kernel.Spiking(
            np.array(groups),
            program.thresholds,
            program.each_step,
            *self._synapses(),
            random_cells,
            np.zeros(self.count, int),
            np.zeros(2, int),
            np.empty((room, 2), int),
        )
        self._logs: list[np.ndarray] = []

    def state(self) -> State:
        running = self.arrays.pending, self.arrays.ready, self.arrays.counts
        return [each.copy() for each in running], [stream.bit_generator.state for stream, _ in self._streams]

    def resume(self, state: State) -> None:
        (self.arrays.pending[:], self.arrays.ready[:], self.arrays.counts[:]), self._logs = state[0], []
        for (stream, _), saved in zip(self._streams, state[1]):
            stream.bit_generator.state = saved

    def _synapses(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        program, circuit = self.program, self.program.circuit
        columns = [np.zeros((4, 0), int)]
        for name, projection in circuit.projections.items():
            for source, target, pre, post, which in circuit.bundles(projection) if projection.spiking else []:
                weight, cell = program.weights[name].start + which, program.cells[target].start + post
                delay = np.full(len(pre), circuit.steps_in(projection.delay))
                columns.append(np.array([self._firsts[source.population] + pre, weight, cell, delay]))
        neuron, weight, cell, delay = np.hstack(columns)
        order, (targets, place) = np.argsort(neuron, kind="stable"), np.unique(cell, return_inverse=True)
        starts = np.searchsorted(neuron[order], np.arange(self.count + 1))
        ring = 1 << int(delay.max(initial=0)).bit_length()
        return starts, np.column_stack([weight, place, delay])[order], targets, np.zeros((ring, len(targets)))

    def batches(self, rows: int, first_step: int, last_step: int) -> Iterator[tuple[slice, int, int]]:
        """Those steps of that many rows, in parts whose spikes and random numbers fit."""
        together = 1 if self._streams else max(1, self._batch_steps // (last_step - first_step))
        for row in range(0, rows, together):
            for begin in range(first_step, last_step, self._batch_steps):
                yield slice(row, row + together), begin, min(begin + self._batch_steps, last_step)

    def draw(self, steps: int) -> np.ndarray:
        """(step, random cell). Each stream gives the same numbers however its steps are batched."""
        draws = [stream.standard_normal((steps, width)) for stream, width in self._streams]
        return np.hstack([np.zeros((steps, 0)), *draws])

    def flush(self) -> None:
        """Empty the kernel's log of spikes into ours."""
        self._logs.append(self.arrays.log[: self.arrays.counts[1]].copy())
        self.arrays.counts[1] = 0

    def take(self) -> dict[str, np.ndarray]:
        """By population, the (sample, step, unit) of each spike since the last call."""
        (steps, neurons), self._logs = np.concatenate(self._logs).T, []
        circuit, taken = self.program.circuit, {}
        for name, first in self._firsts.items():
            own = np.flatnonzero((neurons >= first) & (neurons < first + circuit.populations[name].size))
            taken[name] = np.column_stack([*np.divmod(steps[own], circuit.steps), neurons[own] - first])
        return taken
