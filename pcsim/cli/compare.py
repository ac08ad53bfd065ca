from pathlib import Path
from typing import Annotated

import typer

import pcsim
from pcsim.cli import options
from pcsim.cli.simulate import simulated
from pcsim.cli.terminal import announce, say, show


def run(
    model: options.ModelName,
    data: Annotated[Path | None, typer.Argument(metavar="DATA", help="A recording; simulated if left out.")] = None,
    out: options.Folder = Path("pcsim-report"),
    lookahead: Annotated[int, typer.Option(min=0, metavar="K", help="Later samples that an estimate may use.")] = 0,
    only: Annotated[
        list[str] | None,
        typer.Option(metavar="CIRCUITS", help="Run only these, as in sampled,brian2.", show_default=False),
    ] = None,
    changes: options.Changes = None,
    columns: options.Columns = None,
    time_unit: options.TimeUnit = None,
    samples: options.Samples = None,
    interval: options.Interval = None,
    seed: options.Seed = 0,
    neurons: Annotated[int | None, typer.Option(min=2, metavar="N", help="Size of the spiking circuit: 1000.")] = None,
    method: options.Method = None,
    effort: options.Effort = None,
    brian2_samples: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="How many samples Brian2 runs: 12.")
    ] = None,
) -> None:
    """Set the circuits beside the reference, and write a report."""
    title, chosen = Path(model).stem, " ".join(only or ()).replace(",", " ").split()
    if chosen:
        options.refuse("to the circuits in --only", neurons="spiking" not in chosen and neurons)
        options.refuse("to the circuits in --only", brian2_samples="brian2" not in chosen and brian2_samples)
    if data is None:
        options.refuse("without DATA", columns=columns, time_unit=time_unit)
    else:
        options.refuse("to recorded data", samples=samples, dt=interval)
    if "hmm" in options.model_keys(model):
        options.refuse("to a hidden Markov model", lookahead=lookahead, only=only, time_unit=time_unit, dt=interval)
        options.refuse("to a hidden Markov model", neurons=neurons, brian2_samples=brian2_samples)
        options.refuse("to a hidden Markov model", method=method, effort=effort)
        from pcsim.report.discrete import families_page, families_table

        hmm = options.load_hmm(model, changes, columns)
        comparison = pcsim.discrete.compare(hmm, data, steps=samples or 200, seed=seed)
        show(families_table(comparison))
        source = f"from {data.name}" if data else f"simulated with seed {seed}"
        page = families_page(title, source, hmm, comparison)
    else:
        from pcsim.report import comparison as report
        from pcsim.report.runs import run_all

        loaded = options.load_model(model, changes)
        if data is None:
            recording, source = simulated(loaded, samples, interval, seed)
        else:
            recording = pcsim.read_data(data, loaded, options.column_names(columns), time_unit=time_unit)
            source = f"from {data.name}"
        out.mkdir(parents=True, exist_ok=True)  # before the long work, in case it cannot be made
        settings = {
            "reference": options.without_none({"method": method, "effort": effort}),
            "spiking": {"neurons": neurons or 1000, "seed": seed},
        }
        runs = run_all(loaded, recording, lookahead, brian2_samples or 12, chosen, announce, settings)
        say(f"{title}: {report.setting(runs, source)}", "")
        show(report.summary(runs))
        say("", *report.remarks(runs))
        page = report.comparison_page(title, source, runs, recording)
    page.save(out / "report.html")
    say(f"Wrote {out / 'report.html'}")
