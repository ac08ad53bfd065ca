"""Reading any stored result."""

from pathlib import Path
from typing import Any

from pcsim.data.netcdf import read_netcdf, stored_kind
from pcsim.errors import DataError, InputError, within_memory
from pcsim.model.model import Model
from pcsim.result.result import Result
from pcsim.result.storage import from_dataset
from pcsim.support.files import PathLike


@within_memory
def load_result(path: PathLike) -> Any:
    """The result that `save` wrote to a netCDF file."""
    groups = read_netcdf(path)
    kind, name = stored_kind(path, groups[""]), Path(path).name
    if kind not in ("inference", "learnt"):
        remedy = "Read it with read_data" if kind == "data" else "Upgrade pcsim"
        raise DataError(f'{name}: it holds "{kind}", which is not a result that this pcsim knows. {remedy}.')
    try:
        model = Model.from_toml(groups[""].attrs["model"])
        if kind == "learnt":
            from pcsim.result.learnt import Learnt  # brings SciPy's optimisers, with model reduction
            from pcsim.result.learnt_storage import from_groups

            return from_groups(Learnt, groups, model)
        result = from_dataset(Result, groups[""], model)
        result.converted = from_dataset(Result, groups["rate"], model) if "rate" in groups else None
        return result
    except InputError as problem:
        raise DataError(f"{name}: {problem}") from None
    except (KeyError, ValueError, IndexError) as problem:
        raise DataError(f"{name}: a part is missing or damaged ({problem}). Make it again.") from None
