"""From an optimum to the learnt result."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from pcsim import policy
from pcsim.estimation.objective import Optimum
from pcsim.estimation.observed import allowing_for_tails, widened_precisions, with_observed_curvature
from pcsim.estimation.scoring import maximise
from pcsim.result.learnt import Learnt
from pcsim.result.whiteness import whiteness


def summarise(optimum: Optimum, settings: dict[str, Any]) -> Learnt:
    """The result at a converged `optimum`. The `settings` that made it have "method" among them."""
    objective, entries = optimum.objective, int(optimum.kept.sum())
    likelihood, options, tilt = objective.likelihood, objective.options, objective.tilt
    debiased, by_traces = bool(tilt and tilt.slope.any()), replace(options, gradient="traces")
    settings = settings | options.settings | {"iterations": optimum.iterations, "debiased": debiased}
    if policy.finishes_by_traces(likelihood, options, entries):
        polished = maximise(objective.using(by_traces).at(optimum.vector, optimum.kept), iterations=30)
        optimum = polished if polished.converged else optimum
    exact = math.nan
    if policy.takes_exact_noise(likelihood, likelihood.model(optimum.vector, options)):
        exact = likelihood.value(optimum.vector, replace(by_traces, order=None))
    log_likelihood = optimum.score.log_likelihood + (tilt.height if tilt else 0) if math.isnan(exact) else exact
    curvature = "co-activity" if optimum.objective.options.gradient == "adjoint" else "Fisher"
    if policy.takes_observed_curvature(likelihood, options, entries):
        optimum, curvature = with_observed_curvature(optimum), "observed"
    precisions = optimum.precisions
    if len(optimum.blocks) > 1:
        precisions, curvature = widened_precisions(optimum), "by unit"
    elif entries and not optimum.unknowns.model.linear and options.gradient == "traces":
        precisions = allowing_for_tails(optimum)
    return Learnt(
        unknowns=likelihood.unknowns,
        vector=optimum.vector,
        blocks=optimum.blocks,
        covariances=[covariance(precision) for precision in precisions],
        log_likelihood=log_likelihood,
        log_evidence=optimum.log_evidence + log_likelihood - optimum.log_likelihood,
        trials=likelihood.trials,
        trial_weights=likelihood.weights,
        whiteness=whiteness(likelihood.unknowns.model, optimum.score.errors),
        settings=settings | {"curvature": curvature, "exact noise": not math.isnan(exact)},
    )


def covariance(precision: np.ndarray) -> np.ndarray:
    """The inverse, whatever the entries' units."""
    scale = np.outer(*[np.sqrt(precision.diagonal())] * 2)
    inverse = np.linalg.inv(precision / scale + 1e-14 * np.eye(len(scale))) / scale
    return (inverse + inverse.T) / 2
