"""Lateral links: synapses between one variable's error units, with the pattern of its `lateral` matrix Γ.

A linked unit passes on `SHARED`: its own signal plus what its `neighbours` send it, with no delay.
"""

from dataclasses import replace

import numpy as np

from pcsim.circuit.builder import Builder
from pcsim.circuit.network import Population, Port
from pcsim.model.quantities import Variable

SHARED = "shared"
Blocks = list[tuple[slice, np.ndarray]]  # spans of channels laid end to end, each with a matrix that mixes them


def linked(kind: Population, signal: str = "value") -> Population:
    """That kind of unit, with the further equation of a linked one."""
    return replace(kind, equations=f"{kind.equations}\n{SHARED} = {signal} + neighbours")


def candidates(variable: Variable) -> np.ndarray:
    """(channel, channel), where it has a link: one that is not 0, or is still to be learnt."""
    assert variable.lateral
    return (variable.lateral.value != 0) | variable.lateral.learnt


def wire_links(builder: Builder, variable: Variable, signal: Port, weights: np.ndarray, pattern: np.ndarray) -> Port:
    """Join the units that carry `signal`, by (unit, unit) matrices. Returns the port that they pass on."""
    if pattern.any():
        targets = [signal._replace(variable="neighbours")]
        builder.connect(f"{variable.name}.lateral", [signal], targets, weights, pattern)
    return signal._replace(variable=SHARED)


def mixed(rows: np.ndarray, blocks: Blocks) -> np.ndarray:
    """`rows` (unit, ...), with each block's channels mixed alike at every order. Blocks past the end are left out."""
    rows = rows.copy() if blocks else rows
    for span, matrix in blocks:
        if span.stop <= len(rows):
            rows[span] = (matrix @ rows[span].reshape(len(matrix), -1)).reshape(rows[span].shape)
    return rows
