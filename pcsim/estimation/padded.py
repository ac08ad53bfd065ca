"""Blocks of entries side by side, so that all can be worked on at once."""

from collections.abc import Sequence

import numpy as np


class PaddedBlocks:
    """Arrays are (block, own entry), with 0 where a block has fewer. The blocks hold each entry once.

    Attributes:
        there: where there is an entry.
    """

    def __init__(self, blocks: Sequence[np.ndarray]) -> None:
        self.there = np.arange(max(map(len, blocks))) < np.array([len(block) for block in blocks])[:, None]
        self.entries = np.zeros(self.there.shape, int)
        self.entries[self.there] = np.concatenate(blocks)

    def own(self, values: np.ndarray) -> np.ndarray:
        """From (entry, ...)."""
        own = values[self.entries]
        own[~self.there] = 0
        return own

    def joined(self, own: np.ndarray) -> np.ndarray:
        """Back to (entry,)."""
        values = np.zeros(self.there.sum(), own.dtype)
        values[self.entries[self.there]] = own[self.there]
        return values
