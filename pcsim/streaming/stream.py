"""Inference on samples as they come, in constant memory."""

import math
from collections import deque
from statistics import median_high
from typing import Any

import numpy as np

from pcsim.circuit.network import Diverged
from pcsim.errors import DataError, InputError, NumericalError, within_memory
from pcsim.model.model import Model, check_model
from pcsim.run.planning import scheme_with
from pcsim.run.refining import REFINEMENTS
from pcsim.run.running import explained
from pcsim.schemes.plan import Refine
from pcsim.schemes.sampled.gains import Gains, InvariantGains
from pcsim.schemes.sampled.schedule import LONGEST
from pcsim.streaming.composed import Composed
from pcsim.streaming.reading import Reading, Taken
from pcsim.streaming.response import worth_measuring
from pcsim.streaming.samples import SampleReader
from pcsim.streaming.settled import Settled
from pcsim.streaming.window import WindowPlan, same_interval
from pcsim.support import limits
from pcsim.support.checks import number, whole_number

_RECENT = 15  # intervals from which the usual one is judged
_OPTIMISM = 8  # an interval is expected to hold for this many times as long as it has so far


class Stream:
    """A running `sampled` circuit. `push` gives it a sample, and returns what `infer` would for it.

    Args:
        lookahead: how many later samples each estimate waits for.
        interval: the usual time between samples; by default the model's `dt`, or else judged as they come.
        settings: the scheme's own, such as `order` and `tau`.
    """

    @within_memory
    def __init__(self, model: Model, *, lookahead: int = 0, interval: float | None = None, **settings: Any) -> None:
        check_model(model)
        scheme_with("sampled", settings)
        channels = sum(model.variables[name].size for name in model.dynamics.reported)
        self.model, self.lookahead = (model, whole_number("lookahead", lookahead, 0, limits.LATENTS // channels))
        if interval is not None and model.time is None:
            raise InputError("interval: the model has no time column, so it sets its own. Remove it.")
        self._step = None if model.time else model.dt or 1.0
        self._interval = self._step if interval is None else number("interval", interval, 1e-100, 1e100)
        self._settings, self._reader = settings, SampleReader(model)
        self._taken: deque[Taken] = deque(maxlen=self.lookahead + 1)
        self._gaps: deque[float] = deque(maxlen=_RECENT)
        self._origin, self._count = 0.0, 0  # a sample with no time comes `count` steps after `origin`
        self._plan: WindowPlan | None = None
        self._rule: Gains | None = None
        self._settled: Settled | None = None
        self._composed: Composed | None = None
        self._usual, self._votes = 0.0, 0  # an interval in ticks, and its lead over all others of late

    @within_memory
    def push(self, sample: Any, time: float | None = None) -> Reading | None:
        """Take a sample, and return the reading for the one `lookahead` earlier, or None if there is none.

        A sample that raises an error leaves the stream as it was.

        Args:
            sample: the data's columns in the model's order, or a dict by variable or column. NaN is missing,
                and None is a sample with nothing observed.
            time: its time, unless the dict holds it or the model has no time column.
        """
        named, row, taken = self._reader.read(sample), self._reader.row, self._taken
        given = named if time is None else time
        if counted := given is None and self._step is not None or self.model.static:
            row[-1] = now = self._origin + self._count * (self._step or 1.0)
        else:
            row[-1] = now = self._checked_time(given)
        composed = self._composed
        if (
            composed
            and same_interval(now - taken[-1][0], composed.interval, now)
            and (values := composed.advance()) is not None
        ):
            latest = (now, values, composed.plan)
        else:
            latest = self._uncomposed(now)
        if not counted:
            self._origin, self._count = now, 0
        self._count += 1
        taken.append(latest)
        return Reading(taken[0], latest, self.lookahead, self._reader) if len(taken) > self.lookahead else None

    def pending(self) -> list[Reading]:
        """Readings for the samples that `push` has not yet returned, given all so far. Pushing may go on."""
        if not self._rule or not self.lookahead:
            return []
        self._catch_up()
        taken, spreads = list(self._taken)[-self.lookahead :], self._rule.finish()
        return [
            Reading(taken[-1 - k], taken[-1], k, self._reader, spreads[-1 - k]) for k in reversed(range(len(taken)))
        ]

    def __repr__(self) -> str:
        return f"<Stream, {f'at time {self._taken[-1][0]:g}' if self._taken else 'not started'}>"

    def _checked_time(self, given: Any) -> float:
        try:
            time = math.nan if isinstance(given, np.datetime64 | np.timedelta64) else float(given)
        except (TypeError, ValueError):
            time = math.nan
        if not math.isfinite(time):
            raise DataError(f"time: it is {given!r:.40}. Give the sample's time, as a number in the model's unit.")
        if self._taken and time <= self._taken[-1][0]:
            raise DataError(f"time: {time:.12g} is not after {self._taken[-1][0]:.12g}. Push samples in order.")
        return time

    def _uncomposed(self, now: float) -> Taken:
        """Take the reader's row by stepping the units, unless it lacked only a held input."""
        before = self._taken[-1][1][self._taken[-1][2].row] if self._taken else None
        row, composed = self._reader.check(before), self._composed
        if before is None:
            self._first = before = row
        gap = now - before[-1]
        if composed and same_interval(gap, composed.interval, now):
            self._reader.row[:] = row
            if (values := composed.advance()) is not None:
                return now, values, composed.plan
        self._catch_up()
        settled = self._settled
        if settled and same_interval(gap, settled.interval, now) and (values := settled.advance(row)) is not None:
            plan, length = settled.plan, settled.length
        else:
            self._settled = None
            plan, rule, values, length = self._present(before, row, gap)
            self._plan, self._rule = plan, rule
        if gap:
            self._gaps.append(gap)
        if isinstance(self._rule, InvariantGains):
            self._speed_up(plan, self._rule, length, values)
        return now, values, plan

    def _catch_up(self) -> None:
        """Bring the machine and the rule up to date with any composed samples."""
        if self._composed and (count := self._composed.hand_back()):
            self._gaps.extend([self._composed.interval] * min(count, _RECENT))
            self._settled, self._usual = None, self._composed.length
            self._votes = min(self._votes + count, _RECENT)

    def _speed_up(self, plan: WindowPlan, rule: InvariantGains, length: float, values: np.ndarray) -> None:
        """After a stepped sample of a linear model, prepare the quicker ways to take the next."""
        if self._composed and self._composed.plan is not plan:
            self._composed = None
        if 0 < length <= LONGEST:
            # A majority vote finds the usual interval in constant memory.
            self._usual = self._usual if self._votes else length
            self._votes += 1 if length == self._usual else -1
            unmet = length == self._usual and not (self._composed and self._composed.length == length)
            if unmet and worth_measuring(plan, rule, _OPTIMISM * self._votes):
                self._composed = Composed(plan, rule, length, self._reader.row)
            elif not self._settled and rule.idle_until(1) > 1:
                self._settled = Settled(plan, length, values)
        if self._composed:
            self._composed.enter(values[plan.row], rule)

    def _present(self, before: np.ndarray, row: np.ndarray, gap: float) -> tuple[WindowPlan, Gains, np.ndarray, float]:
        """Run the sample, on a finer circuit if it needs one. A failure puts the units back."""
        tick = self._tick(gap)
        length = gap / tick if gap else 0.0
        if not length <= limits.STREAM_GAP:
            raise DataError(
                f"time: {row[-1]:.12g} is over {limits.STREAM_GAP:,} usual intervals after the last. "
                "Check it, or start a new stream."
            )
        if round(length) and same_interval(gap, round(length) * tick, row[-1]):
            length = float(round(length))
        else:
            known = self._composed.length if self._composed else 0.0, self._usual
            length = next((each for each in known if each and same_interval(gap, each * tick, row[-1])), length)
        plan, settings = self._plan, self._settings
        saved = None if plan is None else plan.machine.cells[: plan.machine.program.kept].copy()
        longest = LONGEST if length > 1 else 1.0
        if plan and (plan.tick != tick or plan.longest < longest):
            plan = None
        for _ in range(REFINEMENTS):
            if plan is None:
                plan = WindowPlan(self.model, self._first, self.lookahead, tick, longest, **settings)
                if saved is not None:
                    plan.machine.cells[: len(saved)] = saved
            try:
                rule, values = plan.present(before, row, length, self._rule)
            except BaseException as problem:
                if saved is not None:
                    plan.machine.cells[: len(saved)] = saved
                if isinstance(problem, Diverged):
                    raise explained(problem, plan.circuit, row[-1]) from None
                if not isinstance(problem, Refine):
                    raise
                plan, settings, reason = None, settings | problem.settings, str(problem)
            else:
                self._settings = settings
                return plan, rule, values, length
        raise NumericalError(reason)

    def _tick(self, gap: float) -> float:
        """The usual interval, which sets how finely sweeps are stepped. It is 0 until there has been one."""
        if self._interval or not self._plan:
            return self._interval or 0.0
        tick, usual = self._plan.tick, median_high([*self._gaps, gap])
        return tick if tick / 4 <= usual <= tick * LONGEST else usual
