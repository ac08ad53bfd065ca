"""A sweep on disk: its specification, its data, and a small file for each run that has ended."""

import json
from dataclasses import fields
from pathlib import Path
from typing import Any

from pcsim.data.export import to_json
from pcsim.data.netcdf import read_netcdf, write_netcdf
from pcsim.errors import DataError
from pcsim.support.files import replacing
from pcsim.sweeps.specification import Outcome, Specification

FORMAT = 1
_PLAIN = [field.name for field in fields(Specification) if field.name not in ("data", "score")]


def save_specification(folder: Path, specification: Specification) -> None:
    """The data go first, under a name of their own, so that a specification always finds its data."""
    data = f"data-{specification.data_digest[:16]}.nc"
    write_netcdf(folder / data, "data", specification.data)
    _write(folder / "sweep.json", {name: getattr(specification, name) for name in _PLAIN} | {"data": data})


def load_specification(folder: Path) -> Specification:
    path = folder / "sweep.json"
    if not path.is_file():
        raise DataError(f"{folder}: it holds no sweep.json. Give the folder of a sweep.")
    try:
        saved = json.loads(path.read_bytes())
        if (version := saved["format"]) <= FORMAT:
            data = read_netcdf(folder / Path(saved["data"]).name)[""]
            return Specification(**{name: saved[name] for name in _PLAIN}, data=data)
    except (json.JSONDecodeError, UnicodeDecodeError, KeyError, TypeError):
        raise DataError(f"{path}: it is cut short or damaged. Specify the sweep again.") from None
    raise DataError(f"{path}: it has format version {version}, and this pcsim reads {FORMAT}. Upgrade pcsim.")


def save_outcome(folder: Path, key: str, labels: dict[str, Any], outcome: Outcome) -> None:
    _write(folder / "runs" / f"{key}.json", {"labels": labels} | outcome)


def load_outcome(folder: Path, key: str) -> Outcome:
    """Empty if the run has not ended, or its file is damaged, so that it is run again."""
    try:
        saved = json.loads((folder / "runs" / f"{key}.json").read_bytes())
    except (FileNotFoundError, ValueError):
        return {}
    return saved if isinstance(saved, dict) and saved.get("format") == FORMAT else {}


def _write(path: Path, contents: dict[str, Any]) -> None:
    with replacing(path) as scratch:
        scratch.write_text(to_json({"format": FORMAT} | contents), encoding="utf-8")
