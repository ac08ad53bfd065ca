"""A cloud of particles, cut into cells that are each roughly Gaussian."""

from typing import NamedTuple

import numpy as np

from pcsim.support.compiling import compiled

_BINS, _TRIED_AXES, _DEEPEST = 24, 3, 5  # bound the search for cells, which runs at every sample
_LEAF = 6  # distinct particles in a neighbourhood: few, so that the regression has little to carry
_SEPARATED = 2.5  # times two cells' summed s.d.; neighbours in an even spread are 1.7 apart
_FLAT = 1e-12  # of a variance, below which a direction counts as having none


class Tree(NamedTuple):
    """Node k holds the particles `order[begin[k] : end[k]]`.

    Unless `child[k]` is 0, it sends those above `level[k]` on `axis[k]` to that node + 1, and the rest to that node.
    """

    order: np.ndarray
    begin: np.ndarray
    end: np.ndarray
    child: np.ndarray
    axis: np.ndarray
    level: np.ndarray


class Cloud(NamedTuple):
    """Distinct `points` (coordinate, particle) that stand for `counts` particles each. Cells lie between `edges`.

    `means` and `roots` (cell, coordinate, ...) are those of the carried coordinates.
    """

    points: np.ndarray
    counts: np.ndarray
    edges: np.ndarray
    means: np.ndarray
    roots: np.ndarray
    tree: Tree

    @property
    def separated(self) -> bool:
        """Whether it has modes that lie far apart."""
        if len(self.means) == 1:
            return False
        gaps = np.abs(self.means[:, None] - self.means)
        sd = np.sqrt((self.roots**2).sum(2))
        touching = (gaps <= _SEPARATED * (sd[:, None] + sd)).all(2)
        return not np.linalg.matrix_power(touching, len(touching)).all()


def cloud_of(points: np.ndarray, counts: np.ndarray, key: int, carried: int) -> Cloud:
    """Cells are sought in the first `key` coordinates. `tree.order` gives each point's place in the arguments."""
    tree = _cells(points[:key], counts, 2 * carried + 12)
    edges = np.append(np.sort(tree.begin[tree.child == 0]), len(counts))
    if len(edges) > 2:
        points, counts = points.take(tree.order, 1), counts[tree.order]
    means, roots = np.empty((len(edges) - 1, carried)), np.empty((len(edges) - 1, carried, carried))
    for cell, (first, last) in enumerate(zip(edges, edges[1:])):
        means[cell], centred = centre(points[:carried, first:last], counts[first:last])
        roots[cell] = centred @ centred.T
        _factorise(roots[cell])
    return Cloud(points, counts, edges, means, roots, tree)


