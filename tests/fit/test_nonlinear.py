"""Nonlinear learning, against Gaussian moments, least squares and the truth behind simulated records."""

import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.integrate import quad, solve_ivp
from scipy.optimize import least_squares, minimize_scalar
from scipy.stats import norm

import pcsim
from benchmarks.nonlinear_problems import problems
from pcsim.data.trials import as_trials
from pcsim.discretisation.latents import Clock, Latents
from pcsim.discretisation.transition import fixed_transition
from pcsim.discretisation.varying import VaryingSystem
from pcsim.estimation.anchors import Anchor
from pcsim.gaussian.extended import FilterOptions, carry, extended_innovations
from pcsim.model.unknowns import Unknowns
from tests.fit.scores import scorer

PROBLEMS = problems()


def seen(equations, states, noise=0.3, outputs=1, even=True, **parameters):
    variables = {"x": states, "y": {"columns": list(range(outputs)), "noise": noise}}
    clock = {"dt": 0.5} if even else {"time": "t"}
    return pcsim.Model(equations=equations, **clock, variables=variables, parameters=parameters)


def moved(model, mean, root):
    """The mean and covariance one interval on."""
    way = fixed_transition(VaryingSystem(Latents(model, model.dt, 2)), 1.0, 16)
    none = np.zeros((len(mean), 0))
    mean, root, _ = carry(way, True, np.zeros(0), np.zeros(1), np.zeros(1), mean, root, none, none)
    return mean, root @ root.T


@given(st.floats(-2, 2), st.floats(0.05, 1), st.floats(0.1, 1))
def test_the_mean_of_a_square_includes_the_variance_and_the_noise_on_the_way(centre, sd, noise):
    states = {"size": 2, "noise": [noise, 0], "start": 0, "start_sd": 100}
    mean, _ = moved(seen("dx/dt = [0, x[0]^2]\ny = x[1]", states), np.array([centre, 0]), np.diag([sd, 1.0]))
    assert mean[1] == pytest.approx(0.5 * (centre**2 + sd**2) + noise**2 * 0.5**2 / 2, rel=0.01)


def test_a_linear_flow_has_no_second_order():
    model = seen("dx/dt = -x\ny = x", {"noise": 0.7, "start": 0, "start_sd": 1})
    mean, covariance = moved(model, np.array([2.0]), np.array([[0.5]]))
    assert mean == pytest.approx(2 * np.exp(-0.5))
    assert covariance.item() == pytest.approx(0.25 / np.e + 0.49 * (1 - 1 / np.e) / 2)


@given(st.floats(0.01, 0.9), st.floats(-3, 3), st.floats(-3, 3))
def test_an_anchor_changes_nothing_in_a_linear_model(share, first, second):
    model = seen("dx/dt = [x[1], -x[0]]\ny = x", {"size": 2, "noise": 0.1, "start": 1, "start_sd": [2, 5]}, outputs=2)
    y = np.random.default_rng(0).normal(size=(12, 2))
    y[0, 1] = y[3] = np.nan
    (trial,) = as_trials(model, {"y": y})
    parts, anchor = (Latents(model, 0.5, 2), trial, Clock(trial.time)), Anchor(share, np.array([first, second]))
    plain = extended_innovations(*parts, "diffuse", FilterOptions(8))
    released, _ = anchor.released(anchor.narrow(*parts, FilterOptions(8)))
    for name in ("errors", "whiten", "surprise"):
        assert getattr(released, name) == pytest.approx(getattr(plain, name), abs=1e-8)


