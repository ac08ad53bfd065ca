"""The `continuous` and `local` circuits set up for a trial, and their estimates read from the units."""

from collections.abc import Sequence

import numpy as np

from pcsim.circuit.network import Port, Probe
from pcsim.data.trial import Trial
from pcsim.discretisation.latents import Clock
from pcsim.errors import InputError
from pcsim.model.model import Model
from pcsim.result.estimate import Estimate
from pcsim.schemes.generalised.gains import InvariantGains
from pcsim.schemes.generalised.noises import ROUGH, Shape, has_derivatives
from pcsim.schemes.generalised.path_gains import PathGains
from pcsim.schemes.generalised.pulses import check_pulses
from pcsim.schemes.generalised.rules import FlowRule
from pcsim.schemes.generalised.stimulus import Stimulus
from pcsim.schemes.generalised.unit_gain import WAY_OUT, UnitGain
from pcsim.schemes.generalised.wiring import Wiring
from pcsim.schemes.plan import Plan
from pcsim.schemes.sampled.wiring import READOUT
from pcsim.support import limits
from pcsim.support.checks import number, whole_number

_MOST_AHEAD = 3
_AMPLE = 200  # prediction units, past which the default order falls
_SCORED_POINTS = 16  # of a presentation, for free action, however finely it is recorded
_UNSETTLED = 1e-8  # nats that a static row's free energy may still fall between the last two of those points


def _only_drifts(model: Model) -> bool:
    """Whether nothing but white noise moves its variables, so that each sample is best held as it is."""
    dynamics, parts = model.dynamics, model.dynamics.parts
    if not dynamics.invariant or any(v.smoothness for v in model.variables.values()):
        return False
    rates, slopes = dynamics.flow.linearise(np.append(np.zeros(parts["time"].stop), model.weights))
    own_noises = np.eye(len(slopes), slopes.shape[1], parts["noises"].start)
    return not (rates.any() or (slopes - own_noises).any() or parts["time"].start in dynamics.observe.slopes.columns)


