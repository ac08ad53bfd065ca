"""Inference on samples as they come, in constant memory."""

import math
from collections import deque
from statistics import median_high
from typing import Any

import numpy as np

from pcsim.circuit.network import Probe
from pcsim.data.trial import Trial
from pcsim.errors import DataError, InputError, within_memory
from pcsim.model.model import Model, check_model
from pcsim.result.estimate import Estimate
from pcsim.run.plan import Monitor, Plan
from pcsim.run.simulator import Simulator
from pcsim.run.trials import refining
from pcsim.schemes.registry import scheme_with
from pcsim.schemes.sampled.gains import Gains, InvariantGains
from pcsim.schemes.sampled.schedule import LONGEST
from pcsim.streaming.composed import Composed
from pcsim.streaming.reading import Layout, Reading, Taken
from pcsim.streaming.response import worth_measuring
from pcsim.streaming.samples import SampleReader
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
        channels = sum(model.variables[name].size for name in model.dynamics.reported)
        self.model, self.lookahead = (model, whole_number("lookahead", lookahead, 0, limits.LATENTS // channels))
        self._scheme, self._settings = scheme_with("sampled", lookahead, settings), settings
        if interval is not None and model.time is None:
            raise InputError("interval: the model has no time column, so it sets its own. Remove it.")
        self._step = None if model.time else model.dt or 1.0
        self._interval = self._step if interval is None else number("interval", interval, 1e-100, 1e100)
        self._reader, self._taken = SampleReader(model), deque[Taken](maxlen=self.lookahead + 1)
        self._gaps: deque[float] = deque(maxlen=_RECENT)
        self._origin, self._count = 0.0, 0  # a sample with no time comes `count` steps after `origin`
        self._now, self._before = -math.inf, np.empty(0)  # the last sample's time, and the last stepped row
        self._simulator: Simulator | None = None
        self._tick = self._longest = 0.0  # what its circuit is sized for: the usual interval, and the ticks of a sweep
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
            and _same_interval(now - self._now, composed.interval, now)
            and (values := composed.advance()) is not None
        ):
            taken.append((now, values, composed))
        else:
            taken.extend(self._uncomposed(now))
        if not counted:
            self._origin, self._count = now, 0
        self._now, self._count = now, self._count + 1
        return Reading(taken[0], taken[-1]) if len(taken) > self.lookahead else None

    def pending(self) -> list[Reading]:
        """Readings for the samples that `push` has not yet returned, given all so far. Pushing may go on."""
        if not self._simulator or not self.lookahead:
            return []
        self._catch_up()
        waiting, beliefs = list(self._taken)[-self.lookahead :], np.hstack(self._simulator.plan.readout.pending())
        return [Reading(own, (own[0], belief, self._layout)) for own, belief in zip(waiting, beliefs[-len(waiting) :])]

    def __repr__(self) -> str:
        return f"<Stream, {f'at time {self._now:g}' if self._simulator else 'not started'}>"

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
        composed, gap = self._composed, now - self._now if self._simulator else 0.0
        row = self._reader.check(composed.last_row() if composed and composed.ahead else self._before if gap else None)
        if composed and _same_interval(gap, composed.interval, now):
            self._reader.row[:] = row
            if (values := composed.advance()) is not None:
                return [(now, values, composed)]
        self._catch_up()
        estimate, length = self._present(row, gap)
        self._before = row
        if gap:
            self._gaps.append(gap)
        self._speed_up(length)
        series = [estimate.series[name] for name in self._errors.probes]
        values = np.concatenate([estimate.mean, estimate.sd, *series, estimate.series["free_energy"][:, None]], axis=1)
        return [(now, values[0], self._layout)]

    def _catch_up(self) -> None:
        """Bring the simulator up to date with any composed samples."""
        if (composed := self._composed) and (count := composed.ahead):
            self._gaps.extend([composed.interval] * min(count, _RECENT))
            self._before, self._usual = composed.last_row(), composed.length
            self._votes = min(self._votes + count, _RECENT)
            composed.hand_back()

    def _speed_up(self, length: float) -> None:
        """After a stepped sample of a linear model, prepare the quicker way to take the next."""
        simulator = self._simulator
        if not simulator or not isinstance(rule := simulator.rule, InvariantGains):
            return
        if self._composed and self._composed.simulator is not simulator:
            self._composed = None
        if 0 < length <= LONGEST:
            # A majority vote finds the usual interval in constant memory.
            self._usual = self._usual if self._votes else length
            self._votes += 1 if length == self._usual else -1
            unmet = length == self._usual and not (self._composed and self._composed.length == length)
            if unmet and worth_measuring(simulator, rule, _OPTIMISM * self._votes):
                self._composed = Composed(simulator, rule, self._reader, length)
        if self._composed:
            self._composed.enter(self._before)

    def _present(self, row: np.ndarray, gap: float) -> tuple[Estimate, float]:
        """Run the sample, on a finer circuit if it needs one. A failure puts everything back."""
        tick, length = self._timing(gap, row[-1])
        if not (old := self._simulator):
            self._first = row
        saved, longest, refined = old and old.state(), LONGEST if length > 1 else 1.0, dict(self._settings)
        usable = [old] if old and self._tick == tick and self._longest >= longest else []

        def attempt(**settings: Any) -> tuple[Simulator, Estimate]:
            simulator = usable.pop() if usable else self._build(tick, longest, settings)
            if saved and simulator is not old:
                simulator.resume(saved)
            try:
                return simulator, simulator.step(self._reader.as_trial(row[None]), np.array([length]))
            except BaseException:
                if saved:
                    simulator.resume(saved)
                raise

        self._simulator, estimate = refining(attempt, refined)
        if self._simulator is not old:
            self._tick, self._longest, self._settings = tick, longest, refined
        return estimate, length

    def _timing(self, gap: float, now: float) -> tuple[float, float]:
        """The usual interval, which is 0 until there has been one; and this one in those ticks, less any rounding."""
        tick = self._interval or self._tick
        if gap and not self._interval and not tick / 4 <= (usual := median_high([*self._gaps, gap])) <= tick * LONGEST:
            tick = usual
        if not (length := gap / tick if gap else 0.0) <= limits.STREAM_GAP:
            raise DataError(
                f"time: {now:.12g} is over {limits.STREAM_GAP:,} usual intervals after the last. "
                "Check it, or start a new stream."
            )
        known = float(round(length)), self._composed.length if self._composed else 0.0, self._usual
        return tick, next((each for each in known if each and _same_interval(gap, each * tick, now)), length)

    def _build(self, tick: float, longest: float, settings: dict[str, Any]) -> Simulator:
        """A circuit that starts at the first row, and whose sweep can cross `longest` intervals of `tick`."""
        # The first sample has no interval to sweep.
        plan = self._scheme(
            self.model, self._rehearsal(tick or 1.0, longest), **({} if tick else {"sweep_steps": 1}) | settings
        )
        if not tick:
            _check_start(plan)
        plan.readout.place_probes("last")
        self._errors, populations = Monitor(), plan.circuit.populations
        self._errors.probes = {
            port.population: [Probe(port, (plan.circuit.steps,), np.arange(0, units.size, units.orders))]
            for port in plan.ports.errors.values()
            if (units := populations[port.population])
        }
        width = sum(self.model.variables[name].size for name in self.model.dynamics.reported)
        ends = np.cumsum(
            [2 * width] + [populations[name].size // populations[name].orders for name in self._errors.probes]
        )
        self._layout = Layout(self.model, 0, width, dict(zip(plan.ports.errors, map(slice, ends, ends[1:]))))
        return Simulator(plan, "native", [self._errors])

    def _rehearsal(self, tick: float, longest: float) -> Trial:
        """A trial to size the circuit for."""
        rows = np.tile(self._first, (self.lookahead + 4, 1))
        timed = any("t" in equation.uses for equation in self.model.dynamics.equations.values())
        rows[:, -1] = timed * self._first[-1] + tick * np.append(np.arange(len(rows) - 1), len(rows) - 2 + longest)
        return self._reader.as_trial(rows)


def _check_start(plan: Plan) -> None:
    wiring = next(rule for rule in plan.rules if isinstance(rule, Gains)).wiring
    stationary = any(v.start_sd is None for v in wiring.latents.model.having("state")) and not wiring.start[2].size
    if stationary and len(wiring.latents.held):
        raise InputError(
            "interval: this model's stationary start depends on how long a white cause is held. "
            "Give Stream the usual interval, or give the states start_sd."
        )


def _same_interval(gap: float, usual: float, time: float) -> bool:
    """Whether they differ by no more than the rounding of times near `time`."""
    return abs(gap - usual) <= 1e-7 * usual + 4 * math.ulp(time)
