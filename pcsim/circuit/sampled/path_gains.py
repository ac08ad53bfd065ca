"""Gains for models whose slopes depend on the circuit's own path, or on time."""

import copy
from collections.abc import Sequence

import numpy as np

from pcsim.circuit.network import Changes, Port, Reader
from pcsim.circuit.plan import Refine
from pcsim.circuit.sampled.descent import Descent
from pcsim.circuit.sampled.forgetting import Forgetting
from pcsim.circuit.sampled.gains import Gains
from pcsim.circuit.sampled.wiring import PHASE_SECONDS, PRIOR
from pcsim.data.trial import Trial
from pcsim.gaussian.kalman import predict, update
from pcsim.gaussian.roots import narrow
from pcsim.gaussian.varying import Interval, Move, VaryingSystem

_STRAY = 0.05  # prior s.d. that a sweep may stray from the model's flow
_SETTLED, _UNSETTLED = 1e-13, 2e-3  # nats left to descend: when units rest, and the most that they may leave


class PathGains(Gains):
    """Linearises the flow along the path that the units are about to sweep, and the outputs where they stand.

    With nonlinear outputs the gains are refreshed at every step of the hold, so the units' fixed point is
    the mode of the nonlinear free energy. The modulator "relax" slows them where it curves sharply. The
    error units keep their first precision until the others rest, so that their past stays comparable.
    """

    lesioned = False  # if so, it is not refined for failing to follow its model

    def follow(self, system: VaryingSystem, trial: Trial) -> None:
        self.system, self.observed = system, trial.observed
        self._now, self._start, self._end = self.latents.drives(trial)
        self._sweep, self._hold = self.wiring.circuit.phases
        dynamics, total = system.dynamics, self.wiring.circuit.steps
        last = self._sweep.steps if dynamics.linear_outputs else total - self._hold.steps // 4
        self.steps = (0, *range(self._sweep.steps, last + 1))
        start_sd = self.belief.root.diagonal()[self.latents.states]
        self.forgetting = None if dynamics.linear or not dynamics.states else Forgetting(start_sd)
        self._pending: int | None = None
        self._next_look = 0  # the step of this hold at which the outputs are next linearised
        errors = [f"{name}.error" for name in dynamics.observed]
        self._errors = [[Port(name, part) for name in errors] for part in ("value", "explained")]

    def _latent(self, read: Reader) -> np.ndarray:
        return self.basis.latents(_joined(read, self.wiring.latents))

    def _innovations(self, read: Reader) -> np.ndarray:
        return _joined(read, self._errors[0]) + _joined(read, self._errors[1])

    def __call__(self, sample: int, step: int, read: Reader) -> Changes:
        row = self.schedule.rows[sample]
        if step == 0:
            if self.schedule.departs[sample]:
                self.close(read)
            self._look_ahead(sample, self._latent(read))
            return self._pacing(sample)
        if not self.schedule.arrives[sample] or self._sweep.steps < step < self._next_look:
            return {}
        latent = self._latent(read)
        if step == self._sweep.steps:
            self._arrive(row, latent)
        value, self._slope = self.system.view(self.system.dynamics.observe, latent, 0.0, self._now[row])
        self._step = update(self._root, self._flat, self._slope, self.latents.sensor, self.seen[row])
        if self.system.dynamics.linear_outputs:
            return self._weights(self._step, self._slope, self._move.held, row)
        if step == self._sweep.steps:
            self._begin_descent(row)
        return self._descend(row, step, latent, value, read)

    def close(self, read: Reader) -> None:
        if self.forgetting and self._pending is not None:
            errors = self._innovations(read)
            self.forgetting.hear(errors @ errors, int(self.seen[self._pending].sum()))
        self.settle(self._latent(read))

    def take_over(self, other: Gains, read: Reader) -> None:
        super().take_over(other, read)
        if isinstance(other, PathGains):
            self.forgetting = copy.copy(other.forgetting)

    def _look_ahead(self, presentation: int, latent: np.ndarray) -> None:
        """Extend the linearised move from the last sample by the sweep that is about to be made."""
        schedule, row = self.schedule, self.schedule.rows[presentation]
        change = self._end[row] - self._start[row]
        start = self._start[row] + schedule.share[presentation] * change
        interval = Interval(0.0, schedule.lengths[presentation], start, start + change / schedule.pieces[presentation])
        move = self.system.move(latent, interval)
        if not self.lesioned and move.substeps > 3 * self._sweep.steps:
            raise self._too_coarse(row, move.substeps)
        if not schedule.arrives[presentation]:  # white causes are held until a sample
            held = self.latents.held
            move.matrix[held, held], move.noise[held] = 1, 0
        if not schedule.departs[presentation]:
            states, before = self.latents.states, self._move
            noise = narrow(np.hstack([move.matrix @ before.noise, move.noise]))
            response = move.matrix[states, states] @ before.held + move.held
            move = Move(move.mean, move.matrix @ before.matrix, noise, response, move.substeps)
        self._move: Move = move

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
        noise = move.noise
        if self.forgetting and self.forgetting.rate:
            extra, states = np.zeros((latents.size, latents.size)), latents.states
            extra[states] = self.forgetting.widening(latent[states], move.matrix[states] @ belief.root[: latents.size])
            noise = np.hstack([noise, extra])
        self._root, self._flat, self._lost = predict(belief.root, belief.flat, move.matrix, noise)
        spread = np.sqrt((self._root[: latents.size] ** 2).sum(1))
        stray = np.abs(latent - move.mean) > _STRAY * spread + 1e-5 * np.abs(latent) + 1e-12
        if not self.lesioned and stray.any() and not self._flat.any():
            raise self._too_coarse(row, 2 * self._sweep.steps)
        self._pending, self._prior = row, latent

    def _begin_descent(self, row: int) -> None:
        latents, system, seen = self.latents, self.system, self.seen[row]
        arguments, known = latents.arguments().T, np.append(self._now[row], system.weights)

        def expect(points: np.ndarray) -> np.ndarray:
            return system.dynamics.observe(np.hstack([points @ arguments, np.tile(known, (len(points), 1))]))

        self._descent = Descent(expect, self.observed[row], latents.sensor, self.wiring.support)
        self._whiten = self._step.whiten
        self._colour = np.linalg.inv(self._whiten + np.diag(~seen)) * seen

    def _descend(self, row: int, step: int, latent: np.ndarray, value: np.ndarray, read: Reader) -> Changes:
        last = step == self.steps[-1]
        support, moved = self.wiring.support, latent - self._prior
        whitened = self._step.whiten @ self._slope
        fresh = self._gain(self._step, whitened, self._move.held, row)
        gain = fresh @ self._step.whiten
        pull = np.concatenate([gain[: len(latent)], gain[len(gain) - len(support) :]])
        prior_error = self.basis.prior_errors(read(PRIOR)) if len(support) else np.empty(0)
        where, standing = (latent, moved, prior_error, self._slope), np.append(moved, prior_error)
        target = pull @ (np.where(self.seen[row], self.observed[row] - value, 0) + self._slope @ moved)
        left = self._descent.along(*where, target - standing)[0].max()
        if last and left > _UNSETTLED and not self.lesioned:
            raise Refine(
                f"at time {self._now[row, -1]:g}, the units did not settle: {left:.2g} nats were left to descend. "
                "Check the outputs' equations, and that their noise is not far too small.",
                {"tau": max(PHASE_SECONDS / self._hold.steps / 3, 1e-5)},
            )
        if last or left < _SETTLED:
            self._next_look = self.steps[-1] + 1
            return self._synapses(self._step.whiten, whitened, fresh) | {"relax": 0.0}
        # The error units lag, so over one step the others are drawn to a blend of old and new.
        lagging = self._colour @ _joined(read, self._errors[0]) + self._slope @ moved
        blend = 0.4 * target + 0.6 * pull @ lagging
        relax = self._descent.safe_rate(*where, blend - standing)
        coasting = left < 1e-7 and relax == 0.5
        self._next_look = min(step + (4 if coasting else 1), self.steps[-1])
        return self._synapses(self._whiten, self._whiten @ self._slope, gain @ self._colour) | {"relax": relax}

    def settle(self, latent: np.ndarray) -> None:
        """Close the last sample's hold, which ended with the units at `latent`."""
        if (row := self._pending) is not None:
            report = self.system.view(self.system.dynamics.readout, latent, 0.0, self._now[row])[1]
            self._commit(row, self._step, self._lost, report)
            self._pending = None


def _joined(read: Reader, ports: Sequence[Port]) -> np.ndarray:
    return np.concatenate([np.empty(0), *map(read, ports)])
