"""The steps of the Kalman recursion, in place and with no allocation. `kalman` explains the belief that they move.

A workspace holds the belief transposed, so that every rotation mixes whole rows.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import njit

from pcsim._kernels.lanes import WIDTH, load, mix, store
from pcsim._kernels.roots import (
    CANCELLED,
    FAST,
    ZERO,
    add_scaled,
    clear,
    copy_columns,
    cut,
    fill_spreads,
    four_lanes,
    multiply,
    multiply_exactly,
    padded_zeros,
    paste,
    triangularise_rows,
    unchanged,
    whole_lanes,
)
from pcsim.support.compiling import compiled

_U = np.uint64
_HALF_LOG_TAU = 0.5 * np.log(2 * np.pi)


class Workspace(NamedTuple):
    """`work` has a row for each source of variation, and a column for each thing that varies.

    Its rows are the sensor's `channels`, the root's `size`, spare ones, and from `diffuse` on the flat
    directions. Its columns are the channels, then from `first` to `end` the state's `size` and what is carried.
    After either step, the first spare rows hold what the carried columns no longer share with the state.
    The other arrays are scratch.
    """

    work: np.ndarray
    spare: np.ndarray
    numbers: np.ndarray
    places: np.ndarray
    channels: int
    size: int
    diffuse: int
    first: int
    end: int


@compiled()
def new_workspace(root: np.ndarray, flat: np.ndarray, size: int, noises: int, channels: int, carried: int) -> Workspace:
    """A belief's workspace, with room for that many noises and channels, and for `carried` further rows."""
    flats, first = flat.shape[1], whole_lanes(channels)
    sources, end = max(root.shape[1] + noises, size + flats), first + len(root) + carried
    rows = channels + sources + flats
    both = padded_zeros(rows + sources, whole_lanes(end) | WIDTH)  # an odd count of lanes spreads over the cache
    paste(both, channels, first, root.T)
    paste(both, channels + sources, first, flat.T)
    numbers, places = np.empty((4, rows + 1)), np.empty(2 * sources + 2, np.int64)
    return Workspace(both[:rows], both[rows:], numbers, places, channels, size, channels + sources, first, end)


@compiled()
def root_and_flat(space: Workspace, rows: int) -> tuple[np.ndarray, np.ndarray]:
    """The belief's first `rows`."""
    work, flats = space.work.T, len(space.work) - space.diffuse
    return cut(work, space.first, space.channels, rows, space.size), cut(work, space.first, space.diffuse, rows, flats)


@compiled(_nrt=False, forceinline=True)
def _tidy(space: Workspace, sources: int) -> None:
    """Make the root from that many rows of the scratch."""
    triangularise_rows(
        space.work[space.channels :], space.spare[:sources], space.first, space.size, space.end,
        space.places, space.numbers,
    )  # fmt: skip


@compiled(_nrt=False)
def move(space: Workspace, sources: int, transition: np.ndarray, noise: np.ndarray) -> None:
    """Predict from a root of that many `sources`. `transition` is `across`, and `noise` is (source, state)."""
    work, spare, size, first, end = space.work, space.spare, space.size, space.first, space.end
    root, flat = work[space.channels : space.channels + sources], work[space.diffuse :]
    if len(flat):
        multiply_exactly(spare, first, flat, first, transition)
        copy_columns(flat, first, spare[: len(flat)], first, size)
    multiply(spare, first, root, first, transition)
    copy_columns(spare, first + size, root, first + size, end - first - size)
    total = max(sources + len(noise), size)
    clear(spare[sources : sources + len(noise)], first + size, end)
    copy_columns(spare[sources:], first, noise, ZERO, size)
    clear(spare[sources + len(noise) : total], first, end)
    _tidy(space, total)


