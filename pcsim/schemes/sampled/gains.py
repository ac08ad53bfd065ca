"""The rules that set the `sampled` circuit's gains, from the covariance of its units' errors."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from pcsim._kernels import cut, exact_product, paste, product, shift, spreads, unchanged
from pcsim.circuit.network import Changes, Reader
from pcsim.data.trial import Trial
from pcsim.discretisation.invariant import InvariantSystem
from pcsim.discretisation.latents import Clock, Latents
from pcsim.gaussian.kalman import Update, predict, remember, update
from pcsim.gaussian.passes import Belief, carried_spreads, first_belief
from pcsim.schemes.sampled.basis import Basis
from pcsim.schemes.sampled.schedule import Schedule
from pcsim.schemes.sampled.wiring import PHASE_SECONDS, Wiring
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


class Gains(ABC):
    """Follows the covariance from sample to sample. Its means are the units' business, not the rule's.

    Attributes:
        basis: how the units stand for `latents`.
        belief: the covariance after the last sample, with carried rows for the read-out units.
        sd: (sample, channel), for the sample `lag` rows earlier.
        constant: (sample,), the free energy less the errors' half squares, in nats.
        blur: (sample,), half the sensory errors' expected square about the mean.
    """

    steps: tuple[int, ...]

    def __init__(
        self,
        latents: Latents,
        wiring: Wiring,
        trial: Trial,
        clock: Clock,
        schedule: Schedule,
        start: tuple[np.ndarray, np.ndarray, np.ndarray],
        lag: int,
    ) -> None:
        self.latents, self.wiring, self.clock, self.schedule = latents, wiring, clock, schedule
        self.basis = wiring.basis
        self.seen = ~np.isnan(trial.observed)
        self.belief: Belief = first_belief(*start, lag * latents.noise_channels)
        self.sd = np.empty((len(trial), latents.noise_channels))
        self.constant, self.blur = np.empty((2, len(trial)))
        self._lower = np.tri(len(latents.sensor), dtype=bool)

    @abstractmethod
    def __call__(self, sample: int, step: int, read: Reader) -> Changes: ...

    def idle_until(self, sample: int) -> int:
        return sample

    def take_over(self, other: "Gains", read: Reader) -> None:
        """Between two samples, carry on from the covariance of a rule for the same circuit."""
        other.close(read)
        self.close(read)
        self.belief = other.belief

    def close(self, read: Reader) -> None:  # noqa: B027
        """Finish with a sample whose hold has just ended, without waiting for the next."""

    def finish(self) -> np.ndarray:
        """The s.d.s (sample, channel), each given its look-ahead or the rest of the record."""
        _, root, flat, spent = self.belief
        last = carried_spreads(root, flat, spent).reshape(-1, self.sd.shape[1])[::-1]
        return np.concatenate([self.sd[len(last) :], last])

    def _adopt(self, latents: Latents) -> None:
        """Work with the same circuit's latents at other weights."""
        self.latents, self.basis = latents, Basis(latents)

    def _pacing(self, presentation: int) -> dict[str, np.ndarray | float]:
        schedule = self.schedule
        changes: dict[str, np.ndarray | float] = {
            "pace": schedule.lengths[presentation] * self.clock.tick / PHASE_SECONDS,
            "departs": schedule.departs[presentation],
            "arrives": schedule.arrives[presentation],
        }
        return changes if schedule.arrives[presentation] else changes | {"precision": 0.0, "explained": 0.0}

    def _white_covariance(self, held: np.ndarray, row: int) -> np.ndarray:
        """Of the states with their white noises' means over the interval.

        `held` is the states' response to a steady unit of each noise.
        """
        return held.dot(self.latents.white) / (self.clock.lengths[row] * self.clock.tick or 1.0) ** 0.5

    def _synapses(self, whiten: np.ndarray, whitened: np.ndarray, gain: np.ndarray) -> dict[str, np.ndarray | float]:
        return {
            "precision": whiten[self._lower],
            "explained": self.basis.explained(whitened).ravel(),
            "gain": self.basis.gain(gain).ravel(),
        }

    def _weights(self, step: Update, slope: np.ndarray, held: np.ndarray, row: int) -> dict[str, np.ndarray | float]:
        white = self._white_covariance(held, row)
        gain, whitened = corrections(step.gain, step.scored, step.whiten, slope, white, self.basis.support)
        return self._synapses(step.whiten, whitened, gain)

    def _commit(self, row: int, step: Update, lost: np.ndarray, report: np.ndarray) -> None:
        """Record a sample's spreads and constants, and shift the carried rows on."""
        spent = self.belief.spent
        if len(spent):
            spent = spent + (lost**2).sum(1) + (step.lost**2).sum(1)
            self.sd[row] = carried_spreads(step.root, step.flat, spent[-len(report) :])
            shift(spent, np.zeros(len(report)))
        else:
            self.sd[row] = spreads(product(report, step.root), exact_product(report, step.flat))
        sensed = (step.whiten @ self.latents.sensor).ravel()
        self.constant[row] = step.constant
        self.blur[row] = 0.5 * (self.seen[row].sum() - np.repeat(step.scored, len(step.scored)) @ sensed**2)
        root, flat = remember(step.root, report, False), remember(step.flat, report, True)
        self.belief = Belief(self.belief.mean, root, flat, spent)


