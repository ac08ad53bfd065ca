import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from scipy.linalg import expm, solve_continuous_lyapunov

from pcsim._kernels import triangularise
from pcsim.discretisation.exponential import discretise


@given(st.integers(0, 9), st.integers(0, 9), st.integers(0, 4), st.floats(0, 1), st.integers(0, 999))
@example(310, 500, 5, 1.0, 0)  # large enough for LAPACK
def test_triangularising_keeps_the_covariance(leading, columns, carried, density, seed):
    random = np.random.default_rng(seed)
    shape = (leading + carried, columns)
    wide = random.standard_normal(shape) * (random.random(shape) <= density)
    tidy = triangularise(wide, leading)
    assert np.allclose(tidy @ tidy.T, wide @ wide.T, atol=1e-11)
    assert not np.triu(tidy[:leading], 1).any()
    assert (tidy.diagonal()[:leading] >= 0).all()


@pytest.mark.parametrize("duration", [1e-3, 1.0, 1e4])
def test_a_step_matches_the_closed_forms(duration):
    drift, diffusion = np.array([[-0.3, 50.0], [-0.02, -400.0]]), np.array([[0.0], [2.0]])
    step, noise, held, ramp = discretise(drift, diffusion, np.eye(2), duration)
    exact, inverse = expm(drift * duration), np.linalg.inv(drift)
    resting = solve_continuous_lyapunov(drift, -diffusion @ diffusion.T)
    assert np.allclose(step, exact, rtol=1e-9, atol=1e-13)
    assert np.allclose(noise @ noise.T, resting - exact @ resting @ exact.T, rtol=1e-8, atol=0)
    assert np.allclose(held, inverse @ (exact - np.eye(2)), rtol=1e-8, atol=1e-14)
    assert np.allclose(ramp, inverse @ (held / duration - np.eye(2)), rtol=1e-6, atol=1e-13)
