"""Carrying a mixture along the flow.

A component's axes are the directions, among the standard normals behind its root and the noises' draws, that the
flow may bend: the states', each noise's main mode, and whatever else the tangent says will move the states.
"""

import math
from typing import NamedTuple

import numpy as np

from pcsim._kernels import add_scaled, cut, dot, paste, product
from pcsim.discretisation.grids import halved, lay_out
from pcsim.discretisation.transition import FixedTransition, cross, piece_of
from pcsim.gaussian.mixture.components import Mixture, narrow_into, new_mixture
from pcsim.gaussian.mixture.inner import inner
from pcsim.gaussian.mixture.regression import (
    NODES,
    Curve,
    Pieces,
    cholesky,
    evaluate,
    new_pieces,
    orthonormal,
    transposed,
)
from pcsim.gaussian.mixture.splitting import THREE, log_total, new_corrections, split
from pcsim.support.compiling import compiled

NEGLIGIBLE = 1e-9  # the weight of a piece that is dropped
_FEW_STATES = 3  # up to here every direction is an axis, which costs little
_SLIGHT = 0.02  # past that, added noise with less than this share of every state's variance follows the tangent
# What halving the steps may change, in s.d. of the outcome: at the centre and inner points, and at the outer ones.
_INNER_ERROR, _OUTER_ERROR = 2e-3, 0.1
_WILD = 5.0  # times the largest state that the checked paths reach; a piece beyond that calls for finer steps


class Transit(NamedTuple):
    """One interval.

    Attributes:
        cuts, begin, end: its switches, and [inputs, time] at its ends.
        tally: (last rows, draw), what a leg's draws add to the mixture's last rows.
        indirect: (mode,), whether that noise enters through an equation, and is not just added to a state's rate.
    """

    way: FixedTransition
    cuts: np.ndarray
    begin: np.ndarray
    end: np.ndarray
    tally: np.ndarray
    indirect: np.ndarray


class Swept(NamedTuple):
    """The `pieces` after a leg.

    Attributes:
        error: of the steps, as a share of what they may have.
        weights, bends: of every piece that was made. Those that were dropped weigh 0.
    """

    pieces: Mixture
    error: float
    weights: np.ndarray
    bends: np.ndarray


@inner()
def _laid(transit: Transit, edges: np.ndarray, offsets: np.ndarray) -> tuple[Curve, np.ndarray]:
    """The flow over these steps, and `offsets` ([latents, draws], any) as offsets of its coordinates."""
    way, count = transit.way, offsets.shape[1]
    chains, states, channels = len(way.after), len(way.start_sd), len(way.along) // way.noise_nodes
    given, nothing = np.empty((way.along.shape[1], count)), np.empty(0)
    paste(given, 0, 0, offsets[:chains])
    paste(given, chains, 0, offsets[chains + states :])
    noises = lay_out(product(way.along, given).reshape(way.noise_nodes, channels * count), edges, nothing, nothing)
    lift = np.empty((states + len(noises) * channels, count))
    paste(lift, 0, 0, offsets[chains : chains + states])
    paste(lift, states, 0, noises.reshape(len(noises) * channels, count))
    drives = lay_out(np.empty((way.noise_nodes, 0)), edges, transit.begin, transit.end)
    return Curve(way.rates, states, drives, way.weights, edges, way.duration, nothing, np.empty((0, 0))), lift


@compiled(error_model="numpy")
def follow(transit: Transit, means: np.ndarray) -> np.ndarray:
    """Where these latents (point, latent) go with no fresh noise."""
    way, now = transit.way, transposed(means)
    for leg in range(way.pieces):
        edges, after, _ = piece_of(way, leg, transit.cuts, means[0, :0], transit.begin, transit.end)
        offsets = np.zeros((len(now) + after.shape[1] - len(after), len(means)))
        paste(offsets, 0, 0, now)
        curve, points = _laid(transit, edges, offsets)
        paste(now, 0, 0, product(cut(after, 0, 0, len(after), len(after)), now))
        paste(now, len(after), 0, evaluate(curve, points))
    return transposed(now)


