"""A likelihood that revises its approximations until they suit the answer."""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from pcsim.data.trial import Trial
from pcsim.discretisation.latents import Latents
from pcsim.discretisation.routes import Interval
from pcsim.discretisation.varying import VaryingSystem
from pcsim.errors import NumericalError
from pcsim.estimation.anchors import find_anchor
from pcsim.estimation.filtered import ORDERS, FilteredTrials
from pcsim.estimation.score import Score
from pcsim.model.unknowns import Unknowns

_MOST_ANCHORINGS = 6
# Past these steps a tick, a change in the likelihood may be only the filter's caprice, or that of a jump.
_USUAL_SUBSTEPS, _JUMPY_SUBSTEPS = 256, 16
_SAME = 0.1  # nats between two discretisations that count as one
_WORSE = 2.0  # nats
_ERRATIC = 0.02  # of the misfit
_LONGEST_STEP_SECONDS = 30.0  # the estimated cost past which chains stay short


class TrialsLikelihood(FilteredTrials):
    """`estimation.scoring.converge` maximises it. A given `order` stays, and `resume` skips earlier revisions."""

    def __init__(
        self, unknowns: Unknowns, trials: Sequence[Trial], weights: ArrayLike | None = None, **options: Any
    ) -> None:
        super().__init__(unknowns, trials, weights, **options)
        dynamics = unknowns.model.dynamics
        self._order_is_free = options.get("order") is None and self._chained
        self._may_bend, self._anchorings = not dynamics.linear_flow, 0
        self._may_iterate = not dynamics.linear_outputs and "iterated" not in (options.get("resume") or {})

    def prepare(self, vector: np.ndarray) -> None:
        """Before a climb from near the top, take the filter that `revise` would come to."""
        self._bend(vector)
        self.anchor(vector)

    def _bend(self, vector: np.ndarray) -> bool:
        """Count the flow's curvature from now on, if the filter can bear it, and say whether that is new."""
        bent = self.manner._replace(second_order=True)
        if not self._may_bend or self.manner.second_order or math.isnan(self._value(vector, self.order, bent)):
            return False
        self.manner = bent
        return True

    def anchor(self, vector: np.ndarray) -> bool:
        """Set each trial's anchor afresh, and say whether that changed the likelihood."""
        model = self.unknowns.model
        if model.linear or not model.dynamics.states or self._anchorings >= _MOST_ANCHORINGS:
            return False
        model, self._anchorings = self._model(vector), self._anchorings + 1
        with np.errstate(all="ignore"):
            searched = [
                find_anchor(Latents(model, clock.tick, self.order), trial, clock, self.manner, place)
                for trial, clock, place in zip(self.trials, self._clocks, self.places)
            ]
        found, self.places = [anchor for anchor, _ in searched], [place for _, place in searched]
        if not any(found) and not any(self.anchors):
            return False
        before = self._value(vector, self.order, self.manner)
        earlier, self.anchors = self.anchors, found
        change = self._value(vector, self.order, self.manner) - np.nan_to_num(before, nan=-np.inf)
        if not (changed := change > _SAME or -_WORSE < change < -_SAME):
            self.anchors = earlier
        return changed

    def revise(self, vector: np.ndarray, score: Score | None, converged: bool = True) -> bool:
        """Change the start, the integration or the chains to suit `vector`, and say whether any changed.

        `score` is the present one there, or None if it failed.
        """
        model, log_likelihood = self.unknowns.model, score.log_likelihood if score else math.nan
        # Far from the data a nonlinear filter is erratic, and every refinement would seem to matter.
        slack = _ERRATIC * max(score.misfit, 0) if score and not model.linear else 0.0
        if self._open and self.start != "stationary" and math.isfinite(log_likelihood):
            before, self.start = self.start, self._final_start(vector)
            if self.start != before:
                return True
        if self._bend(vector):
            return True
        if self.manner.iterated and not converged:  # the modes jump about, which leaves the likelihood rough
            self.manner, self._may_iterate = self.manner._replace(iterated=False), False
            return True
        if self._may_iterate and not self.manner.iterated:
            iterated = self.manner._replace(iterated=True)
            gain = self._value(vector, self.order, iterated) - (0 if model.static else log_likelihood)
            # Where an output saturates, its mode is no better a guide than the prior's spread.
            if math.isnan(log_likelihood) or (math.isfinite(gain) and (model.static or gain > _WORSE)):
                self.manner = iterated
                return True
        if self.replay and (self._order_is_free or not model.dynamics.invariant):
            log_likelihood = self._value(vector, self.order, self.manner)
        if math.isfinite(log_likelihood) and self.anchor(vector):
            return True
        if model.dynamics.states and not model.dynamics.invariant and self._too_coarse(vector, log_likelihood, slack):
            self.manner = self.manner._replace(substeps=2 * self.manner.substeps)
            return True
        if self.manner.second_order and not converged:  # as where points straddle a jump in the flow
            self.manner, self._may_bend = self.manner._replace(second_order=False), False
            return True
        if self._lengthen(vector, log_likelihood, slack):
            return True
        self._order_is_free &= self.method == "traces" or not converged  # a sweep's check is dear
        return False

    def _too_coarse(self, vector: np.ndarray, log_likelihood: float, slack: float) -> bool:
        """Whether the steps matter: past the usual number, only if they are unstable or finer ones agree elsewhere."""
        steps, jumps = self.manner.substeps, self.unknowns.model.dynamics.jumps
        finer = self._value(vector, self.order, self.manner._replace(substeps=2 * steps))
        if abs(finer - log_likelihood) < _SAME / 10 + slack:
            return False
        if steps < (_JUMPY_SUBSTEPS if jumps else _USUAL_SUBSTEPS):
            return True
        finest = self._value(vector, self.order, self.manner._replace(substeps=4 * steps))
        same = max(2 * abs(finest - finer), (_WORSE if jumps else _SAME) + slack)
        if math.isfinite(finest) and not abs(finest - log_likelihood) <= same:
            return True
        with suppress(NumericalError):
            return any(rate > steps for rate in self._free_rates(vector))
        return False

    def _free_rates(self, vector: np.ndarray) -> Iterator[float]:
        """The flow's fastest rate, per tick, in each interval of a noiseless run."""
        model = self._model(vector)
        for trial, clock in zip(self.trials, self._clocks):
            system = VaryingSystem(Latents(model, clock.tick, self.order), tolerance=1e-3)
            latent, (_, begin, end) = system.latents.given_start()[0], system.latents.drives(trial)
            for interval in map(Interval, clock.ticks - clock.lengths, clock.lengths, begin, end):
                _, passage, latent = system.route(latent, interval)
                yield passage.rate * clock.tick

    def eased(self, vector: np.ndarray, score: Score) -> bool:
        """During a slow climb, take a filter that may suit it better, and say whether there was one."""
        return self._bend(vector) or self._lengthen(vector, score.log_likelihood, only_if_better=True)

    def _lengthen(
        self, vector: np.ndarray, log_likelihood: float, slack: float = 0.0, only_if_better: bool = False
    ) -> bool:
        """Take the next longer chains if they change the log likelihood, and say whether it did."""
        longer = next((order for order in ORDERS if order > self.order), None)
        if not self._order_is_free or longer is None or math.isnan(log_likelihood):
            return False
        least = self._least_order(self.unknowns.at(vector))
        longer = max(longer, least)
        passes = 1 if self.method == "sweep" else self.unknowns.size
        if passes * self._seconds(self.unknowns.model, longer) > _LONGEST_STEP_SECONDS:
            return False
        gain = math.inf if self.order < least else self._value(vector, longer, self.manner) - log_likelihood
        # A sweep's many entries share the difference among them.
        same = _SAME * (self.unknowns.size if self.method == "sweep" else 2.5)
        if (gain if only_if_better else abs(gain)) > same + slack:
            self.order = longer
        return self.order == longer
