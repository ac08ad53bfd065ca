"""Dense linear algebra on square roots of covariances."""

import numpy as np
from llvmlite.binding import add_symbol
from numba import types
from numba.extending import get_cython_function_address

from pcsim._kernels.lanes import WIDTH, load, mix, store
from pcsim.support.compiling import compiled

FAST = {"contract", "reassoc", "nsz"}  # lets loops vectorise, and still respects NaN
CANCELLED = 1e-10  # a sum this far below its terms is rounding error
ZERO = np.int64(0)  # Numba compiles a function once more for each plain 0 that it is given
_U = np.uint64  # unsigned indices let loops vectorise

add_symbol("pcsim_dgeqrf", get_cython_function_address("scipy.linalg.cython_lapack", "dgeqrf"))
_dgeqrf = types.ExternalFunction("pcsim_dgeqrf", types.void(*[types.voidptr] * 8))


@compiled(fastmath=FAST, inline="always")
def add_scaled(target: np.ndarray, scale: float, source: np.ndarray) -> None:
    for k in range(len(target)):
        target[k] += scale * source[k]


@compiled(fastmath=FAST, inline="always")
def dot(a: np.ndarray, b: np.ndarray) -> float:
    total = 0.0
    for k in range(len(a)):
        total += a[k] * b[k]
    return total


@compiled(inline="always")
def whole_lanes(columns: int) -> int:
    return (columns + WIDTH - 1) // WIDTH * WIDTH


