"""The Kalman recursion run over a stretch of samples, forwards and backwards.

Once the covariance has settled, a step that repeats the one before it reuses its gain.
"""

from itertools import accumulate
from typing import NamedTuple

import numpy as np

from pcsim._kernels import (
    FAST,
    ZERO,
    Workspace,
    across,
    add_scaled,
    as_noted,
    clear,
    conclude,
    copy_columns,
    dot,
    move,
    new_workspace,
    note,
    observe,
    padded_zeros,
    paste,
    root_and_flat,
    shift,
    show,
    spend,
    spreads,
)
from pcsim.discretisation.steps import Steps
from pcsim.support.compiling import compiled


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


@compiled(fastmath=FAST, inline="always")
def _add_product(out: np.ndarray, matrix: np.ndarray, vector: np.ndarray) -> None:
    for i in range(len(out)):
        total = 0.0
        for j in range(matrix.shape[1]):
            total += matrix[i, j] * vector[j]
        out[i] += total


@compiled(fastmath=FAST, inline="always")
def _add_rows(out: np.ndarray, weights: np.ndarray, rows: np.ndarray, first: int) -> None:
    """`out += weights @ rows[:, first:]`, as far as `out` reaches."""
    for j in range(len(weights)):
        add_scaled(out, weights[j], rows[j][first:])


@compiled(inline="always")
def _copy(out: np.ndarray, source: np.ndarray) -> None:
    for i in range(len(out)):
        out[i] = source[i]


@compiled()
def carried_spreads(root: np.ndarray, flat: np.ndarray, spent: np.ndarray) -> np.ndarray:
    """The standard deviations of the last `len(spent)` rows."""
    out = spreads(root[len(root) - len(spent) :], flat[len(root) - len(spent) :])
    for i in range(len(out)):
        out[i] = np.sqrt(out[i] ** 2 + spent[i])
    return out


@compiled(_nrt=False, forceinline=True)
def _fill(rows: np.ndarray, first: int, last: int, values: np.ndarray) -> None:
    for k in range(first, last):
        _copy(rows[k], values)


@compiled(_nrt=False, forceinline=True)
def _repeats(kind: np.ndarray, target: np.ndarray, k: int) -> bool:
    """Whether there is a sample `k` of the same kind as the one before, with the same channels missing."""
    if k == len(kind) or kind[k] != kind[k - 1]:
        return False
    same = True
    for c in range(target.shape[1]):
        same &= np.isnan(target[k, c]) == np.isnan(target[k - 1, c])
    return same


@compiled(fastmath=FAST, _nrt=False)
def _filter_means(
    steps: Steps, gain: np.ndarray, column: int, whiten: np.ndarray, scored: np.ndarray, constant: float,
    first: int, last: int, mean: np.ndarray, scratch: np.ndarray,
    means: np.ndarray, errors: np.ndarray, surprise: np.ndarray,
) -> None:  # fmt: skip
    """Move `mean` through samples that share one gain, which is (channel, row) from `column` on."""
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
        _add_product(errors[k], whiten, miss)
        _add_rows(mean, errors[k], gain, column)
        surprise[k] = constant
        for c in range(channels):
            surprise[k] += 0.5 * scored[c] * errors[k, c] ** 2
        _copy(now, steps.baseline[k])
        _add_product(now, report, state)
        _copy(means[k], earlier[len(earlier) - width :] if len(earlier) else now)
        shift(earlier, now)


@compiled()
def _forward_room(steps: Steps, flats: int, carried: int) -> tuple:
    """Scratch for `_filter`, which is quicker for making none."""
    (width, size), channels, noises = steps.report.shape[1:], len(steps.sensor), steps.noise.shape[2]
    return (
        padded_zeros(size, size), padded_zeros(noises, size), padded_zeros(size, channels), padded_zeros(size, width),
        across(steps.sensor), padded_zeros(size + flats, width), np.empty((size + flats + 1, size + carried)),
        np.empty(channels, np.bool_), np.empty(channels),
        np.empty(size + channels + width),
    )  # fmt: skip


@compiled(_nrt=False)
def _filter(steps: Steps, workspace: Workspace, mean: np.ndarray, spent: np.ndarray, room: tuple, out: tuple) -> int:
    """Fill `out`, the arrays of `Filtered` with the last four transposed. Returns the number of slots."""
    transition, noise, slope, report, sensor, shown, notes, seen, scored, scratch = room
    means, sds, surprise, errors, slots, whitens, back_gain, back, losts, lean = out
    (count, channels), (width, size), noises = steps.target.shape, steps.report.shape[1:], len(noise)
    work, beyond, carried = workspace.work, workspace.first + size, workspace.end - workspace.first - size
    root, spare, flat = work[channels : channels + size], work[channels + size :], work[workspace.diffuse :]
    flats, smooth = len(flat), len(back) > 0
    first, slot, kind = ZERO, -1, -1
    while first < count:
        last, slot = first + 1, slot + 1
        if steps.kind[first] != kind:
            kind = steps.kind[first]
            paste(transition, 0, 0, steps.transition[kind].T)
            paste(noise, 0, 0, steps.noise[kind].T)
            paste(slope, 0, 0, steps.slope[kind].T)
            paste(report, 0, 0, steps.report[kind].T)
        for c in range(channels):
            seen[c] = not np.isnan(steps.target[first, c])
        repeated = _repeats(steps.kind, steps.target, last)
        if repeated:
            note(workspace, spent, notes)
        if smooth:
            clear(root, beyond, workspace.end)
            clear(flat, beyond, workspace.end)
            for i in range(size):
                root[i, beyond + i] = 1.0
            for i in range(flats):
                flat[i, beyond + size + i] = 1.0
        move(workspace, size, transition, noise)
        if smooth:
            copy_columns(losts[slot], ZERO, spare[:noises], beyond, carried)
        else:
            spend(workspace, spent, noises)
        constant = observe(workspace, slope, sensor, seen, whitens[slot], scored)
        show(workspace, report, shown)
        if smooth:
            copy_columns(losts[slot][noises:], ZERO, spare[:flats], beyond, carried)
            copy_columns(back_gain[slot], ZERO, work[:channels], beyond, carried)
            copy_columns(back[slot], ZERO, root, beyond, carried)
            copy_columns(back[slot][size:], ZERO, flat, beyond, carried)
            copy_columns(lean[slot], ZERO, shown, ZERO, width)
        conclude(workspace, shown, spent, sds[first])
        if repeated and as_noted(workspace, spent, notes):
            while _repeats(steps.kind, steps.target, last):
                last += 1
        _filter_means(
            steps, work, workspace.first, whitens[slot], scored, constant, first, last, mean, scratch,
            means, errors, surprise,
        )  # fmt: skip
        _fill(sds, first + 1, last, sds[first])
        for k in range(first, last):
            slots[k] = slot
        first = last
    return slot + 1


