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
from pcsim.plot.wiring import drawing_size, layout
from pcsim.report.page import Listing, Page, Part, Picture, TextTable, number
from pcsim.report.runs import SolverRun
from pcsim.result.result import Result

DRAWN_SAMPLES = 300  # more would blur together
TRACED_SAMPLES = 16
DRAWN_POPULATIONS = 100

KEY = (
    "Gap is the RMS distance from the reference's mean, in its posterior s.d., and ± is the reference's own "
    "standard error there. Error is the RMS distance from "
    "the truth, and coverage the share of the truth inside the 90% intervals. Settled F sums the free energy "
    "at the end of each sample; free action also counts the errors that units carry on the way there. Both "
    "are in nats, and in the reference's row are minus the log evidence. "
    "A first run's time includes compiling."
)
POSTERIORS = {
    "exact": "the exact posterior",
    "particle": "a particle posterior, verified: its independent runs agree",
    "approximate": "approximate, so the gaps are unverified; a higher --effort may verify it",
    "laplace": "the most probable path, so the gaps are unverified",
}
OTHER_SCALE = (
    "The continuous and local schemes score motion as well as samples, so their free energy is on "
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
    schemes = {result.settings.get("scheme") for result in _results(runs)}
    return lines + [OTHER_SCALE] * bool(schemes & {"continuous", "local"})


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
    page.sections["Estimates"] = [_estimates(circuits, reference, data)]
    if circuits:
        page.sections["Estimates"].append(_gaps(circuits, reference))
    if energetic := [result for result in circuits if hasattr(result, "free_energy")]:
        page.sections["Free energy"] = [_free_energy(energetic, reference)]
    for result in circuits or others:
        raster = [_spikes(result, reference)] if "neurons" in result.facts else []
        page.sections[f"The {result.name} circuit"] = [*raster, *_circuit_parts(result)]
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


def _estimates(circuits: list[Result], reference: Result, data: xr.Dataset) -> Picture:
    figure = Figure()
    shown, banded = (circuits, reference) if circuits else ([reference], None)
    plot.overview(shown, banded, data, samples=slice(DRAWN_SAMPLES), axes=figure)
    return Picture.of(figure, "Posterior means over the reference's 90% band." + _extent(reference, DRAWN_SAMPLES))


def _gaps(circuits: list[Result], reference: Result) -> Picture:
    figure, channels = Figure(), dict(overview_channels(reference.model))
    names = [variable.name for variable in _scored(reference.model) if variable.name in channels]
    column = grid(len(names), 1, figure)[:, 0]
    for ax, name in zip(column, names):
        plot.gaps(circuits, reference, name, samples=slice(DRAWN_SAMPLES), ax=ax).label_outer()
    legend_above(column[0], column[1:])
    return Picture.of(figure, "Each circuit's mean less the reference's." + _extent(reference, DRAWN_SAMPLES))


def _scored(model: Model) -> list[Variable]:
    return model.having("cause", "state") or model.having("output")


def _free_energy(circuits: list[Result], reference: Result) -> Picture:
    figure = Figure()
    for ax, result in zip(grid(len(circuits), 1, figure)[:, 0], circuits):
        plot.free_energy(result, reference, samples=slice(DRAWN_SAMPLES), ax=ax)
        ax.label_outer()
    caption = "Free energy at the end of each sample, over the reference's surprise."
    return Picture.of(figure, caption + _extent(reference, DRAWN_SAMPLES))


def _spikes(result: Result, reference: Result) -> Picture:
    figure = Figure()
    plot.spikes(result, reference, samples=slice(TRACED_SAMPLES), axes=figure)
    caption = f"The spikes of {result.facts['neurons']:,} neurons, their rates, and the estimate decoded from them."
    return Picture.of(figure, caption + _extent(result, TRACED_SAMPLES))


def _circuit_parts(result: Result) -> Iterator[Part]:
    """A circuit's drawing and its units' traces, as far as they were recorded."""
    if (populations := len(layout(result)[0]) if "wiring" in result.facts else 0) > DRAWN_POPULATIONS:
        yield f"Its {populations} populations are too many to draw legibly here."
    elif populations:
        figure = Figure(drawing_size(result), layout="constrained")
        plot.circuit(result, ax=figure.subplots())
        yield Picture.of(figure, "Populations by level. Thicker arrows have more synapses; ↻ marks recurrence.")
    if not hasattr(result, "traces"):
        return
    shown, extent = slice(TRACED_SAMPLES), _extent(result, TRACED_SAMPLES)
    if recorded_levels(result):
        figure = Figure()
        plot.levels(result, samples=shown, axes=figure)
        yield Picture.of(figure, "Prediction units and precision-weighted error units, level by level." + extent)
    if "free_energy" in result.traces:
        figure = Figure()
        plot.traces(result, "free_energy", samples=shown, ax=grid(1, 1, figure)[0, 0])
        yield Picture.of(figure, "Free energy in neural time, while each sample is held." + extent)
