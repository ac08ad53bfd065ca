"""Drawing the past given later samples, by backward simulation (Godsill, Doucet and West 2004).

A flow has no transition density to weigh by. So a smoothed point steps back along the path of a particle that
arrived very near it, and the small difference is carried back by a regression within their cell. That is exact for
a Gaussian cloud, and for any cloud as the particles multiply.
"""

from collections.abc import Callable

import numpy as np

from pcsim.reference.particles.cells import centre, cloud_of, leaves, neighbourhoods
from pcsim.reference.particles.filtering import ParticleRun
from pcsim.reference.particles.space import Space
from pcsim.reference.particles.tempering import resample

_THIN = 1e-8  # the variance of a direction that is left out whole, since a ridge would narrow the draws


class Link:
    """A run at one sample, thinned to `most` particles. `report` gives the reported values of points there."""

    def __init__(
        self, run: ParticleRun, space: Space, report: Callable[[np.ndarray], np.ndarray], most: int,
        random: np.random.Generator,
    ) -> None:  # fmt: skip
        cloud, departures = run.cloud, run.departures
        if len(cloud.counts) > most:
            counts = resample(cloud.counts.astype(float), most, random.random())
            kept = np.flatnonzero(counts)
            cloud = cloud_of(cloud.points.take(kept, 1), counts[kept], space.key, space.carried)
            departures = departures.take(kept[cloud.tree.order], 1)
        self.cloud, self.departures, self.space, self.report = cloud, departures, space, report
        self._tree = tree = neighbourhoods(cloud, space.key)
        self._members = np.repeat(tree.order, cloud.counts[tree.order])
        ends = np.append(0, np.cumsum(cloud.counts[tree.order]))
        self._first, self._sizes = ends[tree.begin], ends[tree.end] - ends[tree.begin]
        targets = np.vstack([departures, np.nan_to_num(report(cloud.points), posinf=0, neginf=0)])
        self._slopes = []
        for first, last in zip(cloud.edges, cloud.edges[1:]):
            given = centre(cloud.points[: space.carried, first:last], cloud.counts[first:last])[1]
            wanted, covariance = centre(targets[:, first:last], cloud.counts[first:last])[1], given @ given.T
            sd = np.sqrt(covariance.diagonal())[:, None] + 1e-150
            sizes, axes = np.linalg.eigh(covariance / sd / sd.T)
            whiten = axes[:, sizes > _THIN] / np.sqrt(sizes[sizes > _THIN]) / sd
            self._slopes.append(wanted @ given.T @ whiten @ whiten.T)

    def back(self, smoothed: np.ndarray, random: np.random.Generator, reporting: bool) -> np.ndarray:
        """From smoothed points at this sample, those at the one before; or else the values that they report."""
        cloud, space, earlier = self.cloud, self.space, len(self.departures)
        leaf = leaves(self._tree, smoothed)
        near = self._members[self._first[leaf] + (random.random(len(leaf)) * self._sizes[leaf]).astype(int)]
        if len(self._slopes) > 1:
            order = near.argsort()
            near, smoothed = near[order], smoothed.take(order, 1)
        points = cloud.points.take(near, 1)
        offsets, points[space.fresh] = smoothed[: space.carried] - points[: space.carried], smoothed[space.fresh]
        out = self.report(points) if reporting else self.departures.take(near, 1)
        edges = [0, *np.searchsorted(near, cloud.edges[1:-1]), len(near)]
        for slopes, first, last in zip(self._slopes, edges, edges[1:]):
            out[:, first:last] += (slopes[earlier:] if reporting else slopes[:earlier]) @ offsets[:, first:last]
        return out
