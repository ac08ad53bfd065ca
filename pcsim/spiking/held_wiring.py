"""The `sampled` circuit, rewired to suit spikes.

Its error units settle in a few milliseconds, and bursts waste neurons. Here they hold each innovation ξ
for a time T while the other units move steadily, dμ/dt = K ξ / T. To stay steady, the error units add back
what they have explained so far, through synapses among themselves. The predictions of causes and outputs
are sums within dendrites, and read-out units average each estimate over a pause.

Nonlinear outputs need their gains refreshed on the way, so there the units still descend, though gently.
The error units then keep an echo of the others' corrections in their own dendrites.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from pcsim.circuit.builder import Builder
from pcsim.circuit.network import Circuit, Phase, Population, Port
from pcsim.data.trial import Trial
from pcsim.discretisation.invariant import InvariantSystem
from pcsim.discretisation.latents import Clock, Latents
from pcsim.errors import InputError
from pcsim.model.model import Model
from pcsim.schemes.links import SHARED, sharing
from pcsim.schemes.sampled.schedule import Schedule
from pcsim.schemes.sampled.wiring import PHASE_SECONDS, PRIOR, READOUT, Wiring

REPORT, ECHO = Port("report"), Port("echo")
HOLD_SECONDS, DESCENT_STEP = 0.065, 0.004
_RELEASE, _WAIT = Phase("release", 0.04, 1), Phase("wait", 0.005, 1)
_TURNS, _SLOWEST = 10, 100  # radians that a sweep of the usual length can turn; how much longer it may be


class _Manner(NamedTuple):
    """How a sample is taken in: the rate at which a unit corrects its `{}`, the error units' equations,
    the phases from the hold on, and that in which the error units stop listening."""

    correction: str
    sensory: str
    phases: tuple[Phase, ...]
    silence: str


_STEADY = _Manner(
    f"(1 - sweep) * gain / {HOLD_SECONDS}",
    f"value = listening * (drive + expected)\ndexpected/dt = feedback / {HOLD_SECONDS}\n"
    f"dexplained/dt = value / {HOLD_SECONDS}",
    (Phase("hold", HOLD_SECONDS, 13), Phase("drain", 0.015, 3), Phase("average", 0.015, 3), _WAIT),
    "drain",
)


def _descending(steps: int) -> _Manner:
    hold, average = (
        Phase(name, n * DESCENT_STEP, n) for name, n in (("hold", steps - steps // 4), ("average", steps // 4))
    )
    return _Manner(
        f"hold * relax * (gain - {{}}) / {DESCENT_STEP}",
        f"value = listening * (drive + feedback)\ndexplained/dt = average * value / {average.seconds}",
        (hold, average, _WAIT),
        "wait",
    )


def chain_order(model: Model, neurons: int) -> int:
    """How many derivatives each smooth noise can carry, if each unit is to have enough neurons."""
    latents = Latents(model, 1.0, 0)
    chains = sum(s.channels for s in latents.sources if s.variable.smoothness and s.variable.kernel == "gaussian")
    fits = (order for order, each in ((7, 17), (4, 10), (2, 5)) if each * (latents.size + order * chains) <= neurons)
    return next(fits, 1)


def sweep_for(model: Model, trial: Trial, order: int) -> int:
    """The rate circuit's steps in a sweep, as far as they can be told before it runs."""
    clock = Clock(trial.time)
    latents = Latents(model, clock.tick, order)
    rates = InvariantSystem(latents).rates if model.dynamics.invariant else np.empty(0)
    fastest = np.abs(rates).max(initial=latents.fastest_chain())
    turns = fastest * clock.tick * Schedule(clock, bridge=not model.static).lengths.max()
    return max(math.ceil(turns / 0.25), 8 if model.dynamics.invariant else 16)


def slowness_for(steps: int) -> int:
    """How many times longer than usual a sweep of this many steps must take for spikes to keep up."""
    if (slowness := math.ceil(steps * 0.25 / _TURNS)) > _SLOWEST:
        raise InputError(
            f"the states or their noise turn about {steps // 4:,} radians between samples, and spikes can "
            f"follow {_TURNS * _SLOWEST:,}. Use white noise where smoothness is so short, or the rate solver."
        )
    return slowness


