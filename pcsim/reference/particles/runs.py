"""Following a record with as many particles as it needs and the budget allows.

Every choice is made from the samples so far, and a row is never rewritten, so none depends on a sample beyond its
look-ahead.
"""

import math
from collections import deque
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from pcsim.data.trial import Trial
from pcsim.errors import NumericalError
from pcsim.model.model import Model
from pcsim.reference.particles.ensemble import Ensemble, Row, State
from pcsim.reference.particles.filtering import JITTERS, ParticleFilter
from pcsim.support.progress import track

# At effort 1, in particles times the arithmetic of their steps: what a sample usually gets; the reserve for
# hard stretches; and what each sample adds to it.
_USUAL, _RESERVE, _ALLOWANCE = 2e6, 4e9, 3.5e6
_RESERVED_ROWS, _LATE_RESERVE = 100, 1e9  # past these rows the reserve dwindles to this, so long trials keep their pace
_FEWEST, _MOST_USUAL, _MOST = 600, 4000, 64_000  # particles in a run
_GROWTH, _OPENING = 4, 8  # times as many at a second attempt, to halve the error; and at the wide first sample
# Standard errors that call for more, set by those that verify: in s.d., with the fewest particles; in nats a sample.
_AIM, _EVIDENCE_AIM = 0.085, 0.2
_LASTING = 3  # samples, past which separate modes are taken to be ones that the data do not tell apart
_HOPELESS = 1.0  # nats, the s.d. of the runs' evidence for one sample at which more particles are unlikely to mend it
_SAVED, _BRIEF = 24, 8  # rows' worth of squared error that easy rows may save; how many times the aim's a row may spend
_CHECKPOINT = 16  # samples; a second attempt starts between one and two of these back
_SWARM_VALUES, _LINKED_VALUES = 10_000_000, 40_000_000  # the most numbers in one run's shocks; kept for smoothing


class Particles(NamedTuple):
    """A trial's rows, each part with the sample first.

    Attributes:
        doubt: the running standard error of each row, in s.d., for the variable where it is largest.
        evidence, evidence_error: of the samples up to each, in nats.
        intact: as in `State`.
        failure: the error that stopped them, if any. Past the row where they stopped, errors are infinite.
        memoryless: whether the rows are independent.
    """

    rows: Row
    doubt: np.ndarray
    evidence: np.ndarray
    evidence_error: np.ndarray
    intact: bool
    failure: NumericalError | None
    lookahead: int
    memoryless: bool

    @property
    def whole(self) -> bool:
        """Whether every row is given the whole trial."""
        return self.lookahead >= len(self.doubt)

    @property
    def due(self) -> np.ndarray:
        """The last sample that each row uses."""
        return np.minimum(np.arange(len(self.doubt)) + self.lookahead, len(self.doubt) - 1)

    @property
    def overall_doubt(self) -> np.ndarray:
        """The RMS of `doubt` up to each row."""
        return np.sqrt(np.cumsum(self.doubt**2) / np.arange(1, len(self.doubt) + 1))


class _Pace:
    """How many particles a pass is using, and why.

    Attributes:
        level: times the usual number, never below `least`. It last `changed` at that row.
        credit: the count of operations up to which it may use more.
        saved: the rows' worth of squared error by which it is ahead of its aim.
        patience: the row before which there is no second attempt.
        hopeless: for how many rows on end it has been over budget and far from agreeing. Dear ones count more.
        apart: for how many rows on end the belief has had separate modes.
    """

    def __init__(self, least: int) -> None:
        self.least = self.level = least
        self.credit, self.saved, self.changed, self.patience, self.hopeless = math.inf, 0.0, 0, 0, 0
        self.apart = 0
        self.checkpoints: deque[State] = deque(maxlen=2)


