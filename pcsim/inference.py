"""Inferring a model's hidden variables from data, by the reference or by a circuit."""

import inspect
import time as clock
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from pcsim import limits
from pcsim.checks import check_model, one_of, whole_number
from pcsim.data.trial import Trial
from pcsim.data.trials import as_inputs, as_time, as_trials
from pcsim.errors import DataError, InputError, NumericalError
from pcsim.model.model import Model
from pcsim.result.estimate import Estimate
from pcsim.result.result import Result, assemble

if TYPE_CHECKING:
    from pcsim.circuit.network import Circuit
    from pcsim.circuit.plan import Plan
    from pcsim.engines.brian import BrianCircuit
    from pcsim.running import Recorded

SOLVERS = ("rate", "spiking", "reference")
SCHEMES = {
    "sampled": ("pcsim.circuit.sampled.plan", "SampledPlan"),
    "continuous": ("pcsim.circuit.continuous.plan", "ContinuousPlan"),
    "local": ("pcsim.circuit.continuous.plan", "LocalPlan"),
}
REFINEMENTS = 6


def infer(
    model: Model,
    data: Any,
    solver: str = "rate",
    *,
    scheme: str = "sampled",
    engine: str = "native",
    lookahead: int | str = 0,
    record: "Recorded" = True,
    interventions: Any = (),
    **settings: Any,
) -> Result:
    """The posterior over a model's states, causes and noiseless outputs at each sample.

    Args:
        data: anything that `read_data` takes.
        solver: "rate" or "spiking" for a circuit; "reference" for the exact (or Laplace) posterior.
        scheme: "sampled", "continuous" or "local".
        engine: "native" or "brian2".
        lookahead: how many later samples each estimate may use. The reference also takes "all".
        record: populations to trace, by name; True for errors and predictions, False for none.
        interventions: lesions and changes of precision, made with `pcsim.lab`.
        settings: the scheme's own, such as `order` and `tau`; with spikes, `neurons`, `seed`, `headroom`,
            `calibrate`, `delay`, `membrane_noise`, `killed`, `step` and `order`.
    """
    started = clock.perf_counter()
    check_model(model)
    chosen: dict[str, Any] = {"solver": one_of("solver", solver, SOLVERS), "lookahead": lookahead}
    trials = as_trials(model, data)
    if done := checked_interventions(interventions, trials):
        chosen["interventions"] = done
    if chosen["solver"] == "reference":
        _check_settings(settings, [], "the reference")
        estimates = [_reference(model, trial, lookahead, done) for trial in trials]
    else:
        from pcsim.running import ENGINES

        chosen |= {
            "scheme": one_of("scheme", scheme, SCHEMES),
            "engine": one_of("engine", engine, ENGINES),
            **settings,
        }
        if chosen["solver"] == "spiking":
            from pcsim.spiking.solver import infer_spiking

            return infer_spiking(model, data, trials, chosen, settings, record, started)
        plan, samples = _planner(model, scheme, lookahead, settings), sum(map(len, trials))
        run = partial(_intervened, model, done) if done else _circuit
        estimates = [run(plan, trial, chosen["engine"], record, len(trial) / samples) for trial in trials]
    chosen = {key: value.item() if isinstance(value, np.generic) else value for key, value in chosen.items()}
    return assemble(model, data, trials, estimates, chosen, seconds=clock.perf_counter() - started)


def checked_interventions(interventions: Any, trials: Sequence[Trial]) -> list[dict[str, Any]]:
    if interventions is None or (isinstance(interventions, list | tuple) and not interventions):
        return []
    from pcsim.lab.interventions import checked

    return checked(interventions, [trial.time for trial in trials])


def _reference(model: Model, trial: Trial, lookahead: int | str, interventions: Sequence = ()) -> Estimate:
    ahead = len(trial) if lookahead == "all" else whole_number("lookahead", lookahead)
    later: dict[int, Model] = {}
    if interventions:
        from pcsim.lab.applying import models_by_row

        later = models_by_row(model, trial.time, interventions)
        model = later.pop(0)
    if model.dynamics.invariant:
        from pcsim.reference.exact import exact_posterior

        return exact_posterior(model, trial, ahead, later)
    from pcsim.reference.laplace import laplace_posterior

    return laplace_posterior(model, trial, ahead, later)


def _check_settings(settings: dict[str, Any], known: list[str], owner: str) -> None:
    for name in settings.keys() - set(known):
        remedy = f"Its settings are: {', '.join(known)}" if known else "Remove it"
        raise InputError(f"{name}: {owner} has no such setting. {remedy}.")


def scheme_with(scheme: str, settings: dict[str, Any]) -> Callable[..., "Plan"]:
    """A scheme's kind of plan, if it has these settings."""
    module, name = SCHEMES[one_of("scheme", scheme, SCHEMES)]
    kind = getattr(import_module(module), name)
    known = [p.name for p in inspect.signature(kind).parameters.values() if p.kind is p.KEYWORD_ONLY]
    _check_settings(settings, known, f"the {scheme} scheme")
    return kind


def _planner(
    model: Model, scheme: str, lookahead: int | str, settings: dict[str, Any]
) -> Callable[..., "Plan"]:
    if lookahead == "all":
        raise InputError(
            'lookahead: a circuit cannot see "all". Give a number of samples, or use the reference.'
        )
    kind = scheme_with(scheme, settings)
    ahead = whole_number("lookahead", lookahead)

    def plan(trial: Trial, interventions: Sequence = (), **refined: Any) -> "Plan":
        plan_for = partial(kind, trial=trial, lookahead=ahead, **(settings | refined))
        if not interventions:
            return plan_for(model)
        from pcsim.lab.applying import intervened

        return intervened(plan_for, model, trial.time, interventions)

    return plan


