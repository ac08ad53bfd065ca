"""What a stream gives for one sample."""

import numpy as np

from pcsim.streaming.samples import SampleReader
from pcsim.streaming.window import WindowPlan

Taken = tuple[float, np.ndarray, WindowPlan]  # a sample's time and values, and the plan that lays them out


class Reading:
    """One sample's part of what `infer` returns. Each variable is an array with an entry per channel."""

    __slots__ = ("_latest", "_own", "_reader", "_sd", "_since")

    def __init__(
        self, own: Taken, latest: Taken, since: int, reader: SampleReader, sd: np.ndarray | None = None
    ) -> None:
        self._own, self._latest, self._since, self._reader, self._sd = own, latest, since, reader, sd

    @property
    def time(self) -> float:
        """The sample's time."""
        return self._own[0]

    @property
    def mean(self) -> dict[str, np.ndarray]:
        """The posterior mean of each state, cause and noiseless output."""
        _, values, plan = self._latest
        return {name: values[span].copy() for name, span in plan.means[self._since].items()}

    @property
    def sd(self) -> dict[str, np.ndarray]:
        """The posterior standard deviations."""
        _, values, plan = self._latest
        sd = values[plan.sd] if self._sd is None else self._sd
        return {name: sd[span].copy() for name, span in plan.model.dynamics.reported.items()}

    @property
    def errors(self) -> dict[str, np.ndarray]:
        """Each variable's error units as the sample's hold ended: positive above the prediction."""
        _, values, plan = self._own
        return {name.removesuffix(".error"): values[part].copy() for name, part in plan.parts.items() if "." in name}

    @property
    def free_energy(self) -> float:
        """The circuit's free energy as the sample's hold ended, in nats."""
        _, values, plan = self._own
        return float(plan.half_squares(values) + values[plan.constant] - self._reader.log_jacobian(values[plan.row]))

    def __repr__(self) -> str:
        return f"<Reading at time {self.time:g}: {', '.join(self.mean)}>"
