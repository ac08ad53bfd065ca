import numpy as np
import pytest
from hypothesis import given
from numpy.testing import assert_allclose

import pcsim
from pcsim import discrete
from tests.discrete import enumeration
from tests.discrete.enumeration import EXACT, cases, random_rows


@given(cases(zeros=[0.0]))
def test_the_elbo_of_any_member_matches_enumeration(case):
    hmm, symbols, generator = case
    steps, states = len(symbols), len(hmm.states)
    beliefs, kernels = (random_rows(generator, shape, 0.2) for shape in [(steps, states), (steps - 1, states, states)])
    for member in (
        discrete.Factorised(beliefs),
        discrete.Forward(beliefs[0], kernels),
        discrete.Reversed(beliefs[0], kernels),
    ):
        assert_allclose(discrete.elbo(hmm, symbols, member), enumeration.elbo(hmm.parts, symbols, member), **EXACT)


@given(cases(zeros=[0.0]))
def test_the_pairwise_objective_matches_its_definition(case):
    hmm, symbols, generator = case
    states = len(hmm.states)
    first = random_rows(generator, (states,))
    pairs = random_rows(generator, (len(symbols) - 1, states**2)).reshape(-1, states, states)
    likelihoods = [hmm.emission[:, symbol] if symbol >= 0 else 1 for symbol in symbols]
    expected, before = first @ np.log(hmm.initial * likelihoods[0] / first), first
    for pair, likelihood in zip(pairs, likelihoods[1:]):
        expected += (pair * np.log(before[:, None] * hmm.transition * likelihood / pair)).sum()
        before = pair.sum(axis=0)
    assert_allclose(discrete.elbo(hmm, symbols, discrete.Pairwise(np.log(first), np.log(pairs))), expected, **EXACT)


@given(cases())
def test_optimised_families_match_enumeration(case):
    hmm, symbols, _ = case
    paths, joint = enumeration.joint(hmm.parts, symbols)
    for family in "factorised", "forward", "reversed":
        best = discrete.infer(hmm, symbols, family)
        weights = enumeration.path_probabilities(best.factors, paths)
        assert_allclose(best.elbo, enumeration.elbo(hmm.parts, symbols, best.factors), **EXACT)
        assert_allclose(best.marginals, enumeration.marginals(paths, weights), **EXACT)
        if family == "factorised":
            assert np.log(joint.max()) - 1e-10 <= best.elbo <= np.log(joint.sum()) + 1e-10
        else:
            assert_allclose(weights, joint / joint.sum(), **EXACT)
    pairwise = discrete.infer(hmm, symbols, "pairwise")
    assert_allclose(pairwise.marginals, enumeration.filtered(hmm, symbols), **EXACT)
    assert_allclose(pairwise.elbo, np.log(joint.sum()), **EXACT)


@given(cases(zeros=[0.0]))
def test_the_factorised_optimum_has_no_gradient(case):
    hmm, symbols, _ = case
    beliefs = discrete.infer(hmm, symbols, "factorised").marginals
    for index in np.ndindex(beliefs.shape):

        def tilted(step, index=index):
            return enumeration.elbo(hmm.parts, symbols, discrete.Factorised(enumeration.tilt(beliefs, index, step)))

        assert abs(enumeration.derivative(tilted)) < 1e-10


def test_only_the_factorised_family_falls_short():
    hmm = discrete.HMM.random(4, 5, persistence=0.5)
    table = discrete.compare_families(hmm, [hmm.sample(1000, seed).symbols for seed in range(2)])
    assert table.loc["factorised", "gap"] > 10
    assert table.converged.all()
    assert_allclose(table.drop("factorised")[["gap", "max_distance"]], 0, atol=1e-9)
    assert_allclose(table.probability, [0, 1 / 3, 1 / 3, 1 / 3], atol=1e-6)


def test_bad_requests_are_refused():
    hmm = discrete.HMM.random(100, 2)
    with pytest.raises(pcsim.InputError, match="family: there is no"):
        discrete.infer(hmm, [0], "mean-field")
    with pytest.raises(pcsim.InputError, match="limit"):
        discrete.infer(hmm, np.zeros(20_000, dtype=int))
    with pytest.raises(pcsim.InputError, match="beliefs row 0 sums to 100"):
        discrete.elbo(hmm, [0], discrete.Factorised(np.ones((1, 100))))
