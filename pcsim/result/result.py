"""What `infer` returns: labelled estimates, unit traces and scores, with all that made them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from pcsim.data.export import as_frame, checked_suffix, write_table
from pcsim.data.labels import padded
from pcsim.data.netcdf import write_netcdf
from pcsim.data.trial import Trial
from pcsim.errors import InputError, within_memory
from pcsim.model.model import Model
from pcsim.result.contents import ResultContents, variable_fields
from pcsim.result.estimate import PROBABILITIES, Estimate
from pcsim.support.checks import chosen
from pcsim.support.extras import require
from pcsim.support.files import PathLike
from pcsim.support.self_check import alarms

_NAMED = 3  # stretches of surprise that fit in a line


class NotGivenError(InputError, AttributeError):
    """A result was asked for something that its solver or recording does not give."""


@dataclass(eq=False, repr=False)
class Result(ResultContents):
    """A solver's answer. Arrays have time first, then "trial" if the data had trials, then channels.

    Attributes:
        settings: the solver, scheme, engine, look-ahead and whatever else was chosen.
        seconds: how long the solver took.
        trials, estimates, labels: the plain arrays behind the labelled ones, trial by trial.
    """

    converted: "Result | None" = None

    @cached_property
    def mean(self) -> xr.Dataset:
        """The posterior mean of each state, cause and noiseless output, one row per sample."""
        return self._by_variable("mean")

    @cached_property
    def sd(self) -> xr.Dataset:
        """The posterior standard deviations, laid out as `mean`."""
        return self._by_variable("sd")

    @within_memory
    def interval(self, variable: str, level: float = 0.9) -> tuple[xr.DataArray, xr.DataArray]:
        """The low and high ends of the central interval that holds `level` of the belief, each shaped as its mean.

        They are quantiles where the belief is not Gaussian.
        """
        name = chosen("variable", variable, self.model.dynamics.reported)
        if not isinstance(level, Real) or not 0 < float(level) < 1:
            raise InputError(f"level: it is {level!r:.40}. Give a probability between 0 and 1, such as 0.9.")
        spans = {name: self.model.dynamics.reported[name]}
        low, high = zip(*(estimate.interval(float(level)) for estimate in self.estimates))
        return self._labelled(variable_fields(low, spans))[name], self._labelled(variable_fields(high, spans))[name]

    @cached_property
    def quantiles(self) -> xr.Dataset:
        """The quantiles (time, probability, channel) of a belief that need not be Gaussian."""
        if self.estimates[0].quantiles is None:
            raise self.lacks("quantiles", "Its belief is Gaussian, so use interval, or mean and sd")
        return self._by_variable("quantiles").assign_coords(probability=PROBABILITIES)

    @cached_property
    def standard_error(self) -> xr.Dataset:
        """How far the reference's own means may be from the true posterior's, laid out as `mean`. 0 if it is exact."""
        if self.estimates[0].standard_error is None and self.facts.get("posterior") != "exact":
            raise self.lacks("standard error", 'Use solver="reference" with its default method')
        return self._by_variable("standard_error")

    @property
    def evidence_error(self) -> float:
        """The standard error of `log_evidence`, in nats."""
        if self.facts.get("posterior") == "exact":
            return 0.0
        return math.sqrt(self._total("evidence_variance", 'Use solver="reference" with its default method'))

    @cached_property
    def observed(self) -> xr.Dataset:
        """The outputs as the solver saw them, after any transform."""
        return self._by_variable("observed")

    @cached_property
    def motion(self) -> xr.Dataset:
        """Generalised coordinates (time, order, channel): the derivatives in time held at each sample."""
        if self.estimates[0].motion is None:
            raise self.lacks("generalised coordinates", "Run a rate circuit, or forecast with pcsim.predict")
        return self._by_variable("motion")

    def extrapolate(self, ahead: ArrayLike, sample: int | None = None) -> xr.Dataset:
        """The Taylor series of `motion`, `ahead` units of time after each sample, or after that row alone.

        Several values of `ahead` add that dimension. The time coordinate stays that of the starting sample.
        """
        steps = np.asarray(ahead, float)
        if steps.ndim > 1 or not np.isfinite(steps).all():
            raise InputError("ahead: it is not a time or a list of times. Give finite numbers.")
        motion = self.motion
        if sample is not None:
            shortest = min(map(len, self.trials))
            if not -shortest <= sample < shortest:
                raise InputError(f"sample: there is no row {sample}. Give one from 0 to {shortest - 1}, or -1.")
            rows = [sample % len(trial) for trial in self.trials]
            motion = motion.isel(time=xr.DataArray(rows, dims="trial") if self.labels else rows[0])
        orders = np.arange(motion.sizes["order"])
        terms = steps[..., None] ** orders / [math.factorial(order) for order in orders]
        along = ("ahead",) * steps.ndim
        weights = xr.DataArray(terms, {"ahead": (along, steps)}, (*along, "order"))
        leading = [dim for dim in ("time", *along) if dim == "ahead" or dim in motion.dims]
        return motion.map(lambda held: xr.dot(held, weights, dim="order")).transpose(*leading, ...)

    @cached_property
    @within_memory
    def traces(self) -> xr.Dataset:
        """Every recorded population, over seconds of neural time. "time" is that of the sample being held."""
        if not self.estimates[0].traces:
            raise self.lacks("unit traces", "Run a circuit, and record its populations")
        held = [t.time.take(np.asarray(e.held_sample), mode="clip") for t, e in zip(self.trials, self.estimates)]
        time = (("neural_time", "trial"), padded(held)) if self.labels else ("neural_time", held[0])
        return self._labelled(self._fields("trace"), "neural_time").assign_coords(time=time)

    @cached_property
    def errors(self) -> xr.Dataset:
        """Each variable's precision-weighted error units, over neural time: positive above the prediction."""
        return self._populations("error")

    @cached_property
    def predictions(self) -> xr.Dataset:
        """Each variable's prediction units, over neural time."""
        return self._populations("prediction")

    @property
    def free_energy(self) -> xr.DataArray:
        """A circuit's free energy at the end of each sample, in nats: complexity minus accuracy."""
        return self._series("free_energy", "Run a circuit, or read surprise")

    @property
    def accuracy(self) -> xr.DataArray:
        """The log likelihood term of each sample's free energy, in nats."""
        return self._series("accuracy", "Run a circuit")

    @property
    def complexity(self) -> xr.DataArray:
        """The prior term of each sample's free energy, in nats."""
        return self._series("complexity", "Run a circuit")

    @property
    def surprise(self) -> xr.DataArray:
        """Minus the log probability of each sample given those before it, in nats."""
        return self._series("surprise", 'Use solver="reference"')

    @property
    def misfit(self) -> xr.DataArray:
        """The mean square of each sample's standardised one-step errors: about 1 if the model is right."""
        return self._series("misfit", "Run a circuit on the data", "1")

    @property
    def copies(self) -> xr.DataArray:
        """How many copies of the circuit competed for each sample."""
        return self._series("copies", "Run the default circuit on a nonlinear model", "1")

    @cached_property
    def surprised(self) -> xr.DataArray:
        """Whether a circuit's errors at each sample were larger than the model expects, by the evidence up to it."""
        if "misfit" not in self.estimates[0].series:
            raise self.lacks("self-check", "Run a circuit on the data")
        return self._labelled({"surprised": ((), self.surprised_by_trial)})["surprised"] == 1

    @cached_property
    def surprised_by_trial(self) -> list[np.ndarray]:
        """The plain arrays behind `surprised`; none if there is no misfit."""
        return [
            alarms(np.array(estimate.series["misfit"], float), np.isfinite(trial.observed).sum(1), 0.0)[0]
            for trial, estimate in zip(self.trials, self.estimates)
            if "misfit" in estimate.series
        ]

    @property
    def surprise_note(self) -> str:
        """When it was `surprised`, in words; empty if it never was."""
        stretches, count = [], int(sum(map(np.count_nonzero, self.surprised_by_trial)))
        for label, trial, raised in zip(self.labels or [None], self.trials, self.surprised_by_trial):
            for first, stop in np.flatnonzero(np.diff(raised, prepend=False, append=False)).reshape(-1, 2):
                until = f" to {trial.time[stop - 1]:g}" if stop - first > 1 else ""
                stretches.append(f"{trial.time[first]:g}{until}" + f" of trial {label}" * bool(self.labels))
        times = ", ".join(stretches[:_NAMED]) + " and later" * (len(stretches) > _NAMED)
        return f"surprised at {count:,} sample{'s' * (count > 1)} (time {times})" if count else ""

    @property
    def free_action(self) -> float:
        """A circuit's free energy over the whole record, in nats. Lower is better."""
        return self._total("free_action", "Run a circuit, or read log_evidence")

    @property
    def log_evidence(self) -> float:
        """The log probability of the data under the model, in nats. Higher is better."""
        return self._total("log_evidence", 'Use solver="reference", or read free_action')

    @property
    def posterior(self) -> str:
        """The reference's kind of posterior: "exact", "particle", "approximate" or "laplace"."""
        if "posterior" not in self.facts:
            raise self.lacks("kind of posterior", 'Use solver="reference"')
        return self.facts["posterior"]

    @cached_property
    @within_memory
    def spikes(self) -> pd.DataFrame:
        """A row per spike: population, neuron, time in neural seconds, and trial if there are trials."""
        if self.estimates[0].spikes is None:
            raise self.lacks("spikes", 'Use solver="spiking"')
        tables = [pd.DataFrame(estimate.spikes) for estimate in self.estimates]
        if self.labels:
            tables = [table.assign(trial=label) for table, label in zip(tables, self.labels)]
        return pd.concat(tables, ignore_index=True)

    @property
    def rate(self) -> "Result":
        """The result of the rate circuit that a spiking one was converted from."""
        if self.converted is None:
            raise self.lacks("rate circuit behind it", 'Use solver="spiking"')
        return self.converted

    @within_memory
    def to_frame(self) -> pd.DataFrame:
        """A row per sample: the time, any trial, then "x[0]", "x[0].sd" and so on."""
        names = [c for name in self.model.dynamics.reported for c in self.model.variables[name].channels]
        parts = [
            {name + end: array[:, k] for k, name in enumerate(names) for end, array in (("", e.mean), (".sd", e.sd))}
            for e in self.estimates
        ]
        return as_frame(self.model, [trial.time for trial in self.trials], parts, self.labels)

    @within_memory
    def save(self, path: PathLike) -> None:
        """Write all of it to netCDF (.nc), or its means and s.d. to a table (.csv, .tsv)."""
        if checked_suffix(path) == ".nc":
            groups = {} if self.converted is None else {"rate": self.converted._stored()}
            write_netcdf(path, "inference", self._stored(), groups)
        else:
            write_table(self.to_frame(), path)

    @within_memory
    def to_neo(self, time_unit: str | float | None = None, units: dict[str, str] | None = None) -> Any:
        """A `neo.Block` with a segment per trial: estimates, data, unit traces and any spike trains.

        Args:
            time_unit: the model's unit of time, as "ms" or "day" or in seconds. It puts everything on the
                data's clock. Without it the clock is neural time, which the reference does not have.
            units: variables' physical units, as in {"y": "mV"}.
        """
        require("neo", "neo", "Export to Neo")
        from pcsim.result.neo_block import to_neo

        return to_neo(self, time_unit, units)

    @within_memory
    def to_nwb(
        self, path: PathLike, time_unit: str | float | None = None, units: dict[str, str] | None = None, **metadata: Any
    ) -> None:
        """Write the same to an .nwb file. `metadata` go to `pynwb.NWBFile`, such as `experimenter`."""
        require("pynwb", "nwb", "Export to NWB")
        from pcsim.result.nwb_file import write_nwb

        checked_suffix(path, (".nwb",))
        write_nwb(self, path, time_unit, units, metadata)

    def __repr__(self) -> str:
        trials = f" in {len(self.trials)} trials" if self.labels else ""
        variables = ", ".join(self.model.dynamics.reported)
        note = self.surprise_note and f"; {self.surprise_note}"
        return f"<Result, {self.name}: {variables} at {sum(map(len, self.trials))} samples{trials}{note}>"

    @within_memory
    def _by_variable(self, group: str) -> xr.Dataset:
        return self._labelled(self._fields(group))

    def _populations(self, role: str) -> xr.Dataset:
        names = {name: name.removesuffix(f".{role}") for name in map(str, self.traces) if name.endswith(f".{role}")}
        if not names:
            raise self.lacks(f"{role} traces", f"Record its {role} populations")
        return self.traces[list(names)].rename_vars(names)

    def _series(self, name: str, remedy: str, units: str = "nats") -> xr.DataArray:
        if name not in self.estimates[0].series:
            raise self.lacks(name, remedy)
        return self._labelled({name: self._fields("series")[name]})[name].assign_attrs(units=units)

    def _total(self, name: str, remedy: str) -> float:
        if name not in self.estimates[0].totals:
            raise self.lacks(name, remedy)
        return float(sum(estimate.totals[name] for estimate in self.estimates))

    def lacks(self, what: str, remedy: str) -> NotGivenError:
        return NotGivenError(f"this result ({self.name}) has no {what}. {remedy}.")


def assemble(
    model: Model,
    data: Any,
    trials: Sequence[Trial],
    estimates: Sequence[Estimate],
    settings: dict[str, Any],
    *,
    rate: Result | None = None,
    seconds: float = math.nan,
) -> Result:
    """The result of one estimate per trial. Nothing is copied, and labelled arrays are built on first use."""
    labels = getattr(trials, "labels", None)
    if labels is None and (len(trials) > 1 or (not hasattr(trials, "labels") and isinstance(data, list))):
        labels = list(range(len(trials)))
    return Result(model, trials, estimates, settings, labels, seconds, rate)
