"""The default rate circuit: it sweeps its predictions to each sample, then holds the sample and settles.

    sweep:  dμ/dt = u(μ)                  states and noise chains follow the model's own motion
    hold:   τ dξ/dt = L (y - g(μ)) - ξ    error units weigh the mismatch at the senses
            τ dμ/dt = K ξ - (μ - μ₀)      which is -P ∂F/∂μ: free energy's natural gradient

Below, `drive` is what the model's equations or L send a unit, `gain` is K ξ, and `moved` is μ - μ₀. An error unit's
`innovation` adds back what the hold has `explained`, so that K is Kalman's gain.
"""

from typing import NamedTuple

from pcsim.circuit.builder import units
from pcsim.circuit.network import Population


class Equations(NamedTuple):
    """Each kind of unit. `innovation` names the variable that sensory error units send through the gains."""

    known: Population = units("sense", "dvalue/dt = sweep * slope", held=("slope", "sample"), hold="value = sample")
    sense: Population = units("sense", "mismatch = value - expected", held=("value",))
    prediction: Population = units("prediction", "value = drive + noise")  # of a cause or an output
    state: Population = units(
        "prediction",
        "dvalue/dt = sweep * pace * (drive + noise) + hold * (gain - moved) / tau",
        "dmoved/dt = hold * (gain - moved) / tau",
        sweep="moved = 0",
    )
    smooth_noise: Population = units(
        "error",
        "dvalue/dt = sweep * pace * drive + hold * (gain - moved) / tau",
        "dmoved/dt = hold * (gain - moved) / tau",
        sweep="moved = 0",
    )
    white_cause: Population = units(
        "error",
        "dvalue/dt = hold * (gain - moved) / tau",
        "dmoved/dt = hold * (gain - moved) / tau",
        sweep="moved = 0",
        hold="value = (1 - arrives) * value",
    )
    white_noise: Population = units("error", "dvalue/dt = hold * (gain - value) / tau", sweep="value = 0")
    # Linked white noise helps to correct the states, whose straight path a lag would bend.
    relay: Population = units("error", "value = gain", "shared = value + neighbours")
    prior: Population = white_noise
    earlier: Population = units(  # the estimates of the samples that wait for their look-ahead
        "readout",
        "dvalue/dt = hold * (gain - moved) / tau",
        "dmoved/dt = hold * (gain - moved) / tau",
        sweep="value = value + departs * (next - value)\nmoved = 0",
    )
    sensory: Population = units(
        "error",
        "dvalue/dt = hold * (drive - value) / tau",
        "dexplained/dt = hold * (feedback - explained) / tau",
        "innovation = value + explained",
        sweep="value = 0\nexplained = 0",
    )
    innovation: str = "innovation"


LINEAR = Equations()

# With nonlinear outputs a rule slows the descent by `relax`. The slope behind `feedback` then changes as units move,
# so its past values would mislead them.
_RELAXING = units("error", "dvalue/dt = hold * relax * (gain - value) / tau", sweep="value = 0")
NONLINEAR = Equations(
    state=units(
        "prediction",
        "dvalue/dt = sweep * pace * (drive + noise) + hold * relax * (gain - moved) / tau",
        "dmoved/dt = hold * relax * (gain - moved) / tau",
        **LINEAR.state.on_enter,
    ),
    smooth_noise=units(
        "error",
        "dvalue/dt = sweep * pace * drive + hold * relax * (gain - moved) / tau",
        "dmoved/dt = hold * relax * (gain - moved) / tau",
        **LINEAR.smooth_noise.on_enter,
    ),
    white_cause=units(
        "error",
        "dvalue/dt = hold * relax * (gain - moved) / tau",
        "dmoved/dt = hold * relax * (gain - moved) / tau",
        **LINEAR.white_cause.on_enter,
    ),
    white_noise=_RELAXING,
    prior=_RELAXING,
    earlier=units(
        "readout",
        "dvalue/dt = hold * relax * (gain - moved) / tau",
        "dmoved/dt = hold * relax * (gain - moved) / tau",
        **LINEAR.earlier.on_enter,
    ),
    sensory=units(
        "error",
        "dvalue/dt = hold * (drive - value) / tau",
        "dexplained/dt = hold * (feedback - explained) / tau",
        "innovation = value + feedback",
        **LINEAR.sensory.on_enter,
    ),
)
