"""The fixed synapses within one channel. Time is in sample intervals, and an interval's last node comes first."""

import math
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.polynomial import legendre, polynomial

_SPACING = 1.4  # bumps to a smoothness; at 1, the noise's variance ripples enough to matter where samples are missing
_REACH = 4.5  # smoothnesses, where a bump has fallen well below the white floor of an output's noise
_FINE = 24  # quadrature points to a smoothness


class Nodes(NamedTuple):
    """Radau's nodes in (0, 1].

    Attributes:
        weights: of their quadrature.
        slope: (node, node + 1), the slope at each of the polynomial through them all and, last, the interval's start.
    """

    places: np.ndarray
    weights: np.ndarray
    slope: np.ndarray


def lagrange(places: np.ndarray, at: np.ndarray, order: int = 0) -> np.ndarray:
    """(at, place): that derivative of the polynomial that is 1 at one place and 0 at the others."""
    coefficients = np.linalg.inv(polynomial.polyvander(places, len(places) - 1))
    return polynomial.polyval(at, polynomial.polyder(coefficients, order)).T


@cache
def radau(count: int) -> Nodes:
    if not count:
        return Nodes(np.empty(0), np.empty(0), np.empty((0, 1)))
    places = (np.sort(legendre.legroots([0] * (count - 1) + [-1, 1]).real)[::-1] + 1) / 2
    points, weights = legendre.leggauss(count)
    return Nodes(places, weights / 2 @ lagrange(places, (points + 1) / 2), lagrange(np.append(places, 0), places, 1))


class NoiseTaps(NamedTuple):
    """How a channel's rows of standard normal units make its noise, of s.d. 1.

    Attributes:
        nodes, sample: (node or 1, row, lag), the weight of the unit that is so many lags along from the error's own.
        ahead: how many of those lags are later than the error's.
    """

    nodes: np.ndarray
    sample: np.ndarray
    ahead: int


def held(nodes: Nodes) -> NoiseTaps:
    """A white cause is drawn at a sample, and held over the next interval."""
    return NoiseTaps(np.tile([0.0, 1.0], (len(nodes.places), 1, 1)), np.array([[[1.0, 0.0]]]), 0)


def bumps(nodes: Nodes, smoothness: float) -> NoiseTaps:
    """Gaussian bumps. The nodes take the noise's nearest polynomial, so that a rough one is not aliased."""
    each, edge = math.ceil(_SPACING / smoothness), math.ceil(_REACH * smoothness)
    centres = 1 - np.arange(each)[:, None] / each - np.arange(-edge, edge + 1)

    def heights(times: np.ndarray) -> np.ndarray:
        distance = (times[:, None, None] - centres) / smoothness
        return np.exp(-0.5 * distance**2) / math.sqrt(each * smoothness * math.sqrt(math.pi))

    points, weights = legendre.leggauss(_FINE * math.ceil(0.25 / smoothness))
    projection = lagrange(nodes.places, (points + 1) / 2).T * weights / 2 / nodes.weights[:, None]
    both = np.concatenate([np.tensordot(projection, heights((points + 1) / 2), 1), heights(np.ones(1))])
    both[np.abs(both) < math.exp(-0.5 * _REACH**2) * np.abs(both).max()] = 0
    first, *_, last = np.flatnonzero(both.any((0, 1)))
    return NoiseTaps(both[:-1, :, first : last + 1], both[-1:, :, first : last + 1], int(edge - first))
