"""The exact steps between samples of a linear model whose matrices do not change."""

import math
from collections.abc import Callable
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from pcsim._kernels import narrow
from pcsim.data.trial import Trial
from pcsim.discretisation.exponential import discretise, exponential, stationary_root
from pcsim.discretisation.latents import Clock, Latents, NoiseSource, per_channel
from pcsim.discretisation.steps import Steps
from pcsim.model.noise import Bumps
from pcsim.model.tape import Function
from pcsim.support.rows import distinct_rows

_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(14)  # over at most two bump widths, or four time constants


class Affine(NamedTuple):
    """A function as `latent @ [states, noises] + drive @ [inputs, time] + constant`."""

    latent: np.ndarray
    drive: np.ndarray
    constant: np.ndarray

    def forced(self, drive: np.ndarray) -> np.ndarray:
        if not (self.drive.any() or self.constant.any()):
            return np.zeros((*drive.shape[:-1], len(self.constant)))
        return drive @ self.drive.T + self.constant


class Transition(NamedTuple):
    """One interval: `latent <- matrix @ latent + noise @ standard normals`.

    The states also gain `held @ force` from a steady force on their rates, and `ramp @ force` from one
    that rises from nothing.
    """

    matrix: np.ndarray
    noise: np.ndarray
    held: np.ndarray
    ramp: np.ndarray


