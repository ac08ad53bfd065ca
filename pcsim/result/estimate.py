"""A solver's answer for one trial, as plain arrays."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np


@dataclass(eq=False)
class Estimate:
    """Channels are in the order of `Dynamics.reported`: states, causes, then outputs without their noise.

    Attributes:
        mean, sd: (sample, channel). The s.d. is infinite while a diffuse state is still unseen.
        series: (sample,) nats: "surprise", and from circuits "free_energy", "accuracy", "complexity".
            Circuits add "neural_end", the seconds of neural time at which each sample's turn ends.
        totals: nats that add over trials: "log_evidence" from the reference, "free_action" from circuits.
        motion: (sample, order, channel), the derivatives in time that the units held at each sample.
        neural_time: (step,), the seconds of neural time at which traces were recorded.
        held_sample: (step,), the row of the sample being processed at each of those.
        traces: (step, unit) by population, as "y.error", "x.prediction" or any other; (step,) "free_energy".
        spikes: equally long columns "population", "neuron" and "time" (neural seconds).
        facts: what is the same in every trial and fits in JSON: "posterior" ("exact" or "laplace"), or a
            circuit's "units", "synapses" and "wiring". The wiring is {"populations": [{"name", "size",
            "role", "variable"}], "projections": [{"source", "target", "synapses"}]}, where a role is
            "error", "prediction", "sense", "dendrite" or "readout", and the variable may be "".
    """

    mean: np.ndarray
    sd: np.ndarray
    series: dict[str, np.ndarray] = field(default_factory=dict)
    totals: dict[str, float] = field(default_factory=dict)
    motion: np.ndarray | None = None
    neural_time: np.ndarray | None = None
    held_sample: np.ndarray | None = None
    traces: dict[str, np.ndarray] = field(default_factory=dict)
    spikes: dict[str, np.ndarray] | None = None
    facts: dict[str, Any] = field(default_factory=dict)
