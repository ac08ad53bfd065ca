"""The reference beside statsmodels, the default circuit beside SPM, and growth with the size of the job."""

import tracemalloc
from collections.abc import Iterator
from functools import partial

import numpy as np
from statsmodels.tsa.statespace import kalman_smoother

import pcsim
from benchmarks.harness import SPM_LOOKAHEAD, Timing, best_time, golden
from pcsim.discretisation.exponential import discretise
from tests.oracles.linear import golden_convolution
from tests.oracles.nonlinear import golden_case


def network(states, smoothness=0.0):
    random, outputs = np.random.default_rng(states), max(1, states // 2)
    flow = random.standard_normal((states, states)) / (2 * np.sqrt(states))
    flow -= (np.linalg.eigvals(flow).real.max() + 0.1) * np.eye(states)
    variables = {"x": {"size": states, "noise": 1, "start_sd": 1}, "y": {"columns": range(outputs), "noise": 0.5}}
    parameters = {"A": flow, "C": random.standard_normal((outputs, states))}
    equations = "dx/dt = A @ x\ny = C @ x"
    return pcsim.Model(equations=equations, dt=1, smoothness=smoothness, variables=variables, parameters=parameters)


def beside_statsmodels(states, samples, missing=0.0):
    """Both give smoothed means and variances. statsmodels is handed its matrices, and runs its fastest method."""
    model = network(states)
    y = pcsim.simulate(model, samples)["y"].values
    y[np.random.default_rng(0).random(y.shape) < missing] = np.nan
    step, noise, _, _ = discretise(model.parameters["A"].value.copy(), np.eye(states), np.eye(states), 1.0)

    def peer(univariate):
        smoother = kalman_smoother.KalmanSmoother(y.shape[1], states, design=model.parameters["C"].value)
        smoother.bind(y)
        smoother["transition"], smoother["state_cov"], smoother["selection"] = (step, noise @ noise.T, np.eye(states))
        smoother["obs_cov"], smoother.filter_univariate = 0.25 * np.eye(y.shape[1]), univariate
        smoother.initialize_known(np.zeros(states), np.eye(states))
        return smoother.smooth(kalman_smoother.SMOOTHER_STATE | kalman_smoother.SMOOTHER_STATE_COV).smoothed_state.T

    def ours():
        return pcsim.infer(model, {"y": y}, "reference", lookahead="all").mean["x"].values

    assert np.allclose(ours(), peer(False), atol=1e-6)
    repeats = 3 if states * samples > 20_000 else 20
    theirs = min(best_time(partial(peer, univariate), repeats) for univariate in (False, True))
    work = f"Reference smoother, {states} states, {samples:,} samples" + f", {missing:.0%} missing" * bool(missing)
    return Timing(work, best_time(ours, repeats), "statsmodels", theirs, 2)


def beside_spm():
    cases = {"convolution512": golden_convolution(golden("dem_convolution512"))}
    cases |= {name: golden_case(name) for name in ("birdsong", "lorenz", "double_well")}
    for (name, (model, data, _)), target in zip(cases.items(), (100, 20, 20, np.nan)):
        seconds = best_time(partial(pcsim.infer, model, data, lookahead=SPM_LOOKAHEAD))
        theirs = golden(f"dem_{name}")["cpu_seconds"]
        yield Timing(f"Sampled circuit, SPM's {name}", seconds, "SPM", theirs, target)
        if not model.linear:
            seconds = best_time(partial(pcsim.infer, model, data, lookahead=SPM_LOOKAHEAD, belief="point"))
            yield Timing(f"Sampled circuit with a point belief, SPM's {name}", seconds, "SPM", theirs)


def measured(work, call):
    seconds = best_time(call, 1)
    tracemalloc.start()
    call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return Timing(f"{work} ({peak / 1e6:,.0f} MB)", seconds)


def growth():
    solvers = {"Reference smoother": {"solver": "reference", "lookahead": "all"}, "Sampled circuit": {}}
    small = network(4)
    for samples in (10_000, 100_000, 1_000_000):
        data = pcsim.simulate(small, samples)
        for name, how in solvers.items():
            yield measured(f"{name}, 4 states, {samples:,} samples", partial(pcsim.infer, small, data, **how))
    for states, smoothness in ((50, 0), (100, 0), (200, 0), (20, 0.5)):
        model = network(states, smoothness)
        data, noise = pcsim.simulate(model, 200), "smooth" if smoothness else "white"
        for name, how in solvers.items():
            yield measured(f"{name}, {states} states, {noise}, 200 samples", partial(pcsim.infer, model, data, **how))


def timings() -> Iterator[Timing]:
    for states, samples in ((2, 100), (2, 1000), (2, 100_000), (10, 1000), (25, 1000), (50, 1000)):
        yield beside_statsmodels(states, samples)
    for states in (2, 10, 50):
        yield beside_statsmodels(states, 1000, 0.1)
    yield from beside_spm()
    yield from growth()


if __name__ == "__main__":
    for timing in timings():
        print(timing, flush=True)
