"""A result as Neo's objects."""

from typing import Any

import neo
import numpy as np
import quantities as pq

from pcsim.errors import InputError
from pcsim.result.contents import ResultContents
from pcsim.result.signals import NATS, TimeSignal, TimeUnit, Units, even_interval, exported, provenance


def to_neo(result: ResultContents, time_unit: TimeUnit, units: Units) -> neo.Block:
    block = neo.Block(f"pcsim {result.name}", result.model.table.description, **provenance(result, time_unit))
    for k, (label, start, stop, signals, trains) in enumerate(exported(result, time_unit, units)):
        segment = neo.Segment(f"trial {label}", index=k, trial=label)
        for signal in signals:
            segment.add(_signal(signal))
        span = {"t_start": start * pq.s, "t_stop": stop * pq.s, "units": pq.s}
        segment.spiketrains.extend(
            [
                neo.SpikeTrain(seconds, name=f"{name}[{neuron}]", population=name, neuron=neuron, **span)
                for name, neuron, seconds in trains
            ]
        )
        block.segments.append(segment)
    return block


def _signal(signal: TimeSignal) -> Any:
    values, seconds = np.array(signal.values), np.array(signal.seconds) * pq.s
    labels = {
        "units": _unit(signal),
        "name": signal.name,
        "description": signal.description + " In nats." * (signal.unit == NATS),
        "array_annotations": {"channel_names": np.array(signal.channels)},
        "group": signal.group,
    }
    if interval := even_interval(signal.seconds):
        return neo.AnalogSignal(values, t_start=seconds[0], sampling_period=interval * pq.s, **labels)
    return neo.IrregularlySampledSignal(seconds, values, **labels)


def _unit(signal: TimeSignal) -> pq.Quantity:
    if signal.unit in ("", NATS):
        return pq.dimensionless
    try:
        return pq.Quantity(1.0, signal.unit).units
    except (LookupError, SyntaxError, TypeError, ValueError, RuntimeError):
        raise InputError(f'units: Neo does not know "{signal.unit}". Write it as in "mV" or "rad/s".') from None
