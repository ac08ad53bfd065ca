"""Taking the flowing circuits off a flat place, where no gradient would."""

import numpy as np

from pcsim.schemes.flats import way_out
from pcsim.schemes.generalised.wiring import FlowWiring, Jacobians

_FLAT = 0.25  # the most of a move's effect on the sensory errors that a flat flow's slopes foretell


def nudge(
    wiring: FlowWiring, point: tuple[np.ndarray, ...], slopes: Jacobians, whiten: np.ndarray, states: np.ndarray
) -> np.ndarray | None:
    """A move of the free units to a lower free energy than their `slopes` could lead to, if one is near.

    `point` is the free units, the signals and the generalised sample. `states` is a root of the states' covariance.
    """
    (units, signals, sensed), heads, count = point, wiring.heads, states.shape[1]
    hidden, outputs = wiring.values(units, signals)
    # A move is of the states in their spread, then of the hidden errors, which the other units follow.
    following = np.linalg.inv(slopes.hidden[:, ~heads])
    basis = np.zeros((len(units), count + len(hidden)))
    basis[heads, :count] = states
    basis[~heads] = np.hstack([-following @ slopes.hidden[:, heads] @ states, following])

    def reached(moves: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The units and the errors there. Each hidden error is its own unit less a function of earlier ones."""
        points = units + moves @ basis.T
        errors, predicted = wiring.values(points, signals)
        for _ in range(wiring.depth):
            if not (np.abs(stray := errors - hidden - moves[:, count:]) > 1e-6).any():
                break
            points[:, ~heads] -= stray @ following.T
            errors, predicted = wiring.values(points, signals)
        return points, np.hstack([(predicted - sensed) @ whiten.T, moves[:, :count], errors])

    errors = np.concatenate([whiten @ (outputs - sensed), np.zeros(count), hidden])
    tangent = np.vstack([whiten @ slopes.outputs @ basis, np.eye(basis.shape[1])])
    move = way_out(lambda moves: reached(moves)[1], errors, tangent)
    if move is None:
        return None
    [point_there], [there] = reached(move[None])
    foretold, change = tangent[: len(whiten)] @ move, (there - errors)[: len(whiten)]
    # A flow that is only curved, as in chaos, is locked on to sooner without a leap.
    if wiring.model.dynamics.linear_outputs and foretold @ foretold > _FLAT**2 * change @ change:
        return None
    return point_there - units
