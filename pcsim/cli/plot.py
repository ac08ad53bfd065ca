from pathlib import Path
from typing import Annotated, Literal

import typer

import pcsim
from pcsim.cli.options import refuse
from pcsim.cli.terminal import say
from pcsim.support.files import replacing


def run(
    result: Annotated[Path, typer.Argument(metavar="RESULT", help="A .nc file from `infer` or `learn`.")],
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A .png, .pdf or .svg file; by default RESULT.png.")
    ] = None,
    kind: Annotated[
        Literal["estimates", "levels", "free-energy", "spikes", "circuit"], typer.Option(help="What to draw.")
    ] = "estimates",
    reference: Annotated[
        Path | None, typer.Option(metavar="RESULT", help="Another result, to draw as the band.")
    ] = None,
    data: Annotated[
        Path | None,
        typer.Option("--data", metavar="DATA", help="A recording that holds the truth, for --kind estimates."),
    ] = None,
    trial: Annotated[str | None, typer.Option(metavar="LABEL", help="The trial; by default the first.")] = None,
    first: Annotated[int, typer.Option(min=0, metavar="ROW", help="The first sample to draw.")] = 0,
    samples: Annotated[int | None, typer.Option(min=1, metavar="N", help="How many; by default all.")] = None,
) -> None:
    """Draw a saved result."""
    from matplotlib.figure import Figure

    from pcsim import plot
    from pcsim.data.export import checked_suffix
    from pcsim.plot.wiring import Drawing

    out = out or result.with_suffix(".png")
    checked_suffix(out, (".png", ".pdf", ".svg"))
    loaded, other = pcsim.load_result(result), pcsim.load_result(reference) if reference else None
    rows = slice(first, samples and first + samples)
    figure = Figure((9, 3), layout="constrained")
    if kind in ("levels", "circuit"):
        refuse(f"to --kind {kind}", reference=reference)
    if kind == "circuit" or isinstance(loaded, pcsim.Learnt):
        refuse("to a circuit's wiring or weights", trial=trial, first=first, samples=samples)
    if isinstance(loaded, pcsim.Learnt):
        refuse("to a learnt result", kind=kind != "estimates", reference=other, data=data)
        figure.set_size_inches(5, 4)
        plot.weight_matrix(loaded, ax=figure.subplots())
    elif kind == "estimates":
        plot.overview(loaded, other, data, trial=trial, samples=rows, axes=figure)
    elif kind == "levels":
        plot.levels(loaded, trial=trial, samples=rows, axes=figure)
    elif kind == "free-energy":
        plot.free_energy(loaded, other, trial=trial, samples=rows, ax=figure.subplots())
    elif kind == "spikes":
        plot.spikes(loaded, other, trial=trial, samples=rows, axes=figure)
    else:
        figure.set_size_inches(Drawing(loaded).size)
        plot.circuit(loaded, ax=figure.subplots())
    with replacing(out) as scratch:
        figure.savefig(scratch, dpi=200)  # sharp in print
    say(f"Wrote {out}")
