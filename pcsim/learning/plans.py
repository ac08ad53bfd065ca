"""The `sampled` circuit set up to learn from a trial, or to replay one."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from pcsim.circuit.network import Probe
from pcsim.data.trial import Trial
from pcsim.discretisation.varying import VaryingSystem
from pcsim.gaussian.extended import FilterOptions
from pcsim.gaussian.innovations import Carried
from pcsim.learning.activity import Ports
from pcsim.learning.bent import BentGains, with_bend
from pcsim.learning.gains import BlockGains, PlasticPathGains
from pcsim.learning.latched import BentLatchedGains, LatchedGains, with_latch
from pcsim.learning.plasticity import Learner, Plasticity
from pcsim.learning.synapses import Synapses
from pcsim.model.model import Model
from pcsim.policy import SMALL
from pcsim.result.estimate import Estimate
from pcsim.schemes.sampled.plan import SampledPlan

_LEAST_SWEEP = 16  # steps: room for the rates to grow as weights are learnt
_JUMPY_SWEEP = 64
_PATH_GAINS = ((PlasticPathGains, LatchedGains), (BentGains, BentLatchedGains))


class PrunedPlan(SampledPlan):
    """A plan without the synapses of weights that are not `kept`, which keeps its `readings` of `ports.all`.

    `start` is the belief before the first sample, if not the model's own. `manner` is that of the filter which the
    circuit is to match; by default it bends, and descends to the outputs' mode.
    """

    rule: Any

    def __init__(
        self,
        model: Model,
        trial: Trial,
        kept: np.ndarray,
        start: Carried | None = None,
        manner: FilterOptions | None = None,
        **settings: Any,
    ) -> None:
        if model.dynamics.jumps:
            settings["sweep_steps"] = max(settings.get("sweep_steps", 0), _JUMPY_SWEEP)
        super().__init__(model, trial, 0, **settings)
        self.synapses = Synapses(self.wiring, model.weights, kept, self.wiring.basis)
        self.circuit, self.ports = self.synapses.circuit, Ports.of(model, self.wiring)
        self._start, clock = start or self._start, self.rule.clock
        self.start_at(self._start[0])
        self._parts = self.latents, self.wiring, trial, clock, self.schedule, self._start, 0
        if model.dynamics.invariant:
            self.rule = self.rule_for(trial, clock)
        else:
            _, iterated, bent = manner or FilterOptions(0, True, True)
            if bent := bent and not model.dynamics.linear_flow:
                self.circuit = with_bend(self.circuit, self.latents)
            if latched := not iterated and not model.dynamics.linear_outputs:
                self.circuit = with_latch(self.circuit, self.latents)
            self.rule = _PATH_GAINS[bent][latched](*self._parts)
            self.rule.follow(VaryingSystem(self.latents), trial)
            self.rule.retune(self.latents)
        self.constants = np.zeros(len(trial))
        self.probes = [Probe(port, self.trace_steps[-1:]) for port in self.ports.all]
        self.readings: list[np.ndarray] = []

    def start_at(self, mean: np.ndarray) -> None:
        """Have the states' units begin at these latents."""
        populations = dict(self.circuit.populations)
        for state, span in self.model.dynamics.states.items():
            name = f"{state}.prediction"
            populations[name] = replace(populations[name], start={"value": mean[self.latents.states][span]})
        self.circuit = replace(self.circuit, populations=populations)

    def read(self, presentations: slice, recorded: Sequence[np.ndarray]) -> np.ndarray:
        shown = self.shown[presentations]
        if shown.any():
            self.readings.append(np.concatenate(recorded, axis=2)[shown, 0])
        return np.zeros((len(shown), len(self.trace_steps)))

    def estimate(self) -> Estimate:
        return Estimate(*np.empty((2, len(self.trial), 0)))


class WakingPlan(PrunedPlan):
    """Its rule is plastic. A plan that wraps it may point `rule.ports` at other units that hold the same,
    and must end by passing the last hold's values of them to `rule.hear`."""

    rule: Plasticity

    def __init__(self, learner: Learner, trial: Trial, sweep_steps: int = 0, **settings: Any) -> None:
        unknowns, plastic = learner.evidence.unknowns, np.concatenate(learner.evidence.blocks)
        model = unknowns.at(learner.evidence.vector)
        kept = np.isin(np.arange(len(model.weights)), plastic)
        sweep_steps = sweep_steps or _LEAST_SWEEP * bool(model.dynamics.states)
        super().__init__(
            model, trial, kept, manner=learner.manner, order=learner.order, sweep_steps=sweep_steps, **settings
        )
        gains: Any = self.rule
        if model.dynamics.invariant:
            gains = BlockGains(*self._parts)
            gains.tolerance = 1e-6 if self.latents.size <= SMALL else 3e-3
            gains.retune(self.latents)
        self.rule = Plasticity(learner, gains, self.synapses, self.ports, trial)

    def excuse(self) -> None:
        if isinstance(self.rule.gains, PlasticPathGains):
            self.rule.gains.lesioned = True

    def read(self, presentations: slice, recorded: Sequence[np.ndarray]) -> np.ndarray:
        energy = super().read(presentations, recorded)
        del self.readings[:-1]
        return energy

    def estimate(self) -> Estimate:
        self.rule.hear(self.readings[-1][-1])  # no later sample calls the rule
        return super().estimate()
