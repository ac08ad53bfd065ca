"""Both engines on small circuits whose behaviour is known in closed form."""

import subprocess
import sys
from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.linalg import expm

from pcsim.circuit.network import SPIKE, Circuit, Diverged, Firing, Phase, Population, Port, Probe, Projection
from pcsim.engines import ENGINES, machine_for, native

STEP, STEPS = 1e-3, 50
each_engine = pytest.mark.parametrize("engine", ENGINES)


def circuit_of(populations, projections=(), steps=STEPS, method="euler"):
    named = ({item.name: item for item in group} for group in (populations, projections))
    return Circuit(*named, (Phase("run", steps * STEP, steps),), method=method)


def synapses(source, target, matrix, delay=0.0):
    post, pre = np.nonzero(matrix)
    weights = np.asarray(matrix, float)[post, pre]
    return Projection(f"{source}-{target}", (source,), (target,), pre, post, weights, delay)


def run(engine, circuit, inputs, probes):
    chunks = [recorded for _, recorded in machine_for(engine)(circuit, [[probe] for probe in probes]).run(inputs)]
    return [np.concatenate(parts) for parts in zip(*chunks)]


def neurons(name, size, refractory=0.0, **more):
    return Population(
        name,
        size,
        "neuron",
        "dvoltage/dt = (current + kick - voltage) / 0.02",
        held=("current", "kick"),
        firing=Firing("voltage - 1", "voltage = 0", refractory),
        **more,
    )


def steps_of(spikes, unit):
    return (spikes[:, 0] * STEPS + spikes[:, 1])[spikes[:, 2] == unit]


@each_engine
def test_a_constant_summed_into_some_units_stays_constant(engine):
    source = Population("source", 1, "sense", held=("value",))
    target = Population("target", 5, "prediction", "dvalue/dt = drive")
    wiring = synapses(Port("source"), Port("target", "drive"), [[0], [0], [1], [1], [1]])
    probes = [Probe(Port("target", "drive"), (0, 5, 10)), Probe(Port("target"), (10,))]
    circuit = circuit_of([source, target], [wiring], steps=10)
    drive, value = run(engine, circuit, {Port("source"): np.full((3, 1), 2.0)}, probes)
    assert (drive == [0, 0, 2, 2, 2]).all()
    np.testing.assert_allclose(value[:, 0], np.outer([0.02, 0.04, 0.06], [0, 0, 1, 1, 1]), atol=1e-15)


@given(st.integers(0, 10**6), st.sampled_from([0.1, 0.5, 1.0]), st.booleans())
def test_a_linear_network_follows_its_matrix_exponential(seed, density, compose):
    random = np.random.default_rng(seed)
    matrix = 5 * random.standard_normal((12, 12)) * (random.random((12, 12)) < density) - np.eye(12)
    start = random.standard_normal(12)
    units = Population("x", 12, "prediction", "dvalue/dt = drive", held=("idle",), start={"value": start})
    circuit = circuit_of([units], [synapses(Port("x"), Port("x", "drive"), matrix)], method="rk4")
    inputs, probes = {Port("x", "idle"): np.zeros((4, 12))}, [Probe(Port("x"), (STEPS,))]
    with patch.object(native, "worth_composing", lambda *_: compose):
        [values] = run("native", circuit, inputs, probes)
    # Fourth-order steps of a fiftieth of the fastest time scale.
    np.testing.assert_allclose(values[-1, 0], expm(matrix * 4 * STEPS * STEP) @ start, atol=1e-6)


@pytest.mark.parametrize("operation", ["min", "max"])
def test_clipping_does_not_hide_a_value_that_is_not_a_number(operation):
    units = Population("x", 9, "dendrite", f"value = {operation}(sqrt(level), 2)", held=("level",))
    circuit, probes = circuit_of([units], steps=1), [Probe(Port("x"), (1,))]
    [values] = run("native", circuit, {Port("x", "level"): np.arange(9.0)[None]}, probes)
    np.testing.assert_allclose(values[0, 0], getattr(np, f"{operation}imum")(np.sqrt(np.arange(9)), 2))
    with pytest.raises(Diverged):
        run("native", circuit, {Port("x", "level"): np.arange(9.0)[None] - 1}, probes)


