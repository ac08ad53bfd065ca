"""The neural code: one transformation from any rate circuit to a spiking one.

Each unit becomes a pool of ON and OFF neurons around one shared dendrite. Its `value` becomes the synaptic
trace of the pool's spikes: it decays, and jumps up or down by a quantum at each. Every projection from the
unit therefore carries filtered spikes. The dendrite works out the spikes that the rate equation wants,
keeps count of those still owed, and drives the neurons with both. Their thresholds are staggered and
their resets deep, so they take turns.
"""

import zlib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from pcsim.circuit.network import SPIKE, Circuit, Firing, Population, Port, Projection
from pcsim.errors import InputError
from pcsim.model.syntax import parse_equations
from pcsim.schemes.held.rules import FAST_TRACE
from pcsim.schemes.links import SHARED

MEMBRANE, REFRACTORY = 0.02, 0.0035  # seconds
TOP_RATE = 1 / REFRACTORY
SLOW_TRACE = 0.8  # seconds: the spikes' trace in units that integrate
_DEBT = 0.003  # seconds at the top rate that a pool may owe, beyond 3 spikes; the rest is lost
_NEVER = 1e30  # the threshold of a killed neuron
_URGENCY = 200.0  # per second and pair; a small pool in more of a hurry would only dither between ON and OFF
_CURRENT = 1.75  # times the top rate: the most that a dendrite asks for
_FIRST, _STAGGER = 0.7, 0.72  # the lowest threshold, and the step to each next; a quantum is 1
_UNEVEN = 0.05  # the most that a threshold differs from its place in that order
_CROSSED = 0.88  # a spike excites the opposite neurons by this much, and inhibits its peers by 1 - _STAGGER

# A saturated pool lags, and lag makes oscillators grow. So one that is deep in debt lets its value fade.
_INTEGRATING = """
fading = 600 * (value - baseline) * max(abs(owed) / (debt * quantum) - 0.7, 0)
dlost/dt = fading
wanted = motion + (value - baseline) / trace - fading
asked = wanted + urgency * (owed + lead * motion)"""
_FOLLOWING = """
wanted = motion / trace
asked = wanted + urgency * owed"""
_DENDRITE = """
dvalue/dt = (baseline - value) / trace
dowed/dt = wanted
current = max(min(asked / quantum, most), -most)
to_on = current + kick_on / instant
to_off = kick_off / instant - current
"""
_UNPAID = "(owed - quantum * (on - off))"
_KEPT = f"max(min({_UNPAID}, debt * quantum), -debt * quantum)"
_ARRIVAL = f"""
value = value + quantum * (on - off)
owed = {_KEPT}
lost = lost + max({_UNPAID} - debt * quantum, 0) + min({_UNPAID} + debt * quantum, 0)
kick_on = crossed * off - lateral * on
kick_off = crossed * on - lateral * off
on = 0
off = 0
"""


@dataclass(frozen=True)
class Biology:
    """What the neurons are like.

    Attributes:
        seed: of the thresholds, the starting voltages, the membrane noise and the choice of neurons to kill.
        delay: seconds that every spike takes to arrive.
        membrane_noise: the s.d. of a resting neuron's voltage, as a share of the depth of its reset.
        killed: the share of each population's neurons that never fire.
        step: seconds of integration.
        patience: the steps over which a pool pays what it owes. More saves spikes and costs accuracy.
    """

    seed: int = 0
    delay: float = 0.0
    membrane_noise: float = 0.0
    killed: float = 0.0
    step: float = 0.00025
    patience: float = 2.5

    @property
    def repayment(self) -> float:
        """That time in seconds. A delay lengthens it, or pools would pay again for spikes on their way."""
        return self.patience * self.step + 3 * self.delay

    def unsteadiness(self, pairs: np.ndarray) -> np.ndarray:
        """About how many quanta of error pools of this many pairs add to their units at each sample."""
        return 0.2 + pairs * (3 * self.repayment + 0.05 * self.membrane_noise)


class Pools(NamedTuple):
    """How a population's units are coded.

    Attributes:
        pairs: (unit,), how many ON neurons each has, and as many OFF.
        quantum: (stage, unit), what a spike adds to its value. It is an input, to the port "quantum".
        baseline: (unit,), what its value decays to.
    """

    pairs: np.ndarray
    quantum: np.ndarray
    baseline: np.ndarray


def neurons_of(population: str) -> str:
    return f"{population}.neurons"


def coded(circuit: Circuit) -> list[Population]:
    """The populations that become neurons. Senses, dendrites and read-outs stay as they are."""
    return [p for p in circuit.populations.values() if p.role in ("error", "prediction")]


def integrates(population: Population) -> bool:
    """Whether its value is a state. Otherwise its pools' firing rates follow that value."""
    return parse_equations(population.equations)["value"].differential


