"""The `continuous` scheme's gain for models whose slopes depend on the circuit's own path, or on time."""

import math

import numpy as np

from pcsim._kernels import narrow
from pcsim.circuit.rules import Changes, Reader, joined
from pcsim.schemes.flats import REACH, diagonals
from pcsim.schemes.forgetting import Forgetting
from pcsim.schemes.generalised.gains import Riccati
from pcsim.schemes.generalised.precision import MeasuredError
from pcsim.schemes.generalised.stimulus import Stimulus
from pcsim.schemes.generalised.wiring import FlowWiring


class PathRiccati(Riccati):
    """Linearises where the units stand at every refresh."""

    def __init__(self, wiring: FlowWiring, block: Stimulus, steps: int, patience: int) -> None:
        super().__init__(wiring, block, steps, patience)
        self._measured = MeasuredError(self.noise)
        dynamics = wiring.model.dynamics
        self._bent = dynamics.graph.degree(dynamics.flow.outputs, dynamics.arguments[dynamics.parts["noises"]]) > 1
        forgets = wiring.heads.any() and not wiring.model.linear
        self._forgetting = Forgetting(np.linalg.norm(self.root[wiring.heads], axis=1)) if forgets else None

    def parts(self) -> list:
        return [self._measured, *filter(None, [self._forgetting])]

    def __call__(self, presentation: int, step: int, read: Reader) -> Changes:
        (units, signals), changes = self.read_units(read), {}
        if step == 0:
            self.end(read)
            self._open, changes = presentation, self.open(presentation, self._measured(self.block, presentation))
            units, signals = self.units if self.wiring.static else units, self.block.signals[presentation]
        self.slopes = self.slopes_at(presentation, units, signals)
        if step == 0 and self.length:
            self.radius, self.precision = self.fastest(), self.precision._replace(wobble=self._wobble())
            if (turns := self.radius * self.length) > self.integration_steps:
                problem = "the states move too fast for the circuit to follow. Check the equations and the start."
                self.refine(presentation, problem, steps=math.ceil(4 * turns))
        self.linearise()
        if not self.wiring.model.linear:
            states = narrow((self.root if self.length else self.before)[self.wiring.heads])
            changes["nudge"] = self.nudged(presentation, step, read, self.precision, states)
        if self.length:
            gain = self.advance(*self._widening(units[self.wiring.heads]), *self._bends(units, signals))
        else:
            gain = self.settle()
            gain = gain * self.trust(gain, self.precision, presentation, units, signals)
            gain *= not np.any(changes.get("nudge"))
        return changes | {"gain": self.wiring.gain_weights(gain)}

    def _listen(self, read: Reader) -> None:
        """Tell the forgetting how far the last sample's values were from their predictions."""
        if self._forgetting:
            errors, values = self.wiring.whitened(joined(read, self.wiring.sensory)), np.s_[:: self.wiring.orders]
            squares = (errors**2 / self.precision.shares)[values]
            self._forgetting.hear(squares.sum(), int(np.count_nonzero(self.precision.whiten.diagonal()[values])))

    def _wobble(self) -> np.ndarray:
        """The outputs' wobble, passed to the states by Kalman's gain."""
        states, values = self.root[self.wiring.heads], np.s_[:: self.wiring.orders]
        whiten = self.precision.whiten[values, values] / np.sqrt(self.precision.shares[values, None])
        seen = whiten @ self.slopes.outputs[values, self.wiring.heads] @ states
        return states @ seen.T @ np.linalg.solve(np.eye(len(seen)) + seen @ seen.T, whiten @ self.precision.wobble)

    def _widening(self, states: np.ndarray) -> list[np.ndarray]:
        if not (self._forgetting and self._forgetting.rate):
            return []
        extra, heads = np.zeros_like(self.root), self.wiring.heads
        extra[heads] = self._forgetting.widening(states, self.root[heads])
        return [extra * math.sqrt(self.length / len(self.steps))]

    def _bends(self, units: np.ndarray, signals: np.ndarray) -> list[np.ndarray]:
        """What the tangent misses of the noises' effect on the states, as where it is flat, counts as further noise."""
        if not self._bent:
            return []
        heads, axes = self.wiring.heads, np.zeros((np.count_nonzero(~self.wiring.heads), len(units)))
        axes[:, ~heads] = narrow(self.root[~heads]).T
        rays = np.vstack([REACH * axes, -REACH * axes, diagonals(len(axes)) @ axes])
        with np.errstate(all="ignore"):
            missed = self.wiring.motion(units + rays, signals) - self.wiring.motion(units, signals)
        missed = np.nan_to_num(missed - rays @ self.slopes.motion[heads].T, posinf=0, neginf=0)
        alone, together = np.vsplit(missed, [2 * len(axes)])
        products = (together - alone.sum(0) / (2 * REACH**2)) / math.sqrt(len(together))
        extra = np.zeros(rays.T.shape)
        extra[heads] = np.vstack([alone / (math.sqrt(2) * REACH), products]).T
        return [extra * math.sqrt(self.length / len(self.steps))]

    def end(self, read: Reader) -> None:
        if self._open is not None:
            self._listen(read)
            units, signals = self.read_units(read)
            rows, states = self.rows(self._open, self._open + 1), narrow(self.root[self.wiring.heads])
            self.slopes = self.slopes_at(self._open, units, signals)
            # P lacks half of what the errors of the moment say.
            sd = self.laplace_sd(self.precision, states, 0.5 if self.length else 0.0)
            self.sd[rows] = np.hypot(sd, self.wiring.unheard(units, signals))
            self.close(rows)
            self._open = None
