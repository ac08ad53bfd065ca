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
PATIENCE = 150  # moves that a walk makes without finding a better model
DEEPEST = 6.0  # nats below the best model at which a walk gives up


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

    def gains(self) -> np.ndarray:
        """The change in log evidence from switching each parameter alone."""
        gains = _gains(self.table, self.cost, self.on)
        if np.isnan(gains).any():
            raise ill_conditioned()
        return gains

    def _pivot(self, layer: np.ndarray, members: np.ndarray) -> tuple[np.ndarray, float]:
        """The Cholesky factor of the members' block, and their change in its log partition function."""
        sign = -1 if self.on[members[0]] else 1
        factor = cholesky(sign * layer[members[:, None], members])
        if factor is None:
            raise ill_conditioned()
        whitened = lapack.dtrtrs(factor, layer[-1, members], lower=True)[0]
        return factor, (sign * whitened @ whitened - log_determinant(factor)) / 2

    def gain(self, members: np.ndarray) -> float:
        """The change in log evidence from switching `members`, which are all on or all off."""
        changes = [self._pivot(layer, members)[1] for layer in self.table]
        return changes[0] - sum(changes[1:]) + (1 if self.on[members[0]] else -1) * self.cost[members].sum()

    def switch(self, members: np.ndarray) -> None:
        """Switch any set of parameters."""
        for sign, part in ((1, members[~self.on[members]]), (-1, members[self.on[members]])):
            if len(part):
                self.log_bayes_factor += self.gain(part)
                for layer in self.table:
                    sweep(layer, part, self._pivot(layer, part)[0], sign)
                self.on[part] = sign > 0

    def descend(self, single: np.ndarray, odds: float) -> None:
        """Take the best move among the `single` parameters until none gains; `odds` favours being on."""
        shape = (len(self.table), PANEL, self.table.shape[1])
        columns, scaled = np.empty(shape), np.empty(shape)
        for _ in range(len(self.on)):
            moves, gain = _descend(self.table, self.cost, self.on, single, odds, columns, scaled)
            self.log_bayes_factor += gain
            for layer, left, right in zip(self.table, columns[:, :moves], scaled[:, :moves]) if moves else ():
                blas.dgemm(-1.0, right.T, left.T, 1.0, layer.T, trans_b=True, overwrite_c=True)  # layer −= leftᵀ right
            if moves < PANEL:
                return
        raise ill_conditioned()

    def rivals(self, single: np.ndarray, odds: float) -> tuple[np.ndarray, np.ndarray]:
        """Each parameter's best gain from switching alone or with one other, and that other or -1."""
        return _rivals(self.table, self.gains() + np.where(self.on, -odds, odds), np.flatnonzero(single))

    def wander(self, members: np.ndarray, odds: float) -> np.ndarray:
        """Those of `members` to switch for the best model on a walk that may go downhill; maybe none."""
        return members[_wander(self.table, self.cost, self.on, members, odds)]


def sweep(layer: np.ndarray, members: np.ndarray, factor: np.ndarray, sign: int) -> None:
    """Switch `members` on (sign 1) or off (−1), given the Cholesky factor of sign times their block."""
    inverse = lapack.dtrtri(factor, lower=True)[0]
    others = np.delete(np.arange(len(layer)), members)
    whitened = inverse @ layer[members[:, None], others]
    layer[others[:, None], others] -= sign * (whitened.T @ whitened)
    rows = np.empty((len(members), len(layer)))
    rows[:, others], rows[:, members] = inverse.T @ whitened, -sign * (inverse.T @ inverse)
    layer[members], layer[:, members] = rows, rows.T


@compiled(error_model="numpy")
def _gain(pivot: float, last: float, on: bool) -> float:
    """NaN when rounding has given the pivot the wrong sign."""
    return 0.5 * (last * last / pivot - np.log(-pivot if on else pivot))


@compiled(error_model="numpy")
def _gains(table: np.ndarray, cost: np.ndarray, on: np.ndarray) -> np.ndarray:
    gains = np.empty(len(on))
    for j in range(len(on)):
        gains[j] = cost[j] if on[j] else -cost[j]
        for layer in range(len(table)):
            gains[j] += (1 - 2 * layer) * _gain(table[layer, j, j], table[layer, -1, j], on[j])
    return gains


