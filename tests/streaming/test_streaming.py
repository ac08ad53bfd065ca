import copy
import gc
import sys
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import pcsim
from pcsim.engines.native import NativeMachine

DRIVEN = pcsim.Model(
    equations="dx/dt = [x[1] + v, u + 0.01 * t - x[0] - x[1] + step]\nv = 0\ny = x + 1",
    time="t",
    variables={
        "u": {"columns": ["u"]},
        "x": {"size": 2, "noise": 0.5, "start_sd": 1},
        "v": {"noise": 0.3},
        "y": {"columns": ["left", "right"], "noise": 0.2},
        "step": {"columns": ["step"], "hold": True},
    },
)
INPUTS = {"u": np.sin, "step": lambda time: np.floor(time / 5) % 2}


def samples_of(model, data):
    names = [name for name, variable in model.variables.items() if variable.columns]
    arrays = {name: np.asarray(data[name]) for name in ["time", *names]}
    return [dict(zip(arrays, values)) for values in zip(*arrays.values())]


def streamed(stream, samples):
    return [reading for reading in map(stream.push, samples) if reading is not None] + stream.pending()


def assert_same(readings, result, tolerance):
    """Means and s.d.s agree to `tolerance` of the s.d."""
    np.testing.assert_allclose([reading.time for reading in readings], result.mean["time"], rtol=1e-14)
    for name in result.mean:
        sd = result.sd[name].values
        np.testing.assert_allclose([r.sd[name] for r in readings], sd, rtol=tolerance, atol=1e-12)
        gaps = np.abs([r.mean[name] for r in readings] - result.mean[name].values)
        assert (gaps <= tolerance * sd + 1e-11).all(), np.max(gaps / sd)


@pytest.mark.parametrize("lookahead", [0, 3])
def test_a_stream_is_the_batch_run_through_settled_spells_and_gaps(lookahead):
    data = pcsim.simulate(DRIVEN, 100 + 0.7 * np.arange(500), inputs=INPUTS)
    data["y"][[100, 200]], data["y"][300:400, 0], data["step"][[150, 350]] = np.nan, np.nan, np.nan
    readings = streamed(pcsim.Stream(DRIVEN, lookahead=lookahead), samples_of(DRIVEN, data))
    batch = pcsim.infer(DRIVEN, data, lookahead=lookahead)
    assert_same(readings, batch, 1e-9)
    assert_same(readings, pcsim.infer(DRIVEN, data, solver="reference", lookahead=lookahead), 1e-5)
    np.testing.assert_allclose([r.free_energy for r in readings], batch.free_energy, atol=1e-8)
    for name, trace in batch.errors.groupby("time").last().items():
        np.testing.assert_allclose([r.errors[name] for r in readings], trace, atol=1e-8)


LINKS = np.array([[0, 0.4, 0], [0.4, 0, -0.3], [0, -0.3, 0]])


def network(unit=1.0, x=(), y=()):
    """Three states in that `unit`, seen through three channels."""
    random = np.random.default_rng(0)
    variables = {
        "x": {"size": 3, "noise": unit} | dict(x),
        "y": {"columns": list("abc"), "noise": [0.3, 0.01, 1]} | dict(y),
    }
    parameters = {"A": 0.3 * random.normal(size=(3, 3)) - np.eye(3), "C": random.normal(size=(3, 3)) / unit}
    return pcsim.Model(equations="dx/dt = A @ x\ny = C @ x + 2", time="t", variables=variables, parameters=parameters)


LOSSY = {
    "white": network(),
    "huge units": network(1e9),
    "tiny units": network(1e-9),
    "smooth": network(x={"smoothness": 0.5}, y={"smoothness": 0.3, "kernel": "matern12"}),
    "linked white": network(x={"lateral": LINKS}, y={"lateral": LINKS}),
    "linked smooth": network(x={"lateral": LINKS, "smoothness": 0.5, "kernel": "matern32"}),
    "diffuse": network().updated({"equations": "dx/dt = 0 * A @ x\ny = C @ x"}),
}


