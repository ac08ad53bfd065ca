"""The Kalman recursion run over a stretch of samples, forwards and backwards.

Once the covariance has settled, a step that repeats the one before it reuses its gain.
"""

from typing import NamedTuple

import numpy as np
from numba import njit

from pcsim.gaussian.kalman import predict, remember, update
from pcsim.gaussian.roots import FAST, beside, dot, exact_product, paste, product, spreads, unchanged


class Steps(NamedTuple):
    """Linear-Gaussian steps. Sample k uses the matrices of `kind[k]`, with standard normal w and z:

    state = transition @ state + offset[k] + noise @ w
    target[k] = slope @ state + sensor @ z      (NaN is missing)
    reported = report @ state + baseline[k]
    """

    kind: np.ndarray
    transition: np.ndarray
    noise: np.ndarray
    slope: np.ndarray
    report: np.ndarray
    sensor: np.ndarray
    offset: np.ndarray
    target: np.ndarray
    baseline: np.ndarray


class Belief(NamedTuple):
    """The state, then the reported values of the last few samples, newest first (see `kalman`).

    `spent` is the variance of each carried row that it no longer shares with the state.
    """

    mean: np.ndarray
    root: np.ndarray
    flat: np.ndarray
    spent: np.ndarray


class Filtered(NamedTuple):
    """A forward pass. `mean` and `sd` are for the sample `lag` rows earlier, given this one.

    `errors` are whitened. The other arrays hold each distinct step, and `slot` says which a sample took.
    With `smooth`, the deviations (a, d) before a step are `back_gain @ errors + back @ (a, d) + lost @ w`,
    and the reported values lean on (a, d) by `lean`.
    """

    belief: Belief
    mean: np.ndarray
    sd: np.ndarray
    surprise: np.ndarray
    errors: np.ndarray
    slot: np.ndarray
    whiten: np.ndarray
    back_gain: np.ndarray
    back: np.ndarray
    lost: np.ndarray
    lean: np.ndarray


def first_belief(mean: np.ndarray, root: np.ndarray, flat: np.ndarray, carried: int = 0) -> Belief:
    """A belief about the state alone, with room for `carried` rows."""

    def padded(array: np.ndarray) -> np.ndarray:
        return np.concatenate([array, np.zeros((carried, *array.shape[1:]))])

    return Belief(padded(mean), padded(root), padded(flat), np.zeros(carried))


@njit(cache=True, fastmath=FAST, inline="always")
def _add_product(out: np.ndarray, matrix: np.ndarray, vector: np.ndarray) -> None:
    for i in range(len(out)):
        total = 0.0
        for j in range(matrix.shape[1]):
            total += matrix[i, j] * vector[j]
        out[i] += total


@njit(cache=True, inline="always")
def _copy(out: np.ndarray, source: np.ndarray) -> None:
    for i in range(len(out)):
        out[i] = source[i]


@njit(cache=True)
def shift(values: np.ndarray, newest: np.ndarray) -> None:
    """Move carried values along by one sample, in place, and put `newest` first."""
    for i in range(len(values) - 1, -1, -1):
        values[i] = newest[i] if i < len(newest) else values[i - len(newest)]


@njit(cache=True)
def carried_spreads(root: np.ndarray, flat: np.ndarray, spent: np.ndarray) -> np.ndarray:
    """The standard deviations of the last `len(spent)` rows."""
    out = spreads(root[len(root) - len(spent) :], flat[len(root) - len(spent) :])
    for i in range(len(out)):
        out[i] = np.sqrt(out[i] ** 2 + spent[i])
    return out


