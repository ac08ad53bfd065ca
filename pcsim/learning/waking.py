"""One pass over data, learning by plasticity in the running circuit."""

import copy
import time
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import xarray as xr

from pcsim import policy
from pcsim.data.labels import Labels, channel_dim, labelled
from pcsim.data.trial import Trial
from pcsim.data.trials import as_trials
from pcsim.engines import ENGINES
from pcsim.errors import DataError, InputError, ModelError, NumericalError
from pcsim.estimation.summary import covariance
from pcsim.interventions.applying import check_errors_bounded, scaled_for_waking
from pcsim.interventions.descriptions import apart, checked_interventions
from pcsim.interventions.lesions import lesioned
from pcsim.learning.plans import learning_gains, learning_plan
from pcsim.learning.plasticity import History, Learner, Plasticity
from pcsim.learning.review import Reviewer
from pcsim.model.model import Model, check_model
from pcsim.model.unknowns import Unknowns
from pcsim.result.estimate import Estimate
from pcsim.result.learnt import Learnt
from pcsim.result.result import Result
from pcsim.result.whiteness import whiteness
from pcsim.run.plan import Plan
from pcsim.run.traces import Recorded
from pcsim.run.trials import run_refined
from pcsim.schemes.held.rules import Echo
from pcsim.schemes.sampled.gains import InvariantGains
from pcsim.support import limits
from pcsim.support.checks import number, one_of, whole_number

Converter = Callable[[Plan, Trial], Plan]
_RETRIES = 3  # each quarters the strain
_HISTORY_VALUES = 5_000_000  # holds a result's history to 40 MB
_FAINTEST = 0.02  # a stored trial of less weight is dropped, since it costs a replay as much as any other
_LEAST_SWEEP = 16  # steps: room for the rates to grow as weights are learnt


def wake_circuit(
    model: Model | Learnt,
    data: Any,
    *,
    forgetting: float,
    engine: str,
    traces: str | None,
    order: int | None,
    record: Recorded,
    seed: int,
    interventions: Any,
    convert: Converter | None = None,
    reviews: bool = True,
) -> Learnt:
    """`pcsim.wake`. `convert` is given each trial's plan on the held circuit, and gives the one that is run.

    Without `reviews`, evidence is never replaced by a replay.
    """
    started = time.perf_counter()
    earlier = model if isinstance(model, Learnt) else None
    if earlier is None:
        check_model(model)
    unknowns = Unknowns(model) if isinstance(model, Model) else model.unknowns
    forgetting, engine = number("forgetting", forgetting, 0, 1), one_of("engine", engine, ENGINES)
    if earlier is None and forgetting != 1:
        raise InputError("forgetting: a model has no earlier days. Give a learnt result, or set the model's memory.")
    trials = as_trials(unknowns.model, data)
    _check_learnable(unknowns, trials)
    interventions = checked_interventions(interventions, [trial.time for trial in trials])
    if (scaled := scaled_for_waking(model, interventions)) is not model:
        unknowns = Unknowns(scaled)
    store, weights, age = _stored(earlier, forgetting, trials)

    kept = earlier.present if earlier else np.ones(unknowns.size, bool)
    vector = earlier.vector if earlier else unknowns.init(whole_number("seed", seed))
    past, intact = len(store) - len(trials), reviews and not apart(interventions)[1]
    reviewer = Reviewer(store[:past], weights[:past].tolist(), engine) if intact else None
    learner = Learner(unknowns, vector, kept, age, sum(map(len, trials)), traces, order, bool(convert), reviewer)
    if earlier and age:
        heard = earlier.trial_weights @ [len(trial) for trial in earlier.trials]
        learner.evidence.recall(earlier.blocks, earlier.covariances, age / heard)
    learner, records, estimates = _run(learner, trials, engine, record, convert, interventions)
    if learner.unmended:
        doubt = f"wake: its intervals do not hold, and in the review {learner.unmended}"
        warnings.warn(doubt, RuntimeWarning, stacklevel=4 + bool(convert))

    settings = {"method": "wake", "engine": engine, **learner.settings, "reviews": list(learner.reviews)}
    settings |= {"interventions": interventions} if interventions else {}
    resumed = {key: earlier.settings[key] for key in ("order", "substeps") if earlier and key in earlier.settings}
    jacobian = sum(trial.log_jacobian.sum() for trial in trials)
    log_probability = float(jacobian - sum(each.surprise for each in records))
    shown = Result(unknowns.model, trials, estimates, settings, trials.labels)
    innovations = {
        name: ((channel_dim(name),), [each.errors[:, span] for each in records])
        for name, span in unknowns.model.dynamics.observed.items()
    }
    evidence = learner.evidence
    return Learnt(
        unknowns=unknowns,
        vector=evidence.vector,
        blocks=evidence.blocks,
        covariances=[covariance(precision) for precision in evidence.precisions],
        log_likelihood=log_probability,
        log_evidence=log_probability,
        trials=store,
        trial_weights=weights,
        whiteness=whiteness(unknowns.model, learner.residuals or [each.errors for each in records]),
        settings=settings | resumed,
        history=_history(unknowns, records, trials, trials.labels),
        errors=shown.errors if any(name.endswith(".error") for name in estimates[0].traces) else None,
        activity=shown,
        innovations=labelled(innovations, [trial.time for trial in trials], trials.labels),
        seconds=time.perf_counter() - started,
    )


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


