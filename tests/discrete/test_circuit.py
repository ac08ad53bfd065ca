from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from numpy.testing import assert_allclose

import pcsim
from pcsim import discrete
from pcsim.discrete import circuit, exact
from tests.discrete import enumeration
from tests.discrete.enumeration import cases

SETTLED = 1e-5  # a jump of 600 nats, the largest there is, shrinks below this within a symbol
RING = discrete.HMM([1, 0, 0], [[0.6, 0.4, 0], [0, 0.6, 0.4], [0.4, 0, 0.6]], [[0.9, 0.1], [0.5, 0.5], [0, 1]])


@given(cases())
def test_the_circuit_settles_on_the_filtering_posterior(case):
    hmm, symbols, _ = case
    run = discrete.run_circuit(hmm, symbols)
    assert_allclose(run.marginals, enumeration.filtered(hmm, symbols), atol=SETTLED)
    assert_allclose(run.log_evidence, np.log(enumeration.joint(hmm.parts, symbols)[1].sum()), atol=SETTLED)


def test_brian2_runs_the_same_circuit():
    sequences = [[0, 1, 1, -1, 0], [1, 0]]
    native, brian = (discrete.run_circuit(RING, sequences, engine=name, traces=True) for name in circuit.ENGINES)
    assert discrete.total_variation(brian.marginals, RING.filter(sequences)).max() < SETTLED
    assert_allclose(np.concatenate(brian.errors), np.concatenate(native.errors), atol=1e-9)


def test_errors_follow_the_critically_damped_response():
    hmm = discrete.HMM([0.5, 0.5], np.eye(2), [[0.9, 0.1], [0.5, 0.5]])
    run = discrete.run_circuit(hmm, discrete.Soft([[0.5, 0.5]]), traces=True)
    response = 400 * run.seconds * np.exp(-200 * run.seconds)
    # The integrator's steps are 0.75 of a time constant long, and it is of fourth order.
    assert_allclose(run.errors[0], np.outer(response, np.log([0.3, 0.5])), atol=0.01)
    assert_allclose(run.marginals, [[0.375, 0.625]], atol=SETTLED)


def test_the_answer_comes_from_the_synapses(monkeypatch):
    hmm = discrete.HMM.random(3, 2)
    intact = circuit.build_circuit(hmm)
    emission = intact.projections["emission"]
    lesion = {"emission": replace(emission, weights=0 * emission.weights)}
    blind = hmm.filter([-1] * 3)
    monkeypatch.setattr(circuit, "build_circuit", lambda _: replace(intact, projections=intact.projections | lesion))
    monkeypatch.delattr(exact, "ForwardPass")
    assert_allclose(discrete.run_circuit(hmm, [0, 1, 1]).marginals, blind, atol=SETTLED)


def test_the_circuit_refuses_what_it_cannot_hold():
    with pytest.raises(pcsim.DataError, match="step 1: the observation is impossible"):
        discrete.run_circuit(discrete.HMM([0.5, 0.5], np.eye(2), np.eye(2)), [0, 1])
    frozen = discrete.HMM([0.5, 0.5], np.eye(2), [[0.9, 0.1], [0.1, 0.9]])
    there_and_back = [0] * 100 + [1] * 100
    assert_allclose(discrete.run_circuit(frozen, there_and_back).marginals[-1], 0.5, atol=SETTLED)
    with pytest.raises(pcsim.DataError, match="cannot tell from zero"):
        discrete.run_circuit(frozen, np.repeat(there_and_back, 2))
    with pytest.raises(pcsim.InputError, match="engine: there is no 'nest'"):
        discrete.run_circuit(frozen, [0], engine="nest")
