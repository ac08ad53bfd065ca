"""A weighted sum of Gaussians, and Runnalls' (2007) way of making it shorter."""

import math
from typing import NamedTuple

import numpy as np

from pcsim._kernels import add_scaled, dot, product, triangularise
from pcsim.gaussian.mixture.inner import inner
from pcsim.support.compiling import compiled

TIE = 1 + 1e-6  # a later candidate must win by this factor, so that rounding never decides between mirror images
_THIN = 1e-12  # of the whole belief's variance: what keeps a flat component's volume finite


class Mixture(NamedTuple):
    """Rows are the latents, and then any that are only carried along, as in `kalman`.

    Attributes:
        weight: (component,), adding to 1.
        mean: (component, row).
        root: (component, row, any), of each covariance. After `merged` it has a column for each latent.
        spent: (component, row), a carried row's variance beyond that.
        origin: (component,), the caller's label, which pieces inherit.
    """

    weight: np.ndarray
    mean: np.ndarray
    root: np.ndarray
    spent: np.ndarray
    origin: np.ndarray


@inner()
def new_mixture(count: int, rows: int, columns: int) -> Mixture:
    blank = np.zeros((count, rows))
    return Mixture(np.zeros(count), blank, np.zeros((count, rows, columns)), blank.copy(), np.zeros(count, np.int64))


@inner()
def narrow_into(root: np.ndarray, spent: np.ndarray, wide: np.ndarray, size: int) -> None:
    """Fill the first `size` columns of `root` with a root like `wide`, and add to `spent` what later rows lose."""
    lower = triangularise(wide, size)
    for i in range(len(lower)):
        for j in range(lower.shape[1]):
            if j < size:
                root[i, j] = lower[i, j]
            else:
                spent[i] += lower[i, j] ** 2


@inner(inline="always")
def _log_volume(means: np.ndarray, spreads: np.ndarray, i: int, j: int, share: float, lower: np.ndarray) -> float:
    """The log determinant of the covariance of components i and j together, where i has this `share`."""
    total, factor = 0.0, 1.0
    for r in range(len(lower)):
        apart = share * (1 - share) * (means[i, r] - means[j, r])
        for c in range(r + 1):
            value = share * spreads[i, r, c] + (1 - share) * spreads[j, r, c] + apart * (means[i, c] - means[j, c])
            for k in range(c):
                value -= lower[r, k] * lower[c, k]
            if c < r:
                lower[r, c] = value * lower[c, c]
            else:
                value = max(value, 0.0) + _THIN
                factor *= value
                if r + 1 < len(lower):
                    lower[r, r] = 1 / math.sqrt(value)
        if factor < 1e-200:
            total, factor = total + math.log(factor), 1.0
    return total + math.log(factor)


