"""Running a plan on an engine, and recording its populations."""

from collections.abc import Iterable
from importlib import import_module

import numpy as np

from pcsim import limits
from pcsim.circuit.network import Circuit, Diverged, Port, Probe
from pcsim.circuit.plan import Plan
from pcsim.errors import InputError, NumericalError
from pcsim.model.expansion import suggestion
from pcsim.progress import track
from pcsim.result.estimate import Estimate

ENGINES = {"native": "pcsim.engines.native", "brian2": "pcsim.engines.brian"}
Recorded = bool | str | Iterable[str]
_DEFAULT_BYTES = 200_000_000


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


def choose_traces(plan: Plan, record: Recorded, share: float) -> tuple[dict[str, Probe], np.ndarray]:
    """Probes by name, and which of the plan's trace steps they use. `share` is this trial's part of the memory.

    By default, errors and predictions are thinned to fit, down to each sample's last value.
    """
    choices, samples = _recordable(plan.circuit), int(plan.shown.sum())
    points = np.arange(len(plan.trace_steps))
    if record is True:
        names = [name for name in choices if name.endswith((".error", ".prediction"))]
    else:
        names = [] if record is False else [record] if isinstance(record, str) else list(record)
    for name in set(names) - choices.keys():
        remedy = suggestion(str(name), choices) or f" Use any of: {', '.join(choices)}."
        raise InputError(f'record: the circuit has no population "{name}".{remedy}')
    per_point = 8 * samples * (3 + sum(len(choices[name][1]) for name in names)) / share
    if record is True:
        points = points[:: -int(np.ceil(len(points) * per_point / _DEFAULT_BYTES))][::-1]
    elif names and len(points) * per_point > limits.RECORDING_BYTES:
        raise InputError(
            f"record: these traces need {len(points) * per_point / 1e9:.1f} GB, past the limit of "
            f"{limits.RECORDING_BYTES / 1e9:g} GB. Record fewer populations or samples, or use record=True."
        )
    steps = tuple(plan.trace_steps[point] for point in points)
    return {name: Probe(choices[name][0], steps, choices[name][1]) for name in names}, points


def run_plan(plan: Plan, engine: str, time: np.ndarray, record: Recorded = True, share: float = 1) -> Estimate:
    """The plan's estimate, with traces. `time` holds the samples' times, for errors."""
    circuit, own = plan.circuit, len(plan.probes)
    probes, points = choose_traces(plan, record, share)
    shown = np.flatnonzero(plan.shown)
    traces = {name: np.empty((len(shown), len(points), len(np.asarray(p.units)))) for name, p in probes.items()}
    energy = np.empty((len(shown), len(points) if probes else 0))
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
                energy[rows] = chunk_energy[keep][:, points[: energy.shape[1]]]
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
        within = circuit.time_of(np.array(plan.trace_steps)[points])
        estimate.neural_time = (shown[:, None] * circuit.seconds + within).ravel()
        estimate.held_sample = np.repeat(plan.rows[shown], len(points))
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
