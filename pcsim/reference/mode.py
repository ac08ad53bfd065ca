"""The most probable path through a stretch, by Gauss-Newton steps with a line search, and the spread about it."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from pcsim.reference.linearised import Bends, Linearised, Solution, Spread, linearise
from pcsim.reference.path import Path, Stretch

MOST_ITERATIONS = 200
_SHORTEST_STEP = 1e-6
_PATIENCE = 6  # iterations that must gain next to nothing
_KINK_SLACK = 0.05  # s.d. by which a path that cannot be improved may still disobey the model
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
    strain, gains, earlier = np.zeros(len(scales)), [], None
    scales = scales + 1e-9 * np.abs(path.states).max(0) + 1e-300
    for iteration in range(MOST_ITERATIONS):
        refined = _refined(path)
        path, earlier = refined, earlier if refined is path else None
        if not path.finite:
            return None
        STATS["it"] += 1
        search = _Search(linearise(path), penalty=1 + iteration / 4)
        # At a kink, or along a flat valley, the steps do not shrink, but they stop paying.
        stalled = len(gains) >= _PATIENCE and sum(gains[-_PATIENCE:]) < 0.1 * tolerance
        slack = _KINK_SLACK if stalled else tolerance
        obeys = np.linalg.norm(search.errors) < slack and (np.abs(path.defects) <= slack * scales).all()
        if obeys and (stalled or np.linalg.norm(search.step.shocks) < tolerance):
            return Mode(search.linear, search.solution, strain)
        if not iteration:
            strain = _strain(search.full, scales)
        way = search.conjugate(*earlier) if earlier and iteration > 2 else search.step
        path, gain = search.along(way)
        if not gain and way is search.step:
            gains += [0.0] * _PATIENCE
            if stalled:
                return None
        gains.append(gain)
        earlier = (search.step, way) if gain else None
    return None


class _Way(NamedTuple):
    shocks: np.ndarray
    states: np.ndarray


class _Search:
    """A line search from a linearised path, whose merit is an augmented Lagrangian.

    It judges defects and misses by the prediction errors that they cause, so neither the model's units nor
    a precise sensor shortens the steps.
    """

    def __init__(self, linear: Linearised, penalty: float) -> None:
        self.linear, self.penalty, self.path = linear, penalty, linear.path
        self.solution, self.errors = linear.solve(), linear.whiten(self.path.defects, self.path.misses)
        self.step = _Way(self.solution.shocks - self.path.shocks, self.solution.states - self.path.states)
        self._broken = float((self.errors**2).sum())

    @cached_property
    def full(self) -> Path:
        return self._moved(self.step, 1)

    def conjugate(self, last_step: _Way, last_way: _Way) -> _Way:
        """Polak and Ribière's direction, which learns the curvature that Gauss-Newton steps ignore."""
        step = self.step.shocks
        share = step @ (step - last_step.shocks) / (last_step.shocks @ last_step.shocks + 1e-300)
        way = _Way(*(new + share * old for new, old in zip(self.step, last_way)))
        fits = share > 0 and self._broken < 0.1 * step @ step and way.shocks @ step > 0.2 * step @ step
        return way if fits else self.step

    def along(self, way: _Way) -> tuple[Path, float]:
        """A path that way, and how much lower its merit is; 0 if none is lower."""
        slope, length = self.step.shocks @ way.shocks + self.penalty * self._broken, 1.0
        if slope < 1e-12 and self.full.finite:
            return self.full, 1e-12
        best, rise = self._attempt(way, length, slope)
        while not rise <= -0.1 * length * slope:
            length *= min(max(_lowest(length, rise, slope), 0.1), 0.6)
            if length < _SHORTEST_STEP:
                return self.path, 0.0
            best, rise = self._attempt(way, length, slope)
        stretch = _lowest(length, rise, slope)
        if not 0.7 < stretch < 1.5 and self._broken < 0.1 * slope:
            other, lower = self._attempt(way, length * stretch, slope)
            best, rise = (other, lower) if lower < rise else (best, rise)
        return best, -rise

    def _moved(self, way: _Way, length: float) -> Path:
        STATS["paths"] += 1
        shocks, states = self.path.shocks + length * way.shocks, self.path.states + length * way.states
        return Path(self.path.stretch, shocks, states)

    def _attempt(self, way: _Way, length: float, slope: float) -> tuple[Path, float]:
        """The path at `length`, mended if a bend in the model's constraints spoils it, and its merit's rise."""
        best = self.full if way is self.step and length == 1 else self._moved(way, length)
        rise, penalised = self._rise(best)
        for _ in range(2):
            if not 0.1 * length * slope < penalised < np.inf or rise < -0.3 * length * slope:
                break
            STATS["paths"] += 1
            lower, penalised = self._rise(mended := self.linear.mend(best))
            if not lower < rise:
                break
            best, rise = mended, lower
        return best, rise

    def _rise(self, path: Path) -> tuple[float, float]:
        """How much higher a path's merit is, and the penalty that it includes."""
        if not path.finite:
            return np.inf, np.inf
        errors, change = self.linear.whiten(path.defects, path.misses), path.shocks - self.path.shocks
        action = (
            change @ (self.path.shocks + 0.5 * change) + ((errors - self.errors) * self.solution.errors).sum()
        )
        penalised = 0.5 * self.penalty * (errors**2).sum()
        return action + penalised - 0.5 * self.penalty * self._broken, penalised


def _lowest(length: float, rise: float, slope: float) -> float:
    """Where a parabola that starts down at `slope` and has this `rise` is lowest, in units of `length`."""
    fall = slope * length
    return 0.5 * fall / max(rise + fall, fall / 16) if np.isfinite(rise) else 0.0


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
