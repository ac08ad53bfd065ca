"""A model as the window sees it: its variables and their noises, and the synapses of one moment."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pcsim.circuit.builder import Builder
from pcsim.circuit.network import Port
from pcsim.errors import ModelError
from pcsim.model.algebra import Sum, as_objects, register_of
from pcsim.model.model import Model
from pcsim.model.noise import Chain, gaussian_chain, matern_chain
from pcsim.model.quantities import Variable
from pcsim.model.spectral import SPECTRAL
from pcsim.model.tape import Function
from pcsim.schemes.window import SENSE
from pcsim.schemes.window.collocation import Nodes, NoiseTaps, bumps, held

CLOCK = "clock"
_CHAIN_ORDER = 6  # derivatives of a Gaussian-kernel noise, where uneven times rule out a grid of bumps
# In ticks, the smoothness below which a Gaussian-kernel noise is taken as white. Neighbouring samples then correlate by
# 0.002, and a state's variance is out by a part in 20 over an interval, and by less over more.
_WHITE_BELOW = {"output": 0.2, "state": 0.05, "cause": 0.0}
_ROUGHEST = 0.01  # ticks; a cause then has 140 bumps to an interval


@dataclass(frozen=True, eq=False)
class Level:
    """A variable, or the `chain` of hidden states that makes its noise. Each of its channels has `size` units.

    Attributes:
        leak: (size,), its white noise's variance over that of the variable's noise; for a state, over one tick.
        taps: how units make its noise, if they do.
        relayed: whether it is at the top, with nothing to do but pass its noise on.
    """

    name: str
    role: str
    variable: Variable
    leak: np.ndarray
    taps: NoiseTaps | None = None
    chain: Chain | None = None
    relayed: bool = False

    @property
    def size(self) -> int:
        return self.variable.size * len(self.leak)

    def sd(self, model: Model) -> np.ndarray:
        """The variable's noise level for each unit, in that model."""
        return model.variables[self.variable.name].noise.repeat(len(self.leak))


def gaussian_kernel(variable: Variable, tick: float) -> bool:
    """Whether it has Gaussian-kernel noise that cannot be taken as white at samples a `tick` apart."""
    smooth = variable.noise.any() and variable.smoothness > _WHITE_BELOW[variable.role] * tick
    return bool(smooth and variable.kernel in ("gaussian", SPECTRAL))


def levels_of(model: Model, tick: float, nodes: Nodes, uneven: bool) -> list[Level]:
    """Its variables in the order that they are reported, and then any chains."""
    _check(model, tick)
    levels, chains, parents = [], [], model.dynamics.parents
    for variable in model.having("state", "cause", "output"):
        role, smoothness, taps, chain = variable.role, variable.smoothness, None, None
        if variable.noise.any() and smoothness and variable.kernel not in ("gaussian", SPECTRAL):
            chain = matern_chain(smoothness, variable.kernel)
        elif gaussian_kernel(variable, tick):
            taps = None if uneven else bumps(nodes, smoothness / tick)
            chain = gaussian_chain(smoothness, _CHAIN_ORDER) if uneven else None
        elif role == "cause" and variable.noise.any() and not model.static:
            taps = held(nodes)
        leak = variable.floor**2 * (role == "output" and smoothness > 0)
        if not taps and not chain:
            leak += tick * (2 * math.sqrt(math.pi) * smoothness or 1) if role == "state" else 1
        top = all(model.variables[parent].role == "input" for parent in parents[variable.name])
        relayed = role == "cause" and top and not chain and not model.static
        levels.append(Level(variable.name, role, variable, np.array([leak]), taps, relayed=relayed))
        if chain:
            chains.append(
                Level(f"{variable.name}.noise", "state", variable, tick * chain.diffusion[:, 0] ** 2, chain=chain)
            )
    return levels + chains


def _check(model: Model, tick: float) -> None:
    felt = set().union(*model.dynamics.parents.values())
    for variable in model.having("state", "cause", "output"):
        if variable.lateral:
            fact = "lateral links"
        elif variable.role == "output" and variable.name in felt:
            fact = "output that other equations use"
        elif variable.role == "cause" and 0 < variable.smoothness < _ROUGHEST * tick:
            fact = f"cause whose smoothness is under {_ROUGHEST} of a sample interval"
        else:
            continue
        raise ModelError(f'variables.{variable.name}: the window circuit takes no {fact}. Use scheme="sampled".')


