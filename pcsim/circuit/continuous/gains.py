"""The `continuous` scheme's gain K, from a Riccati equation whose rates are capped so that nothing is stiff."""

import math
from functools import lru_cache

import numpy as np

from pcsim.circuit.continuous.precision import MeasuredError, ModelledError
from pcsim.circuit.continuous.rules import DIFFUSE, FlowRule
from pcsim.circuit.continuous.spread import exponential
from pcsim.circuit.continuous.wiring import SECONDS
from pcsim.circuit.network import Changes, Reader
from pcsim.circuit.plan import Refine
from pcsim.circuit.sampled.forgetting import Forgetting
from pcsim.gaussian.roots import narrow

REFRESHES = 16  # of the gain in each presentation, until it has settled
_SETTLED = 1e-5
_WOBBLE = 1.5
MODE = 1
FK = 1


class Gains(FlowRule):
    """Follows a root of P, the free units' covariance if F per tick were a stream of independent evidence."""

    def prepare(self, steps: int, patience: int) -> None:
        wiring, heads = self.wiring, self.wiring.heads
        self.seconds, self._patience = SECONDS * patience, patience
        self._cap = SECONDS / (4 * wiring.tau)  # critical damping
        self._radius = self._fastest()
        needed = max(SECONDS / wiring.tau / 3.2, 2 * self._radius * self.shown.lengths.max(), steps)
        self._stride = math.ceil(needed / REFRESHES)
        self.integration_steps = self._stride * REFRESHES * patience
        self.steps = tuple(range(0, self.integration_steps, self._stride))
        self._slack = np.minimum(
            wiring.by_error([noise.slack for noise in wiring.noises.values()]), self._cap / 2
        )

        self._diffuse = self.diffuse_root()
        states = np.hstack([self.start[1][self.latents.states], self._diffuse])
        self._root = np.zeros((len(heads), len(heads)))
        self._root[np.ix_(heads, heads)] = narrow(states)
        self._root[np.ix_(~heads, ~heads)] = np.linalg.inv(self.slopes.hidden[:, ~heads]) * np.sqrt(
            wiring.shares
        )
        self._unseen = np.zeros(self.sd.shape, bool)
        self._open: int | None = None
        forgets = heads.any() and not wiring.model.linear
        self._forgetting = Forgetting(np.linalg.norm(states, axis=1)) if forgets else None
        if self.invariant:
            modelled = ModelledError(self.noise, self.system, self.start, self.slopes)
            by_kind = lru_cache(64)(lambda kind: modelled(0, self.shown.windows[kind]))
            self._precision_of = lambda presentation, _: by_kind(self.shown.kinds[presentation])
            self.spread = self._spread(self.slopes.report)
        else:
            self._precision_of = MeasuredError(self.noise, self.shown, self.trial.observed)

    def _fastest(self) -> float:
        heads = self.wiring.heads
        return float(np.abs(np.linalg.eigvals(self.slopes.motion[np.ix_(heads, heads)])).max(initial=0))

    def __call__(self, sample: int, step: int, read: Reader) -> Changes:
        changes: dict[str, np.ndarray | float] = {}
        if step == 0:
            self._listen(read)
            self._close(*self._read(read))
            window = self.window(sample)
            self._open, self._length, self._before = sample, window.length, self._root
            self.precision = self._precision_of(sample, window)
            changes = {
                "pace": window.length / self.seconds,
                "precision": self.precision.whiten[self.wiring.lower],
            }
            if self.invariant:
                self._schedule = self._plan_ahead(sample)
        if self.invariant:
            gain = self._schedule[min(step // self._stride, len(self._schedule) - 1)]
        else:
            gain = self._follow_units(sample, step, read)
        return changes | {"gain": gain.ravel()}

    def _listen(self, read: Reader) -> None:
        """Tell the forgetting how large the errors of the senses' values were at the last sample."""
        if self._forgetting and self._open is not None:
            squares = (
                np.concatenate([read(port) for port in self.wiring.sensory]) ** 2 / self.precision.shares
            )
            values = slice(None, None, self.wiring.orders if MODE else 1)
            self._forgetting.hear(
                squares[values].sum(), np.count_nonzero(self.precision.whiten.diagonal()[values])
            )

    def _follow_units(self, sample: int, step: int, read: Reader) -> np.ndarray:
        units, signals = self._read(read)
        if step == 0:
            units, signals = self.units if self.wiring.model.static else units, self.signals[sample]
        self.slopes, self._states = self._slopes_at(sample, units, signals), units[self.wiring.heads]
        if step == 0 and self._length:
            self._radius = self._fastest()
            if self._radius * self._length > self.integration_steps and not self.lesioned:
                raise Refine(
                    f"at time {self.time(sample):g}, the states move too fast for the circuit to follow. "
                    "Check the equations and the start.",
                    {"steps": math.ceil(4 * self._radius * self._length)},
                )
        self._linearise()
        return self._advance() if self._length else self._settle()

    def _linearise(self) -> None:
        """W, and the transition and noise of one refresh."""
        heads, step = self.wiring.heads, self._length / len(self.steps)
        self._errors = self.error_slopes(self.precision)
        if step:
            self._transition = exponential(self.slopes.motion * step, self._radius * step)
            factor = np.linalg.qr(self._errors[:, ~heads], mode="r")
            wobble = _WOBBLE * self.precision.wobble
            self._noise = np.zeros((len(heads), len(factor) + wobble.shape[1]))
            self._noise[~heads, : len(factor)] = self._slack[:, None] * np.linalg.inv(factor)
            self._noise[heads, len(factor) :] = wobble
            self._noise *= math.sqrt(step)

    def _absorb(self, root: np.ndarray, errors: np.ndarray, weight: float, most: float) -> np.ndarray:
        """Take in `weight` of the errors' evidence, by at most `most` e-folds. Returns the G that does so in unit time."""
        left, sizes, right = np.linalg.svd(errors @ root, full_matrices=False)
        folds, along = np.minimum(np.log1p(weight * sizes**2), most), root @ right.T
        self._root = root + along * np.expm1(-folds / 2) @ right
        return along * (folds / np.maximum(sizes, 1e-300)) @ left.T

    def _advance(self) -> np.ndarray:
        count, heads = len(self.steps), self.wiring.heads
        step, parts = self._length / count, [self._transition @ self._root, self._noise]
        if self._forgetting and self._forgetting.rate:
            widening = self._forgetting.widening(self._states, self._root[heads])
            parts.append(np.zeros_like(self._root))
            parts[-1][heads] = widening * math.sqrt(step * FK)
        return count * self._absorb(narrow(np.hstack(parts)), self._errors, step, self._cap / REFRESHES)

    def _settle(self) -> np.ndarray:
        """With time still. A static model takes Newton's steps; otherwise P already holds the hidden noises' prior."""
        most = self._cap * self._patience
        if self.wiring.model.static:
            basis, factor = np.linalg.qr(self._errors)
            return most / 2 * np.linalg.solve(factor, basis.T)
        sensory = self._errors * (np.arange(len(self._errors)) < len(self.precision.whiten))[:, None]
        return self._absorb(self._before, sensory, 1.0, most)

    def _plan_ahead(self, sample: int) -> list[np.ndarray]:
        """A linear model's gains through this presentation; one gain, for as long as it lasts, once settled."""
        self._linearise()
        gains = [self._advance() for _ in self.steps] if self._length else [self._settle()]
        before, after = (np.linalg.norm(root, axis=1) for root in (self._before, self._root))
        last = sample + 1
        if (np.abs(after - before) <= _SETTLED * after).all():
            gains, last = gains[-1:], self.shown.next_change(sample)
            self._idle_until = last

        size, sensed = len(self._root), self.sensed(self.precision)
        flow = np.zeros((size + sensed.shape[1],) * 2)
        flow[size:, size:], whole = self._length * self.sense_flow, np.eye(len(flow))
        radius = self._cap * self._patience + self._radius * self._length
        for gain in gains:
            flow[:size, :size] = self._length * self.slopes.motion - gain @ self._errors
            flow[:size, size:] = gain[:, : len(sensed)] @ sensed
            whole = exponential(flow / len(gains), radius / len(gains)) @ whole
        self.spread.follow(sample, last, whole[:size, :size], whole[:size, size:])
        if self.shown.arrives[sample]:
            rows = slice(self.shown.rows[sample], self.shown.rows[last - 1] + 1)
            self._record_constants(rows, self.precision)
            self._mark_unseen(rows)
        return gains

    def _mark_unseen(self, rows: slice | int) -> None:
        if self._diffuse.size:
            flat = np.linalg.norm(self.slopes.report[:, self.wiring.heads] @ self._diffuse, axis=1)
            now = np.linalg.norm(self.slopes.report @ self._root, axis=1)
            self._unseen[rows] = (flat > 0) & (now > flat * 10 / math.sqrt(DIFFUSE))

    def _close(self, units: np.ndarray, signals: np.ndarray) -> None:
        if self._open is None or self.invariant or not self.shown.arrives[self._open]:
            return
        row, heads = self.shown.rows[self._open], self.wiring.heads
        self.slopes = self._slopes_at(self._open, units, signals)
        self._record_constants(row, self.precision)
        self.sd[row] = self._laplace_sd(self.precision, narrow(self._root[heads]), 0.5 * bool(self._length))
        self._mark_unseen(row)

    def finish(self, units: np.ndarray, signals: np.ndarray) -> None:
        self._close(units, signals)
        self.sd[self._unseen] = np.inf
