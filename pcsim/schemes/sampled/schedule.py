"""How a trial's samples are presented, how finely the sweep is stepped, and how fast units settle."""

import math

import numpy as np

from pcsim.discretisation.invariant import InvariantSystem
from pcsim.discretisation.latents import Clock, Latents
from pcsim.errors import DataError
from pcsim.support import limits

LONGEST = 2.0  # ticks; a longer interval is swept in several presentations


class Schedule:
    """Per presentation: the sample `rows` that it leads to, its `lengths` in ticks, the `share` of that
    interval done when it starts, and whether it `departs` from a sample and `arrives` at one."""

    def __init__(self, clock: Clock, bridge: bool) -> None:
        pieces = np.maximum(1, np.ceil(clock.lengths / LONGEST * bridge))
        check_presentations(pieces.sum(), clock)
        pieces = pieces.astype(int)
        self.rows = np.repeat(np.arange(len(pieces)), pieces)
        self.pieces = pieces[self.rows]
        done = np.arange(len(self.rows)) - (np.cumsum(pieces) - pieces)[self.rows]
        self.lengths, self.share = clock.lengths[self.rows] / self.pieces, done / self.pieces
        self.departs, self.arrives = done == 0, done == self.pieces - 1


def check_presentations(count: float, clock: Clock) -> None:
    if count > limits.SAMPLES:
        raise DataError(
            f"time: the gap before row {clock.lengths.argmax()} is {clock.lengths.max():.3g} usual intervals, "
            "too many for a circuit to sweep. Start a new trial there."
        )


def sweep_steps(latents: Latents, state_rates: np.ndarray, duration: float) -> int:
    """Steps that keep every mode stable, and each of the states' modes right to nine digits."""
    fastest = duration * np.abs(state_rates).max(initial=latents.fastest_chain())
    turns = duration * np.abs(state_rates)
    lasting = turns * np.exp(np.minimum(duration * state_rates.real, 0))
    return math.ceil(max(4, fastest / 0.4, (turns * (lasting / 300e-9) ** 0.25).max(initial=0)))


def time_constant(latents: Latents, start: tuple[np.ndarray, ...], linear: InvariantSystem | None) -> float:
    """At 4 ms a hold shrinks errors by 1e9. Nonlinear outputs, and errors far above the sensor's noise, need 2."""
    if not latents.model.dynamics.linear_outputs or start[2].size:
        return 0.002
    if linear is None:
        return 0.004
    spread = linear.observe.latent @ latents.arguments() @ np.hstack([start[1], linear.transition(0.0, 1.0).noise])
    return 0.002 if (np.linalg.norm(spread, axis=1) > 2e6 * latents.sensor.diagonal()).any() else 0.004
