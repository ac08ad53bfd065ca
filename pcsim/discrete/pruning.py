"""Sleep: Dirichlet reduction proposes what to remove, and a replay of the symbols confirms it.

Reduction holds the beliefs about states fixed, and cannot score a count of exactly zero. So it
scores a small prior count instead; the entry is then zeroed, the model refitted, and the change
kept only if the ELBO rises.
"""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from pcsim import bmr
from pcsim.discrete.arrays import Parts
from pcsim.discrete.dirichlet import DirichletEstimate, fit_dirichlet, settle
from pcsim.discrete.hmm import HMM, as_hmm
from pcsim.discrete.observations import Observations, Symbols, encode
from pcsim.errors import DataError, within_memory
from pcsim.support.checks import number, one_of

if TYPE_CHECKING:
    import pandas as pd

SHRINK = 1 / 32  # the share of its prior count that a removed entry is scored at, as in bmr.search
UNUSED = 0.01  # an expected count, below which an entry has fallen out of use
TRIAL = {"iterations": 300, "tolerance": 1e-6}  # a short refit, whose ELBO is still a bound
COLUMNS = ["part", "state", "to", "count", "log_bayes_factor", "elbo_change", "removed"]

Entry = tuple[int, tuple[int, ...]]  # a part's position in Parts, and an index into it


@dataclass(frozen=True)
class SleptEstimate(DirichletEstimate):
    """The reduced model, refitted. Its states keep their names."""

    awake: DirichletEstimate = field(repr=False)
    decisions: "pd.DataFrame" = field(repr=False)  # the last verdict on each removal that was tried

    @property
    def log_bayes_factor(self) -> float:
        """The reduced model's ELBO less the full model's, in nats; never negative."""
        return self.elbo - self.awake.elbo

    @property
    def kept_states(self) -> np.ndarray:
        """(state,): which of the full model's states remain."""
        return np.isin(self.awake.hmm.states, self.hmm.states)


@within_memory
def sleep(
    start: HMM | DirichletEstimate, symbols: Symbols, *, threshold: float = 0.0, protect: tuple[str, ...] = ()
) -> SleptEstimate:
    """Remove the states, transitions and emissions that `symbols` do not support.

    `start` is the result of `fit_dirichlet`, which sets the priors, or a model to fit under flat
    ones. A removal must raise the ELBO by more than `threshold` nats. `protect` may name "states",
    "transition" and "emission". The initial distribution loses only whole states.
    """
    import pandas as pd

    given = [protect] if isinstance(protect, str) or not np.iterable(protect) else protect
    protect = tuple(one_of("protect", name, ("states", "transition", "emission")) for name in given)
    number("threshold", threshold, 0, np.inf)
    observations = encode(symbols, as_hmm(start).symbols)
    if not observations.observed:
        raise DataError("symbols holds no observation, so there is nothing to replay. Give at least one.")
    if not isinstance(start, DirichletEstimate):
        awake = fit_dirichlet(start, symbols)
    else:
        awake = settle(start.hmm, observations, start.prior, start.counts)
    night = _Night(awake, observations, threshold, protect)
    # States go first: once entries are gone, a redundant state costs too little to be noticed.
    while night.remove_a_state() or night.remove_entries():
        pass
    decisions = pd.DataFrame(night.decisions, columns=COLUMNS)
    decisions = decisions.drop_duplicates(["part", "state", "to"], keep="last", ignore_index=True)
    return SleptEstimate(**vars(night.best), awake=awake, decisions=decisions)


