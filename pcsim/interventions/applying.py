"""Where solvers meet interventions."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from pcsim.data.trial import Trial
from pcsim.errors import InputError, NumericalError
from pcsim.interventions.descriptions import Intervention, apart
from pcsim.interventions.lesions import lesioned
from pcsim.interventions.precision import regimes, switched
from pcsim.interventions.spells import rounding
from pcsim.model.model import Model
from pcsim.result.estimate import Estimate
from pcsim.run.plan import Plan, most_demanding
from pcsim.run.trials import run_refined

_RUNAWAY = 1000  # times the largest value and s.d. of a variable in the intact circuit


def intervened(
    scheme: Callable[..., Plan],
    model: Model,
    trial: Trial,
    interventions: Sequence[Intervention] = (),
    onward: float | None = None,
    **refined: Any,
) -> Plan:
    """The plan that `scheme(model, trial, **refined)` makes, under checked interventions.

    It is for the trial's own samples, or else for any from the time `onward`.
    """
    time, nudge = trial.time, rounding(trial.time)
    if onward is not None:
        edges = [each.get(edge, onward) for each in interventions for edge in ("start", "stop")]
        time = np.maximum(onward, [onward, *edges])
    models = regimes(model, interventions, time, nudge)[0]
    plans = {factors: scheme(each, trial, **refined) for factors, each in models.items()}
    needs = [plan.settings or {"steps": plan.circuit.steps} for plan in plans.values()]
    if any(each != needs[0] for each in needs):  # a circuit's stiffness follows its precisions
        plans = {factors: scheme(each, trial, **refined | most_demanding(needs)) for factors, each in models.items()}
    return lesioned(switched(plans, interventions, time[0], nudge), interventions, trial.time)


def run_intervened(
    plan: Callable[..., Plan],
    model: Model,
    trial: Trial,
    interventions: Sequence[Intervention],
    *how: Any,
    refined: dict[str, Any] | None = None,
) -> Estimate:
    """`run_refined`, for a `plan` that takes `interventions`.

    The intact circuit runs first, to set a lesioned one's steps and its bounds.
    """
    (scalings, lesions), altered = apart(interventions), partial(plan, interventions=interventions)
    if not lesions:
        return run_refined(altered, trial, *how, refined=refined)
    refined = {} if refined is None else refined
    first, before = altered(trial, **refined), dict(refined)  # this refuses misspelt names before the wait
    intact = run_refined(partial(plan, interventions=scalings), trial, "native", refined=refined)
    estimate = run_refined(
        lambda trial, **more: first if more == before else altered(trial, **more), trial, *how, refined=refined
    )
    check_bounded(model, trial.time, estimate, intact)
    return estimate


def models_by_row(model: Model, time: np.ndarray, interventions: Sequence[Intervention]) -> dict[int, Model]:
    """For the reference: the model that holds from each of these rows on, the first of which is 0."""
    scalings, lesions = apart(interventions)
    for lesion in lesions:
        raise InputError(
            f"{lesion['kind']}: the reference has no units or synapses. Run a circuit, or scale a precision."
        )
    models, which = regimes(model, scalings, time)
    return {int(row): list(models.values())[which[row]] for row in np.flatnonzero(np.diff(which, prepend=-1))}


def check_bounded(model: Model, time: np.ndarray, estimate: Estimate, intact: Estimate) -> None:
    """A lesion can make a loop unstable, and a run can end long before its numbers overflow."""
    reach = np.abs(intact.mean) + np.nan_to_num(intact.sd, posinf=0)
    first = {}
    for name, span in model.dynamics.reported.items():
        bound = _RUNAWAY * reach[:, span].max()
        if bound and (beyond := (np.abs(estimate.mean[:, span]) > bound).any(1)).any():
            first[name] = time[beyond.argmax()]
    for name in sorted(first, key=first.__getitem__)[:1]:
        raise NumericalError(
            f'at time {first[name]:g}, the lesioned circuit diverged: "{name}" passed {_RUNAWAY} times '
            "its intact range. Make the lesion milder or briefer."
        )


def check_errors_bounded(time: np.ndarray, innovations: np.ndarray) -> None:
    """The same for a circuit that learns, from its whitened errors (sample, channel)."""
    for row in np.flatnonzero((np.abs(innovations) > _RUNAWAY**2).any(1))[:1]:
        raise NumericalError(
            f"at time {time[row]:g}, the lesioned circuit diverged: its sensory errors passed "
            f"{_RUNAWAY**2:,} s.d. Make the lesion milder or briefer."
        )


def scaled_for_waking(model: Any, interventions: Sequence[Intervention]) -> Any:
    """What `wake` was given to learn from, with its precisions scaled."""
    scalings = apart(interventions)[0]
    if not scalings:
        return model
    if not isinstance(model, Model) or any("start" in each or "stop" in each for each in scalings):
        raise InputError(
            "scale_precision: waking weighs all its evidence under one model. Give a model, and no start or stop."
        )
    return next(iter(regimes(model, scalings, np.zeros(1))[0].values()))
