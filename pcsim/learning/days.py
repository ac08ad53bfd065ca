"""What a day of waking starts from, what it stores for sleep, and its history."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from pcsim.data.labels import Labels, labelled
from pcsim.data.trial import Trial
from pcsim.data.trials import Trials, as_trials
from pcsim.errors import DataError, InputError, ModelError
from pcsim.model.model import Model, check_model
from pcsim.model.unknowns import Unknowns
from pcsim.result.learnt import Learnt
from pcsim.support import limits
from pcsim.support.checks import number, whole_number

Changed = tuple[list[np.ndarray], list[int]]  # a trial's first vector and each later one; the rows where they changed
_HISTORY_VALUES = 5_000_000  # holds a result's history to 40 MB
_FAINTEST = 0.02  # a stored trial of less weight is dropped, since it costs a replay as much as any other


class Day(NamedTuple):
    """Today's `trials`; the `store` for sleep and its `weights`; and how many earlier samples still count, or `age`."""

    earlier: Learnt | None
    unknowns: Unknowns
    trials: Trials
    store: list[Trial]
    weights: np.ndarray
    age: float
    kept: np.ndarray
    vector: np.ndarray

    @classmethod
    def of(cls, model: Model | Learnt, data: Any, forgetting: float, seed: int) -> "Day":
        earlier = model if isinstance(model, Learnt) else None
        if earlier is None:
            check_model(model)
        unknowns = Unknowns(model) if isinstance(model, Model) else model.unknowns
        forgetting, seed = number("forgetting", forgetting, 0, 1), whole_number("seed", seed)
        if earlier is None and forgetting != 1:
            raise InputError(
                "forgetting: a model has no earlier days. Give a learnt result, or set the model's memory."
            )
        trials = as_trials(unknowns.model, data)
        _check_learnable(unknowns, trials)
        kept, vector = (
            (earlier.present, earlier.vector) if earlier else (np.ones(unknowns.size, bool), unknowns.init(seed))
        )
        return cls(earlier, unknowns, trials, *_stored(earlier, forgetting, trials), kept, vector)


def _check_learnable(unknowns: Unknowns, trials: Sequence[Trial]) -> None:
    if not unknowns.size:
        raise ModelError(
            "model: it has nothing to learn. Give a parameter a prior, as in { mean = 0, sd = 1 }, "
            "or a noise, as in { about = 1, factor = 10 }."
        )
    if all(np.isnan(trial.observed).all() for trial in trials):
        raise DataError("data: every output is missing, so there is nothing to learn from. Check the columns.")


def _stored(earlier: Learnt | None, forgetting: float, today: Sequence[Trial]) -> tuple[list[Trial], np.ndarray, float]:
    """The trials for sleep to replay, the oldest first; their weights; and how many earlier samples still count.

    All of `today` is kept, after as many of the latest earlier samples as there is room for. A trial that is heard
    again counts only once.
    """
    again, before = set(map(_identity, today)), zip(earlier.trials, earlier.trial_weights) if earlier else ()
    past = [(trial, forgetting * weight) for trial, weight in before if _identity(trial) not in again]
    room, trials, weights = limits.STORED_SAMPLES, list(today), [1.0] * len(today)
    for trial, weight in reversed(past):
        if weight < _FAINTEST or len(trial) > room:
            break
        room -= len(trial)
        trials.insert(0, trial)
        weights.insert(0, weight)
    return trials, np.array(weights), float(sum(weight * len(trial) for trial, weight in past))


def _identity(trial: Trial) -> bytes:
    return trial.time.tobytes() + trial.observed.tobytes() + trial.inputs.tobytes()


def history(unknowns: Unknowns, changes: Sequence[Changed], trials: Sequence[Trial], labels: Labels) -> xr.Dataset:
    """Each quantity after every sample; or after fewer, if that would take too much memory.

    A sparse parameter has a dimension of learnt entries, with their rows and columns as coordinates.
    """
    stride = -(-sum(map(len, trials)) * unknowns.size // _HISTORY_VALUES)
    values, times = [], []
    for (vectors, changed), trial in zip(changes, trials):
        rows = np.arange(len(trial))[::-stride][::-1]
        values.append(unknowns.values(np.array(vectors)[np.searchsorted(changed, rows, "right")]))
        times.append(trial.time[rows])
    axes = {0: (), 1: ("channel",), 2: ("row", "column")}
    fields = {
        key: (
            tuple(f"{key}.{axis}" for axis in (["entry"] if q.sparse else axes[len(q.shape)])),
            [v[key] for v in values],
        )
        for key, q in unknowns.quantities.items()
    }
    places = {
        f"{key}.{axis}": (f"{key}.entry", index)
        for key, quantity in unknowns.quantities.items()
        if quantity.sparse
        for axis, index in zip(axes[2], np.unravel_index(quantity.places, quantity.shape))
    }
    return labelled(fields, times, labels).assign_coords(places)
