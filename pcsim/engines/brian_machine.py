"""Running Brian2's objects block by block, on its NumPy target, which needs no compiler."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from pcsim.circuit.network import SPIKE, Circuit, Diverged, Port, Probe
from pcsim.circuit.rules import Rule
from pcsim.engines.brian import BrianCircuit, b2, numpy_target

_CHUNK_TICKS = 10_000  # keeps progress and Ctrl+C lively


class BrianMachine(BrianCircuit):
    """Its inputs are set as each presentation begins, so it can go on past the last that it was given."""

    def __init__(self, circuit: Circuit, groups: Sequence[Sequence[Probe]], rule: Rule | None = None) -> None:
        self._shares: dict[int, np.ndarray] = {}  # the copies', from each of these ticks on
        with numpy_target():
            super().__init__(circuit, {}, rule or Rule())
            self._monitors = [[(probe, self._monitor(probe)) for probe in group] for group in groups]
            self.network.add([monitor for group in self._monitors for _, monitor in group])

    def _monitor(self, probe: Probe) -> Any:
        """A monitor of a probe's spikes, or of its port at every tick, once the sums are fresh."""
        group = self.groups[probe.port.population]
        if probe.port.variable == SPIKE:
            return b2.SpikeMonitor(group)
        size = self.circuit.populations[probe.port.population].size
        units = np.arange(size) if probe.units is None else probe.units
        record = (size * np.arange(self.circuit.copies)[:, None] + units).ravel()
        return b2.StateMonitor(group, probe.port.variable, record, clock=self.clock, when="groups", order=-1)

    def call_rule(self, sample: int, step: int) -> None:
        super().call_rule(sample, step)
        self._shares[(self.first + sample) * self.ticks + self.step_ticks[step]] = self.shares
        for port, rows in self._inputs.items() if step == 0 else ():
            [values] = self.presented(port, rows[sample : sample + 1])
            self.groups[port.population].variables[port.variable].set_value(values)

    def run(self, inputs: Mapping[Port, np.ndarray]) -> Iterator[tuple[slice, list[np.ndarray]]]:
        self._inputs, self.first = inputs, self.first + self.samples
        self.samples, chunk = len(next(iter(inputs.values()))), max(1, _CHUNK_TICKS // self.ticks)
        # A sample's last values are recorded at the next one's first tick, which is only there to call the rule.
        ahead = not self.circuit.spiking
        if ahead and self.first:
            self.call_rule(0, 0)
        for first in range(0, self.samples, chunk):
            count, begun = min(chunk, self.samples - first), ahead and self.first + first > 0
            with numpy_target(), np.errstate(all="ignore"):
                self.network.run((count * self.ticks + ahead - begun) * self.clock.dt, namespace={})
                if self.clock.timestep[:] < (self.first + first + count) * self.ticks + ahead:
                    raise KeyboardInterrupt  # Brian2 can stop early without raising
            starts = np.arange(count)[:, None] * self.ticks - begun
            taken = [[self._take(*pair, starts, first) for pair in group] for group in self._monitors]
            self._shares = {max(self._shares): self._shares[max(self._shares)]}
            self.check(first + count - 1)
            nothing = [np.zeros((count, 1, 0))]
            yield slice(first, first + count), [np.concatenate(group or nothing, axis=-1) for group in taken]

    def _take(self, probe: Probe, monitor: Any, starts: np.ndarray, first: int) -> np.ndarray:
        """Empty a monitor, in which the samples from `first` on begin at the ticks `starts`."""
        if probe.port.variable == SPIKE:
            ticks = np.rint(monitor.t_[:] / self.clock.dt_).astype(int)
            values = np.column_stack([*np.divmod(ticks, self.ticks), monitor.i[:]])
        else:
            ticks, copies = starts + self.step_ticks[list(probe.steps)], self.circuit.copies
            values = monitor.variables[probe.port.variable].get_value()[ticks]
            if copies > 1:
                ticks += (self.first + first) * self.ticks - starts[0]
                shares = np.array([np.pad(each, (0, copies - len(each))) for each in self._shares.values()])
                shares = shares[np.searchsorted(list(self._shares), ticks, "right") - 1]
                values = np.einsum("psc,pscu->psu", shares, values.reshape(*shares.shape, -1))
            for sample in np.flatnonzero(~np.isfinite(values).all(axis=(1, 2)))[:1]:
                raise Diverged(probe.port.population, first + int(sample))
        monitor.resize(0)
        monitor.variables["N"].set_value(0)
        return values
