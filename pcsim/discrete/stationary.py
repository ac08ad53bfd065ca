"""The stationary distribution of a chain, and how it moves with the transitions."""

import numpy as np

from pcsim.discrete.arrays import TINY, Floats
from pcsim.errors import ModelError


def recurrent_states(transition: Floats) -> np.ndarray:
    """The states that every state leads to; none if the chain has several closed groups."""
    reaches = (transition > 0) | np.eye(len(transition), dtype=bool)
    for _ in range(len(transition).bit_length()):
        reaches = reaches.astype(float) @ reaches > 0
    return np.flatnonzero(reaches.all(axis=0))


def stationary_distribution(transition: Floats) -> Floats:
    """By Grassmann, Taksar and Heyman's elimination, which never subtracts and so keeps small entries."""
    recurrent = recurrent_states(transition)
    if not len(recurrent):
        raise ModelError(
            'initial is "stationary", but transition has groups of states that never meet, so no '
            "stationary distribution is unique. Give initial as probabilities."
        )
    reduced = transition[np.ix_(recurrent, recurrent)]
    leaving = np.ones(len(recurrent))
    for last in range(len(recurrent) - 1, 0, -1):
        leaving[last] = max(reduced[last, :last].sum(), TINY)
        reduced[:last, :last] += np.outer(reduced[:last, last], reduced[last, :last] / leaving[last])
    weights = np.ones(len(recurrent))
    for last in range(1, len(recurrent)):
        weights[last] = weights[:last] @ reduced[:last, last]
        weights[:last] *= leaving[last]
        weights[: last + 1] /= weights[: last + 1].sum()
    distribution = np.zeros(len(transition))
    distribution[recurrent] = weights
    return distribution


def start_as_moves(transition: Floats, starts: Floats) -> Floats:
    """Transition counts that pull on the logits just as `starts` do through the stationary distribution."""
    stationary = stationary_distribution(transition)
    pull = np.divide(starts, stationary, out=np.zeros_like(starts), where=stationary > 0)
    potential = np.linalg.lstsq(np.eye(len(transition)) - transition + stationary, pull)[0]
    return stationary[:, None] * transition * (potential - potential.min())
