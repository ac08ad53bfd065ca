"""The true error of a linear circuit's estimates, by following it and the world that it watches together."""

import numpy as np

from pcsim._kernels import narrow
from pcsim.discretisation.invariant import InvariantSystem
from pcsim.schemes.generalised.windows import Presentations, Window
from pcsim.support.state import Stateful

_SETTLED = 1e-5
_LAGGING = 6.0  # an error's variance beyond 1 is the circuit's lag, which lasts, so it counts as this much more
_SHARED = 1.5  # errors that vary together also last longer than a sample
_LASTING = 2.0  # ticks; an error that lasts longer would be counted too many times


def discounted(errors: np.ndarray, window: Window, shares: np.ndarray | float) -> np.ndarray:
    """Weights for errors with this root, so that their squares add up to no more than those of a one-step error would.

    That is 1 for each channel, with no part shared between them. `shares` are each error's independent values
    per tick, unless it is already weighted by those.
    """
    variances = np.einsum("ek,ek->e", errors, errors)
    weights = np.minimum(_LASTING * shares, 1) / (1 + _LAGGING * np.maximum(variances - 1, 0))
    total, channels = weights @ variances, np.count_nonzero(window.nodes.any(1))
    shared = weights @ (errors @ errors.T) ** 2 @ weights / max(total, 1e-300)  # Satterthwaite's scale
    return weights / max(1.0, total / max(channels, 1), shared**_SHARED)


class Spread(Stateful):
    """A joint root of the world's latents, the window's samples, its later rows' truth, and the circuit.

    Its s.d.s are those of the circuit's `report` less the truth. Diffuse directions are left out.
    """

    carried = ("_root", "_bound", "_drawn", "_sd", "_calm", "_onward", "_reading", "_errors", "_discounts")
    _discounts: np.ndarray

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

    def begin(self, block: Presentations, sd: np.ndarray, discounts: np.ndarray) -> None:
        """It will fill the block's `sd`, and its errors' `discounts`."""
        self.discounts = discounts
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

    def use(
        self,
        window: Window,
        onward: np.ndarray,
        sensed: np.ndarray,
        errors: np.ndarray,
        shares: np.ndarray | float = 1.0,
    ) -> None:
        """From now on, each presentation does `circuit <- onward @ circuit + sensed @ senses`.

        It ends with the errors at `errors @ [senses, free units]`. `shares` are those of `discounted`.
        """
        on_senses, on_units = np.hsplit(errors, [sensed.shape[1]])
        self._reading = self._on_samples(window, -window.length, sensed)
        self._errors = self._on_samples(window, 0.0, on_senses), on_units, shares
        self._onward, self._calm = onward, -len(window.times)

    def _on_samples(self, window: Window, time: float, on_senses: np.ndarray) -> np.ndarray:
        """A map from the senses at that time, as one from the window's samples."""
        weights = window.derivatives(time, on_senses.shape[1] // len(window.nodes))
        reading = np.einsum("uco,cor->urc", on_senses.reshape(len(on_senses), *weights.shape[:2]), weights)
        return reading.reshape(len(on_senses), self._ends[1] - self._ends[0])

    def follow(self, first: int, last: int) -> None:
        """Through those presentations, or until the s.d.s have been calm for longer than a window."""
        for presentation in range(first, last):
            row, arrives = self.block.rows[presentation], self.block.arrives[presentation]
            if self._calm > 0:
                rows = slice(row, row + last - presentation)
                self.sd[rows], self.discounts[rows] = self._sd, self._discounts
                return
            if arrives:
                self._draw(row + self.block.ahead)
            _, samples, truths, circuit = np.split(self._root, self._ends)
            circuit[:] = self._onward @ circuit + self._reading @ samples
            if arrives:
                self.sd[row] = sd = np.linalg.norm(self.report @ circuit - truths[: len(self.report)], axis=1)
                on_samples, on_units, shares = self._errors
                errors = on_samples @ samples + on_units @ circuit[: on_units.shape[1]]
                self.discounts[row] = self._discounts = discounted(errors, self.block.window(first), shares)
                calm = (np.abs(sd - self._sd) <= _SETTLED * sd).all()
                self._sd, self._calm = sd, self._calm + 1 if calm else -len(self.block.window(first).times)
