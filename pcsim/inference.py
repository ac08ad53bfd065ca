"""Inferring a model's hidden variables from data, by the reference or by a circuit."""

import time as clock
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from pcsim.circuit.network import Circuit
from pcsim.circuit.rules import Rules
from pcsim.data.trial import Trial
from pcsim.data.trials import as_trials
from pcsim.discretisation.latents import Clock
from pcsim.engines import ENGINES
from pcsim.errors import InputError, within_memory
from pcsim.interventions.applying import intervened, models_by_row, run_intervened
from pcsim.interventions.descriptions import checked_interventions
from pcsim.model.model import Model, check_model
from pcsim.reference.posterior import ReferenceSettings, posterior, under_one_name
from pcsim.result.estimate import Estimate
from pcsim.result.result import Result, assemble
from pcsim.run.plan import Plan, most_demanding
from pcsim.run.traces import Recorded, checked_record
from pcsim.schemes.lost import lost_from, warn_of_loss
from pcsim.schemes.registry import SCHEMES, scheme_with
from pcsim.spiking.settings import checked
from pcsim.spiking.solver import SpikingSolver
from pcsim.support.checks import check_settings, one_of, whole_number

if TYPE_CHECKING:
    from pcsim.engines.brian import BrianCircuit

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
    record: Recorded = True,
    interventions: Any = (),
    **settings: Any,
) -> Result:
    """The posterior over a model's states, causes and noiseless outputs at each sample.

    Args:
        data: anything that `read_data` takes.
        solver: "rate" or "spiking" for a circuit; "reference" for the posterior that circuits are checked against.
        scheme: "sampled", "window", "continuous" or "local".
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
    trials, record, more = as_trials(model, data), checked_record(record), {}
    if done := checked_interventions(interventions, [trial.time for trial in trials]):
        chosen["interventions"] = done
    if chosen["solver"] == "reference":
        _check_no_circuit(scheme, engine, record)
        estimates = reference_estimates(model, trials, lookahead, settings, done)
    else:
        chosen |= {"scheme": one_of("scheme", scheme, SCHEMES), "engine": one_of("engine", engine, ENGINES)}
    if chosen["solver"] == "rate":
        plan, samples = partial(intervened, scheme_with(scheme, lookahead, settings), model), sum(map(len, trials))
        how = chosen["engine"], record
        estimates = [run_intervened(plan, model, trial, done, *how, len(trial) / samples) for trial in trials]
    if chosen["solver"] == "spiking":
        neurons = SpikingSolver(model, trials, lookahead, checked(settings, chosen["scheme"]), done)
        estimates, rates = neurons.run(chosen["engine"], record)
        chosen |= {"lookahead": neurons.lookahead, "order": neurons.order}
        more["rate"] = assemble(model, data, trials, rates, chosen | {"solver": "rate", "engine": "native"})
        settings = neurons.settings.described
    chosen |= settings | most_demanding(estimate.settings for estimate in estimates)
    chosen = {key: value.item() if isinstance(value, np.generic) else value for key, value in chosen.items()}
    result = assemble(model, data, trials, estimates, chosen, seconds=clock.perf_counter() - started, **more)
    if "seeks_mode" in result.facts:
        _warn_if_lost(result)
    return result


def _warn_if_lost(result: Result) -> None:
    for label, trial, surprised in zip(result.labels or [None], result.trials, result.surprised_by_trial):
        if (first := lost_from(np.flatnonzero(surprised))) is not None:
            place = f"time {trial.time[surprised][first]:g}" + f" of trial {label}" * bool(result.labels)
            warn_of_loss(place, result.settings, stacklevel=4)
            break


def _check_no_circuit(scheme: Any, engine: Any, record: Any) -> None:
    """The reference can honour no choice of circuit."""
    defaults = str(scheme).lower() == "sampled", str(engine).lower() == "native", isinstance(record, bool)
    for name, default in zip(("scheme", "engine", "record"), defaults):
        if not default:
            raise InputError(f'{name}: the reference runs no circuit. Remove it, or use solver="rate".')


def reference_estimates(
    model: Model,
    trials: Sequence[Trial],
    lookahead: int | str,
    settings: dict[str, Any],
    interventions: Sequence = (),
    measured: bool = False,
) -> list[Estimate]:
    """If `measured`, outputs are reported with their own noise."""
    check_settings(settings, list(ReferenceSettings._fields), "the reference")
    checked, estimates = ReferenceSettings.checked(**settings), []
    for trial in trials:
        ahead = len(trial) if lookahead == "all" else whole_number("lookahead", lookahead)
        later = models_by_row(model, trial.time, interventions)
        estimates.append(posterior(later.pop(0), trial, ahead, later, checked, measured))
    return under_one_name(estimates)


def _first_plan(model: Model, data: Any, scheme: str, lookahead: int, settings: dict[str, Any]) -> tuple[Plan, Trial]:
    check_model(model)
    trials = as_trials(model, data)
    done = checked_interventions(settings.pop("interventions", ()), [trial.time for trial in trials])
    if one_of("solver", settings.pop("solver", "rate"), SOLVERS[:2]) == "rate":
        return intervened(scheme_with(scheme, lookahead, settings), model, trials[0], done), trials[0]
    neurons = SpikingSolver(model, trials, lookahead, checked(settings, scheme), done)
    neurons.rehearse()
    return neurons.plan(trials[0]), trials[0]


@within_memory
def build_circuit(model: Model, data: Any, *, scheme: str = "sampled", lookahead: int = 0, **settings: Any) -> Circuit:
    """The circuit that `infer` would run on the data's first trial. Print it to read its equations."""
    return _first_plan(model, data, scheme, lookahead, settings)[0].circuit


@within_memory
def to_brian2(
    model: Model, data: Any, *, scheme: str = "sampled", lookahead: int = 0, **settings: Any
) -> "BrianCircuit":
    """That circuit as Brian2 objects, ready to run on the data's first trial."""
    from pcsim.engines.brian import build

    plan, trial = _first_plan(model, data, scheme, lookahead, settings)
    block = plan.present(trial, Clock(trial.time).lengths, slice(0, len(trial)))
    rules = Rules(plan.rules, plan.circuit.phases)
    rules.begin(block)
    for monitor in plan.monitors:
        monitor.begin(block)
    return build(plan.circuit, block.inputs, rules if any(rule.acts for rule in plan.rules) else None)
