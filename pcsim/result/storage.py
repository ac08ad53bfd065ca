"""Results on disk."""

import json
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from pcsim.data.export import checked_suffix, write_table
from pcsim.data.labels import Parts, labelled, times_of, unlabelled
from pcsim.data.netcdf import read_netcdf, stored_kind, write_netcdf
from pcsim.data.trial import Trial
from pcsim.errors import DataError, InputError, within_memory
from pcsim.model.model import Model
from pcsim.result.estimate import Estimate
from pcsim.result.result import Result
from pcsim.support.files import PathLike

# Each kind of stored result, and the "module:function" that makes it from the file's groups.
READERS = {"inference": "pcsim.result.storage:from_groups", "learnt": "pcsim.result.learnt_storage:from_groups"}
_OPTIONAL = ("motion", "quantiles", "standard_error")  # arrays by variable that only some solvers give


@within_memory
def load_result(path: PathLike) -> Any:
    """The result that `save` wrote to a netCDF file."""
    groups = read_netcdf(path)
    kind, name = stored_kind(path, groups[""]), Path(path).name
    if kind not in READERS:
        remedy = "Read it with read_data" if kind == "data" else "Upgrade pcsim"
        raise DataError(f'{name}: it holds "{kind}", which is not a result that this pcsim knows. {remedy}.')
    module, function = READERS[kind].split(":")
    try:
        return getattr(import_module(module), function)(groups)
    except InputError as problem:
        raise DataError(f"{name}: {problem}") from None
    except (KeyError, ValueError, IndexError) as problem:
        raise DataError(f"{name}: a part is missing or damaged ({problem}). Make it again.") from None


def save_result(result: Result, path: PathLike) -> None:
    if checked_suffix(path) != ".nc":
        write_table(result.to_frame(), path)
        return
    groups = {} if result.converted is None else {"rate": to_dataset(result.converted)}
    write_netcdf(path, "inference", to_dataset(result), groups)


def from_groups(groups: dict[str, xr.Dataset]) -> Result:
    result = from_dataset(groups[""])
    result.converted = from_dataset(groups["rate"], result.model) if "rate" in groups else None
    return result


def to_json(value: Any) -> str:
    """JSON, with NumPy's numbers and arrays as plain ones."""
    return json.dumps(value, default=lambda item: item.tolist())


def to_dataset(result: Result) -> xr.Dataset:
    """All of a result but its rate circuit's, in arrays named "mean.x", "trace.y.error" and so on."""
    trials, estimates, first = result.trials, result.estimates, result.estimates[0]
    fields: dict[str, Parts] = {f"series.{name}": ((), [e.series[name] for e in estimates]) for name in first.series}
    fields["data.log_jacobian"] = ((), [trial.log_jacobian for trial in trials])
    if trials[0].inputs.size:
        fields["data.inputs"] = (("input",), [trial.inputs for trial in trials])
    parts = [labelled(fields, [trial.time for trial in trials], result.labels)]
    for group in ("mean", "sd", "observed", *(name for name in _OPTIONAL if getattr(first, name) is not None)):
        variables = getattr(result, group)
        parts.append(variables.rename_vars({name: f"{group}.{name}" for name in variables}))
    if first.traces:
        traces = result.traces.drop_vars("time")
        held = {"data.held_sample": ((), [np.asarray(e.held_sample, float) for e in estimates])}
        parts.append(traces.rename_vars({name: f"trace.{name}" for name in traces}))
        parts.append(labelled(held, times_of(traces, "neural_time"), result.labels, "neural_time"))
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


def _spike_arrays(trials: list[dict[str, np.ndarray]]) -> xr.Dataset:
    columns = {name: np.concatenate([spikes[name] for spikes in trials]) for name in ("population", "neuron", "time")}
    populations, columns["population"] = np.unique(columns["population"].astype(str), return_inverse=True)
    columns["trial"] = np.repeat(np.arange(len(trials)), [len(spikes["time"]) for spikes in trials])
    stored = xr.Dataset({f"spike.{name}": ("spike", column) for name, column in columns.items()})
    stored["spike.population"].attrs["names"] = to_json(populations)
    return stored


def from_dataset(stored: xr.Dataset, model: Model | None = None) -> Result:
    model = model or Model.from_toml(stored.attrs["model"])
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
        columns["population"] = np.array(json.loads(stored["spike.population"].attrs["names"]), object)[
            columns["population"]
        ]
        edges = np.searchsorted(stored["spike.trial"].values, np.arange(len(estimates) + 1))
        for estimate, start, stop in zip(estimates, edges, edges[1:]):
            estimate.spikes = {name: column[start:stop] for name, column in columns.items()}
    labels = stored["trial"].values.tolist() if "trial" in stored.dims else None
    settings, seconds = json.loads(stored.attrs["settings"]), float(stored.attrs["seconds"])
    result = Result(model, trials, estimates, settings, labels, seconds)
    result.versions = json.loads(stored.attrs["versions"])
    return result
