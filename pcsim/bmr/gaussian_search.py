"""The search over Gaussian parameters: independent blocks that share one inclusion rate."""

from functools import partial

import numpy as np
from scipy.special import logit, softmax

from pcsim.bmr.block_search import BlockSearch
from pcsim.bmr.checks import Names, first, label
from pcsim.bmr.enumeration import average, eliminate, in_order
from pcsim.bmr.gaussian import Gaussian, Likelihood
from pcsim.bmr.selection import Enumeration, Selection
from pcsim.bmr.switches import SearchSettings
from pcsim.bmr.tableau import Tableau, sweep
from pcsim.errors import InputError, NumericalError


def search_gaussian(
    fit: Gaussian | Likelihood, prior: Gaussian, switches: SearchSettings, off_value: np.ndarray, names: Names
) -> Selection[Gaussian]:
    shape, flat = off_value.shape, switches.start.shape
    if not prior.regular:
        raise InputError(
            "search: the prior's covariance is singular: it ties parameters together, so they cannot be "
            "switched one by one. Search over the free parameters, or score reduced priors with compare."
        )
    origin, free = off_value.reshape(flat), np.broadcast_to(prior.variance > 0, flat)
    movable = switches.movable(free)[:, switches.of] & free
    start = (switches.total(switches.start) > 0)[:, switches.of] | ~movable
    # Parameters are measured from their value when off, and fixed ones from their own value.
    present = prior.mean != origin
    origin = np.where(free, origin, prior.mean)
    centre, variance = prior.mean - origin, np.where(free, prior.variance, 1)
    cost = (centre**2 / variance + np.log(variance)) / 2 if prior.independent else np.zeros(flat)

    tables = np.empty((flat[0], 1 if prior.independent else 2, flat[1] + 1, flat[1] + 1))
    if not prior.independent:
        _fill(tables[:, 1], prior.cov, centre, free, -1)
    if isinstance(fit, Gaussian):
        _require_same_freedom(fit, prior, names)
        _fill(tables[:, 0], fit.cov, fit.mean - origin, free, -1)
        tableaux = [Tableau(table, each, np.ones(flat[1], bool)) for table, each in zip(tables, cost)]
    else:
        pull = fit.information - (fit.precision @ origin[..., None])[..., 0]
        _fill(tables[:, 0], fit.precision, pull, free, 1)
        tableaux = list(map(_add_prior, tables, cost, centre, variance, range(flat[0])))
    for tableau, wanted in zip(tableaux, start):
        tableau.switch(np.flatnonzero(tableau.on != wanted))

    blocks = [BlockSearch(tableau, switches, each) for tableau, each in zip(tableaux, movable)]

    def descend(odds: float) -> tuple[np.ndarray, np.ndarray]:
        for block in blocks:
            block.descend(odds)
        evidence = [block.evidence()[block.leaders] for block in blocks]
        return np.array([tableau.on for tableau in tableaux]), np.concatenate(evidence)

    rate = switches.rate(descend)
    enumerations, inclusion = zip(*(block.settle(logit(rate)) for block in blocks))

    on = np.array([tableau.on for tableau in tableaux]) & free
    kept = np.where(free, on, present)
    evidence = np.where(movable, [block.evidence() for block in blocks], np.where(kept, np.inf, -np.inf))
    if prior.independent:
        reduced = origin + centre * on, variance * on
    else:
        reduced = _moments(tables[:, 1], on, origin)
    log_bayes_factor = float(sum(tableau.log_bayes_factor for tableau in tableaux))
    if not np.isfinite(log_bayes_factor):
        raise NumericalError("search: the log Bayes factor overflowed. Rescale the parameters.")
    return Selection(
        kept.reshape(shape),
        log_bayes_factor,
        _shaped(*_moments(tables[:, 0], on, origin), shape, names),
        _shaped(*reduced, shape, names),
        evidence.reshape(shape),
        np.where(movable, inclusion, kept).reshape(shape),
        rate,
        list(enumerations),
        partial(_model_average, tables[:, 0], on, origin, enumerations, rate, shape, names),
    )


def _shaped(mean: np.ndarray, cov: np.ndarray, shape: tuple[int, ...], names: Names) -> Gaussian:
    return Gaussian.computed(mean.reshape(shape), cov.reshape(shape + cov.shape[2:]), names)


