"""A window's settings, its lanes, and where its units lie."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from pcsim.circuit.network import Population, Port
from pcsim.circuit.rules import Reader
from pcsim.model.model import Model
from pcsim.schemes.window.collocation import radau
from pcsim.schemes.window.levels import CLOCK, Level, levels_of

WINDOW = "window"  # the population of gates
ANSWER, HASTY, SHORT, TWIN = range(4)  # kinds of lane
_SCATTERED = 32  # draws from the start


class WindowShape(NamedTuple):
    """A window's settings.

    Attributes:
        longest: the most ticks that an interval may last, or 0 if each is one tick.
        arrival_sd: by state or for all, how far the oldest states may still move.
        margin: by which gains allow for a nonlinear equation's slopes to grow.
    """

    lags: int
    nodes: int
    steps: int
    longest: float = 0.0
    arrival_sd: Any = 0.0
    margin: float = 1.0


class Lanes(NamedTuple):
    """A lane for each record; then, if `checked`, a hasty one and a short one for each; and last, the first's `twins`.

    Before the twins come any `idle` lanes, since those that fill whole vectors run twice as fast.
    """

    records: int = 1
    checked: bool = True
    twins: int = 0
    idle: int = 0

    @property
    def size(self) -> int:
        return self.records * (1 + 2 * self.checked) + self.idle + self.twins

    @property
    def kinds(self) -> np.ndarray:
        counts = self.records, self.records * self.checked, self.records * self.checked, self.idle, self.twins
        return np.repeat([ANSWER, HASTY, SHORT, ANSWER, TWIN], counts)

    @property
    def record(self) -> np.ndarray:
        """(lane,), the record that each watches."""
        return np.arange(self.size) % self.records * (self.kinds != TWIN)


class Start(NamedTuple):
    """The states' prior, by channel.

    Attributes:
        diffuse: where there is none, so that `sd` only scatters the twins.
        drives: the known inputs and the time at the first sample.
    """

    mean: np.ndarray
    sd: np.ndarray
    diffuse: np.ndarray
    drives: np.ndarray


class Rows(NamedTuple):
    """Some populations end to end, and the row in them of each (unit, node)."""

    populations: tuple[str, ...]
    place: np.ndarray

    def ports(self, variable: str = "value") -> tuple[Port, ...]:
        return tuple(Port(name, variable) for name in self.populations)


class WindowLayout:
    """What a window's wiring fills in.

    Attributes:
        values, errors: by name and whether at the nodes, where a variable's units lie.
        reach: (lane,), how many lags are open.
        span: the lags of most rows. Those past the window are frozen, and go on sending their last message.
    """

    def __init__(self, model: Model, tick: float, shape: WindowShape, lanes: Lanes, start: Start) -> None:
        self.model, self.tick, self.shape, self.lanes, self.start = model, tick, shape, lanes, start
        self.nodes = radau(shape.nodes)
        self.levels = levels_of(model, tick, self.nodes, bool(shape.longest))
        self.tethered = bool(np.any(shape.arrival_sd))
        self.reach = np.where((lanes.kinds == SHORT) & (shape.lags > 2), shape.lags - shape.lags // 2, shape.lags)
        self.span = shape.lags + max([1, *(level.taps.ahead for level in self.levels if level.taps)]) * bool(
            shape.nodes
        )
        self.populations: dict[str, Population] = {}
        self.values, self.errors = dict[tuple[str, bool], Rows](), dict[tuple[str, bool], Rows]()

    def own_errors(self, level: Level) -> Rows:
        """Those that have its white noise as their leak: a state's at the nodes, and any other's at the sample."""
        return self.errors[level.name, level.role == "state"]

    def read(self, read: Reader, name: str, at_nodes: bool) -> np.ndarray:
        """A variable's prediction units in the window, (unit, node, lag, lane)."""
        rows = self.values[name, at_nodes]
        return np.concatenate([read(port)[:, : self.shape.lags] for port in rows.ports()])[rows.place]

    @cached_property
    def scatter(self) -> dict[str, np.ndarray]:
        """Each variable's (unit, draw) at the start. The first draw has no noise."""
        model, dynamics, start = self.model, self.model.dynamics, self.start
        sd = np.concatenate([start.sd, *(variable.noise for variable in model.having("state", "cause", "output"))])
        draws = sd * np.random.default_rng(0).standard_normal((_SCATTERED, len(sd)))
        draws[0] = 0
        draws[:, : len(start.mean)] += start.mean
        fixed = np.tile(np.append(start.drives, model.weights), (_SCATTERED, 1))
        values = np.nan_to_num(dynamics.readout(np.hstack([draws, fixed])), posinf=0, neginf=0).T
        known = dynamics.inputs | {CLOCK: slice(len(start.drives) - 1, len(start.drives))}
        return {name: fixed.T[span] for name, span in known.items()} | {
            name: values[span] for name, span in dynamics.reported.items()
        }
