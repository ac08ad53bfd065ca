"""Inference on samples as they come, in constant memory."""

import math
from collections import deque
from statistics import median_high
from typing import Any

import numpy as np

from pcsim.errors import DataError, InputError, within_memory
from pcsim.model.model import Model, check_model
from pcsim.run.trials import refining
from pcsim.schemes.lost import warn_of_loss
from pcsim.schemes.sampled.gains import InvariantGains
from pcsim.schemes.sampled.schedule import LONGEST
from pcsim.streaming.composed import Composed
from pcsim.streaming.planner import Planner
from pcsim.streaming.reading import Reading, Taken
from pcsim.streaming.response import worth_measuring
from pcsim.streaming.samples import SampleReader
from pcsim.streaming.twins import Twins
from pcsim.support import limits
from pcsim.support.checks import number, whole_number

_RECENT = 15  # intervals from which the usual one is judged
_JITTER = 1.01  # ticks that a circuit sized for one can sweep, as when times are rounded
_OPTIMISM = 8  # an interval is expected to hold for this many times as long as it has so far


class Stream:
    """A running circuit. `push` gives it a sample, and returns what `infer` would for it.

    Args:
        solver: "rate" or "spiking".
        interval: the usual time between samples; by default the model's `dt`, or else judged as they come.
        scheme, lookahead, interventions, settings: as in `infer`. With spikes, `calibrate` is "model" or other data.
    """

    @within_memory
    def __init__(
        self,
        model: Model,
        solver: str = "rate",
        *,
        scheme: str = "sampled",
        lookahead: int = 0,
        interval: float | None = None,
        interventions: Any = (),
        **settings: Any,
    ) -> None:
        check_model(model)
        channels = max(1, sum(model.variables[name].size for name in model.dynamics.reported))
        self.model, self.lookahead = (model, whole_number("lookahead", lookahead, 0, limits.LATENTS // channels))
        if interval is not None and model.time is None:
            raise InputError("interval: the model has no time column, so it sets its own. Remove it.")
        self._step = None if model.time else model.dt or 1.0
        self._interval = self._step if interval is None else number("interval", interval, 1e-100, 1e100)
        self._planner = Planner(model, solver, scheme, self.lookahead, interventions, settings)
        self._interval = self._interval or self._planner.interval or (1.0 if model.static else None)
        if self._planner.spiking and not self._interval:
            raise InputError("interval: neurons are calibrated before the first sample. Give the usual interval.")
        self._reader, self._refined = SampleReader(model), dict[str, Any]()
        self._taken, self._lag = deque[Taken](), 0  # a sample's posterior comes `lag` entries after its own
        self._gaps: deque[float] = deque(maxlen=_RECENT)
        self._origin, self._count = 0.0, 0  # a sample with no time comes `count` steps after `origin`
        self._now, self._before = -math.inf, np.empty(0)  # the last sample's time, and the last stepped row
        self._opening = np.empty((0, len(self._reader.row))), np.empty(0)  # the first rows, and their lengths
        self._twins: Twins | None = None
        self._tick = self._longest = 0.0  # what they are sized for: the usual interval, and the ticks of a sweep
        self._composed: Composed | None = None
        self._lost: float | None = None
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
            and _same_interval(now - self._now, composed.interval, now)
            and (values := composed.advance()) is not None
        ):
            taken.append((now, values, composed, None))
        else:
            later, taken = self._uncomposed(now), self._taken
            taken.extend(later)
        if not counted:
            self._origin, self._count = now, 0
        self._now, self._count = now, self._count + 1
        if not composed:
            self._warn_if_lost()
        return Reading(taken[0], taken[self._lag]) if len(taken) == taken.maxlen else None

    def pending(self) -> list[Reading]:
        """Readings for the samples that `push` has not yet returned, given all so far. Pushing may go on."""
        if not self._twins or not self.lookahead:
            return []
        self._catch_up()
        rest = self._run(self._opening[0][:0], np.empty(0), self._tick, self._longest, self._twins, last=True)[1]
        taken = [*self._taken, *rest][len(self._taken) == self._taken.maxlen :]
        return list(map(Reading, taken, taken[self._lag :]))

    def __repr__(self) -> str:
        return f"<Stream, {f'at time {self._now:g}' if self._twins else 'not started'}>"

    def _warn_if_lost(self) -> None:
        """Once each time that it happens."""
        assert self._twins
        before, self._lost = self._lost, self._twins.watch.lost
        if self._lost not in (None, before):
            warn_of_loss(f"time {self._lost:g}", self._planner.described, stacklevel=4)

    def _checked_time(self, given: Any) -> float:
        try:
            time = math.nan if isinstance(given, np.datetime64 | np.timedelta64) else float(given)
        except (TypeError, ValueError):
            time = math.nan
        if not math.isfinite(time):
            raise DataError(f"time: it is {given!r:.40}. Give the sample's time, as a number in the model's unit.")
        if time <= self._now:
            raise DataError(f"time: {time:.12g} is not after {self._now:.12g}. Push samples in order.")
        return time

    def _uncomposed(self, now: float) -> list[Taken]:
        """Take the reader's row by stepping the units, unless it lacked only a held input."""
        composed, gap = self._composed, now - self._now if self._twins else 0.0
        row = self._reader.check(composed.last_row() if composed and composed.ahead else self._before if gap else None)
        if composed and _same_interval(gap, composed.interval, now):
            self._reader.row[:] = row
            if (values := composed.advance()) is not None:
                return [(now, values, composed, None)]
        self._catch_up()
        tick, length = self._timing(gap, now)
        taken = self._present(row, length, tick)
        self._before = row
        if gap:
            self._gaps.append(gap)
        self._speed_up(length)
        return taken

    def _catch_up(self) -> None:
        """Bring the simulator up to date with any composed samples."""
        if (composed := self._composed) and (count := composed.ahead):
            self._gaps.extend([composed.interval] * min(count, _RECENT))
            self._before, self._usual = composed.last_row(), composed.length
            self._votes = min(self._votes + count, _RECENT)
            composed.hand_back()

    def _speed_up(self, length: float) -> None:
        """After a stepped sample of a linear model, prepare the quicker way to take the next."""
        assert self._twins
        simulator = self._twins.simulator
        if not isinstance(rule := simulator.rule, InvariantGains):
            return
        if self._composed and self._composed.simulator is not simulator:
            self._composed = None
        if 0 < length <= LONGEST:
            # A majority vote finds the usual interval in constant memory.
            self._usual = self._usual if self._votes else length
            self._votes += 1 if length == self._usual else -1
            unmet = length == self._usual and not (self._composed and self._composed.length == length)
            if unmet and worth_measuring(simulator, rule, _OPTIMISM * self._votes):
                self._composed = Composed(simulator, rule, self._twins.watch, self._reader, length)
        if self._composed:
            self._composed.enter(self._before)

    def _present(self, row: np.ndarray, length: float, tick: float) -> list[Taken]:
        """Run the sample. Until a circuit of the right tick has begun, all so far are run on a new one."""
        old, rows, lengths = self._twins, row[None], np.array([length])
        if not (old and self._tick and old.simulator.presented):
            old, rows, lengths = None, np.vstack([self._opening[0], rows]), np.append(self._opening[1], lengths)
        longest = max(LONGEST if lengths.max() > _JITTER else 1.0, self._longest * (tick == self._tick))
        self._twins, taken, self._refined = self._run(rows, lengths, tick, longest, old)
        self._tick, self._longest = tick, longest
        if not old:
            self._opening, self._lag = (rows, lengths), self._twins.lag
            self._taken = deque(maxlen=self.lookahead + 1 - self._twins.simulator.plan.ahead)
        return taken

    def _run(
        self, rows: np.ndarray, lengths: np.ndarray, tick: float, longest: float, old: Twins | None, last: bool = False
    ) -> tuple[Twins, list[Taken], dict[str, Any]]:
        """Go on from the `old` circuits, on finer ones if need be. A failure, or being the `last`, leaves no trace."""
        saved, refined, as_trial = old and old.state(), dict(self._refined), self._reader.as_trial
        first, gaps = self._opening if old else (rows, lengths)
        usable = [old] if old and (tick, longest) == (self._tick, self._longest) else []

        def attempt(**settings: Any) -> tuple[Twins, list[Taken]]:
            twins = usable.pop() if usable else self._planner.twins(as_trial(first), gaps, tick, longest, **settings)
            if saved and twins is not old:
                twins.resume(saved)
            kept = False
            try:
                taken, kept = twins.step(as_trial(rows), lengths, last), not last
                return twins, taken
            finally:
                if saved and not kept:
                    twins.resume(saved)

        return *refining(attempt, refined, resumes=bool(old)), refined

    def _timing(self, gap: float, now: float) -> tuple[float, float]:
        """The usual interval, which is 0 until there has been one; and this one in those ticks, less any rounding."""
        tick = self._interval or self._tick
        judged = gap and not self._interval and (self._planner.retimes or not tick)
        if judged and not tick / 4 <= (usual := median_high([*self._gaps, gap])) <= tick * LONGEST:
            tick = usual
        if not (length := gap / tick if gap else 0.0) <= limits.STREAM_GAP:
            raise DataError(
                f"time: {now:.12g} is over {limits.STREAM_GAP:,} usual intervals after the last. "
                "Check it, or start a new stream."
            )
        known = float(round(length)), self._composed.length if self._composed else 0.0, self._usual
        return tick, next((each for each in known if each and _same_interval(gap, each * tick, now)), length)


def _same_interval(gap: float, usual: float, time: float) -> bool:
    """Whether they differ by no more than the rounding of times near `time`."""
    return abs(gap - usual) <= 1e-7 * usual + 4 * math.ulp(time)
