"""The spiking circuit against its rate circuit, the exact posterior, Nengo and Brian2.

Name the parts to run, as in `python -m benchmarks.accuracy_spiking convolution nengo`; by default all.
Nothing was tuned on these seeds. Targets are in brackets.
"""

import sys
import warnings
from functools import partial

import numpy as np
import pandas as pd

import pcsim
from benchmarks import nengo_task
from benchmarks.harness import attempt
from benchmarks.networks import make_network, network_model
from tests.oracles import dense_posterior as dense
from tests.oracles.linear import as_data, as_model
from tests.oracles.nonlinear import song, swing
from tests.spiking.measures import (
    CONVOLUTION,
    SETTLED,
    gap,
    glitched,
    hidden,
    mean_rate,
    overdriven,
    peak_rate,
    surprise_ratio,
)

SEEDS = range(7000, 7010)
INTERVAL = 1.6448536269514722  # s.d. on each side of a Gaussian's 90% interval


def spiking(model, data, seed, **settings):
    return pcsim.infer(model, data, "spiking", seed=seed, **settings)


def squared_error(runs, truths, name, first=SETTLED):
    return sum(((run.mean[name].values - truth[name].values)[first:] ** 2).sum() for run, truth in zip(runs, truths))


def convolution():
    data = [pcsim.simulate(CONVOLUTION, 60, seed=seed) for seed in SEEDS]
    runs = [spiking(CONVOLUTION, *case) for case in zip(data, SEEDS)]
    default, exact = ([pcsim.infer(CONVOLUTION, d, solver) for d in data] for solver in ("rate", "reference"))
    ratios = [(squared_error(runs, data, name) / squared_error(exact, data, name)) ** 0.5 for name in "xv"]
    print(
        f"Convolution: gap {np.mean(list(map(gap, runs))):.3f}%, "
        f"worst {max(map(gap, runs)):.3f}% (0.25); to the "
        f"default rate circuit {np.mean(list(map(gap, runs, default))):.3f}%; "
        f"RMSE / exact {ratios[0]:.3f} in states, "
        f"{ratios[1]:.3f} in the cause (1.02); mean {max(map(mean_rate, runs)):.0f} Hz (50), peak "
        f"{max(map(peak_rate, runs)):.0f} Hz (300)"
    )
    for setting, target in (({"delay": 0.001}, "(1)"), ({"killed": 0.25}, "(2)"), ({"membrane_noise": 0.1}, "")):
        gaps = [gap(spiking(CONVOLUTION, *case, **setting)) for case in zip(data, SEEDS)]
        print(f"  {setting}: gap {np.mean(gaps):.2f}%, worst {max(gaps):.2f}% {target}")


def nengo():
    from benchmarks import nengo_baseline

    problems = [nengo_task.problem(seed) for seed in range(5)]
    runs = {"pcsim": nengo_task.run} | {
        f"Nengo, {k}": partial(nengo_baseline.run, kind=k) for k in nengo_baseline.TUNED
    }
    for name, run in runs.items():
        rows = pd.DataFrame([run(problem, seed=seed) for seed, problem in enumerate(problems)])
        figures = (f"{key} {rows[key].mean():.2f}% (worst {rows[key].max():.2f}%)" for key in rows.columns[1:])
        print(f"{name}: {'; '.join(figures)}; {rows['spikes'].mean():,.0f} spikes")


def random_models(calibrate="recording", targets="(0.4, 5)", seeds=range(400, 490)):
    """A run that ends in an error has an infinite gap, and covers nothing."""
    rows = []
    for seed in seeds:
        spec = dense.random_model(seed)
        y, *truth = dense.simulate(**spec, bins=59, seed=seed)
        model, data = as_model(**spec), as_data(y)
        if (run := attempt(spiking, model, data, seed, calibrate=calibrate)) is None:
            rows.append((np.inf, np.inf, 0, 0))
            continue
        miss = np.abs(hidden(run, run.mean)[1:] - np.hstack(truth)) / hidden(run, run.sd)[1:]
        default = pcsim.infer(model, data)
        rows.append((gap(run), gap(run, default), np.mean(miss[SETTLED - 1 :] < INTERVAL), mean_rate(run)))
    gaps, to_default, cover, rates = np.transpose(rows)
    print(
        f"{len(seeds)} random models, ranges from the {calibrate}: {(gaps > 10).sum()} failed or ran away (0); gap, "
        f"median {np.median(gaps):.2f}%, worst {gaps.max():.2f}% {targets}; to the default rate circuit "
        f"{np.median(to_default):.2f}%, {to_default.max():.1f}%, {np.mean(to_default > 10):.0%} past 10%; "
        f"intervals cover {cover.mean():.1%} (85%); mean rate at most {rates.max():.0f} Hz (50)"
    )


