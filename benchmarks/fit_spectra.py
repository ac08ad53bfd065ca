"""Fits the table of chains in `pcsim.model.spectral`, and sets each fit beside the table's row.

It takes about a minute. The odd links' signs, taken together, do not change a spectrum.
"""

from collections.abc import Iterator

import numpy as np
from scipy.optimize import least_squares

from pcsim.model.noise import ladder
from pcsim.model.spectral import _FITS

# By order, as shares of the peak. Below its floor a spectrum need not match, as other noise would hide it.
FLOORS = (0.1, 0.04, 5e-3, 6e-4, 7e-5, 1e-5, 1e-6, 1e-7)
STEP = 0.05
FREQUENCIES = np.arange(0, 30, STEP)  # to far past where every spectrum is below its floor
PEAK = 2 * np.sqrt(np.pi)  # of the spectrum of autocorrelation exp(-t²/4), which is PEAK exp(-ω²)


def misfits(row: np.ndarray) -> np.ndarray:
    """ln((spectrum + floor) / (Gaussian spectrum + floor)), scaled so that its squares sum to their integral."""
    order = len(row) // 2
    drift, diffusion = ladder(row[:order], row[order], 1.0)
    shown, floor = np.append(1, row[order + 1 :]), PEAK * FLOORS[order - 1]
    response = np.linalg.solve(1j * FREQUENCIES[:, None, None] * np.eye(order + 1) - drift, diffusion)[..., 0]
    spectrum = np.abs(response @ shown) ** 2 / (shown @ shown)
    return np.log((spectrum + floor) / (PEAK * np.exp(-(FREQUENCIES**2)) + floor)) * np.sqrt(STEP)


def cost(row: np.ndarray) -> float:
    return float(np.sum(misfits(row) ** 2))


def fitted_rows() -> Iterator[np.ndarray]:
    """The table's rows in turn. Each starts from the one before with a link added, since a cold start fits worse."""
    couplings, damping, shown = np.array([0.7]), 1.0, np.array([0.01])
    for order in range(1, len(FLOORS) + 1):
        start = np.concatenate([couplings, [damping], shown])
        row = least_squares(misfits, start, x_scale="jac", ftol=1e-9, xtol=1e-9, gtol=None, max_nfev=1500).x
        yield row
        couplings = np.concatenate([row[: order - 1], row[order - 1] * np.array([0.7, 1.2])])
        damping, shown = 1.2 * row[order], np.append(row[order + 1 :], 0)


if __name__ == "__main__":
    for row, tabled in zip(fitted_rows(), _FITS):
        print(f"Order {len(row) // 2}: misfit {cost(row):.5g}, and the table's {cost(np.array(tabled)):.5g}")
        print(f"    ({', '.join(f'{value:.7g}' for value in row)}),", flush=True)
