"""The vector of unknowns, and the learnt result on disk."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

import pcsim
from pcsim.model.unknowns import SHARED, Unknowns

MODEL = pcsim.Model(
    equations="dx/dt = A @ x + gain\ny = x",
    dt=1,
    smoothness={"about": 0.5},
    variables={
        "x": {"size": 2, "noise": {"about": [1, 4], "shared": True}, "lateral": {"sd": 0.2, "prune": True}},
        "y": {"columns": ["a", "b"], "noise": {"about": 0.1, "factor": np.inf}, "smoothness": 0},
    },
    parameters={"A": {"sd": [[1, 1], [0, 1]], "diagonal": -1, "prune": True}, "gain": {"sd": 1}},
)


def test_entries_have_names_units_and_priors():
    unknowns = Unknowns(MODEL)
    weights = ["A[0,0]", "A[0,1]", "A[1,1]", "gain", "x.lateral[0,1]"]
    assert unknowns.names == [*weights, "x.noise", "y.noise[0]", "y.noise[1]", "smoothness"]
    assert unknowns.unit.tolist() == [0, 0, 1, SHARED, 0, SHARED, 0, 1, SHARED]
    assert np.flatnonzero(unknowns.prunable).tolist() == [1, 4]
    assert unknowns.values(unknowns.mean)["x.noise"] == pytest.approx([1, 4])
    assert unknowns.at(unknowns.init()).dynamics is MODEL.dynamics


@given(st.lists(st.floats(-0.9, 0.9), min_size=9, max_size=9))
def test_a_vector_and_its_models_agree(entries):
    unknowns, vector = Unknowns(MODEL), np.array(entries)
    quick, fixed = unknowns.at(vector), unknowns.fixed(vector)
    assert unknowns.vector(unknowns.values(vector)) == pytest.approx(vector)
    assert Unknowns(fixed).size == 0 and quick.weights == pytest.approx(vector[:4])
    for name in "xy":
        assert np.allclose(quick.variables[name].mixing, fixed.variables[name].mixing)
        assert quick.variables[name].smoothness == fixed.variables[name].smoothness


def test_a_result_comes_back_from_its_file(regression, tmp_path):
    model, data = regression
    trials = [{key: values[rows] for key, values in data.items()} for rows in (slice(25), slice(25, None))]
    history = xr.Dataset({"b": (("time", "entry"), np.eye(6))})
    slept = replace(pcsim.sleep(pcsim.fit(model, trials)), history=history, carried={"count": np.ones((2, 3))})
    slept.save(tmp_path / "slept.nc")
    slept.save(tmp_path / "slept.csv")
    loaded = pcsim.load_result(tmp_path / "slept.nc")
    assert str(loaded) == str(slept) and loaded.settings == slept.settings
    assert loaded.history.equals(history) and loaded.carried["count"].shape == (2, 3)
    assert pcsim.sleep(loaded).log_evidence == pytest.approx(slept.log_evidence)
    assert list(pd.read_csv(tmp_path / "slept.csv"))[:5] == ["entry", "mean", "sd", "5%", "95%"]
    assert sorted(pd.read_csv(tmp_path / "slept.csv")["entry"]) == slept.unknowns.names


def test_a_file_of_format_1_still_opens():
    stored = pcsim.load_result(Path(__file__).with_name("learnt_format_1.nc"))
    again = pcsim.sleep(stored)
    assert stored.kept["b"].tolist() == [True, False, True, False, False, True]
    assert stored.mean["b"] == pytest.approx(again.mean["b"]) and stored.sd["b"] == pytest.approx(again.sd["b"])
    assert stored.log_evidence == pytest.approx(again.log_evidence)