@pytest.mark.parametrize("lookahead", [0, 2])
@pytest.mark.parametrize("name", LOSSY)
def test_lost_samples_and_channels_need_no_stepping_and_equal_it(name, lookahead, monkeypatch):
    model, random, stepped = LOSSY[name], np.random.default_rng(0), []
    data = pcsim.simulate(model.updated({"x.start_sd": 0}), np.arange(150.0))
    data["y"].values[random.random((150, 3)) < 0.2] = data["y"].values[random.random(150) < 0.1] = np.nan
    data["y"].values[:20, 1] = np.nan  # a diffuse direction outlasts the composing
    batch, samples = pcsim.infer(model, data, lookahead=lookahead), samples_of(model, data)
    stream = pcsim.Stream(model, lookahead=lookahead)
    readings = [reading for reading in map(stream.push, samples[:100]) if reading]
    stream.pending()
    monkeypatch.setattr(NativeMachine, "step", lambda *given: stepped.append(given))
    readings += streamed(stream, samples[100:])
    assert not stepped
    assert_same(readings, batch, 1e-9)
    np.testing.assert_allclose([r.free_energy for r in readings], batch.free_energy, atol=1e-8)
    for variable, trace in batch.errors.groupby("time").last().items():
        np.testing.assert_allclose([r.errors[variable] for r in readings], trace, atol=1e-8)


@pytest.mark.parametrize("composing", [True, False])
def test_samples_that_never_come_and_a_change_of_pace(composing, monkeypatch):
    if not composing:
        monkeypatch.setattr("pcsim.streaming.stream.worth_measuring", lambda *_: False)
    gaps = np.r_[0, np.ones(60), np.random.default_rng(0).choice([1, 1, 1, 1, 2, 5], 80), np.full(60, 0.7)]
    data = pcsim.simulate(DRIVEN, gaps.cumsum(), inputs=INPUTS)
    data["y"][[50, 90], 0] = np.nan
    readings = streamed(pcsim.Stream(DRIVEN, lookahead=1), samples_of(DRIVEN, data))
    assert_same(readings, pcsim.infer(DRIVEN, data, solver="reference", lookahead=1), 1e-5)


def test_a_few_longer_intervals_do_not_displace_the_usual_one(monkeypatch):
    stream, time = pcsim.Stream(network()), np.tile([1] * 20 + [2, 2, 2], 4).cumsum()
    for now in time[:46]:
        stream.push([1, 2, 3], now)
    monkeypatch.setattr(NativeMachine, "composed", lambda _: pytest.fail("it composed again"))
    assert [stream.push([1, 2, 3], now).time for now in time[46:]] == time[46:].tolist()


def test_a_copy_goes_its_own_way():
    stream = pcsim.Stream(network())
    for time in range(30):
        stream.push([1, 2, 3], time)
    twin = copy.deepcopy(stream)
    theirs = [twin.push([0, np.nan, 5], time).mean["x"] for time in (30, 31, 34)]
    np.testing.assert_allclose([stream.push([0, np.nan, 5], time).mean["x"] for time in (30, 31, 34)], theirs)


@settings(max_examples=10)
@given(
    gaps=st.lists(st.sampled_from([1e-6, 0.3, 0.31, 1.0, 7.0]), max_size=12),
    lookahead=st.integers(0, 4),
    seed=st.integers(0, 99),
)
def test_irregular_times_give_the_exact_posterior(gaps, lookahead, seed):
    data = pcsim.simulate(DRIVEN, np.cumsum([0.0, *gaps]), seed, INPUTS)
    data["y"] = data["y"].where(np.random.default_rng(seed).random(data["y"].shape) < 0.7)
    readings = streamed(pcsim.Stream(DRIVEN, lookahead=lookahead), samples_of(DRIVEN, data))
    assert_same(readings, pcsim.infer(DRIVEN, data, solver="reference", lookahead=lookahead), 1e-5)


@pytest.mark.parametrize(
    ("name", "interval", "count"),
    [("convolution", 1, 120), ("nile", 1, 90), ("pendulum", 0.05, 30), ("lorenz", 0.02, 30), ("bogacz", 1, 4)],
)
def test_shipped_models_stream(name, interval, count):
    model = pcsim.load_model(name)
    inputs = {known.name: 0.0 for known in model.having("input")}
    data = pcsim.simulate(model, (model.dt or interval) * np.arange(count), inputs=inputs)
    data[model.having("output")[0].name][[0, 2]] = np.nan
    readings = streamed(pcsim.Stream(model, lookahead=1), samples_of(model, data))
    assert_same(readings, pcsim.infer(model, data, lookahead=1), 1e-6)


def test_a_circuit_that_proves_too_coarse_is_refined_on_the_way():
    model = pcsim.Model(
        equations="dx/dt = -(1 + 300 * u) * sin(x) + 1\ny = x",
        dt=1,
        variables={
            "x": {"noise": 1, "start": 0, "start_sd": 1},
            "y": {"columns": ["y"], "noise": 0.1},
            "u": {"columns": ["u"], "hold": True},
        },
    )
    data = {"y": np.full(5, 0.1), "u": np.array([0, 0, 1.0, 1, 0])}
    assert_same(streamed(pcsim.Stream(model), zip(*data.values())), pcsim.infer(model, data), 1e-4)


