"""The Laplace posterior as samples arrive: recent ones are relinearised, and older ones become a prior."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pcsim.errors import NumericalError
from pcsim.gaussian.kalman import predict, update
from pcsim.gaussian.roots import narrow
from pcsim.reference.linearised import Bends
from pcsim.reference.mode import Mode, describe, find_mode
from pcsim.reference.path import Leg, Path, Problem, Stretch

SHORTEST, LONGEST = 8, 64  # samples in the window, unless the look-ahead needs more
TOLERANCE = 0.01  # posterior s.d.
_SETTLED = 1e-3  # the strain, in s.d., below which a sample's linearisation is frozen
_STRAIN_MEMORY = 0.7  # per sample


class Visit(NamedTuple):
    """What the path holds for one leg."""

    leg: Leg
    draws: np.ndarray
    sensed: np.ndarray
    states: np.ndarray


class Summary(NamedTuple):
    """Means and s.d.s at some samples, and each sample's share of the stretch's surprise."""

    mode: Mode
    bends: Bends
    mean: np.ndarray
    sd: np.ndarray
    surprise: np.ndarray


def path_through(
    problem: Problem, mean: np.ndarray, root: np.ndarray, first: np.ndarray, visits: list[Visit]
) -> Path:
    """The path of `visits`, from the belief (`mean`, `root`) at the shocks `first`."""
    legs, draws, sensed, states = zip(*visits)
    return Path(
        Stretch(problem, mean, root, list(legs)), np.concatenate([first, *draws, *sensed]), np.array(states)
    )


def summarise(path: Path, scales: np.ndarray, tolerance: float, wanted: Sequence[int]) -> Summary | None:
    """The Laplace posterior of a stretch at its `wanted` samples, searching from `path`."""
    mode = find_mode(path, scales, tolerance)
    if mode is None:
        return None
    mean, spread = describe(mode, wanted, bends := mode.bends())
    if spread is None:
        # A saddle, as where a symmetry hides a sign. Gauss-Newton steps leave it once they are pushed.
        path, random = mode.path, np.random.default_rng(0)
        shocks = path.shocks + 0.3 * random.standard_normal(len(path.shocks))
        pushed = Path(path.stretch, shocks, path.states + scales * random.standard_normal(scales.shape[1]))
        other = find_mode(pushed, scales, 0.1 * tolerance)
        if other is not None and other.action < mode.action:
            mode = other._replace(strain=np.full(len(scales), 1.0))
            mean, spread = describe(mode, wanted, bends := mode.bends())
    if spread is None:
        bends = Bends(bends.rows[:, :0], bends.signs[:, :0])
        mean, spread = describe(mode, wanted, bends)
    assert spread is not None
    surprise = mode.linear.constants + 0.5 * (mode.solution.errors**2).sum(1) + spread.volumes
    return Summary(mode, bends, mean, spread.sd, surprise)


def not_converged(time: float) -> NumericalError:
    return NumericalError(
        f"at time {time:g}, the search for the most probable path did not converge. "
        "Check that the model can produce these data, and that its noises and start_sd are not too small."
    )


class Window:
    """The most probable path over the newest samples.

    Attributes:
        origin: the shocks of the model's own start.
        retired: the path through the samples that have left, if `keep` is set.
        scales: (sample, state), each sample's s.d.s when it was the newest.
        surprise: of all the samples so far, in nats.
    """

    def __init__(self, problem: Problem, lookahead: int, keep: bool = False) -> None:
        self.problem, self.lookahead, self.keep = problem, lookahead, keep
        self.mean, self.root, self._flat = problem.latents.given_start()
        self.first, self._latest = np.zeros(len(self.mean)), self.mean
        self.origin = self.first
        self.visits: list[Visit] = []
        self.retired: list[Visit] = []
        self.scales = np.tile(self.root.diagonal()[problem.first :], (len(problem.trial) + 1, 1))
        self.surprise = self._banked = 0.0
        self._strain = np.zeros(len(problem.trial))

    def add(self, row: int, wanted: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
        """Take in the next sample. Returns the means and s.d.s at the `wanted` rows, which are in the window."""
        problem = self.problem
        leg, latent = problem.leg(row, self._latest)
        problem.system.view(problem.dynamics.observe, latent, problem.clock.ticks[row], problem.drives[row])
        sensed = np.zeros(len(problem.latents.sensor))
        self.visits.append(Visit(leg, np.zeros(leg.wiring.draws), sensed, latent[problem.first :]))
        path = path_through(problem, self.mean, self.root, self.first, self.visits)
        rows = path.stretch.rows
        places = sorted({each - rows.start for each in (*wanted, row)})
        summary = summarise(path, self.scales[rows], TOLERANCE, places)
        if summary is None:
            raise not_converged(problem.trial.time[row])
        self.scales[row : row + 2] = summary.sd[-1, : problem.states]
        self.surprise = self._banked + summary.surprise.sum()
        self._strain[rows] = np.maximum(
            _STRAIN_MEMORY * self._strain[rows], np.minimum(summary.mode.strain, 1)
        )
        self._adopt(summary)
        return summary.mean[: len(wanted)], summary.sd[: len(wanted)]

    def _adopt(self, summary: Summary) -> None:
        path, solution = summary.mode.path, summary.mode.solution
        stretch, count = path.stretch, len(self.visits)
        sensed = path.shocks[stretch.sensed].reshape(count, -1)
        draws = [path.shocks[span].copy() for span in stretch.draws]
        self.visits = list(map(Visit, stretch.legs, draws, sensed.copy(), path.states))
        self.first = path.shocks[: len(self.mean)]
        self.origin = self.first if stretch.rows.start == 0 else self.origin
        self._latest = np.concatenate([path.noises.latents[-1], path.states[-1]])
        leaving, strain = 0, self._strain[stretch.rows]
        while count - leaving > max(self.lookahead, SHORTEST) and (
            count - leaving >= LONGEST or strain[leaving : leaving + 2].max() < _SETTLED
        ):
            self._freeze(summary, leaving)
            leaving += 1
        if not leaving:
            return
        # The new prior's mean is the one that leaves the linearised stretch's mode where it is.
        first = solution.onward[leaving - 1] @ self.root
        latent = np.concatenate(
            [stretch.noises(solution.shocks).latents[leaving - 1], solution.states[leaving - 1]]
        )
        self.mean, self.first = latent - self.root @ first, first
        gone = np.r_[: stretch.draws[leaving].start, stretch.sensed.start + np.arange(sensed[:leaving].size)]
        self._banked += 0.5 * (solution.shocks[gone] @ solution.shocks[gone] - first @ first)
        self.retired += self.visits[:leaving] if self.keep else []
        del self.visits[:leaving]

    def _freeze(self, summary: Summary, k: int) -> None:
        """Move the prior's root past sample `k`, and bank the log determinant that leaves with it."""
        path = summary.mode.path
        transition, noise, slope = path.step_matrices(k)
        root = predict(self.root, self._flat, transition, noise)[0]
        after = update(root, self._flat, slope, self.problem.latents.sensor, path.stretch.seen[k])
        self.root, self._banked = after.root, self._banked + after.constant
        if summary.bends.signs.size:
            basis, lean = np.linalg.qr((path.stretch.in_latents(k, summary.bends.rows[k]) @ self.root).T)
            sizes, axes = np.linalg.eigh(np.eye(len(lean)) + lean * summary.bends.signs[k] @ lean.T)
            sizes[sizes < 0.1] = 1  # a prior cannot hold a direction that only later samples curve upwards
            basis = basis @ axes
            self.root = narrow(self.root + self.root @ basis * (sizes**-0.5 - 1) @ basis.T)
            self._banked += 0.5 * np.log(sizes).sum()
