"""Numba kernels, cached on disk under the source of every module that they can reach.

Numba keys a kernel on its own file alone, though the machine code holds its callees and constants too.
"""

import hashlib
import re
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

from numba import njit
from numba.core.caching import FunctionCache, IndexDataCacheFile

_IMPORT = re.compile(r"^from ([\w.]+) import (\([^)]*\)|.*)|^import ([\w.]+)", re.MULTILINE)


@cache
def _source(root: Path, module: str) -> tuple[str, frozenset[str]]:
    """A module's text, and whatever it imports from its own package; nothing if the name is not a module."""
    path = root.joinpath(*module.split("."))
    text = "".join(p.read_text("utf-8") for p in (path.with_suffix(".py"), path / "__init__.py") if p.is_file())
    imported = set()
    for origin, names, whole in _IMPORT.findall(text):
        if (origin or whole).split(".")[0] == module.split(".")[0]:
            imported |= {origin or whole, *(f"{origin}.{name}" for name in re.findall(r"\w+", names))}
    return text, frozenset(imported)


@cache
def _digest(module: str) -> str:
    root = Path(sys.modules[module.split(".")[0]].__path__[0]).parent
    reached, pending = set(), {module}
    while pending:
        reached |= pending
        pending = {name for each in pending for name in _source(root, each)[1]} - reached
    return hashlib.sha256("".join(_source(root, name)[0] for name in sorted(reached)).encode()).hexdigest()[:16]


class _SourceCache(FunctionCache):
    """The digest is part of each file's name, so that files from other sources are never even opened."""

    def __init__(self, function: Any) -> None:
        super().__init__(function)
        self.digest = _digest(function.__module__)
        self._cache_file = IndexDataCacheFile(self.cache_path, f"{self._impl.filename_base}.{self.digest}", self.digest)

    def save_overload(self, signature: Any, code: Any) -> None:
        super().save_overload(signature, code)
        for path in Path(self.cache_path).glob(self._impl.filename_base.split("-")[0] + "-*.nb[ic]"):
            if self.digest not in path.name:
                path.unlink(missing_ok=True)


def compiled(**options: Any) -> Callable[[Callable], Any]:
    """`numba.njit` with these options, cached on disk.

    Left unset, `fastmath` would come from whichever caller compiled it first, and results from the cache's history.
    """

    def decorate(function: Callable) -> Any:
        dispatcher = njit(**{"fastmath": False} | options)(function)
        dispatcher._cache = _SourceCache(function)
        return dispatcher

    return decorate
