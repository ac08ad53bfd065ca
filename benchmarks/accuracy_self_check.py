"""How often each circuit is surprised by records of its own model, and how often the seekers of a mode warn."""

import warnings

import numpy as np

import pcsim
from benchmarks.harness import attempt
from tests.circuits.test_continuous import small
from tests.circuits.test_mode_seekers import SEEKERS
from tests.oracles import dense_posterior as dense
from tests.oracles.linear import as_model

WELL = {"noise": 0.8, "start": 0, "start_sd": 1}
GROWTH = {"noise": 3.16, "start": 0.1, "start_sd": 2}
NONLINEAR = {  # each with its interval
    "pendulum": (pcsim.load_model("pendulum"), 0.1),
    "birdsong": (pcsim.load_model("birdsong"), 1),
    "lorenz": (pcsim.load_model("lorenz"), 1),
    "two wells": (small("dx/dt = 4 * x - 4 * x^3\ny = x", 0.5, x=WELL).updated({"dt": 0.5}), 0.5),
    "Kitagawa": (small("dx/dt = -0.5 * x + 25 * x / (1 + x^2) + 8 * cos(1.2 * t)\ny = x^2 / 20", 1, x=GROWTH), 1),
}
ASTRAY, LONG = 4, 20  # a run is lost if a state is this many s.d. out at this many samples


def false_alarms(seeds=range(300, 400), samples=200):
    models = [as_model(**dense.random_model(seed)) for seed in seeds]
    cases = [(model, pcsim.simulate(model, samples, seed=seed)) for model, seed in zip(models, seeds)]
    for name, settings in ({"sampled": {}} | SEEKERS).items():
        runs = [run for case in cases if (run := attempt(pcsim.infer, *case, record=False, **settings))]
        print(
            f"{name}, {len(runs)} random linear models: {sum(run.surprised.any().item() for run in runs)} surprised "
            f"(under 3%); median of the mean misfits {np.median([run.misfit.mean() for run in runs]):.2f}",
            flush=True,
        )


def losses(seeds=range(300, 310), samples=80):
    for title, (model, interval) in NONLINEAR.items():
        state = model.having("state")[0].name
        for name in ("continuous", "spiking"):
            counts = np.zeros((2, 2), int)  # by whether it was lost, and whether it warned
            for data in (pcsim.simulate(model, interval * np.arange(samples), seed=seed) for seed in seeds):
                with warnings.catch_warnings(record=True, action="always") as given:
                    run = attempt(pcsim.infer, model, data, record=False, **SEEKERS[name])
                if run:
                    astray = (np.abs(run.mean[state].values - data[state].values) > ASTRAY * run.sd[state].values).any(
                        1
                    )
                    counts[int(astray.sum() >= LONG), int(any("lost" in str(each.message) for each in given))] += 1
            print(
                f"{title}, {name}: warned in {counts[1, 1]} of {counts[1].sum()} lost runs, and in {counts[0, 1]} of "
                f"{counts[0].sum()} others; {len(seeds) - counts.sum()} ended in an error",
                flush=True,
            )


if __name__ == "__main__":
    with warnings.catch_warnings(action="ignore"):
        false_alarms()
    losses()
