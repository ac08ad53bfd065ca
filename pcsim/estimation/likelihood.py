"""The innovations likelihood of weighted trials: a pure function of the learnt values and the options."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from pcsim.data.trial import Trial
from pcsim.discretisation.invariant import InvariantSystem
from pcsim.discretisation.latents import Clock, Latents
from pcsim.errors import ModelError, NumericalError
from pcsim.estimation.adjoint.score import AdjointScore
from pcsim.estimation.anchors import Anchor, find_anchor
from pcsim.estimation.clipping import noise_floors
from pcsim.estimation.perturbed import StepSizes, TraceScore
from pcsim.estimation.score import Replay, Score
from pcsim.gaussian.extended import FilterOptions, extended_innovations
from pcsim.gaussian.innovations import Innovations, Start, first_sample, invariant_innovations
from pcsim.gaussian.mixture.filtering import Predictions, mixture_innovations
from pcsim.model.model import Model
from pcsim.model.unknowns import Unknowns
from pcsim.policy import Options

_LARGEST_LOG = 150  # of a noise or smoothness; its fourth power is then still a number
TAIL = 4.0  # a normal score beyond this is ragged, since splitting thins the tails


class Beside(NamedTuple):
    """The filter beside the Gaussian-sum filter.

    Attributes:
        score: the filter's traces, with the mixture's normal scores as errors.
        apart: (sample,), the squared differences of their surprises and of their errors, summed.
        log_likelihood: the mixture's.
    """

    score: TraceScore
    apart: np.ndarray
    log_likelihood: float


@dataclass(frozen=True, eq=False)
class TrialsLikelihood:
    """Call it with a vector of `unknowns` and `Options`.

    Attributes:
        weights: (trial,), how much each trial counts.
        replay: runs a circuit over a trial, whose errors then stand in for the filter's. The gains, and so
            the expected products that are subtracted, still come from the covariance recursion.
        floors: under the noise of clipped outputs, by name.
    """

    unknowns: Unknowns
    trials: list[Trial]
    weights: np.ndarray
    replay: Replay | None
    floors: dict[str, np.ndarray]

    @classmethod
    def of(
        cls, unknowns: Unknowns, trials: Sequence[Trial], weights: ArrayLike | None = None, replay: Replay | None = None
    ) -> "TrialsLikelihood":
        weights = np.ones(len(trials)) if weights is None else np.asarray(weights, float)
        return cls(unknowns, list(trials), weights, replay, noise_floors(unknowns, trials))

    def __call__(self, vector: np.ndarray, options: Options, steps: StepSizes | None = None) -> Score:
        """`NumericalError` if the model cannot take the vector. Traces start from any `steps` given, and tune them."""
        with _numerical():
            score = self._score(vector, options, steps or StepSizes.of(self.unknowns))
        if not math.isfinite(score.log_likelihood):
            raise NumericalError("the filter diverged at these values. Check the parameters' init.")
        score.log_likelihood += self.jacobian
        return score

    def value(self, vector: np.ndarray, options: Options) -> float:
        """The log likelihood by the filter, with no replay; NaN if it fails."""
        with suppress(NumericalError):
            return (self._unreplayed if self.replay else self)(vector, options).log_likelihood
        return math.nan

    def model(self, vector: np.ndarray, options: Options) -> Model:
        """The model that is filtered."""
        if np.abs(vector[self.unknowns.logarithmic]).max(initial=0) > _LARGEST_LOG:
            raise NumericalError("a noise or smoothness left the range of numbers. Give it a finite factor.")
        model = self.unknowns.at(vector)
        if self.floors:
            model = model.at({f"{k}.noise": np.hypot(model.variables[k].noise, v) for k, v in self.floors.items()})
        if options.start == "wide":
            unset = (state.name for state in model.having("state") if state.start_sd is None)
            return model.at({f"{name}.start_sd": 10 * self._scale for name in unset})
        return model

    def anchors(self, vector: np.ndarray, options: Options) -> list[tuple[Anchor | None, np.ndarray]]:
        """`find_anchor` for each trial."""
        model = self.model(vector, options)
        with np.errstate(all="ignore"):
            return [
                find_anchor(Latents(model, clock.tick, options.order), trial, clock, _filter(options), place)
                for trial, clock, place in zip(self.trials, self.clocks, options.places)
            ]

    def by_mixture(self, vector: np.ndarray, options: Options, replayed: bool, effort: int = 1) -> list[Predictions]:
        """Each trial's, from any anchor's narrow start: by the Gaussian-sum filter, or `replayed` by any circuit."""
        trials = []
        with _numerical():
            model = self.model(vector, options)
            for trial, clock, anchor in zip(self.trials, self.clocks, options.anchors):
                latents = Latents(model, clock.tick, options.order)
                start = anchor.start(latents)[0] if anchor else first_sample(latents, trial, _start(options))
                if replayed and self.replay:
                    trials.append(self.replay.in_copies(model, trial, options.order, start, effort))
                else:
                    trials.append(mixture_innovations(latents, trial, clock, start, effort))
        if not all(np.isfinite(trial.surprise).all() for trial in trials):
            raise NumericalError("the filter diverged at these values. Check the parameters' init.")
        return trials

    def beside_mixture(self, vector: np.ndarray, options: Options, steps: StepSizes) -> Beside:
        errors, apart, surprises, mixed = [], [], [], self.by_mixture(vector, options, True)
        with _numerical():
            model, how = self.model(vector, options), _filter(options)
            for trial, clock, anchor, other in zip(self.trials, self.clocks, options.anchors, mixed):
                parts = Latents(model, clock.tick, options.order), trial, clock
                own = anchor.narrow(*parts, how) if anchor else extended_innovations(*parts, _start(options), how)
                scores = np.where(np.abs(other.errors) < TAIL, other.errors, own.errors)
                apart.append((own.surprise - other.surprise) ** 2 + ((scores - own.errors) ** 2).sum(1))
                own = own._replace(errors=scores, surprise=other.surprise)
                whole = anchor.released(own)[0] if anchor else own
                errors.append(whole.errors)
                surprises.append(whole.surprise.sum())
            score = self._traced(vector, options, steps, errors)
        return Beside(score, np.concatenate(apart), self.jacobian - float(self.weights @ surprises))

    def _score(self, vector: np.ndarray, options: Options, steps: StepSizes) -> Score:
        if options.gradient == "adjoint":
            assert options.order is not None
            record = self.trials, self.weights, options.order, _start(options), 1e3 * self._scale
            return AdjointScore(self.unknowns, self.model(vector, options), *record, self.replay)
        errors = self._replayed(vector, options, self.replay) if self.replay else None
        return self._traced(vector, options, steps, errors)

    def _traced(self, vector: np.ndarray, options: Options, steps: StepSizes, errors: list | None) -> TraceScore:
        score = TraceScore(partial(self._innovations, options), vector, self.weights, steps, errors)
        if options.second_order and options.first_order_traces:
            score.follow(partial(self._innovations, replace(options, second_order=False)))
        return score

    def _innovations(self, options: Options, vector: np.ndarray) -> list[Innovations]:
        """Each trial's, by the filter."""
        try:
            model, start, how = self.model(vector, options), _start(options), _filter(options)
            latents = {tick: Latents(model, tick, options.order) for tick in {clock.tick for clock in self.clocks}}
        except ModelError as problem:
            raise NumericalError(str(problem)) from None
        if model.dynamics.invariant:
            systems = {tick: InvariantSystem(each) for tick, each in latents.items()}
            return [invariant_innovations(systems[c.tick], t, c, start) for t, c in zip(self.trials, self.clocks)]
        return [
            anchor.released(anchor.narrow(latents[clock.tick], trial, clock, how))[0]
            if anchor
            else extended_innovations(latents[clock.tick], trial, clock, start, how)
            for trial, clock, anchor in zip(self.trials, self.clocks, options.anchors)
        ]

    def _replayed(self, vector: np.ndarray, options: Options, replay: Replay) -> list[np.ndarray]:
        """Each trial's errors, by the circuit."""
        model, how, errors = self.model(vector, options), _filter(options), []
        for trial, clock, anchor in zip(self.trials, self.clocks, options.anchors):
            latents = Latents(model, clock.tick, options.order)
            start = anchor.start(latents)[0] if anchor else first_sample(latents, trial, _start(options))
            own = replay(model, trial, options.order, start, how).errors
            if anchor and anchor.share:
                own = anchor.released(anchor.narrow(latents, trial, clock, how)._replace(errors=own))[0].errors
            errors.append(own)
        return errors

    @cached_property
    def clocks(self) -> list[Clock]:
        return [Clock(trial.time) for trial in self.trials]

    @cached_property
    def jacobian(self) -> float:
        """What the outputs' links add to the log likelihood."""
        return float(self.weights @ [trial.log_jacobian.sum() for trial in self.trials])

    @cached_property
    def _scale(self) -> float:
        return max(float(np.nanmax(np.abs(trial.observed), initial=0)) for trial in self.trials) or 1.0

    @cached_property
    def _unreplayed(self) -> "TrialsLikelihood":
        return replace(self, replay=None)


@contextmanager
def _numerical() -> Iterator[None]:
    """Values that the model cannot take end in `NumericalError`."""
    try:
        with np.errstate(all="ignore"):
            yield
    except (ModelError, np.linalg.LinAlgError) as problem:
        raise NumericalError(str(problem)) from None


def _filter(options: Options) -> FilterOptions:
    return FilterOptions(options.substeps, options.iterated, options.second_order)


def _start(options: Options) -> Start:
    return "stationary" if options.start == "stationary" else "diffuse"
