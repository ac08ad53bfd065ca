"""The Gaussian posterior of a stretch that is linearised about a path, in two forms that agree.

`Recursive` is the Kalman smoother, whose cost is linear in the stretch. `Condensed` conditions on a short
stretch in one piece, which is far quicker when smooth noise makes the latents many.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.linalg import qr, solve_triangular

from pcsim.discretisation.steps import Steps
from pcsim.gaussian.kalman import predict, update
from pcsim.gaussian.record import Blocks, condition, stacked_steps
from pcsim.reference.path import Path

# `Condensed` is 2 to 8 times quicker on the shipped models' windows, but its cost is cubic in the stretch.
_MOST_CONDENSED_ROWS, _MOST_CONDENSED_SAMPLES = 400, 96
_MOST_CONDENSED_VALUES = 50_000_000  # rows times shocks, of which a long gap has many
_WORST_CANCELLATION = 1e6  # an error's prior s.d. over that given earlier ones; past it, too few digits are left

# Posterior s.d.s (sample, channel), and half the log determinant that the terms add at each sample.
Deviations = tuple[np.ndarray, np.ndarray]


class Solution(NamedTuple):
    """The mode of the linearised stretch.

    Attributes:
        errors: (sample, output), the whitened prediction errors.
        pulls: (sample, output), the gradient of the log likelihood in each output.
        onward: (sample, latent), the gradient of the later samples' log likelihood in the latents.
    """

    shocks: np.ndarray
    states: np.ndarray
    errors: np.ndarray
    pulls: np.ndarray
    onward: np.ndarray


class HessianTerms(NamedTuple):
    """Second-order terms of the Hessian, each `rows.T @ diag(signs) @ rows`.

    They are either one per sample, in [states, noises], or one `earlier` term, in the first shocks.
    """

    rows: np.ndarray
    signs: np.ndarray

    @classmethod
    def none(cls, *shape: int) -> "HessianTerms":
        return cls(np.zeros((*shape[:-1], 0, shape[-1])), np.zeros((*shape[:-1], 0)))

    @classmethod
    def of(cls, sizes: np.ndarray, axes: np.ndarray) -> "HessianTerms":
        """From eigenvalues and their vectors (columns)."""
        return cls(axes.swapaxes(-1, -2) * np.sqrt(np.abs(sizes))[..., None], np.where(sizes < 0, -1.0, 1.0))


def absorb(signs: np.ndarray, covariance: np.ndarray) -> tuple[np.ndarray, float, int]:
    """A term acts like an observation of variance +1 or -1, of rows with this `covariance`.

    Returns the inverse of their total covariance, half the log determinant that the term adds to the
    Hessian, and how many more of the Hessian's directions curve upwards.
    """
    sizes, axes = np.linalg.eigh(np.diag(signs) + covariance)
    return (axes / sizes) @ axes.T, 0.5 * np.log(np.abs(sizes)).sum(), (sizes <= 0).sum() - (signs < 0).sum()


class Linearised(ABC):
    """`constants` (sample,) is each sample's surprise, less half its squared whitened errors."""

    constants: np.ndarray

    def __init__(self, path: Path) -> None:
        self.path, self.stretch, self.problem = path, path.stretch, path.stretch.problem

    @abstractmethod
    def whiten(self, defects: np.ndarray, misses: np.ndarray) -> np.ndarray:
        """The whitened prediction errors (sample, output) that these defects and misses cause."""

    @abstractmethod
    def explain(self, defects: np.ndarray, misses: np.ndarray) -> Solution:
        """The least shocks that remove these defects and misses, with `states` as changes."""

    @abstractmethod
    def spread(
        self, reports: np.ndarray, wanted: Sequence[int], terms: HessianTerms, earlier: HessianTerms
    ) -> Deviations | None:
        """The spread of `reports` (sample, channel, [states, noises]) at the `wanted` samples.

        None if the terms leave the Hessian with a direction that does not curve upwards.
        """

    def solve(self) -> Solution:
        solution = self.explain(*self.path.toward(self.stretch.quiet))
        return solution._replace(states=self.path.states + solution.states)

    def mend(self, path: Path) -> Path:
        """A nearby path, moved as little as will make it obey the model to first order."""
        change = self.explain(path.defects, path.misses)
        return Path(path.stretch, path.shocks + change.shocks, path.states + change.states)

    def _trace_back(self, pulls: np.ndarray, feedback: Sequence[np.ndarray] = ()) -> tuple[np.ndarray, np.ndarray]:
        """The shocks and onward gradients of `pulls`, which any `feedback` first corrects in place."""
        path, stretch, first, states = self.path, self.stretch, self.problem.first, self.problem.states
        shocks, gradient = np.empty(len(path.shocks)), np.zeros(len(stretch.mean))
        onward = np.empty((len(pulls), len(gradient)))
        for k in range(len(pulls) - 1, -1, -1):
            onward[k] = gradient
            if feedback:
                pulls[k] -= gradient @ feedback[k]
            local = pulls[k] @ path.slopes[k]
            gradient[:first] += local[states:] @ stretch.legs[k].heads
            gradient[first:] += local[:states]
            gradient, shocks[stretch.draws[k]] = path.pull_back(k, gradient)
        shocks[: len(gradient)] = gradient @ stretch.root
        shocks[stretch.sensed] = (pulls @ self.problem.latents.observation.root).ravel()
        return shocks, onward


