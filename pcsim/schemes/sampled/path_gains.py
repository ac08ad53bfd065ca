"""Gains for models whose slopes depend on the circuit's own path, or on time."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from pcsim._kernels import narrow
from pcsim.circuit.rules import Changes, Reader, joined
from pcsim.discretisation.latents import Latents
from pcsim.discretisation.routes import Interval
from pcsim.discretisation.varying import VaryingSystem
from pcsim.run.plan import Refine
from pcsim.schemes.flats import short_of, way_out
from pcsim.schemes.forgetting import Forgetting
from pcsim.schemes.sampled.chords import Approach, across_flow
from pcsim.schemes.sampled.descent import Landscape, landscape, steer
from pcsim.schemes.sampled.gains import Gains, corrections
from pcsim.schemes.sampled.wiring import PHASE_SECONDS, PRIOR, Wiring
from pcsim.support import limits

_STRAY = 0.05  # prior s.d. that a sweep may stray from the model's flow
_AMPLE_STEPS = 2048  # a sweep takes more only to stay stable, or once it has strayed
_UNSETTLED = 2e-3  # nats, the most that units may leave to descend
_RESTING = 0.5  # nats left to descend, below which the units may be resting on a flat place
_APPROACH, _BRISK = 12, 0.5  # the most steps along a chord, and their "relax"


class PathGains(Gains):
    """Linearises the flow along the path that the units are about to sweep, and the outputs where they stand.

    With nonlinear outputs the gains are refreshed as the units move in the hold, so the units' fixed point is
    the mode of the nonlinear free energy. The modulator "relax" slows them where it curves sharply, or while
    their errors lag. The error units keep their first precision until the others rest, so that their past stays
    comparable; the held circuit's have no past. Unless it is learning, it takes chords where tangents are flat.
    """

    _approach: Approach
    _looked: bool
    _aiming_until: int
    longest_coast = 24  # steps of a descent between two linearisations; 1 if excused, which spoils forecasts
    residuals: Callable[[Reader], np.ndarray] | None = None  # what is not yet explained, if no unit's value is that

    def __init__(self, wiring: Wiring, learning: bool = False) -> None:
        super().__init__(wiring, learning)
        self._use(self.latents)
        dynamics, hold = self.system.dynamics, wiring.hold
        self.steps = (
            0,
            *range(hold.start, (hold.start if dynamics.linear_outputs else hold.stop - len(hold) // 4) + 1),
        )
        self.seeks_mode = not dynamics.linear
        forgets = dynamics.states and not (learning or dynamics.linear)
        self.forgetting = Forgetting(wiring.start[1].diagonal()[self.latents.states]) if forgets else None
        self._descending = [*wiring.hidden, *[PRIOR] * bool(len(wiring.support)), *wiring.innovations[0]]

    def _use(self, latents: Latents) -> None:
        self._jumpy = self.learning and latents.model.dynamics.jumps_with_states  # no number of steps follows a jump
        self.system = VaryingSystem(latents, 1e-3 if self._jumpy else 1e-6)
        self._landscapes: dict[bytes, Landscape] = {}

    def parts(self) -> list:
        return [self.tracker, *filter(None, [self.forgetting])]

    def begin(self, block: Any) -> None:
        super().begin(block)
        self._pending: int | None = None
        # The steps of this hold with work to do, latest first: a new "relax", or None to linearise again.
        self._agenda: list[tuple[int, float | None]] = []

    def next_step(self, step: int) -> int:
        if not step:
            return self.wiring.hold.start
        return self._agenda[-1][0] if self._agenda else self.steps[-1] + 1

    def _latent(self, read: Reader) -> np.ndarray:
        return self.basis.latents(joined(read, self.wiring.hidden))

    def __call__(self, presentation: int, step: int, read: Reader) -> Changes:
        row = self.block.rows[presentation]
        if step == 0:
            self.end(read)
            self._look_ahead(presentation, self._latent(read))
            return self._pacing(presentation)
        if step == self.wiring.hold.start:
            self._agenda = []
            return self._begin_hold(row, read) if self.block.arrives[presentation] else {}
        if not self._agenda or step < self._agenda[-1][0]:
            return {}
        if (relax := self._agenda.pop()[1]) is not None:
            return {"relax": relax}
        units = joined(read, self._descending)
        size, errors = self.latents.size, len(units) - len(self._whiten)
        if self.residuals:
            units[errors:] = self.residuals(read)
        if self.basis.links:
            units[:size] = self.basis.latents(units[:size])
            units[size:errors] = self.basis.prior_errors(units[size:errors])
        self._linearise(row, units[:size])
        return self._descend(row, step, units)

    def _begin_hold(self, row: int, read: Reader) -> Changes:
        latent, block = self._latent(read), self.block
        self._arrive(row, latent)
        self._linearise(row, latent)
        if self.system.dynamics.linear_outputs:
            return self.weights(self.tracker.latest, row)
        if (key := block.seen[row].tobytes()) not in self._landscapes:
            if len(self._landscapes) > 64:
                self._landscapes.clear()
            self._landscapes[key] = landscape(self.latents, block.seen[row], self.wiring)
        self._landscape, self._whiten = self._landscapes[key], self.tracker.latest.whiten
        self._looked, self._aiming_until = self.learning, 0
        self._sample = block.trial.observed[row].copy(), block.now[row].copy(), latent
        self._white = self._white_covariance(row)
        units = np.concatenate([latent, np.zeros(len(self.wiring.support) + len(self._whiten))])
        if not self.learning:
            self._approach = Approach(self.system, self.basis.support, self._sample, self.tracker.prior[0])
            if self._approach.aim(latent, self.slope, short_of):
                self._aiming_until = self.wiring.hold.start + _APPROACH
        return self._descend(row, self.wiring.hold.start, units)

    def _linearise(self, row: int, latent: np.ndarray) -> None:
        self.slope = self.system.view(self.system.dynamics.observe, latent, 0.0, self.block.now[row])[1]
        self.tracker.observe(self.slope, self.latents.observation.root, self.block.seen[row])

    def end(self, read: Reader) -> None:
        """Close any sample whose hold has just ended."""
        if (row := self._pending) is None:
            return
        self._pending, report = None, None
        if self.forgetting:
            errors = sum(joined(read, ports) for ports in self.wiring.innovations)
            self.forgetting.hear(np.dot(errors, errors), int(self.block.seen[row].sum()))
        if not self.learning:
            report = self.system.view(self.system.dynamics.readout, self._latent(read), 0.0, self.block.now[row])[1]
        self._commit(row, report)

    def _look_ahead(self, presentation: int, latent: np.ndarray) -> None:
        """Extend the linearised move from the last sample by the sweep that is about to be made."""
        block, row = self.block, self.block.rows[presentation]
        change = block.end[row] - block.start[row]
        start = block.start[row] + block.share[presentation] * change
        interval = Interval(0.0, block.lengths[presentation], start, start + change / block.pieces[presentation])
        move = self.system.move(latent, interval)
        move = move._replace(noise=self._jittered(move.noise))
        needed = min(move.substeps, max(_AMPLE_STEPS, math.ceil(move.turns)))
        if needed > 3 * self.phases[0].steps and not (self.excused or self._jumpy):
            raise self._too_coarse(row, needed)
        if not block.arrives[presentation]:  # white causes are held until a sample
            held = self.latents.held
            move.matrix[held, held], move.noise[held] = 1, 0
        if block.departs[presentation]:
            self._origin = latent
        else:
            states, before = self.latents.states, self.move
            noise = narrow(np.hstack([move.matrix @ before.noise, move.noise]))
            response = move.matrix[states, states] @ before.held + move.held
            move = move._replace(matrix=move.matrix @ before.matrix, noise=noise, held=response)
        self.move, self.held, self._departed = move, move.held, np.abs(latent)

    def _refine(self, row: int, problem: str, **settings: float) -> Refine:
        return Refine(f"at time {self.block.now[row, -1]:g}, {problem}", settings)

    def _too_coarse(self, row: int, steps: int) -> Refine:
        problem = "the states move too fast for the circuit to follow between samples. "
        return self._refine(row, problem + "Check the equations and the start.", sweep_steps=steps)

    def _missed(self, row: int, excess: float) -> Refine:
        """A sweep's steps are even, so at a switch its error falls only in proportion to them."""
        return self._refine(
            row,
            "the equations have switched too sharply since the last sample for the circuit's even steps. "
            "Give the pulse as an input with hold = true and a row at each of its edges, or use the reference.",
            sweep_steps=min(self.phases[0].steps * math.ceil(min(2 * excess, 16)), limits.SWEEP_STEPS),
        )

    def _arrive(self, row: int, latent: np.ndarray) -> None:
        latents, move, tracker, block = self.latents, self.move, self.tracker, self.block
        if block.intervals[row]:
            latent[latents.held] = 0
        matrix, noise = move.matrix, move.noise
        if block.intervals[row] and not (self.learning or self.system.dynamics.linear_flow):
            interval = Interval(0.0, block.intervals[row], block.start[row], block.end[row])
            matrix, noise = across_flow(self.system, move, self._origin, tracker.root[: latents.size], interval)
        if self.forgetting and self.forgetting.rate:
            extra, states = np.zeros((latents.size, latents.size)), latents.states
            extra[states] = self.forgetting.widening(latent[states], move.matrix[states] @ tracker.root[: latents.size])
            noise = np.hstack([noise, extra])
        tracker.predict(matrix, noise)
        spread = np.sqrt((tracker.prior[0][: latents.size] ** 2).sum(1))
        allowed = _STRAY * spread + 1e-5 * np.maximum(np.abs(latent), self._departed) + 1e-12
        stray = np.abs(latent - move.mean) > allowed
        if stray.any() and not (self.excused or self._jumpy):
            known = ~tracker.prior[1][: latents.size].any(1)
            if len(self.system.switches.cuts(block.start[row], block.end[row])) and stray[known].any():
                raise self._missed(row, (np.abs(latent - move.mean) / allowed)[known].max())
            if known.all():
                raise self._too_coarse(row, 2 * self.phases[0].steps)
        self._pending = row

    def _descend(self, row: int, step: int, units: np.ndarray) -> Changes:
        latent, last = units[: self.latents.size], self.steps[-1]
        aiming = step < min(self._aiming_until, last - 2)
        chord = self._approach.chord(latent, self.slope) if aiming else None
        if chord is not None:
            self.slope = chord
            self.tracker.observe(chord, self.latents.observation.root, self.block.seen[row])
        else:
            self._aiming_until = 0
        after, basis = self.tracker.latest, self.basis
        if step == self.wiring.hold.start or (self.residuals and not self.learning):
            errors, former = units[-len(self._whiten) :], self._whiten + np.diag(~self.block.seen[row])
            errors[:], self._whiten = after.whiten @ np.linalg.solve(former, errors), after.whiten
        fresh, whitened = corrections(after.gain, after.scored, after.whiten, self.slope, self._white, basis.support)
        gain, left, rates = steer(
            self._landscape, *self._sample, units, self.slope, self._whiten, after.whiten, fresh,
            min(last - step, 1 if self.excused else self.longest_coast),
        )  # fmt: skip
        if chord is not None:
            rates = np.array([_BRISK])
        elif left < _RESTING and not self._looked and step + _APPROACH // 2 < last:
            self._looked = not self._approach.aim(latent, self.slope, way_out)
            if not self._looked:
                self._aiming_until = step + _APPROACH
                return self._descend(row, step, units)
        if step == last and left > _UNSETTLED and not self.excused:
            raise self._refine(
                row,
                f"the units did not settle: {left:.2g} nats were left to descend. "
                "Check the outputs' equations, and that their noise is not far too small.",
                tau=max(PHASE_SECONDS / len(self.wiring.hold) / 3, 1e-5),
            )
        if not len(rates):
            return self._synapses(after.whiten, whitened, fresh) | {"relax": 0.0}
        relax = [*rates.tolist(), None]
        self._agenda = [(step + k, relax[k]) for k in range(len(rates), 0, -1) if relax[k] != relax[k - 1]]
        return self._synapses(self._whiten, self._whiten.dot(self.slope), gain) | {"relax": rates[0]}
