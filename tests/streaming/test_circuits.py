"""Streams of every scheme, with interventions and in spikes, against `infer`."""

import numpy as np
import pytest

import pcsim
from pcsim import lab
from tests.streaming.test_streaming import DRIVEN, INPUTS, LINKS, assert_same, network, samples_of, streamed

LEAK = pcsim.Model(
    equations="dx/dt = -0.3 * x\ny = x",
    time="t",
    variables={"x": {"noise": 0.5, "start_sd": 1}, "y": {"columns": ["y"], "noise": 0.3}},
)


def shipped(name, interval, count):
    model = pcsim.load_model(name)
    return model, pcsim.simulate(model, interval * np.arange(count))


def both(model, data, interval=None, **settings):
    """Asking for `pending` on the way changes nothing."""
    stream, samples = pcsim.Stream(model, interval=interval, **settings), samples_of(model, data)
    readings = []
    for sample in samples[:5]:
        readings += filter(None, [stream.push(sample)])
        stream.pending()
    return readings + streamed(stream, samples[5:]), pcsim.infer(model, data, **settings)


@pytest.mark.parametrize("lookahead", [0, 2, 5])
@pytest.mark.parametrize("scheme", ["continuous", "local"])
def test_flows_of_a_linear_model_with_inputs_and_gaps(scheme, lookahead):
    data = pcsim.simulate(DRIVEN, 100 + 0.5 * np.r_[:30, 34:60], inputs=INPUTS)
    data["y"][12], data["y"][40:44, 0] = np.nan, np.nan
    readings, batch = both(DRIVEN, data, 0.5, scheme=scheme, lookahead=lookahead)
    assert_same(readings, batch, 1e-4)
    np.testing.assert_allclose([r.free_energy for r in readings], batch.free_energy, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("scheme", ["continuous", "local"])
@pytest.mark.parametrize(("name", "interval", "lookahead"), [("pendulum", 0.1, 1), ("nile", 1, 0), ("bogacz", 1, 0)])
def test_flows_of_shipped_models(name, interval, lookahead, scheme):
    model, data = shipped(name, interval, 12)
    assert_same(*both(model, data, interval if model.time else None, scheme=scheme, lookahead=lookahead), 1e-4)


def test_a_flow_learns_its_interval_from_the_second_sample():
    data = pcsim.simulate(LEAK, 0.25 * np.arange(12))
    assert_same(*both(LEAK, data, scheme="continuous", lookahead=1), 1e-8)
    readings, batch = both(LEAK, data, scheme="local")
    alone = pcsim.infer(LEAK, data.isel(time=[0]), scheme="local")
    np.testing.assert_allclose([r.mean["x"] for r in readings], [alone.mean["x"][0], *batch.mean["x"][1:]], atol=1e-6)


def test_the_local_circuit_takes_more_steps_for_closer_samples_and_part_of_linked_channels():
    model = network(y={"lateral": LINKS, "noise": 0.3})
    data = pcsim.simulate(model, np.cumsum([1.0] * 12 + [0.25, 0.25, 2.4] + [1] * 5))
    data["y"][8, 1] = np.nan
    assert_same(*both(model, data, 1, scheme="local", lookahead=1), 1e-3)


INTERVENTIONS = {
    "attention": lab.scale_precision("y", 9),
    "spells": [lab.scale_precision("y", 0.1, start=1.1, stop=2.2), lab.scale_precision("x", 4, start=1.7)],
    "silence": lab.silence("y.error", start=0.7, stop=1.5),
    "cut": lab.cut(source="y.error", start=1, stop=2),
    "delay": [
        lab.delay(source="y.sense", ms=4, start=0.5),
        lab.delay(source="x.prediction", target="x.prediction", ms=4),
    ],
}


@pytest.mark.parametrize("scheme", ["sampled", "continuous", "local"])
@pytest.mark.parametrize("name", INTERVENTIONS)
def test_interventions(name, scheme):
    data = pcsim.simulate(LEAK, np.arange(30, dtype=np.float32) / 10)
    settings = {"scheme": scheme, "lookahead": 1}
    readings, batch = both(LEAK, data, 0.1, interventions=INTERVENTIONS[name], **settings)
    assert_same(readings, batch, 1e-4)
    assert np.abs(batch.mean["x"] - pcsim.infer(LEAK, data, **settings).mean["x"]).max() > 1e-7


def test_a_delay_survives_a_finer_circuit():
    model = LEAK.updated({"equations": "dx/dt = -2 * x\ny = x"})
    data = pcsim.simulate(model, np.r_[:6, 7:12] / 2)
    assert_same(*both(model, data, 0.5, interventions=lab.delay("x.equation", ms=10)), 0.01)


def test_a_lesion_that_makes_the_circuit_unstable_is_an_error():
    model = LEAK.updated({"equations": "dx/dt = x\ny = x"})
    stream = pcsim.Stream(model, interventions=lab.silence("y.error", start=2))
    with pytest.raises(pcsim.NumericalError, match='lesioned circuit diverged: "x"'):
        for time in range(30):
            stream.push(1.0, time)


@pytest.mark.parametrize(
    "settings",
    [{}, {"lookahead": 2, "membrane_noise": 0.1, "delay": 0.001}, {"interventions": INTERVENTIONS["silence"]}],
    ids=["plain", "noisy", "lesioned"],
)
def test_spikes_calibrated_on_other_data_are_those_of_infer(settings):
    other, data = (pcsim.simulate(LEAK, np.arange(count) / 10, seed) for seed, count in ((1, 300), (2, 80)))
    readings, batch = both(LEAK, data, solver="spiking", neurons=200, calibrate=other, **settings)
    assert_same(readings, batch, 1e-6)
    spikes = np.concatenate([reading.spikes["time"] for reading in readings])
    np.testing.assert_allclose(spikes, batch.spikes["time"])


def test_spikes_calibrated_on_the_model_follow_the_exact_posterior():
    data = pcsim.simulate(LEAK, np.r_[:40, 42:80] / 2)
    readings = streamed(pcsim.Stream(LEAK, "spiking", interval=0.5, neurons=400), samples_of(LEAK, data))
    exact = pcsim.infer(LEAK, data, "reference")
    gaps = ([r.mean["x"] for r in readings] - exact.mean["x"].values) / exact.sd["x"].values
    assert 1e-4 < np.sqrt((gaps**2).mean()) < 0.1
    np.testing.assert_allclose([r.sd["x"] for r in readings], exact.sd["x"], rtol=0.05)


def test_neurons_that_cannot_follow_are_an_error():
    stream = pcsim.Stream(LEAK, "spiking", interval=1, neurons=100)
    with pytest.warns(RuntimeWarning, match="saturated"), pytest.raises(pcsim.NumericalError, match="ran away"):
        for time in range(60):
            stream.push(300.0 * (time > 20), time)


@pytest.mark.parametrize(
    ("model", "settings", "message"),
    [
        (LEAK, {"solver": "reference"}, "solver"),
        (LEAK, {"scheme": "lokal"}, "local"),
        (LEAK, {"solver": "spiking"}, "usual interval"),
        (LEAK, {"solver": "spiking", "calibrate": "recording"}, "no recording"),
        (DRIVEN, {"solver": "spiking", "interval": 1}, "known inputs"),
        (LEAK, {"interventions": "silence"}, "pcsim.lab"),
    ],
)
def test_what_cannot_stream_is_refused_at_once(model, settings, message):
    with pytest.raises(pcsim.InputError, match=message):
        pcsim.Stream(model, **settings)
