"""Where the steps lie within an interval, and the noises, inputs and time along them.

`edges` are the ends of the steps, as fractions of the whole interval. Nodes are the steps' ends and middles. Noise is
drawn at the nodes of even steps of its own from the first edge to the last, and follows a parabola over each.
If there are as many steps as that, they are those.
"""

from functools import lru_cache

import numpy as np

from pcsim.model.switches import HAIR
from pcsim.support.compiling import compiled


@lru_cache(64)
def even_edges(steps: int) -> np.ndarray:
    return np.arange(steps + 1) / steps


def simpson(nodes: int) -> np.ndarray:
    """The weights of Simpson's rule, in sixths of a step."""
    weights = np.where(np.arange(nodes) % 2, 4.0, 2.0)
    weights[[0, -1]] = 1
    return weights


@compiled()
def step_edges(first: float, last: float, steps: int, cuts: np.ndarray, shares: int) -> np.ndarray:
    """Even `steps`. If the interval has `cuts`, also `shares` over each short stretch that they leave here."""
    inside = cuts[np.searchsorted(cuts, first, side="right") : np.searchsorted(cuts, last)]
    edges = np.empty(steps + 1 + (len(inside) + 1) * shares)
    edges[0], count, even, left = first, 1, 1, first
    for k in range(len(inside) + 1):
        right = inside[k] if k < len(inside) else last
        pieces = shares if len(inside) and 16 * HAIR < (right - left) / shares < (last - first) / steps else 1
        for piece in range(1, pieces + 1):
            edge = left + (right - left) * piece / pieces if piece < pieces else right
            while even < steps:
                edges[count] = first + (last - first) * even / steps
                if edges[count] > edge:
                    break
                count, even = count + (edges[count] < edge), even + 1
            edges[count], count = edge, count + 1
        left = right
    return edges[:count]


@compiled()
def halved(edges: np.ndarray) -> np.ndarray:
    finer = np.empty(2 * len(edges) - 1)
    for node in range(len(finer)):
        finer[node] = _place(edges, node)
    return finer


@compiled(inline="always")
def _place(edges: np.ndarray, node: int) -> float:
    return (edges[node // 2] + edges[(node + 1) // 2]) / 2


@compiled(inline="always")
def _parabola(at: float, noise_steps: int) -> tuple[int, float, float, float]:
    """The first of the three noise nodes about a place, which is counted in noise steps, and the share of each."""
    step = min(int(at), noise_steps - 1)
    at = 2 * (at - step)
    return 2 * step, (at - 1) * (at - 2) / 2, at * (2 - at), at * (at - 1) / 2


@compiled(error_model="numpy")
def lay_out(noises: np.ndarray, edges: np.ndarray, start: np.ndarray, end: np.ndarray) -> np.ndarray:
    """At each node, the `noises` (noise node, any) beside [inputs, time], which go straight from `start` to `end`."""
    channels, scale = noises.shape[1], (len(noises) // 2) / (edges[-1] - edges[0])
    along = np.empty((2 * len(edges) - 1, channels + len(start)))
    for node in range(len(along)):
        place = _place(edges, node)
        if len(along) == len(noises):
            for i in range(channels):
                along[node, i] = noises[node, i]
        else:
            k, a, b, c = _parabola((place - edges[0]) * scale, len(noises) // 2)
            for i in range(channels):
                along[node, i] = a * noises[k, i] + b * noises[k + 1, i] + c * noises[k + 2, i]
        for i in range(len(start)):
            along[node, channels + i] = start[i] + place * (end[i] - start[i])
    return along


@compiled(error_model="numpy")
def collect(slopes: np.ndarray, edges: np.ndarray, noise_nodes: int) -> np.ndarray:
    """Slopes (node, any) in the noise at each node, as slopes in that at each noise node."""
    out, scale = np.zeros((noise_nodes, slopes.shape[1])), (noise_nodes // 2) / (edges[-1] - edges[0])
    for node in range(len(slopes)):
        k, a, b, c = _parabola((_place(edges, node) - edges[0]) * scale, noise_nodes // 2)
        for i in range(slopes.shape[1]):
            out[k, i] += a * slopes[node, i]
            out[k + 1, i] += b * slopes[node, i]
            out[k + 2, i] += c * slopes[node, i]
    return out
