"""Mirror images: other weights that predict the data just as well, so that only the prior can choose among them.

They are read from the equations. Weights may change sign, along with hidden states and causes; a phase may move by
half turns; and parts of the same form may change places.
"""

import itertools
import math
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from pcsim.model.algebra import ONE, Sum, register_of
from pcsim.model.dynamics import Dynamics
from pcsim.model.model import Model
from pcsim.model.operations import NAMES
from pcsim.model.unknowns import Unknowns

Mirror = Callable[[np.ndarray], np.ndarray]

_ODD, _EVEN = ("sin", "tan", "asin", "atan", "sinh", "tanh", "sign"), ("cos", "cosh", "abs")
_PAIRED = 24  # mirrors, up to which they are also tried two at a time
_EXCHANGED = 40  # weights, past which parts of the same form are not looked for, since that costs their cube
_GAIN = 0.1  # nats of prior that make an image worth a climb


def likeliest_image(unknowns: Unknowns, vector: np.ndarray, kept: np.ndarray) -> np.ndarray | None:
    """The image of `vector` that the prior likes best; None if that is itself. Only `kept` entries are not 0."""
    count, model = len(unknowns.model.weights), unknowns.model
    mean, precision, weights = unknowns.mean[:count], unknowns.precision[:count], vector[:count]
    periods = _periods(model.dynamics) * kept[:count]

    def wrapped(values: np.ndarray) -> np.ndarray:
        return values - periods * np.rint((values - mean) / np.where(periods, periods, np.inf))

    def cost(values: np.ndarray) -> float:
        return math.inf if values[~kept[:count]].any() else 0.5 * precision @ (values - mean) ** 2

    mirrors = list(_exchanges(model.dynamics, mean, precision))
    if periods.any() or (weights * mean < 0).any():
        mirrors += _reflections(model, periods)
    best = wrapped(weights)
    while mirrors:
        images = [mirror(best) for mirror in mirrors]
        images += [mirror(image) for image in images for mirror in mirrors] if len(mirrors) <= _PAIRED else []
        if cost(image := min(map(wrapped, images), key=cost)) > cost(best) - 1e-9:
            break
        best = image
    return np.append(best, vector[count:]) if cost(best) < cost(weights) - _GAIN else None


def _registers(dynamics: Dynamics, part: str) -> list[int]:
    return [register_of(symbol) for symbol in dynamics.arguments[dynamics.parts[part]]]


def _periods(dynamics: Dynamics) -> np.ndarray:
    """(weight,), a whole turn of each that is only ever a phase; 0 for the rest."""
    sides = dynamics.flow.outputs + dynamics.observe.outputs
    nodes = [node for _, node in dynamics.graph.needed(sides)]
    waves = [node.a for node in nodes if node.operation in ("sin", "cos")]
    sides += [side for node in nodes if node.operation not in ("sin", "cos") for side in (node.a, node.b)]
    elsewhere = {register for side in sides for register in side.terms}
    rates = (
        set() if weight in elsewhere else {abs(wave.terms[weight]) for wave in waves if weight in wave.terms}
        for weight in _registers(dynamics, "weights")
    )
    return np.array([2 * math.pi / rate.pop() if len(rate) == 1 else 0.0 for rate in rates])


