"""Reading the window: its newest units, its twins' spread, its action, and whether it has settled."""

import numpy as np

from pcsim.circuit.network import Circuit, Port, Probe
from pcsim.circuit.rules import Block
from pcsim.result.estimate import Estimate
from pcsim.run.plan import Detail, Readout, Recording
from pcsim.schemes.window.action import Action
from pcsim.schemes.window.collocation import lagrange
from pcsim.schemes.window.layout import Rows, WindowLayout
from pcsim.schemes.window.settling import Settling

_MOTION = 2  # derivatives; a polynomial's higher ones are poor at the end of its interval
_TRACED_VALUES, _TRACED_STEPS = 20_000, 33  # what the action may read at each sample, and at how many steps
# Squares of twins' deviations that an s.d. rests on: at least, even where that blurs it in time; and at most.
_FEWEST_SQUARES, _MOST_SQUARES = 24, 1024
_ASTRAY = 36.0  # times the twins' median square, or 4 s.d.: the most that one which has lost its way may add
_SUDDEN = 50.0  # times; a variance that has fallen further than this is not averaged with its past


def reported(layout: WindowLayout, steps: int, lags: int) -> list[Probe]:
    """Probes of what a result reports, to be reshaped as (channel, lag, lane)."""
    probes, lanes = [], np.arange(layout.lanes.size)
    for name in layout.model.dynamics.reported:
        population = layout.populations[f"{name}.prediction"]
        units = population.lags * np.arange(population.rows)[:, None] + np.arange(lags)
        probes.append(Probe(Port(population.name), (steps,), (units[..., None] + population.size * lanes).ravel()))
    return probes


