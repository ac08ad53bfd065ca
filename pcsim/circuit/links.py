"""Lateral links: synapses between one variable's error units, with the pattern of its `lateral` matrix Γ.

A linked unit passes on `SHARED`: its own signal plus what its `neighbours` send it, with no delay.
"""

import numpy as np

from pcsim.circuit.builder import Builder
from pcsim.circuit.network import Port
from pcsim.model.quantities import Variable

SHARED = "shared"


def sharing(signal: str = "value") -> str:
    """The line that a linked population adds to its equations."""
    return f"\n{SHARED} = {signal} + neighbours"


def candidates(variable: Variable) -> np.ndarray:
    """(channel, channel), where it has a link: one that is not 0, or is still to be learnt."""
    assert variable.lateral
    return (variable.lateral.value != 0) | variable.lateral.learnt


def halved(variable: Variable) -> np.ndarray:
    """cΓ, with c a half, or less if need be to keep the eigenvalues of I ± cΓ between ½ and 1½."""
    assert variable.lateral
    links = variable.lateral.value
    return links / (2 * max(1.0, np.abs(np.linalg.eigvalsh(links)).max()))


def wire_links(builder: Builder, variable: Variable, signal: Port, weights: np.ndarray, pattern: np.ndarray) -> Port:
    """Join the units that carry `signal`, by (unit, unit) matrices. Returns the port that they pass on."""
    if pattern.any():
        targets = [signal._replace(variable="neighbours")]
        builder.connect(f"{variable.name}.lateral", [signal], targets, weights, pattern)
    return signal._replace(variable=SHARED)
