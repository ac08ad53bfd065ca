"""Which samples the senses interpolate at each presentation, and the polynomials that they then carry."""

import math
from dataclasses import dataclass, field
from functools import lru_cache

import numpy as np

from pcsim.circuit.rules import Block
from pcsim.data.trial import Trial
from pcsim.schemes.sampled.schedule import check_presentations
from pcsim.support.rows import distinct_rows

_LONGEST = 2.5  # ticks; nothing is interpolated across a longer interval
_CLOSEST = 0.2  # ticks; of samples closer than this, one is used


@dataclass(frozen=True)
class Window:
    """The rows around a sample, as one presentation sees them. Times are in ticks from that sample.

    Attributes:
        length: the ticks that the presentation spans; at 0, time stands still and the units only settle.
        key: with the length, it tells windows apart.
        times: (row,), NaN outside the record.
        nodes: (channel, row), the samples that each channel's polynomial goes through; none if it is silent.
        spare: (channel, row), those and one earlier sample, where there is one.
    """

    length: float
    key: bytes
    times: np.ndarray = field(compare=False)
    nodes: np.ndarray = field(compare=False)
    spare: np.ndarray = field(compare=False)

    def derivatives(self, time: float, orders: int, nodes: np.ndarray | None = None) -> np.ndarray:
        """(channel, order, row): the weights that give each polynomial's derivatives at a time."""
        nodes = self.nodes if nodes is None else nodes
        weights = np.zeros((len(nodes), orders, len(self.times)))
        for channel, used in enumerate(nodes):
            fitted = derivative_weights(tuple(self.times[used] - time))[:orders]
            weights[channel][: len(fitted), used] = fitted
        return weights

    def active(self, orders: int) -> np.ndarray:
        """(channel, order): the derivatives that the polynomials have."""
        return np.arange(orders) < self.nodes.sum(1)[:, None]


@lru_cache(4096)
def derivative_weights(times: tuple[float, ...]) -> np.ndarray:
    """(order, sample): the derivatives at time 0 of the polynomial through samples at these times."""
    factorials = [math.factorial(k) for k in range(len(times))]
    return np.linalg.inv(np.vander(times, increasing=True) / factorials)


def rows_before(behind: int, static: bool) -> int:
    """How many a window has, so that it can pass over a missing sample and still have one to spare."""
    return 0 if static else behind + 2


class Presentations(Block):
    """The `new` rows of a trial as the circuit meets them, through polynomials that reach `behind` and `ahead`.

    A sample that cannot be joined to an earlier one is taken at an instant, after the circuit has run up
    to it with its senses silent.

    Attributes:
        intervals: the ticks before each sample, and before each that is ahead of them; 0 past the end.
        lengths, left: by presentation, its ticks, and the ticks to its sample.
        windows, kinds: the distinct windows, and which of them each presentation has.
    """

    def __init__(self, trial: Trial, lengths: np.ndarray, new: slice, behind: int, ahead: int, static: bool) -> None:
        self.behind, self.ahead, self.past, self._new = behind, ahead, rows_before(behind, static), new
        self.trial, self.intervals = trial.part(new), np.append(lengths[new.start :], np.zeros(ahead))
        intervals, ticks = lengths[new] * (not static), np.cumsum(lengths)
        times = np.round(self.around(ticks, np.nan) - ticks[new, None], 9)
        seen = self.around(~np.isnan(trial.observed), False)
        first, kind = distinct_rows(keys := np.column_stack([np.nan_to_num(times), seen.reshape(len(seen), -1)]))
        self.windows = [self._window(intervals[k], keys[k].tobytes(), times[k], seen[k].T) for k in first]

        arriving = np.array([window.length for window in self.windows])[kind]
        silent = np.ceil((intervals - arriving) / _LONGEST)
        check_presentations(len(silent) + silent.sum(), intervals)
        silent = silent.astype(int)
        self.rows = np.repeat(np.arange(len(kind)), silent + 1)
        to_go = np.cumsum(silent + 1)[self.rows] - 1 - np.arange(len(self.rows))
        self.arrives = to_go == 0
        self.lengths = np.where(self.arrives, arriving[self.rows], (intervals / np.maximum(silent, 1))[self.rows])
        self.left = np.where(self.arrives, 1, to_go) * self.lengths
        spans, which = np.unique(self.lengths[~self.arrives], return_inverse=True)
        self.kinds = kind[self.rows]
        self.kinds[~self.arrives] = len(self.windows) + which
        nothing = np.zeros_like(self.windows[0].nodes)
        self.windows += [Window(span, b"", times[0], nothing, nothing) for span in spans]
        self._changes = np.append(1 + np.flatnonzero(np.diff(self.kinds)), len(self.rows))

    def window(self, presentation: int) -> Window:
        return self.windows[self.kinds[presentation]]

    def around(self, values: np.ndarray, outside: float) -> np.ndarray:
        """A view (sample, row of its window, ...) of values by row of the whole trial."""
        padding = [(self.past, self.ahead)] + [(0, 0)] * (values.ndim - 1)
        padded = np.pad(values, padding, constant_values=outside)
        return np.moveaxis(np.lib.stride_tricks.sliding_window_view(padded, self.past + 1 + self.ahead, 0), -1, 1)[
            self._new
        ]

    def next_change(self, presentation: int) -> int:
        """The first later presentation of another kind."""
        return int(self._changes[np.searchsorted(self._changes, presentation, "right")])

    def _choose(self, times: np.ndarray, seen: np.ndarray, behind: int) -> np.ndarray:
        now, nodes = self.past, np.zeros(len(times), bool)
        nodes[now] = seen[now]
        for rows, most in ((range(now - 1, -1, -1), behind), (range(now + 1, len(times)), self.ahead)):
            last = 0.0
            for row in rows:
                if most and seen[row] and _CLOSEST <= abs(times[row] - last) <= 2 * _LONGEST:
                    nodes[row], last, most = True, times[row], most - 1
        return nodes & (nodes[now] or (nodes[:now].any() and nodes[now:].any()))

    def _window(self, interval: float, key: bytes, times: np.ndarray, seen: np.ndarray) -> Window:
        nodes, spare = (
            np.array([self._choose(times, channel, behind) for channel in seen])
            for behind in (self.behind, self.behind + 1)
        )
        unjoined = self.behind and (nodes.any(1) & ~nodes[:, : self.past].any(1)).any()
        return Window(0.0 if unjoined or interval > _LONGEST else interval, key, times, nodes, spare)

    def polynomials(self, around: np.ndarray, orders: int, complete: bool = False) -> np.ndarray:
        """(presentation, channel, order) as each begins, through what is `around`. If `complete`, none is missing."""
        found = np.zeros((len(self), around.shape[2], orders))
        members = np.split(np.argsort(self.kinds, kind="stable"), np.cumsum(np.bincount(self.kinds))[:-1])
        for window, which in zip(self.windows, members):
            nodes = self._choose(window.times, ~np.isnan(window.times), self.behind)[None] if complete else None
            weights = window.derivatives(-window.length, orders, nodes)
            found[which] = (weights @ around[self.rows[which]].transpose(2, 1, 0)).transpose(2, 0, 1)
        return found
