"""A night: replay alternates with dreams, and each unit prunes and regrows its own synapses."""

import math
import time
from dataclasses import replace
from typing import Literal

import numpy as np

from pcsim import bmr
from pcsim.errors import NumericalError
from pcsim.estimation.pruning import best_wiring
from pcsim.learning.hebbian.circuit import LANES, Plastic, Showing, Shown, usual_interval
from pcsim.learning.hebbian.statistics import Statistics
from pcsim.learning.hebbian.units import Units
from pcsim.result.learnt import Learnt
from pcsim.schemes.window.layout import WindowShape
from pcsim.support.progress import track

_STRETCH = 32  # samples that settle together from rest, and are taken as independent of the others
_DREAMS, _FEWEST = 3, 192  # of each stretch, or more to make so many in all
_LEAD = 3  # samples by which a dream starts early, so that its states and its smooth noise agree
_CYCLES = 6, 3, 3, 6  # rounds that are averaged before each pruning; the first and the last decide most
_MOST_WARMING, _MEMORY = 100, 4  # rounds; and those that a step's curvature rests on
_STRIDE, _LONGEST_STEP = 0.5, 0.15  # of Newton's step, as the units all move at once; and of an entry's reach
_ARRIVED = 1.0  # the mean square of Newton's step, in posterior s.d.s. The dreams' noise alone gives up to 0.45.
# While this share of the dreams runs away, steps are small but not for being near the top. Past so many rounds, it is
# put down to a model that does not suit the data.
_RESTLESS, _PATIENCE = 0.1, 80
_DOUBTFUL = 6  # synapses of a unit whose every setting is tried


