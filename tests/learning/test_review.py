"""Waking where evidence gathered at earlier weights misleads."""

import numpy as np
import pytest
from scipy.linalg import orthogonal_procrustes

import pcsim
from benchmarks.networks import make_network, network_model
from pcsim import lab
from tests.fit.test_mixture import EVEN, PRIORS, bowl, on_a_grid, world

DOSES = np.repeat(np.logspace(-1, 2, 10), 5)
SATURATING = pcsim.Model(
    equations="y = V * u / (K + u)",
    variables={"u": {"columns": ["u"]}, "y": {"columns": ["y"], "noise": 0.3}},
    parameters={"V": {"mean": 5, "sd": 10}, "K": {"mean": 1, "sd": 10}},
)


def responses(seed):
    return 10 * DOSES / (8 + DOSES) + 0.3 * np.random.default_rng(seed).standard_normal(50)


def moments(grid, log_density):
    weights = np.exp(log_density - log_density.max())
    mean = np.average(grid, weights=weights)
    return mean, np.average((grid - mean) ** 2, weights=weights) ** 0.5


@pytest.mark.parametrize(("seed", "night"), [(0, 0), (1, 0), (2, 25)])
def test_doses_in_order_give_the_grids_posterior(seed, night):
    y, awake = responses(seed), SATURATING
    V, K = np.meshgrid(np.linspace(9, 11, 81), np.linspace(5, 12, 81))
    misses = y - V[..., None] * DOSES / (K[..., None] + DOSES)
    mean, sd = moments(K, -(misses**2).sum(-1) / 0.18 - ((V - 5) ** 2 + (K - 1) ** 2) / 200)
    for rows in (slice(night), slice(night, None))[not night :]:
        awake = pcsim.wake(awake, {"u": DOSES[rows], "y": y[rows]})
    assert awake.mean["K"] == pytest.approx(mean, abs=sd) and awake.sd["K"] == pytest.approx(sd, rel=0.3)


def test_a_review_is_causal_and_does_not_undo_a_lesion():
    y = responses(0) + 3 * (np.arange(50) == 30)
    awake, other = (pcsim.wake(SATURATING, {"u": DOSES, "y": each}) for each in (y, np.append(y[:45], np.zeros(5))))
    assert awake.settings["reviews"][0] < 45
    np.testing.assert_array_equal(awake.history["K"][:45], other.history["K"][:45])
    deaf = pcsim.wake(SATURATING, {"u": DOSES, "y": y}, interventions=lab.silence("y.error"))
    assert not deaf.settings["reviews"] and deaf.mean["V"] == pytest.approx(5, abs=0.2)


@pytest.mark.parametrize("memory", [None, 200])
def test_a_noise_level_recovers_from_a_flat_stretch(memory):
    output = {"columns": ["y"], "noise": {"about": 1, "factor": 10}}
    model = pcsim.Model(equations="y = 0", dt=1, memory=memory, variables={"y": output})
    y = np.append(np.zeros(200), np.random.default_rng(0).normal(size=200))
    weights, logs = np.exp(-np.arange(400)[::-1] / (memory or np.inf)), np.linspace(-2, 1, 601)
    mean, sd = moments(logs, -weights.sum() * logs - weights @ y**2 / np.exp(2 * logs) / 2 - logs**2 / 10.6)
    awake = pcsim.wake(model, y)
    assert awake.vector[0] == pytest.approx(mean, abs=sd) and awake.entry_sd[0] == pytest.approx(sd, rel=0.2)


def test_it_warns_of_data_that_no_noise_level_suits():
    model = pcsim.Model(equations="y = 0", variables={"y": {"columns": ["y"], "noise": {"about": 1, "factor": 10}}})
    with pytest.warns(RuntimeWarning, match="intervals do not hold"):
        pcsim.wake(model, np.zeros(100))


