"""The populations and projections of the `sampled` scheme.

In the sweep, states and noise chains follow the model's own motion, dμ/dt = u(μ), to the next sample.
In the hold they descend free energy along its natural gradient, dμ/dt = -P ∂F/∂μ / τ, which is the
ascending error K ξ less the distance that each unit has moved from its prior.
"""

from typing import Any, NamedTuple

import numpy as np

from pcsim.circuit.builder import Builder
from pcsim.circuit.network import Circuit, Phase, Population, Port
from pcsim.discretisation.latents import Latents
from pcsim.model.noise import Held
from pcsim.model.quantities import Variable
from pcsim.model.tape import Function
from pcsim.schemes.links import sharing, wire_links
from pcsim.schemes.sampled.basis import Basis

PHASE_SECONDS = 0.1
CLOCK, READOUT, PRIOR = Port("clock"), Port("readout"), Port("prior")

_SETTLE = "hold * (gain - {0}) / tau"
_MOVED = f"dmoved/dt = {_SETTLE.format('moved')}"
_FLOWING = f"dvalue/dt = sweep * pace * (drive + noise) + {_SETTLE.format('moved')}\n{_MOVED}"
_STILL = f"dvalue/dt = {_SETTLE.format('moved')}\n{_MOVED}"
_CLEARED = f"dvalue/dt = {_SETTLE.format('value')}"
_RELAY = "value = gain"  # it helps to correct the states, whose straight path a lag would bend
_RAMP = "dvalue/dt = sweep * slope"
_SENSORY = """
dvalue/dt = hold * (drive - value) / tau
dexplained/dt = hold * (feedback - explained) / tau
innovation = value + explained
"""


