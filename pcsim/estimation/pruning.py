"""Prune, regrow and refit, until the wiring repeats."""

from collections.abc import Iterator
from functools import partial
from typing import Literal, NamedTuple

import numpy as np
from scipy.special import betaln, logit

from pcsim import bmr, policy
from pcsim.errors import NumericalError
from pcsim.estimation.objective import FLAT, Optimum
from pcsim.estimation.padded import PaddedBlocks
from pcsim.estimation.scoring import maximise

_ROUNDS = 50  # only a guard, since no wiring is tried twice
_SINGLE_MOVES = 3  # each costs a refit


class Pruned(NamedTuple):
    """The refitted best model.

    Attributes:
        evidence: (entry,), the log Bayes factor of present over absent; NaN where it is not a candidate.
        inclusion_rate: the prior probability that a candidate is present.
    """

    optimum: Optimum
    evidence: np.ndarray
    inclusion_rate: float
    rounds: int


class Proposal(NamedTuple):
    kept: np.ndarray
    vector: np.ndarray
    evidence: np.ndarray
    inclusion_rate: float


def prune(optimum: Optimum, protect: np.ndarray, inclusion_rate: float | Literal["learn"]) -> Pruned:
    """The most probable wiring near `optimum`, whose pruned entries may regrow.

    Model reduction proposes a wiring, which is refitted. Wherever the whole curvature is known, as in every
    nonlinear model, the refit must have the higher evidence; failing that the best single moves are tried.

    Args:
        protect: (entry,), candidates that stay, or come back.
        inclusion_rate: the prior probability that a candidate is present. A learnt one is at most 0.5.
    """
    unknowns = optimum.unknowns
    candidates = unknowns.prunable & ~protect
    if (~optimum.kept & ~candidates).any():
        optimum = maximise(optimum.objective.at(optimum.vector, optimum.kept | ~candidates))
    if not candidates.any():
        return Pruned(optimum, np.full(unknowns.size, np.nan), np.nan, 0)
    confirms = policy.joint_curvature(optimum.objective.options, unknowns.size)
    tried, best = {optimum.kept.tobytes()}, None

    def merit(point: Optimum) -> float:
        present, count = point.kept[candidates].sum(), candidates.sum()
        if inclusion_rate != "learn":
            return point.log_evidence + present * logit(inclusion_rate)
        present = min(present, count / 2)
        return point.log_evidence + betaln(present + 1, count - present + 1)

    for rounds in range(1, _ROUNDS + 1):
        proposal = propose(optimum, candidates, inclusion_rate)
        evidence, reached = proposal.evidence, merit(optimum)
        if best is None or reached > merit(best.optimum):
            best = Pruned(optimum, evidence, proposal.inclusion_rate, rounds)
        for kept, vector in _moves(optimum, proposal, candidates, confirms):
            if kept.tobytes() in tried:
                continue
            tried.add(kept.tobytes())
            refit = _refit(optimum, vector, kept)
            if refit and (not confirms or merit(refit) > reached):
                optimum = refit
                break
            if refit and len(changed := np.flatnonzero(kept != optimum.kept)) == 1:
                evidence[changed] = (refit.log_evidence - optimum.log_evidence) * (1 if kept[changed] else -1)
        else:
            return best._replace(rounds=rounds)
    raise NumericalError(f"pruning did not settle in {_ROUNDS} rounds. Give a fixed inclusion_rate, or more data.")


def propose(optimum: Optimum, candidates: np.ndarray, inclusion_rate: float | Literal["learn"]) -> Proposal:
    """The best wiring by Bayesian model reduction of the likelihood's quadratic form about `optimum`."""
    unknowns, score, vector = optimum.unknowns, optimum.score, optimum.vector
    blocks = optimum.blocks_of(np.ones(unknowns.size, bool))
    layout = PaddedBlocks(blocks)
    there, padded, unpadded = layout.there, layout.own, layout.joined
    precision = np.zeros((*there.shape, there.shape[1]))
    for matrix, curvature in zip(precision, score.curvature(blocks)):
        matrix[: len(curvature), : len(curvature)] = curvature
    slope = padded(optimum.gradient(np.arange(unknowns.size)))
    information = slope + np.einsum("bij,bj->bi", precision, padded(vector))
    proper = unknowns.precision > 0
    prior = bmr.Gaussian(
        padded(np.where(proper, unknowns.mean, vector)), padded(np.where(proper, unknowns.sd**2, 1 / FLAT))
    )
    likelihood = bmr.Likelihood(precision, information)
    best = best_wiring(likelihood, prior, padded(candidates), padded(optimum.kept), inclusion_rate)
    evidence = np.where(candidates, unpadded(best.evidence), np.nan)
    return Proposal(unpadded(best.kept) | ~candidates, unpadded(best.posterior.mean), evidence, best.inclusion_rate)


def best_wiring(
    likelihood: bmr.Likelihood,
    prior: bmr.Gaussian,
    candidates: np.ndarray,
    start: np.ndarray,
    inclusion_rate: float | Literal["learn"],
    doubtful: int | None = None,
) -> bmr.Selection:
    search = partial(bmr.search, likelihood, prior, protect=~candidates, start=start, doubtful=doubtful)
    best = search(inclusion_rate=inclusion_rate)
    if inclusion_rate == "learn" and best.inclusion_rate > 0.5:  # or it would keep what the data speak against
        return search(inclusion_rate=0.5)
    return best


def _moves(
    optimum: Optimum, proposal: Proposal, candidates: np.ndarray, confirms: bool
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Wirings to refit, with their starting vectors, the most promising first."""
    yield proposal.kept, proposal.vector
    if not confirms:
        return
    gain = (proposal.evidence + logit(proposal.inclusion_rate)) * np.where(optimum.kept, -1, 1)
    # In a linear model reduction is near enough to rule out a move that it scores below 0.
    doubt = 0.0 if optimum.unknowns.model.linear else np.inf
    ranked = [entry for entry in np.argsort(-gain) if candidates[entry] and gain[entry] > -doubt]
    changed = [entry for entry in ranked if proposal.kept[entry] != optimum.kept[entry]]
    halves = [changed[: len(changed) >> k] for k in range(1, max(len(changed), 1).bit_length() - 1)]
    # Co-activity and wide differences are too noisy to judge one entry's worth of evidence.
    singles = [[entry] for entry in ranked[:_SINGLE_MOVES]] if optimum.objective.options.gradient == "traces" else []
    for move in (*halves, *singles):
        kept = optimum.kept.copy()
        kept[move] = ~kept[move]
        yield kept, optimum.vector


def _refit(optimum: Optimum, vector: np.ndarray, kept: np.ndarray) -> Optimum | None:
    """Removing weights can leave a model unstable or its noise improper. The rest then start shrunken."""
    unknowns = optimum.unknowns
    vector = np.where(unknowns.logarithmic, np.clip(vector, optimum.vector - 1, optimum.vector + 1), vector)
    shrunken = (np.where(unknowns.prunable, share, 1) * optimum.vector for share in (1, 0.7, 0.4, 0))
    for start in (vector, *shrunken):
        try:
            refit = maximise(optimum.objective.at(start, kept))
        except NumericalError:
            continue
        return refit if refit.converged else None
    return None
