from pathlib import Path
from typing import Annotated

import typer

from pcsim.cli import options
from pcsim.cli.terminal import say, show
from pcsim.errors import ModelError


def run(
    model: options.ModelName,
    data: options.DataFile,
    out: options.Folder = Path("pcsim-report"),
    sleep: Annotated[bool, typer.Option("--sleep", help="Then prune what the data do not support.")] = False,
    changes: options.Changes = None,
    columns: options.Columns = None,
) -> None:
    """Learn from data, and write the learnt model and a report."""
    options.check_distinct(out / "learnt.toml", Path(model))
    if not options.is_hmm(model):
        raise ModelError(f"{model}: it has no [hmm] table. Give a hidden Markov model.")
    from pcsim.discrete import jobs
    from pcsim.report.discrete import learning_page, methods_table

    start = options.load_hmm(model, changes, columns)
    out.mkdir(parents=True, exist_ok=True)
    learning = jobs.learn(start, data, sleep=sleep)
    show(methods_table(learning))
    learning.model.save(out / "learnt.toml")
    learning_page(Path(model).stem, f"from {data.name}", start, learning).save(out / "report.html")
    say(f"Wrote {out / 'learnt.toml'} and {out / 'report.html'}")
