"""The work and the page of `pcsim learn` for a continuous model."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

import pcsim
from pcsim import plot
from pcsim.data.labels import times_of
from pcsim.errors import Error
from pcsim.learning.audit import Audit
from pcsim.model.model import Model
from pcsim.plot.style import plain, sheet
from pcsim.report.page import LISTED_ROWS, Listing, Page, Picture, TextTable, number
from pcsim.result.learnt import Learnt

DRAWN_ARRAYS = 6  # each takes a panel or a figure, so more would swamp the page


class LearningRun:
    """The waking pass, if a `scheme` learnt; the final result; and its audit, if it was pruned.

    It learns from all the data. `test` is held-out data, or the share of these to hold out in a second run.
    """

    def __init__(
        self,
        model: Model,
        data: xr.Dataset,
        scheme: str | None,
        prune: bool,
        test: xr.Dataset | float,
        announce: Callable[[str], object],
    ) -> None:
        def learn(part: xr.Dataset) -> tuple[Learnt | None, Learnt]:
            announce("waking" if scheme else "the reference")
            awake = pcsim.wake(model, part, scheme=scheme, record=False) if scheme else None
            announce("sleep")
            learnt = pcsim.sleep(awake, prune=False) if awake else pcsim.fit(model, part)
            return awake, pcsim.sleep(learnt) if prune else learnt

        self.awake, self.learnt = learn(data)
        self.audit, self.remark = pcsim.audit(self.learnt) if prune else None, ""
        self.entries = pd.DataFrame(self.learnt.columns())  # with each weight's value before any pruning
        if not self.audit:
            return
        weights = self.audit.columns()
        self.entries.insert(1, "before", self.entries["entry"].map(dict(zip(weights["entry"], weights["before"]))))
        if not self.learnt.unknowns.prunable.any():
            self.remark = "Nothing could be pruned: no learnt weight has prune = true and a prior mean of 0."
        elif isinstance(test, xr.Dataset):
            self.audit, self.remark = pcsim.audit(self.learnt, test), "The held-out data are the test file."
        elif test:
            first = int((1 - test) * min(map(len, times_of(data))))
            try:
                second = pcsim.audit(learn(data.isel(time=slice(first)))[1], data, first)
                self.audit = replace(self.audit, held_out=second.held_out)
                self.remark = f"Held out: all but each trial's first {first:,} samples, from which a second run learnt."
            except Error as problem:
                self.remark = (
                    f"No data were held out, since learning from the first {first:,} samples failed: {problem}"
                )

    def page(self, title: str, source: str) -> Page:
        learnt, audit = self.learnt, self.audit
        samples, arrays = sum(map(len, learnt.trials)), list(learnt.unknowns.quantities)
        page = Page(f"{title}: learning", [learnt.parent.table.description, f"{samples:,} samples, {source}."])
        page.sections["Summary"] = [learnt.title(), sleep_table(audit), self.remark] if audit else [learnt.title()]
        if audit and learnt.entry_evidence is not None:
            pruned = [name for name in arrays if learnt.unknowns.quantities[name].prunable.any()]
            ranked = plot.synapse_evidence(learnt, sheet((8, 3)))
            page.sections["Wiring"] = [
                *(_wiring(audit, name) for name in pruned[:DRAWN_ARRAYS]),
                Picture(ranked, "The evidence that each synapse is present, with the others as they ended."),
            ]
        if self.awake:
            rows = min(len(arrays), DRAWN_ARRAYS)
            column = np.ravel(sheet((8, 0.5 + 2 * rows), rows))
            for name, ax in zip(arrays, column):
                plot.weight_history(self.awake, name, ax=ax)
            page.sections["Waking"] = [Picture(column, "What the circuit had learnt at each time of its one pass.")]
        table = TextTable.of(self.entries, digits=4)
        note = f"The first {LISTED_ROWS} of {len(self.entries):,}; learnt.csv has them all." if table.left_out else ""
        page.sections["What was learnt"] = [table, note]
        page.sections["Model"] = [Listing("The learnt model", learnt.model.to_toml())]
        return page


def sleep_table(audit: Audit) -> TextTable:
    pairs: dict[str, Any] = {
        "candidate synapses": audit.candidates,
        "all synapses of the circuit": audit.synapses,
        "gains among them": audit.gains,
        "held-out log probability, nats a sample": audit.held_out,
    }
    rows = [[name, *(number(value, 5) for value in pair)] for name, pair in pairs.items() if pair]
    return TextTable(["", "before pruning", "after"], rows)


def _wiring(audit: Audit, name: str) -> Picture:
    both = [weights[name] for weights in audit.weights]
    shape, limit = both[0].shape, max(abs(weights).max() for weights in both)
    square = len(shape) == 2 and 1 < shape[0] == shape[1]
    panels = sheet((8, 6.8 if square else 3.2), 1 + square, 2).reshape(-1, 2)
    for column, weights, when in zip(panels.T, both, ("before pruning", "after")):
        plot.weight_matrix(weights, limit=limit, ax=column[0]).set_title(f"{plain(name)}, {when}")
        if square:
            plot.network(weights, limit=limit, ax=column[1])
    return Picture(panels, f"The synapses of {name}. Grey is no synapse.")
