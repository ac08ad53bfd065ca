"""Pulses, fast waves, stiff flows and long gaps, against SciPy's integrator and closed forms."""

import math
from itertools import pairwise

import numpy as np
import pytest
from scipy.integrate import quad, solve_ivp
from scipy.stats import norm

import pcsim
from pcsim.data.trials import as_trials
from pcsim.reference.laplace import laplace_posterior
from pcsim.support import limits

TIME = np.arange(9.0)


def model_of(equations, x, y=0.05, others=None, **parameters):
    variables = {"x": {"noise": 0, "start": 0, "start_sd": 0} | x, "y": {"columns": ["y"], "noise": y}}
    return pcsim.Model(equations=equations, time="t", variables=variables | (others or {}), parameters=parameters)


def laplace(model, time, y):
    mean, sd, _ = laplace_posterior(model, as_trials(model, {"time": time, "y": y})[0], 0, {})
    span = model.dynamics.reported["x"]
    return mean[:, span], sd[:, span]


def solved(rate, start, time, breaks=(), **options):
    """Each stretch between two `breaks` is solved on its own, from just inside."""
    knots, values = np.union1d(time, [b for b in breaks if time[0] < b < time[-1]]), [np.array(start, float)]
    for a, b in pairwise(knots):
        inner = lambda t, x, a=a, b=b: rate(min(max(t, a + 1e-12), b - 1e-12), x)  # noqa: E731
        values.append(solve_ivp(inner, (a, b), values[-1], rtol=1e-9, atol=1e-12, **options).y[:, -1])
    return np.array(values)[np.isin(knots, time)]


AROUND = 5.37 + 1e-3 * np.array([-40, -4, 0, 4, 40])
FORCES = {
    "30*step(t - 5)*step(5.1 - t)": (lambda t: 30 * (5 < t < 5.1), [5.1]),
    "1e4*(sign(t - 5.3) - sign(t - 5.3001))": (lambda t: 2e4 * (5.3 < t < 5.3001), [5.3, 5.3001]),
    "20*step(0.01 - t % 0.37)": (
        lambda t: 20 * (t % 0.37 < 0.01),
        np.add.outer(0.37 * np.arange(22), [0, 0.01]).ravel(),
    ),
    "50*(floor(t + 0.62) - floor(t + 0.6))": (lambda t: 50 * (0.38 < t % 1 < 0.4), [*(TIME + 0.38), *(TIME + 0.4)]),
    "1e5*max(0, 0.004 - abs(t - 5.37))": (lambda t: 1e5 * max(0, 0.004 - abs(t - 5.37)), AROUND),
    "1e3*exp(-((t - 5.37)/0.001)^2)": (lambda t: 1e3 * math.exp(-(((t - 5.37) / 1e-3) ** 2)), AROUND),
    "200*(tanh(2e3*(t - 5.366)) - tanh(2e3*(t - 5.374)))": (
        lambda t: 200 * (math.tanh(2e3 * (t - 5.366)) - math.tanh(2e3 * (t - 5.374))),
        AROUND,
    ),
    "1 - cos(16*pi*t)": (lambda t: 1 - math.cos(16 * math.pi * t), TIME + 0.03),
}


def forced(force):
    push, breaks = FORCES[force]
    return solved(lambda t, x: -0.1 * x - 0.01 * x**2 + push(t), [0], TIME, breaks, method="DOP853")[:, 0]


@pytest.mark.parametrize("force", FORCES)
def test_simulation_and_the_reference_feel_a_force_between_samples(force):
    model, exact = model_of(f"dx/dt = -0.1*x - 0.01*x^2 + {force}\ny = x", {}), forced(force)
    assert pcsim.simulate(model, TIME)["x"].values[:, 0] == pytest.approx(exact, abs=1e-5)
    mean, _ = laplace(model.updated({"x.noise": 0.01, "x.start_sd": 0.01}), TIME, np.append(0, TIME[1:] * np.nan))
    assert mean[:, 0] == pytest.approx(exact, abs=1e-4)


@pytest.mark.parametrize("force", FORCES)
def test_fit_learns_the_size_of_a_force_between_samples(force):
    state, size = {"noise": 1e-4, "start_sd": 1e-4}, {"mean": 0.5, "sd": 5}
    model = model_of(f"dx/dt = -0.1*x - 0.01*x^2 + size*({force})\ny = x", state, 1e-3, size=size)
    data = {"time": TIME + 0.0, "y": forced(force)}
    learnt = pcsim.fit(model, data)
    assert abs(learnt.mean["size"] - 1) < learnt.sd["size"] < 1


