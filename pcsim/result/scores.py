"""How far a result lies from a reference, and from the truth where that is known."""

from typing import Any

import numpy as np
import pandas as pd

from pcsim.data.recording import EVERY_ROLE, read_recording
from pcsim.errors import InputError, within_memory
from pcsim.result.result import Result

LEVEL = 0.9  # of the intervals that are scored and drawn
VERIFIED = ("exact", "particle")


@within_memory
def compare(result: Result, reference: Result, data: Any = None) -> pd.DataFrame:
    """A row for each variable, over all its channels, samples and trials.

    Columns:
        gap, largest_gap: the RMS and largest distance between the means, in the reference's s.d.
        sd_ratio: the median of the result's s.d. over the reference's.
        reference: its kind of `posterior`, or the name of another circuit.
        gap_error: the RMS of the reference's own standard error, in its s.d. Smaller gaps mean nothing.
        check: "verified" if the reference is "exact" or "particle"; otherwise the gap is "unverified".
        error, reference_error: the RMS distance of each from the truth, where `data` holds it.
        coverage, reference_coverage: the share of the truth that lies in each one's 90% intervals.

    Entries that the reference knows perfectly, or not at all, have no gap and are left out of it.
    """
    check_comparable(result, reference)
    truths = {} if data is None else truth(result, data)
    beliefs = {each: np.concatenate([(e.mean, e.sd) for e in each.estimates], 1) for each in (result, reference)}
    intervals = {each: np.concatenate([e.interval(LEVEL) for e in each.estimates], 1) for each in beliefs if truths}
    own_errors, rows = _own_errors(reference), {}
    for name in result.model.dynamics.reported:
        spans = {each: each.model.dynamics.reported[name] for each in beliefs}
        (mean, sd), (centre, scale) = (beliefs[each][..., spans[each]] for each in (result, reference))
        usable = informative(centre, scale)
        own = own_errors[:, spans[reference]]
        gaps = np.abs(mean - centre)[usable] / scale[usable]
        rows[name] = {
            "gap": _rms(gaps),
            "gap_error": _rms(own[usable] / scale[usable]),
            "largest_gap": gaps.max() if gaps.size else np.nan,
            "sd_ratio": np.median(sd[usable] / scale[usable]) if gaps.size else np.nan,
            "reference": reference.facts.get("posterior", reference.name),
            "check": "verified" if reference.facts.get("posterior") in VERIFIED else "unverified",
        }
        if name in truths:
            actual = np.concatenate(truths[name])
            known = ~np.isnan(actual) & np.isfinite(scale)
            for prefix, misses, each in (("", mean - actual, result), ("reference_", centre - actual, reference)):
                low, high = intervals[each][..., spans[each]]
                rounding = 1e-12 * np.abs(actual)  # so that an interval of no width holds its truth
                inside = (low - rounding <= actual) & (actual <= high + rounding)
                rows[name][f"{prefix}error"] = _rms(misses[known])
                rows[name][f"{prefix}coverage"] = inside[known].mean() if known.any() else np.nan
    return pd.DataFrame(rows.values(), pd.Index(rows, name="variable"))


def informative(mean: np.ndarray, sd: np.ndarray) -> np.ndarray:
    """Where an s.d. can scale a gap: it is neither infinite nor lost in the rounding of its mean."""
    return np.isfinite(sd) & (sd > 1e-12 * np.abs(mean))


def truth(result: Result, data: Any) -> dict[str, list[np.ndarray]]:
    """Each trial's true (time, channel) values of the hidden variables that `data` holds."""
    recording = read_recording(data, result.model, roles=EVERY_ROLE)
    _check_times("data", recording.times, result)
    hidden = [variable.name for variable in result.model.having("state", "cause")]
    return {
        name: [values[name] for values in recording.values]
        for name in hidden
        if all(name in values for values in recording.values)
    }


def check_comparable(result: Result, reference: Result) -> None:
    for place, given in (("result", result), ("reference", reference)):
        if not isinstance(given, Result):
            raise InputError(f"{place}: it is a {type(given).__name__}. Give what pcsim.infer returns.")
    _check_times("reference", [trial.time for trial in reference.trials], result)
    for name in result.model.dynamics.reported:
        size = result.model.variables[name].size
        if name not in reference.model.dynamics.reported or reference.model.variables[name].size != size:
            raise InputError(f'reference: it has no "{name}" of size {size}. Run both on the same model.')


def _check_times(place: str, times: list[np.ndarray], result: Result) -> None:
    own = [trial.time for trial in result.trials]
    if list(map(len, times)) != list(map(len, own)) or not all(
        np.abs(a - b).max() <= 1e-9 * np.ptp(b) for a, b in zip(times, own)
    ):
        raise InputError(f"{place}: its sample times are not the result's. Use the same data for both.")


def _own_errors(reference: Result) -> np.ndarray:
    """(sample, channel); NaN where it is not known."""
    unstated = 0.0 if reference.facts.get("posterior") == "exact" else np.nan
    errors = [
        np.full(e.sd.shape, unstated) if e.standard_error is None else e.standard_error for e in reference.estimates
    ]
    return np.concatenate(errors)


def _rms(values: np.ndarray) -> float:
    return float(np.sqrt(np.mean(values**2))) if values.size else np.nan
