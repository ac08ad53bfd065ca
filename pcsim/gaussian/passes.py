"""The Kalman recursion run over a stretch of samples, forwards and backwards.

Once the covariance has settled, a step that repeats the one before it reuses its gain.
"""

from typing import NamedTuple

import numpy as np
from numba import njit

from pcsim.gaussian.kalman import Update, predict, remember, update
from pcsim.gaussian.roots import FAST, dot, exact_product, paste, product, spreads, unchanged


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


@njit(cache=True, _nrt=False)
def _fill(rows: np.ndarray, first: int, last: int, values: np.ndarray) -> None:
    for k in range(first, last):
        _copy(rows[k], values)


@njit(cache=True, _nrt=False)
def _end_of_repeats(steps: Steps, first: int) -> int:
    """The first later sample of another kind, or with other channels missing."""
    for k in range(first + 1, len(steps.kind)):
        same = steps.kind[k] == steps.kind[first]
        for c in range(steps.target.shape[1]):
            same &= np.isnan(steps.target[k, c]) == np.isnan(steps.target[first, c])
        if not same:
            return k
    return len(steps.kind)


@njit(cache=True, fastmath=FAST, _nrt=False)
def _filter_means(
    steps: Steps, step: Update, first: int, last: int, mean: np.ndarray, scratch: np.ndarray,
    means: np.ndarray, errors: np.ndarray, surprise: np.ndarray,
) -> None:  # fmt: skip
    """Move `mean` through samples that share one gain."""
    kind, channels, (width, size) = steps.kind[first], errors.shape[1], steps.report.shape[1:]
    transition, slope, report = steps.transition[kind], steps.slope[kind], steps.report[kind]
    state, earlier = mean[:size], mean[size:]
    moved, miss, now = scratch[:size], scratch[size : size + channels], scratch[size + channels :]
    for k in range(first, last):
        _copy(moved, steps.offset[k])
        _add_product(moved, transition, state)
        _copy(state, moved)
        for c in range(channels):
            miss[c] = 0.0 if np.isnan(steps.target[k, c]) else steps.target[k, c] - dot(slope[c], state)
        _add_product(errors[k], step.whiten, miss)
        _add_product(mean, step.gain, errors[k])
        surprise[k] = step.constant
        for c in range(channels):
            surprise[k] += 0.5 * step.scored[c] * errors[k, c] ** 2
        _copy(now, steps.baseline[k])
        _add_product(now, report, state)
        _copy(means[k], earlier[len(earlier) - width :] if len(earlier) else now)
        shift(earlier, now)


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

    seen, scratch, nothing = np.zeros(channels, np.bool_), np.empty(size + channels + width), np.zeros(width)
    first, slot = 0, -1
    while first < count:
        kind, last, slot = steps.kind[first], first + 1, slot + 1
        for c in range(channels):
            seen[c] = not np.isnan(steps.target[first, c])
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
        step = update(root, flat, steps.slope[kind], steps.sensor, seen)
        root, flat, report = step.root, step.flat, steps.report[kind]
        paste(whitens[slot], 0, 0, step.whiten)
        if carried:
            spent = spent.copy()
            for i in range(carried):
                spent[i] += dot(lost[i], lost[i]) + dot(step.lost[i], step.lost[i])
            sd = carried_spreads(root, flat, spent[carried - width :])
            root, flat = remember(root, report, False), remember(flat, report, True)
            shift(spent, nothing)
        else:
            shown, shown_flat = product(report, root), exact_product(report, flat)
            sd = spreads(shown, shown_flat)
            if smooth:
                paste(back_gain[slot], 0, 0, step.gain[size:])
                for whole, left, right in (
                    (back[slot], root[size:], flat[size:]),
                    (losts[slot], lost, step.lost),
                    (lean[slot], shown, shown_flat),
                ):
                    paste(whole, 0, 0, left)
                    paste(whole, 0, left.shape[1], right)
                root, flat = root[:size], flat[:size]
        settled = unchanged(root, before) and unchanged(flat, flat_before)
        if settled and unchanged(spent.reshape(-1, 1), spent_before.reshape(-1, 1)):
            last = _end_of_repeats(steps, first)
        _filter_means(steps, step, first, last, mean, scratch, means, errors, surprise)
        _fill(sds, first, last, sd)
        for k in range(first, last):
            slots[k] = slot
        first = last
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
    moved = np.empty(len(mean))
    last = len(means)
    while last:
        slot, first = filtered.slot[last - 1], last - 1
        lean, back = filtered.lean[slot], filtered.back[slot]
        sd = spreads(product(lean, root), exact_product(lean, flat))
        later, later_flat = root, flat
        root, flat, _ = predict(root, flat, back, filtered.lost[slot])
        if first and filtered.slot[first - 1] == slot and unchanged(root, later) and unchanged(flat, later_flat):
            while first and filtered.slot[first - 1] == slot:
                first -= 1
        _smooth_means(lean, back, filtered.back_gain[slot], filtered.errors, first, last, mean, moved, means)
        _fill(sds, first, last, sd)
        last = first
    return means, sds, Belief(mean, root, flat, after.spent)


@njit(cache=True, fastmath=FAST, _nrt=False)
def _smooth_means(
    lean: np.ndarray, back: np.ndarray, back_gain: np.ndarray, errors: np.ndarray, first: int, last: int,
    mean: np.ndarray, moved: np.ndarray, means: np.ndarray,
) -> None:  # fmt: skip
    for k in range(last - 1, first - 1, -1):
        _add_product(means[k], lean, mean)
        for i in range(len(mean)):
            moved[i] = dot(back[i], mean) + dot(back_gain[i], errors[k])
        _copy(mean, moved)
