"""The result of a search."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from numbers import Integral
from typing import Any, Generic, NamedTuple

import numpy as np
from scipy.special import logit, softmax

from pcsim.bmr.checks import Names, label
from pcsim.bmr.reduction import Family
from pcsim.bmr.switches import patterns
from pcsim.bmr.tables import Tabulated
from pcsim.errors import InputError


class Enumeration(NamedTuple):
    """Every setting of one block's doubtful switches."""

    position: np.ndarray  # (size,): which doubtful switch a parameter follows, or -1
    log_bayes_factors: np.ndarray  # by model number, over the full model; -inf for a model that is barred

    def log_weights(self, inclusion_rate: float) -> np.ndarray:
        """The models' log posterior probabilities, up to a constant."""
        switches_on = np.bitwise_count(np.arange(len(self.log_bayes_factors)))
        return self.log_bayes_factors + logit(inclusion_rate) * switches_on


@dataclass(frozen=True, repr=False, eq=False)
class Models(Tabulated):
    """Enumerated models, the most probable first. `kept` is (models, size); the rest is (models,)."""

    kept: np.ndarray
    log_bayes_factors: np.ndarray
    probabilities: np.ndarray
    names: Names

    def title(self) -> str:
        return f"The {len(self.kept)} most probable models hold {self.probabilities.sum():.1%} of the mass"

    def columns(self) -> Mapping[str, Any]:
        changes = [
            " ".join("-+"[int(row[j])] + label(self.names, (int(j),)) for j in np.flatnonzero(row != self.kept[0]))
            for row in self.kept
        ]
        return {
            "model": [change or "best" for change in changes],
            "log Bayes factor": self.log_bayes_factors,
            "probability": self.probabilities,
        }


@dataclass(frozen=True, repr=False, eq=False)
class Selection(Tabulated, Generic[Family]):
    """The best model that a search found. Arrays are shaped like the posterior's mean.

    kept: the parameters of the best model.
    log_bayes_factor: its log evidence less the full model's, in nats, without the prior over models.
    posterior, prior: its reduced posterior and prior.
    evidence: each parameter's log Bayes factor, present over absent, with the others as in the best model.
        It is +inf where the parameter cannot be removed, and -inf where the full model lacks it.
    inclusion: each parameter's posterior probability of being present.
    inclusion_rate: the prior probability that a switch is on, given or learnt.
    """

    kept: np.ndarray
    log_bayes_factor: float
    posterior: Family
    prior: Family
    evidence: np.ndarray
    inclusion: np.ndarray
    inclusion_rate: float
    enumerations: list[Enumeration]
    _averaged: Callable[[], Family]

    @cached_property
    def average(self) -> Family:
        """The posterior averaged over the enumerated models, computed on first use."""
        return self._averaged()

    @property
    def log_odds(self) -> np.ndarray:
        """`evidence` plus the prior log odds: positive for what is kept."""
        return self.evidence + logit(self.inclusion_rate)

    def models(self, count: int = 256, block: int = 0) -> Models:
        """The `count` most probable enumerated models of one block (one row, for Dirichlet counts)."""
        whole = isinstance(count, Integral) and isinstance(block, Integral)
        if not whole or count < 1 or not 0 <= block < len(self.enumerations):
            raise InputError(
                f"models: count is {count} and block is {block}. "
                f"Give a whole count of 1 or more and a block from 0 to {len(self.enumerations) - 1}."
            )
        position, scores = self.enumerations[block]
        weights = self.enumerations[block].log_weights(self.inclusion_rate)
        best = self.kept.reshape(-1, len(position))[block]
        weights[np.unique(2 ** position[best & (position >= 0)]).sum()] += 1e-12  # first among equals
        order = np.argsort(-weights, kind="stable")[: min(count, np.isfinite(weights).sum())]
        settings = patterns(order, len(scores).bit_length())[:, position]
        kept = np.where(position >= 0, settings, best)
        return Models(kept, scores[order], softmax(weights)[order], self.posterior.names)

    def title(self) -> str:
        return (
            f"Kept {self.kept.sum()} of {self.kept.size} parameters: {self.log_bayes_factor:+.3f} nats over "
            f"the full model, at inclusion rate {self.inclusion_rate:.3g}"
        )

    def columns(self) -> Mapping[str, Any]:
        arrays = {
            "kept": self.kept,
            "inclusion": self.inclusion,
            "evidence": self.evidence,
            "average": self.average.mean,
        }
        return {**self.posterior.columns(), **{name: array.ravel() for name, array in arrays.items()}}
