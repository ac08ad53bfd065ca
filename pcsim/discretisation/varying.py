"""The steps between samples of any model, linearised about a path."""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from pcsim._kernels import add_scaled, dot
from pcsim.discretisation.invariant import InvariantSystem
from pcsim.discretisation.latents import Latents
from pcsim.discretisation.routes import Interval
from pcsim.discretisation.stepping import Stepper
from pcsim.model.tape import Function, SlopeTape, new_registers, run
from pcsim.support.compiling import compiled


class Move(NamedTuple):
    """An interval's end point, its slope in the latents before, and a root of its noise.

    Attributes:
        held: (state, noise channel), the states' response to a steady unit of each noise.
        substeps: the even steps that it took, beside those that end on switches.
        turns: the interval's duration times the flow's fastest rate.
    """

    mean: np.ndarray
    matrix: np.ndarray
    noise: np.ndarray
    held: np.ndarray
    substeps: int
    turns: float


class VaryingSystem(Stepper):
    """A model's start, its moves from sample to sample, and its values at each."""

    def __init__(self, latents: Latents, tolerance: float = 1e-7) -> None:
        super().__init__(latents, tolerance)
        self._arguments = lru_cache(4)(latents.arguments)

    def start(self, drive: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The mean, root and flat directions at the first sample, where [inputs, time] is `drive`."""
        if self.dynamics.linear:
            return InvariantSystem(self.latents, drive).start(drive)
        return self.latents.given_start()

    def view(
        self, function: Function, latent: np.ndarray, ticks: float, drive: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The value of `dynamics.observe` or `dynamics.readout` at a sample, and its slope in the latents."""
        arguments = self._arguments(ticks if self.latents.bumps else 0.0)
        value, slope, finite = _view(function.slopes, len(function.outputs), arguments, latent, drive, self.weights)
        if not finite:
            raise self.failure(function, np.concatenate([arguments @ latent, drive, self.weights]))
        return value, slope

    def move(self, latent: np.ndarray, interval: Interval) -> Move:
        """Follow the flow from `latent`, with no fresh noise."""
        route, passage, mean = self.route(latent, interval)
        on_state, on_given, held = route.slopes(passage)
        matrix, noise = route.transition(on_state, on_given)
        turns = passage.rate * interval.length * self.latents.tick
        return Move(mean, matrix, noise, held.T, route.substeps, turns)


@compiled()
def linearise(
    slopes: SlopeTape, outputs: int, arguments: np.ndarray, latent: np.ndarray, registers: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The outputs of a function's tape, and its slope in the latents. `registers` hold its other arguments."""
    both, slope = np.empty(outputs + len(slopes.rows)), np.zeros((outputs, len(latent)))
    for i in range(len(arguments)):
        registers[1 + i] = dot(arguments[i], latent)
    run(slopes.tape, registers, both)
    for k in range(len(slopes.rows)):
        if slopes.columns[k] < len(arguments):
            add_scaled(slope[slopes.rows[k]], both[outputs + k], arguments[slopes.columns[k]])
    return both, slope


@compiled()
def _view(
    slopes: SlopeTape, outputs: int, arguments: np.ndarray, latent: np.ndarray, drive: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray, bool]:
    """A function's value and its slope in the latents, and whether both are finite."""
    registers, total = new_registers(slopes.tape), 0.0
    for i in range(len(drive) + len(weights)):
        registers[1 + len(arguments) + i] = drive[i] if i < len(drive) else weights[i - len(drive)]
    both, slope = linearise(slopes, outputs, arguments, latent, registers)
    for value in both:
        total += value
    return both[:outputs], slope, math.isfinite(total)
