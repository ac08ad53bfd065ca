"""The `sampled` circuit of a nonlinear model: competing copies, each with a population code of its own belief.

    sweep:  dμ/dt = u(μ)
    hold:   τ dξ/dt = L (y - ḡ(μ)) - ξ        ḡ(μ) = Σⱼ wⱼ g(μ + sⱼ), over `spread` units at offsets sⱼ from μ
            τ dμ/dt = K ξ - (μ - μ₀)          which descends the free energy that is expected under the belief

As the hold begins, the splitting rule makes each copy `jump` to its share of the prior, and sets its synapses. For
a copy that was merged from several pieces, an `offset` at the senses stands for what their lines did not share.
The sweep runs `stride` times faster than usual and then rests, so that finer steps later change no earlier sample.
"""

from pcsim.circuit.builder import units
from pcsim.schemes.sampled import LINEAR

COPY = LINEAR._replace(
    known=units("sense", "dvalue/dt = sweep * stride * slope", held=("slope", "sample"), hold="value = sample"),
    sense=units("sense", "mismatch = value - expected - offset", held=("value",)),
    state=units("prediction", LINEAR.state.equations, sweep="moved = 0", hold="value = value + jump"),
    smooth_noise=units("error", LINEAR.smooth_noise.equations, sweep="moved = 0", hold="value = value + jump"),
    white_cause=units(
        "error", LINEAR.white_cause.equations, sweep="moved = 0", hold="value = (1 - arrives) * value + jump"
    ),
    white_noise=units("error", "dvalue/dt = hold * (gain + jump - value) / tau", sweep="value = 0"),
    earlier=units("readout", LINEAR.earlier.equations, **LINEAR.earlier.on_enter, hold="value = value + jump"),
    sensory=units("error", LINEAR.sensory.equations, "heard = drive", **LINEAR.sensory.on_enter),
)
SPREAD = units("dendrite", "value = centre + offset")

# Free energy is read copy by copy, since copies that disagree have errors that would cancel.
SENSORY_ENERGY = units("dendrite", "value = drive * drive / 2")
PRIOR_ENERGY = units("dendrite", "value = pull * shift / 2")
