"""Taking a nonlinear filter's bias out of what it learns.

An exact likelihood's slope averages 0 over records drawn from the model itself. A filter that approximates
leaves a mean there, which pulls its optimum away from the truth however long the record is. That mean is
measured on dreams, and subtracted.
"""

from dataclasses import replace
from functools import partial

import numpy as np
from scipy.special import fdtrc

from pcsim.errors import NumericalError
from pcsim.estimation.filtered import FilteredTrials, Tilt
from pcsim.estimation.score import Score
from pcsim.estimation.scoring import FLAT, Optimum, maximise
from pcsim.result.whiteness import whiteness
from pcsim.support.progress import track

# After this many dreams, a mean that chance gives more often than this is taken to be 0.
_CHANCES = {4: 0.5, 8: 0.25, 16: 0.1, 24: 0.03}
_SLIGHT = 0.15  # posterior s.d. (RMS over entries), below which a bias is not worth more dreams
_FAR = 2.0  # posterior s.d.: an optimum that moves further dreams again
_ROUNDS, _ITERATIONS = 4, 40
_OUTLYING = 2.0  # times the dreams' median distance from their median
_SHARPER = 2.5  # times the data's information
_RUNAWAY = 3.0  # times the step that the curvature foretold
_COLOURED = 1e-8  # the chance that the residuals are white, below which dreams are too unlike the data


def debiased(likelihood: FilteredTrials, optimum: Optimum) -> Optimum:
    """The optimum once the likelihood is tilted against its bias. Where it has none, both stay as they are.

    If no tilted optimum settles, the bias that is left becomes the likelihood's `doubt`.
    """
    model = optimum.unknowns.model
    if model.linear or not optimum.blocks or (whiteness(model, optimum.score.errors).p_value < _COLOURED).any():
        return optimum
    kept = optimum.kept
    for _ in range(_ROUNDS):
        likelihood.doubt = None
        if (bias := _bias(likelihood, optimum)) is None:
            break
        # A noise that the data leave free must not lend its doubt to the weights.
        before, precision = likelihood.tilt, optimum.precisions[0] + np.diag(optimum.unknowns.logarithmic[kept])
        likelihood.doubt = np.zeros(len(bias))
        likelihood.doubt[kept] = np.linalg.solve(_ridged(precision), (bias + (before.slope if before else 0))[kept])
        expected = likelihood.doubt[kept] @ precision @ likelihood.doubt[kept]
        likelihood.tilt = Tilt(-bias, optimum.vector)
        fenced = partial(_fenced, likelihood, optimum, _RUNAWAY**2 * expected + 1)
        try:
            moved = maximise(fenced, optimum.unknowns, optimum.vector, kept, likelihood.tolerance, _ITERATIONS)
        except _RanAway:
            moved = replace(optimum, converged=False)
        if not moved.converged:
            likelihood.tilt = before
            break
        optimum = replace(moved, iterations=optimum.iterations + moved.iterations)
        if expected < _FAR**2:
            likelihood.doubt = None
            break
    return optimum


class _RanAway(Exception):
    """A tilt has no top near the old one."""


def _fenced(likelihood: FilteredTrials, start: Optimum, limit: float, vector: np.ndarray) -> Score:
    """The score, unless it is a gain more than `limit` squared posterior s.d. from `start`."""
    score, step = likelihood(vector), (vector - start.vector)[start.kept]
    if (
        step @ start.precisions[0] @ step > limit
        and replace(start, vector=vector, score=score).log_joint > start.log_joint
    ):
        raise _RanAway
    return score


def _bias(likelihood: FilteredTrials, optimum: Optimum) -> np.ndarray | None:
    """The mean slope (entry,), shrunk for its own noise.

    None if none is shown, if the model cannot run free, or if the dreams are no guide because they tell far more
    than the data did: they know their start, which states with little noise never forget.
    """
    unknowns, slopes, failures = optimum.unknowns, list[np.ndarray](), 0
    entries = np.arange(unknowns.size)
    root = np.linalg.cholesky(_ridged(optimum.score.curvature([entries])[0] + np.diag(unknowns.precision + FLAT)))
    whiten, informations = np.linalg.inv(root), []
    with track("Dreaming", None) as advance:
        while len(slopes) < max(_CHANCES):
            try:
                with np.errstate(all="ignore"):
                    score = likelihood.dreamt(optimum.vector, len(slopes) + failures)(optimum.vector)
                    slope, (fisher,) = score.gradient(entries), score.curvature([entries])
            except NumericalError:
                failures += 1
                if failures > 1 + len(slopes) // 6:  # those that are left are no fair sample
                    return None
                continue
            advance()
            slopes.append(slope)
            informations.append(np.diag(whiten @ fisher @ whiten.T))
            if np.median(informations, 0).max() > _SHARPER and len(slopes) > 1:
                return None
            if len(slopes) in _CHANCES:
                rows = _drawn_in(np.array(slopes) @ whiten.T)
                ratio, chance = _against_zero(rows)
                if not chance < _CHANCES[len(slopes)] or (1 - 1 / ratio) * (rows.mean(0) ** 2).mean() < _SLIGHT**2:
                    return None
    return (1 - 1 / ratio) * root @ rows.mean(0)


def _ridged(precision: np.ndarray) -> np.ndarray:
    return precision + 1e-12 * np.diag(precision.diagonal())


def _drawn_in(rows: np.ndarray) -> np.ndarray:
    """The rows with outliers moved towards the rest. A dream in which the filter lost its way is no guide."""
    centre = np.median(rows, 0)
    distances = np.linalg.norm(rows - centre, axis=1, keepdims=True) + 1e-300
    return centre + (rows - centre) * np.minimum(1, _OUTLYING * np.median(distances) / distances)


def _against_zero(rows: np.ndarray) -> tuple[float, float]:
    """The squared mean of `rows` over what their scatter would give, and the chance of as much from a mean of 0."""
    count, mean = len(rows), rows.mean(0)
    products = (rows - mean) @ (rows - mean).T / (count - 1)
    total = np.trace(products) + 1e-300
    # How many directions share the scatter, by an estimate that few rows do not bias.
    square = ((products**2).sum() - total**2 / (count - 1)) * (count - 1) ** 2 / ((count + 1) * (count - 2))
    directions = np.clip(total**2 / max(square, 1e-300), 1, len(mean))
    ratio = count * mean @ mean / total
    return ratio, fdtrc(directions, directions * (count - 1), ratio)
