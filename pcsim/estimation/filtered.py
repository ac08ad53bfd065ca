"""The innovations likelihood of weighted trials, as a function of everything that a model learns."""

import copy
import math
from collections.abc import Sequence
from functools import cached_property, partial
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from pcsim.data.trial import Trial
from pcsim.discretisation.invariant import InvariantSystem
from pcsim.discretisation.latents import Clock, Latents
from pcsim.errors import ModelError, NumericalError
from pcsim.estimation.anchors import Anchor
from pcsim.estimation.clipping import noise_floors
from pcsim.estimation.costs import filter_seconds
from pcsim.estimation.dreaming import dream
from pcsim.estimation.perturbed import Steps, TraceScore
from pcsim.estimation.score import Replay, Score
from pcsim.gaussian.extended import FilterOptions, extended_innovations
from pcsim.gaussian.innovations import Innovations, Start, first_sample, invariant_innovations
from pcsim.model.model import Model
from pcsim.model.spectral import SPECTRAL
from pcsim.model.unknowns import Unknowns

ORDERS = (2, 3, 5, 8)  # of the noise chains, tried in turn
_DREAMS = 7_919  # keeps their random numbers apart from those of any record that `simulate` draws
_ALIKE = 0.01  # nats an observation
# Estimated costs past which a cheaper way is taken.
_TRACE_SECONDS, _EXACT_SECONDS = 0.25, 2.0


class Tilt(NamedTuple):
    """A plane that is added to a log likelihood: `slope` (entry,) times the distance from `about`."""

    slope: np.ndarray
    about: np.ndarray


