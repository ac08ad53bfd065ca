"""The score of a large linear model, at a cost that hardly grows with the number of learnt entries."""

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from pcsim.data.trial import Trial
from pcsim.discretisation.invariant import InvariantSystem
from pcsim.discretisation.latents import Clock, Latents
from pcsim.errors import NumericalError
from pcsim.estimation.adjoint.coactivity import Products, Spectrum, information
from pcsim.estimation.adjoint.passes import AdjointPass, Gradient
from pcsim.estimation.adjoint.signals import Signals, dependences
from pcsim.estimation.score import Replay, Score
from pcsim.gaussian.innovations import Start
from pcsim.model.model import Model
from pcsim.model.unknowns import Unknowns

_ENOUGH = 2000  # samples for steady spectra; a shorter record is made up by a parametric bootstrap


class AdjointScore(Score):
    """The gradient is exact. The curvature is estimated from co-activity, to within a few per cent.

    Args:
        model: `unknowns.at` the vector.
        wide: the s.d. that stands in for a diffuse start.
        replay: runs a circuit, whose errors and latents take the place of the filter's.
    """

    def __init__(
        self,
        unknowns: Unknowns,
        model: Model,
        trials: Sequence[Trial],
        weights: np.ndarray,
        order: int,
        start: Start,
        wide: float,
        replay: Replay | None = None,
    ) -> None:
        self._unknowns, self._model = unknowns, model
        alike: dict[tuple, tuple[Clock, list[int]]] = {}
        for number, trial in enumerate(trials):
            clock = Clock(trial.time)
            key = float(f"{clock.tick:.10g}"), clock.lengths.tobytes(), np.isnan(trial.observed).tobytes()
            alike.setdefault(key, (clock, []))[1].append(number)
        self._systems = {tick: InvariantSystem(Latents(model, tick, order)) for tick in {key[0] for key in alike}}
        if not all(math.isfinite(system.drift.sum()) for system in self._systems.values()):
            raise NumericalError("an equation is not finite at these values. Check the parameters' init.")
        self._passes = []
        self.log_likelihood, self.errors = 0.0, [np.empty(0)] * len(trials)
        for (tick, *_), (clock, members) in alike.items():
            group = AdjointPass(self._systems[tick], [trials[k] for k in members], clock, start, wide)
            if replay:
                runs = [replay(model, trials[k], order, (first, group.gains)) for k, first in zip(members, group.first)]
                errors, means = (np.stack(part, 1) for part in zip(*runs))
            else:
                errors, means = group.forwards()
            self._passes.append((group, errors, means, weights[members]))
            self.log_likelihood -= float(weights[members] @ group.surprise(errors))
            for k, number in enumerate(members):
                self.errors[number] = np.where(group.seen, errors[:, k], np.nan)

    @cached_property
    def _gradient(self) -> np.ndarray:
        gradients = {id(system): Gradient(system) for system in self._systems.values()}
        for group, errors, means, weights in self._passes:
            group.add_hebbian(gradients[id(group.system)], group.backwards(errors, means), weights)
            group.subtract_expected(gradients[id(group.system)], weights.sum())
        return np.sum([self._by_entry(gradient) for gradient in gradients.values()], axis=0)

    def _by_entry(self, gradient: Gradient) -> np.ndarray:
        gradient.finish()
        unknowns, model = self._unknowns, self._model
        out = np.zeros(unknowns.size)
        for lean, on_matrix in zip(dependences(model), (gradient.flow, gradient.observe)):
            np.add.at(out, lean.entry, lean.slope * on_matrix[lean.row, lean.column])
        for key, quantity in unknowns.quantities.items():
            for variable in (model.variables[name] for name in quantity.variables):
                span, learnt = model.dynamics.noises[variable.name], quantity.index >= 0
                on_mixing = gradient.mixing[span, span]
                if quantity.kind == "lateral":
                    scale = 1 / np.where(variable.noise > 0, variable.noise, np.inf)
                    slope = 0.5 * np.outer(scale, scale) * (variable.mixing @ variable.mixing.T @ on_mixing)
                elif quantity.kind == "noise":
                    slope = on_mixing.diagonal()
                else:
                    slope = np.array(gradient.smoothness.get(variable.name, 0.0))
                np.add.at(out[unknowns.spans[key]], quantity.index[learnt], slope[learnt])
        return out

    def gradient(self, entries: np.ndarray) -> np.ndarray:
        return self._gradient[entries]

    @cached_property
    def _spectra(self) -> tuple[list[Spectrum], Products]:
        system = self._passes[0][0].system
        signals, spectra = Signals(self._unknowns, system), []
        samples = sum(errors.shape[0] * errors.shape[1] for _, errors, _, _ in self._passes)
        lasting = not self._passes[0][0].widened
        copies = min(_ENOUGH // samples, 16) if lasting and system.rates.real.max(initial=-1) < 0 else 0
        # Errors of unit size make the curvature that of the model's own noise levels, however wrong they are.
        size = np.sqrt(np.nansum(np.concatenate(self.errors) ** 2, 0) + 1e-12)
        size /= np.sqrt(np.isfinite(np.concatenate(self.errors)).sum(0) + 1e-12)
        random = np.random.default_rng(0)
        for group, errors, means, weights in self._passes:
            errors = errors / size
            if copies:
                drawn = random.standard_normal(np.tile(errors, (1, copies, 1)).shape) * group.seen[:, None]
                errors, means = (
                    np.hstack([errors, drawn]),
                    np.hstack([means, group.repeated(copies).driven_by(drawn)]),
                )
                group, weights = group.repeated(1 + copies), np.tile(weights, 1 + copies) / (1 + copies)
            spectra += signals.spectra(group, group.backwards(errors, means), weights)
        return spectra, signals.products

    def curvature(self, blocks: list[np.ndarray]) -> list[np.ndarray]:
        return information(*self._spectra, blocks) if blocks else []
