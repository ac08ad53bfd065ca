import json
import shutil
import sys

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import norm

import pcsim
from pcsim.cli import main
from pcsim.sweeps import specification
from pcsim.sweeps.sweep import FailedRunsWarning

MODEL = pcsim.Model(
    equations="dx/dt = -x / tau + u\ny = x",
    dt=0.5,
    variables={"x": {"noise": 1}, "y": {"columns": ["y"], "noise": 0.5}, "u": {"columns": ["u"]}},
    parameters={"tau": 2},
)
SIMULATED = {"time": 12, "inputs": np.sin, "workers": 0}


@pytest.fixture
def solved(monkeypatch):
    """The settings of each run that was really done."""
    calls = []

    def infer(model, data, **settings):
        calls.append(settings)
        return pcsim.infer(model, data, **settings)

    monkeypatch.setattr(specification, "infer", infer)
    return calls


def test_a_row_is_what_the_public_calls_give():
    over = {"tau": [1, 3], "assumed:y.noise": [0.2], "lookahead": np.arange(2), "setting:tau": 0.005}
    table = pcsim.sweep(MODEL, over=over, seeds=[4, 9], **SIMULATED)
    assert table.loc[7, [*over, "seed", "status"]].tolist() == [3, 0.2, 1, 0.005, 9, "done"]
    data = pcsim.simulate(MODEL.updated({"tau": 3}), 12, seed=9, inputs=np.sin)
    model = MODEL.updated({"tau": 3, "y.noise": 0.2})
    rate = pcsim.infer(model, data, lookahead=1, tau=0.005, record=False)
    assert table.loc[7, "free_action"] == pytest.approx(rate.free_action, rel=1e-12)
    assert table.loc[7, "x.error"] == pytest.approx(np.sqrt(((rate.mean["x"] - data["x"]) ** 2).mean()))
    assert len(table) == 8 and table["x.gap"].max() < 1e-4


def test_a_runs_seed_draws_its_spikes():
    data = pcsim.simulate(MODEL, 3, inputs=np.sin)
    table = pcsim.sweep(MODEL, data, over={"neurons": 200, "killed": 0.1}, seeds=[3, 4], solver="spiking", workers=0)
    alone = pcsim.infer(MODEL, data, solver="spiking", neurons=200, killed=0.1, seed=4)
    assert table.loc[1, "spikes"] == len(alone.spikes)
    assert table.loc[0, "x.gap"] != table.loc[1, "x.gap"]


def test_evidence_on_given_data_is_the_closed_form():
    model = pcsim.Model(equations="v = 0\ny = v", variables={"v": {"noise": 1}, "y": {"columns": "y", "noise": 1}})
    y, noises = np.array([0.3, -1.0, 2.0]), [0.5, 2.0]
    table = pcsim.sweep(model, {"y": y}, over={"y.noise": noises}, solver="reference", workers=0)
    expected = [norm(0, np.hypot(1, noise)).logpdf(y).sum() for noise in noises]
    np.testing.assert_allclose(table["log_evidence"], expected)


@given(st.lists(st.lists(st.integers(1, 3), max_size=3), min_size=1, max_size=3))
def test_runs_count_through_every_combination_once(shapes):
    grids = [{f"a{k}": list(range(n)) for k, n in enumerate(shape)} for shape in shapes]
    expected = [index for shape in shapes for index in np.ndindex(*shape)]
    runs = specification.Specification("", grids, [7], {}, True, 1, "", "", xr.Dataset())
    assert [tuple(runs.labels(k).values()) for k in range(len(runs))] == [(*index, 7) for index in expected]


def test_only_what_is_new_or_changed_is_run(tmp_path, solved):
    data = pcsim.simulate(MODEL, 12, inputs=np.sin)

    def runs(model=MODEL, data=data, noises=(0.1, 0.2), **more):
        solved.clear()
        pcsim.sweep(model, data, over={"y.noise": noises}, out=tmp_path, workers=0, solver="reference", **more)
        return len(solved)

    assert [runs(), runs(), runs(noises=(0.3, 0.2, 0.1)), runs(seeds=2)] == [2, 0, 1, 2]
    nudged = data.copy(deep=True)
    nudged["y"][5] += 1e-12
    assert [runs(MODEL.updated({"tau": 1})), runs(data=nudged), runs(lookahead=1), runs()] == [2, 2, 2, 0]
    for path in (tmp_path / "runs").iterdir():
        path.write_text('{"format": 1, "sco')
    assert runs() == 2

    def scaled(factor):
        return lambda result, data: {"peak": factor * result.mean["x"].max()}

    assert [runs(score=scaled(1)), runs(score=scaled(1)), runs(score=scaled(2))] == [2, 0, 2]
    assert pcsim.load_sweep(tmp_path).table()["peak"].notna().all()
    shutil.rmtree(tmp_path / "runs")
    with pytest.raises(pcsim.InputError, match="score: it is not the one"):
        pcsim.load_sweep(tmp_path).run(0)


