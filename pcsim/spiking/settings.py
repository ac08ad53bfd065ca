"""The spiking solver's settings, checked."""

from typing import Any, NamedTuple

from pcsim.errors import InputError
from pcsim.spiking.code import Biology
from pcsim.support import limits
from pcsim.support.checks import check_settings, number, whole_number

_LONGEST_DELAY = 0.003
DEFAULTS: dict[str, Any] = {
    "neurons": 1000,
    "seed": 0,
    "headroom": 1.5,
    "calibrate": "recording",
    "delay": 0.0,
    "membrane_noise": 0.0,
    "killed": 0.0,
    "step": Biology.step,
    "order": None,
}


class SpikingSettings(NamedTuple):
    """`calibrate` is "recording", "model" or data, and `order` is None to let the neurons decide."""

    neurons: int
    headroom: float
    calibrate: Any
    order: int | None
    biology: Biology
    described: dict[str, Any]


def checked(given: dict[str, Any], scheme: str = "sampled") -> SpikingSettings:
    if scheme != "sampled":
        raise InputError(f'scheme: only "sampled" runs in spikes, not "{scheme}". Leave it out, or use solver="rate".')
    check_settings(given, list(DEFAULTS), "the spiking solver")
    every = DEFAULTS | given
    source = every["calibrate"]
    named = isinstance(source, str) and source in ("recording", "model")
    if not named and (
        source is None or isinstance(source, bool | int | float) or (isinstance(source, str) and "." not in source)
    ):
        raise InputError(f'calibrate: there is no {source!r:.40}. Use "recording" or "model", or give data.')
    plain: dict[str, Any] = {
        "seed": whole_number("seed", every["seed"]),
        "delay": number("delay (in seconds)", every["delay"], 0, _LONGEST_DELAY),
        "membrane_noise": number("membrane_noise", every["membrane_noise"], 0, 1),
        "killed": number("killed", every["killed"], 0, 1),
        "step": number("step (in seconds)", every["step"], 5e-5, 5e-4),
    }
    steps = round(plain["delay"] / plain["step"])
    if plain["delay"] and not steps:
        raise InputError(f"delay: it rounds to no step of {plain['step']:g} s. Give a longer delay, or a shorter step.")
    plain["delay"] = min(round(steps * plain["step"], 12), _LONGEST_DELAY)
    neurons = whole_number("neurons", every["neurons"], 2, limits.NEURONS)
    headroom = number("headroom", every["headroom"], 0.1, 100)
    order = None if every["order"] is None else whole_number("order", every["order"], 0, 16)
    described = {"neurons": neurons, "headroom": headroom, "calibrate": source if named else "data", **plain}
    return SpikingSettings(neurons, headroom, source, order, Biology(**plain), described)


def check_size(neurons: int, samples: int) -> None:
    if neurons * samples > limits.NEURON_SAMPLES:
        raise InputError(
            f"neurons: {neurons:,} over {samples:,} samples would fire too many spikes to keep. The limit is "
            f"{limits.NEURON_SAMPLES:,} neurons times samples. Use fewer of either."
        )
