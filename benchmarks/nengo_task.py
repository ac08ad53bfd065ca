"""The task on which spiking networks are compared, and pcsim's neurons on it. It does not need Nengo.

It is predictive-coding inference on Friston's (2008) convolution model. In whitened coordinates z, where
one unit is one posterior s.d.,

    e = b(t) - Q z,        z' = Dz z + G e,

with the Riccati gain G. A network is scored against the exact solution of these equations.
"""

from math import factorial
from types import SimpleNamespace

import numpy as np
from scipy.linalg import block_diag, expm

from pcsim.circuit.builder import Builder
from pcsim.circuit.network import Phase, Population, Port, Probe
from pcsim.circuit.plan import Plan
from pcsim.circuit.spiking.code import Biology
from pcsim.circuit.spiking.plan import SpikingPlan
from pcsim.circuit.spiking.ranges import START_UP, Gauged, pools_for, share_out
from pcsim.result.estimate import Estimate
from pcsim.running import run_plan

BIN = 0.1  # seconds of neural time per data bin
A = np.array([[-0.25, 1], [-0.5, -0.25]])
B = np.array([[1.0], [0]])
C = np.array([[0.125, 0.1633], [0.125, 0.0676], [0.125, -0.0676], [0.125, -0.1633]])

# From an evolution strategy, at 1,000 neurons on data seeds 100 to 102, as the Nengo networks' settings are.
ERROR_SHARE, POWER, LEVERAGE, FLOOR, HEADROOM, PATIENCE = 0.41, 1.5, 0.24, 0.0136, 1.02, 4
LEAD = 0.001  # seconds of the error units' lag that generalised motion makes up for


