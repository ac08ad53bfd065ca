"""A wide start, filtered from where the trial turns out to have begun.

A filter that starts wide linearises its first samples in the wrong place, and if the states have little noise
it never forgets that. So the start's prior is split in two. The filter runs from the narrow part, set at an
anchor. The wide part is integrated out afterwards, by regressing the errors on how they lean on the anchor.
In a linear model the anchor makes no difference.
"""

import math
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from pcsim.data.trial import Trial
from pcsim.discretisation.latents import Clock, Latents
from pcsim.discretisation.steps import Steps
from pcsim.discretisation.transition import fixed_transition
from pcsim.discretisation.varying import VaryingSystem
from pcsim.errors import NumericalError
from pcsim.gaussian.extended import FilterOptions, extended_innovations
from pcsim.gaussian.innovations import Carried, Innovations
from pcsim.gaussian.passes import first_belief, forward
from pcsim.support.line_search import backtrack

_HORIZON = 150  # samples that are enough to place a start
_SHARES = (0.5, 0.1, 0.02, 0.004)  # of the start's spread; each search begins where the wider one ended
# Nats within which the plain start is taken, and the wider of two shares. They bear more change in the weights.
_PLAIN, _SAME, _EXACT = 4.0, 1.0, 0.05
_DRAWS, _DRAWN_SHARE, _TRIES = 24, 0.15, 6  # random places, their share, and the filters that one search may run


@dataclass(frozen=True, eq=False)
class Anchor:
    """The filter starts at `place` (state,) with `share` of the start's spread; both are in units of `start_sd`.

    With a `share` of 0 the start is known, and there is nothing to integrate out.
    """

    share: float
    place: np.ndarray

    @property
    def rest(self) -> float:
        return math.sqrt(1 - self.share**2)

    def start(self, latents: Latents) -> tuple[Carried, np.ndarray]:
        """The narrow start, and how a unit of each wide direction moves it (latent, state)."""
        mean, root, flat = latents.given_start()
        moves = self.rest * root[:, latents.states]
        root[:, latents.states] *= self.share
        return (mean + moves @ (self.rest * self.place), root, flat), moves

    def narrow(self, latents: Latents, trial: Trial, clock: Clock, options: FilterOptions) -> Innovations:
        """The innovations from the narrow start."""
        start, moves = self.start(latents)
        return extended_innovations(latents, trial, clock, start, options, moves if self.share else None)

    def released(self, narrow: Innovations) -> tuple[Innovations, np.ndarray]:
        """The innovations under the whole prior, from those of the narrow start; and the likeliest `place`."""
        if not self.share:
            return narrow, self.place
        # The errors see the wide part, a constant of unit variance, through their `leans`. So filter that too.
        count, channels, size = narrow.leans.shape
        seen, unit, none = narrow.whiten.diagonal(0, 1, 2) > 0, np.eye(size), np.zeros((count, size, 0))
        steps = Steps(
            kind=np.arange(count), transition=np.tile(unit, (count, 1, 1)), noise=none, offset=np.zeros((count, size)),
            slope=narrow.leans, sensor=np.eye(channels), target=np.where(seen, narrow.errors, np.nan),
            report=np.zeros((count, 0, size)), baseline=np.zeros((count, 0)),
        )  # fmt: skip
        wide = forward(steps, first_belief(-self.rest * self.place, unit, none[0]), False)
        surprise = narrow.surprise - 0.5 * (narrow.errors**2 + seen * np.log(2 * np.pi)).sum(1) + wide.surprise
        whole = Innovations(wide.errors, wide.whiten @ narrow.whiten, narrow.slot, surprise)
        return whole, self.place + wide.belief.mean / self.rest


class _Tried(NamedTuple):
    """`cost` is of the start and samples together, and `surprise` of the samples alone, in nats."""

    anchor: Anchor
    cost: float
    surprise: float
    fits: bool
    likeliest: np.ndarray


def find_anchor(
    latents: Latents, trial: Trial, clock: Clock, options: FilterOptions, near: np.ndarray
) -> tuple[Anchor | None, np.ndarray]:
    """The anchor that best predicts a trial's first samples, or None if the plain start does as well; and the
    likeliest place.

    If the errors stay too large `near` the place given, others all over the prior are tried.
    """
    trial, clock = trial.until(_HORIZON), clock.part(slice(_HORIZON))

    def attempt(anchor: Anchor) -> _Tried:
        try:
            narrow = anchor.narrow(latents, trial, clock, options)
        except NumericalError:
            return _Tried(anchor, math.inf, math.inf, False, anchor.place)
        whole, likeliest = anchor.released(narrow)
        cost = narrow.surprise.sum() + 0.5 * anchor.rest**2 * anchor.place @ anchor.place
        count = np.count_nonzero(whole.errors)
        fits = (whole.errors**2).sum() <= count + 4 * math.sqrt(2 * count)  # 4 s.d. above a chi-square's mean
        return _Tried(anchor, cost, whole.surprise.sum(), fits, likeliest)

    def towards_likeliest(last: _Tried, length: float) -> tuple[_Tried, float]:
        share, place = last.anchor.share, last.anchor.place
        tried = attempt(Anchor(share, place + length * (last.likeliest - place)))
        return tried, tried.cost - last.cost

    def settled(anchor: Anchor, tries: int = _TRIES) -> _Tried:
        """Gauss-Newton steps, each shortened until it pays."""
        best = attempt(anchor)
        while True:
            reach, lengths = np.abs(best.likeliest - best.anchor.place).max(), [3.0**-k for k in range(tries)]
            lengths = [length for length in lengths if length * reach >= 0.03 * anchor.share]
            if not (found := backtrack(partial(towards_likeliest, best), 0.0, 0.0, lengths=lengths)):
                return best
            best, tries = found[0], tries - 1 - lengths.index(found[1])

    def narrowed(place: np.ndarray, shares: tuple[float, ...]) -> list[_Tried]:
        rungs = []
        for share in shares:
            rungs.append(settled(Anchor(share, place)))
            place = rungs[-1].anchor.place
        return rungs

    rungs = narrowed(near, _SHARES[1:] if near.any() else _SHARES)
    if not min(rungs, key=lambda rung: rung.surprise).fits:
        places = np.random.default_rng(0).standard_normal((_DRAWS, len(near)))
        drawn = min((settled(Anchor(_DRAWN_SHARE, place), 2) for place in places), key=lambda tried: tried.cost)
        rungs += narrowed(drawn.anchor.place, _SHARES[1:])
    best = min(rungs, key=lambda rung: rung.surprise)
    least, narrowest, place = best.surprise, rungs[-1].surprise, best.anchor.place
    if narrowest < least + _PLAIN and not fixed_transition(VaryingSystem(latents), 1.0, 1).modes.size:
        # With no noise on the states, a narrow start needs no filtering at all, and so is exact.
        return next(rung.anchor for rung in rungs if abs(rung.surprise - narrowest) < _EXACT), place
    with suppress(NumericalError):
        if (
            math.isinf(least)
            or extended_innovations(latents, trial, clock, "diffuse", options).surprise.sum() < least + _PLAIN
        ):
            return None, place
    return max((rung.anchor for rung in rungs if rung.surprise < least + _SAME), key=lambda each: each.share), place
