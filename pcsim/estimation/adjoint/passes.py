"""The adjoint pass, forwards and then backwards, which gives the slope of the likelihood in every matrix at once.

Each slope is a Hebbian sum, smoothed error times smoothed activity, less what the model expects of it.
Arrays of signals are (sample, trial, channel).
"""

import copy
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from pcsim._kernels import narrow
from pcsim.data.trial import Trial
from pcsim.discretisation.invariant import InvariantSystem
from pcsim.discretisation.latents import Clock
from pcsim.estimation.adjoint.discretisation import Split, through_stationary, through_step
from pcsim.gaussian.innovations import Start, first_sample
from pcsim.gaussian.settled import SETTLED, Run, SettledGains
from pcsim.model.noise import Chain

_PENDING_BYTES = 200_000_000  # of slopes by interval, since uneven times may give each sample its own


class Adjoints(NamedTuple):
    """The latents given all the data, and the likelihood's slopes in the predicted latents and outputs."""

    latents: np.ndarray
    on_latents: np.ndarray
    on_outputs: np.ndarray


class Gradient:
    """Slopes of the log likelihood in one system's matrices, summed over passes. Call `finish` after them.

    Attributes:
        flow, observe: in the matrix that takes [states, noises, inputs, time, 1].
        mixing: (noise channel, noise channel), in a matrix near the identity that multiplies the noises.
        smoothness: in each smooth variable's log smoothness.
    """

    def __init__(self, system: InvariantSystem) -> None:
        self.system, latents = system, system.latents
        self._drives = system.flow.drive.shape[1] + 1
        size, channels = latents.size, latents.observation.channels
        self.on_drift, self.on_power = np.zeros((size, size + self._drives)), np.zeros((size, size))
        self.on_slope, self.on_sensor = (np.zeros((channels, size + self._drives)), np.zeros((channels, channels)))
        self.on_start = np.zeros((size, size))
        self._steps: dict[float, tuple[np.ndarray, np.ndarray]] = {}

    def add_step(self, length: float, on_matrix: np.ndarray, on_noise: np.ndarray) -> None:
        """`on_matrix` is for the step from [latents, drive at the start, the drive's rise]."""
        size = self.system.latents.size
        if length not in self._steps:
            if 16 * size**2 * len(self._steps) > _PENDING_BYTES:
                self._flush()
            self._steps[length] = np.zeros((size, size + 2 * self._drives)), np.zeros((size, size))
        self._steps[length][0][:, : on_matrix.shape[1]] += on_matrix
        self._steps[length][1][:] += on_noise

    def _flush(self) -> None:
        system, latents, drives = self.system, self.system.latents, self._drives
        size, wider = latents.size, ((0, 2 * drives), (0, 2 * drives))
        drift, power = np.pad(system.drift, wider), np.pad(system.diffusion @ system.diffusion.T, wider)
        drift[latents.states, size : size + drives] = np.column_stack([system.flow.drive, system.flow.constant])
        while self._steps and size:
            length, (on_matrix, on_noise) = self._steps.popitem()
            on_matrix[latents.held] = on_noise[latents.held] = on_noise[:, latents.held] = 0
            duration = length * latents.tick
            drift[size : size + drives, size + drives :] = np.eye(drives) / duration
            on_matrix, on_noise = np.pad(on_matrix, (wider[0], (0, 0))), np.pad(on_noise, wider)
            on_drift, on_power = through_step(drift, power, latents.states.start, duration, on_matrix, on_noise)
            self.on_drift += on_drift[:size, : size + drives]
            self.on_power += on_power[:size, :size]

    def finish(self) -> None:
        system, latents = self.system, self.system.latents
        size, states, arguments = latents.size, latents.states, latents.arguments()
        if self.on_start.any():
            matrix, root = system.transition(0.0, 1.0).matrix, system.stationary
            on_noise = through_stationary(matrix, states.start, self.on_start)
            self.add_step(1.0, 2 * on_noise @ Split(matrix, states.start).times(root @ root.T), on_noise)
        self._flush()
        self.flow, self.observe = (
            np.hstack([slopes[:, :size] @ arguments.T, slopes[:, size:]])
            for slopes in (self.on_drift[states], self.on_slope)
        )
        noises, channels = latents.model.dynamics.parts["noises"], latents.observation.channels
        self.mixing = system.noise_matrix.T @ (
            self.flow[:, noises] + 2 * self.on_power[states] @ system.white @ latents.white.T
        )
        self.mixing += system.observe.latent[:, noises].T @ self.observe[:, noises]
        self.mixing[-channels:, -channels:] += 2 * self.on_sensor @ latents.observation.covariance
        self.smoothness = {
            variable.name: -np.vdot(self.on_drift[span, span], system.drift[span, span])
            - np.vdot(self.on_power[span, span] @ system.diffusion[span], system.diffusion[span])
            for variable, form, _, span in latents.sources
            if isinstance(form, Chain)
        }


