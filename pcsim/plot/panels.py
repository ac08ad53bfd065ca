"""What the plots of results share: choosing what to draw, colours, legends and grids of axes."""

from collections.abc import Iterable, Sequence
from itertools import cycle
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from pcsim.errors import InputError
from pcsim.model.model import Model
from pcsim.plot.style import COLOURS, plain
from pcsim.result.result import Result
from pcsim.support.checks import chosen

Results = Result | Sequence[Result]
ALL = slice(None)
_DASHES = ("-", (0, (4, 1.5)), (0, (1, 1)), (0, (5, 1, 1, 1)))


def listed(results: Results) -> list[Result]:
    found = list(results) if isinstance(results, Sequence) else [results]
    if not found or not all(isinstance(result, Result) for result in found):
        raise InputError("result: it is not a result. Give what pcsim.infer returns, or a list of those.")
    return found


def styled(results: Iterable[Result]) -> Iterable[tuple[Result, dict[str, Any]]]:
    """Each result with its line's style, which shows through where lines coincide."""
    for result, colour, dashes in zip(results, cycle(COLOURS), cycle(_DASHES)):
        yield result, {"color": colour, "linestyle": dashes, "linewidth": 1.2, "label": plain(result.name)}


def trial_index(result: Result, trial: Any) -> int:
    """The position of the trial with this label; by default the first."""
    labels = [str(label) for label in result.labels or [0]]
    return 0 if trial is None else labels.index(chosen("trial", str(trial), labels))


def rows_of(result: Result, trial: int, samples: slice) -> range:
    rows = range(len(result.trials[trial]))[samples]
    if not rows:
        raise InputError(f"samples: none is chosen. Give a slice of the {len(result.trials[trial])} rows.")
    return rows


def time_label(model: Model) -> str:
    return "Sample" if model.static else "Time" if model.time in (None, "t", "time") else plain(model.time)


def legend_above(ax: Axes, others: Iterable[Axes] = ()) -> None:
    """One legend for these axes, where it hides nothing."""
    entries: dict[str, Any] = {}
    for each in (ax, *others):
        handles, labels = each.get_legend_handles_labels()
        entries |= dict(zip(labels, handles))
        if legend := each.get_legend():
            legend.remove()
    ax.legend(
        list(entries.values()),
        list(entries),
        loc="lower right",
        bbox_to_anchor=(1, 1),
        ncols=min(len(entries), 7),
        frameon=False,
        fontsize="small",
        borderaxespad=0.1,
        columnspacing=1.2,
    )


def grid(rows: int, columns: int, given: Any = None) -> np.ndarray:
    """(rows, columns) axes with one x axis: those given, or new ones, on the figure if that is what is given."""
    if not isinstance(given, Figure | None):
        if np.size(given) != rows * columns:
            raise InputError(f"axes: there are {np.size(given)}. Give {rows} by {columns}.")
        return np.reshape(given, (rows, columns))
    figure = given or plt.figure()
    figure.set_size_inches(9, 0.9 + 1.6 * rows)
    figure.set_layout_engine("constrained")
    made = figure.subplots(rows, columns, sharex=True, squeeze=False)
    for ax in made.flat:
        ax.spines[["top", "right"]].set_visible(False)
    return made


def dots(x: np.ndarray, y: np.ndarray) -> dict[str, Any]:
    """The style that marks the points which a line broken by NaN would not show."""
    joined = (np.diff(x) != 0) & ~np.isnan(np.diff(x) + np.diff(y))
    alone = ~np.isnan(y) & ~np.append(joined, False) & ~np.append(False, joined)
    return {"marker": ".", "markersize": 4, "markevery": alone} if alone.any() else {}
