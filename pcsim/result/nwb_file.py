"""A result as an NWB file. Its trials follow one another on a single timeline."""

import uuid
from datetime import datetime
from typing import Any

import h5py
import numpy as np
from hdmf.common import VectorData, VectorIndex
from pynwb import NWBHDF5IO, NWBFile, TimeSeries
from pynwb.epoch import TimeIntervals
from pynwb.misc import Units

from pcsim.data.export import to_json
from pcsim.data.netcdf import in_memory
from pcsim.errors import InputError
from pcsim.result.contents import ResultContents
from pcsim.result.signals import TimeSignal, TimeUnit, TrialSignals, even_interval, exported, provenance
from pcsim.support.files import PathLike

_GROUPS = {
    "data": "The data as the solver saw them.",
    "estimates": "The posterior and its scores at each sample.",
    "traces": "The activity of the circuit's units.",
}


def write_nwb(
    result: ResultContents, path: PathLike, time_unit: TimeUnit, units: dict[str, str] | None, metadata: dict[str, Any]
) -> None:
    trials = exported(result, time_unit, units)
    starts, stops = np.array([(trial.start, trial.stop) for trial in trials]).T
    # NWB counts from the start of the session, so nothing may come before 0.
    shifts = np.cumsum(np.append(max(0, -starts[0]), stops[:-1] - starts[1:]))
    file = _described(result, time_unit, metadata)
    file.trials = TimeIntervals(
        name="trials",
        description="The trials, one after another.",
        columns=[
            _column("start_time", "When the trial begins, in seconds.", starts + shifts),
            _column("stop_time", "The time of its last sample, in seconds.", stops + shifts),
            _column("label", "Its label in the data.", [str(trial.label) for trial in trials]),
        ],
    )
    for parts in zip(*(trial.signals for trial in trials)):
        if (group := parts[0].group) not in file.processing:
            file.create_processing_module(group, _GROUPS[group])
        file.processing[group].add(_series(parts, shifts))
    if trials[0].trains:
        file.units = _neurons(trials, shifts, (starts[0] + shifts[0], stops[-1] + shifts[-1]))
    with in_memory(path) as image, h5py.File(image, "w") as target, NWBHDF5IO(file=target, mode="w") as writer:
        writer.write(file)


def _described(result: ResultContents, time_unit: TimeUnit, metadata: dict[str, Any]) -> NWBFile:
    defaults = {
        "session_description": f"pcsim ({result.name}). {result.model.table.description}".strip(),
        "identifier": str(uuid.uuid4()),
        "session_start_time": datetime.now().astimezone(),
    }
    try:
        return NWBFile(**defaults | metadata, data_collection=to_json(provenance(result, time_unit)))
    except (TypeError, ValueError) as problem:
        raise InputError(f"metadata: {problem}. Give arguments of pynwb.NWBFile.") from None


def _column(name: str, description: str, data: Any) -> VectorData:
    return VectorData(name=name, description=description, data=data)


def _series(parts: tuple[TimeSignal, ...], shifts: np.ndarray) -> TimeSeries:
    first, seconds = parts[0], np.concatenate([part.seconds + shift for part, shift in zip(parts, shifts)])
    interval = even_interval(seconds)
    return TimeSeries(
        name=first.name,
        data=np.concatenate([part.values for part in parts]),
        unit=first.unit or "a.u.",
        description=first.description,
        comments=f"Columns: {', '.join(first.channels)}",
        **{"starting_time": seconds[0], "rate": 1 / interval} if interval else {"timestamps": seconds},
    )


def _neurons(trials: list[TrialSignals], shifts: np.ndarray, span: tuple[float, float]) -> Units:
    trains = trials[0].trains
    seconds = [
        np.concatenate([train.seconds + shift for train, shift in zip(own, shifts)])
        for own in zip(*(trial.trains for trial in trials))
    ]
    times = _column("spike_times", "Spike times, in seconds.", np.concatenate(seconds))
    watched = _column("obs_intervals", "When it was simulated, in seconds.", np.tile(span, (len(trains), 1)))
    return Units(
        name="units",
        description="Every simulated neuron, silent ones included.",
        columns=[
            times,
            VectorIndex(name="spike_times_index", data=np.cumsum([len(s) for s in seconds]), target=times),
            watched,
            VectorIndex(name="obs_intervals_index", data=1 + np.arange(len(trains)), target=watched),
            _column("population", "The neuron's population.", [train.population for train in trains]),
            _column("neuron", "Its number there.", np.array([train.neuron for train in trains])),
        ],
    )
