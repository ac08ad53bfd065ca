"""Recording a trial's populations over neural time."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from pcsim.circuit.network import Circuit, Port, Probe
from pcsim.circuit.rules import Block
from pcsim.errors import InputError
from pcsim.result.estimate import Estimate
from pcsim.run.plan import Monitor, Plan, Recording
from pcsim.run.simulator import recordable
from pcsim.support import limits
from pcsim.support.spelling import suggestion

Recorded = bool | str | Iterable[str]  # as `checked_record` takes it
_DEFAULT_BYTES, _DEFAULT_STEPS = 200_000_000, 1025  # what traces that nobody asked for by name may cost
_TAP_BYTES = 64  # that an engine and a read-out work with, for each value that one sample records


def checked_record(record: Any) -> bool | list[str]:
    if isinstance(record, bool | np.bool_):
        return bool(record)
    if not isinstance(record, Iterable):
        raise InputError(f"record: it is {record!r:.40}. Give True, False, or the names of populations.")
    return [record] if isinstance(record, str) else list(record)


def _choices(circuit: Circuit) -> dict[str, tuple[Port, np.ndarray]]:
    """Each population's values; "name.orders" has its derivatives too, channel by channel."""
    found = {}
    for name, population in circuit.populations.items():
        if population.firing:
            found[name.replace(".neurons", ".voltage")] = (Port(name, "voltage"), np.arange(population.size))
            continue
        found[name] = (Port(name), np.arange(0, population.size, population.orders))
        if population.orders > 1:
            found[f"{name}.orders"] = (Port(name), np.arange(population.size))
    return found


class TraceMonitor(Monitor):
    """The traces of a trial that is one block. Their memory is budgeted for this many `samples`.

    Named populations keep every step. By default so do errors and predictions, unless the circuit is very stiff or
    they do not fit; they are then thinned, down to each sample's last value.
    """

    def __init__(self, plan: Plan, record: Recorded, samples: float) -> None:
        self.circuit, self.readout, choices = plan.circuit, plan.readout, _choices(plan.circuit)
        if record is True:
            names = [name for name in choices if any(Port(name) in ports.values() for ports in plan.ports)]
        else:
            names = list(record or ())
        for name in set(names) - choices.keys():
            remedy = suggestion(str(name), choices) or f" Use any of: {', '.join(choices)}."
            raise InputError(f'record: the circuit has no population "{name}".{remedy}')
        read, voltages = self._energy_steps()[0], any(name.endswith(".voltage") for name in names)
        steps: Sequence[int] = range(self.circuit.steps) if voltages else range(read[0], read[-1] + 1)
        self._widths = {name: len(choices[name][1]) for name in names}
        width = sum(self._widths.values())
        per_step = 8 * samples * (3 + width)
        if names and record is not True:
            self._check_size(len(steps), per_step, width)
        if names and (record is not True or len(steps) <= min(_DEFAULT_STEPS, _DEFAULT_BYTES / per_step)):
            self.readout.place_probes("every")
        read, self._columns = self._energy_steps()
        if record is True:
            steps = read.tolist()[:: -math.ceil(len(read) * per_step / _DEFAULT_BYTES)][::-1]
        self.steps = np.array(steps if names else ())
        self._places = np.interp(self.steps, read, np.arange(len(read)))
        self._places = np.ceil(self._places) if voltages else self._places
        self.probes = {name: [Probe(choices[name][0], steps, choices[name][1])] for name in names}

    def _energy_steps(self) -> tuple[np.ndarray, np.ndarray]:
        """The circuit's steps at which the read-out has the free energy, and the columns that hold it."""
        return np.unique(recordable(self.readout.energy_steps, self.readout, self.circuit), return_index=True)

    def _check_size(self, steps: int, per_step: float, width: int) -> None:
        errors = sum(p.size for p in self.circuit.populations.values() if p.role == "error")  # read for the energy
        if (needed := steps * (per_step + _TAP_BYTES * (errors + width))) > limits.RECORDING_BYTES:
            raise InputError(
                f"record: at {steps:,} steps a sample these traces need {needed / 1e9:.1f} GB, past the limit of "
                f"{limits.RECORDING_BYTES / 1e9:g} GB. Record fewer populations or samples, or use record=True."
            )

    def begin(self, block: Block) -> None:
        self.block, shape = block, (len(block.trial), len(self.steps))
        self._traces = {name: np.empty((*shape, width)) for name, width in self._widths.items()}
        self._energy = np.zeros(shape)

    def read(self, presentations: slice, recorded: Recording) -> None:
        shown, rows = self.block.shown(presentations)
        for name, trace in self._traces.items():
            trace[rows] = recorded[name][shown]
        if self.probes and self.readout.energy is not None:
            # Spikes and delays take steps between those at which the free energy is read.
            energy, places = self.readout.energy[shown], self._places
            before, after = (energy[:, self._columns[side(places).astype(int)]] for side in (np.floor, np.ceil))
            self._energy[rows] = before + places % 1 * (after - before) if (places % 1).any() else before

    def report(self, estimate: Estimate) -> None:
        shown, seconds = np.flatnonzero(self.block.arrives), self.circuit.seconds
        constant = estimate.series.pop("constant", np.zeros(1))
        estimate.series["neural_end"] = seconds * (shown + 1)
        if self.probes:
            estimate.neural_time = (shown[:, None] * seconds + self.circuit.time_of(self.steps)).ravel()
            estimate.held_sample = np.repeat(np.arange(len(shown)), len(self.steps))
            estimate.traces = {name: trace.reshape(-1, trace.shape[2]) for name, trace in self._traces.items()}
            estimate.traces["free_energy"] = (self._energy + constant[:, None]).ravel()
