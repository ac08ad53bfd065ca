"""500 runs on two workers against one, in wall time from the call to the table. Needs two idle cores."""

import tempfile
import time
from collections.abc import Iterator

import numpy as np
import pandas as pd

import pcsim
from benchmarks.harness import Timing


def _timed(workers: int, seeds: int) -> tuple[float, pd.DataFrame]:
    model, over = pcsim.load_model("convolution"), {"y.noise": np.geomspace(0.01, 0.1, 10)}
    with tempfile.TemporaryDirectory() as folder:
        started = time.perf_counter()
        table = pcsim.sweep(model, over=over, seeds=seeds, time=np.arange(300), out=folder, workers=workers)
        return time.perf_counter() - started, table


def timings() -> Iterator[Timing]:
    import distributed  # noqa: F401  (so that neither timing pays for the import)

    _timed(0, 1)  # fills the compiler's cache
    (one, first), (two, second) = _timed(1, 50), _timed(2, 50)
    pd.testing.assert_frame_equal(first, second, check_exact=True)
    yield Timing("500 runs on two workers, start-up included (wall time)", two, "one worker", one, 1.7)


if __name__ == "__main__":
    for timing in timings():
        print(timing)
