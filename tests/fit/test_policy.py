"""A likelihood depends on its arguments alone, and a result says how it was reached."""

from dataclasses import replace

import numpy as np
import pytest

import pcsim
from benchmarks import networks
from benchmarks.nonlinear_problems import problems
from pcsim import policy
from pcsim.data.trials import as_trials
from pcsim.estimation.likelihood import TrialsLikelihood
from pcsim.estimation.objective import Objective
from pcsim.estimation.scoring import converge
from pcsim.model.unknowns import Unknowns


def likelihood_of(model, data):
    return TrialsLikelihood.of(Unknowns(model), as_trials(model, data))


@pytest.mark.parametrize("name", ["growth", "friction"])
def test_a_climb_leaves_the_likelihood_as_it_was(name):
    problem = problems()[name]
    likelihood = likelihood_of(problem.learner, problem.record(0).isel(time=slice(100)))
    vector = likelihood.unknowns.init()
    objective, entries = Objective.near(likelihood, vector), np.arange(len(vector))
    before = likelihood(vector, objective.options)
    slope = before.gradient(entries)
    assert converge(objective, vector).objective.options != objective.options
    after = likelihood(vector, objective.options)
    assert after.log_likelihood == before.log_likelihood and np.array_equal(after.gradient(entries), slope)


@pytest.mark.parametrize(("nodes", "gradient"), [(4, "traces"), (8, "adjoint")])
def test_larger_networks_take_the_adjoint_pass(nodes, gradient):
    likelihood = likelihood_of(networks.network_model(nodes), {"y": np.zeros((2048, nodes))})
    assert policy.first_options(likelihood, likelihood.unknowns.mean).gradient == gradient


def test_first_order_traces_are_taken_only_in_large_problems_where_they_will_do(monkeypatch):
    problem = problems()["growth"]
    likelihood = likelihood_of(problem.learner, problem.record(0))
    optimum = converge(Objective.near(likelihood, likelihood.unknowns.init()), likelihood.unknowns.init())
    options, entries = optimum.objective.options, np.arange(4)
    assert options.second_order and options.first_order_traces is False
    monkeypatch.setattr(policy, "_FEW_ENTRIES", 0)
    monkeypatch.setattr(policy, "_TRACES", 0)
    cheaper = policy.with_traces(likelihood, replace(options, first_order_traces=None), optimum.vector)
    score = likelihood(optimum.vector, cheaper)
    assert cheaper.first_order_traces and score.log_likelihood == optimum.score.log_likelihood
    change = (score.gradient(entries) - optimum.gradient(entries)) / np.sqrt(optimum.precisions[0].diagonal())
    assert 0 < np.abs(change).max() < 1  # posterior s.d.


def test_a_result_reports_its_choices(decay):
    chosen = {"score": "traces", "start": "stationary", "curvature": "observed", "starts": 1, "exact noise": False}
    assert pcsim.fit(decay[0], {"y": decay[1]}).settings.items() >= chosen.items()
    assert pcsim.fit(decay[0].updated({"x.smoothness": 0.5}), {"y": decay[1]}).settings["exact noise"]
