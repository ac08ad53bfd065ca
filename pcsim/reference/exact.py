"""The exact posterior of a linear model whose matrices do not change."""

import numpy as np

from pcsim.data.trial import Trial
from pcsim.gaussian.invariant import InvariantSystem
from pcsim.gaussian.latents import Clock, Latents
from pcsim.gaussian.record import condition
from pcsim.model.model import Model
from pcsim.result.estimate import Estimate


def exact_posterior(model: Model, trial: Trial, lookahead: int) -> Estimate:
    clock = Clock(trial.time)
    system = InvariantSystem(Latents(model, clock.tick, order=None))
    start = system.start(np.append(trial.inputs[0], trial.time[0]))
    width = len(system.readout.constant)
    mean, sd, surprise = condition(system.steps(trial, clock), len(trial), start, width, lookahead)
    surprise -= trial.log_jacobian
    return Estimate(
        mean,
        sd,
        {"surprise": surprise},
        {"log_evidence": -float(surprise.sum())},
        facts={"posterior": "exact"},
    )
