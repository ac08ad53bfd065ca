"""What the two schemes' rules share: slopes, free energy's constants, and Laplace intervals."""

import math
from typing import Any

import numpy as np

from pcsim._kernels import narrow
from pcsim.circuit.rules import Reader, Rule, joined
from pcsim.discretisation.invariant import InvariantSystem
from pcsim.discretisation.latents import Latents, per_channel
from pcsim.errors import NumericalError
from pcsim.run.plan import Refine
from pcsim.schemes.generalised.nudges import nudge
from pcsim.schemes.generalised.precision import Precision, SensorNoise
from pcsim.schemes.generalised.stimulus import Stimulus
from pcsim.schemes.generalised.windows import Window
from pcsim.schemes.generalised.wiring import SECONDS, FlowWiring, Jacobians
from pcsim.schemes.marginal import passed_on, unabsorbed

DIFFUSE = 1e6  # the width of a flat prior, in units of what one sample resolves
_CHAIN_ORDER = 8  # of the world's Gaussian-kernel noises; halved if there are `_MANY` hidden errors
_MANY = 120
LOOKS = 4  # for a flat place in each presentation: the senses move on meanwhile, and one nudge may lead to another
_DRIFTS = 3.0  # times what its own noise adds in a tick: how far a state may stray, however sure its start
_SHARES = 0.5 ** np.arange(40)[::-1]


