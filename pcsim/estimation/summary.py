"""From an optimum to the learnt result."""

from typing import Any

import numpy as np

from pcsim.estimation.likelihood import TrialsLikelihood
from pcsim.estimation.observed import allowing_for_tails, widened_precisions, with_observed_curvature
from pcsim.estimation.perturbed import TraceScore
from pcsim.estimation.pruning import Pruned
from pcsim.estimation.scoring import Optimum, maximise
from pcsim.result.learnt import Learnt
from pcsim.result.whiteness import whiteness

_OBSERVED_SECONDS = 2.0
_REPLAY_COST, _BENT_COST = 30, 10  # in plain filters


def summarise(
    likelihood: TrialsLikelihood,
    optimum: Optimum,
    settings: dict[str, Any],
    pruned: Pruned | None = None,
    before: np.ndarray | None = None,
) -> Learnt:
    """The result at a converged `optimum`, with exact curvature and exact noise wherever they are cheap.

    Args:
        settings: what made it, with "method" among them.
        pruned: the outcome of `prune`, if there was one.
        before: the entries that were kept before that.
    """
    settings = (
        settings
        | likelihood.settings
        | {"iterations": optimum.iterations, "debiased": bool(likelihood.tilt) or likelihood.doubt is not None}
    )
    if precise := likelihood.precise(optimum.kept.sum()):
        polished = maximise(precise, optimum.unknowns, optimum.vector, optimum.kept, iterations=30)
        optimum = polished if polished.converged else optimum
    exact, approximate = likelihood.exact(optimum.vector), optimum.score.log_likelihood
    log_likelihood = approximate - likelihood.lift(optimum.vector) if exact is None else exact
    seconds = likelihood.seconds * (
        _REPLAY_COST if likelihood.replay else _BENT_COST if likelihood.manner.second_order else 1
    )
    cheap = optimum.kept.sum() ** 2 * seconds < _OBSERVED_SECONDS
    if cheap and optimum.blocks and likelihood.method == "traces":
        optimum = with_observed_curvature(likelihood, optimum)
    precisions = widened_precisions(likelihood, optimum) if len(optimum.blocks) > 1 else optimum.precisions
    if optimum.blocks and isinstance(optimum.score, TraceScore) and not optimum.unknowns.model.linear:
        precisions = allowing_for_tails(optimum.score, optimum)
    covariances = [covariance(precision) for precision in precisions]
    if likelihood.doubt is not None:
        covariances[0] += np.outer(*[likelihood.doubt[optimum.blocks[0]]] * 2)
    if pruned:
        settings |= {"inclusion_rate": pruned.inclusion_rate, "rounds": pruned.rounds}
    return Learnt(
        unknowns=likelihood.unknowns,
        vector=optimum.vector,
        blocks=optimum.blocks,
        covariances=covariances,
        log_likelihood=log_likelihood,
        log_evidence=optimum.log_evidence + log_likelihood - approximate,
        trials=likelihood.trials,
        trial_weights=likelihood.weights,
        whiteness=whiteness(likelihood.unknowns.model, optimum.score.errors),
        settings=settings,
        entry_evidence=pruned.evidence if pruned else None,
        present_before=before,
    )


def covariance(precision: np.ndarray) -> np.ndarray:
    """The inverse, whatever the entries' units."""
    scale = np.outer(*[np.sqrt(precision.diagonal())] * 2)
    inverse = np.linalg.inv(precision / scale + 1e-14 * np.eye(len(scale))) / scale
    return (inverse + inverse.T) / 2
