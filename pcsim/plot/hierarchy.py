"""The levels of a model, read from the graph of its equations."""

import graphlib

import numpy as np
from scipy.sparse.csgraph import connected_components

from pcsim.model.model import Model


def heights(model: Model) -> dict[str, int]:
    """Each variable's level, from the top down: above all that it drives, and equal within a loop."""
    parents = model.dynamics.parents
    links = np.array([[parent in parents[child] for parent in parents] for child in parents])
    loop = dict(zip(parents, connected_components(links, connection="strong")[1]))
    driven: dict[int, set[int]] = {group: set() for group in loop.values()}
    for child, names in parents.items():
        for parent in names:
            driven[loop[parent]] |= {loop[child]} - {loop[parent]}
    height: dict[int, int] = {}
    for group in graphlib.TopologicalSorter(driven).static_order():
        height[group] = 1 + max((height[below] for below in driven[group]), default=-1)
    return {name: height[loop[name]] for name in sorted(parents, key=lambda name: -height[loop[name]])}