@njit(cache=True)
def forward(steps: Steps, belief: Belief, smooth: bool) -> Filtered:
    """Filter from `belief`, at the lag that its carried rows allow; or keep what `backward` needs."""
    count, channels = steps.target.shape
    width, size = steps.report.shape[1:]
    mean, root, flat, spent = belief.mean.copy(), belief.root, belief.flat, belief.spent
    flats, carried = flat.shape[1], len(spent)
    both, kept = size + flats, count if smooth else 0
    means, sds, surprise = np.empty((count, width)), np.empty((count, width)), np.empty(count)
    errors, slots = np.zeros((count, channels)), np.empty(count, np.int64)
    whitens, back_gain = np.empty((count, channels, channels)), np.empty((kept, both, channels))
    back, lean = np.empty((kept, both, both)), np.empty((kept, width, both))
    losts = np.empty((kept, both, steps.noise.shape[2] + flats))

    seen, miss, moved, now = np.zeros(channels, np.bool_), np.empty(channels), np.empty(size), np.empty(width)
    gain, whiten, scored, constant, sd = root, root, now, 0.0, now
    state, earlier, nothing = mean[:size], mean[size:], np.zeros(width)
    settled, slot = False, -1
    for k in range(count):
        kind = steps.kind[k]
        settled = settled and kind == steps.kind[k - 1]
        for c in range(channels):
            present = not np.isnan(steps.target[k, c])
            settled, seen[c] = settled and present == seen[c], present
        if not settled:
            slot += 1
            before, flat_before, spent_before = root, flat, spent
            if smooth:
                root, flat = np.zeros((size + both, size)), np.zeros((size + both, flats))
                paste(root, 0, 0, before)
                paste(flat, 0, 0, flat_before)
                for i in range(size):
                    root[size + i, i] = 1.0
                for i in range(flats):
                    flat[2 * size + i, i] = 1.0
            root, flat, lost = predict(root, flat, steps.transition[kind], steps.noise[kind])
            root, flat, more, gain, whiten, scored, constant = update(
                root, flat, steps.slope[kind], steps.sensor, seen
            )
            paste(whitens[slot], 0, 0, whiten)
            report = steps.report[kind]
            if carried:
                spent = spent.copy()
                for i in range(carried):
                    spent[i] += dot(lost[i], lost[i]) + dot(more[i], more[i])
                sd = carried_spreads(root, flat, spent[carried - width :])
                root, flat = remember(root, report, False), remember(flat, report, True)
                shift(spent, nothing)
            else:
                shown, shown_flat = product(report, root), exact_product(report, flat)
                sd = spreads(shown, shown_flat)
                if smooth:
                    paste(back_gain[slot], 0, 0, gain[size:])
                    paste(back[slot], 0, 0, beside(root[size:], flat[size:]))
                    paste(losts[slot], 0, 0, beside(lost, more))
                    paste(lean[slot], 0, 0, beside(shown, shown_flat))
                    root, flat = root[:size], flat[:size]
            settled = unchanged(root, before) and unchanged(flat, flat_before)
            settled = settled and unchanged(spent.reshape(-1, 1), spent_before.reshape(-1, 1))

        slots[k] = slot
        _copy(moved, steps.offset[k])
        _add_product(moved, steps.transition[kind], state)
        _copy(state, moved)
        for c in range(channels):
            miss[c] = steps.target[k, c] - dot(steps.slope[kind, c], state) if seen[c] else 0.0
        _add_product(errors[k], whiten, miss)
        _add_product(mean, gain, errors[k])
        surprise[k] = constant
        for c in range(channels):
            surprise[k] += 0.5 * scored[c] * errors[k, c] ** 2
        _copy(now, steps.baseline[k])
        _add_product(now, steps.report[kind], state)
        _copy(sds[k], sd)
        if carried:
            _copy(means[k], earlier[carried - width :])
            shift(earlier, now)
        else:
            _copy(means[k], now)
    used = slot + 1
    return Filtered(
        Belief(mean, root, flat, spent), means, sds, surprise, errors, slots,
        whitens[:used], back_gain[:used], back[:used], losts[:used], lean[:used],
    )  # fmt: skip


def last_deviation(belief: Belief) -> Belief:
    """The belief about (a, d) at the end of the record, where `backward` starts."""
    size, flats = belief.root.shape[1], belief.flat.shape[1]
    root = np.diag(np.arange(size + flats) < size).astype(float)
    return Belief(np.zeros(size + flats), root, np.eye(size + flats, flats, -size), np.zeros(0))


@njit(cache=True)
def backward(filtered: Filtered, after: Belief) -> tuple[np.ndarray, np.ndarray, Belief]:
    """Smoothed means and s.d.s, and the belief about (a, d) before the stretch, from that `after` it."""
    means, sds = filtered.mean.copy(), np.empty(filtered.mean.shape)
    mean, root, flat = after.mean.copy(), after.root, after.flat
    moved = sd = np.empty(len(mean))
    settled = False
    for k in range(len(means) - 1, -1, -1):
        slot = filtered.slot[k]
        if not (settled and slot == filtered.slot[k + 1]):
            sd = spreads(product(filtered.lean[slot], root), exact_product(filtered.lean[slot], flat))
            later, later_flat = root, flat
            root, flat, _ = predict(root, flat, filtered.back[slot], filtered.lost[slot])
            settled = unchanged(root, later) and unchanged(flat, later_flat)
        _copy(sds[k], sd)
        _add_product(means[k], filtered.lean[slot], mean)
        for i in range(len(mean)):
            moved[i] = dot(filtered.back[slot, i], mean) + dot(
                filtered.back_gain[slot, i], filtered.errors[k]
            )
        _copy(mean, moved)
    return means, sds, Belief(mean, root, flat, after.spent)