def _run(
    learner: Learner,
    trials: Sequence[Trial],
    engine: str,
    record: Recorded,
    convert: Converter | None,
    interventions: Sequence,
) -> tuple[Learner, list[History], list[Estimate]]:
    """The learner after every trial, and each trial's history and traces."""
    histories, estimates, samples = [], [], sum(map(len, trials))
    latest: list[Plasticity] = []
    refined: dict[str, Any] = {}

    def plan(trial: Trial, sweep_steps: int = 0, **settings: Any) -> Plan:
        """On the held circuit, its rules end with the `Echo`."""
        fresh, model = copy.copy(learner), learner.model  # a refined plan starts the trial again
        fresh.evidence = copy.copy(learner.evidence)
        kept = fresh.evidence.kept[: len(model.weights)]
        settings |= {"held": bool(convert), "sweep_steps": sweep_steps or _LEAST_SWEEP * bool(model.dynamics.states)}
        gains, synapses = learning_gains(model, trial, kept, fresh.order, fresh.options, **settings)
        if isinstance(gains, InvariantGains):  # every change of weights unsettles them, and large ones are dear
            gains.tolerance = 1e-6 if gains.latents.size <= policy.SMALL else 3e-3
        latest[:] = [Plasticity(fresh, gains, synapses, trial)]
        echo = [Echo(gains, np.isfinite(trial.observed).any(1).sum())] if convert else []
        intact = learning_plan(gains, [*latest, gains, *echo])
        return lesioned(convert(intact, trial) if convert else intact, interventions, trial.time)

    def run(trial: Trial, retries: int) -> Estimate:
        try:
            return run_refined(plan, trial, engine, record, len(trial) / samples, refined=refined)
        except NumericalError:
            if not retries:
                raise
        learner.strain /= 4  # bold early changes can send a nonlinear circuit off to infinity
        refined.clear()
        return run(trial, retries - 1)

    for trial in trials:
        estimates.append(run(trial, 0 if learner.evidence.unknowns.model.linear else _RETRIES))
        learner = latest[0].learner
        learner.reviewer = learner.reviewer and learner.reviewer.after(trial)
        histories.append(latest[0].history)
        if interventions:
            check_errors_bounded(trial.time, histories[-1].errors)
    return learner, histories, estimates


def _history(unknowns: Unknowns, records: Sequence[History], trials: Sequence[Trial], labels: Labels) -> xr.Dataset:
    """Each quantity after every sample; or after fewer, if that would take too much memory.

    A sparse parameter has a dimension of learnt entries, with their rows and columns as coordinates.
    """
    stride = -(-sum(map(len, trials)) * unknowns.size // _HISTORY_VALUES)
    values, times = [], []
    for record, trial in zip(records, trials):
        rows = np.arange(len(trial))[::-stride][::-1]
        values.append(unknowns.values(np.array(record.vectors)[np.searchsorted(record.changed, rows, "right")]))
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
