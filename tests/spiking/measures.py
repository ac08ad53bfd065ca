"""The figures by which spiking runs are judged, and the cases that the tests and benchmarks share."""

import numpy as np
from scipy.optimize import brentq
from scipy.signal import lsim

import pcsim

SETTLED = 10  # samples left out of every figure
CONVOLUTION = pcsim.load_model("convolution")


def hidden(result, values):
    """(sample, channel) of every state and cause, from `result.mean`, `result.sd` or simulated data."""
    return np.hstack([np.asarray(values[v.name]) for v in result.model.having("state", "cause")])


def gap(result, other=None):
    """The RMS distance from `other`, or else the converted circuit, in % of its RMS; a mean over channels."""
    own, target = (hidden(result, each.mean)[SETTLED:] for each in (result, other or result.rate))
    return 100 * np.mean(np.sqrt(((own - target) ** 2).mean(0) / (target**2).mean(0)))


def mean_rate(result):
    estimate = result.estimates[0]
    return len(estimate.spikes["time"]) / result.facts["neurons"] / estimate.series["neural_end"][-1]


def peak_rate(result):
    """The highest rate of any one neuron over 50 ms."""
    times = result.spikes.groupby(["population", "neuron"])["time"]
    most = max((np.searchsorted(t, t + 0.05 - 1e-9) - np.arange(len(t))).max() for _, t in times)
    return most / 0.05


def overdriven(seed):
    """Convolution data, and a copy whose range is doubled by a pulse in the cause at samples 20 to 24."""
    data, parameters = pcsim.simulate(CONVOLUTION, 50, seed=seed), CONVOLUTION.parameters
    A, B, C = (parameters[name].mean for name in "ABC")
    time = np.arange(0, 50, 0.01)
    v = np.exp(-((time - 21.5) ** 2) / 3)
    x = lsim((A, B, np.eye(2), np.zeros((2, 1))), v, time)[1]
    pulse = {"v": v[::100, None], "x": x[::100], "y": x[::100] @ C.T}
    y = data["y"].values
    size = brentq(lambda size: np.abs(y + size * pulse["y"]).max() - 2 * np.abs(y).max(), 0, 1e3)
    return data, data.assign({name: data[name] + size * values for name, values in pulse.items()})


def glitched(seed):
    """Convolution data, and a copy with samples 20 to 24 scaled to twice the range, as no cause could."""
    data = pcsim.simulate(CONVOLUTION, 50, seed=seed)
    y, loud = data["y"].values, data.copy(deep=True)
    loud["y"].values[20:25] *= 2 * np.abs(y).max() / np.abs(y[20:25]).max()
    return data, loud


def surprise_ratio(seed):
    """The sensory error neurons' rate under a pattern that no state can make, over that on explained input.

    The pattern is 6 noise s.d. on each channel, and changes sign at each of 4 samples.
    """
    data = pcsim.simulate(CONVOLUTION, 40, seed=seed)
    data["y"].values[30:34] += 6 * 0.0183 * np.outer([1, -1, 1, -1], [1, -1, -1, 1])
    run = pcsim.infer(CONVOLUTION, data, "spiking", seed=seed, record=False)
    sample = run.spikes.query("population == 'y.error'")["time"] // run.facts["sample_seconds"]
    return (sample.between(30, 33).sum() / 4) / (sample.between(SETTLED, 29).sum() / 20)
