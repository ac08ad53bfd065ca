"""Dreams: a model's descending pathway run on noise, in many lanes at once. A sparse model's stay sparse."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache, partial

import numpy as np

from pcsim.circuit.builder import Builder, units
from pcsim.circuit.network import Diverged, Phase, Port
from pcsim.engines.rows import RowMachine
from pcsim.errors import NumericalError
from pcsim.model.model import Model
from pcsim.model.noise import Bumps, Chain, matern_chain
from pcsim.model.quantities import Variable
from pcsim.model.tape import evaluate
from pcsim.support import limits

_STATES = units("prediction", "dvalue/dt = length * flow")
_HELD = units("sense", held=("value",))
_SHOWN = units("readout", "value = side")
STATES, _DRIVES = Port("states"), Port("drives")  # the drives are the noises, known inputs and time

Noise = Callable[[np.ndarray, float], np.ndarray]  # at these rising ticks, so far apart: (tick, channel, lane)


class Dreams:
    """Independent runs of a model, each from a draw of its start. A state with no `start_sd` begins at its start.

    Attributes:
        loudness: (lane,), multiplies all the noise.
        fineness: the least steps a tick. Noise is held over a step, which at 4 takes 1% from the variance it causes.
    """

    fineness = 4

    def __init__(
        self, model: Model, tick: float, lanes: int, random: np.random.Generator, kept: np.ndarray | None = None
    ) -> None:
        """If it is told which learnt weights are `kept`, it can `retune` them, and has single precision."""
        self.tick, self.random, self.loudness, self._ticks = tick, random, np.ones(lanes, np.float32), 0.0
        self._dtype, dynamics = np.dtype(float if kept is None else np.float32), model.dynamics
        builder, parts = Builder(() if kept is None else model.weights), dynamics.parts
        builder.place(_STATES, STATES.population, max(parts["states"].stop, 1))
        builder.place(_HELD, _DRIVES.population, parts["time"].stop - parts["states"].stop)
        symbols = np.concatenate([builder.symbols(STATES)[: parts["states"].stop], builder.symbols(_DRIVES)])
        states, noises, inputs = (
            {name: symbols[parts[part]][span] for name, span in spans.items()}
            for part, spans in (("states", dynamics.states), ("noises", dynamics.noises), ("inputs", dynamics.inputs))
        )
        weights = model.weights if kept is None else np.where(kept, builder.weights, 0.0)
        sides = dynamics.right_sides(builder.graph, states | inputs | {"t": symbols[-1:]}, weights, noises)
        values = {name: sides[name] + noise for name, noise in noises.items()}
        builder.wire("flow", [Port(STATES.population, "flow")], [item for name in states for item in values[name]])
        values |= states | {name: sides[name] for name in dynamics.observed}
        shown = [item for name in dynamics.reported for item in values[name]]
        self._shown = builder.place(_SHOWN, "shown", len(shown))
        builder.wire("shown", [self._shown._replace(variable="side")], shown)
        circuit = builder.circuit([Phase("step", 1.0, 1)], {"length": 0.0})
        self._machine = RowMachine(replace(circuit, lanes=lanes, single=kept is not None), [], reads=[self._shown])
        self._formulas, self._count, self._last = builder.formulas, parts["states"].stop, np.empty(0)
        self.retune(model)
        self._noises = [self._noise(variable) for variable in model.having("state", "cause", "output")]
        for state in model.having("state"):
            mean, sd = (np.zeros(state.size) if part is None else part for part in (state.start, state.start_sd))
            self.states[dynamics.states[state.name]] = mean[:, None] + sd[:, None] * self._normal(state.size)

    @property
    def states(self) -> np.ndarray:
        """(state, lane), which may be set."""
        return self._machine.read(STATES)[: self._count, 0]

    def retune(self, model: Model) -> None:
        """Take that model's learnt weights and noise levels."""
        self.model, self._rate = model, 0.0
        self._machine.change({name: formula(model.weights) for name, formula in self._formulas.items()})
        levels = np.concatenate([variable.noise for variable in model.having("state", "cause", "output")])
        self._levels = levels[:, None].astype(self._dtype)

    def step(self, ticks: float, drives: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """What is reported, and the sample, each (channel, lane), so many ticks on.

        `drives` is (known input and then the time, lane or 1). The first sample is 0 ticks on.
        """
        model, dynamics, lanes = self.model, self.model.dynamics, len(self.loudness)
        drives = np.broadcast_to(drives, (len(drives), lanes))
        start = self._last if self._last.size else drives
        held = np.array([known.hold for known in model.having("input") for _ in range(known.size)] + [False])
        end, self._last = np.where(held[:, None], start, drives), drives
        for shares, length in self._pieces(ticks, start):
            noises = self._drawn(self._ticks + ticks * shares, length)
            known = start + shares[:, None, None] * (end - start)
            self._machine.change({"length": length * self.tick})
            try:
                list(self._machine.run({_DRIVES: np.concatenate([noises, known], 1, dtype=self._dtype)[:, :, None]}))
            except Diverged:
                raise NumericalError(f"by time {known[-1, -1, 0]:g}, the model's own states diverged.") from None
        self._ticks += ticks
        noises = self._drawn(np.array([self._ticks]), 0.0)[0]
        self._machine.change({_DRIVES: np.concatenate([noises, drives])[:, None]})
        hidden, samples = self._machine.read(self._shown)[:, 0].copy(), []
        for output in model.having("output"):
            span = dynamics.noises[output.name]
            floor = output.floor * self._levels[span] * self._normal(output.size) if output.smoothness else 0
            samples.append(hidden[span] + noises[span] + floor * self.loudness)
        return hidden, np.concatenate(samples)

    def _pieces(self, ticks: float, drives: np.ndarray) -> Iterator[tuple[np.ndarray, float]]:
        """Stretches of at most a tick: the middles of their steps as shares of the whole, and a step's ticks."""
        pieces = math.ceil(ticks - 1e-9) if self._count else 0
        for piece in range(pieces):
            steps = math.ceil(ticks / pieces * self._steps_a_tick(drives))
            if steps * pieces > limits.INTEGRATION_STEPS:
                raise NumericalError(f"by time {drives[-1, 0]:g}, the model's own states moved too fast to follow.")
            yield (piece + (np.arange(steps) + 0.5) / steps) / pieces, ticks / pieces / steps

    def _steps_a_tick(self, drives: np.ndarray) -> float:
        """Enough for the roughest noise, and for the fastest rate that Gershgorin's bound allows."""
        model, dynamics = self.model, self.model.dynamics
        if not self._rate or not dynamics.invariant:
            lanes = 1 if dynamics.invariant else len(self.loudness)
            parts = self.states, 0 * self._levels, drives, model.weights[:, None]
            points = np.concatenate([np.broadcast_to(part[:, :lanes], (len(part), lanes)) for part in parts]).T
            slopes, flow = evaluate(dynamics.flow.slopes.tape, points)[:, self._count :], dynamics.flow.slopes
            sizes = np.nan_to_num(np.abs(slopes).max(0)) * (flow.columns < self._count)
            smooth = [self.tick / v.smoothness for v in model.having("state", "cause") if v.smoothness]
            self._rate = max(self.fineness, self.tick * np.bincount(flow.rows, sizes, 1).max(), *smooth)
        return self._rate

    def _drawn(self, ticks: np.ndarray, length: float) -> np.ndarray:
        return np.concatenate([noise(ticks, length) for noise in self._noises], 1) * (self._levels * self.loudness)

    def _normal(self, *shape: int) -> np.ndarray:
        return self.random.standard_normal((*shape, len(self.loudness)), self._dtype)  # type: ignore[arg-type]

    def _noise(self, variable: Variable) -> Noise:
        """Of s.d. 1. A length of 0 is a sample, and only samples ask for an output's noise unless others feel it."""
        size, felt = variable.size, any(variable.name in used for used in self.model.dynamics.parents.values())
        if variable.smoothness and variable.kernel == "gaussian":
            noise = self._from_bumps(Bumps(variable.smoothness, self.tick), size)
        elif variable.smoothness:
            noise = self._from_chain(matern_chain(variable.smoothness / self.tick, variable.kernel), size)
        elif variable.role == "state":
            return lambda ticks, length: self._normal(len(ticks), size) * float(length and (length * self.tick) ** -0.5)
        else:
            noise = self._held(size)
        if variable.role != "output" or felt:
            return noise
        silence = partial(np.zeros, dtype=self._dtype)
        return lambda ticks, length: silence((len(ticks), size, len(self.loudness))) if length else noise(ticks, length)

    def _held(self, size: int) -> Noise:
        value = self._normal(size)

        def noise(ticks: np.ndarray, length: float) -> np.ndarray:
            if not length:
                value[:] = self._normal(size)
            return np.broadcast_to(value, (len(ticks), *value.shape))

        return noise

    def _from_bumps(self, bumps: Bumps, size: int) -> Noise:
        count = bumps.size + math.ceil(1 / bumps.spacing)
        ring, newest = self._normal(count, size), bumps.newest(0)

        def noise(ticks: np.ndarray, length: float) -> np.ndarray:
            nonlocal newest
            before, newest = newest, bumps.newest(ticks[-1])
            fresh = np.arange(max(before, newest - count) + 1, newest + 1) % count
            ring[fresh], heights = self._normal(len(fresh), size), np.empty((len(ticks), count), self._dtype)
            heights[:, (newest - np.arange(count)) % count] = bumps.heights(ticks, newest, count).round(9)
            return np.tensordot(heights, ring, 1)

        return noise

    def _from_chain(self, chain: Chain, size: int) -> Noise:
        from scipy.linalg import expm

        state, now = self._normal(chain.size, size), 0.0

        @cache
        def transition(ticks: float) -> np.ndarray:
            decay = expm(chain.drift * ticks)
            variances, axes = np.linalg.eigh(np.eye(chain.size) - decay @ decay.T)
            return np.hstack([decay, axes * np.sqrt(variances.clip(0))])

        def noise(ticks: np.ndarray, length: float) -> np.ndarray:
            nonlocal now
            values = []
            for tick in ticks:
                both = np.concatenate([state, self._normal(chain.size, size)])
                state[:], now = np.tensordot(transition(round(tick - now, 9)), both, 1), tick
                values.append(state[0].copy())
            return np.array(values)

        return noise
