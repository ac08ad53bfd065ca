"""The window circuit with its own settings: python -m benchmarks.accuracy_window [PART ...] [--models N]"""

import argparse
import tempfile
import time

import numpy as np
from scipy import sparse

import pcsim
from pcsim.circuit.network import Port
from tests.oracles import dense_posterior as dense
from tests.oracles.linear import as_model


def gaps(result, exact, first=0):
    """In the worst variable, the RMS gap in exact s.d.s; and the median ratio of s.d.s that is furthest from 1."""
    names = [name for name in exact.mean if float(exact.sd[name].max()) > 0]
    pairs = [[part[name].values[first:] for part in (result.mean, exact.mean, result.sd, exact.sd)] for name in names]
    gap = max(np.sqrt(np.mean(((ours - theirs) / sd) ** 2)) for ours, theirs, _, sd in pairs)
    return float(gap), float(max((np.median(ours / sd) for *_, ours, sd in pairs), key=lambda ratio: abs(ratio - 1)))


def with_missing(data, share, seed=0):
    y = np.array(data["y"], float)
    y[np.random.default_rng(seed).random(y.shape) < share] = np.nan
    return data.assign(y=(data["y"].dims, y))


def shape_of(result):
    return {name: result.settings[name] for name in ("lags", "nodes", "steps")}


def sparse_network(states, seed=0):
    """Each state has three inputs and is observed. Its decay outweighs them, so it is stable at any size."""
    random, rows = np.random.default_rng(seed), np.arange(states).repeat(3)
    sources = (rows + random.integers(1, states, len(rows))) % states
    weights = random.uniform(0.15, 0.3, len(rows)) * random.choice([-1, 1], len(rows))
    A = sparse.csr_array((weights, (rows, sources)), (states, states)) - 0.9 * sparse.eye_array(states)
    variables = {
        "x": {"size": states, "noise": 1, "start": 0, "start_sd": 1},
        "y": {"columns": [f"y{k}" for k in range(states)], "noise": 0.4},
    }
    return pcsim.Model(equations="dx/dt = A @ x\ny = x", dt=1, variables=variables, parameters={"A": A}), A


def network_record(A, samples, seed=0):
    """By Euler's method at 32 steps a sample, with none of pcsim's code."""
    random, rows = np.random.default_rng(seed), []
    x = random.standard_normal(A.shape[0])
    for _ in range(samples):
        rows.append(x + 0.4 * random.standard_normal(len(x)))
        for _ in range(32):
            x = x + A @ x / 32 + random.standard_normal(len(x)) / 32**0.5
    return {"y": np.array(rows)}


def timed(*arguments, **settings):
    started = time.process_time()
    return pcsim.infer(*arguments, **settings), time.process_time() - started


def convolution(_):
    model = pcsim.load_model("convolution")
    for share in (0, 0.25):
        data = with_missing(pcsim.simulate(model, 128, seed=11), share)
        result = pcsim.infer(model, data, scheme="window", record=False)
        gap, ratio = gaps(result, pcsim.infer(model, data, "reference"))
        print(f"Convolution, {share:.0%} missing: gap {gap:.3f} s.d. (0.02); s.d. ratio {ratio:.2f}", shape_of(result))


def random_models(count, smooth):
    found, seconds = [], []
    for seed in range(1000, 1000 + count):
        spec = dense.random_model(seed)
        model = as_model(**spec | {"smoothness": spec["smoothness"] * smooth})
        data, started = pcsim.simulate(model, 48, seed=seed), time.process_time()
        try:
            result = pcsim.infer(model, data, scheme="window", record=False)
            found.append(gaps(result, pcsim.infer(model, data, "reference"), 1)[0])
        except pcsim.NumericalError:
            found.append(np.nan)
        seconds.append(time.process_time() - started)
        print(f"  seed {seed}: gap {found[-1]:.3f}, {seconds[-1]:.1f} s", flush=True)
    found = np.array(found)
    print(
        f"{count} {('white', 'smooth')[smooth]} models: {(found <= 0.05).sum()} within 0.05 s.d., "
        f"{np.isnan(found).sum()} refused, {(found > 0.2).sum()} past 0.2; worst {np.nanmax(found):.2f}. "
        f"Median {np.median(seconds):.1f} s, worst {max(seconds):.0f}."
    )


def nonlinear(count):
    for name in ("pendulum", "lorenz"):
        model, ratios = pcsim.load_model(name), []
        for seed in range(min(count, 5)):
            data = pcsim.simulate(model, 128, seed=seed)
            runs = [pcsim.infer(model, data, scheme=scheme, record=False) for scheme in ("window", "sampled")]
            errors = [
                np.hstack([run.mean[x].values - data[x].values for x in model.dynamics.states])[32:] for run in runs
            ]
            ratios.append(np.linalg.norm(errors[0]) / np.linalg.norm(errors[1]))
        print(f"{name}: RMSE over sampled's (1.2)", np.round(ratios, 2), shape_of(runs[0]), flush=True)


def networks(_):
    settings = {}
    for states in (100, 1000, 10_000):
        model, A = sparse_network(states)
        data = network_record(A, 32)
        first, whole = timed(model, data, scheme="window", record=False, **settings)
        given = shape_of(first)
        result, seconds = timed(model, data, scheme="window", record=False, **given)
        print(f"{states} states: {result.facts['synapses'] / states:.0f} synapses each, {seconds:.2f} s", given)
        if not settings:
            print(f"  with the rehearsal, {whole:.2f} s")
        if states == 1000:
            exact, slow = timed(model, data, "reference")
            print(f"  gap {gaps(result, exact)[0]:.3f}; the reference takes {slow:.1f} s, {slow / seconds:.1f}x (20)")
            gain, started = np.ones((2, states, states)), time.process_time()
            for y in data["y"]:
                gain[0] @ y + gain[1] @ y
            print(f"  a settled Kalman filter's two products take {time.process_time() - started:.3f} s")
            settings = given


def standalone(_):
    """It needs a C++ compiler, and leaves Brian2 in that mode, so it comes last."""
    import brian2

    model, settings = sparse_network(6)[0], {"scheme": "window", "lags": 4, "nodes": 2, "steps": 40, "twins": 5}
    data = pcsim.simulate(model, 12)
    native = pcsim.infer(model, data, **settings)
    with tempfile.TemporaryDirectory() as folder:
        brian2.set_device("cpp_standalone", build_on_run=False)
        brian2.prefs.codegen.cpp.extra_compile_args_gcc = ["-O0"]
        built = pcsim.to_brian2(model, data, **settings)
        built.network.run(12 * built.sample_duration, namespace={})
        brian2.device.build(folder)
        newest = built.read(Port("x.prediction"))[:, 0, 0]
    gap = np.abs((newest - native.mean["x"].values[-1]) / native.sd["x"].values[-1]).max()
    print(f"Brian2's standalone mode against native: {gap:.1e} s.d. (1e-6)")


PARTS = {
    "convolution": convolution,
    "white": lambda count: random_models(count, False),
    "smooth": lambda count: random_models(count, True),
    "nonlinear": nonlinear,
    "networks": networks,
    "standalone": standalone,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(PARTS))
    parser.add_argument("--models", type=int, default=100)
    options = parser.parse_args()
    for part in options.parts:
        PARTS[part](options.models)
