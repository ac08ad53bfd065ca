"""Plots of reduced models, searches and group effects."""

import textwrap

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike
from scipy.special import ndtri

from pcsim import bmr
from pcsim.bmr.checks import real_array
from pcsim.bmr.distribution import Distribution
from pcsim.errors import InputError
from pcsim.model.sparsity import dense
from pcsim.plot.style import BLUE, GREY, VERMILION, axes, plain
from pcsim.support.checks import whole_number

MOST_LABELS = 40  # of parameters; more would overlap


def parameters(
    result: Distribution | bmr.Reduction | bmr.Selection | bmr.Comparison | bmr.Group,
    truth: ArrayLike | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Posterior means ± 1.64 s.d., a Gaussian's 90% interval. Searches and comparisons show their average."""
    belief = result
    for name in ("average", "effects", "posterior"):
        belief = getattr(belief, name, belief)
    if not isinstance(belief, Distribution):
        raise InputError(f"parameters: cannot plot a {type(result).__name__}. Give a result of pcsim.bmr.")
    places = np.arange(belief.mean.size)
    true = None if truth is None else real_array(dense(truth), "parameters: truth").ravel()
    if true is not None and true.size != places.size:
        raise InputError(f"parameters: truth has {true.size} values. Give {places.size}, one per parameter.")
    ax = axes(ax)
    ax.axhline(0, color=GREY, linewidth=0.5)
    spread = ndtri(0.95) * belief.sd.ravel()
    ax.errorbar(places, belief.mean.ravel(), spread, fmt="o", markersize=4, color=BLUE, label="mean ± 1.64 s.d.")
    if true is not None:
        ax.plot(places, true, "x", color=VERMILION, label="truth", zorder=3)
    ax.set_ylabel("Parameter value")
    return _finish(ax, belief)


def inclusion(selection: bmr.Selection, ax: Axes | None = None) -> Axes:
    """Each parameter's posterior probability of being present, coloured by its fate in the best model."""
    if not isinstance(selection, bmr.Selection):
        raise InputError(f"inclusion: cannot plot a {type(selection).__name__}. Give the result of a search.")
    ax = axes(ax)
    probability, kept = selection.inclusion.ravel(), selection.kept.ravel()
    for places, colour, fate in ((np.flatnonzero(kept), BLUE, "kept"), (np.flatnonzero(~kept), GREY, "pruned")):
        ax.vlines(places, 0, probability[places], color=colour)
        ax.plot(places, probability[places], "o" if fate == "kept" else "s", ms=4, color=colour, label=fate)
    ax.set(ylabel="Inclusion probability", ylim=(-0.04, 1.04))
    return _finish(ax, selection.posterior)


def model_probabilities(
    result: bmr.Selection | bmr.Models | bmr.Comparison, count: int = 8, ax: Axes | None = None
) -> Axes:
    """The `count` most probable models. A search's are named by how they differ from its best."""
    if not isinstance(result, bmr.Selection | bmr.Models | bmr.Comparison):
        raise InputError(f"model_probabilities: cannot plot a {type(result).__name__}. Give a search or a comparison.")
    count = whole_number("count", count, 1)
    columns = (result.models(count) if isinstance(result, bmr.Selection) else result).columns()
    probability = np.asarray(columns["probability"])
    order = np.argsort(-probability, kind="stable")[:count]
    ax = axes(ax)
    bars = ax.barh(range(len(order)), probability[order], color=BLUE)
    ax.bar_label(bars, fmt="%.2g", padding=2)
    ax.set_yticks(range(len(order)), [textwrap.fill(plain(columns["model"][i]), 30) for i in order])
    ax.set(xlabel="Posterior probability", ylabel="Model", ylim=(len(order) - 0.4, -0.6))
    ax.set_xlim(0, 1.2 * probability.max())
    return ax


def _finish(ax: Axes, belief: Distribution) -> Axes:
    ax.set_xlabel("Parameter")
    if belief.names and belief.mean.size <= MOST_LABELS:
        labels = [plain(name) for name in belief.labels]
        ax.set_xticks(range(len(labels)), labels, rotation=45, ha="right", rotation_mode="anchor")
    else:
        ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=2, frameon=False, borderaxespad=0)
    return ax
