"""Sleep: replay what was stored, prune the synapses that it does not support, and regrow others."""

import time
from contextlib import suppress
from dataclasses import replace
from typing import Any, Literal

import numpy as np

from pcsim import policy
from pcsim.engines import ENGINES
from pcsim.errors import InputError, NumericalError, within_memory
from pcsim.estimation import pruning
from pcsim.estimation.finishing import finished, rescued
from pcsim.estimation.likelihood import TrialsLikelihood
from pcsim.estimation.objective import Objective, Optimum
from pcsim.estimation.scoring import converge
from pcsim.estimation.starts import mirrored
from pcsim.estimation.summary import summarise
from pcsim.learning.audit import count_synapses
from pcsim.learning.hebbian.sleeping import sleep_window
from pcsim.learning.replay import Replayer
from pcsim.result.learnt import Learnt
from pcsim.support.checks import number, one_of


@within_memory
def sleep(
    learnt: Learnt,
    *,
    prune: bool = True,
    protect: Any = None,
    inclusion_rate: float | Literal["learn"] = "learn",
    engine: str = "native",
) -> Learnt:
    """The posterior given the stored trials and the original prior, under the most probable wiring.

    What `wake` learnt is replayed through the circuit, whose errors drive every change. What `fit` learnt
    is pruned by the reference instead. Sleeping again on the same store adds no evidence.

    Args:
        prune: False to replay without changing the wiring.
        protect: candidates that stay: names of parameters or entries, or a boolean array by name.
        inclusion_rate: the prior probability that a candidate is present; by default it is learnt.
        engine: "native" or "brian2", for the replay.
    """
    started = time.perf_counter()
    if not isinstance(learnt, Learnt):
        raise InputError(f"sleep: it was given {learnt!r:.40}. Give the result of pcsim.wake or pcsim.fit.")
    unknowns, protected = learnt.unknowns, learnt.unknowns.select(protect)
    if inclusion_rate != "learn":
        inclusion_rate = number("inclusion_rate", inclusion_rate, 1e-12, 1 - 1e-12)
    engine = one_of("engine", engine, ENGINES)
    if engine != "native" and learnt.settings["method"] == "fit":
        raise InputError("engine: what fit learnt is pruned by the reference, with no circuit. Remove it, or use wake.")
    if not prune and (protect is not None or inclusion_rate != "learn"):
        raise InputError("protect, inclusion_rate: they guide pruning, and prune is False. Remove them.")
    if learnt.settings.get("scheme") == "window":
        if engine != "native":
            raise InputError("engine: the window circuit learns on the native engine alone. Remove it.")
        return sleep_window(learnt, prune, protected, inclusion_rate)
    settings = learnt.settings | {"estimate": "laplace", "slept": True}
    replay = None if settings["method"] == "fit" else Replayer(unknowns, engine)
    likelihood = TrialsLikelihood.of(unknowns, learnt.trials, learnt.trial_weights, replay)
    resume = policy.replay_settings(learnt.parent) if replay else {}
    resume |= learnt.settings if "order" in learnt.settings else {}
    starts = [learnt.vector, unknowns.init()]
    try:
        optimum = _best_climb(learnt, likelihood, resume)
    except NumericalError as failure:
        optimum = rescued(Objective.near(likelihood, learnt.vector, resume=resume), starts, learnt.present, failure)
    else:
        optimum = finished(mirrored(optimum), starts[:1])
    evidence = None
    if prune and unknowns.prunable.any():
        optimum, evidence, rate, rounds = pruning.prune(optimum, protected, inclusion_rate)
        if optimum.objective.options.gradient != "differences":  # which have no finer climb
            optimum = converge(optimum.objective, optimum.vector, optimum.kept)
        settings |= {"inclusion_rate": rate, "rounds": rounds}
    if replay:
        settings |= {"method": "sleep", "engine": engine, "replayed": replay.samples}
    before, after = count_synapses(learnt.model), count_synapses(unknowns.fixed(optimum.vector))
    counts = {"before": before["all"], "after": after["all"]}
    settings["synapses"] = counts | {"gains before": before["gains"], "gains after": after["gains"]}
    slept = replace(summarise(optimum, settings), entry_evidence=evidence, present_before=learnt.present)
    return replace(slept, carried={"before": learnt.vector}, seconds=time.perf_counter() - started)


def _best_climb(learnt: Learnt, likelihood: TrialsLikelihood, resume: dict[str, Any]) -> Optimum:
    """From the learnt weights; and from the model's own if that fails, or waking may have found a poor optimum."""

    def climb(vector: np.ndarray) -> Optimum:
        objective = Objective.near(likelihood, vector * learnt.present, resume=resume)
        options = policy.with_anchors(likelihood, objective.options, vector)
        return converge(objective.using(options), vector, learnt.present)

    try:
        first = climb(learnt.vector)
    except NumericalError:  # a short day can leave weights that do not suit its own beginning
        return climb(learnt.unknowns.init())
    if learnt.settings["method"] == "wake" and not learnt.parent.linear and not first.fits:
        with suppress(NumericalError):
            return max(first, climb(learnt.unknowns.init()), key=lambda optimum: optimum.log_joint)
    return first
