import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from numpy.testing import assert_allclose
from scipy import integrate, special, stats

import pcsim
from pcsim import discrete
from tests.discrete import enumeration
from tests.discrete.enumeration import EXACT, cases


def path_counts(hmm, symbols):
    """For each part, how often each path uses each entry."""
    states = np.eye(len(hmm.states))[enumeration.all_paths(len(hmm.states), len(symbols))]
    emitted = symbols[:, None] == np.arange(len(hmm.symbols))
    return states[:, 0], states[:, :-1].mT @ states[:, 1:], states.mT @ emitted


@given(cases(zeros=[0.0]))
def test_a_map_step_matches_enumeration(case):
    hmm, symbols, _ = case
    _, joint = enumeration.joint(hmm.parts, symbols)
    stepped = discrete.fit(hmm, symbols, concentration=1.5, iterations=1).hmm
    for part, uses in zip(stepped.parts, path_counts(hmm, symbols)):
        counts = np.tensordot(joint / joint.sum(), uses, 1) + 0.5
        assert_allclose(part, counts / counts.sum(axis=-1, keepdims=True), **EXACT)


@given(cases())
def test_em_never_falls(case):
    hmm, _, generator = case
    symbols = hmm.sample(40, generator).symbols
    estimate = discrete.fit(hmm, symbols, iterations=20)
    assert np.diff(estimate.history).min() > -1e-10
    assert_allclose(estimate.log_likelihood, estimate.hmm.log_evidence(symbols), **EXACT)


@given(cases())
def test_the_evidence_gradient_matches_enumeration(case):
    hmm, symbols, _ = case
    expected = enumeration.logit_gradient(lambda parts: np.log(enumeration.joint(parts, symbols)[1].sum()), hmm.parts)
    assert_allclose(discrete.evidence_gradient(hmm, symbols), expected, **EXACT)


@given(cases(zeros=[0.0]))
def test_the_gradient_passes_through_a_stationary_start(case):
    hmm, symbols, _ = case

    def evidence(parts):
        ones = np.ones(len(parts.initial))
        start = np.linalg.solve((np.diag(ones) - parts.transition + 1).T, ones)
        return np.log(enumeration.joint(parts._replace(initial=start), symbols)[1].sum())

    tied = discrete.HMM("stationary", hmm.transition, hmm.emission)
    assert_allclose(discrete.evidence_gradient(tied, symbols), enumeration.logit_gradient(evidence, hmm.parts), **EXACT)


def test_the_geyser_reaches_its_known_maximum(shared):
    long = pd.read_csv(shared / "data/old_faithful/geyser.csv").duration >= 3
    start = discrete.HMM("stationary", [[0.3, 0.7], [0.6, 0.4]], [[0.7, 0.3], [0.2, 0.8]])
    estimate = discrete.fit(start, long)
    assert_allclose(estimate.log_likelihood, -127.311, atol=5e-4)
    assert_allclose(estimate.hmm.transition, [[0, 1], [0.8272, 0.1728]], atol=2e-4)
    assert_allclose(estimate.hmm.emission[:, 1], [0.2246, 1], atol=2e-4)


def test_an_unvisited_state_keeps_its_rows_and_its_prior():
    hmm = discrete.HMM(np.full(5, 0.2), np.full((5, 5), 0.2), np.eye(5))
    symbols = [0, 1, 1, 0, 0, 0, 1] * 5
    assert_allclose(discrete.fit(hmm, symbols).hmm.transition[2:], 0.2)
    assert_allclose(discrete.fit_dirichlet(hmm, symbols, concentration=0.5).posterior.transition[2:], 0.5)


@given(cases(zeros=[0.0]))
def test_the_dirichlet_elbo_matches_enumeration_and_bounds_the_evidence(case):
    hmm, symbols, _ = case
    estimate = discrete.fit_dirichlet(hmm, symbols, concentration=0.7, iterations=5)

    def log_beta(counts):
        return special.gammaln(counts).sum(axis=-1) - special.gammaln(counts.sum(axis=-1))

    energies, evidences, divergence = 0, 0, 0
    for prior, posterior, uses in zip(estimate.prior, estimate.posterior, path_counts(hmm, symbols)):
        logs = special.digamma(posterior) - special.digamma(posterior.sum(axis=-1, keepdims=True))
        energies += (uses * logs).reshape(len(uses), -1).sum(axis=1)
        evidences += (log_beta(prior + uses) - log_beta(prior)).reshape(len(uses), -1).sum(axis=1)
        entropy = sum(stats.dirichlet.entropy(row) for row in np.atleast_2d(posterior))
        divergence += log_beta(prior).sum() - ((prior - 1) * logs).sum() - entropy
    assert_allclose(estimate.elbo, special.logsumexp(energies) - divergence, **EXACT)
    assert estimate.elbo <= special.logsumexp(evidences) + 1e-10


def test_an_overwhelming_prior_gives_the_evidence_of_its_mean():
    hmm = discrete.HMM.random(3, 4)
    prior = {name: 1e14 * part for name, part in hmm.parts._asdict().items()}
    elbo = discrete.fit_dirichlet(hmm, [0, 1, 3], concentration=prior).elbo
    assert_allclose(elbo, hmm.log_evidence([0, 1, 3]), atol=1e-9)


def test_the_gaussian_belief_matches_a_binomial():
    estimate = discrete.fit_gaussian(discrete.HMM([1], [[1]], [[0.5, 0.5]]), [0] * 60 + [1] * 140, sd=2)
    (mode,), chance = estimate.posterior.mean, estimate.hmm.emission[0, 1]
    assert estimate.names == ["emission[0, 1]"]
    assert_allclose(140 - 200 * chance, mode / 8, atol=1e-5)
    assert_allclose(estimate.posterior.cov, [[1 / (200 * chance * (1 - chance) + 1 / 8)]], rtol=1e-6)
    grid = np.linspace(-1, 3, 2001)
    density = special.expit(grid) ** 140 * special.expit(-grid) ** 60 * stats.norm.pdf(grid, 0, 8**0.5)
    # Laplace's error is of the order of one over the count.
    assert_allclose(estimate.log_evidence, np.log(integrate.trapezoid(density, grid)), atol=1 / 200)


def test_the_gaussian_belief_does_not_depend_on_which_logit_is_held():
    hmm = discrete.HMM("stationary", [[0.9, 0.1], [0.2, 0.8]], [[0.7, 0.2, 0.1], [0.1, 0.3, 0.6]])
    symbols = hmm.sample(500).symbols
    mirrored = discrete.HMM("stationary", hmm.transition, hmm.emission[:, ::-1])
    evidences = [discrete.fit_gaussian(*case).log_evidence for case in ((hmm, symbols), (mirrored, 2 - symbols))]
    assert_allclose(*evidences, atol=1e-4)


def test_a_saddle_is_no_gaussian_belief():
    symbols = [0] * 50 + [1] * 50
    with pytest.raises(pcsim.NumericalError, match="start\\s+alike"):
        discrete.fit_gaussian(discrete.HMM([0.5, 0.5], np.full((2, 2), 0.5), np.full((2, 2), 0.5)), symbols)


@pytest.mark.parametrize(
    ("concentration", "message"),
    [(0.5, "no mode"), (0, r"initial\[0\] is 0"), ({"A": 1}, "unknown key"), ({"emission": [1, 2, 3]}, "shaped")],
)
def test_a_bad_prior_is_refused(concentration, message):
    with pytest.raises(pcsim.InputError, match=message):
        discrete.fit(discrete.HMM.random(2, 2), [0], concentration=concentration)
