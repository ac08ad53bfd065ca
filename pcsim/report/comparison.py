"""The table and the page of `pcsim compare`."""

import json
import math
from collections.abc import Iterator
from typing import Any

import xarray as xr
from matplotlib.figure import Figure

from pcsim import plot
from pcsim.data.export import to_json
from pcsim.model.model import Model
from pcsim.model.quantities import Variable
from pcsim.plot.activity import recorded_levels
from pcsim.plot.beliefs import overview_channels
from pcsim.plot.panels import grid, legend_above
from pcsim.plot.style import sheet
from pcsim.plot.wiring import Drawing
from pcsim.report.page import Listing, Page, Part, Picture, TextTable, number
from pcsim.report.runs import SolverRun
from pcsim.result.result import Result

DRAWN_SAMPLES = 300  # more would blur together
TRACED_SAMPLES = 16  # few enough to see units settle within each
DRAWN_POPULATIONS = 100  # more would be illegible at the page's width

KEY = (
    "Gap is the RMS distance from the reference's mean, in its posterior s.d., and ± is the reference's own "
    "standard error there. Error is the RMS distance from "
    "the truth, and coverage the share of the truth inside the 90% intervals. Settled F sums the free energy "
    "at the end of each sample; free action also counts the errors that units carry on the way there. Both "
    "are in nats, and in the reference's row are minus the log evidence. "
    "A circuit is surprised where its errors are larger than the model expects. "
    "A first run's time includes compiling."
)
POSTERIORS = {
    "exact": "the exact posterior",
    "particle": "a particle posterior, verified: its independent runs agree",
    "approximate": "approximate, so the gaps are unverified; a higher --effort may verify it",
    "laplace": "the most probable path, so the gaps are unverified",
}
OTHER_SCALE = (
    "The window, continuous and local schemes score more than one sample, so their free energy is on "
    "another scale and need not bound the evidence."
)


def summary(runs: list[SolverRun]) -> TextTable:
    """A row for each run and hidden variable."""
    scored = any(run.scores is not None and "error" in run.scores for run in runs)
    truth = ["error", "coverage"] if scored else []
    header = ["run", "variable", "gap (s.d.)", *truth, "settled F", "free action", "units", "synapses", "time (s)"]
    rows = []
    for run in runs:
        if run.result is None or run.scores is None:
            rows.append([run.name, f"Not run: {run.refusal}"])
            continue
        model, facts = run.result.model, run.result.facts
        overall = [number(total if run.whole else None, 6) for total in _energies(run.result)]
        overall += [number(facts.get("units")), number(facts.get("synapses"))]
        overall.append(f"{run.result.seconds:.3f}")
        for k, variable in enumerate(_scored(model)):
            score = run.scores.loc[variable.name]
            cells = [_gap(score, run is runs[0])]
            if scored:
                cells += [number(score.get("error")), number(score.get("coverage")) and f"{score['coverage']:.0%}"]
            name = run.name if run.whole else f"{run.name}*"
            rows.append(["" if k else name, variable.name, *cells, *([""] * len(overall) if k else overall)])
    return TextTable(header, rows, labels=2)


def _gap(score: Any, own: bool) -> str:
    """A gap with the reference's error beside it. The reference's `own` row has that error alone."""
    error = score["gap_error"]
    beside = "" if not error > 0 else "± unknown" if math.isinf(error) else f"± {number(error, 2)}"
    unverified = "unverified" if score["check"] == "unverified" else ""
    return " ".join(filter(None, ["" if own else number(score["gap"], 2), beside, unverified]))


def _energies(result: Result) -> tuple[float | None, float | None]:
    """Settled free energy and free action, as far as the solver gives them."""
    if hasattr(result, "log_evidence"):
        return -result.log_evidence, -result.log_evidence
    settled = float(result.free_energy.sum()) if hasattr(result, "free_energy") else None
    return settled, getattr(result, "free_action", None)


def remarks(runs: list[SolverRun]) -> list[str]:
    lines = [run.remark if run.whole else f"* {run.remark}" for run in runs if run.remark]
    lines += [f"{result.name}: {result.surprise_note}." for result in _results(runs) if result.surprise_note]
    schemes = {result.settings.get("scheme") for result in _results(runs)}
    return lines + [OTHER_SCALE] * bool(schemes & {"window", "continuous", "local"})


