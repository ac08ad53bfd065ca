"""Whether the neurons kept up with the rate circuit, and the facts that a spiking result reports."""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from pcsim.errors import NumericalError
from pcsim.model.model import Model
from pcsim.result.estimate import Estimate
from pcsim.spiking.code import Pools
from pcsim.spiking.settings import SpikingSettings

_ASTRAY_SHARE, _ASTRAY_SDS = 0.25, 3  # an estimate is astray past both: of the signal's spread, and its s.d.s
_PATIENCE = 15  # samples in a row
_RECENT = 24  # samples over which the spikes' error is measured


def check_followed(
    model: Model, time: np.ndarray, spiking: Estimate, rate: Estimate, pooled: list[str], new: int | None = None
) -> None:
    """Refuse an answer that went far astray and stayed so, or was so for most of the trial; warn of less.

    Of a trial that is still running, only the rows from `new` on are warned of.
    """
    saturated, senses = spiking.series["saturation"], [f"{name}.error" for name in model.dynamics.observed]
    gravely = saturated[:, [name.endswith(".prediction") or name in senses for name in pooled]].any(1)
    for name, span in model.dynamics.reported.items():
        mean = rate.mean[:, span]
        gap, sd = (np.linalg.norm(part, axis=1) for part in (spiking.mean[:, span] - mean, rate.sd[:, span]))
        astray = (
            gap > np.maximum(_ASTRAY_SHARE * np.linalg.norm(mean.std(0)), _ASTRAY_SDS * sd) + 1e-9 * np.abs(mean).max()
        )
        if not model.dynamics.linear and name not in model.dynamics.observed:
            astray &= gravely  # otherwise it has found another mode that explains the outputs
        lasting = np.convolve(astray, np.ones(_PATIENCE))[_PATIENCE - 1 :] >= _PATIENCE
        if lasting.any() or (astray.mean() > 0.5 and (new is None or len(time) > 2 * _PATIENCE)):
            row = (lasting if lasting.any() else astray).argmax()
            full = saturated[row : row + _PATIENCE].sum(0)
            cause = (
                f'The neurons of "{_culprit(pooled, full)}" saturated. Raise headroom, use calibrate="recording",'
                if full.any()
                else "Kill fewer neurons, lower the delay or the membrane noise,"
            )
            raise NumericalError(
                f'at time {time[row]:g}, the spiking estimate of "{name}" ran away from the rate circuit\'s. '
                f"{cause} or add neurons."
            )
    spoilt = saturated.any(1) & (np.abs(spiking.mean - rate.mean) > rate.sd + 0.02 * rate.mean.std(0)).any(1)
    spoilt[: new or 0] = False
    for row in np.flatnonzero(spoilt)[:1]:
        warnings.warn(
            f'at time {time[row]:g}, the neurons of "{_culprit(pooled, saturated[row])}" saturated, '
            f"and the intervals of {spoilt.sum()} samples were widened. Raise headroom.",
            RuntimeWarning,
            stacklevel=5,
        )


def widened(spiking: Estimate, rate: Estimate) -> np.ndarray:
    """The s.d.s, raised by as much as the spikes have lately strayed from the rate circuit beyond their allowance.

    The allowance is for quanta alone. Steps, delays and dead neurons also spoil a share of each correction.
    """
    known, allowance = (spiking.sd > 0) & np.isfinite(spiking.sd), spiking.series["allowance"]
    excess = np.where(known, (spiking.mean - rate.mean) ** 2 - allowance, 0) / np.where(known, spiking.sd, 1) ** 2
    usual = ~spiking.series["saturation"].any(
        1, keepdims=True
    )  # a saturated sample's gap says nothing of the next one's
    total, count = (
        sliding_window_view(np.pad(part, [(_RECENT - 1, 0), (0, 0)]), _RECENT, 0).sum(2)
        for part in (excess * usual, usual)
    )
    return spiking.sd * np.sqrt(1 + np.maximum(total / np.maximum(count, 1), np.maximum(excess * ~usual, 0)))


def _culprit(pooled: list[str], saturated: np.ndarray) -> str:
    """The last population that saturated: senses and states come after noises, and matter more."""
    return pooled[np.flatnonzero(saturated)[-1]]


def describe(estimate: Estimate, wiring: dict[str, Any], pools: Mapping[str, Pools], settings: SpikingSettings) -> None:
    """Add the neurons to an estimate's facts. The rate circuit's `wiring` is kept, with sizes in neurons."""
    sizes = {name: 2 * int(code.pairs.sum()) for name, code in pools.items()}
    populations = [each | {"size": sizes.get(each["name"], each["size"])} for each in wiring["populations"]]
    estimate.facts |= {
        "neurons": sum(sizes.values()),
        "calibration": settings.described["calibrate"],
        "pools": {name: code.pairs.tolist() for name, code in pools.items()},
        "wiring": wiring | {"populations": populations},
    }
