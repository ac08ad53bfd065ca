"""The window scheme."""

from functools import partial
from typing import Any

import numpy as np

from pcsim.data.trial import Trial
from pcsim.discretisation.latents import Clock
from pcsim.errors import InputError
from pcsim.model.model import Model
from pcsim.run.plan import Plan, Ports
from pcsim.schemes.window.layout import Lanes, WindowShape
from pcsim.schemes.window.levels import gaussian_kernel
from pcsim.schemes.window.presenting import ROUNDING, Entering, holds_causes
from pcsim.schemes.window.readout import WindowReadout
from pcsim.schemes.window.rehearsal import rehearsed
from pcsim.schemes.window.scaling import Scaling
from pcsim.schemes.window.settling import Settling
from pcsim.schemes.window.start import start_of
from pcsim.schemes.window.wiring import WindowWiring
from pcsim.support import limits
from pcsim.support.checks import number, whole_number

_STRETCH = 1.25  # ticks; a longer interval takes two lags
_TOLERANCE = {True: (0.3, 0.3), False: (1.0, np.inf)}  # s.d.s to the hasty and the short lane, by whether it is linear


def window(
    model: Model,
    trial: Trial,
    lookahead: int,
    *,
    lags: int | None = None,
    nodes: int | None = None,
    steps: int | None = None,
    arrival_sd: Any = None,
    margin: float | None = None,
    longest: float | None = None,
    twins: int | None = None,
    seed: int = 0,
) -> Plan:
    clock, states = Clock(trial.time), model.dynamics.parts["states"].stop
    given: dict[str, Any] = {
        "lags": lags
        if lags is None
        else whole_number("lags", lags, 1 if model.static else lookahead + 1 + bool(states), 1000),
        "nodes": nodes
        if nodes is None
        else whole_number("nodes", nodes, 0 if model.static else 2, 0 if model.static else 10),
        "steps": steps if steps is None else whole_number("steps", steps, 2, limits.SWEEP_STEPS),
        "arrival_sd": _checked_sd(arrival_sd, states) if arrival_sd is not None else 0.0 if model.linear else None,
        "margin": number("margin", margin, 1, 1e6) if margin is not None else 1.0 if model.linear else None,
    }
    tick = clock.tick if len(trial) > 1 else lone_tick(model)
    longest = _longest(model, clock, tick) if longest is None else longest and number("longest", longest, 1, 1000)
    start = start_of(model, trial, tick)
    if any(value is None for value in given.values()):
        given = rehearsed(model, trial, tick, lookahead, longest, start, given)
    shape = WindowShape(longest=longest, **given)
    twins = _twins(model) if twins is None else whole_number("twins", twins, 1, 10_000)
    wiring = WindowWiring(model, tick, shape, Lanes(twins=twins), start, whole_number("seed", seed))
    scaling, settling = Scaling(wiring), Settling(model, shape, _TOLERANCE[model.linear])
    circuit = wiring.circuit(scaling.scales())
    return Plan(
        circuit,
        [scaling, settling] if scaling.varies else [settling],
        WindowReadout(wiring, circuit, lookahead, settling),
        Ports.named(model, circuit),
        partial(Entering, wiring),
        behind=1,
        settings=shape._asdict() | {"twins": twins},
    )


def lone_tick(model: Model) -> float:
    """Any interval will do for a single sample."""
    return model.dt or min((v.smoothness for v in model.variables.values() if v.smoothness), default=1.0)


def _longest(model: Model, clock: Clock, tick: float) -> float:
    """Bumps need even times. A model that has none is ready for any, as a stream must be."""
    lengths, bumps = clock.lengths[1:], any(gaussian_kernel(v, tick) for v in model.having("state", "cause", "output"))
    whole = np.ones(len(lengths)) if holds_causes(model) else np.rint(lengths).clip(1)
    if model.static or ((np.abs(lengths - whole) <= ROUNDING * whole).all() and (bumps or not model.time)):
        return 0.0
    return float(max(_STRETCH, lengths.max(initial=0) * holds_causes(model)))


def _twins(model: Model) -> int:
    """With the three other lanes they fill whole vectors. A large circuit has fewer, and averages over time."""
    channels = model.dynamics.channels
    return 5 if channels > 400 else 13 if channels > 100 else 45 if model.linear else 21


def _checked_sd(given: Any, states: int) -> Any:
    if np.ndim(given) == 0:
        return number("arrival_sd", given, 0, 1e100)
    if np.shape(given) != (states,):
        raise InputError(
            f"arrival_sd: it has shape {np.shape(given)}. Give one number, or one for each of {states} states."
        )
    return [number("arrival_sd", each, 0, 1e100) for each in given]