def test_a_pulse_is_found_in_an_interpolated_input():
    model = model_of("dx/dt = 100*step(u - 0.6)*step(0.62 - u) + 0*sin(x)\ny = x", {}, others={"u": {"columns": ["u"]}})
    x = pcsim.simulate(model, TIME[:4], inputs={"u": [0, 1, 1, -1]})["x"].values[:, 0]
    assert x == pytest.approx([0, 2, 2, 3])


def test_fit_learns_an_onset_between_samples():
    def path(onset):
        rate = lambda t, x: -0.5 * x - 0.01 * x**2 + 30 * (onset < t < onset + 0.1)  # noqa: E731
        return solved(rate, [0], TIME, [onset, onset + 0.1])[:, 0]

    equations = "dx/dt = -0.5*x - 0.01*x^2 + 30*step(t - onset)*step(onset + 0.1 - t)\ny = x"
    model = model_of(equations, {"start_sd": 1e-6}, 0.01, onset={"mean": 4.5, "sd": 1})
    learnt = pcsim.fit(model, {"time": TIME, "y": path(4.37)})
    slope = (path(4.371) - path(4.369)) / 0.002
    assert learnt.mean["onset"] == pytest.approx(4.37, abs=1e-3)
    assert learnt.sd["onset"] == pytest.approx(0.01 / np.linalg.norm(slope), rel=0.05)


def test_sleep_learns_an_onset_as_fit_does():
    state, onset = {"noise": 0.02, "start_sd": 0.02}, {"mean": 10, "sd": 3}
    model = model_of("dx/dt = -0.5*x + 2*step(t - onset)\ny = x", state, 0.02, onset=onset)
    data = pcsim.simulate(model, 40, seed=2, parameters={"onset": 12.4})
    fitted, slept = pcsim.fit(model, data), pcsim.sleep(pcsim.wake(model, data))
    assert slept.mean["onset"] == pytest.approx(fitted.mean["onset"], abs=0.2 * fitted.sd["onset"])
    assert slept.sd["onset"] == pytest.approx(fitted.sd["onset"], rel=0.2)


@pytest.mark.parametrize(
    ("leak", "rate", "breaks"),
    [
        ("300*step(t - 1.9)*step(1.91 - t)", lambda t: 300 * (1.9 < t < 1.91), [1.9, 1.91]),
        ("2 + 2*cos(16*pi*t)", lambda t: 2 + 2 * math.cos(16 * math.pi * t), [0.03, 1.03]),
        ("3000*(2 + sin(t))", lambda t: 3000 * (2 + math.sin(t)), []),
    ],
)
def test_a_linear_model_with_a_changing_leak_has_the_right_spread(leak, rate, breaks):
    model = model_of(f"dx/dt = -({leak})*x + 1\ny = x", {"noise": 0.5, "start": 1, "start_sd": 0.3})
    moments = lambda t, m: [1 - rate(t) * m[0], 0.25 - 2 * rate(t) * m[1]]  # noqa: E731
    exact = solved(moments, [1, 0.09], TIME[:3], breaks, method="LSODA")
    mean, sd = laplace(model.updated({"y.noise": 1e6}), TIME[:3], np.zeros(3))
    assert mean[:, 0] == pytest.approx(exact[:, 0], rel=1e-6)
    assert sd[:, 0] == pytest.approx(exact[:, 1] ** 0.5, rel=1e-3)


SPECTRA = {  # of unit variance and smoothness 0.5, over all angular frequencies
    "white": lambda w: 1 / (2 * math.pi),
    "matern12": lambda w: 2**0.5 / (math.pi * (2 + w**2)),
    "matern32": lambda w: 2 * 6**1.5 / (math.pi * (6 + w**2) ** 2),
    "gaussian": lambda w: 0.5 / math.sqrt(math.pi) * math.exp(-0.25 * w**2),
}


def pendulum(kernel, spring="sin(x[0])", **parameters):
    noise = {} if kernel == "white" else {"smoothness": 0.5, "kernel": kernel}
    state = {"size": 2, "noise": [0, 0.03], "start": [0.1, 0], "start_sd": 0.05, **noise}
    return model_of(f"dx/dt = [x[1], -{spring} - 0.1*x[1]]\ny = x[0]", state, 0.1, **parameters)


def stationary_sd(kernel):
    power = lambda w: SPECTRA[kernel](w) / ((1 - w**2) ** 2 + 0.01 * w**2)  # noqa: E731
    return 0.03 * math.sqrt(2 * quad(power, 0, 100, points=[1], limit=200)[0])


@pytest.mark.parametrize("spring", ["sin(x[0])", "x[0]*(1 + exp(-t))"], ids=["nonlinear", "changing"])
@pytest.mark.parametrize("kernel", SPECTRA)
def test_after_a_long_gap_the_spread_is_the_stationary_one(kernel, spring):
    mean, sd = laplace(pendulum(kernel, spring), [0, 1, 2, 2002.3], [0.1, 0.05, -0.04, np.nan])
    assert abs(mean[-1]).max() < 1e-9 and sd[-1, 0] == pytest.approx(stationary_sd(kernel), rel=2e-3)


