"""Plots of hidden Markov models."""

from collections.abc import Mapping, Sequence
from itertools import cycle
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

from pcsim.errors import InputError
from pcsim.plot.style import BLUE, COLOURS, axes, plain

if TYPE_CHECKING:
    from pcsim.discrete import HMM

MOST_LABELS = 20  # on one axis; more would overlap
MOST_NUMBERED = 10  # rows or columns of a matrix whose cells have room for their values


def family_gaps(table: pd.DataFrame, ax: Axes | None = None) -> Axes:
    """A bar for each family's gap to the evidence, from the table of `discrete.compare_families`."""
    ax = axes(ax, (5, 2.4))
    gaps = table["gap"].to_numpy()
    bars = ax.barh([plain(name) for name in table.index], gaps.clip(0), color=BLUE)
    ax.bar_label(bars, ["< $10^{-6}$" if abs(gap) < 1e-6 else f"{gap:.3g}" for gap in gaps], padding=3)
    ax.set(xlabel="Log evidence − ELBO (nats)", xlim=(0, 1.2 * max(gaps.max(), 0.01)), ylim=(len(gaps) - 0.5, -0.5))
    return ax


def state_beliefs(beliefs: ArrayLike, states: Sequence[str] | None = None, ax: Axes | None = None) -> Axes:
    """(time, state) probabilities as an image, with a colour bar."""
    image = np.asarray(beliefs).T
    ax = axes(ax, (7, 2))
    drawn = ax.imshow(image, aspect="auto", cmap="Blues", vmin=0, vmax=1, interpolation="nearest")
    ax.figure.colorbar(drawn, ax=ax, label="Probability", pad=0.02)
    ax.set(xlabel="Time (steps)", ylabel="State")
    ax.set_yticks(*_ticks(range(len(image)) if states is None else states))
    return ax


def state_probability(beliefs: Mapping[str, ArrayLike], state: int = 0, ax: Axes | None = None) -> Axes:
    """One state's probability over time under each named (time, state) belief; the first is shaded."""
    ax = axes(ax)
    for order, ((name, belief), colour) in enumerate(zip(beliefs.items(), cycle(COLOURS))):
        values, label = np.asarray(belief)[:, state], plain(name)
        if order:
            ax.plot(values, drawstyle="steps-mid", color=colour, linewidth=1.2, label=label)
        else:
            ax.fill_between(range(len(values)), values, step="mid", color=colour, alpha=0.3, linewidth=0, label=label)
    ax.set(xlabel="Time (steps)", ylabel=f"Probability of state {state}", ylim=(-0.03, 1.03))
    ax.margins(x=0)
    ax.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=len(beliefs), frameon=False, borderaxespad=0)
    return ax


def hmm_matrix(hmm: "HMM", part: str = "transition", ax: Axes | None = None) -> Axes:
    """The "transition" or "emission" probabilities. An entry that is exactly zero is grey."""
    if part not in ("transition", "emission"):
        raise InputError(f'part is {part!r}. Choose "transition" or "emission".')
    matrix = getattr(hmm, part)
    ax = axes(ax, (4, 3.4))
    colours = colormaps["Blues"].with_extremes(bad="0.8")
    drawn = ax.imshow(np.ma.masked_equal(matrix, 0), aspect="auto", cmap=colours, vmin=0, vmax=1)
    if max(matrix.shape) <= MOST_NUMBERED:
        for (row, column), value in np.ndenumerate(matrix):
            text = "0" if value == 0 else "<0.01" if value < 0.005 else f"{value:.2f}"
            size = "medium" if matrix.shape[1] <= 5 else "x-small"
            ax.text(column, row, text, ha="center", va="center", size=size, color="white" if value > 0.6 else "black")
    else:
        ax.figure.colorbar(drawn, ax=ax, label="Probability")
    label, names = ("Next state", hmm.states) if part == "transition" else ("Symbol", hmm.symbols)
    ax.set(xlabel=label, ylabel="State")
    ax.set_xticks(*_ticks(names))
    ax.set_yticks(*_ticks(hmm.states))
    return ax


def _ticks(names: Sequence[object]) -> tuple[range, list[str]]:
    positions = range(0, len(names), -(-len(names) // MOST_LABELS))
    return positions, [plain(names[position]) for position in positions]
