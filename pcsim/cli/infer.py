from pathlib import Path
from typing import Annotated, Any

import typer

import pcsim
from pcsim.cli import options
from pcsim.cli.terminal import say


def run(
    model: options.ModelName,
    data: options.DataFile,
    out: Annotated[
        Path, typer.Option(metavar="FILE", help="FILE.nc for everything, FILE.csv for means and s.d., or FILE.nwb.")
    ],
    solver: Annotated[str, typer.Option(metavar="S", help="rate, reference or spiking.")] = "rate",
    scheme: Annotated[
        str | None, typer.Option(metavar="S", help="sampled (default), window, continuous or local.")
    ] = None,
    engine: Annotated[str | None, typer.Option(metavar="E", help="native (default) or brian2.")] = None,
    lookahead: Annotated[
        str | None, typer.Option(metavar="K", help='Later samples that an estimate may use, or "all".')
    ] = None,
    neurons: Annotated[int | None, typer.Option(min=1, metavar="N", help="Size of a spiking circuit.")] = None,
    seed: Annotated[int | None, typer.Option(min=0, metavar="N", help="Seed of spikes, or of particles.")] = None,
    method: options.Method = None,
    effort: options.Effort = None,
    changes: options.Changes = None,
    columns: options.Columns = None,
    time_unit: options.TimeUnit = None,
) -> None:
    """Estimate the hidden variables with one solver, and save them."""
    from pcsim.data.export import TABLES, checked_suffix

    suffix = checked_suffix(out, (".nc", *TABLES, ".nwb"))
    options.check_distinct(out, data)
    loaded = options.load_model(model, changes)
    recording = pcsim.read_data(data, loaded, options.column_names(columns), time_unit=time_unit)
    ahead = int(lookahead) if lookahead and lookahead.removeprefix("-").isdecimal() else lookahead
    given: dict[str, Any] = {"scheme": scheme, "engine": engine, "lookahead": ahead}
    given |= {"neurons": neurons, "seed": seed, "method": method, "effort": effort}
    result = pcsim.infer(loaded, recording, solver, **options.without_none(given))
    if suffix == ".nwb":
        result.to_nwb(out, time_unit)
    else:
        result.save(out)
    for total in ("log_evidence", "free_action"):
        if hasattr(result, total):
            say(f"{result.name}: {total.replace('_', ' ')} {getattr(result, total):.4f} nats")
    if hasattr(result, "posterior") and result.posterior != "exact":
        error = getattr(result, "evidence_error", None)
        remark = "" if error is None else f"; the evidence's error is {error:.2g} nats"
        say(f"{result.name}: {result.posterior} posterior{remark}")
    if result.surprise_note:
        say(f"{result.name}: {result.surprise_note}, where errors were larger than the model expects")
    say(f"Wrote {out}")
