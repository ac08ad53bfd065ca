"""Imports run one way, heavy libraries stay where they are used, and the caller's state is left alone."""

import ast
import subprocess
import sys
from collections import Counter
from functools import cache
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[1] / "pcsim"


# Each layer may import only from those above it in this list.
LAYERS = [
    {"errors"},
    {"__init__", "support"},
    {"_kernels", "bmr"},
    {"model"},
    {"data"},
    {"circuit", "discretisation"},
    {"engines", "gaussian", "policy", "result", "simulation"},
    {"discrete", "estimation", "reference", "run"},
    {"fitting", "interventions", "plot", "schemes"},
    {"lab", "learning"},
    {"report", "sleeping", "spiking"},
    {"inference", "streaming", "waking"},
    {"prediction", "sweeps"},
    {"cli"},
    {"__main__"},
]
NEURAL = {"circuit", "engines", "run", "schemes", "interventions", "learning", "spiking", "streaming"}
GUARDED = "pcsim.engines.brian"  # calls a function at once, to import Brian2 without its side effects
TREES = {
    ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts): ast.parse(path.read_text(encoding="utf-8"))
    for path in PACKAGE.rglob("*.py")
}


def imported(nodes):
    found = set()
    for node in nodes:
        if isinstance(node, ast.ImportFrom):
            found |= {f"{node.module}.{name.name}" for name in node.names}
        elif isinstance(node, ast.Import):
            found |= {name.name for name in node.names}
    return found


def imports(part):
    return imported(node for name, tree in TREES.items() if name.split(".")[1] == part for node in ast.walk(tree))


def module_of(name):
    """The module of ours that an imported name is, or is in."""
    places = (name, f"{name}.__init__", (home := name.rpartition(".")[0]), f"{home}.__init__")
    return next((place for place in places if place in TREES), None)


def ours(part):
    return {module.split(".")[1] for name in imports(part) if (module := module_of(name))} - {part, "__init__"}


def reached(start, onward):
    found, waiting = set(), {start}
    while waiting:
        found |= waiting
        waiting = {each for name in waiting for each in onward(name)} - found
    return found


def test_imports_follow_the_layers():
    depth = {part: k for k, layer in enumerate(LAYERS) for part in layer}
    assert depth.keys() == {name.split(".")[1] for name in TREES}
    assert [(part, other) for part in depth for other in ours(part) if depth[other] >= depth[part]] == []


def test_circuits_and_the_reference_never_meet():
    assert not reached("reference", ours) & NEURAL
    assert [part for part in NEURAL if "reference" in reached(part, ours)] == []


def test_no_modules_import_each_other():
    graph = {name: set(map(module_of, imported(ast.walk(tree)))) - {None, name} for name, tree in TREES.items()}
    assert len(list(TopologicalSorter(graph).static_order())) == len(TREES)


def test_no_two_classes_share_a_name():
    names = Counter(node.name for tree in TREES.values() for node in ast.walk(tree) if isinstance(node, ast.ClassDef))
    assert [name for name, count in names.items() if count > 1] == []


def test_an_import_inside_a_function_defers_a_heavy_library():
    def unit(name):  # each of SciPy's packages loads by itself
        return module_of(name) or ".".join(name.split(".")[: 1 + name.startswith("scipy.")])

    @cache
    def at_top(module):
        nodes = ast.walk(TREES[module]) if module == GUARDED else TREES[module].body
        return set(map(unit, imported(nodes)))

    def libraries(module):
        every = reached(module, lambda name: at_top(name) if name in TREES else ())
        return every - TREES.keys() - sys.stdlib_module_names

    needless = []
    for module in TREES.keys() - {GUARDED}:
        for function in (node for node in ast.walk(TREES[module]) if isinstance(node, ast.FunctionDef)):
            names = imported(ast.walk(function))
            deferred = set().union(*(libraries(unit(name)) for name in names))
            if names and not deferred - libraries(module) and not any(name.startswith("scipy") for name in names):
                needless.append((module, function.name))
    assert not needless, str(needless)


def test_the_vector_kernels_have_one_door():
    outside = {name for part in set().union(*LAYERS) - {"_kernels"} for name in imports(part)}
    assert {module_of(name) for name in outside if name.startswith(("pcsim._kernels", "llvmlite"))} == {
        "pcsim._kernels.__init__"
    }


def test_model_reduction_stands_alone():
    assert ours("bmr") == {"support", "errors"}


@pytest.mark.parametrize(("library", "homes"), [("brian2", {"engines"}), ("matplotlib", {"plot", "report", "cli"})])
def test_heavy_libraries_stay_at_home(library, homes):
    parts = set().union(*LAYERS)
    assert {part for part in parts if any(name.split(".")[0] == library for name in imports(part))} <= homes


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
