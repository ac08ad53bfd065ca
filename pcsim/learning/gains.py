"""Gain rules for a circuit whose model changes as it runs."""

import math

import numpy as np

from pcsim._kernels import narrow
from pcsim.circuit.network import Changes, Reader
from pcsim.discretisation.invariant import InvariantSystem
from pcsim.discretisation.latents import Latents
from pcsim.discretisation.varying import VaryingSystem
from pcsim.gaussian.kalman import Update
from pcsim.schemes.plan import Refine
from pcsim.schemes.sampled.gains import Gains, LinearGains, Loop
from pcsim.schemes.sampled.path_gains import PathGains


class BlockGains(LinearGains):
    """For a linear model. After a change of weights, gains adapt until they move by less than `tolerance`.

    Attributes:
        latest, loop: of the latest sample.
    """

    tolerance = 1e-6
    loop: Loop

    def retune(self, latents: Latents) -> None:
        self._adopt(latents)
        self._use(InvariantSystem(latents))
        self._situation: tuple | None = None
        self._gains = np.empty(0), np.empty(0)
        self._settled = False
        fastest = np.abs(self.system.rates).max(initial=latents.fastest_chain())
        _check_sweep(self, fastest)

    def __call__(self, sample: int, step: int, read: Reader) -> Changes:
        changes, row = self._pacing(sample), self.schedule.rows[sample]
        situation = (self.clock.lengths[row], self.schedule.arrives[sample], self.seen[row].tobytes())
        repeats, self._situation = situation == self._situation, situation
        if not self.schedule.arrives[sample]:
            return changes
        if repeats and self._settled:
            return {}
        self.loop, after, _ = self._filter(row)
        self.belief, self.latest = self.belief._replace(root=after.root, flat=after.flat), after
        gains, before = (after.gain, after.whiten), self._gains
        self._settled = repeats and not self.loop.flat.any() and all(map(self._close, gains, before))
        self._gains = gains
        return changes | self._weights(after, self._slope, self.loop.held, row)

    def _close(self, new: np.ndarray, old: np.ndarray) -> bool:
        return bool((((new - old) ** 2).sum(1) <= self.tolerance**2 * (new**2).sum(1)).all())


class PlasticPathGains(PathGains):
    """For any other model. Large errors do not widen its covariance, since they are what learning needs."""

    def retune(self, latents: Latents) -> None:
        self._adopt(latents)
        tolerance = 1e-3 if latents.model.dynamics.jumps_with_states else 1e-6  # finer steps gain little there
        self.system, self.forgetting = VaryingSystem(latents, tolerance), None
        _check_sweep(self, latents.fastest_chain())

    @property
    def _exacting(self) -> bool:
        """No number of steps follows a jump exactly."""
        return super()._exacting and not self.latents.model.dynamics.jumps_with_states

    def settle(self, latent: np.ndarray) -> None:
        """Learning reads no spreads, so only the covariance is carried on."""
        if self._pending is not None:
            self.belief, self._pending = self.belief._replace(root=self._step.root, flat=self._step.flat), None

    def widen(self, read: Reader, doubt: np.ndarray) -> None:
        """Between two samples, add the covariance whose root is `doubt`."""
        self.close(read)
        self.belief = self.belief._replace(root=narrow(np.hstack([self.belief.root, doubt])))

    @property
    def latest(self) -> Update:
        return self._step

    @property
    def loop(self) -> Loop:
        return Loop(self._move.matrix, self._move.held, self._slope, self._root, self._flat)


def _check_sweep(gains: Gains, fastest: float) -> None:
    """Ask for more steps if learning has made a rate too fast for the sweep."""
    turns = fastest * gains.schedule.lengths.max() * gains.clock.tick
    if turns > 0.7 * gains.wiring.circuit.phases[0].steps:
        raise Refine(
            "learning has made the states or their noise too fast for the circuit to follow between samples. "
            "Narrow the priors, or sample more often.",
            {"sweep_steps": math.ceil(4 * turns)},
        )
