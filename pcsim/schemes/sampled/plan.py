"""The `sampled` circuit, sized for a trial."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from pcsim.circuit.rules import Rule
from pcsim.data.trial import Trial
from pcsim.discretisation.invariant import InvariantSystem
from pcsim.discretisation.latents import Clock, Latents
from pcsim.errors import InputError
from pcsim.gaussian.record import check_lookahead
from pcsim.model.model import Model
from pcsim.run.plan import Plan, Ports, Readout
from pcsim.schemes.sampled import LINEAR, NONLINEAR, Equations, schedule
from pcsim.schemes.sampled.gains import Gains, InvariantGains
from pcsim.schemes.sampled.path_gains import PathGains
from pcsim.schemes.sampled.readout import SampledReadout
from pcsim.schemes.sampled.wiring import RightSides, Start, Wiring, wire_sampled
from pcsim.support import limits
from pcsim.support.checks import number, whole_number


def at_a_point(
    model: Model, trial: Trial, lookahead: int, order: int = 8, tau: float | None = None, sweep_steps: int = 0
) -> Plan:
    """With one Gaussian belief, which meets any nonlinear equation at its tangent."""
    gains = gains_for(*lay_out(model, trial, lookahead, rate_equations(model), order, tau, sweep_steps))
    return assemble(gains.wiring, [gains], SampledReadout(gains))


def rate_equations(model: Model) -> Equations:
    return LINEAR if model.dynamics.linear_outputs else NONLINEAR


def lay_out(
    model: Model,
    trial: Trial,
    lookahead: int,
    equations: Equations,
    order: int,
    tau: float | None = None,
    sweep_steps: int = 0,
    start: Start | None = None,
    right_sides: RightSides | None = None,
) -> tuple[Wiring, InvariantSystem | None]:
    """The wiring, and the model's matrices if they are fixed. `start` takes the place of the model's own."""
    dynamics, clock, lag = model.dynamics, Clock(trial.time), min(lookahead, len(trial) - 1)
    latents = Latents(model, clock.tick, whole_number("order", order, 0, 16))
    check_lookahead(lag, latents.noise_channels, latents.size)
    drive, longest = np.append(trial.inputs[0], trial.time[0]), schedule.longest_sweep(clock.lengths, model.static)
    linear = InvariantSystem(latents, drive) if dynamics.linear else None
    needed = schedule.sweep_steps(latents, linear.rates if linear else np.empty(0), longest * clock.tick)
    sweep = whole_number("sweep_steps", sweep_steps) or max(needed, 0 if dynamics.invariant else 16)
    if sweep > limits.SWEEP_STEPS:
        raise InputError(
            f"the circuit would take {sweep:.3g} steps between samples, past the limit of "
            f"{limits.SWEEP_STEPS:,}. Write its fastest states as causes, and its roughest noise as white."
        )
    own = linear.start(drive) if linear else latents.given_start()
    tau = schedule.time_constant(latents, own, linear) if tau is None else number("tau", tau, 1e-5, 0.008)
    wiring = wire_sampled(latents, equations, start or own, lag, tau, sweep, drive, right_sides)
    return wiring, linear if dynamics.invariant else None


def gains_for(wiring: Wiring, system: InvariantSystem | None, learning: bool = False) -> Gains:
    return InvariantGains(wiring, system, learning) if system else PathGains(wiring, learning)


def assemble(wiring: Wiring, rules: Sequence[Rule], readout: Readout) -> Plan:
    ports = Ports.named(wiring.latents.model, wiring.circuit)
    return Plan(
        wiring.circuit, rules, readout, ports, partial(schedule.Schedule, wiring), behind=1, formulas=wiring.formulas
    )
