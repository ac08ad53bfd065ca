"""Posteriors over a whole record, a block of samples at a time, so that memory stays bounded."""

from collections.abc import Callable

import numpy as np

from pcsim.gaussian.passes import (
    Belief,
    Filtered,
    Steps,
    backward,
    carried_spreads,
    first_belief,
    forward,
    last_deviation,
)
from pcsim.progress import track

_BLOCK_BYTES = 100_000_000
_KEPT_BYTES = 500_000_000


def block_length(size: int, channels: int) -> int:
    """How many samples of a system of this size are handled at once."""
    return max(8, min(50_000, _BLOCK_BYTES // (40 * (size + channels) ** 2)))


def condition(
    steps: Callable[[slice], Steps],
    count: int,
    start: tuple[np.ndarray, np.ndarray, np.ndarray],
    width: int,
    lookahead: int,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Means and s.d.s (sample, width) given `lookahead` later samples, and each sample's surprise.

    `steps` gives the steps of a stretch of the `count` samples; `start` is the mean, root and flat before them.
    """
    smooth = lookahead >= count - 1 > 0
    lag = 0 if smooth else min(lookahead, count - 1)
    belief = first_belief(*start, lag * width)
    length = block_length(len(start[0]), width)
    blocks = [slice(first, min(first + length, count)) for first in range(0, count, length)]
    mean, sd, surprise = np.empty((count + lag, width)), np.empty((count + lag, width)), np.empty(count)
    # A smoother keeps each block's steps while they fit, and after that only where to start it again.
    kept: list[Filtered | Belief] = []
    room = _KEPT_BYTES
    with track("Reference", count * (1 + smooth)) as advance:
        for block in blocks:
            filtered = forward(steps(block), belief, smooth)
            mean[block], sd[block], surprise[block] = filtered.mean, filtered.sd, filtered.surprise
            if smooth:
                room -= sum(part.nbytes for part in filtered[1:])
                kept.append(filtered if room > 0 or block is blocks[-1] else belief)
            belief = filtered.belief
            advance(block.stop - block.start)
        after = last_deviation(belief) if smooth else belief
        for block in reversed(blocks if smooth else []):
            saved = kept.pop()
            filtered = saved if isinstance(saved, Filtered) else forward(steps(block), saved, True)
            mean[block], sd[block], after = backward(filtered, after)
            advance(block.stop - block.start)
    if lag:
        mean[count:] = belief.mean[-lag * width :].reshape(lag, width)[::-1]
        sd[count:] = carried_spreads(belief.root, belief.flat, belief.spent).reshape(lag, width)[::-1]
    return mean[lag:], sd[lag:], surprise
