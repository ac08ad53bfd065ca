"""Every automatic choice of method. Each rests on the model's structure and sizes, so it repeats on any machine."""

import math
from typing import Literal, NamedTuple

from pcsim.discretisation.latents import Latents
from pcsim.errors import ModelError
from pcsim.model.model import Model
from pcsim.model.unknowns import Unknowns

# The reference


def reference_method(model: Model, wanted: str) -> str:
    """The `wanted` one serves nonlinear models. Laplace's is exact for a linear model whose matrices change."""
    return "exact" if model.dynamics.invariant else "laplace" if model.linear else wanted


# Waking

SMALL = 120  # latents: past this, gains settle sooner, chains are shorter and more samples are pooled
_EXACT_TRACES = 100_000  # entries times squared latents: exact traces run a filter, with its covariance, per entry
_JOINT_ENTRIES = 500  # past this each unit keeps its own precision, since every change of weights solves with it


class Pooling(NamedTuple):
    """One change of weights pools a `share` of the samples remembered, and `least` at least.

    Evidence fades quickly for the first `youth` samples.
    """

    share: float
    least: int
    youth: int


def waking_order(model: Model) -> int:
    """The longest noise chains that keep the circuit `SMALL`."""
    return next((order for order in (8, 4) if _latents(model, order) <= SMALL), 2)


def waking_filter(model: Model, spiking: bool) -> tuple[bool, bool]:
    """Whether the outputs are taken at their mode, and whether the flow is taken to second order.

    Spikes cannot carry a unit's jump or latch. At a kink's flat side, descent would never leave the prior.
    """
    return spiking or not model.dynamics.kinked_outputs, not spiking and not model.dynamics.linear_flow


def waking_traces(entries: int, latents: int) -> Literal["exact", "local"]:
    return "exact" if latents and entries * (latents + 8) ** 2 <= _EXACT_TRACES else "local"


def waking_curvature(entries: int, traces: str) -> Literal["joint", "by unit"]:
    return "joint" if traces == "exact" or entries <= _JOINT_ENTRIES else "by unit"


def waking_pooling(unknowns: Unknowns, latents: int, samples: float) -> Pooling:
    """For a learner that will have heard that many `samples` by the end of the day."""
    share, least, youth = (1 / 16, 1, 128) if not latents else (1 / 8, 1, 128) if latents <= SMALL else (1 / 5, 16, 256)
    dynamics = unknowns.model.dynamics
    degree = dynamics.graph.degree(dynamics.observe.outputs, dynamics.arguments[dynamics.parts["weights"]])
    if not latents and degree <= 1 and unknowns.size == len(unknowns.model.weights):
        youth = 0  # a linear regression's evidence never goes stale
    return Pooling(share, least, min(youth, int(samples) // 4))


def _latents(model: Model, order: int) -> float:
    try:
        return Latents(model, 1.0, order).size
    except ModelError:
        return math.inf
