"""The Laplace posterior as samples arrive: recent ones are relinearised, and older ones become a prior."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag

from pcsim.errors import NumericalError
from pcsim.gaussian.kalman import predict, update
from pcsim.reference.linearised import HessianTerms, absorb
from pcsim.reference.mode import Mode, find_mode
from pcsim.reference.path import Leg, Path, Problem, Stretch

SHORTEST, LONGEST = 8, 64  # samples in the window, unless the look-ahead needs more; they bound a search's cost
_SETTLED = 1e-4  # the strain, in s.d., below which a sample's linearisation is frozen
_SLIGHT_TERM = 0.1  # of a prior's precision; with more than this, frozen terms may lack those that cancel them
_STRAIN_MEMORY = 0.7  # per sample, so that one quiet search does not freeze a sample


class Visit(NamedTuple):
    """What the path holds for one leg."""

    leg: Leg
    draws: np.ndarray
    sensed: np.ndarray
    states: np.ndarray


def not_converged(time: float) -> NumericalError:
    return NumericalError(
        f"at time {time:g}, the search for the most probable path did not converge. "
        "Check that the model can produce these data, and that its noises and start_sd are not too small."
    )


class Prior(NamedTuple):
    """What the samples before `row` say about the latents.

    Attributes:
        terms: the curvature of those samples' outputs, which `root` leaves out.
        shocks: where the path lay in this belief when it was made.
        surprise: of those samples, in nats, less what the belief will give back.
    """

    row: int
    mean: np.ndarray
    root: np.ndarray
    terms: HessianTerms
    shocks: np.ndarray
    surprise: float

    def path(self, problem: Problem, visits: Sequence[Visit]) -> Path:
        legs, draws, sensed, states = zip(*visits)
        stretch = Stretch(problem, self.mean, self.root, list(legs))
        return Path(stretch, np.concatenate([self.shocks, *draws, *sensed]), np.array(states))


class Summary(NamedTuple):
    """Means and s.d.s at some samples of the stretch after `prior`, and each sample's share of its surprise."""

    prior: Prior
    mode: Mode
    terms: HessianTerms
    earlier: HessianTerms
    mean: np.ndarray
    sd: np.ndarray
    surprise: np.ndarray

    @property
    def total(self) -> float:
        """The surprise of all the samples so far, in nats."""
        return self.prior.surprise + self.surprise.sum()


