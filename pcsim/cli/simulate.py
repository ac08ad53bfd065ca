import math
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import pcsim
from pcsim.cli import options
from pcsim.cli.terminal import say
from pcsim.errors import InputError
from pcsim.support import limits

if TYPE_CHECKING:
    import numpy as np
    import xarray as xr

    from pcsim.model.model import Model

SAMPLES = 64  # by default: few enough to run at once and to tell apart in a figure


def run(
    model: options.ModelName,
    out: Annotated[Path, typer.Option(metavar="FILE", help="FILE.csv or FILE.nc.")] = Path("simulated.csv"),
    samples: options.Samples = None,
    interval: options.Interval = None,
    seed: options.Seed = 0,
    inputs: Annotated[
        Path | None, typer.Option(metavar="DATA", help="A recording that gives the times and known inputs.")
    ] = None,
    changes: options.Changes = None,
    columns: options.Columns = None,
    time_unit: options.TimeUnit = None,
) -> None:
    """Draw data, with the hidden truth, from a model."""
    from pcsim.data.export import checked_suffix
    from pcsim.data.recording import read_recording

    checked_suffix(out)
    options.check_distinct(out, inputs)
    loaded = options.load_model(model, changes)
    if inputs is None:
        options.refuse("without --inputs", columns=columns, time_unit=time_unit)
        data, source = simulated(loaded, samples, interval, seed)
    else:
        options.refuse("when --inputs gives the times", samples=samples, dt=interval)
        names, driven = options.column_names(columns), loaded.having("input")
        given = read_recording(inputs, loaded, names, time_unit, ("input",) if driven else ("output",))
        drawn = [
            pcsim.simulate(loaded, time, seed=seed + k, inputs=values if driven else None)
            for k, (time, values) in enumerate(zip(given.times, given.values))
        ]
        data = pcsim.read_data(drawn, loaded).assign_coords(trial=given.labels) if given.labels else drawn[0]
        source = f"simulated with seed {seed} at the times of {inputs.name}"
    pcsim.write_data(data, loaded, out)
    say(f"Wrote {out}, {source}")


def simulated(model: "Model", samples: int | None, interval: float | None, seed: int) -> "tuple[xr.Dataset, str]":
    """Evenly spaced data with the inputs at rest, and a phrase that says so."""
    time, interval, rest = even_design(model, samples, interval)
    data = pcsim.simulate(model, time, seed=seed, inputs=rest)
    spacing = "" if model.static else f" at intervals of {interval:g}"
    return data, f"simulated with seed {seed}{spacing}{' and the inputs at rest' if rest else ''}"


def even_design(
    model: "Model", samples: int | None, interval: float | None
) -> "tuple[np.ndarray, float, dict[str, float] | None]":
    """The times to simulate, their interval, and any known inputs' values at rest."""
    import numpy as np

    samples = samples or SAMPLES
    if model.time is None:
        options.refuse("to a model without a time column", dt=interval)
    if interval is not None and not 0 < interval < math.inf:
        raise InputError(f"--dt: it is {interval:g}. Give a positive time.")
    if 8 * samples * sum(variable.size for variable in model.variables.values()) > limits.RECORDING_BYTES:
        raise InputError(f"--samples: they are past the limit of {limits.RECORDING_BYTES:,} bytes. Use fewer.")
    resolving = [2 * variable.smoothness for variable in model.variables.values() if variable.smoothness]
    interval = model.dt or interval or min([1.0, *resolving])
    rest = {
        known.name: 1.0 if known.transform else math.nan if known.levels else 0.0 for known in model.having("input")
    }
    return interval * np.arange(samples), interval, rest or None
