"""Plots. Each takes and returns Matplotlib axes, and leaves the global style alone."""

from pcsim.plot.activity import errors, free_energy, levels, misfit, predictions, traces
from pcsim.plot.beliefs import estimates, gaps, overview
from pcsim.plot.discrete import family_gaps, hmm_matrix, state_beliefs, state_probability
from pcsim.plot.epochs import evoked
from pcsim.plot.learning import network, synapse_evidence, weight_history, weight_matrix
from pcsim.plot.reduction import inclusion, model_probabilities, parameters
from pcsim.plot.spikes import firing_rates, raster, spikes
from pcsim.plot.wiring import circuit

__all__ = [
    "circuit",
    "errors",
    "estimates",
    "evoked",
    "family_gaps",
    "firing_rates",
    "free_energy",
    "gaps",
    "hmm_matrix",
    "inclusion",
    "levels",
    "misfit",
    "model_probabilities",
    "network",
    "overview",
    "parameters",
    "predictions",
    "raster",
    "spikes",
    "state_beliefs",
    "state_probability",
    "synapse_evidence",
    "traces",
    "weight_history",
    "weight_matrix",
]
