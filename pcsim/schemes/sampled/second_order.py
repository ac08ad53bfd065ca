"""What lets a learning circuit match the second-order filter.

For a curved flow, a tonic input "bend" moves each prediction from f(μ) to the mean of f.

Where an output's mode is no guide, as where it saturates or is rectified, units do not descend to it. For the first
half of the hold they stand still, while the error units settle on the sample less its mean over the prior. The error
units then latch that value, and the others follow it.
"""

import math
from dataclasses import replace
from functools import lru_cache, partial

import numpy as np

from pcsim.circuit.builder import TONIC, Builder, units
from pcsim.circuit.network import Port, at
from pcsim.circuit.rules import Changes, Reader
from pcsim.discretisation.latents import Latents
from pcsim.discretisation.transition import fixed_transition
from pcsim.gaussian.extended import carry
from pcsim.gaussian.sensing import Senses, line_over_prior
from pcsim.schemes.sampled import Equations
from pcsim.schemes.sampled.path_gains import PathGains
from pcsim.schemes.sampled.wiring import Wiring

_LATCHED = units(
    "error",
    "dvalue/dt = hold * (1 - relax) * (drive - value) / tau",
    "dexplained/dt = hold * (1 - relax) * (feedback - explained) / tau",
    "innovation = value + feedback",
    sweep="value = 0\nexplained = 0",
)


def second_order_equations(equations: Equations, bent: bool, latched: bool) -> Equations:
    events = {**equations.state.on_enter, "hold": "value = value + bend"}
    equations = equations._replace(state=replace(equations.state, on_enter=events)) if bent else equations
    return equations._replace(sensory=_LATCHED) if latched else equations


class SecondOrderGains(PathGains):
    """For a circuit with those equations, to which it adds the tonic inputs. They follow from the covariance."""

    def __init__(self, wiring: Wiring, bent: bool, latched: bool) -> None:
        self.bent, self.latched, builder = bent, latched, Builder.continuing(wiring.circuit)
        states = [Port(f"{name}.prediction", "bend") for name in wiring.latents.model.dynamics.states]
        for name, targets in (("bend", states * bent), ("offset", at(wiring.innovations[0], "drive") * latched)):
            if size := builder.size(targets):
                builder.connect(name, [TONIC], targets, np.zeros((size, 1)), np.ones((size, 1)))
        circuit = builder.circuit(wiring.circuit.phases, wiring.circuit.modulators)
        super().__init__(wiring._replace(circuit=circuit), learning=True)

    def _use(self, latents: Latents) -> None:
        super()._use(latents)
        self._crossing = lru_cache(8)(partial(fixed_transition, self.system))
        if self.latched:
            self._senses = Senses.of(latents, iterated=False)

    def __call__(self, presentation: int, step: int, read: Reader) -> Changes:
        changes, block = super().__call__(presentation, step, read), self.block
        if step or not self.bent:
            return changes
        if block.departs[presentation]:
            self._departure, self._substeps = self._latent(read), 0
        self._shift, self._bent_root = np.zeros(self.latents.size), None
        if length := block.lengths[presentation]:
            self._substeps = max(self._substeps, math.ceil(self.move.substeps / length))
            if block.arrives[presentation]:
                self._shift, self._bent_root = self._bend(block.rows[presentation], block.departs[presentation])
        return {**changes, "bend": self._shift[self.latents.states]}

    def _bend(self, row: int, whole: bool) -> tuple[np.ndarray, np.ndarray]:
        """`whole` is whether one sweep spans the interval, so that its move says where the units will end."""
        block, none = self.block, np.zeros((self.latents.size, 0))
        way, ends = self._crossing(block.intervals[row], self._substeps), (block.start[row], block.end[row])
        before = self.system.switches.cuts(*ends), *ends, self._departure, self.tracker.root, none, none
        mean, root, _ = carry(way, True, *before)
        return mean - (self.move.mean if whole else carry(way, False, *before)[0]), root

    def _arrive(self, row: int, latent: np.ndarray) -> None:
        super()._arrive(row, latent)
        if self.bent and self._bent_root is not None:
            self.tracker.prior = self._bent_root, *self.tracker.prior[1:]
            latent += self._shift

    def _begin_hold(self, row: int, read: Reader) -> Changes:
        if not self.latched:
            return super()._begin_hold(row, read)
        latent, now, hold = self._latent(read), self.block.now[row], self.wiring.hold
        self._arrive(row, latent)
        self.slope = self.system.view(self.system.dynamics.observe, latent, 0.0, now)[1]
        known = np.append(now, self.system.weights)
        excess, sensor = line_over_prior(self._senses, known, latent, self.tracker.prior[0], self.slope)
        update = self.tracker.observe(self.slope, sensor, self.block.seen[row])
        self._agenda = [(hold[len(hold) // 2], 1.0)]
        return self.weights(update, row) | {"explained": 0.0, "offset": -update.whiten @ excess, "relax": 0.0}
