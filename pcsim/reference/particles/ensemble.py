"""The independent runs side by side: a sample at a time, with the rows that fall due and their errors."""

import math
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from pcsim.reference.particles.cells import centre
from pcsim.reference.particles.filtering import JITTERS, ParticleFilter, ParticleRun
from pcsim.reference.particles.smoothing import Link
from pcsim.reference.particles.tempering import picks
from pcsim.result.estimate import PROBABILITIES

MEMORY = 0.8  # of the running errors, per sample: about five are pooled, since four runs give a rough error
_BEHIND = 8.0  # nats over the last few samples, by which a run has lost the data
_MOST_LEAVING = 0.01  # the share of a forecast's particles that may diverge or leave the equations' domain
_FEWEST_SMOOTHED = 600  # points carried back; a long look-ahead takes fewer, since each costs every link
_SORTED = 2000  # particles of each run from which quantiles are read: 8 in all lie past the outermost

Values = tuple[np.ndarray, np.ndarray]  # a run's reported values (channel, particle), and their counts


class Row(NamedTuple):
    """Each is (channel,), but `quantiles` (probability, channel). Errors are standard errors."""

    mean: np.ndarray
    sd: np.ndarray
    quantiles: np.ndarray
    mean_error: np.ndarray
    sd_error: np.ndarray

    @classmethod
    def unknown(cls, channels: int) -> "Row":
        zeros, infinite = np.zeros(channels), np.full(channels, np.inf)
        return cls(zeros, zeros, np.zeros((len(PROBABILITIES), channels)), infinite, infinite)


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
    runs: Sequence[ParticleRun] = ()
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
        runs = self.filter.advance(state.runs, row, particles)
        gained = np.array([run.evidence for run in runs])
        kept, spread = 0 if self.space.memoryless else min(MEMORY, row / (row + 1)), float(gained.var(ddof=1))
        state = state._replace(
            row=row,
            runs=runs,
            evidence=state.evidence + gained,
            standing=kept * state.standing + gained,
            pooled=state.pooled + np.logaddexp.reduce(gained) - math.log(len(gained)),
            variance=state.variance + spread,
            evidence_doubt=kept * state.evidence_doubt + (1 - kept) * spread / len(gained),
            intact=state.intact and not (blank and max(run.lost for run in runs) > _MOST_LEAVING),
        )
        values = [(self._report(row, run.cloud.points), run.cloud.counts) for run in runs]
        if self.lookahead:
            made = [Link(run, self.space, partial(self._report, row), self._linked, self.random) for run in runs]
            state = state._replace(links=(*state.links[-self.lookahead :], made))
        if releasing and row >= self.lookahead:
            due = self.smoothed(state, particles, self.lookahead + 1) if self.lookahead else [self._summary(values)]
        judged = due if due and not self.lookahead else [*due, _moments(values)]
        state = state._replace(doubt=kept * state.doubt + (1 - kept) * max(map(self.doubt, judged)))
        return _rescued(state), due

    def smoothed(self, state: State, particles: int, depth: int, every: bool = False) -> list[Row]:
        """The last `depth` rows, newest first, given the samples so far; unless `every`, only the oldest."""
        count = particles if every else max(particles // max(depth // 4, 1), _FEWEST_SMOOTHED)
        points = [run.cloud.points.take(picks(run.cloud.counts, count, self.random), 1) for run in state.runs]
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
        row, picked = _moments(runs), []
        for values, counts in (_finite(*run) for run in runs):
            picked.append(values.take(picks(counts, min(_SORTED, counts.sum()), self.random), 1))
        pooled = np.hstack(picked)
        if self._added is not None:
            row = row._replace(sd=np.hypot(row.sd, self._added))
            pooled += self._added[:, None] * self.random.standard_normal(pooled.shape)
        pooled.sort()
        return row._replace(quantiles=pooled[:, (PROBABILITIES * pooled.shape[1]).astype(int)].T)


def _moments(runs: Sequence[Values]) -> Row:
    """A row with no quantiles."""
    each = [centre(*_finite(*run)) for run in runs]
    means = np.array([mean - each[0][0] for mean, _ in each])
    variances = np.array([np.einsum("ij,ij->i", centred, centred) for _, centred in each])
    between = means.var(0)
    errors = np.sqrt(np.array([between, np.sqrt(variances).var(0)]) / (len(runs) - 1))
    return Row(each[0][0] + means.mean(0), np.sqrt(variances.mean(0) + between), np.empty(0), *errors)


def _finite(values: np.ndarray, counts: np.ndarray) -> Values:
    if np.isfinite(values.sum()):
        return values, counts
    finite = np.isfinite(values).all(0)
    return values[:, finite], counts[finite]


def _rescued(state: State) -> State:
    """A run that has lost the data goes on from the best one."""
    behind = state.standing < state.standing.max() - _BEHIND
    if not behind.any():
        return state
    source = np.where(behind, state.standing.argmax(), np.arange(len(behind)))
    return state._replace(
        runs=[state.runs[k] for k in source],
        links=tuple([links[k] for k in source] for links in state.links),
        standing=state.standing[source],
        intact=False,
    )
