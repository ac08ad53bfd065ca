"""The noises over a short stretch of time, as linear maps of their latents before it and of standard normal draws."""

import math
from functools import cached_property, lru_cache

import numpy as np
from scipy import sparse

from pcsim._kernels import narrow
from pcsim.discretisation.exponential import discretise
from pcsim.discretisation.grids import simpson
from pcsim.discretisation.latents import Latents, per_channel
from pcsim.model.noise import Bumps, Chain

_USUAL_STEPS = 4, 128  # noise is drawn at every fourth integration step, within these bounds or as smoothness needs
PART_STEPS = 4 * _USUAL_STEPS[1]  # of integration, in one part of a long interval
_MOST_STEPS = 512  # a chain's maps cost the cube of this
_MOST_VALUES = 40_000_000  # in one segment's maps, which bounds their memory
_MOST_BUMPS = 2000  # that pass in one segment, since each is a column of its maps
_SPARSE_FROM = 40_000  # entries; below it a dense product is quicker
_RECALLED_NODES = 129  # of a chain's maps that are kept; their memory grows with its square


def compact(matrix: np.ndarray) -> np.ndarray:
    """In the form that is quickest to apply."""
    return sparse.csr_array(matrix) if matrix.size > _SPARSE_FROM else matrix


def dense(matrix: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(matrix) if isinstance(matrix, np.ndarray) else matrix.toarray(order="C")


class Segment:
    """Maps of [the noises' latents before, draws], dense or sparse.

    Attributes:
        along: the noises' values (node × noise channel), at the ends and middles of even `steps`.
        after: their latents at the end.
    """

    def __init__(self, along: np.ndarray, after: np.ndarray, steps: int) -> None:
        self.along, self.after, self.steps, self.nodes = along, after, steps, 2 * steps + 1
        self.along_back, self.after_back = along.T, after.T
        self.draws = after.shape[1] - after.shape[0]

    def noises(self, given: np.ndarray) -> np.ndarray:
        """(node, noise channel)."""
        return self.along.dot(given).reshape(self.nodes, -1)


class Segments:
    """Makes a model's segments, whose steps are at most `share` of any smooth noise's smoothness.

    Attributes:
        most_steps: of one segment.
        longest: the most ticks that one segment can span.
        at, steps: `_make` and `_steps`, remembered.
    """

    def __init__(self, latents: Latents, share: float) -> None:
        self.latents, dynamics = latents, latents.model.dynamics
        felt = set((dynamics.flow.slopes.columns - dynamics.parts["noises"].start).tolist())
        self._driving = {
            name for name, span in dynamics.noises.items() if felt.intersection(range(span.start, span.stop))
        }
        smooth = [s for s in latents.sources if s.variable.smoothness and s.variable.name in self._driving]
        self._widest = share * min((s.variable.smoothness for s in smooth), default=math.inf) / latents.tick
        pairs = max(1, latents.noise_channels * sum(s.channels for s in smooth))
        self.most_steps = min(_MOST_STEPS, 2 ** int(math.log2(max(4, math.sqrt(_MOST_VALUES / pairs) / 2))))
        self.longest = min([self.most_steps * self._widest] + [_MOST_BUMPS * b.spacing for _, b in latents.bumps])
        self.at = lru_cache(max(4, 200_000 // (1 + latents.size**2)))(self._make)
        self.steps = lru_cache(64)(self._steps)

    @cached_property
    def shaken(self) -> np.ndarray:
        """(state,), whether a noise with no derivative drives it, and so must be drawn as finely as it responds."""
        dynamics, rough = self.latents.model.dynamics, np.count_nonzero(self.latents.white, axis=1) > 0
        for variable, _, mixing, _ in self.latents.sources:
            if variable.smoothness and variable.kernel == "matern12":
                rough[dynamics.noises[variable.name]] = mixing.any(1)
        _, rows, columns = dynamics.flow.slopes
        driven = rows[np.isin(columns - dynamics.parts["noises"].start, np.flatnonzero(rough))]
        return np.bincount(driven, minlength=dynamics.parts["states"].stop) > 0

    @cached_property
    def rough(self) -> bool:
        return bool(self.shaken.any())

    def phases(self, begin: float) -> tuple[float, ...]:
        """Equal at times, in ticks, when the smooth noises' bumps lie alike."""
        return tuple([float(bumps.phase(np.array(begin))) for _, bumps in self.latents.bumps])

    def fewest_steps(self, length: float) -> int:
        """That the smooth noises need over so many ticks."""
        return 2 ** math.ceil(math.log2(max(2, length / self._widest)))

    def _steps(self, length: float, substeps: int) -> int:
        """The noise's steps under so many even steps of integration."""
        usual = min(max(substeps // 4, _USUAL_STEPS[0]), _USUAL_STEPS[1], self.most_steps)
        coarse = max(usual, self.fewest_steps(length))
        return substeps if substeps % coarse else coarse

    def _make(self, phases: tuple[float, ...], length: float, steps: int, arrives: bool) -> Segment:
        """White causes are drawn afresh only if it `arrives` at a sample."""
        latents, nodes = self.latents, 2 * steps + 1
        first, duration = latents.states.start, length * latents.tick
        old: list[tuple] = []  # per source: (along, after) in the latents before
        new: list[tuple] = []  # and in the draws
        for k, source in enumerate(latents.sources):
            form, drives = source.form, source.variable.name in self._driving
            if isinstance(form, Bumps):
                maps = _bump_maps(form, phases[k] * form.spacing, length, nodes if drives else 2)
            elif isinstance(form, Chain):
                maps = chain_maps(form, duration, nodes if drives else 2)
            else:
                maps = np.tile([1.0, 0.0], (nodes, 1)), np.eye(1, 2, int(arrives))
            for side, part in ((old, slice(None, form.size)), (new, slice(form.size, None))):
                heights, ends = (matrix[:, part] for matrix in maps)
                along = np.zeros((nodes, latents.noise_channels, source.channels * ends.shape[1]))
                after = np.zeros((first, along.shape[2]))
                if drives:
                    values = per_channel(source.mixing, heights).reshape(len(source.mixing), nodes, along.shape[2])
                    along[:, latents.model.dynamics.noises[source.variable.name]] = values.swapaxes(0, 1)
                after[source.span] = per_channel(np.eye(source.channels), ends)
                side.append((along.reshape(nodes * latents.noise_channels, along.shape[2]), after))
        # White noise as independent values at the nodes, each with the variance that Simpson's rule implies.
        weights = simpson(nodes) * duration / (6 * steps)
        blocks, columns = [along for along, _ in old + new], nodes * latents.white.shape[1]
        after = np.hstack([after for _, after in old + new] + [np.zeros((first, columns))])
        if nodes * latents.noise_channels * after.shape[1] <= _SPARSE_FROM:
            along = np.hstack([*blocks, per_channel(np.diag(weights**-0.5), latents.white)])
        else:
            white = sparse.kron(sparse.diags_array(weights**-0.5), sparse.csr_array(latents.white), format="csr")
            along = sparse.hstack([*map(sparse.csr_array, blocks), white], format="csr")
        return Segment(along, compact(after), steps)


def _bump_maps(bumps: Bumps, begin: float, length: float, nodes: int) -> tuple[np.ndarray, np.ndarray]:
    """One channel's values at the nodes, and its latents at the end, from [latents before, draws]."""
    newest = bumps.newest(begin + length)
    fresh = newest - bumps.newest(begin)
    heights = bumps.heights(begin + np.linspace(0, length, nodes), newest, fresh + bumps.size)
    return np.roll(heights, -fresh, 1), np.roll(np.eye(bumps.size, fresh + bumps.size), -fresh, 1)


def chain_maps(chain: Chain, duration: float, nodes: int) -> tuple[np.ndarray, np.ndarray]:
    """The same for a chain, exactly, with as few draws as there are values."""
    drift, diffusion = (tuple(map(tuple, matrix.tolist())) for matrix in chain)
    return (_chain_maps if nodes <= _RECALLED_NODES else _chain_maps.__wrapped__)(drift, diffusion, duration, nodes)


@lru_cache(64)  # learning makes many systems that differ only in their weights
def _chain_maps(drift: tuple, diffusion: tuple, duration: float, nodes: int) -> tuple[np.ndarray, np.ndarray]:
    size = len(drift)
    step, spread, _, _ = discretise(np.array(drift), np.array(diffusion), np.zeros((size, 0)), duration / (nodes - 1))
    now, heads = np.eye(size, size * nodes), np.zeros((nodes, size * nodes))
    heads[0] = now[0]
    for node in range(1, nodes):
        now = step @ now
        now[:, node * size : (node + 1) * size] = spread
        heads[node] = now[0]
    both = np.vstack([now, heads[1:-1]])
    both = np.hstack([both[:, :size], narrow(both[:, size:].copy())])
    return np.vstack([np.eye(1, both.shape[1]), both[size:], both[:1]]), both[:size]
