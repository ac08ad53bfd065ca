"""Approximate posteriors over one sequence of states, and the objective that each is scored by."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import entr

from pcsim.discrete.arrays import Floats, log
from pcsim.discrete.checks import as_distributions
from pcsim.discrete.hmm import HMM
from pcsim.discrete.observations import Symbols, encode
from pcsim.errors import InputError
from pcsim.support.compiling import compiled


class Potentials(NamedTuple):
    """The terms of ln p(states, symbols) for one sequence."""

    log_transition: Floats  # (state, next state)
    log_local: Floats  # (time, state): the log likelihood, plus the log initial distribution at step 0

    def backwards(self) -> "Potentials":
        return Potentials(self.log_transition.T.copy(), self.log_local[::-1].copy())


def potentials(hmm: HMM, log_likelihood: Floats) -> Potentials:
    log_local = log_likelihood.copy()
    log_local[:1] += log(hmm.initial)
    return Potentials(log(hmm.transition), log_local)


def _expect(weights: Floats, logs: Floats) -> float:
    """The sum of weights * logs, in which a zero weight silences -inf."""
    return float((weights * np.where(weights > 0, logs, 0)).sum())


@dataclass(frozen=True)
class Factorised:
    """q = ∏ q(s_t)."""

    beliefs: Floats  # (time, state)

    def evaluate(self, terms: Potentials) -> tuple[Floats, float]:
        """The marginals and the ELBO."""
        moves = self.beliefs[:-1].T @ self.beliefs[1:]
        energy = _expect(self.beliefs, terms.log_local) + _expect(moves, terms.log_transition)
        return self.beliefs, energy + float(entr(self.beliefs).sum())


@dataclass(frozen=True)
class Forward:
    """q = q(s_0) ∏ q(s_{t+1} | s_t)."""

    first: Floats  # (state,)
    kernels: Floats  # (time - 1, state, next state)

    def evaluate(self, terms: Potentials) -> tuple[Floats, float]:
        marginals, shares = np.zeros_like(terms.log_local), np.zeros(len(terms.log_local))
        marginals[0] = self.first
        _follow_chain(np.require(self.kernels, requirements=["C", "W"]), terms.log_transition, marginals, shares)
        return marginals, _expect(marginals, terms.log_local) + float(entr(self.first).sum() + shares.sum())


@dataclass(frozen=True)
class Reversed:
    """q = q(s_last) ∏ q(s_t | s_{t+1})."""

    last: Floats  # (state,)
    kernels: Floats  # (time - 1, state, previous state)

    def evaluate(self, terms: Potentials) -> tuple[Floats, float]:
        marginals, bound = Forward(self.last, self.kernels[::-1]).evaluate(terms.backwards())
        return marginals[::-1].copy(), bound


@dataclass(frozen=True)
class Pairwise:
    """A joint belief about each pair of neighbouring steps; they need not agree where they overlap.

    The objective is Σ E[ln q(s_{t-1}) p(s_t | s_{t-1}) p(o_t | s_t) / q_t(s_{t-1}, s_t)], where
    q(s_{t-1}) is the marginal of the pair before. It is no bound on the evidence in general.
    It is held as logs, because a later symbol may rest on a belief too small for a float.
    """

    log_first: Floats  # (state,)
    log_pairs: Floats  # (time - 1, state, next state)

    def evaluate(self, terms: Potentials) -> tuple[Floats, float]:
        log_marginals = np.vstack([self.log_first, np.logaddexp.reduce(self.log_pairs, axis=1)])
        marginals, pairs = np.exp(log_marginals), np.exp(self.log_pairs)
        energy = (
            _expect(marginals, terms.log_local)
            + _expect(pairs.sum(axis=0), terms.log_transition)
            + _expect(pairs.sum(axis=2), log_marginals[:-1])
        )
        return marginals, energy + float(entr(marginals[0]).sum() + entr(pairs, out=pairs).sum())


Factors = Factorised | Forward | Reversed | Pairwise


def elbo(hmm: HMM, symbols: Symbols, factors: Factors) -> float:
    """E[ln p(states, symbols) - ln q] in nats, for one sequence and any member of a family.

    It is -inf where q gives weight to an impossible path.
    """
    observations = encode(symbols, hmm.symbols)
    steps, states = len(observations.codes), len(hmm.states)
    if observations.many or not steps:
        raise InputError("elbo scores one sequence of at least one step. Call it for each sequence.")
    shapes = dict.fromkeys(["kernels", "log_pairs"], (steps - 1, states, states)) | {"beliefs": (steps, states)}
    checked = {}
    for name, values in vars(factors).items():
        shape = shapes.get(name, (states,))
        if np.shape(values) != shape:
            raise InputError(f"{name} has shape {np.shape(values)}. For these symbols, give {shape}.")
        checked[name] = np.asarray(values, dtype=float)
        if name.startswith("log_"):
            values = np.exp(values).reshape(-1, states**2) if name == "log_pairs" else np.exp(values)
            name = f"exp({name})"
        as_distributions(name, values, ["state"] * np.ndim(values), InputError)
    log_likelihood = observations.log_likelihoods(hmm.emission)[observations.codes]
    return type(factors)(**checked).evaluate(potentials(hmm, log_likelihood))[1]


@compiled()
def _follow_chain(kernels: Floats, log_transition: Floats, marginals: Floats, shares: Floats) -> None:
    """Carry marginals[0] through the kernels; each step's share is E[ln transition - ln kernel]."""
    states = len(log_transition)
    for step in range(len(kernels)):
        total = 0.0
        for source in range(states):
            for state in range(states):
                kernel = kernels[step, source, state]
                pair = marginals[step, source] * kernel
                if pair > 0:
                    marginals[step + 1, state] += pair
                    shares[step] += pair * (log_transition[source, state] - np.log(kernel))
                    total += pair
        for state in range(states):
            marginals[step + 1, state] /= total
