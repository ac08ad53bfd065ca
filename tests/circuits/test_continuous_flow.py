"""The `continuous` and `local` circuits are the flows that they claim to be, in both engines."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import pcsim
from pcsim.circuit.network import Port
from pcsim.data.trials import as_trials
from pcsim.engines import kernel
from pcsim.engines.native import NativeMachine
from pcsim.schemes.generalised.plan import continuous, local
from tests.oracles import flows
from tests.oracles.dense_posterior import random_model
from tests.oracles.linear import as_model

CONVOLUTION = pcsim.load_model("convolution")
MILD = CONVOLUTION.updated({"x.noise": np.exp(-2), "y.noise": np.exp(-2)})
PENDULUM = pcsim.load_model("pendulum")
PLANS = {"continuous": continuous, "local": local}


def planned(scheme, model, data, lookahead=3, **chosen):
    return PLANS[scheme](model, as_trials(model, data)[0], lookahead, **chosen)


class Bench:
    """A circuit stopped after some samples, whose units can be set and whose rates can be read."""

    def __init__(self, plan, samples=8):
        [rule] = plan.rules
        self.plan, wiring, inputs = plan, rule.wiring, rule.block.inputs
        self.machine = machine = NativeMachine(plan.circuit, list(plan.readout.probes.values()))
        machine.input_cells = machine.program.indices(inputs)
        self.rows, stops = np.hstack(list(inputs.values())), [*rule.steps, plan.circuit.steps]
        rule.begin(rule.block)
        self.out = np.empty((1, len(machine.program.taps.cells)))
        for sample in range(samples):
            for step, until in zip(stops, stops[1:]):
                machine.change(rule(sample, step, machine.read))
                machine.step(sample, self.rows[sample : sample + 1], self.out, step, until)
        self.errors = wiring.sensory + wiring.hidden
        self.free = machine.program.indices(wiring.own)[wiring.free]

    def view(self, ports, units):
        machine = self.machine
        machine.cells[self.free] = units
        kernel.execute(machine.program.code, 2, machine.cells, machine.weights)
        return machine.cells[machine.program.indices(ports)]

    def mismatch(self, units):
        return self.view([port._replace(variable="drive") for port in self.errors], units)

    def energy(self, units):
        return 0.5 * (self.mismatch(units) ** 2).sum()

    def rates(self, units, errors):
        """Of the free units, per sample."""
        machine, program = self.machine, self.machine.program
        machine.cells[self.free], machine.cells[program.indices(self.errors)] = units, errors
        kernel.execute(program.code, 0, machine.cells, machine.weights)
        return machine.cells[program.code.rates + self.free] * self.plan.circuit.seconds


def slopes(function, point, step=1e-6):
    return np.array([function(point + d) - function(point - d) for d in step * np.eye(len(point))]).T / (2 * step)


def bench(scheme, model, **chosen):
    time = np.arange(14) * (0.1 if model is PENDULUM else 1)
    return Bench(planned(scheme, model, pcsim.simulate(model, time), **chosen))


def test_the_local_flow_is_the_textbooks():
    rig = bench("local", MILD)
    shift, errors, sensed = flows.textbook(MILD, 6)
    units, senses = np.random.default_rng(0).normal(size=len(shift)), rig.machine.read(Port("y.sense"))
    gradient = slopes(lambda at: 0.5 * ((sensed @ senses - errors @ at) ** 2).sum(), units, 1e-3)
    np.testing.assert_allclose(rig.rates(units, rig.mismatch(units)), shift @ units - gradient, atol=1e-6)


def test_a_nonlinear_local_flow_descends_the_gradient_itself():
    rig = bench("local", PENDULUM)
    units = rig.machine.cells[rig.free] + 0.1
    descent = rig.rates(units, rig.mismatch(units)) - rig.rates(units, 0)
    np.testing.assert_allclose(descent, -slopes(rig.energy, units), rtol=1e-5)


def test_the_continuous_flow_descends_the_gradient_through_a_positive_definite_gain():
    rig = bench("continuous", MILD)
    units = np.random.default_rng(0).normal(size=len(rig.free))
    gain = slopes(lambda errors: rig.rates(units, errors), rig.mismatch(units), 1.0)
    metric = gain @ np.linalg.pinv(-slopes(rig.mismatch, units, 1.0).T)
    np.testing.assert_allclose(metric, metric.T, atol=1e-7 * np.abs(metric).max())
    assert np.linalg.eigvalsh(metric).min() > 0
    descent = rig.rates(units, rig.mismatch(units)) - rig.rates(units, 0)
    np.testing.assert_allclose(descent, -metric @ slopes(rig.energy, units, 1e-3), rtol=1e-5)


@pytest.mark.parametrize("scheme", PLANS)
@pytest.mark.parametrize("model", [MILD, PENDULUM], ids=["linear", "nonlinear"])
def test_without_errors_each_order_of_a_prediction_moves_at_the_next(scheme, model):
    rig = bench(scheme, model)
    units = rig.machine.cells[rig.free] + 0.1
    for name in model.dynamics.states:
        port, size = [Port(f"{name}.prediction")], model.variables[name].size
        rates = slopes(lambda at, port=port: rig.view(port, at), units) @ rig.rates(units, 0)
        orders = rig.view(port, units).reshape(size, -1)
        np.testing.assert_allclose(rates.reshape(size, -1)[:, :-1], orders[:, 1:], rtol=1e-6, atol=1e-8)


@pytest.mark.parametrize(("scheme", "model", "tau"), [("continuous", CONVOLUTION, 1e-3), ("local", MILD, 1e-4)])
def test_with_frozen_input_and_no_motion_free_energy_never_rises(scheme, model, tau):
    """At K = I the error units must be quicker than the highest curvature, or they ring."""
    rig = bench(scheme, model, tau=tau)
    machine, random = rig.machine, np.random.default_rng(1)
    machine.change({"pace": 0.0})
    for _ in range(5):
        machine.cells[rig.free] += random.normal(size=len(rig.free))
        machine.cells[machine.program.indices(rig.errors)] = 0
        energy = []
        for _ in range(200):
            energy.append(rig.energy(machine.cells[rig.free]))
            machine.step(0, rig.rows[:1], rig.out, 1, 2)
        assert np.diff(energy).max() <= 1e-12 * energy[0] and energy[-1] < energy[0] / 2


@pytest.mark.parametrize("scheme", PLANS)
def test_the_circuit_follows_the_matrix_exponential_of_its_flow(scheme):
    data = pcsim.simulate(CONVOLUTION, 120)
    found, y = pcsim.infer(CONVOLUTION, data, scheme=scheme, lookahead=3).estimates[0], data["y"].values
    if scheme == "local":
        exact = flows.textbook_estimates(CONVOLUTION, y)
    else:
        exact = flows.own_estimates(planned(scheme, CONVOLUTION, data), y)[:, :3]
    gap = ((found.mean[:, :3] - exact) / found.sd[:, :3])[40:-3]
    assert np.sqrt((gap**2).mean()) < 0.01


@settings(max_examples=10)
@given(st.integers(0, 10_000), st.sampled_from([0, 1, 3]))
def test_the_continuous_circuit_is_stable_on_random_models(seed, lookahead):
    model = as_model(**random_model(seed))
    data = {"y": np.zeros((5000, model.variables["y"].size))}
    assert flows.growth(planned("continuous", model, data, lookahead)) < 0


@pytest.mark.parametrize(
    ("scheme", "model", "tolerance"),
    [("continuous", CONVOLUTION, 1e-6), ("local", MILD, 1e-6), ("continuous", PENDULUM, 1e-4)],
    ids=["continuous", "local", "nonlinear"],
)
def test_brian2_agrees_with_the_native_engine(scheme, model, tolerance):
    data = pcsim.simulate(model, np.arange(3) * (0.1 if model is PENDULUM else 1))
    native, brian = (
        pcsim.infer(model, data, scheme=scheme, engine=engine, lookahead=1, tau=0.002).estimates[0]
        for engine in ("native", "brian2")
    )
    assert np.abs((brian.mean - native.mean) / native.sd).max() < tolerance
    np.testing.assert_allclose(brian.series["free_energy"], native.series["free_energy"], atol=1e-6)
