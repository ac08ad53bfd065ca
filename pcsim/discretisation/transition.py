"""Carrying a belief across one interval of any flow, in a fixed number of Runge-Kutta steps.

Steps that are the same at all values of the weights, or that move with a switch, keep a likelihood smooth in them.
"""

import math
from collections.abc import Iterator
from itertools import pairwise
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from pcsim._kernels import add_scaled, dot, paste
from pcsim.discretisation.grids import lay_out, simpson, step_edges
from pcsim.discretisation.integration import integrate, latent_transition, sensitivities
from pcsim.discretisation.latents import Clock
from pcsim.discretisation.routes import too_many_steps
from pcsim.discretisation.segments import PART_STEPS, dense
from pcsim.discretisation.varying import VaryingSystem
from pcsim.model.tape import SlopeTape, Tape
from pcsim.support import limits
from pcsim.support.compiling import compiled

# A gap longer than this is crossed in short pieces, however fine the steps. In long ones a bent belief hops about,
# and the likelihood with it.
_GAP_TICKS, _PIECE_TICKS = 16, 2
_STRETCH_STEPS = 32  # between two cuts, enough for the pulse or wave itself
_WORTH_FOLDING = 3000  # samples times nodes, which repay folding the weights into the tape
_KEPT_MODELS, _KEPT_VALUES = 12, 1_000_000  # for each clock, and in each: about 100 MB in all
_KEPT: WeakKeyDictionary[Clock, dict[tuple, dict]] = WeakKeyDictionary()
_KEPT_CUTS: WeakKeyDictionary[Clock, tuple[tuple, tuple[np.ndarray, np.ndarray]]] = WeakKeyDictionary()


class FixedTransition(NamedTuple):
    """An interval of a model whose noises are chains, as equal `pieces` of even `steps`. With none, no time passes.

    Attributes:
        rates, slopes: the flow, alone and with its Jacobian. The first may have its `weights` folded in.
        substeps: steps per tick.
        along, after: as in `Segment`, for one piece.
        between: `after` for every piece but the last, since white causes are held until that has ended.
        modes: (driving noise channel, column of `along`), the part of each that moves the states most.
        shares: (mode,), the variance that a channel gives the states within a piece, over its mode's.
        start_sd: (state,).
    """

    rates: Tape
    slopes: SlopeTape
    weights: np.ndarray
    pieces: int
    steps: int
    substeps: int
    duration: float
    noise_nodes: int
    along: np.ndarray
    after: np.ndarray
    between: np.ndarray
    modes: np.ndarray
    shares: np.ndarray
    start_sd: np.ndarray


def fixed_transition(system: VaryingSystem, length: float, substeps: int, least: int = 1) -> FixedTransition:
    """For `length` ticks, at `substeps` per tick, in at `least` so many pieces."""
    latents, flow, segments = system.latents, system.dynamics.flow, system.segments
    steps, most = math.ceil(substeps * length - 1e-9), min(PART_STEPS, 4 * segments.most_steps)
    pieces = max(math.ceil(length / _PIECE_TICKS) * (length > _GAP_TICKS), math.ceil(steps / most), least)
    pieces *= steps > 0
    if pieces > 1:
        steps = 4 * math.ceil(steps / pieces / 4)
    along, count = np.zeros((latents.noise_channels, 0)), 1
    after = between = np.zeros((latents.states.start, 0))
    if pieces:
        key = (), length / pieces, segments.steps(length / pieces, steps)
        last, other = segments.at(*key, True), segments.at(*key, pieces == 1)
        along, after, between, count = dense(last.along), dense(last.after), dense(other.after), last.nodes
    nodes = along.reshape(count, latents.noise_channels, along.shape[1])
    driving = nodes.any((0, 2))
    # A Brownian path's first principal component, which holds 8/π² of its variance.
    modes = np.einsum("n,ncs->cs", simpson(count) * np.cos(np.linspace(0, np.pi / 2, count)), nodes[:, driving])
    shares = np.where((latents.white[driving] != 0).any(1), np.pi**2 / 8, 1.0)
    start_sd = latents.given_start()[1].diagonal()[latents.states].copy()
    parts = length * latents.tick, count, along, after, between, np.ascontiguousarray(modes), shares, start_sd
    return FixedTransition(flow.tape, flow.slopes, system.weights, pieces, steps, substeps, *parts)