def _reflections(model: Model, periods: np.ndarray) -> list[Mirror]:
    """A basis of the changes of sign, and half turns, that leave the outputs as they were.

    Each possible change is a bit. A value's parity is the set of those that negate it, and the terms of a sum must
    change together. That makes linear equations modulo 2.
    """
    dynamics, pivots = model.dynamics, dict[int, int]()
    states, noises, weights = (_registers(dynamics, part) for part in ("states", "noises", "weights"))
    half_turns = {weight: 1 << k for k, weight in enumerate(np.array(weights, int)[periods > 0].tolist())}
    parity = {register: 1 << k for k, register in enumerate(states + noises + weights, len(half_turns))}
    changes = [*half_turns.values(), *parity.values()]

    def forbid(bits: int) -> None:
        while bits and (known := pivots.setdefault(bits.bit_length(), bits)):
            bits ^= known

    def of(side: Sum) -> int:
        first, *others = [parity.get(register, 0) for register in side.terms] or [0]
        for other in others:
            forbid(first ^ other)
        return first

    for register, (operation, first, second, _) in dynamics.graph.needed(
        dynamics.flow.outputs + dynamics.observe.outputs
    ):
        a, b, power = of(first), of(second), second.number if operation == "power" else None
        if operation in ("multiply", "divide", *_ODD) or (power and power % 2 == 1):
            parity[register] = a ^ b
        elif operation not in _EVEN and not (power and power % 2 == 0):
            forbid(a)
            forbid(b)
        parity[register] = parity.get(register, 0) ^ sum(half_turns.get(term, 0) for term in first.terms)
    for state, rate in zip(states, dynamics.flow.outputs):
        forbid(parity[state] ^ of(rate))
    for output in dynamics.observe.outputs:
        forbid(of(output))
    for variable in model.having("state", "cause", "output"):
        own = [parity[noise] for noise in noises[dynamics.noises[variable.name]]]
        for other in own if variable.lateral else ():
            forbid(own[0] ^ other)
        if variable.start is not None and variable.start_sd is not None:  # a start within its s.d. of 0 hardly tells
            for channel in np.flatnonzero(np.abs(variable.start) > variable.start_sd):
                forbid(parity[states[dynamics.states[variable.name]][channel]])

    mirrors: list[Mirror] = []
    for bits in (change for change in changes if change.bit_length() not in pivots):
        for top in sorted(pivots):
            bits |= ((pivots[top] & bits).bit_count() % 2) << (top - 1)
        signs = np.array([-1.0 if parity[weight] & bits else 1.0 for weight in weights])
        shifts = periods / 2 * [bool(half_turns.get(weight, 0) & bits) for weight in weights]
        if (signs < 0).any() or shifts.any():
            mirrors.append(partial(lambda signs, shifts, values: signs * values + shifts, signs, shifts))
    return mirrors


def _exchanges(dynamics: Dynamics, mean: np.ndarray, precision: np.ndarray) -> Iterator[Mirror]:
    """For each two weights with the same place in the equations but different priors, the swap of their parts."""
    weights = _registers(dynamics, "weights")
    if len(weights) > _EXCHANGED or len({*zip(mean, precision)}) < 2:
        return
    form, found = (
        partial(_form, dynamics, dynamics.graph.needed(dynamics.flow.outputs + dynamics.observe.outputs)),
        set(),
    )
    places = [form(weight) for weight in weights]
    alike = [k for k, place in enumerate(places) if places.count(place) > 1]
    for i, j in itertools.combinations(alike, 2):
        if places[i] != places[j] or (mean[i], precision[i]) == (mean[j], precision[j]) or (i, j) in found:
            continue
        here, there = ([form(weights[a], weights[b], weights[k]) for k in alike] for a, b in ((i, j), (j, i)))
        if sorted(here) == sorted(there):
            order = np.arange(len(weights))
            order[np.array(alike)[np.argsort(here, kind="stable")]] = np.array(alike)[np.argsort(there, kind="stable")]
            found |= set(enumerate(order.tolist()))
            yield partial(np.take, indices=order)


def _form(dynamics: Dynamics, nodes: list, *marked: int) -> int:
    """A hash of the equations that tells no two states, noises or weights apart, except the `marked` weights."""
    states = _registers(dynamics, "states")
    colour = {
        register: k for k, part in enumerate(("states", "noises", "weights")) for register in _registers(dynamics, part)
    }
    colour |= {
        register: -2 - register for register in (ONE, *_registers(dynamics, "inputs"), *_registers(dynamics, "time"))
    }
    colour |= {register: 3 + k for k, register in enumerate(marked)}

    def of(side: Sum) -> int:
        return hash(tuple(sorted((colour[register], weight, weight < -1) for register, weight in side.terms.items())))

    for _ in range(3 if states else 1):  # each round tells a state what drives those that drive it
        for register, (operation, a, b, _) in nodes:
            sides = sorted((of(a), of(b))) if operation == "multiply" else (of(a), of(b))
            colour[register] = hash((NAMES.index(operation), *sides))
        rates = [hash((colour[state], of(rate))) for state, rate in zip(states, dynamics.flow.outputs)]
        outputs = tuple(map(of, dynamics.observe.outputs))
        colour |= dict(zip(states, rates))
    return hash((outputs, *sorted(rates)))
