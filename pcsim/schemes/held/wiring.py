"""The held circuit's phases, and the units and synapses that it has beyond those of `sampled`."""

import math
from dataclasses import replace

import numpy as np

from pcsim.circuit.builder import Builder
from pcsim.circuit.network import Phase, Port, at
from pcsim.data.trial import Trial
from pcsim.discretisation.invariant import InvariantSystem
from pcsim.discretisation.latents import Clock, Latents
from pcsim.errors import InputError
from pcsim.model.model import Model
from pcsim.schemes.held import AVERAGING, DESCENDING, ECHOING, STEADY
from pcsim.schemes.links import SHARED
from pcsim.schemes.sampled import Equations
from pcsim.schemes.sampled.schedule import longest_sweep
from pcsim.schemes.sampled.wiring import PHASE_SECONDS, READOUT, Wiring

REPORT, ECHO = Port("report"), Port("echo")
HOLD_SECONDS, DESCENT_STEP = 0.065, 0.004
_STEADY_PHASES = Phase("hold", HOLD_SECONDS, 13), Phase("drain", 0.015, 3), Phase("average", 0.015, 3)
_RELEASE, _WAIT = Phase("release", 0.04, 1), Phase("wait", 0.005, 1)
_TURNS, _SLOWEST = 10, 100  # radians that a sweep of the usual length can turn; how much longer it may be


def held_equations(model: Model) -> Equations:
    return STEADY if model.dynamics.linear_outputs else DESCENDING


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
    turns = fastest * clock.tick * longest_sweep(clock.lengths, model.static)
    return max(math.ceil(turns / 0.25), 8 if model.dynamics.invariant else 16)


def _slowness(steps: int) -> int:
    """How many times longer than usual a sweep of this many steps must take for spikes to keep up."""
    if (slowness := math.ceil(steps * 0.25 / _TURNS)) > _SLOWEST:
        raise InputError(
            f"the states or their noise turn about {steps // 4:,} radians between samples, and spikes can "
            f"follow {_TURNS * _SLOWEST:,}. Use white noise where smoothness is so short, or the rate solver."
        )
    return slowness


def wire_held(wiring: Wiring) -> Wiring:
    """Complete a wiring that was made with `held_equations`.

    A sensory error unit's "explained" ends as its innovation. Each unit's "lost" stays 0 until it spikes.
    """
    circuit, latents, steps = wiring.circuit, wiring.latents, len(wiring.hold)
    descends, releases, sweep = not latents.model.dynamics.linear_outputs, bool(len(latents.held)), circuit.phases[0]
    descent = ("hold", steps - steps // 4), ("average", steps // 4)
    hold = [Phase(name, n * DESCENT_STEP, n) for name, n in descent] if descends else _STEADY_PHASES
    seconds = _slowness(sweep.steps) * PHASE_SECONDS - releases * _RELEASE.seconds - descends * _WAIT.seconds
    phases = (sweep._replace(seconds=seconds), *[_RELEASE] * releases, *hold, _WAIT)

    builder = Builder(tau=DESCENT_STEP, steady=HOLD_SECONDS, releasing=_RELEASE.seconds, averaging=hold[-1].seconds)
    builder.projections = dict(circuit.projections)
    for p in circuit.populations.values():
        builder.place(p, p.name, p.size, p.variable, held=p.held + ("lost",) * (p.role in ("error", "prediction")))
    builder.place(AVERAGING, REPORT.population, latents.noise_channels)
    builder.connect("report", wiring.reported, at([REPORT], "drive"), np.eye(latents.noise_channels))
    if wiring.lag:
        builder.projections["shift"] = replace(circuit.projections["shift"], sources=(REPORT, READOUT))

    def plastic(name: str, sources: list[Port], targets: list[Port]) -> None:
        shape = builder.size(targets), builder.size(sources)
        builder.connect(name, sources, targets, np.zeros(shape), np.ones(shape))

    # Linked white errors correct the states a synapse later, so their share is echoed from their own spikes.
    errors, explained = wiring.innovations
    correcting = errors + [Port(f"{name}.error", SHARED) for name in wiring.basis.relays]
    if descends:
        plastic("echo", correcting, at([builder.place(ECHOING, ECHO.population, len(wiring.support))], "gain"))
    plastic("explained", [ECHO] if descends else correcting, at(errors, "feedback"))
    circuit = builder.circuit(phases, circuit.modulators)
    hold_steps = range(sweep.steps + releases, circuit.steps - descends)
    return wiring._replace(circuit=circuit, hold=hold_steps, reported=[REPORT], innovations=[explained])
