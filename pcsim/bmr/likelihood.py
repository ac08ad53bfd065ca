"""A Gaussian likelihood in information form."""

import numpy as np
from numpy.typing import ArrayLike

from pcsim.bmr.checks import real_array
from pcsim.bmr.matrices import symmetrised
from pcsim.errors import InputError


class Likelihood:
    """ln p(data | θ) = information · θ − ½ θᵀ precision θ + constant, without the prior.

    `information` is (size,) or (blocks, size); `precision` has one more axis and may be singular. For a
    regression they are Xᵀy / σ² and XᵀX / σ². For a log likelihood with gradient g and curvature Λ at θ₀,
    they are g + Λθ₀ and Λ.
    """

    def __init__(self, precision: ArrayLike, information: ArrayLike) -> None:
        self.information = real_array(information, "Likelihood: information")
        self.precision = real_array(precision, "Likelihood: precision")
        shape = self.information.shape
        if len(shape) not in (1, 2) or self.precision.shape != (*shape, shape[-1]):
            raise InputError(
                f"Likelihood: precision has shape {self.precision.shape} and information has shape {shape}. "
                "Give (size, size) and (size,), or (blocks, size, size) and (blocks, size)."
            )
        self.precision.flags.writeable = True
        for index in np.ndindex(shape[:-1]):
            place = f"Likelihood: precision{list(index) or ''}"
            self.precision[index] = symmetrised(self.precision[index], place)
        self.precision.flags.writeable = False
