"""The Laplace posterior of a model whose rows are independent, by Newton's method on many rows at once."""

import numpy as np
from scipy.linalg import solve_triangular
from scipy.linalg.lapack import dpotrf, dpotrs

from pcsim.reference.exact import Moments
from pcsim.reference.mode import MOST_ITERATIONS
from pcsim.reference.path import Problem
from pcsim.reference.window import not_converged
from pcsim.support.progress import track

_BATCH_ENTRIES = 2_000_000  # of a batch's Hessians, which holds each such array to 16 MB
_TOLERANCE = 1e-7  # posterior s.d.; its square is about the rounding error of the action


def static_posterior(problem: Problem) -> Moments:
    count = len(problem.trial)
    length = max(1, _BATCH_ENTRIES // problem.varied**2)
    parts = []
    with track("Reference", count) as advance:
        for first in range(0, count, length):
            parts.append(_Batch(problem, slice(first, first + length)).posterior())
            advance(len(parts[-1].mean))
    return Moments(*map(np.concatenate, zip(*parts)))


class _Batch:
    """A batch of rows. The unknowns are the causes' noises, as standard normal shocks (row, shock)."""

    def __init__(self, problem: Problem, rows: slice) -> None:
        self.problem, self.first, self.observed = problem, rows.start, problem.trial.observed[rows]
        self.observation, self.mixing = problem.latents.observation, problem.latents.arguments()
        self.constants = -self.observation.log_density(self.observed, self.observed)

    def _points(self, rows: np.ndarray, shocks: np.ndarray) -> np.ndarray:
        return self.problem.points(shocks @ self.mixing.T, self.first + rows)

    def _action(self, rows: np.ndarray, shocks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """In nats beyond the `constants`, and the predicted outputs."""
        predicted = self.problem.dynamics.observe(self._points(rows, shocks))
        misfit = -self.observation.log_density(self.observed[rows], predicted) - self.constants[rows]
        return 0.5 * (shocks**2).sum(1) + misfit, predicted

    def _expand(self, rows: np.ndarray, shocks: np.ndarray) -> tuple[np.ndarray, ...]:
        """The action, its downhill gradient, and its Hessian without and with the outputs' curvature."""
        problem, points, observed = self.problem, self._points(rows, shocks), self.observed[rows]
        action, predicted = self._action(rows, shocks)
        slopes = problem.dynamics.observe.linearise(points)[1][..., : problem.varied]
        slopes = np.where(np.isnan(observed)[..., None], 0.0, slopes @ self.mixing)
        for k in np.flatnonzero(~np.isfinite(action + slopes.sum((1, 2))))[:1]:
            raise problem.system.failure(problem.dynamics.observe, points[k])
        gauss = np.eye(shocks.shape[1]) + self.observation.curvature(observed, predicted, slopes)
        pulls = self.observation.score(observed, predicted)
        curvature = problem.curvature(points, -pulls)
        curved = self.mixing[problem.curvature.curved]
        hessian = gauss + curved.T @ np.where(np.isfinite(curvature), curvature, 0.0) @ curved
        return action, (slopes * pulls[..., None]).sum(1) - shocks, gauss, hessian

    def posterior(self) -> Moments:
        count, size = len(self.observed), self.mixing.shape[1]
        shocks, roots, actions = np.zeros((count, size)), np.empty((count, size, size)), np.empty(count)
        rows = np.arange(count)
        for _ in range(MOST_ITERATIONS):
            actions[rows], downhill, gauss, hessian = self._expand(rows, shocks[rows])
            steps, falls = np.empty((len(rows), size)), np.empty(len(rows))
            for k, row in enumerate(rows):
                roots[row], steps[k], falls[k] = _newton(downhill[k], gauss[k], hessian[k])
            going = falls > _TOLERANCE**2
            rows = self._search(rows[going], shocks, actions, steps[going], falls[going])
            if not len(rows):
                break
        else:
            raise not_converged(self.problem.trial.time[self.first + rows[0]])
        mean, slopes = self.problem.reported(self._points(np.arange(count), shocks))
        leans = slopes @ self.mixing
        sd = [np.linalg.norm(solve_triangular(r, lean.T, lower=True), axis=0) for r, lean in zip(roots, leans)]
        return Moments(mean, np.array(sd), actions + self.constants + np.log(roots.diagonal(0, 1, 2)).sum(1))

    def _search(
        self, rows: np.ndarray, shocks: np.ndarray, actions: np.ndarray, steps: np.ndarray, falls: np.ndarray
    ) -> np.ndarray:
        """Move `shocks` in place, halving each step until it pays. Returns the rows that still gain."""
        moved = np.zeros(len(shocks), bool)
        while len(rows):
            tried = shocks[rows] + steps
            rounding = 1e-14 * (1 + actions[rows])
            good = self._action(rows, tried)[0] <= actions[rows] - 0.1 * falls + rounding
            shocks[rows[good]], moved[rows[good]] = tried[good], falls[good] > rounding[good]
            again = ~good & (falls > rounding)
            rows, steps, falls = rows[again], steps[again] / 2, falls[again] / 2
        return np.flatnonzero(moved)


def _newton(downhill: np.ndarray, gauss: np.ndarray, hessian: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
    """A lower root of the Hessian, a step, and the action's first-order fall along it.

    Where the Hessian is not positive, Gauss-Newton's stands in, and the step also leaves a saddle.
    """
    if not len(downhill):
        return gauss, downhill, 0.0
    root, indefinite = dpotrf(hessian, lower=True)
    if indefinite:
        root = dpotrf(gauss, lower=True)[0]
    step = dpotrs(root, downhill, lower=True)[0]
    if indefinite and step @ downhill < 0.01:
        inverse = np.linalg.inv(root)
        sizes, axes = np.linalg.eigh(inverse @ hessian @ inverse.T)
        escape = axes[:, 0] @ inverse
        lean = escape @ downhill or escape[np.argmax(np.abs(escape))]
        step = step + np.sign(lean) * escape
        return root, step, step @ downhill - 1e-3 * sizes[0]
    return root, step, step @ downhill
