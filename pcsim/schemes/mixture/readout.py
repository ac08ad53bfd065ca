"""The copies' answer: their units' weighted mean, with the spread and the quantiles of their mixture."""

from typing import Any

import numpy as np
from scipy.special import ndtr, ndtri

from pcsim.circuit.network import Probe
from pcsim.result.estimate import PROBABILITIES, Estimate
from pcsim.run.plan import Detail
from pcsim.schemes.mixture.rule import Splitting
from pcsim.schemes.mixture.wiring import COMPLEXITY, SENSORY
from pcsim.schemes.sampled.readout import SampledReadout

_SCORES = ndtri(PROBABILITIES)
_GRID = np.linspace(-4, 4, 11)  # s.d. of each copy at which the mixture's distribution is worked out


class MixtureReadout(SampledReadout):
    gains: Splitting

    def place_probes(self, detail: Detail) -> None:
        super().place_probes(detail)
        energies = {"mismatch": [Probe(SENSORY, self.energy_steps)], "prior": [Probe(COMPLEXITY, self.energy_steps)]}
        self.probes = {**self.probes, **energies, "moved": []}

    def half_squares(self, seen: np.ndarray, mismatch: Any, prior: Any, moved: Any) -> tuple[np.ndarray, np.ndarray]:
        return mismatch.sum(2), prior.sum(2)

    def _unabsorbed(self, rows: Any, latent: np.ndarray, mismatch: np.ndarray, moved: np.ndarray) -> np.ndarray:
        return mismatch.sum(2)

    def report(self, estimate: Estimate) -> None:
        super().report(estimate)
        rule = self.gains
        estimate.sd, estimate.quantiles = self._summary(rule.shares, rule.means, rule.sds)
        estimate.series |= {"misfit": rule.misfit, "copies": np.count_nonzero(rule.shares, axis=1).astype(float)}

    def pending(self) -> Estimate:
        shares, *parts = self.gains.latest
        means, sds = (part.reshape(len(shares), self.lag + 1, -1).swapaxes(0, 1)[-2::-1] for part in parts)
        sd, quantiles = self._summary(np.tile(shares, (self.lag, 1)), means, sds)
        return Estimate(shares @ means, sd, quantiles=quantiles)

    def _summary(self, shares: np.ndarray, means: np.ndarray, sds: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
        """From (sample, copy) and (sample, copy, channel). A stream has no use for quantiles."""
        apart = means - shares[:, None] @ means
        sd = np.sqrt(np.einsum("sk,skc->sc", shares, sds**2 + apart**2))
        if not self._orders:
            return sd, None
        quantiles = means[:, :1] + _SCORES[:, None] * np.where(_SCORES[:, None] == 0, 0, sds[:, :1])
        for row in np.flatnonzero(shares[:, 1:2]):
            count = np.count_nonzero(shares[row])
            mean, own = means[row, :count].T, np.maximum(sds[row, :count], 1e-9 * sd[row] + 1e-300).T
            grid = np.sort((mean[..., None] + own[..., None] * _GRID).reshape(len(mean), -1))
            below = ndtr((grid[..., None] - mean[:, None]) / own[:, None]) @ shares[row, :count]
            for channel, scores in enumerate(ndtri(below.clip(1e-9, 1 - 1e-9))):
                quantiles[row, :, channel] = np.interp(_SCORES, scores, grid[channel])
        return sd, quantiles
