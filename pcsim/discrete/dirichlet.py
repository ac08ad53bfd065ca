"""Dirichlet priors on the parameters, and their posteriors by variational Bayes."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import digamma

from pcsim.bmr.checks import refuse
from pcsim.bmr.families import log_gamma_change
from pcsim.discrete import exact
from pcsim.discrete.arrays import TINY, Floats, Parts
from pcsim.discrete.hmm import HMM, as_hmm
from pcsim.discrete.observations import Observations, Symbols, encode
from pcsim.errors import InputError, within_memory
from pcsim.support.checks import number, whole_number

ITERATIONS = 2000  # only a guard; reaching it is reported as not converged
TOLERANCE = 1e-8  # nats a symbol: a gain of 0.01 nats over a million symbols

Concentration = float | Mapping[str, ArrayLike]


@dataclass(frozen=True)
class DirichletEstimate:
    hmm: HMM  # the posterior mean
    prior: Parts  # concentrations; 0 where an entry is ruled out
    counts: Parts  # how often each entry is expected to have been used
    elbo: float  # a lower bound on ln p(symbols), with the parameters integrated out, in nats
    converged: bool

    @property
    def posterior(self) -> Parts:
        return Parts(*map(np.add, self.prior, self.counts))


@within_memory
def fit_dirichlet(
    hmm: HMM,
    symbols: Symbols,
    *,
    concentration: Concentration = 1.0,
    iterations: int = ITERATIONS,
    tolerance: float = TOLERANCE,
) -> DirichletEstimate:
    """Climb from `hmm` to a Dirichlet posterior for every row of initial, transition and emission.

    `concentration` is the prior count of each non-zero entry: one number, or a mapping from the
    parts' names to numbers or arrays. It stops once a step gains less than `tolerance` nats a symbol.
    """
    whole_number("iterations", iterations, 1)
    number("tolerance", tolerance, -np.inf, np.inf)
    hmm = as_hmm(hmm)
    observations = encode(symbols, hmm.symbols)
    counts = exact.smooth(hmm.parts, observations).counts
    return settle(hmm, observations, concentrations(hmm, concentration), counts, iterations, tolerance)


def concentrations(hmm: HMM, concentration: Concentration) -> Parts:
    """Each entry's prior count, from one number or a mapping of parts; 0 where the model has a zero."""
    given = concentration if isinstance(concentration, Mapping) else dict.fromkeys(Parts._fields, concentration)
    for name in set(given) - set(Parts._fields):
        raise InputError(f"concentration has the unknown key {name!r}. Use {', '.join(Parts._fields)}.")
    prior = []
    for name, part in zip(Parts._fields, hmm.parts):
        try:
            counts = np.broadcast_to(np.asarray(given.get(name, 1.0), dtype=float), part.shape)
        except (TypeError, ValueError):
            raise InputError(
                f"concentration of {name} does not fit. Give one number, or an array shaped {part.shape}."
            ) from None
        remedy = "Give a finite number above 0; to rule an entry out, make its probability 0."
        refuse((part > 0) & ~((counts > 0) & np.isfinite(counts)), counts, f"concentration of {name}", remedy)
        prior.append(np.where(part > 0, counts, 0.0))
    return Parts(*prior)


def settle(
    hmm: HMM,
    observations: Observations,
    prior: Parts,
    counts: Parts,
    iterations: int = ITERATIONS,
    tolerance: float = TOLERANCE,
    states: tuple[str, ...] | None = None,
) -> DirichletEstimate:
    """Alternate between beliefs about states and parameters, from `counts`. `hmm` gives the names."""
    following = Parts(*(count * (part > 0) for count, part in zip(counts, prior)))
    elbo, converged = -np.inf, False
    for _ in range(iterations):
        counts, previous = following, elbo
        weights, divergences = zip(*map(_geometric_mean, prior, counts))
        log_normaliser, following = exact.smooth(Parts(*weights), observations)[1:]
        elbo = log_normaliser - sum(divergences)
        if converged := elbo - previous < tolerance * max(observations.observed, 1):
            break
    mean = Parts(*(part / part.sum(axis=-1, keepdims=True) for part in map(np.add, prior, counts)))
    return DirichletEstimate(hmm.with_parts(mean, states), prior, counts, float(elbo), bool(converged))


def _geometric_mean(prior: Floats, counts: Floats) -> tuple[Floats, float]:
    """exp E[ln p] under the posterior of each row, and the posteriors' divergence from the priors."""
    allowed, posterior = prior > 0, prior + counts
    totals = posterior.sum(axis=-1, keepdims=True)
    expected_logs = digamma(np.where(allowed, posterior, 1)) - digamma(totals)
    divergence = (
        log_gamma_change(prior.sum(axis=-1), totals[..., 0], counts.sum(axis=-1)).sum()
        - log_gamma_change(prior, posterior, counts).sum()
        + (counts * expected_logs).sum()
    )
    return np.exp(expected_logs).clip(TINY) * allowed, float(divergence)
