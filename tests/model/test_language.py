import math
import pickle

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import pcsim
from pcsim.support import limits

A = np.array([[1.0, 2.0], [3.0, 5.0]])


def model_with(right="x", size=2, **changes):
    keys = {
        "equations": f"dx/dt = 0\ny = {right}",
        "dt": 1,
        "variables": {
            "x": {"size": 2, "noise": 0, "start": [0.5, 2.0], "start_sd": 0},
            "y": {"columns": [f"y{k}" for k in range(size)], "noise": 1},
        },
        "parameters": {"A": A, "b": [[1], [2]], "e": 3, "N": 4, "gamma": 0.5, "sum": 7},
    }
    return pcsim.Model(**keys).updated(changes)


def value_of(model):
    point = np.zeros(len(model.dynamics.arguments))
    point[:2], point[-1] = [0.5, 2.0], 10.0
    return model.dynamics.observe(point)


@pytest.mark.parametrize(
    ("right", "expected"),
    [
        ("-x[1]^2", [-4]),
        ("2^3^2 + 2*x[1]**-1", [513]),
        ("A @ x", [4.5, 11.5]),
        ("A.T @ x", [6.5, 11]),
        ("x @ A @ x", [25.25]),
        ("A[1] * x + A[:, 0]", [2.5, 13]),
        ("b @ x[0] + b @ x[1:]", [2.5, 5]),
        ("[x[1], -sin(x[0])]", [2, -math.sin(0.5)]),
        ("[[0, x[0]], [1, 0]] @ x", [1, 0.5]),
        ("concat(x[::-1], t, 1)", [2, 0.5, 10, 1]),
        ("sum(x) * sum + e * N * gamma", [23.5]),
        ("max(x, 1) + min(x)", [1.5, 2.5]),
        ("softplus(x[0]) + log10(100) + t % 3", [math.log1p(math.exp(0.5)) + 3]),
        ("pi", [math.pi, math.pi]),
        ("[x[0],  # a comment\n x[-1]]", [0.5, 2]),
        ("+".join(["x[1]"] * 900), [1800]),
    ],
    ids=lambda value: str(value)[:30],
)
def test_expressions_have_their_usual_values(right, expected):
    assert value_of(model_with(right, len(expected))) == pytest.approx(expected)


def test_abbreviations_add_no_noise_and_may_come_in_any_order():
    model = model_with(equations="y = twice + 1\ntwice = 2 * x\ndx/dt = 0")
    assert value_of(model) == pytest.approx([2, 5])
    assert list(model.dynamics.noises) == ["x", "y"]
    assert model.dynamics.parents["y"] == {"x"}


