import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import pcsim
from pcsim.cli import options
from pcsim.cli.simulate import even_design
from pcsim.cli.terminal import say, show
from pcsim.errors import Error

if TYPE_CHECKING:
    import pandas as pd

_SHOWN_ROWS = 40  # about a screenful


def run(
    model: Annotated[
        str, typer.Argument(metavar="MODEL", help="A model's file or name, or the folder of a saved sweep.")
    ],
    data: Annotated[
        Path | None, typer.Argument(metavar="DATA", help="A recording; simulated for each run if left out.")
    ] = None,
    over: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME=VALUES",
            help="Values of a model key or a setting, as in y.noise=0.1,1 or scheme=local. May be repeated.",
        ),
    ] = None,
    seeds: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Run seeds 0 to N - 1; by default just 0.")
    ] = None,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="The sweep's folder; by default pcsim-sweep.")] = None,
    workers: Annotated[
        int | None, typer.Option(min=0, metavar="N", help="Local processes; by default one per core, and 0 for none.")
    ] = None,
    scheduler: Annotated[str | None, typer.Option(metavar="ADDRESS", help="A Dask scheduler to use instead.")] = None,
    only: Annotated[
        int | None, typer.Option("--run", min=0, metavar="K", help="Do run K alone, as in a job array.")
    ] = None,
    no_run: Annotated[
        bool, typer.Option("--no-run", help="Only save the specification, and gather what has ended.")
    ] = False,
    changes: options.Changes = None,
    columns: options.Columns = None,
    time_unit: options.TimeUnit = None,
    samples: options.Samples = None,
    interval: options.Interval = None,
) -> None:
    """Run a model over settings, parameters and seeds, and gather the scores into DIR/table.csv."""
    from pcsim.data.export import write_table
    from pcsim.sweeps.sweep import FailedRunsWarning, describe_failures

    if no_run:
        options.refuse("with --no-run", run=only is not None, workers=workers is not None, scheduler=scheduler)
    if (Path(model) / "sweep.json").is_file():
        options.refuse(
            "to a saved sweep", data=data, over=over, seeds=seeds, out=out, set=changes, columns=columns,
            time_unit=time_unit, samples=samples, dt=interval,
        )  # fmt: skip
        out = Path(model)
    else:
        loaded, out = options.load_model(model, changes), out or Path("pcsim-sweep")
        options.check_distinct(out / "table.csv", data)
        time: Any = None
        recording = inputs = None
        if data is None:
            options.refuse("without DATA", columns=columns, time_unit=time_unit)
            times, _, inputs = even_design(loaded, samples, interval)
            time = len(times) if loaded.dt else times  # a run may change the model's dt
        else:
            options.refuse("to recorded data", samples=samples, dt=interval)
            recording = pcsim.read_data(data, loaded, options.column_names(columns), time_unit=time_unit)
        grid = {name: _values(text) for name, text in options.assignments("--over", over).items()}
        pcsim.sweep(loaded, recording, over=grid, seeds=seeds or 1, time=time, inputs=inputs, out=out, only=[])
    sweep = pcsim.load_sweep(out)
    if no_run:
        table = sweep.table()
        write_table(table.reset_index(), out / "table.csv")
    else:
        with warnings.catch_warnings(action="ignore", category=FailedRunsWarning):
            table = sweep.run(only, workers=workers, scheduler=scheduler)
    _summarise(table, sweep.specification.names)
    counts = ", ".join(f"{count:,} {status}" for status, count in table["status"].value_counts().items())
    if only is None:
        say(f"Runs 0 to {len(sweep) - 1}: {counts}. Wrote {out / 'table.csv'}")
    if (table["status"] == "failed").any():
        raise Error(describe_failures(table))


def _values(text: str) -> list[Any]:
    """The items of a TOML array, or else of a list with bare words in it."""
    values = options.parsed(f"[{text}]")
    return values if isinstance(values, list) else [options.parsed(word.strip()) for word in text.split(",")]


def _summarise(table: "pd.DataFrame", names: list[str]) -> None:
    """Print the main scores of each combination, as means over its seeds."""
    from pcsim.report.page import TextTable

    done = table[table["status"] == "done"].filter(regex=r"^(log_evidence|free_action|.*\.(gap|error))$")
    if done.empty:
        return
    labels = table[names or ["status"]].astype(str)
    groups = done.groupby([labels[name][done.index] for name in labels], sort=False, dropna=False)
    means = groups.mean()
    means.insert(0, "runs", groups.size(), allow_duplicates=True)
    show(TextTable.of(means.reset_index(allow_duplicates=True), labels.shape[1], digits=4, most=_SHOWN_ROWS))
