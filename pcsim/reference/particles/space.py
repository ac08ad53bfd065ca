"""The coordinates of a particle, and the model's functions of them."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from pcsim.discretisation.latents import Latents, NoiseSource, per_channel
from pcsim.discretisation.varying import VaryingSystem
from pcsim.errors import NumericalError
from pcsim.model.algebra import Sum
from pcsim.model.model import Model
from pcsim.model.noise import Chain, Held
from pcsim.model.spectral import HIGHEST_ORDER, spectral_chain
from pcsim.model.tape import Function, Tape
from pcsim.reference.particles.flow import evaluate


class ParticleFunction(NamedTuple):
    """A function, its tape with the weights folded in, and the map from a particle to the noises that it uses."""

    function: Function
    tape: Tape
    heads: np.ndarray
    places: np.ndarray


class Space:
    """A particle is its states, then each noise's latents, with the `fresh` ones last.

    Attributes:
        drawn: the sources that particles hold a draw of.
        sensed: the outputs' sources that no flow feels, or that are white. They are filtered exactly, given each
            particle's path: it holds their mean, or for a white one a draw given the sample.
        fresh: held causes that no output feels. The sample says nothing of them, so they are drawn on departure.
        key: the states and held noises, among which the cloud's shape is sought.
        dimension: how many directions the particles must fill. About three of a chain's matter.
        known: (state,), whether no noise and no doubt about the start ever reaches it.
    """

    def __init__(self, model: Model, tick: float, finest: bool) -> None:
        self.model, self.dynamics, self.latents = model, model.dynamics, Latents(model, tick, order=0)
        self.states = self.dynamics.parts["states"].stop
        felt = set().union(*self.dynamics.parents.values())

        def rank(source: NoiseSource) -> int:
            return 1 if isinstance(source.form, Chain) else 0 if self.uses(self.dynamics.observe, source) else 2

        self.drawn: list[NoiseSource] = []
        self.sensed: list[NoiseSource] = []
        ends = [self.states] * 3
        for source in sorted(self.latents.sources, key=rank):
            variable, form = source.variable, source.form
            alone = variable.role == "output" and variable.name not in felt
            if variable.smoothness and variable.kernel == "gaussian":
                order = _order(variable.smoothness / tick if alone and variable.floor >= 0.01 else np.inf)
                form = spectral_chain(variable.smoothness, HIGHEST_ORDER if finest else order)
            span = slice(ends[-1], ends[-1] + form.size * source.channels)
            ends[rank(source) :] = [span.stop] * (3 - rank(source))
            exact = alone or (variable.role == "output" and isinstance(form, Held))
            (self.sensed if exact else self.drawn).append(source._replace(form=form, span=span))
        self.key, self.carried, self.size = ends
        self.dimension = self.key + 3 * sum(s.channels for s in self.drawn if isinstance(s.form, Chain))
        self.fresh = slice(self.carried, self.size)
        self.memoryless = not self.states and self.key == self.carried
        self.observe, self.readout = self._prepared(self.dynamics.observe), self._prepared(self.dynamics.readout)
        self.flow = self.dynamics.flow.fixed(model.weights).tape

    def places(self, source: NoiseSource) -> np.ndarray:
        """Where a source's noise lies among the functions' arguments."""
        span = self.dynamics.noises[source.variable.name]
        return self.states + np.arange(span.start, span.stop)

    def uses(self, function: Function, source: NoiseSource) -> bool:
        return self._depends(function.outputs, self.places(source))

    def _depends(self, sums: list[Sum], places: np.ndarray) -> bool:
        return self.dynamics.graph.degree(sums, self.dynamics.arguments[places]) > 0

    def head(self, source: NoiseSource) -> np.ndarray:
        """(channel, coordinate), a source's noise as a map of the particle."""
        head = np.zeros((len(source.mixing), self.size))
        head[:, source.span] = per_channel(source.mixing, np.eye(1, source.form.size))
        return head

    def _prepared(self, function: Function) -> ParticleFunction:
        held = [source for source in self.sensed if isinstance(source.form, Held)]
        used = [source for source in self.drawn + held if self.uses(function, source)]
        heads = np.vstack([np.zeros((0, self.size)), *map(self.head, used)])
        places = np.concatenate([np.arange(self.states), *map(self.places, used)])
        return ParticleFunction(function, function.fixed(self.model.weights).tape, heads, places)

    def values(self, function: ParticleFunction, points: np.ndarray, drive: np.ndarray) -> np.ndarray:
        """`observe`, without the noises that are filtered exactly, or `readout`, where [inputs, time] is `drive`."""
        given = np.vstack([points[: self.states], function.heads @ points]) if len(function.heads) else points
        shared = np.concatenate([np.zeros(self.dynamics.parts["noises"].stop), drive])
        return evaluate(function.tape, np.ascontiguousarray(given), function.places, shared)

    def arguments(self, function: ParticleFunction, point: np.ndarray, drive: np.ndarray) -> np.ndarray:
        """[states, noises, inputs, time] of one particle."""
        arguments = np.concatenate([np.zeros(self.dynamics.parts["noises"].stop), drive])
        arguments[function.places] = np.append(point[: self.states], function.heads @ point)
        return arguments

    def failure(self, function: Function, arguments: np.ndarray) -> NumericalError:
        """The error for a function that is not finite at these arguments."""
        return VaryingSystem(self.latents).failure(function, np.append(arguments, self.model.weights))

    @cached_property
    def known(self) -> np.ndarray:
        noisy = [self.places(source) for source in self.drawn + self.sensed]
        noisy = np.concatenate([self.states + np.flatnonzero(self.latents.white.any(1)), *noisy])
        known = self.latents.given_start()[1].diagonal()[self.latents.states] == 0
        while True:
            doubted = np.append(noisy, np.flatnonzero(~known))
            reached = [k for k in np.flatnonzero(known) if self._depends([self.dynamics.flow.outputs[k]], doubted)]
            if not reached:
                return known
            known[reached] = False


def _order(samples: float) -> int:
    """A chain that loses under 1e-4 nats a sample on a sensor's noise whose smoothness is this many samples."""
    return 2 if samples <= 0.5 else 4 if samples <= 1 else 6
