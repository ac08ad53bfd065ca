"""Warning that a circuit which seeks one mode of a nonlinear model has lost the data."""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np

# An outlier, an omission, or locking on to a birdsong from a vague start surprises for up to 11 samples.
LOST, _RECENT = 14, 64  # surprises, and the samples within which they must come


def lost_from(rows: np.ndarray) -> int | None:
    """Given the rows that were surprising, which of them began the first `LOST` to come close together."""
    ends = rows[LOST - 1 :]
    return next(iter(np.flatnonzero(ends - rows[: len(ends)] < _RECENT).tolist()), None)


def warn_of_loss(place: str, settings: Mapping[str, Any], stacklevel: int) -> None:
    """`place` is the time and any trial. Under interventions, large errors are what was asked for."""
    name = "spiking" if settings["solver"] == "spiking" else settings["scheme"]
    remedy = 'solver="reference"' if name == "sampled" else 'the default circuit (solver="rate", scheme="sampled")'
    if not settings.get("interventions"):
        warnings.warn(
            f"from {place}, the {name} circuit's errors stayed larger than the model expects. It follows a single "
            f"mode and may be lost, with intervals that are too narrow. Use {remedy}.",
            RuntimeWarning,
            stacklevel=stacklevel + 1,
        )
