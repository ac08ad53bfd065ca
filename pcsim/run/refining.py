"""Running a plan again, more finely, until its circuit keeps up with its model."""

from collections.abc import Callable
from functools import partial
from typing import Any

from pcsim.data.trial import Trial
from pcsim.errors import NumericalError
from pcsim.model.model import Model
from pcsim.result.estimate import Estimate
from pcsim.run.running import Recorded, run_plan
from pcsim.schemes.plan import Plan, Refine

REFINEMENTS = 6


def run_refined(
    plan: Callable[..., Plan],
    trial: Trial,
    engine: str,
    record: Recorded,
    share: float,
    refined: dict[str, Any] | None = None,
) -> Estimate:
    """Run a plan, refining it as it asks. Those settings are added to `refined`."""
    refined = {} if refined is None else refined
    for _ in range(REFINEMENTS):
        try:
            return run_plan(plan(trial, **refined), engine, trial.time, record, share)
        except Refine as coarse:
            refined |= coarse.settings
            reason = str(coarse)
    raise NumericalError(reason)


def run_intervened(model: Model, interventions: list, plan: Callable[..., Plan], trial: Trial, *how: Any) -> Estimate:
    """As `run_refined`. The intact circuit runs first, to set a lesioned one's steps and its bounds."""
    from pcsim.lab.applying import apart, check_bounded

    (scalings, lesions), altered = apart(interventions), partial(plan, interventions=interventions)
    if not lesions:
        return run_refined(altered, trial, *how)
    altered(trial)  # refuses misspelt names before the wait
    refined: dict[str, Any] = {}
    intact = run_refined(partial(plan, interventions=scalings), trial, "native", False, 1, refined)
    estimate = run_refined(partial(altered, **refined), trial, *how)
    check_bounded(model, trial.time, estimate, intact)
    return estimate
