"""Scoring a white output that other equations use.

Its noise has units of its own, which follow each sample all but exactly: the sensor keeps a millionth of that
noise, only so that its precision is finite. Their lag, weighed by that precision, would swamp the free energy.
It is therefore scored with those units where the rest would have them, which is where they settle.
"""

import numpy as np

from pcsim.discretisation.latents import Latents, NoiseSource


def passed_on(latents: Latents) -> list[NoiseSource]:
    """The noises of such outputs."""
    return [s for s in latents.sources if s.variable.role == "output" and not s.variable.smoothness]


def unabsorbed(errors: np.ndarray, slopes: np.ndarray) -> np.ndarray:
    """What is left of whitened `errors` (..., step, error) once units with `slopes` (..., error, unit) are best."""
    basis = np.linalg.qr(slopes)[0]
    return errors - errors @ basis @ basis.swapaxes(-1, -2)
