"""A window circuit whose synapses follow what is learnt, and the data and dreams that it is shown."""

from typing import Any, NamedTuple

import numpy as np

from pcsim.circuit.network import Diverged, Port
from pcsim.data.trial import Trial
from pcsim.discretisation.latents import Clock
from pcsim.engines.rows import RowMachine
from pcsim.errors import DataError, NumericalError
from pcsim.learning.hebbian.statistics import Statistics
from pcsim.run.dreams import Dreams
from pcsim.schemes.window.layout import Lanes, Start, WindowShape
from pcsim.schemes.window.presenting import ROUNDING, Entering
from pcsim.schemes.window.scaling import Scaling
from pcsim.schemes.window.wiring import WindowWiring

LANES = 8  # half a vector of single precision
_FURTHEST = 5.0  # times the RMS of the data's states: where a dream is put back, which a stable one seldom reaches
_LOUDEST = 1.25  # times their power, for many states together; a runaway mode would swamp the curvature
_ROUNDS = 5  # of synaptic scaling, after each change

Shown = dict[Port, np.ndarray]  # (presentation, row, lane)


class Showing(NamedTuple):
    """Samples a tick apart, with their known inputs and time, or `drives`. All are (presentation, row, lane)."""

    shown: Shown
    drives: np.ndarray

    def at(self, index: Any) -> "Showing":
        return Showing({port: rows[index] for port, rows in self.shown.items()}, self.drives[index])


def usual_interval(trials: list[Trial]) -> float:
    """Every interval must be a whole number of them."""
    tick = Clock(max(trials, key=len).time).tick
    for trial in trials:
        lengths = np.diff(trial.time) / tick
        if (np.abs(lengths - np.rint(lengths).clip(1)) > ROUNDING * lengths).any():
            raise DataError('time: the window circuit cannot learn from uneven times. Use scheme="sampled".')
    return tick


class Plastic:
    """Only the `kept` weights have synapses. Each of its lanes watches a record of its own, from a free start.

    Attributes:
        put_back: the share of the latest dreams' samples at which they had outgrown the data.
    """

    put_back = 0.0

    def __init__(
        self, statistics: Statistics, vector: np.ndarray, kept: np.ndarray, tick: float, shape: WindowShape, whole: bool
    ) -> None:
        self.statistics, self.model = statistics, statistics.unknowns.at(vector)
        self.kept, dynamics = kept[: len(self.model.weights)], self.model.dynamics
        zeros, drives = (
            np.zeros(dynamics.parts["states"].stop),
            dynamics.parts["time"].stop - dynamics.parts["inputs"].start,
        )
        start = Start(zeros, zeros, zeros == 0, np.zeros(drives))
        self.wiring = WindowWiring(self.model, tick, shape, Lanes(LANES, checked=False), start, 0, self.kept, whole)
        self._scaling = Scaling(self.wiring)
        self.circuit = self.wiring.circuit(self._scaling.scales())
        self.machine = RowMachine(self.circuit, [])
        statistics.listen(self.wiring)

    def retune(self, vector: np.ndarray) -> None:
        self.model = model = self.statistics.unknowns.at(vector)
        self._scaling.retune(model)
        weights = {name: formula(model.weights) for name, formula in self.wiring.formulas.items()}
        self.machine.change(weights | self.wiring.noise_levels(model) | self._scaling.scales(_ROUNDS))

    def heard(self, trial: Trial, multiple: int, least: int = 0) -> Showing:
        """In one lane. At `least` so many empty samples follow it, up to a `multiple` in all."""
        lengths = np.diff(trial.time, prepend=trial.time[0]) / self.wiring.tick
        block = Entering(self.wiring, trial, lengths, slice(0, len(trial)))
        padding = [(0, least + -(len(block.rows) + least) % multiple), (0, 0), (0, 0)]
        shown = {
            port: np.pad(rows[:, :, 0].astype(np.float32), padding, "edge" if port.variable == "given" else "constant")
            for port, rows in block.inputs.items()
            if port.variable != "entering"
        }
        kicks = {
            Port(f"{x}.error", "given"): self.wiring.populations[f"{x}.error"].rows for x in self.model.dynamics.states
        }
        count = len(block.rows) + padding[0][1]
        shown |= {port: np.broadcast_to(np.float32(0), (count, rows, 1)) for port, rows in kicks.items()}
        return Showing(shown, np.pad(block.drives[:, :, None], padding, "edge"))

    def dreams(self, lanes: int, random: np.random.Generator) -> Dreams:
        dreams = Dreams(self.statistics.unknowns.model, self.wiring.tick, lanes, random, self.kept)
        dreams.retune(self.model)
        return dreams

    def dreamt(self, dreams: Dreams, like: Showing, size: np.ndarray) -> Shown:
        """Dreams with those inputs and missing values.

        One that runs far past the `size` of the data's states is put back. Its errors are told of the jump, so that
        it teaches nothing false, and an unstable model's dreams stay as informative as a stable one's.
        """
        size = np.where(size > 0, size, np.inf)
        dynamics, limit, samples, jumps = self.model.dynamics, _FURTHEST * size[:, None], [], []
        for drives in like.drives:
            power = ((dreams.states / size[:, None]) ** 2).mean(0) / (_LOUDEST + _FURTHEST**2 / len(size))
            jumps.append((dreams.states / np.sqrt(power.clip(1))).clip(-limit, limit) - dreams.states)
            dreams.states[:] += jumps[-1]
            samples.append(dreams.step(1.0, drives)[1])
        shown, outputs, jumped = dict(like.shown), np.array(samples), np.array(jumps, np.float32)
        self.put_back = float(jumped.any(1).mean())
        for name, span in dynamics.observed.items():
            shown[Port(f"{name}.sense")] = outputs[:, span] * shown[Port(f"{name}.error", "present")]
        for name, span in dynamics.states.items() if jumped.any() else ():
            kicks = jumped[:, span, None] * self.wiring.nodes.slope[:, -1:].astype(np.float32)
            shown[Port(f"{name}.error", "given")] = kicks.reshape(len(kicks), -1, kicks.shape[-1])
        return shown

    def settle(self, inputs: dict[Port, np.ndarray]) -> list[np.ndarray]:
        """On (row, lag, lane) inputs, and give the units that the statistics need."""
        try:
            list(self.machine.run({port: rows[None] for port, rows in inputs.items()}))
        except Diverged as error:
            raise NumericalError(
                f'while learning, the window circuit diverged ({error}). Use scheme="sampled".'
            ) from None
        return self.statistics.activity(self.machine.read)

    def states(self) -> np.ndarray:
        """(state, lag, lane)"""
        return np.concatenate([self.wiring.read(self.machine.read, x, False)[:, 0] for x in self.model.dynamics.states])
