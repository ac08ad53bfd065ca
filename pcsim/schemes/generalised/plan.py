"""The `continuous` and `local` circuits, sized for a trial."""

import numpy as np

from pcsim.data.trial import Trial
from pcsim.discretisation.latents import Clock
from pcsim.errors import InputError
from pcsim.model.model import Model
from pcsim.model.quantities import check_dense_channels
from pcsim.run.plan import Plan, Ports
from pcsim.schemes.generalised.gains import InvariantRiccati
from pcsim.schemes.generalised.noises import ROUGH, Shape, has_derivatives
from pcsim.schemes.generalised.path_gains import PathRiccati
from pcsim.schemes.generalised.readout import FlowReadout
from pcsim.schemes.generalised.rules import FlowRule
from pcsim.schemes.generalised.stimulus import Stimulus
from pcsim.schemes.generalised.unit_gain import WAY_OUT, UnitGain
from pcsim.schemes.generalised.wiring import FlowWiring
from pcsim.support import limits
from pcsim.support.checks import number, whole_number

_MOST_AHEAD = 3
_AMPLE = 200  # prediction units, past which the default order falls


def _only_drifts(model: Model) -> bool:
    """Whether nothing but white noise moves its variables, so that each sample is best held as it is."""
    dynamics, parts = model.dynamics, model.dynamics.parts
    if not dynamics.invariant or any(v.smoothness for v in model.variables.values()):
        return False
    rates, slopes = dynamics.flow.linearise(np.append(np.zeros(parts["time"].stop), model.weights))
    own_noises = np.eye(len(slopes), slopes.shape[1], parts["noises"].start)
    return not (rates.any() or (slopes - own_noises).any() or parts["time"].start in dynamics.observe.slopes.columns)


def _shape(model: Model, tick: float, lookahead: int, order: int | None, local: bool) -> Shape:
    check_dense_channels(model.dynamics.channels)
    invariant, ahead = model.dynamics.invariant, min(lookahead, _MOST_AHEAD)
    channels = max(1, sum(v.size for v in model.having("state", "cause")))
    memoryless = not (model.dynamics.states or any(v.smoothness for v in model.variables.values()))
    static = model.static or (memoryless and order is None and not model.linear)  # no row's mode lies near the last's
    held = static or (order is None and not ((ahead or local) and model.dynamics.states) and _only_drifts(model))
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
        return Shape(0, 0, 0, ROUGH, static)
    # Only a linear model's aliasing can be worked out; in others, more noises are taken as interpolated.
    return Shape(order, max(ahead, 1, order - ahead), ahead, ROUGH if invariant or local else 1.0)


def _lay_out(
    model: Model, trial: Trial, lookahead: int, order: int | None, tau: float, local: bool
) -> tuple[FlowWiring, Stimulus]:
    clock = Clock(trial.time)
    shape = _shape(model, clock.tick, lookahead, order, local)
    wiring = FlowWiring(model, clock.tick, shape, number("tau", tau, 1e-5, 0.002), local, ~np.isnan(trial.observed))
    return wiring, Stimulus(wiring, trial, clock.lengths, slice(0, len(trial)))


def _effort(steps: int, patience: int) -> tuple[int, int]:
    return whole_number("steps", steps), whole_number("patience", patience, 1, 4096)


def _plan(rule: FlowRule, sized_for: Trial) -> Plan:
    wiring, whole = rule.wiring, rule.block
    circuit = wiring.circuit(rule.integration_steps, rule.units, rule.seconds)
    rule.phases = circuit.phases

    def present(trial: Trial, lengths: np.ndarray, new: slice) -> Stimulus:
        return whole if trial is sized_for and new == slice(0, len(trial)) else Stimulus(wiring, trial, lengths, new)

    ports = Ports.named(wiring.model, circuit)
    return Plan(circuit, [rule], FlowReadout(rule), ports, present, behind=whole.past + 1, ahead=whole.ahead)


def continuous(
    model: Model,
    trial: Trial,
    lookahead: int,
    *,
    order: int | None = None,
    tau: float = 0.001,
    patience: int = 1,
    steps: int = 0,
) -> Plan:
    """Settings:

    order: the highest derivative in the errors; by default up to twice the look-ahead.
    tau: the error units' time constant in seconds.
    patience: each sample takes this many times 0.2 s.
    steps: the least number of integration steps for each sample.
    """
    rule = InvariantRiccati if model.dynamics.invariant else PathRiccati
    return _plan(rule(*_lay_out(model, trial, lookahead, order, tau, False), *_effort(steps, patience)), trial)


def local(
    model: Model,
    trial: Trial,
    lookahead: int,
    *,
    order: int | None = None,
    tau: float = 0.001,
    patience: int = 1,
    steps: int = 0,
    rate: float = 1.0,
) -> Plan:
    """Settings: those of `continuous`, and

    rate: K is this times the identity, per usual sample interval.
    """
    effort, rate, trying = _effort(steps, patience), number("rate", rate, 1e-30, 1e30), order
    # With K = I, a long chain of weakly corrected derivatives is unstable, so the default order falls.
    while True:
        plan = _plan(rule := UnitGain(*_lay_out(model, trial, lookahead, trying, tau, True), *effort, rate), trial)
        rule.check(plan.circuit)
        if (growth := rule.growth()) == 1:
            return plan
        if order is not None or rule.wiring.orders == 1:
            raise InputError(f"the local circuit is unstable: its errors grow by {growth - 1:.2%} a sample. " + WAY_OUT)
        trying = rule.wiring.shape.order // 2
