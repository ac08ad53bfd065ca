"""The Gaussian-sum filter from sample to sample, with its check on its own predictions."""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from pcsim.data.trial import Trial
from pcsim.discretisation.latents import Clock, Latents
from pcsim.discretisation.routes import Interval
from pcsim.discretisation.varying import VaryingSystem
from pcsim.errors import NumericalError
from pcsim.gaussian.innovations import Carried, Start, first_sample
from pcsim.gaussian.mixture import rivals
from pcsim.gaussian.mixture.components import Mixture, merged
from pcsim.gaussian.mixture.crossing import Crossed, Crossing, Effort
from pcsim.gaussian.mixture.hold import Heard, hold, report
from pcsim.gaussian.mixture.regression import Curve
from pcsim.gaussian.mixture.splitting import FIVE, THREE
from pcsim.model.tape import Function
from pcsim.support.self_check import heard
from pcsim.support.state import Stateful

COMPONENTS = 12  # that are kept from one sample to the next; four lose track of Kitagawa's growth model
_USUAL, _HARDER = Effort(100, 0.02), Effort(300, 0.02 / 3)
_DOUBT = 5.0  # the self-check's level past which it tries harder; ideal errors are there about once in 1,000 samples
_OUTLIER = 12.0  # a lone error's square, less 1, past which it may be an outlier: 3.6 s.d.
_COARSE = 0.05  # the flow's mean bend among the pieces that a sample picks out, past which those are split further
_BULK, _RUNAWAY = 0.99, 4.0  # a share of the belief, and the multiple of its size past which a piece is dropped
_NONE, _ROWS = np.empty(0), ("mean", "root", "spent")


