"""The Kalman recursion in square-root form, with exactly diffuse directions.

A belief's deviation from its mean is `root @ a + flat @ d`, with `a` standard normal and `d` of
infinite variance. Its first rows are the latent state, where `root` is square and lower triangular.
Any further rows are carried along: they follow every rotation, which is all that smoothing needs.
"""

from typing import NamedTuple

import numpy as np

from pcsim._kernels import ZERO, across, cut, exact_product, move, new_workspace, observe, paste, product, root_and_flat
from pcsim.support.compiling import compiled


class Update(NamedTuple):
    """What a sample does to a belief: its mean moves by `gain @ whiten @ error`.

    Attributes:
        root, flat: the belief after the sample.
        lost: (carried row, any), a root of what the carried rows no longer share with the state.
        gain: (row, channel), zero for a missing channel.
        whiten: (channel, channel), the inverse root of the errors' covariance; zero where missing.
        scored: (channel,), 1 where the whitened error counts, 0 where missing or spent on a flat direction.
        constant: the sample's surprise in nats, less half the scored squared errors.
    """

    root: np.ndarray
    flat: np.ndarray
    lost: np.ndarray
    gain: np.ndarray
    whiten: np.ndarray
    scored: np.ndarray
    constant: float


@compiled()
def predict(
    root: np.ndarray, flat: np.ndarray, transition: np.ndarray, noise: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The root, flat and lost parts after `state <- transition @ state + noise @ standard normals`."""
    (rows, sources), size, noises = root.shape, len(transition), noise.shape[1]
    space = new_workspace(root, flat, size, noises, ZERO, ZERO)
    move(space, sources, across(transition), across(noise))
    root, flat = root_and_flat(space, rows)
    return root, flat, cut(space.work.T, size, size, rows - size, max(sources + noises - size, 0))


@compiled()
def update(root: np.ndarray, flat: np.ndarray, slope: np.ndarray, sensor: np.ndarray, seen: np.ndarray) -> Update:
    """Condition on the `seen` channels of `slope @ state + sensor @ standard normals`.

    `sensor` is square and lower triangular.
    """
    (rows, size), channels = root.shape, len(seen)
    space = new_workspace(root, flat, size, ZERO, channels, ZERO)
    whiten, scored = np.empty((channels, channels)), np.empty(channels)
    constant = observe(space, across(slope), across(sensor), seen, whiten, scored)
    root, flat = root_and_flat(space, rows)
    lost = cut(space.work.T, space.first + size, channels + size, rows - size, flat.shape[1])
    return Update(root, flat, lost, cut(space.work.T, space.first, 0, rows, channels), whiten, scored, constant)


@compiled()
def remember(root: np.ndarray, report: np.ndarray, exact: bool) -> np.ndarray:
    """Shift the carried rows along by one sample, and put `report @ state` first among them."""
    size, width = report.shape[1], len(report)
    out = root.copy()
    if len(root) > size:
        paste(out, size + width, 0, root[size : len(root) - width])
        paste(out, size, 0, exact_product(report, root) if exact else product(report, root))
    return out
