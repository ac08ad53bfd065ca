"""The `sampled` circuit in the form that suits spikes.

Its own error units settle in a few milliseconds, and bursts waste neurons. Here they hold each innovation ξ for a
time T (`steady`) while the other units move steadily, dμ/dt = K ξ / T. To stay steady, the error units add back what
they have explained so far, through synapses among themselves. The predictions of causes and outputs are sums within
dendrites, and read-out units average each estimate over a pause.

Nonlinear outputs need their gains refreshed on the way, so there the units still descend, though gently.
The error units then keep an echo of the others' corrections in their own dendrites.
"""

from pcsim.circuit.builder import units
from pcsim.schemes.sampled import LINEAR, NONLINEAR, Equations

STEADY = Equations(
    prediction=units("dendrite", "value = drive + noise"),
    state=units(
        "prediction",
        "dvalue/dt = sweep * pace * (drive + noise) + (1 - sweep) * gain / steady",
        "dmoved/dt = (1 - sweep) * gain / steady",
        sweep="moved = 0",
    ),
    smooth_noise=units(
        "error",
        "dvalue/dt = sweep * pace * drive + (1 - sweep) * gain / steady",
        "dmoved/dt = (1 - sweep) * gain / steady",
        sweep="moved = 0",
    ),
    white_cause=units(  # a value cannot jump, so it is released before it is drawn afresh
        "error",
        "dvalue/dt = -release * arrives * former / releasing + (1 - sweep) * gain / steady",
        "dmoved/dt = (1 - sweep) * gain / steady",
        held=("former",),
        sweep="moved = 0",
        release="former = value",
    ),
    white_noise=units("error", "value = gain"),
    prior=units("dendrite", "dvalue/dt = (1 - sweep) * gain / steady", sweep="value = 0"),
    earlier=units(
        "readout",
        "dvalue/dt = (1 - sweep) * gain / steady",
        "dmoved/dt = (1 - sweep) * gain / steady",
        **LINEAR.earlier.on_enter,
    ),
    sensory=units(
        "error",
        "value = listening * (drive + expected)",
        "dexpected/dt = feedback / steady",
        "dexplained/dt = value / steady",
        held=("listening",),
        hold="listening = 1\nexplained = 0\nexpected = 0",
        drain="listening = 0",
    ),
    innovation="value",
)

ECHOING = units("dendrite", "dvalue/dt = hold * relax * (gain - value) / tau", sweep="value = 0")
DESCENDING = NONLINEAR._replace(
    prediction=STEADY.prediction,
    white_cause=units(
        "error",
        "dvalue/dt = -release * arrives * former / releasing + hold * relax * (gain - moved) / tau",
        "dmoved/dt = hold * relax * (gain - moved) / tau",
        held=("former",),
        **STEADY.white_cause.on_enter,
    ),
    white_noise=STEADY.white_noise,
    prior=ECHOING,
    sensory=units(
        "error",
        "value = listening * (drive + feedback)",
        "dexplained/dt = average * value / averaging",
        held=("listening",),
        hold="listening = 1\nexplained = 0",
        wait="listening = 0",
    ),
    innovation="value",
)

AVERAGING = units("readout", "dvalue/dt = average * drive / averaging", average="value = 0")