@compiled(fastmath=FAST, error_model="numpy", _nrt=False)
def _gather(space: Workspace, i: int, low: int, high: int) -> None:
    """Rotate what channel `i` sees of the sources from `low` to `high` into its own source.

    The last goes first, so that a triangular root stays so.
    """
    work, numbers = space.work, space.numbers
    sights, norms, cosines, sines = numbers[0], numbers[1], numbers[2], numbers[3]
    count, square = high - low, work[i, i] ** 2
    norms[count] = work[i, i]
    for j in range(count - 1, -1, -1):
        sights[_U(j)] = work[_U(low + j), _U(i)]
        square += sights[_U(j)] ** 2
        norms[_U(j)] = square
    for j in range(count):
        norms[j] = np.sqrt(norms[j])
    for j in range(count):
        scale = 1 / (norms[j] * norms[j + 1])
        cosines[j], sines[j] = norms[j + 1] ** 2 * scale, sights[j] * scale
    # The channel's own row is kept times its running norm, which saves a product in each rotation.
    head, begin = norms[count], i // WIDTH * WIDTH
    groups = (space.end - begin - 1) // (4 * WIDTH) + 1
    for group in range(groups):  # to and fro, so that the last used is still in the cache
        p, q, r, s = four_lanes(begin + 4 * WIDTH * (groups - 1 - group if i % 2 else group), space.end)
        w, x, y, z = load(work, i, p), load(work, i, q), load(work, i, r), load(work, i, s)
        w, x, y, z = mix(head, w, 0.0, w), mix(head, x, 0.0, x), mix(head, y, 0.0, y), mix(head, z, 0.0, z)
        reach = min(count, s + WIDTH - space.first) if low == space.channels and p >= space.first else count
        for j in range(low + reach - 1, low - 1, -1):
            turn = sights[_U(j - low)], cosines[_U(j - low)], -sines[_U(j - low)]
            if turn[0] != 0:
                w = _turn(work, j, p, turn, w)
                x = _turn(work, j, q, turn, x) if q > p else x
                y = _turn(work, j, r, turn, y) if r > q else y
                z = _turn(work, j, s, turn, z) if s > r else z
        for place, own in ((s, z), (r, y), (q, x), (p, w)):  # a lane that repeats is right only the first time
            store(work, i, place, mix(1 / norms[0], own, 0.0, own))
    for j in range(_U(low), _U(high)):
        work[j, _U(i)] = 0.0


@njit(inline="always")
def _turn(work: np.ndarray, row: int, lane: int, turn: tuple[float, float, float], own: Any) -> Any:
    other = load(work, row, lane)
    store(work, row, lane, mix(turn[1], other, turn[2], own))
    return mix(turn[0], other, 1.0, own)


@compiled(error_model="numpy", _nrt=False)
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


@compiled(fastmath=FAST, error_model="numpy", _nrt=False)
def observe(
    space: Workspace, slope: np.ndarray, sensor: np.ndarray, seen: np.ndarray, whiten: np.ndarray, scored: np.ndarray
) -> float:
    """Update, and leave the gain in the channels' rows. `slope` and `sensor` are `across`.

    It fills `whiten` and `scored`, and returns `constant`, all as in `kalman.Update`.
    """
    work, channels, first, end, diffuse = space.work, space.channels, space.first, space.end, space.diffuse
    displaced, flat = channels + space.size, work[diffuse:]
    copy_columns(work, ZERO, sensor, ZERO, first)
    clear(work[:channels], first, end)
    for j in range(channels):
        if not seen[j]:  # later channels may share its noise
            for i in range(j + 1, channels):
                if seen[i] and work[j, i] != 0:
                    _gather(space, i, j, j + 1)
    multiply(work[channels:], ZERO, work[channels:displaced], first, slope)
    if len(flat):
        clear(work[displaced : displaced + len(flat)], ZERO, end)
        multiply_exactly(flat, ZERO, flat, first, slope)

    constant, absorbed = 0.0, False
    clear(whiten, ZERO, channels)
    for i in range(channels):
        scored[i] = 0.0
        if not seen[i]:
            continue
        _gather(space, i, channels, displaced)
        if absorbed:
            _gather(space, i, displaced, displaced + len(flat))
        found = _gather_flat(flat, i) if len(flat) else -1
        if found < 0:
            scored[i] = 1.0
            constant += _HALF_LOG_TAU + np.log(work[i, i])
        else:  # A flat direction absorbs the whole error, and takes on the error's finite uncertainty.
            constant += _HALF_LOG_TAU + np.log(abs(flat[found, i]))
            scale, absorbed = work[i, i] / flat[found, i], True
            for k in range(i, end):
                work[displaced + found, k] = work[i, k] - scale * flat[found, k]
                work[i, k], flat[found, k] = scale * flat[found, k], 0.0
        whiten[i, i] = inverse = 1 / work[i, i]
        for j in range(i):
            if seen[j]:
                add_scaled(whiten[i], -work[j, i] * inverse, whiten[j])
    if absorbed:
        copy_columns(space.spare, first, work[channels : displaced + len(flat)], first, end - first)
        _tidy(space, space.size + len(flat))
    return constant


