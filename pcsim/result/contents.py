"""The plain contents of a result, from which its labelled arrays, files and exports are all made."""

import math
import platform
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from importlib.metadata import version
from typing import Any

import numpy as np

from pcsim import __version__
from pcsim.data.labels import Labels, Parts, channel_dim
from pcsim.data.trial import Trial
from pcsim.model.model import Model
from pcsim.result.estimate import Estimate


@cache
def current_versions() -> dict[str, str]:
    """The releases of pcsim, Python and the libraries that its numbers depend on."""
    libraries = {name: version(name) for name in ("numpy", "scipy", "numba", "brian2")}
    return {"pcsim": __version__, "python": platform.python_version(), **libraries}


@dataclass(eq=False, repr=False)
class ResultContents:
    model: Model
    trials: Sequence[Trial]
    estimates: Sequence[Estimate]
    settings: dict[str, Any]
    labels: Labels = None
    seconds: float = math.nan

    @property
    def facts(self) -> dict[str, Any]:
        """What the solver reports of itself, such as a circuit's "units", "synapses" and "wiring"."""
        return self.estimates[0].facts

    @cached_property
    def versions(self) -> dict[str, str]:
        """The releases that made it."""
        return dict(current_versions())

    @property
    def name(self) -> str:
        """A short label: "reference", "sampled", "sampled in Brian2", "spiking" and so on."""
        solver = self.settings.get("solver", "rate")
        name = (self.settings.get("scheme") or solver) if solver == "rate" else solver
        return f"{name} in Brian2" if self.settings.get("engine") == "brian2" else name


def variable_fields(arrays: Sequence[np.ndarray], spans: dict[str, slice], dims: tuple[str, ...]) -> dict[str, Parts]:
    """Each trial's (sample, *dims, channel) array, split by variable."""
    return {name: ((*dims, channel_dim(name)), [array[..., span] for array in arrays]) for name, span in spans.items()}


def trace_fields(estimates: Sequence[Estimate]) -> dict[str, Parts]:
    return {
        name: ((f"{name}.unit",)[: trace.ndim - 1], [estimate.traces[name] for estimate in estimates])
        for name, trace in estimates[0].traces.items()
    }
