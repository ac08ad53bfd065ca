"""The `local` scheme's rule. With K = I it sets the senses' precision, and checks that the flow can run."""

import math
from functools import lru_cache
from typing import Any

import numpy as np

from pcsim.circuit.network import Circuit
from pcsim.circuit.rules import Changes, Reader
from pcsim.discretisation.exponential import exponential
from pcsim.errors import InputError
from pcsim.schemes.generalised.path_spread import PathSpread
from pcsim.schemes.generalised.precision import MeasuredError
from pcsim.schemes.generalised.rules import DIFFUSE, LOOKS, FlowRule
from pcsim.schemes.generalised.spread import Spread, discounted
from pcsim.schemes.generalised.stimulus import Stimulus
from pcsim.schemes.generalised.windows import Window
from pcsim.schemes.generalised.wiring import FlowWiring

WAY_OUT = 'Use scheme="continuous" or "sampled", whose rates do not depend on the precisions.'
_MOST_STEPS = 1e10  # per sample; past this, rounding spoils the slow modes
_MOST_WORK = 1e10  # steps times synapses, or the like in matrix products: about a minute
_UNSTABLE = 1e-4  # growth per sample
_FOLDS = 25.0  # by which the slowest error falls when the units must settle
_PIECES = 2
_ALIASED = 0.5  # of the measured interpolation error's variance; it also counts what the noises and inputs explain


def _first_seen(block: Stimulus) -> Window | None:
    return next((window for window in map(block.window, range(len(block))) if window.nodes.any()), None)


