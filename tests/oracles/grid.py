"""The exact posterior of one state with white noise, by quadrature on a grid."""

import numpy as np
from scipy.linalg import expm
from scipy.stats import norm

import pcsim


def mild_model():
    """A model whose flow and output both bend a little over the posterior's width."""
    return pcsim.Model(
        equations="dx/dt = -0.3 * x + 0.3 * sin(2 * x + 1)\ny = x + 0.3 * tanh(x)",
        dt=1,
        variables={"x": {"noise": 0.15, "start": 0.5, "start_sd": 0.3}, "y": {"columns": ["y"], "noise": 0.15}},
    )


def mild_posterior(y, smooth):
    """Its means, s.d.s and log evidence, from the Fokker-Planck equation in central differences."""
    x, step = np.linspace(-1.5, 2.5, 401, retstep=True)
    flow, diffusion = (-0.3 * x + 0.3 * np.sin(2 * x + 1)) / (2 * step), 0.15**2 / (2 * step**2)
    rates = np.diag(diffusion + flow[:-1], 1) + np.diag(diffusion - flow[1:], -1)
    transition = expm(rates - np.diag(rates.sum(1)))
    likelihoods = norm.pdf(np.reshape(y, (-1, 1)), x + 0.3 * np.tanh(x), 0.15)
    predicted, beliefs, evidence = norm.pdf(x, 0.5, 0.3) * step, [], 0.0
    for likelihood in likelihoods:
        evidence += np.log(predicted @ likelihood)
        beliefs.append(predicted * likelihood / (predicted @ likelihood))
        predicted = beliefs[-1] @ transition
    later = np.ones(len(x))
    for k in reversed(range(len(beliefs) if smooth else 0)):
        beliefs[k] = beliefs[k] * later / (beliefs[k] @ later)
        later = transition @ (later * likelihoods[k])
    mean = np.array(beliefs) @ x
    return mean, np.sqrt(np.array(beliefs) @ x**2 - mean**2), evidence
