"""The rules that set the `sampled` circuit's gains, from the covariance of its units' errors."""

from abc import ABC, abstractmethod

import numpy as np

from pcsim.circuit.network import Changes, Reader
from pcsim.circuit.sampled.schedule import Schedule
from pcsim.circuit.sampled.wiring import PHASE_SECONDS, Wiring
from pcsim.data.trial import Trial
from pcsim.gaussian.invariant import InvariantSystem
from pcsim.gaussian.kalman import Update, predict, remember, update
from pcsim.gaussian.latents import Clock, Latents
from pcsim.gaussian.passes import Belief, carried_spreads, first_belief, shift
from pcsim.gaussian.roots import exact_product, product, spreads, unchanged


class Gains(ABC):
    """Follows the covariance from sample to sample. Its means are the units' business, not the rule's.

    Attributes:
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

    def _pacing(self, presentation: int) -> dict[str, np.ndarray | float]:
        schedule = self.schedule
        changes: dict[str, np.ndarray | float] = {
            "pace": schedule.lengths[presentation] * self.clock.tick / PHASE_SECONDS,
            "departs": schedule.departs[presentation],
            "arrives": schedule.arrives[presentation],
        }
        return changes if schedule.arrives[presentation] else changes | {"precision": 0.0, "explained": 0.0}

    def _weights(self, step: Update, slope: np.ndarray, white: np.ndarray) -> dict[str, np.ndarray | float]:
        """`white` is the covariance of the states with their white noises' means over the interval."""
        whitened = step.whiten @ slope
        ascending = whitened.T * step.scored
        support = self.wiring.support
        return {
            "precision": step.whiten[self._lower],
            "explained": whitened[:, support].ravel(),
            "gain": np.concatenate([step.gain, white.T @ ascending[self.latents.states], ascending[support]]).ravel(),
        }

    def _white(self, held: np.ndarray, row: int) -> np.ndarray:
        return held @ self.latents.white / np.sqrt(self.clock.lengths[row] * self.clock.tick or 1.0)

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


class InvariantGains(Gains):
    """For a linear model with fixed matrices. Gains ignore the data's values, and once settled stay fixed."""

    steps = (0,)

    def follow(self, system: InvariantSystem) -> None:
        self.system = system
        arguments = self.latents.arguments()
        self._slope, self._report = system.observe.latent @ arguments, system.readout.latent @ arguments
        schedule, seen = self.schedule, self.seen[self.schedule.rows]
        repeats = (schedule.pieces[1:] + schedule.pieces[:-1] == 2) & (seen[1:] == seen[:-1]).all(1)
        repeats &= schedule.lengths[1:] == schedule.lengths[:-1]
        self._changes_at = np.append(1 + np.flatnonzero(~repeats), len(schedule.rows))
        self._idle_until = 0

    def idle_until(self, sample: int) -> int:
        return max(sample, self._idle_until)

    def take_over(self, other: Gains, read: Reader) -> None:
        super().take_over(other, read)
        self._idle_until = 0

    def __call__(self, sample: int, step: int, read: Reader) -> Changes:
        changes, row = self._pacing(sample), self.schedule.rows[sample]
        if not self.schedule.arrives[sample]:
            return changes
        before, move = self.belief, self.system.transition(0.0, self.clock.lengths[row])
        root, flat, lost = predict(before.root, before.flat, move.matrix, move.noise)
        after = update(root, flat, self._slope, self.latents.sensor, self.seen[row])
        self._commit(row, after, lost, self._report)
        pairs = zip(self.belief[1:], before[1:])
        if unchanged(self.belief.root, before.root) and all(unchanged(*np.atleast_2d(*pair)) for pair in pairs):
            self._idle_until = int(self._changes_at[np.searchsorted(self._changes_at, sample, "right")])
            for kept in (self.sd, self.constant, self.blur):
                kept[row : row + self._idle_until - sample] = kept[row]
        return changes | self._weights(after, self._slope, self._white(move.held @ self.system.noise_matrix, row))
