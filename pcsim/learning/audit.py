"""What sleep did to each synapse, and whether prediction gained by it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pcsim import policy
from pcsim.bmr.tables import Tabulated
from pcsim.data.trial import Trial
from pcsim.data.trials import as_trials
from pcsim.discretisation.latents import Latents
from pcsim.errors import DataError, InputError, within_memory
from pcsim.estimation.likelihood import TrialsLikelihood
from pcsim.model.model import Model
from pcsim.model.sparsity import Numbers
from pcsim.result.learnt import Learnt
from pcsim.schemes.sampled import LINEAR
from pcsim.schemes.sampled.wiring import wire_sampled
from pcsim.support.checks import whole_number

_GAINS = ("precision", "explained", "gain")
_INFERENCE_ORDER = 8  # the `sampled` scheme's default


def count_synapses(model: Model) -> dict[str, int]:
    """Of the `sampled` circuit that `infer` runs: "all" its synapses, and the "gains" among them."""
    latents = Latents(model, 1.0, _INFERENCE_ORDER)
    drive = np.zeros(1 + sum(known.size for known in model.having("input")))
    circuit = wire_sampled(latents, LINEAR, latents.given_start(), 0, 1.0, 1, drive).circuit
    return {"all": circuit.synapses, "gains": sum(len(circuit.projections[name].weights) for name in _GAINS)}


@dataclass(frozen=True, eq=False, repr=False)
class Audit(Tabulated):
    """Prints a row per learnt weight. Each pair is (before, after) sleep.

    Attributes:
        weights: every learnt array by name, as in `Learnt.mean`.
        candidates: how many of the synapses that may be pruned there are.
        synapses, gains: of the whole circuit, and how many of those carry its gains.
        held_out: the log probability of unseen data, each sample given those before it, in nats a sample.
    """

    slept: Learnt
    weights: tuple[dict[str, Numbers], dict[str, Numbers]]
    candidates: tuple[int, int]
    synapses: tuple[int, int]
    gains: tuple[int, int]
    held_out: tuple[float, float] | None

    def title(self) -> str:
        line = "Candidate synapses: {:,} before sleep and {:,} after. The whole circuit: {:,} and {:,}, "
        line = (line + "of which {:,} and {:,} are gains.").format(*self.candidates, *self.synapses, *self.gains)
        if self.held_out:
            line += " Held-out log probability: {:.4g} and {:.4g} nats a sample.".format(*self.held_out)
        return line

    def columns(self) -> Mapping[str, Any]:
        """Each weight before sleep; its mean, s.d., 90% interval, evidence and fate after."""
        unknowns, columns = self.slept.unknowns, self.slept.columns()
        place = {name: entry for entry, name in enumerate(unknowns.names)}
        entries = np.array([place[name] for name in columns["entry"]], int)
        table = {"entry": columns["entry"], "before": self.slept.carried["before"][entries], **columns}
        return {heading: column[~unknowns.logarithmic[entries]] for heading, column in table.items()}


@within_memory
def audit(slept: Learnt, held_out: Any = None, observe: int = 0) -> Audit:
    """Set a slept result beside the one that `sleep` was given.

    Args:
        held_out: data that it has not learnt from, in any form that `read_data` takes.
        observe: how many samples at the start of each held-out trial only set the states, and are not scored.
    """
    if not isinstance(slept, Learnt) or "before" not in slept.carried or slept.present_before is None:
        raise InputError("audit: it was not given a slept result. Give the result of pcsim.sleep.")
    unknowns, counts, before = slept.unknowns, slept.synapses, slept.carried["before"]
    if held_out is None and observe:
        raise InputError("observe: it applies to held-out data. Give held_out, or remove it.")
    scores = None
    if held_out is not None:
        trials, observe = as_trials(slept.parent, held_out), whole_number("observe", observe)
        scores = _predicted(slept, before, trials, observe), _predicted(slept, slept.vector, trials, observe)
    return Audit(
        slept,
        (unknowns.values(before), unknowns.values(slept.vector)),
        (int(slept.present_before[unknowns.prunable].sum()), int(slept.present[unknowns.prunable].sum())),
        (counts["before"], counts["after"]),
        (counts["gains before"], counts["gains after"]),
        scores,
    )


def _predicted(slept: Learnt, vector: np.ndarray, trials: Sequence[Trial], observe: int) -> float:
    samples = sum(int(np.isfinite(trial.observed[observe:]).any(1).sum()) for trial in trials)
    if not samples:
        raise DataError(f"held_out: it has no output to score after the first {observe} samples. Give more.")

    def log_probability(stop: int | None) -> float:
        likelihood = TrialsLikelihood.of(slept.unknowns, [trial.until(stop) for trial in trials])
        options = policy.first_options(likelihood, vector, resume=slept.settings)
        if slept.settings.get("score") == "differences":
            mixed = likelihood.by_mixture(vector, options, replayed=False)
            return likelihood.jacobian - sum(trial.surprise.sum() for trial in mixed)
        return likelihood(vector, policy.with_anchors(likelihood, options, vector)).log_likelihood

    return (log_probability(None) - (log_probability(observe) if observe else 0)) / samples