def spiking_circuit(circuit: Circuit, pools: Mapping[str, Pools], biology: Biology, trial: int = 0) -> Circuit:
    """The circuit with these populations as neurons. Trials differ in their noise, not in their neurons."""
    for projection in circuit.projections.values():
        for source in projection.sources:
            # What a linked unit shares is a dendritic sum of its own filtered spikes and its neighbours'.
            if source.population in pools and source.variable not in ("value", SHARED):
                raise InputError(
                    f'projection "{projection.name}" carries "{source.variable}" of {source.population}, '
                    "which spikes do not. Use another scheme."
                )
    populations, projections = dict(circuit.populations), dict(circuit.projections)
    for name, code in pools.items():
        populations[name] = _dendrites(circuit.populations[name], code, biology)
        populations[neurons_of(name)] = _neurons(circuit.populations[name], code.pairs, biology, trial)
        projections |= {projection.name: projection for projection in _loop(name, code.pairs, biology.delay)}
    counts = [max(1, round(phase.seconds / biology.step)) for phase in circuit.phases]
    phases = tuple(p._replace(seconds=n * biology.step, steps=n) for p, n in zip(circuit.phases, counts))
    return Circuit(populations, projections, phases, circuit.modulators, "euler")


def _dendrites(population: Population, code: Pools, biology: Biology) -> Population:
    equations = parse_equations(population.equations)
    own = equations.pop("value")
    lines = [*(e.text for e in equations.values()), f"motion = {own.right}"]
    counters = ("on", "off", "kick_on", "kick_off", "quantum", "baseline", "debt", "most", "urgency")
    held = [name for name in population.held if name != "lost"] + ["lost"] * (not own.differential)
    return replace(
        population,
        equations="\n".join(lines) + (_INTEGRATING if own.differential else _FOLLOWING) + _DENDRITE,
        constants={
            **population.constants,
            "trace": SLOW_TRACE if own.differential else FAST_TRACE,
            "lead": biology.step / 2,  # makes Euler steps right to second order
            "instant": biology.step,
            "crossed": _CROSSED,
            "lateral": 1 - _STAGGER,
        },
        held=(*held, *counters),
        on_enter={phase: _as_debt(text) for phase, text in population.on_enter.items()},
        each_step=_ARRIVAL,
        start={
            **population.start,
            "quantum": code.quantum[0],
            "baseline": code.baseline,
            "urgency": np.minimum(1 / biology.repayment, _URGENCY * code.pairs),
            "debt": 3 + (_DEBT + 4 * biology.delay) * TOP_RATE * code.pairs,
            "most": _CURRENT * TOP_RATE * code.pairs,
        },
    )


def _as_debt(assignments: str) -> str:
    """A value cannot jump, so the jump is owed."""
    return "\n".join(
        f"owed = owed + ({e.right}) - value" if name == "value" else e.text
        for name, e in parse_equations(assignments).items()
    )


def _layout(pairs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each neuron's rank in its pool, and its side: its unit, plus the number of units if it is OFF."""
    sizes = np.repeat(pairs, 2)
    sides = np.arange(2 * len(pairs)).reshape(2, -1).T.ravel()
    return np.arange(sizes.sum()) - np.repeat(np.cumsum(sizes) - sizes, sizes), np.repeat(sides, sizes)


def _neurons(population: Population, pairs: np.ndarray, biology: Biology, trial: int) -> Population:
    rank, side = _layout(pairs)
    size, stream = len(rank), (biology.seed, zlib.crc32(population.name.encode()))
    level, depth = _FIRST + _STAGGER * rank, _STAGGER * pairs[side % len(pairs)]
    level += np.random.default_rng((*stream, 0)).uniform(-_UNEVEN, _UNEVEN, size)
    level[np.random.default_rng((*stream, 1)).permutation(size)[: round(biology.killed * size)]] = _NEVER
    start = {
        "level": level,
        "depth": depth,
        "voltage": np.random.default_rng((*stream, 2, trial)).uniform(-0.5, 0.5, size),
    }
    equation = f"dvoltage/dt = current - voltage / {MEMBRANE}"
    if biology.membrane_noise:
        equation += " + unrest * draw"
        start["unrest"] = biology.membrane_noise * depth * np.sqrt(2 / (MEMBRANE * biology.step))
    random = ("draw",) if biology.membrane_noise else ()
    return Population(
        neurons_of(population.name),
        size,
        "neuron",
        equation,
        population.variable,
        held=(*(name for name in start if name != "voltage"), *random),
        start=start,
        firing=Firing("voltage - level", "voltage = voltage - depth", REFRACTORY),
        random=random,
        seed=(*stream, 3, trial),
    )


def _loop(name: str, pairs: np.ndarray, delay: float) -> tuple[Projection, Projection]:
    """From the dendrites to their neurons, and the neurons' spikes back."""
    side, cells = _layout(pairs)[1], neurons_of(name)
    each, ones = np.arange(len(side)), np.ones(len(side))
    currents, counts = (Port(name, "to_on"), Port(name, "to_off")), (Port(name, "on"), Port(name, "off"))
    return (
        Projection(f"{name}.current", currents, (Port(cells, "current"),), side, each, ones),
        Projection(f"{name}.spikes", (Port(cells, SPIKE),), counts, each, side, ones, delay),
    )