def temporal_whitener(orders, s=0.5):
    """Inverse Cholesky factor of the covariance of a smooth noise's derivatives."""
    var = [np.prod(np.arange(1.0, 2 * k, 2)) / (2 * s * s) ** k for k in range(orders)]
    cov = [
        [0 if (i + j) % 2 else (-1) ** ((i - j) // 2) * var[(i + j) // 2] for j in range(orders)] for i in range(orders)
    ]
    return np.linalg.inv(np.linalg.cholesky(cov))


def smooth_noise(rng, t, channels, s=0.5):
    centres = np.arange(t[0] - 3, t[-1] + 3, 0.125)
    kernel = np.exp(-((t[:, None] - centres) ** 2) / (2 * s * s))
    kernel /= np.linalg.norm(kernel, axis=1, keepdims=True)
    return kernel @ rng.standard_normal((len(centres), channels))


def embed(samples, first_bin, t, n):
    """Derivatives of the polynomial through n+1 samples, cross-faded between bins."""
    lags = np.arange(n + 1) - n // 2
    fact = np.array([factorial(j) for j in range(n + 1)])
    to_taylor = np.linalg.inv(lags[:, None] ** np.arange(n + 1) / fact)
    out = np.zeros((len(t), n + 1, samples.shape[1]))
    for side in (0, 1):
        centre = np.floor(t).astype(int) + side
        h = t - centre
        taylor = np.einsum("ab,tbc->tac", to_taylor, samples[centre[:, None] + lags - first_bin])
        for a in range(n + 1):
            for j in range(n + 1 - a):
                out[:, a] += ((1 - abs(h)) * h**j / fact[j])[:, None] * taylor[:, a + j]
    return out.reshape(len(t), -1)


def problem(seed=0, n=6, log_obs=8, log_state=16, dt=1e-3, bins=32):
    """Data, whitened matrices and the exact trajectory."""
    rng, h, eye = np.random.default_rng(seed), 1 / 32, np.eye
    fine = np.arange(-5, bins + 6 + h / 2, h)
    push = np.exp(-((fine - 12) ** 2) / 4)[:, None] * B.T + smooth_noise(rng, fine, 2) * np.exp(-log_state / 2)
    x, step = np.zeros((len(fine), 2)), expm(A * h)
    held = np.linalg.solve(A, step - eye(2))
    for i in range(len(fine) - 1):
        x[i + 1] = step @ x[i] + held @ (push[i] + push[i + 1]) / 2
    samples = x[::32] @ C.T + smooth_noise(rng, fine[::32], 4) * np.exp(-log_obs / 2)
    t = np.arange(round(bins * BIN / dt)) * dt / BIN

    p = n + 1
    px, q = p + 1, p  # orders of states and causes
    M = np.block(
        [
            [np.kron(eye(p, px), C), np.zeros((4 * p, q))],
            [np.kron(eye(px - 1, px, 1), eye(2)) - np.kron(eye(px - 1, px), A), -np.kron(eye(px - 1, q), B)],
            [np.zeros((q, 2 * px)), eye(q)],
        ]
    )
    L = temporal_whitener(p)
    W = block_diag(
        np.exp(log_obs / 2) * np.kron(L, eye(4)),
        np.exp(log_state / 2) * np.kron(temporal_whitener(px - 1), eye(2)),
        temporal_whitener(q),
    )
    D = block_diag(np.kron(eye(px, px, 1), eye(2)), eye(q, q, 1))
    reported = [0, 1, 2 * px]  # x1, x2, v; a triangular whitening puts them last
    order = [*range(2 * px - 1, 1, -1), *range(2 * px + q - 1, 2 * px, -1), 2 * px, 1, 0]
    D[2 * px - 2 : 2 * px, 2 * px - 2 : 2 * px] = A  # the top order follows the model
    Q, triangle = np.linalg.qr((W @ M)[:, order])
    R = triangle[:, np.argsort(order)]
    R_inv, K = np.linalg.inv(R), len(R)
    Dz, b = R @ D @ R_inv, embed(samples, -5, t, n) @ W[:, : 4 * p].T
    # It relaxes at 4 per bin; order-0 states keep a memory.
    T, delta, cov = np.sqrt(np.pi) * (L.T @ L)[0, 0], 0.04, eye(K)
    move, spread = eye(K) + delta * Dz, delta * 16 * T * np.diag([1.0] * (K - 2) + [0, 0])
    for _ in range(4000):
        cov = np.linalg.inv(np.linalg.inv(move @ cov @ move.T + spread) + delta / T * eye(K))
    G = cov @ Q.T / T / BIN
    Dz = Dz / BIN

    flow = Dz - G @ Q
    step = expm(flow * dt)
    push = b @ (np.linalg.solve(flow, step - eye(K)) @ G).T
    z = np.zeros((len(t), K))
    for i in range(len(t) - 1):
        z[i + 1] = step @ z[i] + push[i]
    return SimpleNamespace(t=t, dt=dt, b=b, Q=Q, Dz=Dz, G=G, z=z, e=b - z @ Q.T, readout=R_inv[reported])


def score(P, estimate):
    """Mean RMSE of x1, x2 and v after the first bin."""
    keep = P.t >= 1
    miss = (estimate - P.z)[keep]
    rmse = np.sqrt(((miss @ P.readout.T) ** 2).mean(0))
    rms = np.sqrt(((P.z[keep] @ P.readout.T) ** 2).mean(0))
    return {"percent": 100 * np.mean(rmse / rms)}


class TaskPlan(Plan):
    """The equations as a rate circuit of error and state units, which is given b once a millisecond."""

    def __init__(self, P):
        builder, errors, states = Builder(np.empty(0)), Port("error"), Port("state")
        builder.add(Population("error", len(P.Q), "error", "value = sensed - expected", held=("sensed",)))
        builder.add(Population("state", len(P.Dz), "prediction", "dvalue/dt = drive"))
        builder.connect("expected", [states], [Port("error", "expected")], P.Q)
        builder.connect("drive", [errors, states], [Port("state", "drive")], np.hstack([P.G + LEAD * P.Dz @ P.G, P.Dz]))
        self.circuit, self.inputs = builder.circuit([Phase("run", P.dt, 1)]), {Port("error", "sensed"): P.b}
        self.rule, self.probes, self.trace_steps = None, [Probe(states, (0,))], (0,)
        self.rows, self.shown, self.constants = (np.arange(len(P.t)), np.ones(len(P.t), bool), np.zeros(len(P.t)))
        self.z = np.empty(P.z.shape)

    def read(self, presentations, recorded):
        self.z[presentations] = recorded[0][:, 0]
        return np.zeros((len(recorded[0]), 1))

    def estimate(self):
        return Estimate(self.z, 0 * self.z)


def spiking_plan(P, neurons=1000, seed=0):
    """That circuit as neurons. As in the Nengo network, ranges are the rate solution's peaks."""
    stage = np.where(P.t > 1, START_UP, 0)
    gauged = Gauged(TaskPlan(P), stage)
    run_plan(gauged, "native", P.t, record=False)
    claims, least = {}, {}
    for name, share, weight in (
        ("error", ERROR_SHARE, np.linalg.norm(P.G, axis=0) ** LEVERAGE),
        ("state", 1 - ERROR_SHARE, 1),
    ):
        ranges = gauged.demands[name].ranges[-1]
        least[name] = FLOOR * ranges.max()
        claim = (np.maximum(ranges, least[name]) * weight) ** POWER
        claims[name] = share * claim / claim.sum()
    pairs = share_out(neurons, claims, few=1)
    pools = {name: pools_for(gauged.demands[name], pairs[name], HEADROOM, least[name]) for name in pairs}
    staged = {name: code._replace(quantum=code.quantum[stage]) for name, code in pools.items()}
    return SpikingPlan(TaskPlan(P), staged, Biology(seed, patience=PATIENCE))


def run(P, neurons=1000, seed=0):
    """Build, run and score pcsim's network."""
    estimate = run_plan(spiking_plan(P, neurons, seed), "native", P.t, record=False)
    spikes = len(estimate.spikes["time"])
    return dict(score(P, estimate.mean), neurons=neurons, spikes=spikes, mean_hz=spikes / neurons / (len(P.t) * P.dt))
