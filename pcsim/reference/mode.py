"""The most probable path through a stretch, by Gauss-Newton steps, and the spread about it."""

from typing import NamedTuple

import numpy as np

from pcsim.reference.linearised import HessianTerms, Linearised, Solution, linearise
from pcsim.reference.path import Path, Stretch
from pcsim.reference.search import ClosedSearch, Search, close

MOST_ITERATIONS, _USUAL_ITERATIONS = 300, 40  # after the usual number, a tethered search is tried
_FIRST_TETHER, _TETHERS = 1000.0, 16  # its precision over the prior's, at first all but rigid; and how many are tried
_OPEN_ITERATIONS = 12  # after these, the search keeps to closed paths as soon as it can
_MEMORY = 12  # earlier steps that teach the flow's curvature; few, since it changes as the path moves
_PATIENCE = 6  # iterations that must gain next to nothing, since one poor step does not show a stall
_KINK_SLACK = 0.05  # s.d. by which a path that cannot be improved may still disobey the model
_FASTER = 1.5  # a leg's steps are chosen afresh once its flow is this much faster, and not at every small change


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

    def terms(self) -> HessianTerms:
        """The outputs' curvature, weighted by their errors: what Gauss-Newton leaves out of the Hessian."""
        problem, points = self.path.stretch.problem, self.path.points
        if not len(curved := problem.curvature.curved):
            return HessianTerms.none(len(points), problem.varied)
        hessians = problem.curvature(points, -self.solution.pulls * self.path.stretch.sharpness)
        own = HessianTerms.of(*np.linalg.eigh(np.where(np.isfinite(hessians), hessians, 0.0)))
        return own._replace(rows=own.rows @ np.eye(problem.varied)[curved])


def find_mode(path: Path, scales: np.ndarray, tolerance: float, ceiling: float = np.inf) -> Mode | None:
    """Iterate until a step is below `tolerance` posterior s.d.; None if that does not happen.

    `scales` (sample, state) are rough s.d.s of the states, by which their defects are judged. It gives up
    early if the action seems sure to stay above `ceiling`.
    """
    mode = _descend(path, scales, tolerance, _USUAL_ITERATIONS, ceiling)
    if mode or np.isfinite(ceiling):
        return mode
    eased = _eased(path, scales)
    mode = _descend(eased, scales, tolerance, MOST_ITERATIONS, open_for=_OPEN_ITERATIONS if eased is path else 0)
    return mode and mode._replace(strain=np.ones(len(scales)))


def _eased(path: Path, scales: np.ndarray) -> Path:
    """A path nearer the mode, found with the first states tethered to where they are, ever more loosely.

    Where the data say little about a state, a Gauss-Newton step in it is as long as its prior is broad,
    and far longer than the linearisation holds.
    """
    given, tether = path.stretch, _FIRST_TETHER
    states = slice(given.problem.first, len(given.mean))
    for _ in range(_TETHERS):
        share, anchor = (1 + tether) ** -0.5, path.shocks[states] * tether / (1 + tether)
        root, shocks = given.root.copy(), path.shocks.copy()
        root[:, states] *= share
        shocks[states] *= share
        tied = Stretch(given.problem, given.mean + given.root[:, states] @ anchor, root, path.stretch.legs)
        mode = _descend(Path(tied, shocks, path.states), scales, 0.03, _OPEN_ITERATIONS)  # roughly: it is only a start
        if mode is None:
            tether *= 8
            continue
        shocks = mode.path.shocks.copy()
        shocks[states] = anchor + share * shocks[states]
        path = Path(Stretch(given.problem, given.mean, given.root, mode.path.stretch.legs), shocks, mode.path.states)
        tether /= 4
        if tether < 0.1:  # it now holds little beside the prior
            break
    return path


