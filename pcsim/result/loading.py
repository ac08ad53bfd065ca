"""Reading any stored result."""

from pathlib import Path
from typing import Any

from pcsim.data.netcdf import FORMAT, read_netcdf
from pcsim.errors import DataError, InputError, within_memory
from pcsim.model.model import Model
from pcsim.result.result import Result
from pcsim.support.files import PathLike


@within_memory
def load_result(path: PathLike) -> Any:
    """The result that `save` wrote to a netCDF file."""
    groups, name = read_netcdf(path), Path(path).name
    kind, version = (str(groups[""].attrs.get(key, "")) for key in ("kind", "format_version"))
    if not kind or not version.isdigit():
        raise DataError(f"{name}: pcsim did not write it. Give a file made by a result's save().")
    if int(version) > FORMAT:
        raise DataError(f"{name}: it has format version {version}, and this pcsim reads {FORMAT}. Upgrade pcsim.")
    if kind not in ("inference", "learnt"):
        remedy = "Read it with read_data" if kind == "data" else "Upgrade pcsim"
        raise DataError(f'{name}: it holds "{kind}", which is not a result that this pcsim knows. {remedy}.')
    try:
        model = Model.from_toml(groups[""].attrs["model"])
        if kind == "learnt":
            from pcsim.result.learnt import Learnt  # brings SciPy's optimisers, with model reduction
            from pcsim.result.learnt_storage import stored_fields

            return Learnt(**stored_fields(groups, model))
        result = Result._restored(groups[""], model)
        result.converted = Result._restored(groups["rate"], model) if "rate" in groups else None
        return result
    except InputError as problem:
        raise DataError(f"{name}: {problem}") from None
    except (KeyError, ValueError, IndexError) as problem:
        raise DataError(f"{name}: a part is missing or damaged ({problem}). Make it again.") from None