@each_engine
def test_neurons_fire_at_the_intervals_that_their_currents_imply(engine):
    currents = np.array([0.9, 1.5, 3.0, 100.0])
    inputs = {Port("cells", "current"): np.tile(currents, (4, 1))}
    probes = [Probe(Port("cells", "voltage"), (0,)), Probe(Port("cells", SPIKE))]
    _, spikes = run(engine, circuit_of([neurons("cells", 4, refractory=0.004)]), inputs, probes)
    assert not len(steps_of(spikes, 0))
    for unit in (1, 2, 3):
        climb = np.ceil(np.log(1 - 1 / currents[unit]) / np.log(1 - STEP / 0.02))
        np.testing.assert_array_equal(steps_of(spikes, unit), np.arange(climb - 1, 4 * STEPS, max(climb, 4)))


@each_engine
def test_spikes_arrive_after_their_delay_and_before_the_assignments_that_end_a_step(engine):
    counter = Population("counter", 2, "dendrite", held=("count",), each_step="count = min(count, 5)")
    wiring = synapses(Port("cell", SPIKE), Port("counter", "count"), [[1], [2]], delay=0.007)
    probes = [Probe(Port("counter", "count"), tuple(range(STEPS))), Probe(Port("cell", SPIKE))]
    circuit = circuit_of([neurons("cell", 1), counter], [wiring])
    counts, spikes = run(engine, circuit, {Port("cell", "current"): np.full((2, 1), 1.5)}, probes)
    arrived = (steps_of(spikes, 0) + 7 < np.arange(2 * STEPS)[:, None]).sum(1)
    assert arrived[-1] == 4
    np.testing.assert_array_equal(counts.reshape(-1, 2), np.minimum(np.outer(arrived, [1, 2]), 5))


def test_each_population_has_its_own_stream_and_both_engines_draw_it_alike():
    def spikes(engine, *names):
        cells = [neurons(name, 6, random=("kick",), seed=(7, ord(name))) for name in names]
        inputs = {Port(name, "current"): np.full((2, 6), 1.2) for name in names}
        probes = [Probe(Port("b", "voltage"), (0,)), Probe(Port("b", SPIKE))]
        return run(engine, circuit_of(cells), inputs, probes)[1]

    alone = spikes("native", "b")
    assert len({tuple(steps_of(alone, unit)) for unit in range(6)}) == 6
    np.testing.assert_array_equal(spikes("native", "a", "b"), alone)
    np.testing.assert_array_equal(spikes("brian2", "a", "b"), alone)


@each_engine
def test_no_spike_is_lost_or_repeated_between_stretches(engine, monkeypatch):
    inputs = {Port("cells", "current"): np.tile([3.0, 100.0], (3, 1))}
    circuit = circuit_of([neurons("cells", 2)])
    probes = [Probe(Port("cells", "voltage"), (0, 20)), Probe(Port("cells", SPIKE))]
    whole = run("native", circuit, inputs, probes)
    monkeypatch.setattr("pcsim.engines.neurons._BATCH_VALUES", 14)
    monkeypatch.setattr("pcsim.engines.native._CHUNK_STEPS", STEPS)
    monkeypatch.setattr("pcsim.engines.brian_machine._CHUNK_TICKS", STEPS)
    for cut, expected in zip(run(engine, circuit, inputs, probes), whole):
        np.testing.assert_allclose(cut, expected, atol=1e-12)


def test_brian2_can_be_first_used_by_several_threads_at_once():
    program = """
import signal, sys
from concurrent.futures import ThreadPoolExecutor
import pcsim
model, data = pcsim.load_model("nile"), {"time": [0, 1], "volume": [1100, 1000]}
def state():
    return signal.signal, signal.getsignal(signal.SIGINT), sys.excepthook
def level(engine):
    return float(pcsim.infer(model, data, engine=engine).mean["level"][-1, 0])
before = state()
with ThreadPoolExecutor(3) as pool:
    *levels, native = pool.map(level, ["brian2", "brian2", "brian2", "native"])
import brian2
print(all(abs(each - native) < 1e-6 for each in levels), state() == before, brian2.prefs.codegen.target)
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.stdout.split() == ["True", "True", "auto"], done.stderr
