"""Whether a window has settled, judged beside a hasty lane with half its steps, and a lane with a shorter window."""

import math
from collections.abc import Sequence

import numpy as np

from pcsim.circuit.rules import Rule
from pcsim.errors import NumericalError
from pcsim.model.model import Model
from pcsim.run.plan import Refine
from pcsim.schemes.window.layout import WindowShape

MOST = WindowShape(lags=48, nodes=6, steps=6400, margin=64.0)  # that it will choose for itself
_MOST_WORK = 64_000  # lags times steps, at which a rehearsal of a small model takes some ten seconds
_MEMORY = 16  # samples
_MOST_SQUARE = 4.0  # that a nonlinear lane adds at one sample, so that changing mode a little late is no fault
_PRECISE = 1e-4  # of a value: the s.d. by which to judge one that has none


def distances(model: Model, lanes: np.ndarray, variance: np.ndarray) -> np.ndarray:
    """(..., variable, lane - 1), the mean square in s.d.s from the first lane (..., channel, lane) to each other."""
    scale = variance + (_PRECISE * lanes[..., 0]) ** 2 + (_PRECISE**2 * np.abs(lanes).max()) ** 2 + 1e-300
    with np.errstate(over="ignore", invalid="ignore"):
        squares = np.nan_to_num((lanes[..., 1:] - lanes[..., :1]) ** 2 / scale[..., None], nan=np.inf)
        return np.stack([squares[..., span, :].mean(-2) for span in model.dynamics.reported.values()], -2)


def raised(shape: WindowShape, name: str, factor: float = 1.0) -> WindowShape | None:
    """With more of that setting, unless it has the most."""
    now, most = getattr(shape, name), getattr(MOST, name)
    more = {
        "margin": 2 * now,
        "lags": math.ceil(1.33 * now * factor),
        "nodes": now + 1,
        "steps": 2 * round(0.75 * now * factor),
    }[name]
    most = min(most, _MOST_WORK // {"lags": shape.steps, "steps": shape.lags}.get(name, 1))
    return shape._replace(**{name: min(more, most)}) if now < most else None


def refusal(name: str, shape: WindowShape, where: str) -> str:
    fact = {
        "steps": f"does not settle in {shape.steps:,} steps a sample",
        "margin": f"diverges even with a margin of {shape.margin:g} on its slopes",
        "lags": f"needs to remember more than {shape.lags} samples",
        "nodes": f"cannot follow the path with {shape.nodes} nodes an interval",
    }[name]
    return f'{where}, the window circuit {fact}. Use scheme="sampled", or give more {name}.'


class Settling(Rule):
    """Asks for more steps or lags once either lane has of late been over `tolerance` s.d.s from the answer."""

    carried, acts = ("_squares", "_count"), False

    def __init__(self, model: Model, shape: WindowShape, tolerance: Sequence[float]) -> None:
        self.model, self._most = model, np.inf if model.linear else _MOST_SQUARE
        self.shape, self.tolerance, self._squares = shape, np.array(tolerance), np.zeros(2)
        self._count = 0

    def idle_until(self, presentation: int) -> int:
        return len(self.block)

    def check(self, time: float, lanes: np.ndarray, variance: np.ndarray) -> None:
        self._count = min(self._count + 1, _MEMORY)  # the first sample is the hardest, and is judged alone
        squares = np.minimum(distances(self.model, lanes, variance), self._most)
        self._squares = self._squares + (squares - self._squares) / (self._count if self.model.linear else _MEMORY)
        excess = self._squares.max(0) / self.tolerance**2
        if not self.excused and excess.max() > 1:
            self._ask("steps" if excess[0] > 1 else "lags", time)

    def diverged(self, presentation: int) -> None:
        if not self.excused:
            self._ask("steps" if self.model.linear else "margin", self.block.trial.time[self.block.rows[presentation]])

    def _ask(self, name: str, time: float) -> None:
        reason = refusal(name, self.shape, f"at time {time:g}")
        if more := raised(self.shape, name, 1.5):
            kept = {key: value for key, value in more._asdict().items() if key != "longest"}  # no second rehearsal
            raise Refine(reason, kept, restarts=name == "lags")
        raise NumericalError(reason)
