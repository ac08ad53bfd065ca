"""Every model over a few Gaussian switches, and their average, at a constant cost per model.

Parameters are decided one after another: an absent one loses its row, and a present one is integrated out.
Models that agree so far share the work. The pass back averages θ_j given the later parameters in the same
way. The last axis of each array runs over the models decided so far; a new switch becomes their highest bit.
"""

import numpy as np

from pcsim.support.compiling import compiled


def in_order(position: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The parameters that follow a switch (`position` is not -1), switch by switch, and which is the first of each."""
    members = np.argsort(position, kind="stable")[np.count_nonzero(position < 0) :]
    bits = position[members]
    return members, bits != np.append(-1, bits[:-1])


@compiled(error_model="numpy", fastmath={"contract"})
def eliminate(table: np.ndarray, opens: np.ndarray, cost: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each model's log partition function less `cost` per parameter, and the conditionals for `average`.

    `table` is [[P, k], [kᵀ, 0]] with a switch's parameters side by side, and `opens` marks the first of each.
    """
    size = len(opens)
    work, scores = np.empty((size + 1, size + 1, 1)), np.zeros(1)
    for i in range(size + 1):
        for j in range(size + 1):
            work[i, j, 0] = table[i, j]
    length, models = 0, 1
    for level in range(size):
        models *= 2 if opens[level] else 1
        length += (size - level + 1) * models // 2
    conditionals, used = np.empty(length), 0
    for level in range(size):
        rest, count = size - level, len(scores)
        half = count if opens[level] else count // 2
        source = count - half  # where the models that have this parameter come from
        # Its variance, then its row times that.
        conditional = conditionals[used : used + (rest + 1) * half].reshape(rest + 1, half)
        used += conditional.size
        following, following_scores = np.empty((rest, rest, 2 * half)), np.empty(2 * half)
        variance, pivot, last = conditional[0], work[0, 0, source:], work[0, rest, source:]
        for m in range(half):
            variance[m] = 1 / pivot[m]
            change = 0.5 * (last[m] * last[m] * variance[m] + np.log(variance[m])) - cost[level]
            following_scores[m], following_scores[half + m] = scores[m], scores[source + m] + change
        for i in range(1, rest + 1):
            ratio, row = conditional[i], work[0, i, source:]
            for m in range(half):
                ratio[m] = row[m] * variance[m]
            for j in range(i, rest + 1 if i < rest else 0):
                absent, present = following[i - 1, j - 1], following[i - 1, j - 1, half:]
                old, old_present, other = work[i, j], work[i, j, source:], work[0, j, source:]
                for m in range(half):
                    absent[m] = old[m]
                for m in range(half):
                    present[m] = old_present[m] - ratio[m] * other[m]
        work, scores = following, following_scores
    return scores, conditionals


@compiled(error_model="numpy", fastmath={"contract"})
def average(conditionals: np.ndarray, opens: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mixture's mean and covariance, for `weights` that sum to 1."""
    size = len(opens)
    unused = len(conditionals)
    mean, cov = np.empty((0, len(weights))), np.empty((0, 0, len(weights)))
    for level in range(size - 1, -1, -1):
        rest, half = size - level, len(weights) // 2
        conditional = conditionals[unused - (rest + 1) * half : unused].reshape(rest + 1, half)
        unused -= conditional.size
        # The new parameter's moments in the models that have it.
        centre, spread = np.empty(half), np.zeros((rest, half))
        for m in range(half):
            centre[m], spread[0, m] = conditional[rest, m], conditional[0, m]
        for i in range(1, rest):
            for j in range(1, rest):
                known = cov[min(i, j) - 1, max(i, j) - 1, half:]
                for m in range(half):
                    spread[i, m] -= conditional[j, m] * known[m]
            for m in range(half):
                centre[m] -= conditional[i, m] * mean[i - 1, half + m]
                spread[0, m] -= conditional[i, m] * spread[i, m]
        # At a switch's first parameter its two branches merge; at its others they stay apart.
        count = half if opens[level] else 2 * half
        target = count - half
        merged, share = np.zeros(count), np.ones(half)
        new_mean, new_cov = np.zeros((rest, count)), np.zeros((rest, rest, count))
        for m in range(half):
            merged[m] = weights[m]
            merged[target + m] += weights[half + m]
            if opens[level] and merged[m] > 0:
                share[m] = weights[half + m] / merged[m]
        gap = np.empty((rest, half))
        for i in range(rest):
            present = mean[i - 1, half:] if i else centre
            for m in range(half if i else 0):
                new_mean[i, m] = mean[i - 1, m]
            mixed = new_mean[i, target:]
            for m in range(half):
                gap[i, m] = present[m] - mixed[m]
                mixed[m] += share[m] * gap[i, m]
        for i in range(rest):
            for j in range(i, rest):
                present = cov[i - 1, j - 1, half:] if i else spread[j]
                for m in range(half if i else 0):
                    new_cov[i, j, m] = cov[i - 1, j - 1, m]
                mixed = new_cov[i, j, target:]
                for m in range(half):
                    mixed[m] = (1 - share[m]) * (mixed[m] + share[m] * gap[i, m] * gap[j, m])
                    mixed[m] += share[m] * present[m]
        mean, cov, weights = new_mean, new_cov, merged
    for i in range(size):
        for j in range(i):
            cov[i, j, 0] = cov[j, i, 0]
    return mean.reshape(size), cov.reshape(size, size)


@compiled()
def marginals(weights: np.ndarray, width: int) -> np.ndarray:
    """The probability that each of `width` switches is on. Overwrites the models' `weights`."""
    probabilities = np.empty(width)
    for bit in range(width - 1, -1, -1):
        half, off, on = 1 << bit, 0.0, 0.0
        for m in range(half):
            off, on = off + weights[m], on + weights[half + m]
            weights[m] += weights[half + m]
        probabilities[bit] = on / (off + on)
    return probabilities
