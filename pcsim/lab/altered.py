"""A plan that wraps another, and stands between its rule and the engine."""

import numpy as np

from pcsim.circuit.network import Changes, Reader
from pcsim.schemes.plan import Following, Plan


class Altered(Following):
    """`plan`, in a `state` (presentation,) that changes now and then. It is its own rule."""

    def __init__(self, plan: Plan, state: np.ndarray) -> None:
        super().__init__(plan)
        self.state, self.rule = state, self
        self.steps = tuple(sorted({0, *(plan.rule.steps if plan.rule else ())}))
        self._switches = np.r_[0, 1 + np.flatnonzero(np.diff(state)), len(state)]
        self._busy = False

    def trace_every_step(self) -> None:
        self.plan.trace_every_step()
        self._take_probes()

    def idle_until(self, sample: int) -> int:
        switch = int(self._switches[np.searchsorted(self._switches, sample)])
        return min(switch, self.plan.rule.idle_until(sample)) if self.plan.rule else switch

    def switches(self, sample: int, step: int) -> bool:
        """Whether the state is new at this step."""
        return step == 0 and (sample == 0 or self.state[sample] != self.state[sample - 1])

    def __call__(self, sample: int, step: int, read: Reader) -> Changes:
        """What the wrapped rule asks for, when an engine would have called it."""
        rule = self.plan.rule
        if rule is None:
            return {}
        if step == 0:
            self._busy = rule.idle_until(sample) == sample
        return rule(sample, step, read) if self._busy and step in rule.steps else {}
