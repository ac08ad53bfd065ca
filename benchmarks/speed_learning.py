"""The speed of waking and of sleep. 100 nodes take minutes, so they run only with `--large`."""

import sys
import time
from collections.abc import Iterator
from functools import partial

import pcsim
from benchmarks.harness import Timing, best_time
from benchmarks.networks import make_network, network_model


def _network(nodes: int) -> Iterator[Timing]:
    model, data = network_model(nodes), {"y": make_network(nodes).y}
    started = time.process_time()
    awake = pcsim.wake(model, data, record=False)
    woken = time.process_time()
    pcsim.sleep(awake)
    asleep = time.process_time() - woken
    yield Timing(f"Wake, {nodes} nodes, 2,048 bins", woken - started)
    yield Timing(f"Sleep, {nodes} nodes, 2,048 bins", asleep)


def timings(large: bool = False) -> Iterator[Timing]:
    model, y = network_model(8), make_network(8, bins=16_384).y
    pcsim.sleep(pcsim.wake(model, {"y": y[:64]}))  # warms the caches
    for bins in (4096, 16_384):
        seconds = best_time(partial(pcsim.wake, model, {"y": y[:bins]}, record=False), 1)
        yield Timing(f"Wake, 8 nodes, per 1,000 of {bins:,} bins", 1000 * seconds / bins)
    for nodes in (8, 32, 100)[: 2 + large]:
        yield from _network(nodes)


if __name__ == "__main__":
    for timing in timings("--large" in sys.argv):
        print(timing, flush=True)
