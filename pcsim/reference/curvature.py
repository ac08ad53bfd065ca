"""Exact second derivatives of a model's functions."""

import numpy as np

from pcsim.model.tape import Function


class Curvature:
    """The Hessian of a weighted sum of a function's outputs, in its first `varied` arguments.

    Attributes:
        curved: the arguments in which the function is not linear. The Hessian is zero in all others.
    """

    def __init__(self, function: Function, varied: int) -> None:
        graph, arguments = function.graph, function.arguments
        weights = graph.symbols(len(function.outputs))
        total = graph.total(weight * output for weight, output in zip(weights, function.outputs))
        gradient = graph.gradients([total], arguments[:varied])[0]
        curved = sorted(k for k, slope in gradient.items() if graph.degree([slope], arguments[:varied]))
        self.curved = np.array(curved, int)
        self._gradient = Function(graph, [*arguments, *weights], [gradient[k] for k in curved], varied)

    def __call__(self, points: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """(point, curved, curved) at `points` (point, argument), for `weights` (point, output)."""
        return self._gradient.linearise(np.hstack([points, weights]))[1][..., self.curved]
