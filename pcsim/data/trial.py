"""One run of samples, as solvers take it."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, eq=False)
class Trial:
    """Checked, contiguous float arrays, time first. It holds no hidden variable.

    Attributes:
        time: (sample,), increasing; the row number in a model with no clock.
        observed: (sample, channel) in the order of `Dynamics.observed`, transformed. NaN is missing.
        inputs: (sample, channel) in the order of `Dynamics.inputs`, transformed or as indicators. No NaN.
        log_jacobian: (sample,), what the outputs' transforms add to each sample's log density.
    """

    time: np.ndarray
    observed: np.ndarray
    inputs: np.ndarray
    log_jacobian: np.ndarray

    def __len__(self) -> int:
        return len(self.time)

    def until(self, stop: int | None) -> "Trial":
        """Its samples before row `stop`."""
        return self.part(slice(stop))

    def part(self, rows: slice) -> "Trial":
        return Trial(self.time[rows], self.observed[rows], self.inputs[rows], self.log_jacobian[rows])

    def then(self, later: "Trial") -> "Trial":
        return Trial(*map(np.concatenate, zip(vars(self).values(), vars(later).values())))