def sleep_window(
    learnt: Learnt, prune: bool, protected: np.ndarray, inclusion_rate: float | Literal["learn"]
) -> Learnt:
    started, unknowns, night = time.perf_counter(), learnt.unknowns, Night(learnt)
    units, candidates, settings = night.units, unknowns.prunable & ~protected, learnt.settings
    prune, evidence, counts = prune and bool(candidates.any()), None, []
    prior = bmr.Gaussian(units.mean, 1 / units.precision)
    cycles = _CYCLES if prune else (sum(_CYCLES[-2:]),)
    with track("sleep", len(cycles)) as advance:
        for rounds in cycles:
            night.rewire()
            counts.append(night.plastic.circuit.synapses)
            likelihood, vector = night.cycle(rounds)
            if prune:
                start = units.own(night.kept & ~candidates if night.kept.all() else night.kept | ~candidates)
                best = best_wiring(likelihood, prior, units.own(candidates), start, inclusion_rate, _DOUBTFUL)
                night.kept = units.joined(np.array(best.kept)) | ~candidates
                night.vector = units.joined(np.array(best.posterior.mean)) * night.kept
                evidence = np.where(candidates, units.joined(np.array(best.evidence)), np.nan)
                settings = settings | {"inclusion_rate": best.inclusion_rate}
            else:
                night.vector = vector
            advance(1)
    after = Plastic(night.statistics, night.vector, night.kept, night.tick, night.shape, True).circuit.synapses
    synapses = {"before": counts[0] // _STRETCH, "after": after // _STRETCH, "gains before": 0, "gains after": 0}
    blocks, covariances = units.posterior(likelihood.precision, night.kept)
    return replace(
        learnt,
        vector=night.vector,
        blocks=blocks,
        covariances=covariances,
        settings=settings | {"method": "sleep", "slept": True, "synapses": synapses, "rounds": night.rounds},
        entry_evidence=evidence,
        present_before=learnt.present,
        history=None,
        carried={"before": learnt.vector},
        seconds=time.perf_counter() - started,
    )


class Night:
    """The stored trials are cut into stretches, which lie side by side as lanes."""

    def __init__(self, learnt: Learnt) -> None:
        self._learnt, self.vector, self.kept, self.rounds = learnt, learnt.vector, learnt.present, 0
        self.units, self.statistics = Units(learnt.unknowns), Statistics(learnt.unknowns)
        self.tick = usual_interval(list(learnt.trials))
        self.shape = WindowShape(_STRETCH, learnt.settings["nodes"], learnt.settings["steps"])
        self._random = np.random.default_rng([learnt.settings["seed"], 1, len(learnt.trials)])

    def rewire(self) -> None:
        self.plastic = Plastic(self.statistics, self.vector, self.kept, self.tick, self.shape, whole=True)
        days = [self.plastic.heard(trial, _STRETCH) for trial in self._learnt.trials]
        self._weights = np.repeat(self._learnt.trial_weights, [len(day.drives) // _STRETCH for day in days])
        self._each = max(_DREAMS, math.ceil(_FEWEST / len(self._weights)))

        def stretches(parts: list[np.ndarray]) -> np.ndarray:
            return np.concatenate(parts).reshape(len(self._weights), _STRETCH, -1).transpose(1, 2, 0)

        shown = {port: stretches([day.shown[port] for day in days]) for port in days[0].shown}
        self._day = Showing(shown, stretches([day.drives for day in days]))
        self._like = self._day.at((..., np.arange(len(self._weights)).repeat(self._each)))
        self._dreams = self.plastic.dreams(len(self._weights) * self._each, self._random)

    def cycle(self, rounds: int) -> tuple[bmr.Likelihood, np.ndarray]:
        """Climb to the top, and stay for so many rounds. Give each unit's likelihood, and the best vector."""
        units, recent, stays = self.units, np.zeros(1), list[tuple[np.ndarray, np.ndarray]]()
        total, samples = np.zeros(1), _STRETCH * self._weights.sum()
        for count in range(1, _MOST_WARMING + rounds):
            slope, curvature, awake = self._round()
            seen, on = min(count, _MEMORY), units.own(self.kept)
            recent = recent + ((curvature + awake) / 2 - recent) / seen
            scatter = on.sum(1, keepdims=True) / (_MEMORY * seen * (self._each - 1) * len(self._weights))
            ascent = slope + units.pull(self.vector)
            step = units.newton(recent, recent.diagonal(0, 1, 2) * scatter, ascent, self.kept)
            restless = self.plastic.put_back > _RESTLESS and self.rounds < _PATIENCE
            if stays or (count > 1 and not restless and (step * ascent).sum() <= _ARRIVED * max(on.sum(), 2 * _MEMORY)):
                stays.append((slope, units.own(self.vector)))
                total = total + curvature
            if len(stays) == rounds:
                break
            reach = _LONGEST_STEP * units.reach(recent.diagonal(0, 1, 2) / samples)
            step *= _STRIDE / np.abs(_STRIDE * step / reach).max(1, keepdims=True).clip(1)
            self.vector = self.vector + units.joined(step)
        else:
            raise NumericalError(
                f"sleep: the weights did not settle in {_MOST_WARMING} replays. "
                'Wake with more steps, or with scheme="sampled".'
            )
        (slope, own), trust = np.mean(stays, 0), 1 / (1 + 1 / (rounds * self._each))  # the dreams' mean is itself noisy
        curvature, slope, vector = trust * total / rounds, trust * slope, units.joined(own)
        vector = vector + units.joined(units.newton(curvature, 0 * own, slope + units.pull(vector), self.kept))
        return bmr.Likelihood(curvature, slope + np.einsum("uij,uj->ui", curvature, own)), vector

    def _round(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """By unit, the slope; the curvature; and the same from the data, which restrains a poor model's steps."""
        plastic, dreams, self.rounds = self.plastic, self._dreams, self.rounds + 1
        plastic.retune(self.vector)
        day, states = self._replay(self._day.shown)
        dreams.retune(plastic.model)
        dreams.states[:] = states[:, -1].repeat(self._each, 1)
        for _ in range(_LEAD):
            dreams.step(1.0, self._like.drives[0])
        size = np.sqrt((states**2).mean((1, 2)))
        dreamt = self._replay(plastic.dreamt(dreams, self._like, size))[0].reshape(*day.shape, self._each)
        excess = day - (mean := dreamt.mean(2))
        roots = np.sqrt(self._weights, dtype=np.float32)
        curvature = self._outer((dreamt - mean[..., None]) * roots[:, None]) / (self._each - 1)
        # Misfit inflates the data's scatter in both factors of h, and the true curvature only in one.
        awake = self._outer(excess * roots) / (1 + 1 / self._each)
        misfit = np.einsum("uii->u", awake) / np.einsum("uii->u", curvature).clip(1e-300)
        return self.units.own(excess @ self._weights), curvature, awake / np.sqrt(misfit.clip(1))[:, None, None]

    def _outer(self, statistics: np.ndarray) -> np.ndarray:
        own = self.units.own(statistics.reshape(len(statistics), -1))
        return (own @ own.swapaxes(1, 2)).astype(float)

    def _replay(self, shown: Shown) -> tuple[np.ndarray, np.ndarray]:
        """The statistics (entry, stretch), and the states (state, lag, stretch)."""
        count, statistics, states = max(rows.shape[2] for rows in shown.values()), [], []
        for first in range(0, count, LANES):
            lanes = np.arange(first, first + LANES).clip(0, count - 1)
            activity = self.plastic.settle({port: rows[::-1, :, lanes].swapaxes(0, 1) for port, rows in shown.items()})
            statistics.append(self.statistics([activity]).astype(np.float32))
            states.append(self.plastic.states())
        return np.hstack(statistics)[:, :count], np.dstack(states)[..., :count]