def cuts_of(system: VaryingSystem, clock: Clock, begin: np.ndarray, end: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`Switches.each` for a trial, kept while only other weights change."""
    switches = system.switches
    if not switches.possible:
        return switches.each(begin, end)
    key = (system.dynamics, switches.felt.tobytes(), hash(begin.tobytes()), hash(end.tobytes()))
    if _KEPT_CUTS.get(clock, (None,))[0] != key:
        _KEPT_CUTS[clock] = key, switches.each(begin, end)
    return _KEPT_CUTS[clock][1]


def fixed_transitions(
    system: VaryingSystem, time: np.ndarray, clock: Clock, substeps: int
) -> Iterator[tuple[slice, FixedTransition]]:
    """Each run of samples at equal intervals, with that interval."""
    flow, weights = system.dynamics.flow, system.weights
    if substeps * clock.lengths.max() > limits.INTEGRATION_STEPS:
        row = clock.lengths.argmax()
        raise too_many_steps(*time[row - 1 : row + 1])
    own: dict[str, Any] = {"weights": weights}
    if len(clock.lengths) * len(flow.tape.codes) > _WORTH_FOLDING and len(clock.lengths) > 100:
        own |= {"rates": flow.fixed(weights).tape}
    kept, edges = _kept(system, clock, substeps), np.flatnonzero(np.diff(clock.lengths, prepend=-1, append=-1))
    for first, last in pairwise(edges.tolist()):
        way = kept.get(length := clock.lengths[first]) or fixed_transition(system, length, substeps)
        if (len(kept) + 1) * (way.along.size + 200) < _KEPT_VALUES:
            kept[length] = way
        yield slice(first, last), way._replace(**own)


def _kept(system: VaryingSystem, clock: Clock, substeps: int) -> dict[float, FixedTransition]:
    """By length. Uneven times need a transition for every sample, so models that differ only in weights share them."""
    latents, models = system.latents, _KEPT.setdefault(clock, {})
    noises = [(s.span.stop, s.variable.smoothness, s.mixing.tobytes()) for s in latents.sources]
    key = (system.dynamics, substeps, latents.white.tobytes(), latents.given_start()[1].tobytes(), *noises)
    if key not in models and len(models) == _KEPT_MODELS:
        del models[next(iter(models))]
    return models.setdefault(key, {})


@compiled()
def piece_of(
    way: FixedTransition, piece: int, cuts: np.ndarray, given: np.ndarray, begin: np.ndarray, end: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A piece's edges, its `after`, and [noises, inputs, time] at its nodes, `given` [noise latents, any draws]."""
    shares = min(way.substeps, max(_STRETCH_STEPS, way.steps * way.pieces // (1 + len(cuts))))
    edges = step_edges(piece / way.pieces, (piece + 1) / way.pieces, way.steps, cuts, shares)
    noises = np.empty((way.noise_nodes, len(way.along) // way.noise_nodes))
    for node in range(way.noise_nodes):
        for i in range(noises.shape[1]):
            noises[node, i] = dot(given, way.along[node * noises.shape[1] + i])
    return edges, way.after if piece == way.pieces - 1 else way.between, lay_out(noises, edges, begin, end)


@compiled(error_model="numpy")
def cross(
    way: FixedTransition, edges: np.ndarray, after: np.ndarray, mean: np.ndarray, path: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Where the latents `mean` end along their `path` over a piece, and the slopes of that in them and in the draws."""
    chains, flow, noises = len(after), way.slopes, len(way.along) // way.noise_nodes
    state, _, stages, _ = integrate(
        flow.tape, len(mean) - chains + len(flow.rows), mean[chains:].copy(), path, way.weights, edges, way.duration
    )
    on_state, on_noise = sensitivities(stages, flow.rows, flow.columns, noises, way.noise_nodes, edges, way.duration)
    prior, lean = np.empty(len(mean)), np.zeros((len(mean), after.shape[1]))
    paste(lean, 0, 0, after)
    for i in range(len(mean)):
        prior[i] = dot(mean[:chains], after[i]) if i < chains else state[i - chains]
    for row in range(len(way.along)):  # most slopes are 0, so this beats a product
        for i in range(len(state)):
            if on_noise[row, i] != 0:
                add_scaled(lean[chains + i], on_noise[row, i], way.along[row])
    matrix, noise = latent_transition(on_state, lean)
    return prior, matrix, noise
