"""A Gaussian under any choice of parameters, updated as they are switched on and off.

With precision P and information k, the table is [[P, k], [kᵀ, 0]] swept on the parameters K that are on. It
holds −Σ = −(P_KK)⁻¹ and the mean for those, and Schur complements for the rest. Switching j either way
changes the log partition function by r²/2d − ½ ln|d|, where d is its diagonal entry and r its last, and
changes the table by rank one.

The log evidence is the posterior's log partition function less the prior's. A correlated prior is a second
layer of the table; an independent one is a fixed cost per parameter.
"""

import numpy as np
from scipy.linalg import blas, lapack

from pcsim.bmr.matrices import cholesky, log_determinant
from pcsim.bmr.switches import TIE
from pcsim.errors import NumericalError
from pcsim.support.compiling import compiled

PANEL = 64  # rank-one updates wait, and reach the table together in one matrix product
PATIENCE = 150  # moves that a walk makes without finding a better model; bounds the cost of a fruitless one
LEAST_FIND = 1e-6  # nats; more than the rounding that a long walk gathers


def ill_conditioned() -> NumericalError:
    return NumericalError(
        "search: rounding has swamped the covariance, which is too close to singular. "
        "Narrow the prior, or remove parameters that duplicate others."
    )


class Tableau:
    """`table` is (layers, size + 1, size + 1); `cost` and `on` are (size,). All three change in place."""

    def __init__(self, table: np.ndarray, cost: np.ndarray, on: np.ndarray) -> None:
        self.table, self.cost, self.on = table, cost, on
        self.log_bayes_factor = 0.0

    def part(self, members: np.ndarray) -> "Tableau":
        """A copy that can switch only `members`, with the others held as they are."""
        rows = np.concatenate([members, [-1]])
        return Tableau(self.table.take(rows, 1).take(rows, 2), self.cost[members], self.on[members])

    def gains(self) -> np.ndarray:
        """The change in log evidence from switching each parameter alone."""
        gains = _gains(self.table.diagonal(0, 1, 2).copy(), self.table[:, -1].copy(), self.cost, self.on)
        if np.isnan(gains).any():
            raise ill_conditioned()
        return gains

    def gain(self, members: np.ndarray) -> float:
        """The change in log evidence from switching `members`, which are all on or all off."""
        sign = -1 if self.on[members[0]] else 1
        changes = [_pivot(layer, members, sign)[1] for layer in self.table]
        return changes[0] - sum(changes[1:]) - sign * self.cost[members].sum()

    def switch(self, members: np.ndarray) -> None:
        """Switch any set of parameters."""
        for sign, part in ((1, members[~self.on[members]]), (-1, members[self.on[members]])):
            if len(part):
                changes = [sweep(layer, part, sign) for layer in self.table]
                self.log_bayes_factor += changes[0] - sum(changes[1:]) - sign * self.cost[part].sum()
                self.on[part] = sign > 0

    def walk(self, single: np.ndarray, odds: float, deepest: float = 0.0) -> np.ndarray:
        """Move the `single` parameters one at a time, and return the best model's `on`; `odds` favours being on.

        The walk goes at most `deepest` nats below the best model so far, so by default it is a greedy descent.
        """
        waiting = np.empty((2, len(self.table), PANEL, self.table.shape[1]))
        best, resting, progress = self.on.copy(), np.zeros(len(self.on), np.int64), (0, 0, 0.0)
        for _ in range(len(self.on)):
            moves, gain, progress = _panel(
                self.table, self.cost, self.on, single, odds, deepest, waiting, best, resting, *progress
            )
            self.log_bayes_factor += gain
            for layer in range(len(self.table) if moves else 0):  # in place, table −= columnsᵀ scaled
                columns, scaled = waiting[0, layer, :moves], waiting[1, layer, :moves]
                blas.dgemm(-1.0, scaled.T, columns.T, 1.0, self.table[layer].T, trans_b=True, overwrite_c=True)
            if moves < PANEL:
                return best
        if deepest:  # only cut short, whereas a descent this long is going round in circles
            return best
        raise ill_conditioned()

    def rivals(self, single: np.ndarray, odds: float) -> tuple[np.ndarray, np.ndarray]:
        """Each parameter's best gain from switching alone or with one other, and that other or -1."""
        return _rivals(self.table, self.gains() + np.where(self.on, -odds, odds), np.flatnonzero(single))


def _pivot(layer: np.ndarray, members: np.ndarray, sign: int) -> tuple[np.ndarray, float]:
    """The Cholesky factor of sign times the members' block, and their change in the log partition function."""
    factor = cholesky(sign * layer[members[:, None], members])
    if factor is None:
        raise ill_conditioned()
    whitened = lapack.dtrtrs(factor, layer[-1, members], lower=True)[0]
    return factor, (sign * whitened @ whitened - log_determinant(factor)) / 2


def sweep(layer: np.ndarray, members: np.ndarray, sign: int) -> float:
    """Switch `members` on (sign 1) or off (−1), and return the change in the log partition function."""
    factor, change = _pivot(layer, members, sign)
    inverse = lapack.dtrtri(factor, lower=True)[0]
    others = np.delete(np.arange(len(layer)), members)
    whitened = inverse @ layer[members[:, None], others]
    layer[others[:, None], others] -= sign * (whitened.T @ whitened)
    rows = np.empty((len(members), len(layer)))
    rows[:, others], rows[:, members] = inverse.T @ whitened, -sign * (inverse.T @ inverse)
    layer[members], layer[:, members] = rows, rows.T
    return change


