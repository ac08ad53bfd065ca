"""The true error of a linear circuit's estimates, by following it and the world that it watches together."""

import numpy as np

from pcsim._kernels import narrow
from pcsim.discretisation.invariant import InvariantSystem
from pcsim.schemes.generalised.windows import Presentations, Window
from pcsim.support.state import Stateful

_SETTLED = 1e-5


class Spread(Stateful):
    """A joint root of the world's latents, the window's samples, its later rows' truth, and the circuit.

    Its s.d.s are those of the circuit's `report` less the truth. Diffuse directions are left out.
    """

    carried = ("_root", "_bound", "_drawn", "_sd", "_calm", "_onward", "_reading")

    def __init__(self, system: InvariantSystem, start: np.ndarray, shown: Presentations, report: np.ndarray) -> None:
        self.system, self.report = system, report
        arguments = system.latents.arguments()
        self._observe, self._readout = system.observe.latent @ arguments, system.readout.latent @ arguments
        heights = [len(start), (shown.past + 1 + shown.ahead) * len(self._observe), (shown.ahead + 1) * len(report)]
        self._ends = np.cumsum(heights)
        self._root = np.pad(start, [(0, self._ends[-1] + report.shape[1] - len(start)), (0, 0)])
        self._sd, self._drawn = np.zeros(len(report)), 0  # the last s.d.s, and how many samples earlier blocks had
        self._growth = system.rates.real.max(initial=0) * system.latents.tick
        self._bound: np.ndarray | None = None

    def begin(self, block: Presentations, sd: np.ndarray) -> None:
        """It will fill the block's `sd`."""
        self.block, self.sd, self._first, self._drawn = block, sd, self._drawn, self._drawn + len(sd)
        for row in range(0 if self._first else block.ahead):
            self._draw(row)

    def _draw(self, row: int) -> None:
        """Move the world on to a sample, and shift the window along."""
        move = self.system.transition(0.0, self.block.intervals[row])
        sensor, width = self.system.latents.observation.root, self._root.shape[1]
        root = np.pad(self._root, [(0, 0), (0, move.noise.shape[1] + len(sensor))])
        latent, samples, truths, _ = np.split(root, self._ends)
        latent[:, : -len(sensor)] = np.hstack([move.matrix @ latent[:, :width], move.noise])
        samples[:] = np.vstack([samples[len(sensor) :], self._observe @ latent])
        samples[-len(sensor) :, -len(sensor) :] = sensor
        truths[:] = np.vstack([truths[len(self.report) :], self._readout @ latent])
        if self._growth > 1e-6 and (self._first + row) * self._growth > 2:
            self._confine(root)
        self._root = narrow(root) if root.shape[1] > 3 * len(root) else root

    def _confine(self, root: np.ndarray) -> None:
        """Unstable states that are being recorded must stay in some range."""
        states = root[self.system.latents.states]
        if self._bound is None:
            self._bound = 10 * np.linalg.norm(states, axis=1) + 1e-300
        _, sizes, directions = np.linalg.svd(states / self._bound[:, None], full_matrices=False)
        root -= root @ directions.T * (1 - 1 / np.maximum(sizes, 1)) @ directions

    def use(self, window: Window, onward: np.ndarray, sensed: np.ndarray) -> None:
        """From now on, each presentation does `circuit <- onward @ circuit + sensed @ senses`."""
        weights = window.derivatives(-window.length, sensed.shape[1] // len(window.nodes))
        reading = np.einsum("uco,cor->urc", sensed.reshape(len(sensed), *weights.shape[:2]), weights)
        self._reading = reading.reshape(len(sensed), self._ends[1] - self._ends[0])
        self._onward, self._calm = onward, -len(window.times)

    def follow(self, first: int, last: int) -> None:
        """Through those presentations, or until the s.d.s have been calm for longer than a window."""
        for presentation in range(first, last):
            row, arrives = self.block.rows[presentation], self.block.arrives[presentation]
            if self._calm > 0:
                self.sd[row : row + last - presentation] = self._sd
                return
            if arrives:
                self._draw(row + self.block.ahead)
            _, samples, truths, circuit = np.split(self._root, self._ends)
            circuit[:] = self._onward @ circuit + self._reading @ samples
            if arrives:
                self.sd[row] = sd = np.linalg.norm(self.report @ circuit - truths[: len(self.report)], axis=1)
                calm = (np.abs(sd - self._sd) <= _SETTLED * sd).all()
                self._sd, self._calm = sd, self._calm + 1 if calm else -len(self.block.window(first).times)
