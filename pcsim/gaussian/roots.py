"""Dense linear algebra on square roots of covariances."""

import numpy as np
from llvmlite.binding import add_symbol
from numba import njit, types
from numba.extending import get_cython_function_address

from pcsim.gaussian.lanes import WIDTH, load, mix, store

FAST = {"contract", "reassoc", "nsz"}  # lets loops vectorise, and still respects NaN
CANCELLED = 1e-10  # a sum this far below its terms is rounding error
_U = np.uint64  # unsigned indices let loops vectorise

add_symbol("pcsim_dgeqrf", get_cython_function_address("scipy.linalg.cython_lapack", "dgeqrf"))
_dgeqrf = types.ExternalFunction("pcsim_dgeqrf", types.void(*[types.voidptr] * 8))


@njit(cache=True, fastmath=FAST, inline="always")
def add_scaled(target: np.ndarray, scale: float, source: np.ndarray) -> None:
    for k in range(len(target)):
        target[k] += scale * source[k]


@njit(cache=True, fastmath=FAST, inline="always")
def dot(a: np.ndarray, b: np.ndarray) -> float:
    total = 0.0
    for k in range(len(a)):
        total += a[k] * b[k]
    return total


@njit(cache=True, inline="always")
def padded_zeros(rows: int, columns: int) -> np.ndarray:
    """Zeros, with each row lengthened to whole `lanes`."""
    return np.zeros((rows, (columns + WIDTH - 1) // WIDTH * WIDTH))


@njit(cache=True)
def paste(target: np.ndarray, row: int, column: int, block: np.ndarray) -> None:
    for i in range(block.shape[0]):
        for j in range(_U(block.shape[1])):
            target[row + i, _U(column) + j] = block[i, j]


@njit(cache=True)
def cut(source: np.ndarray, row: int, column: int, rows: int, columns: int) -> np.ndarray:
    block = np.empty((rows, columns))
    for i in range(rows):
        for j in range(_U(columns)):
            block[i, j] = source[row + i, _U(column) + j]
    return block


@njit(cache=True)
def beside(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    both = np.empty((len(left), left.shape[1] + right.shape[1]))
    paste(both, 0, 0, left)
    paste(both, 0, left.shape[1], right)
    return both


@njit(cache=True, fastmath=FAST)
def product(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """`a` times the leading rows of `b`, skipping zeros where `a` is small or sparse."""
    rows, inner = a.shape
    if rows * inner * b.shape[1] > 4000:
        filled = 0
        for value in a.ravel():
            filled += value != 0
        if 6 * filled > a.size:
            return np.dot(a, b[:inner])
    out = np.zeros((rows, b.shape[1]))
    for i in range(rows):
        for k in range(inner):
            if a[i, k] != 0:
                add_scaled(out[i], a[i, k], b[k])
    return out


@njit(cache=True)
def exact_product(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """`product`, with entries that cancel set to exactly zero."""
    out = np.zeros((len(a), b.shape[1]))
    for i in range(len(a)):
        for j in range(b.shape[1]):
            total = size = 0.0
            for k in range(a.shape[1]):
                total += a[i, k] * b[k, j]
                size += abs(a[i, k] * b[k, j])
            out[i, j] = total if abs(total) > CANCELLED * size else 0.0
    return out


@njit(cache=True, fastmath=FAST, error_model="numpy")
def triangularise(wide: np.ndarray, leading: int) -> np.ndarray:
    """Rotate columns until the `leading` rows are lower triangular, with no negative diagonal.

    The result times its transpose equals that of `wide`, and it has at least `leading` columns.
    """
    rows, columns = wide.shape
    # In staircase order each reflection touches only the columns that have begun.
    first = np.full(columns, leading)
    for i in range(leading - 1, -1, -1):
        for j in range(columns):
            first[j] = i if wide[i, j] != 0 else first[j]
    ends = np.zeros(leading + 2, np.int64)
    for j in range(columns):
        ends[first[j] + 1] += 1
    effort = 0
    for i in range(leading):
        ends[i + 1] += ends[i]
        effort += max(ends[i + 1] - i, 0)
    out = np.zeros((rows, max(columns, leading)))
    if effort > 150 * leading and rows > 400:
        paste(out, 0, 0, wide)
        _by_lapack(out)
        return out
    work, mirror = padded_zeros(out.shape[1], rows), np.empty(out.shape[1])
    for j in range(columns):
        place = ends[first[j]]
        for i in range(first[j], rows):
            work[place, i] = wide[i, j]
        ends[first[j]] += 1
    for i in range(leading):
        head, tail, end = work[i, i], 0.0, ends[i]
        for j in range(i + 1, end):
            mirror[j] = work[j, i]
            tail += mirror[j] ** 2
        if tail > 1e-290:
            norm = np.sqrt(head * head + tail) * (-1.0 if head > 0 else 1.0)
            mirror[i] = head - norm
            scale = 1 / norm / mirror[i]
            for k in range((i + 1) // WIDTH * WIDTH, rows, WIDTH):
                # Two running sums, so that neither waits for the other.
                even, odd = load(work, i, k), load(work, end - 1, k)
                even, odd = (mix(mirror[i], even, 0.0, even), mix(mirror[end - 1] * ((end - i + 1) % 2), odd, 0.0, odd))
                for j in range(i + 1, end - 1, 2):
                    even = mix(mirror[j], load(work, j, k), 1.0, even)
                    odd = mix(mirror[j + 1], load(work, j + 1, k), 1.0, odd)
                along = mix(scale, even, scale, odd)
                for j in range(i, end):
                    store(work, j, k, mix(mirror[j], along, 1.0, load(work, j, k)))
            work[i, i] = norm
        for j in range(i + 1, ends[i]):
            work[j, i] = 0.0
        sign = -1.0 if work[i, i] < 0 else 1.0
        for k in range(i, rows):
            out[k, i] = sign * work[i, k]
    for j in range(leading, columns):
        for k in range(leading, rows):
            out[k, j] = work[j, k]
    return out


@njit(cache=True)
def _by_lapack(matrix: np.ndarray) -> None:
    rows, columns = matrix.shape
    sizes = np.array([columns, rows, 64 * rows, 0], np.int32)
    scales, work = np.empty(rows), np.empty(64 * rows)
    m, n, length, status = sizes[0:].ctypes, sizes[1:].ctypes, sizes[2:].ctypes, sizes[3:].ctypes
    _dgeqrf(m, n, matrix.ctypes, m, scales.ctypes, work.ctypes, length, status)
    for i in range(rows):
        if i < columns:
            scales[i] = -1.0 if matrix[i, i] < 0 else 1.0
        for j in range(columns):
            matrix[i, j] = matrix[i, j] * scales[j] if j <= i else 0.0
    work[0] += sizes[3]  # keeps both arrays alive through the call


@njit(cache=True)
def narrow(wide: np.ndarray) -> np.ndarray:
    """A square, lower-triangular root of the same covariance."""
    return cut(triangularise(wide, len(wide)), 0, 0, len(wide), len(wide))


@njit(cache=True, fastmath=FAST)
def unchanged(new: np.ndarray, old: np.ndarray) -> bool:
    """Whether a recursion has settled: each row is the same to twelve digits."""
    for i in range(len(new)):
        change = 0.0
        for j in range(new.shape[1]):
            change += (new[i, j] - old[i, j]) ** 2
        if not change <= 1e-24 * dot(new[i], new[i]):
            return False
    return True


@njit(cache=True, fastmath=FAST)
def spreads(root: np.ndarray, flat: np.ndarray) -> np.ndarray:
    """Each row's standard deviation; infinite where it leans on a flat direction."""
    out = np.empty(len(root))
    for i in range(len(root)):
        out[i] = np.inf if dot(flat[i], flat[i]) > 0 else np.sqrt(dot(root[i], root[i]))
    return out
