"""Exact inference: the forward-backward algorithm and the most likely path."""

from typing import NamedTuple

import numpy as np

from pcsim.discrete import recursions
from pcsim.discrete.arrays import TINY, Floats, Integers, Parts, check_size, log
from pcsim.discrete.observations import Observations


class Marginals(NamedTuple):
    marginals: Floats  # (time, state)
    log_evidence: float
    counts: Parts  # expected counts; meaningful only when asked for


class ForwardPass:
    """The forward pass under `weights`, whose rows may sum to less than 1."""

    def __init__(self, weights: Parts, observations: Observations) -> None:
        steps, states = len(observations.codes), len(weights.initial)
        check_size(steps * states, "The beliefs", "Split the sequence.")
        self._weights, self._observations = weights, observations
        log_likelihoods = observations.log_likelihoods(weights.emission)
        peaks = np.nan_to_num(log_likelihoods.max(axis=1), neginf=0)
        self._likelihoods = np.exp(log_likelihoods - peaks[:, None]).clip(TINY) * (log_likelihoods > -np.inf)
        self._beliefs, self._scales = np.empty((steps, states)), np.empty(steps)
        shared = observations.codes, observations.bounds, self._beliefs, self._scales
        # Copies are writable and contiguous, so Numba compiles each pass once.
        self._scaled = recursions.forward_scaled(
            weights.initial.copy(), weights.transition.copy(), self._likelihoods, *shared, recursions.unrolled(states)
        )
        if self._scaled:
            self.log_scales = np.log(self._scales)
            self.log_scales += peaks[observations.codes]
        else:
            logs = log(weights.initial), log(weights.transition.copy()), log_likelihoods
            step = recursions.forward_logs(*logs, *shared, np.empty((1, states, states)))
            if step >= 0:
                raise observations.impossible(step)
            self.log_scales = self._scales
        self.log_evidence = float(self.log_scales.sum())

    def filtered(self) -> Floats:
        if not self._scaled:
            return np.exp(self._beliefs)
        filtered = self._likelihoods.take(self._observations.codes, axis=0)
        filtered /= self._scales[:, None]
        filtered *= self._beliefs
        return filtered

    def _smooth_in_place(self, count: bool) -> Marginals:
        codes, bounds = self._observations.codes, self._observations.bounds
        transition, beliefs = self._weights.transition.copy(), self._beliefs
        moves, by_code = np.zeros_like(transition), np.zeros_like(self._likelihoods)
        if self._scaled:
            recursions.backward_scaled(
                transition.T.copy(),
                self._likelihoods,
                codes,
                bounds,
                beliefs,
                self._scales,
                moves,
                by_code,
                count,
                recursions.unrolled(len(moves)),
            )
            moves *= transition
        else:
            recursions.backward_logs(log(transition), codes, bounds, beliefs, moves, by_code)
        starts = beliefs[bounds[:-1][np.diff(bounds) > 0]].sum(axis=0)
        return Marginals(beliefs, self.log_evidence, Parts(starts, moves, self._observations.emission_counts(by_code)))


def smooth(weights: Parts, observations: Observations, count: bool = True) -> Marginals:
    return ForwardPass(weights, observations)._smooth_in_place(count)


def most_likely_path(weights: Parts, observations: Observations) -> Integers:
    check_size(len(observations.codes) * len(weights.initial), "The paths", "Split the sequence.")
    logs = log(weights.initial), log(weights.transition), observations.log_likelihoods(weights.emission)
    path = np.empty_like(observations.codes)
    for span in observations.spans:
        step = recursions.viterbi(*logs, observations.codes[span], path[span])
        if step >= 0:
            raise observations.impossible(span.start + step)
    return path
