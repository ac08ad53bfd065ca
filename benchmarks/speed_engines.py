"""`infer` against standalone Brian2 on the same rate circuits. It needs a C++ compiler.

Standalone Brian2 cannot call a rule, so it is handed the settled gains, and its time is that of its compiled program
alone. pcsim's includes building the circuit and working out the gains.
"""

import resource
import tempfile
import time
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

import pcsim
from benchmarks.harness import Timing, best_time
from pcsim.circuit.network import Port, Probe
from pcsim.data.trials import as_trials
from pcsim.engines.native import NativeMachine
from pcsim.run.trials import run_plan
from pcsim.schemes.mixture.plan import sampled


def standalone(circuit, inputs, port):
    """The least CPU seconds of the circuit as a compiled Brian2 program, and a port's values before each sample."""
    from pcsim.engines.brian import BrianCircuit, b2

    def spent():
        children = resource.getrusage(resource.RUSAGE_CHILDREN)
        return time.process_time() + children.ru_utime + children.ru_stime

    def once():
        started = spent()
        b2.device.run(with_output=False)
        return spent() - started

    b2.set_device("cpp_standalone", build_on_run=False)
    try:
        with tempfile.TemporaryDirectory() as folder:
            built = BrianCircuit(circuit, inputs)
            values = b2.StateMonitor(built.groups[port.population], port.variable, True, dt=built.sample_duration)
            built.network.add(values)
            built.network.run(built.samples * built.sample_duration, namespace={})
            b2.device.build(directory=folder, run=False)
            return min(once() for _ in range(3)), getattr(values, port.variable).T.copy()
    finally:
        b2.device.reinit()
        b2.set_device("runtime")


def settled(model, samples):
    """The `sampled` circuit with the weights that its rule ends on, and its inputs."""
    [trial] = as_trials(model, pcsim.simulate(model, samples))
    run_plan(plan := sampled(model, trial, 0), trial, "native")
    latest = plan.rules[0](samples - 1, 0, None)
    projections = {n: replace(p, weights=latest.get(n, p.weights)) for n, p in plan.circuit.projections.items()}
    modulators = {name: float(latest[name]) for name in plan.circuit.modulators}
    return replace(plan.circuit, projections=projections, modulators=modulators), plan.rules[0].block.inputs


def large_model(states=200, outputs=100):
    random = np.random.default_rng(0)
    return pcsim.Model(
        equations="dx/dt = A @ x\ny = C @ x",
        dt=1,
        variables={"x": {"size": states, "noise": 1}, "y": {"columns": [f"y{k}" for k in range(outputs)], "noise": 1}},
        parameters={
            "A": 0.3 * random.standard_normal((states, states)) / states**0.5 - 0.5 * np.eye(states),
            "C": random.standard_normal((outputs, states)) / states**0.5,
        },
    )


def timings() -> Iterator[Timing]:
    port = Port("x.prediction")
    for name, model, samples in (
        ("convolution", pcsim.load_model("convolution"), 256),
        ("200 states", large_model(), 16),
    ):
        circuit, inputs = settled(model, samples)
        peer, values = standalone(circuit, inputs, port)
        chunks = NativeMachine(circuit, [[Probe(port, (0,))]]).run(inputs)
        np.testing.assert_allclose(values, np.concatenate([chunk[0] for _, chunk in chunks])[:, 0], atol=1e-7)
        ours = best_time(partial(pcsim.infer, model, pcsim.simulate(model, samples)), 3)
        yield Timing(f"Native engine: {name}, {samples} samples", ours, "Brian2 standalone", peer)


if __name__ == "__main__":
    for timing in timings():
        print(timing, flush=True)
