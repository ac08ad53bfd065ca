import re
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import pcsim
from pcsim.cli import main
from pcsim.report import runs

WALK = """
description = "<script>alert(1)</script>"
equations = "dx/dt = u\\ny = x"
time = "t"
[variables]
x = { noise = 1, start = 0, start_sd = 1 }
y = { columns = ["y"], noise = 1 }
u = { columns = ["u"] }
"""


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs a command line in a folder that holds a random walk and two samples of it."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "walk.toml").write_text(WALK)
    (tmp_path / "walk.csv").write_text("t,y,u,other\n0,2,0,4\n1,4,0,8\n")

    def command(line, status=0):
        assert main(line.split()) == status
        printed = capsys.readouterr()
        assert len(printed.err.splitlines()) == bool(status)
        return printed.err if status else printed.out

    return command


def test_help_imports_nothing_heavy():
    code = "import sys, pcsim.cli; pcsim.cli.main(['--help']); print(*sys.modules)"
    words = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert "compare" in words and {"numpy", "pydantic", "rich"}.isdisjoint(words)


def test_infer_writes_the_kalman_filters_answer(run):
    run("infer walk.toml walk.csv --solver reference --out out.csv")
    table = pd.read_csv("out.csv")
    # By hand: gains of 1/2, then 1.5 / 2.5.
    np.testing.assert_allclose(table[["t", "x", "x.sd"]], [[0, 1, 0.5**0.5], [1, 2.8, 0.6**0.5]])


def test_a_surprise_is_reported_and_is_no_failure(run, tmp_path):
    assert "surprised" not in run("infer walk.toml walk.csv --out out.nc")
    (tmp_path / "walk.csv").write_text("t,y,u\n0,2,0\n1,40,0\n")
    assert "sampled: surprised at 1 sample (time 1)" in run("infer walk.toml walk.csv --out out.nc")


def test_the_model_and_its_columns_can_be_changed(run):
    run("infer walk.toml walk.csv --solver reference --out out.nc --columns y=other --set x.start_sd=2")
    assert pcsim.load_result("out.nc").mean["x"][0].item() == pytest.approx(4 * 4 / 5)


def test_simulated_data_can_be_inferred_and_drawn(run, tmp_path):
    run("simulate walk.toml --samples 5 --dt 0.5 --out first.nc")
    run("simulate walk.toml --inputs first.nc --out second.csv")
    model = pcsim.load_model("walk.toml")
    expected = pcsim.simulate(model, np.arange(5) / 2, seed=0, inputs={"u": 0})
    np.testing.assert_allclose(pd.read_csv("second.csv")[["x", "y"]], np.hstack([expected["x"], expected["y"]]))
    run("infer walk.toml second.csv --out rate.nc")
    for kind in ("estimates", "levels", "free-energy", "circuit"):
        run(f"plot rate.nc --kind {kind} --data second.csv --out {kind}.svg")
    assert "truth" in (tmp_path / "estimates.svg").read_text()
    assert "y.error" in (tmp_path / "circuit.svg").read_text()


@pytest.mark.filterwarnings("ignore::DeprecationWarning")  # Brian2 would log its own to standard error
def test_compare_reports_every_circuit_and_outlives_a_refusal(run, tmp_path, monkeypatch):
    monkeypatch.setitem(runs.CIRCUITS, "local", {"scheme": "<unheard-of>"})
    printed = run("compare walk.toml --samples 6 --brian2-samples 2 --only sampled,local,brian2 --out here")
    rows = {cells[0]: cells[1:] for cells in map(re.compile(r"\s{2,}").split, printed.splitlines())}
    assert float(rows["sampled"][1]) < 1e-3 and float(rows["sampled in Brian2*"][1]) < 1e-3
    settled, action, surprise = map(float, (*rows["sampled"][4:6], rows["reference"][3]))
    assert settled == pytest.approx(surprise, abs=1e-3) and action > settled  # the noise is white
    assert rows["local"][0].startswith("Not run") and "the first 2 of 6 samples" in printed
    page = (tmp_path / "here" / "report.html").read_text(encoding="utf-8")
    assert "<script" not in page and "&lt;script&gt;" in page and "&lt;unheard-of&gt;" in page
    assert page.count("<img") >= 4
    assert all(link.startswith(("data:", "#")) for link in re.findall(r'(?:src|href)="([^"]*)', page))


def test_compare_gives_a_nonlinear_references_own_error_or_calls_the_gap_unverified(run):
    line = "compare bogacz --samples 4 --only sampled"
    assert re.search(r"sampled\s+v\s+0\.\d+ ± 0\.0\d+\s", printed := run(line)) and "unverified" not in printed
    assert re.search(r"sampled\s+v\s+\S+ unverified", run(f"{line} --method laplace"))


def test_a_hidden_markov_model_is_compared_and_learnt(run, tmp_path):
    (tmp_path / "eruptions.csv").write_text("minutes\n" + "2\n4\n4\n2\n4\n" * 10)
    assert "factorised" in run("compare geyser eruptions.csv --columns symbol=minutes")
    assert "after sleep" in run("learn geyser eruptions.csv --columns symbol=minutes --sleep --out learnt")
    assert pcsim.discrete.load_hmm("learnt/learnt.toml").column == "minutes"
    assert "After learning" in (tmp_path / "learnt" / "report.html").read_text(encoding="utf-8")


def test_a_listed_model_can_be_copied(run, tmp_path):
    assert re.search(r"geyser +\[HMM\]", run("list"))
    (tmp_path / "copy.toml").write_text(run("list nile"))
    assert pcsim.load_model("copy.toml").to_dict() == pcsim.load_model("nile").to_dict()


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("compar", 2, "Did you mean"),
        ("infer walk.toml walk.csv", 2, "--out"),
        ("compare walk.toml --lookahead -1", 2, "--lookahead"),
        ("compare absent", 1, 'no model "absent"'),
        ("compare walk.csv", 1, "not valid TOML"),
        ("compare nile walk.csv", 1, 'no column "volume"'),
        ("compare walk.toml --set y.noise=-1", 1, "negative"),
        ("compare walk.toml --set noise", 1, "NAME=VALUE"),
        ("compare walk.toml --only fastest", 1, 'no circuit "fastest"'),
        ("compare walk.toml walk.csv --samples 3", 1, "does not apply"),
        ("compare walk.toml walk.csv --out walk.csv/report", 1, "walk.csv"),
        ("infer walk.toml walk.csv --out walk.csv", 1, "would replace"),
        ("infer walk.toml walk.csv --out out.xlsx", 1, "names no format"),
        ("infer walk.toml walk.csv --out out.nc --lookahead soon", 1, "lookahead"),
        ("infer geyser walk.csv --out out.nc", 1, "hidden Markov"),
        ("simulate walk.toml --samples 99999999999", 1, "past the limit"),
        ("plot walk.csv", 1, "not netCDF"),
    ],
)
def test_a_mistake_gets_one_line(line, status, message, run):
    assert message in run(line, status)


def test_an_interruption_is_quiet(run, monkeypatch, capsys):
    def interrupt(*arguments):
        raise KeyboardInterrupt

    monkeypatch.setattr("pcsim.cli.options.load_model", interrupt)
    assert main(["simulate", "nile"]) == 130
    assert "Traceback" not in capsys.readouterr().err
