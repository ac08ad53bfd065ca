"""Inferring a model's hidden variables from data, by the reference or by a circuit."""

import time as clock
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from pcsim.data.trial import Trial
from pcsim.data.trials import as_trials
from pcsim.errors import within_memory
from pcsim.model.model import Model, check_model
from pcsim.result.estimate import Estimate
from pcsim.result.result import Result, assemble
from pcsim.run.planning import SCHEMES, check_no_circuit, check_settings, checked_interventions, checked_record, planner
from pcsim.support.checks import one_of, whole_number

if TYPE_CHECKING:
    from pcsim.circuit.network import Circuit
    from pcsim.engines.brian import BrianCircuit
    from pcsim.run.running import Recorded
    from pcsim.schemes.plan import Plan

SOLVERS = ("rate", "spiking", "reference")


@within_memory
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
        solver: "rate" or "spiking" for a circuit; "reference" for the posterior that circuits are checked against.
        scheme: "sampled", "continuous" or "local".
        engine: "native" or "brian2".
        lookahead: how many later samples each estimate may use. The reference also takes "all".
        record: populations to trace, by name; True for errors and predictions, False for none.
        interventions: lesions and changes of precision, made with `pcsim.lab`.
        settings: the scheme's own, such as `order` and `tau`; with spikes, `neurons`, `seed`, `headroom`,
            `calibrate`, `delay`, `membrane_noise`, `killed`, `step` and `order`. For the reference on
            a nonlinear model, `method` ("particle" or "laplace"), `effort` and `seed`.
    """
    started = clock.perf_counter()
    check_model(model)
    chosen: dict[str, Any] = {"solver": one_of("solver", solver, SOLVERS), "lookahead": lookahead}
    trials, record = as_trials(model, data), checked_record(record)
    if done := checked_interventions(interventions, trials):
        chosen["interventions"] = done
    if chosen["solver"] == "reference":
        check_no_circuit(scheme, engine, record)
        chosen |= settings
        estimates = reference_estimates(model, trials, lookahead, settings, done)
    else:
        from pcsim.run.refining import run_intervened, run_refined
        from pcsim.run.running import ENGINES

        chosen |= {"scheme": one_of("scheme", scheme, SCHEMES), "engine": one_of("engine", engine, ENGINES), **settings}
        if chosen["solver"] == "spiking":
            from pcsim.spiking.solver import infer_spiking

            return infer_spiking(model, data, trials, chosen, settings, record, started)
        plan, samples = planner(model, scheme, lookahead, settings), sum(map(len, trials))
        run = partial(run_intervened, model, done) if done else run_refined
        estimates = [run(plan, trial, chosen["engine"], record, len(trial) / samples) for trial in trials]
    chosen = {key: value.item() if isinstance(value, np.generic) else value for key, value in chosen.items()}
    return assemble(model, data, trials, estimates, chosen, seconds=clock.perf_counter() - started)


def reference_estimates(
    model: Model,
    trials: Sequence[Trial],
    lookahead: int | str,
    settings: dict[str, Any],
    interventions: Sequence = (),
    measured: bool = False,
) -> list[Estimate]:
    """If `measured`, outputs are reported with their own noise."""
    from pcsim.reference.posterior import ReferenceSettings, posterior, under_one_name

    check_settings(settings, list(ReferenceSettings._fields), "the reference")
    checked, estimates = ReferenceSettings.checked(**settings), []
    for trial in trials:
        ahead = len(trial) if lookahead == "all" else whole_number("lookahead", lookahead)
        later = {0: model}
        if interventions:
            from pcsim.lab.applying import models_by_row

            later = models_by_row(model, trial.time, interventions)
        estimates.append(posterior(later.pop(0), trial, ahead, later, checked, measured))
    return under_one_name(estimates)


def _first_plan(model: Model, data: Any, scheme: str, lookahead: int, settings: dict[str, Any]) -> "Plan":
    check_model(model)
    trials = as_trials(model, data)
    interventions = checked_interventions(settings.pop("interventions", ()), trials)
    if one_of("solver", settings.pop("solver", "rate"), SOLVERS[:2]) == "spiking":
        from pcsim.spiking.solver import first_plan

        return first_plan(model, trials, scheme, lookahead, settings, interventions)
    return planner(model, scheme, lookahead, settings)(trials[0], interventions)


@within_memory
def build_circuit(
    model: Model, data: Any, *, scheme: str = "sampled", lookahead: int = 0, **settings: Any
) -> "Circuit":
    """The circuit that `infer` would run on the data's first trial. Print it to read its equations."""
    return _first_plan(model, data, scheme, lookahead, settings).circuit


@within_memory
def to_brian2(
    model: Model, data: Any, *, scheme: str = "sampled", lookahead: int = 0, **settings: Any
) -> "BrianCircuit":
    """That circuit as Brian2 objects, ready to run on the data's first trial."""
    from pcsim.engines.brian import build

    plan = _first_plan(model, data, scheme, lookahead, settings)
    return build(plan.circuit, plan.inputs, plan.rule)
