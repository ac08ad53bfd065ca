import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import pcsim
from pcsim import lab
from pcsim.circuit.builder import Builder
from pcsim.circuit.network import Phase, Population, Port, Probe
from pcsim.circuit.rules import Block
from pcsim.data.trials import as_trials
from pcsim.interventions.lesions import lesioned
from pcsim.run.plan import Plan, Ports, Readout
from pcsim.run.simulator import Simulator

DECAY = pcsim.Model(
    equations="dx/dt = -x / 4\ny = x",
    dt=1,
    variables={"x": {"noise": 1, "start": 0, "start_sd": 2}, "y": {"columns": ["y"], "noise": 0.7}},
)
DATA = pcsim.simulate(DECAY, 12, seed=3)
SPELL = {"start": 4, "stop": 8}
IN_SPELL = (np.arange(12) >= 4) & (np.arange(12) < 8)


def kalman(state_factor=1.0, output_factor=1.0):
    """DECAY's means, s.d.s and log evidence, with a factor on each precision at each sample."""
    keep, mean, variance, evidence, rows = np.exp(-1 / 4), 0.0, 4.0, 0.0, []
    for k, (y, on_state, on_output) in enumerate(np.broadcast(DATA["y"][:, 0], state_factor, output_factor)):
        if k:
            mean, variance = keep * mean, keep**2 * variance + 2 * (1 - keep**2) / on_state
        spread = variance + 0.49 / on_output
        evidence -= 0.5 * ((y - mean) ** 2 / spread + np.log(2 * np.pi * spread))
        mean, variance = mean + variance / spread * (y - mean), variance - variance**2 / spread
        rows.append((mean, np.sqrt(variance)))
    return *np.transpose(rows), evidence


def means(*interventions, **solver):
    return pcsim.infer(DECAY, DATA, interventions=interventions, **solver).mean["x"].values[:, 0]


@given(st.floats(-6, 6), st.floats(-6, 6), st.integers(0, 11), st.integers(1, 12))
def test_scaled_precisions_give_the_kalman_filter_with_those_noises(on_state, on_output, start, length):
    scalings = [
        lab.scale_precision("x", np.exp(on_state), start=start, stop=start + length),
        lab.scale_precision("y", np.exp(on_output), **SPELL),
        lab.scale_precision("y", 2),
    ]
    inside = (np.arange(12) >= start) & (np.arange(12) < start + length)
    mean, sd, evidence = kalman(np.exp(on_state * inside), 2 * np.exp(on_output * IN_SPELL))
    exact, circuit = (pcsim.infer(DECAY, DATA, s, interventions=scalings) for s in ("reference", "rate"))
    for result in (exact, circuit):
        np.testing.assert_allclose(result.mean["x"][:, 0], mean, atol=1e-6)
        np.testing.assert_allclose(result.sd["x"][:, 0], sd, rtol=1e-6)
    assert exact.log_evidence == pytest.approx(evidence)
    assert -circuit.free_energy.sum() == pytest.approx(evidence, rel=1e-6)


@pytest.mark.parametrize("variable", ["x", "v", "y"])
@pytest.mark.parametrize("lookahead", [2, 30])
def test_with_smooth_noise_and_look_ahead_the_circuit_still_equals_the_reference(variable, lookahead):
    model = pcsim.load_model("convolution").updated({"kernel": "matern32", "x.noise": 0.1})
    data, scaling = pcsim.simulate(model, np.arange(12)), lab.scale_precision(variable, 30, **SPELL)
    circuit, exact = (
        pcsim.infer(model, data, solver, lookahead=lookahead, interventions=scaling) for solver in ("rate", "reference")
    )
    assert pcsim.compare(circuit, exact)["largest_gap"].max() < 1e-4
    np.testing.assert_allclose(circuit.sd["v"], exact.sd["v"], rtol=1e-6)


