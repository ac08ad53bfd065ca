"""Libraries that are installed only on request."""

from importlib import import_module
from types import ModuleType

from pcsim.errors import Error


class MissingExtraError(Error, ImportError):
    """A call needs a library that is not installed."""


def require(module: str, extra: str, purpose: str) -> ModuleType:
    try:
        return import_module(module)
    except ModuleNotFoundError as problem:
        raise MissingExtraError(
            f'{purpose} needs {problem.name}, which is not installed. Run: pip install "pcsim[{extra}]"'
        ) from None
