"""Weighing and correcting a mixture by a sample, and reading the model's variables from it."""

import math
from typing import NamedTuple

import numpy as np

from pcsim._kernels import add_scaled, dot, paste, product
from pcsim.gaussian.mixture.components import Mixture, merged, narrow_into, new_mixture
from pcsim.gaussian.mixture.inner import inner
from pcsim.gaussian.mixture.regression import Curve, Pieces, new_pieces, orthonormal, regress, transposed
from pcsim.gaussian.mixture.splitting import Corrections, correct, log_total, new_corrections, place_belief, split
from pcsim.gaussian.mixture.sweep import NEGLIGIBLE
from pcsim.support.compiling import compiled

_TURNS, _LONE_TURNS = 3, 60  # of fitting the line again under the corrected belief; and for a piece on its own
_STRAIGHT = 0.1  # a bend under which the expected free energy is a better guide to the evidence than the first line
_WORTH_TURNS, _WORTH_SEARCH = 1e-5, 0.05  # the weights of a piece and of a parent that get this further work
_REACHES = (2.0, -2.0, 6.0, -6.0)  # prior s.d. from which a surprised parent's modes are sought


class Heard(NamedTuple):
    """What a sample makes of a prior. With no component, it cannot be explained.

    Attributes:
        before: the prior of each component's heaviest piece.
        evidence: in nats, beyond that of a sample with no error from an exact prediction.
        tails: (2, channel), the predicted chance of less than the sample and of more, given the channels before.
        pieces: how many there were.
        shares: the posterior weight of each component of the prior.
    """

    after: Mixture
    before: Mixture
    evidence: float
    tails: np.ndarray
    pieces: int
    shares: np.ndarray


@inner()
def pieces_of(
    belief: Mixture, arguments: np.ndarray, felt: np.ndarray, room: int, outputs: int
) -> tuple[Pieces, np.ndarray]:
    """Whole components, with an axis for each of `felt @ latents`; and those axes (component, axis, column of root)."""
    count, axes = len(belief.weight), len(felt)
    pieces = new_pieces(belief.weight, room, len(arguments), axes, outputs)
    ways = np.empty((count, axes, belief.root.shape[2]))
    for k in range(count):
        paste(ways[k], 0, 0, orthonormal(product(felt, belief.root[k])))
        spread, pieces.width[k] = product(arguments, belief.root[k]), axes
        for i in range(len(arguments)):
            pieces.lift[k, i, axes] = dot(arguments[i], belief.mean[k])
            for j in range(axes):
                pieces.lift[k, i, j] = dot(spread[i], ways[k, j])
    return pieces, ways


@inner()
def _descend(curve: Curve, pieces: Pieces, k: int, corrections: Corrections, turns: int) -> tuple[float, float]:
    """From the piece's correction, lower the free energy that is expected under it. Returns that, and the bend there.

    Each turn fits the line under the corrected belief, and corrects the piece by that line instead. After so many
    `turns`, it goes on only while each gains a nat.
    """
    spare, axes = len(pieces.bend) - 1, pieces.centre.shape[1]
    shift, upper, which = corrections.shift[k].copy(), corrections.precision[k].copy(), np.full(1, spare)
    least, bend, failures, column = np.inf, np.inf, 0, np.empty(axes)
    for turn in range(_LONE_TURNS):
        place_belief(pieces, k, shift, upper, spare)
        regress(curve, pieces, which)
        mean, slope = pieces.mean[spare], pieces.slope[spare]
        scatter = 0.0
        for c in range(len(mean)):
            scatter += pieces.scatter[spare, c, c]
        energy = (dot(mean, mean) + dot(slope.ravel(), slope.ravel()) + scatter + dot(shift, shift)) / 2
        for j in range(axes):
            for i in range(j, -1, -1):
                column[i] = ((i == j) - dot(upper[i, i + 1 : j + 1], column[i + 1 :])) / upper[i, i]
            energy += (dot(column[: j + 1], column) - 1) / 2 + math.log(upper[j, j])
        energy -= pieces.log_weight[spare]
        if energy < least:
            gain, least, bend, failures = least - energy, energy, scatter, 0
            paste(corrections.precision[k], 0, 0, upper)
            for j in range(axes):
                corrections.shift[k, j] = shift[j]
            if gain < (1e-6 if turn + 1 < turns else 1.0):
                break
            paste(slope, 0, 0, product(transposed(upper), slope))
            for j in range(axes):
                add_scaled(mean, -shift[j], slope[j])
            correct(pieces, spare, corrections)
            shift, upper = corrections.shift[spare].copy(), corrections.precision[spare].copy()
        elif energy < least + 1e-3 or turn + 1 >= turns or (failures > 1 and energy < least + 1):
            break
        else:  # half way back, to the best so far or else to the prior's centre
            failures += 1
            for i in range(axes):
                shift[i] = (shift[i] + (corrections.shift[k, i] if least < np.inf else 0.0)) / 2
                for j in range(axes):
                    upper[i, j] = (upper[i, j] + corrections.precision[k, i, j]) / 2
    return least, bend