def setting(runs: list[SolverRun], source: str) -> str:
    """One line on the data and on what they were compared with."""
    reference = _results(runs)[0]
    samples = sum(map(len, reference.trials))
    trials = f" in {len(reference.trials)} trials" if reference.labels else ""
    kind = POSTERIORS[reference.posterior]
    if reference.posterior in ("particle", "approximate"):
        error = number(reference.evidence_error, 2) if math.isfinite(reference.evidence_error) else "unknown"
        kind += f". Its log evidence is {reference.log_evidence:.1f} ± {error} nats"
    lookahead = reference.settings.get("lookahead", 0)
    extent = f"{samples:,} sample{'s' * (samples != 1)}{trials}"
    return f"{extent}, {source}; look-ahead {lookahead}. The reference is {kind}."


def comparison_page(title: str, source: str, runs: list[SolverRun], data: xr.Dataset) -> Page:
    reference, *others = _results(runs)
    circuits = [result for result in others if result.settings.get("engine") != "brian2"]
    model = reference.model
    page = Page(f"{title}: circuits beside the reference", [model.table.description, setting(runs, source)])
    page.sections["Summary"] = [summary(runs), *remarks(runs), KEY]
    drawn, extent = slice(DRAWN_SAMPLES), _extent(reference, DRAWN_SAMPLES)
    column = plot.overview(circuits or reference, reference if circuits else None, data, samples=drawn, axes=Figure())
    page.sections["Estimates"] = [Picture(column, "Posterior means over the reference's 90% band." + extent)]
    if circuits:
        channels = dict(overview_channels(model))
        names = [variable.name for variable in _scored(model) if variable.name in channels]
        column = grid(len(names), 1, Figure())[:, 0]
        for ax, name in zip(column, names):
            plot.gaps(circuits, reference, name, samples=drawn, ax=ax).label_outer()
        legend_above(column[0], column[1:])
        page.sections["Estimates"].append(Picture(column, "Each circuit's mean less the reference's." + extent))
    if energetic := [result for result in circuits if hasattr(result, "free_energy")]:
        column = grid(len(energetic), 1, Figure())[:, 0]
        for ax, result in zip(column, energetic):
            plot.free_energy(result, reference, samples=drawn, ax=ax).label_outer()
        caption = "Free energy at the end of each sample, over the reference's surprise."
        page.sections["Free energy"] = [Picture(column, caption + extent)]
    if checked := [result for result in circuits if hasattr(result, "misfit")]:
        column = grid(len(checked), 1, Figure())[:, 0]
        for ax, result in zip(column, checked):
            plot.misfit(result, samples=drawn, ax=ax).label_outer()
        caption = "The mean square of each sample's standardised errors, which is about 1 if the model is right."
        page.sections["Self-check"] = [Picture(column, caption + extent)]
    for result in circuits or others:
        page.sections[f"The {result.name} circuit"] = list(_circuit_parts(result, reference))
    settings = {result.name: json.loads(to_json(result.settings)) for result in (reference, *others)}
    page.sections["Model and settings"] = [
        Listing("Model file", model.to_toml()),
        Listing("Settings and versions", json.dumps(settings | {"versions": reference.versions}, indent=2)),
    ]
    return page


def _results(runs: list[SolverRun]) -> list[Result]:
    return [run.result for run in runs if run.result is not None]


def _extent(result: Result, samples: int) -> str:
    """What a figure leaves out."""
    parts = [f"the first {samples} samples"] if len(result.trials[0]) > samples else []
    parts += [f"trial {result.labels[0]}"] if result.labels else []
    return f" Shown: {' of '.join(parts)}." if parts else ""


def _scored(model: Model) -> list[Variable]:
    return model.having("cause", "state") or model.having("output")


def _circuit_parts(result: Result, reference: Result) -> Iterator[Part]:
    """A circuit's spikes, its drawing and its units' traces, as far as they were recorded."""
    shown, extent = slice(TRACED_SAMPLES), _extent(result, TRACED_SAMPLES)
    if "neurons" in result.facts:
        caption = f"The spikes of {result.facts['neurons']:,} neurons, their rates, and the estimate decoded from them."
        yield Picture(plot.spikes(result, reference, samples=shown, axes=Figure()), caption + extent)
    drawing = Drawing(result)
    if len(drawing.places) > DRAWN_POPULATIONS:
        yield f"Its {len(drawing.places)} populations are too many to draw legibly here."
    else:
        ax = plot.circuit(result, sheet(drawing.size))
        yield Picture(ax, "Populations by level. Thicker arrows have more synapses; ↻ marks recurrence.")
    if not hasattr(result, "traces"):
        return
    if recorded_levels(result):
        panels = plot.levels(result, samples=shown, axes=Figure())
        yield Picture(panels, "Prediction units and precision-weighted error units, level by level." + extent)
    if "free_energy" in result.traces:
        ax = plot.traces(result, "free_energy", samples=shown, ax=grid(1, 1, Figure())[0, 0])
        yield Picture(ax, "Free energy in neural time, while each sample is held." + extent)