@compiled()
def padded_zeros(rows: int, columns: int) -> np.ndarray:
    """Zeros, with each row lengthened to whole `lanes`, none of which straddles two cache lines."""
    columns = whole_lanes(columns)
    room = np.zeros(rows * columns + WIDTH)
    first = -(np.int64(room.ctypes.data) // room.itemsize) % WIDTH
    return room[first : first + rows * columns].reshape(rows, columns)


@compiled()
def across(matrix: np.ndarray) -> np.ndarray:
    """The transpose, padded to whole `lanes`."""
    out = padded_zeros(matrix.shape[1], len(matrix))
    paste(out, 0, 0, matrix.T)
    return out


@compiled(_nrt=False, forceinline=True)
def copy_columns(target: np.ndarray, column: int, source: np.ndarray, first: int, count: int) -> None:
    """`target[:, column : column + count] = source[:, first : first + count]`, for the rows of `source`."""
    whole = count // WIDTH * WIDTH
    for i in range(len(source)):
        for k in range(0, whole, WIDTH):
            store(target, i, column + k, load(source, i, first + k))
        for k in range(count % WIDTH):
            target[_U(i), _U(column + whole + k)] = source[_U(i), _U(first + whole + k)]


@compiled(_nrt=False, forceinline=True)
def clear(matrix: np.ndarray, first: int, last: int) -> None:
    """Zero those columns."""
    for i in range(len(matrix)):
        for k in range(_U(first), _U(last)):
            matrix[i, k] = 0.0


@compiled(_nrt=False)
def paste(target: np.ndarray, row: int, column: int, block: np.ndarray) -> None:
    for i in range(block.shape[0]):
        for j in range(_U(block.shape[1])):
            target[row + i, _U(column) + j] = block[i, j]


@compiled()
def cut(source: np.ndarray, row: int, column: int, rows: int, columns: int) -> np.ndarray:
    block = np.empty((rows, columns))
    for i in range(rows):
        for j in range(_U(columns)):
            block[i, j] = source[row + i, _U(column) + j]
    return block


@compiled()
def beside(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    both = np.empty((len(left), left.shape[1] + right.shape[1]))
    paste(both, 0, 0, left)
    paste(both, 0, left.shape[1], right)
    return both


@compiled(fastmath=FAST)
def product(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """`a` times the leading rows of `b`, skipping zeros where `a` is small or sparse."""
    rows, inner = a.shape
    if rows * inner * b.shape[1] > 4000:  # BLAS repays its call only on large, dense matrices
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


@compiled(_nrt=False, forceinline=True)
def _used(matrix: np.ndarray, row: int, first: int) -> bool:
    """Whether a lane holds anything."""
    found = False
    for k in range(WIDTH):
        found |= matrix[_U(row), _U(first) + _U(k)] != 0
    return found


@compiled(_nrt=False)
def multiply(out: np.ndarray, column: int, a: np.ndarray, first: int, b: np.ndarray) -> None:
    """`out[:, column:] = a[:, first:] @ b`, as far as the padded `b` reaches. It skips zeros at their edges."""
    rows, (inner, columns) = len(a), b.shape
    for left in range(0, columns if inner else 0, 2 * WIDTH):
        # Tiles are four rows by two lanes. At an edge the last row or lane stands in for those beyond it.
        right, low, high = min(left + WIDTH, columns - WIDTH), 0, inner
        while high - low > WIDTH and not (_used(b, high - 1, left) | _used(b, high - 1, right)):
            high -= 1
        while high - low > WIDTH and not (_used(b, low, left) | _used(b, low, right)):
            low += 1
        for top in range(0, rows, 4):
            p, q, r, s = _U(top), _U(min(top + 1, rows - 1)), _U(min(top + 2, rows - 1)), _U(min(top + 3, rows - 1))
            begin = low
            while high - begin > WIDTH and not (
                _used(a, p, first + begin) | _used(a, q, first + begin)
                | _used(a, r, first + begin) | _used(a, s, first + begin)
            ):  # fmt: skip
                begin += WIDTH
            x = load(b, begin, left)
            pl = pr = ql = qr = rl = rr = sl = sr = mix(0.0, x, 0.0, x)
            for k in range(begin, high):
                at, x, y = _U(first + k), load(b, k, left), load(b, k, right)
                pl, pr = mix(a[p, at], x, 1.0, pl), mix(a[p, at], y, 1.0, pr)
                ql, qr = mix(a[q, at], x, 1.0, ql), mix(a[q, at], y, 1.0, qr)
                rl, rr = mix(a[r, at], x, 1.0, rl), mix(a[r, at], y, 1.0, rr)
                sl, sr = mix(a[s, at], x, 1.0, sl), mix(a[s, at], y, 1.0, sr)
            for row, one, other in ((p, pl, pr), (q, ql, qr), (r, rl, rr), (s, sl, sr)):
                store(out, row, column + left, one)
                store(out, row, column + right, other)
    if not inner:
        clear(out[:rows], column, column + columns)


@compiled(_nrt=False)
def multiply_exactly(out: np.ndarray, column: int, a: np.ndarray, first: int, b: np.ndarray) -> None:
    """As `multiply`, with entries that cancel set to exactly zero. `b` need not be padded."""
    for i in range(len(a)):
        used = False
        for k in range(len(b)):
            used |= a[i, first + k] != 0
        for j in range(b.shape[1]):
            total = size = 0.0
            for k in range(len(b) if used else 0):
                total += a[i, first + k] * b[k, j]
                size += abs(a[i, first + k] * b[k, j])
            out[i, column + j] = total if abs(total) > CANCELLED * size else 0.0


@compiled()
def exact_product(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """`product`, with entries that cancel set to exactly zero."""
    out = np.empty((len(a), b.shape[1]))
    multiply_exactly(out, ZERO, a, ZERO, b[: a.shape[1]])
    return out


@compiled(inline="always")
def four_lanes(first: int, end: int) -> tuple[int, int, int, int]:
    """Lanes to work on together, so that none waits for its last result. The last before `end` may repeat."""
    last = (end - 1) // WIDTH * WIDTH
    return first, min(first + WIDTH, last), min(first + 2 * WIDTH, last), min(first + 3 * WIDTH, last)


@compiled(fastmath=FAST, error_model="numpy", _nrt=False, forceinline=True)
def _mirror(values: np.ndarray) -> tuple[float, float]:
    """Make `values` the v of the reflection I + scale v vᵀ that leaves them only a head. Returns both numbers."""
    head, tail = values[0], dot(values[1:], values[1:])
    if not tail > 1e-290:  # nearer underflow, the scale could overflow
        return 0.0, head
    norm = np.sqrt(head * head + tail) * (-1.0 if head > 0 else 1.0)
    values[0] = head - norm
    return 1 / norm / values[0], norm


@compiled(fastmath=FAST, error_model="numpy", _nrt=False)
def _reflect(work: np.ndarray, column: int, count: int, end: int, mirrors: np.ndarray) -> None:
    """Reflect the rows until `count` columns, one or two, are upper triangular with no negative diagonal.

    Two reflections take no more passes over the rows than one.
    """
    one, two, last = mirrors[0][: len(work)], mirrors[1][: len(work)], column + count - 1
    for j in range(len(work)):
        one[j], two[j] = work[j, _U(column)], work[j, _U(last)]
    scale, head = _mirror(one)
    add_scaled(two, scale * dot(one, two), one)
    corner, two[0] = two[0], 0.0
    next_scale, next_head = _mirror(two[1:]) if count == 2 else (0.0, 0.0)
    overlap = next_scale * dot(one, two)
    for first in range((last + 1) // WIDTH * WIDTH, end, 4 * WIDTH):
        p, q, r, s = four_lanes(first, end)
        a = load(work, 0, p)
        p1 = q1 = r1 = s1 = p2 = q2 = r2 = s2 = mix(0.0, a, 0.0, a)
        for j in range(len(work)):
            a, b, c, d = load(work, j, p), load(work, j, q), load(work, j, r), load(work, j, s)
            u, v = one[j], two[j]
            p1, q1, r1, s1 = mix(u, a, 1.0, p1), mix(u, b, 1.0, q1), mix(u, c, 1.0, r1), mix(u, d, 1.0, s1)
            p2, q2, r2, s2 = mix(v, a, 1.0, p2), mix(v, b, 1.0, q2), mix(v, c, 1.0, r2), mix(v, d, 1.0, s2)
        for j in range(len(work)):
            u, v = scale * (one[j] + overlap * two[j]), next_scale * two[j]
            store(work, j, p, mix(u, p1, 1.0, mix(v, p2, 1.0, load(work, j, p))))
            if q > p:
                store(work, j, q, mix(u, q1, 1.0, mix(v, q2, 1.0, load(work, j, q))))
            if r > q:
                store(work, j, r, mix(u, r1, 1.0, mix(v, r2, 1.0, load(work, j, r))))
            if s > r:
                store(work, j, s, mix(u, s1, 1.0, mix(v, s2, 1.0, load(work, j, s))))
    for j in range(count):
        if (next_head if j else head) < 0:
            for k in range((last + 1) // WIDTH * WIDTH, end, WIDTH):
                store(work, j, k, mix(-1.0, load(work, j, k), 0.0, load(work, j, k)))
    for j in range(len(work)):
        work[j, _U(column)] = work[j, _U(last)] = 0.0
    work[0, _U(column)] = abs(head)
    if count == 2:
        work[0, _U(last)], work[1, _U(last)] = -corner if head < 0 else corner, abs(next_head)


@compiled(_nrt=False)
def triangularise_rows(
    work: np.ndarray, given: np.ndarray, first: int, leading: int, end: int, places: np.ndarray, mirrors: np.ndarray
) -> None:
    """Rotate the rows of `given` into `work`, until the `leading` columns from `first` are upper triangular.

    Both are padded, and have `leading` rows or more. The columns from `first`, where a lane begins, to `end`
    take part. `places` is scratch for twice their rows and two more, and `mirrors` is (2, rows).
    """
    # In staircase order each reflection touches only the rows that have begun.
    begins, ends = places[: len(given)], places[len(given) :]
    for i in range(leading + 2):
        ends[i] = 0
    for j in range(len(given)):
        i = 0
        while i < leading and given[j, _U(first + i)] == 0:
            i += 1
        begins[j] = i
        ends[i + 1] += 1
    effort = 0
    for i in range(leading):
        ends[i + 1] += ends[i]
        effort += max(ends[i + 1] - i, 0)
    for j in range(len(given)):
        for k in range(first, end, WIDTH):
            store(work, ends[begins[j]], k, load(given, j, k))
        ends[begins[j]] += 1
    if effort > 150 * leading and end - first > 400:  # deep and wide enough for LAPACK's blocks
        _by_lapack(work[: len(given), first:end])
        return
    for i in range(0, leading, 2):
        count = min(2, leading - i)
        _reflect(work[i : max(ends[i + count - 1], i + count)], first + i, count, end, mirrors)


@compiled()
def triangularise(wide: np.ndarray, leading: int) -> np.ndarray:
    """Rotate columns until the `leading` rows are lower triangular, with no negative diagonal.

    The result times its transpose equals that of `wide`, and it has at least `leading` columns.
    """
    rows, count = len(wide), max(wide.shape[1], leading)
    both = padded_zeros(2 * count, rows)
    work, given = both[:count], both[count:]
    paste(given, 0, 0, wide.T)
    triangularise_rows(work, given, ZERO, leading, rows, np.empty(2 * count + 2, np.int64), np.empty((2, count)))
    return cut(work.T, 0, 0, rows, count)


@compiled(_nrt=True)
def _by_lapack(given: np.ndarray) -> None:
    matrix = cut(given.T, 0, 0, given.shape[1], len(given))
    rows, columns = matrix.shape
    sizes = np.array([columns, rows, 64 * rows, 0], np.int32)
    scales, work = np.empty(rows), np.empty(64 * rows)
    m, n, length, status = sizes[0:].ctypes, sizes[1:].ctypes, sizes[2:].ctypes, sizes[3:].ctypes
    _dgeqrf(m, n, matrix.ctypes, m, scales.ctypes, work.ctypes, length, status)
    for i in range(rows):
        if i < columns:
            scales[i] = -1.0 if matrix[i, i] < 0 else 1.0
        for j in range(columns):
            given[j, i] = matrix[i, j] * scales[j] if j <= i else 0.0
    work[0] += sizes[3]  # keeps both arrays alive through the call


@compiled()
def narrow(wide: np.ndarray) -> np.ndarray:
    """A square, lower-triangular root of the same covariance."""
    return cut(triangularise(wide, len(wide)), 0, 0, len(wide), len(wide))


@compiled(fastmath=FAST, _nrt=False)
def unchanged(new: np.ndarray, old: np.ndarray, tolerance: float = 1e-12) -> bool:
    """Whether a recursion has settled: each row is the same to this share of its length."""
    for i in range(len(new)):
        change = 0.0
        for j in range(new.shape[1]):
            change += (new[i, j] - old[i, j]) ** 2
        if not change <= tolerance**2 * dot(new[i], new[i]):
            return False
    return True


@compiled(fastmath=FAST, _nrt=False, forceinline=True)
def fill_spreads(out: np.ndarray, root: np.ndarray, flat: np.ndarray) -> None:
    """`spreads` of the transposes, for as many columns as `out` has room."""
    for i in range(len(out)):
        out[i] = 0.0
    for j in range(len(root)):
        for i in range(len(out)):
            out[i] += root[j, i] ** 2
    for i in range(len(out)):
        out[i] = np.sqrt(out[i])
    for j in range(len(flat)):
        for i in range(len(out)):
            out[i] = np.inf if flat[j, i] ** 2 > 0 else out[i]


@compiled()
def spreads(root: np.ndarray, flat: np.ndarray) -> np.ndarray:
    """Each row's standard deviation; infinite where it leans on a flat direction."""
    out = np.empty(len(root))
    fill_spreads(out, root.T, flat.T)
    return out
