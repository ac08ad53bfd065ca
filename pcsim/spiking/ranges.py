"""What a rate circuit asks of its units, and the pools of neurons that can meet it."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from pcsim.circuit.network import Circuit, Port, Probe
from pcsim.errors import InputError
from pcsim.result.estimate import Estimate
from pcsim.run.plan import Monitor, Recording
from pcsim.schemes.held.rules import FAST_TRACE, START_UP, Echo
from pcsim.spiking.code import SLOW_TRACE, TOP_RATE, Pools, coded, integrates

_NARROWING = 10  # the most that a range shrinks in a stage, since it must undo the errors of the last
_FEW, _EVEN = 6, 0.66  # pairs that even the least unit gets, if they take no more than this share of all
_CREST = 2.5  # the least range over the drive's RMS, which keeps mean rates low


class Demand(NamedTuple):
    """The drive that a population's pools must carry: what their spikes add per second, with no baseline.

    Attributes:
        lowest, highest: (stage, unit).
        moments: (3, unit), the seconds measured, and the integrals of the drive and its square.
        trace: the time constant of its trace in seconds, or 0 if it has no baseline.
    """

    lowest: np.ndarray
    highest: np.ndarray
    moments: np.ndarray
    trace: float

    def joined(self, other: "Demand") -> "Demand":
        lowest, highest = np.minimum(self.lowest, other.lowest), np.maximum(self.highest, other.highest)
        return Demand(lowest, highest, self.moments + other.moments, self.trace)

    @property
    def middle(self) -> np.ndarray:
        """(unit,), the drive that a baseline takes over: none, unless the settled drive keeps to one side."""
        low, high = self.lowest[-1], self.highest[-1]
        return np.where((low * high > 0) & (low <= high) & (self.trace > 0), (low + high) / 2, 0)

    @property
    def ranges(self) -> np.ndarray:
        """(stage, unit), the most left for spikes at that stage or later; more if the drive is steady."""
        middle = self.middle
        reach = np.maximum(np.maximum(self.highest - middle, middle - self.lowest), 1e-9 * np.abs(middle))
        mean, square = self.moments[1:] / np.maximum(self.moments[0], 1e-100)
        typical = np.sqrt(np.maximum(square - 2 * mean * middle + middle**2, 1e-200))
        return np.maximum.accumulate(np.maximum(reach, _CREST * typical)[::-1])[::-1]


class Gauge(Monitor):
    """Measures the `demands` of a rate circuit's populations as it runs."""

    def __init__(self, circuit: Circuit, echo: Echo) -> None:
        self.echo, every = echo, np.arange(circuit.steps + 1)
        self._seconds = np.diff(circuit.time_of(every))
        self.probes = {population.name: [Probe(Port(population.name), every.tolist())] for population in coded(circuit)}
        self.demands: dict[str, Demand] = {}
        for population in coded(circuit):
            nothing, trace = np.full((START_UP + 1, population.size), 1e100), SLOW_TRACE * integrates(population)
            self.demands[population.name] = Demand(nothing, -nothing, np.zeros((3, population.size)), trace)

    def report(self, estimate: Estimate) -> None:
        """It adds nothing."""

    def read(self, presentations: slice, recorded: Recording) -> None:
        stages = self.echo.stage[self.block.rows[presentations]]
        for demand, values in zip(self.demands.values(), recorded.values()):
            drive = values / (demand.trace or FAST_TRACE)
            if demand.trace:
                motion = np.diff(values, axis=1) / np.where(self._seconds > 0, self._seconds, np.inf)[:, None]
                drive = (drive[:, 1:] + drive[:, :-1]) / 2 + motion
            for stage in np.unique(stages):
                part = drive[stages == stage]
                demand.lowest[stage] = np.minimum(demand.lowest[stage], part.min((0, 1)))
                demand.highest[stage] = np.maximum(demand.highest[stage], part.max((0, 1)))
                if stage == START_UP:
                    part = part[:, : len(self._seconds)]
                    demand.moments[:] += [self._seconds @ (part**power).sum(0) for power in range(3)]


def share_out(neurons: int, claims: Mapping[str, np.ndarray], few: int = _FEW) -> dict[str, np.ndarray]:
    """Pairs of neurons for each unit, in proportion to its claim, but a `few` if it has any claim."""
    claim, pairs = np.concatenate(list(claims.values())), neurons // 2
    if pairs < len(claim):
        raise InputError(
            f"neurons: this circuit has {len(claim):,} units, and each needs an ON and an OFF neuron. "
            f"Give at least {2 * len(claim):,}, and for accuracy about {30 * len(claim):,}."
        )
    counts, claimed = np.full(len(claim), 1 + (pairs >= 4 * len(claim))), claim > 0
    pairs, largest = pairs - counts[~claimed].sum(), np.sort(claim[claimed])[::-1]
    least = int(np.clip(pairs * _EVEN // len(largest), 1, few))
    scale = np.min((pairs - least * np.arange(len(largest))[::-1]) / np.cumsum(largest))
    edges = np.rint(np.cumsum(np.maximum(scale * claim[claimed] - least, 0))).astype(int)
    counts[claimed] = least + np.diff(edges, prepend=0)
    return dict(zip(claims, np.split(counts, np.cumsum([len(each) for each in claims.values()])[:-1])))


def pools_for(demand: Demand, pairs: np.ndarray, headroom: np.ndarray | float, least: np.ndarray | float) -> Pools:
    """Quanta (stage, unit) with which the top rate carries `headroom` times the range, or times `least`."""
    ranges = np.maximum(demand.ranges, least)
    for stage in range(1, START_UP):
        ranges[stage] = np.maximum(ranges[stage], ranges[stage - 1] / _NARROWING)
    return Pools(pairs, headroom * ranges / (pairs * TOP_RATE), demand.middle * demand.trace)
