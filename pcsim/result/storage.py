"""A result's contents as the arrays of a netCDF file, and back."""

import json
from typing import TypeVar

import numpy as np
import xarray as xr

from pcsim.data.export import to_json
from pcsim.data.labels import Parts, labelled, times_of, unlabelled
from pcsim.data.trial import Trial
from pcsim.model.model import Model
from pcsim.result.contents import ResultContents, trace_fields, variable_fields
from pcsim.result.estimate import PROBABILITIES, Estimate

# Arrays by variable that only some solvers give, and their dimensions between time and channel.
_OPTIONAL = {"motion": ("order",), "quantiles": ("probability",), "standard_error": ()}
_Result = TypeVar("_Result", bound=ResultContents)


def to_dataset(result: ResultContents) -> xr.Dataset:
    """All of a result but its rate circuit's, in arrays named "mean.x", "trace.y.error" and so on."""
    trials, estimates, first, dynamics = result.trials, result.estimates, result.estimates[0], result.model.dynamics
    groups: dict[str, dict[str, Parts]] = {
        "series": {name: ((), [e.series[name] for e in estimates]) for name in first.series},
        "data": {"log_jacobian": ((), [trial.log_jacobian for trial in trials])},
        "observed": variable_fields([trial.observed for trial in trials], dynamics.observed, ()),
    }
    if trials[0].inputs.size:
        groups["data"]["inputs"] = (("input",), [trial.inputs for trial in trials])
    for group, dims in {"mean": (), "sd": (), **_OPTIONAL}.items():
        if getattr(first, group) is not None:
            # A trial that was solved exactly has no standard error.
            arrays = [np.zeros_like(e.sd) if getattr(e, group) is None else getattr(e, group) for e in estimates]
            groups[group] = variable_fields(arrays, dynamics.reported, dims)
    parts = [labelled(_prefixed(groups), [trial.time for trial in trials], result.labels)]
    if first.quantiles is not None:
        parts.append(xr.Dataset(coords={"probability": PROBABILITIES}))
    if first.traces:
        held = [np.asarray(e.held_sample, float) for e in estimates]
        fields = _prefixed({"trace": trace_fields(estimates), "data": {"held_sample": ((), held)}})
        parts.append(labelled(fields, [np.asarray(e.neural_time) for e in estimates], result.labels, "neural_time"))
    if first.spikes is not None:
        parts.append(_spike_arrays([estimate.spikes or {} for estimate in estimates]))
    return xr.merge(parts, compat="override", join="override").assign_attrs(
        model=result.model.to_toml(),
        settings=to_json(result.settings),
        facts=to_json(result.facts),
        totals=to_json([estimate.totals for estimate in estimates]),
        versions=to_json(result.versions),
        seconds=result.seconds,
    )


def _prefixed(groups: dict[str, dict[str, Parts]]) -> dict[str, Parts]:
    return {f"{group}.{name}": parts for group, fields in groups.items() for name, parts in fields.items()}


def _spike_arrays(trials: list[dict[str, np.ndarray]]) -> xr.Dataset:
    columns = {name: np.concatenate([spikes[name] for spikes in trials]) for name in ("population", "neuron", "time")}
    populations, columns["population"] = np.unique(columns["population"].astype(str), return_inverse=True)
    columns["trial"] = np.repeat(np.arange(len(trials)), [len(spikes["time"]) for spikes in trials])
    stored = xr.Dataset({f"spike.{name}": ("spike", column) for name, column in columns.items()})
    stored["spike.population"].attrs["names"] = to_json(populations)
    return stored


def from_dataset(kind: type[_Result], stored: xr.Dataset, model: Model) -> _Result:
    times = times_of(stored)

    def named(prefix: str, dim: str = "time") -> dict[str, list[np.ndarray]]:
        names = [str(name) for name in stored if str(name).startswith(prefix)]
        return {name.removeprefix(prefix): unlabelled(stored[name], dim) for name in names}

    def joined(group: str, spans: dict[str, slice] = model.dynamics.reported) -> list[np.ndarray]:
        parts = [unlabelled(stored[f"{group}.{name}"]) for name in spans]
        return [np.concatenate(trial, axis=-1) for trial in zip(*parts)]

    inputs = unlabelled(stored["data.inputs"]) if "data.inputs" in stored else [np.empty((len(t), 0)) for t in times]
    observed, jacobians = joined("observed", model.dynamics.observed), unlabelled(stored["data.log_jacobian"])
    trials = [Trial(*arrays) for arrays in zip(times, observed, inputs, jacobians)]
    series, facts = named("series."), json.loads(stored.attrs["facts"])
    estimates = [
        Estimate(mean, sd, {name: parts[k] for name, parts in series.items()}, totals, facts=facts)
        for k, (mean, sd, totals) in enumerate(zip(joined("mean"), joined("sd"), json.loads(stored.attrs["totals"])))
    ]
    for group in _OPTIONAL:
        if any(str(name).startswith(f"{group}.") for name in stored):
            for estimate, array in zip(estimates, joined(group)):
                setattr(estimate, group, array)
    if traces := named("trace.", "neural_time"):
        steps, held = times_of(stored, "neural_time"), unlabelled(stored["data.held_sample"], "neural_time")
        for k, estimate in enumerate(estimates):
            estimate.neural_time, estimate.held_sample = steps[k], held[k].astype(int)
            estimate.traces = {name: parts[k] for name, parts in traces.items()}
    if "spike.time" in stored:
        columns = {name: stored[f"spike.{name}"].values for name in ("population", "neuron", "time")}
        populations = np.array(json.loads(stored["spike.population"].attrs["names"]), object)
        columns["population"] = populations[columns["population"]]
        edges = np.searchsorted(stored["spike.trial"].values, np.arange(len(estimates) + 1))
        for estimate, start, stop in zip(estimates, edges, edges[1:]):
            estimate.spikes = {name: column[start:stop] for name, column in columns.items()}
    labels = stored["trial"].values.tolist() if "trial" in stored.dims else None
    settings, seconds = json.loads(stored.attrs["settings"]), float(stored.attrs["seconds"])
    result = kind(model, trials, estimates, settings, labels, seconds)
    result.versions = json.loads(stored.attrs["versions"])
    return result
