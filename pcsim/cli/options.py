"""The arguments that commands share, and what they load."""

import tomllib
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import pcsim
from pcsim.errors import InputError, ModelError
from pcsim.model.library import read_model_file

if TYPE_CHECKING:
    from pcsim.discrete.model_file import HMMFile
    from pcsim.model.model import Model

ModelName = Annotated[str, typer.Argument(metavar="MODEL", help="A model file, or a name from `pcsim list`.")]
DataFile = Annotated[Path, typer.Argument(metavar="DATA", help="A CSV, TSV, .npz, .mat or netCDF file.")]
Changes = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Change the model, as in y.noise=0.1. May be repeated."),
]
Columns = Annotated[
    list[str] | None,
    typer.Option(metavar="NAME=COLUMNS", help="Read other columns, as in y=left,right. May be repeated."),
]
TimeUnit = Annotated[
    str | None,
    typer.Option(metavar="UNIT", help="The model's unit if times are dates: ms, s, min, h, day, week, month, year."),
]
Method = Annotated[
    str | None, typer.Option(metavar="M", help="The nonlinear reference's: particle (default) or laplace.")
]
Effort = Annotated[float | None, typer.Option(metavar="X", help="Multiplies the nonlinear reference's particles.")]
Seed = Annotated[int, typer.Option(min=0, metavar="N", help="Seed of the random numbers.")]
Samples = Annotated[int | None, typer.Option(min=1, metavar="N", help="How many samples to simulate.")]
Interval = Annotated[
    float | None, typer.Option("--dt", metavar="STEP", help="Time between simulated samples, if the model has no dt.")
]
Folder = Annotated[Path, typer.Option(metavar="DIR", help="Where to write the report.")]


def model_keys(name: str) -> dict[str, Any]:
    """A model file's keys, unchecked; none if it is not TOML, since loading it says what is wrong."""
    return _toml(read_model_file(name)[1])


def load_model(name: str, changes: list[str] | None) -> "Model":
    if "hmm" in model_keys(name):
        raise ModelError(f"{name}: it is a hidden Markov model. Use it with pcsim compare or pcsim learn.")
    model = pcsim.load_model(name)
    return model.updated(_changes(changes)) if changes else model


def load_hmm(name: str, changes: list[str] | None, columns: list[str] | None) -> "HMMFile":
    model, keys = pcsim.discrete.load_hmm(name), model_keys(name)
    given = _changes(changes) | {
        "trial" if key == "trial" else "column": column for key, column in assignments("--columns", columns).items()
    }
    if str(given.get("trial", "")).lower() == "none":
        given["trial"] = ""
    return pcsim.discrete.load_hmm(keys | {"hmm": without_none(keys["hmm"] | given)}) if given else model


def without_none(settings: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in settings.items() if value is not None}


def column_names(columns: list[str] | None) -> dict[str, list[str] | None]:
    return {
        key: None
        if key in ("trial", "time") and names.lower() == "none"
        else [name.strip() for name in names.split(",")]
        for key, names in assignments("--columns", columns).items()
    }


def refuse(reason: str, **options: object) -> None:
    """Stop if any of these options was given, since it would have no effect."""
    for name, value in options.items():
        if value:
            raise InputError(f"--{name.replace('_', '-')}: it does not apply {reason}. Leave it out.")


def assignments(option: str, items: list[str] | None) -> dict[str, str]:
    pairs = {}
    for item in items or ():
        key, _, value = (part.strip() for part in item.partition("="))
        if not key or not value:
            raise InputError(f'{option}: "{item}" lacks a name or a value. Write NAME=VALUE.')
        pairs[key] = value
    return pairs


def _changes(items: list[str] | None) -> dict[str, Any]:
    return {key: parsed(text) for key, text in assignments("--set", items).items()}


def parsed(text: str) -> Any:
    """A TOML value; or a bare word, of which "none" removes a key."""
    return _toml(f"value = {text}").get("value", None if text.lower() == "none" else text)


def _toml(text: str) -> dict[str, Any]:
    try:
        return tomllib.loads(text)
    except (tomllib.TOMLDecodeError, RecursionError):
        return {}


def check_distinct(out: Path, *sources: Path | None) -> None:
    if any(source and out.resolve() == source.resolve() for source in sources):
        raise InputError(f"--out: writing {out} would replace the file being read. Choose another name.")
