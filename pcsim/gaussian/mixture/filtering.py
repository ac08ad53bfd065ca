"""The Gaussian-sum filter from sample to sample, with its own choice of steps and its check on its predictions."""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from pcsim._kernels import exact_product
from pcsim.data.trial import Trial
from pcsim.discretisation.grids import simpson
from pcsim.discretisation.latents import Clock, Latents
from pcsim.discretisation.routes import Interval, too_many_steps
from pcsim.discretisation.transition import FixedTransition, fixed_transition
from pcsim.discretisation.varying import VaryingSystem
from pcsim.errors import NumericalError
from pcsim.gaussian.innovations import Carried, Start, first_sample
from pcsim.gaussian.mixture.components import Mixture, merged
from pcsim.gaussian.mixture.hold import hold, report
from pcsim.gaussian.mixture.regression import Curve
from pcsim.gaussian.mixture.sweep import Passage, sweep
from pcsim.gaussian.sensing import Senses, sense
from pcsim.model.tape import Function, new_registers
from pcsim.support import limits
from pcsim.support.state import Stateful

COMPONENTS = 12  # that are kept from one sample to the next
_PIECES, _TOLERANCE = 100, 0.02  # that a leg or a sample may add; and the need for which a piece is split
_FIRST_SUBSTEPS, _AMPLE_SUBSTEPS = 8, 256  # per tick; past the latter, only the centre's own path asks for more
_LEFT_BEND, _MOST_LEGS, _SHAKEN = 0.05, 16, 0.2
_OUTLIER, _DOUBT = 12.0, 4.0
_EFFORT = 3
_NONE = np.empty(0)


