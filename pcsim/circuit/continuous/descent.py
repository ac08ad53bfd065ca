"""The `local` scheme's rule. With K = I it only sets the senses' precision, and checks that the flow can be run."""

import math
from functools import lru_cache

import numpy as np

from pcsim.circuit.continuous.precision import Precision
from pcsim.circuit.continuous.rules import FlowRule
from pcsim.circuit.continuous.spread import exponential
from pcsim.circuit.continuous.wiring import SECONDS
from pcsim.circuit.network import Changes, Reader
from pcsim.circuit.plan import Refine
from pcsim.errors import InputError

_WAY_OUT = 'Use scheme="continuous" or "sampled", whose rates do not depend on the precisions.'
_MOST_COMPOSED = 1e10  # steps a sample; past this, rounding spoils the slow modes
_MOST_WORK = 1e10  # steps times synapses in a trial that must be stepped: a minute or two
_FOLDS = 25.0  # by which errors fall while time stands still


class Descent(FlowRule):
    def prepare(self, steps: int, rate: float) -> None:
        self.seconds, self._rate = SECONDS, rate
        self._precision = lru_cache(64)(lambda kind: self.noise.textbook(self.shown.windows[kind]))
        self._open: int | None = None
        self._flows = lru_cache(8)(self._flow)
        usual = np.bincount(self.shown.kinds).argmax()
        kinds = range(len(self.shown.windows)) if self.invariant else {self.shown.kinds[0], usual}
        needed = max(self._steps_for(kind) for kind in kinds)
        self.integration_steps = 16 * math.ceil(max(steps, needed * (1 if self.invariant else 1.5)) / 16)
        if self.invariant:
            errors = len(self.error_slopes(self._precision(usual)))
            self.spread = self._spread(np.pad(self.slopes.report, [(0, 0), (0, errors)]))

    def check(self, synapses: int) -> None:
        """Refuse a circuit that would take too long, or whose flow is unstable."""
        steps = self.integration_steps
        if steps > _MOST_COMPOSED or (
            not self.invariant and steps * len(self.shown) * (synapses + 500) > _MOST_WORK
        ):
            raise InputError(
                f"the local circuit is too stiff: it needs {steps:.2g} steps per sample. {_WAY_OUT}"
            )
        if self.invariant and not self.wiring.model.static:
            onward = self._flows(np.bincount(self.shown.kinds).argmax())[0]
            growth = np.abs(np.linalg.eigvals(onward)).max()
            if math.log(max(growth, 1)) * max(len(self.shown), 100) > 3:
                raise InputError(
                    f"the local circuit is unstable on this model: its errors grow by {growth - 1:.1%} a sample. {_WAY_OUT}"
                )

    def _gain(self, kind: int) -> float:
        """K, times the presentation's length. With no clock or no prior, it is what the errors need to settle."""
        length = self.shown.windows[kind].length
        if length or not (self.wiring.model.static or (self.start[2].any() and kind == self.shown.kinds[0])):
            return self._rate * (length or 1.0)
        sizes = np.linalg.svd(self.error_slopes(self._precision(kind)), compute_uv=False)
        return self._rate * max(
            1.0, _FOLDS / sizes[sizes > 1e-7 * sizes.max(initial=0)].min(initial=np.inf) ** 2
        )

    def _steps_for(self, kind: int) -> float:
        """An error unit and the units that it corrects ring at the root of curvature over τ."""
        errors, heads = self.error_slopes(self._precision(kind)), self.wiring.heads
        units = SECONDS / self.wiring.tau
        ringing = np.linalg.norm(errors, 2) * math.sqrt(self._gain(kind) * units) if errors.size else 0
        moving = np.abs(np.linalg.eigvals(self.slopes.motion)).max(initial=0) if heads.any() else 0
        return max(units / 3.2, ringing / 2.5, 2 * moving * self.shown.windows[kind].length)

    def _flow(self, kind: int) -> tuple[np.ndarray, np.ndarray]:
        """A presentation's map from [free units, errors] and from the senses, to [free units, errors]."""
        precision, length = self._precision(kind), self.shown.windows[kind].length
        errors, sensed, speed = (
            self.error_slopes(precision),
            self.sensed(precision),
            SECONDS / self.wiring.tau,
        )
        size, both = errors.shape[1], sum(errors.shape)
        flow = np.zeros((both + sensed.shape[1],) * 2)
        flow[:size, :both] = np.hstack([length * self.slopes.motion, self._gain(kind) * errors.T])
        flow[size:both, :both] = -speed * np.hstack([errors, np.eye(len(errors))])
        flow[size : size + len(sensed), both:], flow[both:, both:] = speed * sensed, length * self.sense_flow
        whole = exponential(flow, 4 * self.integration_steps)
        return whole[:both, :both], whole[:both, both:]

    def __call__(self, sample: int, step: int, read: Reader) -> Changes:
        kind = self.shown.kinds[sample]
        precision: Precision = self._precision(kind)
        if self.invariant:
            self._idle_until = last = self.shown.next_change(sample)
            self.spread.follow(sample, last, *self._flows(kind))
            if self.shown.arrives[sample]:
                self._record_constants(
                    slice(self.shown.rows[sample], self.shown.rows[last - 1] + 1), precision
                )
        else:
            self.finish(*self._read(read))
            self._open, needed = sample, self._steps_for(kind)
            if needed > 1.2 * self.integration_steps and not self.lesioned:
                raise Refine(
                    f"at time {self.time(sample):g}, the local circuit became too stiff to follow. {_WAY_OUT}",
                    {"steps": math.ceil(2 * needed)},
                )
        lower = self.wiring.lower
        return {
            "pace": self.shown.lengths[sample] / self.seconds,
            "rate": self._gain(kind) / self.seconds,
            "precision": precision.whiten[lower],
            "weighted": precision.whiten.T[lower.T],
        }

    def finish(self, units: np.ndarray, signals: np.ndarray) -> None:
        if self._open is None or not self.shown.arrives[self._open]:
            return
        row, precision = self.shown.rows[self._open], self._precision(self.shown.kinds[self._open])
        self.slopes = self._slopes_at(self._open, units, signals)
        self._record_constants(row, precision)
        self.sd[row] = self._laplace_sd(precision, np.diag(self._vague()), 1.0)

    def _vague(self) -> np.ndarray:
        return np.full(self.wiring.heads.sum(), 1e3)