@compiled(error_model="numpy", fastmath={"contract"})
def _descend(
    table: np.ndarray,
    cost: np.ndarray,
    on: np.ndarray,
    single: np.ndarray,
    odds: float,
    columns: np.ndarray,
    scaled: np.ndarray,
) -> tuple[int, float]:
    """Make up to a panel of greedy moves, leaving table − columnsᵀ scaled as the true table."""
    layers, width = table.shape[:2]
    pivots, lasts = np.empty((layers, width)), np.empty((layers, width))
    for layer in range(layers):
        for j in range(width):
            pivots[layer, j], lasts[layer, j] = table[layer, j, j], table[layer, -1, j]
    total = 0.0
    for move in range(PANEL):
        best, best_gain = -1, TIE
        for j in range(width - 1):
            if single[j]:
                gain = cost[j] - odds if on[j] else odds - cost[j]
                for layer in range(layers):
                    gain += (1 - 2 * layer) * _gain(pivots[layer, j], lasts[layer, j], on[j])
                if gain > best_gain:
                    best, best_gain = j, gain
        if best < 0:
            return move, total
        sign = -1.0 if on[best] else 1.0
        total += best_gain - sign * odds
        on[best] = not on[best]
        for layer in range(layers):
            column, ratio, row = columns[layer, move], scaled[layer, move], table[layer, best]
            for j in range(width):
                column[j] = row[j]
            for earlier in range(move):
                weight, other = scaled[layer, earlier, best], columns[layer, earlier]
                for j in range(width):
                    column[j] -= weight * other[j]
                other[best] = scaled[layer, earlier, best] = 0.0
            pivot, last = column[best], column[-1]
            for j in range(width):
                ratio[j] = column[j] / pivot
                pivots[layer, j] -= ratio[j] * column[j]
                lasts[layer, j] -= ratio[j] * last
            # The switched row and column are written at once, so no waiting update may touch them.
            for j in range(width):
                row[j] = table[layer, j, best] = sign * ratio[j]
            row[best] = pivots[layer, best] = -1 / pivot
            lasts[layer, best] = row[-1]
            column[best] = ratio[best] = 0.0
    return PANEL, total


@compiled(error_model="numpy", fastmath={"contract"})
def _wander(table: np.ndarray, cost: np.ndarray, on: np.ndarray, members: np.ndarray, odds: float) -> np.ndarray:
    """Tabu search: always make the best move, but leave what has just moved alone for a few more."""
    layers, size = len(table), len(members)
    work, row = np.empty((layers, size + 1, size + 1)), np.empty(size + 1)
    for layer in range(layers):
        for i in range(size + 1):
            source = table[layer, members[i] if i < size else -1]
            for j in range(size):
                work[layer, i, j] = source[members[j]]
            work[layer, i, size] = source[-1]
    moved, best, resting = np.zeros(size, np.bool_), np.zeros(size, np.bool_), np.zeros(size, np.int64)
    depth, found = 0.0, 0
    for move in range(20 * PATIENCE):
        chosen, chosen_gain = -1, depth - DEEPEST
        for j in range(size):
            now = on[members[j]] != moved[j]
            gain = cost[members[j]] - odds if now else odds - cost[members[j]]
            for layer in range(layers):
                gain += (1 - 2 * layer) * _gain(work[layer, j, j], work[layer, size, j], now)
            if gain > chosen_gain and (resting[j] <= move or gain > depth + 1e-6):
                chosen, chosen_gain = j, gain
        if chosen < 0 or move - found > PATIENCE:
            break
        sign = -1.0 if on[members[chosen]] != moved[chosen] else 1.0
        for layer in range(layers):
            for j in range(size + 1):
                row[j] = work[layer, chosen, j]
            for i in range(size + 1):
                ratio, target = row[i] / row[chosen], work[layer, i]
                for j in range(len(target)):
                    target[j] -= ratio * row[j]
                target[chosen] = sign * ratio
            for j in range(size + 1):
                work[layer, chosen, j] = sign * row[j] / row[chosen]
            work[layer, chosen, chosen] = -1 / row[chosen]
        # Rests of uneven length keep the walk out of cycles.
        moved[chosen], resting[chosen] = not moved[chosen], move + 4 + move * move % 11
        depth -= chosen_gain
        if depth < -1e-6:  # more than the rounding that a long walk gathers
            depth, found, best = 0.0, move, moved.copy()
    return best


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
