"""The dense oracle's models with each noise replaced by a chain: the `sampled` circuit's own model."""

import math

import numpy as np
from scipy.linalg import block_diag, expm

from tests.oracles.dense_posterior import FLOOR, _quadrature


def chain(order, smoothness):
    drift = np.diag(np.sqrt(np.arange(1, order + 1) / 2), 1)
    drift -= drift.T
    drift[-1, -1] = -(damping := math.gamma(order / 2 + 1) / math.gamma(order / 2 + 0.5))
    return drift / smoothness, np.eye(order + 1)[:, -1:] * math.sqrt(2 * damping / smoothness)


def chain_estimator(A, B, C, state_sd, cause_sd, obs_sd, smoothness, bins, lookahead, order=8):
    """By dense conditioning: the map from y.ravel() to [x, v], their s.d.s, and a root of y's covariance."""
    (nx, nv), ny = np.shape(B), len(C)
    drift, diffusion = chain(order, smoothness)
    each = np.eye(nx + nv + ny)
    heads = np.kron(np.diag(np.repeat([state_sd, cause_sd, obs_sd], [nx, nv, ny])), np.eye(1, order + 1))
    w, v, z = np.split(np.pad(heads, [(0, 0), (nx, 0)]), [nx, nx + nv])
    x = np.eye(nx, w.shape[1])
    flow = block_diag(A, np.kron(each, drift))
    flow[:nx] += w + B @ v
    kicks = np.pad(np.kron(each, diffusion), [(nx, 0), (0, 0)])
    _, weight, flows = _quadrature(flow)
    noise = np.linalg.qr(np.hstack(list(np.sqrt(weight)[:, None, None] * flows @ kicks)).T, mode="r").T
    step, size = expm(flow), len(flow)
    latent, shown = np.zeros((size, size * (bins + 1))), []
    latent[nx:, nx:size] = np.eye(size - nx)
    for k in range(1, bins + 1):
        latent[:, : k * size] = step @ latent[:, : k * size]
        latent[:, k * size : k * size + noise.shape[1]] = noise
        shown.append(np.vstack([C @ x + z, x, v]) @ latent)
    outputs, hidden = np.split(np.array(shown), [ny], axis=1)
    outputs = np.hstack([outputs.reshape(bins * ny, -1), FLOOR * obs_sd * np.eye(bins * ny)])
    hidden = np.pad(hidden, [(0, 0), (0, 0), (0, bins * ny)])
    basis, root = np.linalg.qr(outputs.T)
    usable = np.arange(bins * ny) // ny <= np.arange(bins)[:, None] + lookahead
    weights = (hidden @ basis) * usable[:, None]
    return weights @ np.linalg.inv(root.T), np.linalg.norm(hidden - weights @ basis.T, axis=2), root.T


def surprise(root, y):
    news = np.linalg.solve(root, y.ravel())
    return 0.5 * (news @ news + len(root) * math.log(2 * math.pi)) + np.log(np.abs(root.diagonal())).sum()
