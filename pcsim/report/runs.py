"""Running the reference and every circuit on the same data."""

import warnings
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

import pandas as pd
import xarray as xr

import pcsim
from pcsim.data.labels import times_of
from pcsim.errors import Error, InputError
from pcsim.model.model import Model
from pcsim.result.result import Result
from pcsim.result.scores import compare

# Each circuit that is compared, and its arguments to `infer`.
CIRCUITS: dict[str, dict[str, Any]] = {
    "sampled": {"scheme": "sampled"},
    "window": {"scheme": "window"},
    "continuous": {"scheme": "continuous"},
    "local": {"scheme": "local"},
    "spiking": {"solver": "spiking"},
    "brian2": {"scheme": "sampled", "engine": "brian2"},
}


@dataclass
class SolverRun:
    """A solver's result and scores, or the reason that it gave none."""

    name: str
    result: Result | None = None
    scores: pd.DataFrame | None = None
    refusal: str = ""
    remark: str = ""
    whole: bool = True  # whether it ran on all the data


def run_all(
    model: Model,
    data: xr.Dataset,
    lookahead: int,
    brian2_samples: int,
    only: Collection[str],
    announce: Callable[[str], object],
    settings: dict[str, dict[str, Any]],
) -> list[SolverRun]:
    """The reference, then each of `CIRCUITS`, or `only` those. A circuit's refusal stops no other.

    `settings` holds those of "reference" and of any circuit, by its name.
    """
    for name in set(only) - CIRCUITS.keys():
        raise InputError(f'--only: there is no circuit "{name}". Use any of: {", ".join(CIRCUITS)}.')
    announce("reference")
    reference = pcsim.infer(model, data, solver="reference", lookahead=lookahead, **settings["reference"])
    runs = [SolverRun("reference", reference, compare(reference, reference, data))]
    for name in only or CIRCUITS:
        arguments = CIRCUITS[name] | {"lookahead": lookahead} | settings.get(name, {})
        in_brian2 = arguments.get("engine") == "brian2"
        name = f"{arguments['scheme']} in Brian2" if in_brian2 else name
        announce(name)
        try:
            if in_brian2:
                runs.append(_in_brian2(name, model, data, arguments, brian2_samples, reference.settings))
            else:
                with warnings.catch_warnings(record=True, action="always", category=RuntimeWarning) as given:
                    result = pcsim.infer(model, data, **arguments)
                remark = " ".join(dict.fromkeys(f"{name}: {warning.message}" for warning in given))
                runs.append(SolverRun(name, result, compare(result, reference, data), remark=remark))
        except Error as refusal:
            runs.append(SolverRun(name, refusal=str(refusal)))
    return runs


def _in_brian2(
    name: str, model: Model, data: xr.Dataset, arguments: dict[str, Any], samples: int, checking: dict[str, Any]
) -> SolverRun:
    """Brian2 is slow, so it runs on a first stretch, and is scored against others run on just that."""
    lengths = [len(time) for time in times_of(data)]
    samples = min(samples, lengths[0])
    stretch = data.isel(time=slice(samples), trial=slice(1), missing_dims="ignore")
    result = pcsim.infer(model, stretch, **arguments)
    native = pcsim.infer(model, stretch, **arguments | {"engine": "native"})
    reference = pcsim.infer(model, stretch, **checking)
    whole = samples == sum(lengths)
    extent = "every sample" if whole else f"the first {samples:,} of {sum(lengths):,} samples"
    gap = compare(result, native)["largest_gap"].max()
    agreement = "" if pd.isna(gap) else f", and stayed within {gap:.1e} s.d. of the native engine"
    remark = f"Brian2 ran on {extent}{agreement}."
    return SolverRun(name, result, compare(result, reference, stretch), remark=remark, whole=whole)
