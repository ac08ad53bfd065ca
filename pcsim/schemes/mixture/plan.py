"""The `sampled` scheme, with the belief that suits the model."""

import math

from pcsim import policy
from pcsim.data.trial import Trial
from pcsim.gaussian.innovations import Carried
from pcsim.model.model import Model
from pcsim.run.plan import Plan
from pcsim.schemes.mixture import COPY
from pcsim.schemes.mixture.readout import MixtureReadout
from pcsim.schemes.mixture.rule import Finer, Splitting
from pcsim.schemes.mixture.wiring import PopulationCode
from pcsim.schemes.sampled.plan import assemble, at_a_point, lay_out
from pcsim.support.checks import one_of


def sampled(
    model: Model,
    trial: Trial,
    lookahead: int,
    finer: Finer = (),
    *,
    order: int = 8,
    tau: float | None = None,
    sweep_steps: int = 0,
    belief: str | None = None,
) -> Plan:
    """`finer` is for the rule's own refinements. Settings:

    order: how many derivatives each Gaussian-kernel noise carries.
    tau: the units' time constant in seconds: 0.004, or 0.002 where errors have further to fall.
    sweep_steps: integration steps between samples; by default as many as the model's rates need.
    belief: "mixture" of competing copies, or one Gaussian that is linearised at a "point".
    """
    belief = policy.circuit_belief(model) if belief is None else one_of("belief", belief, ("mixture", "point"))
    if belief == "point" or model.linear:
        return at_a_point(model, trial, lookahead, order, tau, sweep_steps)
    rule = splitting_rule(model, trial, lookahead, finer, order, tau, sweep_steps)
    return assemble(rule.wiring, [rule], MixtureReadout(rule))


def splitting_rule(
    model: Model, trial: Trial, lookahead: int, finer: Finer, order: int, tau: float | None, sweep_steps: int = 0,
    start: Carried | None = None,
) -> Splitting:  # fmt: skip
    """With its circuit. `start` takes the place of the model's own."""
    code, steps = PopulationCode.of(model), finer[-1][1] if finer else sweep_steps
    wiring, _ = lay_out(model, trial, lookahead, COPY, order, tau, steps, start, code.right_sides)
    return Splitting(wiring, code, finer or ((-math.inf, wiring.hold.start),))
