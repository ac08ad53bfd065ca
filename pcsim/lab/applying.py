"""Where solvers meet interventions."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from pcsim.errors import InputError, NumericalError
from pcsim.lab.interventions import Intervention
from pcsim.lab.lesions import lesioned
from pcsim.lab.precision import Switched, regimes
from pcsim.model.model import Model
from pcsim.result.estimate import Estimate
from pcsim.schemes.plan import Plan

_RUNAWAY = 1000  # times the largest value and s.d. of a variable in the intact circuit


def apart(interventions: Sequence[Intervention]) -> tuple[list[Intervention], list[Intervention]]:
    """Those that change the model, and the lesions, which change only a circuit."""
    scalings = [each for each in interventions if each["kind"] == "scale_precision"]
    return scalings, [each for each in interventions if each not in scalings]


def intervened(
    plan_for: Callable[..., Plan], model: Model, time: np.ndarray, interventions: Sequence[Intervention]
) -> Plan:
    """The plan for a trial with these sample times, under checked interventions."""
    models, which = regimes(model, interventions, time)
    plans = [plan_for(each) for each in models]
    if len(steps := {plan.circuit.steps for plan in plans}) > 1:  # a flow's stiffness follows its precisions
        plans = [plan_for(each, steps=max(steps)) for each in models]
    return with_lesions(Switched(plans, which) if len(plans) > 1 else plans[0], time, interventions)


def with_lesions(plan: Plan, time: np.ndarray, interventions: Sequence[Intervention]) -> Plan:
    """The plan under the lesions among these interventions."""
    if lesions := apart(interventions)[1]:
        plan.excuse()
    return lesioned(plan, lesions, time)


def models_by_row(model: Model, time: np.ndarray, interventions: Sequence[Intervention]) -> dict[int, Model]:
    """For the reference: the model that holds from each of these rows on, the first of which is 0."""
    scalings, lesions = apart(interventions)
    for lesion in lesions:
        raise InputError(
            f"{lesion['kind']}: the reference has no units or synapses. Run a circuit, or scale a precision."
        )
    models, which = regimes(model, scalings, time)
    return {int(row): models[which[row]] for row in np.flatnonzero(np.diff(which, prepend=-1))}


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
    return regimes(model, scalings, np.zeros(1))[0][0]
