"""netCDF files, and the stamp that marks pcsim's own with their kind and format version."""

import io
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import h5py
import xarray as xr

from pcsim.errors import DataError
from pcsim.support.files import PathLike, existing, replacing

FORMAT = 1


@contextmanager
def in_memory(path: PathLike) -> Iterator[io.BytesIO]:
    """A file in memory that then replaces `path`, since HDF5 cannot recover from a failed write, as on a full disk."""
    yield (image := io.BytesIO())
    with replacing(path) as scratch:
        scratch.write_bytes(image.getbuffer())


def write_netcdf(path: PathLike, kind: str, root: xr.Dataset, groups: Mapping[str, xr.Dataset] = {}) -> None:
    """Write `root` and any named groups atomically, stamped with `kind` and the format version."""
    with in_memory(path) as image:
        root.assign_attrs(kind=kind, format_version=FORMAT).to_netcdf(image, engine="h5netcdf")
        for name, group in groups.items():
            group.to_netcdf(image, mode="a", group=name, engine="h5netcdf")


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
