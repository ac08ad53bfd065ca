"""Imports run one way, heavy libraries stay where they are used, and the caller's state is left alone."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[1] / "pcsim"


def imports(folder):
    found = set()
    for path in folder.rglob("*.py") if folder.is_dir() else [folder]:
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.ImportFrom):
                found |= {f"{node.module}.{name.name}" for name in node.names}
            elif isinstance(node, ast.Import):
                found |= {name.name for name in node.names}
    return found


def ours(part):
    return {name.split(".")[1] for name in imports(PACKAGE / part) if name.startswith("pcsim.")} - {part}


@pytest.mark.parametrize(
    ("part", "never"),
    [
        ("model", {"gaussian", "reference", "circuit", "engines", "result", "plot"}),
        ("gaussian", {"reference", "circuit", "engines", "learning"}),
        ("reference", {"circuit", "engines", "learning", "spiking", "inference", "running"}),
        ("circuit", {"reference", "engines", "learning", "inference"}),
        ("engines", {"gaussian", "reference", "learning", "result", "inference", "data"}),
        ("spiking", {"reference"}),
    ],
)
def test_imports_run_one_way(part, never):
    assert ours(part) and not ours(part) & never


def test_model_reduction_stands_alone():
    assert ours("bmr") == {"support", "errors"}


@pytest.mark.parametrize(("library", "homes"), [("brian2", {"engines"}), ("matplotlib", {"plot", "report", "cli"})])
def test_heavy_libraries_stay_at_home(library, homes):
    parts = [path for path in PACKAGE.iterdir() if path.suffix == ".py" or path.is_dir()]
    assert {path.stem for path in parts if any(name.split(".")[0] == library for name in imports(path))} <= homes


def test_using_it_leaves_the_callers_state_alone(tmp_path):
    program = """
import random, signal, sys
import pcsim
assert not {"numpy", "numba", "brian2", "matplotlib"} & set(sys.modules)
import brian2, matplotlib.pyplot as plt, numpy as np
plt.figure()
def state():
    return (
        dict(plt.rcParams), repr(dict(brian2.prefs)), random.getstate(), np.random.get_state()[1].tolist(),
        np.random.get_state()[2], np.geterr(), sys.excepthook, signal.getsignal(signal.SIGINT),
    )
before = state()
model = pcsim.load_model("nile")
data = pcsim.simulate(model, 3)
pcsim.plot.estimates(pcsim.infer(model, data, engine="brian2"), "level", pcsim.infer(model, data, "reference"))
pcsim.infer(model, data, solver="spiking", neurons=100)
print([k for k, (a, b) in enumerate(zip(before, state())) if a != b])
"""
    done = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout.strip() == "[]", done.stderr