@pytest.mark.parametrize("guess", [10, 16])
def test_an_onset_is_as_uncertain_as_the_closed_form_says(guess):
    model = pcsim.Model(
        equations="dx/dt = -0.5 * x + 2 * step(t - onset)\ny = x",
        dt=1,
        variables={"x": {"noise": 0, "start": 0, "start_sd": 0}, "y": {"columns": ["y"], "noise": 0.05}},
        parameters={"onset": {"mean": guess, "sd": 3}},
    )
    onsets = np.linspace(12, 12.8, 801)
    paths = 4 - 4 * np.exp(-0.5 * np.maximum(np.arange(30) - onsets[:, None], 0))
    y = paths[400] + 0.05 * np.random.default_rng(0).normal(size=30)
    mean, sd = moments(onsets, -((y - paths) ** 2).sum(1) / 0.005 - (onsets - guess) ** 2 / 18)
    awake = pcsim.wake(model, y)
    assert awake.mean["onset"] == pytest.approx(mean, abs=sd) and awake.sd["onset"] == pytest.approx(sd, rel=0.2)


def test_it_ends_at_the_mirror_image_that_the_prior_favours():
    model = pcsim.Model(
        equations="y = w^2",
        variables={"y": {"columns": ["y"], "noise": 1}},
        parameters={"w": {"mean": 2, "sd": 2, "init": -2}},
    )
    awake = pcsim.wake(model, np.full(20, 9.0))
    assert awake.history["w"][-2] < 0 and awake.mean["w"] == pytest.approx(3, abs=0.01)


def test_a_clipped_sensor_gives_the_grids_posterior():
    model = world("-a * x", "min(max(x, -0.5), 0.5)", 0.6, 0.03, a=0.2)
    awake = pcsim.wake(model.updated(PRIORS), pcsim.simulate(model, EVEN))
    mode, sd = on_a_grid(awake, bowl, lambda x: x.clip(-0.5, 0.5), 0.03)
    assert np.abs((awake.vector - mode) / sd).max() < 1 and awake.entry_sd == pytest.approx(sd, rel=0.35)


def test_a_network_that_runs_away_comes_back():
    y, _, truth = make_network(8, seed=6)
    awake = pcsim.wake(network_model(8), {"y": y[:600]}, record=False)
    assert awake.settings["reviews"] and (np.abs(awake.mean["A"] - truth) < 4 * awake.sd["A"]).all()


def factors(channels, causes, informed):
    """A model of hidden causes, its data, and the weights that probabilistic PCA finds."""
    random = np.random.default_rng(0)
    truth = 0.5 * random.normal(size=(channels, causes))
    y = random.normal(size=(500, causes)) @ truth.T + 0.4 * random.normal(size=(500, channels))
    model = pcsim.Model(
        equations="y = U @ r\nr = 0",
        variables={
            "y": {"columns": [f"y{k}" for k in range(channels)], "noise": 0.4},
            "r": {"size": causes, "noise": 1},
        },
        parameters={"U": {"sd": 0.5, "shape": truth.shape} | ({"init": truth} if informed else {})},
    )
    sizes, axes = np.linalg.eigh(y.T @ y / 500)
    return model, y, axes[:, -causes:] * np.sqrt(sizes[-causes:] - 0.16)


@pytest.mark.parametrize("informed", [True, False])
def test_local_traces_learn_hidden_causes_up_to_a_rotation(informed):
    model, y, best = factors(12, 3, informed)
    awake = pcsim.wake(model, {"y": y}, traces="local", record=False)
    assert min(awake.settings["reviews"], default=500) == 500
    for found in (awake.history["U"].values[-2], awake.mean["U"]):  # before any review, and after
        assert np.std(found - best @ orthogonal_procrustes(best, found)[0]) < 0.025


def test_local_traces_learn_the_weight_of_a_white_cause_on_a_state():
    variables = {"x": {"noise": 0.1}, "v": {"noise": 1}, "y": {"columns": ["y"], "noise": 0.2}}
    model = pcsim.Model(
        equations="dx/dt = b * v - x\nv = 0\ny = x", dt=1, variables=variables, parameters={"b": {"mean": 0.5, "sd": 2}}
    )
    awake = pcsim.wake(model, pcsim.simulate(model, 500, parameters={"b": 2}), traces="local")
    assert not awake.settings["reviews"] and awake.mean["b"] == pytest.approx(2, abs=4 * awake.sd["b"].item())