def forward(steps: Steps, belief: Belief, smooth: bool) -> Filtered:
    """Filter from `belief`, at the lag that its carried rows allow; or keep what `backward` needs."""
    (count, channels), (width, size), flats = steps.target.shape, steps.report.shape[1:], belief.flat.shape[1]
    both, kept, noises = size + flats, count if smooth else 0, steps.noise.shape[2]
    each = np.empty((count, width)), np.empty((count, width)), np.empty(count), np.zeros((count, channels))
    slots, whitens = np.empty(count, np.int64), np.empty((count, channels, channels))
    shapes = (channels, both), (both, both), (noises + flats, both), (both, width)
    # NumPy asks for huge pages, so one large array of its own is the quickest to fill.
    ends = list(accumulate((kept * rows * columns for rows, columns in shapes), initial=0))
    whole = np.empty(ends[-1])
    chain = [whole[begin:end].reshape(kept, *shape) for begin, end, shape in zip(ends, ends[1:], shapes)]
    mean, spent = belief.mean.copy(), belief.spent.copy()
    workspace = new_workspace(belief.root, belief.flat, size, noises, channels, both if smooth else 0)
    used = _filter(
        steps, workspace, mean, spent, _forward_room(steps, flats, len(spent)), (*each, slots, whitens, *chain)
    )
    root, flat = root_and_flat(workspace, len(mean))
    after = Belief(mean, root, flat, spent)
    return Filtered(after, *each, slots, whitens[:used], *(part[:used].mT for part in chain))


def last_deviation(belief: Belief) -> Belief:
    """The belief about (a, d) at the end of the record, where `backward` starts."""
    size, flats = belief.root.shape[1], belief.flat.shape[1]
    root = np.eye(size + flats)
    root[size:] = 0
    return Belief(np.zeros(size + flats), root, np.eye(size + flats, flats, -size), np.zeros(0))


def backward(filtered: Filtered, after: Belief) -> tuple[np.ndarray, np.ndarray, Belief]:
    """Smoothed means and s.d.s, and the belief about (a, d) before the stretch, from that `after` it."""
    means, sds, mean = filtered.mean.copy(), np.empty(filtered.mean.shape), after.mean.copy()
    chain = filtered.back_gain.mT, filtered.back.mT, filtered.lost.mT, filtered.lean.mT
    size, width, both = len(mean), means.shape[1], len(mean) + after.flat.shape[1]
    workspace = new_workspace(after.root, after.flat, size, filtered.lost.shape[2], 0, 0)
    room = padded_zeros(size, size), padded_zeros(size, width), padded_zeros(both, width), np.empty((both + 1, size))
    _smooth(filtered.slot, filtered.errors, chain, workspace, mean, (*room, np.empty(size)), means, sds)
    root, flat = root_and_flat(workspace, size)
    return means, sds, Belief(mean, root, flat, after.spent)


@compiled(fastmath=FAST, _nrt=False)
def _smooth(
    slots: np.ndarray, errors: np.ndarray, chain: tuple, workspace: Workspace, mean: np.ndarray, room: tuple,
    means: np.ndarray, sds: np.ndarray,
) -> None:  # fmt: skip
    (back_gains, backs, losts, leans), (back, lean, shown, notes, moved) = chain, room
    (last, width), size = means.shape, len(mean)
    while last:
        slot, first = slots[last - 1], last - 1
        copy_columns(back, ZERO, backs[slot], ZERO, size)
        copy_columns(lean, ZERO, leans[slot], ZERO, width)
        show(workspace, lean, shown)
        conclude(workspace, shown, mean[:0], sds[first])
        repeated = first > 0 and slots[first - 1] == slot
        if repeated:
            note(workspace, mean[:0], notes)
        move(workspace, size, back, losts[slot])
        if repeated and as_noted(workspace, mean[:0], notes):
            while first and slots[first - 1] == slot:
                first -= 1
        _fill(sds, first, last - 1, sds[last - 1])
        for k in range(last - 1, first - 1, -1):
            _add_rows(means[k], mean, lean, 0)
            for i in range(size):
                moved[i] = 0.0
            _add_rows(moved, mean, back, 0)
            _add_rows(moved, errors[k], back_gains[slot], 0)
            _copy(mean, moved)
        last = first
