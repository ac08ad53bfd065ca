"""The hidden Markov model."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from pcsim.bmr.checks import agreed_names, axis_labels
from pcsim.discrete import exact, recursions
from pcsim.discrete.arrays import Floats, Integers, Parts, check_size
from pcsim.discrete.checks import as_distributions, as_names
from pcsim.discrete.observations import Symbols, encode
from pcsim.discrete.stationary import recurrent_states, stationary_distribution
from pcsim.errors import ModelError, within_memory
from pcsim.support import limits
from pcsim.support.checks import number, whole_number

STATIONARY = "stationary"
MOST_AHEAD = 10**15  # steps; far beyond, the rounding in a row's sum overflows


class Draw(NamedTuple):
    states: Integers  # (time,) indices
    symbols: NDArray[Any]  # (time,) names if the model has them, else indices


@dataclass(frozen=True, init=False, eq=False)
class HMM:
    """A hidden Markov model whose states emit symbols. Every row is a distribution.

    `initial` is (state,), or "stationary" to tie it to `transition`; `transition` is
    (state, next state); `emission` is (state, symbol). `states` and `symbols` are optional names,
    by default the text labels of pandas objects.

    The methods take a sequence of indices or names, in which -1, None and NaN are missing. Given
    a list of sequences, they return a list, or the total of the evidence.

    >>> hmm = HMM([0.5, 0.5], [[0.9, 0.1], [0.1, 0.9]], [[0.8, 0.2], [0.2, 0.8]], symbols="HT")
    >>> hmm.filter(["H", None]).round(2).tolist()
    [[0.8, 0.2], [0.74, 0.26]]
    """

    initial: Floats
    transition: Floats
    emission: Floats
    states: tuple[str, ...]
    symbols: tuple[str, ...]
    stationary: bool

    @within_memory
    def __init__(
        self,
        initial: ArrayLike,
        transition: ArrayLike,
        emission: ArrayLike,
        *,
        states: Iterable[object] | None = None,
        symbols: Iterable[object] | None = None,
    ) -> None:
        moves = as_distributions("transition", transition, ("state", "next state"))
        count = moves.shape[1]
        stationary = isinstance(initial, str) and initial == STATIONARY
        if len(moves) != count:
            raise ModelError(f"transition has shape {moves.shape}. Give a square matrix.")
        start = as_distributions("initial", stationary_distribution(moves) if stationary else initial, ("state",))
        emits = as_distributions("emission", emission, ("state", "symbol"))
        for name, array in ("initial", start), ("emission", emits):
            if len(array) != count:
                raise ModelError(
                    f"{name} has shape {array.shape}, but transition has {count} states. "
                    f"Make its first axis {count} long."
                )
        axes = (transition, 0), (transition, -1), (initial, 0), (emission, 0)
        states = agreed_names(states, [axis_labels(*axis) for axis in axes], "states")
        symbols = agreed_names(symbols, [axis_labels(emission, -1)], "symbols")
        vars(self).update(
            initial=start,
            transition=moves,
            emission=emits,
            states=as_names("states", states, count),
            symbols=as_names("symbols", symbols, emits.shape[1]),
            stationary=stationary,
        )

    @classmethod
    def random(
        cls, states: int | Iterable[object], symbols: int | Iterable[object], seed: int = 0, persistence: float = 0.0
    ) -> "HMM":
        """A random model, given counts or names. `persistence` is an added chance of staying."""
        state_names, symbol_names = _names("states", states), _names("symbols", symbols)
        count = len(state_names)
        check_size(count * (count + len(symbol_names)), "The model", "Use fewer states.", limits.ARRAY_ENTRIES)
        whole_number("seed", seed, 0)
        number("persistence", persistence, 0, 1)
        generator = np.random.default_rng(seed)
        transition = persistence * np.eye(count) + (1 - persistence) * generator.dirichlet(np.ones(count), count)
        emission = generator.dirichlet(np.full(len(symbol_names), 2.0), count)
        return cls(np.full(count, 1 / count), transition, emission, states=state_names, symbols=symbol_names)

    @property
    def parts(self) -> Parts:
        return Parts(self.initial, self.transition, self.emission)

    def with_parts(self, parts: Parts, states: Iterable[object] | None = None) -> "HMM":
        """A model with these probabilities and the same names. A stationary start stays so, if it can."""
        tied = self.stationary and len(recurrent_states(parts.transition)) > 0
        return HMM(
            STATIONARY if tied else parts.initial,
            parts.transition,
            parts.emission,
            states=self.states if states is None else states,
            symbols=self.symbols,
        )

    @within_memory
    def filter(self, symbols: Symbols) -> Any:
        """(time, state): row t is the belief about step t given the symbols up to and including t."""
        return self.predict(symbols, steps=0)

    @within_memory
    def predict(self, symbols: Symbols, steps: int = 1) -> Any:
        """(time, state): row t is the belief about step t + `steps` given the symbols up to t."""
        whole_number("steps", steps, 0, MOST_AHEAD)
        observations = encode(symbols, self.symbols)
        beliefs = exact.ForwardPass(self.parts, observations).filtered()
        if steps:
            ahead = np.linalg.matrix_power(self.transition, steps)
            beliefs = beliefs @ (ahead / ahead.sum(axis=1, keepdims=True))
        return observations.split(beliefs)

    @within_memory
    def smooth(self, symbols: Symbols) -> Any:
        """(time, state): row t is the belief about step t given every symbol."""
        observations = encode(symbols, self.symbols)
        return observations.split(exact.smooth(self.parts, observations, count=False).marginals)

    @within_memory
    def most_likely_path(self, symbols: Symbols) -> Any:
        """(time,): the indices of the most probable sequence of states."""
        observations = encode(symbols, self.symbols)
        return observations.split(exact.most_likely_path(self.parts, observations))

    @within_memory
    def log_evidence(self, symbols: Symbols) -> float:
        """ln p(symbols), in nats; higher is better."""
        return exact.ForwardPass(self.parts, encode(symbols, self.symbols)).log_evidence

    @within_memory
    def surprise(self, symbols: Symbols) -> Any:
        """(time,): -ln p(symbol | earlier symbols), in nats."""
        observations = encode(symbols, self.symbols)
        return observations.split(-exact.ForwardPass(self.parts, observations).log_scales)

    @within_memory
    def sample(self, steps: int, seed: int | np.random.Generator | None = 0) -> Draw:
        """Draw one sequence of states and its symbols."""
        whole_number("steps", steps, 0)
        check_size(2 * steps, "The sample", "Draw fewer steps.")
        if not isinstance(seed, np.random.Generator | None):
            whole_number("seed", seed, 0)
        uniforms = np.random.default_rng(seed).random((steps, 2))
        drawn = np.empty((2, steps), dtype=np.int64)
        initial, transition, emission = (part.cumsum(axis=-1) for part in self.parts)
        recursions.draw(initial, transition, emission, uniforms, drawn)
        named = self.symbols != as_names("symbols", None, len(self.symbols))
        return Draw(drawn[0], np.array(self.symbols)[drawn[1]] if named else drawn[1])


def as_hmm(start: Any) -> HMM:
    """A model, or the one that an estimate or a model file holds."""
    hmm = getattr(start, "hmm", start)
    if not isinstance(hmm, HMM):
        raise ModelError(f"the model is a {type(start).__name__}. Give an HMM, or the result of learning one.")
    return hmm


def _names(name: str, count_or_names: int | Iterable[object]) -> Sequence[object]:
    if isinstance(count_or_names, Iterable):
        names = list(count_or_names)
        whole_number(f"The number of {name}", len(names), 1)
        return names
    whole_number(name, count_or_names, 1)
    return range(count_or_names)
