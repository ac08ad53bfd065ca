"""The default circuit on hard nonlinear models: python -m benchmarks.accuracy_mixture [PART ...]

Parts are "cases", "unseen", "lost" and "outlier". A run that ends in an error counts as an infinite error that covers
nothing. The reference takes most of the time; `--keep DIR` stores its answers for the next run.
"""

import argparse
import time
import warnings
from pathlib import Path

import numpy as np

import pcsim
from benchmarks.harness import attempt
from tests.oracles import unseen
from tests.oracles.cases import CASES

FIRST_SEED = 5000  # above any that the circuit was tuned on
SETTLED = 32  # samples that a run may take to lock on


def rms(values, axis=None):
    return np.sqrt(np.mean(np.square(values), axis=axis))


def timed(model, y, **settings):
    started = time.process_time()
    return attempt(pcsim.infer, model, {"y": y}, **settings), time.process_time() - started


def reference_means(name, model, ys, keep):
    path = keep and keep / f"{name}-{len(ys)}.npy"
    if path and path.exists():
        return np.load(path)
    means = np.array([pcsim.infer(model, {"y": y}, "reference").mean["x"].values for y in ys])
    if path:
        np.save(path, means)
    return means


def table(records, keep):
    """`records` yields a name, a model, its true states and its data."""
    print(
        f"{'':20} RMSE over the reference's (1.15); worst record; cover (82-96%); errors; ms a sample; over a point's"
    )
    costs = []
    for name, model, xs, ys in records:
        exact = reference_means(name, model, ys, keep)
        for belief in ("mixture", "point"):
            timed(model, ys[0], belief=belief)
        runs, seconds = zip(*(timed(model, y) for y in ys))
        means = np.array([run.mean["x"].values if run else x + np.inf for run, x in zip(runs, xs)])
        ends = [[end.values for end in run.interval("x")] if run else [np.inf, 0] for run in runs]
        cover = np.mean([(low <= x) & (x <= high) for (low, high), x in zip(ends, xs)])
        worst = (rms(means - xs, (1, 2)) / rms(exact - xs, (1, 2))).max()
        cost = np.median(seconds) / np.median([timed(model, y, belief="point")[1] for y in ys[:5]])
        costs += [cost] * (not model.linear)
        print(
            f"{name:20} {rms(means - xs) / rms(exact - xs):5.2f} {worst:5.2f} {cover:4.0%} {runs.count(None):2} "
            f"{1e3 * np.median(seconds) / ys.shape[1]:5.1f} {cost:5.1f}",
            flush=True,
        )
    print(f"Cost over a point belief's: median {np.median(costs):.1f} (10), worst {max(costs):.1f}")


def lost(count):
    """Draws from the shipped models' own vague priors. A run is lost if its RMSE is over five times the median."""
    for name, variable in (("birdsong", "fast"), ("lorenz", "x")):
        model, errors, surprised = pcsim.load_model(name), [], []
        for seed in range(FIRST_SEED, FIRST_SEED + count):
            data = pcsim.simulate(model, 128, seed=seed)
            run = attempt(pcsim.infer, model, data, record=False)
            errors.append(rms((run.mean[variable].values - data[variable].values)[SETTLED:]) if run else np.inf)
            surprised.append(run.surprised.any().item() if run else True)
        astray = np.array(errors) > 5 * np.median(errors)
        print(
            f"{count} x {name}: median RMSE {np.median(errors):.2f}, worst {max(errors):.2f}; {astray.sum()} lost (2), "
            f"{(astray & ~np.array(surprised)).sum()} silently (0); {sum(surprised)} show a surprise",
            flush=True,
        )


def recovery(seed, samples=90, at=40):
    """The samples after a 30 s.d. outlier until the pendulum's angle is again within 3 s.d., and stays so for ten."""
    model = pcsim.load_model("pendulum").updated({"smoothness": 0, "position.columns": ["across"], "equations": _SINE})
    data = pcsim.simulate(model, 0.1 * np.arange(samples), seed=seed)
    data["position"][at] += 3 * (-1) ** seed
    run = pcsim.infer(model, data, record=False)
    assert run.surprised[at]
    miss = run.mean["angle"].values - data["angle"].values
    inside = (np.abs((miss + np.pi) % (2 * np.pi) - np.pi) < 3 * run.sd["angle"].values).ravel()[at + 1 :]
    return next((k + 1 for k in range(len(inside) - 9) if inside[k : k + 10].all()), np.inf)


_SINE = "dangle/dt = velocity\ndvelocity/dt = -gravity * sin(angle) - damping * velocity\nposition = sin(angle)"

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["cases", "unseen", "lost", "outlier"])
    parser.add_argument("--records", type=int, default=20)
    parser.add_argument("--keep", type=Path)
    given = parser.parse_args()
    seeds = range(FIRST_SEED, FIRST_SEED + given.records)
    warnings.simplefilter("ignore")
    if "cases" in given.parts:
        table(((name, case.model, *case.records(seeds)) for name, case in CASES.items()), given.keep)
    if "unseen" in given.parts:
        table(((name, model, *unseen.records(name, seeds)) for name, model in unseen.MODELS.items()), given.keep)
    if "lost" in given.parts:
        lost(10 * given.records)
    if "outlier" in given.parts:
        taken = [recovery(seed) for seed in range(FIRST_SEED, FIRST_SEED + 5 * given.records)]
        print(f"{len(taken)} outliers: back in a median of {np.median(taken):g} samples, worst {max(taken):g} (20)")
