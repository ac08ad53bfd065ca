"""How well `fit` and pruning do, beside their targets. Name checks to run only those.

`python -m benchmarks.accuracy_fit [coverage nile lynx tanks fmri netsim quadrotor nodes32 nodes100]`
"""

import sys
import time

import numpy as np
import pandas as pd

import pcsim
from benchmarks import estimation, networks
from benchmarks.harness import SHARED, golden

DATA = SHARED / "data"


def show(check: str, figure: object, target: str = "") -> None:
    print(f"{check:<58}{figure}" + (f"   (target {target})" if target else ""), flush=True)


def rms(values) -> float:
    return float(np.sqrt(np.nanmean(np.square(values))))


def covered(model, records) -> str:
    hits = []
    for data in records:
        fitted = pcsim.fit(model, data)
        entries = [fitted.unknowns.names.index(name) for name in estimation.TRUTH]
        hits.append(np.abs(fitted.vector[entries] - list(estimation.TRUTH.values())) < 1.645 * fitted.entry_sd[entries])
    return "  ".join(f"{name} {share:.1%}" for name, share in zip(estimation.TRUTH, np.mean(hits, 0)))


def coverage() -> None:
    known, drawn = estimation.convolution(None), estimation.convolution({"noise": 1})
    bumps = [pcsim.simulate(known, estimation.TIME, seed, estimation.BUMP) for seed in range(40)]
    draws = [pcsim.simulate(drawn, estimation.TIME, seed) for seed in range(40)]
    show("Dual, 40 seeds", covered(estimation.learner("dual"), bumps), "80-98%")
    show("Triple, cause from its prior", covered(estimation.learner("triple"), draws), "80-98%")
    show("Triple, a bump whose size and smoothness are learnt", covered(estimation.learner("bump"), bumps), "80-98%")
    for problem, inputs in golden("learn_coverage")["inputs"].items():
        records = map(estimation.recorded, inputs["y"])
        show(f"SPM's ten records, {problem}", covered(estimation.learner(problem), records))


def nile() -> None:
    flat = {"about": 100, "factor": np.inf}
    model = pcsim.load_model("nile").updated({"level.noise": flat, "volume.noise": flat})
    noise = pcsim.fit(model, DATA / "nile/nile.csv").noise
    variances = f"{noise['volume'][0] ** 2:.1f} and {noise['level'][0] ** 2:.2f}"
    show("Nile variances", variances, "15099 and 1469.1 within 0.1%")


def lynx() -> None:
    from experiments.lynx_hare import with_spare_terms

    model, path = pcsim.load_model("lynx_hare"), DATA / "lynx_hare/hudson-bay-lynx-hare.csv"
    mean = pcsim.fit(model, path).mean
    published = {"alpha": 0.55, "beta": 0.028, "gamma": 0.80, "delta": 0.024}
    worst = max(abs(mean[name] / value - 1) for name, value in published.items())
    show("Lynx and hare, furthest from the published means", f"{worst:.1%}", "3%")
    slept = pcsim.sleep(pcsim.fit(with_spare_terms(model), path))
    show("Spurious terms pruned", (~slept.kept["spare"]).sum(), "8")


def tanks() -> None:
    path, full = DATA / "tanks/dataBenchmark.csv", pcsim.load_model("tanks")
    quiet = {"upper.noise": 0, "lower.noise": 0}

    def free_run(learnt, half: str) -> float:
        data = pcsim.read_data(path, full, columns={"pump": f"u{half}", "level": f"y{half}"})
        return rms((pcsim.predict(learnt.model, data, observe=50).mean["level"] - data["level"])[50:])

    sealed = {"equations": full.table.equations.replace("spill = 0.1", "spill = 0"), "caught": 0, "c": np.zeros(5)}
    structures = {"no overflow": sealed, "overflow": {"c": np.zeros(5)}, "overflow and corrections": {}}
    scores = {}
    for name, changes in structures.items():
        noisy = pcsim.fit(full.updated(changes), path, starts=1)
        refitted = pcsim.fit(full.updated(changes | quiet), path, init=noisy, starts=1)
        for kind, learnt in {"state noise": noisy, "no state noise": refitted}.items():
            fitting, test = scores[f"{name}, {kind}"] = free_run(learnt, "Est"), free_run(learnt, "Val")
            show(
                f"Tanks: {name}, {kind}",
                f"fitting half {fitting:.3f}, test half {test:.3f}, evidence {learnt.log_evidence:.0f}",
            )
    show("Tanks, test RMSE of the best on the fitting half", f"{min(scores.values())[1]:.3f}", "0.30 at most")


