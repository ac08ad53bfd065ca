"""The default reference for a nonlinear model: particles, checked against each other and against other methods.

Each row is judged on the samples up to its look-ahead alone.
"""

from collections.abc import Mapping
from contextlib import suppress

import numpy as np

from pcsim.data.trial import Trial
from pcsim.discretisation.latents import Clock, Latents
from pcsim.errors import NumericalError
from pcsim.gaussian.extended import FilterOptions, extended_innovations
from pcsim.model.model import Model
from pcsim.reference.fallback import AGREED, NEARBY, fall_back
from pcsim.reference.laplace import laplace_posterior
from pcsim.reference.particles.ensemble import MEMORY
from pcsim.reference.particles.runs import Particles, Runs
from pcsim.result.estimate import Estimate
from pcsim.support.threads import one_thread

_EVIDENCE_AGREED = 0.2  # the standard error within which the runs agree, in nats per root sample
_FEW_ROWS = 10  # rows' worth of the `AGREED` error that nearby rows may overspend before a second method is asked
# A filter's predictions are probabilities, so if the model is right it leads by this much in one record of 1,000.
_CLEAR_LEAD = 7.0  # nats
_LEAST_ERROR = 0.005  # s.d. at effort 1, for the steps and chains that all runs share


def checked_posterior(
    model: Model, trial: Trial, lookahead: int, later: Mapping[int, Model], seed: int, effort: float,
    added: np.ndarray | None,
) -> Estimate:  # fmt: skip
    """`added` (channel,) is the s.d. of noise to add to what is reported. Surprises are as in `Moments`."""
    # Particles may overflow or leave a domain, and are checked for that. Their matrices are too thin for threads.
    with np.errstate(all="ignore"), one_thread():
        runs = Runs(model, trial, lookahead, later, seed, effort, added)
        found, rival = runs.follow(), _filter_evidence(model, trial, min(later, default=len(trial)))
        verified, doubted = _judged(found, rival)
        path = None
        if len(doubted):
            stop = found.due[doubted[-1]] + 1
            with suppress(NumericalError):  # if its search fails, the particles stand
                path = laplace_posterior(model, trial.until(stop), lookahead, {k: later[k] for k in later if k < stop})
        if not path and np.isinf(found.evidence[-1]):
            found = found if found.failure else runs.follow(persist=True)
            if found.failure:
                raise found.failure
        estimate = _from_particles(found, effort)
        if path:
            path = path if added is None else path._replace(sd=np.hypot(path.sd, added))
            verified &= not fall_back(estimate, path, found, doubted, trial)
    estimate.facts["posterior"] = "particle" if verified else "approximate"
    return estimate


def _judged(found: Particles, rival: np.ndarray) -> tuple[bool, np.ndarray]:
    """Whether the particles are verified, and the rows at which they were in doubt when those fell due."""
    counts = np.arange(1, len(rival) + 1)
    excess = counts * ((found.overall_doubt / AGREED) ** 2 - 1)
    beaten = rival > found.evidence + 3 * found.evidence_error + _CLEAR_LEAD
    suspect = (beaten | (found.evidence_error > _EVIDENCE_AGREED * np.sqrt(counts + 1)))[found.due]
    verified = not (suspect[-1] or excess[-1] > 0 or not found.intact)
    # The lesser of the excess so far and of late: neither an old burst nor a brief one is worth the path's time.
    lately = excess[-1] if found.whole else excess - np.append(np.zeros(NEARBY), excess)[: len(excess)].clip(0)
    return verified, np.flatnonzero(suspect | (lately > _FEW_ROWS))


def _filter_evidence(model: Model, trial: Trial, stop: int) -> np.ndarray:
    """The extended Kalman filter's log evidence, untransformed, up to each sample before `stop`; elsewhere -inf."""
    evidence, clock = np.full(len(trial), -np.inf), Clock(trial.time[:stop])
    with suppress(NumericalError):  # a filter that diverges is no rival
        latents = Latents(model, clock.tick, order=5)
        innovations = extended_innovations(latents, trial.until(stop), clock, "diffuse", FilterOptions(8))
        evidence[:stop] = -innovations.surprise.cumsum()
    return evidence


def _from_particles(found: Particles, effort: float) -> Estimate:
    """Four runs give a rough error for one row, so it is never put below that of the rows just before."""
    rows, surprise = found.rows, -np.diff(found.evidence, prepend=0)
    recent = (rows.mean_error / np.maximum(rows.sd, 1e-300)) ** 2
    for row in range(1, len(recent)):
        recent[row] += min(MEMORY, row / (row + 1)) * (recent[row - 1] - recent[row])
    error = np.fmax(rows.mean_error, rows.sd * np.sqrt(recent + _LEAST_ERROR**2 / effort))
    totals = {"evidence_variance": float(found.evidence_error[-1] ** 2)}
    return Estimate(rows.mean, rows.sd, {"surprise": surprise}, totals, quantiles=rows.quantiles, standard_error=error)
