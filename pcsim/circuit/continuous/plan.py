"""The `continuous` and `local` circuits set up for a trial, and their estimates read from the units."""

from collections.abc import Sequence

import numpy as np

from pcsim.checks import number, whole_number
from pcsim.circuit.continuous.descent import Descent
from pcsim.circuit.continuous.gains import Gains
from pcsim.circuit.continuous.noises import Shape
from pcsim.circuit.continuous.rules import FlowRule
from pcsim.circuit.continuous.windows import Presentations
from pcsim.circuit.continuous.wiring import Wiring
from pcsim.circuit.network import Port, Probe
from pcsim.circuit.plan import Plan
from pcsim.circuit.sampled.wiring import READOUT
from pcsim.data.trial import Trial
from pcsim.gaussian.latents import Clock
from pcsim.model.model import Model
from pcsim.result.estimate import Estimate

_MOST_AHEAD = 3
_MODEST_ORDER = 2  # for nonlinear models, whose derivatives multiply, and for large ones
_LARGE = 60  # hidden channels
_TRACE_POINTS = 16


def _shape(model: Model, lookahead: int, order: int | None) -> Shape:
    if model.static:
        return Shape(0, 0, 0)
    ahead = min(lookahead, _MOST_AHEAD)
    if order is not None:
        order = whole_number("order", order, 0, 8)
        return Shape(order, max(ahead, 1, order - ahead), ahead)
    order = max(1, 2 * ahead)
    if not model.dynamics.invariant or sum(v.size for v in model.having("state", "cause")) > _LARGE:
        order = min(order, _MODEST_ORDER)
    return Shape(order, max(ahead, 1), ahead)


