"""What a circuit is shown, and the rules that change its synapses meanwhile."""

from bisect import bisect_left
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from pcsim.circuit.network import Phase, Port
from pcsim.data.trial import Trial
from pcsim.support.state import Stateful

Changes = Mapping[Any, np.ndarray | float]  # new values, by the name of a projection or modulator, or a `tuned` port
Reader = Callable[[Port], np.ndarray]  # a view of a port's values, valid during a call
Severed = Callable[[str, int], np.ndarray]  # which synapses of a projection are cut at a presentation

# The change that weighs a circuit's copies: (copy,), adding to 1. A copy that had no share starts as the first is.
# In such a circuit, values are read as (copy, unit), and weights may be changed as (copy, synapse).
SHARES = "shares"


def for_copies(values: Any, count: int) -> Any:
    """Values (copy, any) for so many copies, of which any further ones follow the first. Others hold for all."""
    if getattr(values, "ndim", 0) < 2 or len(values) == count:
        return values
    return values[[copy * (copy < len(values)) for copy in range(count)]]


def joined(read: Reader, ports: Sequence[Port]) -> np.ndarray:
    return np.concatenate([read(port) for port in ports], axis=-1) if ports else np.empty(0)


class Block:
    """Consecutive samples as presentations: passes of a circuit through its phases. By default, one to a sample.

    Attributes:
        trial: the samples.
        inputs: by port, a row for each presentation.
        rows: (presentation,), the sample that each one leads to.
        arrives: (presentation,), whether it ends there; the others only bridge a long interval.
    """

    def __init__(self, trial: Trial, inputs: dict[Port, np.ndarray]) -> None:
        self.trial, self.inputs = trial, inputs
        self.rows, self.arrives = np.arange(len(trial)), np.ones(len(trial), bool)

    def __len__(self) -> int:
        return len(self.rows)

    def shown(self, presentations: slice) -> tuple[slice | np.ndarray, slice | np.ndarray]:
        """Which of these arrive, and at which samples."""
        if len(self) == len(self.trial):
            return slice(None), presentations
        return self.arrives[presentations], self.rows[presentations][self.arrives[presentations]]


class Rule(Stateful):
    """Sets weights and modulators from the units' states. It never sets a unit.

    It is called after each of `steps` steps of a presentation, before any phase begins. The first is 0, before inputs.

    Attributes:
        phases: those in which it counts its steps, if it has any but 0. The circuit may be stepped more finely.
        reads: the instantaneous values that it reads. States and held variables can always be read.
        rules: any that it calls in turn.
        inherits: whether it can `take_over` all that it needs, and so need not watch while another is in charge.
        acts: False if it only watches, so that the circuit runs the same without it.
        excused: whether a lesion or spikes may keep the circuit from following its model.
        severed: what lesions have cut. Only a rule that moves units itself should ask, so as not to bypass them.
    """

    steps: tuple[int, ...] = (0,)
    phases: tuple[Phase, ...] = ()
    reads: Sequence[Port] = ()
    rules: Sequence["Rule"] = ()
    inherits = excused = False
    acts = True
    severed: Severed | None = None

    def parts(self) -> Sequence[Stateful]:
        return self.rules

    def begin(self, block: Block) -> None:
        """Presentations are numbered within this block from now on."""
        self.block = block
        for part in self.rules:
            part.begin(block)

    def __call__(self, presentation: int, step: int, read: Reader) -> Changes:
        return {}

    def amend(self, presentation: int, changes: Changes) -> Changes:
        """What is to be made of the changes that earlier rules have just asked for."""
        return changes

    def idle_until(self, presentation: int) -> int:
        """The first presentation, from this one on, at which it has anything to do."""
        return presentation

    def next_step(self, step: int) -> int:
        """After a call at `step`, the first at which it has anything to do."""
        return step + 1

    def end(self, read: Reader) -> None:
        """The block is over."""
        for part in self.rules:
            part.end(read)

    def take_over(self, other: "Rule", read: Reader) -> None:
        """Between two samples, it replaces a rule for the same circuit under another model."""

    def excuse(self, severed: Severed | None = None) -> None:
        self.excused, self.severed = True, severed or self.severed
        for part in self.rules:
            part.excuse(severed)

    def diverged(self, presentation: int) -> None:
        """The circuit has just diverged. A rule that knows of better settings raises `Refine`."""
        for part in self.rules:
            part.diverged(presentation)


def renumbered(steps: Sequence[int], counted: Sequence[Phase], run: Sequence[Phase], last: int) -> Sequence[int]:
    """Steps that were `counted` in some phases, as steps of those that are `run`: the same share of the same phase."""
    if not counted or counted == run:
        return steps
    old, new = (np.cumsum([0] + [phase.steps for phase in phases]) for phases in (counted, run))
    names = [phase.name for phase in run]
    edges = [*(new[names.index(phase.name)] for phase in counted), new[-1]]
    return np.minimum(np.rint(np.interp(steps, old, edges)).astype(int), last).tolist()


class Rules(Rule):
    """A list of rules as one, for a circuit with these `phases`. Each may amend the changes of those before it."""

    def __init__(self, rules: Sequence[Rule], phases: tuple[Phase, ...]) -> None:
        self.rules, self.phases, self._total = rules, phases, sum(phase.steps for phase in phases)
        self._places = [
            [0, *renumbered(rule.steps[1:], rule.phases, phases, self._total - 1), self._total] for rule in rules
        ]
        self.steps = tuple(sorted({0}.union(*self._places) - {self._total}))
        self.reads = [port for rule in rules for port in rule.reads]
        self._due = [0] * len(rules)  # which of its steps each is next called at

    def __call__(self, presentation: int, step: int, read: Reader) -> Changes:
        changes: Changes = {}
        for k, (rule, places) in enumerate(zip(self.rules, self._places)):
            changes = changes and rule.amend(presentation, changes)
            if not step:
                self._due[k] = 0 if rule.idle_until(presentation) == presentation else len(rule.steps)
            while places[self._due[k]] <= step:
                own, self._due[k] = rule.steps[self._due[k]], self._due[k] + 1
                changes = {**changes, **rule(presentation, own, read)}
                self._due[k] = bisect_left(rule.steps, rule.next_step(own), self._due[k])
        return changes

    def idle_until(self, presentation: int) -> int:
        return min((rule.idle_until(presentation) for rule in self.rules), default=len(self.block))

    def next_step(self, step: int) -> int:
        return min((places[due] for places, due in zip(self._places, self._due)), default=self._total)
