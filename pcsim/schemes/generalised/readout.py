"""The estimates and free energy of the `continuous` and `local` circuits, read from their units."""

from typing import Any

import numpy as np

from pcsim.circuit.network import Probe, at
from pcsim.result.estimate import Estimate
from pcsim.run.plan import Detail, Readout, Recording
from pcsim.schemes.generalised.rules import FlowRule
from pcsim.schemes.generalised.stimulus import Stimulus
from pcsim.schemes.sampled.wiring import READOUT, reported_ports

_SCORED_POINTS = 16  # of a presentation, for free action, however finely it is recorded
_UNSETTLED = 1e-8  # nats that a static row's free energy may still fall between the last two of those points


class FlowReadout(Readout):
    block: Stimulus
    carried = ("_unseen",)

    def __init__(self, rule: FlowRule) -> None:
        self.rule, self.wiring, self.phases = rule, rule.wiring, rule.phases
        self._unseen = np.inf if rule.start[2].any() else 0  # how many channels a diffuse start ruled before the block
        self.place_probes("usual")

    def place_probes(self, detail: Detail) -> None:
        wiring, steps = self.wiring, self.rule.integration_steps
        self.energy_steps = range(0, steps + 1, 1 if detail == "every" else steps // _SCORED_POINTS)
        errors = [Probe(port, self.energy_steps) for port in at(wiring.sensory + wiring.hidden, "drive")]
        reported = reported_ports(wiring.model) + [READOUT] * wiring.redrawn
        self.probes = {"errors": errors} | {port.population: [Probe(port, (steps,))] for port in reported}

    def begin(self, block: Any) -> None:
        self.block, self._motion = block, np.empty((len(block.trial), self.wiring.orders, self.rule.sd.shape[1]))
        self._series = np.empty((3, len(block.trial)))  # last sensory and hidden half squares; their sum's mean
        self._ends = np.empty(self.rule.discounts.shape)  # the errors at each sample

    def read(self, presentations: slice, recorded: Recording) -> None:
        (shown, rows), model = self.block.shown(presentations), self.wiring.model
        errors = self.wiring.whitened(recorded["errors"])
        scored = np.s_[:, :: (errors.shape[1] - 1) // _SCORED_POINTS]
        if self.wiring.static:
            self._check_settled(presentations.start, 0.5 * (errors[scored] ** 2).sum(2))
        errors = self.rule.scored(presentations.start, errors)
        self._ends[rows] = errors[shown, -1]
        parts = np.split(errors, [len(self.rule.compared)], axis=2)
        sensory, hidden = (0.5 * np.einsum("sku,sku->sk", part, part) for part in parts)
        self.energy = sensory + hidden
        mean = np.trapezoid(self.energy[scored], dx=1 / _SCORED_POINTS)
        self._series[:, rows] = np.array([sensory[:, -1], hidden[:, -1], mean])[:, shown]
        for name, span in model.dynamics.reported.items():
            by_order = recorded[f"{name}.prediction"].reshape(len(errors), model.variables[name].size, -1)
            self._motion[rows, :, span] = by_order[shown, :, : self.wiring.orders].swapaxes(1, 2)
        if self.wiring.redrawn:
            self._motion[rows, 0] = recorded[READOUT.population][shown, 0]

    def _check_settled(self, first: int, energy: np.ndarray) -> None:
        moving = np.abs(energy[:, -1] - energy[:, -2]) > _UNSETTLED * (1 + energy[:, -1])
        for row in first + np.flatnonzero(moving)[:1]:
            problem = "the units did not settle on a mode. Check that row, or use the sampled scheme."
            self.rule.refine(row, problem, patience=min(4 * self.rule.patience, 4096))

    def _misfit(self) -> np.ndarray:
        """At a mode, all the errors' squares add up to that of the one-step error."""
        rule, seen = self.rule, np.isfinite(self.block.trial.observed)
        scored = seen @ np.ones(seen.shape[1])
        if self._unseen:
            unseen = np.append(self._unseen, rule.unseen.sum(1))
            scored[(unseen[1:] < unseen[:-1]) | (rule.unseen[:, -seen.shape[1] :] & seen).any(1)] = 0
            self._unseen = unseen[-1]
        return np.einsum("se,se,se->s", rule.discounts, self._ends, self._ends) / np.where(scored, scored, np.nan)

    def report(self, estimate: Estimate) -> None:
        rule, (sensory, hidden, mean), jacobian = self.rule, self._series, self.block.trial.log_jacobian
        constant, lengths = rule.constant - jacobian, self.block.lengths[self.block.arrives]
        energy, accuracy = sensory + hidden + constant, jacobian - sensory - rule.inaccuracy
        estimate.mean, estimate.sd = self._motion[:, 0].copy(), np.where(rule.unseen, np.inf, rule.sd)
        estimate.motion = self._motion / self.wiring.tick ** np.arange(self.wiring.orders)[:, None]
        estimate.series |= {"free_energy": energy, "accuracy": accuracy, "complexity": energy + accuracy}
        estimate.series["misfit"] = self._misfit()
        if not self.wiring.model.linear:
            estimate.facts["seeks_mode"] = True
        estimate.series |= {"constant": constant, "action": np.where(lengths > 0, lengths * (mean + constant), energy)}
