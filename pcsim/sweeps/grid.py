"""The combinations of values that a sweep runs, and what each name changes."""

import json
from collections.abc import Iterable, Mapping
from typing import Any

from pcsim.data.export import to_json
from pcsim.errors import InputError
from pcsim.model.model import Model
from pcsim.model.schema import ModelTable

Grid = dict[str, list[Any]]
OWN_COLUMNS = ("run", "seed", "status", "failure")


def sort_choices(model: Model, point: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """Changes to the "world" that draws the data, to the model "assumed" in inference, and to a "setting" of `infer`.

    A bare name is the model's if it can be, and then changes both models. A prefix says otherwise.
    """
    choices: dict[str, dict[str, Any]] = {"world": {}, "assumed": {}, "setting": {}}
    for name, value in sorted(point.items(), key=lambda item: ":" in item[0]):
        prefix, colon, key = name.rpartition(":")
        if colon and prefix not in choices:
            raise InputError(f'over: "{name}" has an unknown prefix. Use world:, assumed: or setting:.')
        of_model = "." in key or key in model.parameters or key in ModelTable.model_fields
        for target in [prefix] if colon else ["world", "assumed"] if of_model else ["setting"]:
            choices[target][key] = value
    return choices


def plain(place: str, value: Any) -> Any:
    """The value as a saved specification gives it back."""

    def self_contained(table: dict[str, Any]) -> dict[str, Any]:
        if "file" in table:
            raise InputError(f"{place}: a file could change unnoticed. Give the array itself.")
        return table

    try:
        return json.loads(to_json(value), object_hook=self_contained)
    except (AttributeError, TypeError):
        raise InputError(f"{place}: it cannot be saved. Give numbers, text, arrays or dicts.") from None


def as_grids(over: Any) -> list[Grid]:
    grids = over if isinstance(over, list | tuple) and over else [{} if over is None else over]
    if not all(isinstance(grid, Mapping) and all(isinstance(name, str) for name in grid) for grid in grids):
        raise InputError(f'over: it is {over!r:.40}. Give values by name, as in {{"lookahead": [0, 2]}}.')
    return [{name: _axis(name, values) for name, values in grid.items()} for grid in grids]


def _axis(name: str, values: Any) -> list[Any]:
    if name in (*OWN_COLUMNS, "setting:seed"):
        raise InputError(f'over: the table has its own "{name}". Give seeds=..., or write "parameters.{name}".')
    several = isinstance(values, Iterable) and not isinstance(values, str | Mapping)
    listed = list(values) if several and getattr(values, "ndim", None) != 0 else [values]
    if not listed:
        raise InputError(f'over: "{name}" has no values. Give at least one.')
    return plain(f'over: "{name}"', listed)
