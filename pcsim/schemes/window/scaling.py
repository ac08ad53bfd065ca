"""Synaptic scaling: each unit sets its own gain, so that its synapses and its leak sum to 1.

A unit's gain is d², where d Σ |weight| (its neighbour's d) + slack d² = 1. Errors and predictions take turns to solve
that, and a row has one gain for all its lags. No mode of the circuit is then faster than a unit's time constant.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from pcsim.circuit.network import Port
from pcsim.circuit.rules import Changes, Reader, Rule
from pcsim.model.model import Model
from pcsim.schemes.window.layout import Rows
from pcsim.schemes.window.levels import Moment
from pcsim.schemes.window.wiring import WindowWiring
from pcsim.support.compiling import compiled

_FIRST_ROUNDS, _ROUNDS = 400, 5  # at 50, precise models took several times the steps; more than 400 changed nothing
# An error unit's slack is its leak. Noise units' is this times the root of the steps: with more they can be slower,
# up to a most, so that more steps always help. These settled most of 20 random smooth models.
_NOISE_SLACK, _MOST_SLACK = 0.53, 16.0
_FADING = 0.8  # a sample, of the largest slope of late
_CHAIN_SLACK = 1.5  # of a chain's variance, for its errors: without any, its far end is never heard


class Scaling(Rule):
    """In a nonlinear model it follows the largest slopes in each lane's window. In a linear one it is not needed."""

    carried = ("_roots", "_peaks")

    def __init__(self, wiring: WindowWiring) -> None:
        self.wiring, populations = wiring, wiring.populations
        self._tuned = [name for name, population in populations.items() if "scale" in population.tuned]
        ends = np.cumsum([0, *(populations[name].rows for name in self._tuned)])
        self._spans = dict(zip(self._tuned, map(slice, ends, ends[1:])))
        self._is_error = np.repeat([populations[name].role == "error" for name in self._tuned], np.diff(ends))
        self._list_synapses()
        self.varies = any(moment.slopes.arguments for moment in wiring.moments)
        self.reads = [
            port
            for moment in wiring.moments
            for name, _ in moment.slopes.arguments
            for port in wiring.values[name, moment.at_nodes].ports()
        ]
        self._roots = np.ones((ends[-1], wiring.lanes.size if self.varies else 1))
        self.retune(wiring.model)

    def _numbered(self, rows: Rows) -> np.ndarray:
        return np.concatenate([np.arange(self._spans[name].start, self._spans[name].stop) for name in rows.populations])

    def _list_synapses(self) -> None:
        """Each is a factor times one of the `_sizes`: 1, each level's noise by unit, and each moment's slopes."""
        wiring, levels, found = self.wiring, self.wiring.levels, []
        noises = dict(zip(levels, np.cumsum([1, *(level.size for level in levels)])))
        stretch = wiring.shape.longest or 1.0
        for joint in wiring.joints.values():
            if not (joint.level and joint.level.relayed):
                which = noises[joint.level] + joint.units if joint.level else 0
                rows = (
                    self._numbered(joint.errors)[joint.error_rows],
                    self._numbered(joint.predictions)[joint.prediction_rows],
                )
                found.append((*rows, np.abs(joint.weights), which))
        first = 1 + sum(level.size for level in levels)
        for moment in wiring.moments:
            of, by, at_nodes = moment.slopes.of, moment.slopes.by, moment.at_nodes
            for pair in np.unique(of[0] * len(levels) + by[0]):
                level, source = (levels[k] for k in divmod(pair, len(levels)))
                which, errors = np.flatnonzero(of[0] * len(levels) + by[0] == pair), wiring.errors[level.name, at_nodes]
                own, factor = (
                    self._numbered(errors)[errors.place[of[1, which]]],
                    stretch if level.role == "state" else 1.0,
                )
                if not source.relayed:
                    values = wiring.values[source.name, at_nodes]
                    found.append(
                        (own, self._numbered(values)[values.place[by[1, which]]], factor, first + which[:, None])
                    )
                elif source.taps:
                    taps = np.abs(source.taps.nodes if at_nodes else source.taps.sample).sum(2)
                    units = (
                        self._spans[f"{source.name}.noise"].start
                        + by[1, which, None, None] * taps.shape[1]
                        + np.arange(taps.shape[1])
                    )
                    factors = factor * taps * source.sd(wiring.model)[by[1, which], None, None]
                    found.append((own[:, :, None], units, factors, first + which[:, None, None]))
            first += of.shape[1]
        columns = zip(*([np.ravel(part) for part in np.broadcast_arrays(*each)] for each in found))
        self._errors, self._predictions, self._factors, self._which = map(np.concatenate, columns)

    def retune(self, model: Model) -> None:
        """Take that model's learnt weights and noise levels."""
        wiring, self.model = self.wiring, model
        self._peaks = [self._slopes(moment, self._scattered) for moment in wiring.moments]
        self._slack = slack = np.zeros(len(self._roots))
        for port, leak in wiring.noise_levels(model).items():
            if isinstance(port, Port):
                slack[self._spans[port.population]] = leak.ravel()
        arrival_sd = np.broadcast_to(wiring.shape.arrival_sd, len(wiring.start.mean))
        for name, span in model.dynamics.states.items():
            slack[self._spans[f"{name}.error"]] += arrival_sd[span].repeat(wiring.shape.nodes) ** 2
        for level in wiring.levels:
            if level.chain:
                slack[self._spans[f"{level.name}.error"]] += (
                    _CHAIN_SLACK * np.outer(level.sd(model) ** 2, 1 / wiring.nodes.weights).ravel()
                )
            if level.taps:
                slack[self._spans[f"{level.name}.noise"]] = min(_NOISE_SLACK * wiring.shape.steps**0.5, _MOST_SLACK)

    def scales(self, rounds: int = _FIRST_ROUNDS) -> dict[Port, np.ndarray]:
        """The gains after so many more rounds."""
        sizes = [np.ones((1, 1)), *(level.sd(self.model)[:, None] for level in self.wiring.levels), *self._peaks]
        sizes = [np.broadcast_to(part, (len(part), self._roots.shape[1])) for part in sizes]
        weights = self._factors[:, None] * np.concatenate(sizes)[self._which]
        _balance(self._errors, self._predictions, weights, self._slack, self._is_error, self._roots, rounds)
        return {Port(name, "scale"): self._roots[span, None] ** 2 for name, span in self._spans.items()}

    def _slopes(self, moment: Moment, values: Callable[[str], np.ndarray]) -> np.ndarray:
        """(slope, lane or 1), the largest size of each, given each variable's (unit, any, any, lane or 1)."""
        function, _, _, arguments = moment.slopes
        weights = self.model.weights if len(moment.builder.weights) else np.empty(0)
        if not arguments:
            return np.abs(function(weights))[:, None]
        points = np.moveaxis(np.concatenate([values(name)[units] for name, units in arguments]), 0, -1)
        points = np.concatenate([points, np.broadcast_to(weights, (*points.shape[:-1], len(weights)))], -1)
        sizes = np.nan_to_num(np.abs(function(points)), posinf=0)
        return (sizes.max((0, 1)) * np.where(np.ptp(sizes, (0, 1)) > 0, self.wiring.shape.margin, 1)).T

    def _scattered(self, name: str) -> np.ndarray:
        """Where a variable may be at first."""
        return self.wiring.scatter[name][:, :, None, None]

    def __call__(self, presentation: int, step: int, read: Reader) -> Changes:
        wiring, fading = self.wiring, 1 if self.model.static else _FADING
        self._peaks = [
            np.maximum(fading * peaks, self._slopes(moment, partial(wiring.read, read, at_nodes=moment.at_nodes)))
            for moment, peaks in zip(wiring.moments, self._peaks)
        ]
        return self.scales(_ROUNDS)


@compiled()
def _balance(
    errors: np.ndarray, predictions: np.ndarray, weights: np.ndarray, slack: np.ndarray, is_error: np.ndarray,
    roots: np.ndarray, rounds: int,
) -> None:  # fmt: skip
    for turn in range(2 * rounds):
        own, other = (predictions, errors) if turn % 2 else (errors, predictions)
        totals = np.zeros(roots.shape)
        for k in range(len(own)):
            for lane in range(roots.shape[1]):
                totals[own[k], lane] += weights[k, lane] * roots[other[k], lane]
        for row in range(len(roots)):
            for lane in range(roots.shape[1] * (is_error[row] != turn % 2)):
                total = totals[row, lane] + np.sqrt(totals[row, lane] ** 2 + 4 * slack[row])
                roots[row, lane] = 2 / total if total else roots[row, lane]
