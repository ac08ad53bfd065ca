"""Choosing how finely a mixture crosses each interval: the integration steps, and the legs between two merges."""

import math
from collections.abc import Callable
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np

from pcsim.discretisation.grids import simpson
from pcsim.discretisation.routes import Interval, too_many_steps
from pcsim.discretisation.transition import FixedTransition, fixed_transition
from pcsim.discretisation.varying import VaryingSystem
from pcsim.errors import NumericalError
from pcsim.gaussian.mixture.components import Mixture, merged
from pcsim.gaussian.mixture.sweep import Swept, Transit, sweep
from pcsim.support import limits
from pcsim.support.state import Stateful

_FIRST_SUBSTEPS = 8  # per tick; it soon finds its own number
_AMPLE_SUBSTEPS = 256  # past these only the centre's own path asks for more. A jump gets a quarter: none would do.
# White noise has few axes in a leg. So legs are halved while splitting leaves this bend, and one leg's noise is
# this share of some state's variance.
_LEFT_BEND, _SHAKEN, _MOST_LEGS = 0.05, 0.2, 16
_BETWEEN_LEGS = 16  # components


class Effort(NamedTuple):
    """The most `pieces` that a split may make, and the need for which it is made."""

    pieces: int
    tolerance: float


class Crossed(NamedTuple):
    """An interval's `transit` and last leg, whether any leg was `split`, and how to do the last `again` with stakes."""

    transit: Transit
    swept: Swept
    split: bool
    again: Callable[[np.ndarray], Swept]


class Crossing(Stateful):
    """Each interval starts from what served the last. `tallied` is how many last rows tally the white noises."""

    carried = ("_substeps", "_legs")

    def __init__(self, system: VaryingSystem, focus: np.ndarray, tallied: int) -> None:
        self.system, self.latents, self._focus, self._tallied = system, system.latents, focus, tallied
        self._substeps, self._legs, self._leg = _FIRST_SUBSTEPS, 1, lru_cache(32)(self._make_leg)

    def _make_leg(self, length: float, substeps: int, legs: int) -> tuple[FixedTransition, np.ndarray, np.ndarray]:
        way, channels = fixed_transition(self.system, length, substeps, legs), self.latents.noise_channels
        tally = np.zeros((self._tallied, way.along.shape[1] - len(way.after)))
        if self._tallied:  # white noise is drawn last, node by node
            shares = simpson(way.noise_nodes) / simpson(way.noise_nodes).sum() / way.pieces
            tally[:, -len(shares) * self._tallied :] = np.kron(np.sqrt(shares), np.eye(self._tallied))
        driving = way.along.reshape(way.noise_nodes, channels, -1).any((0, 2))
        return way, tally, np.flatnonzero(driving) >= len(way.start_sd)

    def __call__(self, belief: Mixture, interval: Interval, effort: Effort) -> Crossed:
        (_, length, begin, end), jumps = interval, self.system.dynamics.jumps_with_states
        cuts, ample = self.system.switches.cuts(begin, end), _AMPLE_SUBSTEPS // (4 if jumps else 1)
        while True:
            if self._substeps * length > limits.INTEGRATION_STEPS:
                raise too_many_steps(begin[-1], end[-1])
            way, tally, indirect = self._leg(length, self._substeps, self._legs)
            transit, accepted = (
                Transit(way, cuts, begin, end, tally, indirect),
                1.0 if self._substeps < ample else math.inf,
            )
            crossed, error, bend = self._legs_of(transit, belief, effort, accepted)
            if error > 1 and self._substeps >= ample:
                # The careful integrator knows stiffness from a bend, and names any equation at fault.
                needed = self.system.move(belief.mean[0, : self.latents.size].copy(), interval).substeps / length
                ample = max(ample, math.ceil(needed) * (not jumps))
            if error > 1 and self._substeps < ample:
                self._substeps *= 2
            elif bend > _LEFT_BEND and self._legs < _MOST_LEGS and self._shaken(crossed):
                self._legs *= 2
            else:
                break
        if not len(crossed.swept.pieces.weight):
            raise NumericalError(f"at time {end[-1]:g}, the belief left the equations' domain. Guard them.")
        self._substeps //= 1 + (error < 1 / 64 and self._substeps > 2)  # halving them makes the error 16 times larger
        self._legs //= 1 + (self._legs > 1 and (bend < _LEFT_BEND / 8 or not self._shaken(crossed, 4)))
        return crossed

    def _legs_of(
        self, transit: Transit, belief: Mixture, effort: Effort, accepted: float
    ) -> tuple[Crossed, float, float]:
        """Also returns the legs' worst error, and their worst mean bend."""
        error, bend, split = 0.0, 0.0, False
        for leg in range(transit.way.pieces):
            if leg:
                belief = merged(belief, self._focus, _BETWEEN_LEGS, effort.tolerance / 10)[0]
            again = partial(sweep, transit, leg, belief, *effort, accepted)
            swept = again(np.empty(0))
            error, bend = max(error, swept.error), max(bend, swept.weights @ swept.bends)
            split, belief = split or len(swept.weights) > len(belief.weight), swept.pieces
            if not len(belief.weight):
                break
        return Crossed(transit, swept, split, again), error, bend

    def _shaken(self, crossed: Crossed, longer: int = 1) -> bool:
        """In a leg so many times `longer`."""
        (weight, mean, root, *_), way, states = crossed.swept.pieces, crossed.transit.way, self.latents.states
        variance = weight @ ((mean[:, states] - weight @ mean[:, states]) ** 2 + (root[:, states] ** 2).sum(2))
        kicks = longer * way.duration / way.pieces * (self.latents.white[: len(variance)] ** 2).sum(1)
        return bool((kicks > _SHAKEN * variance).any())