def linearise(path: Path) -> Linearised:
    count, channels = path.misses.shape
    rows = count * (channels + len(path.stretch.problem.curvature.curved))
    few = rows * len(path.shocks) <= _MOST_CONDENSED_VALUES
    if count <= _MOST_CONDENSED_SAMPLES and rows <= _MOST_CONDENSED_ROWS and few:
        condensed = Condensed(path)
        if condensed.cancellation < _WORST_CANCELLATION:
            return condensed
    return Recursive(path)


class Condensed(Linearised):
    def __init__(self, path: Path) -> None:
        super().__init__(path)
        seen, sensor = self.stretch.seen, self.problem.latents.observation.root
        self._slopes, self._on_defects = self._in_shocks([slope[ok] for slope, ok in zip(path.slopes, seen)])
        self._slopes[self.stretch.sensed] = np.kron(np.eye(len(seen)), sensor.T)[:, seen.ravel()]
        self._root = qr(self._slopes, mode="raw", check_finite=False)[1]
        sizes = np.abs(self._root.diagonal())
        self.cancellation = np.max(np.linalg.norm(self._root, axis=0) / sizes, initial=1)
        self.constants = np.bincount(np.nonzero(seen)[0], np.log(np.sqrt(2 * np.pi) * sizes), len(seen))

    def _in_shocks(self, slopes: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        """Each sample's rows of slopes in [states, noises], as columns in the shocks and the defects."""
        path, stretch, total = self.path, self.stretch, sum(map(len, slopes))
        on_shocks, on_defects = np.zeros((len(path.shocks), total)), np.zeros((*path.states.shape, total))
        gradient = np.zeros((len(stretch.mean), 0))
        for k in range(len(slopes) - 1, -1, -1):
            if len(slopes[k]):
                gradient = np.concatenate([stretch.in_latents(k, slopes[k]).T, gradient], axis=1)
            begun = slice(total - gradient.shape[1], total)
            on_defects[k, :, begun] = gradient[self.problem.first :]
            gradient, on_shocks[stretch.draws[k], begun] = path.pull_back(k, gradient)
        on_shocks[: len(gradient)] = stretch.root.T @ gradient
        return on_shocks, on_defects.reshape(path.states.size, total)

    def _divide(self, values: np.ndarray, trans: str) -> np.ndarray:
        return solve_triangular(self._root, values, trans, check_finite=False) if values.size else values

    def whiten(self, defects: np.ndarray, misses: np.ndarray) -> np.ndarray:
        errors, seen = np.zeros(misses.shape), self.stretch.seen
        errors[seen] = self._divide(misses[seen] - defects.ravel() @ self._on_defects, "T")
        return errors

    def explain(self, defects: np.ndarray, misses: np.ndarray) -> Solution:
        seen, first = self.stretch.seen, self.problem.first
        errors, pulls = self.whiten(defects, misses), np.zeros(seen.shape)
        pulls[seen] = self._divide(errors[seen], "N")
        shocks, onward = self._trace_back(pulls)
        latent, changes = self.stretch.root @ shocks[: len(self.stretch.mean)], np.empty(defects.shape)
        for k, draws in enumerate(self.stretch.draws):
            latent = self.path.push_on(k, latent, shocks[draws])
            latent[first:] += defects[k]
            changes[k] = latent[first:]
        return Solution(shocks, changes, errors, pulls, onward)

    def _unexplained(self, columns: np.ndarray) -> np.ndarray:
        """From slopes in the shocks, columns whose inner products are posterior covariances."""
        for _ in range(2):  # the second projection removes the first one's rounding error
            columns -= self._slopes @ self._divide(self._divide(self._slopes.T @ columns, "T"), "N")
        return columns

    def spread(
        self, reports: np.ndarray, wanted: Sequence[int], terms: HessianTerms, earlier: HessianTerms
    ) -> Deviations | None:
        asked = [rows if k in wanted else rows[:0] for k, rows in enumerate(reports)]
        shown = self._unexplained(self._in_shocks(asked)[0])
        variance, volumes = (shown**2).sum(0), np.zeros(len(reports))
        if terms.signs.size:
            before = np.pad(earlier.rows.T, ((0, len(shown) - len(self.stretch.mean)), (0, 0)))
            added = self._unexplained(np.hstack([before, self._in_shocks(list(terms.rows))[0]]))
            weight, volumes[-1], turned = absorb(np.append(earlier.signs, terms.signs), added.T @ added)
            if turned:
                return None
            shared = shown.T @ added
            variance -= (shared @ weight * shared).sum(1)
        return np.sqrt(np.maximum(variance, 0)).reshape(len(wanted), -1), volumes


class Recursive(Linearised):
    def __init__(self, path: Path) -> None:
        super().__init__(path)
        root, flat = self.stretch.root, np.zeros((len(self.stretch.root), 0))
        self._gains, self._whitens, self._shares = [], [], []
        self.constants = np.empty(len(path.states))
        for k, seen in enumerate(self.stretch.seen):
            transition, noise, slope = path.step_matrices(k)
            root = predict(root, flat, transition, noise)[0]
            root, _, _, gain, whiten, _, self.constants[k] = update(
                root, flat, slope, self.problem.latents.observation.root, seen
            )
            self._gains.append(gain @ whiten)
            self._whitens.append(whiten)
            self._shares.append(root[self.problem.first :] @ root.T)

    def _filter(self, defects: np.ndarray, misses: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Whitened errors, and the filter's changes to the states."""
        path, first = self.path, self.problem.first
        errors, changes, mean = (np.empty(misses.shape), np.empty(defects.shape), np.zeros(len(self.stretch.mean)))
        for k, leg in enumerate(self.stretch.legs):
            mean = path.push_on(k, mean, np.zeros(leg.route.draws))
            mean[first:] += defects[k]
            miss = misses[k] - path.slopes[k] @ np.concatenate([mean[first:], leg.heads @ mean[:first]])
            mean += self._gains[k] @ miss
            errors[k], changes[k] = self._whitens[k] @ miss, mean[first:]
        return errors, changes

    def whiten(self, defects: np.ndarray, misses: np.ndarray) -> np.ndarray:
        return self._filter(defects, misses)[0]

    def explain(self, defects: np.ndarray, misses: np.ndarray) -> Solution:
        errors, changes = self._filter(defects, misses)
        pulls = np.array([error @ whiten for error, whiten in zip(errors, self._whitens)])
        shocks, onward = self._trace_back(pulls, self._gains)
        changes += [share @ gradient for share, gradient in zip(self._shares, onward)]
        return Solution(shocks, changes, errors, pulls, onward)

    def spread(
        self, reports: np.ndarray, wanted: Sequence[int], terms: HessianTerms, earlier: HessianTerms
    ) -> Deviations | None:
        path, stretch, (count, width, _) = self.path, self.stretch, reports.shape
        rows = np.concatenate([reports, terms.rows], axis=1)

        def steps(block: slice) -> Steps:
            each = [(*path.step_matrices(k), stretch.in_latents(k, rows[k])) for k in range(count)[block]]
            return stacked_steps(
                each, self.problem.latents.observation.root, np.where(stretch.seen[block], 0.0, np.nan)
            )

        start = 0 * stretch.mean, stretch.root, np.zeros((len(stretch.mean), 0))
        if not terms.signs.size:
            return condition(steps, count, start, width, count)[1][wanted], np.zeros(count)
        spread = _with_terms(Blocks(steps, count, start, rows.shape[1]), width, terms.signs, earlier)
        return spread and (spread[0][wanted], spread[1])


def _with_terms(blocks: Blocks, width: int, signs: np.ndarray, earlier: HessianTerms) -> Deviations | None:
    """Add the terms to a smoother's posterior, which is a Markov chain that runs backwards in whitened terms.

    No square root can hold a negative term, and the Hessian may be positive only once all are in, so this
    works on covariances and counts the signs at the end.
    """
    count, size = len(signs), blocks.size
    variance, volumes, kept = np.empty((count, width)), np.empty(count), []
    covariance, turns = np.eye(size), 0
    for k, lean, back, lost in blocks.chain(backwards=True):
        shown, added = lean[:width], lean[width:]
        shared = covariance @ added.T
        weight, volumes[k], turned = absorb(signs[k], added @ shared)
        turns += turned
        covariance = covariance - shared @ weight @ shared.T
        kept.append((shown @ covariance, shared @ weight, weight))
        variance[k] = (kept[-1][0] * shown).sum(1)
        covariance = back @ covariance @ back.T + lost @ lost.T
    weight, volume, turned = absorb(earlier.signs, earlier.rows @ covariance @ earlier.rows.T)
    if turns + turned:
        return None
    volumes[0] += volume
    information = earlier.rows.T @ weight @ earlier.rows
    for k, lean, back, _ in blocks.chain(backwards=False):
        (shared, gain, weight), added = kept.pop(), lean[width:]
        information = back.T @ information @ back
        variance[k] -= (shared @ information * shared).sum(1)
        information -= information @ gain @ added
        information += added.T @ (weight @ added - gain.T @ information)
    return np.sqrt(np.maximum(variance, 0)), volumes
