"""A rate plan, run as neurons."""

from collections.abc import Mapping, Sequence

import numpy as np

from pcsim.circuit.network import SPIKE, Changes, Port, Probe, Reader
from pcsim.result.estimate import Estimate
from pcsim.schemes.plan import Following, Plan
from pcsim.spiking.code import Biology, Pools, neurons_of, spiking_circuit


class SpikingPlan(Following):
    """`pools` may give quanta as (presentation, unit). The rate plan's rule and probes see traces of spikes.

    Traces are recorded when the rate plan's would be, or at `every_step`.
    """

    def __init__(
        self, plan: Plan, pools: Mapping[str, Pools], biology: Biology, trial: int = 0, every_step: bool = False
    ) -> None:
        super().__init__(plan)
        plan.excuse()
        self.pools = pools
        first = {name: code._replace(quantum=np.atleast_2d(code.quantum)[0]) for name, code in pools.items()}
        self.circuit = spiking_circuit(plan.circuit, first, biology, trial)
        varying = {Port(name, "quantum"): c.quantum for name, c in pools.items() if c.quantum.ndim > 1}
        self.inputs = plan.inputs | varying

        old, new = (np.cumsum([0] + [phase.steps for phase in c.phases]) for c in (plan.circuit, self.circuit))
        steps = np.rint(np.interp(np.arange(plan.circuit.steps + 1), old, new)).astype(int).tolist()
        self.renumber(lambda step: min(steps[step], self.circuit.steps - 1))
        if every_step:
            coarse, self.trace_steps = self.trace_steps, tuple(range(self.circuit.steps))
            self._points = self._points[np.minimum(np.searchsorted(coarse, self.trace_steps), len(coarse) - 1)]
        self.probes += [Probe(Port(neurons_of(name), SPIKE)) for name in pools]
        self._spikes: list[list[np.ndarray]] = []
        if plan.rule:
            self._calls: dict[int, list[int]] = {}
            for step in plan.rule.steps:
                self._calls.setdefault(min(steps[step], self.circuit.steps - 1), []).append(step)
            self.rule, self.steps, self.idle_until = self, tuple(self._calls), plan.rule.idle_until

    def __call__(self, sample: int, step: int, read: Reader) -> Changes:
        changes: dict[str, np.ndarray | float] = {}
        for own in self._calls.get(step, []):
            assert self.plan.rule is not None
            changes |= self.plan.rule(sample, own, read)
        return changes

    def read(self, presentations: slice, recorded: Sequence[np.ndarray]) -> np.ndarray:
        self._spikes.append(list(recorded[len(self.plan.probes) :]))
        return super().read(presentations, recorded)

    def estimate(self) -> Estimate:
        estimate, circuit = super().estimate(), self.circuit
        parts = [np.concatenate(chunks) for chunks in zip(*self._spikes)]
        sample, step, neuron = np.concatenate(parts).T
        ends = sample * circuit.steps + step + 1
        order = np.argsort(ends, kind="stable")
        population = np.repeat(np.arange(len(parts)), [len(part) for part in parts])
        estimate.spikes = {
            "population": np.array(list(self.pools), object)[population[order]],
            "neuron": neuron[order],
            "time": ends[order] * (circuit.seconds / circuit.steps),
        }
        return estimate
