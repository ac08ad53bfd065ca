"""The `sampled` circuit, rewired to suit spikes.

Its error units settle in a few milliseconds, and bursts waste neurons. Here they hold each innovation ξ
for a time T while the other units move steadily, dμ/dt = K ξ / T. To stay steady, the error units add back
what they have explained so far, through synapses among themselves. The predictions of causes and outputs
are sums within dendrites, and read-out units average each estimate over a pause.
"""

import math
from dataclasses import replace

import numpy as np

from pcsim.circuit.network import Circuit, Phase, Population, Port, Projection
from pcsim.circuit.sampled.wiring import PHASE_SECONDS, PRIOR, READOUT, Wiring
from pcsim.circuit.sampled.schedule import Schedule
from pcsim.data.trial import Trial
from pcsim.errors import InputError
from pcsim.gaussian.invariant import InvariantSystem
from pcsim.gaussian.latents import Clock, Latents
from pcsim.model.model import Model
from pcsim.model.noise import Chain

HOLD = Phase("hold", 0.065, 13)
REPORT = Port("report")
_RELEASE, _AVERAGE = Phase("release", 0.04, 1), Phase("average", 0.015, 3)
_AFTER_SWEEP = (HOLD, Phase("drain", 0.015, 3), _AVERAGE, Phase("wait", 0.005, 1))
_TURNS, _SLOWEST = 10, 100  # radians that a sweep of the usual length can turn; how much longer it may be

_CORRECTION = "(1 - sweep) * gain / duration"
_MOVED = f"\ndmoved/dt = {_CORRECTION}"
_SENSORY = """
value = listening * (drive + expected)
dexpected/dt = feedback / duration
dexplained/dt = value / duration
"""
_LISTENING = {"hold": "listening = 1\nexpected = 0\nexplained = 0", "drain": "listening = 0"}


def chain_order(model: Model, neurons: int) -> int:
    """How many derivatives each smooth noise can carry, if each unit is to have enough neurons."""
    latents = Latents(model, 1.0, 0)
    chains = sum(s.channels for s in latents.sources if s.variable.smoothness and s.variable.kernel == "gaussian")
    fits = (order for order, each in ((8, 14), (4, 8), (2, 4)) if each * (latents.size + order * chains) <= neurons)
    return next(fits, 1)


def sweep_for(model: Model, trial: Trial, order: int, steps: int) -> tuple[int, int]:
    """The rate circuit's steps in a sweep, at least `steps`, and the slowness that lets spikes keep up."""
    clock = Clock(trial.time)
    latents = Latents(model, clock.tick, order)
    drifts = [source.form.drift for source in latents.sources if isinstance(source.form, Chain)]
    if model.dynamics.invariant:
        drifts.append(InvariantSystem(latents).state_matrix)
    fastest = max((np.abs(np.linalg.eigvals(drift)).max(initial=0) for drift in drifts), default=0)
    turns = fastest * clock.tick * Schedule(clock, bridge=not model.static).lengths.max()
    steps = max(steps, math.ceil(turns / 0.25), 8 if model.dynamics.invariant else 16)
    if (slowness := math.ceil(steps * 0.25 / _TURNS)) > _SLOWEST:
        raise InputError(
            f"the states or their noise turn about {steps // 4:,} radians between samples, and spikes can follow "
            f"{_TURNS * _SLOWEST:,}. Use white noise where the smoothness is so short, or the rate solver."
        )
    return steps, slowness


def wire_held(wiring: Wiring, outputs: list[str], slowness: int) -> Circuit:
    """The rewired circuit. `outputs` are the sensory error populations; the sweep takes `slowness` times longer.

    A sensory error unit's "explained" ends as its innovation. Each unit's "lost" stays 0 until it spikes.
    """
    circuit, latents = wiring.circuit, [port.population for port in wiring.latents]
    releases = any("hold" in circuit.populations[name].on_enter for name in latents)
    seconds = slowness * PHASE_SECONDS - releases * _RELEASE.seconds
    constants = {"duration": HOLD.seconds, "haste": PHASE_SECONDS / seconds}

    def rewired(old: Population) -> Population:
        new = replace(old, constants=constants, held=(*old.held, "lost"))
        if old.name in outputs:
            return replace(new, equations=_SENSORY, held=("listening", "lost"), on_enter=_LISTENING)
        if old.name in latents and "hold" in old.on_enter:  # a white cause, which is drawn afresh
            equations = f"dvalue/dt = {_CORRECTION} - release * arrives * former / {_RELEASE.seconds}{_MOVED}"
            events = {"sweep": "moved = 0", "release": "former = value"}
            return replace(new, equations=equations, held=("former", "lost"), on_enter=events)
        if old.name in latents:
            flow = "(drive + noise)" if old.role == "prediction" else "drive"
            return replace(new, equations=f"dvalue/dt = sweep * haste * pace * {flow} + {_CORRECTION}{_MOVED}")
        if old.name == READOUT.population:
            return replace(old, equations=f"dvalue/dt = {_CORRECTION}{_MOVED}", constants=constants)
        if old.name == PRIOR.population:
            return replace(old, role="dendrite", equations=f"dvalue/dt = {_CORRECTION}", constants=constants)
        if old.role == "error":
            return replace(new, equations="value = gain", on_enter={})
        if "sweep" in old.equations:
            return replace(old, equations=old.equations.replace("sweep", "sweep * haste"), constants=constants)
        return replace(old, role="dendrite") if old.role == "prediction" else old

    populations = {name: rewired(population) for name, population in circuit.populations.items()}
    each = np.arange(sum(populations[port.population].size for port in wiring.reported))
    averaging = f"dvalue/dt = average * drive / {_AVERAGE.seconds}"
    populations[REPORT.population] = Population(
        REPORT.population, len(each), "readout", averaging, on_enter={"average": "value = 0"}
    )

    errors, channels = tuple(map(Port, outputs)), sum(populations[name].size for name in outputs)
    feedback, (post, pre) = circuit.projections["explained"].targets, np.indices((channels, channels))
    into_report = (REPORT._replace(variable="drive"),)
    projections = dict(circuit.projections) | {
        "gain": replace(circuit.projections["gain"], sources=errors),
        "explained": Projection("explained", errors, feedback, pre.ravel(), post.ravel(), np.zeros(pre.size)),
        "report": Projection("report", tuple(wiring.reported), into_report, each, each, np.ones(len(each))),
    }
    if "shift" in projections:
        projections["shift"] = replace(projections["shift"], sources=(REPORT, READOUT))
    phases = (circuit.phases[0]._replace(seconds=seconds), *[_RELEASE] * releases, *_AFTER_SWEEP)
    return Circuit(populations, projections, phases, circuit.modulators)
