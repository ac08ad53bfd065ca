"""Specifying a sweep, running what is left of it, and gathering its table.

Its folder holds its specification, its data, and a small file for each run that has ended.
"""

import json
import math
import warnings
from collections.abc import Generator, Iterable, Mapping, Sequence
from contextlib import closing
from dataclasses import fields
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from pcsim import __version__
from pcsim.data.export import to_json, write_table
from pcsim.data.netcdf import read_netcdf, write_netcdf
from pcsim.data.recording import read_data
from pcsim.data.trials import as_dataset, as_time, input_values
from pcsim.errors import DataError, InputError, within_memory
from pcsim.model.model import Model, check_model
from pcsim.result.result import Result
from pcsim.support import limits
from pcsim.support.checks import whole_number
from pcsim.support.extras import require
from pcsim.support.files import PathLike, replacing
from pcsim.support.progress import track
from pcsim.sweeps import grid
from pcsim.sweeps.scores import Score, fingerprint
from pcsim.sweeps.specification import Outcome, Specification

Runs = int | Iterable[int] | None
FORMAT = 1
_PLAIN = [field.name for field in fields(Specification) if field.name not in ("data", "score")]  # kept as JSON


class FailedRunsWarning(UserWarning):
    """Some rows of a sweep's table have no scores."""


@within_memory
def sweep(
    model: Model,
    data: Any = None,
    *,
    over: Mapping[str, Any] | Sequence[Mapping[str, Any]] | None = None,
    seeds: int | Iterable[int] = 1,
    time: ArrayLike | None = None,
    inputs: Any = None,
    score: Score | None = None,
    out: PathLike | None = None,
    workers: int | None = None,
    scheduler: Any = None,
    only: Runs = None,
    **settings: Any,
) -> pd.DataFrame:
    """Run `infer` for every combination of values and seeds. Returns a row per run.

    Args:
        data: anything that `read_data` takes. Without it, each run draws its own from `time` and `inputs`.
        over: values by name, as in {"y.noise": [0.1, 1], "lookahead": [0, 2]}, or a list of them. A name
            is a key of `Model.updated` or a setting of `infer`. With the prefix "world:" a key changes only
            the model that draws the data, and with "assumed:" only the one that infers.
        seeds: how many, or which. A run's seed draws its data and its spiking circuit.
        score: a function of (result, data) that returns numbers by name, in place of the default scores.
        out: a folder for the specification and each run's scores. Runs that it already holds are skipped.
        workers: processes of a local Dask cluster, by default one per core; 0 runs all in this process.
        scheduler: instead of that, a Dask scheduler's address, or a cluster or client.
        only: the number or numbers of the runs to do, as in a task of a job array.
        settings: those of `infer` that are the same in every run.
    """
    check_model(model)
    if (data is None) == (time is None) or (data is not None and inputs is not None):
        raise InputError("data: a sweep needs one source. Give data, or else the time and inputs to simulate.")
    if "seed" in settings:
        raise InputError("seed: each run has its own. Give seeds, as a count or a list.")
    grids = grid.as_grids(over)
    if not isinstance(seeds, Iterable):
        seeds = range(whole_number("seeds", seeds, 1, limits.SWEEP_RUNS))
    seeds = [whole_number("seeds", seed) for seed in seeds]
    count = len(seeds) * sum(math.prod(map(len, each.values())) for each in grids)
    if not 0 < count <= limits.SWEEP_RUNS:
        raise InputError(f"over, seeds: they make {count:,} runs. Ask for 1 to {limits.SWEEP_RUNS:,}.")
    for each in grids:
        for name in grid.sort_choices(model, each)["setting"].keys() & settings.keys():
            raise InputError(f"{name}: it is both fixed and varied. Keep one.")
        if data is not None and any(name.startswith("world:") for name in each):
            raise InputError('over: "world:" changes simulated data, but data were given. Remove one.')
    samples = 0
    if time is None:
        dataset = read_data(data, model)
    elif np.ndim(time) == 0 and inputs is None and not model.having("input"):
        dataset, samples = xr.Dataset(), whole_number("time", time, 1)
    else:
        times = as_time(time if np.ndim(time) else np.arange(whole_number("time", time, 1)) * (model.dt or 1))
        dataset = as_dataset(model, times, input_values(model, times, inputs))
    fixed = {name: grid.plain(name, value) for name, value in settings.items()}
    specification = Specification(
        model.to_toml(), grids, seeds, fixed, data is None, samples, fingerprint(score), __version__, dataset, score
    )
    if out is not None:
        # The data go first, under a name of their own, so that a specification always finds its data.
        name = f"data-{specification.data_digest[:16]}.nc"
        write_netcdf(Path(out, name), "data", dataset)
        _write(Path(out, "sweep.json"), {key: getattr(specification, key) for key in _PLAIN} | {"data": name})
    return Sweep(specification, out).run(only, workers=workers, scheduler=scheduler)