def _circuit(
    plan: Callable[..., "Plan"],
    trial: Trial,
    engine: str,
    record: "Recorded",
    share: float,
    refined: dict[str, Any] | None = None,
) -> Estimate:
    """Run a plan, refining it as it asks. Those settings are added to `refined`."""
    from pcsim.circuit.plan import Refine
    from pcsim.running import run_plan

    refined = {} if refined is None else refined
    for _ in range(REFINEMENTS):
        try:
            return run_plan(plan(trial, **refined), engine, trial.time, record, share)
        except Refine as coarse:
            refined |= coarse.settings
            reason = str(coarse)
    raise NumericalError(reason)


def _intervened(
    model: Model, interventions: list, plan: Callable[..., "Plan"], trial: Trial, *how: Any
) -> Estimate:
    """As `_circuit`. The intact circuit runs first, to set a lesioned one's steps and its bounds."""
    from pcsim.lab.applying import apart, check_bounded

    (scalings, lesions), altered = apart(interventions), partial(plan, interventions=interventions)
    if not lesions:
        return _circuit(altered, trial, *how)
    altered(trial)  # refuses misspelt names before the wait
    refined: dict[str, Any] = {}
    intact = _circuit(partial(plan, interventions=scalings), trial, "native", False, 1, refined)
    estimate = _circuit(partial(altered, **refined), trial, *how)
    check_bounded(model, trial.time, estimate, intact)
    return estimate


def _first_plan(model: Model, data: Any, scheme: str, lookahead: int, settings: dict[str, Any]) -> "Plan":
    check_model(model)
    trials = as_trials(model, data)
    interventions = checked_interventions(settings.pop("interventions", ()), trials)
    if one_of("solver", settings.pop("solver", "rate"), SOLVERS[:2]) == "spiking":
        from pcsim.spiking.solver import first_plan

        return first_plan(model, trials, scheme, lookahead, settings, interventions)
    return _planner(model, scheme, lookahead, settings)(trials[0], interventions)


def build_circuit(
    model: Model, data: Any, *, scheme: str = "sampled", lookahead: int = 0, **settings: Any
) -> "Circuit":
    """The circuit that `infer` would run on the data's first trial. Print it to read its equations."""
    return _first_plan(model, data, scheme, lookahead, settings).circuit


def to_brian2(
    model: Model, data: Any, *, scheme: str = "sampled", lookahead: int = 0, **settings: Any
) -> "BrianCircuit":
    """That circuit as Brian2 objects, ready to run on the data's first trial."""
    from pcsim.engines.brian import build

    plan = _first_plan(model, data, scheme, lookahead, settings)
    return build(plan.circuit, plan.inputs, plan.rule)


def predict(
    model: Model, data: Any, observe: int | None = None, *, future: ArrayLike = 0, inputs: Any = None
) -> Result:
    """Filter the first `observe` samples of each trial (by default all), then run free, by the reference.

    An output's s.d. here includes its own noise, so that it is the spread of a new measurement.

    Args:
        future: times past the end of the data, or how many more samples to add at the last interval.
        inputs: the known inputs at those times, as `simulate` takes them.
    """
    started = clock.perf_counter()
    check_model(model)
    trials = as_trials(model, data)
    trials[:] = [_extended(model, trial, future, inputs) for trial in trials]
    seen = max(map(len, trials)) if observe is None else whole_number("observe", observe)
    estimates = []
    for trial in trials:
        blind = np.arange(len(trial)) >= seen
        observed, jacobian = np.where(blind[:, None], np.nan, trial.observed), trial.log_jacobian * ~blind
        estimate = _reference(model, replace(trial, observed=observed, log_jacobian=jacobian), 0)
        for output in model.having("output"):
            variance = (output.mixing**2).sum(1) * (1 + output.floor**2 * bool(output.smoothness))
            span = model.dynamics.reported[output.name]
            estimate.sd[:, span] = np.sqrt(estimate.sd[:, span] ** 2 + variance)
        estimates.append(estimate)
    settings = {"solver": "reference", "lookahead": 0, "observe": seen}
    return assemble(model, data, trials, estimates, settings, seconds=clock.perf_counter() - started)


def _extended(model: Model, trial: Trial, future: ArrayLike, inputs: Any) -> Trial:
    if np.ndim(future) == 0:
        interval = trial.time[-1] - trial.time[-2] if len(trial) > 1 else model.dt or 1.0
        future = trial.time[-1] + interval * np.arange(
            1, 1 + whole_number("future", future, 0, limits.SAMPLES)
        )
    if not np.size(future):
        return trial
    times = as_time(future)
    if times[0] <= trial.time[-1]:
        raise DataError(
            f"future: it starts at {times[0]:g}, but the data end at {trial.time[-1]:g}. Give later times."
        )
    return Trial(
        np.concatenate([trial.time, times]),
        np.concatenate([trial.observed, np.full((len(times), trial.observed.shape[1]), np.nan)]),
        np.concatenate([trial.inputs, as_inputs(model, times, inputs)]),
        np.concatenate([trial.log_jacobian, np.zeros(len(times))]),
    )
