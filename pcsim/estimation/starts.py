"""Getting past local optima: further starting points, tried when the first cannot be trusted."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

import numpy as np

from pcsim.errors import NumericalError
from pcsim.estimation.likelihood import TrialsLikelihood
from pcsim.estimation.scoring import Optimum, converge, maximise
from pcsim.model.unknowns import Unknowns

_DRAWS, _CHEAP_SECONDS = 4, 0.02  # starts drawn from the prior, if a step costs less than this
_SHRUNK = 1.0  # in a noise's logarithm
_BETTER = 0.1  # nats by which a later start must win, so that ties go to the model's own


def best_optimum(
    make: Callable[[], TrialsLikelihood], vector: np.ndarray, iterations: int, starts: int | None, seed: int
) -> tuple[TrialsLikelihood, Optimum]:
    """The highest of `starts` climbs. By default more than one is made only where there is doubt."""
    best: tuple[TrialsLikelihood, Optimum] | None = None
    failures = []
    for count, start in enumerate(_starts(make(), vector, starts, seed), 1):
        likelihood = make()
        try:
            if count == 2:
                likelihood.prepare(start)
            optimum = converge(likelihood, start, iterations=iterations)
            if best is None or optimum.log_joint > best[1].log_joint + _BETTER:
                best = likelihood, optimum
        except NumericalError as failure:
            failures.append(failure)
        if count == starts or (starts is None and best and not _doubtful(*best, count)):
            break
    if best is None:
        raise failures[0]
    return (starts is None and _by_modes(make, *best, vector)) or best


def _by_modes(
    make: Callable[[], TrialsLikelihood], likelihood: TrialsLikelihood, optimum: Optimum, first: np.ndarray
) -> tuple[TrialsLikelihood, Optimum] | None:
    """A better climb with the outputs at their modes, from the `first` noise levels, if there is one.

    Over the prior's spread, an output's scatter can stand in for its noise, which then ends too low for its mode.
    """
    unknowns = optimum.unknowns
    if unknowns.model.dynamics.linear_outputs or likelihood.manner.iterated:
        return None
    if not (optimum.vector < first - _SHRUNK)[unknowns.logarithmic].any():
        return None
    fresh = make()
    fresh.manner = likelihood.manner._replace(iterated=True)
    with suppress(NumericalError):
        other = converge(fresh, np.where(unknowns.logarithmic, first, optimum.vector), iterations=40)
        if other.log_joint > optimum.log_joint + _BETTER:
            return fresh, other
    return None


def _doubtful(likelihood: TrialsLikelihood, optimum: Optimum, climbs: int) -> bool:
    model = optimum.unknowns.model
    learnt = optimum.unknowns.quantities
    quiet = not model.linear and any(f"{v.name}.noise" not in learnt for v in model.having("state"))
    return (climbs == 1 and quiet and not likelihood.straight) or not optimum.fits


def _starts(likelihood: TrialsLikelihood, vector: np.ndarray, starts: int | None, seed: int) -> Iterator[np.ndarray]:
    yield vector
    unknowns = likelihood.unknowns
    if not unknowns.model.dynamics.weights or (starts is None and likelihood.method == "sweep"):
        return
    if unknowns.model.dynamics.states:
        with suppress(NumericalError):
            yield _loosened(likelihood, vector)
    random = np.random.default_rng(seed)
    reach = np.minimum(unknowns.sd, np.maximum(np.abs(vector), 1))
    for _ in range(starts or _DRAWS * (unknowns.size * likelihood.seconds < _CHEAP_SECONDS)):
        yield vector + reach * random.standard_normal(unknowns.size)


def _loosened(likelihood: TrialsLikelihood, vector: np.ndarray) -> np.ndarray:
    """The weights fitted with ample white noise on the states, which keeps the filter on the data's path."""
    unknowns, trials = likelihood.unknowns, likelihood.trials
    interval = np.median(np.concatenate([np.diff(trial.time) for trial in trials] + [[1.0]]))
    observed = np.concatenate([trial.observed for trial in trials])
    changes: dict[str, Any] = {}
    roamed = None if unknowns.model.linear else likelihood.free_spread(vector)
    for state in unknowns.model.having("state"):
        spread = np.zeros(1) if state.start_sd is None else state.start_sd
        if roamed is not None:
            spread = np.maximum(spread, roamed[unknowns.model.dynamics.states[state.name]])
        about = np.where(spread > 0, spread, np.nanstd(observed) or 1.0) / np.sqrt(10 * interval)
        keys = {"noise": {"about": about}, "smoothness": 0, "lateral": None}
        changes |= {f"{state.name}.{key}": value for key, value in keys.items()}
    loose = Unknowns(unknowns.model.updated(changes))
    weights = slice(len(unknowns.model.weights))
    start, vector = loose.init(), vector.copy()
    start[weights] = vector[weights]
    score = TrialsLikelihood(loose, trials, resume={"substeps": 4})
    vector[weights] = maximise(score, loose, start, tolerance=0.3, iterations=40).vector[weights]
    return vector