class MixtureFilter(Stateful):
    """A sample is `predict`, `observe`, then `commit`.

    After the latents it carries the reported channels of `lag` earlier samples, latest first, and then, if it
    `tallies`, each white noise's standardised mean over the last interval.

    Attributes:
        belief: the `Mixture`. Its `origin` is each component's place in the belief before the last `predict`.
        flat: (row, any), directions that a diffuse start still leaves open. Until they are spent it never splits.
        before, before_flat: after `observe`, the prior of each component's heaviest piece.
        split: whether the flow was split in the last interval.
        doubt: nats by which recent errors favour twice the predicted spread.
    """

    carried = ("belief", "flat", "doubt", "_rivals", "_substeps", "_legs", "_range")

    def __init__(self, latents: Latents, start: Carried, lag: int = 0, tallies: bool = False) -> None:
        self.latents, self.system, dynamics = latents, VaryingSystem(latents, 1e-3), latents.model.dynamics
        self._tallied, self._lagged = tallies * latents.white.shape[1], lag * latents.noise_channels
        mean, root, flat = (np.pad(part, [(0, self._lagged + self._tallied), (0, 0)][: part.ndim]) for part in start)
        self.belief, self.flat = Mixture(np.ones(1), mean[None], root[None], 0 * mean[None], np.zeros(1, int)), flat
        self.doubt, self._substeps, self._legs = 0.0, _FIRST_SUBSTEPS, 1
        self._rivals: list[Mixture] = []
        self._range = np.array([np.zeros(latents.size), mean[: latents.size], (start[1] ** 2).sum(1)])

        self.arguments, states = latents.arguments(), dynamics.parts["states"].stop
        used, places = self.arguments.any(1), np.arange(len(self.arguments))
        felt = np.isin(places, _used(dynamics.observe)) & used
        self._felt, self._moving = self.arguments[felt], np.arange(latents.noise_channels) >= states
        self._focus = self.arguments[felt | (places < states) | self.arguments[:, latents.held].any(1)]
        self._leg = lru_cache(32)(self._make_leg)

    def curve(self, function: Function, now: np.ndarray, sample: np.ndarray = _NONE) -> Curve:
        """One of the dynamics' functions at a sample."""
        whiten = self.latents.observation.whitener(~np.isnan(sample)) if len(sample) else _NONE.reshape(0, 0)
        return Curve(function.tape, len(function.outputs), now[None], self.system.weights, _NONE, 0.0, sample, whiten)

    def _make_leg(self, length: float, substeps: int, legs: int) -> tuple[FixedTransition, np.ndarray, np.ndarray]:
        way = fixed_transition(self.system, length, substeps, legs)
        tally = np.zeros((self._tallied, way.along.shape[1] - len(way.after)))
        if self._tallied:  # white noise is drawn last, node by node
            shares = simpson(way.noise_nodes) / simpson(way.noise_nodes).sum() / way.pieces
            tally[:, -len(shares) * self._tallied :] = np.kron(np.sqrt(shares), np.eye(self._tallied))
        driving = way.along.reshape(way.noise_nodes, len(self._moving), -1).any((0, 2))
        return way, tally, self._moving[driving]

    def predict(self, length: float, begin: np.ndarray, end: np.ndarray) -> Passage | None:
        """Cross `length` ticks, with [inputs, time] going from `begin` to `end`. Returns how, if any time passed."""
        belief, self.split = self.belief._replace(origin=np.arange(len(self.belief.weight))), False
        if not length:
            self.belief = belief
            return None
        if self._rivals:
            belief, self._rivals = _together([belief, *self._rivals]), []
        cuts, jumps = self.system.switches.cuts(begin, end), self.system.dynamics.jumps_with_states
        ample, diffuse = _AMPLE_SUBSTEPS // (4 if jumps else 1), bool(self.flat.any())
        self._substeps = max(self._substeps, 2 * _FIRST_SUBSTEPS * diffuse)
        while True:
            if self._substeps * length > limits.INTEGRATION_STEPS:
                raise too_many_steps(begin[-1], end[-1])
            way, tally, inner = self._leg(length, self._substeps, self._legs)
            passage = Passage(way, cuts, begin, end, tally, inner)
            pieces, flat, error, bend = self._cross(passage, belief, math.inf if self._substeps >= ample else 1.0)
            if error > 1 and self._substeps >= ample:
                # The careful integrator knows stiffness from a bend, and names any equation at fault.
                centre = belief.mean[0, : self.latents.size].copy()
                needed = self.system.move(centre, Interval(0.0, length, begin, end)).substeps / length
                ample = max(ample, math.ceil(2 * needed) * (not jumps))
            if error > 1 and self._substeps < ample:
                self._substeps *= 2
            elif bend > _LEFT_BEND and self._legs < _MOST_LEGS and not diffuse and self._shaken(pieces, way):
                self._legs *= 2
            else:
                break
        if not len(pieces.weight):
            raise NumericalError(f"at time {end[-1]:g}, the belief left the equations' domain. Guard them.")
        if error < 1 / 64 and self._substeps > 2:
            self._substeps //= 2
        if bend < _LEFT_BEND / 8 and self._legs > 1:
            self._legs //= 2
        self.belief, self.flat = pieces, flat
        return passage

    def _shaken(self, pieces: Mixture, way: FixedTransition) -> bool:
        """Whether white noise gives a state so much of its spread that the order of its kicks may matter."""
        mean, root = pieces.mean[:, self.latents.states], pieces.root[:, self.latents.states]
        variance = pieces.weight @ ((mean - pieces.weight @ mean) ** 2 + (root**2).sum(2))
        return bool(
            (way.duration / way.pieces * (self.latents.white[: len(variance)] ** 2).sum(1) > _SHAKEN * variance).any()
        )

    def _cross(self, passage: Passage, belief: Mixture, accepted: float) -> tuple[Mixture, np.ndarray, float, float]:
        flat, worst, left, (most, tolerance) = self.flat, 0.0, 0.0, self._effort()
        for leg in range(passage.way.pieces):
            if leg:
                belief = merged(belief, self._focus, COMPONENTS, tolerance / 10)[0]
            parents = len(belief.weight)
            belief, flat, error, bend = sweep(passage, leg, belief, flat, most, tolerance, accepted)
            worst, left, self.split = max(worst, error), max(left, bend), self.split or len(belief.weight) > parents
            if not len(belief.weight):
                break
        if 1 < len(belief.weight) <= parents:  # what the flow has forgotten need not be split twice
            belief = merged(belief, self._focus, parents, tolerance / 10)[0]
        return belief, flat, worst, left

    def _effort(self) -> tuple[int, float]:
        effort = _EFFORT if self.doubt > _DOUBT else 1
        return 0 if self.flat.any() else effort * _PIECES, _TOLERANCE / effort

    def observe(self, sample: np.ndarray, now: np.ndarray) -> tuple[float, np.ndarray]:
        """The sample's surprise, and its errors (channel,) as normal scores: NaN if missing, or spent on a start."""
        prior, seen, (more, tolerance), dynamics = self.belief, ~np.isnan(sample), self._effort(), self.system.dynamics
        self.before_flat = self.flat
        if self.flat.any():
            return self._observe_diffuse(sample, now)
        curve, more = self.curve(dynamics.observe, now, sample), more * min(1 + len(self._felt), 6) // 2
        self.belief, self.before, evidence, tails, self.pieces = hold(
            curve, self.arguments, self._felt, self._focus, prior, more, COMPONENTS, tolerance, dynamics.linear_outputs
        )
        if not len(self.belief.weight):
            self.system.view(dynamics.observe, prior.mean[0, : self.latents.size].copy(), 0.0, now)
            raise NumericalError(f"at time {now[-1]:g}, no piece of the belief can give the sample. Check its values.")
        errors = np.where(seen, np.copysign(ndtri(np.maximum(tails.min(0), 1e-300)), tails[0] - tails[1]), np.nan)
        if channels := int(seen.sum()):
            self._check(prior, float(errors[seen] @ errors[seen]), channels)
        return float(self.latents.observation.normaliser(seen[None])[0]) - evidence, errors

    def _observe_diffuse(self, sample: np.ndarray, now: np.ndarray) -> tuple[float, np.ndarray]:
        """A flat prior has no spread to fit a line over, so the outputs' tangent is taken at their mode."""
        self.before = prior = merged(self.belief, self._focus, 1, math.inf)[0]
        senses, errors, size = Senses.of(self.latents, True), np.zeros(len(sample)), self.latents.size
        registers, known = new_registers(senses.observe.tape), np.append(now, self.system.weights)
        registers[1 + len(self.arguments) :][: len(known)] = known
        step, _, settled = sense(
            senses, registers, sample, prior.mean[0, :size].copy(), prior.root[0], self.flat, errors
        )
        if not settled:
            self.system.view(self.system.dynamics.observe, prior.mean[0, :size].copy(), 0.0, now)
            raise NumericalError(f"at time {now[-1]:g}, the diffuse start has no mode. Give the states start_sd.")
        spent = prior.spent + np.append(np.zeros(size), (step.lost**2).sum(1))
        self.belief = prior._replace(mean=prior.mean + step.gain @ errors, root=step.root[None], spent=spent)
        self.flat, self.pieces = step.flat, 1
        return step.constant + step.scored @ errors**2 / 2, np.where(step.scored, errors, np.nan)

    def _check(self, prior: Mixture, squares: float, channels: int) -> None:
        """Large errors call up light rivals, which the next sample may prefer."""
        self.doubt = min(max(0.0, self.doubt + min(0.375 * squares / channels, _DOUBT) - math.log(2)), 2 * _DOUBT)
        if self.latents.model.static:
            return
        if squares - channels > _OUTLIER * math.sqrt(channels):
            deaf = merged(prior, self._focus, COMPONENTS // 3, _TOLERANCE)[0]
            self._rivals = [deaf._replace(weight=1e-3 * deaf.weight)]
        if self.doubt > _DOUBT:
            whole, size, states = (
                merged(self.belief, self._focus, 1, math.inf)[0],
                self.latents.size,
                self.latents.states,
            )
            count, _, ceiling = self._range
            for factor, weight in ((3, 0.1), (1e3, 0.01)):
                sd = np.linalg.norm(whole.root[0, states], axis=1)
                extra = np.zeros((1, whole.root.shape[1], size))
                extra[0, states, states] = np.diag(np.minimum(factor * sd, np.sqrt(ceiling[states])))
                wide = whole._replace(root=np.concatenate([whole.root, extra], axis=2), weight=np.array([weight]))
                self._rivals = [*self._rivals, merged(wide, self._focus, 1, math.inf)[0]]

    def commit(self, now: np.ndarray, means: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
        """The means and s.d.s (component, channel) of this sample and then of each that is carried, latest first.

        Any `means` (component, [latents, those channels]) take the place of the filter's own.
        """
        belief, size, readout = self.belief, self.latents.size, self.system.dynamics.readout
        earlier = slice(size, size + self._lagged)
        if means is not None:
            belief = belief._replace(mean=np.hstack([means[:, :size], belief.mean[:, size:]]))
        shown = report(self.curve(readout, now), self.arguments, belief)
        mean = np.hstack([shown.mean, belief.mean[:, earlier]]) if means is None else means[:, size:]
        root = np.concatenate([shown.root, belief.root[:, earlier]], axis=1)
        spent = np.hstack([shown.spent, belief.spent[:, earlier]])
        sd = np.sqrt(np.einsum("krc,krc->kr", root, root) + spent)
        if self.flat.any():
            slope = self.system.view(readout, belief.mean[0, :size].copy(), 0.0, now)[1]
            flat = np.vstack([exact_product(slope, self.flat), self.flat[earlier]])
            sd[:, flat.any(1)], self.flat = np.inf, self._shifted(self.flat[None], flat[None])[0]
        if belief.mean.shape[1] > size:
            rows = mean, root, spent
            belief = belief._replace(**dict(zip(("mean", "root", "spent"), map(self._shifted, belief[1:4], rows))))
            self._rivals = [
                rival._replace(**{
                    name: self._shifted(part, np.repeat(lead[:1], len(part), 0) * (name != "root"))
                    for name, part, lead in zip(("mean", "root", "spent"), rival[1:4], (mean, root, sd**2))
                })
                for rival in self._rivals
            ]  # fmt: skip
        self.belief = belief
        centre = belief.weight @ belief.mean[:, :size]
        count, middle, spread = self._range
        share = 1 / (count + 2)
        self._range = np.array(
            [count + 1, middle + share * (centre - middle), np.maximum(spread, (centre - middle) ** 2 / 4)]
        )
        return mean, sd

    def _shifted(self, rows: np.ndarray, reported: np.ndarray) -> np.ndarray:
        """(component, row, ...) with the latest `reported` rows carried, and the tallies cleared."""
        size, out = self.latents.size, np.zeros_like(rows)
        out[:, :size], out[:, size : size + self._lagged] = rows[:, :size], reported[:, : self._lagged]
        return out


def _used(function: Function) -> np.ndarray:
    """The arguments that a function reads, even if only through a jump."""
    registers = np.unique(function.tape.registers).astype(int) - 1
    return registers[(registers >= 0) & (registers < function.tape.arguments)]


def _together(mixtures: list[Mixture]) -> Mixture:
    whole = Mixture(*map(np.concatenate, zip(*mixtures)))
    whole.origin[len(mixtures[0].weight) :] = 0
    return whole._replace(weight=whole.weight / whole.weight.sum())


class Predictions(NamedTuple):
    """How well each sample of a trial was predicted.

    Attributes:
        errors: (sample, channel), normal scores; NaN where missing, or spent on a diffuse start.
        surprise: (sample,), in nats.
        split: whether the belief was ever split, which leaves the surprise a little rough in the model's values.
    """

    errors: np.ndarray
    surprise: np.ndarray
    split: bool


def mixture_innovations(latents: Latents, trial: Trial, clock: Clock, start: Start | Carried) -> Predictions:
    """Noises must be chains."""
    belief, split = MixtureFilter(latents, first_sample(latents, trial, start)), False
    errors, surprise = np.empty(trial.observed.shape), np.empty(len(trial))
    for row, (length, now, begin, end) in enumerate(zip(clock.lengths, *latents.drives(trial))):
        belief.predict(length, begin, end)
        surprise[row], errors[row] = belief.observe(trial.observed[row].copy(), now)
        belief.commit(now)
        split |= belief.split or belief.pieces > 1
    return Predictions(errors, surprise, split)
