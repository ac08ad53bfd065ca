"""A whole trial through the simulator, and again more finely until its circuit keeps up with its model."""

from collections.abc import Callable
from typing import Any, TypeVar

from pcsim.data.trial import Trial
from pcsim.discretisation.latents import Clock
from pcsim.errors import NumericalError
from pcsim.result.estimate import Estimate
from pcsim.run.plan import Plan, Refine
from pcsim.run.simulator import Simulator
from pcsim.run.traces import Recorded, TraceMonitor

Answer = TypeVar("Answer")
_REFINEMENTS = 6  # each at least doubles the steps, and most aim straight at what is needed


def refining(attempt: Callable[..., Answer], refined: dict[str, Any], resumes: bool = False) -> Answer:
    """`attempt(**refined)`, repeated with whatever settings it asks for. Those are added to `refined`.

    One that `resumes` an earlier circuit cannot have other units.
    """
    for _ in range(_REFINEMENTS):
        try:
            return attempt(**refined)
        except Refine as coarse:
            refined |= coarse.settings
            reason = str(coarse)
            if resumes and coarse.restarts:
                break
    raise NumericalError(reason)


def run_plan(plan: Plan, trial: Trial, engine: str, record: Recorded = False, share: float = 1) -> Estimate:
    """The plan's estimate, with traces. `share` is this trial's part of the memory for them."""
    circuit, lag, traces = plan.circuit, plan.readout.lag, TraceMonitor(plan, record, len(trial) / share)
    estimate = Simulator(plan, engine, [traces]).step(trial, Clock(trial.time).lengths, last=True)
    vars(estimate).update({name: rows[lag:] for name, rows in estimate.beliefs().items()})
    if "action" in estimate.series:
        estimate.totals["free_action"] = float(estimate.series.pop("action").sum())
    wiring = circuit.wiring()
    estimate.facts |= {"units": circuit.units, "synapses": sum(link["synapses"] for link in wiring["projections"])}
    estimate.facts["wiring"] = wiring
    estimate.facts["sample_seconds"] = circuit.seconds
    estimate.settings = dict(plan.settings)
    return estimate


def run_refined(plan: Callable[..., Plan], trial: Trial, *how: Any, refined: dict[str, Any] | None = None) -> Estimate:
    """`run_plan` of `plan(trial, **settings)`, with `refining`."""
    return refining(lambda **more: run_plan(plan(trial, **more), trial, *how), {} if refined is None else refined)
