"""The one loop that runs a circuit: samples in, estimates out."""

from collections.abc import Sequence

import numpy as np

from pcsim.circuit.network import Circuit, Diverged
from pcsim.circuit.rules import Block, Rules, renumbered
from pcsim.data.trial import Trial
from pcsim.engines import machine_for
from pcsim.errors import NumericalError
from pcsim.result.estimate import Estimate
from pcsim.run.plan import Monitor, Plan
from pcsim.support.progress import track
from pcsim.support.state import Stateful


class Simulator(Stateful):
    """A plan's circuit, rules and monitors, running on an engine. Its `state` can be saved and resumed.

    Attributes:
        held: the latest samples, which later presentations need, and their `lengths`.
        waiting: how many of them have yet to be presented.
        presented: how many presentations there have been.
    """

    carried = ("held", "lengths", "waiting", "presented")

    def __init__(self, plan: Plan, engine: str = "native", monitors: Sequence[Monitor] = ()) -> None:
        self.plan, self.engine, circuit = plan, engine, plan.circuit
        alone = len(plan.rules) == 1 and (plan.rules[0].phases or circuit.phases) == circuit.phases
        self.rule = plan.rules[0] if alone else Rules(plan.rules, circuit.phases)
        self.monitors = [plan.readout, *plan.monitors, *monitors]
        groups = [
            [probe._replace(steps=recordable(probe.steps, monitor, circuit)) for probe in group]
            for monitor in self.monitors
            for group in monitor.probes.values()
        ]
        self.machine = machine_for(engine)(circuit, groups, self.rule)
        self.held: Trial | None = None
        self.lengths, self.waiting, self.presented = np.empty(0), 0, 0

    def parts(self) -> Sequence[Stateful]:
        return [self.machine, self.rule, *self.monitors]

    def step(self, samples: Trial, lengths: np.ndarray, last: bool = False) -> Estimate:
        """Take one sample or many, each `lengths` ticks after the one before.

        The estimate is of the samples that could be presented, though its means and s.d.s are `readout.lag` behind.
        If these are the `last`, nothing waits for later ones, and the means and s.d.s go on to the end.
        """
        plan, estimate, first = self.plan, Estimate(np.empty((0, 0)), np.empty((0, 0))), len(self.lengths)
        if self.held is not None:
            samples, lengths = self.held.then(samples), np.concatenate([self.lengths, lengths])
        first -= self.waiting
        stop = len(samples) if last else max(first, len(samples) - plan.ahead)
        if stop > first:
            self._run(plan.present(samples, lengths, slice(first, stop)), estimate)
        if last and plan.readout.lag:
            rest = plan.readout.pending()
            for name, rows in rest.beliefs().items():
                setattr(estimate, name, np.concatenate([getattr(estimate, name), rows]) if stop > first else rows)
        kept = slice(max(stop - plan.behind, 0), None)
        self.held, self.lengths, self.waiting = samples.part(kept), lengths[kept], len(samples) - stop
        return estimate

    def _run(self, block: Block, estimate: Estimate) -> None:
        self.rule.begin(block)
        for monitor in self.monitors:
            monitor.begin(block)
        try:
            with track(f"Circuit ({self.engine})", len(block)) as advance:
                for presentations, recorded in self.machine.run(block.inputs):
                    groups = iter(recorded)
                    for monitor in self.monitors:
                        monitor.read(presentations, dict(zip(monitor.probes, groups)))
                    advance(presentations.stop - presentations.start)
        except Diverged as failure:
            self.rule.diverged(failure.sample)
            raise _explained(failure, self.plan.circuit, block.trial.time[block.rows[failure.sample]]) from None
        self.rule.end(self.machine.read)
        for monitor in self.monitors:
            monitor.report(estimate)
        self.presented += len(block)


def recordable(steps: Sequence[int], monitor: Monitor, circuit: Circuit) -> Sequence[int]:
    """A monitor's steps, as the circuit's. The last that a spiking circuit can record is the last but one."""
    return renumbered(steps, monitor.phases, circuit.phases, circuit.steps - circuit.spiking)


def _explained(failure: Diverged, circuit: Circuit, time: float) -> NumericalError:
    population = circuit.populations[failure.population]
    if population.role == "dendrite":
        fact = f"left the domain of {population.equations.removeprefix('value = ')}. Guard it, as with softplus or max"
    else:
        fact = f'diverged, in population "{population.name}". Check that equation, its parameters and its start'
    return NumericalError(f'at time {time:g}, the equation of "{population.variable or population.name}" {fact}.')