def random_models_blind():
    random_models("model", "(0.7)")


def saturation():
    for disturbed in (overdriven, glitched):
        rows = []
        for seed in SEEDS:
            usual, loud = disturbed(seed)
            run = spiking(CONVOLUTION, loud, seed, calibrate=usual)
            own, rate, sd, rate_sd, truth = (
                hidden(run, each)[34:] for each in (run.mean, run.rate.mean, run.sd, run.rate.sd, loud)
            )
            cover = (np.mean(np.abs(mean - truth) < INTERVAL * reach) for mean, reach in ((own, sd), (rate, rate_sd)))
            rows.append((run.estimates[0].series["saturated"].any(), (np.abs(own - rate) / sd).max(), *cover))
        saturated, worst, cover, rate_cover = np.transpose(rows)
        print(
            f"Twice the range, "
            f"{disturbed.__name__}: {saturated.sum():.0f} of {len(SEEDS)} runs saturated. From ten "
            f"samples later the worst gap is {worst.max():.2f} s.d. ({INTERVAL:.2f}), "
            "and the intervals cover "
            f"{cover.mean():.0%} of the truth; the rate circuit's {rate_cover.mean():.0%}"
        )


def surprise():
    ratios = list(map(surprise_ratio, SEEDS))
    print(f"Surprise: error neurons fire {np.mean(ratios):.1f}x their usual rate, at least {min(ratios):.1f}x (3)")


def nonlinear():
    for draw, names, target in ((swing, ("angle", "velocity"), 1.1), (song, ("fast", "control"), 2)):
        cases = [draw(seed) for seed in SEEDS]
        runs, data = [spiking(*case, seed) for case, seed in zip(cases, SEEDS)], [case[1] for case in cases]
        others = [run.rate for run in runs], [pcsim.infer(*case, record=False) for case in cases]
        for name in names:
            own, converted, default = (squared_error(each, data, name, 32) ** 0.5 for each in (runs, *others))
            print(
                f"{draw.__name__}, {name}: RMSE {own / converted:.3f}x its rate circuit's ({target}), "
                f"{own / default:.3f}x the default one's"
            )


def learning():
    """The weights as waking leaves them. Sleep would fit the raw data again, in rates."""
    errors, gaps = [], []
    for seed in range(5):
        y, _, A = make_network(seed=seed)
        spikes, rates = (pcsim.wake(network_model(8), {"y": y}, solver=solver) for solver in ("spiking", "rate"))
        errors.append([np.sqrt(np.mean((day.mean["A"] - A) ** 2)) for day in (spikes, rates)])
        gaps.append(np.abs(spikes.mean["A"] - rates.mean["A"]) / rates.sd["A"])
    print(
        "Chain, waking weights: RMS error {:.3f} in spikes, {:.3f} in rates".format(*np.mean(errors, 0))
        + " (worst {:.3f}, {:.3f}); ".format(*np.max(errors, 0))
        + f"they differ by a median of {np.median(gaps):.2f} s.d., at most {np.max(gaps):.2f}"
    )


def brian2():
    data = [pcsim.simulate(CONVOLUTION, 14, seed=seed) for seed in SEEDS[:3]]
    native, brian = (
        np.mean([gap(spiking(CONVOLUTION, *case, engine=engine)) for case in zip(data, SEEDS)])
        for engine in ("native", "brian2")
    )
    print(f"Brian2: gap {brian:.3f}%, native {native:.3f}%; they differ by {abs(brian / native - 1):.1%} (10%)")


if __name__ == "__main__":
    warnings.filterwarnings("ignore", ".*saturated")
    parts = (convolution, nengo, random_models, random_models_blind, saturation, surprise, nonlinear, learning, brian2)
    for part in parts:
        if part.__name__ in sys.argv[1:] or not sys.argv[1:]:
            part()
