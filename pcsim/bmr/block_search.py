"""The search within one block of Gaussian parameters."""

import numpy as np
from scipy.special import expit

from pcsim.bmr.enumeration import eliminate, in_order, marginals
from pcsim.bmr.selection import Enumeration
from pcsim.bmr.switches import TIE, SearchSettings
from pcsim.bmr.tableau import Tableau, ill_conditioned

MOST_ENTRIES = 2**24  # 128 MB, held at once by an enumeration; large groups make it take fewer switches
MOST_WANDERING = 64  # parameters in a walk; each move costs their square
ALL_WANDERING = 256 * MOST_WANDERING  # shared among the blocks, so that the walks of a large stack take a bounded time
DEEPEST = 6.0  # nats below the best model at which a walk gives up: odds of 1 to 400
CERTAIN = 1e6  # nats; enumerating a switch beyond this would only round off the others' scores


class BlockSearch:
    """Moves of one switch, of two, along a walk, and of all doubtful ones. `odds` is the prior's logit."""

    def __init__(self, tableau: Tableau, switches: SearchSettings, movable: np.ndarray) -> None:
        self.tableau, self.movable, self.of, self.doubtful = tableau, movable, switches.of, switches.doubtful
        self.sizes = np.bincount(self.of, movable).astype(int)[self.of] * movable
        self.single = self.sizes == 1
        self.groups = [
            np.flatnonzero(movable & (self.of == number)) for number in set(self.of[self.sizes > 1].tolist())
        ]
        self.leaders = np.array([*np.flatnonzero(self.single).tolist(), *(group[0] for group in self.groups)], int)
        self.wandering = min(MOST_WANDERING, ALL_WANDERING // len(switches.start))
        self.most_moves = 100 + 20 * len(movable)  # only a guard against cycles that rounding can cause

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
            self.tableau.walk(self.single, odds)
            gains = self._with_groups(np.zeros(len(self.of)), odds)
            if gains.max() <= TIE:
                return
            self.tableau.switch(np.flatnonzero(self.movable & (self.of == self.of[gains.argmax()])))
        raise ill_conditioned()

    def settle(self, odds: float) -> tuple[Enumeration, np.ndarray]:
        """Make moves of every kind until none gains. Returns the models near the best, and each inclusion."""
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
            gains = self._with_groups(gains, odds)
            leaders = self._most_doubtful(gains)
            inclusion = expit(np.where(tableau.on, -gains, gains))
            if not len(leaders):
                return Enumeration(np.full(len(gains), -1), np.array([tableau.log_bayes_factor])), inclusion
            position, scores = self._enumerate(leaders, odds)
            members = np.flatnonzero(position >= 0)
            best, bits = scores.argmax(), position[members]
            if not np.isfinite(scores[best]):
                raise ill_conditioned()
            if scores[best] > tie:
                tableau.switch(members[((best >> bits) & 1) != tableau.on[members]])
                continue
            inclusion[members] = marginals(np.exp(scores - scores[best]), len(leaders))[bits]
            if odds:
                scores -= odds * (np.bitwise_count(np.arange(len(scores))) - float(tableau.on[leaders].sum()))
            return Enumeration(position, scores + tableau.log_bayes_factor), inclusion
        raise ill_conditioned()

    def _wander(self, gains: np.ndarray, odds: float) -> np.ndarray:
        """The parameters to switch for a better model that lies beyond worse ones."""
        near = np.flatnonzero(self.single & (gains > -CERTAIN))
        if min(len(near), self.wandering) <= self.doubtful:  # enumeration will see as much
            return near[:0]
        near = near[np.argsort(-gains[near])[: self.wandering]]
        return near[self.tableau.part(near).walk(self.single[near], odds, DEEPEST) != self.tableau.on[near]]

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

    def _enumerate(self, leaders: np.ndarray, odds: float) -> tuple[np.ndarray, np.ndarray]:
        """Each parameter's `position` among these switches, and each setting's log odds over the present one."""
        position = np.full(len(self.of), -1)
        position[self.of[leaders]] = np.arange(len(leaders))
        position = np.where(self.movable, position[self.of], -1)
        members, opens = in_order(position)
        part = self.tableau.part(members)
        part.switch(np.flatnonzero(part.on))
        scores = eliminate(part.table[0], opens, part.cost - odds * opens)[0]
        for prior_layer in part.table[1:]:
            scores -= eliminate(prior_layer, opens, np.zeros(len(members)))[0]
        return position, scores - scores[(2 ** np.flatnonzero(self.tableau.on[leaders])).sum()]
