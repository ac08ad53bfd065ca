"""What the two schemes' rules share: the senses' precision, the slopes at the units, and the intervals."""

import math
from abc import ABC, abstractmethod
from functools import cached_property

import numpy as np

from pcsim.circuit.continuous.precision import Precision, SensorNoise
from pcsim.circuit.continuous.spread import Spread
from pcsim.circuit.continuous.windows import Presentations, Window
from pcsim.circuit.continuous.wiring import Slopes, Wiring
from pcsim.circuit.network import Changes, Reader
from pcsim.data.trial import Trial
from pcsim.errors import NumericalError
from pcsim.gaussian.invariant import InvariantSystem
from pcsim.gaussian.latents import Clock, Latents
from pcsim.gaussian.roots import narrow

_CHAIN_ORDER = 8
DIFFUSE = 1e6  # the width of a flat prior, in units of what one sample resolves


class FlowRule(ABC):
    """Sets synapses, and never a unit. `signals` (presentation, unit) are the known inputs as each begins.

    Attributes:
        start: the latents' mean, root and flat directions at the first sample.
        units: the free units' first values.
        sd: (sample, channel), complete after `finish`.
        constant: (sample,), the free energy less the errors' half squares, in nats.
        inaccuracy: (sample,), the part of it that belongs to the senses, and their errors' expected excess.
    """

    steps: tuple[int, ...] = (0,)
    seconds: float
    integration_steps: int

    def __init__(
        self, wiring: Wiring, trial: Trial, clock: Clock, shown: Presentations, signals: np.ndarray
    ) -> None:
        self.wiring, self.trial, self.clock, self.shown, self.signals = wiring, trial, clock, shown, signals
        model = wiring.model
        self.latents = latents = Latents(model, clock.tick, _CHAIN_ORDER)
        self.invariant = model.dynamics.invariant
        drive = latents.drives(trial)[0][0]
        self.start = latents.given_start()
        if model.linear:
            self.system = InvariantSystem(latents, drive)
            self.start = self.system.start(drive)
        self.noise = SensorNoise(wiring, latents)
        self.units = wiring.at_rest(self.start[0][latents.states], signals[0])
        self.slopes = self._slopes_at(0, self.units, signals[0])
        self.sd = np.zeros((len(trial), latents.noise_channels))
        self.constant, self.inaccuracy = np.zeros((2, len(trial)))
        self.lesioned = False
        self._idle_until = 0

    def idle_until(self, sample: int) -> int:
        return max(sample, self._idle_until)

    @abstractmethod
    def __call__(self, sample: int, step: int, read: Reader) -> Changes: ...

    @abstractmethod
    def finish(self, units: np.ndarray, signals: np.ndarray) -> None:
        """Close the last presentation, which ended with the free units and the signals at these values."""

    def window(self, presentation: int) -> Window:
        return self.shown.windows[self.shown.kinds[presentation]]

    def _spread(self, report: np.ndarray) -> Spread:
        spread = Spread(self.system, self.start[1], self.clock, self.shown, report)
        self.sd = spread.sd
        return spread

    def _read(self, read: Reader) -> tuple[np.ndarray, np.ndarray]:
        """The free units and the signals."""
        units = np.concatenate([read(port) for port in self.wiring.own])[self.wiring.free]
        return units, np.concatenate([np.empty(0), *map(read, self.wiring.signals)])

    def time(self, presentation: int) -> float:
        return float(self.trial.time[self.shown.rows[presentation]])

    def _slopes_at(self, presentation: int, units: np.ndarray, signals: np.ndarray) -> Slopes:
        slopes = self.wiring.slopes(units, signals)
        if not math.isfinite(sum(part.sum() for part in slopes)):
            fault = self.wiring.function.fault(np.concatenate([units, signals])) or "an equation diverged"
            raise NumericalError(
                f"at time {self.time(presentation):g}, {fault}. Guard it, as with softplus or max, or check the start."
            )
        return slopes

    def error_slopes(self, precision: Precision) -> np.ndarray:
        """W: how fast each error, sensory then hidden, falls as each free unit rises."""
        return np.vstack([precision.whiten @ self.slopes.outputs, -self.slopes.hidden])

    @cached_property
    def sense_flow(self) -> np.ndarray:
        channels = self.trial.observed.shape[1]
        return np.kron(np.eye(channels), np.eye(self.wiring.carried, k=1))

    def sensed(self, precision: Precision) -> np.ndarray:
        """(sensory error, sense unit)."""
        channels = self.trial.observed.shape[1]
        return precision.whiten @ np.kron(np.eye(channels), np.eye(self.wiring.orders, self.wiring.carried))

    def _record_constants(self, rows: slice | int, precision: Precision) -> None:
        """Laplace's constants, with the states' values held."""
        slopes, scales = self.error_slopes(precision)[:, ~self.wiring.heads], precision.whiten.diagonal()
        basis, factor = np.linalg.qr(slopes)
        normaliser = (0.5 * math.log(2 * math.pi) - np.log(scales[scales > 0])).sum()
        self.constant[rows] = normaliser + np.log(np.abs(factor.diagonal()) / self.wiring.hidden_scales).sum()
        self.inaccuracy[rows] = normaliser + 0.5 * (basis[: len(scales)] ** 2).sum()

    def _laplace_sd(self, precision: Precision, states: np.ndarray, weight: float) -> np.ndarray:
        """The s.d.s from a root of the states' covariance, and `weight` of what the present errors say of them.

        The other units follow the states, and add the spread that the curvature of F leaves them.
        """
        heads, shares = self.wiring.heads, np.concatenate([precision.shares, self.wiring.shares])
        slopes = self.error_slopes(precision) / np.sqrt(shares)[:, None]
        basis, factor = np.linalg.qr(slopes[:, ~heads])
        on_states = slopes[:, heads] @ states
        absorbed = basis.T @ on_states
        left = math.sqrt(weight) * (on_states - basis @ absorbed)
        shrink = np.linalg.inv(narrow(np.hstack([np.eye(states.shape[1]), left.T]))).T
        rest = self.slopes.report[:, ~heads] @ np.linalg.inv(factor)
        through = (self.slopes.report[:, heads] @ states - rest @ absorbed) @ shrink
        return np.linalg.norm(np.hstack([through, rest]), axis=1)

    def diffuse_root(self) -> np.ndarray:
        """(state, direction): the flat directions, each wide enough for the senses to overrule it."""
        flat, heads = self.start[2][self.latents.states], self.wiring.heads
        noise = np.concatenate([v.noise for v in self.wiring.model.having("output")])
        seen = self.slopes.outputs[:: self.wiring.orders, heads] / noise[:, None]
        motion, scales = self.slopes.motion[np.ix_(heads, heads)], np.zeros(flat.shape[1])
        for _ in range(len(flat)):
            scales = np.where(scales > 0, scales, np.linalg.norm(seen @ flat, axis=0))
            if scales.all():
                break
            seen = seen @ motion
        return flat * DIFFUSE / np.where(scales > 0, scales, 1)
