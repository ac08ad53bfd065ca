"""The evidence and posterior under another prior, from the full model's prior and posterior alone."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from pcsim.bmr.checks import Names, Parameters, first, label
from pcsim.bmr.distribution import Distribution, shared_names
from pcsim.bmr.families import ExponentialFamily, Gamma, Multinomial
from pcsim.bmr.gaussian import Gaussian
from pcsim.bmr.gaussian_reduction import reduce_gaussian
from pcsim.bmr.tables import Tabulated
from pcsim.errors import InputError, within_memory

Family = TypeVar("Family", bound=Distribution)


@dataclass(frozen=True, repr=False, eq=False)
class Reduction(Tabulated, Generic[Family]):
    """A reduced model. `parts` holds the log Bayes factor of each row or block of a stack, in nats."""

    parts: np.ndarray
    posterior: Family

    @property
    def log_bayes_factor(self) -> float:
        """ln p(data | reduced) − ln p(data | full), in nats: positive favours the reduced model."""
        return float(self.parts.sum())

    def title(self) -> str:
        return f"Reduced {self.posterior.title()}: {self.log_bayes_factor:+.3f} nats over the full model"

    def columns(self) -> Mapping[str, Any]:
        return self.posterior.columns()


@within_memory
def reduce(posterior: Family, prior: Family, reduced_prior: Family) -> Reduction[Family]:
    """Score `reduced_prior` without refitting.

    With natural parameters η and log partition function A, for posterior q, prior p and reduced prior r,
    the reduced posterior has η = η_q + η_r − η_p and the log Bayes factor is A(η) − A(η_q) − A(η_r) + A(η_p).
    Zero variances, counts and probabilities are exact limits. The priors may be shared across a stack.

    >>> round(reduce(Gaussian(0, 0.25), Gaussian(0, 1), Gaussian(0, 0)).log_bayes_factor, 3)
    0.693
    """
    names = shared_names("reduce", {"posterior": posterior, "prior": prior, "reduced prior": reduced_prior})
    route: Any = _reduce_blocks if isinstance(posterior, Gaussian) else _reduce_natural
    return route(posterior, prior, reduced_prior, names)


def savage_dickey(
    posterior: Gaussian, prior: Gaussian, parameters: Parameters, value: ArrayLike = 0.0
) -> Reduction[Gaussian]:
    """The reduction that fixes `parameters` at `value`: there, posterior density over prior density."""
    names = shared_names("savage_dickey", {"posterior": posterior, "prior": prior})
    if not isinstance(prior, Gaussian):
        raise InputError(f"savage_dickey: the prior is {prior.title()}. Give Gaussians, or call reduce.")
    named = Gaussian.stacked(prior.blocks(), prior.mean.shape, names)
    return reduce(posterior, prior, named.without(parameters, value))


def _reduce_blocks(posterior: Gaussian, prior: Gaussian, reduced: Gaussian, names: Names) -> Reduction:
    blocks, shape = posterior.blocks(), posterior.mean.shape
    parts, posteriors = zip(*map(reduce_gaussian, blocks, prior.blocks(len(blocks)), reduced.blocks(len(blocks))))
    return Reduction(np.reshape(parts, shape[:-1]), Gaussian.stacked(list(posteriors), shape, names))


def _reduce_natural(
    posterior: ExponentialFamily, prior: ExponentialFamily, reduced: ExponentialFamily, names: Names
) -> Reduction:
    family, impossible = posterior, posterior.impossible
    if len({each.n for each in (posterior, prior, reduced) if isinstance(each, Multinomial)}) > 1:
        raise InputError("reduce: the multinomials differ in n. Give all three the same number of draws.")
    fitted, full, wanted = np.broadcast_arrays(posterior.natural, prior.natural, reduced.natural)

    def require(holds: np.ndarray, fact: str) -> None:
        if not holds.all():
            index = first(~holds)
            where = label(names, index)
            if isinstance(family, Gamma):
                where = f"{('shape', 'rate')[index[-1]]}{list(index[:-1]) or ''}"
            raise InputError("reduce: " + fact.format(where))

    allowed = full != impossible
    for role, natural in (("posterior", fitted), ("reduced prior", wanted)):
        require(
            allowed | (natural == impossible),
            f"the {role} allows entry {{}}, which the full prior rules out. Fit a full model that allows it.",
        )
    baseline = np.where(allowed, full, 0)
    data, step = np.where(allowed, fitted - baseline, 0), wanted - baseline
    natural = data + wanted
    ruled_out = wanted == impossible
    if impossible == 0:
        require(
            np.where(ruled_out, natural >= 0, natural > 0),
            "the reduced posterior is improper: parameter {} is not positive, as the posterior lies below "
            "the prior there. Raise the reduced prior there.",
        )
        # A count of zero cannot explain a single observation of its outcome.
        refuted = (ruled_out & (data > 0)).any(-1)
    else:
        require(
            (natural > impossible).any(-1, keepdims=True) | ruled_out,
            "the reduced posterior is improper: the data rule out entry {} and all else that the reduced "
            "prior allows. Allow an outcome that the posterior allows.",
        )
        refuted = np.array(False)
    # The four terms pair up either way. Pairs that differ by the smaller amount lose least to rounding.
    by_step = (np.abs(step).sum(-1) <= np.abs(data).sum(-1))[..., None]
    start, end, gap = np.where(by_step, (fitted, wanted, step), (wanted, fitted, data))
    parts = family.log_partition_change(start, natural, gap) - family.log_partition_change(full, end, gap)
    return Reduction(np.where(refuted, -np.inf, parts), family.with_natural(natural, names))
