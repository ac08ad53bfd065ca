"""The levels of a model, read from the graph of its equations."""

import numpy as np
from scipy.sparse.csgraph import shortest_path

from pcsim.model.model import Model


def heights(model: Model) -> dict[str, int]:
    """Each variable's level, from the top down: above all that it drives, and equal within a loop."""
    parents = model.dynamics.parents
    links = np.array([[parent in parents[child] for child in parents] for parent in parents])
    drives = np.isfinite(shortest_path(links))
    below, height = drives & ~drives.T, np.zeros(len(parents), int)
    for variable in np.argsort(below.sum(1)):  # each comes after all those below it
        height[variable] = 1 + height[below[variable]].max(initial=-1)
    return dict(sorted(zip(parents, height.tolist()), key=lambda item: -item[1]))
