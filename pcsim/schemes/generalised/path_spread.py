"""The error of a `local` circuit whose slopes vary, by following its flow as linearised along its own path."""

import numpy as np

from pcsim._kernels import narrow
from pcsim.discretisation.exponential import exponential
from pcsim.schemes.generalised.wiring import FlowWiring, Jacobians
from pcsim.support.state import Stateful


class PathSpread(Stateful):
    """A joint root of the free units, the true states, and the truth's whitened noises, sensory then hidden.

    Units and states are departures from the path on which the truth would go with no further noise. A noise is steady
    through a presentation, and keeps as much from one to the next as gives it its power at zero frequency.
    """

    carried = ("_root", "_diffuse", "_reach", "_first")

    def __init__(self, wiring: FlowWiring, slopes: Jacobians, start: np.ndarray, diffuse: np.ndarray) -> None:
        self.heads, self.bounded = wiring.heads, not wiring.model.linear
        ends = np.cumsum([0, len(self.heads), self.heads.sum(), len(slopes.outputs), len(slopes.hidden)])
        self._units, self._states, self._sensory, self._hidden = map(slice, ends, ends[1:])
        self._root, self._diffuse = (
            np.pad(self._truth(slopes)[:, self._states] @ part, [(0, ends[-1] - ends[1]), (0, 0)])
            for part in (start, diffuse)
        )
        self._root = np.hstack([self._root, np.eye(ends[-1])[:, ends[2] :]])
        self._reach = np.linalg.norm(start, axis=1)
        self._first: np.ndarray | None = None

    def _truth(self, slopes: Jacobians) -> np.ndarray:
        """The map to the true values of what the free units stand for."""
        heads, truth = self.heads, np.zeros((len(self.heads), self._hidden.stop))
        truth[~heads, self._hidden] = np.linalg.inv(slopes.hidden[:, ~heads])
        truth[:, self._states] = np.eye(len(heads))[:, heads] - truth[:, self._hidden] @ slopes.hidden[:, heads]
        return truth

    def begin(self, length: float, shares: np.ndarray, aliasing: np.ndarray, states: np.ndarray) -> None:
        """A presentation of this many ticks, with a root of the senses' whitened error of interpolation."""
        shares = np.minimum(shares * (length or 1.0), 1)
        kept, noises = (1 - shares) / (1 + shares), slice(self._sensory.start, None)
        fresh = np.eye(len(self._root))[:, noises] * np.sqrt(1 - kept**2)
        self._root[noises] *= kept[:, None]
        self._root = np.pad(narrow(np.hstack([self._root, fresh])), [(0, 0), (0, aliasing.shape[1])])
        self._aliasing = aliasing
        self._first = states if self._first is None else self._first
        self._reach = np.maximum(self._reach, np.abs(states - self._first) / 2)

    def follow(self, slopes: Jacobians, whiten: np.ndarray, length: float, gain: float, fastest: float) -> None:
        """`length` ticks at these slopes, with `gain` for K times that length. The error units are taken as instant."""
        units, states, truth = self._units, self._states, self._truth(slopes)
        sensory, flow = whiten @ slopes.outputs, np.zeros((len(self._root),) * 2)
        curvature = sensory.T @ sensory + slopes.hidden.T @ slopes.hidden
        flow[units] = gain * sensory.T @ sensory @ truth
        flow[units, units], flow[units, self._sensory] = length * slopes.motion - gain * curvature, gain * sensory.T
        flow[states] = length * slopes.motion[self.heads] @ truth
        step = exponential(flow, gain * curvature.trace() + 2 * fastest * length + 1)
        step[units] -= truth[:, states] @ step[states]
        step[states] = 0
        if self.bounded:  # a nonlinear flow stretches errors only as far as its states range
            onward, errors = step[units, units][self.heads], self._root[units]
            before, after = np.linalg.norm(errors[self.heads], axis=1), np.linalg.norm(onward @ errors, axis=1)
            most = np.maximum(before, self._reach)
            step[units, units] -= truth[:, states] * (1 - most / np.maximum(after, most + 1e-300)) @ onward
        self._root, self._diffuse = step @ self._root, step @ self._diffuse
        self._root[units, -self._aliasing.shape[1] :] += step[units, self._sensory] @ self._aliasing

    def sd(self, slopes: Jacobians) -> tuple[np.ndarray, np.ndarray]:
        """Of each reported channel; and whether a diffuse start would still show in it."""
        sd = np.linalg.norm(slopes.report @ (self._root[self._units] - self._truth(slopes) @ self._root), axis=1)
        return sd, np.linalg.norm(slopes.report @ self._diffuse[self._units], axis=1) > sd

    def states(self) -> np.ndarray:
        """A root of the covariance of the states' errors."""
        return narrow(self._root[self._units][self.heads])

    def errors(self, slopes: Jacobians, whiten: np.ndarray) -> np.ndarray:
        """A root of the errors' covariance, sensory then hidden."""
        units = self._root[self._units]
        sensory = self._root[self._sensory] - whiten @ slopes.outputs @ (units - self._truth(slopes) @ self._root)
        sensory[:, -self._aliasing.shape[1] :] += self._aliasing
        return np.vstack([sensory, slopes.hidden @ units])
