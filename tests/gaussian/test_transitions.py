"""The ways of crossing an interval agree with each other, and with SciPy."""

import numpy as np
import pytest
from scipy.linalg import expm

import pcsim
from pcsim.discretisation.bundles import integrate_bundle
from pcsim.discretisation.exponential import exponential
from pcsim.discretisation.grids import even_edges
from pcsim.discretisation.integration import integrate
from pcsim.discretisation.latents import Latents
from pcsim.discretisation.routes import Interval
from pcsim.discretisation.transition import fixed_transition
from pcsim.discretisation.varying import VaryingSystem
from pcsim.gaussian.extended import carry

MODEL = pcsim.Model(
    equations="dx/dt = [x[1] + v, max(sin(t), -2) - x[0] - x[0]^3 / 9 - x[1] / 4]\nv = 0\ny = x[0]",
    dt=1,
    variables={
        "x": {"size": 2, "noise": 0.3, "smoothness": 1, "kernel": "matern32", "start_sd": 1},
        "v": {"noise": 0.2},
        "y": {"columns": ["y"], "noise": 1},
    },
)


@pytest.mark.parametrize("length", [1.0, 20.0], ids=["one piece", "a gap in pieces"])
def test_fixed_steps_and_error_control_give_one_transition(length):
    """Each draws the noise on a grid of its own, which is what limits their agreement."""
    system = VaryingSystem(Latents(MODEL, 1.0, 2))
    size, ends = system.latents.size, (np.zeros(1), np.array([length]))
    latent, none, matrix = np.linspace(-0.5, 1, size), np.zeros((size, 0)), np.eye(size)
    move = system.move(latent, Interval(0.0, length, *ends))
    way = fixed_transition(system, length, 32)
    mean, root, _ = carry(way, False, np.zeros(0), *ends, latent, np.zeros((size, size)), none, matrix)
    assert mean == pytest.approx(move.mean, abs=1e-4)
    assert matrix == pytest.approx(move.matrix, abs=1e-3)
    assert root @ root.T == pytest.approx(move.noise @ move.noise.T, abs=1e-3)


@pytest.mark.parametrize("paths", [3, 8, 13])
def test_a_bundle_follows_each_path_as_it_would_alone(paths):
    random, tape, none = np.random.default_rng(paths), MODEL.dynamics.flow.tape, np.zeros(0)
    states, noises = random.standard_normal((2, paths)), random.standard_normal((9, 4, paths))
    edges, drives = even_edges(4), np.linspace(0, 1, 9)[:, None].copy()
    ends = integrate_bundle(tape, states, noises.reshape(-1, paths), drives, none, edges, 1.0)
    for k in range(paths):
        alone = integrate(tape, 2, states[:, k].copy(), np.hstack([noises[..., k], drives]), none, edges, 1.0)[0]
        assert ends[:, k] == pytest.approx(alone, abs=1e-12)


def test_the_exponential_is_scipys():
    matrices = np.random.default_rng(0).standard_normal((3, 5, 5)) * np.array([1e-3, 0.3, 2])[:, None, None]
    assert exponential(matrices) == pytest.approx(expm(matrices), rel=1e-12, abs=1e-13)
    radius = np.abs(np.linalg.eigvals(matrices[2])).max()
    assert exponential(matrices[2], radius) == pytest.approx(expm(matrices[2]), rel=1e-5)