class Wiring(NamedTuple):
    """The circuit, and the ports by which a plan or a rule reaches it.

    Attributes:
        latents: ports that hold the latent vector, end to end, in `basis`.
        reported: ports that hold every reported channel.
        formulas: by projection, its weights as a function of the model's learnt weights.
    """

    circuit: Circuit
    latents: list[Port]
    reported: list[Port]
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
    latents: Latents, start: np.ndarray, lag: int, tau: float, sweep_steps: int, hold_steps: int, drive: np.ndarray
) -> Wiring:
    """`start` is the latents' mean at the first sample, and `drive` is [inputs, time] there."""
    model = latents.model
    dynamics, builder, timing = model.dynamics, Builder(model.weights), {"tau": tau}
    basis = Basis(latents)

    def add(name: str, size: int, role: str, equations: str, variable: str = "", **more: Any) -> Port:
        constants = timing if "tau" in equations else {}
        if not dynamics.linear_outputs:
            # The slope behind `feedback` changes as units move, so its past values would mislead them.
            equations = equations.replace("hold * (gain", "hold * relax * (gain").replace("+ explained", "+ feedback")
        return Port(builder.add(Population(name, size, role, equations, variable, constants=constants, **more)))

    def passed_on(name: str, signal: Port) -> Port:
        """Link a variable's error units, if it has links."""
        return wire_links(builder, model.variables[name], signal, *basis.links[name]) if name in basis.links else signal

    given = {}
    known = {v.name: (f"{v.name}.input", v.size) for v in model.having("input")}
    if any("t" in equation.uses for equation in dynamics.equations.values()):
        known["t"] = (CLOCK.population, 1)
    for name, (population, size) in known.items():
        serves = name if name in model.variables else ""
        held, jump = ("slope", "sample"), {"hold": "value = sample"}
        first = {"value": drive[dynamics.inputs.get(name, slice(-1, None))]}
        port = add(population, size, "sense", _RAMP, serves, held=held, on_enter=jump, start=first)
        given[name] = builder.symbols(port)

    latent_ports = []
    for source in latents.sources:
        held_cause = isinstance(source.form, Held)
        events = {"sweep": "moved = 0"} | ({"hold": "value = (1 - arrives) * value"} if held_cause else {})
        name, size = error_population(source.variable), source.span.stop - source.span.start
        equations = _STILL if held_cause else _FLOWING.replace("(drive + noise)", "drive")
        equations += sharing() if source.variable.lateral else ""
        latent_ports.append(
            add(name, size, "error", equations, source.variable.name, orders=source.form.size, on_enter=events)
        )
    for v in model.having("state", "cause", "output"):
        if v.role == "state":
            port = add(
                f"{v.name}.prediction",
                v.size,
                "prediction",
                _FLOWING,
                v.name,
                on_enter={"sweep": "moved = 0"},
                start={"value": start[latents.states][dynamics.states[v.name]]},
            )
            latent_ports.append(port)
        else:
            port = add(f"{v.name}.prediction", v.size, "prediction", "value = drive + noise", v.name)
        given[v.name] = builder.symbols(port)

    for name, sums in dynamics.right_sides(builder.graph, given, builder.weights).items():
        builder.wire(f"{name}.equation", [Port(f"{name}.prediction", "drive")], list(sums), name)
    drift = latents.noise_flow()[0]
    for (variable, _, _, span), port in zip(latents.sources, latent_ports):
        noise = [Port(f"{variable.name}.prediction", "noise")]
        builder.connect(f"{variable.name}.noise", [passed_on(variable.name, port)], noise, basis.noises[variable.name])
        if drift[span, span].any():
            builder.connect(f"{variable.name}.motion", [port], [port._replace(variable="drive")], drift[span, span])

    outputs, innovations = model.having("output"), []
    for v in outputs:
        sense = add(f"{v.name}.sense", v.size, "sense", "mismatch = value - expected", v.name, held=("value",))
        expected = [sense._replace(variable="expected")]
        builder.connect(f"{v.name}.expected", [Port(f"{v.name}.prediction")], expected, np.eye(v.size))
        linked, events = v.name in basis.sensory, {"sweep": "value = 0\nexplained = 0"}
        equations = _SENSORY.rstrip() + sharing("innovation") if linked else _SENSORY
        port = add(f"{v.name}.error", v.size, "error", equations, v.name, on_enter=events)
        innovation = port._replace(variable="innovation")
        innovations.append(passed_on(v.name, innovation) if linked else innovation)

    # Everything that the sensory errors correct, in the order of the gain's rows.
    corrected = list(latent_ports)
    reported = [
        Port(f"{name}.prediction", "drive" if name in dynamics.observed else "value") for name in dynamics.reported
    ]
    width = latents.noise_channels
    if lag:
        shift = {"sweep": "value = value + departs * (next - value)\nmoved = 0"}
        corrected.append(add(READOUT.population, lag * width, "readout", _STILL, on_enter=shift))
        onward = [READOUT._replace(variable="next")]
        units = np.arange(lag * width)
        builder.project("shift", [*reported, READOUT], onward, units, units, np.ones(len(units)))
    cleared = {"sweep": "value = 0"}
    for name, span in latents.white_spans.items():
        if name in basis.links:
            port = add(f"{name}.error", span.stop - span.start, "error", _RELAY + sharing(), name)
            states = [Port(f"{name}.prediction", "gain")]
            builder.connect(f"{name}.noise", [passed_on(name, port)], states, basis.noises[name])
        else:
            port = add(f"{name}.error", span.stop - span.start, "error", _CLEARED, name, on_enter=cleared)
        corrected.append(port)
    support = basis.support
    if len(support):
        corrected.append(add(PRIOR.population, len(support), "error", _CLEARED, on_enter=cleared))

    def sensory(population: str, variable: str) -> list[Port]:
        return [Port(f"{v.name}.{population}", variable) for v in outputs]

    def gains(name: str, sources: list[Port], targets: list[Port], pattern: np.ndarray) -> None:
        builder.connect(name, sources, targets, np.zeros(pattern.shape), pattern)

    channels, rows = len(latents.sensor), sum(builder.populations[port.population].size for port in corrected)
    gains("precision", sensory("sense", "mismatch"), sensory("error", "drive"), np.tri(channels))
    explained = np.zeros((channels, latents.size))
    explained[:, support] = 1
    gains("explained", [p._replace(variable="moved") for p in latent_ports], sensory("error", "feedback"), explained)
    gains("gain", innovations, [p._replace(variable="gain") for p in corrected], np.ones((rows, channels)))

    phases = [Phase("sweep", PHASE_SECONDS, sweep_steps), Phase("hold", PHASE_SECONDS, hold_steps)]
    modulators = {"pace": 0.0, "departs": 1.0, "arrives": 1.0} | ({} if dynamics.linear_outputs else {"relax": 1.0})
    circuit = builder.circuit(phases, modulators)
    return Wiring(circuit, latent_ports, reported, basis, builder.formulas)
