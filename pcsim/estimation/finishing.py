"""From the top of a single Gaussian's likelihood, which is smooth and cheap, to that of the Gaussian-sum filter.

The mixture's normal scores are white and standard at the true weights. A trace depends only on earlier samples, so
score times trace averages 0 there, whichever filter gave the trace. While the two filters predict alike, one run of
the mixture therefore takes the single Gaussian's bias out. Where they do not, the mixture's own likelihood is climbed.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np
from scipy.linalg import eigh

from pcsim import policy
from pcsim.errors import NumericalError
from pcsim.estimation.differences import Guess, MixtureObjective
from pcsim.estimation.mirrors import likeliest_image
from pcsim.estimation.objective import Objective, Optimum, Tilt
from pcsim.estimation.scoring import ITERATIONS, maximise, not_converged

_SLIGHT, _FAR = 0.15, 2.0  # posterior s.d. (RMS): a bias that is not worth a climb, and one that is measured again
_ROUNDS, _STEPS = 3, 40  # of tilting, and in each; a tilted objective need have no top
_APART = 2.0  # the most that one sample counts towards the filters' disagreement, so that an outlier does not decide
# Nats, and nats an observation, by which the mixture may fall short without having lost its way: its pieces' evidence
# is a lower bound.
_SHORTFALL = 5.0, 0.05


def finished(optimum: Optimum, others: Sequence[np.ndarray]) -> Optimum:
    """A converged `optimum` made right for a nonlinear model. The mixture may prefer to start from one of `others`."""
    objective, likelihood = optimum.objective, optimum.objective.likelihood
    if not policy.finishes_by_mixture(likelihood):
        return optimum
    # At an output's mode the likelihood is no true density, and a trace depends a little on the sample itself.
    plain, apart = None if objective.options.iterated else optimum, False
    with suppress(NumericalError, np.linalg.LinAlgError):
        plain = plain or objective.using(replace(objective.options, iterated=False)).at(optimum.vector, optimum.kept)
        if tilted := _tilted(replace(plain, iterations=optimum.iterations)):
            return tilted
        apart = True
    try:
        if not policy.takes_differences(likelihood, objective.options):
            return (_tilted(optimum) if objective.options.iterated else None) or optimum
        guess = optimum.score.curvature([np.arange(len(optimum.vector))])[0] if len(optimum.vector) else None
        top = _climb(objective, [optimum.vector, *others], optimum.kept, guess)
    except NumericalError:
        if apart:
            raise
        return optimum
    slack = _SHORTFALL[0] + _SHORTFALL[1] * sum(np.isfinite(errors).sum() for errors in top.score.errors)
    # A climb that stalls matters only if it has found something clearly better.
    if plain and top.log_evidence < plain.log_evidence + (-slack if top.converged else _SHORTFALL[0]):
        return optimum
    if not top.converged:
        raise not_converged(top, top.iterations, exhausted=False)
    return replace(top, iterations=optimum.iterations + top.iterations)


def rescued(
    like: Objective, vectors: Sequence[np.ndarray], kept: np.ndarray, failure: NumericalError, steps: int = ITERATIONS
) -> Optimum:
    """The mixture's optimum, where a single Gaussian's climb ended in that `failure`. It is raised if this fails."""
    if policy.finishes_by_mixture(like.likelihood) and policy.takes_differences(like.likelihood, like.options):
        with suppress(NumericalError):
            if (top := _climb(like, vectors, kept, None, steps)).converged:
                return top
    raise failure


def _climb(
    like: Objective, vectors: Sequence[np.ndarray], kept: np.ndarray, guess: np.ndarray | None, steps: int = ITERATIONS
) -> Optimum:
    """From the best of the `vectors`, with any `guess` at the likelihood's curvature. Check that it `converged`."""
    unknowns = like.likelihood.unknowns
    # With nothing to go by, the data are guessed to narrow the prior tenfold.
    guess = np.diag(100 * np.maximum(unknowns.precision, unknowns.logarithmic)) if guess is None else guess.copy()
    known, points = Guess(guess, policy.starts_rough(like.likelihood)), []
    objective = MixtureObjective(like.likelihood, policy.by_differences(like.options), like.steps, guess=known)
    for vector in vectors:
        with suppress(NumericalError):
            points.append(objective.at(vector, kept))
    if not points:
        raise NumericalError("the filter diverged at these values. Check the parameters' init.")
    try:
        top = maximise(max(points, key=lambda point: point.log_joint), iterations=steps)
        if (image := likeliest_image(unknowns, top.vector, kept)) is not None:
            other = objective.at(image, kept)
            top = maximise(other, iterations=steps) if other.log_joint > top.log_joint else top
        return top
    except np.linalg.LinAlgError:
        raise NumericalError("the likelihood has no slope at these values. Check the parameters' init.") from None


def _tilted(point: Optimum) -> Optimum | None:
    """Where the mixture's scores times the traces balance the prior; None if the two filters are not alike."""
    likelihood, options, entries = point.objective.likelihood, point.objective.options, np.flatnonzero(point.kept)
    options = replace(options, free=options.free - {"iterated"})  # a tilt suits only the filter that it was made for
    point = replace(point, objective=point.objective.using(options))
    for _ in range(_ROUNDS):
        mixed = likelihood.beside_mixture(point.vector, options, point.objective.steps)
        apart, slope, telling, square = np.minimum(mixed.apart, _APART), np.zeros(len(point.vector)), 0.0, 0.0
        if len(entries):
            telling = eigh(mixed.score.weighted(entries, apart), point.precisions[0], eigvals_only=True)[-1]
            slope[entries] = mixed.score.gradient(entries) - point.score.gradient(entries)
        if not policy.filters_alike(apart.mean(), telling):
            return None
        height = max(mixed.log_likelihood - point.score.log_likelihood, 0.0)  # either filter can only fall short
        start = replace(point, objective=replace(point.objective, tilt=Tilt(height, slope, point.vector)))
        if len(entries):
            square = start.slope[entries] @ np.linalg.solve(start.precisions[0], start.slope[entries]) / len(entries)
        if square < _SLIGHT**2 and point.converged and not point.objective.tilt:
            return replace(point, objective=replace(point.objective, tilt=Tilt(height, 0 * slope, point.vector)))
        moved = maximise(start, _SLIGHT / 2, _STEPS)
        # A climb that gains eight times what its slope foretold has left the place where the tilt was measured.
        if not moved.converged or moved.log_joint - start.log_joint > 4 * square * len(entries) + 1:
            return None
        point = replace(moved, iterations=point.iterations + moved.iterations)
        if square < _FAR**2:
            return point
    return None
