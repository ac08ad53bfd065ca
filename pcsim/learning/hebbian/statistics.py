"""Which units each learnt entry listens to, and its statistic."""

from functools import partial
from typing import NoReturn

import numpy as np
from scipy.sparse import csr_array

from pcsim.circuit.network import Port
from pcsim.circuit.rules import Reader
from pcsim.errors import ModelError
from pcsim.model.algebra import ONE, register_of
from pcsim.model.unknowns import Unknowns
from pcsim.schemes.window.wiring import WindowWiring
from pcsim.support.compiling import compiled


def _refuse(what: str) -> NoReturn:
    raise ModelError(f'model: the window circuit cannot learn with {what}. Use scheme="sampled".')


class Statistics:
    """A term of a weight's statistic is a factor times a state's error times a state, a known input or 1."""

    def __init__(self, unknowns: Unknowns) -> None:
        self.unknowns, dynamics = unknowns, unknowns.model.dynamics
        _check(unknowns)
        states, inputs, weights = (
            [*dynamics.arguments[dynamics.parts[part]]] for part in ("states", "inputs", "weights")
        )
        sources = {register: k for k, register in enumerate([*map(register_of, [*states, *inputs]), ONE])}
        terms = [
            (entry, row, sources.get(register, -1), factor)
            for row, gradient in enumerate(dynamics.graph.gradients(dynamics.flow.outputs, weights))
            for entry, slope in gradient.items()
            for register, factor in slope.terms.items()
        ]
        table = np.array(terms, float).reshape(-1, 4).T
        self._terms, self._factors = table[:3].astype(int), table[3]
        if (self._terms[2] < 0).any():
            _refuse("a weight that multiplies anything but a state, a known input or a number")

    def _noises(self, wiring: WindowWiring) -> list[tuple[str, csr_array, bool]]:
        """Populations whose squares count, each with a sum from its rows to entries, and whether it has a leak."""
        unknowns, found = self.unknowns, []
        for level in wiring.levels:
            if (key := f"{level.variable.name}.noise") not in unknowns.spans:
                continue
            entries = unknowns.spans[key].start + unknowns.quantities[key].index.ravel()
            leaky = [(wiring.own_errors(level).populations[0], True)] if level.leak.any() else []
            for name, leaks in leaky + [(f"{level.name}.noise", False)] * bool(level.taps):
                rows = wiring.populations[name].rows
                places = entries.repeat(rows // len(entries)), np.arange(rows)
                found.append((name, csr_array((np.ones(rows), places), (unknowns.size, rows)), leaks))
        return found

    def listen(self, wiring: WindowWiring) -> None:
        """To the whole of a window that is filled afresh; otherwise to the lag that is about to leave."""
        self._wiring, self._squared = wiring, self._noises(wiring)
        self._lags = slice(0, None) if wiring.whole else slice(-1, None)

    def activity(self, read: Reader) -> list[np.ndarray]:
        """The errors and their inputs, (unit, node, lag, lane); then each noise's squares, (row, 1, 1, lane)."""
        wiring, lags, dynamics = self._wiring, self._lags, self.unknowns.model.dynamics
        errors = np.concatenate(
            [read(Port(f"{name}.error"))[:, : wiring.shape.lags][:, lags] for name in dynamics.states]
        )
        errors = errors.reshape(-1, wiring.shape.nodes, *errors.shape[1:])
        inputs = [wiring.read(read, name, True)[:, :, lags] for name in (*dynamics.states, *dynamics.inputs)]
        parts = [errors, np.concatenate([*inputs, np.ones_like(errors[:1])])]
        for name, _, leaks in self._squared:
            squares = (read(Port(name))[:, : wiring.populations[name].moving][:, lags] ** 2).sum(1)
            parts.append((squares * read(Port(name, "leak"))[:, 0] if leaks else squares)[:, None, None])
        return parts

    def __call__(self, activities: list[list[np.ndarray]]) -> np.ndarray:
        """(entry, lane), summed over them all. A pruned synapse carries nothing, but has a statistic like any other."""
        errors, inputs, *squares = (np.concatenate(parts, 2) for parts in zip(*activities))
        errors, inputs = (
            np.moveaxis(part, 3, 1).copy().reshape(len(part), part.shape[3], -1) for part in (errors, inputs)
        )
        totals = np.zeros((self.unknowns.size, errors.shape[1]))
        _add_products(self._terms, self._factors * self._wiring.tick, errors, inputs, totals)
        for (_, total, _), part in zip(self._squared, squares):
            totals += total @ part.sum((1, 2))
        return totals


def _check(unknowns: Unknowns) -> None:
    model, dynamics = unknowns.model, unknowns.model.dynamics
    states, weights = ([*dynamics.arguments[dynamics.parts[part]]] for part in ("states", "weights"))
    slopes = partial(dynamics.graph.gradients, dynamics.observe.outputs)
    if not model.linear:
        _refuse("nonlinear equations")
    if model.having("cause") or not len(states):
        _refuse("hidden causes, or with no states")
    if len({state for gradient in slopes(states) if len(gradient) == 1 for state in gradient}) < len(states):
        _refuse("hidden nodes: each state needs an output that shows it alone")
    if any(slopes(weights)):
        _refuse("a learnt weight in an output's equation")
    if any("t" in equation.uses for equation in dynamics.equations.values()):
        _refuse("equations that use the time")
    if model.table.memory:
        _refuse("memory; wake's forgetting does the same from day to day")
    for key, quantity in unknowns.quantities.items():
        if quantity.kind not in ("weight", "noise"):
            _refuse(f"a learnt {key}")


@compiled(fastmath=True)
def _add_products(
    terms: np.ndarray, factors: np.ndarray, errors: np.ndarray, inputs: np.ndarray, totals: np.ndarray
) -> None:
    for k in range(len(factors)):
        entry, own, other = terms[0, k], terms[1, k], terms[2, k]
        for lane in range(errors.shape[1]):
            total = np.float32(0)
            for moment in range(errors.shape[2]):
                total += errors[own, lane, moment] * inputs[other, lane, moment]
            totals[entry, lane] += factors[k] * total