class InvariantSystem:
    """A model's linear form about zero: all of it if `dynamics.invariant`."""

    def __init__(self, latents: Latents, drive: np.ndarray | None = None) -> None:
        self.latents = latents
        model = latents.model
        dynamics, parts = model.dynamics, model.dynamics.parts
        point = np.concatenate([np.zeros(parts["time"].stop), model.weights])
        if drive is not None:
            point[parts["inputs"].start : parts["time"].stop] = drive

        def affine(function: Function) -> Affine:
            value, slope = function.linearise(point)
            known = slice(parts["inputs"].start, parts["time"].stop)
            return Affine(slope[:, : known.start], slope[:, known], value - slope[:, known] @ point[known])

        self.flow, self.observe, self.readout = map(affine, (dynamics.flow, dynamics.observe, dynamics.readout))
        self.state_matrix, self.noise_matrix = np.hsplit(self.flow.latent, [parts["states"].stop])
        self.drift, diffusion = latents.noise_flow()
        self.drift[latents.states] = self.flow.latent @ latents.arguments()
        self.white = np.zeros((latents.size, latents.white.shape[1]))
        self.white[latents.states] = self.noise_matrix @ latents.white
        self.diffusion = np.hstack([diffusion, self.white])
        self._transition = lru_cache(max(2, 2_000_000 // (1 + latents.size**2)))(self._make_transition)

    @cached_property
    def rates(self) -> np.ndarray:
        return np.linalg.eigvals(self.state_matrix)

    @property
    def stable(self) -> bool:
        return bool(self.rates.real.max() < -1e-9 * np.abs(self.rates).max())

    def transition(self, begin: float, length: float) -> Transition:
        """The interval of `length` ticks from `begin`; with length 0, nothing happens."""
        alike = (float(bumps.phase(np.array(begin))) * bumps.spacing for _, bumps in self.latents.bumps)
        return self._transition(tuple(alike), length)

    def _make_transition(self, begins: tuple[float, ...], length: float) -> Transition:
        size, states = self.latents.size, len(self.state_matrix)
        if not length:
            return Transition(np.eye(size), np.zeros((size, 0)), *np.zeros((2, states, states)))
        step = self._chain_step(length)
        columns = [
            self._bump_step(*pair, begin, length, step.matrix) for pair, begin in zip(self.latents.bumps, begins)
        ]
        return step._replace(noise=np.ascontiguousarray(np.hstack([step.noise, *columns])))

    def _chain_step(self, length: float) -> Transition:
        """The step of everything but the bumps."""
        latents = self.latents
        size, states = latents.size, len(self.state_matrix)
        rest = slice(latents.bumps[-1][0].span.stop if latents.bumps else 0, size)
        count = size - rest.start
        moved, spread, held, ramp = discretise(
            np.ascontiguousarray(self.drift[rest, rest]),
            self.diffusion[rest],
            np.eye(count, states, states - count),
            length * latents.tick,
        )
        matrix, noise = np.zeros((size, size)), np.zeros((size, count + len(latents.held)))
        matrix[rest, rest], noise[rest, :count] = moved, spread
        matrix[latents.held] = 0
        noise[latents.held, count + np.arange(len(latents.held))] = 1
        return Transition(matrix, noise.compress(noise.any(0), 1), held[count - states :], ramp[count - states :])

    def _bump_step(
        self, source: NoiseSource, bumps: Bumps, begin: float, length: float, matrix: np.ndarray
    ) -> np.ndarray:
        """Write one source's part of a step into `matrix`, and return its columns of noise."""
        latents, states = self.latents, len(self.state_matrix)
        into = self.noise_matrix[:, latents.model.dynamics.noises[source.variable.name]] @ source.mixing
        fresh = bumps.newest(begin + length) - bumps.newest(begin)
        response = self._bump_response(bumps, into, begin, length, fresh + bumps.size)
        each, stay = np.eye(source.channels), min(fresh, bumps.size)

        def pushed(first: int, last: int) -> np.ndarray:
            return response[:, :, first:last].reshape(states, source.channels * (last - first)).copy()

        matrix[source.span, source.span] = per_channel(each, np.eye(bumps.size, k=-fresh))
        matrix[latents.states, source.span] = pushed(fresh, fresh + bumps.size)
        passing = narrow(pushed(stay, fresh)) if fresh > stay else np.zeros((states, 0))  # came and went
        noise = np.zeros((latents.size, source.channels * stay + passing.shape[1]))
        noise[source.span, : source.channels * stay] = per_channel(each, np.eye(bumps.size, stay))
        noise[latents.states] = np.hstack([pushed(0, stay), passing])
        return noise

    def _bump_response(self, bumps: Bumps, into: np.ndarray, begin: float, length: float, count: int) -> np.ndarray:
        """(state, channel, bump): each bump integrated into the states, by Gauss-Legendre quadrature."""
        response = np.zeros((*into.shape, count))
        if not into.any():
            return response
        tick, end = self.latents.tick, begin + length
        pieces = math.ceil(length * max(0.5 / bumps.width, np.abs(self.rates).max() * tick / 4))
        piece = length / pieces
        ago = piece * (_NODES + 1) / 2
        flows = exponential(self.state_matrix * tick * np.append(ago, piece)[:, None, None])
        weighted = np.moveaxis(flows[:-1] @ into, 0, -1) * (_WEIGHTS * piece * tick / 2)
        newest, since = bumps.newest(end), np.eye(len(into))
        for k in range(pieces):
            late = end - k * piece
            first = newest - bumps.newest(late)
            near = min(count - first, bumps.size + math.ceil(piece / bumps.spacing))
            heights = bumps.heights(late - ago, newest - first, near)
            response[:, :, first : first + near] += np.tensordot(since, weighted @ heights, 1)
            since = since @ flows[-1]
            if np.abs(since).max() < 1e-40:
                break
        return response

    def start(self, drive: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The mean, root and flat directions at the first sample, where [inputs, time] is `drive`.

        In a stable model, states with no `start_sd` are stationary, as if the drive had always been so.
        """
        latents = self.latents
        mean, root, flat = latents.given_start()
        if not flat.shape[1] or not self.stable:
            return mean, root, flat
        resting = -np.linalg.solve(self.state_matrix, self.flow.forced(drive))
        for state in latents.model.having("state"):
            if state.start is None and state.start_sd is None:
                span = latents.model.dynamics.states[state.name]
                mean[latents.states][span] = resting[span]
        given = np.zeros(latents.size, bool)
        given[latents.states] = ~flat[latents.states].any(1)
        wide = np.hstack([self.stationary * ~given[:, None], root[:, given]])
        return mean, narrow(wide), flat[:, :0].copy()

    @cached_property
    def stationary(self) -> np.ndarray:
        """A root of a stable model's long-run covariance.

        Noises are independent, so each grid of bumps is solved alone, at a step that it repeats.
        """
        latents = self.latents
        if not latents.bumps:
            return stationary_root(*self.transition(0.0, 1.0)[:2])
        first = latents.bumps[-1][0].span.stop
        parts = [(slice(first, latents.states.start), self._chain_step(1.0)[:2])]
        for source, bumps in latents.bumps:
            matrix = self.transition(0.0, bumps.spacing).matrix.copy()
            parts.append((source.span, (matrix, self._bump_step(source, bumps, 0.0, bumps.spacing, matrix))))
        roots = []
        for span, (matrix, noise) in parts:
            rows = np.r_[span, latents.states]
            roots.append(np.zeros((latents.size, len(rows))))
            roots[-1][rows] = stationary_root(matrix[np.ix_(rows, rows)], noise[rows])
        return np.hstack(roots)

    def steps(self, trial: Trial, clock: Clock) -> Callable[[slice], Steps]:
        """A function that gives the steps of any stretch of the trial."""
        latents = self.latents
        now, start, end = latents.drives(trial)

        def of(block: slice) -> Steps:
            lengths, ticks = clock.lengths[block], clock.ticks[block]
            keys = np.column_stack([lengths, *(bumps.phase(ticks) for _, bumps in latents.bumps)])
            first, kind = distinct_rows(keys)
            moves = [self.transition(ticks[k] - lengths[k], lengths[k]) for k in first]
            views = np.array([latents.arguments(ticks[k]) for k in first])
            noise = np.zeros((len(moves), latents.size, max(move.noise.shape[1] for move in moves)))
            for k, move in enumerate(moves):
                noise[k, :, : move.noise.shape[1]] = move.noise
            offset = np.zeros((len(kind), latents.size))
            if self.flow.drive.any() or self.flow.constant.any():
                force, rise = self.flow.forced(start[block]), (end[block] - start[block]) @ self.flow.drive.T
                members = np.split(np.argsort(kind, kind="stable"), np.cumsum(np.bincount(kind))[:-1])
                for move, rows in zip(moves, members):
                    offset[rows, latents.states] = force[rows] @ move.held.T + rise[rows] @ move.ramp.T
            return Steps(
                kind=kind,
                transition=np.array([move.matrix for move in moves]),
                noise=noise,
                slope=self.observe.latent @ views,
                report=self.readout.latent @ views,
                sensor=latents.observation.root,
                offset=offset,
                target=trial.observed[block] - self.observe.forced(now[block]),
                baseline=self.readout.forced(now[block]),
            )

        return of
