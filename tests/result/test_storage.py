import errno
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import pcsim

LABELLED = ("mean", "sd", "observed", "motion", "traces", "errors", "predictions", "free_energy", "accuracy")


def assert_same(loaded, result):
    for name in LABELLED:
        xr.testing.assert_identical(getattr(loaded, name), getattr(result, name))
    pd.testing.assert_frame_equal(loaded.spikes, result.spikes)
    for name in ("settings", "facts", "free_action", "seconds", "labels"):
        assert getattr(loaded, name) == getattr(result, name)
    assert loaded.model.to_dict() == result.model.to_dict()
    np.testing.assert_array_equal(loaded.trials[-1].inputs, result.trials[-1].inputs)


@pytest.mark.parametrize("times", [[[1.0]], [[1.0, 2, 4]], [[1.0, 2], [1.0, 2]], [[1.0, 3], [1.0, 2, 4]]])
def test_a_result_comes_back_whole(times, made, tmp_path):
    result = made(*times, rate=made(*times, shift=1))
    result.save(tmp_path / "first.nc")
    pcsim.load_result(tmp_path / "first.nc").save(tmp_path / "first.nc")
    loaded = pcsim.load_result(tmp_path / "first.nc")
    assert_same(loaded, result)
    assert_same(loaded.rate, result.rate)
    assert loaded.versions["numpy"] == np.__version__


def test_a_file_of_format_1_still_opens(made):
    loaded = pcsim.load_result(Path(__file__).with_name("format_1.nc"))
    assert_same(loaded, made([1.0, 3], [1.0, 2, 4]))
    assert loaded.versions["pcsim"] == "0.1.0"


def test_the_table_has_a_row_per_sample(made, tmp_path):
    made([1.0, 2]).save(tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_text().splitlines() == [
        "t,x[0],x[0].sd,x[1],x[1].sd,v,v.sd,y,y.sd",
        "1.0,1.0,2.0,2.0,2.0,3.0,2.0,4.0,2.0",
        "2.0,4.0,2.0,8.0,2.0,12.0,2.0,16.0,2.0",
    ]
    assert made([1.0, 2], [1.0]).to_frame()["trial"].tolist() == [0, 0, 1]
    with pytest.raises(pcsim.InputError, match="names no format"):
        made([1.0]).save(tmp_path / "out.pkl")


def test_damaged_foreign_and_later_files_are_refused(made, tmp_path):
    path = tmp_path / "result.nc"

    def refused(message):
        with pytest.raises(pcsim.DataError, match=f"result.nc.*{message}"):
            pcsim.load_result(path)

    refused("no such file")
    made([1.0, 2]).save(path)
    whole = path.read_bytes()
    for length in (0, 9, len(whole) // 2, len(whole) - 1):
        path.write_bytes(whole[:length])
        refused("cut short")
    for key, value, message in (
        ("format_version", 2, "version 2.*Upgrade"),
        ("kind", "dream", "dream"),
        ("facts", "{", "damaged"),
    ):
        path.write_bytes(whole)
        with h5py.File(path, "r+") as file:
            file.attrs[key] = value
        refused(message)
    xr.Dataset({"a": ("b", [1])}).to_netcdf(path, engine="h5netcdf")
    refused("did not write it")


@pytest.mark.parametrize("failure", [KeyboardInterrupt(), OSError(errno.ENOSPC, "No space left on device")])
@pytest.mark.parametrize("name", ["result.nc", "result.csv"])
def test_a_save_that_fails_leaves_the_earlier_file_whole(name, failure, made, tmp_path, monkeypatch):
    made([1.0, 2]).save(tmp_path / name)
    earlier = (tmp_path / name).read_bytes()

    def fail(descriptor):
        raise failure

    monkeypatch.setattr("os.fsync", fail)
    with pytest.raises(type(failure)):
        made([1.0, 2, 3]).save(tmp_path / name)
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [earlier]
