"""Generated gradients and curvatures, against finite differences of the values alone."""

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import pcsim
from pcsim.model.expansion import FUNCTIONS
from pcsim.reference.curvature import Curvature

# Each use keeps its arguments inside the function's domain.
POSITIVE, SMALL = "(1.5 + sin({0}))", "0.8 * sin({0})"
ARGUMENTS = {
    **dict.fromkeys(["log", "ln", "log10", "sqrt"], POSITIVE),
    **dict.fromkeys(["asin", "acos", "arcsin", "arccos", "tan", "exp", "sinh", "cosh"], SMALL),
    **dict.fromkeys(["atan2", "arctan2", "min", "max"], "{0}, {1}"),
    **dict.fromkeys(["sum", "mean"], "[{0}, {1}]^2"),
}
USES = [f"{name}({ARGUMENTS.get(name, '{0}')})" for name in FUNCTIONS if name != "concat"] + [
    "(concat({0}, [{1}, 1]) @ x)", "({0} + {1})", "({0} - 2 * {1})", "({0} * {1})", "(-{0})", "({0}^2)",
    "({1} / " + POSITIVE + ")", "({1} % " + POSITIVE + ")", "(" + POSITIVE + "^{1})", "(2^sin({0}))",
    "(" + POSITIVE + "^0.3)", "(" + POSITIVE + "^-1.5)", "({0}^3)",
]  # fmt: skip
LEAVES = st.sampled_from(["x[0]", "x[1]", "x[2]", "(x[0] - 0.7 * x[2])", "0.37"])
EXPRESSIONS = st.recursive(
    LEAVES, lambda inner: st.builds(str.format, st.sampled_from(USES), inner, inner), max_leaves=8
)


def differences(value, point, step):
    """The gradient and the Hessian, by central differences."""
    axes = step * np.eye(3)
    gradient = (value(point + axes) - value(point - axes)) / (2 * step)
    corners = [a * b * value(point + a * axes[:, None] + b * axes) for a in (1, -1) for b in (1, -1)]
    return np.vstack([gradient, sum(corners) / (4 * step**2)])


def compare(expression, point):
    """The generated derivatives, the differences, and whether halving the step changed those."""
    variables = {"x": {"size": 3, "noise": 1}, "y": {"columns": ["y"], "noise": 1}}
    model = pcsim.Model(equations=f"x = 0\ny = {expression}", variables=variables)
    observe = model.dynamics.observe

    def padded(points):
        return np.concatenate([points, np.zeros((*points.shape[:-1], 2))], axis=-1)

    curvature, generated = Curvature(observe, 3), np.zeros((4, 3))
    generated[0] = observe.linearise(padded(point))[1][0, :3]
    generated[np.ix_(1 + curvature.curved, curvature.curved)] = curvature(padded(point)[None], np.ones((1, 1)))[0]
    coarse, fine = (differences(lambda p: observe(padded(p))[..., 0], point, step) for step in (1e-3, 5e-4))
    return generated, (4 * fine - coarse) / 3, not np.allclose(coarse, fine, rtol=1e-3, atol=1e-4)


def assert_close(generated, expected):
    # Extrapolated differences are good to about 1e-8 of the largest derivative.
    np.testing.assert_allclose(generated, expected, atol=1e-6 * (1 + np.abs(expected).max()), rtol=0)


@pytest.mark.parametrize("use", USES)
def test_every_function_and_operator(use):
    for point in np.array([[0.43, -0.81, 1.27], [-1.13, 0.59, 0.71]]):
        generated, expected, kinked = compare(f"x[2] * {use.format('(x[0] * x[2])', '(x[1] + x[0]^2)')}", point)
        assert not kinked
        assert_close(generated, expected)


@settings(max_examples=150)
@given(EXPRESSIONS, st.integers(0, 1000))
def test_random_expressions(expression, seed):
    generated, expected, kinked = compare(expression, np.random.default_rng(seed).uniform(-1.5, 1.5, 3))
    assume(not kinked)
    assert_close(generated, expected)
