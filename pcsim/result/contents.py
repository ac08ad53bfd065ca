"""The plain contents of a result, and the named groups of arrays in which it is shown and stored."""

import json
import math
import platform
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from importlib.metadata import version
from typing import Any, Self

import numpy as np
import xarray as xr

from pcsim import __version__
from pcsim.data.export import to_json
from pcsim.data.labels import Labels, Parts, channel_dim, labelled, times_of, unlabelled
from pcsim.data.trial import Trial
from pcsim.model.model import Model
from pcsim.result.estimate import PROBABILITIES, Estimate

# An estimate's arrays that are split by variable, and their dimensions between time and channel.
_REPORTED = {"mean": (), "sd": (), "motion": ("order",), "quantiles": ("probability",), "standard_error": ()}
_SPIKE_COLUMNS = ("population", "neuron", "time")


@cache
def current_versions() -> dict[str, str]:
    """The releases of pcsim, Python and the libraries that its numbers depend on."""
    libraries = {name: version(name) for name in ("numpy", "scipy", "numba", "brian2")}
    return {"pcsim": __version__, "python": platform.python_version(), **libraries}


@dataclass(eq=False, repr=False)
class ResultContents:
    model: Model
    trials: Sequence[Trial]
    estimates: Sequence[Estimate]
    settings: dict[str, Any]
    labels: Labels = None
    seconds: float = math.nan

    @property
    def facts(self) -> dict[str, Any]:
        """What the solver reports of itself, such as a circuit's "units", "synapses" and "wiring"."""
        return self.estimates[0].facts

    @cached_property
    def versions(self) -> dict[str, str]:
        """The releases that made it."""
        return dict(current_versions())

    @property
    def name(self) -> str:
        """A short label: "reference", "sampled", "sampled in Brian2", "spiking" and so on."""
        solver = self.settings.get("solver", "rate")
        name = (self.settings.get("scheme") or solver) if solver == "rate" else solver
        return f"{name} in Brian2" if self.settings.get("engine") == "brian2" else name

    @property
    def provenance(self) -> dict[str, str]:
        """What made it, as the text that files and exports hold."""
        return {"model": self.model.to_toml(), "settings": to_json(self.settings), "versions": to_json(self.versions)}

    def _fields(self, group: str) -> dict[str, Parts]:
        """The arrays of "observed", "series", "trace" or a group in `_REPORTED`, by name."""
        estimates, first = self.estimates, self.estimates[0]
        if group == "observed":
            return variable_fields([trial.observed for trial in self.trials], self.model.dynamics.observed)
        if group == "series":
            return {name: ((), [e.series[name] for e in estimates]) for name in first.series}
        if group == "trace":
            dims = {name: (f"{name}.unit",)[: trace.ndim - 1] for name, trace in first.traces.items()}
            return {name: (dims[name], [e.traces[name] for e in estimates]) for name in dims}
        # A trial that was solved exactly has no standard error.
        arrays = [np.zeros_like(e.sd) if getattr(e, group) is None else getattr(e, group) for e in estimates]
        return variable_fields(arrays, self.model.dynamics.reported, _REPORTED[group])

    def _labelled(self, fields: dict[str, Parts], dim: str = "time") -> xr.Dataset:
        """Fields over "time" or "neural_time"."""
        times = [t.time if dim == "time" else np.asarray(e.neural_time) for t, e in zip(self.trials, self.estimates)]
        return labelled(fields, times, self.labels, dim)

    def _stored(self) -> xr.Dataset:
        """All of it, in arrays named "mean.x", "trace.y.error" and so on."""
        trials, estimates, first = self.trials, self.estimates, self.estimates[0]

        def named(*groups: str) -> dict[str, Parts]:
            return {f"{group}.{name}": parts for group in groups for name, parts in self._fields(group).items()}

        fields = named("series", "observed", *(group for group in _REPORTED if getattr(first, group) is not None))
        fields["data.log_jacobian"] = (), [trial.log_jacobian for trial in trials]
        if trials[0].inputs.size:
            fields["data.inputs"] = ("input",), [trial.inputs for trial in trials]
        stored = self._labelled(fields)
        if first.quantiles is not None:
            stored.coords["probability"] = PROBABILITIES
        if first.traces:
            held = [np.asarray(estimate.held_sample, float) for estimate in estimates]
            stored.update(self._labelled(named("trace") | {"data.held_sample": ((), held)}, "neural_time"))
        if first.spikes is not None:
            stored.update(_stored_spikes([estimate.spikes or {} for estimate in estimates]))
        totals = to_json([estimate.totals for estimate in estimates])
        return stored.assign_attrs(self.provenance, facts=to_json(self.facts), totals=totals, seconds=self.seconds)

    @classmethod
    def _restored(cls, stored: xr.Dataset, model: Model) -> Self:
        times, facts, totals = times_of(stored), json.loads(stored.attrs["facts"]), json.loads(stored.attrs["totals"])

        def named(group: str, dim: str = "time") -> list[dict[str, np.ndarray]]:
            names = [name.removeprefix(f"{group}.") for name in map(str, stored) if name.startswith(f"{group}.")]
            parts = {name: unlabelled(stored[f"{group}.{name}"], dim) for name in names}
            return [{name: parts[name][k] for name in names} for k in range(len(times))]

        def joined(group: str, spans: dict[str, slice] = model.dynamics.reported) -> list[np.ndarray]:
            return [np.concatenate([own[name] for name in spans], axis=-1) for own in named(group)]

        inputs = unlabelled(stored["data.inputs"]) if model.having("input") else [np.empty((len(t), 0)) for t in times]
        observed, jacobians = joined("observed", model.dynamics.observed), unlabelled(stored["data.log_jacobian"])
        given = {str(name).partition(".")[0] for name in stored} | {"mean", "sd"}
        fields: dict[str, list] = {group: joined(group) for group in _REPORTED if group in given}
        fields |= {"series": named("series"), "totals": totals, "traces": named("trace", "neural_time")}
        if "trace" in given:
            fields["neural_time"] = times_of(stored, "neural_time")
            fields["held_sample"] = [rows.astype(int) for rows in unlabelled(stored["data.held_sample"], "neural_time")]
        if "spike" in given:
            fields["spikes"] = _restored_spikes(stored, len(times))
        trials = list(map(Trial, times, observed, inputs, jacobians))
        estimates = [Estimate(**dict(zip(fields, own)), facts=facts) for own in zip(*fields.values())]
        labels = stored["trial"].values.tolist() if "trial" in stored.dims else None
        settings, seconds = json.loads(stored.attrs["settings"]), float(stored.attrs["seconds"])
        result = cls(model, trials, estimates, settings, labels, seconds)
        result.versions = json.loads(stored.attrs["versions"])
        return result


