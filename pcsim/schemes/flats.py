"""Finding the way off a flat place, where slopes say nothing of a lower free energy nearby.

Moves are in units of the prior's spread, and errors are whitened, with the prior's among them. The search looks along
the axes of the belief that the slopes leave, so it reaches far only where they are flat.
"""

from collections.abc import Callable
from functools import lru_cache

import numpy as np

Errors = Callable[[np.ndarray], np.ndarray]  # from moves (any, unit) to errors (any, error)
_REACHES = np.array([0.5, 1, 2, 4, 8])  # s.d. at which each axis is tried
REACH = 3**0.5  # s.d. at which two points and the mean stand for a whole belief, as in Gauss and Hermite's rule
_STEEP = 3.0  # times the prior's slope; a descent needs no help where every slope is steeper
_GAIN = 0.25  # of the summed squares: a point that gains less on the slopes' promise is not worth the move
_ZOOMS, _POINTS = 12, np.linspace(0, 1, 5)  # enough for a valley a millionth as wide as the prior


@lru_cache(16)
def diagonals(size: int) -> np.ndarray:
    """Rows of ±1 in which every pair of axes both agrees and differs, so that a product of the two shows."""
    bits = np.arange((size - 1).bit_length() + (size > 1))
    return 1.0 - 2 * (np.arange(size) >> bits[:, None] & 1)


def way_out(errors_at: Errors, errors: np.ndarray, slopes: np.ndarray) -> np.ndarray | None:
    """A move to smaller errors than their `slopes` (error, unit) could lead to, or None if none is found."""
    if not slopes.size or not errors @ errors > _GAIN or not np.isfinite(slopes).all():
        return None
    left, sizes, right = np.linalg.svd(slopes, full_matrices=False)
    explained = errors @ left
    promised, unexplained = explained @ explained, errors - left @ explained
    # While the slopes still promise much, the units are not stuck, and a leap would only throw them off.
    if (bar := unexplained @ unexplained - max(_GAIN, promised)) <= 0 or sizes[-1] > _STEEP:
        return None
    axes = right.T / np.maximum(sizes, 1e-12 * sizes[0]) @ right  # the symmetric root, which keeps to the prior's axes
    rays = np.vstack([axes, diagonals(len(axes)) @ axes / len(axes) ** 0.5])
    with np.errstate(all="ignore"):
        moves, squares = _along(errors_at, errors, np.vstack([rays, -rays]), bar)
        if not len(moves):
            return None
        # Several units may each need their own move. Of two equal moves the first is taken, whatever the rounding.
        order = np.argsort(squares * (1 + 1e-9 * np.arange(len(squares))))
        move, least = moves[order[0]], squares[order[0]]
        for other in moves[order[1:]]:
            if (square := (errors_at((move + other)[None]) ** 2).sum()) < least - _GAIN:
                move, least = move + other, square
    return move


def short_of(errors_at: Errors, errors: np.ndarray, slopes: np.ndarray) -> np.ndarray | None:
    """Where slopes are so nearly flat that they lead past the valley and uphill, the move to that valley."""
    step = np.linalg.lstsq(slopes, -errors)[0]
    with np.errstate(all="ignore"):
        if (errors_at(step[None]) ** 2).sum() < errors @ errors + _GAIN:
            return None
        return next(iter(_along(errors_at, errors, step[None] / _REACHES[-1], errors @ errors - _GAIN)[0]), None)


def _along(errors_at: Errors, errors: np.ndarray, rays: np.ndarray, bar: float) -> tuple[np.ndarray, np.ndarray]:
    """The best move on each ray that gets below the `bar`, and its summed squares."""

    def at(reaches: np.ndarray) -> np.ndarray:
        return errors_at((reaches[..., None] * rays[:, None]).reshape(-1, rays.shape[1])).reshape(*reaches.shape, -1)

    reaches = np.tile(np.append(0, _REACHES), (len(rays), 1))
    found = np.concatenate([np.tile(errors, (len(rays), 1, 1)), at(reaches[:, 1:])], axis=1)
    for zoom in range(_ZOOMS + 1):
        # A precise sample's valley lies between two points, where a straight line through their errors is least.
        squares, steps = np.nan_to_num((found**2).sum(2), nan=np.inf), np.diff(found, axis=1)
        share = np.clip(np.nan_to_num(-(found[:, :-1] * steps).sum(2) / (steps**2).sum(2)), 0, 1)
        between = np.fmin(((found[:, :-1] + share[..., None] * steps) ** 2).sum(2), squares[:, :-1])
        hopeful = between.min(1) < bar
        if zoom == _ZOOMS or (squares.min(1) - between.min(1) < _GAIN / 4)[hopeful].all():
            break
        rays, best = rays[hopeful], between[hopeful].argmin(1)[:, None]
        low, high = (np.take_along_axis(reaches[hopeful], best + k, 1) for k in (0, 1))
        found = at(reaches := low + (high - low) * _POINTS)
    moves, kept = np.take_along_axis(reaches, squares.argmin(1)[:, None], 1) * rays, squares.min(1) < bar
    return moves[kept], squares.min(1)[kept]