class FlowRule(Rule):
    """It is sized for a first `block`. A presentation takes `patience` times as long as usual.

    Attributes:
        integration_steps: how many each presentation needs; a multiple of 16.
        start: the latents' mean, root and flat directions at the first sample.
        units: the free units' first values.
        sd: (sample, channel) of the block, complete after its `end`.
        unseen: (sample, channel), where a diffuse start still rules.
        constant: (sample,), the free energy less the errors' half squares, in nats.
        inaccuracy: (sample,), the part of it that belongs to the senses, and their errors' expected excess.
        discounts: (sample, error), how much each squared error counts in the misfit, given the circuit's own lag.
    """

    carried: tuple[str, ...] = ("slopes", "_resting", "_latest_absorbing")
    block: Stimulus
    integration_steps: int

    def __init__(self, wiring: FlowWiring, block: Stimulus, patience: int) -> None:
        self.wiring, self.block, model = wiring, block, wiring.model
        self.patience, self.seconds = patience, SECONDS * patience
        detail = _CHAIN_ORDER if len(wiring.shares) < _MANY or wiring.orders > 4 else 4
        self.latents = latents = Latents(model, wiring.tick, detail)
        self.start = latents.given_start()
        if model.linear:
            drive = latents.drives(block.trial)[0][0]
            self.system = InvariantSystem(latents, drive)
            self.start = self.system.start(drive)
        self.noise = SensorNoise(wiring, latents)
        self.units = wiring.at_rest(self.start[0][latents.states], block.signals[0])
        self.slopes = self.slopes_at(0, self.units, block.signals[0])
        channels = np.eye(latents.observation.channels)
        self.sense_flow = per_channel(channels, np.eye(wiring.carried, k=1))
        self.compared = per_channel(channels, np.eye(wiring.orders, wiring.carried))  # sense units with errors
        self._resting: Window | None = None  # the window that its weights will suit until another comes
        drifts = [v.noise * wiring.tick ** (1 if v.smoothness else 0.5) for v in model.having("state")]
        self._drift = _DRIFTS * np.concatenate([[], *drifts])
        self._passing = wiring.units_of([source.variable.name for source in passed_on(latents)])

    def begin(self, block: Any) -> None:
        self.block, self.sd = block, np.zeros((len(block.trial), self.latents.noise_channels))
        self.constant, self.inaccuracy = np.zeros((2, len(block.trial)))
        self.unseen, self._idle_until = np.zeros(self.sd.shape, bool), 0
        self.discounts = np.ones((len(block.trial), len(self.compared) + len(self.wiring.shares)))
        self._open: int | None = None  # a presentation that is still to be closed
        self._absorbing: dict[int, np.ndarray] = {}  # the passing units' part of W, from each of these presentations on

    def idle_until(self, presentation: int) -> int:
        return max(presentation, self._idle_until)

    def rest(self, first: int) -> int:
        """Leave the weights as they are while the windows are like this one. Returns where they stop being so."""
        self._resting, self._idle_until = self.block.window(first), self.block.next_change(first)
        return self._idle_until

    def rows(self, first: int, last: int) -> slice:
        """The samples that these alike presentations arrive at."""
        return slice(self.block.rows[first], self.block.rows[last - 1] + self.block.arrives[first])

    def read_units(self, read: Reader) -> tuple[np.ndarray, np.ndarray]:
        """The free units and the signals."""
        return joined(read, self.wiring.own)[self.wiring.free], joined(read, self.wiring.signals)

    def _when(self, presentation: int) -> str:
        return f"at time {self.block.trial.time[self.block.rows[presentation]]:g}"

    def refine(self, presentation: int, problem: str, **settings: float) -> None:
        """Ask to run again with these settings, unless a lesion may be the cause."""
        if not self.excused:
            raise Refine(f"{self._when(presentation)}, {problem}", settings)

    def slopes_at(self, presentation: int, units: np.ndarray, signals: np.ndarray) -> Jacobians:
        slopes = self.wiring.slopes(units, signals)
        if not sum(np.abs(part).sum() for part in slopes) < 1e100:
            raise NumericalError(
                f"{self._when(presentation)}, {self.wiring.fault(units, signals)}. "
                "Guard it, as with softplus or max, or check the start."
            )
        return slopes

    def fastest(self) -> float:
        """The states' fastest rate per tick, at the present slopes."""
        return float(np.abs(np.linalg.eigvals(self.system_matrix())).max(initial=0))

    def error_slopes(self, precision: Precision) -> np.ndarray:
        """W: how fast each error, sensory then hidden, falls as each free unit rises."""
        return np.vstack([precision.whiten @ self.slopes.outputs, -self.slopes.hidden])

    def error_map(self, precision: Precision) -> np.ndarray:
        """From [senses, free units] to the errors, as they are `scored`."""
        slopes, sensed = self.error_slopes(precision), precision.whiten @ self.compared
        whole = np.hstack([np.vstack([sensed, np.zeros((len(slopes) - len(sensed), sensed.shape[1]))]), -slopes])
        return unabsorbed(whole.T, slopes[:, self._passing]).T if self._passing.any() else whole

    def note_precision(self, presentation: int, precision: Precision) -> None:
        """Keep what `scored` will need of the presentations from this one on."""
        if self._passing.any():
            self._absorbing[presentation] = self.error_slopes(precision)[:, self._passing]

    def scored(self, first: int, errors: np.ndarray) -> np.ndarray:
        """Errors (presentation, step, error) from the `first` presentation on, as in `passed_on`. Ask in order."""
        if not self._passing.any():
            return errors
        scored = np.empty_like(errors)
        for k in range(len(errors)):
            if first + k in self._absorbing:
                self._latest_absorbing = self._absorbing.pop(first + k)
            scored[k] = unabsorbed(errors[k], self._latest_absorbing)
        return scored

    def nudged(
        self, presentation: int, step: int, read: Reader, precision: Precision, states: np.ndarray
    ) -> np.ndarray | float:
        """The "nudge" until the next of `steps`. `states` is a root of their covariance. No lesion is bypassed."""
        if self.excused or self.steps.index(step) % (len(self.steps) // LOOKS):
            return 0.0
        (units, signals), senses = self.read_units(read), joined(read, self.wiring.senses)
        if not step:  # the units have yet to take their inputs
            units = self.units if self.wiring.static else units
            signals, senses = self.block.signals[presentation], self.block.senses[presentation]
        if self.wiring.model.dynamics.linear_outputs:
            # A hidden state's spread can run away before a chaotic flow is locked on to, and is no guide then.
            most = np.hypot(self.start[1].diagonal()[self.latents.states], self._drift)
            states = states * (most / np.maximum(np.linalg.norm(states, axis=1), most + 1e-300))[:, None]
        point, slopes = (units, signals, self.compared @ senses), self.slopes_at(presentation, units, signals)
        move = nudge(self.wiring, point, slopes, precision.whiten, states)
        return 0.0 if move is None else move * len(self.steps) / self.seconds

    def trust(
        self, gain: np.ndarray, precision: Precision, presentation: int, units: np.ndarray, signals: np.ndarray
    ) -> float:
        """With time still: the share of G for which F falls much as W promises, until the next call."""
        sensed, used = self.compared @ self.block.senses[presentation], np.count_nonzero(gain, 0) > 0

        def errors_at(points: np.ndarray) -> np.ndarray:
            hidden, outputs = self.wiring.values(points, signals)
            return np.concatenate([(sensed - outputs) @ precision.whiten.T, hidden], axis=-1) * used

        rates, modes = np.linalg.eigh(used[:, None] * self.error_slopes(precision) @ gain)
        errors, times = errors_at(units) @ modes, _SHARES[:, None] / len(self.steps)
        explained = -np.expm1(-times * np.maximum(rates, 1e-100))
        ways = explained / np.maximum(rates, 1e-100) * errors @ (gain @ modes).T
        with np.errstate(all="ignore"):
            actual = errors @ errors - (errors_at(units + ways) ** 2).sum(1)
        promised = explained * (2 - explained) @ errors**2
        kept = np.abs(actual - promised) <= promised / 2 + 1e-12 * (1 + errors @ errors)
        return float(_SHARES[np.logical_and.accumulate(kept)].max(initial=0))

    def record_constants(self, rows: slice, precision: Precision) -> None:
        """Laplace's constants, with the states' values held."""
        basis, factor = np.linalg.qr(self.error_slopes(precision)[:, ~self.wiring.heads])
        scales = precision.whiten.diagonal()
        normaliser = (0.5 * math.log(2 * math.pi) - np.log(scales[scales > 0])).sum()
        self.constant[rows] = normaliser + np.log(np.abs(factor.diagonal()) / self.wiring.hidden_scales).sum()
        self.inaccuracy[rows] = normaliser + 0.5 * (basis[: len(scales)] ** 2).sum()

    def laplace_sd(self, precision: Precision, states: np.ndarray, weight: float) -> np.ndarray:
        """The s.d.s given a root of the states' covariance, and `weight` of what the present errors add.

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

    def widened(self, directions: np.ndarray) -> np.ndarray:
        """These (state, direction), each scaled until the senses would wholly overrule it."""
        heads, noise = (self.wiring.heads, np.concatenate([v.noise for v in self.wiring.model.having("output")]))
        seen = self.slopes.outputs[:: self.wiring.orders, heads] / noise[:, None]
        scales, motion = np.zeros(directions.shape[1]), self.system_matrix()
        for _ in range(len(directions)):
            scales = np.where(scales > 0, scales, np.linalg.norm(seen @ directions, axis=0))
            if scales.all():
                break
            seen = seen @ motion
        return directions * DIFFUSE / np.where(scales > 0, scales, 1)

    def system_matrix(self) -> np.ndarray:
        """How the states' motion depends on the states, while the hidden errors stay as they are."""
        heads, hidden, motion = self.wiring.heads, self.slopes.hidden, self.slopes.motion[self.wiring.heads]
        if not self.wiring.local:
            return motion[:, heads]
        return motion[:, heads] - motion[:, ~heads] @ np.linalg.solve(hidden[:, ~heads], hidden[:, heads])