def regions_model(regions: int, changes: dict) -> "pcsim.Model":
    size = {"x.size": regions, "y.columns": list(range(regions)), "log_rate.shape": regions}
    return pcsim.load_model("regions").updated(size | changes)


def fmri() -> None:
    y, split = pd.read_csv(DATA / "nitime/fmri_timeseries.csv").to_numpy()[1:, 3:], 166
    y = (y - y[:split].mean(0)) / y[:split].std(0)
    for kernel in ("gaussian", "matern52"):
        dense = pcsim.fit(regions_model(28, {"kernel": kernel}), {"y": y[:split]})
        for learnt, target in ((dense, "above -21"), (pcsim.sleep(dense), "within 0.2 of dense")):
            held_out = -pcsim.infer(learnt.model, {"y": y}, "reference").surprise[split:].mean().item()
            links = learnt.kept["x.lateral"].sum() // 2
            figure = f"{held_out:.2f} nats a sample held out, evidence {learnt.log_evidence:.0f}"
            show(f"fMRI, {kernel} kernel, {links} links", figure, target)


def netsim() -> None:
    for number in (1, 2, 3, 4, 7, 19):
        y = pd.read_csv(DATA / f"netsim/timeseries{number}.csv").to_numpy()
        pairs = pd.read_csv(DATA / f"netsim/sim{number}_gt_processed.csv", header=None).to_numpy()
        truth = np.zeros((y.shape[1],) * 2)
        truth[pairs[:, 0], pairs[:, 1]] = truth[pairs[:, 1], pairs[:, 0]] = 1
        model = regions_model(len(truth), {"x.smoothness": 0})
        slept = pcsim.sleep(pcsim.fit(model, {"y": (y - y.mean(0)) / y.std(0)}))
        ours, theirs = (
            "{} false + {} missed".format(*(count // 2 for count in networks.wrong_edges(links, truth)))
            for links in (slept.kept["x.lateral"], networks.partial_correlation_links(y))
        )
        show(f"NetSim {number}", f"{ours}; partial correlation {theirs}", "30 wrong at most" * (number == 4))


def quadrotor() -> None:
    model = pcsim.load_model("quadrotor")
    guesses = {"roll_rate.noise": 1, "roll_rate.smoothness": 0.02, "roll.noise": 0.001}
    model = model.updated({key: {"about": guess, "factor": 10} for key, guess in guesses.items()})
    for air in ("wind", "calm"):
        flights = [pd.read_csv(DATA / f"quadrotor/flight{number}_{air}.csv") for number in (21, 22)]
        fitted = pcsim.fit(model, [flight.drop(columns="roll_rate") for flight in flights])
        show(f"Quadrotor, {air}", ", ".join(f"{key} {fitted.mean[key].item():.3g}" for key in guesses))
        errors = [
            pcsim.infer(fitted.model, flight, "reference", lookahead=2).mean["roll_rate"].values.ravel()
            - flight["roll_rate"]
            for flight in flights
        ]
        score = (np.reshape(errors, (-1, 240))[:, 10:-10] ** 2).sum(1).mean()
        show("  its squared roll-rate error per block, two rows ahead", f"{score:.3f}")


def network(nodes: int, seeds: range, most_wrong: int, ratio: int) -> None:
    rows = []
    for seed in seeds:
        y, _, A = networks.make_network(nodes, seed=seed)
        fitted = pcsim.fit(networks.network_model(nodes), {"y": y})
        wrong = sum(networks.wrong_edges(pcsim.sleep(fitted).kept["A"], A))
        rows.append((wrong, networks.best_sindy(y, A), rms((fitted.mean["A"] / fitted.sd["A"])[A == 0])))
    wrong, sindy, z = np.mean(rows, 0)
    show(f"{nodes} nodes, {len(seeds)} seeds, wrong synapses", f"{wrong:.1f}", f"{most_wrong} at most")
    show("  SINDy at its best threshold", f"{sindy:.1f}", f"{ratio} times as many")
    show("  RMS z-score of absent synapses", f"{z:.3f}", "0.9-1.1")


def nodes32() -> None:
    network(32, range(10), 2, 5)


def nodes100() -> None:
    network(100, range(1), 8, 3)


CHECKS = {check.__name__: check for check in (coverage, nile, lynx, tanks, fmri, netsim, quadrotor, nodes32, nodes100)}

if __name__ == "__main__":
    for name in sys.argv[1:] or CHECKS:
        started = time.process_time()
        CHECKS[name]()
        print(f"({name}: {time.process_time() - started:.0f} CPU s)\n")
