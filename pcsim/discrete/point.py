"""Point estimates of the parameters by expectation-maximisation."""

from dataclasses import dataclass

import numpy as np
from scipy.special import xlogy

from pcsim.discrete import exact
from pcsim.discrete.arrays import Floats, Parts
from pcsim.discrete.dirichlet import Concentration, concentrations
from pcsim.discrete.hmm import HMM, as_hmm
from pcsim.discrete.observations import Symbols, encode
from pcsim.discrete.stationary import start_as_moves, stationary_distribution
from pcsim.errors import InputError, within_memory
from pcsim.support.checks import number, whole_number
from pcsim.support.line_search import backtrack

# Only sleep removes an entry: one that EM drives towards zero stops here.
LEAST_PROBABILITY = 1e-40


@dataclass(frozen=True)
class PointEstimate:
    hmm: HMM
    log_likelihood: float  # ln p(symbols | hmm), in nats
    history: Floats  # the objective at the start and after each step; it never falls
    converged: bool


@within_memory
def fit(
    hmm: HMM, symbols: Symbols, *, concentration: Concentration = 1.0, iterations: int = 2000, tolerance: float = 1e-9
) -> PointEstimate:
    """Climb from `hmm` to a maximum of the likelihood, or of the posterior.

    `concentration` sets Dirichlet priors: 1 gives maximum likelihood, and more gives the MAP
    estimate. EM stops once a step gains less than `tolerance` nats a symbol. Zeros stay zero, and a
    state that is never visited keeps its rows.
    """
    whole_number("iterations", iterations, 0)
    number("tolerance", tolerance, -np.inf, np.inf)
    hmm = as_hmm(hmm)
    observations = encode(symbols, hmm.symbols)
    prior = concentrations(hmm, concentration)
    if any(((part > 0) & (part < 1)).any() for part in prior):
        raise InputError("concentration is below 1, where the posterior has no mode. Use fit_dirichlet.")
    extra = Parts(*(np.maximum(part - 1, 0) for part in prior))
    parts, history = hmm.parts, []
    for step in range(iterations + 1):
        if step < iterations:
            log_likelihood, counts = exact.smooth(parts, observations)[1:]
        else:
            log_likelihood = exact.ForwardPass(parts, observations).log_evidence
        history.append(log_likelihood + sum(xlogy(*pair).sum() for pair in zip(extra, parts)))
        converged = step > 0 and history[-1] - history[-2] < tolerance * max(observations.observed, 1)
        if converged or step == iterations:
            break
        parts = _maximise(parts, Parts(*map(np.add, counts, extra)), hmm.stationary)
    return PointEstimate(hmm.with_parts(parts), log_likelihood, np.array(history), bool(converged))


def find_start(hmm: HMM, symbols: Symbols, *, tries: int = 8, seed: int = 0) -> HMM:
    """The best of `hmm` and `tries` random models with its names and zeros, each after a short climb.

    Learning finds only the nearest optimum, and a start whose states persist can miss states that
    alternate. So half of the tries persist, and half do not.
    """
    whole_number("tries", tries, 0)
    whole_number("seed", seed)
    hmm = as_hmm(hmm)
    starts = [hmm]
    for attempt in range(tries):
        drawn = HMM.random(hmm.states, hmm.symbols, seed * tries + attempt, persistence=attempt % 2 / 2)
        starts.append(
            hmm.with_parts(Parts(*(_proportions(new * (old > 0), old) for new, old in zip(drawn.parts, hmm.parts))))
        )
    climbs = (fit(start, symbols, iterations=50) for start in starts)  # short, since they only rank the starts
    return max(climbs, key=lambda climb: climb.log_likelihood).hmm


def _proportions(counts: Floats, previous: Floats) -> Floats:
    """Rows that sum to 1, with the zeros of `previous`. A row with no count stays as it was."""
    totals = counts.sum(axis=-1, keepdims=True)
    shares = np.divide(counts, totals, out=np.array(previous, dtype=float), where=totals > 0)
    return np.where(previous > 0, shares.clip(LEAST_PROBABILITY), 0)


def _maximise(parts: Parts, counts: Parts, stationary: bool) -> Parts:
    if not stationary:
        return Parts(*map(_proportions, counts, parts))
    transition = _improve_tied(parts.transition, counts)
    return Parts(stationary_distribution(transition), transition, _proportions(counts.emission, parts.emission))


def _improve_tied(transition: Floats, counts: Parts) -> Floats:
    """A step uphill for transitions that also set the start, which have no closed-form maximum."""

    def objective(trial: Floats) -> float:
        return xlogy(counts.transition, trial).sum() + xlogy(counts.initial, stationary_distribution(trial)).sum()

    def attempt(length: float) -> tuple[Floats, float]:
        trial = length * target + (1 - length) * transition
        return trial, current - objective(trial)

    target = _proportions(counts.transition + start_as_moves(transition, counts.initial), transition)
    current = objective(transition)
    found = backtrack(attempt, 0.0, 0.0, lengths=[0.5**k for k in range(30)])  # down to a billionth of the step
    return found[0] if found else transition