@compiled(_nrt=False, forceinline=True)
def show(space: Workspace, report: np.ndarray, shown: np.ndarray) -> None:
    """What the reported values take from the root, and below that from the flat directions."""
    multiply(shown, ZERO, space.work[space.channels : space.channels + space.size], space.first, report)
    if len(shown) > space.size:
        multiply_exactly(shown[space.size :], ZERO, space.work[space.diffuse :], space.first, report)


@compiled(_nrt=False, forceinline=True)
def shift(values: np.ndarray, newest: np.ndarray) -> None:
    """Move carried values along by one sample, in place, and put `newest` first."""
    for i in range(len(values) - 1, -1, -1):
        values[i] = newest[i] if i < len(newest) else values[i - len(newest)]


@compiled(_nrt=False)
def spend(space: Workspace, spent: np.ndarray, sources: int) -> None:
    """Add the variance that a step has left in that many spare rows to what the carried columns have `spent`."""
    lost = space.work[space.channels + space.size :]
    for row in range(sources):
        for i in range(len(spent)):
            spent[i] += lost[row, space.first + space.size + i] ** 2


@compiled(_nrt=False)
def conclude(space: Workspace, shown: np.ndarray, spent: np.ndarray, sd: np.ndarray) -> None:
    """End a sample. Fill `sd` for what is `shown`; or, with any `spent`, for the oldest carried, and shift them on."""
    size, width, end = space.size, len(sd), space.end
    if not len(spent):
        fill_spreads(sd, shown[:size], shown[size:])
        return
    root, flat = space.work[space.channels : space.channels + size], space.work[space.diffuse :]
    spend(space, spent, len(flat))
    fill_spreads(sd, root[:, end - width :], flat[:, end - width :])
    for i in range(width):
        sd[i] = np.sqrt(sd[i] ** 2 + spent[len(spent) - width + i])
    for i in range(len(spent) - 1, -1, -1):
        spent[i] = spent[i - width] if i >= width else 0.0
    for i in range(len(shown)):
        row = space.channels + i if i < size else space.diffuse + i - size
        shift(space.work[row][space.first + size : end], shown[i][:width])


@compiled(_nrt=False)
def note(space: Workspace, spent: np.ndarray, notes: np.ndarray) -> None:
    """Keep the leading columns of the root and of the flat directions, and in the last row `spent`."""
    root = space.work[space.channels : space.channels + space.size]
    copy_columns(notes, ZERO, root, space.first, notes.shape[1])
    copy_columns(notes[space.size :], ZERO, space.work[space.diffuse :], space.first, notes.shape[1])
    for i in range(len(spent)):
        notes[-1, i] = spent[i]


@compiled(_nrt=False)
def as_noted(space: Workspace, spent: np.ndarray, notes: np.ndarray) -> bool:
    """Whether the recursion has settled."""
    work, size = space.work[:, space.first : space.first + notes.shape[1]], space.size
    root, flat = work[space.channels : space.channels + size], work[space.diffuse :]
    same = unchanged(root.T, notes[:size].T) and unchanged(flat.T, notes[size:-1].T)
    return same and unchanged(spent[:, None], notes[-1:, : len(spent)].T)
