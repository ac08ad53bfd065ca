"""Carrying particles from one sample to the next, with their noise resolved as finely as the flow needs."""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from pcsim.discretisation.grids import simpson
from pcsim.discretisation.routes import too_many_steps
from pcsim.discretisation.segments import chain_maps
from pcsim.model.noise import Chain
from pcsim.model.switches import Switches
from pcsim.model.tape import Tape
from pcsim.reference.particles.flow import Grid, follow
from pcsim.reference.particles.space import Space
from pcsim.support import limits

_MOST_PIECES = 32  # in one segment, which bounds the size of its maps; a longer interval has several
# Leaving out every other node may move the states by this share of what the noise does in all. Simpson's rule
# then has a linear flow's variance to half a percent.
_COARSE = 0.1
# A step's estimated error, in s.d. of the cloud. The true error is far less, but where the flow jumps.
_STEP_ERROR, _JUMP_ERROR = 2e-3, 0.05
_NEGLIGIBLE = 1e-5  # the s.d. of a chain's draw that is left out, since every draw costs each particle a normal


class ParticleSegment(NamedTuple):
    """A grid, and how standard normal draws become its noise.

    Attributes:
        chains: for each chain, the map from [its latents, its draws] to [its values at the nodes, its last latents].
        kicks: (node,), the s.d. of a unit white noise's kicks, by Simpson's rule.
    """

    grid: Grid
    chains: list[np.ndarray]
    kicks: np.ndarray
    draws: int
    tolerance: np.ndarray