class Slopes(NamedTuple):
    """The non-zero slopes of some equations, as `function` of the `arguments`' units and then the learnt weights.

    Attributes:
        of, by: each slope's level and unit, (2, slope): that of the equation, and that of the variable.
        arguments: those that it depends on, as names and their units.
    """

    function: Function
    of: np.ndarray
    by: np.ndarray
    arguments: list[tuple[str, np.ndarray]]


class Moment:
    """The model's edges, down and up, at an interval's nodes or at a sample. Ports are named for what they hold.

    Attributes:
        builder: its projections go from the ports "value" and "error" of each name to its "expected" and "drive".
        slopes: of the equations in the variables.
        sides: by level, the right side of each equation that holds at this moment.
    """

    def __init__(
        self, model: Model, levels: Sequence[Level], tick: float, at_nodes: bool, kept: np.ndarray | None, moves: bool
    ) -> None:
        """Only if its motion is wanted are outputs predicted at the nodes."""
        self.builder = builder = Builder(() if kept is None else model.weights)
        graph, self.at_nodes, suffix = builder.graph, at_nodes, ".path" * at_nodes
        sizes = {known.name: known.size for known in model.having("input")} | {CLOCK: 1}
        sizes |= {level.name: level.size for level in levels}
        self.values = values = {name: builder.symbols(builder.place(SENSE, name, size)) for name, size in sizes.items()}
        given = {name: values[name] for name, variable in model.variables.items() if variable.role != "output"}
        weights = model.weights if kept is None else np.where(kept, builder.weights, 0.0)
        sides = model.dynamics.right_sides(graph, given | {"t": values[CLOCK]}, weights)
        coloured = {}
        for level in levels:
            if level.chain:
                units = values[level.name].reshape(-1, level.chain.size)
                sides[level.name] = as_objects([graph.total(own, row) for own in units for row in level.chain.drift])
                coloured[level.variable.name] = units[:, 0]

        ascending: list[list[list[Sum]]] = [[[] for _ in range(level.size)] for level in levels]
        varied = [(k, unit) for k, level in enumerate(levels) if level.role != "output" for unit in range(level.size)]
        symbols, entries, self.sides = [values[levels[k].name][unit] for k, unit in varied], [], {}
        for k, level in enumerate(levels):
            name, owner, side = level.name, level.variable.name, sides[level.name]
            if level.role == "output" and (moves or not at_nodes):
                builder.wire(f"{name}{suffix}.equation", [Port(name, "predicted")], list(side), owner)
                if not at_nodes and name in coloured:
                    builder.wire(f"{name}.colour", [Port(name, "expected")], list(coloured[name]), owner)
            if level.role == ("output" if at_nodes else "state"):
                continue
            side = side + coloured[name] if name in coloured else side
            self.sides[name] = side = side * tick if level.role == "state" and tick != 1 else side
            if level.role != "output":
                builder.wire(
                    f"{name}{suffix * (level.role == 'cause')}.equation", [Port(name, "expected")], list(side), owner
                )
            for unit, (error, gradient) in enumerate(
                zip(builder.symbols(Port(name, "error")), graph.gradients(list(side), symbols))
            ):
                for column, slope in gradient.items():
                    level_of, unit_of = varied[column]
                    ascending[level_of][unit_of].append(slope * error)
                    entries.append((k, unit, level_of, unit_of, slope))
        for level, pulls in zip(levels, ascending):
            totals = [graph.total(each) for each in pulls]
            builder.wire(f"{level.name}{suffix}.ascent", [Port(level.name, "drive")], totals, level.variable.name)
        places = np.array([entry[:4] for entry in entries], int).reshape(-1, 4).T
        function, arguments = self.function([entry[4] for entry in entries])
        self.slopes = Slopes(function, places[:2], places[2:], arguments)

    def function(self, sums: Sequence[Sum]) -> tuple[Function, list[tuple[str, np.ndarray]]]:
        """These sums as a function of the units that they use, by name, and then of the learnt weights."""
        graph = self.builder.graph
        sides = [*sums, *(side for _, node in graph.needed(sums) for side in (node.a, node.b))]
        registers = list({register for side in sides for register in side.terms})
        used = {
            name: np.flatnonzero(np.isin(register_of(own[0]) + np.arange(len(own)), registers))
            for name, own in self.values.items()
        }
        arguments = [(name, units) for name, units in used.items() if len(units)]
        symbols = [symbol for name, units in arguments for symbol in self.values[name][units]]
        return Function(graph, [*symbols, *self.builder.weights], sums), arguments
