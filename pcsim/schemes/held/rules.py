"""What the held circuit's gains need: their echo, and an allowance for the noise and the limits of spikes."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from pcsim.circuit.network import Port, at
from pcsim.circuit.rules import Changes, Reader, Rule, joined
from pcsim.schemes.held.wiring import DESCENT_STEP, ECHO, HOLD_SECONDS
from pcsim.schemes.sampled.gains import Gains, InvariantGains
from pcsim.schemes.sampled.path_gains import PathGains

START_UP = 8  # samples that may have coarser quanta of their own
FAST_TRACE = 0.0025  # seconds: the spikes' trace in units that follow their input


class Echo(Rule):
    """Comes after `gains`, and sets the synapses by which the error units add back what they have explained.

    `heard` is how many of the samples that it is sized for have any output.

    Attributes:
        stage: (sample,) of the block, how far into start-up each is, counted in samples with any output.
        gain: (corrected unit, channel), the latest.
        reach: (stage, corrected unit), the largest correction that one s.d. of innovation has asked for.
    """

    carried = ("gain", "_explained", "_heard")

    def __init__(self, gains: Gains, heard: int) -> None:
        self.gains, self.wiring, self._start_up, self._heard = gains, gains.wiring, min(START_UP, heard // 4), 0
        circuit, channels = self.wiring.circuit, gains.latents.observation.channels
        self.errors, self._descends = at(self.wiring.innovations[0], "value"), ECHO.population in circuit.populations
        self.gain = np.zeros((len(circuit.projections["gain"].weights) // channels, channels))
        self._explained = np.zeros((channels, len(self.wiring.support)))
        self.reach = np.zeros((START_UP + 1, len(self.gain)))
        if isinstance(gains, PathGains):
            gains.longest_coast, gains.residuals = 1, self._residuals  # spikes stray from its forecasts

    def _residuals(self, read: Reader) -> np.ndarray:
        return joined(read, self.errors) - self._explained @ read(ECHO)

    def begin(self, block: Any) -> None:
        heard = self._heard + np.cumsum(block.seen.any(1))
        self.block, self._heard, earlier = block, heard[-1], np.maximum(heard - 1, 0)
        self.stage = np.where(earlier < self._start_up, earlier, START_UP)

    def amend(self, presentation: int, changes: Changes) -> Changes:
        if "gain" not in changes:
            return changes
        basis = self.gains.basis
        direct = basis.direct(np.reshape(changes["gain"], self.gain.shape))
        self.gain, self._explained = basis.overall(direct), np.reshape(changes["explained"], self._explained.shape)
        echo = np.hstack([part[basis.support] for part in (direct, *basis.relays.values())])
        echoed = {"echo": echo.ravel()} if self._descends else {"explained": (self._explained @ echo).ravel()}
        return {**changes, **echoed, **self(presentation, 0)}

    def __call__(self, presentation: int, step: int, read: Reader | None = None) -> Changes:
        reach = self.reach[self.stage[self.block.rows[presentation]]]
        np.maximum(reach, np.sqrt((self.gain**2).sum(1)), out=reach)
        return {}

    def least_ranges(self) -> dict[str, np.ndarray | float]:
        """By population, the drive (stage, unit) that ordinary innovations ask for, whatever the data."""
        least: dict[str, np.ndarray | float] = {port.population: 3 / FAST_TRACE for port in self.errors}
        circuit, reach, first = self.wiring.circuit, np.maximum.accumulate(self.reach[::-1])[::-1], 0
        correcting = 2 * DESCENT_STEP if self._descends else HOLD_SECONDS
        for name, _ in circuit.projections["gain"].targets:
            seconds = correcting if Port(name) in self.wiring.hidden else FAST_TRACE
            least[name] = 2 * reach[:, first : (first := first + circuit.populations[name].size)] / seconds
        return least


class Allowance(Rule):
    """Comes before the gains. `jitter` is, by population, the s.d. (stage, unit) that its spikes add at each sample.

    The gains take that for noise in the model, which keeps precise data from amplifying it. Whatever drive a
    pool reports lost widens the covariance too, so the circuit leans on new samples until it has recovered.

    Attributes:
        losses: (sample, latent) of the block, how far the loss of drive has set each unit back.
        saturated: (sample, population of `pooled`), whether it lost any.
        diffuse: (sample,), whether a flat prior was still to be spent.
    """

    carried = ("_lost", "_loss", "_stage")

    def __init__(self, echo: Echo, jitter: Mapping[str, np.ndarray] | None) -> None:
        self.echo, self.gains, hidden, size = echo, echo.gains, echo.wiring.hidden, echo.gains.latents.size
        parts = [jitter[port.population] for port in hidden] if jitter else [np.zeros((START_UP + 1, size))]
        self.jitter = np.hstack([np.zeros((START_UP + 1, 0)), *parts])
        self.pooled = at(hidden + echo.errors, "lost")
        sizes = [echo.wiring.circuit.populations[name].size for name, _ in self.pooled]
        self._firsts, self._lost, self._loss = np.cumsum([0, *sizes[:-1]]), np.zeros(sum(sizes)), np.zeros(size)
        self._stage: int | None = None  # of the last sample, whose hold's errors are still there
        self._applied = np.full(size, np.nan)

    def begin(self, block: Any) -> None:
        self.block, count = block, len(block.trial)
        self.losses, self.diffuse = np.zeros((count, len(self._loss))), np.zeros(count, bool)
        self.saturated = np.zeros((count, len(self.pooled)), bool)
        self._open: int | None = None

    def __call__(self, presentation: int, step: int, read: Reader) -> Changes:
        row, gains = self.block.rows[presentation], self.gains
        if not gains.block.departs[presentation]:
            return {}
        gains.end(read)
        self.end(read)
        self._open, self.diffuse[row] = row, gains.tracker.flat.any()
        jitter = self.jitter[self.echo.stage[row] if self._stage is None else self._stage]
        if self._loss.any():
            gains.tracker.widen(gains.basis.latents(np.vstack([self._loss, np.diag(self._loss) / 2])).T)
        if self._loss.any() or (jitter != self._applied).any():
            self._applied, gains.jitter = jitter, gains.basis.latents(np.diag(jitter)).T
            if isinstance(gains, InvariantGains):
                gains.unsettle()
        return {}

    def end(self, read: Reader) -> None:
        if (row := self._open) is None:
            return
        lost, size = joined(read, self.pooled), len(self._loss)
        own, errors = np.split(lost - self._lost, [size])
        self.saturated[row] = np.logical_or.reduceat(lost != self._lost, self._firsts)
        self.losses[row] = self._loss = own + self.echo.gain[:size] @ errors * (FAST_TRACE / HOLD_SECONDS)
        self._lost, self._stage, self._open = lost, self.echo.stage[row], None
