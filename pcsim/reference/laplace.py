"""The posterior of a model that is nonlinear, or whose matrices change."""

from collections.abc import Mapping

import numpy as np

from pcsim.data.trial import Trial
from pcsim.discretisation.steps import Steps
from pcsim.gaussian.record import condition, stacked_steps
from pcsim.model.model import Model
from pcsim.reference.exact import Moments
from pcsim.reference.path import Problem
from pcsim.reference.recovery import RecoveringWindow
from pcsim.reference.static import static_posterior
from pcsim.reference.window import not_converged
from pcsim.support.progress import track

_WHOLE_TOLERANCE = 1e-4  # posterior s.d.; finer than a moving window's, since it is searched for only once


def laplace_posterior(model: Model, trial: Trial, lookahead: int, later: Mapping[int, Model]) -> Moments:
    """Each row's posterior given the next `lookahead` samples too, and the evidence.

    The mean is the most probable path. The s.d.s and evidence come from the Hessian there, which has the
    exact curvature of the outputs, and leaves out that of the flow. `later` is as for `exact_posterior`.
    """
    # A linear model's answer is exact but for its integration, which is done once and so can be finer.
    problem = Problem(model, trial, 1e-9 if model.linear else 1e-6, later)
    if model.linear:
        return _linear(problem, lookahead)
    with np.errstate(all="ignore"):  # a trial step may overflow; the searches check for that
        # An output that other equations feel is all but a constraint, which only the window can follow.
        if model.static and all(source.variable.role == "cause" for source in problem.latents.sources):
            return _static(problem)
        whole = lookahead >= len(trial) - 1 and not model.static
        mean, sd, surprise = _whole(problem) if whole else _moving(problem, 0 if model.static else lookahead)
    return Moments(mean, sd, surprise - (np.log(problem.sharpness) * ~np.isnan(trial.observed)).sum(1))


def _static(problem: Problem) -> Moments:
    moments = static_posterior(problem)
    for other in set(problem.under) - {problem}:
        rows = problem.under == other
        for spliced, part in zip(moments, static_posterior(other)):
            spliced[rows] = part[rows]
    return moments


def _moving(problem: Problem, lookahead: int) -> Moments:
    count, window = len(problem.trial), RecoveringWindow(problem, lookahead)
    parts = []
    with track("Reference", count) as advance:
        for row in range(count):
            due = range(max(row - lookahead, 0), count if row == count - 1 else row - lookahead + 1)
            summary = window.add(row, due)
            parts.append((summary.mean[: len(due)], summary.sd[: len(due)], [summary.total]))
            window.drop_old_visits()
            advance(1)
    mean, sd, totals = map(np.concatenate, zip(*parts))
    return Moments(mean, sd, np.diff(totals, prepend=0))


def _whole(problem: Problem) -> Moments:
    """The moving window finds the basin; then the whole record is relinearised until it settles."""
    count, window = len(problem.trial), RecoveringWindow(problem, 0)
    with track("Reference", count) as advance:
        for row in range(count):
            window.add(row, [])
            advance(1)
    summary = window.summarise(window.start, list(window.visits.values()), range(count), _WHOLE_TOLERANCE)
    if summary is None:
        raise not_converged(problem.trial.time[-1])
    return Moments(summary.mean, summary.sd, summary.surprise)


def _linear(problem: Problem, lookahead: int) -> Moments:
    dynamics, trial, under = problem.dynamics, problem.trial, problem.under
    # Any point gives the same steps. One with no zeros shows the integrator every coefficient that changes.
    probe = np.random.default_rng(0).standard_normal(problem.latents.size)

    def steps(block: slice) -> Steps:
        matrices, constants, system = [], [], under[block.start].system
        for row in range(len(trial))[block]:
            move, at = (system.move(probe, problem.interval(row)), (problem.clock.ticks[row], problem.drives[row]))
            sensed, slope = system.view(dynamics.observe, 0 * probe, *at)
            baseline, report = system.view(dynamics.readout, 0 * probe, *at)
            matrices.append((move.matrix, move.noise, slope, report))
            constants.append((move.mean - move.matrix @ probe, trial.observed[row] - sensed, baseline))
        offset, target, baseline = map(np.array, zip(*constants))
        sensor = system.latents.observation.root
        return stacked_steps(matrices, sensor, target)._replace(offset=offset, baseline=baseline)

    width = len(dynamics.readout.outputs)
    breaks = (1 + np.flatnonzero(under[1:] != under[:-1])).tolist()
    return Moments(*condition(steps, len(trial), problem.system.start(problem.drives[0]), width, lookahead, breaks))
