"""Local learning and sleep in the window circuit: python -m benchmarks.accuracy_hebbian [PART ...]"""

import sys
import time

import numpy as np
from scipy import sparse

import pcsim
from benchmarks.networks import make_network, network_model, random_sparse, wrong_edges


def distance(learnt, fitted):
    """The median, in the s.d.s of `fit`."""
    return float(np.median(np.abs(learnt.vector - fitted.vector) / fitted.entry_sd))


def day_and_night(model, y, **settings):
    started = time.process_time()
    slept = pcsim.sleep(pcsim.wake(model, {"y": y}, scheme="window", **settings))
    return slept, time.process_time() - started


def beside_fit():
    for nodes, seeds in ((8, range(10, 15)), (32, range(10, 12))):
        found = []
        for seed in seeds:
            model, data = network_model(nodes), {"y": make_network(nodes, seed=seed).y}
            awake, fitted = pcsim.wake(model, data, scheme="window"), pcsim.fit(model, data)
            found.append([distance(each, fitted) for each in (awake, pcsim.sleep(awake, prune=False))])
        print(f"{nodes} nodes, from fit after one pass (0.7) and a night (0.3):", np.round(found, 2).tolist())


def wiring():
    for nodes, seeds in ((32, range(10)), (100, range(2))):
        wrong, seconds = [], []
        for seed in seeds:
            network = make_network(nodes, seed=seed)
            slept, taken = day_and_night(network_model(nodes), network.y)
            wrong.append(sum(wrong_edges(slept.kept["A"], network.A)))
            seconds.append(taken)
        print(f"{nodes} nodes: {wrong} wrong, in at most {max(seconds):.0f} s;", slept.synapses)


def changed(A, count, random):
    """With so many synapses gone and as many new, and as stable as it was."""
    A, between = A.copy(), ~np.eye(len(A), dtype=bool)
    gone, new = (random.choice(np.flatnonzero(mask & between), count, replace=False) for mask in (A != 0, A == 0))
    A.flat[gone], A.flat[new] = 0, random.uniform(0.2, 0.5, count) * random.choice([-1, 1], count)
    return A - (np.linalg.eigvals(A).real.max() + 0.15) * np.eye(len(A))


def changing():
    for seed in range(3):
        old = random_sparse(32, random := np.random.default_rng(seed))
        new, wrong = changed(old, 10, random), []
        slept = day_and_night(network_model(32), make_network(seed=seed, A=old).y)[0]
        for day in range(1, 5):
            y = make_network(seed=100 * day + seed, A=new).y
            slept = pcsim.sleep(pcsim.wake(slept, {"y": y}, forgetting=0.3))
            wrong.append(sum(wrong_edges(slept.kept["A"], new)))
        print(f"Ten synapses appear and ten vanish: wrong by night, {wrong}")


def with_candidates(A, each, random):
    """The network's model with so many candidate inputs to a node, the true ones among them."""
    keys = random.random(A.shape) - (A != 0)
    allowed = keys <= np.sort(keys, 1)[:, each : each + 1]
    A = {"mean": sparse.csr_array(-0.5 * np.eye(len(A))), "sd": sparse.csr_array(0.5 * allowed), "prune": True}
    variables = {
        "x": {"size": len(keys), "noise": 1},
        "y": {"columns": [f"y{k}" for k in range(len(keys))], "noise": 0.4},
    }
    keywords = {"equations": "dx/dt = A @ x\ny = x", "dt": 1, "smoothness": 0.5}
    return pcsim.Model(**keywords, variables=variables, parameters={"A": A}), allowed


def large():
    network = make_network(1000)
    model, allowed = with_candidates(network.A, 30, np.random.default_rng(0))
    slept, seconds = day_and_night(model, network.y)
    false, missed = wrong_edges(slept.kept["A"].toarray(), network.A)
    absent = (allowed & (network.A == 0)).sum()
    print(f"1,000 nodes: {false} false ({false / absent:.2%}), {missed} missed, {seconds:.0f} s;", slept.synapses)


PARTS = {"fit": beside_fit, "wiring": wiring, "changing": changing, "large": large}

if __name__ == "__main__":
    for part in sys.argv[1:] or PARTS:
        PARTS[part]()