def variable_fields(
    arrays: Sequence[np.ndarray], spans: dict[str, slice], dims: tuple[str, ...] = ()
) -> dict[str, Parts]:
    """Each trial's (sample, *dims, channel) array, split by variable."""
    return {name: ((*dims, channel_dim(name)), [array[..., span] for array in arrays]) for name, span in spans.items()}


def _stored_spikes(trials: list[dict[str, np.ndarray]]) -> xr.Dataset:
    columns = {name: np.concatenate([spikes[name] for spikes in trials]) for name in _SPIKE_COLUMNS}
    populations, columns["population"] = np.unique(columns["population"].astype(str), return_inverse=True)
    columns["trial"] = np.repeat(np.arange(len(trials)), [len(spikes["time"]) for spikes in trials])
    stored = xr.Dataset({f"spike.{name}": ("spike", column) for name, column in columns.items()})
    stored["spike.population"].attrs["names"] = to_json(populations)
    return stored


def _restored_spikes(stored: xr.Dataset, trials: int) -> list[dict[str, np.ndarray]]:
    columns = {name: stored[f"spike.{name}"].values for name in _SPIKE_COLUMNS}
    populations = np.array(json.loads(stored["spike.population"].attrs["names"]), object)
    columns["population"] = populations[columns["population"]]
    edges = np.searchsorted(stored["spike.trial"].values, np.arange(trials + 1))
    return [{name: column[start:stop] for name, column in columns.items()} for start, stop in zip(edges, edges[1:])]