@inner()
def _axes(transit: Transit, root: np.ndarray, wide: np.ndarray) -> np.ndarray:
    """(axis, standard normal), given the `root` before the leg and the tangent's root after it."""
    modes, chains, states = transit.way.modes, len(transit.way.after), len(transit.way.start_sd)
    size, count = chains + states, 0
    ways = np.zeros((2 * states + len(modes), wide.shape[1]))
    paste(ways, 0, 0, root[chains:size])
    paste(ways, states, 0, product(cut(modes, 0, 0, len(modes), chains), root))
    paste(ways, states, size, cut(modes, 0, chains, len(modes), modes.shape[1] - chains))
    paste(ways, states + len(modes), 0, wide[chains:size])
    for j, way in enumerate(orthonormal(ways)):
        wanted = j < states or states <= _FEW_STATES or (j < states + len(modes) and transit.indirect[j - states])
        for i in range(chains, size):
            wanted = wanted or dot(way, wide[i]) ** 2 > _SLIGHT * dot(wide[i], wide[i])
        if wanted and dot(way, way) > 0:
            paste(ways, count, 0, ways[j : j + 1])
            count += 1
    return ways[:count]


@inner(inline="always")
def _step_error(
    transit: Transit, edges: np.ndarray, offsets: np.ndarray, axes: int, floor: np.ndarray, sizes: np.ndarray
) -> float:
    """What halving the steps changes, as a share of what it may. Infinite if a path leaves the domain.

    It raises `sizes` (state,) to the largest that any of these paths ends on.
    """
    points = np.zeros((offsets.shape[1], 1 + 4 * axes))
    for p in range(points.shape[1]):
        points[-1, p] = 1.0
        if p:
            points[(p - 1) // 4, p] = NODES[(p - 1) % 4]
    curve, lift = _laid(transit, edges, offsets)
    finer_curve, finer_lift = _laid(transit, halved(edges), offsets)
    coarse, fine = evaluate(curve, product(lift, points)), evaluate(finer_curve, product(finer_lift, points))
    error = 0.0
    for i in range(len(fine)):
        variance = floor[i] + (1e-5 * fine[i, 0]) ** 2 + 1e-300
        for j in range(axes):
            variance += ((fine[i, 1 + 4 * j] - fine[i, 0]) ** 2 + (fine[i, 2 + 4 * j] - fine[i, 0]) ** 2) / 4
        for p in range(points.shape[1]):
            allowed = (_OUTER_ERROR if p and (p - 1) % 4 > 1 else _INNER_ERROR) * math.sqrt(variance)
            share = abs(coarse[i, p] - fine[i, p]) / allowed
            sizes[i] = max(sizes[i], abs(fine[i, p]))
            error = max(error, share) if share < np.inf else np.inf
    return error


@compiled(error_model="numpy")
def sweep(
    transit: Transit, leg: int, belief: Mixture,
    most: int, tolerance: float, accepted: float, stakes: np.ndarray,
) -> Swept:  # fmt: skip
    """One leg. There are no pieces if the steps' error is over what is `accepted`, or if all leave the domain.

    With `stakes`, as in `split`, there may be thrice the `most` pieces.
    """
    way, (parents, rows, size) = transit.way, belief.root.shape
    chains, states, draws = len(way.after), len(way.start_sd), way.along.shape[1] - len(way.after)
    room, channels, error = 2 * states + len(way.modes), len(way.along) // way.noise_nodes, 0.0
    edges = piece_of(way, leg, transit.cuts, belief.mean[0, :0], transit.begin, transit.end)[0]
    pieces = new_pieces(
        belief.weight, most * (3 if len(stakes) else 1), states + (2 * len(edges) - 1) * channels, room, states
    )
    rest, leans = new_mixture(parents, rows, size), np.zeros((parents, rows, room))  # what follows the tangent
    curve, sizes = _laid(transit, edges, np.zeros((size + draws, 0)))[0], np.full(states, 1e-300)
    for k in range(parents):
        mean, root = belief.mean[k], belief.root[k]
        _, after, path = piece_of(way, leg, transit.cuts, mean[:chains], transit.begin, transit.end)
        prior, matrix, noise = cross(way, edges, after, mean[:size], path)
        wide = np.zeros((rows, size + draws))
        paste(wide, 0, 0, root)
        paste(wide, 0, 0, product(matrix, root))
        paste(wide, 0, size, noise)
        paste(wide, rows - len(transit.tally), size, transit.tally)
        if not dot(wide.ravel(), wide.ravel()) + dot(prior, prior) < 1e200:
            pieces.log_weight[k], error = -np.inf, np.inf
            continue
        ways = _axes(transit, root, wide)
        across, offsets = transposed(ways), np.zeros((size + draws, room + 1))
        lean = product(wide, across)
        add_scaled(wide.ravel(), -1.0, product(lean, ways).ravel())
        paste(leans[k], 0, 0, lean)
        paste(offsets, 0, 0, across)
        paste(offsets, 0, 0, product(root[:size], across))
        for i in range(rows):
            rest.mean[k, i], rest.spent[k, i] = prior[i] if i < size else mean[i], belief.spent[k, i]
            if i < size:
                offsets[i, room] = mean[i]
            if chains <= i < size:
                if dot(wide[i], wide[i]) < 1e-20 * dot(lean[i], lean[i]):  # rounding, which the tangent may magnify
                    add_scaled(wide[i], -1.0, wide[i].copy())
                pieces.floor[k, i - chains] = dot(wide[i], wide[i])
        narrow_into(rest.root[k], rest.spent[k], wide, size)
        paste(pieces.lift[k], 0, 0, _laid(transit, edges, offsets)[1])
        pieces.width[k] = len(ways)
        error = max(
            error, math.sqrt(belief.weight[k]) * _step_error(transit, edges, offsets, len(ways), pieces.floor[k], sizes)
        )
    if error > accepted:
        return Swept(new_mixture(0, rows, size), error, np.empty(0), np.empty(0))
    logs = split(curve, pieces, new_corrections(pieces, 0), most, tolerance, stakes, THREE.copy())
    for k in range(len(logs)):  # pieces reach further out than those paths, where the steps may be unstable
        for i in range(states):
            if abs(pieces.mean[k, i]) + math.sqrt(pieces.scatter[k, i, i]) > _WILD * sizes[i]:
                error = max(error, 2.0)
    out, weights = _outcome(pieces, logs, rest, leans, belief.origin, chains)
    return Swept(out, error, weights, pieces.bend[: len(logs)])


@inner()
def _outcome(
    pieces: Pieces, logs: np.ndarray, rest: Mixture, leans: np.ndarray, origin: np.ndarray, chains: int
) -> tuple[Mixture, np.ndarray]:
    """The states follow each piece's line, and the other rows `leans` (parent, row, axis)."""
    (_, rows, size), states, total = rest.root.shape, pieces.mean.shape[1], log_total(logs)
    count, widest, weights, lower = 0, 0, np.zeros(len(logs)), np.zeros((states, states))
    for k in range(len(logs)):
        count += math.exp(logs[k] - total) > NEGLIGIBLE
        widest = max(widest, pieces.width[pieces.parent[k]])
    out, place = new_mixture(count, rows, size + widest + states), 0
    for k in range(len(logs)):
        parent, weight = pieces.parent[k], math.exp(logs[k] - total)
        if weight > NEGLIGIBLE:
            out.weight[place], out.origin[place], weights[k] = weight, origin[parent], weight
            root, lean = out.root[place], leans[parent]
            paste(root, 0, 0, rest.root[parent])
            cholesky(pieces.scatter[k], 0.0, lower)
            paste(root, chains, size + widest, lower)
            for i in range(rows):
                state = chains <= i < size
                moved = rest.mean[parent, i] + dot(lean[i], pieces.centre[k])
                out.mean[place, i] = pieces.mean[k, i - chains] if state else moved
                out.spent[place, i] = rest.spent[parent, i]
                for j in range(pieces.width[parent]):
                    root[i, size + j] = pieces.slope[k, j, i - chains] if state else dot(lean[i], pieces.axes[k, j])
            place += 1
    return out, weights
