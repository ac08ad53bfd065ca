"""Choosing the steps across an interval by error control.

An interval is first tried whole, with ever more steps. If that is not enough it is crossed in parts, each as long as
its own error allows, so that neither chaos nor one hard moment sets the steps of the rest.
"""

import math
from collections.abc import Iterator
from functools import cached_property

import numpy as np

from pcsim.discretisation.grids import even_edges, halved, step_edges
from pcsim.discretisation.integration import Attempt, follow
from pcsim.discretisation.latents import Latents
from pcsim.discretisation.routes import NO_STAGES, Interval, Part, Passage, Route, too_many_steps
from pcsim.discretisation.segments import PART_STEPS, Segment, Segments
from pcsim.errors import NumericalError
from pcsim.model.switches import Switches
from pcsim.model.tape import Function, SlopeTape
from pcsim.support import limits
from pcsim.support.compiling import compiled

_WHOLE_STEPS = 2048  # the most for an interval in one part, whose stages are all held in memory
_NEARLY = 30  # tolerances within which the most steps of a whole interval will do, as at a kink
_STABLE = 1.0  # a step times a rate of decay, at which the steps of twice that length are still stable
_CUT_STEPS = 64  # the fewest where rough noise meets a switch, so that it is drawn finely about it
# Of the usual interval, or of this one if it is shorter. Where a flow jumps with its states, halving a step only halves
# its error, so that stops at the first. At a singular point, as where a tank runs dry, it stops at the second.
_JUMPY_STEP, _SINGULAR_STEP = 2.0**-8, 2.0**-24
_JUMPY_NOISE_STEPS = 4  # to the usual interval, since the Jacobian says nothing of how fast a jump acts
_SHORTEST = 2.0**-36  # of an interval, the part whose steps can still be told apart
_ROOMY = 0.45  # the strain below which steps twice as long should do: a half, less a margin
_DRAWN_STEPS, _MOST_DRAWN_STEPS = 32, 2**15  # the fewest under a draw of a part's noise; past the most it has diverged
_DRAWN_TOLERANCE = 1e-4  # far below the spread of the draws


