"""What a scheme hands to the simulator: a circuit, its rules, and how the answer is read from its units."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np

from pcsim.circuit.network import Circuit, Phase, Port, Probe
from pcsim.circuit.rules import Block, Rule, Severed
from pcsim.data.trial import Trial
from pcsim.errors import NumericalError
from pcsim.model.model import Model
from pcsim.result.estimate import Estimate
from pcsim.support.state import Stateful

Recording = Mapping[str, np.ndarray]  # by a monitor's group of probes, (presentation, step, unit)
Detail = Literal["last", "usual", "every"]  # of a presentation's steps, at which the free energy is read


class Monitor(Stateful):
    """Watches units, and changes nothing.

    Attributes:
        probes: named groups, each with one set of steps. A group's units are recorded end to end.
        phases: those in which the probes count their steps.
    """

    probes: Mapping[str, Sequence[Probe]] = {}
    phases: tuple[Phase, ...] = ()

    def begin(self, block: Block) -> None:
        self.block, self.recorded = block, list[Recording]()

    def read(self, presentations: slice, recorded: Recording) -> None:
        """Take in a stretch of the block."""
        self.recorded.append(recorded)

    def report(self, estimate: Estimate) -> None:
        """Add to the block's estimate. By default each group is a series: its last step's values at each sample."""
        for name in self.probes:
            estimate.series[name] = np.concatenate([part[name][:, -1] for part in self.recorded])[self.block.arrives]


class Readout(Monitor):
    """The monitor that gives the answer: means, s.d.s, and the series "free_energy", "accuracy" and "complexity".

    The series "action" is each sample's part of the free action, and "constant" is what it adds to `energy`.

    Attributes:
        lag: each row of its means and s.d.s is for the sample this much earlier.
        energy_steps: those at which it reads the free energy. Traces span the same time.
        energy: (presentation, energy step), of the stretch last read.
    """

    lag = 0
    energy_steps: Sequence[int]
    energy: np.ndarray | None = None

    def place_probes(self, detail: Detail) -> None:
        """Called before a run."""

    def pending(self) -> Estimate:
        """The `beliefs` about the last `lag` samples, oldest first."""
        raise NotImplementedError


class Ports(NamedTuple):
    """By variable, where a circuit has its prediction `errors` and its `activities`: the predictions themselves."""

    errors: Mapping[str, Port]
    activities: Mapping[str, Port]

    @classmethod
    def named(cls, model: Model, circuit: Circuit) -> "Ports":
        """The values of the populations "x.error" and "x.prediction", for each variable x that has them."""
        return cls(
            *(
                {name: Port(f"{name}.{role}") for name in model.variables if f"{name}.{role}" in circuit.populations}
                for role in ("error", "prediction")
            )
        )


@dataclass(frozen=True, eq=False)
class Plan:
    """A scheme makes one from (model, trial, lookahead, **its settings). The trial sizes its steps and sets its start.

    Attributes:
        present: makes a block of some rows of a trial, given the trial and each sample's interval in ticks.
        behind, ahead: how many rows that needs before and after them.
        formulas: by projection, its weights as a function of the model's learnt weights.
        settings: any that the scheme chose for itself. A plan that is given them again is the same.
    """

    circuit: Circuit
    rules: Sequence[Rule]
    readout: Readout
    ports: Ports
    present: Callable[[Trial, np.ndarray, slice], Block]
    behind: int = 0
    ahead: int = 0
    monitors: Sequence[Monitor] = ()
    formulas: Mapping[str, Callable[[np.ndarray], np.ndarray]] = field(default_factory=dict)
    settings: Mapping[str, Any] = field(default_factory=dict)

    def excuse(self, severed: Severed | None = None) -> None:
        """The circuit is about to be lesioned or to spike: do not `Refine` it for failing to follow its model."""
        for rule in self.rules:
            rule.excuse(severed)


def most_demanding(settings: Iterable[Mapping[str, Any]]) -> dict[str, Any]:
    """Of several plans' `settings`, the largest value of each, which suits them all."""
    every = list(settings)
    return {name: max((each[name] for each in every), key=np.sum) for name in every[0]}


class Refine(NumericalError):
    """The circuit proved too coarse for its samples. Plan it again with these `settings`.

    If it `restarts`, the new circuit has other units, so it cannot go on from this one's state.
    """

    def __init__(self, message: str, settings: dict[str, Any] | None = None, restarts: bool = False) -> None:
        super().__init__(message)
        self.settings, self.restarts = settings or {}, restarts
