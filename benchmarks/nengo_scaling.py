"""Error against neurons and spikes, beside Nengo's on the same task: python -m benchmarks.nengo_scaling [FIGURE]"""

import sys

from benchmarks import nengo_baseline, nengo_task
from experiments.spiking_scaling import SIZES, report

if __name__ == "__main__":
    problem = nengo_task.problem(seed=0)
    curves = {
        "pcsim": [nengo_task.run(problem, neurons) for neurons in SIZES],
        "Nengo": [nengo_baseline.run(problem, "two", neurons) for neurons in SIZES],
    }
    report(curves, len(problem.t) * problem.dt, sys.argv[1] if sys.argv[1:] else "nengo_scaling.png")