def _descend(
    path: Path,
    scales: np.ndarray,
    tolerance: float,
    iterations: int,
    ceiling: float = np.inf,
    open_for: int = _OPEN_ITERATIONS,
) -> Mode | None:
    strain, first, closed = np.zeros(len(scales)), (path.points, path.points), False
    earlier: list[list[np.ndarray]] = []
    gains: list[float] = []
    scales = scales + 1e-9 * np.abs(path.states).max(0) + 1e-300
    for iteration in range(iterations):
        if (refined := _refined(path)) is not path:
            path, earlier, closed = refined, [], False
        if not path.finite:
            return None
        search = (ClosedSearch if closed else Search)(linearise(path), penalty=1 + iteration / 4)
        # At a kink, or along a flat valley, the steps do not shrink, but they stop paying.
        recent = sum(gains[-_PATIENCE:]) if len(gains) >= _PATIENCE else np.inf
        stalled = recent < tolerance * max(0.1, iteration / 20)
        slack = _KINK_SLACK if stalled else tolerance
        obeys = np.linalg.norm(search.errors) < slack and (np.abs(path.defects) <= slack * scales).all()
        if obeys and (stalled or search.inner(search.step, search.step) < tolerance**2):
            # A step that was mostly taken back, as at a kink, strains nothing.
            kept = np.nan_to_num(np.abs((path.points - first[0]) / (first[1] - first[0])), posinf=0).max(1)
            return Mode(search.linear, search.solution, strain * np.minimum(kept, 1) ** 2)
        if path.action - 3 * recent > ceiling:
            return None
        if not iteration:
            strain, first = (_strain(search.full, scales, search.solution.pulls), (path.points, search.full.points))
        way = search.direction(earlier) if earlier and search.level and iteration > 2 else search.step
        path, gain = search.along(way)
        stuck = not gain and way is search.step
        gains += [gain] * (_PATIENCE if stuck else 1)
        earlier = [*earlier[-_MEMORY:], [search.place, search.step]] if gain and search.level else []
        if not closed and (stuck or iteration >= open_for):
            # Closing may raise the action, by more the longer the open search has run.
            allowed = np.inf if stuck else path.action + 0.1 * (iteration - open_for + 3) ** 2
            if (shut := close(search.linear, path, path.action)).action < allowed:
                path, earlier, closed, gains = shut, [], True, []
            elif stuck and stalled:
                return None
    return None


def _strain(path: Path, scales: np.ndarray, pulls: np.ndarray) -> np.ndarray:
    if not path.finite:
        return np.ones(len(scales))
    outputs = path.stretch.problem.latents.model.having("output")
    noise = np.concatenate([np.linalg.norm(output.mixing, axis=1) for output in outputs])
    return np.abs(np.hstack([path.defects / scales, path.misses / noise, path.misses * pulls])).max(1)


def _refined(path: Path) -> Path:
    """The same path, with more Runge-Kutta steps wherever it has moved to a faster part of the flow."""
    stretch, problem = path.stretch, path.stretch.problem
    legs, draws = list(stretch.legs), [path.shocks[span] for span in stretch.draws]
    for k, (leg, rate) in enumerate(zip(stretch.legs, path.rates)):
        if rate > _FASTER * leg.rate:
            latent = np.concatenate([path.noises.given[k][: problem.first], path.before[k]])
            # Where it is the draws that lead there, a route chosen without them would be no finer.
            unstable = leg.route.substeps < rate * leg.route.duration
            finer, leg.rate = problem.leg(leg.row, latent, 4 * leg.route.substeps * unstable)[0], rate
            if finer.route.substeps > leg.route.substeps:
                legs[k] = finer
                draws[k] = draws[k] if finer.route.draws == leg.route.draws else np.zeros(finer.route.draws)
    if all(new is old for new, old in zip(legs, stretch.legs)):
        return path
    shocks = np.concatenate([path.shocks[: len(stretch.mean)], *draws, path.shocks[stretch.sensed]])
    return Path(Stretch(problem, stretch.mean, stretch.root, legs), shocks, path.states)
