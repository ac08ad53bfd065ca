"""The true error of a linear circuit's estimates, by following it and the world that it watches together."""

import numpy as np

from pcsim._kernels import narrow
from pcsim.discretisation.invariant import InvariantSystem
from pcsim.discretisation.latents import Clock
from pcsim.schemes.generalised.windows import Presentations

_SETTLED = 1e-5


class Spread:
    """A joint root of the world's latents, the window's samples, its later rows' truth, and the circuit.

    `sd` (sample, channel) is that of the circuit's `report` less the truth. Diffuse directions are left out.
    """

    def __init__(
        self, system: InvariantSystem, start: np.ndarray, clock: Clock, shown: Presentations, report: np.ndarray
    ) -> None:
        self.system, self.lengths, self.shown, self.report = system, clock.lengths, shown, report
        arguments = system.latents.arguments()
        self._observe, self._readout = system.observe.latent @ arguments, system.readout.latent @ arguments
        heights = [len(start), (shown.past + 1 + shown.ahead) * len(self._observe), (shown.ahead + 1) * len(report)]
        self._ends = np.cumsum(heights)
        self._root = np.pad(start, [(0, self._ends[-1] + report.shape[1] - len(start)), (0, 0)])
        self.sd = np.zeros((len(clock.lengths), len(report)))
        self._growth = system.rates.real.max(initial=0) * clock.tick
        self._bound: np.ndarray | None = None
        for row in range(shown.ahead):
            self._draw(row)

    def _draw(self, row: int) -> None:
        """Move the world on to a sample, and shift the window along."""
        move = self.system.transition(0.0, self.lengths[row] if row < len(self.lengths) else 0.0)
        sensor, width = self.system.latents.sensor, self._root.shape[1]
        root = np.pad(self._root, [(0, 0), (0, move.noise.shape[1] + len(sensor))])
        latent, samples, truths, _ = np.split(root, self._ends)
        latent[:, : -len(sensor)] = np.hstack([move.matrix @ latent[:, :width], move.noise])
        samples[:] = np.vstack([samples[len(sensor) :], self._observe @ latent])
        samples[-len(sensor) :, -len(sensor) :] = sensor
        truths[:] = np.vstack([truths[len(self.report) :], self._readout @ latent])
        if self._growth > 1e-6 and row * self._growth > 2:
            self._confine(root)
        self._root = narrow(root) if root.shape[1] > 3 * len(root) else root

    def _confine(self, root: np.ndarray) -> None:
        """Unstable states that are being recorded must stay in some range."""
        states = root[self.system.latents.states]
        if self._bound is None:
            self._bound = 10 * np.linalg.norm(states, axis=1) + 1e-300
        _, sizes, directions = np.linalg.svd(states / self._bound[:, None], full_matrices=False)
        root -= root @ directions.T * (1 - 1 / np.maximum(sizes, 1)) @ directions

    def follow(self, first: int, last: int, onward: np.ndarray, sensed: np.ndarray) -> None:
        """Alike presentations, each of which does `circuit <- onward @ circuit + sensed @ senses`."""
        window = self.shown.windows[self.shown.kinds[first]]
        channels = len(window.nodes)
        weights = window.derivatives(-window.length, sensed.shape[1] // channels)
        reading = np.einsum("uco,cor->urc", sensed.reshape(len(sensed), *weights.shape[:2]), weights)
        reading = reading.reshape(len(sensed), self._ends[1] - self._ends[0])
        calm = 0
        for presentation in range(first, last):
            row, arrives = self.shown.rows[presentation], self.shown.arrives[presentation]
            if arrives:
                self._draw(row + self.shown.ahead)
            _, samples, truths, circuit = np.split(self._root, self._ends)
            circuit[:] = onward @ circuit + reading @ samples
            if arrives:
                self.sd[row] = sd = np.linalg.norm(self.report @ circuit - truths[: len(self.report)], axis=1)
                calm = (calm + 1) * (np.abs(sd - self.sd[row - 1]) <= _SETTLED * sd).all()
                if calm > len(window.times):
                    self.sd[row : row + last - presentation] = sd
                    return
