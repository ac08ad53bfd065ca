"""Taking a nonlinear filter's bias out of what it learns, by a parametric bootstrap.

An exact likelihood's slope averages 0 over records drawn from the model itself. A filter that approximates
leaves a mean there, which pulls its optimum away from the truth however long the record is. That mean is
measured on such records, and subtracted.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import fdtrc

from pcsim import policy
from pcsim.discretisation.latents import Latents
from pcsim.discretisation.world import fixed_step_trial
from pcsim.errors import NumericalError
from pcsim.estimation.anchors import Anchor
from pcsim.estimation.objective import FLAT, Objective, Optimum, Tilt
from pcsim.estimation.score import Score
from pcsim.estimation.scoring import maximise
from pcsim.result.whiteness import whiteness
from pcsim.support.progress import track

STREAM = 7_919  # keeps its random numbers apart from those of any record that `simulate` draws
# After this many records, a mean that chance gives more often than this is taken to be 0.
_CHANCES = {4: 0.5, 8: 0.25, 16: 0.1, 24: 0.03}
_SLIGHT = 0.15  # posterior s.d. (RMS over entries), below which a bias is not worth more records
_FAR = 2.0  # posterior s.d.: an optimum that moves further is measured again
_ROUNDS, _ITERATIONS = 4, 40  # past these, what is left of the bias widens the posterior instead
_OUTLYING = 2.0  # times the median distance from the median slope; further out, the filter may have lost its way
_SHARPER = 2.5  # times the data's information, past which the records owe too much to their known start
_RUNAWAY = 3.0  # times the step that the curvature foretold; a tilted objective need have no top
_COLOURED = 1e-8  # the chance that the residuals are white, below which drawn records are too unlike the data


def debiased(optimum: Optimum) -> Optimum:
    """The optimum once its objective is tilted against the bias, if there is one.

    If no tilted optimum settles, the bias that is left becomes the objective's `doubt`.
    """
    model = optimum.unknowns.model
    if model.linear or not optimum.blocks or (whiteness(model, optimum.score.errors).p_value < _COLOURED).any():
        return optimum
    kept, likelihood, options = optimum.kept, optimum.objective.likelihood, optimum.objective.options
    for _ in range(_ROUNDS):
        if (bias := _bias(optimum)) is None:
            return optimum
        # A noise that the data leave free must not lend its doubt to the weights.
        precision = optimum.precisions[0] + np.diag(optimum.unknowns.logarithmic[kept])
        doubt, before = np.zeros(len(bias)), optimum.objective.tilt
        doubt[kept] = np.linalg.solve(_ridged(precision), (bias + (before.slope if before else 0))[kept])
        expected = doubt[kept] @ precision @ doubt[kept]
        tilted = replace(optimum.objective, tilt=Tilt(-bias, optimum.vector))
        fenced = _Fenced(**vars(tilted), home=optimum, limit=_RUNAWAY**2 * expected + 1)
        try:
            moved = maximise(fenced.at(optimum.vector, kept), policy.tolerance(likelihood, options), _ITERATIONS)
        except _RanAway:
            break
        if not moved.converged:
            break
        optimum = replace(moved, objective=tilted, iterations=optimum.iterations + moved.iterations)
        if expected < _FAR**2:
            return optimum
    return replace(optimum, objective=replace(optimum.objective, doubt=doubt))


class _RanAway(Exception):
    """A tilt has no top near the old one."""


@dataclass(frozen=True, eq=False, kw_only=True)
class _Fenced(Objective):
    """Stops a climb that gains more than `limit` squared posterior s.d. from `home`."""

    home: Optimum
    limit: float

    def at(self, vector: np.ndarray, kept: np.ndarray | None = None) -> Optimum:
        point, step = super().at(vector, kept), (vector - self.home.vector)[self.home.kept]
        if step @ self.home.precisions[0] @ step > self.limit and point.log_joint > self.home.log_joint:
            raise _RanAway
        return point


def _resampled(optimum: Optimum, seed: int) -> Score:
    """The score of trials like the data's, drawn from the model at the optimum.

    Each begins where its trial did, and its filter is told so: a vague prior would start it far from the data.
    """
    likelihood, options, steps = optimum.objective.likelihood, optimum.objective.options, optimum.objective.steps
    model, random = likelihood.model(optimum.vector, options), np.random.default_rng([STREAM, seed])
    substeps = max(2 * options.substeps, 8)
    trials = [
        fixed_step_trial(Latents(model, clock.tick, options.order), trial, clock, place, substeps, random)[0]
        for trial, clock, place in zip(likelihood.trials, likelihood.clocks, options.places)
    ]
    known = replace(options, anchors=tuple(Anchor(0.0, place) for place in options.places))
    return replace(likelihood, trials=trials)(optimum.vector, known, steps._replace(sizes=steps.sizes.copy()))


def _bias(optimum: Optimum) -> np.ndarray | None:
    """The mean slope (entry,), shrunk for its own noise.

    None if none is shown, if the model cannot run free, or if its records are no guide because they tell far more
    than the data did: they know their start, which states with little noise never forget.
    """
    unknowns, slopes, failures = optimum.unknowns, list[np.ndarray](), 0
    entries = np.arange(unknowns.size)
    root = np.linalg.cholesky(_ridged(optimum.score.curvature([entries])[0] + np.diag(unknowns.precision + FLAT)))
    whiten, informations = np.linalg.inv(root), []
    with track("Bootstrap", None) as advance:
        while len(slopes) < max(_CHANCES):
            try:
                with np.errstate(all="ignore"):
                    score = _resampled(optimum, len(slopes) + failures)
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
    """The rows with outliers moved towards the rest."""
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