@pytest.mark.parametrize("kernel", SPECTRA)
def test_draws_after_long_gaps_have_the_stationary_spread(kernel):
    x = pcsim.simulate(pendulum(kernel), 150.0 * np.arange(201))["x"].values[1:, 0]
    assert x.std() == pytest.approx(stationary_sd(kernel), rel=0.15)  # three standard errors


@pytest.mark.parametrize("kernel", ["white", "matern32"])
def test_fit_crosses_long_gaps(kernel):
    time, y = np.array([0, 1, 2, 3, 1003, 3003.5]), np.array([np.nan] * 4 + [0.2, -0.1])
    evidence = pcsim.fit(pendulum(kernel, "x[0]*(1 + exp(-t))"), {"time": time, "y": y}).log_evidence
    assert evidence == pytest.approx(norm.logpdf(y[4:], 0, math.hypot(stationary_sd(kernel), 0.1)).sum(), abs=0.02)


def test_a_white_cause_is_held_through_a_long_gap():
    equations = "v = 0\ndx/dt = [x[1], v - x[0]*(1 + exp(-t)) - x[1]]\ny = x[0]"
    model, time = model_of(equations, {"size": 2}, others={"v": {"noise": 0.3}}), np.array([0, 1, 2, 1002.0])
    data, y = pcsim.simulate(model, time), np.array([np.nan] * 3 + [0.4])
    assert data["x"].values[-1, 0] == pytest.approx(data["v"].values[-2, 0]) != data["v"].values[-1, 0]
    assert laplace(model, time, y)[1][-1, 0] == pytest.approx((0.3**-2 + 0.05**-2) ** -0.5)
    evidence = pcsim.fit(model, {"time": time, "y": y}).log_evidence
    assert evidence == pytest.approx(norm.logpdf(0.4, 0, math.hypot(0.3, 0.05)), abs=1e-3)


def test_noise_that_leads_to_a_faster_flow_is_followed():
    x = pcsim.simulate(model_of("dx/dt = -x^3\ny = x", {"noise": 1}), 40.0 * np.arange(800))["x"].values
    assert (x**2).mean() == pytest.approx(2**0.5 * math.gamma(0.75) / math.gamma(0.25), rel=0.12)  # 3 standard errors


def test_the_reference_follows_noise_to_a_faster_flow():
    """Against a pull of x³, the cheapest way to x costs x⁴ / 2σ²."""
    mean, _ = laplace(model_of("dx/dt = -x^3\ny = x", {"noise": 1, "start_sd": 0.01}, 0.5), [0, 40], [0, 3])
    assert mean[-1, 0] == pytest.approx(np.roots([2, 0, 4, -12]).real.max(), abs=0.01)


def test_a_long_swing_keeps_its_energy():
    model = model_of("dx/dt = [x[1], -sin(x[0])]\ny = x[0]", {"size": 2, "start": [2, 0]})
    angle, speed = pcsim.simulate(model, [0, 1, 2, 3000])["x"].values[-1]
    assert speed**2 / 2 - math.cos(angle) == pytest.approx(-math.cos(2), abs=1e-4)


@pytest.mark.parametrize("rest", [0, 2 * math.pi])
def test_a_state_that_settles_to_rounding_error_does_not_stall_the_steps(rest):
    model = model_of("dx/dt = [x[1], -sin(x[0]) - 0.5*x[1]]\ny = x[0]", {"size": 2, "start": [rest - 0.3, 0]})
    assert pcsim.simulate(model, [0, 1, 2, 5000])["x"].values[-1] == pytest.approx([rest, 0], abs=1e-9)


def test_chaos_is_simulated_across_a_long_gap_but_not_linearised():
    equations = "dx/dt = [10*(x[1] - x[0]), x[0]*(28 - x[2]) - x[1], x[0]*x[1] - 8/3*x[2]]\ny = x[0]"
    model, time = model_of(equations, {"size": 3, "start": [1, 1, 20], "start_sd": 0.1}), [0, 0.1, 0.2, 500]
    assert 3 < pcsim.simulate(model, time)["x"].values[-1, 2] < 48
    with pytest.raises(pcsim.NumericalError, match=r'at time 500, the spread of "x.*diverged'):
        laplace(model, time, [1, np.nan, np.nan, np.nan])


