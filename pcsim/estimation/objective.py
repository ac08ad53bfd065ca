"""What the optimiser climbs, and a point on it."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from pcsim import policy
from pcsim.estimation.likelihood import TrialsLikelihood
from pcsim.estimation.perturbed import StepSizes
from pcsim.estimation.score import Score
from pcsim.model.unknowns import Unknowns
from pcsim.result.whiteness import whiteness

FLAT = 1e-6  # the precision that keeps a flat prior's curvature invertible


class Tilt(NamedTuple):
    """A plane that is added to the log likelihood: `height`, plus `slope` (entry,) times the distance from `about`."""

    height: float
    slope: np.ndarray
    about: np.ndarray

    def at(self, vector: np.ndarray) -> float:
        return self.height + float(self.slope @ (vector - self.about))


@dataclass(frozen=True, eq=False)
class Objective:
    """A likelihood under fixed options, plus the log prior.

    Attributes:
        steps: the traces' perturbations, which each gradient tunes for the next.
        tilt: against the filter's bias.
    """

    likelihood: TrialsLikelihood
    options: policy.Options
    steps: StepSizes
    tilt: Tilt | None = None

    @classmethod
    def near(cls, likelihood: TrialsLikelihood, vector: np.ndarray, **given: Any) -> Self:
        """With the options for a climb from `vector`; `given` is as for `policy.first_options`."""
        return cls(likelihood, policy.first_options(likelihood, vector, **given), StepSizes.of(likelihood.unknowns))

    def using(self, options: policy.Options) -> Self:
        return replace(self, options=options)

    def at(self, vector: np.ndarray, kept: np.ndarray | None = None) -> "Optimum":
        """Entries that are not `kept` are 0. Raises `NumericalError` if the model cannot take the vector."""
        kept = np.ones(len(vector), bool) if kept is None else kept
        return Optimum(self, vector * kept, kept, self.likelihood(vector * kept, self.options, self.steps))


@dataclass(eq=False)
class Optimum:
    """A vector with its score, and Laplace's approximation about it.

    Attributes:
        kept: (entry,), false for pruned entries, which are 0.
        converged: whether it is the maximum.
        by_unit: whether to take the curvature unit by unit even where the whole is affordable.
    """

    objective: Objective
    vector: np.ndarray
    kept: np.ndarray
    score: Score
    iterations: int = 0
    converged: bool = False
    by_unit: bool = False

    @property
    def unknowns(self) -> Unknowns:
        return self.objective.likelihood.unknowns

    def moved(self, step: np.ndarray) -> "Optimum":
        return replace(self.objective.at(self.vector + step, self.kept), iterations=self.iterations + 1)

    @cached_property
    def log_likelihood(self) -> float:
        """The score's, tilted."""
        tilt = self.objective.tilt
        return self.score.log_likelihood + (tilt.at(self.vector) if tilt else 0.0)

    def gradient(self, entries: np.ndarray) -> np.ndarray:
        """The score's, tilted."""
        return self.score.gradient(entries) + (self.objective.tilt.slope[entries] if self.objective.tilt else 0)

    @cached_property
    def log_joint(self) -> float:
        return self.log_likelihood + self.unknowns.log_prior(self.vector, self.kept)

    @cached_property
    def slope(self) -> np.ndarray:
        """(entry,), of the log joint; 0 where pruned."""
        slope = self.unknowns.precision * (self.unknowns.mean - self.vector) * self.kept
        slope[self.kept] += self.gradient(np.flatnonzero(self.kept))
        return slope

    @cached_property
    def blocks(self) -> list[np.ndarray]:
        return self.unknowns.blocks(self.kept) if self.by_unit else self.blocks_of(self.kept)

    def blocks_of(self, among: np.ndarray) -> list[np.ndarray]:
        """These entries: all together if that is affordable, else unit by unit."""
        joint = among.any() and policy.joint_curvature(self.objective.options, among.sum())
        return [np.flatnonzero(among)] if joint else self.unknowns.blocks(among)

    @cached_property
    def precisions(self) -> list[np.ndarray]:
        """The posterior precision of each block."""
        prior = np.where(self.unknowns.precision > 0, self.unknowns.precision, FLAT)
        curvatures = self.score.curvature(self.blocks)
        return [matrix + np.diag(prior[block]) for block, matrix in zip(self.blocks, curvatures)]

    @property
    def fits(self) -> bool:
        """Whether the residuals are white, and not too large."""
        residuals = whiteness(self.unknowns.model, self.score.errors)
        return residuals.white and not (residuals.rms > 1.5).any()

    @cached_property
    def log_evidence(self) -> float:
        volume = sum(np.linalg.slogdet(precision / (2 * np.pi))[1] for precision in self.precisions)
        return self.log_joint - 0.5 * float(volume)
