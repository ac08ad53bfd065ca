"""The populations and projections of the `sampled` scheme."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from pcsim.circuit.builder import Builder
from pcsim.circuit.network import Circuit, Phase, Port, at
from pcsim.discretisation.latents import Latents
from pcsim.model.model import Model
from pcsim.model.noise import Held
from pcsim.model.quantities import Variable
from pcsim.model.tape import Function
from pcsim.schemes.links import linked, wire_links
from pcsim.schemes.sampled import Equations
from pcsim.schemes.sampled.basis import Basis

PHASE_SECONDS = 0.1
CLOCK, READOUT, PRIOR = Port("clock"), Port("readout"), Port("prior")
RightSides = Callable[[Model, Builder, dict[str, np.ndarray]], dict[str, np.ndarray]]  # given the units' symbols
Start = tuple[np.ndarray, np.ndarray, np.ndarray]  # the latents' mean, root and flat directions at the first sample


class Wiring(NamedTuple):
    """The circuit, and what its rules and read-out need to know of it.

    Attributes:
        lag: how many earlier samples `READOUT` holds.
        hold: the steps in which units are corrected, each lasting `span` time constants.
        hidden: ports that hold the latent vector, end to end, in `basis`.
        reported: ports that hold every reported channel.
        innovations: lists of ports, each over the output channels, whose sum is the whitened innovation.
        formulas: by projection, its weights as a function of the model's learnt weights.
    """

    circuit: Circuit
    latents: Latents
    start: Start
    lag: int
    hold: range
    span: float
    hidden: list[Port]
    reported: list[Port]
    innovations: list[list[Port]]
    basis: Basis
    formulas: dict[str, Function]

    @property
    def support(self) -> np.ndarray:
        """The latents that the outputs depend on; `PRIOR` has a unit for each."""
        return self.basis.support


def error_population(variable: Variable) -> str:
    """Where a variable's noise is estimated. An output's ".error" units are those at the senses."""
    return f"{variable.name}.noise" if variable.role == "output" else f"{variable.name}.error"


def wire_sampled(
    latents: Latents,
    equations: Equations,
    start: Start,
    lag: int,
    tau: float,
    sweep_steps: int,
    drive: np.ndarray,
    right_sides: RightSides | None = None,
) -> Wiring:
    """`drive` is [inputs, time] at the first sample. Any `right_sides` take the place of the model's own."""
    model, basis = latents.model, Basis(latents)
    dynamics, builder = model.dynamics, Builder(model.weights, tau=tau)

    def passed_on(name: str, signal: Port) -> Port:
        """Link a variable's error units, if it has links."""
        return wire_links(builder, model.variables[name], signal, *basis.links[name]) if name in basis.links else signal

    given = {}
    known = {v.name: (f"{v.name}.input", v.size, v.name) for v in model.having("input")}
    if any("t" in equation.uses for equation in dynamics.equations.values()):
        known["t"] = (CLOCK.population, 1, "")
    for name, place in known.items():
        first = {"value": drive[dynamics.inputs.get(name, slice(-1, None))]}
        given[name] = builder.symbols(builder.place(equations.known, *place, start=first))

    hidden = []
    for variable, form, _, span in latents.sources:
        kind = equations.white_cause if isinstance(form, Held) else equations.smooth_noise
        kind, size = linked(kind) if variable.lateral else kind, span.stop - span.start
        hidden.append(builder.place(kind, error_population(variable), size, variable.name, orders=form.size))
    for v in model.having("state", "cause", "output"):
        if v.role == "state":
            first = {"value": start[0][latents.states][dynamics.states[v.name]]}
            hidden.append(port := builder.place(equations.state, f"{v.name}.prediction", v.size, v.name, start=first))
        else:
            port = builder.place(equations.prediction, f"{v.name}.prediction", v.size, v.name)
        given[v.name] = builder.symbols(port)

    sides = (
        right_sides(model, builder, given)
        if right_sides
        else dynamics.right_sides(builder.graph, given, builder.weights)
    )
    for name, sums in sides.items():
        builder.wire(f"{name}.equation", [Port(f"{name}.prediction", "drive")], list(sums), name)
    drift = latents.noise_flow()[0]
    for (variable, _, _, span), port in zip(latents.sources, hidden):
        noise = [Port(f"{variable.name}.prediction", "noise")]
        builder.connect(f"{variable.name}.noise", [passed_on(variable.name, port)], noise, basis.noises[variable.name])
        if drift[span, span].any():
            builder.connect(f"{variable.name}.motion", [port], [port._replace(variable="drive")], drift[span, span])

    outputs, ascending = model.having("output"), []
    for v in outputs:
        expected = builder.place(equations.sense, f"{v.name}.sense", v.size, v.name)._replace(variable="expected")
        builder.connect(f"{v.name}.expected", [Port(f"{v.name}.prediction")], [expected], np.eye(v.size))
        kind = linked(equations.sensory, equations.innovation) if v.name in basis.sensory else equations.sensory
        signal = builder.place(kind, f"{v.name}.error", v.size, v.name)._replace(variable=equations.innovation)
        ascending.append(passed_on(v.name, signal) if v.name in basis.sensory else signal)

    corrected = list(hidden)  # everything that the sensory errors correct, in the order of the gain's rows
    reported = reported_ports(model)
    if lag:
        each = np.arange(lag * latents.noise_channels)
        corrected.append(builder.place(equations.earlier, READOUT.population, len(each)))
        onward = [READOUT._replace(variable="next")]
        builder.project("shift", [*reported, READOUT], onward, each, each, np.ones(len(each)))
    for name, span in latents.white_spans.items():
        kind = equations.relay if name in basis.links else equations.white_noise
        corrected.append(port := builder.place(kind, f"{name}.error", span.stop - span.start, name))
        if name in basis.links:
            states = [Port(f"{name}.prediction", "gain")]
            builder.connect(f"{name}.noise", [passed_on(name, port)], states, basis.noises[name])
    if len(basis.support):
        corrected.append(builder.place(equations.prior, PRIOR.population, len(basis.support)))

    def sensory(population: str, variable: str) -> list[Port]:
        return [Port(f"{v.name}.{population}", variable) for v in outputs]

    def gains(name: str, sources: list[Port], targets: list[Port], pattern: np.ndarray) -> None:
        builder.connect(name, sources, targets, np.zeros(pattern.shape), pattern)

    channels = latents.observation.channels
    gains("precision", sensory("sense", "mismatch"), sensory("error", "drive"), np.tri(channels))
    explained = np.zeros((channels, latents.size))
    explained[:, basis.support] = 1
    gains("explained", at(hidden, "moved"), sensory("error", "feedback"), explained)
    gains("gain", ascending, at(corrected, "gain"), np.ones((builder.size(corrected), channels)))

    hold = Phase("hold", PHASE_SECONDS, math.ceil(PHASE_SECONDS / tau - 1e-9))
    modulators = {"pace": 0.0, "departs": 1.0, "arrives": 1.0} | ({} if dynamics.linear_outputs else {"relax": 1.0})
    named = {phase for population in builder.populations.values() for phase in population.on_enter}
    later = [Phase(name, 0.0, 0) for name in sorted(named - {"sweep", "hold"})]  # for the caller to time
    circuit = builder.circuit([Phase("sweep", PHASE_SECONDS, sweep_steps), hold, *later], modulators)
    timing = range(sweep_steps, circuit.steps), hold.seconds / hold.steps / tau
    innovations = [sensory("error", "value"), sensory("error", "explained")]
    return Wiring(circuit, latents, start, lag, *timing, hidden, reported, innovations, basis, builder.formulas)


def reported_ports(model: Model) -> list[Port]:
    """An output is reported without its noise."""
    dynamics = model.dynamics
    return [Port(f"{name}.prediction", "drive" if name in dynamics.observed else "value") for name in dynamics.reported]
