from pathlib import Path
from typing import Annotated, Literal

import typer

import pcsim
from pcsim.cli import options
from pcsim.cli.terminal import announce, say, show

_SHOWN_ROWS = 30  # with the table of sleep, about a screenful
_HELD_OUT = 0.2  # the customary share


def run(
    model: options.ModelName,
    data: options.DataFile,
    out: options.Folder = Path("pcsim-report"),
    sleep: Annotated[bool, typer.Option("--sleep", help="Then prune what the data do not support.")] = False,
    solver: Annotated[
        Literal["rate", "reference"] | None,
        typer.Option(help="Learn in the circuit (the default), or by the batch reference."),
    ] = None,
    scheme: Annotated[
        Literal["sampled", "window"] | None, typer.Option(help="The circuit: sampled (the default), or window.")
    ] = None,
    test: Annotated[
        Path | None, typer.Option(metavar="DATA", help="Held-out data, to score prediction before and after.")
    ] = None,
    hold_out: Annotated[
        float | None,
        typer.Option(min=0, max=0.9, metavar="SHARE", help="Or the share that a second run holds out: 0.2."),
    ] = None,
    changes: options.Changes = None,
    columns: options.Columns = None,
    time_unit: options.TimeUnit = None,
) -> None:
    """Learn from data, and write the learnt model and a report."""
    options.check_distinct(out / "learnt.toml", Path(model))
    title, source = Path(model).stem, f"from {data.name}"
    if "hmm" in options.model_keys(model):
        options.refuse(
            "to a hidden Markov model", solver=solver, scheme=scheme, test=test, hold_out=hold_out, time_unit=time_unit
        )
        from pcsim.report.discrete import learning_page, methods_table

        start = options.load_hmm(model, changes, columns)
        out.mkdir(parents=True, exist_ok=True)
        learning = pcsim.discrete.learn(start, data, sleep=sleep)
        show(methods_table(learning))
        learning.model.save(out / "learnt.toml")
        learning_page(title, source, start, learning).save(out / "report.html")
        say(f"Wrote {out / 'learnt.toml'} and {out / 'report.html'}")
        return
    if not sleep:
        options.refuse("without --sleep", test=test, hold_out=hold_out)
    if solver == "reference":
        options.refuse("to the reference", scheme=scheme)
    if test:
        options.refuse("with --test", hold_out=hold_out)
    written = [out / name for name in ("learnt.toml", "learnt.nc", "learnt.csv", "report.html")]
    for path in written:
        options.check_distinct(path, data, test)
    from pcsim.data.export import write_table
    from pcsim.report.learning import LearningRun, sleep_table
    from pcsim.report.page import TextTable

    loaded, names = options.load_model(model, changes), options.column_names(columns)
    recording, *unseen = (pcsim.read_data(path, loaded, names, time_unit=time_unit) for path in (data, test) if path)
    out.mkdir(parents=True, exist_ok=True)  # before the long work, in case it cannot be made
    held_out = unseen[0] if unseen else _HELD_OUT if hold_out is None else hold_out
    circuit = None if solver == "reference" else scheme or "sampled"
    done = LearningRun(loaded, recording, circuit, sleep, held_out, announce)
    say(done.learnt.title(), "")
    show(TextTable.of(done.entries, digits=4, most=_SHOWN_ROWS))
    if done.audit:
        say("")
        show(sleep_table(done.audit))
        say(done.remark)
    done.learnt.model.save(written[0])
    done.learnt.save(written[1])
    write_table(done.entries, written[2], fixed_header=True)
    done.page(title, source).save(written[3])
    say("Wrote " + ", ".join(map(str, written)))
