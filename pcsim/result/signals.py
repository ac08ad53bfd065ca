"""What Neo and NWB are given: a result as named signals and spike trains on one clock, in seconds."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from pcsim.data.clock import SECONDS
from pcsim.data.export import to_json
from pcsim.data.trial import Trial
from pcsim.errors import InputError
from pcsim.result.contents import ResultContents
from pcsim.result.estimate import Estimate
from pcsim.support.checks import number, one_of

TimeUnit = str | float | None
Units = Mapping[str, str] | None

FORMAT = 1
NATS = "nats"
_SECONDS = SECONDS | {"month": 365.25 * SECONDS["day"] / 12, "year": 365.25 * SECONDS["day"]}


class TimeSignal(NamedTuple):
    """`values` (time, channel) at `seconds`. The unit is "" if there is none, or it is not known."""

    name: str
    group: str
    description: str
    unit: str
    channels: list[str]
    seconds: np.ndarray
    values: np.ndarray


class NeuronSpikes(NamedTuple):
    population: str
    neuron: int
    seconds: np.ndarray


class TrialSignals(NamedTuple):
    """One trial, from `start` to `stop` seconds. Every trial has the same signals and neurons."""

    label: Any
    start: float
    stop: float
    signals: list[TimeSignal]
    trains: list[NeuronSpikes]


def exported(result: ResultContents, time_unit: TimeUnit, units: Units) -> list[TrialSignals]:
    """On the circuit's neural clock; or on the data's, if `time_unit` says how long its unit is."""
    known, found = _checked_units(result, units), []
    for label, trial, estimate in zip(result.labels or [0], result.trials, result.estimates):
        samples, start, convert = _clock(result, trial, estimate, time_unit)
        signals = _sampled(result, trial, estimate, samples, known) + _traced(estimate, convert, known)
        found.append(TrialSignals(label, start, float(samples[-1]), signals, _trains(estimate, convert)))
    return found


def provenance(result: ResultContents, time_unit: TimeUnit) -> dict[str, str]:
    names = [name for name in result.estimates[0].totals if name in ("log_evidence", "free_action")]
    totals = to_json({name: float(sum(estimate.totals[name] for estimate in result.estimates)) for name in names})
    clock = "neural" if time_unit is None else "data"
    return {"format_version": str(FORMAT), "clock": clock, "totals": totals} | result.provenance


def even_interval(seconds: np.ndarray) -> float | None:
    """The interval of times that are evenly spaced, to a millionth of it."""
    if len(seconds) < 2:
        return None
    even, interval = np.linspace(seconds[0], seconds[-1], len(seconds), retstep=True)
    return float(interval) if np.abs(seconds - even).max() < 1e-6 * interval else None


def _checked_units(result: ResultContents, units: Units) -> dict[str, str]:
    variables = result.model.variables
    if not isinstance(units or {}, Mapping):
        raise InputError(f'units: it is {units!r:.40}. Give units by variable, as in {{"y": "mV"}}.')
    for name, unit in (units or {}).items():
        if name not in variables or not isinstance(unit, str):
            raise InputError(f"units: it has {name!r}: {unit!r}. Give text for any of: {', '.join(variables)}.")
        if variables[name].transform or variables[name].levels:
            raise InputError(f'units: "{name}" is held as logarithms or indicators, which have none. Remove it.')
    return dict(units or {})


def _clock(
    result: ResultContents, trial: Trial, estimate: Estimate, time_unit: TimeUnit
) -> tuple[np.ndarray, float, Callable[[np.ndarray], np.ndarray]]:
    """The samples' seconds, the trial's start, and the map to that clock from neural time."""
    ends = estimate.series.get("neural_end")
    if time_unit is None:
        if ends is None:
            raise InputError(
                f"time_unit: this result ({result.name}) has no neural time, and the model's unit of time is "
                f"not known. Give its length in seconds, or one of: {', '.join(_SECONDS)}."
            )
        return ends, 0.0, lambda neural: np.minimum(neural, ends[-1])
    if isinstance(time_unit, str):
        time_unit = _SECONDS[one_of("time_unit", time_unit, _SECONDS)]
    unit = number("time_unit", time_unit, 1e-15, 1e15)
    samples = trial.time * unit
    start = samples[0] - (np.median(np.diff(samples)) if len(trial) > 1 else unit * (result.model.dt or 1))
    knots = np.append(0, samples if ends is None else ends)
    return samples, float(start), lambda neural: np.interp(neural, knots, np.append(start, samples))


def _sampled(
    result: ResultContents, trial: Trial, estimate: Estimate, seconds: np.ndarray, units: dict[str, str]
) -> list[TimeSignal]:
    dynamics, signals = result.model.dynamics, []
    for kind, group, meaning, values, spans in (
        ("mean", "estimates", "Posterior mean", estimate.mean, dynamics.reported),
        ("sd", "estimates", "Posterior standard deviation", estimate.sd, dynamics.reported),
        ("observed", "data", "Observed values", trial.observed, dynamics.observed),
        ("given", "data", "Known values", trial.inputs, dynamics.inputs),
    ):
        for name, span in spans.items():
            variable = result.model.variables[name]
            text = f"{meaning} of {'the logarithm of ' if variable.transform else ''}{name}."
            unit = units.get(name, "")
            signals.append(TimeSignal(f"{name}.{kind}", group, text, unit, variable.channels, seconds, values[:, span]))
    text = "Each sample's time in the data, in the model's own unit."
    signals.append(TimeSignal("data_time", "data", text, "", ["data_time"], seconds, trial.time[:, None]))
    for name, values in estimate.series.items():
        if name != "neural_end":
            text, unit = f"Each sample's {name.replace('_', ' ')}.", "" if name in ("misfit", "copies") else NATS
            signals.append(TimeSignal(name, "estimates", text, unit, [name], seconds, values[:, None]))
    return signals


def _traced(estimate: Estimate, convert: Callable[[np.ndarray], np.ndarray], units: dict[str, str]) -> list[TimeSignal]:
    if not estimate.traces:
        return []
    seconds, signals = convert(np.asarray(estimate.neural_time)), []
    for name, trace in estimate.traces.items():
        variable, _, role = name.partition(".")
        values, text = trace.reshape(len(trace), -1), f"Activity of the {name} units."
        unit = units.get(variable, "") if role == "prediction" else ""
        if role == "error":
            text += " Precision-weighted error, positive above the prediction."
        if name == "free_energy":
            name, text, unit = "free_energy.trace", "Free energy as the units settle.", NATS
        channels = [f"{name}[{k}]" for k in range(values.shape[1])]
        signals.append(TimeSignal(name, "traces", text, unit, channels, seconds, values))
    return signals


def _trains(estimate: Estimate, convert: Callable[[np.ndarray], np.ndarray]) -> list[NeuronSpikes]:
    """A train for every neuron, silent ones included, so that mean rates are right."""
    if estimate.spikes is None:
        return []
    trains, sizes = [], {each["name"]: each["size"] for each in estimate.facts["wiring"]["populations"]}
    for population in estimate.facts["pools"]:
        own = estimate.spikes["population"] == population
        neurons, seconds = estimate.spikes["neuron"][own], convert(estimate.spikes["time"][own])
        order = np.lexsort((seconds, neurons))
        parts = np.split(seconds[order], np.searchsorted(neurons[order], np.arange(1, sizes[population])))
        trains += [NeuronSpikes(population, neuron, part) for neuron, part in enumerate(parts)]
    return trains
