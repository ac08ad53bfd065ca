"""The fields of a `Learnt` on disk, and back. Ragged arrays are laid end to end, beside their lengths."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr

from pcsim.data.export import to_json
from pcsim.data.netcdf import write_netcdf
from pcsim.data.trial import Trial
from pcsim.model.model import Model
from pcsim.model.unknowns import Unknowns
from pcsim.result.whiteness import Whiteness
from pcsim.support.files import PathLike

# The fields that are stored under their own names. Those in the last two lists may be None, and are then left out.
_NUMBERS, _JSON = ("log_likelihood", "log_evidence", "seconds"), ("settings", "versions")
_BY_ENTRY, _GROUPS = ("entry_evidence", "present_before"), ("history", "errors", "innovations")
_TRIAL_DIMS = {"time": (), "observed": ("channel",), "inputs": ("input",), "log_jacobian": ()}  # after "sample"


def write_learnt(fields: Mapping[str, Any], sd: np.ndarray, path: PathLike) -> None:
    unknowns, blocks, trials, whiteness = (fields[name] for name in ("unknowns", "blocks", "trials", "whiteness"))
    arrays: dict[str, tuple] = {
        "vector": ("entry", fields["vector"]),
        "sd": ("entry", sd),
        "block.size": ("block", np.array([len(block) for block in blocks], int)),
        "block.entries": ("member", np.concatenate([np.empty(0, int), *blocks])),
        "block.covariance": ("pair", np.concatenate([np.empty(0), *map(np.ravel, fields["covariances"])])),
        "trial.length": ("trial", np.array([len(trial) for trial in trials], int)),
        "trial.weight": ("trial", fields["trial_weights"]),
    }
    for name, dims in _TRIAL_DIMS.items() if trials else ():
        arrays[f"data.{name}"] = ("sample", *dims), np.concatenate([getattr(trial, name) for trial in trials])
    arrays |= {f"whiteness.{name}": ("channel", getattr(whiteness, name)) for name in Whiteness._fields[1:]}
    arrays |= {name: ("entry", fields[name]) for name in _BY_ENTRY if fields[name] is not None}
    root = xr.Dataset(arrays, {"entry": unknowns.names, "channel": whiteness.channels})
    root.attrs = {name: fields[name] for name in _NUMBERS} | {name: to_json(fields[name]) for name in _JSON}
    groups = {name: fields[name] for name in _GROUPS if fields[name] is not None}
    if carried := {k: ([f"{k}.{axis}" for axis in range(np.ndim(v))], v) for k, v in fields["carried"].items()}:
        groups["carried"] = xr.Dataset(carried)
    write_netcdf(path, "learnt", root.assign_attrs(model=unknowns.model.to_toml()), groups)


def stored_fields(groups: dict[str, xr.Dataset], model: Model) -> dict[str, Any]:
    root, unknowns = groups[""], Unknowns(model)
    if root["entry"].values.tolist() != unknowns.names:
        raise ValueError("its entries are not its model's")

    def parts(name: str, lengths: np.ndarray) -> list[np.ndarray]:
        return np.split(root[name].values, np.cumsum(lengths))[:-1] if len(lengths) else []

    sizes, lengths = root["block.size"].values, root["trial.length"].values
    statistics = (root[f"whiteness.{name}"].values for name in Whiteness._fields[1:])
    return {
        "unknowns": unknowns,
        "vector": root["vector"].values,
        "blocks": parts("block.entries", sizes),
        "covariances": [flat.reshape(size, size) for flat, size in zip(parts("block.covariance", sizes**2), sizes)],
        "trials": list(map(Trial, *(parts(f"data.{name}", lengths) for name in _TRIAL_DIMS))),
        "trial_weights": root["trial.weight"].values,
        "whiteness": Whiteness(root["channel"].values.tolist(), *statistics),
        "carried": {name: array.values for name, array in groups.get("carried", xr.Dataset()).items()},
        **{name: float(root.attrs[name]) for name in _NUMBERS},
        **{name: json.loads(root.attrs[name]) for name in _JSON},
        **{name: root[name].values for name in _BY_ENTRY if name in root},
        **{name: groups.get(name) for name in _GROUPS},
    }