@pytest.mark.parametrize("nudge", ["1e-12 * x^3", "1e-12 * t * x"])
@pytest.mark.parametrize("solver", ["reference", "rate"])
def test_models_that_are_barely_nonlinear_or_varying_give_the_same_answer(nudge, solver):
    model = DECAY.updated({"equations": f"dx/dt = -x / 4 + {nudge}\ny = x"})
    data = DATA.assign(y=DATA["y"] / 10)  # errors so small that a nonlinear circuit soon forgets nothing
    scalings = [lab.scale_precision("x", 9, start=6, stop=10), lab.scale_precision("y", 0.1, **SPELL)]
    method = {"method": "laplace"} if solver == "reference" else {}
    result = pcsim.infer(model, data, solver, lookahead=1, interventions=scalings, **method)
    exact = pcsim.infer(DECAY, data, "reference", lookahead=1, interventions=scalings)
    assert pcsim.compare(result, exact).loc["x", "largest_gap"] < 0.02
    np.testing.assert_allclose(result.sd["x"][5:], exact.sd["x"][5:], rtol=0.01)
    if solver == "reference":
        assert result.log_evidence == pytest.approx(exact.log_evidence, abs=1e-3)


@pytest.mark.parametrize("clock", [{}, {"dt": 1}])
def test_each_independent_row_has_the_laplace_posterior_of_its_own_precision(clock):
    model = pcsim.Model(
        equations="v = 3\nu = v^2", variables={"v": {"noise": 1}, "u": {"columns": ["u"], "noise": 1}}, **clock
    )
    scaling = lab.scale_precision("u", 4, start=1, stop=2)
    exact = pcsim.infer(model, {"u": [2.0] * 3}, "reference", method="laplace", interventions=scaling)
    circuit = pcsim.infer(model, {"u": [2.0] * 3}, interventions=scaling, belief="point")
    mixture, v = pcsim.infer(model, {"u": [2.0] * 3}, interventions=scaling), np.linspace(-4, 8, 2001)
    for row, precision in enumerate([1, 4, 1]):
        mode = np.roots([2 * precision, 0, 1 - 4 * precision, -3]).real.max()
        assert exact.mean["v"][row].item() == pytest.approx(mode, abs=0.003)
        assert circuit.mean["v"][row].item() == pytest.approx(mode, abs=0.003)
        density = np.exp(-((v - 3) ** 2 + precision * (2 - v**2) ** 2) / 2)
        assert mixture.mean["v"][row].item() == pytest.approx(v @ density / density.sum(), abs=0.03)
        curvature = 1 + precision * (6 * mode**2 - 4)
        assert exact.sd["v"][row].item() == pytest.approx(curvature**-0.5, rel=0.003)


@pytest.mark.parametrize("scheme", ["continuous", "local"])
def test_a_flow_settles_where_it_would_with_that_precision_throughout_and_then_returns(scheme):
    def settled(model, *interventions):
        return pcsim.infer(model, {"y": np.ones(60)}, scheme=scheme, interventions=interventions).mean["x"]

    spell = settled(DECAY, lab.scale_precision("y", 0.25, start=10, stop=35))
    assert spell[34].item() == pytest.approx(settled(DECAY.updated({"y.noise": 1.4}))[-1].item(), rel=1e-3)
    assert spell[-1].item() == pytest.approx(settled(DECAY)[-1].item(), rel=1e-3)
    assert spell[34] < 0.95 * spell[-1]


@pytest.mark.parametrize("scheme", ["sampled", "continuous"])
def test_a_nonlinear_circuit_is_intact_until_a_lesion_and_is_not_corrected_for_it(scheme):
    model = DECAY.updated({"equations": "dx/dt = -x^3 / 4\ny = x"})
    lesion = lab.silence("x.prediction", **SPELL)
    intact, lesioned = (pcsim.infer(model, DATA, scheme=scheme, interventions=i).mean["x"] for i in ((), lesion))
    np.testing.assert_allclose(lesioned[:4], intact[:4], atol=1e-12)
    assert not lesioned[4:8].any()


