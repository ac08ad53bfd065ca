"""The states' prior at the first sample. Where the model leaves it open, it is measured on dreams."""

import numpy as np

from pcsim.data.trial import Trial
from pcsim.model.model import Model
from pcsim.run.dreams import Dreams
from pcsim.schemes.window.layout import Start

_LANES, _FEWER_LANES, _LARGE = 128, 16, 100  # each state's s.d. is then within 5%, or past so many states, 10%
_FORGOTTEN = 0.05  # of a displacement: what a stable model has left of it when its dreams are stationary
_PATIENCE = 512  # samples; a model that takes longer to forget is as good as diffuse
_SCATTER = 64  # samples over which a diffuse state's twins are scattered
_LEAST = 8  # samples to average over


def start_of(model: Model, trial: Trial, tick: float) -> Start:
    states, drives = model.having("state"), np.append(trial.inputs[0], trial.time[0])
    mean, sd = (
        np.concatenate(
            [np.empty(0), *(np.full(v.size, np.nan) if getattr(v, key) is None else getattr(v, key) for v in states)]
        )
        for key in ("start", "start_sd")
    )
    if not (open_ := np.isnan(sd)).any():
        return Start(np.nan_to_num(mean), sd, open_, drives)
    centre, spread, stable = _dreamt(model, tick, drives)
    mean = np.where(np.isnan(mean), centre * open_, mean)
    return Start(mean, np.where(open_, spread, sd), open_ & (not stable), drives)


def _dreamt(model: Model, tick: float, drives: np.ndarray) -> tuple[np.ndarray, np.ndarray, bool]:
    """Each state's mean and s.d. under those drives, and whether they are stationary.

    Two lanes have no noise. One gives the mean, and the other is displaced from it.
    """
    random = np.random.default_rng(0)
    dreams = Dreams(model, tick, _LANES if model.dynamics.parts["states"].stop <= _LARGE else _FEWER_LANES, random)
    dreams.loudness[:2], dreams.states[:] = 0, 0
    dreams.states[:, 1] = pushed = random.standard_normal(len(dreams.states))
    squares, count, scatter = 0.0, 0, np.ones(len(pushed))
    for sample in range(_PATIENCE):
        before = dreams.states[:, 0].copy()
        dreams.step(1.0, drives[:, None])
        centre, left = dreams.states[:, 0], dreams.states[:, 1:] - dreams.states[:, :1]
        share, variance = np.linalg.norm(left[:, 0]) / np.linalg.norm(pushed), (left[:, 1:] ** 2).mean(1)
        if share > 1 / _FORGOTTEN**3:
            break
        scatter = np.sqrt(variance) + (variance == 0) if sample < _SCATTER else scatter
        if count or share < _FORGOTTEN:
            squares, count = squares + variance, count + 1
            moving = sample * np.abs(centre - before) > _FORGOTTEN * np.sqrt(variance) + 1e-6 * np.abs(centre)
            if count >= max(_LEAST, sample / 2) and not moving.any():
                break
    return (centre.copy(), np.sqrt(squares / count), True) if count else (0 * pushed, scatter, False)