class WindowReadout(Readout):
    """`_held` is the lanes' units for the latest samples, the newest first; `_places` is where each now lies."""

    carried = ("_held", "_places", "_variance", "_count", "_alike", "_pattern", "_staying", "_gained")

    def __init__(self, layout: WindowLayout, circuit: Circuit, lookahead: int, settling: Settling) -> None:
        self.layout, self.lag, self.phases, self._steps = layout, lookahead, circuit.phases, circuit.steps
        self._settling, self._action, model = settling, Action(layout, circuit), layout.model
        self._depth = layout.shape.lags if lookahead and model.time else min(lookahead + 1, layout.shape.lags)
        channels = sum(model.variables[name].size for name in model.dynamics.reported)
        self._held, self._places = np.zeros((lookahead + 1, channels, layout.lanes.size)), np.arange(lookahead + 1)
        self._variance, self._count, self._alike, self._pattern = np.zeros(self._held.shape[:2]), 0, 0, b""
        self._staying = self._gained = 0.0
        self.place_probes("usual")

    def parts(self) -> list[Settling]:
        return [self._settling]

    def place_probes(self, detail: Detail) -> None:
        count = 1 if detail == "last" else np.clip(_TRACED_VALUES // self._action.size, 2, _TRACED_STEPS)
        self.energy_steps = np.unique(np.linspace(self._steps, 2, count).round().astype(int)).tolist()
        self.probes = self._action.probes(self.energy_steps) | {
            "reported": reported(self.layout, self._steps, self._depth)
        }
        if self.layout.shape.nodes:
            paths = (self.layout.values[name, True] for name in self.layout.model.dynamics.reported)
            self.probes["nodes"] = [probe for rows in paths for probe in self._newest(rows, 0)]
            starts = (self.layout.values[name, False] for name in self.layout.model.dynamics.states)
            self.probes["starts"] = [probe for rows in starts for probe in self._newest(rows, 1)]

    def _newest(self, rows: Rows, lag: int) -> list[Probe]:
        populations = (self.layout.populations[name] for name in rows.populations)
        return [Probe(Port(p.name), (self._steps,), p.lags * np.arange(p.rows) + lag) for p in populations]

    def begin(self, block: Block) -> None:
        self.block, self._rows = block, list[tuple]()

    def read(self, presentations: slice, recorded: Recording) -> None:
        self.energy, sensory, leaving = self._action(recorded)
        sensory, leaving = sensory[:, -1], leaving[:, -1]
        units = recorded["reported"].reshape(len(sensory), -1, self._depth, self.layout.lanes.size)
        motion = self._motion(recorded) if "nodes" in recorded else np.zeros((len(sensory), 0))
        for k, row in enumerate(self.block.rows[presentations]):
            self._gained += self.energy[k, -1] - self._staying
            self._staying, self._places = self.energy[k, -1] - leaving[k], self._places + 1
            if arrives := self.block.arrives[presentations.start + k]:
                self._held, self._places = np.roll(self._held, 1, 0), np.append(0, self._places[:-1])
            inside = self._places < self._depth
            self._held[inside] = units[k].swapaxes(0, 1)[self._places[inside]]
            if arrives:
                self._average(row)
                if self._count > self.lag:
                    self._settling.check(self.block.trial.time[row], self._held[-1, :, :3], self._variance[-1])
                own = self._held[-1, :, 0].copy(), np.sqrt(self._variance[-1]), motion[k]
                self._rows.append((*own, self.energy[k, -1], sensory[k], self._gained, self._held[0, :, 0].copy()))
                self._gained = 0.0

    def _average(self, row: int) -> None:
        """Each unit averages its twins' squares: for longer, the longer that samples have been alike."""
        twins, block = self.layout.lanes.twins, self.block
        pattern = np.isnan(block.trial.observed[row]).tobytes() + block.lengths[row].round(2).tobytes()  # type: ignore[attr-defined]
        self._alike = (self._alike + 1) * (pattern == self._pattern and self.layout.model.dynamics.invariant)
        self._pattern, self._count = pattern, self._count + 1
        memory = np.clip((self._alike - self.lag) / 4, _FEWEST_SQUARES / twins, _MOST_SQUARES / twins)
        memory = np.clip((self._count - np.arange(self.lag + 1) + 2) / 3, 1, max(memory, 1))[:, None]
        squares = (self._held[:, :, -twins:] - self._held[:, :, :1]) ** 2
        if not self.layout.model.linear:
            squares = np.minimum(squares, _ASTRAY * np.median(squares, 2, keepdims=True))
        squares = squares.mean(2)
        self._variance = np.minimum(self._variance + (squares - self._variance) / memory, _SUDDEN * squares)

    def _motion(self, recorded: Recording) -> np.ndarray:
        """(presentation, order, channel), the derivatives of the polynomials through the newest interval's nodes."""
        layout, places, first, parts = self.layout, self.layout.nodes.places, 0, []
        spans, interval = layout.model.dynamics.states, layout.tick * recorded["gates"][:, 0, :1, None]
        for name in layout.model.dynamics.reported:
            index = layout.values[name, True].place
            values, at = recorded["nodes"][:, 0, first + index], places
            if name in spans:
                values, at = np.dstack([values, recorded["starts"][:, 0, spans[name]]]), np.append(places, 0)
            slopes = np.vstack([lagrange(at, np.ones(1), order) for order in range(1, _MOTION + 1)])
            parts.append(np.einsum("on,pcn->poc", slopes, values))
            first += index.size
        return np.concatenate(parts, 2) / interval ** np.arange(1, _MOTION + 1)[:, None]

    def report(self, estimate: Estimate) -> None:
        estimate.mean, estimate.sd, motion, energy, sensory, action, newest = map(np.array, zip(*self._rows))
        if motion.size:
            estimate.motion = np.concatenate([newest[:, None], motion], 1)
        seen = np.isfinite(self.block.trial.observed).sum(1)
        estimate.series |= {
            "free_energy": energy,
            "accuracy": -sensory,
            "complexity": energy - sensory,
            "action": action,
        }
        estimate.series["misfit"] = np.divide(2 * action.clip(0), seen, np.full(len(seen), np.nan), where=seen > 0)
        if not self.layout.model.linear:
            estimate.facts["seeks_mode"] = True

    def pending(self) -> Estimate:
        return Estimate(self._held[-2::-1, :, 0], np.sqrt(self._variance[-2::-1]))
