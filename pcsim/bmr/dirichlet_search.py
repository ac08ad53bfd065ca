"""The best reduction of Dirichlet counts, found exactly.

A row's log evidence is a sum over its entries plus a convex function of its total prior count. A convex
function is a maximum of linear ones, so the best model keeps the switches whose gain per count passes some
threshold, or else a single switch. One sort lists all of those.
"""

from functools import partial

import numpy as np
from scipy.special import expit, logit, softmax

from pcsim.bmr.checks import Names, refuse
from pcsim.bmr.families import Dirichlet, log_gamma_change
from pcsim.bmr.reduction import reduce
from pcsim.bmr.selection import Enumeration, Selection
from pcsim.bmr.switches import TIE, SearchSettings, patterns
from pcsim.errors import InputError


class _RowEvidence:
    """Each row's evidence as a function of its switches. Arrays are (rows, switches) or (rows, 1)."""

    def __init__(
        self, data: np.ndarray, full: np.ndarray, small: np.ndarray, seen: float, switches: SearchSettings
    ) -> None:
        self.observed = data.sum(1, keepdims=True)
        self.candidate = switches.movable(small < full) & (self.observed > 0)
        # A small prior count stands in for zero, but would also explain any rare outcome that zero cannot.
        self.movable = self.candidate & (switches.total(data) < seen)
        self.present = switches.total(full) > 0
        gain = log_gamma_change(full, full + data, data) - log_gamma_change(small, small + data, data)
        # What a switch that is on adds to a model's sums: its gain, its prior counts, and 1.
        self.terms = np.array([switches.total(gain), switches.total(full - small), self.movable]) * self.movable
        self.floor = np.where(self.movable[:, switches.of], small, full).sum(1, keepdims=True)
        self.anchored = (self.present & ~self.movable).any(1, keepdims=True)

    def score(self, sums: np.ndarray, rows: slice = slice(None)) -> np.ndarray:
        """Models' log evidence, up to a constant per row, from their sums of gain, counts and switches on."""
        gain, counts, on = sums
        total, observed = self.floor[rows] + np.maximum(counts, 0), self.observed[rows]
        score = gain - log_gamma_change(total, total + observed, observed)
        return np.where(self.anchored[rows] | (on > 0), score, -np.inf)

    def sums(self, on: np.ndarray) -> np.ndarray:
        return (self.terms * on).sum(2, keepdims=True)

    def best(self, odds: float) -> np.ndarray:
        """The most probable setting of the movable switches."""
        terms = self.terms.copy()
        terms[0] += (odds + TIE) * self.movable
        ratio = np.divide(terms[0], terms[1], out=np.full(self.movable.shape, -np.inf), where=self.movable)
        order = np.argsort(-ratio, axis=1, kind="stable")
        leading = np.pad(np.take_along_axis(terms, order[None], 2).cumsum(2), ((0, 0), (0, 0), (1, 0)))
        scores = np.hstack([self.score(leading), self.score(terms)])
        choice, width = scores.argmax(1)[:, None], order.shape[1]
        on = np.where(choice <= width, order.argsort(1) < choice, np.arange(width) == choice - width - 1)
        return on & self.movable

    def evidence(self, on: np.ndarray) -> np.ndarray:
        """Each switch's log Bayes factor, on over off, with the others as they are."""
        sign, sums = np.where(on, -1, 1), self.sums(on)
        change = sign * (self.score(sums + sign * self.terms) - self.score(sums))
        return np.where(self.movable, change, np.where(self.present, np.inf, -np.inf))


def search_dirichlet(
    posterior: Dirichlet, prior: Dirichlet, switches: SearchSettings, shrink: float, seen: float, names: Names
) -> Selection[Dirichlet]:
    shape = posterior.counts.shape
    reduce(posterior, prior, prior)  # checks that the posterior can have come from the prior
    data = posterior.counts - prior.counts
    refuse(
        data < -1e-12 * prior.counts,  # beyond rounding
        data,
        "search: posterior less prior counts",
        "Give the prior that the posterior was fitted under.",
    )
    data = np.maximum(data, 0).reshape(-1, shape[-1])
    full = np.broadcast_to(prior.counts, shape).reshape(data.shape)
    small = shrink * full
    rows = _RowEvidence(data, full, small, seen, switches)

    def descend(odds: float) -> tuple[np.ndarray, np.ndarray]:
        on = rows.best(odds)
        return on, rows.evidence(on)[rows.candidate]

    rate = switches.rate(descend)
    on = rows.best(odds := logit(rate))
    evidence = rows.evidence(on)
    if odds <= np.log(shrink) and seen == np.inf:
        raise InputError(
            f"search: at inclusion rate {rate:.2g}, shrink {shrink:.2g} would prune even the outcomes that "
            "are seen most. Give a shrink well below the rate."
        )
    inclusion = expit(evidence + odds)
    kept = (on | ~rows.movable)[:, switches.of] & (full > 0)
    reduced_prior = np.where(kept, full, small)
    full_score = rows.score(rows.sums(rows.movable))
    average, enumerations = np.empty_like(data), []
    # The clip sorts a movable switch of infinite evidence before those that cannot move.
    doubt = np.where(rows.movable, np.abs(evidence + odds).clip(max=1e300), np.inf).argsort(1, kind="stable")
    doubtful = [order[: min(switches.doubtful, count)] for order, count in zip(doubt, rows.movable.sum(1))]
    settings = {width: 1.0 * patterns(np.arange(2**width), width) for width in set(map(len, doubtful))}
    for row, chosen in enumerate(doubtful):
        models, terms, settled = settings[len(chosen)], rows.terms[:, row], on[row].copy()
        settled[chosen] = False
        _, counts, count = sums = (terms @ settled)[:, None] + terms[:, chosen] @ models.T
        scores = rows.score(sums, slice(row, row + 1))[0] - full_score[row]
        weights = softmax(scores + odds * count)
        inclusion[row, chosen] = np.minimum(weights @ models, 1)
        position = np.full(on.shape[1], -1)
        position[chosen] = np.arange(len(chosen))
        position = np.where(full[row] > 0, position[switches.of], -1)
        enumerations.append(Enumeration(position, scores))
        # A Dirichlet with the mixture's mean and its expected total count.
        totals = rows.floor[row] + counts + rows.observed[row]
        scaled = weights / totals
        share = np.append(scaled @ models, 0)[position]
        least = data[row] + np.where(position >= 0, small[row], reduced_prior[row])
        average[row] = (least * scaled.sum() + (full[row] - small[row]) * share) * (weights @ totals)

    best_prior = Dirichlet(reduced_prior.reshape(shape), names)
    best = reduce(posterior, prior, best_prior)
    return Selection(
        kept.reshape(shape),
        best.log_bayes_factor,
        best.posterior,
        best_prior,
        np.where(full > 0, evidence[:, switches.of], -np.inf).reshape(shape),
        np.where(full > 0, inclusion[:, switches.of], 0).reshape(shape),
        rate,
        enumerations,
        partial(Dirichlet, average.reshape(shape), names),
    )
