"""What a search may switch, and the prior over its switches."""

import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit, logit

from pcsim.bmr.checks import Names, chosen
from pcsim.errors import InputError

USUAL_DOUBTFUL = 12  # 4,096 models, which take under a millisecond
MOST_DOUBTFUL = 20  # a million models a block
MOST_MODELS = 2**26  # enumerated over all blocks; each keeps 8 bytes
MOST_ROUNDS = 100  # of learning the inclusion rate, which stops as soon as a model recurs
TIE = 1e-9  # nats; a move must gain more than this, so that rounding cannot switch a tie to and fro


class SearchSettings:
    """The checked settings of a search. Each block has the same switches, and sets them for itself."""

    def __init__(
        self, shape: tuple[int, ...], names: Names, protect: Any, groups: Any, start: Any, rate: Any, doubtful: Any
    ) -> None:
        size, blocks = shape[-1], math.prod(shape[:-1])
        learn = isinstance(rate, str) and rate == "learn"
        if not learn and not (isinstance(rate, float | np.floating) and 0 < rate < 1):
            raise InputError(f'search: inclusion_rate is {rate!r}. Give a number between 0 and 1, or "learn".')
        most = min(max(int(math.log2(MOST_MODELS / blocks)), 0), MOST_DOUBTFUL)
        if doubtful is None:
            doubtful = min(USUAL_DOUBTFUL, max(most - 2, 0))
        if not isinstance(doubtful, int | np.integer) or doubtful < 0 or min(doubtful, size) > most:
            raise InputError(f"search: doubtful is {doubtful!r}. Give a whole number from 0 to {most}.")
        self.given_rate, self.doubtful = None if learn else float(rate), int(doubtful)
        self.of = _switch_numbers(groups, size, names)  # (size,): the switch of each parameter, numbered from 0
        self._bins = (self.of + (self.of.max() + 1) * np.arange(blocks)[:, None]).ravel()
        self.protected = chosen(protect, shape, names, "search: protect").reshape(-1, size)
        self.start = chosen(True if start is None else start, shape, names, "search: start").reshape(-1, size)

    def total(self, values: np.ndarray) -> np.ndarray:
        """Sums over each switch's parameters: (blocks, size) to (blocks, switches)."""
        return np.bincount(self._bins, values.ravel()).reshape(len(values), -1)

    def movable(self, free: np.ndarray) -> np.ndarray:
        """The switches (blocks, switches) with a parameter that is `free` and none that is protected."""
        return (self.total(free) > 0) & (self.total(self.protected) == 0)

    def rate(self, descend: Callable[[float], tuple[np.ndarray, np.ndarray]]) -> float:
        """The inclusion rate. To learn it, alternate descent with estimating it, until a model recurs.

        `descend` gives the best model under some prior log odds, and the `evidence` for its switches.
        """
        if self.given_rate:
            return self.given_rate
        rate, seen = 0.5, set()
        for _ in range(MOST_ROUNDS):
            model, evidence = descend(logit(rate))
            if model.tobytes() in seen:
                break
            seen.add(model.tobytes())
            rate = _learnt_rate(evidence)
        return rate


def _switch_numbers(groups: Iterable | None, size: int, names: Names) -> np.ndarray:
    """From lists of parameters, or from one label per parameter."""
    if groups is None:
        return np.arange(size)
    entries = list(groups.values() if isinstance(groups, dict) else groups) if np.iterable(groups) else [groups]
    listed = [np.iterable(entry) and not isinstance(entry, str) for entry in entries]
    if not any(listed) and len(entries) == size:
        # A parameter whose label is None or NaN switches alone.
        labels = [object() if entry is None or entry != entry else entry for entry in entries]
        order = {label: number for number, label in enumerate(dict.fromkeys(labels))}
        return np.array([order[label] for label in labels])
    if not all(listed):
        raise InputError(f"search: groups is not understood. Give lists of parameters, or {size} labels.")
    numbers = np.arange(size)
    for number, group in enumerate(entries, size):
        members = chosen(group, (size,), names, "search: groups")
        if (numbers[members] >= size).any():
            taken = np.flatnonzero(members & (numbers >= size))[0]
            raise InputError(f"search: parameter {taken} is in two groups. Give groups that do not overlap.")
        numbers[members] = number
    return np.unique(numbers, return_inverse=True)[1]


def _learnt_rate(evidence: np.ndarray) -> float:
    """The rate ρ = (Σp + 1) / (M + 2) of M switches, p being each one's probability of being on under ρ.

    `evidence` holds their log Bayes factors, on over off. The root is the maximum of a concave function.
    """
    count = evidence.size
    edge = 0.5 / (count + 2)
    return brentq(lambda rate: (expit(evidence + logit(rate)).sum() + 1) / (count + 2) - rate, edge, 1 - edge)


def patterns(numbers: np.ndarray, width: int) -> np.ndarray:
    """The models with these numbers as rows of `width` switches: switch j is on where bit j is set."""
    return (numbers[..., None] >> np.arange(width)) & 1 == 1
