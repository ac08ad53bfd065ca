"""Kernels that only other kernels call."""

from collections.abc import Callable
from typing import Any

from numba import njit


def inner(**options: Any) -> Callable[[Callable], Any]:
    """They are cached within their callers, and compile much sooner with no wrappers for Python."""
    bare = {"error_model": "numpy", "fastmath": False, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return njit(**bare | options)
