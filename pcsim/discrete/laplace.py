"""A Gaussian belief about the logits, by Laplace's approximation."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize

from pcsim import bmr
from pcsim.discrete import exact
from pcsim.discrete.arrays import Floats, check_positive, check_size
from pcsim.discrete.hmm import HMM, as_hmm
from pcsim.discrete.logits import Layout
from pcsim.discrete.observations import Observations, Symbols, encode
from pcsim.discrete.stationary import start_as_moves
from pcsim.errors import ModelError, NumericalError, within_memory

MOST_LOGITS = 1000  # the curvature takes two passes over the symbols for each
DIFFERENCE_STEP = 1e-4  # in a logit; central differences of exact gradients err by about its square


@dataclass(frozen=True)
class GaussianEstimate:
    hmm: HMM  # at the posterior mode
    names: list[str]  # of the free logits; each is ln(entry / first non-zero entry of its row)
    prior: bmr.Gaussian
    posterior: bmr.Gaussian
    log_evidence: float  # Laplace's approximation around this one mode, in nats


def evidence_gradient(hmm: HMM, symbols: Symbols) -> Floats:
    """The gradient of ln p(symbols) with respect to the free logits, in the order of `Layout.names`."""
    hmm = as_hmm(hmm)
    return _score(Layout(hmm), hmm, encode(symbols, hmm.symbols))[1]


@within_memory
def fit_gaussian(hmm: HMM, symbols: Symbols, *, sd: float = 3.0) -> GaussianEstimate:
    """Climb from `hmm` to a mode of the posterior over the logits, and measure the curvature there.

    A priori each row is the softmax of independent N(0, `sd`²) numbers, so the entry that is held
    at 0 makes no difference. The initial distribution is not learnt, unless it is stationary.
    """
    check_positive("sd", sd)
    hmm = as_hmm(hmm)
    layout, observations = Layout(hmm), encode(symbols, hmm.symbols)
    rows = layout.rows[layout.free]
    check_size(len(rows), "The logits", "Use fit_dirichlet.", MOST_LOGITS)
    if not len(rows):
        raise ModelError("Every transition and emission is 0 or 1, so no logit is free. Raise a zero.")
    prior_cov = sd**2 * (np.eye(len(rows)) + (rows[:, None] == rows))
    prior_precision = np.linalg.inv(prior_cov)

    def model(free: Floats) -> HMM:
        logits = np.zeros(len(layout.rows))
        logits[layout.free] = free
        return layout.model(layout.softmax(logits))

    def energy(free: Floats) -> tuple[float, Floats]:
        log_likelihood, gradient = _score(layout, model(free), observations)
        pull = prior_precision @ free
        return float(free @ pull / 2 - log_likelihood), pull - gradient

    start = layout.logits(layout.entries(hmm.parts))[layout.free]
    # The curvature holds only at the mode, so the climb goes on until rounding stops it.
    mode = minimize(energy, start, jac=True, method="L-BFGS-B", options={"ftol": 1e-15, "maxcor": 40}).x
    nudges = DIFFERENCE_STEP * np.eye(len(rows))
    differences = np.array([energy(mode + nudge)[1] - energy(mode - nudge)[1] for nudge in nudges])
    curvatures, axes = np.linalg.eigh((differences + differences.T) / (4 * DIFFERENCE_STEP))
    least_energy, slope = energy(mode)
    if curvatures[0] <= 0 or ((slope @ axes) ** 2 / curvatures).sum() > 1e-3:  # over 0.03 s.d. from the mode
        raise NumericalError(
            "fit_gaussian stopped short of a mode of the posterior, as it does when two states start "
            "alike. Start from states that differ, such as those of fit(HMM.random(...), symbols).hmm."
        )
    complexity = (np.linalg.slogdet(prior_cov)[1] + np.log(curvatures).sum()) / 2
    root = axes / np.sqrt(curvatures)
    return GaussianEstimate(
        hmm=model(mode),
        names=layout.names,
        prior=bmr.Gaussian(np.zeros(len(rows)), prior_cov),
        posterior=bmr.Gaussian(mode, root @ root.T),
        log_evidence=float(-least_energy - complexity),
    )


def _score(layout: Layout, hmm: HMM, observations: Observations) -> tuple[float, Floats]:
    """The log likelihood and its gradient."""
    _, log_likelihood, counts = exact.smooth(hmm.parts, observations)
    if hmm.stationary:
        counts = counts._replace(transition=counts.transition + start_as_moves(hmm.transition, counts.initial))
    entries = layout.entries(counts)
    return log_likelihood, (entries - layout.row_totals(entries) * layout.entries(hmm.parts))[layout.free]