def _require_same_freedom(posterior: Gaussian, prior: Gaussian, names: Names) -> None:
    free = prior.variance > 0
    rounding = 1e-12 * np.maximum(prior.sd.max(), np.abs(prior.mean))  # a few thousand times the last digit
    strays = np.maximum(posterior.sd, np.abs(posterior.mean - prior.mean)) > rounding
    differs = np.where(free, posterior.variance == 0, strays)
    remedy = "Give the posterior of the full model, with the prior that it was fitted under."
    if differs.any():
        name = label(names, first(differs))
        raise InputError(f"search: the prior and posterior do not fix parameter {name} alike. {remedy}")
    if not posterior.regular:
        raise InputError(f"search: the posterior has a singular covariance where the prior has not. {remedy}")


def _fill(layers: np.ndarray, matrix: np.ndarray, vector: np.ndarray, free: np.ndarray, sign: int) -> None:
    """Write covariances and means (sign −1), or precisions and information (+1), into one layer per block.

    Fixed parameters become independent standard normals that stay on, and so change nothing.
    """
    np.multiply(matrix, sign, out=layers[:, :-1, :-1])
    layers[:, -1, :-1] = layers[:, :-1, -1] = vector
    layers[:, -1, -1] = 0
    block, fixed = np.nonzero(~free)
    layers[block, fixed] = layers[block, :, fixed] = 0
    layers[block, fixed, fixed] = min(sign, 0)


def _add_prior(table: np.ndarray, cost: np.ndarray, centre: np.ndarray, variance: np.ndarray, block: int) -> Tableau:
    """The tableau of the empty model, from a table whose first layer holds the likelihood."""
    everything = np.arange(len(cost))
    if len(table) == 2:
        sweep(table[1], everything, -1)
        table[0] += table[1]
    else:
        table[0, everything, everything] += 1 / variance
        table[0, -1, :-1] = table[0, :-1, -1] = table[0, -1, :-1] + centre / variance
    tableau = Tableau(table, cost, np.zeros(len(cost), bool))
    try:
        tableau.log_bayes_factor = -tableau.gain(everything)
    except NumericalError:
        raise InputError(
            f"search: the posterior of block {block} is improper: the likelihood's precision plus the "
            "prior's is not positive definite. Give a semi-definite precision, or narrow the prior."
        ) from None
    return tableau


def _moments(layers: np.ndarray, on: np.ndarray, origin: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    cov = np.zeros((*on.shape, on.shape[1]))
    for layer, kept, out in zip(layers, map(np.flatnonzero, on), cov):
        part = layer[kept[:, None], kept]
        out[kept[:, None], kept] = -0.5 * (part + part.T)
    return origin + layers[:, -1, :-1] * on, cov


def _model_average(
    layers: np.ndarray,
    on: np.ndarray,
    origin: np.ndarray,
    enumerations: tuple[Enumeration, ...],
    rate: float,
    shape: tuple[int, ...],
    names: Names,
) -> Gaussian:
    """Given a block's doubtful parameters, its other kept ones have the same Gaussian in every model."""
    mean, cov = origin.copy(), np.zeros((*on.shape, on.shape[1]))
    for block, enumeration in enumerate(enumerations):
        members, opens = in_order(enumeration.position)
        order, count = np.append(members, np.flatnonzero(on[block] & (enumeration.position < 0))), len(members)
        rows = np.append(order, -1)
        part = layers[block].take(rows, 0).take(rows, 1)
        if len(kept := np.flatnonzero(on[block, members])):
            sweep(part, kept, -1)
        doubtful = np.append(np.arange(count), -1)
        conditionals = eliminate(part[doubtful[:, None], doubtful], opens, np.zeros(count))[1]
        centre, scatter = average(conditionals, opens, softmax(enumeration.log_weights(rate)))
        slope = np.vstack([np.eye(count), -part[count:-1, :count]])
        spread = slope @ scatter @ slope.T
        spread[count:, count:] -= part[count:-1, count:-1]
        mean[block, order] += slope @ centre
        mean[block, order[count:]] += part[-1, count:-1]
        cov[block, order[:, None], order] = 0.5 * (spread + spread.T)
    return _shaped(mean, cov, shape, names)