@pytest.mark.parametrize(
    ("right", "linear", "invariant"),
    [("A @ x + t", True, True), ("x * sin(t)", True, False), ("sign(x)", False, False), ("x * x", False, False)],
)
def test_linearity_is_recognised(right, linear, invariant):
    dynamics = model_with(right).dynamics
    assert (dynamics.linear, dynamics.invariant) == (linear, invariant)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"right": "a @ x"}, r'equation "y = a @ x": "a" is not defined. Did you mean "A"'),
        ({"right": "x + A"}, r"shapes \(2,\) and \(2, 2\) do not match"),
        ({"right": "b @ x"}, r"@ cannot join shapes \(2, 1\) and \(2,\)"),
        ({"right": "x", "size": 3}, r'shape \(2,\), but "y" has size 3'),
        ({"right": "x[2]"}, "picks nothing from shape"),
        ({"right": "sinn(x)"}, 'no function "sinn". Did you mean "sin'),
        ({"right": "sin(x, x)"}, "sin has 2 arguments"),
        ({"right": "2 x"}, "cannot be read"),
        ({"right": "(x"}, "never closed"),
        ({"right": "x / 0"}, "infinite or undefined"),
        ({"right": "x > 0"}, "a comparison"),
        ({"right": "y"}, "depends on itself"),
        ({"right": "__import__('os').getcwd()"}, "language lacks"),
        ({"right": "x.__class__"}, "language lacks"),
        ({"right": "(" * 200 + "x" + ")" * 200}, "nested past the limit"),
        ({"right": "-" * 500 + "x"}, "nested past the limit"),
        ({"right": "x" + " " * limits.EQUATION_CHARACTERS}, "past the limit"),
        ({"right": "x\ndz/dt = 0"}, r'state "z" is not in \[variables\]'),
        ({"right": "x\nt = 1"}, '"t" cannot be a name'),
        ({"right": "x\nA = 1"}, '"A" is already in parameters'),
        ({"right": "x\ny = x"}, "already has an equation"),
        ({"x.nosie": 1}, 'variables.x: unknown key "nosie". Did you mean "noise"'),
        ({"x.noise": None}, "variables.x: it has an equation but no noise"),
        ({"x.noise": -1}, "variables.x.noise: it is negative"),
        ({"x.noise": [1, 2, 3]}, r"variables.x.noise: it has shape \(3,\)"),
        ({"y.noise": 0}, "observed variable's noise cannot be 0"),
        ({"y.start": 1}, "is an output, which has no start"),
        ({"y.kernel": "cubic"}, "variables.y.kernel: .*matern32"),
        ({"y.lateral": [[0, 2], [2, 0]]}, "not positive definite"),
        ({"y.columns": None, "y.size": 2}, "nothing is observed"),
        ({"x.size": 10**9}, "variables.x.size"),
        ({"right": "x^3", "x.start_sd": None}, "nonlinear model has no default start"),
        ({"dt": None}, "need a clock"),
        ({"time": "t"}, "both time and dt"),
        ({"A": [[1, 2], [3]]}, "parameters.A: its rows differ in length"),
        ({"A": [[1, math.nan], [3, 4]]}, "parameters.A: it holds NaN"),
        ({"A": {"sd": 1, "shape": [10**5, 10**5]}}, "parameters.A: it is past the limit"),
        ({"A": {"file": "absent.npy"}}, "cannot read"),
        ({"format": 2}, "Upgrade pcsim"),
        ({"Z": 1}, "no such key"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_a_mistake_is_named(changes, message):
    with pytest.raises(pcsim.ModelError, match=message) as caught:
        model_with(**changes)
    assert isinstance(caught.value, ValueError)


def test_equations_that_double_at_each_line_are_refused():
    lines = "".join(f"\na{k + 1} = concat(a{k}, a{k})" for k in range(60))
    with pytest.raises(pcsim.ModelError, match="past the limit"):
        model_with("sum(a60)\na0 = x" + lines)


PIECES = [*"xAbt01+-*/^@%()[],:.=\n#'\0é", "2.5", "1e999", ".T", "sin", "max", "concat", "sum", "log", "if"]


@settings(max_examples=400)
@given(st.lists(st.sampled_from(PIECES), max_size=12).map("".join) | st.text(max_size=20))
@example("x[::0]")
@example("x[10**30]")
@example("x[" + "9" * 30 + "]")
@example("9" * 400)
@example("9" * 5000)
@example("[[[x[0]]]]")
@example("A[0, 0, 0]")
def test_any_text_is_a_model_or_a_model_error(right):
    try:
        outputs = len(value_of(model_with(right)))
    except pcsim.ModelError as error:
        assert "equation" in str(error)
    else:
        assert outputs == 2


def test_a_learnt_parameter_has_its_prior():
    prior = {"mean": 0, "sd": [[1, 0], [2, 3]], "diagonal": -0.5, "prune": True}
    weights = model_with("A @ x", A=prior).parameters["A"]
    assert weights.mean.tolist() == [[-0.5, 0], [0, -0.5]]
    assert weights.learnt.tolist() == [[True, False], [True, True]]


def test_a_saved_model_is_the_same_and_needs_no_other_file(tmp_path):
    np.save(tmp_path / "A.npy", A)
    text = model_with("A @ x", A=0, equations="dx/dt = 0\ny = A * x").to_toml()
    (tmp_path / "first.toml").write_text(text.replace("A = 0.0", 'A = { file = "A.npy" }').replace("A * x", "A @ x"))
    pcsim.load_model(tmp_path / "first.toml").save(tmp_path / "elsewhere" / "second.toml")
    again = pcsim.load_model(tmp_path / "elsewhere" / "second.toml")
    assert value_of(again) == pytest.approx([4.5, 11.5])
    assert pickle.loads(pickle.dumps(again)).to_dict() == again.to_dict()


def test_a_model_file_of_format_1_opens():
    model = pcsim.Model.from_toml(
        """
        format = 1
        equations = "dx/dt = A @ x + u\\ny = x"
        time = "t"
        memory = 50
        smoothness = { about = 0.5, factor = inf }
        [variables]
        x = { size = 2, noise = { about = 0.1, shared = true }, lateral = { sd = 0.25, prune = true } }
        u = { columns = ["event"], levels = [1, 2] }
        y = { columns = ["a", "b"], noise = [1, 2], kernel = "matern32", floor = 0.1, transform = "log" }
        [parameters]
        A = { mean = 0, sd = 0.5, shape = [2, 2], diagonal = -1, init = -1, prune = true }
        """
    )
    x, u, y = model.variables.values()
    assert (x.smoothness, x.lateral.sd[0, 1], u.hold, u.size, y.floor) == (0.5, 0.25, True, 2, 0.1)
    assert pcsim.Model.from_toml(model.to_toml()).to_dict() == model.to_dict()
