"""Learnt results on disk. Ragged arrays are laid end to end, beside their lengths."""

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from typing import Any, TypeVar

import numpy as np
import xarray as xr

from pcsim.data.export import to_json
from pcsim.data.netcdf import write_netcdf
from pcsim.data.trial import Trial
from pcsim.model.model import Model
from pcsim.model.unknowns import Unknowns
from pcsim.result.contents import current_versions
from pcsim.result.whiteness import Whiteness
from pcsim.support.files import PathLike

_TRIAL_DIMS = {"observed": ("sample", "channel"), "inputs": ("sample", "input")}


@dataclass(eq=False, repr=False)
class LearntContents:
    """The fields of a `Learnt` that are saved."""

    unknowns: Unknowns
    vector: np.ndarray
    blocks: list[np.ndarray]
    covariances: list[np.ndarray]
    log_likelihood: float
    log_evidence: float
    trials: Sequence[Trial]
    trial_weights: np.ndarray
    whiteness: Whiteness
    settings: dict[str, Any]
    entry_evidence: np.ndarray | None = None
    present_before: np.ndarray | None = None
    history: xr.Dataset | None = None
    errors: xr.Dataset | None = None
    innovations: xr.Dataset | None = None
    carried: dict[str, np.ndarray] = field(default_factory=dict)
    seconds: float = math.nan
    versions: dict[str, str] = field(default_factory=current_versions)


_Learnt = TypeVar("_Learnt", bound=LearntContents)


def write_learnt(learnt: LearntContents, sd: np.ndarray, path: PathLike) -> None:
    arrays = {
        "vector": ("entry", learnt.vector),
        "sd": ("entry", sd),
        "block.size": ("block", np.array([len(block) for block in learnt.blocks], int)),
        "block.entries": ("member", np.concatenate([np.empty(0, int), *learnt.blocks])),
        "block.covariance": ("pair", np.concatenate([np.empty(0), *map(np.ravel, learnt.covariances)])),
        "trial.length": ("trial", np.array([len(trial) for trial in learnt.trials], int)),
        "trial.weight": ("trial", learnt.trial_weights),
    }
    for name in (each.name for each in fields(Trial) if learnt.trials):
        joined = np.concatenate([getattr(trial, name) for trial in learnt.trials])
        arrays[f"data.{name}"] = (_TRIAL_DIMS.get(name, "sample"), joined)  # type: ignore[assignment]
    for name in Whiteness._fields[1:]:
        arrays[f"whiteness.{name}"] = ("channel", getattr(learnt.whiteness, name))
    for name in ("entry_evidence", "present_before"):
        if getattr(learnt, name) is not None:
            arrays[name] = ("entry", getattr(learnt, name))
    root = xr.Dataset(arrays, {"entry": learnt.unknowns.names, "channel": learnt.whiteness.channels})
    root.attrs = {name: getattr(learnt, name) for name in ("log_likelihood", "log_evidence", "seconds")} | {
        "model": learnt.unknowns.model.to_toml(),
        "settings": to_json(learnt.settings),
        "versions": to_json(learnt.versions),
    }
    carried = {k: ([f"{k}.{axis}" for axis in range(np.ndim(v))], v) for k, v in learnt.carried.items()}
    groups = {"history": learnt.history, "errors": learnt.errors, "carried": xr.Dataset(carried) or None}
    groups["innovations"] = learnt.innovations
    write_netcdf(path, "learnt", root, {name: group for name, group in groups.items() if group is not None})


def from_groups(kind: type[_Learnt], groups: dict[str, xr.Dataset], model: Model) -> _Learnt:
    root, unknowns = groups[""], Unknowns(model)
    if root["entry"].values.tolist() != unknowns.names:
        raise ValueError("its entries are not its model's")

    def parts(name: str, lengths: np.ndarray) -> list[np.ndarray]:
        return np.split(root[name].values, np.cumsum(lengths))[:-1] if len(lengths) else []

    sizes, lengths = root["block.size"].values, root["trial.length"].values
    return kind(
        unknowns=unknowns,
        vector=root["vector"].values,
        blocks=parts("block.entries", sizes),
        covariances=[flat.reshape(size, size) for flat, size in zip(parts("block.covariance", sizes**2), sizes)],
        trials=[Trial(*arrays) for arrays in zip(*(parts(f"data.{f.name}", lengths) for f in fields(Trial)))],
        trial_weights=root["trial.weight"].values,
        whiteness=Whiteness(
            root["channel"].values.tolist(), *(root[f"whiteness.{name}"].values for name in Whiteness._fields[1:])
        ),
        log_likelihood=float(root.attrs["log_likelihood"]),
        log_evidence=float(root.attrs["log_evidence"]),
        settings=json.loads(root.attrs["settings"]),
        entry_evidence=root["entry_evidence"].values if "entry_evidence" in root else None,
        present_before=root["present_before"].values if "present_before" in root else None,
        history=groups.get("history"),
        errors=groups.get("errors"),
        innovations=groups.get("innovations"),
        carried={str(name): array.values for name, array in groups.get("carried", xr.Dataset()).items()},
        seconds=float(root.attrs["seconds"]),
        versions=json.loads(root.attrs["versions"]),
    )
