"""A solver's answer for one trial, as plain arrays."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

# Closer together in the tails, where quantiles change fastest and intervals end.
_TAILS = np.array([0.001, 0.005, 0.01, 0.025, 0.05, 0.075, 0.1, 0.15, 0.2, 0.25, 0.3, 0.35, 0.4, 0.45])
PROBABILITIES = np.concatenate([_TAILS, [0.5], 1 - _TAILS[::-1]])  # of the quantiles that are kept


@dataclass(eq=False)
class Estimate:
    """Channels are in the order of `Dynamics.reported`: states, causes, then outputs without their noise.

    Attributes:
        mean, sd: (sample, channel). The s.d. is infinite while a diffuse state is still unseen.
        quantiles: (sample, probability, channel) at `PROBABILITIES`, where the belief need not be Gaussian.
        standard_error: (sample, channel), of a mean that was found by sampling.
        series: (sample,) nats: "surprise", and from circuits "free_energy", "accuracy", "complexity".
            Circuits add "neural_end", the seconds of neural time at which each sample's turn ends; and "misfit",
            the mean square of its standardised one-step errors, or NaN if it had none.
        totals: nats that add over trials: "log_evidence" from the reference, "free_action" from circuits.
            A reference that samples adds "evidence_variance", its squared standard error.
        motion: (sample, order, channel), the derivatives in time that the units held at each sample.
        neural_time: (step,), the seconds of neural time at which traces were recorded.
        held_sample: (step,), the row of the sample being processed at each of those.
        traces: (step, unit) by population, as "y.error", "x.prediction" or any other; (step,) "free_energy".
        spikes: equally long columns "population", "neuron" and "time" (neural seconds).
        facts: what is the same in every trial and fits in JSON: the reference's "posterior", or a
            circuit's "units", "synapses" and "wiring". The wiring is {"populations": [{"name", "size",
            "role", "variable"}], "projections": [{"source", "target", "synapses"}]}, where a role is
            "error", "prediction", "sense", "dendrite" or "readout", and the variable may be "".
            A circuit that follows one mode of a nonlinear model adds "seeks_mode".
        settings: any that a circuit chose for itself.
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
    quantiles: np.ndarray | None = None
    standard_error: np.ndarray | None = None
    settings: dict[str, Any] = field(default_factory=dict)

    def beliefs(self) -> dict[str, np.ndarray]:
        """By name, the arrays that describe each sample's posterior."""
        return {name: rows for name in ("mean", "sd", "quantiles") if (rows := getattr(self, name)) is not None}

    def interval(self, level: float) -> tuple[np.ndarray, np.ndarray]:
        """The ends (sample, channel) of the central intervals that hold this share of the belief."""
        from scipy.special import ndtri

        reach = ndtri((1 + level) / 2)
        if self.quantiles is None:
            return self.mean - reach * self.sd, self.mean + reach * self.sd
        # Straight lines in normal scores, which are exact for a Gaussian, and go on past the last quantile.
        scores = ndtri(PROBABILITIES)
        upper = int(np.clip(np.searchsorted(scores, reach), 1, len(scores) - 1))
        share = (reach - scores[upper - 1]) / (scores[upper] - scores[upper - 1])
        low, high = (
            q[:, upper - 1] + share * (q[:, upper] - q[:, upper - 1]) for q in (self.quantiles[:, ::-1], self.quantiles)
        )
        return low, high
