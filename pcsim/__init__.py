"""A neuro-mimetic predictive-coding simulator."""

from importlib import import_module
from typing import Any

from pcsim.errors import DataError, Error, InputError, ModelError, NumericalError

__version__ = "0.1.0"

# Each public name and its module, imported on first use so that `import pcsim` is instant.
_HOMES = {
    "Model": "model.model",
    "load_model": "model.library",
    "read_data": "data.recording",
    "write_data": "data.export",
    "simulate": "simulation",
    "infer": "inference",
    "predict": "prediction",
    "wake": "waking",
    "sleep": "sleeping",
    "audit": "learning.audit",
    "build_circuit": "inference",
    "to_brian2": "inference",
    "Circuit": "circuit.network",
    "Result": "result.result",
    "compare": "result.scores",
    "load_result": "result.loading",
    "fit": "fitting",
    "Learnt": "result.learnt",
    "Stream": "streaming.stream",
    "sweep": "sweeps.sweep",
    "load_sweep": "sweeps.sweep",
}
_PACKAGES = ("bmr", "discrete", "lab", "plot")

__all__ = ["DataError", "Error", "InputError", "ModelError", "NumericalError", *_HOMES, *_PACKAGES]


def __getattr__(name: str) -> Any:
    if name in _PACKAGES:
        return import_module(f"pcsim.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'pcsim' has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"pcsim.{_HOMES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return sorted(__all__)
