"""Among weights that predict alike, the prior chooses."""

from dataclasses import replace

import numpy as np
import pytest

import pcsim
from pcsim.estimation.mirrors import likeliest_image
from pcsim.model.unknowns import Unknowns

STATE, CAUSE = {"x": {"noise": 1, "start": 0, "start_sd": 1}}, {"v": {"noise": 1}}


def model_of(equations, hidden, noise=0.3, dt=0.1, **means):
    priors = {name: {"mean": mean, "sd": 2} for name, mean in means.items()}
    variables = hidden | {"y": {"columns": ["y"], "noise": noise}}
    return pcsim.Model(equations=equations, dt=dt, variables=variables, parameters=priors)


@pytest.mark.parametrize(
    ("equations", "hidden", "means", "found", "image"),
    [
        ("y = a * b * t", {}, [1, 2], [-1, -3], [1, 3]),
        ("y = a * b * t", {}, [1, 1], [-1, 1], None),
        ("y = a^3 * t + abs(b)", {}, [1, 1], [-1, -1], [-1, 1]),
        ("v = 0\ny = tanh(a * v + b)", CAUSE, [1, 1], [-1, -1], [1, -1]),
        ("v = 1\ny = tanh(a * v + b)", CAUSE, [1, 1], [-1, -1], None),
        ("dx/dt = a * sin(t) - x^3\ny = b * x", STATE, [1, 1], [-1, -2], [1, 2]),
        ("dx/dt = a * sin(t) - exp(x)\ny = b * x", STATE, [1, 1], [-1, -2], None),
        ("dx/dt = a * sin(t) - x\ny = b * x", {"x": STATE["x"] | {"start": 5}}, [1, 1], [-1, -2], None),
        ("y = a * sin(t + b)", {}, [2, 0], [-2, 3], [2, 3 - np.pi]),
        ("y = a + cos(t - 2 * b)", {}, [2, 0], [2, 7], [2, 7 - 2 * np.pi]),
        ("y = a * exp(-b * t) + c * exp(-d * t)", {}, [1, 1, 1, 4], [2, 5, 3, 1], [3, 1, 2, 5]),
        ("y = a * exp(-b * t) - c * exp(-d * t^2)", {}, [1, 1, 1, 4], [2, 5, 3, 1], None),
        ("dx/dt = -a * x\ndz/dt = -b * z\ny = x + z", STATE | {"z": STATE["x"]}, [1, 4], [5, 1], [1, 5]),
    ],
)
def test_images_are_read_from_the_equations(equations, hidden, means, found, image):
    unknowns = Unknowns(model_of(equations, hidden, **dict(zip("abcd", means))))
    best = likeliest_image(unknowns, np.array(found, float), np.ones(len(found), bool))
    assert best is None if image is None else best == pytest.approx(image)


@pytest.mark.parametrize("init", [None, {"w": -3}])
def test_a_frequency_takes_the_sign_that_its_prior_favours(init):
    states = {"x": {"size": 2, "noise": 0, "start": 0, "start_sd": 5}}
    model = model_of("dx/dt = [x[1], -w^2 * x[0]]\ny = x[0]", states, w=2)
    y = np.cos(0.3 * np.arange(200)) + 0.3 * np.random.default_rng(0).standard_normal(200)
    assert pcsim.fit(model, {"y": y}, init=init).mean["w"] == pytest.approx(3, abs=0.02)


def test_sleep_leaves_the_image_that_waking_ended_in():
    model = model_of("dx/dt = -x\ny = w * x", STATE, dt=0.5, w=2)
    data = pcsim.simulate(model, 100)
    awake = replace(pcsim.wake(model, data), vector=np.array([-2.0]))
    assert pcsim.sleep(awake).mean["w"] == pytest.approx(pcsim.fit(model, data).mean["w"], abs=0.02)
