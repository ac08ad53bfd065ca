"""The `sampled` circuit on nonlinear models, beside SPM and a tuned extended Kalman filter."""

import numpy as np

import pcsim
from tests.circuits.test_sampled import gap
from tests.circuits.test_sampled_nonlinear import rmse
from tests.oracles.nonlinear import golden_case, song, swing, three_levels, tuned_kalman

NEW_CASES = {song: ["fast", "control"], swing: ["angle", "velocity"], three_levels: ["low", "middle", "drift"]}


def spms_cases():
    model, data, truth = golden_case("birdsong")
    run = pcsim.infer(model, data, lookahead=3)
    fast, control = (rmse(run.mean[name], truth[name], 31) for name in ("fast", "control"))
    print(f"Birdsong from bin 32, look-ahead 3: fast states {fast:.2f} (0.45), control {control:.2f} (1.0)")
    first = {key: values[:24] for key, values in data.items()}
    native, brian = (pcsim.infer(model, first, lookahead=3, engine=engine) for engine in ("native", "brian2"))
    print(f"Birdsong, 24 bins, Brian2 against native: {gap(brian, native):.1e} s.d. (1e-4)")
    for ahead in (0, 2):
        model, data, truth = golden_case("lorenz")
        lorenz = rmse(pcsim.infer(model, data, lookahead=ahead).mean["x"], truth["x"], 32)
        model, data, truth = golden_case("double_well")
        well = rmse(abs(pcsim.infer(model, data, lookahead=ahead).mean["x"]), abs(truth["x"]), 0)
        print(f"Look-ahead {ahead}: Lorenz {lorenz:.2f} (0.42); double well {well:.3f} (0.83; SPM sees 2 ahead)")


def new_cases(seeds=range(100, 120)):
    for draw, names in NEW_CASES.items():
        cases = [draw(seed) for seed in seeds]
        runs, kalman = ([(pcsim.infer(*case, record=False), case[1]) for case in cases], tuned_kalman(cases, names))
        for name in names:
            errors = [rmse(run.mean[name], data[name], 32) for run, data in runs]
            inside = [np.abs(run.mean[name] - data[name].values) < 1.645 * run.sd[name] for run, data in runs]
            print(
                f"{draw.__name__}, {name}: median RMSE {np.median(errors):.3f}, worst {max(errors):.2f}; "
                f"{np.median(errors) / kalman[name][0]:.2f}x the filter's (1.1); "
                f"intervals cover {np.mean(np.array(inside)[:, 32:]):.0%} (80-97%)"
            )


if __name__ == "__main__":
    spms_cases()
    new_cases()
