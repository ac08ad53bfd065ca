import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from numpy.testing import assert_allclose, assert_array_equal

import pcsim
from pcsim import discrete
from tests.discrete import enumeration
from tests.discrete.enumeration import EXACT, cases

COIN = discrete.HMM([0.5, 0.5], [[0.9, 0.1], [0.2, 0.8]], [[0.8, 0.2], [0.3, 0.7]], symbols=["heads", "tails"])
LADDER = discrete.HMM(
    [1, 0, 0], [[0.5, 0.5, 0], [0, 0.5, 0.5], [0, 0, 1]], [[0.9, 0.1, 0], [0.2, 0.8, 0], [0, 0.5, 0.5]]
)


@given(cases())
def test_exact_inference_matches_enumeration(case):
    hmm, symbols, _ = case
    paths, joint = enumeration.joint(hmm.parts, symbols)
    assert_allclose(hmm.log_evidence(symbols), np.log(joint.sum()), **EXACT)
    assert_allclose(hmm.surprise(symbols).sum(), -np.log(joint.sum()), **EXACT)
    assert_allclose(hmm.smooth(symbols), enumeration.marginals(paths, joint), **EXACT)
    assert_allclose(hmm.filter(symbols), enumeration.filtered(hmm, symbols), **EXACT)
    assert_allclose(hmm.predict(symbols)[-1], enumeration.filtered(hmm, [*symbols, -1])[-1], **EXACT)
    assert_allclose(joint[(paths == hmm.most_likely_path(symbols)).all(axis=1)], joint.max(), rtol=1e-12)


@given(cases())
def test_a_vanishing_extra_state_changes_nothing(case):
    """The state is faint enough to send every pass to logarithms."""
    hmm, symbols, _ = case
    transition = np.pad(hmm.transition, (0, 1), constant_values=1e-300)
    transition[-1, -1] = 1
    wider = discrete.HMM([*hmm.initial, 0], transition, np.vstack([hmm.emission, hmm.emission[0]]))
    assert_allclose(wider.log_evidence(symbols), hmm.log_evidence(symbols), **EXACT)
    assert_allclose(wider.filter(symbols)[:, :-1], hmm.filter(symbols), **EXACT)
    assert_allclose(wider.smooth(symbols)[:, :-1], hmm.smooth(symbols), **EXACT)
    counts, expected = (discrete.fit_dirichlet(model, symbols, iterations=1).counts for model in (wider, hmm))
    assert_allclose(counts.transition[:-1, :-1], expected.transition, **EXACT)
    assert_allclose(counts.emission[:-1], expected.emission, **EXACT)


def test_a_belief_below_the_smallest_float_can_return():
    hmm = discrete.HMM([0.5, 0.5], np.eye(2), [[0.9, 0.1], [0.1, 0.9]])
    symbols = [0] * 1000 + [1] * 1001
    evidence = 1000 * np.log(0.09) + np.log(0.5)
    assert_allclose(hmm.log_evidence(symbols), evidence, rtol=1e-13)
    assert_allclose(hmm.smooth(symbols), np.tile([0.1, 0.9], (2001, 1)), atol=1e-9)
    assert_allclose(discrete.learn_online(hmm, symbols, parameter_updates=0).elbo, evidence, rtol=1e-12)
    for family in "forward", "reversed", "pairwise":
        assert_allclose(discrete.infer(hmm, symbols, family).elbo, evidence, rtol=1e-12)


@pytest.mark.parametrize("small", [1e-160, 1e-308, 5e-324])
def test_probabilities_near_the_smallest_float(small):
    hmm = discrete.HMM([1, small], [[1, small], [small, 1]], [[1, 0, 0], [0, 1, small]])
    symbols = [2, 0, 2]
    assert_allclose(hmm.log_evidence(symbols), 5 * np.log(small))
    assert_allclose(hmm.smooth(symbols), [[0, 1], [1, 0], [0, 1]])
    for family in discrete.FAMILIES:
        assert_allclose(discrete.infer(hmm, symbols, family).elbo, 5 * np.log(small))
    assert np.isfinite(discrete.fit(hmm, symbols).log_likelihood)
    assert np.isfinite(discrete.learn_online(hmm, symbols).hmm.log_evidence(symbols))


def test_a_million_steps_stay_normalised():
    symbols = COIN.sample(1_000_000).symbols
    for beliefs in COIN.filter(symbols), COIN.smooth(symbols):
        assert np.abs(beliefs.sum(axis=1) - 1).max() < 1e-14


def test_zeros_stay_zero_in_a_left_to_right_chain():
    sequences = [LADDER.sample(12, seed).symbols for seed in range(20)]
    assert_array_equal(LADDER.smooth(sequences[0])[[0, 0, 1], [1, 2, 2]], 0)
    for learn in discrete.fit, discrete.fit_dirichlet, discrete.fit_gaussian, discrete.learn_online:
        for learnt, start in zip(learn(LADDER, sequences).hmm.parts, LADDER.parts):
            assert_array_equal(learnt > 0, start > 0)


def test_soft_observations_use_the_expected_log_likelihood():
    hmm = discrete.HMM([0.5, 0.5], np.eye(2), [[0.9, 0.1], [0.5, 0.5]])
    soft = discrete.Soft([[0.5, 0.5]])
    for beliefs in (hmm.filter(soft), discrete.infer(hmm, soft).marginals, discrete.learn_online(hmm, soft).marginals):
        assert_allclose(beliefs, [[0.375, 0.625]])


