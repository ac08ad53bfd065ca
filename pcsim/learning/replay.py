"""Stored trials run through the circuit again, with the senses cut off and the weights held still."""

from dataclasses import replace
from typing import Any

import numpy as np

from pcsim.circuit.network import Probe
from pcsim.data.trial import Trial
from pcsim.discretisation.latents import Clock
from pcsim.errors import NumericalError
from pcsim.estimation.score import Replayed
from pcsim.gaussian.extended import FilterOptions
from pcsim.gaussian.innovations import Carried
from pcsim.gaussian.kalman import Update
from pcsim.gaussian.mixture.filtering import Predictions
from pcsim.gaussian.settled import SettledGains
from pcsim.learning.activity import activity_ports, as_activity
from pcsim.learning.plans import learning_gains, learning_plan
from pcsim.learning.synapses import Synapses
from pcsim.model.model import Model
from pcsim.model.unknowns import Unknowns
from pcsim.run.simulator import Simulator
from pcsim.run.trials import refining
from pcsim.schemes.mixture.plan import splitting_rule
from pcsim.schemes.mixture.readout import MixtureReadout
from pcsim.schemes.mixture.rule import Finer
from pcsim.schemes.sampled import LINEAR
from pcsim.schemes.sampled.basis import Basis
from pcsim.schemes.sampled.gains import Gains, InvariantGains
from pcsim.schemes.sampled.plan import assemble, lay_out
from pcsim.schemes.sampled.schedule import longest_sweep, sweep_steps
from pcsim.schemes.sampled.wiring import Wiring

_QUICK_TAU = 0.008  # seconds: halves the hold's steps, and leaves large networks' units right to 1e-4
_MOST_STEPS = 20_000  # a sample: weights that need more are no answer, and would stall the climb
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
        self._wired: dict[tuple, Wiring] = {}

    def __call__(
        self, model: Model, trial: Trial, order: int, start: Any, options: FilterOptions | None = None
    ) -> Replayed:
        """`start` is the latents' mean, root and flat directions; or their mean and `SettledGains`."""
        if isinstance(start[1], SettledGains):
            return self._replay(_GivenGains(self._retuned(trial, order, *start), start[1]), trial)

        def attempt(**settings: Any) -> Replayed:
            gains = learning_gains(model, trial, model.weights != 0, order, options, start=start, **settings)[0]
            return self._replay(gains, trial)

        self._runs += 1
        refined = dict(self._refined) if self._runs % _REFINED_RUNS else {}
        replayed, self._refined = refining(attempt, refined), refined
        return replayed

    def in_copies(self, model: Model, trial: Trial, order: int, start: Carried, effort: int) -> Predictions:
        def attempt(finer: Finer = (), tau: float | None = None) -> Predictions:
            rule = splitting_rule(model, trial, 0, finer, order, tau, 0, start)
            rule.filter.learning = effort
            plan = assemble(rule.wiring, [rule], MixtureReadout(rule))
            Simulator(plan, self.engine).step(trial, Clock(trial.time).lengths)
            self.samples += len(trial)
            return rule.predictions

        return refining(attempt, {})

    def _replay(self, gains: Gains, trial: Trial) -> Replayed:
        wiring, plan = gains.wiring, learning_plan(gains, [gains])
        if plan.circuit.steps > _MOST_STEPS:
            raise NumericalError("the states or their noise are too fast for the circuit to replay. Narrow the priors.")
        plan.readout.probes = {"activity": [Probe(port, (plan.circuit.steps,)) for port in activity_ports(wiring)]}
        readings = Simulator(plan, self.engine).step(trial, Clock(trial.time).lengths).series["activity"]
        self.samples += len(trial)
        activity = as_activity(wiring, 0, readings, wiring.start[0]).as_latents(wiring.basis)
        return Replayed(activity.errors, activity.after)

    def _retuned(self, trial: Trial, order: int, mean: np.ndarray, gains: SettledGains) -> Wiring:
        """The trial's circuit, which is wired once, with the weights that these gains are for."""
        latents = gains.system.latents
        # Whether a noiseless channel has error units depends on which links are left.
        variables = latents.model.variables.values()
        shaping = {f"{v.name}.lateral": v.lateral.value for v in variables if v.lateral and not v.noise.all()}
        if (key := (id(trial), order, *((links != 0).tobytes() for links in shaping.values()))) not in self._wired:
            model = self.unknowns.at(self.unknowns.init() + 1e-9 * np.minimum(self.unknowns.sd, 1)).at(shaping)
            self._wired[key] = lay_out(model, trial, 0, LINEAR, order, _QUICK_TAU)[0]
        wiring = self._wired[key]._replace(latents=latents, basis=Basis(latents))
        circuit = Synapses(wiring, latents.model.weights != 0).tuned(latents, wiring.basis)
        longest = longest_sweep(gains.lengths, latents.model.static) * latents.tick
        sweep = circuit.phases[0]._replace(steps=sweep_steps(latents, gains.system.rates, longest))
        populations = dict(circuit.populations)
        for state, span in latents.model.dynamics.states.items():
            name = f"{state}.prediction"
            populations[name] = replace(populations[name], start={"value": mean[latents.states][span]})
        circuit = replace(circuit, populations=populations, phases=(sweep, *circuit.phases[1:]))
        return wiring._replace(circuit=circuit, start=(mean, *wiring.start[1:]))


class _GivenGains(InvariantGains):
    """Sets gains that the covariance recursion has already worked out."""

    def __init__(self, wiring: Wiring, gains: SettledGains) -> None:
        super().__init__(wiring, gains.system, learning=True)
        self._runs, self._stop = iter(gains), 0

    def _advance(self, row: int) -> bool:
        if row >= self._stop:
            run, nothing, scored = next(self._runs), np.empty((0, 0)), self.block.seen[row] * 1.0
            self.tracker.latest = Update(run.after, nothing, nothing, run.gain, run.whiten, scored, run.constant)
            self._stop = run.rows.stop
        return row + 1 < self._stop