def test_logarithms_and_event_codes_in_every_form_of_sample():
    model = pcsim.Model(
        equations="dx/dt = -x + tone[0] - tone[1]\ny = x",
        dt=0.1,
        variables={
            "x": {"noise": 1},
            "tone": {"columns": ["code"], "levels": ["high", "low"]},
            "y": {"columns": ["size"], "noise": 0.1, "transform": "log"},
        },
    )
    data = {"code": ["high", "", "low", "other", "high"], "size": [1.0, np.nan, 2.0, 0.5, np.nan]}
    samples = [("high", 1), None, {"code": "low", "size": 2}, {"tone": [0, 0], "y": 0.5}, ["high", None]]
    readings, batch = streamed(pcsim.Stream(model), samples), pcsim.infer(model, data)
    assert_same(readings, batch, 1e-9)
    np.testing.assert_allclose([r.free_energy for r in readings], batch.free_energy, atol=1e-9)
    with pytest.raises(pcsim.DataError, match='"y", 0 has no logarithm'):
        pcsim.Stream(model).push(["low", 0])


def test_table_rows_and_masked_arrays_are_samples(tmp_path):
    data = pcsim.simulate(DRIVEN, np.arange(4.0), inputs=INPUTS)
    data["y"][2, 1] = np.nan
    pcsim.write_data(data, DRIVEN, tmp_path / "data.csv")
    rows = [row for _, row in pd.read_csv(tmp_path / "data.csv").iterrows()]
    masked = [s | {"y": np.ma.fix_invalid(s["y"])} for s in samples_of(DRIVEN, data)]
    for samples in (rows, masked):
        assert_same(streamed(pcsim.Stream(DRIVEN), samples), pcsim.infer(DRIVEN, data), 1e-9)


def test_a_refused_sample_leaves_the_stream_as_it_was():
    data = pcsim.simulate(DRIVEN, np.arange(80.0), inputs=INPUTS)
    rows = np.hstack([data[name] for name in ("u", "y", "step")])
    stream, readings = pcsim.Stream(DRIVEN), []
    for time, row in enumerate(rows):
        refusals = [
            ("does not fit", row[:3], time),
            ("does not fit", ["a"] * 4, time),
            ('no "y"', {"u": 0, "step": 0, "left": 1}, time),
            ("not finite", [0, np.inf, 0, 0], time),
            ("known input", [np.nan, 0, 0, 0], time),
            ("Give the sample's time", row, None),
            ("in order", row, time - 1),
            ("usual intervals", row, 1e12),
            (f"at time {time}.*diverged", [0, 1e200, 0, 0], time),
        ]
        for message, *arguments in refusals if time in (3, 70) else []:
            with pytest.raises(pcsim.Error, match=message):
                stream.push(*arguments)
        readings.append(stream.push(row, time))
    assert_same(readings, pcsim.infer(DRIVEN, data), 1e-9)


@pytest.mark.parametrize("arguments", [{"lookahead": "all"}, {"lookahead": 10**9}, {"interval": 0}, {"orde": 2}])
def test_bad_settings_are_refused_at_once(arguments):
    with pytest.raises(pcsim.InputError, match=next(iter(arguments))):
        pcsim.Stream(DRIVEN, **arguments)


def test_a_start_that_depends_on_the_interval_needs_it():
    model = DRIVEN.updated({"x.start_sd": None})
    data = pcsim.simulate(model, 0.5 * np.arange(9), inputs=INPUTS)
    with pytest.raises(pcsim.InputError, match="usual interval"):
        streamed(pcsim.Stream(model), samples_of(model, data))
    readings = streamed(pcsim.Stream(model, interval=0.5), samples_of(model, data))
    assert_same(readings, pcsim.infer(model, data), 1e-9)


def test_memory_does_not_grow():
    stream, sizes = pcsim.Stream(pcsim.load_model("nile"), lookahead=2), []
    tracemalloc.start()
    for year in range(9000):
        stream.push(np.nan if year % 1000 == 0 else 900.0, year)
        if year % 3000 == 2999:
            gc.collect()
            sys._clear_type_cache()  # Python's own, which fills slowly up to a fixed size
            sizes.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert sizes[2] - sizes[1] < 3000  # under a byte per sample
