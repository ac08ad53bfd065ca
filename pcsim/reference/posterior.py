"""The reference posterior, by whichever method suits the model."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from pcsim import policy
from pcsim.data.trial import Trial
from pcsim.model.model import Model
from pcsim.model.quantities import check_dense_channels
from pcsim.reference.exact import exact_posterior
from pcsim.reference.laplace import laplace_posterior
from pcsim.reference.verdict import checked_posterior
from pcsim.result.estimate import Estimate
from pcsim.support.checks import number, one_of, whole_number


class ReferenceSettings(NamedTuple):
    """They matter only for a nonlinear model. `effort` multiplies the particles and their budget."""

    method: str
    effort: float
    seed: int

    @classmethod
    def checked(cls, method: str = "particle", effort: float = 1, seed: int = 0) -> "ReferenceSettings":
        method = one_of("method", method, ("particle", "laplace"))
        return cls(method, number("effort", effort, 0.1, 100), whole_number("seed", seed))


def posterior(
    model: Model, trial: Trial, lookahead: int, later: Mapping[int, Model], settings: ReferenceSettings, measured: bool
) -> Estimate:
    """`later` is as for `exact_posterior`. If `measured`, outputs are reported with their own noise."""
    check_dense_channels(model.dynamics.channels)
    added = _sensor_sd(model) if measured else None
    method = policy.reference_method(model, settings.method)
    if method == "particle":
        estimate = checked_posterior(model, trial, lookahead, later, settings.seed, settings.effort, added)
    else:
        solve = exact_posterior if method == "exact" else laplace_posterior
        mean, sd, surprise = solve(model, trial, lookahead, later)
        sd, kind = sd if added is None else np.hypot(sd, added), "exact" if model.linear else "laplace"
        estimate = Estimate(mean, sd, {"surprise": surprise}, facts={"posterior": kind})
    estimate.series["surprise"] -= trial.log_jacobian
    estimate.totals["log_evidence"] = -float(estimate.series["surprise"].sum())
    return estimate


def under_one_name(estimates: list[Estimate]) -> list[Estimate]:
    """Trials are "approximate" together if any one is."""
    if any(estimate.facts["posterior"] == "approximate" for estimate in estimates):
        for estimate in estimates:
            estimate.facts["posterior"] = "approximate"
    return estimates


def _sensor_sd(model: Model) -> np.ndarray:
    sd = np.zeros(len(model.dynamics.readout.outputs))
    for output in model.having("output"):
        variance = (output.mixing**2).sum(1) * (1 + output.floor**2 * bool(output.smoothness))
        sd[model.dynamics.reported[output.name]] = np.sqrt(variance)
    return sd
