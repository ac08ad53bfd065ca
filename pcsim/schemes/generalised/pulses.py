"""Refusing a flow whose pulses would pass unseen between two samples."""

import numpy as np

from pcsim.data.trial import Trial
from pcsim.discretisation.grids import step_edges
from pcsim.discretisation.latents import Latents
from pcsim.errors import InputError
from pcsim.model.model import Model
from pcsim.model.switches import Switches

_LOOKS, _LOCAL_LOOKS = 32, 2  # in effect, how often each scheme feels the flow between two samples
_OUTSIDE = 1e-6  # of an interval, past any switch that is on a sample


def check_pulses(model: Model, trial: Trial, local: bool) -> None:
    """Even looks must give each rate's mean over every interval, as nearly as they would that of a single step."""
    switches, looks = Switches(model.dynamics, model.weights), _LOCAL_LOOKS if local else _LOOKS
    if not switches.possible or len(trial) < 2:
        return
    latents = Latents(model, 1.0, 0)
    (mean, root, flat), (starts, ends) = latents.given_start(), (each[1:] for each in latents.drives(trial)[1:])
    point = latents.arguments() @ (mean + root.sum(1) + flat.sum(1))  # off 0, where a pulse's factor might vanish

    def rates(drives: np.ndarray) -> np.ndarray:
        fixed = [np.tile(each, (len(drives), 1)) for each in (point, model.weights)]
        return model.dynamics.flow(np.hstack([fixed[0], drives, fixed[1]]))

    cuts, firsts = switches.each(starts, ends)
    if not len(cuts):
        return
    felt = np.mean([rates(starts + (look + 0.5) / looks * (ends - starts)) for look in range(looks)], axis=0)
    before, after = (rates(starts + share * (ends - starts)) for share in (-_OUTSIDE, 1 + _OUTSIDE))
    allowed = (np.abs(after - before) + np.ptp(felt, axis=0) / 4) / looks
    for k in np.flatnonzero(np.diff(firsts)):
        edges = step_edges(0.0, 1.0, 4 * _LOOKS, cuts[firsts[k] : firsts[k + 1]], _LOOKS)
        fine = rates(starts[k] + np.outer((edges[:-1] + edges[1:]) / 2, ends[k] - starts[k]))
        missed = np.abs(np.diff(edges) @ fine - felt[k]) > allowed[k] + 1e-3 * np.diff(edges) @ np.abs(fine)
        for state in np.flatnonzero(missed)[:1]:
            name = [channel for each in model.having("state") for channel in each.channels][state]
            raise InputError(
                f'between times {starts[k, -1]:g} and {ends[k, -1]:g}, the equation of "{name}" has a pulse too brief '
                'for this scheme. Use scheme="sampled".'
            )
