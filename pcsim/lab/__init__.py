"""Tools for experiments: stimuli, evoked responses, and interventions."""

from pcsim.interventions.descriptions import cut, delay, scale_precision, silence
from pcsim.lab.evoked import average, difference, epochs
from pcsim.lab.stimuli import Train, drop, oddball, omit, roving, train, tuning

__all__ = [
    "Train",
    "average",
    "cut",
    "delay",
    "difference",
    "drop",
    "epochs",
    "oddball",
    "omit",
    "roving",
    "scale_precision",
    "silence",
    "train",
    "tuning",
]
