import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import gammaln

import pcsim
from pcsim import discrete

RING = discrete.HMM(np.full(4, 0.25), 0.7 * np.eye(4) + 0.3 * np.roll(np.eye(4), 1, axis=1), 0.8 * np.eye(4) + 0.05)


@pytest.mark.parametrize("seed", range(3))
def test_sleep_finds_a_ring_of_four_among_eight_states(seed):
    slept = discrete.sleep(discrete.HMM.random(8, 4, seed), RING.sample(3000, seed).symbols)
    assert slept.kept_states.sum() == 4
    order = slept.hmm.emission.argmax(axis=0)
    assert_array_equal(slept.hmm.transition[np.ix_(order, order)] > 0, RING.transition > 0)
    assert slept.log_bayes_factor > 0


def test_with_visible_states_the_gain_is_the_exact_bayes_factor():
    symbols = [0, 1, 1] * 20  # 0 is left 20 times, always for 1
    slept = discrete.sleep(discrete.HMM([0.5, 0.5], np.full((2, 2), 0.5), np.eye(2)), symbols)
    assert_array_equal(slept.hmm.transition > 0, [[False, True], [True, True]])
    assert_allclose(slept.log_bayes_factor, np.log(21))
    (decision,) = slept.decisions.query("removed").itertuples()
    small = 1 / 32
    assert_allclose(decision.log_bayes_factor, gammaln(1 + small) - gammaln(21 + small) + gammaln(22))


def test_a_transition_seen_once_stays():
    symbols = [0, 1] * 500 + [1, 0]
    slept = discrete.sleep(discrete.HMM([0.5, 0.5], np.full((2, 2), 0.5), np.eye(2)), symbols)
    assert_array_equal(slept.hmm.transition > 0, [[False, True], [True, True]])


def test_unvisited_states_go_and_the_rest_keep_their_names():
    hmm = discrete.HMM(np.full(5, 0.2), np.full((5, 5), 0.2), np.eye(5), states="abcde")
    slept = discrete.sleep(hmm, [1, 3, 3, 1, 1, 1, 3] * 10)
    assert slept.hmm.states == ("b", "d")
    assert (slept.decisions.query("removed").log_bayes_factor > 0).all()


def test_protection_and_the_threshold_hold_sleep_back():
    symbols = RING.sample(500).symbols
    awake = discrete.fit_dirichlet(discrete.HMM.random(5, 4), symbols)
    guarded = discrete.sleep(awake, symbols, protect=("states", "emission"))
    assert guarded.kept_states.all() and guarded.hmm.emission.all() and not guarded.hmm.transition.all()
    assert not discrete.sleep(awake, symbols, threshold=1000).decisions.removed.any()
    with pytest.raises(pcsim.InputError, match="protect: there is no 'A'"):
        discrete.sleep(awake, symbols, protect="A")
