"""Each unit's own entries, side by side, and the step that it takes in them."""

import numpy as np

from pcsim.estimation.objective import FLAT
from pcsim.estimation.padded import PaddedBlocks
from pcsim.model.unknowns import Unknowns


class Units(PaddedBlocks):
    """Arrays are (unit, own entry), padded where a unit has fewer. Entries that serve several count as one more unit.

    Attributes:
        mean, precision: of the prior.
    """

    def __init__(self, unknowns: Unknowns) -> None:
        super().__init__(unknowns.blocks())
        self.mean, self.precision = self.own(unknowns.mean), self.own(unknowns.precision).clip(FLAT)

    def pull(self, vector: np.ndarray) -> np.ndarray:
        """The slope of the log prior."""
        return (self.mean - self.own(vector)) * self.precision

    def restrained(self, curvature: np.ndarray, ridge: np.ndarray | float, kept: np.ndarray) -> np.ndarray:
        """With the prior and that ridge added, and the entries that are not `kept` cut loose."""
        on = self.own(kept)
        matrix = curvature * (on[:, :, None] & on[:, None]) if not on.all() else curvature.copy()
        np.einsum("uii->ui", matrix)[:] += self.precision + ridge
        return matrix

    def newton(self, curvature: np.ndarray, ridge: np.ndarray, slope: np.ndarray, kept: np.ndarray) -> np.ndarray:
        on = self.own(kept)
        matrix = self.restrained(curvature, ridge, kept)
        order = np.argsort(~on, axis=1, kind="stable")[:, : on.sum(1).max()]  # a pruned unit solves less
        if order.shape != on.shape:
            matrix = matrix[np.arange(len(on))[:, None, None], order[:, :, None], order[:, None]]
        else:
            order = np.broadcast_to(np.arange(on.shape[1]), on.shape)
        step = np.zeros(on.shape)
        solved = np.linalg.solve(matrix, np.take_along_axis(slope * on, order, 1)[..., None])[..., 0]
        np.put_along_axis(step, order, solved, 1)
        return step

    def reach(self, information: np.ndarray) -> np.ndarray:
        """An entry's natural size: what one sample of that `information` can tell, or a few prior s.d.s if less."""
        return np.maximum(information, self.precision / 6) ** -0.5

    def posterior(self, curvature: np.ndarray, kept: np.ndarray) -> tuple[list[np.ndarray], list[np.ndarray]]:
        """Blocks of kept entries, and their covariances."""
        pairs = zip(self.entries, self.own(kept), np.linalg.inv(self.restrained(curvature, 0.0, kept)))
        found = [(entries[on], matrix[np.ix_(on, on)]) for entries, on, matrix in pairs if on.any()]
        return [block for block, _ in found], [(matrix + matrix.T) / 2 for _, matrix in found]
