"""The `sampled` circuit set up to learn from a trial, or to replay one."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from pcsim.circuit.rules import Rule
from pcsim.data.trial import Trial
from pcsim.gaussian.extended import FilterOptions
from pcsim.learning.synapses import Synapses
from pcsim.model.model import Model
from pcsim.run.plan import Plan, Readout
from pcsim.schemes.held.wiring import held_equations, wire_held
from pcsim.schemes.sampled.gains import Gains
from pcsim.schemes.sampled.plan import assemble, gains_for, lay_out, rate_equations
from pcsim.schemes.sampled.second_order import SecondOrderGains, second_order_equations

_JUMPY_SWEEP = 64  # no number of steps follows a jump exactly, so such sweeps are never refined


def learning_gains(
    model: Model,
    trial: Trial,
    kept: np.ndarray,
    order: int,
    options: FilterOptions | None,
    held: bool = False,
    sweep_steps: int = 0,
    **settings: Any,
) -> tuple[Gains, Synapses]:
    """The rule of a circuit that lacks the synapses of weights that are not `kept`, and matches the filter's `options`.

    By default that is of second order, and descends to the outputs' mode.
    """
    dynamics, (_, iterated, second_order) = model.dynamics, options or FilterOptions(0, True, True)
    bent, latched = second_order and not dynamics.linear_flow, not iterated and not dynamics.linear_outputs
    equations = held_equations(model) if held else second_order_equations(rate_equations(model), bent, latched)
    sweep_steps = max(sweep_steps, _JUMPY_SWEEP * dynamics.jumps)
    wiring, system = lay_out(model, trial, 0, equations, order, sweep_steps=sweep_steps, **settings)
    synapses = Synapses(wiring, kept)
    wiring = wiring._replace(circuit=synapses.circuit)
    if bent or latched:
        return SecondOrderGains(wiring, bent, latched), synapses
    return gains_for(wire_held(wiring) if held else wiring, system, learning=True), synapses


def learning_plan(gains: Gains, rules: Sequence[Rule]) -> Plan:
    """Its read-out gives no answer."""
    readout = Readout()
    readout.phases, readout.energy_steps = gains.phases, (*gains.wiring.hold, gains.wiring.circuit.steps)
    return assemble(gains.wiring, rules, readout)
