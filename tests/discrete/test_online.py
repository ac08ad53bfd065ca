import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import pcsim
from pcsim import discrete
from pcsim.discrete import stream
from tests.discrete import enumeration
from tests.discrete.enumeration import EXACT, cases

TRUTH = discrete.HMM(np.full(3, 1 / 3), 0.7 * np.eye(3) + 0.1, 0.6 * np.eye(3, 4) + 0.1)
ROUGH = discrete.HMM(*((true + other) / 2 for true, other in zip(TRUTH.parts, discrete.HMM.random(3, 4).parts)))


def infer_stream(hmm, symbols, updates):
    """The last estimate, and the whole reversed posterior that the stream built on the way."""
    estimate, kernels = hmm, []
    for symbol in symbols:
        estimate = discrete.learn_online(estimate, [symbol], belief_updates=updates, parameter_updates=0)
        kernels.append(estimate.kernel)
    return estimate, discrete.Reversed(estimate.marginals[0], np.array(kernels)[1:])


@given(cases(), st.sampled_from([None, 0, 2]))
def test_the_recursions_match_enumeration_even_short_of_the_optimum(case, updates):
    hmm, symbols, _ = case
    estimate, factors = infer_stream(hmm, symbols, updates)
    assert_allclose(estimate.elbo, enumeration.elbo(hmm.parts, symbols, factors), **EXACT)
    gradient = enumeration.logit_gradient(lambda parts: enumeration.elbo(parts, symbols, factors), hmm.parts)
    assert_allclose(estimate.gradient, gradient, **EXACT)


@given(cases(zeros=[0.0]))
def test_a_belief_update_follows_the_natural_gradient(case):
    hmm, symbols, _ = case
    symbols = symbols[:3]
    earlier, factors = infer_stream(hmm, symbols, None)
    symbols, kernels = [*symbols, 0], factors.kernels
    before, after = (discrete.learn_online(earlier, [0], belief_updates=n, parameter_updates=0) for n in (1, 2))

    def bound(belief, kernel):
        factors = discrete.Reversed(belief, np.concatenate([kernels, kernel[None]]))
        return enumeration.elbo(hmm.parts, symbols, factors)

    # The Fisher information of a softmax turns a step on its logits into the plain gradient.
    def implied_gradient(old, new):
        step = np.log(new / old) / stream.BELIEF_RATE
        return old * (step - (old * step).sum(axis=-1, keepdims=True))

    belief, kernel = before.marginals[0], before.kernel
    last = len(belief) - 1
    assert_allclose(
        belief[last] * implied_gradient(kernel, after.kernel)[last, 0],
        enumeration.derivative(lambda step: bound(belief, enumeration.tilt(kernel, (last, 0), step))),
        **EXACT,
    )
    assert_allclose(
        implied_gradient(belief, after.marginals[0])[last],
        enumeration.derivative(lambda step: bound(enumeration.tilt(belief, last, step), after.kernel)),
        **EXACT,
    )


@given(cases())
def test_the_optimum_is_the_filter_and_eighty_updates_reach_it(case):
    hmm, symbols, _ = case
    for updates, tolerance in (None, 1e-10), (80, 1e-8):  # 0.75 ** 80 of the first error is left
        estimate = discrete.learn_online(hmm, symbols, belief_updates=updates, parameter_updates=0)
        assert_allclose(estimate.marginals, enumeration.filtered(hmm, symbols), atol=tolerance)


def test_a_plain_rate_steps_along_the_gradient_with_the_first_logit_held():
    estimate = discrete.learn_online(ROUGH, [2], rate=0.1)
    layout = estimate.layout
    change = estimate.memory.logits - layout.logits(layout.entries(ROUGH.parts))
    assert_allclose(change[layout.free], 0.1 * discrete.evidence_gradient(ROUGH, [2]), **EXACT)
    assert_array_equal(estimate.memory.logits[~layout.free], 0)


@pytest.mark.parametrize("options", [{}, {"belief_updates": 80, "parameter_updates": 50}, {"rate": 0.2}])
def test_one_pass_nearly_matches_batch_em(options):
    symbols, new = (TRUTH.sample(20_000, seed).symbols for seed in (1, 2))
    online, batch = discrete.learn_online(ROUGH, symbols, **options).hmm, discrete.fit(ROUGH, symbols).hmm
    assert batch.surprise(new).mean() + 0.002 > online.surprise(new).mean()
    assert ROUGH.surprise(new).mean() > online.surprise(new).mean() + 0.02


def test_a_model_too_large_for_the_full_covariance_still_learns():
    truth = discrete.HMM([0.5, 0.5], [[0.9, 0.1], [0.1, 0.9]], np.kron([[0.9, 0.1], [0.1, 0.9]], np.full(300, 1 / 300)))
    start = discrete.HMM(truth.initial, [[0.6, 0.4], [0.4, 0.6]], truth.emission)
    estimate = discrete.learn_online(start, truth.sample(5000).symbols)
    assert len(estimate.memory.covariance) == 1
    assert_allclose(estimate.hmm.transition, truth.transition, atol=0.04)


def test_a_stream_in_pieces_is_the_same_stream_in_the_same_memory():
    symbols = TRUTH.sample(1000).symbols
    head = discrete.learn_online(ROUGH, symbols[:10])
    stored = pickle.dumps(head.memory)
    tail, whole = discrete.learn_online(head, symbols[10:]), discrete.learn_online(ROUGH, symbols)
    assert_allclose(tail.hmm.emission, whole.hmm.emission, **EXACT)
    assert_allclose(tail.elbo, whole.elbo, **EXACT)
    assert pickle.dumps(head.memory) == stored
    assert [np.shape(array) for array in tail.memory] == [np.shape(array) for array in head.memory]


def test_each_sequence_starts_afresh():
    sequences = [[0, 1, 1], [3, -1, 2]]
    estimate = discrete.learn_online(ROUGH, sequences, parameter_updates=0)
    assert_allclose(estimate.elbo, ROUGH.log_evidence(sequences), **EXACT)
    assert_allclose(estimate.gradient, discrete.evidence_gradient(ROUGH, sequences), **EXACT)


def test_missing_symbols_teach_nothing():
    assert_allclose(discrete.learn_online(ROUGH, [-1] * 50).hmm.transition, ROUGH.transition, **EXACT)


@pytest.mark.parametrize("options", [{"belief_updates": -1}, {"parameter_updates": 0.5}, {"rate": np.nan}])
def test_a_bad_budget_is_refused(options):
    with pytest.raises(pcsim.InputError, match=next(iter(options))):
        discrete.learn_online(ROUGH, [0], **options)