def test_job_array_tasks_gather_into_the_serial_table(tmp_path, solved):
    arguments = {"over": [{"solver": "reference"}, {"tau": [1, 2], "world:x.noise": [[2.0]]}]} | SIMULATED
    serial = pcsim.sweep(MODEL, **arguments)
    pcsim.sweep(MODEL, out=tmp_path / "first", only=[], **arguments)
    folder = (tmp_path / "first").rename(tmp_path / "moved")
    assert main(["sweep", str(folder), "--run", "2"]) == 0
    assert pcsim.load_sweep(folder).table()["status"].tolist() == ["pending", "pending", "done"]
    assert [main(["sweep", str(folder), "--run", k]) for k in "10"] == [0, 0]
    assert main(["sweep", str(folder), "--no-run"]) == 0
    assert len(solved) == 6
    pd.testing.assert_frame_equal(pcsim.load_sweep(folder).table(), serial, check_exact=True)
    written = pd.read_csv(folder / "table.csv", index_col="run")
    np.testing.assert_allclose(written["x.error"], serial["x.error"], rtol=1e-12)
    result, data = pcsim.load_sweep(folder).result(2)
    assert result.free_action == pytest.approx(serial.loc[2, "free_action"]) and "y" in result.errors


def test_one_failure_spoils_no_other(tmp_path):
    def score(result, data):
        return {"inverse": 1 / result.settings["lookahead"]}

    over = {"y.noise": [-1, 1], "lookahead": [0, 2]}
    with pytest.warns(FailedRunsWarning, match="3 of 4 runs failed"):
        table = pcsim.sweep(MODEL, over=over, score=score, out=tmp_path, **SIMULATED)
    assert table["status"].tolist() == ["failed", "failed", "failed", "done"]
    assert "negative" in table.loc[0, "failure"] and "ZeroDivisionError" in table.loc[2, "failure"]
    assert table.loc[3, "inverse"] == 0.5
    pd.testing.assert_frame_equal(pcsim.load_sweep(tmp_path).table(), table)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"over": {"lookahed": [0, 1]}}, "lookahed: the sampled scheme has no such setting"),
        ({"over": {"y.nois": [1]}}, "nois"),
        ({"over": {"tau": []}}, "no values"),
        ({"over": {"seed": [1]}}, "Give seeds"),
        ({"over": {"truth:tau": [1]}}, "unknown prefix"),
        ({"over": {"tau": [{"file": "tau.npy"}]}}, "could change unnoticed"),
        ({"over": {"tau": [len]}}, "cannot be saved"),
        ({"over": {"order": [1]}, "order": 2}, "both fixed and varied"),
        ({"over": {"tau": range(1000), "order": range(1000)}}, "1,000,000 runs"),
        ({"over": "tau"}, "values by name"),
        ({"seeds": 0}, "seeds"),
        ({"time": None}, "one source"),
        ({"only": 1}, "from 0 to 0"),
        ({"score": lambda result, data: {"x": result.mean["x"]}}, "not one number"),
    ],
)
def test_bad_arguments_are_refused(arguments, message):
    with pytest.raises(pcsim.InputError, match=message):
        pcsim.sweep(MODEL, **SIMULATED | arguments)


def test_a_sweep_of_another_release_is_read_but_not_continued(tmp_path):
    pcsim.sweep(MODEL, out=tmp_path, only=[], **SIMULATED)
    path = tmp_path / "sweep.json"
    saved = json.loads(path.read_text())
    path.write_text(json.dumps(saved | {"release": "0.0.1"}))
    with pytest.raises(pcsim.InputError, match="specified with pcsim 0.0.1"):
        pcsim.load_sweep(tmp_path).run()
    for text, message in ((json.dumps(saved | {"format": 2}), "Upgrade"), ("[", "damaged")):
        path.write_text(text)
        with pytest.raises(pcsim.DataError, match=message):
            pcsim.load_sweep(tmp_path)


def test_without_dask_the_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(pcsim.Error, match=r"pcsim\[sweep\]"):
        pcsim.sweep(MODEL, **SIMULATED | {"workers": 2})


def test_the_command_sweeps_and_reports_failures(tmp_path, capsys):
    command = ["sweep", "nile", "--samples", "9", "--workers", "0", "--out", str(tmp_path), "--seeds", "2"]
    assert main([*command, "--over", "volume.noise=50,[100]", "--over", "solver=rate,reference"]) == 0
    table = pd.read_csv(tmp_path / "table.csv")
    assert table["solver"].tolist() == ["rate", "rate", "reference", "reference"] * 2
    assert "8 done" in capsys.readouterr().out
    assert main([*command, "--over", "volume.noise=50,-1"]) == 1
    assert "2 of 4 runs failed" in capsys.readouterr().err
