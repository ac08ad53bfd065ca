"""Stored trials run through the circuit again, with the senses cut off and the weights held still."""

import copy
from dataclasses import replace
from typing import Any

import numpy as np

from pcsim.circuit.network import Changes, Probe, Reader
from pcsim.data.trial import Trial
from pcsim.discretisation.latents import Latents
from pcsim.errors import NumericalError
from pcsim.estimation.score import Replayed
from pcsim.gaussian.extended import FilterOptions
from pcsim.gaussian.kalman import Update
from pcsim.gaussian.settled import SettledGains
from pcsim.learning.activity import as_activity
from pcsim.learning.plans import PrunedPlan
from pcsim.learning.synapses import Synapses
from pcsim.model.model import Model
from pcsim.model.unknowns import Unknowns
from pcsim.run.refining import run_refined
from pcsim.run.running import run_plan
from pcsim.schemes.sampled.basis import Basis
from pcsim.schemes.sampled.gains import Gains
from pcsim.schemes.sampled.schedule import sweep_steps

_QUICK_TAU = 0.008  # seconds: halves the hold's steps, and leaves large networks' units right to 1e-4
_MOST_STEPS = 20_000
_REFINED_RUNS = 8  # replays for which finer steps are kept, since one wild set of weights may have asked for them


class Replayer:
    """A `Replay` for a likelihood of `unknowns`. A weight of exactly 0 has no synapse in its circuits.

    Attributes:
        samples: how many it has replayed.
    """

    def __init__(self, unknowns: Unknowns, engine: str) -> None:
        self.unknowns, self.engine, self.samples = unknowns, engine, 0
        self._runs = 0
        self._refined: dict[str, Any] = {}
        self._wired: dict[tuple, PrunedPlan] = {}

    def __call__(
        self, model: Model, trial: Trial, order: int, start: Any, manner: FilterOptions | None = None
    ) -> Replayed:
        """`start` is the latents' mean, root and flat directions; or their mean and `SettledGains`."""
        plans = []

        def fresh(trial: Trial, **settings: Any) -> PrunedPlan:
            plans.append(PrunedPlan(model, trial, model.weights != 0, start, manner, order=order, **settings))
            return _checked(plans[-1])

        if isinstance(start[1], SettledGains):
            plans.append(_checked(self._with_gains(trial, order, start[0], start[1])))
            run_plan(plans[-1], self.engine, trial.time, False)
        else:
            self._runs += 1
            refined = dict(self._refined) if self._runs % _REFINED_RUNS else {}
            run_refined(fresh, trial, self.engine, False, 1, refined)
            self._refined = refined
        self.samples += len(trial)
        activity = as_activity(0, np.concatenate(plans[-1].readings), start[0]).as_latents(plans[-1].rule.basis)
        return Replayed(activity.errors, activity.after)

    def _with_gains(self, trial: Trial, order: int, mean: np.ndarray, gains: SettledGains) -> PrunedPlan:
        """The trial's circuit, which is wired once, with new weights and these gains."""
        latents = gains.system.latents
        # Whether a noiseless channel has error units depends on which links are left.
        variables = latents.model.variables.values()
        shaping = {f"{v.name}.lateral": v.lateral.value for v in variables if v.lateral and not v.noise.all()}
        if (key := (id(trial), order, *((links != 0).tobytes() for links in shaping.values()))) not in self._wired:
            model = self.unknowns.at(self.unknowns.init() + 1e-9 * np.minimum(self.unknowns.sd, 1)).at(shaping)
            self._wired[key] = PrunedPlan(model, trial, model.weights != 0, order=order, tau=_QUICK_TAU)
        plan = copy.copy(self._wired[key])
        weights, basis = latents.model.weights, Basis(latents)
        circuit = Synapses(plan.wiring, weights, weights != 0, basis).tuned(latents, basis)
        longest = plan.schedule.lengths.max() * latents.tick
        sweep = circuit.phases[0]._replace(steps=sweep_steps(latents, gains.system.rates, longest))
        plan.circuit = replace(circuit, phases=(sweep, *circuit.phases[1:]))
        plan.start_at(mean)
        plan.probes = [Probe(probe.port, (plan.circuit.steps,)) for probe in plan.probes]
        plan.rule, plan.readings = _GivenGains(plan.rule, latents, basis, gains), []
        return plan


def _checked(plan: PrunedPlan) -> PrunedPlan:
    if plan.circuit.steps > _MOST_STEPS:
        raise NumericalError("the states or their noise are too fast for the circuit to replay. Narrow the priors.")
    return plan


class _GivenGains(Gains):
    """Sets gains that the covariance recursion has already worked out, and rests while they are settled."""

    steps = (0,)

    def __init__(self, like: Gains, latents: Latents, basis: Basis, gains: SettledGains) -> None:
        vars(self).update(vars(like))
        self.latents, self.basis, self._gains, self._runs = latents, basis, gains, iter(gains)
        self._stop = self._idle_until = 0

    def idle_until(self, sample: int) -> int:
        return max(sample, self._idle_until)

    def __call__(self, sample: int, step: int, read: Reader) -> Changes:
        changes, row, system = self._pacing(sample), self.schedule.rows[sample], self._gains.system
        if not self.schedule.arrives[sample]:
            return changes
        if row >= self._stop:
            self._run = next(self._runs)
            self._stop = self._run.rows.stop
        if self.schedule.pieces[sample] == 1:
            self._idle_until = sample + self._stop - row
        run, nothing = self._run, np.empty((0, 0))
        after = Update(run.after, nothing, nothing, run.gain, run.whiten, self.seen[row] * 1.0, run.constant)
        held = system.transition(0.0, run.length).held @ system.noise_matrix
        return changes | self._weights(after, self._gains.slope, held, row)
