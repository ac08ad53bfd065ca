"""Planning circuits for samples that have not come yet."""

from typing import Any

import numpy as np

from pcsim.data.trial import Trial
from pcsim.data.trials import as_trials
from pcsim.discretisation.latents import Clock, Latents
from pcsim.discretisation.varying import VaryingSystem
from pcsim.errors import InputError
from pcsim.interventions.applying import intervened
from pcsim.interventions.descriptions import apart, checked_interventions
from pcsim.model.model import Model
from pcsim.run.plan import Plan
from pcsim.schemes.registry import SCHEMES, scheme_with
from pcsim.spiking.settings import checked
from pcsim.spiking.solver import SpikingSolver
from pcsim.streaming.twins import Twins
from pcsim.support.checks import one_of

_REHEARSED = 40  # made-up samples that size a circuit: past any start-up, so that most are usual ones
_IMAGINED = 300  # samples in each of the model's runs that calibrate neurons


class Planner:
    """What a stream was asked to run.

    Attributes:
        retimes: whether its units keep their meaning in a circuit that is made for another usual interval.
        described: its solver, scheme and interventions, as in a result's settings.
        interval: that of any calibrating data.
    """

    def __init__(
        self, model: Model, solver: str, scheme: str, lookahead: int, interventions: Any, settings: dict[str, Any]
    ) -> None:
        self.model, self.lookahead, self._interventions = model, lookahead, checked_interventions(interventions, [])
        spikes, scheme = one_of("solver", solver, ("rate", "spiking")) == "spiking", one_of("scheme", scheme, SCHEMES)
        self.described = {
            "solver": "spiking" if spikes else "rate",
            "scheme": scheme,
            "interventions": self._interventions,
        }
        self.retimes, self.interval = scheme == "sampled" and not spikes, None
        self.spiking = checked({"calibrate": "model"} | settings, scheme) if spikes else None
        self._neurons: SpikingSolver | None = None
        self._chosen: dict[str, Any] = {}  # later circuits keep the first one's units
        if not self.spiking:
            self._scheme = scheme_with(scheme, lookahead, settings)
        elif (source := self.spiking.described["calibrate"]) == "data":
            trials = as_trials(model, self.spiking.calibrate)
            self.interval = Clock(max(trials, key=len).time).tick
            self._calibrate(trials)
        elif source == "recording":
            raise InputError('calibrate: a stream has no recording yet. Use "model", or give other data.')
        elif model.having("input"):
            raise InputError("calibrate: the model does not say how large its known inputs are. Give other data.")

    def _calibrate(self, trials: list[Trial]) -> SpikingSolver:
        assert self.spiking
        neurons = SpikingSolver(self.model, trials, self.lookahead, self.spiking, self._interventions)
        neurons.calibrate()
        self._neurons = neurons
        return neurons

    def twins(self, opening: Trial, lengths: np.ndarray, tick: float, longest: float, **refined: Any) -> Twins:
        """Circuits that start with the `opening` samples, and can cross `longest` intervals of `tick`.

        A tick of 0 is not known yet, and they are for the first sample alone.
        """
        model, start, (scalings, lesions) = self.model, opening.time[0], apart(self._interventions)
        if tick:
            trial = self._rehearsal(opening, np.r_[lengths, np.ones(self.lookahead + _REHEARSED), longest] * tick)
        else:
            _check_start(model, trial := opening)
        if self.spiking:
            usual = _continued(opening.until(1), start + tick * np.arange(_IMAGINED))
            neurons = self._neurons or self._calibrate([usual])

        def plan(interventions: list) -> Plan:
            if self.spiking:
                return neurons.rate_plan(trial, interventions, start, **refined)[0]
            return intervened(self._scheme, model, trial, interventions, start, **self._chosen | refined)

        plans = ({"intact": plan(scalings)} if lesions else {}) | {"rate": plan(self._interventions)}
        if tick:
            self._chosen = dict(plans["rate"].settings)
        if not self.spiking:
            return Twins(model, plans)
        return Twins(model, plans | {"spiking": neurons.plan(trial, onward=start, **refined)}, neurons.pooled)

    def _rehearsal(self, opening: Trial, gaps: np.ndarray) -> Trial:
        """Unless an equation reads the time it starts at 0, where intervals are not rounded."""
        timed = any("t" in equation.uses for equation in self.model.dynamics.equations.values())
        trial = _continued(opening, timed * opening.time[0] + np.cumsum(gaps))
        for variable in self.model.having("output"):
            if variable.lateral:  # linked channels need more synapses if only some of them may be missing
                trial.observed[-1, self.model.dynamics.observed[variable.name].start] = np.nan
        return trial


def _continued(opening: Trial, time: np.ndarray) -> Trial:
    """Those samples, and then made-up ones in which nothing is missing and the known inputs stay as they were."""
    more = [(0, len(time) - len(opening)), (0, 0)]
    return Trial(time, np.pad(opening.observed, more), np.pad(opening.inputs, more, "edge"), np.zeros(len(time)))


def _check_start(model: Model, first: Trial) -> None:
    latents = Latents(model, 1.0, 0)
    open_start = len(latents.held) and any(v.start_sd is None for v in model.having("state"))
    if open_start and not VaryingSystem(latents).start(latents.drives(first)[0][0])[2].size:
        raise InputError(
            "interval: this model's stationary start depends on how long a white cause is held. "
            "Give Stream the usual interval, or give the states start_sd."
        )
