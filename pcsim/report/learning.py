"""The work and the page of `pcsim learn` for a continuous model."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.figure import Figure

import pcsim
from pcsim import plot
from pcsim.data.labels import times_of
from pcsim.errors import Error
from pcsim.learning.audit import Audit
from pcsim.model.model import Model
from pcsim.plot.style import plain
from pcsim.report.page import LISTED_ROWS, Listing, Page, Part, Picture, TextTable, number
from pcsim.result.learnt import Learnt

DRAWN_ARRAYS = 6


class LearningRun(NamedTuple):
    """The waking pass, if a circuit learnt; the final result; its audit, if it was pruned; and its test."""

    awake: Learnt | None
    learnt: Learnt
    audit: Audit | None
    held_out: tuple[float, float] | None
    remark: str


def run_learning(
    model: Model,
    data: xr.Dataset,
    by_circuit: bool,
    prune: bool,
    test: xr.Dataset | float,
    announce: Callable[[str], object],
) -> LearningRun:
    """Learn from all the data. `test` is held-out data, or the share of these to hold out in a second run."""

    def learn(part: xr.Dataset) -> tuple[Learnt | None, Learnt]:
        announce("waking" if by_circuit else "the reference")
        awake = pcsim.wake(model, part, record=False) if by_circuit else None
        announce("sleep")
        learnt = pcsim.sleep(awake, prune=False) if awake else pcsim.fit(model, part)
        return awake, pcsim.sleep(learnt) if prune else learnt

    awake, learnt = learn(data)
    if not prune:
        return LearningRun(awake, learnt, None, None, "")
    audit, scores, remark = pcsim.audit(learnt), None, ""
    if not learnt.unknowns.prunable.any():
        remark = "Nothing could be pruned: no learnt weight has prune = true and a prior mean of 0."
    elif isinstance(test, xr.Dataset):
        scores, remark = pcsim.audit(learnt, test).held_out, "The held-out data are the test file."
    elif test:
        first = int((1 - test) * min(map(len, times_of(data))))
        try:
            scores = pcsim.audit(learn(data.isel(time=slice(first)))[1], data, first).held_out
            remark = f"Held out: all but each trial's first {first:,} samples, from which a second run learnt."
        except Error as problem:
            remark = f"No data were held out, since learning from the first {first:,} samples failed: {problem}"
    return LearningRun(awake, learnt, audit, scores, remark)


def entries_table(learning: LearningRun, rows: int = LISTED_ROWS) -> TextTable:
    return TextTable.of(entries(learning)[:rows], digits=4)


def entries(learning: LearningRun) -> pd.DataFrame:
    """A row per learnt entry, with each weight's value before any pruning."""
    frame = pd.DataFrame(learning.learnt.columns())
    if learning.audit:
        weights = learning.audit.columns()
        frame.insert(1, "before", frame["entry"].map(dict(zip(weights["entry"], weights["before"]))))
    return frame


def sleep_table(audit: Audit, held_out: tuple[float, float] | None) -> TextTable:
    pairs: dict[str, Any] = {
        "candidate synapses": audit.candidates,
        "all synapses of the circuit": audit.synapses,
        "gains among them": audit.gains,
        "held-out log probability, nats a sample": held_out,
    }
    rows = [[name, *(number(value, 5) for value in pair)] for name, pair in pairs.items() if pair]
    return TextTable(["", "before pruning", "after"], rows)


def learning_page(title: str, source: str, learning: LearningRun) -> Page:
    awake, learnt, audit = learning[:3]
    samples, arrays = sum(map(len, learnt.trials)), list(learnt.unknowns.quantities)
    page = Page(f"{title}: learning", [learnt.parent.table.description, f"{samples:,} samples, {source}."])
    page.sections["Summary"] = summary = list[Part]([learnt.title()])
    if audit:
        summary += [sleep_table(audit, learning.held_out), learning.remark]
    if audit and learnt.entry_evidence is not None:
        pruned = [name for name in arrays if learnt.unknowns.quantities[name].prunable.any()]
        figure = Figure((8, 3), layout="constrained")
        plot.synapse_evidence(learnt, figure.subplots())
        page.sections["Wiring"] = [
            *(_wiring(audit, name) for name in pruned[:DRAWN_ARRAYS]),
            Picture.of(figure, "The evidence that each synapse is present, with the others as they ended."),
        ]
    if awake:
        figure = Figure((8, 0.5 + 2 * len(arrays[:DRAWN_ARRAYS])), layout="constrained")
        for name, ax in zip(arrays, figure.subplots(len(arrays[:DRAWN_ARRAYS]), squeeze=False).flat):
            plot.weight_history(awake, name, ax=ax)
        page.sections["Waking"] = [Picture.of(figure, "What the circuit had learnt at each time of its one pass.")]
    size = learnt.unknowns.size
    note = f"The first {LISTED_ROWS} of {size:,}; learnt.csv has them all." if size > LISTED_ROWS else ""
    page.sections["What was learnt"] = [entries_table(learning), note]
    page.sections["Model"] = [Listing("The learnt model", learnt.model.to_toml())]
    return page


def _wiring(audit: Audit, name: str) -> Picture:
    both = [np.atleast_2d(weights[name]) for weights in audit.weights]
    square, limit = 1 < len(both[0]) == both[0].shape[1], np.abs(both).max()
    figure = Figure((8, 6.8 if square else 3.2), layout="constrained")
    panels = figure.subplots(1 + square, 2, squeeze=False)
    for column, weights, when in zip(panels.T, both, ("before pruning", "after")):
        plot.weight_matrix(weights, limit=limit, ax=column[0]).set_title(f"{plain(name)}, {when}")
        if square:
            plot.network(weights, limit=limit, ax=column[1])
    return Picture.of(figure, f"The synapses of {name}. Grey is no synapse.")
