"""The speed of batch learning. SPM's times were recorded under Octave, which is slower than MATLAB."""

from collections.abc import Iterator
from functools import partial

import numpy as np

import pcsim
from benchmarks import estimation, networks
from benchmarks.harness import SHARED, Timing, best_time, golden


def timings() -> Iterator[Timing]:
    for problem in ("dual", "triple", "parameters_only"):
        case = golden(f"learn_{problem}")
        work = partial(pcsim.fit, estimation.learner(problem), estimation.recorded(case["inputs"]["y"]))
        yield Timing(f"fit: {problem.replace('_', ' ')}, 32 bins", best_time(work), "SPM", case["cpu_seconds"], 50)

    flat = {"about": 100, "factor": np.inf}
    nile = pcsim.load_model("nile").updated({"level.noise": flat, "volume.noise": flat})
    flows = pcsim.read_data(SHARED / "data/nile/nile.csv", nile)
    yield Timing("fit: the Nile's two noise levels", best_time(partial(pcsim.fit, nile, flows)))

    model = pcsim.load_model("lynx_hare")
    pelts = pcsim.read_data(SHARED / "data/lynx_hare/hudson-bay-lynx-hare.csv", model)
    yield Timing("fit: lynx and hare", best_time(partial(pcsim.fit, model, pelts)))

    model, data = networks.network_model(8), {"y": networks.make_network(8).y}
    yield Timing("fit and prune: 8 nodes, 2,048 bins", best_time(lambda: pcsim.sleep(pcsim.fit(model, data)), 1))


if __name__ == "__main__":
    for timing in timings():
        print(timing)