class MixtureFilter(Stateful):
    """A sample is `predict`, `observe`, then `commit`.

    After the latents it carries the reported channels of `lag` earlier samples, latest first, and then, if it
    `tallies`, each white noise's standardised mean over the last interval.

    Attributes:
        belief: the `Mixture`. Its `origin` is each component's place in the belief before the last `predict`.
        crossed: the last interval, if any time passed.
        before: after `observe`, the prior of each component's heaviest piece.
        split: whether the flow or the outputs split the belief at this sample.
        doubt: the level of the self-check.
        learning: 0, unless its surprise is to serve as the model's likelihood. It then splits more smoothly, with so
            many times the usual effort; and it has no rivals, which are no part of the model.
    """

    carried = ("belief", "doubt", "_rivals", "_range")

    def __init__(
        self, latents: Latents, start: Carried, lag: int = 0, tallies: bool = False, learning: int = 0
    ) -> None:
        self.learning = learning
        self.latents, self.system, dynamics = latents, VaryingSystem(latents, 1e-3), latents.model.dynamics
        tallied, self._lagged = tallies * latents.white.shape[1], lag * latents.noise_channels
        mean, root = (np.pad(part, [(0, self._lagged + tallied), (0, 0)][: part.ndim]) for part in start[:2])
        self.belief = Mixture(np.ones(1), mean[None], root[None], 0 * mean[None], np.zeros(1, int))
        self.doubt, self._rivals = 0.0, list[Mixture]()
        self._reach, self._range = np.linalg.norm(root[latents.states], axis=1), (math.inf, -math.inf)

        self.arguments = latents.arguments()
        places, states = np.arange(len(self.arguments)), dynamics.parts["states"].stop
        felt = np.isin(places, _used(dynamics.observe)) & self.arguments.any(1)
        self._felt, self._own = self.arguments[felt], self.arguments[-latents.observation.channels :]
        self._focus = self.arguments[felt | (places < states) | self.arguments[:, latents.held].any(1)]
        self._crossing = Crossing(self.system, self._focus, tallied)

    def parts(self) -> list:
        return [self._crossing]

    def curve(self, function: Function, now: np.ndarray, sample: np.ndarray = _NONE) -> Curve:
        """One of the dynamics' functions at a sample."""
        whiten = self.latents.observation.whitener(~np.isnan(sample)) if len(sample) else _NONE.reshape(0, 0)
        return Curve(function.tape, len(function.outputs), now[None], self.system.weights, _NONE, 0.0, sample, whiten)

    def predict(self, length: float, begin: np.ndarray, end: np.ndarray) -> None:
        """Cross `length` ticks, with [inputs, time] going from `begin` to `end`."""
        belief = self.belief._replace(origin=np.arange(len(self.belief.weight)))
        self._effort = _HARDER if self.doubt > _DOUBT else _USUAL
        if self.learning > 1:
            self._effort = Effort(_USUAL.pieces * self.learning, _USUAL.tolerance / self.learning)
        self.crossed: Crossed | None = None
        if length:
            belief, self._rivals = rivals.together(belief, self._rivals) if self._rivals else belief, []
            self.crossed = self._crossing(belief, Interval(0.0, length, begin, end), self._effort)
            belief = self.crossed.swept.pieces
            if len(belief.weight) > 1 and not self.crossed.split:  # what the flow forgot need not be split twice
                belief = merged(belief, self._focus, len(belief.weight), self._effort.tolerance / 10)[0]
        self.belief = belief

    def observe(self, sample: np.ndarray, now: np.ndarray, moves: np.ndarray | None = None) -> tuple[float, np.ndarray]:
        """The sample's surprise, and its errors (channel,) as normal scores: NaN where missing.

        First, each piece is given any `moves` (origin, latent).
        """
        prior, seen = _moved(self.belief, moves), ~np.isnan(sample)
        curve = self.curve(self.system.dynamics.observe, now, sample)
        found = self._hold(curve, prior)
        if self.crossed and self.crossed.split and len(found.after.weight):
            weights, bends = self.crossed.swept[2:]
            stakes, bends = np.zeros(len(weights)), np.log1p(bends)
            stakes[weights > 0] = found.shares
            if stakes @ bends > max(_COARSE, 2 * weights @ bends):
                prior = _moved(self.crossed.again(np.log(stakes + 1e-3 * weights + 1e-300)).pieces, moves)
                found = self._hold(curve, prior)
        if not len(found.after.weight):
            self.system.view(self.system.dynamics.observe, prior.mean[0, : self.latents.size].copy(), 0.0, now)
            raise NumericalError(f"at time {now[-1]:g}, no piece of the belief can give the sample. Check its values.")
        kept, states = found, self.latents.states
        if self.crossed and self.crossed.split and _runaways(found.after, found.after.weight, states).any():
            lost = _runaways(prior, found.shares, states)
            prior = Mixture(*(part[~lost] for part in prior))
            kept = self._hold(curve, prior := prior._replace(weight=prior.weight / prior.weight.sum()))
        self.before, self.belief = kept.before, kept.after
        self.split, (less, more) = found.pieces > 1, found.tails
        errors = np.copysign(ndtri(np.maximum(np.minimum(less, more), 1e-300)), less - more)
        if channels := np.count_nonzero(seen):
            self._check(prior, float(errors[seen] @ errors[seen]), int(channels))
        errors[~seen] = np.nan
        return float(self.latents.observation.normaliser(seen[None])[0]) - found.evidence, errors

    def _hold(self, curve: Curve, prior: Mixture) -> Heard:
        """Each further axis takes more pieces to resolve, up to what is affordable."""
        children, linear = FIVE if self.learning else THREE, self.system.dynamics.linear_outputs
        more = self._effort.pieces * min(1 + len(self._felt), 5) // 2 * (len(children) // 2)
        how = more, COMPONENTS, self._effort.tolerance, children, linear
        return hold(curve, self.arguments, self._felt, self._own, self._focus, prior, *how)

    def _check(self, prior: Mixture, squares: float, channels: int) -> None:
        self.doubt, states = heard(self.doubt, squares / channels, channels), self.latents.states
        if self.latents.model.static or self.learning:
            return
        mean = self.belief.weight @ self.belief.mean[:, states]
        self._range = low, high = np.minimum(self._range[0], mean), np.maximum(self._range[1], mean)
        if squares - channels > _OUTLIER * math.sqrt(channels):
            self._rivals = [rivals.deaf(prior, self._focus)]
        if self.doubt > _DOUBT and len(mean):
            reach = np.maximum(self._reach, (high - low) / 4)
            self._rivals = [*self._rivals, *rivals.wider(self.belief, self._focus, states, reach)]

    def commit(self, now: np.ndarray, means: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
        """The means and s.d.s (component, channel) of this sample and then of each that is carried, latest first.

        Any `means` (component, [latents, those channels]) take the place of the filter's own.
        """
        curve = self.curve(self.system.dynamics.readout, now)
        self.belief, shown = self._remembered(curve, self.belief, means)
        self._rivals = [self._remembered(curve, rival)[0] for rival in self._rivals]
        sd = np.sqrt(np.einsum("krc,krc->kr", shown.root, shown.root) + shown.spent)
        return shown.mean, sd

    def _remembered(self, curve: Curve, belief: Mixture, means: np.ndarray | None = None) -> tuple[Mixture, Mixture]:
        """The belief with this sample's reported channels carried; and those, followed by the earlier ones."""
        size = self.latents.size
        if means is not None:
            belief = belief._replace(mean=np.hstack([means[:, :size], belief.mean[:, size:]]))
        shown = report(curve, self.arguments, belief)
        if belief.mean.shape[1] == size:
            return belief, shown if means is None else shown._replace(mean=means[:, size:])
        earlier = np.s_[:, size : size + self._lagged]
        parts = {name: np.concatenate([getattr(shown, name), getattr(belief, name)[earlier]], 1) for name in _ROWS}
        parts |= {} if means is None else {"mean": means[:, size:]}
        carried = {name: self._shifted(getattr(belief, name), parts[name]) for name in _ROWS}
        return belief._replace(**carried), shown._replace(**parts)

    def _shifted(self, rows: np.ndarray, reported: np.ndarray) -> np.ndarray:
        """(component, row, ...) with the latest `reported` rows carried, and the tallies cleared."""
        size, out = self.latents.size, np.zeros_like(rows)
        out[:, :size], out[:, size : size + self._lagged] = rows[:, :size], reported[:, : self._lagged]
        return out


def _used(function: Function) -> np.ndarray:
    """The arguments that a function reads, even if only through a jump."""
    registers = np.unique(function.tape.registers).astype(int) - 1
    return registers[(registers >= 0) & (registers < function.tape.arguments)]


def _runaways(pieces: Mixture, shares: np.ndarray, states: slice) -> np.ndarray:
    """(piece,), whether it is far larger than the bulk of those that the sample gives these `shares`.

    A Gaussian's tail can reach where the model never goes, as past 0 in a state that stays positive, and blow up there.
    """
    root = pieces.root[:, states]
    sizes = np.abs(pieces.mean[:, states]) + np.sqrt(np.einsum("krc,krc->kr", root, root))
    order = np.argsort(sizes, axis=0)
    edge = (np.cumsum(shares[order], axis=0) >= _BULK).argmax(0)
    return (sizes > _RUNAWAY * np.sort(sizes, axis=0)[edge, np.arange(len(edge))]).any(1)


def _moved(belief: Mixture, moves: np.ndarray | None) -> Mixture:
    if moves is None:
        return belief
    mean = belief.mean.copy()
    mean[:, : moves.shape[1]] += moves[belief.origin]
    return belief._replace(mean=mean)


class Predictions(NamedTuple):
    """How well each sample of a trial was predicted.

    Attributes:
        errors: (sample, channel), normal scores; NaN where missing.
        surprise: (sample,), in nats.
    """

    errors: np.ndarray
    surprise: np.ndarray


def mixture_innovations(
    latents: Latents, trial: Trial, clock: Clock, start: Start | Carried, effort: int = 1
) -> Predictions:
    """Noises must be chains."""
    belief = MixtureFilter(latents, first_sample(latents, trial, start), learning=effort)
    errors, surprise = np.empty(trial.observed.shape), np.empty(len(trial))
    for row, (length, now, begin, end) in enumerate(zip(clock.lengths, *latents.drives(trial))):
        belief.predict(length, begin, end)
        surprise[row], errors[row] = belief.observe(trial.observed[row].copy(), now)
    return Predictions(errors, surprise)
