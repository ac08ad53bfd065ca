"""The independent runs side by side: a sample at a time, with the rows that fall due and their errors."""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from pcsim.reference.particles.filtering import JITTERS, ParticleBelief, ParticleFilter
from pcsim.reference.particles.smoothing import Link
from pcsim.reference.particles.summary import Row, Values, moments, summarise
from pcsim.reference.particles.tempering import picks

MEMORY = 0.8  # of the running errors, per sample
_BEHIND = 8.0  # nats over the last few samples, by which a run has lost the data
_MOST_LEAVING = 0.01  # the share of a forecast's particles that may diverge or leave the equations' domain
_FEWEST_SMOOTHED = 600  # points carried back; a long look-ahead takes fewer, since each costs every link


class State(NamedTuple):
    """The runs after `row`. It is never changed, so a second attempt can go back to it.

    Attributes:
        links: each run's, for the rows that are not yet due.
        evidence: each run's own; `pooled` is theirs together, and `variance` sums the samples' spreads.
        standing: each run's evidence of the last few samples.
        doubt, evidence_doubt: running squared standard errors, in s.d. and in nats a sample.
        intact: whether the runs are still independent, and their forecasts have kept their particles.
    """

    row: int = -1
    belief: ParticleBelief | None = None
    links: tuple[list[Link], ...] = ()
    evidence: np.ndarray = np.zeros(len(JITTERS))
    standing: np.ndarray = np.zeros(len(JITTERS))
    pooled: float = 0.0
    variance: float = 0.0
    doubt: float = 0.0
    evidence_doubt: float = 0.0
    intact: bool = True

    @property
    def evidence_error(self) -> float:
        """The runs' spread is a rough guide, and the samples' leaves out their correlation. Their sum is safe."""
        return math.sqrt((self.evidence.var(ddof=1) + self.variance) / len(JITTERS))


class Ensemble:
    """Links keep `linked` particles. `added` (channel,) is the s.d. of noise to add to what is reported."""

    def __init__(self, filtering: ParticleFilter, lookahead: int, linked: int, added: np.ndarray | None) -> None:
        self.filter, self.space, self.random = filtering, filtering.space, filtering.random
        self.lookahead, self._linked, self._added = lookahead, linked, added
        spans, variables = self.space.dynamics.reported, self.space.model.variables
        self._starts = np.array([span.start for span in spans.values()])
        self._sizes = np.array([span.stop - span.start for span in spans.values()])
        self._hidden = np.repeat([variables[name].role != "output" for name in spans], self._sizes)

    def step(self, state: State, particles: int, releasing: bool) -> tuple[State, list[Row]]:
        """One sample on; and if `releasing`, any row that is then due."""
        row, due = state.row + 1, []
        blank = np.isnan(self.filter.trial.observed[row]).all()
        belief = self.filter.advance(state.belief, row, particles)
        gained = np.array([run.evidence for run in belief.runs])
        kept, spread = 0 if self.space.memoryless else min(MEMORY, row / (row + 1)), float(gained.var(ddof=1))
        state = state._replace(
            row=row,
            belief=belief,
            evidence=state.evidence + gained,
            standing=kept * state.standing + gained,
            pooled=state.pooled + np.logaddexp.reduce(gained) - math.log(len(gained)),
            variance=state.variance + spread,
            evidence_doubt=kept * state.evidence_doubt + (1 - kept) * spread / len(gained),
            intact=state.intact and not (blank and max(run.lost for run in belief.runs) > _MOST_LEAVING),
        )
        values = [(self._report(row, run.cloud.points), run.cloud.counts) for run in belief.runs]
        if self.lookahead:
            made = [Link(run, self.space, partial(self._report, row), self._linked, self.random) for run in belief.runs]
            state = state._replace(links=(*state.links[-self.lookahead :], made))
        if releasing and row >= self.lookahead:
            due = self.smoothed(state, particles, self.lookahead + 1) if self.lookahead else [self._summary(values)]
        judged = due if due and not self.lookahead else [*due, moments(values)]
        state = state._replace(doubt=kept * state.doubt + (1 - kept) * max(map(self.doubt, judged)))
        return _rescued(state), due

    def smoothed(self, state: State, particles: int, depth: int, every: bool = False) -> list[Row]:
        """The last `depth` rows, newest first, given the samples so far; unless `every`, only the oldest."""
        assert state.belief
        count = particles if every else max(particles // max(depth // 4, 1), _FEWEST_SMOOTHED)
        points = [run.cloud.points.take(picks(run.cloud.counts, count, self.random), 1) for run in state.belief.runs]
        ones, rows = np.ones(count, int), []
        for back, links in enumerate(state.links[: -depth - 1 : -1], 1):
            if every or back == depth:
                values = [link.back(each, self.random, reporting=True) for link, each in zip(links, points)]
                rows.append(self._summary([(each, ones) for each in values]))
            if back < depth:
                points = [link.back(each, self.random, reporting=False) for link, each in zip(links, points)]
        return rows

    def doubt(self, row: Row) -> float:
        """The mean squared error of the worst variable's means, and s.d.s if it is hidden, in s.d."""
        errors = np.maximum(row.mean_error, self._hidden * row.sd_error) / (row.sd + 1e-12 * np.abs(row.mean) + 1e-300)
        return float((np.add.reduceat(errors**2, self._starts) / self._sizes).max())

    def _report(self, row: int, points: np.ndarray) -> np.ndarray:
        space, drive = self.filter.under[row].space, self.filter.drives[row]
        values = space.values(space.readout, points, drive)
        if not np.isfinite(values.sum()) and (finite := np.isfinite(values).all(0)).mean() < 0.1:
            arguments = space.arguments(space.readout, points[:, finite.argmin()], drive)
            raise space.failure(space.readout.function, arguments)
        return values

    def _summary(self, runs: list[Values]) -> Row:
        return summarise(runs, self._added, self.random)


def _rescued(state: State) -> State:
    """A run that has lost the data goes on from the best one."""
    behind = state.standing < state.standing.max() - _BEHIND
    if not state.belief or not behind.any():
        return state
    source = np.where(behind, state.standing.argmax(), np.arange(len(behind)))
    return state._replace(
        belief=state.belief._replace(runs=[state.belief.runs[k] for k in source]),
        links=tuple([links[k] for k in source] for links in state.links),
        standing=state.standing[source],
        intact=False,
    )