class ParticleTransition:
    """`operations` counts the arithmetic done so far, roughly. `fault` is as in `follow`."""

    def __init__(self, space: Space, effort: float) -> None:
        self.space, self.operations = space, 0.0
        self.fault = np.zeros(space.dynamics.parts["time"].stop)
        self._switches = Switches(space.dynamics, space.model.weights)
        self._chains = [source for source in space.drawn if isinstance(source.form, Chain)]
        self._driving = [s for s in space.drawn + space.sensed if space.uses(space.dynamics.flow, s)]
        self._places = np.concatenate([np.zeros(0, int), *map(space.places, self._driving)])
        self._kicked = np.flatnonzero(space.latents.white.any(1))
        self._white = space.latents.white[self._kicked]
        self._longest_piece = 2 * min((s.variable.smoothness or math.inf for s in self._driving), default=math.inf)
        self._piece = math.inf  # the duration that sufficed last time
        self._step_error = (_JUMP_ERROR if space.dynamics.jumps else _STEP_ERROR) / math.sqrt(effort)
        self._coarse = _COARSE / effort**0.25
        self._step_operations = 6 * tape_operations(space.flow) + 12 * (space.states + len(self._places))
        self._maps = lru_cache(32)(self._make_maps)

    def plan(
        self, probes: np.ndarray, spread: np.ndarray, start: np.ndarray, end: np.ndarray, duration: float,
        random: np.random.Generator,
    ) -> list[ParticleSegment]:  # fmt: skip
        """Segments that suit a few `probes` from a cloud whose states have this `spread`."""
        cuts, segments, at, total = self._switches.cuts(start, end), [], 0.0, 0
        if not len(self._places) + len(self._kicked):
            nodes = np.array([0.0, 0.5, 1.0])
            return [self._segment(nodes, cuts, start, end, duration, spread)]
        while at < 1:
            self._piece = min(2 * self._piece, self._longest_piece, duration)
            while True:
                pieces = math.ceil((1 - at) * duration / self._piece - 1e-6)
                stop = 1.0 if pieces <= _MOST_PIECES else at + (1 - at) / math.ceil(pieces / _MOST_PIECES)
                nodes = np.linspace(at, stop, 2 * min(max(pieces, 1), _MOST_PIECES) + 1)
                segment = self._segment(nodes, cuts, start, end, duration, spread)
                moved, fine = self._tried(segment, probes, random)
                if 2 * (total + pieces) > limits.INTEGRATION_STEPS:
                    raise too_many_steps(start[-1], end[-1])
                if fine:
                    break
                self._piece /= 2
            segments.append(segment)
            probes, at, total = moved, stop, total + len(nodes) // 2
        return segments

    def _segment(
        self, nodes: np.ndarray, cuts: np.ndarray, start: np.ndarray, end: np.ndarray, duration: float,
        spread: np.ndarray,
    ) -> ParticleSegment:  # fmt: skip
        lasts = (nodes[-1] - nodes[0]) * duration
        chains, kicks, reach = self._maps(float(f"{lasts:.12g}"), len(nodes))
        stops = nodes if len(self._kicked) else nodes[::2].copy()
        if len(cuts):
            stops = np.union1d(stops, cuts[(nodes[0] < cuts) & (cuts < nodes[-1])])
        draws = len(nodes) * self._white.shape[1]
        draws += sum(s.channels * (each.shape[1] - s.form.size) for s, each in zip(self._chains, chains))
        grid = Grid(stops, nodes, start, end, duration, self._places)
        return ParticleSegment(grid, chains, kicks, draws, self._step_error * np.hypot(spread, reach))

    def _make_maps(self, duration: float, nodes: int) -> tuple[list[np.ndarray], np.ndarray, np.ndarray]:
        """A segment's `chains` and `kicks`, and how far one piece's own noise moves each state."""
        chains = []
        for source in self._chains:
            assert isinstance(source.form, Chain)
            count = nodes if any(source is each for each in self._driving) else 2
            old, new = np.hsplit(np.vstack(chain_maps(source.form, duration, count)), [source.form.size])
            axes, sizes, _ = np.linalg.svd(new, full_matrices=False)
            chains.append(np.hstack([old, (axes * sizes)[:, sizes > _NEGLIGIBLE * min(sizes[0], 1)]]))
        piece = duration / (nodes // 2)
        reach = math.sqrt(piece) * np.linalg.norm(self.space.latents.white[: self.space.states], axis=1)
        return chains, np.sqrt(simpson(nodes) * piece / 6), reach

    def _noises(self, segment: ParticleSegment, points: np.ndarray, draws: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The noises and kicks at the nodes, as `follow` takes them. The chains in `points` move to the end."""
        nodes, count, used, paths = len(segment.kicks), points.shape[1], 0, {}
        for source, both in zip(self._chains, segment.chains):
            size, own = source.form.size, source.channels * (both.shape[1] - source.form.size)
            before = points[source.span].reshape(source.channels, size, count)
            values = both @ np.concatenate([before, draws[used : used + own].reshape(len(before), -1, count)], 1)
            points[source.span] = values[:, -size:].reshape(-1, count)
            paths[source.span.start], used = values[:, :-size].swapaxes(0, 1), used + own
        noises, row = np.empty((nodes, len(self._places), count)), 0
        for source in self._driving:
            values = paths.get(source.span.start, points[source.span])
            noises[:, row : (row := row + len(source.mixing))] = source.mixing @ values
        white = draws[used:].reshape(nodes, -1, count)
        return noises, (segment.kicks[:, None, None] * self._white) @ white

    def _follow(self, segment: ParticleSegment, states: np.ndarray, noises: np.ndarray, kicks: np.ndarray) -> None:
        if len(states):
            first_drive, tape = self.space.dynamics.parts["noises"].stop, self.space.flow
            steps = follow(
                tape, segment.grid, first_drive, states, noises, kicks, self._kicked, segment.tolerance,
                self.fault,
            )  # fmt: skip
            self.operations += steps * states.shape[1] * self._step_operations

    def move(self, segment: ParticleSegment, points: np.ndarray, draws: np.ndarray) -> None:
        """Carry `points` along a segment, in place."""
        states = points[: self.space.states]
        self._follow(segment, states, *self._noises(segment, points, draws))
        for row in np.flatnonzero(self.space.known):  # their steps differ, and so does their rounding
            states[row] = np.fmax.reduce(states[row])

    def _tried(
        self, segment: ParticleSegment, probes: np.ndarray, random: np.random.Generator
    ) -> tuple[np.ndarray, bool]:
        """Where the probes end, and whether half as many nodes would have come near enough to that."""
        probes, size, count = probes.copy(), self.space.states, probes.shape[1]
        noises, kicks = self._noises(segment, probes, random.standard_normal((segment.draws, count)))
        # Side by side: as drawn, with no middle nodes, and with no noise.
        noises, kicks = (np.concatenate([each, each, 0 * each], 2) for each in (noises, kicks))
        states, coarse = np.tile(probes[:size], 3), slice(count, 2 * count)
        noises[1::2, :, coarse] = (noises[:-1:2, :, coarse] + noises[2::2, :, coarse]) / 2
        kicks[:-1:2, :, coarse] += kicks[1::2, :, coarse] / 2
        kicks[2::2, :, coarse] += kicks[1::2, :, coarse] / 2
        kicks[1::2, :, coarse] = 0
        self._follow(segment, states, noises, kicks)
        probes[:size] = states[:, :count]
        gaps = np.abs(states[:, count:].reshape(size, 2, count) - states[:, None, :count])
        error, effect = np.where(np.isfinite(gaps), gaps, 0).mean(2).T
        return probes, not (error > self._coarse * effect + segment.tolerance + 1e-8 * np.abs(probes[:size, 0])).any()


def tape_operations(tape: Tape) -> float:
    """Roughly the work of running a tape once, in multiplications."""
    return 0.3 * len(tape.weights) + float(np.where(tape.codes < 2, 1, 12).sum())