@compiled(error_model="numpy")
def _gains(pivots: np.ndarray, lasts: np.ndarray, cost: np.ndarray, on: np.ndarray) -> np.ndarray:
    """From each layer's diagonal and last row. NaN where rounding has given a pivot the wrong sign."""
    gains = np.empty(len(on))
    for j in range(len(on)):
        gains[j] = cost[j] if on[j] else -cost[j]
        for layer in range(len(pivots)):
            pivot, last = pivots[layer, j], lasts[layer, j]
            gains[j] += (0.5 - layer) * (last * last / pivot - np.log(-pivot if on[j] else pivot))
    return gains


@compiled(error_model="numpy", fastmath={"contract"})
def _panel(
    table: np.ndarray,
    cost: np.ndarray,
    on: np.ndarray,
    single: np.ndarray,
    odds: float,
    deepest: float,
    waiting: np.ndarray,
    best: np.ndarray,
    resting: np.ndarray,
    first: int,
    found: int,
    depth: float,
) -> tuple[int, float, tuple[int, int, float]]:
    """Up to a panel of tabu search: always make the best move, but leave what has just moved `resting` a while.

    It goes on from move `first`, `depth` nats below the `best` model, which move `found` reached. It returns the
    moves made, their gain, and those three for the next panel. The true table is left as table − columnsᵀ scaled,
    the two halves of `waiting`.
    """
    (layers, width), columns, scaled = table.shape[:2], waiting[0], waiting[1]
    pivots, lasts = np.empty((layers, width)), np.empty((layers, width))
    for layer in range(layers):
        for j in range(width):
            pivots[layer, j], lasts[layer, j] = table[layer, j, j], table[layer, -1, j]
    total, tie = 0.0, LEAST_FIND if deepest else TIE
    for made in range(PANEL):
        gains, move = _gains(pivots, lasts, cost, on), first + made
        chosen, chosen_gain = -1, depth - deepest + tie
        for j in range(len(on)):
            gain = gains[j] + (-odds if on[j] else odds)
            if single[j] and gain > chosen_gain and (resting[j] <= move or gain > depth + tie):
                chosen, chosen_gain = j, gain
        if chosen < 0 or move - found > PATIENCE:
            return made, total, (move, found, depth)
        sign = -1.0 if on[chosen] else 1.0
        for layer in range(layers):
            column, ratio, row = columns[layer, made], scaled[layer, made], table[layer, chosen]
            for j in range(width):
                column[j] = row[j]
            for earlier in range(made):
                weight = scaled[layer, earlier, chosen]
                if weight != 0:
                    for j in range(width):
                        column[j] -= weight * columns[layer, earlier, j]
                    columns[layer, earlier, chosen] = scaled[layer, earlier, chosen] = 0.0
            pivot, last = column[chosen], column[-1]
            for j in range(width):
                ratio[j] = column[j] / pivot
                pivots[layer, j] -= ratio[j] * column[j]
                lasts[layer, j] -= ratio[j] * last
            # The switched row and column are written at once, so no waiting update may touch them.
            for j in range(width):
                row[j] = table[layer, j, chosen] = sign * ratio[j]
            row[chosen] = pivots[layer, chosen] = -1 / pivot
            lasts[layer, chosen] = row[-1]
            column[chosen] = ratio[chosen] = 0.0
        # Rests of uneven length keep the walk out of cycles.
        on[chosen], resting[chosen] = not on[chosen], move + 4 + move * move % 11
        total, depth = total + gains[chosen], depth - chosen_gain
        if depth < -tie:
            depth, found = 0.0, move
            for j in range(len(on)):
                best[j] = on[j]
    return PANEL, total, (first + PANEL, found, depth)


@compiled(error_model="numpy")
def _rivals(table: np.ndarray, gains: np.ndarray, single: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    layers, count = len(table), len(single)
    best, partner = np.empty(len(gains)), np.empty(len(gains), np.int64)
    for j in range(len(gains)):
        best[j], partner[j] = gains[j], -1
    inverse, ratio = np.empty((layers, len(gains))), np.empty((layers, len(gains)))
    for layer in range(layers):
        for j in single:
            inverse[layer, j] = 1 / table[layer, j, j]
            ratio[layer, j] = table[layer, -1, j] * inverse[layer, j]
    for first in range(count):
        i = single[first]
        for second in range(first):
            j = single[second]
            gain, volume = gains[i] + gains[j], 1.0
            for layer in range(layers):
                link, left, right = table[layer, i, j], ratio[layer, i], ratio[layer, j]
                stretch = 1 / (1 - link * link * inverse[layer, i] * inverse[layer, j])
                overlap = link * (left * left * inverse[layer, j] + right * right * inverse[layer, i])
                gain += (0.5 - layer) * stretch * link * (overlap - 2 * left * right)
                volume = volume / stretch if layer else stretch
            # ln x ≤ x − 1 spares most pairs the logarithm.
            if gain + 0.5 * (volume - 1) > min(best[i], best[j]):
                gain += 0.5 * np.log(volume)
                if gain > best[i]:
                    best[i], partner[i] = gain, j
                if gain > best[j]:
                    best[j], partner[j] = gain, i
    return best, partner
