"""Eligibility traces that are cheap and local, for large networks.

A push on one unit's equation shows in the sensory errors over the next few samples. That response is
taken as two parts, each a pattern of errors (the unit's own error) times a kernel in time. A synapse's
trace is its presynaptic activity through that kernel; a noise's trace is the unit's own past error. A synapse
from a hidden variable also carries the part of it that only the errors reveal. Traces hold only the past, so the
rule has no drift at the true values. In a linear model of independent samples it is exact.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import block_diag

from pcsim.data.trial import Trial
from pcsim.discretisation.latents import Clock, Latents
from pcsim.gaussian.kalman import update
from pcsim.learning.activity import Activity
from pcsim.model.algebra import Sum
from pcsim.model.quantities import Variable
from pcsim.model.tape import Function
from pcsim.model.unknowns import Unknowns
from pcsim.schemes.sampled.gains import Gains

_PARTS = 2  # patterns of error per unit; a noise's terms grow with its square
_LAGS = 32  # samples that a kernel may last; the lagged covariances cost its cube
_FADED = 1e-3  # of a response's energy: once a lag adds less, the kernel ends
_SPREAD = np.linspace(-1, 1, 65)  # lags within an interval, in ticks


class _Pair(NamedTuple):
    """A term of an entry's effect on the noises' covariance: `share` times push `post` by push `pre`.

    Pushes are the noise channels, the columns of their covariance, then those of the `_doubts`' covariance.
    `variable` is -1 for the last kind, whose share is also scaled by that `loop`'s slope.
    `stretches` marks a smoothness. Each field is a number, or an array over many terms.
    """

    entry: Any
    post: Any
    pre: Any
    share: Any
    variable: Any
    stretches: Any
    loop: Any = -1


class LocalTraces:
    """The traces of the entries in `blocks`, whose curvatures are kept apart."""

    def __init__(self, unknowns: Unknowns, blocks: list[np.ndarray]) -> None:
        self.unknowns, dynamics = unknowns, unknowns.model.dynamics
        self._channels = dynamics.parts["noises"].stop - dynamics.parts["noises"].start
        plastic = np.zeros(unknowns.size, bool)
        plastic[np.concatenate(blocks)] = True
        weights = np.flatnonzero(plastic[: len(unknowns.model.weights)])
        symbols = list(dynamics.arguments[dynamics.parts["weights"]][weights])
        self._parts = parts = 1 if unknowns.model.static else _PARTS
        entries, posts, self._presynaptic = [], [], []
        for function, first in ((dynamics.flow, 0), (dynamics.observe, -len(dynamics.observe.outputs))):
            rows = dynamics.graph.gradients(function.outputs, symbols)
            entries += [weights[k] for row in rows for k in row]
            posts += [(first + r) % self._channels for r, row in enumerate(rows) for _ in row]
            slopes = [slope for row in rows for slope in row.values()]
            self._presynaptic.append(Function(dynamics.graph, list(dynamics.arguments), slopes))
        pairs = [pair for pair in self._noise_pairs() if plastic[pair.entry]]
        # By whether an output feels it and its place among the arguments, each variable whose doubt a synapse carries.
        states, hidden = dynamics.parts["states"].stop, list(dynamics.arguments[: dynamics.parts["noises"].stop])
        self._doubts = {(False, state): state for state in range(states)}
        loops: list[Sum] = []
        sources = dynamics.graph.gradients([slope for f in self._presynaptic for slope in f.outputs], hidden)
        for k, (entry, post, source) in enumerate(zip(entries, posts, sources)):
            sensed = k >= len(self._presynaptic[0].outputs)
            for place, slope in source.items():
                if sensed or place >= states or place == post:  # between states it adds little, at great cost
                    doubt = self._doubts.setdefault((sensed, place), len(self._doubts))
                    pairs.append(_Pair(entry, post, 2 * self._channels + doubt, 1, -1, False, len(loops)))
                    loops.append(slope)
        self._loops = Function(dynamics.graph, list(dynamics.arguments), [*loops, dynamics.graph.constant(1)])
        pairs += [pair._replace(post=pair.pre, pre=pair.post) for pair in pairs]
        self._synapses = len(entries)
        entries, posts = entries * parts, [post * parts + part for part in range(parts) for post in posts]
        pairs = [
            pair._replace(post=pair.post * parts + one, pre=pair.pre * parts + other)
            for pair in pairs
            for one, other in np.ndindex(parts, parts)
        ]
        self._entry = np.array(entries + [pair.entry for pair in pairs], int)
        self._post = np.array(posts + [pair.post for pair in pairs], int)
        self._pre = np.array(posts + [pair.pre for pair in pairs], int)
        self._pairs = _Pair(*map(np.array, zip(*pairs))) if pairs else None
        self._members = [np.flatnonzero(np.isin(self._entry, block)) for block in blocks]
        self._sums = [(self._entry[k, None] == block) * 1.0 for k, block in zip(self._members, blocks)]

    def _noise_pairs(self) -> list[_Pair]:
        unknowns, channels, pairs = self.unknowns, self._channels, []
        noises = unknowns.model.dynamics.noises
        for key, quantity in unknowns.quantities.items():
            for name in quantity.variables:
                first, span, v = unknowns.spans[key].start, noises[name], list(noises).index(name)
                if quantity.kind == "lateral":
                    mixed = channels + span.start
                    for i, j in zip(*np.nonzero(np.triu(quantity.index >= 0))):
                        pairs.append(_Pair(first + quantity.index[i, j], mixed + i, mixed + j, 1, v, False))
                    continue
                stretches = quantity.kind == "smoothness"
                for c, k in enumerate(np.broadcast_to(quantity.index, span.stop - span.start), span.start):
                    pairs.append(_Pair(first + k, c, channels + c, 0.5 if stretches else 1, v, stretches))
        return pairs

    def begin(self, trial: Trial, clock: Clock, latents: Latents) -> None:
        """Clear the traces for a new trial."""
        self._drives = latents.drives(trial)
        self._earlier = np.zeros((0, self._synapses))
        self._earlier_errors = np.zeros((0, trial.observed.shape[1]))

    def follow(self, change: np.ndarray) -> None:
        """Nothing needs carrying over a change of weights: the traces hold only activity."""

    def clear(self) -> None:
        """Nor does a leap spoil them."""

    def gather(
        self, activity: Activity, scored: np.ndarray, vector: np.ndarray, gains: Gains
    ) -> tuple[np.ndarray, list[np.ndarray]]:
        """Error times trace summed over these samples (entry,), and each block's Fisher information."""
        latents, count, post, pre = gains.latents, len(scored), self._post, self._pre
        synapses = self._synapses * self._parts
        now, start, end = (drive[activity.rows] for drive in self._drives)
        middle = (activity.before + activity.prior) / 2
        middle[:, latents.held] = activity.before[:, latents.held]
        arguments, weights = latents.arguments(), np.tile(latents.model.weights, (count, 1))
        sweeping = np.hstack([middle @ arguments.T, (start + end) / 2, weights])
        holding = np.hstack([activity.prior @ arguments.T, now, weights])
        presynaptic = np.hstack([f(points) for f, points in zip(self._presynaptic, (sweeping, holding))])
        if not activity.first:
            presynaptic[0, : len(self._presynaptic[0].outputs)] = 0  # no sweep leads to the first sample
        presynaptic = np.vstack([self._earlier, presynaptic])
        errors = np.vstack([self._earlier_errors, activity.errors * scored])
        self._earlier, self._earlier_errors = presynaptic[-_LAGS:], errors[-_LAGS:]

        kernels, patterns = self._responses(gains, holding[-1])
        own = errors @ patterns.T
        traces, instant = np.empty((count, len(post))), np.zeros(len(post))
        traces[:, :synapses] = _filtered(np.tile(presynaptic, self._parts), kernels[post[:synapses]], count)
        if self._pairs:
            lagged = self._lagged_covariances(self._pairs, latents, kernels)
            lagged *= self._loops(sweeping).mean(0)[self._pairs.loop, None]
            instant[synapses:], lagged[:, 0] = lagged[:, 0], 0
            traces[:, synapses:] = _filtered(own[:, pre[synapses:]], lagged, count)
        own, overlap = own[-count:], (patterns * scored.mean(0)) @ patterns.T
        products = np.einsum("te,te->e", own[:, post], traces)
        products += instant / 2 * (own.T @ own - count * overlap)[post, pre]
        curvatures, heard = [], scored.mean() or 1.0
        for k, sums in zip(self._members, self._sums):
            shared = traces[:, k].T @ traces[:, k]
            if self._pairs:
                shared += count / 2 / heard * np.outer(instant[k], instant[k]) * overlap[np.ix_(pre[k], pre[k])]
            curvatures.append(sums.T @ (shared * overlap[np.ix_(post[k], post[k])]) @ sums)
        return np.bincount(self._entry, products, self.unknowns.size).astype(float), curvatures

    def _responses(self, gains: Gains, point: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each part of each push, its kernel (part, lag) and its unit vector (part, output channel)."""
        latents, sweep, slope, root = gains.latents, gains.move.matrix, gains.slope, gains.tracker.prior[0]
        dynamics, sensor = latents.model.dynamics, latents.observation.root
        step = update(root, np.zeros((latents.size, 0)), slope, sensor, np.ones(len(sensor), bool))
        pushed = np.zeros((latents.size, self._channels))
        pushed[latents.states] = gains.held
        direct = dynamics.observe.linearise(point)[1][:, dynamics.parts["noises"]]
        if self._pairs:
            variables = [latents.model.variables[name] for name in dynamics.noises]
            mixed = block_diag(*(variable.mixing @ variable.mixing.T for variable in variables))
            doubt = self._doubted(latents, root, step.root, sweep)
            pushed = np.hstack([pushed, pushed @ mixed, doubt])
            direct = np.hstack([direct, direct @ mixed, np.zeros((len(sensor), doubt.shape[1]))])
        responses = [step.whiten @ (slope @ pushed + direct)]
        energy = (responses[0] ** 2).sum(0)
        while latents.size and len(responses) < _LAGS:
            pushed = sweep @ (pushed - step.gain @ responses[-1])
            responses.append(step.whiten @ (slope @ pushed))
            energy += (latest := (responses[-1] ** 2).sum(0))
            if (latest <= _FADED * energy).all() and len(responses) > 3:
                break
        stacked = np.array(responses)
        left, sizes, right = np.linalg.svd(stacked.transpose(2, 0, 1), full_matrices=False)
        kernels, patterns = (np.zeros((len(left), self._parts, size)) for size in stacked.shape[:2])
        rank = min(self._parts, sizes.shape[1])
        kernels[:, :rank], patterns[:, :rank] = ((left * sizes[:, None]).swapaxes(1, 2)[:, :rank], right[:, :rank])
        return np.concatenate(kernels), np.concatenate(patterns)

    def _doubted(self, latents: Latents, prior: np.ndarray, after: np.ndarray, sweep: np.ndarray) -> np.ndarray:
        """(latent, doubt): the covariance of the latents at a sample with each variable, as its synapses met it."""
        sensed, places = np.array(list(self._doubts), int).reshape(-1, 2).T
        variables = latents.arguments()[places].T
        late = np.tile(np.where(sensed, 1, 0.5), (latents.size, 1))  # a flow meets it in mid-interval
        late[latents.held] = sensed  # or as it was drawn at the last sample
        return prior @ (prior.T @ (late * variables)) + sweep @ (after @ (after.T @ ((1 - late) * variables)))

    def _lagged_covariances(self, pairs: _Pair, latents: Latents, kernels: np.ndarray) -> np.ndarray:
        """(pair, lag): each pair's effect on the covariance of one own error with another's past."""
        variables = [latents.model.variables[name] for name in latents.model.dynamics.noises]
        length = kernels.shape[1]
        lags = np.arange(length)[:, None, None] + np.arange(length) - np.arange(length)[:, None]
        lagged = np.empty((len(pairs.entry), length))
        for v, stretches in set(zip(pairs.variable.tolist(), pairs.stretches.tolist())):
            which = (pairs.variable == v) & (pairs.stretches == stretches)
            shape = np.eye(1, 2 * length)[0]
            if v >= 0:
                shape = _autocovariance(variables[v], latents.tick, 2 * length, stretches)
            shape = shape[np.abs(lags)]
            through = np.tensordot(kernels[pairs.post[which]], shape, (1, 1))
            lagged[which] = np.einsum("pdl,pl->pd", through, kernels[pairs.pre[which]])
        spread = np.concatenate([*(variable.noise for variable in variables * 2), np.ones(len(self._doubts))])
        spread[spread == 0] = np.inf  # a noiseless channel's error is 0, and teaches its links nothing
        post, pre = pairs.post // self._parts, pairs.pre // self._parts
        lateral = np.minimum(post, pre) >= self._channels
        return lagged * (pairs.share / np.where(lateral, spread[post] * spread[pre], 1))[:, None]


def _filtered(series: np.ndarray, kernels: np.ndarray, count: int) -> np.ndarray:
    """The last `count` rows of each column convolved with its kernel (column, lag)."""
    lags = kernels.shape[1]
    padded = np.vstack([np.zeros((lags, series.shape[1])), series])
    windows = np.lib.stride_tricks.sliding_window_view(padded, lags, axis=0)[-count:]
    return np.einsum("tcl,cl->tc", windows, kernels[:, ::-1])


def _autocovariance(variable: Variable, tick: float, lags: int, stretches: bool) -> np.ndarray:
    """Of a unit noise by lag, or its slope in the log smoothness. A state feels each interval's mean."""
    averaged = variable.role == "state"
    if not variable.smoothness:
        return np.eye(1, lags)[0] / (tick if averaged else 1)
    width = 2 * variable.smoothness / tick
    offsets = _SPREAD * min(1, 4 * width) if averaged else np.zeros(1)
    shares = (1 - np.abs(offsets)) * (offsets[1] - offsets[0] if averaged else 1)
    squares = ((np.arange(lags)[:, None] + offsets) / width) ** 2
    return (np.exp(-squares) * (2 * squares if stretches else 1)) @ shares