class _FlowPlan(Plan):
    rule: FlowRule

    def _lay_out(
        self, model: Model, trial: Trial, lookahead: int, order: int | None, tau: float, local: bool
    ) -> tuple[Wiring, Trial, Clock, Presentations, np.ndarray]:
        _, behind, ahead = shape = _shape(model, lookahead, order)
        self.model, self.trial, self.clock = model, trial, Clock(trial.time)
        self.wiring = wiring = Wiring(model, self.clock.tick, shape, number("tau", tau, 1e-5, 0.004), local)
        self.presentations = shown = Presentations(
            self.clock, ~np.isnan(trial.observed), behind, ahead, model.static
        )
        self.rows, self.shown = shown.rows, shown.arrives
        signals = self._signals()
        sensed = shown.polynomials(trial.observed, wiring.carried)
        self.inputs = {
            Port(name, "sample"): rows.reshape(len(rows), -1)
            for name, rows in (
                signals | {f"{n}.sense": sensed[:, s] for n, s in model.dynamics.observed.items()}
            ).items()
        }
        known = [self.inputs[port._replace(variable="sample")] for port in wiring.signals]
        return wiring, trial, self.clock, shown, np.hstack([np.empty((len(shown), 0)), *known])

    def _signals(self) -> dict[str, np.ndarray]:
        """By population, the polynomials (presentation, channel, order) of the known inputs and the time."""
        shown, dynamics, trial = self.presentations, self.model.dynamics, self.trial
        held = np.array([v.hold for v in self.model.having("input") for _ in range(v.size)] + [False])
        now = np.column_stack([trial.inputs, trial.time])
        before = np.concatenate([now[:1], now[:-1]])
        end = np.where(held, before, now)[shown.rows]
        slope = (end - before[shown.rows]) / np.maximum(self.clock.lengths, 1e-300)[shown.rows, None]
        slope[:, -1] = self.clock.tick
        value = np.where(shown.left[:, None] > 0, end - slope * shown.left[:, None], now[shown.rows])
        lines = np.stack([value, slope], axis=2)
        # The states feel a step half a sample later than a curve through its values would suggest.
        direct = np.isin(
            dynamics.parts["inputs"].start + np.arange(len(held)), dynamics.readout.slopes.columns
        )
        nodes = np.where(held & ~direct, (now + before) / 2, now)[:, :-1]
        curves = shown.polynomials(nodes, max(2, self.wiring.carried), complete=True)
        curves[~shown.arrives] = 0
        curves[~shown.arrives, :, :2] = lines[~shown.arrives, :-1]
        found = {"clock": lines[:, -1:]}
        for name, span in dynamics.inputs.items():
            found |= {f"{name}.input": curves[:, span], f"{name}.line": lines[:, span]}
        return {port.population: found[port.population] for port in self.wiring.signals}

    def _assemble(self) -> None:
        wiring, rule, dynamics = self.wiring, self.rule, self.model.dynamics
        steps = rule.integration_steps
        self.circuit = wiring.circuit(steps, rule.units, rule.seconds)
        self.trace_steps = traced = tuple(range(0, steps + 1, steps // _TRACE_POINTS))
        reported = [
            Port(f"{name}.prediction", "drive" if name in dynamics.observed else "value")
            for name in dynamics.reported
        ]
        self._groups = [
            [Probe(port._replace(variable="drive"), traced) for port in ports]
            for ports in (wiring.sensory, wiring.hidden)
        ] + [
            [Probe(port, (steps,)) for port in ports]
            for ports in (reported + [READOUT] * wiring.redrawn, wiring.own, wiring.signals)
        ]
        self.probes = [probe for group in self._groups for probe in group]
        self._motion = np.empty((len(self.trial), wiring.orders, rule.sd.shape[1]))
        self._series = np.empty(
            (3, len(self.trial))
        )  # sensory and hidden half squares at the sample; their mean

    def excuse(self) -> None:
        super().excuse()
        self.rule.lesioned = True

    def read(self, presentations: slice, recorded: Sequence[np.ndarray]) -> np.ndarray:
        taken, shown = iter(recorded), self.shown[presentations]
        sensory, hidden, reported, own, signals = ([next(taken) for _ in group] for group in self._groups)
        nothing = np.zeros((len(shown), len(self.trace_steps)))
        squares = [sum((0.5 * (part**2).sum(2) for part in parts), nothing) for parts in (sensory, hidden)]
        energy, rows = squares[0] + squares[1], self.rows[presentations][shown]
        mean = (energy.sum(1) - (energy[:, 0] + energy[:, -1]) / 2) / _TRACE_POINTS
        self._series[:, rows] = squares[0][shown, -1], squares[1][shown, -1], mean[shown]
        for (name, span), values in zip(self.model.dynamics.reported.items(), reported):
            by_order = values.reshape(len(shown), self.model.variables[name].size, -1)
            self._motion[rows, :, span] = by_order[shown, :, : self.wiring.orders].swapaxes(1, 2)
        if self.wiring.redrawn:
            self._motion[rows, 0] = reported[-1][shown, 0]
        self._final = [
            np.concatenate([np.empty(0), *(part[-1, 0] for part in group)]) for group in (own, signals)
        ]
        return energy

    def estimate(self) -> Estimate:
        rule, (sensory, hidden, mean) = self.rule, self._series
        rule.finish(self._final[0][self.wiring.free], self._final[1])
        self.constants = constant = rule.constant - self.trial.log_jacobian
        energy = sensory + hidden + constant
        accuracy = self.trial.log_jacobian - sensory - rule.inaccuracy
        lengths = self.presentations.lengths[self.shown]
        self.actions = np.where(lengths > 0, lengths * (mean + constant), energy)
        return Estimate(
            self._motion[:, 0].copy(),
            rule.sd,
            {"free_energy": energy, "accuracy": accuracy, "complexity": energy + accuracy},
            {"free_action": float(self.actions.sum())},
            self._motion / self.clock.tick ** np.arange(self.wiring.orders)[:, None],
        )


class ContinuousPlan(_FlowPlan):
    """Settings:

    order: the highest derivative in the errors; by default twice the look-ahead, from 1 to 6.
    tau: the error units' time constant in seconds. Each sample takes 0.2 s.
    steps: the least number of integration steps in that time.
    patience: how many times longer each sample takes.
    """

    def __init__(
        self,
        model: Model,
        trial: Trial,
        lookahead: int,
        *,
        order: int | None = None,
        tau: float = 0.001,
        steps: int = 0,
        patience: int = 1,
    ) -> None:
        self.rule = rule = Gains(*self._lay_out(model, trial, lookahead, order, tau, local=False))
        rule.prepare(whole_number("steps", steps), whole_number("patience", patience, 1, 1000))
        self._assemble()


class LocalPlan(_FlowPlan):
    """Settings: `order`, `tau` and `steps` as in `ContinuousPlan`, and

    rate: K is this times the identity, per usual sample interval.
    """

    def __init__(
        self,
        model: Model,
        trial: Trial,
        lookahead: int,
        *,
        order: int | None = None,
        tau: float = 0.001,
        steps: int = 0,
        rate: float = 1.0,
    ) -> None:
        self.rule = rule = Descent(*self._lay_out(model, trial, lookahead, order, tau, local=True))
        rule.prepare(whole_number("steps", steps), number("rate", rate, 1e-30, 1e30))
        self._assemble()
        rule.check(self.circuit.synapses)