class AdjointPass:
    """Trials that share their sample times and gaps. A diffuse state starts with s.d. `wide`."""

    def __init__(
        self, system: InvariantSystem, trials: Sequence[Trial], clock: Clock, start: Start, wide: float
    ) -> None:
        self.system, self.clock, self.start, latents = system, clock, start, system.latents
        self.observed = np.stack([trial.observed for trial in trials], 1)
        self.seen = ~np.isnan(self.observed[:, 0])
        drives = np.stack([latents.drives(trial) for trial in trials], 2)
        self.now, self.begin, end = np.concatenate([drives, np.ones((*drives.shape[:-1], 1))], -1)
        self.rise = end - self.begin
        starts = {t.inputs[0].tobytes() + t.time[0].tobytes(): t for t in trials}
        found = {key: first_sample(latents, trial, start, system) for key, trial in starts.items()}
        self.first = np.array([found[t.inputs[0].tobytes() + t.time[0].tobytes()][0] for t in trials])
        _, root, flat = next(iter(found.values()))
        self.widened = flat.shape[1] * np.log(wide)
        root = narrow(np.hstack([root, wide * flat])) if flat.shape[1] else root
        self.gains = SettledGains(system, clock.lengths, self.seen, root)
        self._step = lru_cache(4)(lambda length: Split(system.transition(0.0, length).matrix, latents.states.start))

    def repeated(self, times: int) -> "AdjointPass":
        """An adjoint pass with the same gains, and these trials' drives `times` over."""
        group = copy.copy(self)
        group.now, group.begin, group.rise = (np.tile(d, (1, times, 1)) for d in (self.now, self.begin, self.rise))
        group.first = np.tile(self.first, (times, 1))
        return group

    def forced(self, rows: slice | np.ndarray, length: float, share: float = 1.0) -> np.ndarray:
        """What the drive adds to the states over the first `share` of the intervals that end at `rows`."""
        flow, move = self.system.flow, self.system.transition(0.0, length * share)
        rise = share * self.rise[rows][..., :-1] @ flow.drive.T
        return flow.forced(self.begin[rows][..., :-1]) @ move.held.T + rise @ move.ramp.T

    def surprise(self, errors: np.ndarray) -> np.ndarray:
        """(trial,), in nats."""
        constant = sum(run.constant * (run.rows.stop - run.rows.start) for run in self.gains)
        return constant - self.widened + 0.5 * np.einsum("skc,skc->k", errors, errors)

    def forwards(self) -> tuple[np.ndarray, np.ndarray]:
        """The whitened errors and the updated latents, by the filter."""
        latents, slope = self.system.latents, self.gains.slope
        targets = np.nan_to_num(self.observed - self.system.observe.forced(self.now[..., :-1]))
        errors, means = np.empty(targets.shape), np.zeros((*targets.shape[:2], latents.size))
        last = self.first
        for run in self.gains:
            matrix, seeing = self.system.transition(0.0, run.length).matrix, run.whiten @ slope
            forced, ahead = (self.forced(run.rows, run.length), self._step(run.length).transposed_times(seeing.T))
            news = _times(targets[run.rows], run.whiten.T) - _times(forced, seeing[:, latents.states].T)
            here = means[run.rows]
            here[:] = _times(news, run.gain.T)
            here[..., latents.states] += forced
            here[0] += last @ matrix.T - (last @ ahead) @ run.gain.T
            if len(here) > 1:
                _recur(here, matrix.T - ahead @ run.gain.T)
            errors[run.rows] = news - _times(np.concatenate([last[None], here[:-1]]), ahead)
            last = here[-1]
        return errors, means

    def driven_by(self, errors: np.ndarray) -> np.ndarray:
        """The updated latents that these whitened errors would leave, had the model made the data."""
        means, last = np.zeros((*errors.shape[:2], self.system.latents.size)), self.first
        for run in self.gains:
            matrix, here = self.system.transition(0.0, run.length).matrix.T, means[run.rows]
            here[:] = _times(errors[run.rows], run.gain.T)
            here[..., self.system.latents.states] += self.forced(run.rows, run.length)
            here[0] += last @ matrix
            last = _recur(here, matrix)[-1]
        return means

    def backwards(self, errors: np.ndarray, means: np.ndarray) -> Adjoints:
        """Smooth the `forwards` pass, or a circuit's."""
        adjoints = Adjoints(np.empty(means.shape), np.empty(means.shape), np.empty(errors.shape))
        later = np.zeros(means.shape[1:])
        for run in reversed(self.gains):
            matrix, seeing = self.system.transition(0.0, run.length).matrix, run.whiten @ self.gains.slope
            ahead = self._step(run.length).transposed_times(seeing.T)
            onward = np.empty(means[run.rows].shape)  # the slope in each updated mean
            onward[-1], onward[:-1] = later, _times(errors[run.rows][1:], ahead.T)
            if len(onward) > 1:
                _recur(onward[::-1], matrix - run.gain @ ahead.T)
            left = errors[run.rows] - _times(onward, run.gain)
            adjoints.latents[run.rows] = means[run.rows] + _times(_times(onward, run.after), run.after.T)
            adjoints.on_latents[run.rows] = onward + _times(left, seeing)
            adjoints.on_outputs[run.rows] = _times(left, run.whiten)
            later = adjoints.on_latents[run.rows.start] @ matrix
        return adjoints

    def intervals(self) -> Iterable[tuple[float, np.ndarray]]:
        """Each distinct interval's length, and the rows at which one ends."""
        order = 1 + np.argsort(self.clock.lengths[1:], kind="stable")
        groups = np.split(order, 1 + np.flatnonzero(np.diff(self.clock.lengths[order])))
        return ((self.clock.lengths[rows[0]], rows) for rows in groups if len(rows))

    def add_hebbian(self, gradient: Gradient, adjoints: Adjoints, weights: np.ndarray) -> None:
        """Add the products of errors and activities, each trial with its weight."""

        def summed(errors: np.ndarray, activity: np.ndarray) -> np.ndarray:
            return np.tensordot(errors * weights[:, None], activity, ((0, 1), (0, 1)))

        values, on_latents, on_outputs = adjoints
        gradient.on_slope += summed(on_outputs, np.concatenate([values, self.now], -1))
        gradient.on_sensor += 0.5 * summed(on_outputs, on_outputs)
        for length, rows in self.intervals():
            errors = on_latents[rows]
            before = np.concatenate([values[rows - 1], self.begin[rows], self.rise[rows]], -1)
            gradient.add_step(length, summed(errors, before), 0.5 * summed(errors, errors))
        if self.start == "diffuse":
            return
        system, latents = self.system, self.system.latents
        self._add_start(gradient, 0.5 * summed(on_latents[:1], on_latents[:1]))
        states = latents.model.having("state")
        rests = np.repeat([v.start is None and v.start_sd is None for v in states], [v.size for v in states])
        resting = -np.linalg.solve(system.state_matrix, system.flow.forced(self.now[0, :, :-1]).T).T
        pull = -np.linalg.solve(system.state_matrix.T, (on_latents[0][:, latents.states] * rests).T).T
        gradient.on_drift[latents.states, latents.states.start :] += summed(
            pull[None], np.hstack([resting, self.now[0]])[None]
        )

    def _add_start(self, gradient: Gradient, on_covariance: np.ndarray) -> None:
        latents = self.system.latents
        stationary = latents.given_start()[2].sum(1) > 0
        stationary[: latents.states.start] = True
        gradient.on_start += on_covariance * np.outer(stationary, stationary)

    def subtract_expected(self, gradient: Gradient, weight: float) -> None:
        """Take away what the model expects of those products, which the gains alone decide."""
        size = self.system.latents.size
        later = variance = np.zeros((size, size))  # of the slopes in the updated and the predicted means
        for run in reversed(self.gains):
            step, count = self._step(run.length), run.rows.stop - run.rows.start
            onward, total, variance, later = _variances(run, run.whiten @ self.gains.slope, step, later)
            leak = run.gain.T @ onward
            on_slope = count * run.gain.T - (leak @ run.after) @ run.after.T
            gradient.on_slope[:, :size] -= weight * run.whiten.T @ on_slope
            inner = count * np.eye(len(leak)) + leak @ run.gain
            gradient.on_sensor -= 0.5 * weight * run.whiten.T @ inner @ run.whiten
            if run.length:
                on_matrix = total @ step.times(run.before @ run.before.T)
                gradient.add_step(run.length, -weight * on_matrix, -0.5 * weight * total)
        if self.start == "stationary":
            self._add_start(gradient, -0.5 * weight * variance)


