"""A progress bar for long work, drawn on standard error when that is a terminal."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.progress import Progress, TaskID

PATIENCE = 1.0  # seconds of work before a bar appears

_display: "Progress | None" = None  # shared, because a terminal holds one live display


class _Bar:
    def __init__(self, description: str, total: float | None) -> None:
        self.description, self.total, self.done = description, total, 0.0
        self.due = time.monotonic() + PATIENCE
        self.task: TaskID | None = None

    def advance(self, amount: float = 1) -> None:
        global _display
        self.done += amount
        if time.monotonic() < self.due:
            return
        _display = _display or _new_display()
        if self.task is None:
            self.task = _display.add_task(self.description, total=self.total)
        _display.update(self.task, completed=self.done)
        self.due = time.monotonic() + 0.1  # as often as Rich redraws

    def close(self) -> None:
        global _display
        if _display is not None and self.task is not None:
            _display.remove_task(self.task)
            if not _display.tasks:
                _display.stop()
                _display = None


def _new_display() -> "Progress":
    from rich import progress
    from rich.console import Console

    display = progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeRemainingColumn(),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
    )
    display.start()
    return display


@contextmanager
def track(description: str, total: float | None) -> Iterator[Callable[..., None]]:
    """Yield `advance(amount=1)`, to call as parts of `total` are done. Calls may be nested."""
    if sys.stderr is None or not sys.stderr.isatty():
        yield lambda amount=1: None
        return
    bar = _Bar(description, total)
    try:
        yield bar.advance
    finally:
        bar.close()
