"""What a stream gives for one sample."""

from typing import TYPE_CHECKING

import numpy as np

from pcsim.errors import InputError
from pcsim.model.model import Model

if TYPE_CHECKING:
    import pandas as pd


class Spans:
    """Where a sample's values hold each variable's `means`, `sds` and `errors`.

    The last says whether it was a surprise. By default its free energy comes before that.
    """

    def __init__(self, model: Model, means: int, sds: int, errors: dict[str, slice]) -> None:
        self.errors, spans = errors, model.dynamics.reported.items()
        self.means, self.sds = ({name: slice(k + s.start, k + s.stop) for name, s in spans} for k in (means, sds))

    def free_energy(self, values: np.ndarray) -> float:
        return float(values[-2])


Taken = tuple[float, np.ndarray, Spans, dict | None]  # a sample's time, values and any spikes


class Reading:
    """One sample's part of what `infer` returns. Each variable is an array with an entry per channel."""

    __slots__ = ("_later", "_own")

    def __init__(self, own: Taken, later: Taken) -> None:
        """The posterior comes with a `later` sample's values, if there is a look-ahead."""
        self._own, self._later = own, later

    @property
    def time(self) -> float:
        """The sample's time."""
        return self._own[0]

    @property
    def mean(self) -> dict[str, np.ndarray]:
        """The posterior mean of each state, cause and noiseless output."""
        _, values, layout, _ = self._later
        return {name: values[span].copy() for name, span in layout.means.items()}

    @property
    def sd(self) -> dict[str, np.ndarray]:
        """The posterior standard deviations."""
        _, values, layout, _ = self._later
        return {name: values[span].copy() for name, span in layout.sds.items()}

    @property
    def errors(self) -> dict[str, np.ndarray]:
        """Each variable's error units as the sample's turn ended: positive above the prediction."""
        _, values, layout, _ = self._own
        return {name: values[span].copy() for name, span in layout.errors.items()}

    @property
    def free_energy(self) -> float:
        """The circuit's free energy as the sample's turn ended, in nats."""
        return self._own[2].free_energy(self._own[1])

    @property
    def surprised(self) -> bool:
        """Whether its errors were larger than the model expects, by the evidence up to it."""
        return bool(self._own[1][-1])

    @property
    def spikes(self) -> "pd.DataFrame":
        """The population, neuron and neural time of each spike in the sample's turn."""
        import pandas as pd

        if self._own[3] is None:
            raise InputError('spikes: this stream has none. Use solver="spiking".')
        return pd.DataFrame(self._own[3])

    def __repr__(self) -> str:
        return f"<Reading at time {self.time:g}: {', '.join(self.mean)}>"
