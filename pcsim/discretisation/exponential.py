"""Exact steps of a linear stochastic differential equation, and its stationary spread."""

import math

import numpy as np

from pcsim._kernels import add_scaled, beside, narrow, paste, product
from pcsim.support.compiling import compiled

# Over a step of norm 1, the next term is 1/19!, and the next polynomial adds under 1e-24 to a variance.
_TERMS, _POLYNOMIALS = 19, 10
# The projection of s^k / k! on the j-th orthonormal Legendre polynomial over (0, 1).
_LEGENDRE = np.array(
    [
        [math.sqrt(2 * j + 1) * math.perm(k, j) / math.factorial(k + j + 1) for j in range(_POLYNOMIALS)]
        for k in range(_TERMS)
    ]
)


@compiled()
def _add(total: np.ndarray, scale: float, part: np.ndarray) -> None:
    add_scaled(total.ravel(), scale, part.ravel())


@compiled()
def discretise(
    drift: np.ndarray, diffusion: np.ndarray, forcing: np.ndarray, duration: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """One step of dx/dt = drift x + diffusion × unit white noise + forcing u.

    Returns the transition, a square root of the noise's covariance, and the responses to u = 1 and to u
    rising from 0 to 1. A short step is summed as a series, then doubled, so stiffness costs little.
    """
    size, sources = diffusion.shape
    largest = 0.0
    for row in drift:
        largest = max(largest, np.abs(row).sum())
    step, doublings = duration, 0
    while largest * step > 1 and doublings < 200:
        step, doublings = step / 2, doublings + 1
    transition, held, ramp = np.zeros((size, size)), np.zeros(forcing.shape), np.zeros(forcing.shape)
    parts = np.zeros((_POLYNOMIALS, size, sources))
    power, scaled, factor = np.eye(size), drift * step, 1.0
    for k in range(_TERMS):
        _add(transition, factor, power)
        _add(held, factor * step / (k + 1), forcing)
        _add(ramp, factor * step * step / ((k + 1) * (k + 2) * max(duration, 1e-300)), forcing)
        for j in range(min(k + 1, _POLYNOMIALS)):
            _add(parts[j], _LEGENDRE[k, j] * np.sqrt(step), diffusion)
        power, forcing, diffusion = (product(scaled, power), product(scaled, forcing), product(scaled, diffusion))
        factor /= k + 1
    noise = np.empty((size, _POLYNOMIALS * sources))
    for j in range(_POLYNOMIALS):
        paste(noise, 0, j * sources, parts[j])
    noise = narrow(noise)
    for _ in range(doublings):
        noise = narrow(beside(product(transition, noise), noise))
        _add(ramp, 1.0, product(transition, ramp))
        _add(ramp, step / duration, held)
        _add(held, 1.0, product(transition, held))
        transition, step = product(transition, transition), 2 * step
    return transition, noise, held, ramp


def exponential(matrix: np.ndarray, radius: float | None = None) -> np.ndarray:
    """Of each matrix (..., row, column), to rounding error.

    With a `radius` that bounds the eigenvalues, it is quicker, ignores the variables' units, and has about 7 digits.
    """
    if radius is None:  # the first term left out is then below 1e-17 of the first kept
        radius = 32 * np.abs(matrix).sum(-1).max(initial=0)
    squarings = max(0, math.ceil(math.log2(max(radius, 1e-9) * 2)))
    scaled = matrix / 2**squarings
    change = scaled / 7
    for k in range(6, 0, -1):
        change = (scaled + scaled @ change) / k
    for _ in range(squarings):
        change = 2 * change + change @ change
    return change + np.eye(matrix.shape[-1])


def stationary_root(transition: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """A root of the covariance that a stable step leaves unchanged."""
    root = narrow(noise)
    while np.abs(transition).max(initial=0) > 1e-30:
        root = narrow(beside(product(transition, root), root))
        transition = product(transition, transition)
    return root