def test_a_factor_of_nearly_one_leaves_the_free_action_alone():
    scaled = pcsim.infer(DECAY, DATA, interventions=lab.scale_precision("y", 1 + 1e-9, **SPELL))
    assert scaled.free_action == pytest.approx(pcsim.infer(DECAY, DATA).free_action)


@pytest.mark.parametrize(
    "lesion",
    [
        lab.silence("y.error", **SPELL),
        lab.silence("y.sense", **SPELL),
        lab.cut("precision", **SPELL),
        lab.cut(source="y.error", target="x.prediction", **SPELL),
    ],
)
def test_without_errors_the_estimate_runs_free_and_afterwards_uses_the_intact_gain(lesion):
    intact, sd, _ = kalman()
    expected = intact.copy()
    for k in range(4, 12):
        prior = np.exp(-1 / 4) * expected[k - 1]
        expected[k] = prior + (k >= 8) * sd[k] ** 2 / 0.49 * (DATA["y"][k].item() - prior)
    np.testing.assert_allclose(means(lesion), expected, atol=1e-6)


def test_a_silenced_population_is_0_and_then_recovers():
    result = pcsim.infer(DECAY, DATA, interventions=lab.silence("x.prediction", **SPELL))
    trace = result.predictions["x"]
    assert not trace.where((trace["time"] >= 4) & (trace["time"] < 8), 0).any()
    assert result.mean["x"][-1].item() == pytest.approx(kalman()[0][-1], abs=0.01)


def sine():
    """A plan with no rule: one unit follows sin(20 t), and another adds up three times that."""
    builder, readout = Builder(), Readout()
    builder.add(Population("source", 1, "sense", "dclock/dt = 1\nvalue = sin(20 * clock)", held=("idle",)))
    builder.add(Population("sum", 1, "readout", "dvalue/dt = drive"))
    builder.connect("axon", [Port("source")], [Port("sum", "drive")], np.array([[3.0]]))
    circuit = builder.circuit([Phase("fine", 0.04, 40), Phase("coarse", 0.06, 30)])
    readout.probes, readout.phases = {step: [Probe(Port("sum"), (step,))] for step in (40, 70)}, circuit.phases
    return Plan(
        circuit, [], readout, Ports({}, {}), lambda trial, *_: Block(trial, {Port("source", "idle"): trial.observed})
    )


@given(st.floats(1, 350), st.integers(0, 4))
def test_a_delay_delivers_what_was_sent_that_long_before(ms, start):
    plan, [trial] = (
        lesioned(sine(), [lab.delay("axon", ms=ms, start=start)], np.arange(6.0)),
        as_trials(DECAY, {"y": np.zeros(6)}),
    )
    recorded = np.stack(list(Simulator(plan).step(trial, np.ones(6)).series.values()), axis=1)
    time = 0.1 * np.arange(6)[:, None] + [0.04, 0.1]

    def sent_by(time):
        return 3 * (1 - np.cos(20 * np.maximum(time, 0))) / 20

    onset = np.minimum(time, 0.1 * start)
    expected = sent_by(onset) + sent_by(time - ms / 1000) - sent_by(onset - ms / 1000)
    # Interpolating twice between steps of 2 ms errs by at most 2 × 60 × 0.002² / 8.
    np.testing.assert_allclose(recorded[..., 0], expected, atol=6e-5)


def test_both_engines_agree_under_every_intervention_at_once():
    interventions = [
        lab.scale_precision("y", 9, start=1, stop=3),
        lab.delay("x.equation", ms=20),
        lab.cut("gain", start=2, stop=3),
        lab.silence("x.prediction", start=3, stop=4),
    ]
    ours, brian = (
        pcsim.infer(DECAY, DATA.isel(time=slice(5)), engine=engine, interventions=interventions, tau=0.008)
        for engine in ("native", "brian2")
    )
    np.testing.assert_allclose(brian.mean["x"], ours.mean["x"], atol=1e-9)
    np.testing.assert_allclose(brian.errors["y"], ours.errors["y"], atol=1e-9)


