"""Friston's circuits, which descend free energy on generalised observations: `continuous`, and `local` (K = I).

    τ dξ/dt = -ξ + L ε(μ, ỹ)
      dμ/dt = Dμ + G ξ,        G = K Wᵀ,  W = -L ∂ε/∂μ

Below, an error unit's `drive` is L ε. A prediction unit's `motion` is Dμ, and its `gain` is G ξ. Its value is what
its equation predicts, its `drive`, plus a state of its `own`. Each unit of a signal is sent the `next` derivative.
In a nonlinear model, a brief tonic `nudge` takes the prediction units off a flat place.
"""

from pcsim.circuit.builder import units

SIGNAL = units("sense", "dvalue/dt = pace * next", held=("sample",), flow="value = sample")
SENSE = units(
    "sense", "dvalue/dt = pace * next", "mismatch = value - expected", held=("sample",), flow="value = sample"
)
PREDICTION = units("prediction", "value = drive + own", "down/dt = pace * motion + rate * gain")
ERROR = units("error", "dvalue/dt = (drive - value) / tau")

# A static model's rows are independent, so each starts afresh.
STATIC_PREDICTION = units("prediction", PREDICTION.equations, held=("origin",), flow="own = origin")
STATIC_ERROR = units("error", ERROR.equations, flow="value = 0")