@within_memory
def load_sweep(folder: PathLike, score: Score | None = None) -> "Sweep":
    """The sweep saved in a folder. To do more of its runs, give it the `score` that it was specified with."""
    path = Path(folder, "sweep.json")
    if not path.is_file():
        raise DataError(f"{folder}: it holds no sweep.json. Give the folder of a sweep.")
    try:
        saved = json.loads(path.read_bytes())
        if (version := saved["format"]) <= FORMAT:
            data = read_netcdf(path.parent / Path(saved["data"]).name)[""]
            return Sweep(Specification(**{key: saved[key] for key in _PLAIN}, data=data, score=score), folder)
    except (json.JSONDecodeError, UnicodeDecodeError, KeyError, TypeError):
        raise DataError(f"{path}: it is cut short or damaged. Specify the sweep again.") from None
    raise DataError(f"{path}: it has format version {version}, and this pcsim reads {FORMAT}. Upgrade pcsim.")


class Sweep:
    """A specification, and the outcomes of its runs so far. Its length is the number of runs."""

    def __init__(self, specification: Specification, folder: PathLike | None) -> None:
        self.specification, self.folder = specification, None if folder is None else Path(folder)
        self._done: dict[int, Outcome] = {}

    def __len__(self) -> int:
        return len(self.specification)

    def __repr__(self) -> str:
        return f"<Sweep of {len(self):,} runs over {', '.join([*self.specification.names, 'seed'])}>"

    def run(self, only: Runs = None, *, workers: int | None = None, scheduler: Any = None) -> pd.DataFrame:
        """Do the runs that are not done, failed ones included, and return their table. See `sweep`."""
        chosen = self._chosen(only)
        if workers is not None and scheduler is not None:
            raise InputError("workers: a scheduler brings its own. Give workers or scheduler, not both.")
        workers = None if workers is None else whole_number("workers", workers)
        left = [run for run in chosen if "scores" not in self._outcome(run)]
        with track("Sweep", len(left)) as advance, closing(self._work(left, workers, scheduler)) as ending:
            for run, outcome in ending:
                self._keep(run, outcome)
                advance()
        failed = [(run, self._done[run]) for run in left if "failure" in self._done[run]]
        if sum(outcome.get("refused", False) for _, outcome in failed) == len(self):
            raise InputError(f"every run was refused: {failed[0][1]['failure']}")
        table = self.table(chosen)
        if self.folder and only is None:
            write_table(table.reset_index(), self.folder / "table.csv")
        if failed:
            warnings.warn(describe_failures(table), FailedRunsWarning, stacklevel=2)
        return table

    def table(self, only: Runs = None) -> pd.DataFrame:
        """A row per run: what was varied, the seed, "done", "failed" or "pending", scores, any failure."""
        index = pd.Index(self._chosen(only), dtype=int, name="run")
        outcomes = [self._outcome(run) for run in index.tolist()]
        labels = [
            {
                name: to_json(value) if isinstance(value, list | dict) else value
                for name, value in self.specification.labels(run).items()
            }
            for run in index.tolist()
        ]
        table = pd.DataFrame(labels, index, [*self.specification.names, "seed"])
        table["status"] = ["done" if "scores" in o else "failed" if o else "pending" for o in outcomes]
        scores = pd.DataFrame([outcome.get("scores", {}) for outcome in outcomes], index)
        return pd.concat([table, scores], axis=1).assign(failure=[o.get("failure", "") for o in outcomes])

    def result(self, run: int) -> tuple[Result, xr.Dataset]:
        """One run's whole result, traces included, and its data. It is run again, in this process."""
        return self.specification.solve(whole_number("run", run, 0, len(self) - 1), record=True)

    def _chosen(self, only: Runs) -> list[int]:
        runs = range(len(self)) if only is None else only if isinstance(only, Iterable) else [only]
        return sorted({whole_number("run", run, 0, len(self) - 1) for run in runs})

    def _keep(self, run: int, outcome: Outcome) -> None:
        self._done[run] = outcome
        if path := self._file(run):
            _write(path, {"labels": self.specification.labels(run)} | outcome)

    def _outcome(self, run: int) -> Outcome:
        """Empty if the run has not ended, or its file is damaged, so that it is run again."""
        if "scores" not in self._done.get(run, {}) and (path := self._file(run)):
            try:
                saved = json.loads(path.read_bytes())
            except (FileNotFoundError, ValueError):
                saved = None
            self._done[run] = saved if isinstance(saved, dict) and saved.get("format") == FORMAT else {}
        return self._done.get(run, {})

    def _file(self, run: int) -> Path | None:
        return self.folder and self.folder / "runs" / f"{self.specification.key(run)}.json"

    def _work(self, runs: list[int], workers: int | None, scheduler: Any) -> Generator[tuple[int, Outcome], None, None]:
        specification = self.specification
        if not runs:
            return
        specification.check_release()
        if fingerprint(specification.score) != specification.scoring:
            raise InputError(
                "score: it is not the one that the sweep was specified with. "
                "Give that function to load_sweep, or specify the sweep again."
            )
        if scheduler is None and (workers == 0 or (workers is None and len(runs) == 1)):
            yield from ((run, specification.outcome(run)) for run in runs)
            return
        require("distributed", "sweep", "A sweep with workers")
        from pcsim.sweeps.cluster import outcomes

        yield from outcomes(specification, runs, workers, scheduler)


def describe_failures(table: pd.DataFrame) -> str:
    failures = table["failure"][table["status"] == "failed"]
    return f"{len(failures):,} of {len(table):,} runs failed. Run {failures.index[0]}: {failures.iloc[0]}"


def _write(path: Path, contents: dict[str, Any]) -> None:
    with replacing(path) as scratch:
        scratch.write_text(to_json({"format": FORMAT} | contents), encoding="utf-8")