def test_a_stiff_flow_is_simulated_and_fitted():
    exact = solved(lambda t, x: [-0.5 * x[0] * x[1], 1e4 * (x[0] - x[1])], [1, 0], TIME[:4], method="Radau")
    equations = "dx/dt = [-k*x[0]*x[1], 1e4*(x[0] - x[1])]\ny = x[1]"
    model = model_of(equations, {"size": 2, "start": [1, 0], "start_sd": 1e-6}, 0.01, k={"mean": 0.4, "sd": 1})
    assert pcsim.simulate(model, TIME[:4], parameters={"k": 0.5})["x"].values == pytest.approx(exact, abs=1e-5)
    assert pcsim.fit(model, {"time": TIME[:4], "y": exact[:, 1]}, starts=1).mean["k"] == pytest.approx(0.5, abs=2e-3)


def test_a_tank_runs_dry_and_a_jump_is_crossed_in_a_long_gap():
    tank = model_of("dx/dt = -sqrt(max(x, 0))\ny = x", {"start": 1.1})
    assert pcsim.simulate(tank, [0, 1, 2, 3, 500])["x"].values[3:] == pytest.approx(0, abs=1e-6)
    bouncing = model_of("dx/dt = [x[1], -sign(x[0])]\ny = x[0]", {"size": 2, "start": [0.5, 0]})
    height, speed = pcsim.simulate(bouncing, [0, 0.1, 0.2, 200])["x"].values[-1]
    assert abs(height) + speed**2 / 2 == pytest.approx(0.5, abs=0.01)


def test_fit_refines_its_steps_at_a_jump_that_precise_data_show():
    time = TIME[:6]
    model = model_of("dx/dt = k + 2*step(x - 1)\ny = x", {"start_sd": 1e-6}, 0.002, k={"mean": 0.7, "sd": 0.3})
    learnt = pcsim.fit(model, {"time": time, "y": 0.73 * time + 2 * np.maximum(time - 1 / 0.73, 0)})
    assert learnt.mean["k"] == pytest.approx(0.73, abs=1e-3)


def test_too_many_steps_are_refused(monkeypatch):
    monkeypatch.setattr(limits, "INTEGRATION_STEPS", 100_000)
    data = {"time": [0, 1, 2, 1e7], "y": np.zeros(4)}
    for run in (lambda m: pcsim.simulate(m, data["time"]), lambda m: laplace(m, **data), lambda m: pcsim.fit(m, data)):
        with pytest.raises(pcsim.NumericalError, match=r"between times 2 and 1e\+07.*limit of 100,000"):
            run(pendulum("white"))


@pytest.mark.parametrize("force", ["30*step(t - 5)*step(5.1 - t)", "1e3*exp(-((t - 5.37)/0.001)^2)"])
def test_the_sampled_circuit_feels_a_pulse(force):
    model = model_of(f"dx/dt = -0.1*x - 0.01*x^2 + {force}\ny = x", {"noise": 0.01, "start_sd": 0.01})
    result = pcsim.infer(model, {"time": TIME, "y": forced(force)})
    assert (abs(result.mean["x"].values[:, 0] - forced(force)) < 0.1 * result.sd["x"].values[:, 0]).all()


@pytest.mark.parametrize("scheme", ["continuous", "local"])
def test_the_other_circuits_refuse_a_brief_pulse_but_take_a_step(scheme):
    def run(force):
        model = model_of(f"dx/dt = -x + sin(t) + {force}\ny = x", {"noise": 0.1, "start_sd": 0.1})
        return pcsim.infer(model, pcsim.simulate(model, TIME), scheme=scheme)

    for pulse in ("30*step(t - 5)*step(5.1 - t)", "1e3*exp(-((t - 5.37)/0.001)^2)"):
        with pytest.raises(pcsim.InputError, match=r'between times 5 and 6, the equation of "x" has a pulse.*sampled'):
            run(pulse)
    assert run("3*step(t - 5.3) + step(t - 1)*step(2 - t)").mean["x"].values[-1] == pytest.approx(3.4, abs=0.5)


@pytest.mark.parametrize("gap", [10, 100])
def test_a_gap_in_which_the_well_is_forgotten_is_fitted_much_as_two_trials(gap):
    variables = {"x": {"noise": 0.5, "start": 0, "start_sd": 1}, "y": {"columns": ["y"], "noise": 0.2}}
    model = pcsim.Model(
        equations="dx/dt = a * (x - x^3)\ny = x",
        time="t",
        parameters={"a": {"mean": 1, "sd": 0.5}},
        variables=variables,
    )
    time = 0.2 * np.arange(150)
    parts = [pcsim.simulate(model, time, seed=seed)["y"].values for seed in (10, 11)]
    joined = pcsim.fit(model, {"time": np.append(time, 30 + gap + time), "y": np.vstack(parts)})
    apart = pcsim.fit(model, [{"time": time, "y": y} for y in parts])
    assert abs(joined.mean["a"] - apart.mean["a"]) < apart.sd["a"] < 2 * joined.sd["a"]
