"""Answers by summing over every path, and the small random models to ask them of."""

import itertools

import numpy as np
from hypothesis import strategies as st

from pcsim import discrete

EXACT = {"rtol": 0, "atol": 1e-10}  # rounding over a few hundred paths stays far below this


def random_rows(generator, shape, zeros=0.0):
    rows = generator.dirichlet(np.ones(shape[-1]), shape[:-1])
    rows[(generator.random(shape) < zeros) & (rows < rows.max(axis=-1, keepdims=True))] = 0
    return rows / rows.sum(axis=-1, keepdims=True)


@st.composite
def cases(draw, zeros=(0.0, 0.4)):
    """A model, symbols that it can emit with some missing, and a generator."""
    states, symbols = draw(st.sampled_from([3, 2, 5, 1, 4])), draw(st.sampled_from([4, 2, 3, 1]))
    steps = draw(st.sampled_from([4, 5, 1, 2]))
    generator = np.random.default_rng(draw(st.integers(0, 10**6)))
    share = draw(st.sampled_from(zeros))
    shapes = (states,), (states, states), (states, symbols)
    hmm = discrete.HMM(*(random_rows(generator, shape, share) for shape in shapes))
    sample = hmm.sample(steps, generator).symbols
    return hmm, np.where(generator.random(steps) < 0.15, -1, sample), generator


def all_paths(states, steps):
    return np.array(list(itertools.product(range(states), repeat=steps)))


def joint(parts, symbols):
    """Every path, and its probability together with the symbols."""
    initial, transition, emission = parts
    paths = all_paths(len(initial), len(symbols))
    likelihood = np.where(np.asarray(symbols) < 0, 1, emission[paths, symbols])
    return paths, initial[paths[:, 0]] * transition[paths[:, :-1], paths[:, 1:]].prod(1) * likelihood.prod(1)


def marginals(paths, weights):
    return np.array([np.bincount(column, weights) for column in paths.T]) / weights.sum()


def filtered(hmm, symbols):
    return np.array([marginals(*joint(hmm.parts, symbols[: step + 1]))[-1] for step in range(len(symbols))])


def path_probabilities(factors, paths):
    steps = np.arange(paths.shape[1])
    if isinstance(factors, discrete.Factorised):
        return factors.beliefs[steps, paths].prod(1)
    if isinstance(factors, discrete.Forward):
        return factors.first[paths[:, 0]] * factors.kernels[steps[:-1], paths[:, :-1], paths[:, 1:]].prod(1)
    return factors.last[paths[:, -1]] * factors.kernels[steps[:-1], paths[:, 1:], paths[:, :-1]].prod(1)


def elbo(parts, symbols, factors):
    paths, probabilities = joint(parts, symbols)
    weights = path_probabilities(factors, paths)
    used = weights != 0
    return weights[used] @ (np.log(probabilities[used]) - np.log(weights[used]))


def tilt(rows, index, amount):
    """`rows` after one entry's logit has risen by `amount`, which may be complex."""
    tilted = rows.astype(complex)
    tilted[index] *= np.exp(amount)
    return tilted / tilted.sum(axis=-1, keepdims=True)


def derivative(function):
    """At 0, by a complex step, which is exact to rounding."""
    return function(1e-30j).imag * 1e30


def logit_gradient(objective, parts):
    """Of objective(parts), for each non-zero transition and emission but the first of its row."""
    return np.array(
        [
            derivative(lambda step: objective(parts._replace(**{name: tilt(rows, (row, column), step)})))  # noqa: B023
            for name, rows in (("transition", parts.transition), ("emission", parts.emission))
            for row in range(len(rows))
            for column in np.flatnonzero(rows[row])[1:]
        ]
    )
