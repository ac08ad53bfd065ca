"""An HMM as a TOML file, with the column of data that holds its symbols."""

import os
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import tomli_w

from pcsim.discrete.arrays import Integers, Parts
from pcsim.discrete.dirichlet import Concentration, concentrations
from pcsim.discrete.hmm import HMM
from pcsim.discrete.observations import MISSING, encode
from pcsim.errors import DataError, InputError, ModelError
from pcsim.model.library import read_model_file
from pcsim.support.files import PathLike, replacing

if TYPE_CHECKING:
    import pandas as pd

KEYS = ("column", "edges", "trial", "states", "symbols", *Parts._fields, "concentration", "seed")


@dataclass(frozen=True)
class HMMFile:
    """A model, its priors, and how to find its symbols in a table."""

    hmm: HMM
    column: str = "symbol"
    edges: tuple[float, ...] = ()  # if given, a number's symbol is how many of these it reaches
    trial: str | None = None  # the column that tells sequences apart; by default any "trial"; "" for none
    concentration: Concentration = 1.0
    description: str = ""
    seed: int | None = None  # set if the probabilities are random, so that learning may try others

    def __post_init__(self) -> None:
        texts = {"column": self.column or None, "trial": self.trial or "", "description": self.description}
        for name, text in texts.items():
            if not isinstance(text, str):
                raise ModelError(f"{name} is {text!r}. Give text in quotes.")
        wanted = len(self.hmm.symbols) - 1
        numbers = isinstance(self.edges, list | tuple) and all(isinstance(edge, int | float) for edge in self.edges)
        if not numbers or len(self.edges) not in (0, wanted) or not (np.diff([-np.inf, *self.edges]) > 0).all():
            raise ModelError(f"edges is {self.edges!r}. Give {wanted} rising numbers, one between each two symbols.")
        concentrations(self.hmm, self.concentration)
        vars(self)["edges"] = tuple(self.edges)

    def save(self, path: PathLike) -> None:
        hmm, prior = self.hmm, self.concentration
        table = {
            "column": self.column,
            "edges": list(self.edges),
            "trial": self.trial,
            "states": list(hmm.states),
            "symbols": list(hmm.symbols),
            **{name: part.tolist() for name, part in hmm.parts._asdict().items()},
            **({"initial": "stationary"} if hmm.stationary else {}),
            "concentration": {name: np.asarray(counts).tolist() for name, counts in prior.items()}
            if isinstance(prior, Mapping)
            else float(prior),
        }
        keys = {
            "description": self.description,
            "hmm": {key: value for key, value in table.items() if value or value == ""},
        }
        with replacing(path) as scratch:
            scratch.write_text(tomli_w.dumps(keys), encoding="utf-8")

    def read_symbols(self, data: "PathLike | pd.DataFrame") -> Any:
        """The symbols' names in a table or its file, None where missing; a list if it has trials."""
        import pandas as pd

        from pcsim.data.cells import folded
        from pcsim.data.recording import trial_rows
        from pcsim.data.source import Source
        from pcsim.data.table import read_table

        if not isinstance(data, pd.DataFrame | str | os.PathLike):
            raise DataError(f"data is a {type(data).__name__}. Give a CSV file or a DataFrame with {self.column!r}.")
        trial = "trial" if self.trial is None and folded(self.column) != "trial" else self.trial
        if not isinstance(data, pd.DataFrame):
            words = {} if self.edges else {self.column: self.hmm.symbols}
            data = read_table(data, [self.column], words=words, trial=trial)
        columns = {folded(column): column for column in data.columns}
        for name in filter(None, (self.column, self.trial)):
            if folded(name) not in columns:
                raise DataError(
                    f"The data have no column {name!r}. Name one of theirs in the model's [hmm] table: "
                    f"{', '.join(map(str, data.columns))}."
                )
        values = data[self.column if self.column in data else columns[folded(self.column)]]
        codes = self._bin(values) if self.edges else encode(values, self.hmm.symbols, partial(_place, values)).codes
        names = np.array([*self.hmm.symbols, None], dtype=object)[codes]
        if not trial or folded(trial) not in columns:
            return names
        trials = data[key := columns[folded(trial)]]
        if trials.isna().any():
            raise DataError(f"{_place(trials, trials.isna().argmax())}: it is empty. Give its trial.")
        groups = trial_rows(Source({key: trials}, tabular=True), key, None, chosen=bool(self.trial))
        return [names[rows] for rows in groups.values()] or names

    def _bin(self, values: "pd.Series") -> Integers:
        import pandas as pd

        numbers = pd.to_numeric(values, errors="coerce").astype(float)
        if (text := numbers.isna() & values.notna()).any():
            row = int(text.argmax())
            raise DataError(
                f"{_place(values, row)}: {values.iloc[row]!r} is not a number. Give one, or leave out edges."
            )
        return np.where(numbers.isna(), MISSING, np.digitize(numbers, self.edges))


def _place(column: "pd.Series", row: int) -> str:
    return f"column {column.name!r}, {column.index.name or 'row'} {column.index[row]}"


def load_hmm(source: PathLike | Mapping[str, Any]) -> HMMFile:
    """Read a model from a path, a shipped circuit's name, or the parsed contents of its file."""
    if isinstance(source, Mapping):
        return _from_keys(source)
    path, text = read_model_file(source)
    try:
        return _from_keys(tomllib.loads(text))
    except tomllib.TOMLDecodeError as problem:
        raise ModelError(f"{path.name}: {problem}. Correct the TOML there.") from None
    except ModelError as problem:
        raise ModelError(f"{path.name}: {problem}") from None


def _from_keys(keys: Mapping[str, Any]) -> HMMFile:
    if not isinstance(keys.get("hmm"), Mapping):
        raise ModelError("there is no [hmm] table. Add one, or read this model with pcsim.load_model.")
    table = dict(keys["hmm"])
    for given, known in (keys, ("description", "hmm")), (table, KEYS):
        for key in set(given) - set(known):
            raise ModelError(f"unknown key {key!r}. Use one of: {', '.join(known)}.")
    try:
        binding = {key: table[key] for key in ("column", "edges", "trial", "concentration") if key in table}
        if not {"transition", "emission"} & set(table):
            binding["seed"] = table.get("seed", 0)
        return HMMFile(_hmm(table), description=keys.get("description", ""), **binding)
    except InputError as problem:
        raise ModelError(f"[hmm] {problem}") from None


def _hmm(table: dict[str, Any]) -> HMM:
    """Without transition and emission, the model is a seeded random one."""
    names = {key: range(value) if isinstance(value := table.get(key), int) else value for key in ("states", "symbols")}
    for key, value in names.items():
        if not isinstance(value, range | list | tuple | None):
            raise ModelError(f"{key} is {value!r}. Give a count or a list of names.")
    parts = {key: table[key] for key in Parts._fields if key in table}
    if missing := {"transition", "emission"} - set(parts):
        if len(missing) == 1 or None in names.values():
            raise ModelError(
                "transition or emission is missing. Give both, or give states and symbols to start at random."
            )
        drawn = HMM.random(table["states"], table["symbols"], table.get("seed", 0))
        parts = drawn.parts._asdict() | parts
    if "initial" not in parts:
        raise ModelError('initial is missing. Give a probability for each state, or "stationary".')
    return HMM(*Parts(**parts), states=names["states"], symbols=names["symbols"])
