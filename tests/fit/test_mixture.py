"""Learning where no single Gaussian follows the belief, against posteriors that are worked out on a grid."""

import numpy as np
import pytest
from scipy.linalg import expm
from scipy.optimize import minimize
from scipy.stats import norm

import pcsim
from benchmarks.nonlinear_problems import problems

STATES = np.linspace(-3.5, 3.5, 141)


def world(flow, output, noise, sensor, **parameters):
    variables = {"x": {"noise": noise, "start": 0, "start_sd": 1}, "y": {"columns": ["y"], "noise": sensor}}
    return pcsim.Model(equations=f"dx/dt = {flow}\ny = {output}", time="t", variables=variables, parameters=parameters)


def on_a_grid(learnt, potential, output, sensor):
    """The mode and s.d.s of (a, log x.noise), where the flow is down the `potential(x, a)`."""
    (trial,), unknowns = learnt.trials, learnt.unknowns
    seen, gaps = norm.pdf(trial.observed, output(STATES), sensor), np.diff(trial.time, append=trial.time[-1]).round(9)

    def cost(vector):
        diffusion = np.exp(2 * vector[1]) / 2
        rise, hop = np.diff(potential(STATES, vector[0])) / diffusion, diffusion / (STATES[1] - STATES[0]) ** 2
        rates = hop * (np.diag(np.exp(-rise.clip(-9, 9) / 2), -1) + np.diag(np.exp(rise.clip(-9, 9) / 2), 1))
        moves = {gap: expm(gap * (rates - np.diag(rates.sum(0)))) for gap in set(gaps)}
        belief, total = norm.pdf(STATES) / norm.pdf(STATES).sum(), -unknowns.log_prior(vector, np.ones(2, bool))
        for chances, gap in zip(seen, gaps):
            evidence = chances @ belief
            belief, total = moves[gap] @ (chances * belief / evidence), total - np.log(evidence)
        return total

    mode, steps = minimize(cost, learnt.vector, tol=0.05).x, 0.01 * np.eye(2)
    bends = [[sum(i * j * cost(mode + i * a + j * b) for i in (1, -1) for j in (1, -1)) for a in steps] for b in steps]
    return mode, np.linalg.inv(np.array(bends) / 4e-4).diagonal() ** 0.5


def bowl(x, a):
    return a * x**2 / 2


def wells(x, a):
    return x**4 / 4 - a * x**2 / 2


EVEN, BURSTS = 0.5 * np.arange(60), (20 * np.arange(5)[:, None] + 0.3 * np.arange(6)).ravel()
PRIORS = {"a": {"mean": 0.8, "sd": 0.5}, "x.noise": {"about": 0.5, "factor": 3}}


@pytest.mark.parametrize(
    ("flow", "potential", "equation", "output", "times"),
    [
        ("-a * x", bowl, "min(max(x, -0.5), 0.5)", lambda x: x.clip(-0.5, 0.5), EVEN),
        ("-a * x", bowl, "x^2", np.square, EVEN),
        ("a * x - x^3", wells, "x", np.positive, BURSTS),
        ("a * x - x^3", wells, "x", np.positive, 0.4 * np.arange(200)),
    ],
)
def test_the_posterior_is_the_grids(flow, potential, equation, output, times):
    model = world(flow, equation, 0.6, 0.15, a=0.6)
    fitted = pcsim.fit(model.updated(PRIORS), pcsim.simulate(model, times))
    mode, sd = on_a_grid(fitted, potential, output, 0.15)
    assert np.abs((fitted.vector - mode) / sd).max() < 0.5 and fitted.entry_sd == pytest.approx(sd, rel=0.25)


def test_sleep_learns_an_output_that_hides_a_sign_and_prunes_by_the_mixture():
    model = world("b - a * x", "x^2", 0.6, 0.15, a=0.6, b=0)
    data = pcsim.simulate(model, EVEN[:30])
    learner = model.updated(PRIORS | {"equations": "dx/dt = -a * x\ny = x^2 + b * t", "b": {"sd": 1, "prune": True}})
    slept = pcsim.sleep(pcsim.wake(learner, data))
    assert slept.settings["score"] == "differences" and not slept.kept["b"]
    assert np.isfinite(pcsim.audit(slept, pcsim.simulate(model, EVEN[:10], 1)).held_out).all()
    fitted = pcsim.fit(model.updated(PRIORS), data)
    assert np.abs((slept.vector[[0, 2]] - fitted.vector) / fitted.entry_sd).max() < 0.5


def test_a_relaxation_oscillator_seen_coarsely_leaves_its_weight_in_doubt():
    problem = problems()["van_der_pol"]
    fitted = pcsim.fit(problem.learner, problem.record(1000), starts=1)  # a single Gaussian finds an s.d. of 0.001
    assert abs(problem.z_scores(fitted)) < 2.5 and 0.25 < fitted.sd["m"] < 0.7


def test_a_stalled_climb_that_finds_nothing_better_leaves_the_first_answer():
    problem = problems()["neuron"]
    assert np.abs(problem.z_scores(pcsim.fit(problem.learner, problem.record(1000)))).max() < 3.3
