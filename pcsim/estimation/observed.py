"""The posterior's own curvature, in place of the Fisher information that the model expects.

With few samples or weakly known noise levels the two differ, and Fisher's intervals are often the narrower.
"""

import itertools
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
from scipy.linalg import eigh, solve_triangular

from pcsim.errors import NumericalError
from pcsim.estimation.objective import FLAT, Optimum
from pcsim.estimation.perturbed import TraceScore

_STEP, _LONG = 0.01, 1.0  # posterior s.d.: short enough to be quadratic, and long enough to cross ripples
_PROBES, _PROBE = 2, 0.02  # random steps, each costing a gradient; and their posterior s.d.
_POOLED = 50  # entries' worth of all units' average, mixed into each unit's moments since probes are few
_INFORMED = 0.2  # the data's least share of a direction's precision; below it the prior is left to rule
_TRUSTED = 10.0  # the largest ratio to Fisher's curvature, since a kink or a ridge can give any


def with_observed_curvature(optimum: Optimum) -> Optimum:
    """Second differences of the log joint, along directions in which Fisher's posterior is standard.

    A nonlinear filter can leave ripples in the likelihood, so there the steps are long, and may only widen it.
    """
    dynamics = optimum.unknowns.model.dynamics
    rippled = not dynamics.linear or dynamics.jumps or dynamics.jumps_with_weights
    (block,), (precision,), unknowns = optimum.blocks, optimum.precisions, optimum.unknowns
    try:
        shares, axes = eigh(optimum.score.curvature([block])[0], precision)
        steps = np.zeros((np.count_nonzero(shares > _INFORMED), unknowns.size))
        steps[:, block] = _STEP * axes.T[shares > _INFORMED]

        def drop(step: np.ndarray) -> float:
            moved = optimum.moved(step)
            return optimum.log_joint - moved.log_likelihood - unknowns.log_prior(moved.vector, moved.kept)

        def fall(step: np.ndarray) -> float:
            if rippled:
                return (drop(step * _LONG / _STEP) + drop(-step * _LONG / _STEP)) / _LONG**2
            return 2 * (drop(step) + optimum.slope @ step) / _STEP**2

        ratio = np.diag([fall(step) for step in steps])
        for i, j in itertools.combinations(range(len(steps)), 2):
            ratio[i, j] = ratio[j, i] = (fall(steps[i] + steps[j]) - ratio[i, i] - ratio[j, j]) / 2
    except (NumericalError, np.linalg.LinAlgError):
        return optimum
    sizes, turn = np.linalg.eigh(ratio)
    if np.allclose(sizes, 1, atol=1e-3):  # the differences' own error
        return optimum
    pulls = precision @ steps[:, block].T @ turn / _STEP
    sizes = np.clip(sizes, 1 / _TRUSTED, 1 if rippled else _TRUSTED)
    observed = replace(optimum)
    observed.precisions = [precision + pulls * (sizes - 1) @ pulls.T]
    return observed


def allowing_for_tails(optimum: Optimum) -> list[np.ndarray]:
    """The precision, lowered wherever the samples' slopes scatter more than Gaussian errors would make them.

    A nonlinear model's errors have heavier tails than its filter takes them to have. The precision stays above
    the prior's.
    """
    (block,), (observed,), (fisher,) = optimum.blocks, optimum.precisions, replace(optimum).precisions
    prior, score = optimum.unknowns.precision[block], optimum.score
    assert isinstance(score, TraceScore)
    samples = sum(np.isfinite(errors).any(1).sum() for errors in score.errors)
    by_chance = (1 + np.sqrt(2 * len(block) / max(samples, 1))) ** 2
    try:
        scatter = score.scatter(block) + np.diag(np.where(prior > 0, prior, FLAT))
        robust = _rescaled(fisher, scatter, lambda ratios: 1 / np.where(ratios > by_chance, ratios, 1))
        wider = _rescaled(observed, robust, partial(np.minimum, 1))
        return [_rescaled(wider, np.diag(prior), partial(np.maximum, 1))]
    except np.linalg.LinAlgError:
        return [observed]


def _rescaled(precision: np.ndarray, other: np.ndarray, factors: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """The precision times `factors` of the other's ratios to it, along the axes that the two share."""
    ratios, axes = eigh(other, precision)
    pulls = precision @ axes
    return precision + pulls * (factors(ratios) - 1) @ pulls.T


def widened_precisions(optimum: Optimum) -> list[np.ndarray]:
    """Each unit's precision, lowered for the uncertainty of the other units, which its own block leaves out.

    The slope's answer to a random step gives the first two moments of the whole curvature, in units of the
    block's. Their ratio is the mean widening, to second order.
    """
    unknowns, random = optimum.unknowns, np.random.default_rng(0)
    roots = [np.linalg.cholesky(precision) for precision in optimum.precisions]
    moments = np.zeros((len(roots), 3))
    for _ in range(_PROBES):
        draws, step = [random.choice([-1.0, 1.0], len(root)) for root in roots], np.zeros(unknowns.size)
        for block, root, draw in zip(optimum.blocks, roots, draws):
            step[block] = _PROBE * solve_triangular(root, draw, trans="T", lower=True)
        try:
            fall = (optimum.slope - optimum.moved(step).slope) / _PROBE
        except NumericalError:
            return optimum.precisions
        for sums, block, root, draw in zip(moments, optimum.blocks, roots, draws):
            answer = solve_triangular(root, fall[block], lower=True)
            sums += len(draw), draw @ answer, answer @ answer
    count, first, second = (moments + _POOLED * moments.sum(0) / moments[:, 0].sum()).T
    factors = np.clip(second * count**2 / first**3, 1, _TRUSTED)
    priors = (np.diag(unknowns.precision[block]) for block in optimum.blocks)
    return [prior + (whole - prior) / k for whole, prior, k in zip(optimum.precisions, priors, factors)]
