import math

import numpy as np
import pytest
from scipy.integrate import solve_ivp

import pcsim
from pcsim.data.trial import Trial
from pcsim.discretisation.latents import Clock, Latents
from pcsim.discretisation.world import World


def matern(*coefficients):
    def kernel(lag):
        scaled = math.sqrt(2 * len(coefficients) - 1) * abs(lag) / math.sqrt(2)
        return np.polyval(coefficients, scaled) * np.exp(-scaled)

    return kernel


KERNELS = {
    "gaussian": lambda lag: np.exp(-(lag**2) / 4),
    "matern12": matern(1),
    "matern32": matern(1, 1),
    "matern52": matern(1 / 3, 1, 1),
}


def one_state(flow, output="x", **state):
    variables = {"x": {"noise": 0, **state}, "y": {"columns": ["y"], "noise": 1}}
    return pcsim.Model(equations=f"dx/dt = {flow}\ny = {output}", dt=1, variables=variables)


@pytest.mark.parametrize("kernel", KERNELS)
def test_noise_has_its_stated_autocorrelation(kernel):
    variables = {"v": {"noise": 2, "smoothness": 1.5, "kernel": kernel}, "y": {"columns": ["y"], "noise": 1}}
    v = pcsim.simulate(pcsim.Model(equations="v = 0\ny = v", dt=1, variables=variables), 60_000)["v"].values[:, 0]
    for lag in (0, 1, 3):  # the standard error is about 0.01
        assert np.mean(v[lag:] * v[: len(v) - lag]) / 4 == pytest.approx(KERNELS[kernel](lag / 1.5), abs=0.04)


@pytest.mark.parametrize("output", ["x", "x * cos(0 * x + t)"], ids=["exact steps", "integrated"])
def test_white_state_noise_is_per_square_root_of_time(output):
    x = pcsim.simulate(one_state("0", output, noise=3, start_sd=0), np.arange(3000) / 4)["x"].values
    assert np.diff(x, axis=0).std() == pytest.approx(1.5, rel=0.05)


def test_smooth_state_noise_has_the_power_that_the_manual_states():
    x = pcsim.simulate(one_state("0", noise=1, smoothness=0.05), np.arange(5000) * 10.0)["x"].values
    assert np.diff(x, axis=0).var() == pytest.approx(10 * 2 * math.sqrt(math.pi) * 0.05, rel=0.07)


def test_a_noiseless_flow_follows_its_equation():
    time = np.array([0, 0.3, 2, 2.1, 7])
    x = pcsim.simulate(one_state("x - x^3 + sin(3 * t)", start=0.1, start_sd=0), time)["x"].values[:, 0]
    exact = solve_ivp(lambda t, x: x - x**3 + np.sin(3 * t), (0, 7), [0.1], t_eval=time, rtol=1e-11, atol=1e-12)
    assert x == pytest.approx(exact.y[0], abs=1e-5)


@pytest.mark.parametrize(("hold", "expected"), [(False, [0, 1, 4]), (True, [0, 0, 2])])
def test_inputs_are_interpolated_or_held(hold, expected):
    model = one_state("0").to_dict()
    model["variables"]["u"] = {"columns": ["u"], "hold": hold}
    model = pcsim.Model(**model | {"equations": "dx/dt = u\ny = x"})
    assert pcsim.simulate(model, 3, inputs={"u": [0, 2, 4]})["x"].values[:, 0] == pytest.approx(expected)


def test_a_seed_fixes_the_draw_and_the_global_random_state_is_untouched():
    model, before = pcsim.load_model("convolution"), np.random.get_state()[1].copy()
    first, again, other = (pcsim.simulate(model, 5, seed=seed) for seed in (1, 1, 2))
    assert first.equals(again) and not first.equals(other)
    assert (np.random.get_state()[1] == before).all()


@pytest.mark.parametrize(
    ("flow", "message"),
    [
        ("3 * x", r'at time 116, "x" diverged'),
        ("x^2", r'at time 1.*"x" diverged'),
        ("-2 * sqrt(x) - 1", r'at time 0\.\d+, the equation of "x" needs sqrt\(-'),
    ],
)
def test_failure_names_the_variable_and_time(flow, message):
    with pytest.raises(pcsim.NumericalError, match=message):
        pcsim.simulate(one_state(flow, start=1, start_sd=0), 300)


def world(flow, time, inputs, hold=False, **state):
    model = one_state("0", noise=0.5, start_sd=1, **state).to_dict()
    model["variables"] |= {"u": {"columns": ["u"], "hold": hold}, "v": {"noise": 0.3}}
    model = pcsim.Model(**model | {"equations": f"dx/dt = {flow}\nv = 0\ny = x + u"})
    trial = Trial(time, np.zeros((len(time), 1)), inputs, np.zeros(len(time)))
    return World(Latents(model, 1.0, None), trial, Clock(time), np.random.default_rng(1), np.random.default_rng(2))


@pytest.mark.parametrize("flow", ["u + v - x + t / 9", "u + v - x^3 + sin(t)"], ids=["exact steps", "integrated"])
@pytest.mark.parametrize(
    ("state", "time"),
    [({}, [0, 1, 2, 2.5, 3.5, 7, 8]), ({"smoothness": 1.0}, range(7)), ({"hold": True}, range(7))],
    ids=["uneven", "smooth", "held"],
)
def test_a_world_takes_the_same_path_by_steps_and_by_blocks(flow, state, time):
    time, inputs = np.array(time, float), np.random.default_rng(0).standard_normal((7, 1))
    whole, parted = world(flow, time, inputs, **state).run(), world(flow, time, inputs, **state)
    stepped = world(flow, time[:2], inputs[:2], **state)
    by_steps = [stepped.run(), *map(stepped.step, np.diff(time[1:]), inputs[2:])]
    for parts in (by_steps, [parted.run(3), parted.run(1), parted.run()]):
        for expected, found in zip(whole, zip(*parts)):
            assert np.vstack(found) == pytest.approx(expected, abs=1e-12)


def test_a_world_can_be_steered_by_its_own_samples():
    """Left alone, x would grow 10^8 times."""
    unstable = world("0.2 * x + u", np.zeros(1), np.zeros((1, 1)), hold=True)
    (hidden,), (sample,) = unstable.run()
    action = np.zeros(1)
    for _ in range(100):
        action = -0.4 * (sample - action)
        hidden, sample = unstable.step(1.0, action)
    assert abs(hidden[0]) < 10