class FilteredTrials:
    """A `ScoreFunction`: call it with a vector of `unknowns`. It keeps to the approximations that it is given.

    Args:
        weights: (trial,), how much each trial counts; by default 1.
        order: of the noise chains; by default the least that may do.
        replay: runs a circuit over a trial, whose errors then stand in for the filter's. The gains, and so
            the expected products that are subtracted, still come from the covariance recursion.
        method: "traces" perturbs a filter per entry. "sweep", for linear models with fixed matrices,
            runs backwards once. By default it is traces while they are cheap.
        resume: the `settings` of an earlier likelihood of this model.
    """

    def __init__(
        self,
        unknowns: Unknowns,
        trials: Sequence[Trial],
        weights: ArrayLike | None = None,
        *,
        order: int | None = None,
        replay: Replay | None = None,
        method: Literal["traces", "sweep"] | None = None,
        resume: dict[str, Any] | None = None,
    ) -> None:
        model, resume = unknowns.model, resume or {}
        self.unknowns, self.trials, self.replay = unknowns, list(trials), replay
        self.weights = np.ones(len(trials)) if weights is None else np.asarray(weights, float)
        self._clocks = [Clock(trial.time) for trial in trials]
        self._jacobian = float(self.weights @ [trial.log_jacobian.sum() for trial in trials])
        self._chained = any(v.smoothness and v.kernel == "gaussian" for v in model.variables.values())
        self.order: int = resume.get("order", self._least_order(model)) if order is None else order
        self.manner = FilterOptions(resume.get("substeps", 2), resume.get("iterated", False), resume.get("bent", False))
        self.anchors: list[Anchor | None] = [None] * len(trials)
        # Where each trial most likely began, as in `Anchor`.
        self.places = [np.zeros(model.dynamics.parts["states"].stop)] * len(trials)
        self.tilt: Tilt | None = None
        self.doubt: np.ndarray | None = None  # (entry,), a bias of the optimum that no tilt could take out
        self._open = [state.name for state in model.having("state") if state.start_sd is None]
        # "wide" is a provisional start that suits stable and unstable values alike.
        self.start: Start | Literal["wide"] | None = None if self._open else "diffuse"
        if self._open and model.dynamics.weights and not resume:
            self.start = "wide"
        costly = unknowns.size * self._seconds(model, 4) > _TRACE_SECONDS * (40 if model.static else 1)
        sweeps = model.dynamics.invariant and costly and unknowns.size > 12
        self.method = method or ("sweep" if sweeps else "traces")
        self._steps, self._floors = Steps.of(unknowns), noise_floors(unknowns, trials)
        self.straight: bool | None = None  # whether traces leave out the bending

    @property
    def settings(self) -> dict[str, Any]:
        return {"order": self.order, **dict(zip(("substeps", "iterated", "bent"), self.manner)), "score": self.method}

    @property
    def tolerance(self) -> float:
        """How near the optimum is worth getting, in posterior s.d."""
        model = self.unknowns.model
        if self.straight or model.dynamics.jumps or (self.replay and not model.linear):
            return 0.1  # the gradient is no nearer than this
        return 0.02 if self.method == "sweep" or self.replay else 2e-4

    @property
    def seconds(self) -> float:
        """The rough cost of one filter over the trials."""
        return self._seconds(self.unknowns.model, self.order)

    @cached_property
    def _scale(self) -> float:
        return max(float(np.nanmax(np.abs(trial.observed), initial=0)) for trial in self.trials) or 1.0

    def _model(self, vector: np.ndarray) -> Model:
        if np.abs(vector[self.unknowns.logarithmic]).max(initial=0) > 150:
            raise NumericalError("a noise or smoothness left the range of numbers. Give it a finite factor.")
        model = self.unknowns.at(vector)
        if self._floors:
            model = model.at({f"{k}.noise": np.hypot(model.variables[k].noise, v) for k, v in self._floors.items()})
        if self.start == "wide":
            return model.at({f"{name}.start_sd": 10 * self._scale for name in self._open})
        return model

    def __call__(self, vector: np.ndarray) -> Score:
        try:
            with np.errstate(all="ignore"):
                self.start = self.start or self._final_start(vector)
                score = self._score(vector)
        except (ModelError, np.linalg.LinAlgError) as problem:
            raise NumericalError(str(problem)) from None
        if not math.isfinite(score.log_likelihood):
            raise NumericalError("the filter diverged at these values. Check the parameters' init.")
        score.log_likelihood += self._jacobian + self.lift(vector)
        return score

    def _score(self, vector: np.ndarray) -> Score:
        model = self._model(vector)
        if self.method == "sweep":
            return self._swept(model, self.order, self.replay)
        errors = [self._replayed(model, k) for k in range(len(self.trials))] if self.replay else None
        tilt = self.tilt.slope if self.tilt else np.zeros(len(vector))
        score = TraceScore(self.innovations, vector, self.weights, self._steps, tilt, errors)
        if self.manner.second_order and self._straight_will_do(vector, score):
            score.follow(partial(self.innovations, manner=self.manner._replace(second_order=False)))
        return score

    def _straight_will_do(self, vector: np.ndarray, score: Score) -> bool:
        """Whether traces are dear, and those of the filter that does not bend are much the same. Decided once."""
        if self.straight is None:
            self.straight = self.unknowns.size * self.seconds > _TRACE_SECONDS and self.unknowns.size > 12
            if self.straight:
                straight = self._value(vector, self.order, self.manner._replace(second_order=False))
                gap = straight - self._jacobian - self.lift(vector) - score.log_likelihood
                self.straight = abs(gap) < _ALIKE * sum(np.isfinite(errors).sum() for errors in score.errors)
        return self.straight

    def _swept(self, model: Model, order: int, replay: Replay | None = None) -> Score:
        from pcsim.estimation.adjoint.score import SweptScore

        record = self.trials, self.weights, order, self._start, 1e3 * self._scale
        return SweptScore(self.unknowns, model, self._dependences, *record, replay)

    @cached_property
    def _dependences(self) -> list:
        from pcsim.estimation.adjoint.signals import dependence

        dynamics = self.unknowns.model.dynamics
        return [dependence(dynamics, function) for function in (dynamics.flow, dynamics.observe)]

    @property
    def _start(self) -> Start:
        return "stationary" if self.start == "stationary" else "diffuse"

    def innovations(self, vector: np.ndarray, manner: FilterOptions | None = None) -> list[Innovations]:
        """Each trial's, by the filter."""
        try:
            return self._filter(self._model(vector), self.order, manner or self.manner)
        except ModelError as problem:
            raise NumericalError(str(problem)) from None

    def _filter(self, model: Model, order: int | None, manner: FilterOptions) -> list[Innovations]:
        ticks = {clock.tick: Latents(model, clock.tick, order) for clock in self._clocks}
        if model.dynamics.invariant:
            systems = {tick: InvariantSystem(latents) for tick, latents in ticks.items()}
            pairs = zip(self.trials, self._clocks)
            return [invariant_innovations(systems[c.tick], trial, c, self._start) for trial, c in pairs]
        return [
            anchor.released(anchor.narrow(ticks[clock.tick], trial, clock, manner))[0]
            if anchor
            else extended_innovations(ticks[clock.tick], trial, clock, self._start, manner)
            for trial, clock, anchor in zip(self.trials, self._clocks, self.anchors)
        ]

    def _replayed(self, model: Model, k: int) -> np.ndarray:
        """The circuit's errors on trial `k`."""
        assert self.replay
        trial, clock, anchor = self.trials[k], self._clocks[k], self.anchors[k]
        latents = Latents(model, clock.tick, self.order)
        start = anchor.start(latents)[0] if anchor else first_sample(latents, trial, self._start)
        errors = self.replay(model, trial, self.order, start, self.manner).errors
        if anchor and anchor.share:
            return anchor.released(anchor.narrow(latents, trial, clock, self.manner)._replace(errors=errors))[0].errors
        return errors

    def _value(self, vector: np.ndarray, order: int | None, manner: FilterOptions) -> float:
        model = self._model(vector)
        try:
            with np.errstate(all="ignore"):
                if self.method == "sweep" and order is not None:
                    return self._swept(model, order).log_likelihood + self._jacobian
                surprise = [each.surprise.sum() for each in self._filter(model, order, manner)]
        except NumericalError:
            return math.nan
        return self._jacobian + self.lift(vector) - float(self.weights @ surprise)

    def lift(self, vector: np.ndarray) -> float:
        """What the `tilt` adds to the log likelihood."""
        return float(self.tilt.slope @ (vector - self.tilt.about)) if self.tilt else 0.0

    def precise(self, entries: int) -> Self | None:
        """A sweep's counterpart by traces, if that is cheap for this many entries.

        A sweep's curvature lends a little information to directions that have none; that of traces does not.
        """
        if self.method == "traces" or entries * self.seconds > _EXACT_SECONDS:
            return None
        other = copy.copy(self)
        other.method = "traces"
        return other

    def exact(self, vector: np.ndarray) -> float | None:
        """The log likelihood with exact noise in place of chains, in a linear model where that is cheap."""
        model = self._model(vector)
        if not model.dynamics.invariant or not self._chained or self._seconds(model, None) > _EXACT_SECONDS:
            return None
        value = self._value(vector, None, self.manner)
        return value if math.isfinite(value) else None

    def _seconds(self, model: Model, order: int | None) -> float:
        return filter_seconds(model, order, self.trials, self._clocks)

    def free_spread(self, vector: np.ndarray) -> np.ndarray:
        """Each state's s.d. over a free run like the first trial; 0 if that diverges."""
        latents = Latents(self._model(vector), self._clocks[0].tick, self.order)
        try:
            random = np.random.default_rng(_DREAMS)
            return dream(latents, self.trials[0], self._clocks[0], self.places[0], 8, random)[1].std(0)
        except NumericalError:
            return np.zeros(latents.size - latents.states.start)

    def dreamt(self, vector: np.ndarray, seed: int) -> Self:
        """The same likelihood, untilted, of trials like these that a nonlinear model makes up at `vector`.

        Each begins where its trial did, and its filter is told so: a vague prior would start it far from the data.
        """
        model, random, other = self._model(vector), np.random.default_rng([_DREAMS, seed]), copy.copy(self)
        steps = max(2 * self.manner.substeps, 8)
        other.trials, other.anchors, other.tilt, other._steps = [], [], None, copy.deepcopy(self._steps)
        for trial, clock, place in zip(self.trials, self._clocks, self.places):
            other.trials.append(dream(Latents(model, clock.tick, self.order), trial, clock, place, steps, random)[0])
            other.anchors.append(Anchor(0.0, place))
        return other

    def _least_order(self, model: Model) -> int:
        """Oversampled output noise leaves a deep trough in the spectrum, which short chains would fill."""
        widest = max((v.smoothness for v in model.having("output") if v.kernel in ("gaussian", SPECTRAL)), default=0)
        samples = widest / min(clock.tick for clock in self._clocks)
        return ORDERS[int(samples > 0.7) + int(samples > 1.0)]

    def _final_start(self, vector: np.ndarray) -> Start:
        drive = np.append(self.trials[0].inputs[0], self.trials[0].time[0])
        system = InvariantSystem(Latents(self.unknowns.at(vector), 1.0, 0), drive)
        return "stationary" if system.stable else "diffuse"
