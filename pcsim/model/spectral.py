"""Chains that match the Gaussian kernel's spectrum, which is what a likelihood weighs.

`gaussian_chain` matches derivatives instead. Its spectrum ripples by a tenth at any order, which hardly moves
an estimate of the states but biases learnt noise levels by many posterior s.d.
"""

from functools import cache

import numpy as np

from pcsim.model.noise import Chain, gaussian_chain, ladder

SPECTRAL = "gaussian by spectrum"  # the kernel that asks for these chains

# By order, at smoothness 1: the couplings, the damping, and how much of each later link the noise shows.
# Each row minimises the integrated square of ln((spectrum + floor) / (Gaussian spectrum + floor)), with the
# floor at 0.1, 0.04, 5e-3, 6e-4, 7e-5, 1e-5, 1e-6 and 1e-7 of the peak. `python -m benchmarks.fit_spectra` fits them.
_FITS = (
    (0.8689253, 1.20228, 0.0),
    (0.8288458, 1.686823, 2.56889, 0.0, 0.127083),
    (0.7991694, 1.239271, 2.338391, 3.606338, 4.013471e-05, 0.08748307, 7.36001e-06),
    (0.8027383, 1.18586, 1.650378, 3.13677, 4.969172, 0.01320888, 0.08860243, 0.0005920759, 0.0084073),
    (0.7978939, 1.157435, 1.498308, 2.011623, 3.837078, 6.140541,
     0.02893189, 0.0853309, 0.001905679, 0.005882886, 4.898229e-05),
    (0.8028261, 1.157327, 1.46612, 1.818959, 2.435017, 4.744253, 7.714914,
     0.02930859, 0.08967386, 0.002292135, 0.007054488, 6.331118e-05, 0.000564805),
    (0.8021194, 1.151715, 1.443654, 1.736993, 2.114019, 2.8313, 5.585292, 9.15908,
     0.03129741, 0.08923513, 0.00272501, 0.007194952, 8.852842e-05, 0.0004280782, -6.303935e-06),
    (0.802537, 1.149225, 1.43228, 1.699366, 1.993589, 2.405426, 3.233672, 6.450377, 10.64845,
     0.04491238, 0.09044973, 0.004929305, 0.007690671, 0.000330052, 0.0004898431, 1.360843e-05, 3.353901e-05),
)  # fmt: skip
HIGHEST_ORDER = len(_FITS)


@cache
def _unit_chain(order: int) -> Chain:
    if not order:
        return gaussian_chain(1.0, 0)
    fit = np.array(_FITS[order - 1])
    chain, shown = ladder(fit[:order], fit[order], 1.0), np.append(1, fit[order + 1 :])
    # A reflection makes the noise the first coordinate, and keeps the stationary covariance the identity.
    mirror = shown / np.linalg.norm(shown) + np.eye(order + 1)[0]
    turn = np.outer(mirror, mirror) / mirror[0] - np.eye(order + 1)
    return Chain(turn @ chain.drift @ turn, turn @ chain.diffusion)


def spectral_chain(smoothness: float, order: int) -> Chain:
    """Unit variance and nearly autocorrelation exp(-t²/4s²), in `order` + 1 numbers, or 9 at most."""
    drift, diffusion = _unit_chain(min(order, HIGHEST_ORDER))
    return Chain(drift / smoothness, diffusion / np.sqrt(smoothness))
