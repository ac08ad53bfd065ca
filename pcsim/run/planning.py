"""From a scheme's name, its settings and any interventions to a plan for each trial."""

import inspect
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING, Any

import numpy as np

from pcsim.data.trial import Trial
from pcsim.errors import InputError
from pcsim.model.model import Model
from pcsim.support.checks import one_of, whole_number

if TYPE_CHECKING:
    from pcsim.schemes.plan import Plan

SCHEMES = {
    "sampled": ("pcsim.schemes.sampled.plan", "SampledPlan"),
    "continuous": ("pcsim.schemes.generalised.plan", "ContinuousPlan"),
    "local": ("pcsim.schemes.generalised.plan", "LocalPlan"),
}


def checked_interventions(interventions: Any, trials: Sequence[Trial]) -> list[dict[str, Any]]:
    if interventions is None or (isinstance(interventions, list | tuple) and not interventions):
        return []
    from pcsim.lab.interventions import checked

    return checked(interventions, [trial.time for trial in trials])


def check_settings(settings: dict[str, Any], known: list[str], owner: str) -> None:
    for name in settings.keys() - set(known):
        remedy = f"Its settings are: {', '.join(known)}" if known else "Remove it"
        raise InputError(f"{name}: {owner} has no such setting. {remedy}.")


def checked_record(record: Any) -> bool | list[str]:
    if isinstance(record, bool | np.bool_):
        return bool(record)
    if not isinstance(record, Iterable):
        raise InputError(f"record: it is {record!r:.40}. Give True, False, or the names of populations.")
    return [record] if isinstance(record, str) else list(record)


def check_no_circuit(scheme: Any, engine: Any, record: Any) -> None:
    """The reference can honour no choice of circuit."""
    defaults = str(scheme).lower() == "sampled", str(engine).lower() == "native", isinstance(record, bool)
    for name, default in zip(("scheme", "engine", "record"), defaults):
        if not default:
            raise InputError(f'{name}: the reference runs no circuit. Remove it, or use solver="rate".')


def scheme_with(scheme: str, settings: dict[str, Any]) -> Callable[..., "Plan"]:
    """A scheme's kind of plan, if it has these settings."""
    module, name = SCHEMES[one_of("scheme", scheme, SCHEMES)]
    kind = getattr(import_module(module), name)
    known = [p.name for p in inspect.signature(kind).parameters.values() if p.kind is p.KEYWORD_ONLY]
    check_settings(settings, known, f"the {scheme} scheme")
    return kind


def planner(model: Model, scheme: str, lookahead: int | str, settings: dict[str, Any]) -> Callable[..., "Plan"]:
    if lookahead == "all":
        raise InputError('lookahead: a circuit cannot see "all". Give a number of samples, or use the reference.')
    kind = scheme_with(scheme, settings)
    ahead = whole_number("lookahead", lookahead)

    def plan(trial: Trial, interventions: Sequence = (), **refined: Any) -> "Plan":
        plan_for = partial(kind, trial=trial, lookahead=ahead, **(settings | refined))
        if not interventions:
            return plan_for(model)
        from pcsim.lab.applying import intervened

        return intervened(plan_for, model, trial.time, interventions)

    return plan
