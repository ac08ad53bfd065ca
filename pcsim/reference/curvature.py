"""Exact second derivatives of a model's functions."""

from functools import cache

import numpy as np

from pcsim.model.algebra import Graph
from pcsim.model.tape import Function


@cache
def _local(operation: str) -> Function:
    """An operation's slopes in its two sides. Their Jacobian is its curvature."""
    graph = Graph()
    sides = list(graph.symbols(2))
    slopes = graph.gradients([graph.apply(operation, *sides)], sides)[0]
    return Function(graph, sides, [slopes.get(side, graph.constant(0)) for side in (0, 1)])


class Curvature:
    """The Hessian of a weighted sum of a function's outputs, in its first `varied` arguments.

    It is summed in numbers, node by node: written out, it would grow with the cube of a layer's width.

    Attributes:
        curved: the arguments in which the function is not linear. The Hessian is zero in all others.
    """

    def __init__(self, function: Function, varied: int) -> None:
        nodes = function.graph.needed(function.outputs)
        place = {register: k for k, (register, _) in enumerate(nodes)}
        sides = [side for _, node in nodes for side in (node.a, node.b)]
        self._sides = Function(function.graph, function.arguments, sides, varied)
        # For each side, then each output: the nodes that it sums, and their weights.
        sums = [{place[r]: w for r, w in item.terms.items() if r in place} for item in sides + function.outputs]
        links = [(k, list(terms), np.array([*terms.values()])) for k, terms in enumerate(sums) if terms]
        self._links = links[::-1]
        self._groups: dict[str, list[int]] = {}
        pairs, (_, rows, columns) = [], self._sides.slopes
        varying = set(rows.tolist())
        for k, (_, node) in enumerate(nodes):
            self._groups.setdefault(node.operation, []).append(k)
            pairs += [
                (k, i, j) for i, j in zip(*_local(node.operation).slopes[1:]) if {2 * k + i, 2 * k + j} <= varying
            ]
        self._node, self._left, self._right = np.array(pairs, int).reshape(-1, 3).T
        self.curved = np.unique(columns[np.isin(rows, 2 * self._node + self._left)])

    def __call__(self, points: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """(point, curved, curved) at `points` (point, argument), for `weights` (point, output)."""
        if not len(self.curved):
            return np.zeros((len(points), 0, 0))
        values, leans = self._sides.linearise(points)
        values, leans = values.reshape(len(points), -1, 2), leans[..., self.curved]
        slopes, bends = np.empty(values.shape), np.empty((*values.shape, 2))
        for operation, members in self._groups.items():
            slopes[:, members], bends[:, members] = _local(operation).linearise(values[:, members])
        shares, sides = np.zeros(values.shape[:2]), values[0].size  # the sum's slope in each node
        for k, members, amounts in self._links:
            share = weights[:, k - sides] if k >= sides else shares[:, k // 2] * slopes[:, k // 2, k % 2]
            shares[:, members] += share[:, None] * amounts
        sizes = shares[:, self._node] * bends[:, self._node, self._left, self._right]
        sizes[~np.isfinite(sizes)] = 0  # at the edge of a domain
        left, right = leans[:, 2 * self._node + self._left], leans[:, 2 * self._node + self._right]
        return left.swapaxes(1, 2) @ (sizes[..., None] * right)
