import numpy as np

from pcsim.data.labels import labelled


def test_datasets_of_one_layout_share_nothing_that_can_change():
    def made(value, start=0.0):
        return labelled({"x": (("x.channel",), [np.full((3, 2), value)])}, [start + np.arange(3)], None)

    first = made(1.0)
    first["x"][0], first["z"] = 9, first["x"]
    first.attrs["note"] = first["x"].attrs["note"] = first["time"].attrs["note"] = first["x"].encoding["note"] = "mine"
    first["time"] = first["time"] + 5
    second = made(2.0)
    assert list(second) == ["x"] and (second["x"] == 2).all() and second["time"].values.tolist() == [0, 1, 2]
    assert not (second.attrs or second["x"].attrs or second["time"].attrs or second["x"].encoding)
    assert made(2.0, start=7.0)["time"].values.tolist() == [7, 8, 9]