def centre(points: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean, and deviations whose outer product is the covariance. Equal points have exactly none."""
    return _centre(np.ascontiguousarray(points), counts)


@compiled(error_model="numpy", fastmath={"reassoc", "contract"})
def _centre(points: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    mean, offsets, shares = np.empty(len(points)), np.empty(points.shape), counts / counts.sum()
    roots = np.sqrt(shares)
    for i, values in enumerate(points):
        shift, first = 0.0, values[0]
        for k in range(len(shares)):
            shift += shares[k] * (values[k] - first)
        mean[i] = middle = first + shift
        for k in range(len(shares)):
            offsets[i, k] = values[k] - middle
        for k in range(len(shares)):
            offsets[i, k] *= roots[k]
    return mean, offsets


@compiled()
def jitter_cell(points: np.ndarray, first: int, offsets: np.ndarray, mean: np.ndarray, width: float) -> None:
    """Liu and West's kernel on the points from `first` on, in place. `offsets` have the cell's covariance."""
    shrink = np.sqrt(1 - width**2) - 1
    for i in range(len(mean)):
        values, middle = points[i, first:], mean[i]
        for k in range(offsets.shape[1]):
            values[k] += shrink * (values[k] - middle) + width * offsets[i, k]


@compiled(error_model="numpy", fastmath=False)  # unset, it would round as whichever caller compiled it first
def _factorise(matrix: np.ndarray) -> float:
    """Replace a covariance by a lower root, and return half its log determinant, leaving out flat directions."""
    volume = 0.0
    for j in range(len(matrix)):
        whole = matrix[j, j]
        for i in range(j, len(matrix)):
            for k in range(j):
                matrix[i, j] -= matrix[i, k] * matrix[j, k]
        pivot = np.sqrt(matrix[j, j]) if matrix[j, j] > _FLAT * whole else 0.0
        volume += np.log(max(pivot, np.sqrt(_FLAT * whole))) if whole > 0 else 0.0
        for i in range(len(matrix)):
            matrix[i, j] = matrix[i, j] / pivot if pivot and i >= j else 0.0
    return volume


@compiled()
def _divide(points: np.ndarray, tree: Tree, node: int, nodes: int, axis: int, level: float) -> int:
    """Give a node two children, unless one would be empty. Returns the new number of nodes."""
    order, values, middle = tree.order, points[axis], tree.begin[node]
    for k in range(tree.begin[node], tree.end[node]):
        each = order[k]
        order[k], order[middle] = order[middle], each
        middle += values[each] <= level
    if middle in (tree.begin[node], tree.end[node]):
        return nodes
    tree.child[node], tree.axis[node], tree.level[node] = nodes, axis, level
    tree.begin[nodes], tree.end[nodes] = tree.begin[node], middle
    tree.begin[nodes + 1], tree.end[nodes + 1] = middle, tree.end[node]
    return nodes + 2


def _room(nodes: int, particles: int) -> Tree:
    begin, end, child, axis = np.zeros((4, nodes), int)
    return Tree(np.arange(particles), begin, end, child, axis, np.zeros(nodes))


def _cells(points: np.ndarray, counts: np.ndarray, fewest: int) -> Tree:
    tree = _room(2 ** (_DEEPEST + 1), len(counts))
    tree.end[0] = len(counts)
    nodes = _grow_cells(points, counts, fewest, tree) if len(points) else 1
    return Tree(tree.order, *(part[:nodes] for part in tree[1:]))


@compiled(error_model="numpy", fastmath={"reassoc", "contract"})
def _volume(values: np.ndarray, weights: np.ndarray) -> float:
    """Half the log determinant of the weighted covariance."""
    size, total = len(values), 0.0
    mean, matrix = np.zeros(size), np.zeros((size, size))
    for weight in weights:
        total += weight
    for i in range(size):
        first = 0.0
        for k in range(len(weights)):
            first += weights[k] * values[i, k]
        mean[i] = first / total
        for j in range(i + 1):
            second, a, b = 0.0, mean[i], mean[j]
            for k in range(len(weights)):
                second += weights[k] * (values[i, k] - a) * (values[j, k] - b)
            matrix[i, j] = second / total
    return _factorise(matrix)


@compiled(error_model="numpy")
def _best_level(values: np.ndarray, weights: np.ndarray, fewest: int) -> tuple[float, float]:
    """Where two Gaussians describe one coordinate best, and their gain over one, in nats a particle."""
    low, high = values[0], values[0]
    for value in values:
        low, high = min(low, value), max(high, value)
    if not high > low:
        return -np.inf, low
    sums = np.zeros((_BINS + 1, 4))
    for k, value in enumerate(values):
        u = (value - low) / (high - low)
        row = 1 + min(int(u * _BINS), _BINS - 1)
        sums[row, 0] += 1
        sums[row, 1] += weights[k]
        sums[row, 2] += weights[k] * u
        sums[row, 3] += weights[k] * u * u
    for row in range(_BINS):
        for j in range(4):
            sums[row + 1, j] += sums[row, j]

    def cost(upper: int, lower: int) -> float:
        mass = sums[upper, 1] - sums[lower, 1]
        mean, share = (sums[upper, 2] - sums[lower, 2]) / mass, mass / sums[_BINS, 1]
        return share * np.log(np.sqrt(max((sums[upper, 3] - sums[lower, 3]) / mass - mean**2, _FLAT)) / share)

    best, level = -np.inf, low
    for row in range(1, _BINS):
        if fewest <= sums[row, 0] <= len(values) - fewest:
            gain = cost(_BINS, 0) - cost(row, 0) - cost(_BINS, row)
            if gain > best:
                best, level = gain, low + (high - low) * row / _BINS
    return best, level


@compiled(error_model="numpy")
def _grow_cells(points: np.ndarray, counts: np.ndarray, fewest: int, tree: Tree) -> int:
    """Divide each node that two Gaussians describe better than one, by more than their extra freedom explains.

    The candidates are the best levels of the least Gaussian coordinates, and their means, which find a curve.
    """
    size, nodes, node = len(points), 1, 0
    while node < nodes and nodes + 2 <= len(tree.child):
        whole = tree.end[node] - tree.begin[node]
        stride = 1 + whole // (1000 + len(counts) // 8)
        members = tree.order[tree.begin[node] : tree.end[node] : stride]
        values, weights, sides = np.empty((size, len(members))), np.empty(len(members)), np.empty((2, len(members)))
        for k, each in enumerate(members):
            weights[k] = counts[each]
            for i in range(size):
                values[i, k] = points[i, each]
        gains, levels = np.empty(size), np.empty(size)
        for i in range(size):
            gains[i], levels[i] = _best_level(values[i], weights, fewest)
        best, chosen, at, volume = (size + 2) ** 2 / len(members), -1, 0.0, _volume(values, weights)
        for _ in range(min(size, _TRIED_AXES)):
            axis = int(gains.argmax())
            if gains[axis] == -np.inf:
                break
            gains[axis] = -np.inf
            for level in (levels[axis], values[axis].sum() / len(members)):
                below = 0
                for k in range(len(members)):
                    low = values[axis, k] <= level
                    sides[0, k], sides[1, k], below = weights[k] * low, weights[k] * (not low), below + low
                if fewest <= below <= len(members) - fewest:
                    gain = volume
                    for side in sides:
                        share = side.sum() / weights.sum()
                        gain -= share * (_volume(values, side) - np.log(share))
                    if gain > best:
                        best, chosen, at = gain, axis, level
        if chosen >= 0:
            nodes = _divide(points, tree, node, nodes, chosen, at)
        node += 1
    return nodes


def neighbourhoods(cloud: Cloud, key: int) -> Tree:
    """The cloud's tree, grown until its leaves hold a few particles each. Its `order` is in the cloud's points."""
    nodes, carried = len(cloud.tree.child), cloud.means.shape[1]
    tree = _room(nodes + 2 * len(cloud.counts), len(cloud.counts))
    for part, given in zip(tree[1:], cloud.tree[1:]):
        part[:nodes] = given
    # The key coordinates are halved three times each before the others have a turn.
    axes = np.concatenate([np.tile(np.arange(key), 3), np.arange(carried)])
    nodes = _grow_leaves(cloud.points, tree, nodes, axes) if len(axes) else nodes
    return Tree(tree.order, *(part[:nodes].copy() for part in tree[1:]))


@compiled()
def _grow_leaves(points: np.ndarray, tree: Tree, nodes: int, axes: np.ndarray) -> int:
    turn, node = np.zeros(len(tree.child), np.int64), 0
    while node < nodes:
        size = tree.end[node] - tree.begin[node]
        for attempt in range(turn[node], turn[node] + len(axes)):
            if tree.child[node] or size <= _LEAF:
                break
            axis, total = axes[attempt % len(axes)], 0.0
            for k in range(tree.begin[node], tree.end[node]):
                total += points[axis, tree.order[k]]
            turn[nodes : nodes + 2] = attempt + 1
            nodes = _divide(points, tree, node, nodes, axis, total / size)
        node += 1
    return nodes


@compiled()
def leaves(tree: Tree, points: np.ndarray) -> np.ndarray:
    """The leaf that each point falls in. They descend side by side, which hides the wait for memory."""
    nodes, descending = np.zeros(points.shape[1], np.int64), True
    while descending:
        descending = False
        for p, node in enumerate(nodes):
            child = tree.child[node]
            onward = child + (points[tree.axis[node], p] > tree.level[node])
            nodes[p] = onward if child else node
            descending |= child > 0
    return nodes
