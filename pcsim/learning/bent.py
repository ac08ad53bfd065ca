"""The circuit's allowance for a curved flow: a tonic input that moves each prediction from f(μ) to the mean of f."""

import math
from dataclasses import replace
from functools import lru_cache, partial

import numpy as np

from pcsim.circuit.builder import TONIC, Builder
from pcsim.circuit.network import Changes, Circuit, Port, Reader
from pcsim.discretisation.latents import Latents
from pcsim.discretisation.transition import fixed_transition
from pcsim.gaussian.extended import carry
from pcsim.learning.gains import PlasticPathGains


def with_bend(circuit: Circuit, latents: Latents) -> Circuit:
    """The circuit with a synapse "bend" onto each state's unit, which takes its input as the hold begins."""
    builder, states = Builder.continuing(circuit), [f"{name}.prediction" for name in latents.model.dynamics.states]
    for name in states:
        population = circuit.populations[name]
        builder.add(replace(population, on_enter={**population.on_enter, "hold": "value = value + bend"}))
    silent = np.zeros((latents.size - latents.states.start, 1))
    builder.connect("bend", [TONIC], [Port(name, "bend") for name in states], silent, silent + 1)
    return builder.circuit(circuit.phases, circuit.modulators)


class BentGains(PlasticPathGains):
    """For a circuit `with_bend`. Like the gains, that input follows from the covariance and where the units stand."""

    def retune(self, latents: Latents) -> None:
        super().retune(latents)
        self._crossing = lru_cache(8)(partial(fixed_transition, self.system))

    def __call__(self, sample: int, step: int, read: Reader) -> Changes:
        changes, schedule = super().__call__(sample, step, read), self.schedule
        if step:
            return changes
        if schedule.departs[sample]:
            self._departure, self._substeps = self._latent(read), 0
        self._shift, self._bent_root = np.zeros(self.latents.size), None
        if schedule.lengths[sample]:
            self._substeps = max(self._substeps, math.ceil(self._move.substeps / schedule.lengths[sample]))
            if schedule.arrives[sample]:
                self._shift, self._bent_root = self._bend(schedule.rows[sample], schedule.departs[sample])
        return {**changes, "bend": self._shift[self.latents.states]}

    def _bend(self, row: int, whole: bool) -> tuple[np.ndarray, np.ndarray]:
        """`whole` is whether one sweep spans the interval, so that its move says where the units will end."""
        way, ends = self._crossing(self.clock.lengths[row], self._substeps), (self._start[row], self._end[row])
        none = np.zeros((self.latents.size, 0))
        before = self.system.switches.cuts(*ends), *ends, self._departure, self.belief.root, none, none
        mean, root, _ = carry(way, True, *before)
        return mean - (self._move.mean if whole else carry(way, False, *before)[0]), root

    def _arrive(self, row: int, latent: np.ndarray) -> None:
        super()._arrive(row, latent)
        if self._bent_root is not None:
            self._root = self._bent_root
            latent += self._shift