def _shape(model: Model, tick: float, lookahead: int, order: int | None, local: bool) -> Shape:
    invariant, ahead = model.dynamics.invariant, min(lookahead, _MOST_AHEAD)
    channels = max(1, sum(v.size for v in model.having("state", "cause")))
    held = model.static or (order is None and not ((ahead or local) and model.dynamics.states) and _only_drifts(model))
    if model.static and order:
        raise InputError("order: a static model has no derivatives. Remove it.")
    if order is None:
        smooth = all(has_derivatives(v, ROUGH * tick) for v in model.having("state", "cause") if v.noise.any())
        # A nonlinear equation's derivatives multiply, and a gain costs the cube of the units.
        most = (6 if invariant else 2 if local else 3) if smooth or not local else 1
        order = min(max(1, 2 * ahead), most, max(2, _AMPLE // channels - 1))
    order = whole_number("order", order, 0, 8)
    if (units := channels * (1 if held else order + 2)) > limits.GENERALISED_UNITS:
        raise InputError(
            f"this circuit needs {units:,} prediction units, past the limit of {limits.GENERALISED_UNITS:,}. "
            'Use scheme="sampled", or a lower order.'
        )
    if held:
        return Shape(0, 0, 0, ROUGH)
    # Only a linear model's aliasing can be worked out; in others, more noises are taken as interpolated.
    return Shape(order, max(ahead, 1, order - ahead), ahead, ROUGH if invariant or local else 1.0)


def _lay_out(
    model: Model, trial: Trial, lookahead: int, order: int | None, tau: float, local: bool
) -> tuple[Wiring, Stimulus]:
    check_pulses(model, trial, local)
    clock = Clock(trial.time)
    shape = _shape(model, clock.tick, lookahead, order, local)
    wiring = Wiring(model, clock.tick, shape, number("tau", tau, 1e-5, 0.002), local, ~np.isnan(trial.observed))
    return wiring, Stimulus(wiring, trial, clock)


def _effort(steps: int, patience: int) -> tuple[int, int]:
    return whole_number("steps", steps), whole_number("patience", patience, 1, 4096)


class _FlowPlan(Plan):
    rule: FlowRule

    def __init__(self, rule: FlowRule) -> None:
        self.rule, self.wiring, self.trial = rule, rule.wiring, rule.stimulus.trial
        wiring, steps = rule.wiring, rule.integration_steps
        self.circuit, self.inputs = wiring.circuit(steps, rule.units, rule.seconds), rule.stimulus.inputs
        self.rows, self.shown = rule.shown.rows, rule.shown.arrives
        self._place_probes(steps // _SCORED_POINTS)
        self._motion = np.empty((len(self.trial), wiring.orders, rule.sd.shape[1]))
        self._series = np.empty((3, len(self.trial)))  # last sensory and hidden half squares; their sum's mean

    def _place_probes(self, stride: int) -> None:
        wiring, dynamics, steps = self.wiring, self.wiring.model.dynamics, self.circuit.steps
        self.trace_steps = range(0, steps + 1, stride)
        errors = [[port._replace(variable="drive") for port in ports] for ports in (wiring.sensory, wiring.hidden)]
        reported = [
            Port(f"{name}.prediction", "drive" if name in dynamics.observed else "value") for name in dynamics.reported
        ]
        last = [reported + [READOUT] * wiring.redrawn, wiring.own, wiring.signals]
        self._groups = [[Probe(port, self.trace_steps) for port in ports] for ports in errors]
        self._groups += [[Probe(port, (steps,)) for port in ports] for ports in last]
        self.probes = [probe for group in self._groups for probe in group]

    def trace_every_step(self) -> None:
        self._place_probes(1)

    def excuse(self) -> None:
        self.rule.lesioned = True

    def read(self, presentations: slice, recorded: Sequence[np.ndarray]) -> np.ndarray:
        taken, shown, model = iter(recorded), self.shown[presentations], self.wiring.model
        sensory, hidden, reported, own, signals = ([next(taken) for _ in group] for group in self._groups)
        sensory = list(map(self.wiring.whitened, self.wiring.sensory, sensory))
        hidden = list(map(self.wiring.whitened, self.wiring.hidden, hidden))
        errors, rows = np.concatenate(sensory + hidden, axis=2), self.rows[presentations][shown]
        scored = np.s_[:, :: (errors.shape[1] - 1) // _SCORED_POINTS]
        if model.static:
            self._check_settled(rows, 0.5 * (errors[scored] ** 2).sum(2))
        parts = np.split(self.rule.scored(presentations.start, errors), [len(self.rule.compared)], axis=2)
        squares = [0.5 * np.einsum("sku,sku->sk", part, part) for part in parts]
        energy = squares[0] + squares[1]
        self._series[:, rows] = np.array(
            [squares[0][:, -1], squares[1][:, -1], np.trapezoid(energy[scored], dx=1 / _SCORED_POINTS)]
        )[:, shown]
        for (name, span), values in zip(model.dynamics.reported.items(), reported):
            by_order = values.reshape(len(shown), model.variables[name].size, -1)
            self._motion[rows, :, span] = by_order[shown, :, : self.wiring.orders].swapaxes(1, 2)
        if self.wiring.redrawn:
            self._motion[rows, 0] = reported[-1][shown, 0]
        self._final = [np.concatenate([np.empty(0), *(p[-1, 0] for p in group)]) for group in (own, signals)]
        return energy

    def _check_settled(self, rows: np.ndarray, energy: np.ndarray) -> None:
        moving = np.abs(energy[:, -1] - energy[:, -2]) > _UNSETTLED * (1 + energy[:, -1])
        for row in rows[moving][:1]:
            problem = "the units did not settle on a mode. Check that row, or use the sampled scheme."
            self.rule.refine(row, problem, patience=min(4 * self.rule.patience, 4096))

    def estimate(self) -> Estimate:
        rule, (sensory, hidden, mean) = self.rule, self._series
        rule.end(self._final[0][self.wiring.free], self._final[1])
        self.constants = constant = rule.constant - self.trial.log_jacobian
        energy, lengths = sensory + hidden + constant, rule.shown.lengths[self.shown]
        accuracy = self.trial.log_jacobian - sensory - rule.inaccuracy
        self.actions = np.where(lengths > 0, lengths * (mean + constant), energy)
        return Estimate(
            self._motion[:, 0].copy(),
            np.where(rule.unseen, np.inf, rule.sd),
            {"free_energy": energy, "accuracy": accuracy, "complexity": energy + accuracy},
            {"free_action": float(self.actions.sum())},
            self._motion / self.wiring.tick ** np.arange(self.wiring.orders)[:, None],
        )


class ContinuousPlan(_FlowPlan):
    """Settings:

    order: the highest derivative in the errors; by default up to twice the look-ahead.
    tau: the error units' time constant in seconds.
    patience: each sample takes this many times 0.2 s.
    steps: the least number of integration steps for each sample.
    """

    def __init__(
        self,
        model: Model,
        trial: Trial,
        lookahead: int,
        *,
        order: int | None = None,
        tau: float = 0.001,
        patience: int = 1,
        steps: int = 0,
    ) -> None:
        gains = InvariantGains if model.dynamics.invariant else PathGains
        super().__init__(gains(*_lay_out(model, trial, lookahead, order, tau, False), *_effort(steps, patience)))


class LocalPlan(_FlowPlan):
    """Settings: those of `ContinuousPlan`, and

    rate: K is this times the identity, per usual sample interval.
    """

    rule: UnitGain

    def __init__(
        self,
        model: Model,
        trial: Trial,
        lookahead: int,
        *,
        order: int | None = None,
        tau: float = 0.001,
        patience: int = 1,
        steps: int = 0,
        rate: float = 1.0,
    ) -> None:
        effort, rate = _effort(steps, patience), number("rate", rate, 1e-30, 1e30)
        # With K = I, a long chain of weakly corrected derivatives is unstable, so the default order falls.
        trying = order
        while True:
            super().__init__(UnitGain(*_lay_out(model, trial, lookahead, trying, tau, True), *effort, rate))
            self.rule.check(self.circuit)
            if (growth := self.rule.growth()) == 1:
                return
            if order is not None or self.wiring.orders == 1:
                raise InputError(
                    f"the local circuit is unstable: its errors grow by {growth - 1:.2%} a sample. " + WAY_OUT
                )
            trying = self.wiring.shape.order // 2

    def diverged(self, presentation: int) -> None:
        """A nonlinear flow can stiffen within one presentation, so smaller steps get two tries."""
        if not self.wiring.model.linear and self.circuit.steps < 16 * self.rule.least_steps:
            self.rule.refine(presentation, f"the local circuit diverged. {WAY_OUT}", steps=5 * self.circuit.steps)
