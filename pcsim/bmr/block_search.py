"""The search within one block of Gaussian parameters."""

from typing import NamedTuple

import numpy as np
from scipy.special import expit

from pcsim.bmr.enumeration import eliminate, marginals
from pcsim.bmr.selection import Enumeration
from pcsim.bmr.switches import TIE, SearchSettings
from pcsim.bmr.tableau import Tableau, ill_conditioned

MOST_ENTRIES = 2**24  # held at once by an enumeration; large groups make it take fewer switches
MOST_WANDERING = 64  # parameters in a walk; each move costs their square
ALL_WANDERING = 256 * MOST_WANDERING  # shared among the blocks
CERTAIN = 1e6  # nats; enumerating a switch beyond this would only round off the others' scores


class Neighbourhood(NamedTuple):
    """The models near a block's best. `table` and `opens` describe the doubtful `members` to `eliminate`."""

    enumeration: Enumeration
    inclusion: np.ndarray
    members: np.ndarray
    table: np.ndarray
    opens: np.ndarray


class BlockSearch:
    """Moves of one switch, of two, along a walk, and of all doubtful ones. `odds` is the prior's logit."""

    def __init__(self, tableau: Tableau, switches: SearchSettings, movable: np.ndarray) -> None:
        self.tableau, self.movable, self.of, self.doubtful = tableau, movable, switches.of, switches.doubtful
        self.sizes = np.bincount(self.of, movable).astype(int)[self.of] * movable
        self.single = self.sizes == 1
        self.groups = [
            np.flatnonzero(movable & (self.of == number)) for number in set(self.of[self.sizes > 1].tolist())
        ]
        self.leaders = np.array([*np.flatnonzero(self.single), *(group[0] for group in self.groups)], int)
        self.wandering = min(MOST_WANDERING, ALL_WANDERING // len(switches.start))
        self.most_moves = 100 + 20 * len(movable)

    def _with_groups(self, gains: np.ndarray, odds: float) -> np.ndarray:
        for group in self.groups:
            gains[group] = self.tableau.gain(group) + (-odds if self.tableau.on[group[0]] else odds)
        return gains

    def evidence(self) -> np.ndarray:
        """The log Bayes factor, on over off, of each parameter's switch."""
        return np.where(self.tableau.on, -1, 1) * self._with_groups(self.tableau.gains(), 0)

    def descend(self, odds: float) -> None:
        """Move one switch at a time until none gains."""
        for _ in range(self.most_moves):
            self.tableau.descend(self.single, odds)
            gains = self._with_groups(np.zeros(len(self.of)), odds)
            if gains.max() <= TIE:
                return
            self.tableau.switch(np.flatnonzero(self.movable & (self.of == self.of[gains.argmax()])))
        raise ill_conditioned()

    def settle(self, odds: float) -> Neighbourhood:
        """Make moves of every kind until none gains."""
        tableau, visited = self.tableau, set()
        for _ in range(self.most_moves):
            self.descend(odds)
            # A model can recur only when rounding makes a tie look like a gain both ways.
            model = tableau.on.tobytes()
            tie = np.inf if model in visited else TIE
            visited.add(model)
            gains, partners = tableau.rivals(self.single, odds)
            best = np.where(partners >= 0, gains, 0).argmax()
            if partners[best] >= 0 and gains[best] > tie:
                tableau.switch(np.array([best, partners[best]]))
                continue
            if tie < np.inf and len(members := self._wander(gains, odds)):
                tableau.switch(members)
                continue
            outcome = self._enumerate(self._with_groups(gains, odds), odds, tie)
            if isinstance(outcome, Neighbourhood):
                return outcome
            tableau.switch(outcome)
        raise ill_conditioned()

    def _wander(self, gains: np.ndarray, odds: float) -> np.ndarray:
        """The parameters to switch for a better model that lies beyond worse ones."""
        near = np.flatnonzero(self.single & (gains > -CERTAIN))
        if min(len(near), self.wandering) <= self.doubtful:  # enumeration will see as much
            return near[:0]
        return self.tableau.wander(near[np.argsort(-gains[near])[: self.wandering]], odds)

    def _most_doubtful(self, gains: np.ndarray) -> np.ndarray:
        """The first parameters of the switches to enumerate, large groups first since that is cheaper."""
        leaders = self.leaders[np.argsort(-gains[self.leaders], kind="stable")[: self.doubtful]]
        leaders = leaders[gains[leaders] > -CERTAIN]
        while self.groups and len(leaders):
            leaders_by_size = leaders[np.argsort(-self.sizes[leaders], kind="stable")]
            remaining = self.sizes[leaders_by_size][::-1].cumsum()[::-1]
            if (2.0 ** np.arange(len(leaders)) * remaining**2).max() <= MOST_ENTRIES:
                return leaders_by_size
            leaders = leaders[:-1]
        return leaders

    def _enumerate(self, gains: np.ndarray, odds: float, tie: float) -> Neighbourhood | np.ndarray:
        """The survey if the present model is the best of those enumerated; else the parameters to switch."""
        tableau, leaders = self.tableau, self._most_doubtful(gains)
        inclusion = expit(np.where(tableau.on, -gains, gains))
        position = np.full(len(self.of), -1)
        position[self.of[leaders]] = np.arange(len(leaders))
        position = np.where(self.movable, position[self.of], -1)
        members = np.argsort(position, kind="stable")[np.count_nonzero(position < 0) :]
        if not len(members):
            alone = Enumeration(position, np.array([tableau.log_bayes_factor]))
            return Neighbourhood(alone, inclusion, members, np.zeros((1, 1)), np.zeros(0, bool))
        bits, on = position[members], tableau.on[members]
        opens = bits != np.append(-1, bits[:-1])

        rows = np.append(members, -1)
        part = Tableau(np.ascontiguousarray(tableau.table[:, rows[:, None], rows]), tableau.cost[members], on.copy())
        part.switch(np.flatnonzero(on))
        scores = eliminate(part.table[0], opens, part.cost - odds * opens)[0]
        for prior_layer in part.table[1:]:
            scores -= eliminate(prior_layer, opens, np.zeros(len(members)))[0]
        scores -= scores[(2 ** bits[opens & on]).sum()]
        best = scores.argmax()
        if not np.isfinite(scores[best]):
            raise ill_conditioned()
        if scores[best] > tie:
            return members[((best >> bits) & 1) != on]

        inclusion[members] = marginals(np.exp(scores - scores[best]), len(leaders))[bits]
        if odds:
            scores -= odds * (np.bitwise_count(np.arange(len(scores))) - float((opens & on).sum()))
        return Neighbourhood(
            Enumeration(position, scores + tableau.log_bayes_factor), inclusion, members, part.table[0], opens
        )