class UnitGain(FlowRule):
    """`least_steps` is how many a presentation has needed so far, before any margin."""

    carried = (*FlowRule.carried, "_diffuse", "_first_seen", "_heard")
    _nudging = False

    def __init__(self, wiring: FlowWiring, block: Stimulus, steps: int, patience: int, rate: float) -> None:
        super().__init__(wiring, block, patience)
        self._rate, self._invariant = rate, wiring.model.dynamics.invariant
        self._precision, self._flow = lru_cache(64)(self.noise.textbook), lru_cache(8)(self._make_flow)
        self._first_seen, self._heard = _first_seen(block), False
        self._usual = block.windows[np.bincount(block.kinds).argmax()]
        self._fixed_steps = lru_cache(1024)(self._steps_for)
        self.least_steps = max(
            map(self._fixed_steps, block.windows if self._invariant else {block.window(0), self._usual})
        )
        self.integration_steps = 16 * math.ceil(max(steps, self.least_steps * (1.5 - self._invariant / 2)) / 16)
        self._parts: list = []
        if self._invariant:
            report = np.pad(self.slopes.report, [(0, 0), (0, len(wiring.lower) + len(wiring.shares))])
            self._spread = Spread(self.system, self.start[1], block, report)
            self._parts, self._diffuse = [self._spread], self._diffuse_errors(report.shape[1])
        elif wiring.static or not wiring.model.linear:
            self.steps = tuple(range(0, self.integration_steps, self.integration_steps // 16))
        if not (self._invariant or wiring.static):
            _, root, flat = (part[self.latents.states] for part in self.start)
            self._path = PathSpread(wiring, self.slopes, root, self.widened(flat) / math.sqrt(DIFFUSE))
            self._measured = MeasuredError(self.noise)
            self._parts = [self._path, self._measured]

    def parts(self) -> list:
        return self._parts

    def begin(self, block: Any) -> None:
        super().begin(block)
        if not self._heard:
            self._first_seen = _first_seen(block)
            self._heard = self._first_seen is not None
        if self._invariant:
            self._spread.begin(block, self.sd, self.discounts)
        if self._resting == block.window(0):
            self._follow_alike(0)

    def diverged(self, presentation: int) -> None:
        """A nonlinear flow can stiffen within one presentation, or ring ever louder, so finer units get two tries."""
        if not self.wiring.model.linear and self.integration_steps < 16 * self.least_steps:
            problem, tau = f"the local circuit diverged. {WAY_OUT}", max(self.wiring.tau / 4, 1e-5)
            self.refine(presentation, problem, steps=5 * self.integration_steps, tau=tau)

    def growth(self) -> float:
        """The factor by which a linear flow's errors grow in a usual sample; 1 if they hardly do."""
        if not (self._invariant and self._usual.length and self._usual.nodes.any()):
            return 1.0
        growth = float(np.abs(np.linalg.eigvals(self._flow(self._usual)[0])).max(initial=1))
        return growth if math.log(growth) > _UNSTABLE else 1.0

    def check(self, circuit: Circuit) -> None:
        """Refuse a circuit that would take too long."""
        work = float(circuit.steps) * len(self.block) * (circuit.synapses + 500)
        if self._invariant:
            work = min(work, (1 + int(np.count_nonzero(np.diff(self.block.kinds)))) * circuit.units**3)
        if circuit.steps > _MOST_STEPS or work > _MOST_WORK:
            raise InputError(
                f"the local circuit is too stiff: it needs {circuit.steps:.2g} steps per sample. {WAY_OUT}"
            )

    def _gain(self, window: Window) -> float:
        """K times the presentation's length. With no clock or no prior, what the errors need to settle."""
        length, diffuse = window.length, self.start[2].any() and window == self._first_seen
        if length or not (self.wiring.static or diffuse):
            return self._rate * (length or 1.0)
        sizes = np.linalg.svd(self.error_slopes(self._precision(window)), compute_uv=False)
        slowest = sizes[sizes > 1e-7 * sizes.max(initial=0)].min(initial=np.inf) ** 2
        return self._rate * self.patience * _FOLDS / slowest if sizes.any() else 0.0

    def _steps_for(self, window: Window, gain: float | None = None) -> float:
        """An error unit and the units that it corrects ring at the root of their curvature over τ."""
        sizes = np.linalg.svd(self.error_slopes(self._precision(window)), compute_uv=False)
        speed = self.seconds / self.wiring.tau
        ringing = sizes.max(initial=0) * math.sqrt((self._gain(window) if gain is None else gain) * speed)
        return max(speed / 3.2, ringing / 2.5, 2 * self.fastest() * window.length)

    def _make_flow(self, window: Window) -> tuple[np.ndarray, np.ndarray]:
        """A presentation's maps to [free units, errors], from them and from the senses."""
        precision, length = self._precision(window), window.length
        errors, sensed = self.error_slopes(precision), precision.whiten @ self.compared
        size, both, speed = errors.shape[1], sum(errors.shape), self.seconds / self.wiring.tau
        flow = np.zeros((both + sensed.shape[1],) * 2)
        flow[:size, :both] = np.hstack([length * self.slopes.motion, self._gain(window) * errors.T])
        flow[size:both, :both] = -speed * np.hstack([errors, np.eye(len(errors))])
        flow[size : size + len(sensed), both:], flow[both:, both:] = speed * sensed, length * self.sense_flow
        whole = exponential(flow, 16 * self.integration_steps)
        return whole[:both, :both], whole[:both, both:]

    def __call__(self, presentation: int, step: int, read: Reader) -> Changes:
        changes, static = self._weights(presentation, step, read), self.wiring.static
        if self.wiring.model.linear:
            return changes
        states = np.empty((0, 0)) if static else self._path.states()
        nudge = self.nudged(presentation, step, read, self._precision(self.block.window(presentation)), states)
        self._nudging = bool(np.any(nudge))
        if self._nudging and not static:  # the flow is stiffer where it is not flat
            units, signals = self.read_units(read)
            self.slopes = self.slopes_at(presentation, units + nudge * self.seconds / len(self.steps), signals)
            self._check_steps(presentation, self._steps_for(self.block.window(presentation)), 1.2)
        return {**changes, "nudge": nudge} | ({"rate": 0.0} if static and self._nudging else {})

    def next_step(self, step: int) -> int:
        look = self.integration_steps // LOOKS
        return step + 1 if self.wiring.static or self._nudging else (step // look + 1) * look

    def _weights(self, presentation: int, step: int, read: Reader) -> Changes:
        window, lower = self.block.window(presentation), self.wiring.lower
        precision = self._precision(window)
        if step:
            return self._pace_descent(presentation, *self.read_units(read)) if self.wiring.static else {}
        self.note_precision(presentation, precision)
        weights = self.wiring.precision_weights(precision.whiten)
        changes = {
            "pace": self.block.lengths[presentation] / self.seconds,
            "precision": weights[lower],
            "weighted": weights.T[lower.T],
        }
        if self._invariant:
            self._check_steps(
                presentation, self._fixed_steps(window), 1
            )  # a stream meets windows that it was not sized for
            self._spread.use(window, *self._flow(window), self.error_map(precision), self._shares(window))
            self._follow_alike(presentation)
        else:
            self.end(read)
            self._open, self._begun = presentation, self.read_units(read)[0]
            if self.wiring.static:
                return changes | self._pace_descent(presentation, self.units, self.block.signals[presentation])
            self._check_steps(presentation, self._steps_for(window), 1.2)
        return changes | {"rate": self._gain(window) / self.seconds}

    def _shares(self, window: Window) -> np.ndarray:
        """Each error's independent values per tick, by which DEM's precision does not weigh it."""
        hidden = self.wiring.by_error([noise.share for noise in self.wiring.noises.values()])
        return np.append(self.noise.of(window)[2], hidden)

    def _check_steps(self, presentation: int, needed: float, margin: float) -> None:
        self.least_steps = max(self.least_steps, needed)
        if needed > margin * self.integration_steps:
            problem = f"the local circuit became too stiff to follow. {WAY_OUT}"
            self.refine(presentation, problem, steps=math.ceil(2 * needed))

    def _diffuse_errors(self, size: int) -> np.ndarray:
        """Over [free units, errors]: a start that is far out along each diffuse direction."""
        heads, hidden = self.wiring.heads, self.slopes.hidden
        far = self.widened(self.start[2][self.latents.states]) / math.sqrt(DIFFUSE)
        errors = np.zeros((size, far.shape[1]))
        errors[: len(heads)][heads] = far
        errors[: len(heads)][~heads] = -np.linalg.solve(hidden[:, ~heads], hidden[:, heads] @ far)
        return errors

    def _follow_alike(self, first: int) -> None:
        """While the windows are alike. A channel counts as unseen while such a start would still show in it."""
        window, last = self.block.window(first), self.rest(first)
        self._spread.follow(first, last)
        self.record_constants(self.rows(first, last), self._precision(window))
        for presentation in range(first, last if self._diffuse.size else first):
            self._diffuse, rows = self._flow(window)[0] @ self._diffuse, self.rows(presentation, presentation + 1)
            self.unseen[rows] = np.linalg.norm(self._spread.report @ self._diffuse, axis=1) > self.sd[rows]

    def _pace_descent(self, presentation: int, units: np.ndarray, signals: np.ndarray) -> dict[str, float]:
        """A static model has no clock, so its descent goes as fast as the steps and the curvature allow."""
        window, self.slopes = self.block.window(presentation), self.slopes_at(presentation, units, signals)
        gain = self._gain(window)
        gain *= min(1.0, self.integration_steps / self._steps_for(window, gain)) ** 2
        ascent = gain * self.error_slopes(self._precision(window)).T
        return {"rate": gain * self.trust(ascent, self._precision(window), presentation, units, signals) / self.seconds}

    def end(self, read: Reader) -> None:
        if self._open is None:
            return
        units, signals = self.read_units(read)
        window = self.block.window(self._open)
        rows, precision = self.rows(self._open, self._open + 1), self._precision(window)
        if not self.wiring.static:
            self._follow(self._open, units, signals)
        self.slopes, self._open = self.slopes_at(self._open, units, signals), None
        self.record_constants(rows, precision)
        if self.wiring.static:
            self.sd[rows] = self.laplace_sd(precision, np.empty((0, 0)), 1.0)
        else:
            sd, self.unseen[rows] = self._path.sd(self.slopes)
            errors = self._path.errors(self.slopes, precision.whiten)
            self.discounts[rows] = discounted(errors, window, self._shares(window))
            self.sd[rows] = np.hypot(sd, self.wiring.unheard(units, signals))

    def _follow(self, presentation: int, units: np.ndarray, signals: np.ndarray) -> None:
        """Take the error through a presentation that ended with these values, in `_PIECES` at their own slopes."""
        window, given = self.block.window(presentation), self.block.signals[presentation]
        whiten = self._precision(window).whiten
        aliasing = math.sqrt(_ALIASED) * whiten @ self._measured.root(self.block, presentation)
        self._path.begin(window.length, self._shares(window), aliasing, units[self.wiring.heads])
        for share in (np.arange(_PIECES) + 0.5) / _PIECES:
            point = self._begun + share * (units - self._begun), given + share * (signals - given)
            self.slopes = self.slopes_at(presentation, *point)
            self._path.follow(
                self.slopes, whiten, window.length / _PIECES, self._gain(window) / _PIECES, self.fastest()
            )
