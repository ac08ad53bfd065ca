"""Bringing in one likelihood by stages, with resampling and Metropolis moves between them."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from pcsim.support.compiling import compiled

# The effective share of the particles that a whole likelihood must leave, and that a stage does.
_WHOLE, _STAGE = 0.1, 0.25
_MOST_STAGES, _MOST_MOVES = 30, 10  # bound a sample's cost, since each move carries every particle again
_ACCEPTANCE = 0.3  # the share of moves that the stride is steered towards, near a random walk's best
_MIXED = 0.5  # moves go on until the particles' likelihoods are no more than this correlated with where they began
_WIDER = 3.0  # times the shocks' s.d., so that a few thousand particles reach 10 s.d. out
_GOLDEN = (math.sqrt(5) - 1) / 2
_FITTED = 1500  # particles from which a move's proposal is fitted; more would cost time, and it need not be exact


class Swarm(NamedTuple):
    """Particles on their way to a sample. The last axis of each part is the particle.

    Attributes:
        parents: the points that they came from, in order.
        shocks: the standard normals that take a parent to its `departures`, and on to its `arrivals`.
    """

    parents: np.ndarray
    shocks: np.ndarray
    departures: np.ndarray
    arrivals: np.ndarray
    likelihood: np.ndarray


Travel = Callable[[np.ndarray, np.ndarray], Swarm]  # from parents and shocks


@compiled()
def normals(random: np.random.Generator, rows: int, count: int) -> np.ndarray:
    """In opposite pairs, which halves both their cost and much of their sampling error."""
    draws = np.empty((rows, count))
    for row in draws:
        for k in range(0, count, 2):
            draw = random.standard_normal()
            row[min(k + 1, count - 1)], row[k] = -draw, draw
    return draws


@compiled()
def resample(weights: np.ndarray, count: int, chance: float) -> np.ndarray:
    """How many of `count` picks each particle gets: one from each equal share of the weight.

    A pick's place in its share follows the golden ratio. Even spacing would resonate with the opposite pairs.
    """
    picks, scale, reached, taken = np.empty(len(weights), np.int64), count / weights.sum(), 0.0, 0
    for k, weight in enumerate(weights):
        reached += weight
        share = int(reached * scale)
        place = chance + share * _GOLDEN
        picks[k] = min(share + (place - int(place) < reached * scale - share), count) - taken
        taken += picks[k]
    picks[weights.argmax()] += count - taken  # rounding
    return picks


def picks(weights: np.ndarray, count: int, random: np.random.Generator) -> np.ndarray:
    """The particles that `resample` picks, in order."""
    return np.arange(len(weights)).repeat(resample(weights.astype(float), count, random.random()))


def _weights(likelihood: np.ndarray, power: float) -> tuple[np.ndarray, float]:
    """Relative weights, and the share of the particles that they leave in effect."""
    weights = np.exp(power * (likelihood - likelihood.max()))
    return weights, weights.sum() ** 2 / (weights @ weights) / len(weights)


def temper(
    swarm: Swarm, travel: Travel, origins: np.ndarray, journeys: float, random: np.random.Generator
) -> tuple[Swarm, np.ndarray, float]:
    """The swarm, its weights under the whole likelihood, and the log of that likelihood's mean under the prior.

    `origins` (coordinate, parent) tell the parents apart. After about so many `journeys`, the rest comes at once.
    """
    left, evidence, stride, count = 1.0, 0.0, 0.5, len(swarm.parents)
    alive = np.isfinite(swarm.likelihood).mean()
    for stage in range(_MOST_STAGES + 1):
        power, (weights, share) = left, _weights(swarm.likelihood, left)
        if share < _WHOLE * alive and stage < _MOST_STAGES and journeys > 0 and len(swarm.shocks):
            power = _stage_power(swarm.likelihood, left, _STAGE * alive)
            weights = _weights(swarm.likelihood, power)[0]
        evidence += power * swarm.likelihood.max() + math.log(weights.mean())
        if power == left:
            break
        left, alive, picked = left - power, 1.0, picks(weights, count, random)
        swarm = Swarm(*(part.take(picked, -1) for part in swarm))
        stride, moves = _move(swarm, travel, origins.take(swarm.parents, 1), 1 - left, stride, random)
        journeys -= moves
    return swarm, weights, evidence


def widened(travel: Travel) -> Travel:
    """The same problem from a wider prior, whose excess is part of the likelihood. It reaches past a flat stretch."""

    def travel_wide(parents: np.ndarray, shocks: np.ndarray) -> Swarm:
        swarm = travel(parents, _WIDER * shocks)
        ratio = len(shocks) * math.log(_WIDER) - (_WIDER**2 - 1) / 2 * np.einsum("ij,ij->j", shocks, shocks)
        return swarm._replace(shocks=shocks, likelihood=swarm.likelihood + ratio)

    return travel_wide


def _stage_power(likelihood: np.ndarray, most: float, share: float) -> float:
    """The power that leaves this `share` in effect, or else the better half of the particles within a nat."""
    low, high = 1 / (likelihood.max() - np.quantile(likelihood[np.isfinite(likelihood)], 0.4)), most
    while high > 1.2 * low:
        middle = math.sqrt(low * high)
        low, high = (low, middle) if _weights(likelihood, middle)[1] < share else (middle, high)
    return high


def _move(
    swarm: Swarm, travel: Travel, origins: np.ndarray, power: float, stride: float,
    random: np.random.Generator,
) -> tuple[float, int]:  # fmt: skip
    """Crank-Nicolson moves in place, about a Gaussian fitted to the shocks. Returns the stride, and their number."""
    centres, axes, sd = _fitted(swarm.shocks, origins)

    def excess(shocks: np.ndarray) -> np.ndarray:
        """The log of the prior over the fitted Gaussian, up to a constant for each particle."""
        along = axes.T @ (shocks - centres)
        return 0.5 * (sd[:, 0] ** -2 - 1) @ along**2 - np.einsum("ij,ij->j", shocks, centres)

    before, held = swarm.likelihood.copy(), excess(swarm.shocks)
    moves = 0
    while moves < _MOST_MOVES and (not moves or np.corrcoef(before, swarm.likelihood)[0, 1] > _MIXED):
        kept, shocks = math.sqrt(1 - stride**2), stride * normals(random, *swarm.shocks.shape)
        shocks += axes @ ((sd - 1) * (axes.T @ shocks)) + kept * swarm.shocks + (1 - kept) * centres
        tried, new = travel(swarm.parents, shocks), excess(shocks)
        accepted = -random.standard_exponential(len(new)) < power * (tried.likelihood - swarm.likelihood) + new - held
        for part, proposed in zip((*swarm[1:], held), (*tried[1:], new)):
            np.copyto(part, proposed, where=accepted)
        stride = min(1.0, stride * math.exp(3 * (accepted.mean() - _ACCEPTANCE)))
        moves += 1
    return stride, moves


def _fitted(shocks: np.ndarray, origins: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The shocks' centres given their origins; the axes (shock, axis) where their s.d. is clearly not 1; and those."""
    every = 1 + shocks.shape[1] // _FITTED
    if len(shocks) > _STAGE * shocks.shape[1] / every:  # too few particles to tell them from their prior
        return np.zeros_like(shocks), np.zeros((len(shocks), 0)), np.zeros((0, 1))
    origins = origins - origins[:, :1]  # so that equal ones have exactly no spread
    origins -= origins.mean(1, keepdims=True)
    origins = np.vstack([np.ones(shocks.shape[1]), origins / (origins.std(1, keepdims=True) + 1e-300)])
    some, given = shocks[:, ::every], origins[:, ::every]
    slopes = np.linalg.solve(given @ given.T + 1e-3 * np.eye(len(given)), given @ some.T).T
    residuals = some - slopes @ given
    variances, axes = np.linalg.eigh(residuals @ residuals.T / some.shape[1])
    # Sampling alone spreads the s.d.s this far (Marchenko and Pastur), if a stage's share of them is distinct.
    sd, chance = np.sqrt(variances.clip(1e-12)), min(0.05 + math.sqrt(len(shocks) / (_STAGE * some.shape[1])), 0.9)
    clear = np.abs(sd - 1) > chance
    return slopes @ origins, axes[:, clear], sd[clear, None]
