"""The window circuit: it holds the latest stretch of the path, and settles on its least free action.

Each population has a row of units for each channel, one for each sample interval, or *lag*, the newest first. Error
units are Lagrange multipliers, so a noise may be 0. Each unit's input is:

    state   e:  Dx - f(x, v) - w - Σe         x:  -Dᵀe + fᵀe + gᵀe
    cause   e:  v - g(x, v) - w - Σe          v:  -e + fᵀe + gᵀe
    output  e:  y - g(x, v) - w - Σe          η:  σRᵀe - η,  where w = σRη

D is the slope of a polynomial through an interval's nodes, R spreads standard normal units η into smooth noise, and
the leak Σ is a white noise's variance. All of those lie within one channel. Every other synapse is an edge of the
model, down or up. Nothing here knows a covariance.
"""

from dataclasses import replace
from typing import Any

from pcsim.circuit.builder import units
from pcsim.circuit.network import Population

# The slow copy damps ringing, and does not move the resting point. An interval's `length` is in ticks.
_RELAXING = (
    "dvalue/dt = (gain * (drive + bias - length * (expected + leak * value)) - damping * (value - slow)) / tau",
    "dslow/dt = following * (value - slow) / tau",
)
# A unit's gain is its synaptic `scale`, less what keeps a step stable against its own leak. Outside the window it is 0.
_GAIN = "open * seen * scale / (inertia + stride * scale * length * leak)"


def _relaxing(role: str, *more: str, shift: str, tuned: Any = ("scale",)) -> Population:
    """As a sample arrives, each unit takes over from the one a lag `earlier`. A new one may start at the `latest`."""
    early = f"value = value + newest * latest\nslow = value + newest * latest\ngain = eager * {_GAIN}"
    kind = units(role, *_RELAXING, *more, held=("gain", "scale"), shift=shift, early=early, late=f"gain = {_GAIN}")
    return replace(kind, tuned=tuned)


# A twin's unit keeps the one `jolt` that it enters with, whose variance is its leak. So with a sample that is `given`.
_ENTERING = "value = earlier\nseen = earlier_seen + present\nbias = earlier_bias + given + sqrt(length * leak) * jolt"
ERROR = _relaxing("error", shift=_ENTERING, tuned=("scale", "leak"))
STRETCHED_ERROR = _relaxing("error", "sent = length * value", shift=_ENTERING, tuned=("scale", "leak"))
NOISE = _relaxing("prediction", shift="value = earlier + jolt\nbias = earlier_bias + jolt")

# The first sample's states are tethered to their `origin`, and those at the window's edge to their value on arrival.
PREDICTION = _relaxing(
    "prediction",
    shift="value = earlier + own * newest * value + rest\n"
    "leak = first * start_precision + edge * arrival_precision\n"
    "bias = first * start_precision * origin + edge * arrival_precision * earlier",
)

# An output's prediction, and a cause at the top, need no time of their own.
RELAY = units("prediction", "value = expected")
RELAYED_ERROR = units("error", "value = drive")
SENSE = units("sense", held=("value",))
KNOWN = units("sense", held=("value", "given"), shift="value = earlier + given")

# One row that tells all the others which lags are open: their intervals, their samples and their states. `age` counts
# the lags that have entered, less one; `reach` is a lane's window. A lane that is not `eager` has only late steps.
GATES = units(
    "sense",
    held=("entering", "interval", "sample", "state", "first", "edge"),
    advance="age = age + ageing\n"
    "length = earlier + entering\n"
    "interval = step(min(age + ageing, reach) - lag)\n"
    "sample = step(min(age + ageing + 1, reach) - lag)\n"
    "state = step(min(age + ageing + 1, reach + tethered) - lag)\n"
    "first = step(reach - lag) * step(0.5 - abs(age + ageing - lag))\n"
    "edge = step(age + ageing + 1 - lag) * step(0.5 - abs(reach - lag))",
)
