"""The search for the best reduced model."""

from collections.abc import Iterable
from numbers import Real
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from pcsim.bmr.checks import Parameters, broadcast, real_array
from pcsim.bmr.dirichlet_search import search_dirichlet
from pcsim.bmr.distribution import shared_names
from pcsim.bmr.families import Dirichlet
from pcsim.bmr.gaussian import Gaussian, Likelihood
from pcsim.bmr.gaussian_search import search_gaussian
from pcsim.bmr.selection import Selection
from pcsim.bmr.switches import SearchSettings
from pcsim.errors import InputError, within_memory


@within_memory
def search(
    posterior: Gaussian | Likelihood | Dirichlet,
    prior: Gaussian | Dirichlet,
    *,
    protect: Parameters | None = None,
    groups: Iterable | None = None,
    inclusion_rate: float | Literal["learn"] = 0.5,
    start: Parameters | None = None,
    doubtful: int | None = None,
    off_value: ArrayLike = 0.0,
    shrink: float = 1 / 32,
    seen: float = 0.5,
) -> Selection:
    """Find the most probable model among those that switch parameters off.

    posterior: the full model's posterior, or its `Likelihood`. Blocks of a Gaussian, and rows of a Dirichlet,
        are searched separately under one inclusion rate.
    prior: the full model's prior, for each block or shared by all.
    protect: parameters that stay on: names, indices along the last axis, or a boolean mask.
    groups: parameters that switch together within a block: lists of them, or one label per parameter.
    inclusion_rate: the prior probability that a switch is on, or "learn".
    start: the parameters that are on at first, by default all; the others may regrow. The Dirichlet search
        is exact from any start.
    doubtful: how many switches per block have all their settings enumerated; by default 12, at most 20.
    off_value: the value that a Gaussian parameter takes when off. The prior is conditioned on it.
    shrink: the share of its prior count that a Dirichlet entry keeps when off. Exactly 0 would be refuted
        by any expected count, however small: zero the entries that are not `kept` afterwards, and refit.
    seen: a Dirichlet entry whose count from the data reaches this has occurred, and so stays on.

    >>> search(Gaussian([2, 0.1], 0.1), Gaussian([0, 0], 1)).kept
    array([ True, False])
    """
    like = (
        Gaussian.computed(posterior.information, posterior.information, None)
        if isinstance(posterior, Likelihood)
        else posterior
    )
    names = shared_names("search", {"posterior": like, "prior": prior})
    shape = like.mean.shape
    switches = SearchSettings(np.shape(like.mean) or (1,), names, protect, groups, start, inclusion_rate, doubtful)
    if isinstance(posterior, Dirichlet) and isinstance(prior, Dirichlet):
        if not (isinstance(shrink, float | np.floating) and 0 < shrink < 1):
            raise InputError(f"search: shrink is {shrink!r}. Give a number between 0 and 1.")
        if not (isinstance(seen, Real) and float(seen) > 0):
            raise InputError(f"search: seen is {seen!r}. Give a count above 0.")
        return search_dirichlet(posterior, prior, switches, float(shrink), float(seen), names)
    if isinstance(posterior, Gaussian | Likelihood) and isinstance(prior, Gaussian):
        off_value = broadcast(real_array(off_value, "search: off_value"), shape, "search: off_value")
        return search_gaussian(posterior, prior, switches, off_value, names)
    raise InputError(
        f"search: {prior.title()} parameters have no switches. Give Gaussians or Dirichlets, or use compare."
    )