class MovingWindow:
    """The most probable path over the newest samples.

    Attributes:
        prior: where the window begins; `start` is where the trial does.
        visits: the path, by row.
        scales: (sample, state), each sample's s.d.s when it was the newest.
    """

    def __init__(self, problem: Problem, lookahead: int, tolerance: float = 0.003) -> None:
        self.problem, self.lookahead, self.tolerance = problem, lookahead, tolerance
        mean, root, _ = problem.latents.given_start()
        self.start = self.prior = Prior(0, mean, root, HessianTerms.none(len(mean)), np.zeros(len(mean)), 0.0)
        self.visits: dict[int, Visit] = {}
        self.scales = np.zeros((len(problem.trial) + 1, problem.states)) + root.diagonal()[problem.first :]
        self._latest, self._strain = mean, np.zeros(len(problem.trial))
        self._pulls = np.zeros(problem.trial.observed.shape)

    def add(self, row: int, wanted: Sequence[int]) -> Summary:
        """Take in the next sample. The summary's first means and s.d.s are those of the `wanted` rows."""
        problem = self.problem
        leg, latent = problem.leg(row, self._latest)
        problem.system.view(problem.dynamics.observe, latent, problem.clock.ticks[row], problem.drives[row])
        sensed = np.zeros(problem.latents.observation.channels)
        self.visits[row] = Visit(leg, np.zeros(leg.route.draws), sensed, latent[problem.first :])
        summary = self._choose(row, sorted({*wanted, row}))
        if summary is None:
            raise not_converged(problem.trial.time[row])
        self.scales[row : row + 2] = summary.sd[-1, : problem.states]
        self._adopt(summary)
        return summary

    def _choose(self, row: int, wanted: Sequence[int]) -> Summary | None:
        visits = [self.visits[k] for k in range(self.prior.row, row + 1)]
        return self.summarise(self.prior, visits, wanted, self.tolerance)

    def summarise(
        self, prior: Prior, visits: Sequence[Visit], wanted: Sequence[int], tolerance: float, ceiling: float = np.inf
    ) -> Summary | None:
        """The Laplace posterior at the `wanted` rows, searching from the `visits` that follow `prior`."""
        path, places = prior.path(self.problem, visits), [row - prior.row for row in wanted]
        scales = self.scales[path.stretch.rows]

        def about(mode: Mode, terms: HessianTerms, earlier: HessianTerms) -> Summary | None:
            mean, reports = self.problem.reported(mode.path.points)
            if not (spread := mode.linear.spread(reports, places, terms, earlier)):
                return None
            surprise = mode.linear.constants + 0.5 * (mode.solution.errors**2).sum(1) + spread[1]
            return Summary(prior, mode, terms, earlier, mean[places], spread[0], surprise)

        if not (mode := find_mode(path, scales, tolerance, ceiling)):
            return None
        if summary := about(mode, mode.terms(), prior.terms):
            return summary
        # A saddle, as where a symmetry hides a sign. Gauss-Newton steps leave it once they are pushed.
        path, random = mode.path, np.random.default_rng(0)
        shocks = path.shocks + 0.3 * random.standard_normal(len(path.shocks))
        pushed = Path(path.stretch, shocks, path.states + scales * random.standard_normal(scales.shape[1]))
        if (other := find_mode(pushed, scales, 0.1 * tolerance)) and other.path.action < path.action:
            mode = other._replace(strain=np.ones(len(scales)))
            summary = about(mode, mode.terms(), prior.terms)
        flat = HessianTerms.none(len(scales), self.problem.varied), HessianTerms.none(len(prior.mean))
        return summary or about(mode, *flat)

    def _adopt(self, summary: Summary) -> None:
        prior, path = summary.prior, summary.mode.path
        stretch, count, strain = path.stretch, len(path.states), self._strain[path.stretch.rows]
        strain[:] = np.maximum(_STRAIN_MEMORY * strain, np.minimum(summary.mode.strain + self._drift(summary), 1))
        sensed = path.shocks[stretch.sensed].reshape(count, -1)
        for k, leg in enumerate(stretch.legs):
            parts = path.shocks[stretch.draws[k]], sensed[k], path.states[k]
            self.visits[leg.row] = Visit(leg, *(part.copy() for part in parts))
        self.prior = prior._replace(shocks=path.shocks[: len(prior.mean)])
        self.start = self.start if prior.row else self.prior
        self._latest = np.concatenate([path.noises.latents[-1], path.states[-1]])
        leaving = 0
        while count - leaving > max(self.lookahead, SHORTEST) and (
            count - leaving >= LONGEST or strain[leaving : leaving + 2].max() < _SETTLED
        ):
            leaving += 1
        if leaving:
            frozen = self._frozen(summary, leaving)
            # Close samples of smooth noise have large terms that cancel, so they must leave together.
            if count >= LONGEST or (frozen.terms.rows**2).sum() < _SLIGHT_TERM:
                self.prior = frozen

    def _drift(self, summary: Summary) -> np.ndarray:
        """Roughly how far each sample's share of the log determinant has moved since the last search."""
        problem, path, pulls = self.problem, summary.mode.path, summary.mode.solution.pulls
        rows, curved = path.stretch.rows, problem.curvature.curved
        change, self._pulls[rows] = pulls - self._pulls[rows], pulls
        noises = np.linalg.norm(path.stretch.legs[-1].heads, axis=1)
        sd = np.hstack([self.scales[rows], np.tile(noises, (len(pulls), 1))])[:, curved]
        return 0.1 * np.einsum("ki,kij,kj->k", sd, np.abs(problem.curvature(path.points, change)), sd)

    def _frozen(self, summary: Summary, leaving: int) -> Prior:
        """The prior after the oldest samples, which are linearised about the path for good."""
        path, solution, earlier = summary.mode.path, summary.mode.solution, summary.earlier
        stretch, sensor = path.stretch, self.problem.latents.observation.root
        root, surprise, size = self.prior.root, self.prior.surprise, len(self.prior.root)
        for k in range(leaving):
            transition, noise, slope = path.step_matrices(k)
            both = np.vstack([root, earlier.rows])
            both, flat, lost = predict(both, np.zeros((len(both), 0)), transition, noise)
            after = update(both, flat, slope, sensor, stretch.seen[k])
            root, surprise = after.root[:size], surprise + after.constant
            if summary.terms.signs.size:
                weight, volume, _ = absorb(earlier.signs, lost @ lost.T)
                rows = np.vstack([after.root[size:], stretch.in_latents(k, summary.terms.rows[k]) @ root])
                earlier = _fewest(rows, block_diag(weight, np.diag(summary.terms.signs[k])))
                surprise += volume
        # Its mean is the one that leaves the linearised stretch's mode where it is.
        shocks = solution.onward[leaving - 1] @ root
        noises = stretch.noises(solution.shocks).latents[leaving - 1]
        mean = np.concatenate([noises, solution.states[leaving - 1]]) - root @ shocks
        drawn, sensed = solution.shocks[: stretch.draws[leaving].start], solution.shocks[stretch.sensed]
        surprise += 0.5 * (drawn @ drawn + (sensed[: leaving * len(sensor)] ** 2).sum() - shocks @ shocks)
        return Prior(self.prior.row + leaving, mean, root, earlier, shocks, surprise)


def _fewest(rows: np.ndarray, weight: np.ndarray) -> HessianTerms:
    """`rows.T @ weight @ rows`, in whitened latents, without the directions that hardly matter."""
    basis, lean = np.linalg.qr(rows.T)
    sizes, axes = np.linalg.eigh(lean @ weight @ lean.T)
    matter = np.abs(sizes) > 1e-5  # of the prior's precision, which is 1
    return HessianTerms.of(sizes[matter], basis @ axes[:, matter])
