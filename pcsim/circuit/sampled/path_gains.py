"""Gains for models whose slopes depend on the circuit's own path, or on time."""

import math

import numpy as np

from pcsim.circuit.network import Changes, Port, Reader
from pcsim.circuit.plan import Refine
from pcsim.circuit.sampled.forgetting import Forgetting
from pcsim.circuit.sampled.gains import Gains
from pcsim.data.trial import Trial
from pcsim.gaussian.kalman import predict, update
from pcsim.gaussian.varying import Interval, VaryingSystem

_STRAY = 0.05  # prior s.d. that a sweep may stray from the model's flow
_UNSETTLED = 0.25  # posterior s.d. that may be left to descend when a hold ends


class PathGains(Gains):
    """Linearises the flow along the path that the units are about to sweep, and the outputs where they stand.

    With nonlinear outputs the gains are refreshed at every step of the hold, so the units' fixed point is
    the mode of the nonlinear free energy.
    """

    def follow(self, system: VaryingSystem, trial: Trial) -> None:
        self.system, self.observed = system, trial.observed
        self._now, self._start, self._end = self.latents.drives(trial)
        self._sweep, self._hold = self.wiring.circuit.phases
        dynamics, total = system.dynamics, self.wiring.circuit.steps
        self.steps = (
            0,
            *range(self._sweep.steps, self._sweep.steps + 1 if dynamics.linear_outputs else total),
        )
        start_sd = self.belief.root.diagonal()[self.latents.states]
        self.forgetting = None if dynamics.linear or not dynamics.states else Forgetting(start_sd)
        self._pending: int | None = None
        self._errors = [Port(f"{name}.error") for name in dynamics.observed]

    def _latent(self, read: Reader) -> np.ndarray:
        return np.concatenate([np.empty(0), *map(read, self.wiring.latents)])

    def __call__(self, sample: int, step: int, read: Reader) -> Changes:
        row, latent = self.schedule.rows[sample], self._latent(read)
        if step == 0:
            if self.schedule.departs[sample]:
                if self.forgetting and self._pending is not None:
                    errors = np.concatenate([read(port) + read(port._replace(variable="explained")) for port in self._errors])
                    self.forgetting.hear(errors @ errors, int(self.seen[self._pending].sum()))
                self.settle(latent)
                self._look_ahead(row, latent, self.schedule.pieces[sample])
            return self._pacing(sample)
        if not self.schedule.arrives[sample]:
            return {}
        if step == self._sweep.steps:
            self._arrive(row, latent)
        elif not self._follow_units(row, latent):
            return {}
        self._step = update(self._root, self._flat, self._slope, self.latents.sensor, self.seen[row])
        return self._weights(self._step, self._slope, self._white(self._move.held, row))

    def _look_ahead(self, row: int, latent: np.ndarray, pieces: int) -> None:
        length = self.clock.lengths[row]
        self._move = self.system.move(latent, Interval(0.0, length, self._start[row], self._end[row]))
        needed = self._move.substeps / pieces
        if needed > 3 * self._sweep.steps:
            raise self._too_coarse(row, math.ceil(needed))

    def _too_coarse(self, row: int, steps: int) -> Refine:
        return Refine(
            f"at time {self._now[row, -1]:g}, the states move too fast for the circuit to follow between samples. "
            "Check the equations and the start.",
            {"sweep_steps": steps},
        )

    def _arrive(self, row: int, latent: np.ndarray) -> None:
        latents, move, belief = self.latents, self._move, self.belief
        if self.clock.lengths[row]:
            latent[latents.held] = 0
        self._slope = self.system.view(self.system.dynamics.observe, latent, 0.0, self._now[row])[1]
        noise = move.noise
        if self.forgetting and self.forgetting.rate:
            extra, states = np.zeros((latents.size, latents.size)), latents.states
            extra[states] = self.forgetting.widening(latent[states], move.matrix[states] @ belief.root[: latents.size])
            noise = np.hstack([noise, extra])
        self._root, self._flat, self._lost = predict(belief.root, belief.flat, move.matrix, noise)
        spread = np.sqrt((self._root[: latents.size] ** 2).sum(1))
        stray = np.abs(latent - move.mean) > _STRAY * spread + 1e-5 * np.abs(latent) + 1e-12
        if stray.any() and not self._flat.any():
            raise self._too_coarse(row, 2 * self._sweep.steps)
        self._pending, self._prior, self._anchor = row, latent, latent
        self._last_move, self._eagerness = np.zeros(latents.size), 1.0
        self._scale = 1 / np.where(spread > 0, spread, np.inf)

    def _follow_units(self, row: int, latent: np.ndarray) -> bool:
        """Move the point of linearisation towards the units; less eagerly each time they turn back."""
        move = (latent - self._anchor) * self._scale
        if move @ move < 1e-18:
            return False
        if move @ self._last_move < -0.5 * self._last_move @ self._last_move:
            self._eagerness /= 2
        self._last_move, self._anchor = move, self._anchor + self._eagerness * (latent - self._anchor)
        self._slope = self.system.view(self.system.dynamics.observe, self._anchor, 0.0, self._now[row])[1]
        return True

    def settle(self, latent: np.ndarray) -> None:
        """Close the last sample's hold, which ended with the units at `latent`."""
        if (row := self._pending) is None:
            return
        dynamics, self._pending = self.system.dynamics, None
        self._commit(
            row, self._step, self._lost, self.system.view(dynamics.readout, latent, 0.0, self._now[row])[1]
        )
        if dynamics.linear_outputs:
            return
        value, slope = self.system.view(dynamics.observe, latent, 0.0, self._now[row])
        again = update(self._root, self._flat, slope, self.latents.sensor, self.seen[row])
        moved, size = latent - self._prior, self.latents.size
        innovation = np.where(self.seen[row], self.observed[row] - value, 0) + slope @ moved
        left = again.gain[:size] @ (again.whiten @ innovation) - moved
        self.left = max(
            getattr(self, "left", 0),
            (np.abs(left) / (np.sqrt((again.root[:size] ** 2).sum(1)) + 1e-300)).max(initial=0),
        )