def wire_held(wiring: Wiring, outputs: list[str], slowness: int) -> Circuit:
    """The rewired circuit. `outputs` are the sensory error populations, and `slowness` stretches the sweep.

    A sensory error unit's "explained" ends as its innovation. Each unit's "lost" stays 0 until it spikes.
    """
    circuit, latents = wiring.circuit, [port.population for port in wiring.latents]
    descends = "relax" in circuit.modulators
    manner = _descending(circuit.phases[1].steps) if descends else _STEADY
    releases = any("hold" in circuit.populations[name].on_enter for name in latents)
    seconds = slowness * PHASE_SECONDS - releases * _RELEASE.seconds - descends * _WAIT.seconds
    sweep = f"sweep * {PHASE_SECONDS / seconds!r}"
    corrected = "dvalue/dt = {0}\ndmoved/dt = {0}".format(manner.correction.format("moved"))
    cleared = f"dvalue/dt = {manner.correction.format('value')}"

    def rewired(old: Population) -> Population:
        new = replace(old, constants={}, held=("lost",))
        if old.name in outputs:
            states = "".join(f"\n{name} = 0" for name in ("explained", "expected") if name in manner.sensory)
            events = {"hold": f"listening = 1{states}", manner.silence: "listening = 0"}
            return replace(new, equations=manner.sensory, held=("listening", "lost"), on_enter=events)
        if old.name in latents and "hold" in old.on_enter:  # a white cause, which is drawn afresh
            equations = corrected.replace("=", f"= -release * arrives * former / {_RELEASE.seconds} +", 1)
            events = {"sweep": "moved = 0", "release": "former = value"}
            return replace(new, equations=equations, held=("former", "lost"), on_enter=events)
        if old.name in latents:
            flow = "(drive + noise)" if old.role == "prediction" else "drive"
            return replace(new, equations=corrected.replace("=", f"= {sweep} * pace * {flow} +", 1))
        if old.name == READOUT.population:
            return replace(old, equations=corrected, constants={})
        if old.name == PRIOR.population:
            return replace(old, role="dendrite", equations=cleared, constants={})
        if old.role == "error":
            return replace(new, equations="value = gain", on_enter={})
        role = "dendrite" if old.role == "prediction" else old.role
        return replace(old, role=role, equations=old.equations.replace("sweep", sweep))

    builder, errors = Builder(np.empty(0)), list(map(Port, outputs))
    builder.populations = {name: rewired(population) for name, population in circuit.populations.items()}
    for name, old in circuit.populations.items():
        if "neighbours" in old.equations:
            builder.add(replace(new := builder.populations[name], equations=new.equations + sharing()))
    for name, projection in circuit.projections.items():  # here a sensory error's value is its innovation
        sources = (Port(p.population) if p.variable == "innovation" else p for p in projection.sources)
        builder.projections[name] = replace(projection, sources=tuple(sources))
    # Linked white errors correct the states a synapse later, so their share is echoed from their own spikes.
    correcting = errors + [Port(f"{name}.error", SHARED) for name in wiring.basis.relays]
    width, channels, echoed = (
        sum(circuit.populations[p.population].size for p in ports) for ports in (wiring.reported, errors, correcting)
    )
    averaging = f"dvalue/dt = average * drive / {manner.phases[-2].seconds}"
    builder.add(Population(REPORT.population, width, "readout", averaging, on_enter={"average": "value = 0"}))
    builder.connect("report", wiring.reported, [REPORT._replace(variable="drive")], np.eye(width))
    if "shift" in circuit.projections:
        builder.projections["shift"] = replace(circuit.projections["shift"], sources=(REPORT, READOUT))

    def plastic(name: str, sources: list[Port], targets: Sequence[Port], *shape: int) -> None:
        builder.connect(name, sources, targets, np.zeros(shape), np.ones(shape))

    feedback, support = circuit.projections["explained"].targets, len(wiring.support)
    if descends:
        builder.add(Population(ECHO.population, support, "dendrite", cleared, on_enter={"sweep": "value = 0"}))
        plastic("echo", correcting, [ECHO._replace(variable="gain")], support, echoed)
    plastic("explained", [ECHO] if descends else correcting, feedback, channels, support if descends else echoed)
    phases = (circuit.phases[0]._replace(seconds=seconds), *[_RELEASE] * releases, *manner.phases)
    return builder.circuit(phases, circuit.modulators)
