"""Running a plan on an engine, and recording its populations."""

import math
from collections.abc import Iterable, Sequence
from importlib import import_module

import numpy as np

from pcsim.circuit.network import Circuit, Diverged, Port, Probe
from pcsim.errors import InputError, NumericalError
from pcsim.result.estimate import Estimate
from pcsim.schemes.plan import Plan
from pcsim.support import limits
from pcsim.support.progress import track
from pcsim.support.spelling import suggestion

ENGINES = {"native": "pcsim.engines.native", "brian2": "pcsim.engines.brian"}
Recorded = bool | str | Iterable[str]  # as `planning.checked_record` takes it
_DEFAULT_BYTES, _DEFAULT_STEPS = 200_000_000, 1025
_TAP_BYTES = 64  # that an engine and a plan work with, for each value that one sample records


def _recordable(circuit: Circuit) -> dict[str, tuple[Port, np.ndarray]]:
    """Each population's values; "name.orders" has its derivatives too, channel by channel."""
    found = {}
    for name, population in circuit.populations.items():
        if population.firing:
            found[name.replace(".neurons", ".voltage")] = (Port(name, "voltage"), np.arange(population.size))
            continue
        found[name] = (Port(name), np.arange(0, population.size, population.orders))
        if population.orders > 1:
            found[f"{name}.orders"] = (Port(name), np.arange(population.size))
    return found


def choose_traces(plan: Plan, record: Recorded, share: float) -> tuple[dict[str, Probe], Sequence[int]]:
    """Probes by name, and their steps. `share` is this trial's part of the memory.

    Named populations keep every step. By default so do errors and predictions, unless the circuit is very stiff or
    they do not fit; they are then thinned, down to each sample's last value.
    """
    circuit, samples = plan.circuit, int(plan.shown.sum())
    choices = _recordable(circuit)
    if record is True:
        names = [name for name in choices if name.endswith((".error", ".prediction"))]
    else:
        names = list(record or ())
    for name in set(names) - choices.keys():
        remedy = suggestion(str(name), choices) or f" Use any of: {', '.join(choices)}."
        raise InputError(f'record: the circuit has no population "{name}".{remedy}')
    if not names:
        return {}, ()
    steps: Sequence[int] = range(plan.trace_steps[0], plan.trace_steps[-1] + 1)
    per_step = 8 * samples * (3 + sum(len(choices[name][1]) for name in names)) / share
    if record is True:
        if len(steps) <= _DEFAULT_STEPS and len(steps) * per_step <= _DEFAULT_BYTES:
            plan.trace_every_step()
        steps = plan.trace_steps[:: -math.ceil(len(plan.trace_steps) * per_step / _DEFAULT_BYTES)][::-1]
    else:
        errors = sum(p.size for p in circuit.populations.values() if p.role == "error")  # read for the free energy
        needed = len(steps) * (per_step + _TAP_BYTES * (errors + sum(len(choices[name][1]) for name in names)))
        if needed > limits.RECORDING_BYTES:
            raise InputError(
                f"record: at {len(steps):,} steps a sample these traces need {needed / 1e9:.1f} GB, past the limit of "
                f"{limits.RECORDING_BYTES / 1e9:g} GB. Record fewer populations or samples, or use record=True."
            )
        plan.trace_every_step()
    return {name: Probe(choices[name][0], steps, choices[name][1]) for name in names}, steps


def _interpolated(energy: np.ndarray, places: np.ndarray) -> np.ndarray:
    """(presentation, place). Spikes and delays take steps between those at which a plan reads the free energy."""
    before, after = energy[:, np.floor(places).astype(int)], energy[:, np.ceil(places).astype(int)]
    return before + places % 1 * (after - before) if (places % 1).any() else before


def run_plan(plan: Plan, engine: str, time: np.ndarray, record: Recorded = True, share: float = 1) -> Estimate:
    """The plan's estimate, with traces. `time` holds the samples' times, for errors."""
    probes, steps = choose_traces(plan, record, share)
    circuit, own, shown = plan.circuit, len(plan.probes), np.flatnonzero(plan.shown)
    places = np.interp(steps, plan.trace_steps, np.arange(len(plan.trace_steps)))
    traces = {name: np.empty((len(shown), len(steps), len(np.asarray(p.units)))) for name, p in probes.items()}
    energy = np.empty((len(shown), len(steps)))
    done = kept = 0
    try:
        with track(f"Circuit ({engine})", len(plan.rows)) as advance:
            chunks = import_module(ENGINES[engine]).run(
                circuit, plan.inputs, plan.rule, [*plan.probes, *probes.values()]
            )
            for recorded in chunks:
                stretch = slice(done, done + len(recorded[0]))
                keep, chunk_energy = plan.shown[stretch], plan.read(stretch, recorded[:own])
                rows = slice(kept, kept + int(keep.sum()))
                for trace, values in zip(traces.values(), recorded[own:]):
                    trace[rows] = values[keep]
                energy[rows] = _interpolated(chunk_energy[keep], places)
                advance(stretch.stop - done)
                done, kept = stretch.stop, rows.stop
    except Diverged as failure:
        plan.diverged(failure.sample)
        raise explained(failure, circuit, time[plan.rows[failure.sample]]) from None
    estimate = plan.estimate()
    estimate.facts |= {"units": circuit.units, "synapses": circuit.synapses, "wiring": circuit.wiring()}
    estimate.facts["sample_seconds"] = circuit.seconds
    estimate.series["neural_end"] = circuit.seconds * np.searchsorted(plan.rows, range(len(time)), "right")
    if probes:
        within = circuit.time_of(np.array(steps))
        estimate.neural_time = (shown[:, None] * circuit.seconds + within).ravel()
        estimate.held_sample = np.repeat(plan.rows[shown], len(steps))
        estimate.traces = {name: trace.reshape(-1, trace.shape[2]) for name, trace in traces.items()}
        estimate.traces["free_energy"] = (energy + plan.constants[plan.rows[shown], None]).ravel()
    return estimate


def explained(failure: Diverged, circuit: Circuit, time: float) -> NumericalError:
    population = circuit.populations[failure.population]
    if population.role == "dendrite":
        fact = f"left the domain of {population.equations.removeprefix('value = ')}. Guard it, as with softplus or max"
    else:
        fact = f'diverged, in population "{population.name}". Check that equation, its parameters and its start'
    return NumericalError(f'at time {time:g}, the equation of "{population.variable or population.name}" {fact}.')
