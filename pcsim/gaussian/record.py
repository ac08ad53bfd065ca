"""Posteriors over a whole record, a block of samples at a time, so that memory stays bounded."""

from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np

from pcsim._kernels import narrow
from pcsim.discretisation.steps import Steps, block_length
from pcsim.errors import InputError
from pcsim.gaussian.passes import Belief, Filtered, backward, carried_spreads, first_belief, forward, last_deviation
from pcsim.support import limits
from pcsim.support.progress import track

_KEPT_BYTES = 500_000_000


def check_lookahead(lag: int, width: int, size: int) -> None:
    most = limits.CARRIED_VALUES // (width * (size + width))
    if lag > most:
        raise InputError(
            f"lookahead: {lag:,} is past the limit of {most:,} for a model of this size. "
            'Give less, or "all" to the reference.'
        )


def stacked_steps(matrices: Sequence[tuple[np.ndarray, ...]], sensor: np.ndarray, target: np.ndarray) -> Steps:
    """Steps that all differ, from each one's transition, noise, slope and report. Constants are zero."""
    transitions, noises, slopes, reports = zip(*matrices)
    count, size = len(matrices), len(transitions[0])
    noise = np.zeros((count, size, min(size, max(root.shape[1] for root in noises))))
    for k, root in enumerate(noises):
        noise[k, :, : root.shape[1]] = narrow(root) if root.shape[1] > size else root
    offset, baseline = np.zeros((count, size)), np.zeros((count, len(reports[0])))
    return Steps(
        np.arange(count), np.array(transitions), noise, np.array(slopes), np.array(reports), sensor,
        offset, target, baseline,
    )  # fmt: skip


def _spans(count: int, size: int, width: int, breaks: Iterable[int]) -> list[slice]:
    firsts = sorted({*range(0, count, block_length(size, width)), *breaks})
    return list(map(slice, firsts, [*firsts[1:], count]))


class Blocks:
    """A smoother's forward pass. It keeps each block while there is room, then only where to restart it.

    Its arguments are those of `condition`.
    """

    def __init__(
        self,
        steps: Callable[[slice], Steps],
        count: int,
        start: tuple[np.ndarray, np.ndarray, np.ndarray],
        width: int,
        advance: Callable[[int], None] = lambda amount: None,
        breaks: Iterable[int] = (),
    ) -> None:
        self._steps, self.size = steps, len(start[0])
        self.spans, self.belief = _spans(count, self.size, width, breaks), first_belief(*start)
        self._kept: list[Filtered | Belief] = []
        room = _KEPT_BYTES
        for span in self.spans:
            filtered = forward(steps(span), self.belief, True)
            room -= sum(part.nbytes for part in filtered[1:])
            self._kept.append(filtered if room > 0 or span.stop == count else self.belief)
            self.belief = filtered.belief
            advance(span.stop - span.start)

    def each(self, backwards: bool) -> Iterator[tuple[slice, Filtered]]:
        for span, saved in list(zip(self.spans, self._kept))[:: -1 if backwards else 1]:
            yield span, saved if isinstance(saved, Filtered) else forward(self._steps(span), saved, True)

    def chain(self, backwards: bool) -> Iterator[tuple[int, np.ndarray, np.ndarray, np.ndarray]]:
        """Each sample's row, and its `lean`, `back` and `lost` of `Filtered`."""
        for span, filtered in self.each(backwards):
            for row, slot in list(enumerate(filtered.slot, span.start))[:: -1 if backwards else 1]:
                yield row, filtered.lean[slot], filtered.back[slot], filtered.lost[slot]


def condition(
    steps: Callable[[slice], Steps],
    count: int,
    start: tuple[np.ndarray, np.ndarray, np.ndarray],
    width: int,
    lookahead: int,
    breaks: Iterable[int] = (),
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Means and s.d.s (sample, width) given `lookahead` later samples, and each sample's surprise.

    `steps` gives the steps of a stretch of the `count` samples; `start` is the mean, root and flat at first.
    No stretch runs across one of the rows in `breaks`.
    """
    smooth = lookahead >= count - 1 > 0
    lag = 0 if smooth else min(lookahead, count - 1)
    mean, sd, surprise = np.empty((count + lag, width)), np.empty((count + lag, width)), np.empty(count)
    with track("Reference", count * (1 + smooth)) as advance:
        if smooth:
            blocks = Blocks(steps, count, start, width, advance, breaks)
            after = last_deviation(blocks.belief)
            for span, filtered in blocks.each(backwards=True):
                mean[span], sd[span], after = backward(filtered, after)
                surprise[span] = filtered.surprise
                advance(span.stop - span.start)
            return mean, sd, surprise
        check_lookahead(lag, width, len(start[0]))
        belief = first_belief(*start, lag * width)
        for span in _spans(count, len(start[0]), width, breaks):
            belief, mean[span], sd[span], surprise[span] = forward(steps(span), belief, False)[:4]
            advance(span.stop - span.start)
    if lag:
        mean[count:] = belief.mean[-lag * width :].reshape(lag, width)[::-1]
        sd[count:] = carried_spreads(belief.root, belief.flat, belief.spent).reshape(lag, width)[::-1]
    return mean[lag:], sd[lag:], surprise
