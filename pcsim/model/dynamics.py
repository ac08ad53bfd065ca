"""A model's equations as functions of its states, noises, inputs, time and learnt weights."""

import graphlib
import math
from collections.abc import Mapping
from functools import cached_property

import numpy as np

from pcsim.errors import ModelError
from pcsim.model.algebra import Graph, Sum, as_objects
from pcsim.model.expansion import Expander, Terms
from pcsim.model.quantities import Parameter, Variable, check_dense_channels
from pcsim.model.sparse_terms import SparseTerms, written_out
from pcsim.model.sparsity import non_zeros, values_at
from pcsim.model.syntax import Equation, canonical
from pcsim.model.tape import Function

_JUMPING, _KINKED = ("sign", "step", "floor", "mod"), ("max", "min", "abs")


def spans(sizes: Mapping[str, int]) -> dict[str, slice]:
    """Where each part lies when parts of these sizes are laid end to end."""
    ends = np.cumsum(list(sizes.values())).tolist()
    return {name: slice(end - size, end) for (name, size), end in zip(sizes.items(), ends)}


class _ModelFunction(Function):
    """It refuses a dense Jacobian if the model has too many `channels`."""

    channels = 0

    def linearise(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        check_dense_channels(self.channels)
        return super().linearise(points)


class Dynamics:
    """Every function here takes one vector: [states, noises, inputs, time, learnt weights].

    A cause is its equation plus its noise, so causes are values, not arguments.

    Attributes:
        channels: of all the variables together.
        flow: the states' rates of change, noise included.
        readout: every state, cause and output, the outputs without their own noise.
        observe: the outputs with their noise.
        states, noises, inputs, reported, observed, weights: where each name lies in its vector.
        parts: where "states", "noises", "inputs", "time" and "weights" lie in the argument.
    """

    def __init__(
        self, equations: dict[str, Equation], variables: dict[str, Variable], parameters: dict[str, Parameter]
    ) -> None:
        self.equations, self._variables, self._parameters = equations, variables, parameters
        self.channels = sum(variable.size for variable in variables.values())
        self._order = _evaluation_order(equations)
        self._entries = {name: _entries(parameter) for name, parameter in parameters.items()}

        def of(*roles: str) -> dict[str, int]:
            return {v.name: v.size for role in roles for v in variables.values() if v.role == role}

        groups = {
            "states": of("state"),
            "noises": of("state", "cause", "output"),
            "inputs": of("input"),
            "time": {"t": 1},
            "weights": {name: len(p.places) for name, p in parameters.items() if len(p.places)},
        }
        self.states, self.noises, self.inputs, _, self.weights = map(spans, groups.values())
        self.reported, self.observed = self.noises, spans(of("output"))
        self.parts = spans({part: sum(sizes.values()) for part, sizes in groups.items()})

        self.graph = Graph()
        self.arguments = self.graph.symbols(self.parts["weights"].stop)
        named = {
            part: {name: self.arguments[self.parts[part]][span] for name, span in spans(sizes).items()}
            for part, sizes in groups.items()
        }
        given = named["states"] | named["inputs"] | named["time"]
        sides = self.right_sides(self.graph, given, self.arguments[self.parts["weights"]], named["noises"])
        noisy = {name: sides[name] + noise for name, noise in named["noises"].items()}
        self.flow = self._function([noisy[name] for name in self.states])
        self.observe = self._function([noisy[name] for name in self.observed])
        values = noisy | named["states"] | {name: sides[name] for name in self.observed}
        self.readout = self._function([values[name] for name in self.reported])

    def _function(self, parts: list[np.ndarray]) -> Function:
        outputs = [item for part in parts for item in part]
        function = _ModelFunction(self.graph, list(self.arguments), outputs, self.parts["time"].stop)
        function.channels = self.channels
        return function

    def right_sides(
        self,
        graph: Graph,
        given: Mapping[str, np.ndarray],
        weights: np.ndarray,
        noises: Mapping[str, np.ndarray] | None = None,
    ) -> dict[str, np.ndarray]:
        """The right side of each listed variable's equation, one sum per channel.

        `given` holds "t", the states and the inputs; `weights` holds the learnt entries. A cause or
        output that other equations use is taken from `given` if there, else its right side plus `noises`.
        """
        names: dict[str, Terms] = {canonical(name): value for name, value in given.items()}
        for name, (places, entries, learnt) in self._entries.items():
            if name in self.weights:
                entries = entries.astype(object)
                entries[learnt] = weights[self.weights[name]]
            shape = self._parameters[name].mean.shape
            names[canonical(name)] = entries.reshape(shape) if places is None else SparseTerms(shape, places, entries)
        expander, sides = Expander(graph, names), {}
        for equation in self._order:
            name = graph.label = equation.name
            try:
                value = expander.terms(equation.tree)
                if name in self._variables:
                    value = sides[name] = _fit(graph, value, self._variables[name])
            except ModelError as problem:
                raise equation.error(problem) from None
            if name not in given:
                names[canonical(name)] = value + noises[name] if noises and name in noises else value
        return sides

    def _degree(self, sums: list[Sum], *parts: str) -> float:
        return self.graph.degree(sums, [symbol for part in parts for symbol in self.arguments[self.parts[part]]])

    def _operands(self, function: Function, operations: tuple[str, ...] = _JUMPING) -> list[Sum]:
        return [side for _, node in function.nodes if node.operation in operations for side in (node.a, node.b)]

    @cached_property
    def linear(self) -> bool:
        """Whether it is linear in states and noises, so that the posterior is Gaussian."""
        return self._degree(self.flow.outputs + self.readout.outputs, "states", "noises") <= 1

    @cached_property
    def invariant(self) -> bool:
        """Whether it is linear in states, noises, inputs and time together."""
        return self._degree(self.flow.outputs + self.readout.outputs, "states", "noises", "inputs", "time") <= 1

    @cached_property
    def linear_flow(self) -> bool:
        """Whether the states' rates are linear in states and noises."""
        return self._degree(self.flow.outputs, "states", "noises") <= 1

    @cached_property
    def linear_outputs(self) -> bool:
        """Whether the outputs are linear in states and noises."""
        return self._degree(self.observe.outputs, "states", "noises") <= 1

    @cached_property
    def felt(self) -> np.ndarray:
        """The places of the states and noises that the outputs use."""
        columns = self.observe.slopes.columns
        return np.unique(columns[columns < self.parts["noises"].stop])

    @cached_property
    def jumps_with_states(self) -> bool:
        """Whether the flow jumps as a state or a noise changes, at moments that no step can be made to end on."""
        return self._degree(self._operands(self.flow), "states", "noises") > 0

    @cached_property
    def jumps_with_weights(self) -> bool:
        """Whether the flow jumps as a learnt weight changes, if only by moving the time of a switch."""
        return self._degree(self._operands(self.flow), "weights") > 0

    @cached_property
    def jumps(self) -> bool:
        """Whether the flow or the outputs jump as a state, a noise or a learnt weight changes.

        A weight that only moves the time of a switch in the flow does not count, since the states follow it smoothly.
        """
        switches = [[node.a, node.b] for _, node in self.flow.nodes if node.operation in _JUMPING]
        untimed = [side for sides in switches if not self._degree(sides, "time") for side in sides]
        in_outputs = self._degree(self._operands(self.observe), "states", "noises", "weights") > 0
        return self.jumps_with_states or in_outputs or self._degree(untimed, "weights") > 0

    @cached_property
    def kinked_outputs(self) -> bool:
        """Whether the outputs have a corner or a jump in the states or noises."""
        return self._degree(self._operands(self.observe, _JUMPING + _KINKED), "states", "noises") > 0

    @cached_property
    def parents(self) -> dict[str, set[str]]:
        """The listed variables that each listed variable's equation uses, through any abbreviations."""
        listed = {canonical(name): name for name in self._variables}
        reach: dict[str, set[str]] = {}
        for equation in self._order:
            found = [{listed[n]} if n in listed else reach.get(n, set()) for n in equation.uses]
            reach[canonical(equation.name)] = set().union(*found)
        return {name: reach.get(key, set()) for key, name in listed.items()}


def _evaluation_order(equations: dict[str, Equation]) -> list[Equation]:
    algebraic = {canonical(name): e for name, e in equations.items() if not e.differential}
    needs = {name: sorted(equation.uses & algebraic.keys()) for name, equation in algebraic.items()}
    try:
        order = [algebraic[name] for name in graphlib.TopologicalSorter(needs).static_order()]
    except graphlib.CycleError as cycle:
        loop = cycle.args[1]
        raise algebraic[loop[0]].error(
            f"it depends on itself ({' -> '.join(loop[:12])}). Break the loop, or make one of them a state."
        ) from None
    return order + [equation for equation in equations.values() if equation.differential]


def _entries(parameter: Parameter) -> tuple[np.ndarray | None, np.ndarray, np.ndarray]:
    """The places that matter, or None for all; the numbers there; and which of those are learnt."""
    mean = parameter.mean
    if isinstance(mean, np.ndarray) and (
        mean.ndim < 2 or 2 * np.count_nonzero(parameter.learnt | (mean != 0)) > mean.size
    ):
        return None, mean.ravel(), parameter.places
    places = np.union1d(non_zeros(mean)[0], parameter.places)
    return places, values_at(mean, places), np.searchsorted(places, parameter.places)


def _fit(graph: Graph, value: Terms, variable: Variable) -> np.ndarray:
    """A right side as a vector of the variable's size."""
    if value.size not in (1, variable.size) or value.size != max(value.shape, default=1):
        raise ModelError(
            f'the right side has shape {value.shape}, but "{variable.name}" has size {variable.size}. '
            "Set its size or columns, or change the equation."
        )
    sums: list[Sum] = [graph.constant(item) for item in np.broadcast_to(written_out(value).ravel(), variable.size)]
    inner = [side for _, node in graph.needed(sums) for side in (node.a, node.b)]
    if not all(math.isfinite(weight) for item in sums + inner for weight in item.terms.values()):
        raise ModelError("a constant part of it is infinite or undefined, as 1/0 or log(-1) is. Check its numbers.")
    return as_objects(sums)