@dataclass
class _Night:
    """The best model so far, and a record of what was tried on the way to it."""

    best: DirichletEstimate
    observations: Observations
    threshold: float
    protect: tuple[str, ...]
    decisions: list[tuple] = field(default_factory=list)

    def remove_a_state(self) -> bool:
        """Try all, the least supported first: reduction cannot see that a twin would take over."""
        hmm, prior, counts = self.best.hmm, self.best.prior, self.best.counts
        states = np.arange(len(hmm.states))
        if len(states) == 1 or "states" in self.protect:
            return False
        scores = np.array([self._score_state(state) for state in states])
        for state in np.argsort(-scores, kind="stable"):
            others = states != state
            names = tuple(np.array(hmm.states, dtype=object)[others])
            trial = self._refit(_select(prior, others), _select(counts, others), names)
            visits = counts.initial[state] + counts.transition[:, state].sum()
            if self._decide(trial, [("state", hmm.states[state], "", visits, scores[state])]):
                return True
        return False

    def remove_entries(self) -> bool:
        """Entries that fall out of use under the reduced prior go together, and the others one by one."""
        reduced_prior, scores = list(self.best.prior), {}
        for part in (Parts._fields.index(name) for name in ("transition", "emission") if name not in self.protect):
            prior = self.best.prior[part]
            beliefs = bmr.Dirichlet(self.best.posterior[part]), bmr.Dirichlet(prior)
            # Any rare entry is proposed: its count is only expected, and may move to others in the refit.
            selection = bmr.search(*beliefs, shrink=SHRINK, seen=np.inf, doubtful=0)
            reduced_prior[part] = np.where(selection.kept, prior, SHRINK * prior)
            for index in map(tuple, np.argwhere(~selection.kept & (prior > 0))):
                scores[part, index] = -selection.evidence[index]
        if not scores:
            return False
        # A few steps show which entries fall out of use; the refit that follows decides.
        counts = settle(self.best.hmm, self.observations, Parts(*reduced_prior), self.best.counts, 30).counts
        unused = {(part, index): score for (part, index), score in scores.items() if counts[part][index] < UNUSED}
        if unused and self._remove(unused, counts):
            return True
        ranked = sorted(scores.items(), key=lambda item: -item[1])
        return sum(self._remove({entry: score}, self.best.counts) for entry, score in ranked) > 0

    def _score_state(self, state: int) -> float:
        """The log Bayes factor for shrinking every way into `state`."""
        shrink = np.where(np.arange(len(self.best.hmm.states)) == state, SHRINK, 1)
        return sum(
            bmr.reduce(*map(bmr.Dirichlet, (posterior, prior, prior * shrink))).log_bayes_factor
            for posterior, prior in zip(self.best.posterior[:2], self.best.prior[:2])
        )

    def _remove(self, scores: dict[Entry, float], counts: Parts) -> bool:
        hmm, prior, rows = self.best.hmm, Parts(*map(np.copy, self.best.prior)), []
        for (part, index), score in scores.items():
            prior[part][index] = 0
            name = Parts._fields[part]
            target = (hmm.states if name == "transition" else hmm.symbols)[index[1]]
            rows.append((name, hmm.states[index[0]], target, self.best.counts[part][index], score))
        return self._decide(self._refit(prior, counts, hmm.states), rows)

    def _refit(self, prior: Parts, counts: Parts, states: tuple[str, ...]) -> DirichletEstimate | None:
        """None if the reduced model has an empty row, or cannot have produced the symbols."""
        if not all(part.any(axis=-1).all() for part in prior):
            return None
        try:
            return settle(self.best.hmm, self.observations, prior, counts, states=states, **TRIAL)  # type: ignore[arg-type]
        except DataError:
            return None

    def _decide(self, trial: DirichletEstimate | None, rows: list[tuple]) -> bool:
        """Keep `trial` if it gains enough. Entries that go together share the gain equally."""
        gain = -np.inf if trial is None else (trial.elbo - self.best.elbo) / len(rows)
        accepted = gain > self.threshold
        self.decisions += [(*row, gain, accepted) for row in rows]
        if trial is not None and accepted:
            self.best = settle(trial.hmm, self.observations, trial.prior, trial.counts)
        return accepted


def _select(parts: Parts, states: np.ndarray) -> Parts:
    return Parts(parts.initial[states], parts.transition[np.ix_(states, states)], parts.emission[states])
