"""The best answer where the particles are in doubt: theirs or the most probable path's, entry by entry.

The path is better where it lies within their error, since it has no sampling noise; and where it leads in evidence,
by less the less they agree. But it describes one mode, so where they spread far wider they stand.
"""

import numpy as np
from scipy.special import ndtri

from pcsim.data.trial import Trial
from pcsim.reference.exact import Moments
from pcsim.reference.particles.runs import Particles
from pcsim.result.estimate import PROBABILITIES, Estimate

AGREED = 0.1  # the RMS standard error within which the runs agree, in s.d.
NEARBY = 32  # samples on either side of a row over which evidence is compared: an old misfit says little of it
_LOST, _LATELY = 15.0, 4  # nats behind the path within a few samples, past which the particles' spread means nothing
_OTHER_MODES = 3.0  # how many times wider than the path's Gaussian the particles are where they hold other modes
_MOST_BLUR = 8.0  # the same where the runs are far apart, since their jitter alone then widens them several times
_ALIKE = 0.5  # s.d., beyond which the path and the particles differ, however much the runs do


def fall_back(estimate: Estimate, path: Moments, found: Particles, rows: np.ndarray, trial: Trial) -> bool:
    """Mend those `rows` of the particles' `estimate`, and its evidence. Returns whether the path overruled them.

    The path's error is taken as its distance from them.
    """
    count, due = len(path.mean), found.due[rows]
    leads = np.cumsum(np.append(0, estimate.series["surprise"][:count] - path.surprise))
    blank = np.isnan(trial.observed).all(1)
    seen = np.cumsum(~blank)

    def gained(totals: np.ndarray, reach: int) -> np.ndarray:
        """What running totals gain within `reach` samples of each row, counting back through those with data."""
        reach *= not found.memoryless
        return totals[np.minimum(due, rows + reach) + 1] - totals[np.searchsorted(seen, seen[rows] - reach)]

    lead, unsure = gained(leads, NEARBY), np.sqrt(np.abs(gained(np.append(0, found.evidence_error**2), NEARBY)))
    doubt = found.doubt[rows] if found.memoryless else np.maximum(found.doubt, found.overall_doubt)[rows]
    lost = (gained(leads, _LATELY) > _LOST) | np.isinf(found.doubt[rows])
    # Only the particles bend a forecast, so there they stand unless they are lost.
    forecast = blank[rows] & (due == rows)
    lead += 2 * unsure
    if not found.memoryless:  # a mirror image fits nearby samples as well, and only the whole record tells against it
        lead = np.fmin(lead, leads[due + 1] + 2 * found.evidence_error[due])
    ahead = ~forecast & (lead > 3 * np.log(2 * AGREED / doubt))
    blur = np.clip(_OTHER_MODES * found.overall_doubt[:count, None] / AGREED, _OTHER_MODES, _MOST_BLUR)
    wider = estimate.sd[:count] >= blur * path.sd
    if not found.memoryless:  # another mode lasts, and one run's stray row does not
        wider[1:] &= wider[:-1] | (found.doubt[1:count, None] < AGREED)
    better = lost[:, None] | (ahead[:, None] & ~wider[rows])
    overruled = _take_rows(estimate, path, rows, np.minimum(3 * doubt, _ALIKE), better)
    likelier = ahead | lost if found.memoryless else ~(leads[due + 1] <= 0)
    _take_evidence(estimate, path.surprise, found, due[likelier])
    return overruled


def _take_rows(estimate: Estimate, path: Moments, rows: np.ndarray, slack: np.ndarray, better: np.ndarray) -> bool:
    """Take the entries that are `better`, or within `slack` s.d. of the particles'. Say if any was not within it."""
    assert estimate.quantiles is not None and estimate.standard_error is not None
    mean, sd, spread = path.mean[rows], path.sd[rows], estimate.sd[rows]
    gap = mean - estimate.mean[rows]
    alike = np.maximum(np.abs(gap), np.abs(sd - spread)) < slack[:, None] * spread
    taken = alike | better
    quantiles = mean[:, None] + ndtri(PROBABILITIES)[:, None] * sd[:, None]
    estimate.quantiles[rows] = np.where(taken[:, None], quantiles, estimate.quantiles[rows])
    error = np.hypot(estimate.standard_error[rows], gap)
    for whole, part in ((estimate.mean, mean), (estimate.sd, sd), (estimate.standard_error, error)):
        whole[rows] = np.where(taken, part, whole[rows])
    return bool((taken & ~alike).any())


def _take_evidence(estimate: Estimate, path: np.ndarray, found: Particles, better: np.ndarray) -> None:
    """Take the `path`'s evidence up to each sample at which it is `better`, or that the particles did not reach."""
    better, surprise = np.union1d(better, np.flatnonzero(np.isinf(found.evidence))), estimate.series["surprise"]
    before = surprise.sum()
    if found.memoryless:
        surprise[better] = path[better]
    elif found.whole and len(better):
        surprise[:] = path
    else:
        totals = surprise.cumsum()
        totals[better] = path.cumsum()[better]
        surprise[:] = np.diff(totals, prepend=0)
    if np.isfinite(before):
        estimate.totals["evidence_variance"] += float(surprise.sum() - before) ** 2
