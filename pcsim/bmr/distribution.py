"""What every family of distributions shares."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from pcsim.bmr.checks import Names, label
from pcsim.bmr.tables import Tabulated
from pcsim.errors import InputError


class Distribution(Tabulated):
    """A prior or posterior. `mean`, `variance` and `sd` have one entry per parameter."""

    mean: np.ndarray
    variance: np.ndarray
    names: Names = None

    @property
    def sd(self) -> np.ndarray:
        return np.sqrt(self.variance)

    @property
    def labels(self) -> list[str]:
        """Each parameter's name or index, in the order of `mean.ravel()`."""
        return [label(self.names, index) for index in np.ndindex(self.mean.shape or 1)]

    def title(self) -> str:
        return type(self).__name__

    def columns(self) -> Mapping[str, Any]:
        return {"parameter": self.labels, "mean": self.mean.ravel(), "sd": self.sd.ravel()}


def shared_names(place: str, given: Mapping[str, Any]) -> Names:
    """The parameters' names, once the distributions are known to be of one family and to fit together.

    Each must have the shape of the first, or that of its last axes.
    """
    (lead_role, lead), names = next(iter(given.items())), None
    for role, other in given.items():
        if not isinstance(other, Distribution):
            raise InputError(
                f"{place}: the {role} is a {type(other).__name__}. Give a distribution, such as bmr.Gaussian."
            )
        if type(other) is not type(lead):
            raise InputError(
                f"{place}: the {lead_role} is {lead.title()} but the {role} is {other.title()}. "
                "Give distributions of one family."
            )
        if lead.mean.shape[lead.mean.ndim - other.mean.ndim :] != other.mean.shape:
            raise InputError(
                f"{place}: the {lead_role} has shape {lead.mean.shape} but the {role} has shape "
                f"{other.mean.shape}. Give both the same parameters."
            )
        if names and other.names and names != other.names:
            raise InputError(f"{place}: the {role} has other parameter names. Give the same names in one order.")
        names = names or other.names
    return names
