"""The circuits that follow one mode: they leave a flat start, and warn when they are lost."""

import numpy as np
import pytest

import pcsim
from tests.circuits.test_continuous import rms, small
from tests.oracles.nonlinear import golden_case, swing

SEEKERS = {"continuous": {"scheme": "continuous"}, "local": {"scheme": "local"}, "spiking": {"solver": "spiking"}}
seekers = pytest.mark.parametrize("seeker", SEEKERS.values(), ids=SEEKERS)
GRID = np.linspace(-11, 11, 220_001)
FLAT = {
    "relu(v)": (lambda v: np.maximum(v, 0), 0.1, [2, 0.5]),
    "v^2": (np.square, 1, [100, 1.5]),
    "v^3": (lambda v: v**3, 0.05, [-8, 0.1]),
    "relu(-v - 3)": (lambda v: np.maximum(-v - 3, 0), 0.01, [0.05, 1]),
}
QUIET = {"noise": 0.01, "start": 0, "start_sd": 0.5}
WELLS = small("dx/dt = 4 * x - 4 * x^3\ny = x", 0.3, x={"noise": 0.3, "start": 1, "start_sd": 0.1}).updated({"dt": 0.5})


@seekers
@pytest.mark.parametrize(("output", "clock"), [*((output, False) for output in FLAT), ("v^2", True)])
def test_a_flat_output_is_left_for_the_deepest_mode(output, clock, seeker):
    function, noise, y = FLAT[output]
    result = pcsim.infer(small(f"v = 0\ny = {output}", noise, clock, v={"noise": 1}), {"y": y}, **seeker)
    modes = GRID[(GRID**2 + ((np.c_[y] - function(GRID)) / noise) ** 2).argmin(1)]
    found = result.mean["v"].values.ravel()
    np.testing.assert_allclose(
        found, abs(modes) if output == "v^2" else modes, atol=0.02 if "solver" in seeker else 1e-3
    )


@seekers
def test_flat_channels_and_products_are_left_together(seeker):
    variables = {"v": {"size": 5, "noise": 1}, "y": {"columns": range(4), "noise": 0.1}}
    model = pcsim.Model(equations="v = 0\ny = concat(relu(v[:3]), [v[3] * v[4]])", variables=variables)
    found = pcsim.infer(model, {"y": [[1.0, 0, 2, -2]]}, **seeker).mean["y"].values.ravel()
    np.testing.assert_allclose(found, [1 / 1.01, 0, 2 / 1.01, -1.99], atol=0.03)


@seekers
@pytest.mark.parametrize(
    "model",
    [
        small("dx/dt = -x / 5\ny = relu(x)", 0.05, x={"noise": 0.6, "start": 0, "start_sd": 1}),
        small("dx/dt = -x / 10\ny = x^2", 0.3, x={"noise": 1, "start": 0, "start_sd": 2}),
        small("dx/dt = relu(v) - x\nv = 0\ny = x", 0.05, x=QUIET, v={"noise": 1}),
        small("dx/dt = v[0] * v[1] - x\nv = 0\ny = x", 0.05, x=QUIET, v={"noise": 1, "size": 2}),
    ],
    ids=["rectified", "square", "flat flow", "product"],
)
def test_a_flat_start_does_not_keep_states_from_following_the_data(model, seeker):
    data, noise = (
        pcsim.simulate(model.updated({"x.start": 0.5, "x.start_sd": 1}), 16, seed=3),
        model.variables["y"].noise,
    )
    result = pcsim.infer(model, data, record=False, **seeker)
    assert rms(result.mean["y"].values - data["y"].values) < 1.5 * noise < rms(data["y"].values) / 4


@pytest.mark.parametrize("name", ["continuous", "spiking"])
def test_staying_in_the_wrong_well_is_warned_of(name):
    y = np.repeat([1.0, -1], [6, 16])
    with pytest.warns(RuntimeWarning, match=f"from time 3(.5)?, the {name} circuit.* Use the default circuit") as given:
        assert pcsim.infer(WELLS, {"y": y}, **SEEKERS[name]).mean["x"][-1] > 0
    assert [warning.filename for warning in given] == [__file__]


def test_a_stream_warns_once():
    stream = pcsim.Stream(WELLS, scheme="continuous")
    with pytest.warns(RuntimeWarning, match="from time 3.5,") as given:
        for y in np.repeat([1.0, -1], [6, 18]):
            stream.push([y])
    assert [warning.filename for warning in given] == [__file__]


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_an_outlier_or_a_linear_models_misfit_is_only_a_surprise():
    model, data = swing(0, 30)
    data["position"].values[10, 0] += 3
    assert pcsim.infer(model, data, scheme="continuous").surprised[10]
    still = small("dx/dt = -x\ny = x", x={"noise": 0.1})
    assert pcsim.infer(still, {"y": np.full(30, 5.0)}, scheme="continuous").surprised.all()


def test_a_curved_flow_is_not_taken_for_a_flat_one(shared):
    model, data, truth = golden_case("birdsong", shared / "golden")
    run = pcsim.infer(model, data, scheme="local", lookahead=2, record=False)
    assert rms((run.mean["control"].values - truth["control"])[31:]) < 12  # SPM's, by the same flow