@pytest.mark.parametrize("learn", [discrete.fit, discrete.learn_online])
def test_certain_soft_observations_are_ordinary_symbols(learn):
    symbols = LADDER.sample(30).symbols
    assert_allclose(learn(LADDER, discrete.Soft(np.eye(3)[symbols])).hmm.emission, learn(LADDER, symbols).hmm.emission)


def test_sequences_are_independent():
    sequences = [[0, 1, 1], [], ["tails", None]]
    assert_allclose(COIN.log_evidence(sequences), COIN.log_evidence([0, 1, 1]) + COIN.log_evidence([1]))
    for method in (
        COIN.filter,
        COIN.smooth,
        COIN.most_likely_path,
        lambda given: discrete.infer(COIN, given).marginals,
    ):
        for together, sequence in zip(method(sequences), sequences, strict=True):
            assert_allclose(together, method(sequence))


@pytest.mark.parametrize(
    "symbols",
    [
        ["heads", None, "tails"],
        ["heads", np.nan, "tails"],
        ["heads", -1, 1],
        [0.0, np.nan, 1.0],
        np.array([[0], [-1], [1]], dtype=np.int8),
        np.ma.array([0, 0, 1], mask=[0, 1, 0]),
        pd.Series(["heads", None, "tails"], dtype="category"),
        pd.Series([0, None, 1], dtype="Int64"),
    ],
)
def test_symbols_may_be_written_in_many_ways(symbols):
    assert_array_equal(COIN.smooth(symbols), COIN.smooth([0, -1, 1]))


def test_letters_and_numerals_are_names():
    letters, die = (discrete.HMM(*COIN.parts, symbols=names) for names in ("HT", [1, 2]))
    expected = COIN.log_evidence([0, 1, 1])
    assert letters.log_evidence("HTT") == die.log_evidence([1, 2, 2]) == expected
    assert_allclose(letters.log_evidence(["HTT", "HTT"]), 2 * expected)


def test_samples_have_the_models_statistics():
    states, symbols = COIN.sample(40_000, seed=3)
    # Four standard errors of the rarer state's rows.
    assert_allclose(pd.crosstab(states[:-1], states[1:], normalize="index"), COIN.transition, atol=0.016)
    assert_allclose(pd.crosstab(states, symbols, normalize="index"), COIN.emission, atol=0.016)
    assert_array_equal(symbols, COIN.sample(40_000, seed=3).symbols)


def test_a_stationary_start():
    assert_allclose(discrete.HMM("stationary", COIN.transition, COIN.emission).initial, [2 / 3, 1 / 3])
    assert_array_equal(discrete.HMM("stationary", LADDER.transition, LADDER.emission).initial, [0, 0, 1])
    with pytest.raises(pcsim.ModelError, match="never meet"):
        discrete.HMM("stationary", np.eye(2), COIN.emission)


@pytest.mark.parametrize(
    "call", [discrete.HMM.filter, discrete.HMM.most_likely_path, discrete.infer, discrete.fit, discrete.learn_online]
)
def test_an_impossible_symbol_is_placed(call):
    with pytest.raises(pcsim.DataError, match="sequence 1, step 1: symbol '2' is impossible"):
        call(LADDER, [[0, 1, 2], [0, 2]])


@pytest.mark.parametrize("symbol", ["edge", 2, -2, 0.5, np.inf])
def test_an_unknown_symbol_is_placed(symbol):
    with pytest.raises(pcsim.DataError, match=f"step 2: unknown symbol '?{symbol}"):
        COIN.filter([0, 1, symbol])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"transition": [[0.9, 0.1], [0.2, 0.7]]}, "transition row 1 sums to 0.9"),
        ({"emission": [[0.9, 0.3], [0.1, 0.7]]}, "transpose"),
        ({"emission": [[1.1, -0.1], [0.5, 0.5]]}, r"emission\[0, 1\] is -0.1"),
        ({"initial": [np.nan, 1]}, r"initial\[0\] is nan"),
        ({"initial": [1]}, "initial has shape"),
        ({"transition": [[1], [0.5, 0.5]]}, "rectangular"),
        ({"states": ["a", "a"]}, "repeated"),
    ],
)
def test_a_bad_model_is_placed(change, message):
    with pytest.raises(pcsim.ModelError, match=message):
        discrete.HMM(**COIN.parts._asdict() | change)


def test_pandas_labels_name_the_states_and_must_agree():
    transition = pd.DataFrame(COIN.transition, ["a", "b"], ["a", "b"])
    emission = pd.DataFrame(COIN.emission, ["a", "b"], COIN.symbols)
    hmm = discrete.HMM("stationary", transition, emission)
    assert (hmm.states, hmm.symbols) == (("a", "b"), COIN.symbols)
    with pytest.raises(pcsim.InputError, match="two orders"):
        discrete.HMM("stationary", transition, emission[::-1])


@pytest.mark.parametrize(
    ("call", "score"), [(discrete.infer, "elbo"), (discrete.fit, "log_likelihood"), (discrete.fit_dirichlet, "elbo")]
)
def test_what_holds_a_model_stands_for_it(call, score):
    symbols = [0, 1, 1, 0]
    assert getattr(call(discrete.HMMFile(COIN), symbols), score) == getattr(call(COIN, symbols), score)
    with pytest.raises(pcsim.ModelError, match="Give an HMM"):
        call(symbols, COIN)


def test_load_model_says_what_to_do_with_an_hmm():
    with pytest.raises(pcsim.ModelError, match="geyser.toml: it is a hidden Markov model.*load_hmm"):
        pcsim.load_model("geyser")
