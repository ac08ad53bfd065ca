"""Whether nonlinear learning's intervals cover the truth, on records that it was not tuned to.

`python -m benchmarks.accuracy_calibration [--sleep] [--seeds N] [PROBLEM ...]`
"""

import argparse
import time

import numpy as np

import pcsim
from benchmarks.nonlinear_problems import Problem, problems

FIRST_SEED = 1000


def measure(name: str, problem: Problem, seeds: int, sleep: bool) -> None:
    scores, seconds = [], []
    for seed in range(FIRST_SEED, FIRST_SEED + seeds):
        data, started = problem.record(seed), time.process_time()
        try:
            learnt = pcsim.sleep(pcsim.wake(problem.learner, data)) if sleep else pcsim.fit(problem.learner, data)
        except pcsim.errors.NumericalError as failure:
            print(f"  seed {seed}: {failure}")
            continue
        scores.append(np.abs(problem.z_scores(learnt)))
        seconds.append(time.process_time() - started)
    covered = np.mean(np.array(scores) < 1.645, 0)
    print(
        f"{name:<20}90% intervals cover {covered.mean():.0%} (worst entry {covered.min():.0%}), "
        f"furthest {np.max(scores):.1f} s.d., median {np.median(seconds):.1f} CPU s",
        flush=True,
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="PROBLEM")
    parser.add_argument("--seeds", type=int, default=30)
    parser.add_argument("--sleep", action="store_true", help="wake and sleep in the circuit, in place of fit")
    given, every = parser.parse_args(), problems()
    for name in given.names or every:
        measure(name, every[name], given.seeds, given.sleep)