class Stepper:
    """Integrates the flow by Runge-Kutta steps, whose error stays below `tolerance` of the way travelled."""

    def __init__(self, latents: Latents, tolerance: float) -> None:
        self.latents, self.tolerance = latents, tolerance
        self.dynamics, self.weights = latents.model.dynamics, latents.model.weights
        self._step = (2000 * tolerance) ** 0.25  # in fastest time scales; the error goes as its fourth power
        # In the same units. Noise is drawn more coarsely than the flow is stepped, since each draw is a column.
        self._noise_step = max(4 * self._step, min(8 * self._step, 1.0))
        self._usual = min(1.0, (latents.model.dt or math.inf) / latents.tick)  # interval, in ticks
        self.segments = Segments(latents, 2 * self._step)
        self._first, self._slopes = latents.states.start, self.dynamics.flow.slopes

    @cached_property
    def switches(self) -> Switches:
        return Switches(self.dynamics, self.weights)

    def route(self, latent: np.ndarray, interval: Interval, at_least: int = 0) -> tuple[Route, Passage, np.ndarray]:
        """Steps, `at_least` so many, that follow the flow from `latent` with no fresh noise; and the latents then."""
        parts, departures, rate, stages = [], [], 0.0, NO_STAGES
        for part, given, attempt, after in self._march(latent, interval, at_least):
            parts.append(part)
            departures.append((given, latent[self._first :]))
            latent, stages, rate = after, attempt.stages, max(rate, attempt.rate)
        passage = Passage(latent[self._first :], rate, departures, stages)
        return Route(self.segments, self.weights, interval, parts), passage, latent

    def draw(self, latent: np.ndarray, interval: Interval, random: np.random.Generator) -> np.ndarray:
        """The latents after the interval, under fresh noise."""
        for *_, after in self._march(latent, interval, 0, random):
            latent = after
        return latent

    def _march(
        self, latent: np.ndarray, interval: Interval, at_least: int, random: np.random.Generator | None = None
    ) -> Iterator[tuple[Part, np.ndarray, Attempt, np.ndarray]]:
        """Each part, its [noise latents, draws], its steps, and the latents after it."""
        length, segments = interval.length, self.segments
        if not length:
            return
        cuts, state = self.switches.cuts(interval.start, interval.end), latent[self._first :]
        longest = min(segments.longest, length * _WHOLE_STEPS / (at_least or 1))
        done, taken, span = 0.0, 0, length if length <= longest else _power_of_two(longest)
        substeps = _CUT_STEPS if len(cuts) and segments.rough else 2
        while True:
            arrives = done + span >= length * (1 - _SHORTEST)
            ticks, whole = length - done if arrives else span, arrives and not done
            place = done / length, 1.0 if arrives else (done + span) / length
            inside = cuts if whole else cuts[slice(*np.searchsorted(cuts, place))]
            if len(inside) > _WHOLE_STEPS and ticks > 2 * _SHORTEST * length:
                span, substeps = _power_of_two(ticks / 1.5), PART_STEPS
                continue
            where = segments.phases(interval.begin + done), ticks, arrives, place, inside
            substeps = max(substeps, segments.fewest_steps(ticks))
            while substeps < at_least * ticks / length:
                substeps *= 2
            while True:
                part, segment, given = self._part(*where, substeps, latent)
                attempt = self._attempt(self._slopes, state, segment.noises(given), part.edges, interval)
                strain = self._strain(attempt, part, interval, whole, drawn=random is not None and segment.draws > 0)
                if random is not None and strain <= 1:
                    if substeps < _DRAWN_STEPS:
                        part, segment, given = self._part(*where, substeps := _DRAWN_STEPS, latent)
                    strain = max(strain, self._noise_strain(part, segment, given, state, interval, whole, attempt))
                if strain <= 1 or substeps >= (_WHOLE_STEPS if whole else min(PART_STEPS, 4 * segments.most_steps)):
                    break
                substeps *= 2
            if strain > 1:
                span, substeps = _power_of_two(ticks / 1.5), min(substeps, PART_STEPS)
                if span <= _SHORTEST * length:
                    raise self.failure(self.dynamics.flow, attempt.point)
                continue
            if random is not None:
                random.standard_normal(out=given[self._first :])
                attempt = self._drawn(state, segment, given, part.edges, interval)
            state = attempt.state
            latent = np.concatenate([segment.after.dot(given), state]) if self._first else state
            yield part, given, attempt, latent
            if arrives:
                return
            done, taken = done + span, taken + len(part.edges)
            self._check_limit(taken, done / length, interval)
            if strain < _ROOMY and 2 * span <= longest:
                span *= 2
            elif strain < _ROOMY:
                substeps //= 2

    def _part(
        self, phases: tuple[float, ...], ticks: float, arrives: bool, place: tuple[float, float], cuts: np.ndarray,
        substeps: int, latent: np.ndarray,
    ) -> tuple[Part, Segment, np.ndarray]:  # fmt: skip
        """With its segment, and its [noise latents, draws] with the draws at 0."""
        key = phases, ticks, self.segments.steps(ticks, substeps), arrives
        edges = even_edges(substeps) if place == (0, 1) and not len(cuts) else _paired_edges(*place, substeps, cuts)
        segment = self.segments.at(*key)
        given = np.zeros(self._first + segment.draws)
        if self._first:
            given[: self._first] = latent[: self._first]
        return Part(key, edges, substeps), segment, given

    def _attempt(
        self, flow: SlopeTape, state: np.ndarray, noises: np.ndarray, edges: np.ndarray, interval: Interval,
        checked: bool = True,
    ) -> Attempt:  # fmt: skip
        _, length, start, end = interval
        rates, shaken = self.dynamics.flow.tape if checked else None, self.segments.shaken
        duration = length * self.latents.tick
        return Attempt._make(follow(flow, rates, state, noises, shaken, edges, start, end, self.weights, duration))

    def _strain(self, attempt: Attempt, part: Part, interval: Interval, whole: bool, drawn: bool = False) -> float:
        """How many times too long the steps are. Noise that is to be `drawn` swamps a small error at a cut."""
        (_, ticks, noise_steps, _), edges, substeps = part
        if attempt.error == math.inf:
            return math.inf
        step = ticks / substeps / min(interval.length, self._usual)
        speed = attempt.stride / self._step
        if substeps >= PART_STEPS:  # any other mode that such steps cannot follow closely has died away by the end
            speed = max(attempt.lively_stride / self._step, min(speed, attempt.stride / _STABLE))
        if self.segments.rough:
            speed = max(speed, attempt.lively_rate * ticks * self.latents.tick / noise_steps / self._noise_step)
        nearly = substeps >= _WHOLE_STEPS or (drawn and len(edges) > substeps + 1)
        error = (attempt.error / self.tolerance / (_NEARLY if nearly else 1)) ** 0.25
        if step <= _SINGULAR_STEP:
            return max(attempt.total / substeps / _STABLE, min(max(speed, error), 1.0))
        if step <= _JUMPY_STEP and self.dynamics.jumps_with_states and (substeps >= _WHOLE_STEPS or not whole):
            error = min(error, 0.0 if 2 * step <= _JUMPY_STEP else 1.0)
        return max(speed, error)

    @cached_property
    def _bare(self) -> SlopeTape:
        """The flow with no Jacobian, which is quicker to run."""
        return SlopeTape(self.dynamics.flow.tape, self._slopes.rows[:0], self._slopes.columns[:0])

    @cached_property
    def _pilot(self) -> np.random.Generator:
        return np.random.default_rng(0)

    def _noise_strain(
        self, part: Part, segment: Segment, given: np.ndarray, state: np.ndarray, interval: Interval, whole: bool,
        quiet: Attempt,
    ) -> float:  # fmt: skip
        """The same for the steps on which fresh noise is to be drawn. `quiet` is their attempt without it."""
        ticks, edges, cut = part.segment[1], part.edges, len(part.edges) > part.substeps + 1
        if whole and cut and segment.draws and part.substeps < PART_STEPS:
            # A switch may gate the noise, so that is drawn as finely as even steps would have to be.
            even = self._attempt(self._slopes, state, segment.noises(given), even_edges(part.substeps), interval)
            if (strain := self._strain(even, part, interval, whole)) > 1:
                return strain
        if not self.segments.rough or self.dynamics.linear_flow:
            return 0.0
        # Noise may carry the states to a faster part of the flow. To judge that by the real draws would bias them.
        given, duration = given.copy(), interval.length * self.latents.tick
        self._pilot.standard_normal(out=given[self._first :])
        if whole and not cut and quiet.rate * duration < _STABLE * segment.steps:
            edges = even_edges(segment.steps)
        total = self._attempt(self._slopes, state, segment.noises(given), edges, interval, False).lively_total
        jumpy = _JUMPY_NOISE_STEPS * ticks / self._usual * self.dynamics.jumps_with_states
        return max(total / self._noise_step, jumpy) / segment.steps

    def _drawn(
        self, state: np.ndarray, segment: Segment, given: np.ndarray, edges: np.ndarray, interval: Interval
    ) -> Attempt:
        """With steps halved until they follow the flow under this draw of the noise."""
        noises, flow = segment.noises(given), self._bare
        if self.segments.rough and len(edges) <= 2 * segment.steps:  # the rough steps must see every node too
            edges = halved(edges)
        while (attempt := self._attempt(flow, state, noises, edges, interval)).error > _DRAWN_TOLERANCE:
            step = (edges[-1] - edges[0]) * max(interval.length / self._usual, 1) / len(edges)
            stable = attempt.stride <= _STABLE and attempt.error < math.inf
            if self.dynamics.jumps_with_states and step <= _JUMPY_STEP and stable:
                break
            if len(edges) > _MOST_DRAWN_STEPS:
                raise self.failure(self.dynamics.flow, attempt.point)
            edges, flow = halved(edges), self._slopes
        return attempt

    def _check_limit(self, taken: int, share: float, interval: Interval) -> None:
        """Refuse early once many steps have gone at a pace that is ten times too slow."""
        most = limits.INTEGRATION_STEPS
        if taken > most or (taken > most / 16 and taken > 10 * most * share):
            raise too_many_steps(interval.start[-1], interval.end[-1])

    def failure(self, function: Function, point: np.ndarray) -> NumericalError:
        """The error for a function that is not finite at `point`."""
        parts = self.dynamics.parts
        when, states = point[parts["time"].start], np.abs(point[parts["states"]])
        fault = function.fault(point) if np.max(states, initial=0) < 1e50 else None
        if fault:
            return NumericalError(f"at time {when:g}, {fault}. Guard it, as with softplus or max, or check the start.")
        names = [channel for state in self.latents.model.having("state") for channel in state.channels]
        name = names[np.argmax(np.nan_to_num(states, nan=np.inf))] if names else "an output"
        return NumericalError(
            f'at time {when:g}, the equation of "{name}" diverged, or is too fast to follow. Check it and its start.'
        )


def _power_of_two(value: float) -> float:
    """The largest that is not above it. Parts of such lengths share their segments."""
    return 2.0 ** math.floor(math.log2(value))


@compiled()
def _paired_edges(first: float, last: float, substeps: int, cuts: np.ndarray) -> np.ndarray:
    """Every other one ends a rough step. Stretches between cuts share half as many steps again."""
    return halved(step_edges(first, last, substeps // 2, cuts, max(1, substeps // 4 // (1 + len(cuts)))))
