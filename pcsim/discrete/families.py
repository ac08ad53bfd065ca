"""Optimising each variational family, and comparing them by their gaps to the evidence."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.special import softmax

from pcsim.discrete import exact
from pcsim.discrete.arrays import Floats, check_size
from pcsim.discrete.factors import Factorised, Factors, Forward, Pairwise, Potentials, Reversed, potentials
from pcsim.discrete.hmm import HMM, as_hmm
from pcsim.discrete.observations import Symbols, encode
from pcsim.discrete.recursions import forward_logs, log_normalise
from pcsim.errors import DataError, within_memory
from pcsim.support.checks import one_of
from pcsim.support.compiling import compiled

if TYPE_CHECKING:
    import pandas as pd

FAMILIES = ("factorised", "forward", "reversed", "pairwise")
MOST_KERNEL_NUMBERS = 100_000_000  # 800 MB
MOST_SWEEPS = 10_000  # only a guard; reaching it is reported as not converged
SETTLED = 1e-11  # a change in probability too small to disturb a step's neighbours


@dataclass(frozen=True)
class Approximation:
    """The best member found of one family. `marginals` and `factors` are lists if the symbols were."""

    family: str
    elbo: float  # nats; higher is better
    log_evidence: float  # exact
    converged: bool
    marginals: Any = field(repr=False)  # (time, state); the pairwise ones use no later symbol
    factors: Any = field(repr=False)

    @property
    def gap(self) -> float:
        """The evidence less the ELBO: for the three true families, the divergence from the posterior."""
        return self.log_evidence - self.elbo

    @property
    def free_energy(self) -> float:
        return -self.elbo


@within_memory
def infer(hmm: HMM, symbols: Symbols, family: str = "reversed") -> Approximation:
    """Maximise the ELBO over "factorised", "forward" or "reversed", or take the "pairwise" pass."""
    hmm, family = as_hmm(hmm), one_of("family", family, FAMILIES)
    observations = encode(symbols, hmm.symbols)
    states = len(hmm.states)
    if family != "factorised":
        size = len(observations.codes) * states**2
        check_size(size, "The kernels", "Split the sequence, or use hmm.smooth.", MOST_KERNEL_NUMBERS)
    smoothed = exact.smooth(hmm.parts, observations, count=False)
    path = exact.most_likely_path(hmm.parts, observations) if family == "factorised" else None
    log_likelihoods = observations.log_likelihoods(hmm.emission)
    marginals, bound, converged = np.empty_like(smoothed.marginals), 0.0, True
    members: list[Factors | None] = []
    for span in observations.spans:
        if span.start == span.stop:
            members.append(None)
            continue
        terms = potentials(hmm, log_likelihoods[observations.codes[span]])
        member: Factors
        if path is not None:
            member, settled = _best_factorised(terms, np.eye(states)[path[span]], smoothed.marginals[span])
            converged &= settled
        else:
            member = _closed_form(family, terms)
        marginals[span], share = member.evaluate(terms)
        bound += share
        members.append(member)
    factors = members if observations.many else members[0]
    return Approximation(family, bound, smoothed.log_evidence, converged, observations.split(marginals), factors)


@within_memory
def compare_families(hmm: HMM, symbols: Symbols) -> "pd.DataFrame":
    """A row for each family, with its objective and gap in nats.

    `probability` is the posterior over the families, from equal priors and each ELBO in place of
    an evidence. `max_distance` is the largest total variation between a marginal and the exact one
    that `reference` names.
    """
    import pandas as pd

    hmm = as_hmm(hmm)
    observations = encode(symbols, hmm.symbols)
    if not observations.observed:
        raise DataError("symbols holds no observation, so there is nothing to compare. Give at least one.")
    references = {"smoothing": hmm.smooth(symbols), "filtering": hmm.filter(symbols)}
    rows = {}
    for family in FAMILIES:
        best = infer(hmm, symbols, family)
        reference = "filtering" if family == "pairwise" else "smoothing"
        rows[family] = {
            "elbo": best.elbo,
            "log_evidence": best.log_evidence,
            "gap": best.gap,
            "gap_per_symbol": best.gap / observations.observed,
            "reference": reference,
            "max_distance": total_variation(best.marginals, references[reference]).max(),
            "converged": best.converged,
        }
    table = pd.DataFrame.from_dict(rows, orient="index").rename_axis("family")
    table.insert(4, "probability", softmax(table["elbo"].to_numpy()))
    return table


def total_variation(beliefs: Any, others: Any) -> Floats:
    """The distance, from 0 to 1, at each step of two (time, state) arrays or lists of them."""
    first, second = (np.vstack(each) if isinstance(each, list) else each for each in (beliefs, others))
    return np.abs(first - second).sum(axis=1) / 2


def _closed_form(family: str, terms: Potentials) -> Factors:
    """From the filtered beliefs and the backward kernels that, one after another, maximise V."""
    if family == "forward":  # the reversed family of the mirrored sequence
        terms = terms.backwards()
    steps, states = terms.log_local.shape
    log_beliefs, log_kernels = np.empty((steps, states)), np.empty((steps - 1, states, states))
    one_sequence = np.arange(steps), np.array([0, steps])
    forward_logs(np.zeros(states), *terms, *one_sequence, log_beliefs, np.empty(steps), log_kernels)
    if family == "pairwise":  # each pair is optimised as its symbol arrives, and then left
        log_kernels += log_beliefs[1:, :, None]
        return Pairwise(log_beliefs[0], log_kernels.transpose(0, 2, 1))
    last, kernels = np.exp(log_beliefs[-1]), np.exp(log_kernels, out=log_kernels)
    return Reversed(last, kernels) if family == "reversed" else Forward(last, kernels[::-1].copy())


def _best_factorised(terms: Potentials, *starts: Floats) -> tuple[Factorised, bool]:
    """Coordinate ascent finds a local optimum, so try several starts. A possible path is a safe one."""
    tries = []
    for start in starts:
        member = Factorised(start.copy())
        settled = _ascend_coordinates(*terms, member.beliefs)
        tries.append((member.evaluate(terms)[1], member, settled))
    return max(tries, key=lambda attempt: attempt[0])[1:]


@compiled()
def _ascend_coordinates(log_transition: Floats, log_local: Floats, beliefs: Floats) -> bool:
    """Set each belief to its optimum given its neighbours, until none moves; False if some still do."""
    steps, states = beliefs.shape
    logs, settled = np.empty(states), np.zeros(steps + 1, dtype=np.bool_)
    for _ in range(MOST_SWEEPS):
        moving = False
        for step in range(steps):
            if settled[step]:
                continue
            settled[step] = True
            for state in range(states):
                message = log_local[step, state]
                for other in range(states):
                    if step > 0 and beliefs[step - 1, other] > 0:
                        message += beliefs[step - 1, other] * log_transition[other, state]
                    if step < steps - 1 and beliefs[step + 1, other] > 0:
                        message += beliefs[step + 1, other] * log_transition[state, other]
                logs[state] = message
            if log_normalise(logs) == -np.inf:  # the neighbours leave no state possible
                continue
            for state in range(states):
                belief = np.exp(logs[state])
                if abs(belief - beliefs[step, state]) > SETTLED:
                    moving, settled[step - 1], settled[step + 1] = True, False, False
                beliefs[step, state] = belief
        if not moving:
            return True
    return False