@inner(inline="always")
def _search(
    curve: Curve, pieces: Pieces, corrections: Corrections, logs: np.ndarray, count: int, parent: int, log_weight: float
) -> int:
    """Splitting thins a parent's tails, so a sample from there is explained by the modes of the whole parent instead.

    Each mode's free energy bounds its evidence, so they replace the pieces only if they have more. Returns the count.
    """
    axes, spare, lead, found = pieces.centre.shape[1], len(pieces.bend) - 1, parent, count
    own = np.full(count, -np.inf)
    for k in range(count):
        if pieces.parent[k] == parent:
            own[k], lead = logs[k], k if logs[k] > logs[lead] else lead
    place_belief(pieces, lead, corrections.shift[lead], corrections.precision[lead], spare)
    start, apart = pieces.centre[spare].copy(), np.empty(axes)
    if dot(start, start) + dot(corrections.errors[lead], corrections.errors[lead]) < 6 + 1.5 * (axes + curve.outputs):
        return count
    way = pieces.way[lead].copy()
    for attempt in range(1 + len(_REACHES)):
        pieces.parent[found], pieces.log_weight[found] = parent, log_weight
        for i in range(axes):
            pieces.centre[found, i] = 0.0
            corrections.shift[found, i] = _REACHES[attempt - 1] * way[i] if attempt else start[i]
            for j in range(axes):
                pieces.axes[found, i, j], corrections.precision[found, i, j] = i == j, 3.0 * (i == j)
        logs[found] = log_weight - _descend(curve, pieces, found, corrections, np.int64(_LONE_TURNS))[0]
        new = logs[found] > -np.inf
        for other in range(count, found):
            for i in range(axes):
                upper = corrections.precision[other, i]
                apart[i] = dot(upper, corrections.shift[found]) - dot(upper, corrections.shift[other])
            new = new and dot(apart, apart) > 9
        found += new
    if not log_total(logs[count:found]) > log_total(own) + 0.1:
        return count
    for k in range(count):
        logs[k] = -np.inf if pieces.parent[k] == parent else logs[k]
    return found


@inner()
def _realise(belief: Mixture, ways: np.ndarray, pieces: Pieces, k: int, out: Mixture, place: int) -> None:
    """Write a piece out in full."""
    parent = pieces.parent[k]
    root, axes, out.origin[place] = belief.root[parent], pieces.axes[k], belief.origin[parent]
    lean = np.empty(len(axes))
    paste(out.root[place], 0, 0, root)
    for i in range(len(root)):
        for j in range(len(axes)):
            lean[j] = dot(root[i], ways[parent, j])
        out.mean[place, i] = belief.mean[parent, i] + dot(lean, pieces.centre[k])
        out.spent[place, i] = belief.spent[parent, i]
        for j in range(len(axes)):
            add_scaled(out.root[place, i], dot(lean, axes[j]) - lean[j], ways[parent, j])


@inner()
def _tails(pieces: Pieces, corrections: Corrections, count: int) -> np.ndarray:
    logs, tails = pieces.log_weight[:count].copy(), np.zeros((2, corrections.errors.shape[1]))
    for c in range(tails.shape[1]):
        total = log_total(logs)
        for k in range(count):
            if logs[k] > total - 40:
                weight, error = math.exp(logs[k] - total), corrections.errors[k, c]
                beyond = math.erfc(abs(error) / math.sqrt(2)) / 2
                tails[int(error > 0), c] += weight * beyond
                tails[int(error <= 0), c] += weight * (1 - beyond)
            logs[k] -= corrections.surprise[k, c]
    return tails


