"""One pass over data, learning by plasticity in the running circuit."""

import copy
import time
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from pcsim import policy
from pcsim.data.labels import channel_dim, labelled
from pcsim.data.trial import Trial
from pcsim.engines import ENGINES
from pcsim.errors import NumericalError
from pcsim.estimation.summary import covariance
from pcsim.interventions.applying import check_errors_bounded, scaled_for_waking
from pcsim.interventions.descriptions import apart, checked_interventions
from pcsim.interventions.lesions import lesioned
from pcsim.learning.days import Day, history
from pcsim.learning.plans import learning_gains, learning_plan
from pcsim.learning.plasticity import History, Learner, Plasticity
from pcsim.learning.review import Reviewer
from pcsim.model.model import Model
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
from pcsim.support.checks import one_of

Converter = Callable[[Plan, Trial], Plan]
_RETRIES = 3  # each quarters the strain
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
    day, engine = Day.of(model, data, forgetting, seed), one_of("engine", engine, ENGINES)
    earlier, unknowns, trials, store, weights, age, kept, vector = day
    interventions = checked_interventions(interventions, [trial.time for trial in trials])
    if (scaled := scaled_for_waking(model, interventions)) is not model:
        unknowns = Unknowns(scaled)
        vector = unknowns.init(seed)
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
        history=history(unknowns, [(each.vectors, each.changed) for each in records], trials, trials.labels),
        errors=shown.errors if any(name.endswith(".error") for name in estimates[0].traces) else None,
        activity=shown,
        innovations=labelled(innovations, [trial.time for trial in trials], trials.labels),
        seconds=time.perf_counter() - started,
    )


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
