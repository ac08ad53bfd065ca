"""The `sampled` circuit's estimates and free energy, read from its units."""

from typing import Any

import numpy as np

from pcsim.circuit.network import Port, Probe
from pcsim.model.generalised import motion
from pcsim.result.estimate import Estimate
from pcsim.run.plan import Detail, Readout, Recording
from pcsim.schemes.marginal import passed_on, unabsorbed
from pcsim.schemes.sampled.gains import Gains
from pcsim.schemes.sampled.schedule import Schedule
from pcsim.schemes.sampled.wiring import PRIOR, READOUT


class SampledReadout(Readout):
    """Means are the units' values as the hold ends, and s.d.s are the rule's. `recent` has the last few means."""

    block: Schedule
    carried: tuple[str, ...] = ("recent",)

    def __init__(self, gains: Gains) -> None:
        self.gains, self.wiring, self.latents = gains, gains.wiring, gains.latents
        self.lag, self.phases = self.wiring.lag, gains.phases
        self.place_probes("usual")

    def place_probes(self, detail: Detail) -> None:
        wiring, model, end = self.wiring, self.latents.model, (self.wiring.circuit.steps,)
        self.energy_steps = held = end if detail == "last" else (*wiring.hold, *end)
        first = np.cumsum([0] + [wiring.circuit.populations[port.population].size for port in wiring.hidden])
        supports = [wiring.support[(wiring.support >= a) & (wiring.support < b)] - a for a, b in zip(first, first[1:])]
        self.probes = {
            "mismatch": [Probe(Port(f"{name}.sense", "mismatch"), held) for name in model.dynamics.observed],
            "prior": [Probe(PRIOR, held)] if len(wiring.support) else [],
            "moved": [Probe(p._replace(variable="moved"), held, u) for p, u in zip(wiring.hidden, supports) if len(u)],
            "means": [Probe(port, end) for port in wiring.reported + [READOUT] * bool(self.lag)],
            "noises": [Probe(port, end) for port in wiring.hidden[: len(self.latents.sources)] if detail != "last"],
        }
        self._orders = 0 if detail == "last" else 1 if model.static else 7 if model.dynamics.invariant else 5

    def begin(self, block: Any) -> None:
        self.block, count, width = block, len(block.trial), self.latents.noise_channels
        self._mean, self._motion = np.empty((count, width)), np.empty((count, self._orders, width))
        self._series = np.empty((3, count))  # the settled sensory and prior half squares, and the hold's mean energy

    def read(self, presentations: slice, recorded: Recording) -> None:
        (shown, rows), width = self.block.shown(presentations), self.latents.noise_channels
        mismatch, prior, moved, means = (recorded[name][shown] for name in ("mismatch", "prior", "moved", "means"))
        self.energy = np.zeros(recorded["mismatch"].shape[:2])
        if not len(means):
            return
        self._mean[rows], self.recent = means[:, 0, -width:], means[-1, 0]
        sensory, complexity = self.half_squares(self.block.seen[rows], mismatch, prior, moved)
        trace = sensory + complexity
        self._series[0, rows], self._series[1, rows] = sensory[:, -1], complexity[:, -1]
        if self._orders:
            latent = np.hstack([recorded["noises"][shown, 0], means[:, 0]])[:, : self.latents.size]  # states lead
            latent = self.wiring.basis.latents(latent)
            self._motion[rows] = self._derivatives(rows, latent)
            if passed_on(self.latents):
                trace = complexity + self._unabsorbed(rows, latent, mismatch, moved)
            self._series[2, rows] = (trace.sum(1) - (trace[:, 0] + trace[:, -1]) / 2) / (trace.shape[1] - 1)
        self.energy[shown] = trace

    def half_squares(self, seen: np.ndarray, mismatch: Any, prior: Any, moved: Any) -> tuple[np.ndarray, np.ndarray]:
        """(sample, step), of the sensory errors in units of their noise, and of the prior's."""
        errors = self.latents.observation.whiten(mismatch, seen)
        return 0.5 * np.einsum("sku,sku->sk", errors, errors), 0.5 * np.einsum("sku,sku->sk", prior, moved)

    def _derivatives(self, rows: Any, latent: np.ndarray) -> np.ndarray:
        latents, model = self.latents, self.latents.model
        orders, drift = [latents.arguments()[model.dynamics.parts["noises"]]], latents.noise_flow()[0]
        while len(orders) < self._orders:
            orders.append(orders[-1] @ drift)
        noises = np.stack([latent @ order.T for order in orders], axis=1)
        return motion(model.dynamics, model.weights, latent[:, latents.states], noises, self.block.now[rows])

    def _unabsorbed(self, rows: Any, latent: np.ndarray, mismatch: np.ndarray, moved: np.ndarray) -> np.ndarray:
        """The sensory half squares as in `passed_on`, with what that adds to the prior's. `latent` is settled."""
        latents, model, seen = self.latents, self.latents.model, self.block.seen[rows]
        own = np.r_[tuple(source.span for source in passed_on(latents))]
        arguments, weights = latents.arguments(), np.tile(model.weights, (len(latent), 1))
        slopes = model.dynamics.observe.linearise(np.hstack([latent @ arguments.T, self.block.now[rows], weights]))[1]
        slopes = slopes[..., : len(arguments)] @ arguments[:, own]
        noises = moved @ self.wiring.basis.latents(np.eye(latents.size)[self.wiring.support])[:, own]
        errors = np.concatenate([latents.observation.whiten(mismatch, seen), -noises], axis=2)
        prior = np.tile(np.eye(len(own)), (len(latent), 1, 1))
        slopes = np.hstack([latents.observation.whiten(slopes.mT, seen).mT, prior])
        return 0.5 * ((unabsorbed(errors, slopes) ** 2).sum(2) - (noises**2).sum(2))

    def report(self, estimate: Estimate) -> None:
        (sensory, prior, action), jacobian = self._series, self.block.trial.log_jacobian
        constant, normaliser = self.gains.constant - jacobian, self.latents.observation.normaliser(self.block.seen)
        energy, accuracy = sensory + prior + constant, jacobian - sensory - normaliser - self.gains.blur
        estimate.mean, estimate.sd = self._mean, self.gains.sd
        estimate.series |= {"free_energy": energy, "accuracy": accuracy, "complexity": energy + accuracy}
        # Settled errors share the one-step error's square between the senses and the prior.
        estimate.series |= {"constant": constant, "misfit": np.maximum(2 * (sensory + prior), 0) / self.gains.scored}
        if self.gains.seeks_mode:
            estimate.facts["seeks_mode"] = True
        if self._orders:
            estimate.motion, estimate.series["action"] = self._motion, action + constant

    def pending(self) -> Estimate:
        width, sd = self.latents.noise_channels, self.gains.tracker.carried_sd()
        return Estimate(self.recent.reshape(-1, width)[-2::-1], sd.reshape(-1, width)[::-1])
