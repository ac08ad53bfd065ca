"""A likelihood as a function of the vector alone."""

from dataclasses import replace

from pcsim import policy
from pcsim.estimation.likelihood import TrialsLikelihood


def scorer(unknowns, trials, weights=None, replay=None, method=None, resume=None):
    """Under the options that a climb would begin with, but for the gradient's `method`."""
    likelihood = TrialsLikelihood.of(unknowns, trials, weights, replay)

    def score(vector):
        options = policy.first_options(likelihood, vector, resume=resume)
        return likelihood(vector, replace(options, gradient=method or options.gradient))

    return score
