"""Gains for models whose slopes depend on the circuit's own path, or on time."""

import copy
import math
from collections.abc import Sequence

import numpy as np

from pcsim._kernels import narrow
from pcsim.circuit.network import Changes, Port, Reader
from pcsim.data.trial import Trial
from pcsim.discretisation.latents import Latents
from pcsim.discretisation.routes import Interval
from pcsim.discretisation.varying import Move, VaryingSystem
from pcsim.gaussian.kalman import predict, update
from pcsim.schemes.plan import Refine
from pcsim.schemes.sampled.descent import Landscape, landscape, steer
from pcsim.schemes.sampled.forgetting import Forgetting
from pcsim.schemes.sampled.gains import Gains, corrections
from pcsim.schemes.sampled.wiring import PHASE_SECONDS, PRIOR
from pcsim.support import limits

_STRAY = 0.05  # prior s.d. that a sweep may stray from the model's flow
_AMPLE_STEPS = 2048  # a sweep takes more only to stay stable, or once it has strayed
_UNSETTLED = 2e-3  # nats, the most that units may leave to descend


class PathGains(Gains):
    """Linearises the flow along the path that the units are about to sweep, and the outputs where they stand.

    With nonlinear outputs the gains are refreshed as the units move in the hold, so the units' fixed point is
    the mode of the nonlinear free energy. The modulator "relax" slows them where it curves sharply, or while
    their errors lag. The error units keep their first precision until the others rest, so that their past stays
    comparable.
    """

    lesioned = False  # if so, it is not refined for failing to follow its model
    longest_coast = 24  # steps of a descent between two linearisations; 1 if lesioned, which spoils forecasts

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
        # The steps of this hold with work to do, latest first: a new "relax", or None to linearise again.
        self._agenda: list[tuple[int, float | None]] = []
        errors = [f"{name}.error" for name in dynamics.observed]
        self._errors = [[Port(name, part) for name in errors] for part in ("value", "explained")]
        self._descending = [*self.wiring.latents, *[PRIOR] * bool(len(self.wiring.support)), *self._errors[0]]
        self._landscapes: dict[bytes, Landscape] = {}

    @property
    def _exacting(self) -> bool:
        """Whether a sweep that strays from the model's flow is refined."""
        return not self.lesioned

    def _adopt(self, latents: Latents) -> None:
        super()._adopt(latents)
        self._landscapes = {}

    def next_step(self, step: int) -> int:
        if not step:
            return self._sweep.steps
        return self._agenda[-1][0] if self._agenda else self.steps[-1] + 1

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
        if step == self._sweep.steps:
            self._agenda = []
            return self._begin_hold(row, read) if self.schedule.arrives[sample] else {}
        if not self._agenda or step < self._agenda[-1][0]:
            return {}
        if (relax := self._agenda.pop()[1]) is not None:
            return {"relax": relax}
        units = _joined(read, self._descending)
        if self.basis.links:
            size, errors = self.latents.size, len(units) - len(self._whiten)
            units[:size], units[size:errors] = (
                self.basis.latents(units[:size]),
                self.basis.prior_errors(units[size:errors]),
            )
        self._linearise(row, units[: self.latents.size])
        return self._descend(row, step, units)

    def _begin_hold(self, row: int, read: Reader) -> Changes:
        latent = self._latent(read)
        self._arrive(row, latent)
        self._linearise(row, latent)
        if self.system.dynamics.linear_outputs:
            return self._weights(self._step, self._slope, self._move.held, row)
        if (key := self.seen[row].tobytes()) not in self._landscapes:
            if len(self._landscapes) > 64:
                self._landscapes.clear()
            self._landscapes[key] = landscape(self.latents, self.seen[row], self.wiring.support, self.wiring.circuit)
        self._landscape, self._whiten = self._landscapes[key], self._step.whiten
        self._sample = self.observed[row].copy(), self._now[row].copy(), latent
        self._white = self._white_covariance(self._move.held, row)
        units = np.concatenate([latent, np.zeros(len(self.wiring.support) + len(self._whiten))])
        return {"precision": self._whiten[self._lower], **self._descend(row, self._sweep.steps, units)}

    def _linearise(self, row: int, latent: np.ndarray) -> None:
        self._slope = self.system.view(self.system.dynamics.observe, latent, 0.0, self._now[row])[1]
        self._step = update(self._root, self._flat, self._slope, self.latents.sensor, self.seen[row])

    def close(self, read: Reader) -> None:
        if self._pending is None:
            return
        if self.forgetting:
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
        needed = min(move.substeps, max(_AMPLE_STEPS, math.ceil(move.turns)))
        if self._exacting and needed > 3 * self._sweep.steps:
            raise self._too_coarse(row, needed)
        if not schedule.arrives[presentation]:  # white causes are held until a sample
            held = self.latents.held
            move.matrix[held, held], move.noise[held] = 1, 0
        if not schedule.departs[presentation]:
            states, before = self.latents.states, self._move
            noise = narrow(np.hstack([move.matrix @ before.noise, move.noise]))
            response = move.matrix[states, states] @ before.held + move.held
            move = move._replace(matrix=move.matrix @ before.matrix, noise=noise, held=response)
        self._move: Move = move
        self._departed = np.abs(latent)

    def _too_coarse(self, row: int, steps: int) -> Refine:
        return Refine(
            f"at time {self._now[row, -1]:g}, the states move too fast for the circuit to follow between samples. "
            "Check the equations and the start.",
            {"sweep_steps": steps},
        )

    def _missed(self, row: int, excess: float) -> Refine:
        """A sweep's steps are even, so at a switch its error falls only in proportion to them."""
        return Refine(
            f"at time {self._now[row, -1]:g}, the equations have switched too sharply since the last sample for the "
            "circuit's even steps. Give the pulse as an input with hold = true and a row at each of its edges, or use "
            "the reference.",
            {"sweep_steps": min(self._sweep.steps * math.ceil(min(2 * excess, 16)), limits.SWEEP_STEPS)},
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
        allowed = _STRAY * spread + 1e-5 * np.maximum(np.abs(latent), self._departed) + 1e-12
        stray = np.abs(latent - move.mean) > allowed
        if self._exacting and stray.any():
            known = ~self._flat[: latents.size].any(1)
            if len(self.system.switches.cuts(self._start[row], self._end[row])) and stray[known].any():
                raise self._missed(row, (np.abs(latent - move.mean) / allowed)[known].max())
            if known.all():
                raise self._too_coarse(row, 2 * self._sweep.steps)
        self._pending = row

    def _descend(self, row: int, step: int, units: np.ndarray) -> Changes:
        after, basis, last = self._step, self.basis, self.steps[-1]
        fresh, whitened = corrections(after.gain, after.scored, after.whiten, self._slope, self._white, basis.support)
        gain, left, rates = steer(
            self._landscape, *self._sample, units, self._slope, self._whiten, after.whiten, fresh,
            min(last - step, 1 if self.lesioned else self.longest_coast),
        )  # fmt: skip
        if step == last and left > _UNSETTLED and not self.lesioned:
            raise Refine(
                f"at time {self._now[row, -1]:g}, the units did not settle: {left:.2g} nats were left to descend. "
                "Check the outputs' equations, and that their noise is not far too small.",
                {"tau": max(PHASE_SECONDS / self._hold.steps / 3, 1e-5)},
            )
        if not len(rates):
            return self._synapses(after.whiten, whitened, fresh) | {"relax": 0.0}
        relax = [*rates.tolist(), None]
        self._agenda = [(step + k, relax[k]) for k in range(len(rates), 0, -1) if relax[k] != relax[k - 1]]
        explained = basis.explained(self._whiten.dot(self._slope))
        return {"explained": explained.ravel(), "gain": basis.gain(gain).ravel(), "relax": rates[0]}

    def settle(self, latent: np.ndarray) -> None:
        """Close the last sample's hold, which ended with the units at `latent`."""
        if (row := self._pending) is not None:
            report = self.system.view(self.system.dynamics.readout, latent, 0.0, self._now[row])[1]
            self._commit(row, self._step, self._lost, report)
            self._pending = None


def _joined(read: Reader, ports: Sequence[Port]) -> np.ndarray:
    return np.concatenate([read(port) for port in ports]) if ports else np.empty(0)
