"""Sleep: replay what was stored, prune the synapses that it does not support, and regrow others."""

import time
from contextlib import suppress
from dataclasses import replace
from typing import Any, Literal

import numpy as np

from pcsim.errors import InputError, NumericalError, within_memory
from pcsim.estimation import pruning
from pcsim.estimation.bootstrap import debiased
from pcsim.estimation.likelihood import TrialsLikelihood
from pcsim.estimation.scoring import Optimum, converge
from pcsim.estimation.summary import summarise
from pcsim.learning.audit import count_synapses
from pcsim.learning.replay import Replayer
from pcsim.result.learnt import Learnt
from pcsim.run.running import ENGINES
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
    settings = learnt.settings | {"estimate": "laplace", "slept": True}
    replay = None if settings["method"] == "fit" else Replayer(unknowns, engine)
    likelihood, optimum = _best_climb(learnt, replay)
    if settings.get("debiased", True):  # else dreams have already shown no bias
        optimum = debiased(likelihood, optimum)
    pruned = None
    if prune and unknowns.prunable.any():
        pruned = pruning.prune(likelihood, optimum, protected, inclusion_rate)
        optimum = converge(likelihood, pruned.optimum.vector, pruned.optimum.kept)
    if replay:
        settings |= {"method": "sleep", "engine": engine, "replayed": replay.samples}
    before, after = count_synapses(learnt.model), count_synapses(unknowns.fixed(optimum.vector))
    counts = {"before": before["all"], "after": after["all"]}
    settings["synapses"] = counts | {"gains before": before["gains"], "gains after": after["gains"]}
    slept = summarise(likelihood, optimum, settings, pruned, learnt.present)
    return replace(slept, carried={"before": learnt.vector}, seconds=time.perf_counter() - started)


def _best_climb(learnt: Learnt, replay: Replayer | None) -> tuple[TrialsLikelihood, Optimum]:
    """From the learnt weights; and from the model's own if that fails, or waking may have found a poor optimum."""
    try:
        first = _climb(learnt, replay, learnt.vector)
    except NumericalError:  # a short day can leave weights that do not suit its own beginning
        return _climb(learnt, replay, learnt.unknowns.init())
    if learnt.settings["method"] == "wake" and not learnt.parent.linear and not first[1].fits:
        with suppress(NumericalError):
            return max(first, _climb(learnt, replay, learnt.unknowns.init()), key=lambda climb: climb[1].log_joint)
    return first


def _climb(learnt: Learnt, replay: Replayer | None, vector: np.ndarray) -> tuple[TrialsLikelihood, Optimum]:
    resume = learnt.settings if "order" in learnt.settings else {}
    if replay and not learnt.parent.linear:
        # The traces must suit a circuit that integrates finely, and a rougher first climb would save nothing.
        resume = {"substeps": 4, "bent": not learnt.parent.dynamics.linear_flow} | resume
    likelihood = TrialsLikelihood(learnt.unknowns, learnt.trials, learnt.trial_weights, replay=replay, resume=resume)
    likelihood.anchor(vector)
    return likelihood, converge(likelihood, vector, learnt.present)
