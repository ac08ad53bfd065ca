"""The numbers that a sweep keeps of each run."""

import hashlib
import inspect
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from pcsim.errors import InputError
from pcsim.inference import infer
from pcsim.result.result import Result
from pcsim.result.scores import compare
from pcsim.support.extras import require

Score = Callable[[Result, xr.Dataset], Mapping[str, Any]]


def default_scores(result: Result, data: xr.Dataset) -> dict[str, Any]:
    """The evidence, a circuit's free action and size, and the numbers of `compare`, as "x.gap" and so on."""
    reference = result
    if result.settings["solver"] != "reference":
        reference = infer(result.model, data, solver="reference", lookahead=result.settings["lookahead"])
    scores = {"log_evidence": reference.log_evidence}
    if hasattr(result, "free_action"):
        scores["free_action"] = result.free_action
    scores |= {name: result.facts[name] for name in ("units", "synapses") if name in result.facts}
    if hasattr(result, "spikes"):
        scores["spikes"] = len(result.spikes)
    for variable, row in compare(result, reference, data).to_dict("index").items():
        scores |= {
            f"{variable}.{name}": value
            for name, value in row.items()
            if isinstance(value, float) and not np.isnan(value)
        }
    return scores


def as_numbers(scores: Any, taken: set[str]) -> dict[str, float]:
    """Scores as plain numbers, under names that are not `taken`."""
    if not isinstance(scores, Mapping):
        raise InputError(f'score: it returned {scores!r:.40}. Return numbers by name, as in {{"peak": 0.3}}.')
    arrays = {str(name): np.asarray(value) for name, value in scores.items()}
    for name, array in arrays.items():
        if name in taken:
            raise InputError(f'score: the table already has a column "{name}". Rename one of them.')
        if array.size != 1 or array.dtype.kind not in "biuf":
            raise InputError(f'score: "{name}" is not one number. Return each number under its own name.')
    return {name: array.item() for name, array in arrays.items()}


def fingerprint(score: Score | None) -> str:
    """Changes with the function's code and the values that it uses, or with the file of its module."""
    if score is None:
        return ""
    if not callable(score):
        raise InputError(f"score: it is {score!r:.40}. Give a function of (result, data).")
    token = require("dask.base", "sweep", "A sweep's own score").tokenize(score)
    module = inspect.getmodule(getattr(score, "func", score))  # a partial's module is its function's
    path = None if module is None or module.__name__ == "__main__" else getattr(module, "__file__", None)
    return hashlib.sha256(token.encode() + (Path(path).read_bytes() if path else b"")).hexdigest()
