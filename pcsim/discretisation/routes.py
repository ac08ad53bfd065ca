"""Fixed steps across an interval, in short parts, so that time and memory are linear in its length."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from pcsim._kernels import narrow
from pcsim.discretisation.integration import Attempt, follow, latent_transition, sensitivities
from pcsim.discretisation.segments import Segment, Segments, dense
from pcsim.errors import NumericalError
from pcsim.support import limits

NO_STAGES = np.zeros((0, 4, 0))
_FORGOTTEN = 1e-18  # of a noise's s.d.: below rounding error, and dropping it keeps a long route's maps sparse


class Interval(NamedTuple):
    """From one sample to the next: `length` ticks from `begin`, with [inputs, time] at either end."""

    begin: float
    length: float
    start: np.ndarray
    end: np.ndarray


class Part(NamedTuple):
    """`segment` is the arguments of `Segments.at`. The `edges` are those of `substeps` even steps, and of any cuts."""

    segment: tuple
    edges: np.ndarray
    substeps: int


class Passage(NamedTuple):
    """One way along a route.

    Attributes:
        state: at the end.
        rate: the flow's fastest on the way.
        departures: for each part, its [noise latents, draws] and first states.
        stages: of the last part. Those of others are worked out again when needed, which bounds the memory.
    """

    state: np.ndarray
    rate: float
    departures: list[tuple[np.ndarray, np.ndarray]]
    stages: np.ndarray


class Route:
    """The end of an interval as a function of the first states and of what is given: [noise latents, draws]."""

    def __init__(self, segments: Segments, weights: np.ndarray, interval: Interval, parts: Sequence[Part]) -> None:
        self.segments, self.weights, self.interval, self.parts = segments, weights, interval, parts
        latents = self.latents = segments.latents
        self.first, self.states = latents.states.start, latents.size - latents.states.start
        self.duration, self._flow = interval.length * latents.tick, latents.model.dynamics.flow.slopes
        self.substeps, self.draws, self._spans = 0, 0, []
        for part in parts:
            self._last, begin = segments.at(*part.segment), self.first + self.draws
            self.substeps, self.draws = self.substeps + part.substeps, self.draws + self._last.draws
            self._spans.append(slice(begin, self.first + self.draws))
        # The noises' latents at the end, from what is given.
        self.after = self._last.after if len(parts) == 1 else self._composed()

    def _composed(self) -> np.ndarray:
        onward, blocks = np.eye(self.first), []
        for part, span in zip(self.parts[::-1], self._spans[::-1]):
            if not onward.any():
                blocks.append(sparse.csr_array((self.first, span.stop - self.first)))
                break
            both = onward @ self.segments.at(*part.segment).after
            both[np.abs(both) < _FORGOTTEN] = 0
            onward = both[:, : self.first]
            blocks.append(sparse.csr_array(both[:, self.first :]))
        return sparse.hstack([sparse.csr_array(onward), *blocks[::-1]], format="csr") if blocks else onward

    @cached_property
    def after_back(self) -> np.ndarray:
        return self.after.T

    def follow(self, given: np.ndarray, state: np.ndarray) -> Passage:
        if len(self.parts) == 1:
            attempt = self._cross(self.parts[0], self._last, given, state)
            return Passage(attempt.state, attempt.rate, [], attempt.stages)
        latent, rate, departures, stages = given[: self.first], 0.0, [], NO_STAGES
        for part, span in zip(self.parts, self._spans):
            segment, own = self.segments.at(*part.segment), np.concatenate([latent, given[span]])
            departures.append((own, state))
            attempt = self._cross(part, segment, own, state)
            latent, state, stages, rate = segment.after @ own, attempt.state, attempt.stages, max(rate, attempt.rate)
        return Passage(state, rate, departures, stages)

    def _cross(self, part: Part, segment: Segment, given: np.ndarray, state: np.ndarray) -> Attempt:
        noises, shaken, ends = segment.noises(given), self.segments.shaken, self.interval[2:]
        return Attempt(*follow(self._flow, None, state, noises, shaken, part.edges, *ends, self.weights, self.duration))

    def slopes(self, passage: Passage) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """How the last states (columns) lean on the first, on what is given, and on a steady unit of each noise."""
        first, states = self.first, self.states
        if not self.parts:
            return np.eye(states), np.zeros((first, states)), np.zeros((self.latents.noise_channels, states))
        on_state, on_given, held = self._part_slopes(self.parts[-1], self._last, passage.stages)
        if len(self.parts) == 1:
            return on_state, on_given, held
        blocks = [on_given[first:]]
        with np.errstate(all="ignore"):
            for part, departure in zip(self.parts[-2::-1], passage.departures[-2::-1]):
                segment = self.segments.at(*part.segment)
                own = self._part_slopes(part, segment, self._cross(part, segment, *departure).stages)
                on_given = own[1] @ on_state + segment.after_back @ on_given[:first]
                on_state, held = own[0] @ on_state, held + own[2] @ on_state
                blocks.append(on_given[first:])
        on_given = np.vstack([on_given[:first], *blocks[::-1]])
        if not np.abs(on_state).max(initial=0) + np.abs(on_given).max(initial=0) < 1e150:
            names = [channel for state in self.latents.model.having("state") for channel in state.channels]
            name = names[np.nan_to_num(np.abs(on_state), nan=np.inf).max(0).argmax()]
            raise NumericalError(
                f'at time {self.interval.end[-1]:g}, the spread of "{name}" diverged over the interval before. '
                "Check that its equation is stable, or start a new trial after the gap."
            )
        return on_state, on_given, held

    def _part_slopes(
        self, part: Part, segment: Segment, stages: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        channels = self.latents.noise_channels
        on_state, on_noise = sensitivities(stages, *self._flow[1:], channels, segment.nodes, part.edges, self.duration)
        held = np.add.reduce(on_noise.reshape(segment.nodes, channels, self.states))
        return on_state, segment.along_back.dot(on_noise), held

    def transition(self, on_state: np.ndarray, on_given: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """From `slopes`, the latents' transition matrix and a root of their noise."""
        first, after = self.first, self.after
        if len(self.parts) > 1:  # most draws leave no trace in the noises' latents
            lasting = np.union1d(np.arange(first), after.nonzero()[1])
            passing = narrow(np.delete(on_given, lasting, 0).T.copy())
            after = np.hstack([dense(after[:, lasting]), np.zeros((first, self.states))])
            on_given = np.vstack([on_given[lasting], passing.T])
        return latent_transition(on_state, np.ascontiguousarray(np.concatenate([dense(after), on_given.T])))


def too_many_steps(begin: float, end: float) -> NumericalError:
    return NumericalError(
        f"between times {begin:g} and {end:g}, the flow or its noise needs more than the limit of "
        f"{limits.INTEGRATION_STEPS:,} integration steps. Start a new trial after a long gap, write the fastest "
        "states as causes, or make the roughest noise white."
    )
