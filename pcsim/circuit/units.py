"""A population's equations, parsed once for every engine."""

import math
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from pcsim.circuit.network import Circuit, Population
from pcsim.model.algebra import Graph, Sum, register_of
from pcsim.model.expansion import Expander
from pcsim.model.syntax import Equation, parse_equations

_STEPWISE = THRESHOLD, RESET, EACH_STEP = "on threshold", "on spike", "each step"


class Unit(NamedTuple):
    """One unit's equations as sums over `graph`, whose symbols have `names` by register.

    `events` holds assignments by phase, and `stepwise` by THRESHOLD (to "excess"), RESET and EACH_STEP.
    """

    graph: Graph
    names: dict[int, str]
    rates: dict[str, Sum]
    instants: dict[str, Sum]
    events: dict[str, dict[str, Sum]]
    stepwise: dict[str, dict[str, Sum]]
    synaptic: tuple[str, ...]
    linear: bool

    def uses(self, expression: Sum) -> list[str]:
        sides = [expression, *(side for _, node in self.graph.needed([expression]) for side in node[1:3])]
        return sorted({self.names[r] for side in sides for r in side.terms if r in self.names})


def parse_unit(circuit: Circuit, population: Population, phase: str | None = None) -> Unit:
    """Its equations. Within a given `phase` the gates are numbers, so terms that are switched off vanish."""
    gates = {p.name: None if phase is None else float(p.name == phase) for p in circuit.phases}
    stepwise = {EACH_STEP: population.each_step} if population.each_step else {}
    if population.firing:
        stepwise |= {THRESHOLD: f"excess = {population.firing.excess}", RESET: population.firing.reset}
    return _parse(
        population.equations,
        tuple({**population.on_enter, **stepwise}.items()),
        tuple({**population.constants, **gates, **dict.fromkeys(circuit.modulators)}.items()),
        (*population.held, *population.links),
        population.gates,
        circuit.phases[0].name,
        ("value",) if population.role == "sense" else (),
    )


def slopes_of(kind: Population, name: str, variables: Sequence[str], **numbers: float) -> list[float]:
    """The slopes of a unit's equation for `name`, which given these `numbers` is linear in the `variables`."""
    unit = _parse(kind.equations, (), tuple(numbers.items()), ())
    side = (unit.rates | unit.instants)[name]
    slopes = {unit.names[register]: weight for register, weight in side.terms.items()}
    assert slopes.keys() == set(variables)
    return [slopes[variable] for variable in variables]


@lru_cache(512)
def _parse(
    text: str,
    on_enter: tuple[tuple[str, str], ...],
    shared: tuple[tuple[str, float | None], ...],
    held: tuple[str, ...],
    gates: tuple[str, ...] = (),
    first_phase: str = "",
    sensed: tuple[str, ...] = (),
) -> Unit:
    """Shut `gates` also clear the states, and whatever is `sensed`, as the first phase begins."""
    equations = parse_equations(text)
    events = {phase: parse_equations(statements) for phase, statements in on_enter}
    everything = [e for group in (equations, *events.values()) for e in group.values()]
    numbers = {name: np.array(value) for name, value in shared if value is not None}
    free = sorted(set(held).union(equations, gates, *(e.uses for e in everything)) - numbers.keys())
    graph = Graph()
    symbols = dict(zip(free, graph.symbols(len(free))))
    expander = Expander(graph, numbers | {name: np.array(symbol) for name, symbol in symbols.items()})

    def expand(group: Mapping[str, Equation], differential: bool) -> dict[str, Sum]:
        chosen = (e for e in group.values() if e.differential == differential)
        return {e.name: graph.constant(expander.expand(e.tree).item()) for e in chosen}

    rates, instants = expand(equations, True), expand(equations, False)
    assigned = {phase: expand(group, False) for phase, group in events.items()}
    if gates:
        cleared = {name: symbols[name] for name in (*rates, *set(sensed) & set(held))}
        assigned[first_phase] = cleared | assigned.get(first_phase, {})
        gate = math.prod(symbols[name] for name in gates)
        for group in (rates, instants, *(each for key, each in assigned.items() if key not in _STEPWISE)):
            group |= {name: gate * value for name, value in group.items()}
    own = [name for name in free if name not in dict(shared)]
    sums = [item for group in (rates, instants, *assigned.values()) for item in group.values()]
    stepwise = {key: assigned.pop(key) for key in _STEPWISE if key in assigned}
    return Unit(
        graph,
        {register_of(symbol): name for name, symbol in symbols.items()},
        rates,
        instants,
        assigned,
        stepwise,
        synaptic=tuple(name for name in own if name not in equations and name not in held),
        linear=not stepwise and graph.degree(sums, [symbols[name] for name in own]) <= 1,
    )
