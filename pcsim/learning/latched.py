"""Replay of outputs whose mode is no guide, as where they saturate or are rectified.

The units do not descend to the mode. For the first half of the hold they stand still, while the error units
settle on the sample less its mean over the prior. The error units then keep that value, and the others follow it.
"""

from dataclasses import replace

import numpy as np

from pcsim.circuit.builder import TONIC, Builder
from pcsim.circuit.network import Changes, Circuit, Port, Reader
from pcsim.discretisation.latents import Latents
from pcsim.gaussian.kalman import update
from pcsim.gaussian.sensing import Senses, line_over_prior
from pcsim.learning.bent import BentGains
from pcsim.learning.gains import PlasticPathGains


def with_latch(circuit: Circuit, latents: Latents) -> Circuit:
    """The circuit with sensory error units that hold still while the others relax, and a tonic "offset" to them."""
    errors = [f"{name}.error" for name in latents.model.dynamics.observed]
    builder, silent = Builder.continuing(circuit), np.zeros((len(latents.sensor), 1))
    for population in map(circuit.populations.__getitem__, errors):
        builder.add(replace(population, equations=population.equations.replace("hold *", "hold * (1 - relax) *")))
    builder.connect("offset", [TONIC], [Port(name, "drive") for name in errors], silent, silent + 1)
    return builder.circuit(circuit.phases, circuit.modulators)


class LatchedGains(PlasticPathGains):
    """For a circuit `with_latch`."""

    def retune(self, latents: Latents) -> None:
        super().retune(latents)
        self._senses = Senses.of(latents, iterated=False)

    def _begin_hold(self, row: int, read: Reader) -> Changes:
        latent, seen = self._latent(read), self.seen[row]
        self._arrive(row, latent)
        self._slope = self.system.view(self.system.dynamics.observe, latent, 0.0, self._now[row])[1]
        known = np.append(self._now[row], self.system.weights)
        excess, sensor = line_over_prior(self._senses, known, latent, self._root, self._slope)
        self._step = update(self._root, self._flat, self._slope, sensor, seen)
        self._agenda = [(self._sweep.steps + self._hold.steps // 2, 1.0)]
        weights = self._weights(self._step, self._slope, self._move.held, row)
        return weights | {"explained": 0.0, "offset": -self._step.whiten @ excess, "relax": 0.0}


class BentLatchedGains(BentGains, LatchedGains):
    """For a circuit with both."""
