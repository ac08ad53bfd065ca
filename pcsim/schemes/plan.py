"""What a scheme hands to an engine, and how it reads the answer back from the units."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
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
        trace_steps: the steps of a presentation at which `read` gives the free energy. Traces span the same time.
        constants: (sample,), what each sample adds to the free energy that `read` returns; set by `estimate`.
        actions: (sample,), each sample's part of the free action; set likewise.
    """

    circuit: Circuit
    inputs: dict[Port, np.ndarray]
    rule: Rule | None
    probes: list[Probe]
    rows: np.ndarray
    shown: np.ndarray
    trace_steps: Sequence[int]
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

    def trace_every_step(self) -> None:  # noqa: B027
        """Before the run: leave none of the scheme's steps out of `trace_steps`, whatever that costs."""

    def diverged(self, presentation: int) -> None:  # noqa: B027
        """The run has just diverged. A plan that would do better with other settings raises `Refine`."""

    def excuse(self) -> None:  # noqa: B027
        """The circuit is about to be lesioned: do not `Refine` it for failing to follow its model."""


class Following(Plan):
    """A plan that presents, reads and answers as `plan` does, but for what a subclass changes."""

    def __init__(self, plan: Plan) -> None:
        self.plan, self.circuit, self.inputs, self.rule = plan, plan.circuit, plan.inputs, plan.rule
        self.rows, self.shown = plan.rows, plan.shown
        self._new: Callable[[int], int] | None = None
        self._take_probes()

    def _take_probes(self) -> None:
        self.probes, self.trace_steps = list(self.plan.probes), self.plan.trace_steps
        self._points = np.arange(len(self.trace_steps))
        if self._new:
            self.renumber(self._new)

    def renumber(self, new: Callable[[int], int]) -> None:
        """Move the probes to the `new` numbers of their steps."""
        self._new = new
        self.probes = [probe._replace(steps=tuple(map(new, probe.steps))) for probe in self.probes]
        steps, self._points = np.unique(list(map(new, self.trace_steps)), return_index=True)
        self.trace_steps = tuple(steps.tolist())

    def excuse(self) -> None:
        self.plan.excuse()

    def diverged(self, presentation: int) -> None:
        self.plan.diverged(presentation)

    def read(self, presentations: slice, recorded: Sequence[np.ndarray]) -> np.ndarray:
        return self.plan.read(presentations, recorded[: len(self.plan.probes)])[:, self._points]

    def estimate(self) -> Estimate:
        estimate = self.plan.estimate()
        self.constants = self.plan.constants
        return estimate


class Refine(NumericalError):
    """The circuit proved too coarse for this trial. Run it again with these `settings`."""

    def __init__(self, message: str, settings: dict[str, Any] | None = None) -> None:
        super().__init__(message)
        self.settings = settings or {}
