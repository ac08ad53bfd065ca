"""The paper's parameters, θ: softmax logits of the transitions and emissions."""

import numpy as np

from pcsim.discrete.arrays import TINY, Floats, Parts
from pcsim.discrete.hmm import HMM


class Layout:
    """A model's non-zero transitions and then emissions, row by row, as one vector of entries.

    The first entry of each row has logit 0; the others are `free`.
    """

    def __init__(self, hmm: HMM) -> None:
        self.hmm = hmm
        self.masks = hmm.transition > 0, hmm.emission > 0
        lengths = np.concatenate([mask.sum(axis=1) for mask in self.masks])
        self.bounds = np.cumsum([0, *lengths])  # row r is entries bounds[r]:bounds[r + 1]
        self.rows = np.repeat(np.arange(len(lengths)), lengths)
        self.columns = np.concatenate([mask.nonzero()[1] for mask in self.masks])
        self.free = np.arange(len(self.rows)) != self.bounds[self.rows]

    @property
    def names(self) -> list[str]:
        states, symbols = self.hmm.states, self.hmm.symbols
        return [
            f"transition[{states[row]}, {states[column]}]"
            if row < len(states)
            else f"emission[{states[row - len(states)]}, {symbols[column]}]"
            for row, column in zip(self.rows[self.free], self.columns[self.free])
        ]

    def entries(self, parts: Parts) -> Floats:
        return np.concatenate([parts.transition[self.masks[0]], parts.emission[self.masks[1]]])

    def row_totals(self, entries: Floats) -> Floats:
        return np.add.reduceat(entries, self.bounds[:-1])[self.rows]

    def logits(self, probabilities: Floats) -> Floats:
        logs = np.log(probabilities)
        return logs - logs[self.bounds[self.rows]]

    def softmax(self, logits: Floats) -> Floats:
        weights = np.exp(logits - np.maximum.reduceat(logits, self.bounds[:-1])[self.rows])
        return (weights / self.row_totals(weights)).clip(TINY)

    def model(self, probabilities: Floats) -> HMM:
        transition, emission = (np.zeros(mask.shape) for mask in self.masks)
        transition[self.masks[0]], emission[self.masks[1]] = np.split(probabilities, [self.masks[0].sum()])
        return self.hmm.with_parts(Parts(self.hmm.initial, transition, emission))
