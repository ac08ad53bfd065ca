"""The score and full Fisher information from eligibility traces: one perturbed filter per entry."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from pcsim.errors import NumericalError
from pcsim.estimation.score import Score
from pcsim.gaussian.innovations import Innovations
from pcsim.model.unknowns import Unknowns


class StepSizes(NamedTuple):
    """The perturbations of the entries.

    Attributes:
        sizes: (entry,), tuned in place, so that whoever keeps them need not search again at the next vector.
        largest: (entry,), the bounds on those.
        share: the size to aim for, in an entry's s.d. with the others known.
    """

    sizes: np.ndarray
    largest: np.ndarray
    share: float

    @classmethod
    def of(cls, unknowns: Unknowns) -> "StepSizes":
        """Where the equations jump, so does the likelihood, and only a long step shows its slope."""
        scale = np.where(unknowns.logarithmic, 1, unknowns.sd)
        if unknowns.model.dynamics.jumps:
            return cls(0.03 * scale, 0.1 * scale, 1.0)
        return cls(np.minimum(1e-5 * scale, 1e-6), 1e-5 * scale, 1e-5)


class Traces:
    """How one trial's innovations lean on each entry.

    With W the whitening matrix, an entry's `trace` is -W de (sample, channel) and its `spread` is
    W dS Wᵀ (slot, channel, channel), for errors e of covariance S. `errors` may be a circuit's own.
    """

    def __init__(self, base: Innovations, errors: np.ndarray | None = None) -> None:
        self.base, self.errors = base, base.errors if errors is None else errors
        diagonal = np.einsum("sii->si", base.whiten)
        self.seen = diagonal > 0
        constant = np.log(np.sqrt(2 * np.pi) / np.where(self.seen, diagonal, np.sqrt(2 * np.pi))).sum(1)
        usual = constant[base.slot] + 0.5 * (base.errors**2).sum(1)
        # A sample that a diffuse state absorbs has another density, and tells nothing of the curvature.
        self.scored = np.abs(base.surprise - usual) <= 1e-9 * (1 + np.abs(usual))
        self.surprise = base.surprise + 0.5 * self.scored * (self.errors**2 - base.errors**2).sum(1)
        self._counts = np.bincount(base.slot, self.scored)
        self._last = np.flatnonzero(np.diff(base.slot, append=-1))
        self._root: np.ndarray | None = None

    def lean(self, moved: Innovations, step: float) -> tuple[np.ndarray, np.ndarray]:
        """An entry's score (sample,), and a vector whose products with other entries' are the Fisher information."""
        base = self.base
        if self._root is None:
            self._root = np.linalg.inv(base.whiten + ~self.seen[:, :, None] * np.eye(self.seen.shape[1]))
        change = (moved.whiten[moved.slot[self._last]] - base.whiten) @ self._root / step
        spread = -(change + change.swapaxes(1, 2))
        trace = self._apply(change, base.errors) - (moved.errors - base.errors) / step
        trace, errors = trace * self.scored[:, None], self.errors * self.scored[:, None]
        score = np.einsum("ti,ti->t", trace + 0.5 * self._apply(spread, errors), errors)
        score -= np.where(
            self.scored, 0.5 * np.einsum("sii->s", spread)[base.slot], (moved.surprise - base.surprise) / step
        )
        return score, np.append(trace, np.sqrt(self._counts / 2)[:, None, None] * spread)

    def _apply(self, matrices: np.ndarray, errors: np.ndarray) -> np.ndarray:
        """Each sample's matrix times its errors."""
        # A product per run is quicker only where the runs are long.
        if len(errors) * errors.shape[1] ** 2 < 2000 * len(matrices):
            return np.einsum("tij,tj->ti", matrices[self.base.slot], errors)
        runs = np.split(errors, self._last[:-1] + 1)
        return np.concatenate([run @ matrix.T for run, matrix in zip(runs, matrices)])


