"""Stepping the units while their weights stay as they are."""

import numpy as np

from pcsim.streaming.window import WindowPlan


class Settled:
    """The circuit at its present weights, which suit samples `length` ticks apart that are like the `last` taken."""

    def __init__(self, plan: WindowPlan, length: float, last: np.ndarray) -> None:
        self.plan, self.length, self.interval = plan, length, length * plan.latents.tick
        self._feed, self._last = plan.feed(length), last

    def advance(self, row: np.ndarray) -> np.ndarray | None:
        """The values of one more sample. None, with nothing changed, if it has other gaps or is diverging."""
        plan, values = self.plan, self._last.copy()
        before, missing = values[plan.row], np.isnan(row)
        given = np.concatenate([np.where(missing, 0, row), before[plan.outputs :]])
        if (missing != np.isnan(before)).any() or not np.abs(given).max() + np.abs(plan.machine.cells).max() < 1e100:
            return None
        plan.machine.step(0, (self._feed @ given)[None], values[None, : plan.width], 0, plan.circuit.steps)
        values[plan.row], self._last = row, values
        return values
