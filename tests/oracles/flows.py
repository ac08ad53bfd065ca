"""Friston's flows for linear models, written out as matrices and integrated by the matrix exponential."""

import math

import numpy as np
from scipy.linalg import block_diag, expm


def derivative_covariance(smoothness, orders):
    """Of a unit noise with autocorrelation exp(-t²/4s²) and its derivatives, from that function's series."""

    def at_zero(k):
        return 0 if k % 2 else math.perm(k, k // 2) * (-1 / (4 * smoothness**2)) ** (k // 2)

    return np.array([[(-1) ** i * at_zero(i + j) for j in range(orders)] for i in range(orders)])


def textbook(model, order):
    """For a model like "convolution": D, and matrices M and S with F = |S ỹ - M μ|² / 2.

    μ is x with `order` + 1 derivatives, then v with `order`, channel by channel.
    """
    A, B, C = (model.parameters[name].value for name in "ABC")
    (states, causes), n = B.shape, order + 1
    cut, each = np.eye(n, n + 1), np.eye(states)
    errors = np.block(
        [
            [np.kron(C, cut), np.zeros((len(C) * n, causes * n))],
            [np.kron(each, np.eye(n, n + 1, 1)) - np.kron(A, cut), -np.kron(B, np.eye(n))],
            [np.zeros((causes * n, states * (n + 1))), np.eye(causes * n)],
        ]
    )
    covariances = [
        np.kron(np.diag(v.noise**2), derivative_covariance(v.smoothness, n)) for v in map(model.variables.get, "yxv")
    ]
    whiten = np.linalg.inv(np.linalg.cholesky(block_diag(*covariances)))
    top = np.diag(np.arange(n + 1) == n)
    shift = block_diag(np.kron(each, np.eye(n + 1, k=1)) + np.kron(A, top), np.kron(np.eye(causes), np.eye(n, k=1)))
    return shift, whiten @ errors, whiten[:, : len(C) * n]


def follow(flow, drive, y, reach):
    """dμ/dt = flow μ + drive ỹ, fed over a bin the polynomial through samples within `reach` of its end."""
    size, channels, orders = len(flow), y.shape[1], 2 * reach + 1
    senses = np.kron(np.eye(channels), np.eye(orders, k=1))
    step = expm(np.block([[flow, drive], [np.zeros(drive.T.shape), senses]]))[:size]
    taylor = np.vander(np.arange(-reach, reach + 1.0) + 1, increasing=True) / np.cumprod([1, *range(1, orders)])
    path = np.zeros((len(y), size))
    for k in range(reach, len(y) - reach):
        path[k] = step @ np.append(path[k - 1], np.linalg.solve(taylor, y[k - reach : k + reach + 1]).T)
    return path


def textbook_estimates(model, y):
    """[x, v] by unit-gain descent at order 6."""
    shift, slopes, sensed = textbook(model, 6)
    path, states = follow(shift - slopes.T @ slopes, slopes.T @ sensed, y, 3), model.variables["x"].size
    return np.hstack([path[:, : 8 * states : 8], path[:, 8 * states :: 7]])


def settled(plan):
    """A linear `continuous` plan's G, W, D and sensory weights, once they have stopped changing."""
    [rule] = plan.rules
    rule.begin(rule.block)
    for sample in range(len(rule.block) - 4):
        gain = rule(sample, 0, None)["gain"].reshape(rule.errors.T.shape)
        if rule.idle_until(sample + 1) > sample + 1:
            break
    return gain, rule.errors, rule.slopes.motion, rule.precision.whiten


def own_estimates(plan, y):
    """Every reported channel by that plan's settled flow, with errors that take no time."""
    gain, errors, shift, whiten = settled(plan)
    return follow(shift - gain @ errors, gain[:, : len(whiten)] @ whiten, y, 3) @ plan.rules[0].slopes.report.T


def growth(plan):
    """The largest real part, per sample, among the poles of its prediction and error units."""
    gain, errors, shift, _ = settled(plan)
    speed = plan.circuit.seconds / plan.rules[0].wiring.tau
    return np.linalg.eigvals(np.block([[shift, gain], [-speed * errors, -speed * np.eye(len(errors))]])).real.max()
