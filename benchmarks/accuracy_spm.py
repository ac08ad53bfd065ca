"""Each rate circuit beside SPM, on SPM's own records and at its look-ahead."""

import numpy as np

import pcsim
from benchmarks.harness import SPM_LOOKAHEAD, golden
from tests.oracles.linear import golden_convolution
from tests.oracles.nonlinear import golden_case

SCHEMES = ("sampled", "continuous", "local")


def show(label, name, case, variable, spm, first=0, magnitude=False):
    """RMS errors from the row `first` on. `spm` picks the variable from SPM's outputs, each (time, channel).

    A mixture's mean lies between its modes, so its `magnitude` is the root of its mean square.
    """
    model, data, truth = case
    runs = [pcsim.infer(model, data, scheme=scheme, lookahead=SPM_LOOKAHEAD) for scheme in SCHEMES]
    means, shown = [run.mean[variable] for run in runs], np.abs if magnitude else np.asarray
    if magnitude:
        means[0] = np.hypot(means[0], runs[0].sd[variable])
    means.append(spm({key: np.transpose(value) for key, value in golden(f"dem_{name}")["outputs"].items()}))
    errors = [np.sqrt(np.mean((shown(np.asarray(mean)) - shown(truth[variable]))[first:] ** 2)) for mean in means]
    print(f"{label:<44}", *(f"{error:>10.3g}" for error in errors), flush=True)


if __name__ == "__main__":
    print(f"{'RMS error':<44}", *(f"{name:>10}" for name in (*SCHEMES, "SPM")))
    model, data, states = golden_convolution(golden("dem_convolution512"))
    show("Convolution, states", "convolution512", (model, data, {"x": states}), "x", lambda spm: spm["x"])
    for stretch, first in (("from bin 32", 31), ("last quarter", 96)):
        song = golden_case("birdsong")
        show(f"Birdsong, fast states, {stretch}", "birdsong", song, "fast", lambda spm: spm["x"][:, :3], first)
        show(f"Birdsong, control, {stretch}", "birdsong", song, "control", lambda spm: spm["v"], first)
    for stretch, first in (("second half", 32), ("last quarter", 48)):
        show(f"Lorenz, {stretch}", "lorenz", golden_case("lorenz"), "x", lambda spm: spm["x"], first)
    show("Double well, magnitude", "double_well", golden_case("double_well"), "x", lambda spm: spm["x"], magnitude=True)