def test_a_saved_result_holds_what_is_needed_to_repeat_it(tmp_path):
    interventions = [lab.delay("x.equation", ms=np.float32(30), stop=np.int64(6)), lab.scale_precision("y", 4)]
    pcsim.infer(DECAY, DATA, interventions=interventions).save(tmp_path / "lesion.nc")
    saved = pcsim.load_result(tmp_path / "lesion.nc")
    np.testing.assert_array_equal(pcsim.infer(saved.model, DATA, **saved.settings).mean["x"], saved.mean["x"])
    assert "delay" in str(pcsim.build_circuit(DECAY, DATA, interventions=interventions))


def test_a_lesion_that_makes_a_loop_unstable_is_an_error():
    with pytest.raises(pcsim.NumericalError, match=r'at time \d+, the lesioned circuit diverged: "x"'):
        pcsim.infer(DECAY, pcsim.simulate(DECAY, 60), interventions=lab.delay("precision", ms=40))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: means(lab.silence("y.errors")), 'Did you mean "y.error".*x.prediction'),
        (lambda: means(lab.cut("gian")), 'Did you mean "gain".*x.equation'),
        (lambda: means(lab.cut(source="y.sense", target="x.prediction")), '"precision" from y.sense to y.error'),
        (lambda: means(lab.scale_precision("z", 2), solver="reference"), "Use one of: x, y"),
        (lambda: means(lab.silence("y.error"), solver="reference"), "no units or synapses"),
        (lambda: means(lab.cut("gain", start=50)), "from 0 to 11"),
        (lambda: means(lab.delay("gain", ms=9), lab.delay(source="y.error", ms=9)), "two delays"),
        (lambda: means("y.error"), "pcsim.lab"),
        (lambda: means({"kind": "cut", "from": "y.error"}), "from"),
        (lambda: lab.cut(), "names nothing"),
        (lambda: lab.silence(["a", "b"]), "one name"),
        (lambda: lab.scale_precision("y", 0), "factor"),
        (lambda: lab.delay("gain", ms=-1), "ms"),
        (lambda: lab.cut("gain", start=3, stop=3), "not after the start"),
    ],
)
def test_bad_interventions_are_refused(call, message):
    with pytest.raises(pcsim.InputError, match=message):
        call()


def test_silenced_neurons_fire_no_spikes_and_epochs_count_those_that_are_fired():
    lesions = [lab.silence("y.error", **SPELL), lab.scale_precision("x", 4, start=9), lab.delay("gain", ms=2)]
    result = pcsim.infer(DECAY, DATA, "spiking", neurons=200, interventions=lesions)
    assert pcsim.compare(result, result.rate).loc["x", "gap"] < 0.3
    period = 1000 * result.facts["sample_seconds"]
    rates = lab.epochs(result, "y.error", [2], (-3 * period, 11 * period), signal="spikes", bin_ms=period)[0]
    assert np.isnan(rates[[0, -1]]).all()
    assert not rates[5:9].any() and rates[1:5].all() and rates[9:13].all()
    spikes, neurons = ((result.spikes["population"] == "y.error").sum(), 2 * sum(result.facts["pools"]["y.error"]))
    assert rates.sum() * neurons * period / 1000 == pytest.approx(spikes)


def test_waking_learns_at_the_scaled_precision_and_learns_nothing_from_silenced_errors():
    model = pcsim.Model(
        equations="y = w", dt=1, variables={"y": {"columns": ["y"], "noise": 2}}, parameters={"w": {"sd": 1}}
    )

    def learnt(intervention):
        awake = pcsim.wake(model, {"y": np.ones(12)}, interventions=intervention)
        assert awake.settings["interventions"] == [intervention]
        return awake

    assert learnt(lab.scale_precision("y", 4)).mean["w"] == pytest.approx(12 / 13, abs=1e-3)
    assert learnt(lab.silence("y.error")).mean["w"] == pytest.approx(0, abs=0.02)
    with pytest.raises(pcsim.InputError, match="no start or stop"):
        learnt(lab.scale_precision("y", 4, start=3))
