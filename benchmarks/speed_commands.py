"""Whole processes, start-up included: cold, with an empty cache, and warm."""

import os
import resource
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.harness import Timing

COMMANDS = [
    "simulate convolution --samples 200 --out small.csv",
    "infer convolution small.csv --solver reference --out exact.nc",
    "infer convolution small.csv --out rate.nc",
    "infer convolution small.csv --scheme continuous --lookahead 3 --out continuous.nc",
    "infer convolution small.csv --solver spiking --out spiking.nc",
    "plot rate.nc --reference exact.nc",
    "compare convolution --lookahead 3",
    "simulate birdsong --samples 128 --out song.csv",
    "infer birdsong song.csv --lookahead 3 --out song.nc",
    "simulate network --samples 1000 --out network.csv",
    "learn network network.csv --sleep",
    "compare geyser",
    "simulate convolution --samples 100000 --out large.csv",
    "infer convolution large.csv --out large.nc",
]


def process_time(arguments, folder=None, **environment):
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run(
        [sys.executable, *arguments], cwd=folder, env=os.environ | environment, check=True, capture_output=True
    )
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def start_up():
    def least(*arguments):
        return min(process_time(arguments) for _ in range(5))

    numpy = least("-c", "import numpy")
    yield Timing("pcsim --help", least("-m", "pcsim", "--help"), "import numpy", numpy, 1 / 3)
    yield Timing("import pcsim", least("-c", "import pcsim"), "import numpy", numpy, 1 / 3)


def timings() -> Iterator[Timing]:
    """The commands share one cache, so each first run compiles only what those before it have not."""
    yield from start_up()
    with tempfile.TemporaryDirectory() as folder:
        cache = Path(folder) / "cache"
        for command in COMMANDS:
            arguments = ["-m", "pcsim", *command.split()]
            first = process_time(arguments, folder, NUMBA_CACHE_DIR=str(cache))
            compiled = {path: path.stat().st_mtime_ns for path in cache.rglob("*.nbc")}
            second = process_time(arguments, folder, NUMBA_CACHE_DIR=str(cache))
            assert compiled == {path: path.stat().st_mtime_ns for path in cache.rglob("*.nbc")}, "it compiled again"
            yield Timing(f"pcsim {command.partition(' --out')[0]}", second, "first run", first)


if __name__ == "__main__":
    for timing in timings():
        print(timing, flush=True)
