"""What one copy of the circuit has beyond that of a linear model."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from pcsim.circuit.builder import TONIC, Builder
from pcsim.circuit.network import Port, at
from pcsim.gaussian.mixture.filtering import COMPONENTS
from pcsim.gaussian.mixture.regression import MASSES
from pcsim.model.algebra import Sum, as_objects, register_of
from pcsim.model.model import Model
from pcsim.schemes.marginal import passed_on
from pcsim.schemes.mixture import PRIOR_ENERGY, SENSORY_ENERGY, SPREAD
from pcsim.schemes.sampled.wiring import PRIOR, Wiring, error_population

SENSORY, COMPLEXITY = Port("energy.sensory"), Port("energy.prior")
_MOST_AXES, _MOST_SYNAPSES = 8, 4000  # of the spread, whose every point repeats the nonlinear equations' dendrites


class PopulationCode(NamedTuple):
    """The population code of a belief.

    Attributes:
        bent: the places among [states, noises] on which causes or outputs depend nonlinearly.
        masses: (point,), the weights of the centre, and of four points along each axis of those.
        spread: the variables that have units at the points.
    """

    bent: np.ndarray
    masses: np.ndarray
    spread: list[str]

    @classmethod
    def of(cls, model: Model) -> "PopulationCode":
        dynamics, graph = model.dynamics, model.dynamics.graph
        unknown = dynamics.arguments[: dynamics.parts["noises"].stop]
        nodes = (Sum(graph, {register: 1.0}) for register, _ in graph.needed(dynamics.readout.outputs))
        curved = [node for node in nodes if graph.degree([node], unknown) > 1]
        read = {register for _, node in graph.needed(curved) for side in (node.a, node.b) for register in side.terms}
        bent = np.flatnonzero([register_of(symbol) in read for symbol in unknown])
        axes = min(len(bent), _MOST_AXES, _MOST_SYNAPSES // (4 * len(dynamics.readout.tape.weights) + 1))
        return cls(bent, np.array([1 - axes * sum(MASSES), *MASSES * axes]), [])

    def right_sides(self, model: Model, builder: Builder, given: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """Those of nonlinear causes and outputs are averaged over units that it places, and notes in `spread`."""
        dynamics, graph, points = model.dynamics, builder.graph, len(self.masses) - 1
        sides = dynamics.right_sides(graph, given, builder.weights)
        unknown = [symbol for name in dynamics.reported for symbol in given[name]]
        curved = [name for name in sides if name not in dynamics.states and graph.degree([*sides[name]], unknown) > 1]
        around = {}
        for name in (name for name in dynamics.reported if points and any(name in dynamics.parents[c] for c in curved)):
            size = model.variables[name].size
            port = builder.place(SPREAD, f"{name}.spread", points * size, name)
            centres = np.tile(np.eye(size), (points, 1))
            builder.connect(f"{name}.spread", [Port(f"{name}.prediction")], at([port], "centre"), centres)
            around[name] = builder.symbols(port).reshape(points, size)
            self.spread.append(name)
        every = [sides]
        for point in range(points * bool(around)):
            moved = {name: symbols[point] for name, symbols in around.items()}
            every.append(dynamics.right_sides(graph, given | moved, builder.weights))
        return sides | {
            name: as_objects([graph.total(each, self.masses) for each in zip(*(at_point[name] for at_point in every))])
            for name in (curved if around else ())
        }


def wire_copies(wiring: Wiring, code: PopulationCode) -> tuple[Wiring, np.ndarray, np.ndarray]:
    """Complete a wiring. Also returns which rows of the gain have a "jump", and the latents that are `passed_on`."""
    circuit, latents, builder = wiring.circuit, wiring.latents, Builder.continuing(wiring.circuit)

    def plastic(name: str, sources: list[Port], targets: list[Port]) -> None:
        shape = builder.size(targets), 1 if sources == [TONIC] else builder.size(sources)
        builder.connect(name, sources, targets, np.zeros(shape), np.ones(shape))

    corrected = [port for port in circuit.projections["gain"].targets if port.population != PRIOR.population]
    jumps = [port.population.removesuffix(".error") not in wiring.basis.relays for port in corrected]
    plastic("jump", [TONIC], at([port for port, jump in zip(corrected, jumps) if jump], "jump"))
    senses = [Port(f"{name}.sense") for name in latents.model.dynamics.observed]
    plastic("offset", [TONIC], at(senses, "offset"))
    if code.spread:
        plastic("spread", [TONIC], [Port(f"{name}.spread", "offset") for name in code.spread])

    own = np.array([k for source in passed_on(latents) for k in range(source.span.start, source.span.stop)], int)
    noises = [Port(error_population(source.variable), "moved") for source in passed_on(latents)]
    builder.place(SENSORY_ENERGY, SENSORY.population, latents.observation.channels)
    plastic(SENSORY.population, at(senses, "mismatch") + noises, at([SENSORY], "drive"))
    counted = np.flatnonzero(~np.isin(wiring.support, own))
    builder.place(PRIOR_ENERGY, COMPLEXITY.population, max(len(counted), 1))
    for name, sources, units in (
        ("pull", [PRIOR], counted),
        ("shift", at(wiring.hidden, "moved"), wiring.support[counted]),
    )[: 2 * bool(len(counted))]:
        targets = at([COMPLEXITY], name)
        builder.project(f"energy.{name}", sources, targets, units, np.arange(len(units)), np.ones(len(units)))
    modulators = {name: value for name, value in circuit.modulators.items() if name != "relax"} | {"stride": 1.0}
    circuit = replace(builder.circuit(circuit.phases, modulators), copies=COMPONENTS)
    return wiring._replace(circuit=circuit), np.repeat(jumps, [builder.size([port]) for port in corrected]), own
