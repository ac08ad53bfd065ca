"""The `sampled` plan on a window of two samples, the last one and the new one, that slides along a stream."""

import math
from typing import Any

import numpy as np

from pcsim.circuit.network import Port, Probe
from pcsim.data.trial import Trial
from pcsim.discretisation.latents import Clock
from pcsim.engines.native import Machine
from pcsim.errors import InputError
from pcsim.model.model import Model
from pcsim.schemes.sampled.gains import Gains
from pcsim.schemes.sampled.plan import SampledPlan
from pcsim.schemes.sampled.schedule import Schedule


class _GivenClock(Clock):
    def __init__(self, tick: float, lengths: np.ndarray) -> None:
        self.tick, self.lengths, self.ticks = tick, lengths, np.cumsum(lengths)


class WindowPlan(SampledPlan):
    """A circuit that starts at the row `first`, and whose sweep can cross `longest` intervals of `tick`.

    A row is [observed channels, known inputs, time]. A record is what the units hold as a sample's hold ends.
    A sample's values are its record, then the `sd` for the sample that is `lookahead` older, the `constant` part of
    its free energy, and its `row`. `means` has where each variable lies, for that sample and each before it.
    """

    def __init__(
        self, model: Model, first: np.ndarray, lookahead: int, tick: float, longest: float, **settings: Any
    ) -> None:
        self.outputs, self.tick, self.longest = sum(v.size for v in model.having("output")), tick, longest
        if not tick:  # the first sample has no interval to sweep
            tick, settings = 1.0, {"sweep_steps": 1} | settings
        rows = np.tile(first, (lookahead + 4, 1))
        timed = any("t" in equation.uses for equation in model.dynamics.equations.values())
        rows[:, -1] = timed * first[-1] + tick * np.append(np.arange(len(rows) - 1), len(rows) - 2 + longest)
        super().__init__(model, self._trial(rows), lookahead, **settings)
        stationary = any(v.start_sd is None for v in model.having("state")) and not self.rule.belief.flat.size
        if not self.tick and stationary and len(self.latents.held):
            raise InputError(
                "interval: this model's stationary start depends on how long a white cause is held. "
                "Give Stream the usual interval, or give the states start_sd."
            )

        end = self.trace_steps[-1:]
        groups = {name: group for name, group in self._groups.items() if name != "latent"} | {
            name: [Probe(Port(name), end, np.arange(0, population.size, population.orders))]
            for name, population in self.circuit.populations.items()
            if name.endswith(".error")
        }
        probes = [probe._replace(steps=end) for group in groups.values() for probe in group]
        self.machine = Machine(self.circuit, list(self.inputs), probes)
        edges = [0, *(columns.stop for columns in self.machine.program.columns)]
        counts = np.cumsum([0, *map(len, groups.values())])
        self.parts = {name: slice(edges[a], edges[b]) for name, a, b in zip(groups, counts, counts[1:])}
        self.width, reported = edges[-1], self.latents.noise_channels
        self.constant = self.width + reported
        self.sd, self.row = slice(self.width, self.constant), slice(self.constant + 1, self.constant + 1 + len(first))
        self.means = [
            {name: slice(begin + span.start, begin + span.stop) for name, span in model.dynamics.reported.items()}
            for begin in (int(self.parts["now"].start) + reported * since for since in range(1 + self.lag))
        ]

    def _trial(self, rows: np.ndarray) -> Trial:
        return Trial(rows[:, -1], rows[:, : self.outputs], rows[:, self.outputs : -1], np.zeros(len(rows)))

    def _load(self, rows: np.ndarray, lengths: np.ndarray) -> tuple[Clock, np.ndarray]:
        """Make these rows the plan's trial. Returns its clock, and the circuit's inputs by presentation."""
        clock = _GivenClock(self.latents.tick, lengths)
        self.trial, self.schedule = self._trial(rows), Schedule(clock, bridge=not self.model.static)
        self.rows = self.schedule.rows
        return clock, np.concatenate(list(self._inputs().values()), axis=1)

    def present(
        self, before: np.ndarray, row: np.ndarray, length: float, last_rule: Gains | None
    ) -> tuple[Gains, np.ndarray]:
        """Run the units on from `before` to `row`, `length` ticks later. Returns the rule and the values.

        The new sample is the rule's last row.
        """
        clock, inputs = self._load(np.array([before, row]), np.array([0.0, length]))
        rule, record = self.rule_for(self.trial, clock), np.empty((1, self.width))
        if last_rule:
            rule.take_over(last_rule, self.machine.read)
        for presentation in range(1, len(inputs)):
            self.machine.present(rule, presentation, inputs[presentation : presentation + 1], record)
        rule.close(self.machine.read)
        return rule, np.concatenate([record[0], rule.sd[-1], rule.constant[-1:], row])

    def feed(self, length: float) -> np.ndarray:
        """The matrix from [a row with no gaps, the inputs and time before it] to the circuit's inputs."""
        size = self.outputs + self.drive.shape[1]
        basis = np.eye(2 * size - self.outputs)
        pairs = np.zeros((len(basis), 2, size))
        pairs[:, 1], pairs[:, 0, self.outputs :] = basis[:, :size], basis[:, size:]
        return self._load(pairs.reshape(-1, size), np.full(2 * len(basis), length))[1][1::2].T

    def half_squares(self, values: np.ndarray) -> float:
        """A sample's free energy, less its constants."""
        mismatch, prior, moved = (values[self.parts[name]] for name in ("mismatch", "prior", "moved"))
        sensory = self._sensory(mismatch[None, None], ~np.isnan(values[self.row][None, : self.outputs]))[0]
        return sensory.item() + 0.5 * prior @ moved


def same_interval(gap: float, usual: float, time: float) -> bool:
    """Whether they differ by no more than the rounding of times near `time`."""
    return abs(gap - usual) <= 1e-7 * usual + 4 * math.ulp(time)
