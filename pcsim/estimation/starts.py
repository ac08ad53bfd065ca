"""Getting past local optima: further starting points, tried when the first cannot be trusted."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from pcsim import policy
from pcsim.discretisation.latents import Latents
from pcsim.discretisation.world import World
from pcsim.errors import NumericalError
from pcsim.estimation.finishing import finished, rescued
from pcsim.estimation.likelihood import TrialsLikelihood
from pcsim.estimation.mirrors import likeliest_image
from pcsim.estimation.objective import Objective, Optimum
from pcsim.estimation.scoring import converge, maximise
from pcsim.model.unknowns import Unknowns

_ROAMED = 200  # samples of a free run, enough to show how far the states go
_BETTER = 0.1  # nats by which a later start must win, so that ties go to the model's own


def best_optimum(
    likelihood: TrialsLikelihood, vector: np.ndarray, order: int | None, iterations: int, starts: int | None, seed: int
) -> tuple[Optimum, int]:
    """The highest of `starts` climbs, finished, and how many were made: by default one, unless there is doubt."""
    first, failures = Objective.near(likelihood, vector, order=order), []
    best: Optimum | None = None
    whole: Optimum | None = None  # `best`, once it is finished
    for count, start in enumerate(_starts(likelihood, first.options, vector, starts, seed), 1):
        objective = first if count == 1 else Objective.near(likelihood, start, order=order)
        try:
            if count == 2:  # near the top already, so take the filter that a climb would come to
                options = policy.with_second_order(likelihood, objective.options, start)
                objective = objective.using(policy.with_anchors(likelihood, options, start))
            optimum = converge(objective, start, iterations=iterations)
            if best is None or optimum.log_joint > best.log_joint + _BETTER:
                best, whole = optimum, None
        except NumericalError as failure:
            failures.append(failure)
        if count == starts or (starts is None and best and not _doubtful(best, count)):
            break
        if starts is None and best and count == 2:  # poor residuals may be the filter's doing, not the start's
            with suppress(NumericalError):
                if (whole := finished(mirrored(best), [vector])).fits:
                    break
    if best:
        return whole or finished(mirrored(best), [vector]), count
    return rescued(first, [vector], np.ones(len(vector), bool), failures[0], iterations), count


def mirrored(optimum: Optimum) -> Optimum:
    """The higher of this optimum and the mirror image of it that the prior likes best."""
    image, objective = likeliest_image(optimum.unknowns, optimum.vector, optimum.kept), optimum.objective
    if image is None:
        return optimum
    with suppress(NumericalError):
        options = policy.with_anchors(objective.likelihood, replace(objective.options, anchorings=0), image)
        other = converge(objective.using(options), image, optimum.kept)
        if other.log_joint > optimum.log_joint:
            return other
    return optimum


def _doubtful(optimum: Optimum, climbs: int) -> bool:
    return (climbs == 1 and policy.wants_second_climb(optimum.unknowns, optimum.objective.options)) or not optimum.fits


def _starts(
    likelihood: TrialsLikelihood, options: policy.Options, vector: np.ndarray, starts: int | None, seed: int
) -> Iterator[np.ndarray]:
    yield vector
    unknowns = likelihood.unknowns
    if not unknowns.model.dynamics.weights or (starts is None and options.gradient == "adjoint"):
        return
    if unknowns.model.dynamics.states:
        with suppress(NumericalError):
            yield _loosened(likelihood, options, vector)
    random = np.random.default_rng(seed)
    reach = np.minimum(unknowns.sd, np.maximum(np.abs(vector), 1))
    for _ in range(starts or policy.drawn_starts(likelihood, options)):
        yield vector + reach * random.standard_normal(unknowns.size)


def _loosened(likelihood: TrialsLikelihood, options: policy.Options, vector: np.ndarray) -> np.ndarray:
    """The weights fitted with ample white noise on the states, which keeps the filter on the data's path."""
    unknowns, trials = likelihood.unknowns, likelihood.trials
    interval = np.median(np.concatenate([np.diff(trial.time) for trial in trials] + [[1.0]]))
    observed = np.concatenate([trial.observed for trial in trials])
    changes: dict[str, Any] = {}
    roamed = np.zeros_like(options.places[0])  # each state's s.d. over a free run, unless that diverges
    if not unknowns.model.linear:
        known = {f"{state.name}.start_sd": 0.0 for state in unknowns.model.having("state")}
        clock = likelihood.clocks[0]
        latents = Latents(likelihood.model(vector, options).at(known), clock.tick, options.order)
        with suppress(NumericalError), np.errstate(all="ignore"):
            roamed = World(latents, trials[0], clock, np.random.default_rng(0)).run(_ROAMED)[0][:, : len(roamed)].std(0)
    for state in unknowns.model.having("state"):
        spread = 0 if state.start_sd is None else state.start_sd
        spread = np.maximum(spread, roamed[unknowns.model.dynamics.states[state.name]])
        about = np.where(spread > 0, spread, np.nanstd(observed) or 1.0) / np.sqrt(10 * interval)
        keys = {"noise": {"about": about}, "smoothness": 0, "lateral": None}
        changes |= {f"{state.name}.{key}": value for key, value in keys.items()}
    loose = Unknowns(unknowns.model.updated(changes))
    weights = slice(len(unknowns.model.weights))
    start, vector = loose.init(), vector.copy()
    start[weights] = vector[weights]
    objective = Objective.near(TrialsLikelihood.of(loose, trials), start, resume={"substeps": 4})
    vector[weights] = maximise(objective.at(start), tolerance=0.3, iterations=40).vector[weights]
    return vector
