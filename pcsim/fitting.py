"""The reference for learning: the batch posterior over weights, noise levels and smoothness."""

import math
import time
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from pcsim.data.trials import as_trials
from pcsim.errors import DataError, InputError, within_memory
from pcsim.estimation.likelihood import TrialsLikelihood
from pcsim.estimation.scoring import ITERATIONS
from pcsim.estimation.starts import best_optimum
from pcsim.estimation.summary import summarise
from pcsim.model.model import Model, check_model
from pcsim.model.quantities import check_dense_channels
from pcsim.model.unknowns import Unknowns
from pcsim.result.learnt import Learnt
from pcsim.support.checks import one_of, whole_number


@within_memory
def fit(
    model: Model,
    data: Any,
    *,
    method: str = "laplace",
    init: Learnt | Mapping[str, ArrayLike] | None = None,
    starts: int | None = None,
    seed: int = 0,
    order: int | None = None,
    iterations: int = ITERATIONS,
) -> Learnt:
    """The posterior over all that the model learns, with its evidence. Not converging is an error.

    Args:
        data: anything that `read_data` takes.
        method: "laplace", or "map" for the most probable values alone.
        init: where to start, in place of the model's `init`: values by name, or an earlier result.
        starts: how many starting points to climb from; by default one, and more where there is doubt.
        seed: of the nudge that the starting weights are given, and of the further starts.
        order: how many derivatives each Gaussian-kernel noise carries; by default as many as matter.
        iterations: the most steps to take.
    """
    started = time.perf_counter()
    check_model(model)
    check_dense_channels(model.dynamics.channels)
    method, iterations = (one_of("method", method, ("laplace", "map")), whole_number("iterations", iterations, 1))
    order = None if order is None else whole_number("order", order, 0, 16)
    starts = None if starts is None else whole_number("starts", starts, 1)
    unknowns, trials = Unknowns(model), as_trials(model, data)
    if all(np.isnan(trial.observed).all() for trial in trials):
        raise DataError("data: every output is missing, so there is nothing to learn from. Check the columns.")
    first = _first_vector(unknowns, init, seed)
    optimum, climbs = best_optimum(TrialsLikelihood.of(unknowns, trials), first, order, iterations, starts, seed)
    learnt = summarise(optimum, {"method": "fit", "estimate": method, "seed": int(seed), "starts": climbs})
    if method == "map":
        learnt = replace(learnt, covariances=[c * np.nan for c in learnt.covariances], log_evidence=math.nan)
    return replace(learnt, seconds=time.perf_counter() - started)


def _first_vector(unknowns: Unknowns, init: Learnt | Mapping[str, ArrayLike] | None, seed: int) -> np.ndarray:
    if isinstance(init, Learnt):
        init = {key: value for key, value in init.mean.items() if key in unknowns.quantities}
    if not isinstance(init, Mapping | None):
        raise InputError(f'init: it is {init!r:.40}. Give values by name, as in {{"A": A}}, or a learnt result.')
    return unknowns.vector(init or {}, unknowns.init(whole_number("seed", seed)))
