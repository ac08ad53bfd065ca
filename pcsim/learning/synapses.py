"""The synapses of a `sampled` circuit that hold what a model learns."""

from dataclasses import replace

import numpy as np

from pcsim.circuit.network import Circuit
from pcsim.discretisation.latents import Latents
from pcsim.schemes.sampled.basis import Basis
from pcsim.schemes.sampled.wiring import Wiring


class Synapses:
    """A circuit without its pruned synapses: those that are 0 at any values of the `kept` weights, and the
    lateral links that are 0 in its basis."""

    def __init__(self, wiring: Wiring, kept: np.ndarray) -> None:
        weights, basis = wiring.latents.model.weights, wiring.basis
        self._formulas, projections = wiring.formulas, dict(wiring.circuit.projections)
        other = np.random.default_rng(0).uniform(0.5, 2, len(weights)) * kept
        trials = np.array([weights, other, -other])
        self._present = {name: formula(trials).any(0) for name, formula in wiring.formulas.items()}
        for name, links in basis.links.items():
            if whole := projections.get(f"{name}.lateral"):
                self._present[whole.name] = links.weights[whole.post, whole.pre] != 0
        for name, present in self._present.items():
            whole = projections.pop(name)
            if present.any():
                projections[name] = replace(
                    whole, pre=whole.pre[present], post=whole.post[present], weights=whole.weights[present]
                )
        self.circuit = replace(wiring.circuit, projections=projections)

    def weights(self, latents: Latents, basis: Basis) -> dict[str, np.ndarray]:
        """By projection, the weights for the model that `latents` lay out."""
        learnt, projections = latents.model.weights, self.circuit.projections
        weights = {
            name: formula(learnt)[self._present[name]]
            for name, formula in self._formulas.items()
            if name in projections
        }
        drift = latents.noise_flow()[0]
        matrices = basis.matrices() | {f"{s.variable.name}.motion": drift[s.span, s.span] for s in latents.sources}
        for name, matrix in matrices.items():
            if projection := projections.get(name):
                weights[name] = matrix[projection.post, projection.pre]
        return weights

    def tuned(self, latents: Latents, basis: Basis) -> Circuit:
        """The circuit with those weights."""
        projections = dict(self.circuit.projections)
        for name, weights in self.weights(latents, basis).items():
            projections[name] = replace(projections[name], weights=weights)
        return replace(self.circuit, projections=projections)