@inner()
def _moments(belief: Mixture, focus: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each component's mean and covariance of `focus @ latents`, in units of the whole belief's s.d."""
    count, width = len(belief.weight), len(focus)
    means, spreads, scale = np.empty((count, width)), np.empty((count, width, width)), np.zeros(width)
    for k in range(count):
        root = product(focus, belief.root[k])
        for r in range(width):
            means[k, r] = dot(focus[r], belief.mean[k]) - dot(focus[r], belief.mean[0])
            for c in range(r + 1):
                spreads[k, r, c] = dot(root[r], root[c])
            scale[r] += belief.weight[k] * (spreads[k, r, r] + means[k, r] ** 2)
    for r in range(width):
        scale[r] = 1 / math.sqrt(scale[r] + 1e-24 * dot(focus[r], belief.mean[0]) ** 2 + 1e-300)
    for k in range(count):
        for r in range(width):
            means[k, r] *= scale[r]
            for c in range(r + 1):
                spreads[k, r, c] *= scale[r] * scale[c]
    return means, spreads


@inner(fastmath={"contract"})
def _groups(weight: np.ndarray, means: np.ndarray, spreads: np.ndarray, most: int, tolerance: float) -> np.ndarray:
    """For each component, the one that it joins: cheapest pair first, until `most` are left and the next is dear.

    The arrays are changed. A survivor's `weight` becomes its group's.
    """
    count, width = means.shape
    lower, volume, costs = np.empty((width, width)), np.empty(count), np.empty((count, count))
    least, mate, group = np.full(count, np.inf), np.zeros(count, np.int64), np.arange(count)
    for turn in range(2 * count - 1):
        i, j = turn, -1
        if turn >= count:  # the earlier turns only bring each component in
            i = 0
            for k in range(count):
                i = k if least[k] * TIE < least[i] else i
            if 2 * count - turn <= most and least[i] > tolerance:
                break
            j, share = mate[i], weight[i] / (weight[i] + weight[mate[i]])
            for r in range(width):
                apart = share * (1 - share) * (means[i, r] - means[j, r])
                for c in range(r + 1):
                    both = share * spreads[i, r, c] + (1 - share) * spreads[j, r, c]
                    spreads[i, r, c] = both + apart * (means[i, c] - means[j, c])
            for r in range(width):
                means[i, r] = share * means[i, r] + (1 - share) * means[j, r]
            weight[i], weight[j], least[j] = weight[i] + weight[j], 0.0, np.inf
            for k in range(count):
                group[k] = i if group[k] == j else group[k]
        known = min(turn + 1, count)
        volume[i] = _log_volume(means, spreads, i, i, 1.0, lower)
        for k in range(known):
            if k != i and weight[k] > 0:
                share = weight[i] / (weight[i] + weight[k])
                growth = _log_volume(means, spreads, i, k, share, lower) - share * volume[i] - (1 - share) * volume[k]
                costs[i, k] = costs[k, i] = (weight[i] + weight[k]) * (growth if growth > 1e-9 else 1e-9) / 2
        for k in range(known):
            if weight[k] > 0 and (k == i or mate[k] == j or (mate[k] == i and turn >= count)):
                least[k] = np.inf
                for other in range(known):
                    if other != k and weight[other] > 0 and costs[k, other] * TIE < least[k]:
                        least[k], mate[k] = costs[k, other], other
            elif weight[k] > 0 and costs[k, i] * TIE < least[k]:
                least[k], mate[k] = costs[k, i], i
    return group


@compiled(error_model="numpy")
def merged(belief: Mixture, focus: np.ndarray, most: int, tolerance: float) -> tuple[Mixture, np.ndarray]:
    """At most `most` components, heaviest first, with the same mean and covariance; and the heaviest member of each.

    Pairs that differ by under `tolerance` nats in `focus @ latents` are merged in any case.
    """
    (count, rows, columns), size = belief.root.shape, focus.shape[1]
    weight, group = belief.weight.copy(), np.zeros(1, np.int64)
    if count > 1:
        means, spreads = _moments(belief, focus)
        group = _groups(weight, means, spreads, most, tolerance)
    left = 0
    for k in range(count):
        left += group[k] == k
    out, leads = new_mixture(left, rows, size), np.empty(left, np.int64)
    for place in range(left):
        head, members = 0, 0
        for k in range(count):
            head = k if weight[k] > TIE * weight[head] else head
        out.weight[place], weight[head], leads[place] = weight[head], 0.0, head
        for k in range(count):
            if group[k] == head:
                members += 1
                leads[place] = k if belief.weight[k] > TIE * belief.weight[leads[place]] else leads[place]
                add_scaled(out.mean[place], belief.weight[k] / out.weight[place], belief.mean[k])
                add_scaled(out.spent[place], belief.weight[k] / out.weight[place], belief.spent[k])
        wide, first = np.zeros((rows, members * (columns + 1))), 0
        for k in range(count):
            if group[k] == head:
                share = math.sqrt(belief.weight[k] / out.weight[place])
                for i in range(rows):
                    wide[i, first] = share * (belief.mean[k, i] - out.mean[place, i])
                    add_scaled(wide[i, first + 1 : first + 1 + columns], share, belief.root[k, i])
                first += columns + 1
        narrow_into(out.root[place], out.spent[place], wide, size)
        out.origin[place] = belief.origin[leads[place]]
    return out, leads
