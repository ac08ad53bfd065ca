"""Spiking circuits on the native engine, against Nengo and standalone Brian2, and as they grow.

Times are warm and include building: for Brian2, generating its code but not compiling it.
"""

from collections.abc import Iterator
from functools import partial

import pcsim
from benchmarks import nengo_baseline, nengo_task
from benchmarks.harness import Timing, best_time
from benchmarks.speed_engines import standalone
from pcsim.circuit.network import Port


def timings() -> Iterator[Timing]:
    problem, work = nengo_task.problem(0), "Nengo's task: 1,000 neurons for 3.2 s"
    ours = best_time(lambda: nengo_task.run(problem))
    yield Timing(work, ours, "Nengo", best_time(lambda: nengo_baseline.run(problem, "two"), 2), 10)
    plan = nengo_task.spiking_plan(problem)
    warm, program, values = standalone(plan.circuit, plan.inputs, Port("state"))
    assert nengo_task.score(problem, values)["percent"] < 1
    yield Timing(work, ours, "Brian2 standalone", warm, 3)
    yield Timing(work, ours, "its compiled program alone", program)
    model = pcsim.load_model("convolution")
    data = pcsim.simulate(model, 32)
    for neurons in (1000, 10_000, 100_000):
        run = partial(pcsim.infer, model, data, "spiking", neurons=neurons)
        yield Timing(f"Convolution, 32 samples, {neurons:,} neurons", best_time(run, 1 if neurons > 1000 else 5))


if __name__ == "__main__":
    for timing in timings():
        print(timing, flush=True)
