"""A window's channels, joined by a copy of the model's edges at each of its nodes and samples."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from pcsim.circuit.builder import TONIC
from pcsim.circuit.network import Circuit, Phase, Port
from pcsim.model.model import Model
from pcsim.schemes.window.layout import Lanes, Start, WindowShape
from pcsim.schemes.window.levels import Moment
from pcsim.schemes.window.populations import TAU, Channels


class WindowWiring(Channels):
    """A window circuit, but for its gains.

    One that is told which learnt weights are `kept` has synapses that can follow them, and single precision.

    Attributes:
        moments: the sample's, and then any nodes'.
        formulas: by projection, its weights as a function of the learnt weights.
    """

    def __init__(
        self, model: Model, tick: float, shape: WindowShape, lanes: Lanes, start: Start, seed: int = 0,
        kept: np.ndarray | None = None, whole: bool = False,
    ) -> None:  # fmt: skip
        self._learns = kept is not None
        super().__init__(model, tick, shape, lanes, start, seed, whole, kicked=self._learns)
        self.moments = [Moment(model, self.levels, tick, at, kept, bool(lanes.twins)) for at in self._moments]
        self.formulas: dict[str, Callable[[np.ndarray], np.ndarray]] = {}
        for moment in self.moments:
            self._add_edges(moment)

    def circuit(self, scales: Mapping[Port, np.ndarray]) -> Circuit:
        populations, projections = dict(self.populations), dict(self.projections)
        for name, value in (self.noise_levels(self.model) | dict(scales)).items():
            if isinstance(name, Port):
                old = populations[name.population]
                populations[old.name] = replace(old, start={**old.start, name.variable: value})
            else:
                projections[name] = replace(projections[name], weights=value)
        halves = {"early": self.shape.steps // 2, "late": self.shape.steps - self.shape.steps // 2}
        phases = [Phase("advance", 0.0, 1), Phase("shift", 0.0, 1)]
        phases += [Phase(name, self.stride * TAU * steps, steps) for name, steps in halves.items()]
        return Circuit(populations, projections, tuple(phases), {}, "turns", lanes=self.lanes.size, single=self._learns)

    def _add_edges(self, moment: Moment) -> None:
        """A moment's dendrites and synapses, for each of its nodes."""
        builder, each = moment.builder, self.shape.nodes if moment.at_nodes else 1
        # A relayed cause's frozen lags still pass messages to bumps that are not frozen.
        lags = self.span if any(level.relayed for level in self.levels) else self.shape.lags + self.tethered
        for name, population in builder.populations.items():
            if population.role == "dendrite":
                rows, own = (1, self.span) if name == TONIC.population else (each, lags)
                self.populations[name] = replace(
                    population, size=population.size * rows * own, lags=own, orders=rows * own
                )
        for name, projection in builder.projections.items():
            sources, pre = self._located(moment, projection.sources, each)
            targets, post = self._located(moment, projection.targets, each)
            self.project(
                name, sources, targets, pre[projection.pre], post[projection.post], projection.weights.repeat(each)
            )
            if name in builder.formulas:
                self.formulas[name] = partial(_repeated, builder.formulas[name], each)

    def _located(self, moment: Moment, ports: Sequence[Port], each: int) -> tuple[tuple[Port, ...], np.ndarray]:
        """The ports that a moment's stand for, and the row among them of each of its (unit, node)."""
        found, places, levels = list[Port](), [], {level.name: level for level in self.levels}
        for port in ports:
            population, first = (
                moment.builder.populations[port.population],
                sum(self.populations[p].rows for p, _ in found),
            )
            if population.role == "dendrite":
                found.append(port)
                places.append(first + np.arange(population.size * each).reshape(-1, each) * (port != TONIC))
                continue
            level, key = levels.get(port.population), (port.population, moment.at_nodes)
            relayed, stretched = level and level.relayed, level and level.role == "state" and self.shape.longest
            where, variable = {
                "value": (self.values, "value"),
                "predicted": (self.values, "expected"),
                "expected": (self.values if relayed else self.errors, "expected"),
                "error": (self.errors, "sent" if stretched else "value"),
                "drive": (self.errors if relayed else self.values, "drive"),
            }[port.variable]
            found += where[key].ports(variable)
            places.append(first + where[key].place)
        return tuple(found), np.vstack(places)


def _repeated(formula: Callable[[np.ndarray], np.ndarray], count: int, weights: np.ndarray) -> np.ndarray:
    return formula(weights).repeat(count)