def test_noiseless_states_with_a_vague_start_give_least_squares():
    states = {"size": 2, "noise": 0, "start": [0, 0], "start_sd": 5}
    model = seen("dx/dt = [x[1], m * (1 - x[0]^2) * x[1] - x[0]]\ny = x[0]", states, 0.1, m={"mean": 0.8, "sd": 1})
    time = 0.5 * np.arange(40)

    def path(m, *start):
        flow = lambda _, x: [x[1], m * (1 - x[0] ** 2) * x[1] - x[0]]  # noqa: E731
        return solve_ivp(flow, time[[0, -1]], start, t_eval=time, rtol=1e-9, atol=1e-9).y[0]

    y = path(1.2, 0.5, -1) + 0.1 * np.random.default_rng(0).normal(size=40)
    best = least_squares(lambda p: np.append((path(*p) - y) / 0.1, (p - [0.8, 0, 0]) / [1, 5, 5]), [1.2, 0.5, -1])
    precision, fitted = best.jac.T @ best.jac, pcsim.fit(model, {"y": y})
    sd = np.linalg.inv(precision)[0, 0] ** 0.5
    evidence = -best.cost - 40 * np.log(0.1 * np.sqrt(2 * np.pi)) - np.log(25) - np.linalg.slogdet(precision)[1] / 2
    assert fitted.mean["m"] == pytest.approx(best.x[0], abs=0.1 * sd)
    assert fitted.sd["m"] == pytest.approx(sd, rel=0.1)
    assert fitted.log_evidence == pytest.approx(evidence, abs=0.3)


def surprise_of_one(equation, y, noise, iterated):
    variables = {"v": {"noise": 1}, "y": {"columns": ["y"], "noise": noise}}
    model = pcsim.Model(equations=f"v = 0.2\ny = {equation}", variables=variables)
    likelihood = scorer(Unknowns(model), as_trials(model, {"y": [y]}), resume={"iterated": iterated})
    return -likelihood(np.empty(0)).log_likelihood


@given(st.floats(-1.6, 1.6))
def test_the_mode_is_found_even_beyond_an_outputs_reach(y):
    def energy(v):
        return 0.5 * ((v - 0.2) ** 2 + (y - np.tanh(2 * v)) ** 2 / 0.01)

    mode = minimize_scalar(energy, bounds=(-4, 4), options={"xatol": 1e-10})
    slope = 2 / np.cosh(2 * mode.x) ** 2
    expected = mode.fun + 0.5 * np.log(2 * np.pi * (0.01 + slope**2))
    assert surprise_of_one("tanh(2 * v)", y, 0.1, True) == pytest.approx(expected, abs=1e-5)


def test_a_rectified_output_is_predicted_by_its_moments_over_the_prior():
    first, second = (quad(lambda v, k=k: v**k * norm.pdf(v, 0.2), 0, 12)[0] for k in (1, 2))
    expected = -norm.logpdf(1.0, first, np.sqrt(second - first**2 + 0.01))
    assert surprise_of_one("max(v, 0)", 1.0, 0.1, False) == pytest.approx(expected, abs=0.02)


@pytest.mark.parametrize("name", ["lorenz", "lorenz_tight", "well_coarse", "rates", "saturating_cause", "factor"])
def test_intervals_reach_the_truth_where_a_first_order_filter_is_far_off(name):
    problem = PROBLEMS[name]
    scores = [problem.z_scores(pcsim.fit(problem.learner, problem.record(seed))) for seed in range(2)]
    assert np.abs(scores).max() < 3.3  # one in a thousand


def test_the_mixtures_scores_find_a_filters_bias_and_repeat():
    problem = PROBLEMS["oscillator"]
    first, second = (pcsim.fit(problem.learner, problem.record(0)) for _ in range(2))
    assert first.settings["debiased"] and np.array_equal(first.vector, second.vector)


def test_a_learnt_onset_is_found_although_its_slope_is_zero():
    model = seen("dx/dt = step(t - onset) - x\ny = x", {"noise": 0.05, "start": 0, "start_sd": 0.1}, 0.05, onset=10.3)
    fitted = pcsim.fit(model.updated({"onset": {"mean": 9, "sd": 2}}), pcsim.simulate(model, 50))
    assert fitted.mean["onset"] == pytest.approx(10.3, abs=0.2) and fitted.sd["onset"] < 0.2


