"""The `continuous` scheme's gain K, from a Riccati equation with capped rates, so that nothing is stiff."""

import math
from functools import lru_cache
from typing import Any

import numpy as np

from pcsim._kernels import narrow
from pcsim.circuit.rules import Changes, Reader
from pcsim.discretisation.exponential import exponential
from pcsim.schemes.generalised.aliasing import ModelledError
from pcsim.schemes.generalised.precision import Precision
from pcsim.schemes.generalised.rules import DIFFUSE, FlowRule
from pcsim.schemes.generalised.spread import Spread
from pcsim.schemes.generalised.stimulus import Stimulus
from pcsim.schemes.generalised.wiring import SECONDS, FlowWiring

_REFRESHES = 16  # of the gain in each presentation, until it has settled
_SLOW = 0.02  # relative change of P in a presentation below which one gain serves for all of it
_SETTLED = 1e-3
_WOBBLE = 1.5  # the states' slack, over how far they stray from their interpolant


def _decompose(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """LAPACK's quick SVD now and then fails to converge on clustered values, where its slow one does not."""
    try:
        return np.linalg.svd(matrix, full_matrices=False)
    except np.linalg.LinAlgError:
        from scipy.linalg import svd

        return svd(matrix, full_matrices=False, lapack_driver="gesvd")


class Riccati(FlowRule):
    """Follows `root`, a root of P: the free units' covariance if F per tick were a stream of fresh evidence.

    Gains are G = K Wᵀ, (free unit, error unit), per presentation. No error relaxes faster than `cap`.
    """

    carried: tuple[str, ...] = (*FlowRule.carried, "root", "_missed", "precision", "radius")
    precision: Precision

    def __init__(self, wiring: FlowWiring, block: Stimulus, steps: int, patience: int) -> None:
        super().__init__(wiring, block, patience)
        self.cap, self.radius = self.seconds / (4 * wiring.tau), self.fastest()  # critical damping
        needed = max(self.seconds / wiring.tau / 3.2, 2 * self.radius * block.lengths.max(), steps)
        count = _REFRESHES * patience
        self.stride = math.ceil(needed / count)
        self.integration_steps = self.stride * count
        self.steps = tuple(range(0, self.integration_steps, self.stride))
        slack = wiring.by_error([noise.slack for noise in wiring.noises.values()])
        self._slack = np.minimum(slack, SECONDS / (8 * wiring.tau))

        heads, states = wiring.heads, self.latents.states
        self._diffuse = self.widened(self.start[2][states])
        self.root, self._missed = np.zeros((len(heads), len(heads))), np.zeros((len(heads), 0))
        self.root[np.ix_(heads, heads)] = narrow(np.hstack([self.start[1][states], self._diffuse]))
        self.root[np.ix_(~heads, ~heads)] = np.linalg.inv(self.slopes.hidden[:, ~heads]) * wiring.shares**0.5

    def open(self, presentation: int, precision: Precision) -> dict[str, np.ndarray | float]:
        self.length, self.before, self.precision = self.block.lengths[presentation], self.root, precision
        self.note_precision(presentation, precision)
        weights = self.wiring.precision_weights(precision.whiten)
        return {"pace": self.length / self.seconds, "rate": 1 / self.seconds, "precision": weights[self.wiring.lower]}

    def linearise(self) -> None:
        """W, and the transition and slack of one refresh, at the present slopes."""
        heads, step = self.wiring.heads, self.length / len(self.steps)
        self.errors = self.error_slopes(self.precision)
        if step:
            self._transition = exponential(self.slopes.motion * step, self.radius * step)
            factor, wobble = np.linalg.qr(self.errors[:, ~heads], mode="r"), self.precision.wobble
            self._noise = np.zeros((len(heads), len(factor) + wobble.shape[1]))
            self._noise[~heads, : len(factor)] = self._slack[:, None] * np.linalg.inv(factor)
            self._noise[heads, len(factor) :] = _WOBBLE * wobble
            self._noise *= math.sqrt(step)

    def _absorb(self, root: np.ndarray, errors: np.ndarray, weight: float, most: float) -> np.ndarray:
        """Take in `weight` of the evidence, up to `most` e-folds. Returns the G that does so in unit time."""
        left, sizes, right = _decompose(errors @ root)
        folds, along = np.minimum(np.log1p(weight * sizes**2), most), root @ right.T
        self._explained = along * np.sqrt(-np.expm1(-folds))
        self.root = root + along * np.expm1(-folds / 2) @ right
        return along * (folds / np.maximum(sizes, 1e-300)) @ left.T

    def advance(self, *widening: np.ndarray) -> np.ndarray:
        """The gain for one refresh while time runs. `widening` is any further root to add to P's."""
        count = len(self.steps)
        root = narrow(np.hstack([self._transition @ self.root, self._noise, self._missed, *widening]))
        gain = count * self._absorb(root, self.errors, self.length / count, self.cap / count)
        # A gain that is held for a whole refresh aims where the error will be, and misses by about this much.
        states = self._explained * self.wiring.heads[:, None]
        self._missed = (self._transition @ states - states) / 2
        return gain

    def settle(self) -> np.ndarray:
        """The gain while time stands still: Newton's for a static model, and otherwise Kalman's update."""
        if self.wiring.static:
            basis, factor = np.linalg.qr(self.errors)
            return self.cap / 2 * np.linalg.solve(factor, basis.T)
        sensory = np.arange(len(self.errors)) < len(self.precision.whiten)  # P holds the others' prior
        return self._absorb(self.before, self.errors * sensory[:, None], 1.0, self.cap)

    def close(self, rows: slice) -> None:
        self.record_constants(rows, self.precision)
        if self._diffuse.size:
            flat = np.linalg.norm(self.slopes.report[:, self.wiring.heads] @ self._diffuse, axis=1)
            now = np.linalg.norm(self.slopes.report @ self.root, axis=1)
            self.unseen[rows] = (flat > 0) & (now > flat * 10 / math.sqrt(DIFFUSE))


class InvariantRiccati(Riccati):
    """For a linear model with fixed matrices. Gains ignore the data's values, and once settled stay fixed."""

    carried = (*Riccati.carried, "_change", "_window")

    def __init__(self, wiring: FlowWiring, block: Stimulus, steps: int, patience: int) -> None:
        super().__init__(wiring, block, steps, patience)
        self._precision = lru_cache(64)(ModelledError(self.noise, self.system, self.start, self.slopes))
        self._spread = Spread(self.system, self.start[1], block, self.slopes.report)
        self._change, self._window = 0.0, block.window(0)

    def parts(self) -> list:
        return [self._spread]

    def begin(self, block: Any) -> None:
        super().begin(block)
        self._spread.begin(block, self.sd, self.discounts)
        if self._resting == block.window(0):
            self._follow(0, self.rest(0))

    def __call__(self, presentation: int, step: int, read: Reader) -> Changes:
        changes = {}
        if step == 0:
            changes = self.open(presentation, self._precision(self.block.window(presentation)))
            self._gains = list(map(self.wiring.gain_weights, self._plan_ahead(presentation)))
        return changes | {"gain": self._gains[min(step // self.stride, len(self._gains) - 1)]}

    def _plan_ahead(self, first: int) -> list[np.ndarray]:
        """The gains through this presentation; once settled, one for as long as the windows are alike."""
        self.linearise()
        gains, window = (
            [self.advance() for _ in self.steps] if self.length else [self.settle()],
            self.block.window(first),
        )
        before, after = (np.linalg.norm(root, axis=1) for root in (self.before, self.root))
        change, last = (np.abs(after - before) / np.maximum(after, 1e-300)).max(initial=0), self._change
        if change < _SLOW:
            gains = [np.mean(gains, axis=0)]
        # What is left to come, if the changes go on shrinking as they have.
        settled = change < 1e-9 or (window == self._window and change * last < _SETTLED * (last - change))
        self._change, self._window, self._resting = change, window, None
        self._spread.use(window, *self._flow(gains), self.error_map(self.precision))
        self._follow(first, self.rest(first) if settled and self._may_freeze(gains[0]) else first + 1)
        return gains

    def _follow(self, first: int, last: int) -> None:
        self._spread.follow(first, last)
        self.close(self.rows(first, last))

    def _may_freeze(self, gain: np.ndarray) -> bool:
        """From a known start, P can look settled while a tiny part is still growing to tame a pole."""
        poles = np.linalg.eigvals(self.length * self.slopes.motion - gain @ self.errors)
        return bool(poles.real.max(initial=0) < 1e-7)

    def _flow(self, gains: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        """A presentation's maps to the free units, from them and from the senses, were the errors instant."""
        size, sensed = len(self.root), self.precision.whiten @ self.compared
        flow = np.zeros((size + sensed.shape[1],) * 2)
        flow[size:, size:], whole = self.length * self.sense_flow, np.eye(len(flow))
        for gain in gains:
            flow[:size, :size] = self.length * self.slopes.motion - gain @ self.errors
            flow[:size, size:] = gain[:, : len(sensed)] @ sensed
            whole = exponential(flow / len(gains), (self.cap + self.radius * self.length) / len(gains)) @ whole
        return whole[:size, :size], whole[:size, size:]
