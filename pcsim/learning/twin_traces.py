"""Exact eligibility traces: how the circuit's beliefs would differ were each entry slightly larger."""

import math
from contextlib import suppress
from typing import Any

import numpy as np

from pcsim._kernels import narrow
from pcsim.data.trial import Trial
from pcsim.discretisation.invariant import InvariantSystem
from pcsim.discretisation.latents import Clock, Latents
from pcsim.discretisation.routes import Interval
from pcsim.discretisation.varying import VaryingSystem
from pcsim.errors import NumericalError
from pcsim.estimation.perturbed import Traces
from pcsim.gaussian.extended import FilterOptions, extended_innovations
from pcsim.gaussian.innovations import Innovations, Start, invariant_innovations
from pcsim.learning.activity import Activity
from pcsim.model.unknowns import Unknowns
from pcsim.schemes.sampled.gains import Gains

_STEP, _LONG_STEP = 1e-6, 0.1  # of an entry's scale; only a long step shows the slope across a jump


class TwinTraces:
    """The traces of `entries`. Each block of samples starts them from the prediction units."""

    def __init__(self, unknowns: Unknowns, entries: np.ndarray, order: int, options: FilterOptions) -> None:
        self.unknowns, self.entries, self.order, self.options = unknowns, entries, order, options
        step = _LONG_STEP if unknowns.model.dynamics.jumps else _STEP
        self._steps = step * np.minimum(unknowns.sd, np.maximum(np.abs(unknowns.mean), 1))[entries]

    def begin(self, trial: Trial, clock: Clock, latents: Latents) -> None:
        """Clear the traces for a new trial."""
        self._trial, self._clock = trial, clock
        dynamics, drive = latents.model.dynamics, np.append(trial.inputs[0], trial.time[0])
        stationary = dynamics.linear and not InvariantSystem(latents, drive).start(drive)[2].shape[1]
        self._start: Start = "stationary" if stationary else "diffuse"
        self._traces = np.zeros((len(self.entries), latents.size))
        self._behind, self._left_at = np.zeros((2, latents.size))
        self._roots: list[tuple[np.ndarray, np.ndarray]] = []

    def follow(self, change: np.ndarray) -> np.ndarray | None:
        """Note how far the units now lag behind where the new weights would have led them.

        In a nonlinear model the lag could lose them their path, so it is returned as a doubt (latent, 1).
        """
        self._behind += change[self.entries] @ self._traces
        if self.unknowns.model.linear:
            return None
        self._roots = [(narrow(np.column_stack([root, self._behind])), flat) for root, flat in self._roots]
        return self._behind[:, None].copy()

    def clear(self) -> None:
        """Start again from the units as they stand, after a leap in the weights that no trace could follow."""
        self._traces, self._behind = np.zeros_like(self._traces), np.zeros_like(self._behind)
        self._roots = self._roots[-1:] * len(self._roots)

    def gather(
        self, activity: Activity, scored: np.ndarray, vector: np.ndarray, gains: Gains
    ) -> tuple[np.ndarray, list[np.ndarray]]:
        """Error times trace summed over these samples (entry,), and their Fisher information."""
        if self._roots:  # new lateral links change what the error units stand for
            self._behind += self._left_at - activity.before[0]
        self._left_at = activity.after[-1]
        if self.options.iterated and not self.unknowns.model.dynamics.linear_outputs:
            with suppress(NumericalError):  # where an output's mode is hard to find, the prior's spread will do
                return self._gather(activity, vector, gains.latents, iterated=True)
        return self._gather(activity, vector, gains.latents, iterated=False)

    def _gather(
        self, activity: Activity, vector: np.ndarray, latents: Latents, iterated: bool
    ) -> tuple[np.ndarray, list[np.ndarray]]:
        trial, clock = self._stretch(activity.rows)
        substeps = 0 if latents.model.dynamics.invariant else self._substeps(activity, latents)

        def run(twin: Latents, offset: np.ndarray | float, number: int) -> Innovations:
            start = (activity.before[0] + offset, *self._roots[number]) if self._roots else self._start
            if substeps:
                return extended_innovations(
                    twin, trial, clock, start, FilterOptions(substeps, iterated, self.options.second_order)
                )
            return invariant_innovations(InvariantSystem(twin), trial, clock, start)

        base, caught_up = run(latents, 0.0, -1), run(latents, self._behind, -1)
        errors = caught_up.errors - base.errors
        errors[-len(activity.errors) :] += activity.errors
        leaning, slope = Traces(base, errors), np.zeros(self.unknowns.size)
        parts, lasts = [], list[Any]()
        for k, (entry, step) in enumerate(zip(self.entries, self._steps)):
            moved = vector.copy()
            moved[entry] += step
            twin = run(Latents(self.unknowns.at(moved), latents.tick, self.order), step * self._traces[k], k)
            scores, part = leaning.lean(twin, step)
            slope[entry] = scores.sum()
            parts.append(part)
            lasts.append(twin.last)
        lasts += [caught_up.last, base.last]
        apart = np.array([last[0] - lasts[-1][0] for last in lasts[:-1]])
        self._traces, self._behind = apart[:-1] / self._steps[:, None], apart[-1]
        self._roots, stacked = [last[1:] for last in lasts], np.array(parts)
        return slope, [stacked @ stacked.T]

    def _stretch(self, rows: slice) -> tuple[Trial, Clock]:
        """These rows, led by the row before them with nothing seen and no time passing."""
        whole, lead = self._trial, min(rows.start, 1)
        rows = slice(rows.start - lead, rows.stop)
        observed, clock = whole.observed[rows].copy(), self._clock.part(rows)
        observed[:lead] = np.nan
        return Trial(whole.time[rows], observed, whole.inputs[rows], whole.log_jacobian[rows]), clock

    def _substeps(self, activity: Activity, latents: Latents) -> int:
        """Runge-Kutta steps per tick: the most needed at a few of these samples."""
        system, needed = VaryingSystem(latents, tolerance=1e-3 if latents.model.dynamics.jumps else 1e-4), 1
        for k in range(0, len(activity.errors), max(1, len(activity.errors) // 4)):
            row = activity.first + k
            if length := self._clock.lengths[row]:
                ends = [np.append(self._trial.inputs[r], self._trial.time[r]) for r in (row - 1, row)]
                moved = system.move(activity.before[k], Interval(0.0, length, *ends))
                needed = max(needed, math.ceil(moved.substeps / (length if moved.substeps > 2 else max(length, 1))))
        return needed
