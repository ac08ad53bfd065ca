"""What a scheme hands to an engine, and how it reads the answer back from the units."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np

from pcsim.circuit.network import Circuit, Port, Probe, Rule
from pcsim.errors import NumericalError
from pcsim.result.estimate import Estimate


class Plan(ABC):
    """A circuit set up for one trial. A scheme's plan takes (model, trial, lookahead, **its settings).

    Attributes:
        inputs: by port, a row for each presentation: each pass of the circuit through its phases.
        probes: what `read` needs recorded.
        rows: (presentation,), the sample that each one leads to.
        shown: (presentation,), whether it appears in traces; those that only bridge a long interval do not.
        trace_steps: the steps of a presentation at which traces are recorded.
        constants: (sample,), what each sample adds to the free energy that `read` returns; set by `estimate`.
        actions: (sample,), each sample's part of the free action; set likewise.
    """

    circuit: Circuit
    inputs: dict[Port, np.ndarray]
    rule: Rule | None
    probes: list[Probe]
    rows: np.ndarray
    shown: np.ndarray
    trace_steps: tuple[int, ...]
    constants: np.ndarray
    actions: np.ndarray

    @abstractmethod
    def read(self, presentations: slice, recorded: Sequence[np.ndarray]) -> np.ndarray:
        """Take in each probe's (presentation, step, unit).

        Returns the free energy (presentation, trace step), less `constants`.
        """

    @abstractmethod
    def estimate(self) -> Estimate:
        """The answer, once every presentation has been read."""

    def diverged(self, presentation: int) -> None:  # noqa: B027
        """The run has just diverged. A plan that would do better with other settings raises `Refine`."""

    def excuse(self) -> None:  # noqa: B027
        """The circuit is about to be lesioned: do not `Refine` it for failing to follow its model."""


class Refine(NumericalError):
    """The circuit proved too coarse for this trial. Run it again with these `settings`."""

    def __init__(self, message: str, settings: dict[str, Any] | None = None) -> None:
        super().__init__(message)
        self.settings = settings or {}
