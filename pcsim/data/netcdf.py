"""netCDF files, and the stamp that marks pcsim's own with their kind and format version."""

import io
from collections.abc import Mapping
from pathlib import Path

import h5py
import xarray as xr

from pcsim.errors import DataError
from pcsim.support.files import PathLike, existing, replacing

FORMAT = 1


def write_netcdf(path: PathLike, kind: str, root: xr.Dataset, groups: Mapping[str, xr.Dataset] = {}) -> None:
    """Write `root` and any named groups atomically, stamped with `kind` and the format version."""
    # HDF5 cannot recover from a failed write, as on a full disk, so it writes to memory.
    image = io.BytesIO()
    root.assign_attrs(kind=kind, format_version=FORMAT).to_netcdf(image, engine="h5netcdf")
    for name, group in groups.items():
        group.to_netcdf(image, mode="a", group=name, engine="h5netcdf")
    with replacing(path) as scratch:
        scratch.write_bytes(image.getbuffer())


def read_netcdf(path: PathLike) -> dict[str, xr.Dataset]:
    """Every group of a netCDF file, in memory, with times as stored. The root is called ""."""
    path = existing(path)
    try:
        if not h5py.is_hdf5(path):  # netCDF 3, which has no groups
            return {"": xr.load_dataset(path, engine="scipy", decode_times=False, decode_timedelta=False)}
        groups = xr.open_groups(path, engine="h5netcdf", decode_times=False, decode_timedelta=False)
        with groups["/"]:  # closes the file, which they share
            return {name.strip("/"): group.load() for name, group in groups.items()}
    except (OSError, ValueError, KeyError, RuntimeError, NotImplementedError, TypeError, IndexError):
        raise DataError(f"{path.name}: it is cut short, damaged or not netCDF. Copy or make it again.") from None


def stored_kind(path: PathLike, root: xr.Dataset) -> str:
    """The kind of a file that pcsim wrote, if this release can read it."""
    name, version = Path(path).name, root.attrs.get("format_version")
    if "kind" not in root.attrs or not str(version).isdigit():
        raise DataError(f"{name}: pcsim did not write it. Give a file made by a result's save().")
    if int(str(version)) > FORMAT:
        raise DataError(f"{name}: it has format version {version}, and this pcsim reads {FORMAT}. Upgrade pcsim.")
    return str(root.attrs["kind"])
