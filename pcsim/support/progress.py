"""A progress bar for long work, drawn on standard error when that is a terminal."""

import math
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

PATIENCE = 1.0  # seconds of work before a bar appears


@cache
def _display() -> Any:
    """Shared by all the bars that are showing, because a terminal holds one live display."""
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
    on_terminal = sys.stderr is not None and sys.stderr.isatty()
    done, task, due = 0.0, None, time.monotonic() + (PATIENCE if on_terminal else math.inf)

    def advance(amount: float = 1) -> None:
        nonlocal done, task, due
        done += amount
        if time.monotonic() >= due:
            if task is None:
                task = _display().add_task(description, total=total)
            _display().update(task, completed=done)
            due = time.monotonic() + 0.1  # as often as Rich redraws

    try:
        yield advance
    finally:
        if task is not None:
            _display().remove_task(task)
            if not _display().tasks:
                _display().stop()
                _display.cache_clear()
