"""The most probable path through a stretch, by Gauss-Newton steps with a line search, and the spread about it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pcsim.reference.linearised import Bends, Linearised, Solution, Spread, linearise
from pcsim.reference.path import Path, Stretch

MOST_ITERATIONS = 200
_SHORTEST_STEP = 1e-6
_FASTER = 1.5  # a leg's steps are chosen afresh once its flow is this much faster
STATS = {"it": 0, "paths": 0}


class Mode(NamedTuple):
    """A converged path, the linearisation about it, and the mode of that.

    `strain` (sample,) is how far the first step broke each sample's linearisation, in standard deviations.
    """

    linear: Linearised
    solution: Solution
    strain: np.ndarray

    @property
    def path(self) -> Path:
        return self.linear.path

    @property
    def action(self) -> float:
        return 0.5 * float(self.solution.shocks @ self.solution.shocks)

    def bends(self) -> Bends:
        """The outputs' curvature, weighted by their errors: what Gauss-Newton leaves out of the Hessian."""
        problem, points = self.path.stretch.problem, self.path.points
        curved = problem.curvature.curved
        rows = np.zeros((len(points), len(curved), problem.varied))
        if not len(curved):
            return Bends(rows, rows[..., 0])
        hessians = problem.curvature(points, -self.solution.pulls)
        sizes, axes = np.linalg.eigh(np.where(np.isfinite(hessians), hessians, 0.0))
        rows[..., curved] = axes.swapaxes(1, 2) * np.sqrt(np.abs(sizes))[..., None]
        return Bends(rows, np.where(sizes < 0, -1.0, 1.0))


def find_mode(path: Path, scales: np.ndarray, tolerance: float) -> Mode | None:
    """Iterate until a step is below `tolerance` posterior s.d.; None if that does not happen.

    `scales` (sample, state) are rough s.d.s of the states, by which their defects are judged.
    """
    strain, stalled = None, False
    scales = scales + 1e-9 * np.abs(path.states).max(0) + 1e-300
    for iteration in range(MOST_ITERATIONS):
        path = _refined(path)
        if not path.finite:
            return None
        STATS["it"] += 1
        linear = linearise(path)
        solution = linear.solve()
        errors = linear.whiten(path.defects, path.misses)
        obeys = np.linalg.norm(errors) < tolerance and (np.abs(path.defects) <= tolerance * scales).all()
        if obeys and (stalled or np.linalg.norm(solution.shocks - path.shocks) < tolerance):
            return Mode(linear, solution, np.zeros(len(scales)) if strain is None else strain)
        moved, full = _search(linear, solution, errors, 1 + iteration / 4)
        if strain is None:
            strain = _strain(full, scales)
        if moved is None:
            return Mode(linear, solution, strain) if obeys else None
        # At a kink the steps never shrink, but the search stops moving.
        stalled = iteration > 10 and np.linalg.norm(moved.shocks - path.shocks) < 0.1 * tolerance
        path = moved
    return None


def _search(
    linear: Linearised, solution: Solution, errors: np.ndarray, penalty: float
) -> tuple[Path | None, Path]:
    """The path a good way towards `solution`, and the path all the way there.

    The merit is an augmented Lagrangian. It judges defects and misses by the prediction errors that they
    cause, so neither the model's units nor a precise sensor shortens the steps.
    """
    path = linear.path
    shocks, states = solution.shocks - path.shocks, solution.states - path.states
    slope = shocks @ shocks + penalty * (errors**2).sum()

    def attempt(length: float) -> tuple[Path, float]:
        STATS["paths"] += 1
        tried = Path(path.stretch, path.shocks + length * shocks, path.states + length * states)
        if not tried.finite:
            return tried, np.inf
        now = linear.whiten(tried.defects, tried.misses)
        rise = length * shocks @ (path.shocks + 0.5 * length * shocks)
        return tried, rise + ((now - errors) * (solution.errors + 0.5 * penalty * (now + errors))).sum()

    length = 1.0
    full, rise = tried, _ = attempt(length)
    if slope < 1e-12 and full.finite:
        return full, full
    while not rise <= -0.2 * length * slope:
        lowest = 0.5 * slope * length / (rise + slope * length) if np.isfinite(rise) else 0.0
        length *= min(max(lowest, 0.2), 0.7)
        if length < _SHORTEST_STEP:
            return None, full
        tried, rise = attempt(length)
    if length == 1 and rise < -0.75 * slope and (errors**2).sum() < 0.01 * slope:
        further, lower = attempt(0.5 * slope / max(rise + slope, slope / 16))
        tried = further if lower < rise else tried
    return tried, full


def _strain(path: Path, scales: np.ndarray) -> np.ndarray:
    if not path.finite:
        return np.full(len(scales), np.inf)
    outputs = path.stretch.problem.latents.model.having("output")
    noise = np.concatenate([np.linalg.norm(output.mixing, axis=1) for output in outputs])
    return np.abs(np.hstack([path.defects / scales, path.misses / noise])).max(1)


def _refined(path: Path) -> Path:
    """The same path, with more Runge-Kutta steps wherever it has moved to a faster part of the flow."""
    stretch, problem = path.stretch, path.stretch.problem
    legs, draws = list(stretch.legs), [path.shocks[span] for span in stretch.draws]
    for k, (leg, rate) in enumerate(zip(stretch.legs, path.rates)):
        if rate > _FASTER * leg.rate:
            latent = np.concatenate([path.noises.given[k][: problem.first], path.before[k]])
            finer, leg.rate = problem.leg(leg.row, latent, leg.substeps)[0], rate
            if finer.substeps > leg.substeps:
                legs[k] = finer
                draws[k] = (
                    draws[k] if finer.wiring.draws == leg.wiring.draws else np.zeros(finer.wiring.draws)
                )
    if all(new is old for new, old in zip(legs, stretch.legs)):
        return path
    shocks = np.concatenate([path.shocks[: len(stretch.mean)], *draws, path.shocks[stretch.sensed]])
    return Path(Stretch(problem, stretch.mean, stretch.root, legs), shocks, path.states)


def describe(mode: Mode, wanted: Sequence[int], bends: Bends) -> tuple[np.ndarray, Spread | None]:
    """The reported values (wanted, channel) at the mode, and their spread."""
    path, problem = mode.path, mode.path.stretch.problem
    values, slopes = problem.dynamics.readout.linearise(path.points)
    for k in np.flatnonzero(~np.isfinite(values.sum(1) + slopes.sum((1, 2))))[:1]:
        raise problem.system.failure(problem.dynamics.readout, path.points[k])
    return values[wanted], mode.linear.spread(slopes[..., : problem.varied], wanted, bends)