class TraceScore(Score):
    """`run` gives every trial's innovations at a vector. Any `errors` are a circuit's, in place of the filter's."""

    def __init__(
        self,
        run: Callable[[np.ndarray], list[Innovations]],
        vector: np.ndarray,
        weights: np.ndarray,
        steps: StepSizes,
        errors: Sequence[np.ndarray] | None = None,
    ) -> None:
        self._run, self._vector, self._weights = run, vector, weights
        self._steps, self._largest, self._share = steps
        self._trials = [Traces(base, errors[k] if errors else None) for k, base in enumerate(run(vector))]
        self.log_likelihood = -float(weights @ [trial.surprise.sum() for trial in self._trials])
        self.errors = [
            np.where(trial.seen[trial.base.slot] & trial.scored[:, None], trial.errors, np.nan)
            for trial in self._trials
        ]
        self._counts = np.repeat(weights, [len(trial.surprise) for trial in self._trials])
        self._own: list[np.ndarray] = []
        self._known: dict[int, tuple[np.ndarray, np.ndarray]] = {}

    def follow(self, run: Callable[[np.ndarray], list[Innovations]]) -> None:
        """Take the traces from a cheaper filter. Error times trace still averages 0 at the truth, since a trace
        depends only on earlier samples."""
        self._run, self._own = run, [trial.errors for trial in self._trials]

    def _perturbed(self, entry: int, step: float) -> tuple[np.ndarray, np.ndarray]:
        if self._own:
            self._trials, self._own = list(map(Traces, self._run(self._vector), self._own)), []
        moved = self._vector.copy()
        moved[entry] += step
        step = moved[entry] - self._vector[entry]
        parts = [trial.lean(other, step) for trial, other in zip(self._trials, self._run(moved))]
        root = np.concatenate([np.sqrt(weight) * part[1] for weight, part in zip(self._weights, parts)])
        if not np.isfinite(root).all():
            raise NumericalError("the likelihood has no slope at these values. Check the parameters' init.")
        return np.concatenate([part[0] for part in parts]), root

    def _entry(self, entry: int) -> tuple[np.ndarray, np.ndarray]:
        for _ in range(0 if entry in self._known else 3):
            least = 1e-10 * abs(self._vector[entry])
            step = max(self._steps[entry], least)
            try:
                self._known[entry] = self._perturbed(entry, step)
            except NumericalError:  # at the edge of what the model can take
                self._known[entry] = self._perturbed(entry, -step)
            size = np.linalg.norm(self._known[entry][1])
            self._steps[entry] = max(min(self._share / (size + 1e-300), self._largest[entry]), least)
            if 1e-2 < self._steps[entry] / step < (1e3 if self._share < 0.1 else 2):
                break
        return self._known[entry]

    def gradient(self, entries: np.ndarray) -> np.ndarray:
        return np.array([self._entry(entry)[0] @ self._counts for entry in entries])

    def scatter(self, entries: np.ndarray) -> np.ndarray:
        """The summed products of each sample's slopes: Fisher's information, if the errors are Gaussian."""
        slopes = np.array([self._entry(entry)[0] for entry in entries])
        return slopes * self._counts @ slopes.T

    def weighted(self, entries: np.ndarray, shares: np.ndarray) -> np.ndarray:
        """Fisher's information with these `shares` (sample,) of each sample's, if each has its own covariance."""
        roots, ends = np.array([self._entry(entry)[1] for entry in entries]), np.cumsum([*map(len, self.errors)])
        channels = self.errors[0].shape[1]
        each = [np.repeat(part, channels**power) for part in np.split(shares, ends[:-1]) for power in (1, 2)]
        return roots * np.concatenate(each) @ roots.T

    def curvature(self, blocks: list[np.ndarray]) -> list[np.ndarray]:
        roots = (np.array([self._entry(entry)[1] for entry in block]) for block in blocks)
        return [root @ root.T for root in roots]
