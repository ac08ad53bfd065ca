"""The rules that set the `sampled` circuit's gains, from the covariance of its units' errors."""

import math
from typing import Any

import numpy as np

from pcsim._kernels import cut, paste, product
from pcsim.circuit.rules import Changes, Reader, Rule
from pcsim.discretisation.invariant import InvariantSystem
from pcsim.discretisation.latents import Latents
from pcsim.gaussian.kalman import Update
from pcsim.gaussian.tracker import Tracker
from pcsim.run.plan import Refine
from pcsim.schemes.sampled.basis import Basis
from pcsim.schemes.sampled.schedule import Schedule
from pcsim.schemes.sampled.wiring import Wiring
from pcsim.support.compiling import compiled


@compiled()
def corrections(
    gain: np.ndarray, scored: np.ndarray, whiten: np.ndarray, slope: np.ndarray, white: np.ndarray, support: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The gain from the innovations to all that they correct, and their slope in the latents.

    The first three are an `Update`'s. Its rows are followed by those of the white noises, whose covariance with
    the states is `white`, and those of the prior errors.
    """
    whitened, (states, noises), channels = product(whiten, slope), white.shape, len(scored)
    on_white = product(cut(whitened, 0, slope.shape[1] - states, channels, states), white)
    whole = np.empty((len(gain) + noises + len(support), channels))
    paste(whole, 0, 0, gain)
    for k in range(noises + len(support)):
        for c in range(channels):
            whole[len(gain) + k, c] = scored[c] * (on_white[c, k] if k < noises else whitened[c, support[k - noises]])
    return whole, whitened


class Gains(Rule):
    """Follows the covariance from sample to sample. Its means are the units' business, not the rule's.

    If it is `learning`, nothing reads its s.d.s, and large errors are what learning needs.

    Attributes:
        basis: how the units stand for `latents`.
        jitter: a root of any noise that the units themselves add at each presentation.
        move, slope: the latest sweep and outputs, linearised. `held` is the states' response to steady unit noises.
        sd: (sample, channel) of the block, for the sample `lag` rows earlier.
        constant: (sample,), the free energy less the errors' half squares, in nats.
        blur: (sample,), half the sensory errors' expected square about the mean.
        scored: (sample,), how many channels were seen; NaN if none was, or if a diffuse start absorbed any.
    """

    block: Schedule
    jitter: np.ndarray | None = None
    seeks_mode = False  # whether it follows one mode of a nonlinear model, and so may get lost
    system: Any
    move: Any
    slope: np.ndarray
    held: np.ndarray

    def __init__(self, wiring: Wiring, learning: bool) -> None:
        self.wiring, self.latents, self.basis, self.learning = wiring, wiring.latents, wiring.basis, learning
        self.tracker = Tracker(*wiring.start[1:], wiring.lag * self.latents.noise_channels)
        self.phases, self._lower = wiring.circuit.phases, np.tri(self.latents.observation.channels, dtype=bool)

    def parts(self) -> list:
        return [self.tracker]

    def begin(self, block: Any) -> None:
        self.block, self.sd = block, np.empty((len(block.trial), self.latents.noise_channels))
        self.constant, self.blur, self.scored = np.full((3, len(block.trial)), np.nan)
        if self.learning:
            self._check_sweep()

    def take_over(self, other: Any, read: Reader) -> None:
        other.end(read)
        self.end(read)
        self.resume(other.state())

    def retune(self, latents: Latents) -> None:
        """Work with the same circuit's latents at other weights."""
        self.latents, self.basis = latents, Basis(latents)
        self._use(latents)
        self._check_sweep()

    def _use(self, latents: Latents) -> None:
        raise NotImplementedError

    def _check_sweep(self) -> None:
        """Ask for more steps if learning has made a rate too fast for the sweep."""
        fastest = np.abs(getattr(self.system, "rates", ())).max(initial=self.latents.fastest_chain())
        if (turns := fastest * self.block.lengths.max() * self.latents.tick) > 0.7 * self.phases[0].steps:
            raise Refine(
                "learning has made the states or their noise too fast for the circuit to follow between samples. "
                "Narrow the priors, or sample more often.",
                {"sweep_steps": math.ceil(4 * turns)},
            )

    def _pacing(self, presentation: int) -> dict[str, np.ndarray | float]:
        block = self.block
        changes: dict[str, np.ndarray | float] = {
            "pace": block.lengths[presentation] * self.latents.tick / self.phases[0].seconds,
            "departs": block.departs[presentation],
            "arrives": block.arrives[presentation],
        }
        return changes if block.arrives[presentation] else changes | {"precision": 0.0, "explained": 0.0}

    def _jittered(self, noise: np.ndarray) -> np.ndarray:
        return noise if self.jitter is None else np.hstack([noise, self.jitter])

    def _white_covariance(self, row: int) -> np.ndarray:
        """Of the states with their white noises' means over the interval."""
        return self.held.dot(self.latents.white) / (self.block.intervals[row] * self.latents.tick or 1.0) ** 0.5

    def _synapses(self, whiten: np.ndarray, whitened: np.ndarray, gain: np.ndarray) -> dict[str, np.ndarray | float]:
        return {
            "precision": whiten[self._lower],
            "explained": self.basis.explained(whitened).ravel(),
            "gain": self.basis.gain(gain).ravel(),
        }

    def weights(self, step: Update, row: int) -> dict[str, np.ndarray | float]:
        """The synapses that make this update at a sample."""
        white = self._white_covariance(row)
        gain, whitened = corrections(step.gain, step.scored, step.whiten, self.slope, white, self.basis.support)
        return self._synapses(step.whiten, whitened, gain)

    def _commit(self, row: int, report: np.ndarray | None) -> None:
        self.sd[row], step = self.tracker.commit(report), self.tracker.latest
        if report is not None:
            sensed, seen = (step.whiten @ self.latents.observation.root).ravel(), np.count_nonzero(self.block.seen[row])
            self.constant[row], self.scored[row] = (
                step.constant,
                seen if np.count_nonzero(step.scored) == seen > 0 else np.nan,
            )
            self.blur[row] = 0.5 * (seen - np.repeat(step.scored, len(step.scored)) @ sensed**2)


class InvariantGains(Gains):
    """For fixed matrices. Gains ignore the data's values, and rest once the covariance has settled to `tolerance`."""

    tolerance = 1e-12

    def __init__(self, wiring: Wiring, system: InvariantSystem, learning: bool = False) -> None:
        super().__init__(wiring, learning)
        self._use(self.latents, system)

    def _use(self, latents: Latents, system: InvariantSystem | None = None) -> None:
        self.system, arguments = system or InvariantSystem(latents), latents.arguments()
        self.slope = self.system.observe.latent @ arguments
        self.report = None if self.learning else self.system.readout.latent @ arguments
        self.unsettle()

    def resume(self, state: Any) -> None:
        super().resume(state)
        self.unsettle()

    def unsettle(self) -> None:
        self._settled_for: tuple | None = None
        self._idle_until = 0

    def _situation(self, row: int) -> tuple:
        return self.block.intervals[row], self.block.seen[row].tobytes()

    def begin(self, block: Any) -> None:
        super().begin(block)
        self._idle_until, self._changes_at = 0, np.array([len(block)])
        if len(block) > 1:
            seen, lengths = block.seen[block.rows], block.intervals[block.rows]
            alike = (block.pieces[1:] == 1) & (seen[1:] == seen[:-1]).all(1) & (lengths[1:] == lengths[:-1])
            self._changes_at = np.append(1 + np.flatnonzero(~alike), len(block))
        if self._settled_for == self._situation(0) and block.pieces[0] == 1:
            self._rest(0)

    def _rest(self, presentation: int) -> None:
        """Keep the weights, and repeat the figures, for as long as the presentations are like this one."""
        self._idle_until = int(self._changes_at[np.searchsorted(self._changes_at, presentation, "right")])
        rows = slice(self.block.rows[presentation], self.block.rows[self._idle_until - 1] + 1)
        self.sd[rows], self.constant[rows], self.blur[rows], self.scored[rows] = self._figures

    def idle_until(self, presentation: int) -> int:
        return max(presentation, self._idle_until)

    def __call__(self, presentation: int, step: int, read: Reader) -> Changes:
        changes, row = self._pacing(presentation), self.block.rows[presentation]
        if not self.block.arrives[presentation]:
            return changes
        self.move = self.system.transition(0.0, self.block.intervals[row])
        self.held, self._settled_for = self.move.held @ self.system.noise_matrix, None
        if self._advance(row):
            self._settled_for = self._situation(row)
            self._figures = self.sd[row], self.constant[row], self.blur[row], self.scored[row]
            self._rest(presentation)
        return changes | self.weights(self.tracker.latest, row)

    def _advance(self, row: int) -> bool:
        """Take the covariance through a sample. True if that left it as it was."""
        self.tracker.predict(self.move.matrix, self._jittered(self.move.noise))
        self.tracker.observe(self.slope, self.latents.observation.root, self.block.seen[row])
        self._commit(row, self.report)
        return self.tracker.settled(self.tolerance)
