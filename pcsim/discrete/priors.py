"""Dirichlet priors on a model's parts."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike

from pcsim.bmr.checks import refuse
from pcsim.discrete.arrays import Parts
from pcsim.discrete.hmm import HMM
from pcsim.errors import InputError

Concentration = float | Mapping[str, ArrayLike]


def concentrations(hmm: HMM, concentration: Concentration) -> Parts:
    """Each entry's prior count, from one number or a mapping of parts; 0 where the model has a zero."""
    given = concentration if isinstance(concentration, Mapping) else dict.fromkeys(Parts._fields, concentration)
    for name in set(given) - set(Parts._fields):
        raise InputError(f"concentration has the unknown key {name!r}. Use {', '.join(Parts._fields)}.")
    prior = []
    for name, part in zip(Parts._fields, hmm.parts):
        try:
            counts = np.broadcast_to(np.asarray(given.get(name, 1.0), dtype=float), part.shape)
        except (TypeError, ValueError):
            raise InputError(
                f"concentration of {name} does not fit. Give one number, or an array shaped {part.shape}."
            ) from None
        remedy = "Give a finite number above 0; to rule an entry out, make its probability 0."
        refuse((part > 0) & ~((counts > 0) & np.isfinite(counts)), counts, f"concentration of {name}", remedy)
        prior.append(np.where(part > 0, counts, 0.0))
    return Parts(*prior)
