"""The circuit's allowances for curved flows and outputs, against the reference's filter."""

import numpy as np
import pytest

import pcsim
from benchmarks.nonlinear_problems import problems
from pcsim.data.trials import as_trials
from pcsim.learning.replay import Replayer
from pcsim.model.unknowns import Unknowns
from tests.fit.scores import scorer

PROBLEMS = problems()


@pytest.mark.parametrize(
    ("engine", "iterated", "samples"), [("native", True, 30), ("native", False, 30), ("brian2", False, 4)]
)
def test_the_error_units_carry_the_second_order_filters_innovations(engine, iterated, samples):
    problem = PROBLEMS["pendulum"]
    time = 0.1 * np.delete(np.arange(samples + 3), [2, 3, 4])  # one interval takes two sweeps
    y = pcsim.simulate(problem.world, time)["position"].values.copy()
    y[1, 0] = np.nan
    unknowns = Unknowns(problem.learner)
    trials = as_trials(problem.learner, {"t": time, "position": y})

    def errors(replay, bent):
        manner = {"substeps": 8, "iterated": iterated, "bent": bent}
        return scorer(unknowns, trials, replay=replay, resume=manner)(unknowns.mean).errors[0]

    replayed = errors(Replayer(unknowns, engine), True)
    assert np.nanmax(np.abs(replayed - errors(None, True))) < 2e-3
    assert np.nanmax(np.abs(replayed - errors(None, False))) > 2e-2


@pytest.mark.parametrize("name", ["lorenz", "neuron", "rectified_output"])
def test_sleep_ends_where_the_reference_does(name, unreviewed):
    problem = PROBLEMS[name]._replace(times=PROBLEMS[name].times[:200])
    data = problem.record(1)
    slept, fitted = pcsim.sleep(pcsim.wake(problem.learner, data)), pcsim.fit(problem.learner, data)
    assert np.abs((slept.vector - fitted.vector) / fitted.entry_sd).max() < 0.5
    assert np.abs(problem.z_scores(slept)).max() < 3.3


def test_waking_learns_through_a_rectified_output_that_starts_flat(unreviewed):
    problem = PROBLEMS["rectified_output"]
    awake = pcsim.wake(problem.learner, problem.record(1))
    assert awake.sd["a"] < 0.25 and np.abs(problem.z_scores(awake)).max() < 3.3


def test_the_circuit_learns_the_time_of_a_jump():
    variables = {"x": {"noise": 0.05, "start": 0, "start_sd": 0.1}, "y": {"columns": ["y"], "noise": 0.1}}
    world = pcsim.Model(
        equations="dx/dt = step(t - onset) - x\ny = x", dt=0.25, variables=variables, parameters={"onset": 10.3}
    )
    slept = pcsim.sleep(pcsim.wake(world.updated({"onset": {"mean": 9, "sd": 2}}), pcsim.simulate(world, 60)))
    assert slept.mean["onset"] == pytest.approx(10.3, abs=0.3) and slept.sd["onset"] < 0.2
