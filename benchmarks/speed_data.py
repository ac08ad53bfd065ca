"""What surrounds a solver: reading data, and wrapping and storing results."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

import pcsim
from benchmarks.harness import Timing, best_time
from pcsim.data.trials import as_trials
from pcsim.result.estimate import Estimate
from pcsim.result.result import assemble


def at_size(rows: int, folder: Path) -> Iterator[Timing]:
    model, repeats = pcsim.load_model("convolution"), 1 if rows > 10_000 else 20
    arrays = {"time": np.arange(rows, dtype=float), "y": np.random.default_rng(0).normal(size=(rows, 4))}
    estimates = [Estimate(np.ones((rows, 7)), np.ones((rows, 7)))]

    def wrap(data: object) -> pcsim.Result:
        return assemble(model, data, as_trials(model, data), estimates, {})

    dataset, result = pcsim.read_data(arrays, model), wrap(arrays)
    table, stored = folder / "data.csv", folder / "result.nc"
    pd.DataFrame(np.column_stack(list(arrays.values())), columns=["t", "y1", "y2", "y3", "y4"]).to_csv(
        table, index=False
    )
    for work, call in {
        "a dict to trials, and a result": lambda: wrap(arrays),
        "a Dataset to trials, and a result": lambda: wrap(dataset),
        "a dict to trials, and a result's labelled mean": lambda: wrap(arrays).mean,
        "saving a result": lambda: result.save(stored),
        "loading a result": lambda: pcsim.load_result(stored),
    }.items():
        yield Timing(f"{work}, {rows:,} rows", best_time(call, repeats))
    ours, bare = (
        best_time(call, repeats) for call in (lambda: pcsim.read_data(table, model), lambda: pd.read_csv(table))
    )
    yield Timing(f"reading and checking a CSV file, {rows:,} rows", ours, "pandas.read_csv", bare)


def timings() -> Iterator[Timing]:
    with tempfile.TemporaryDirectory() as folder:
        for rows in (100, 100_000, 1_000_000):
            yield from at_size(rows, Path(folder))


if __name__ == "__main__":
    for timing in timings():
        print(timing)
