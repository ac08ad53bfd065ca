"""The window's action: half the sum of squares of its noises, each in its own s.d.s."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pcsim.circuit.network import Circuit, Population, Port, Probe
from pcsim.run.plan import Recording
from pcsim.schemes.window.layout import WINDOW, WindowLayout

_EXACT = 1e20  # a start's precision, past which it is a constraint and costs nothing


class ActionTerms(NamedTuple):
    """Each (presentation, step and then lane): the `whole`, its `sensory` part, and what is `leaving` the window."""

    whole: np.ndarray
    sensory: np.ndarray
    leaving: np.ndarray


def _live(population: Population, lags: int) -> tuple[np.ndarray, np.ndarray]:
    """The row and lag of each unit in its first so many lags."""
    return np.divmod(np.arange(population.rows * lags), lags)


class Action:
    """An error unit's noise is its value times its leak, so that its square is the one times the other squared."""

    def __init__(self, layout: WindowLayout, circuit: Circuit) -> None:
        self._lags, self._units, parts = layout.shape.lags, list[tuple[Population, np.ndarray]](), []
        for level in layout.levels:
            names = [layout.own_errors(level).populations[0]] if level.leak.any() else []
            for name in names + [f"{level.name}.noise"] * bool(level.taps):
                population = circuit.populations[name]
                (row, lag), leaks = _live(population, population.moving or 1), population.role == "error"
                weight = np.ravel(population.start["leak"])[row] if leaks else 1.0
                stretched = np.where(leaks and level.role == "state", lag, -1)
                self._units.append((population, row * population.lags + lag))
                parts.append(np.broadcast_arrays(0.5 * weight, stretched, level.role == "output", lag == lag.max()))
        self._weights, self._stretched, self._sensory, self._leaving = map(np.concatenate, zip(*parts))
        self.size = len(self._weights)
        starts, precisions = [np.empty(0)], [np.empty(0)]
        for population in (each for each in circuit.populations.values() if "start_precision" in each.start):
            row, lag = _live(population, self._lags)
            self._units.append((population, row * population.lags + lag))
            starts.append(np.asarray(population.start["origin"])[:, 0, 0])
            precisions.append(np.ravel(population.start["start_precision"]))
        self._start, precision = np.concatenate(starts), np.concatenate(precisions)
        self._precision = 0.5 * precision * (precision < _EXACT)

    def probes(self, steps: Sequence[int], lanes: int = 1) -> dict[str, list[Probe]]:
        """Of the first so many lanes."""
        return {
            "noises": [
                Probe(Port(population.name), steps, units + lane * population.size)
                for lane in range(lanes)
                for population, units in self._units
            ],
            "gates": [Probe(Port(WINDOW, name), steps[-1:], np.arange(self._lags)) for name in ("length", "first")],
        }

    def __call__(self, recorded: Recording) -> ActionTerms:
        length, first = np.split(recorded["gates"][:, 0], 2, axis=1)
        units = recorded["noises"].reshape(len(length), -1, self.size + len(self._start) * self._lags)
        weights = self._weights * np.column_stack([length, np.ones(len(length))])[:, self._stretched]
        states = units[:, :, self.size :].reshape(*units.shape[:2], len(self._start), self._lags)
        with np.errstate(over="ignore", invalid="ignore"):
            squares = units[:, :, : self.size] ** 2 * weights[:, None]
            started = np.einsum("pscl,pl->psc", states - self._start[:, None], first) ** 2 @ self._precision
            leaving = squares @ self._leaving + started * first[:, -1:]
            return ActionTerms(squares.sum(2) + started, squares @ self._sensory, leaving)