@compiled(error_model="numpy")
def hold(
    curve: Curve, arguments: np.ndarray, felt: np.ndarray, own: np.ndarray, focus: np.ndarray, prior: Mixture,
    more: int, most: int, tolerance: float, children: np.ndarray, linear: bool,
) -> Heard:  # fmt: skip
    """Split into up to `more` further pieces, correct them, and merge them into at most `most` components.

    `own` gives the outputs' own noise from the latents.
    """
    (parents, rows, columns), size = prior.root.shape, focus.shape[1]
    searches = (1 + len(_REACHES)) * math.ceil(1 / _WORTH_SEARCH)
    pieces, ways = pieces_of(prior, arguments, felt, parents + more + searches * (not linear), curve.outputs)
    corrections, spare = new_corrections(pieces, curve.outputs), len(pieces.bend) - 1
    own = product(curve.whiten, own)
    for k in range(parents):
        for c, noise in enumerate(product(own, prior.root[k])):
            pieces.floor[k, c] = dot(noise, noise)
    fitted = split(curve, pieces, corrections, parents + more, tolerance, np.empty(0), children)
    logs, count, total = np.full(spare, -np.inf), len(fitted), log_total(fitted)
    tails, shares = _tails(pieces, corrections, count), np.zeros(parents)
    for k in range(count):
        logs[k] = fitted[k]
        if not linear and math.exp(logs[k] - total) > _WORTH_TURNS:
            energy, bend = _descend(curve, pieces, k, corrections, _LONE_TURNS if count == 1 else _TURNS)
            bound = pieces.log_weight[k] - energy
            logs[k] = bound if bend < _STRAIGHT or bound > logs[k] else logs[k] if energy < np.inf else -np.inf
    total = log_total(logs[:count])
    for k in range(count):
        shares[pieces.parent[k]] += math.exp(logs[k] - total)
    for parent in range(0 if linear else parents):
        if shares[parent] > _WORTH_SEARCH:
            count = _search(curve, pieces, corrections, logs, count, parent, math.log(prior.weight[parent]))

    total, kept, left = log_total(logs[:count]), np.empty(count, np.int64), 0
    for k in range(count):
        if math.exp(logs[k] - total) > NEGLIGIBLE:
            kept[left], left = k, left + 1
    after = new_mixture(left, rows, columns)
    for place in range(left):
        k = kept[place]
        place_belief(pieces, k, corrections.shift[k], corrections.precision[k], spare)
        _realise(prior, ways, pieces, spare, after, place)
        after.weight[place] = math.exp(logs[k] - total)
    if not left:
        return Heard(after, after, total, tails, count, shares)
    posterior, leads = merged(after, focus, most, tolerance / 10)
    before = new_mixture(len(leads), rows, size)
    for place, lead in enumerate(leads):
        _realise(prior, ways, pieces, kept[lead], after, lead)
        add_scaled(before.mean[place], 1.0, after.mean[lead])
        narrow_into(before.root[place], before.spent[place], after.root[lead], size)
    return Heard(posterior, before, total, tails, count, shares)


@compiled(error_model="numpy")
def report(curve: Curve, arguments: np.ndarray, belief: Mixture) -> Mixture:
    """The curve's values under each component, as rows that could be carried along with it."""
    pieces, ways = pieces_of(belief, arguments, arguments, len(belief.weight), curve.outputs)
    out, which = new_mixture(len(ways), curve.outputs, ways.shape[2]), np.empty(1, np.int64)
    for k in range(len(ways)):
        which[0], out.weight[k] = k, belief.weight[k]
        regress(curve, pieces, which)
        paste(out.root[k], 0, 0, product(transposed(pieces.slope[k]), ways[k]))
        for i in range(curve.outputs):
            out.mean[k, i] = pieces.mean[k, i] if pieces.log_weight[k] > -np.inf else np.nan
            out.spent[k, i] = pieces.scatter[k, i, i]
    return out
