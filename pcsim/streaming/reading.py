"""What a stream gives for one sample."""

from typing import NamedTuple

import numpy as np

from pcsim.streaming.samples import SampleReader
from pcsim.streaming.window import WindowPlan


class Spread(NamedTuple):
    """What samples have in common while the weights stay fixed.

    Attributes:
        sd: (channel,), for the sample that is `lookahead` older.
        constant: the part of the free energy that depends on neither the errors nor the transforms.
    """

    plan: WindowPlan
    reader: SampleReader
    sd: np.ndarray
    constant: float


Taken = tuple[float, np.ndarray, np.ndarray, Spread]  # a sample's time, row, record and spread


class Reading:
    """One sample's part of what `infer` returns. Each variable is an array with an entry per channel."""

    __slots__ = ("_latest", "_own", "_sd", "_since")

    def __init__(self, own: Taken, latest: Taken, since: int, sd: np.ndarray) -> None:
        self._own, self._latest, self._since, self._sd = own, latest, since, sd

    @property
    def time(self) -> float:
        """The sample's time."""
        return self._own[0]

    @property
    def mean(self) -> dict[str, np.ndarray]:
        """The posterior mean of each state, cause and noiseless output."""
        _, _, record, spread = self._latest
        return self._by_variable(spread.plan.beliefs(record)[self._since])

    @property
    def sd(self) -> dict[str, np.ndarray]:
        """The posterior standard deviations."""
        return self._by_variable(self._sd)

    @property
    def errors(self) -> dict[str, np.ndarray]:
        """Each variable's error units as the sample's hold ended: positive above the prediction."""
        _, _, record, spread = self._own
        parts = spread.plan.parts.items()
        return {name.removesuffix(".error"): record[part].copy() for name, part in parts if "." in name}

    @property
    def free_energy(self) -> float:
        """The circuit's free energy as the sample's hold ended, in nats."""
        _, row, record, (plan, reader, _, constant) = self._own
        return float(plan.half_squares(record, row) + constant - reader.log_jacobian(row))

    def _by_variable(self, values: np.ndarray) -> dict[str, np.ndarray]:
        values = values.copy()
        return {name: values[span] for name, span in self._own[3].plan.model.dynamics.reported.items()}

    def __repr__(self) -> str:
        return f"<Reading at time {self.time:g}: {', '.join(self.mean)}>"