class Loop(NamedTuple):
    """The circuit over one sample, as a linear filter.

    Attributes:
        matrix: (latent, latent), the sweep.
        held: (state, noise channel), the states' response to a steady unit of each noise.
        slope: (output channel, latent).
        root, flat: the latents' spread as the hold begins.
    """

    matrix: np.ndarray
    held: np.ndarray
    slope: np.ndarray
    root: np.ndarray
    flat: np.ndarray


class LinearGains(Gains):
    """For a linear model, whose gains ignore the data's values."""

    steps = (0,)

    def _use(self, system: InvariantSystem) -> None:
        self.system, self._slope = system, system.observe.latent @ self.latents.arguments()

    def _filter(self, row: int) -> tuple[Loop, Update, np.ndarray]:
        """Take `belief` through a sample's sweep and hold. The last part is what its carried rows lose on the way."""
        move = self.system.transition(0.0, self.clock.lengths[row])
        root, flat, lost = predict(self.belief.root, self.belief.flat, move.matrix, move.noise)
        loop = Loop(move.matrix, move.held @ self.system.noise_matrix, self._slope, root, flat)
        return loop, update(root, flat, self._slope, self.latents.sensor, self.seen[row]), lost


class InvariantGains(LinearGains):
    """For fixed matrices. Once the gains have settled, they stay fixed."""

    def follow(self, system: InvariantSystem) -> None:
        self._use(system)
        self._report = system.readout.latent @ self.latents.arguments()
        schedule, seen = self.schedule, self.seen[self.schedule.rows]
        repeats = (schedule.pieces[1:] + schedule.pieces[:-1] == 2) & (seen[1:] == seen[:-1]).all(1)
        repeats &= schedule.lengths[1:] == schedule.lengths[:-1]
        self._changes_at = np.append(1 + np.flatnonzero(~repeats), len(schedule.rows))
        self._idle_until = 0

    def idle_until(self, sample: int) -> int:
        return max(sample, self._idle_until)

    def matrices(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """The last sample's transition, noise, slope and report."""
        move = self.system.transition(0.0, self.clock.lengths[-1])
        return move.matrix, move.noise, self._slope, self._report

    def weights_for(self, step: Update) -> Changes:
        """What it would have set for the last sample, had that been its update."""
        held = self.system.transition(0.0, self.clock.lengths[-1]).held @ self.system.noise_matrix
        return self._weights(step, self._slope, held, -1)

    def take_over(self, other: Gains, read: Reader) -> None:
        super().take_over(other, read)
        self._idle_until = 0

    def __call__(self, sample: int, step: int, read: Reader) -> Changes:
        changes, row = self._pacing(sample), self.schedule.rows[sample]
        if not self.schedule.arrives[sample]:
            return changes
        before, (loop, after, lost) = self.belief, self._filter(row)
        self._commit(row, after, lost, self._report)
        pairs = zip(self.belief[1:], before[1:])
        if unchanged(self.belief.root, before.root) and all(unchanged(*np.atleast_2d(*pair)) for pair in pairs):
            self._idle_until = int(self._changes_at[np.searchsorted(self._changes_at, sample, "right")])
            for kept in (self.sd, self.constant, self.blur):
                kept[row : row + self._idle_until - sample] = kept[row]
        return changes | self._weights(after, self._slope, loop.held, row)
