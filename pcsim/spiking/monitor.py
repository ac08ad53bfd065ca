"""A plan on the held circuit, run as neurons."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from pcsim.circuit.network import SPIKE, Circuit, Port, Probe
from pcsim.circuit.rules import Block
from pcsim.result.estimate import Estimate
from pcsim.run.plan import Monitor, Plan
from pcsim.schemes.held.rules import Echo
from pcsim.spiking.code import Biology, Pools, neurons_of, spiking_circuit


def in_spikes(plan: Plan, echo: Echo, pools: Mapping[str, Pools], biology: Biology, trial: int = 0) -> Plan:
    """Quanta are (stage, unit). The plan's rules and read-out see traces of spikes."""
    plan.excuse()
    circuit = spiking_circuit(plan.circuit, pools, biology, trial)
    return replace(plan, circuit=circuit, monitors=[*plan.monitors, Spikes(circuit, pools, echo)])


class Spikes(Monitor):
    """Collects every spike. It also gives the pools the quanta of each presentation's stage."""

    def __init__(self, circuit: Circuit, pools: Mapping[str, Pools], echo: Echo) -> None:
        self.circuit, self.pools, self.echo = circuit, pools, echo
        self.probes = {name: [Probe(Port(neurons_of(name), SPIKE))] for name in pools}

    def begin(self, block: Block) -> None:
        super().begin(block)
        stages = self.echo.stage[block.rows]
        block.inputs |= {Port(name, "quantum"): code.quantum[stages] for name, code in self.pools.items()}

    def report(self, estimate: Estimate) -> None:
        parts = [np.concatenate([stretch[name] for stretch in self.recorded]) for name in self.pools]
        sample, step, neuron = np.concatenate(parts).T
        ends = sample * self.circuit.steps + step + 1
        order = np.argsort(ends, kind="stable")
        population = np.repeat(np.arange(len(parts)), [len(part) for part in parts])
        estimate.spikes = {
            "population": np.array(list(self.pools), object)[population[order]],
            "neuron": neuron[order],
            "time": ends[order] * (self.circuit.seconds / self.circuit.steps),
        }
