"""How a trial's samples are presented, how finely the sweep is stepped, and how fast units settle."""

import math

import numpy as np

from pcsim.circuit.network import Port
from pcsim.circuit.rules import Block
from pcsim.data.trial import Trial
from pcsim.discretisation.invariant import InvariantSystem
from pcsim.discretisation.latents import Latents
from pcsim.errors import DataError
from pcsim.schemes.sampled.wiring import CLOCK, Wiring
from pcsim.support import limits

LONGEST = 2.0  # ticks; a longer interval is swept in several presentations


class Schedule(Block):
    """The `new` rows of a trial, as the sweep crosses to each.

    Attributes:
        intervals, seen: by sample, its ticks and the channels that are not missing.
        now, start, end: by sample, as in `Latents.drives`.
        pieces, lengths: by presentation, how many its interval is cut into, and its ticks.
        share, departs: by presentation, how much of that interval is done when it starts, and whether none is.
    """

    def __init__(self, wiring: Wiring, trial: Trial, lengths: np.ndarray, new: slice) -> None:
        self.trial, self.intervals, latents = trial.part(new), lengths[new], wiring.latents
        self.seen, pieces = ~np.isnan(self.trial.observed), _pieces(self.intervals, latents.model.static)
        self.rows = rows = np.repeat(np.arange(len(pieces)), pieces)
        self.pieces = pieces[rows]
        done = np.arange(len(rows)) - (np.cumsum(pieces) - pieces)[rows]
        self.lengths, self.share = self.intervals[rows] / self.pieces, done / self.pieces
        self.departs, self.arrives = done == 0, done == self.pieces - 1
        self.now, self.start, self.end = (drive[new] for drive in latents.drives(trial))

        dynamics, observed = latents.model.dynamics, np.where(self.seen, self.trial.observed, 0)[rows]
        self.inputs = {Port(f"{name}.sense"): observed[:, span] for name, span in dynamics.observed.items()}
        spans = {f"{name}.input": span for name, span in dynamics.inputs.items()}
        spans |= {CLOCK.population: slice(-1, None)} if CLOCK.population in wiring.circuit.populations else {}
        for name, span in spans.items():
            now, start, end = (drive[rows, span] for drive in (self.now, self.start, self.end))
            change = (end - start) / self.pieces[:, None]
            reached = np.where(self.arrives[:, None], now, start + self.share[:, None] * (end - start) + change)
            self.inputs[Port(name, "slope")] = change / wiring.circuit.phases[0].seconds
            self.inputs[Port(name, "sample")] = reached


def _pieces(lengths: np.ndarray, static: bool) -> np.ndarray:
    pieces = np.maximum(1, np.ceil(lengths / LONGEST * (not static)))
    check_presentations(pieces.sum(), lengths)
    return pieces.astype(int)


def longest_sweep(lengths: np.ndarray, static: bool) -> float:
    """In ticks."""
    return (lengths / _pieces(lengths, static)).max()


def check_presentations(count: float, lengths: np.ndarray) -> None:
    if count > limits.SAMPLES:
        raise DataError(
            f"time: the gap before row {lengths.argmax()} is {lengths.max():.3g} usual intervals, "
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
    return 0.002 if (np.linalg.norm(spread, axis=1) > 2e6 * latents.observation.root.diagonal()).any() else 0.004