def test_folding_the_weights_in_keeps_a_functions_values():
    weights = {"mean": [[0.5, -1], [0, 2]], "sd": 1}
    states = {"size": 2, "noise": 1, "start": 0, "start_sd": 1}
    model = seen("dx/dt = W @ tanh(x) - exp(k) * x\ny = x[0]", states, W=weights, k={"mean": 0.3, "sd": 1})
    flow, points = model.dynamics.flow, np.random.default_rng(0).normal(size=(5, 10))
    points[:, -5:] = model.weights
    points = np.hstack([np.ones((5, len(flow.arguments) - 10)), points])
    folded = flow.fixed(model.weights)
    assert folded(points) == pytest.approx(flow(points)) and len(folded.tape.codes) == 2


def test_a_vague_start_changes_little():
    priors = {"a": {"mean": 0.7, "sd": 0.5}, "b": {"mean": 0.7, "sd": 0.5}}
    world = seen("dx/dt = -a * x\ny = exp(b * x)", {"noise": 1, "start": 0, "start_sd": 0.5}, 0.1, **priors)
    trials = [pcsim.simulate(world, 40, seed) for seed in range(4)]
    usual, vague = (pcsim.fit(world.updated({"x.start_sd": sd}), trials) for sd in (2, 100))
    assert np.abs((vague.vector - usual.vector) / usual.entry_sd).max() < 0.5
    assert vague.entry_sd == pytest.approx(usual.entry_sd, rel=0.2)


@pytest.mark.parametrize("sd", [1, 1e4])
def test_weights_that_only_count_as_a_sum_keep_their_prior_across_it(sd):
    priors = {name: {"mean": 0.3, "sd": sd} for name in "ab"}
    model = seen("dx/dt = -(a + b) * x - x^3\ny = x", {"noise": 1, "start": 0, "start_sd": 1}, **priors)
    fitted = pcsim.fit(model, pcsim.simulate(model, 200))
    assert fitted.entry_sd == pytest.approx(sd / np.sqrt(2), rel=0.05)


def test_a_burst_of_close_samples_is_learnt_from_by_the_reference_and_the_circuit():
    model = seen(
        "dx/dt = -a * x - x^3\ny = x", {"noise": 1, "start": 0, "start_sd": 1}, even=False, a={"mean": 0.5, "sd": 0.5}
    )
    data = pcsim.simulate(model, np.append(1e-4 * np.arange(90), 0.3 * np.arange(1, 160)))
    fitted, awake = pcsim.fit(model, data), pcsim.wake(model, data)
    assert awake.mean["a"] == pytest.approx(fitted.mean["a"], abs=fitted.sd["a"].item())


def test_clipped_samples_do_not_drive_the_noise_to_nothing():
    world = seen("dx/dt = a * (0.5 - x)\ny = x", {"noise": 0.7, "start": 0, "start_sd": 1}, 0.1, a=0.5)
    y = np.maximum(pcsim.simulate(world, 120)["y"].values, 0)
    learnt = {"a": {"mean": 1, "sd": 0.5}, "y.noise": {"about": 0.1, "factor": 10}}
    fitted = pcsim.fit(world.updated({"equations": "dx/dt = a * (0.5 - x)\ny = max(x, 0)", **learnt}), {"y": y})
    assert fitted.noise["y"] > 1e-4 and fitted.mean["a"] == pytest.approx(0.5, abs=3 * fitted.sd["a"].item())


def test_a_start_at_which_the_flow_blows_up_is_refused_in_little_memory():
    still = {"noise": 0, "start": 0, "start_sd": 0}
    model = pcsim.Model(
        equations="ds/dt = a - 0.64 * s - 0.32 * (exp(f) - 1)\ndf/dt = s / exp(f)\ny = f",
        dt=2,
        variables={"s": still, "f": still, "y": {"columns": ["y"], "noise": 0.2}},
        parameters={"a": {"mean": 0.1, "sd": 1}},
    )
    data = pcsim.simulate(model, 20)
    assert pcsim.fit(model, data).settings["starts"] == 1
    tracemalloc.start()
    with pytest.raises(pcsim.NumericalError, match="cannot start"):
        pcsim.fit(model, data, init={"a": -1}, starts=1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 50e6