class Runs:
    """`added` (channel,) is the s.d. of noise to add to what is reported."""

    def __init__(
        self, model: Model, trial: Trial, lookahead: int, later: Mapping[int, Model], seed: int, effort: float,
        added: np.ndarray | None,
    ) -> None:  # fmt: skip
        self.filter = ParticleFilter(model, trial, later, effort, np.random.Generator(np.random.SFC64(seed)))
        self.count, self.effort, self.memoryless = len(trial), effort, self.filter.space.memoryless
        self.lookahead, size = 0 if self.memoryless else lookahead, max(self.filter.space.size, 1)
        each = len(JITTERS) * (100 + 3 * self.filter.operations_each)
        self._usual = int(max(effort * np.clip(_USUAL / each, _FEWEST, _MOST_USUAL), 4 * size, 100))
        self._aim = _AIM * math.sqrt(_FEWEST / self._usual)  # so a cheap model aims higher
        linked = effort * _LINKED_VALUES / (len(JITTERS) * (2 * size + 6) * (min(lookahead, self.count) + 1))
        self._ensemble = Ensemble(self.filter, self.lookahead, int(max(linked, 4 * size, 200)), added)

    def follow(self, persist: bool = False) -> Particles:
        """Unless they `persist`, they stop once they are over budget and far apart for long.

        A whole record's smoother shows its error only at the end, and then it may be run once more.
        """
        found = self._follow(1, persist)
        doubtful = 2 * self._aim**2 < np.mean(found.doubt**2) < math.inf  # a second pass costs five times
        if found.whole and doubtful and self.filter.operations < self.effort * (_RESERVE + self.count * _ALLOWANCE):
            return self._follow(_GROWTH, persist)
        return found

    def _follow(self, least: int, persist: bool) -> Particles:
        state, pace, failure = State(), _Pace(least), None
        rows: list[Row] = []
        course, doubts = [], []
        with track("Reference", self.count) as advance:
            for _ in range(self.count):
                try:
                    state, due = self._sample(state, pace)
                except NumericalError as problem:
                    failure = problem
                    break
                rows += due
                doubts += [state.doubt] * len(due)
                course.append((state.pooled, state.evidence_error))
                advance(1)
                if pace.hopeless >= _CHECKPOINT and not persist:
                    break
        if len(course) == self.count and (waiting := self.count - len(rows)):
            rows += self._ensemble.smoothed(state, self._particles(pace.level, self.count), waiting, every=True)[::-1]
            doubts += map(self._ensemble.doubt, rows[-waiting:])
        rows += [Row.unknown(len(self.filter.space.dynamics.readout.outputs))] * (self.count - len(rows))
        doubts += [math.inf] * (self.count - len(doubts))
        evidence, errors = np.transpose(course + [(-math.inf, math.inf)] * (self.count - len(course)))
        stacked = Row(*map(np.array, zip(*rows)))
        return Particles(
            stacked, np.sqrt(doubts), evidence, errors, state.intact, failure, self.lookahead, self.memoryless
        )

    def _sample(self, before: State, pace: _Pace) -> tuple[State, list[Row]]:
        """One sample on. A large error is met by a second attempt, and a lasting small one from here onwards."""
        row, spent = before.row + 1, self.filter.operations
        if self.memoryless:
            pace.checkpoints.clear()
            pace.level = pace.least
        if self.memoryless or not row % _CHECKPOINT:
            pace.checkpoints.append(before)
        credit = pace.credit = self._credit(pace.credit, row)
        allowed = 1 if self.memoryless else min(_BRIEF, 1 + _BRIEF * row / _SAVED)
        state, due = self._step(before, pace.level, row)
        while (strain := self._strain(state)) > allowed and (self.memoryless or row >= pace.patience):
            earlier = pace.checkpoints[0]
            if not self._affords(pace.level, _GROWTH, row - earlier.row, credit):
                break
            state, pace.level, pace.changed = earlier, pace.level * _GROWTH, row
            pace.checkpoints = deque([state], 2)
            while state.row < row:
                state, due = self._step(state, pace.level, row)
            if self._strain(state) > strain / 2 and pace.checkpoints[0].runs and not self.memoryless:
                pace.patience = row + _CHECKPOINT  # the error is older than the checkpoint
        pace.saved = float(np.clip(pace.saved + 1 - strain, -_SAVED, _SAVED))
        waited, broke = row >= pace.changed + _CHECKPOINT // 2, self.filter.operations > credit
        dear = self.filter.operations - spent > self.effort * _RESERVE / 2
        pace.hopeless += _CHECKPOINT // 3 if dear else 1
        pace.hopeless *= broke and state.variance - before.variance > _HOPELESS**2
        # The weights of separate modes drift for long, and four runs often hide that by chance.
        pace.apart = (pace.apart + 1) * all(run.cloud.separated for run in state.runs)
        if pace.apart >= _LASTING and pace.level <= _GROWTH and self._affords(1, _GROWTH, _CHECKPOINT, credit):
            pace.level, pace.changed = _GROWTH, row
        elif pace.level > pace.least and (broke or (waited and pace.saved > 0 and strain < 0.5)):
            pace.level, pace.changed = pace.level // 2, row
        elif waited and pace.saved < 0 and strain > 1 and self._affords(pace.level, 2, _CHECKPOINT, credit):
            pace.level, pace.changed = pace.level * 2, row
        return state, due

    def _step(self, state: State, level: int, newest: int) -> tuple[State, list[Row]]:
        return self._ensemble.step(state, self._particles(level, state.row + 1), releasing=state.row + 1 == newest)

    def _particles(self, level: int, row: int) -> int:
        """In each run. The first samples have more, since the start is wide."""
        most = self.effort * min(_MOST, _SWARM_VALUES / self.filter.shocks)
        return int(max(min(self._usual * max(level, _OPENING / (row + 1)), most), self._usual))

    def _credit(self, credit: float, row: int) -> float:
        """With this row's allowance. Neither savings nor debts grow past the reserve."""
        reserve = self.effort * max(_RESERVE * min(1, _RESERVED_ROWS / (row + 1)) ** 2, _LATE_RESERVE)
        spent = self.filter.operations
        return min(max(credit + self.effort * _ALLOWANCE, spent - reserve), spent + reserve)

    def _affords(self, level: int, growth: int, rows: int, credit: float) -> bool:
        """Whether that growth gives more particles, and `rows` of them can be paid for."""
        now, more = (self._particles(each, _OPENING) for each in (level, level * growth))
        return more > now and self.filter.operations + self.filter.usual_operations * more * rows < credit

    def _strain(self, state: State) -> float:
        """The running squared errors, over those aimed for."""
        return max(state.doubt / self._aim**2, self.effort * state.evidence_doubt / _EVIDENCE_AIM**2)
