"""A sample's likelihood for each particle. Smooth sensor noise is a Kalman filter whose gain all particles share."""

from functools import lru_cache

import numpy as np
from scipy.linalg import block_diag

from pcsim.discretisation.exponential import discretise
from pcsim.discretisation.latents import per_channel
from pcsim.model.noise import Chain, Held
from pcsim.model.observation import Observation
from pcsim.reference.particles.space import Space


class Sensors:
    """What every sample shares. `rows` are the coordinates of the noises that are filtered exactly."""

    def __init__(self, space: Space) -> None:
        self.space, sources, observation = space, space.sensed, space.latents.observation
        self.rows = np.array([row for source in sources for row in range(source.span.start, source.span.stop)], int)
        self.held = np.isin(self.rows, [range(space.key)])
        self.passes = 1 + sum(isinstance(source.form, Held) for source in sources)
        self.heads = np.zeros((observation.channels, len(self.rows)))
        for source in sources:
            self.heads[space.dynamics.observed[source.variable.name]] = space.head(source)[:, self.rows]
        self.white = observation.covariance
        self.transition = lru_cache(8)(self._transition)

    def _transition(self, duration: float) -> np.ndarray:
        blocks = [np.zeros((0, 0))]
        for source in self.space.sensed:
            step = np.zeros((1, 1))
            if isinstance(form := source.form, Chain):
                step = discretise(form.drift, form.diffusion, np.zeros((form.size, 0)), duration)[0]
            blocks.append(per_channel(np.eye(source.channels), step))
        return block_diag(*blocks)


class SampleLikelihood:
    """One sample, `duration` after the last.

    `learnt` is how far the samples so far have lowered the covariance of the sensors' noises from the identity.
    """

    def __init__(
        self, sensors: Sensors, learnt: np.ndarray, duration: float, observed: np.ndarray, drive: np.ndarray
    ) -> None:
        self.sensors, self.drive, self.seen = sensors, drive, np.flatnonzero(~np.isnan(observed))
        self.observed, self.transition = observed[self.seen, None], sensors.transition(duration)
        self.heads, learnt = sensors.heads[self.seen], self.transition @ learnt @ self.transition.T
        shared = self.heads - self.heads @ learnt
        root = np.linalg.cholesky(shared @ self.heads.T + sensors.white[self.seen][:, self.seen])
        innovation, every = Observation(root), np.ones((1, len(root)), bool)
        self.whiten, self.constant = innovation.whitener(every[0]), -innovation.normaliser(every)[0]
        self.gain = (self.whiten @ shared).T
        self.learnt = learnt + self.gain @ self.gain.T
        self.draws = int(sensors.held.sum())
        if self.draws:
            sizes, axes = np.linalg.eigh(np.eye(self.draws) - self.learnt[sensors.held][:, sensors.held])
            self.spread = axes * np.sqrt(sizes.clip(0))

    def unexplained(self, likelihood: float) -> bool:
        """Whether this log likelihood means errors that the sensors make in under one sample in a million."""
        return self.constant - likelihood > 12 + len(self.seen)

    def weigh(self, points: np.ndarray, draws: np.ndarray) -> np.ndarray:
        """Each particle's log likelihood, -inf if it is lost. Their sensors' noises take in the sample."""
        sensors, space = self.sensors, self.sensors.space
        expected, held = self.transition @ points[sensors.rows], sensors.rows[sensors.held]
        # An output may use another's white noise, which is known only once that one has been seen.
        for _ in range(sensors.passes):
            values = space.values(space.observe, points, self.drive)
            errors = self.observed - values[self.seen]
            if self.draws:
                errors += self.heads[:, sensors.held] @ points[held]
            if len(expected):
                errors -= self.heads @ expected
            errors = self.whiten * errors if len(errors) == 1 else self.whiten @ errors
            if len(expected):
                points[sensors.rows] = expected + self.gain @ errors
            if self.draws:
                points[held] += self.spread @ draws
        likelihood = self.constant - 0.5 * np.einsum("ij,ij->j", errors, errors)
        sound = np.abs(points[: space.states]).sum(0) + np.abs(values).sum(0) < 1e150
        return np.where(sound & np.isfinite(likelihood), likelihood, -np.inf)