def _variances(run: Run, seeing: np.ndarray, step: Split, later: np.ndarray) -> tuple[np.ndarray, ...]:
    """The backward recursion over one run, until it settles.

    Returns the summed variances of the slopes in the updated and in the predicted means, the latter's at
    the run's first sample, and the former's at the sample before.
    """
    onward, total = np.zeros((2, *later.shape))
    left = run.rows.stop - run.rows.start
    while left:
        leak = run.gain.T @ later
        half = 0.5 * later + seeing.T @ (0.5 * (seeing + (leak @ run.gain) @ seeing) - leak)
        variance = half + half.T  # exactly symmetric, or an unstable model would magnify the rounding
        earlier = step.transposed_times(step.transposed_times(variance).T)
        settled = np.abs(earlier.diagonal() - later.diagonal()) <= SETTLED * later.diagonal()
        repeats = left if settled.all() else 1
        onward += repeats * later
        total += repeats * variance
        later, left = earlier, left - repeats
    return onward, total, variance, later


def _times(signals: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """`signals @ matrix` as one product."""
    samples, trials, channels = signals.shape
    return (signals.reshape(samples * trials, channels) @ matrix).reshape(samples, trials, matrix.shape[1])


def _recur(signals: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """Add each sample times `matrix` to the next, in place."""
    for before, after in zip(signals, signals[1:]):
        after += np.dot(before, matrix)
    return signals
