"""The Kalman recursion in square-root form, with exactly diffuse directions.

A belief's deviation from its mean is `root @ a + flat @ d`, with `a` standard normal and `d` of
infinite variance. Its first rows are the latent state, where `root` is square and lower triangular.
Any further rows are carried along: they follow every rotation, which is all that smoothing needs.
"""

from typing import NamedTuple

import numpy as np
from numba import njit

from pcsim.gaussian.lanes import WIDTH, load, mix, store
from pcsim.gaussian.roots import (
    CANCELLED,
    FAST,
    add_scaled,
    beside,
    cut,
    exact_product,
    narrow,
    padded_zeros,
    paste,
    product,
    triangularise,
)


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


@njit(cache=True)
def _split(wide: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
    tidy = triangularise(wide, size)
    return cut(tidy, 0, 0, len(tidy), size), cut(tidy, size, size, len(tidy) - size, tidy.shape[1] - size)


@njit(cache=True)
def predict(
    root: np.ndarray, flat: np.ndarray, transition: np.ndarray, noise: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The root, flat and lost parts after `state <- transition @ state + noise @ standard normals`."""
    size = len(transition)
    wide = np.zeros((len(root), root.shape[1] + noise.shape[1]))
    paste(wide, 0, 0, product(transition, root))
    paste(wide, size, 0, root[size:])
    paste(wide, 0, root.shape[1], noise)
    if flat.shape[1]:
        moved = exact_product(transition, flat)
        flat = flat.copy()
        paste(flat, 0, 0, moved)
    root, lost = _split(wide, size)
    return root, flat, lost


@njit(cache=True, fastmath=FAST, error_model="numpy", _nrt=False)
def _gather(work: np.ndarray, i: int, first: int, last: int, triangular: bool, turns: np.ndarray) -> None:
    """Rotate what observation `i` sees of sources `first` to `last` into its own source.

    The last goes first, so that a triangular root stays so.
    """
    square = work[i, i] ** 2
    norm = work[i, i]
    for j in range(last - 1, first - 1, -1):
        square += work[j, i] ** 2
        before, norm = norm, np.sqrt(square)
        turns[j, 0], turns[j, 1] = before / norm, work[j, i] / norm
    for k in range(i // WIDTH * WIDTH, work.shape[1], WIDTH):
        own = load(work, i, k)
        for j in range(min(last, k + WIDTH) - 1 if triangular and k >= first else last - 1, first - 1, -1):
            if turns[j, 1] != 0:
                other = load(work, j, k)
                store(work, j, k, mix(turns[j, 0], other, -turns[j, 1], own))
                own = mix(turns[j, 0], own, turns[j, 1], other)
        store(work, i, k, own)
    for j in range(first, last):
        work[j, i] = 0.0


@njit(cache=True, error_model="numpy")
def _gather_flat(flats: np.ndarray, i: int) -> int:
    """Rotate the flat directions until observation `i` sees at most one. Returns it, or -1."""
    found = -1
    for j in range(len(flats)):
        if flats[j, i] != 0 and found < 0:
            found = j
        elif flats[j, i] != 0:
            norm = np.hypot(flats[found, i], flats[j, i])
            cosine, sine = flats[found, i] / norm, flats[j, i] / norm
            for k in range(flats.shape[1]):
                a, b = flats[found, k], flats[j, k]
                kept, left = cosine * a + sine * b, cosine * b - sine * a
                flats[found, k] = kept if abs(kept) > CANCELLED * abs(cosine * a) else 0.0
                flats[j, k] = left if abs(left) > CANCELLED * abs(cosine * b) else 0.0
    return found


@njit(cache=True, fastmath=FAST, error_model="numpy")
def update(root: np.ndarray, flat: np.ndarray, slope: np.ndarray, sensor: np.ndarray, seen: np.ndarray) -> Update:
    """Condition on the `seen` channels of `slope @ state + sensor @ standard normals`.

    `sensor` is square and lower triangular.
    """
    (rows, size), channels, flats = root.shape, len(seen), flat.shape[1]
    which = np.empty(channels, np.int64)
    count = 0
    for channel in range(channels):
        which[count] = channel
        count += seen[channel]
    if count < channels:
        slope, sensor = slope.copy(), sensor.copy()
        for i in range(count):
            paste(slope, i, 0, slope[which[i] : which[i] + 1])
            paste(sensor, i, 0, sensor[which[i] : which[i] + 1])
        slope, sensor = slope[:count], narrow(sensor[:count])

    # One row per source of variation (sensor noise, root, displaced, flat); one column per observation and row.
    displaced, diffuse = count + size, count + size + flats
    work, turns = padded_zeros(diffuse + flats, count + rows), np.empty((diffuse, 2))
    paste(work, 0, 0, sensor.T)
    paste(work, count, 0, product(slope, root).T)
    paste(work, count, count, root.T)
    if flats:
        paste(work, diffuse, 0, exact_product(slope, flat).T)
        paste(work, diffuse, count, flat.T)

    scored, constant = np.zeros(channels), 0.5 * np.log(2 * np.pi) * count
    for i in range(count):
        _gather(work, i, count, displaced, True, turns)
        if flats:
            _gather(work, i, displaced, diffuse, False, turns)
        found = _gather_flat(work[diffuse:], i) if flats else -1
        if found < 0:
            scored[which[i]] = 1.0
            constant += np.log(work[i, i])
            continue
        # A flat direction absorbs the whole error, and takes on the error's finite uncertainty.
        constant += np.log(abs(work[diffuse + found, i]))
        scale = work[i, i] / work[diffuse + found, i]
        for k in range(i, count + rows):
            work[displaced + found, k] = work[i, k] - scale * work[diffuse + found, k]
            work[i, k], work[diffuse + found, k] = scale * work[diffuse + found, k], 0.0

    gain, whiten = np.zeros((rows, channels)), np.zeros((channels, channels))
    for i in range(count):
        for k in range(rows):
            gain[k, which[i]] = work[i, count + k]
        whiten[which[i], which[i]] = 1 / work[i, i]
        for j in range(i):
            add_scaled(whiten[which[i]], -work[j, i] / work[i, i], whiten[which[j]])
    root, lost = cut(work.T, count, count, rows, size), np.zeros((rows - size, 0))
    if flats:
        root, lost = _split(beside(root, cut(work.T, count, displaced, rows, flats)), size)
        flat = cut(work.T, count, diffuse, rows, flats)
    return Update(root, flat, lost, gain, whiten, scored, constant)


@njit(cache=True)
def remember(root: np.ndarray, report: np.ndarray, exact: bool) -> np.ndarray:
    """Shift the carried rows along by one sample, and put `report @ state` first among them."""
    size, width = report.shape[1], len(report)
    out = root.copy()
    if len(root) > size:
        paste(out, size + width, 0, root[size : len(root) - width])
        paste(out, size, 0, exact_product(report, root) if exact else product(report, root))
    return out
