"""Learning while awake, in rates or in spikes."""

from typing import Any

from pcsim.errors import InputError, within_memory
from pcsim.learning.hebbian.waking import wake_window
from pcsim.learning.waking import wake_circuit
from pcsim.model.model import Model
from pcsim.result.learnt import Learnt
from pcsim.run.traces import Recorded, checked_record
from pcsim.spiking.waking import wake_in_spikes
from pcsim.support.checks import one_of

_WINDOW = {"lags", "nodes", "steps"}
_SPIKING = {"neurons", "headroom", "delay", "membrane_noise", "killed", "step", "calibrate"}


@within_memory
def wake(
    model: Model | Learnt,
    data: Any,
    *,
    solver: str = "rate",
    scheme: str | None = None,
    forgetting: float = 1.0,
    engine: str = "native",
    traces: str | None = None,
    order: int | None = None,
    record: Recorded = True,
    seed: int = 0,
    interventions: Any = (),
    **settings: Any,
) -> Learnt:
    """Run a circuit over the data once, changing its weights and noise precisions as it goes.

    Where evidence gathered at earlier weights no longer holds, `sampled` replays what it has heard so far.

    Args:
        model: a model, or a learnt result to go on from. Its pruned synapses stay out until the next sleep.
        data: anything that `read_data` takes.
        solver: "rate", or "spiking", whose spikes are then in `activity.spikes`.
        scheme: "sampled", or "window" for local rules; by default that of a learnt result, or else "sampled".
        forgetting: the weight left to all that the learnt result had heard, from 0 to 1.
        engine: "native" or "brian2".
        traces: "exact", or "local" for cheap ones; by default exact while the model is small.
        order: how many derivatives each Gaussian-kernel noise carries; by default fewer in large models.
        record: as for `infer`. The error populations among them make up `errors`.
        seed: of the nudge that a model's starting weights are given, and of any spiking neurons or dreams.
        interventions: as for `infer`, but a precision can be scaled only in a model, and throughout.
        settings: in spikes, `neurons`, `headroom`, `delay`, `membrane_noise`, `killed` and `step`. For the window,
            `lags`, `nodes` and `steps`.
    """
    before = model.settings if isinstance(model, Learnt) else {}
    if one_of("scheme", scheme or before.get("scheme", "sampled"), ("sampled", "window")) == "window":
        others = {
            "solver": solver != "rate",
            "engine": engine != "native",
            "traces": traces,
            "order": order is not None,
        }
        others |= {"record": not isinstance(record, bool), "interventions": interventions}
        for name in [name for name in others if others[name]] + sorted(settings.keys() - _WINDOW):
            raise InputError(
                f'{name}: the window circuit learns without this choice. Remove it, or use scheme="sampled".'
            )
        return wake_window(
            model, data, forgetting, seed, **{key: before[key] for key in _WINDOW & before.keys()} | settings
        )
    options: dict[str, Any] = {"forgetting": forgetting, "engine": engine, "traces": traces}
    options |= {"record": checked_record(record), "interventions": interventions}
    for name in settings.keys() - _SPIKING:
        raise InputError(
            f"{name}: wake has no such setting; it runs the sampled circuit, with no look-ahead. Remove it."
        )
    if one_of("solver", solver, ("rate", "spiking")) == "spiking":
        return wake_in_spikes(model, data, options, settings | {"order": order, "seed": seed})
    for name in settings:
        raise InputError(f'{name}: a rate circuit has no such setting. Add solver="spiking", or remove it.')
    return wake_circuit(model, data, order=order, seed=seed, **options)
