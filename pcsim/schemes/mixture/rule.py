"""The splitting rule: it divides the belief among the copies, weighs them, and sets their synapses."""

import math
from typing import Any

import numpy as np

from pcsim.circuit.network import Port, at
from pcsim.circuit.rules import SHARES, Changes, Reader, for_copies, joined
from pcsim.gaussian.mixture.filtering import COMPONENTS, MixtureFilter, Predictions
from pcsim.gaussian.mixture.sweep import follow
from pcsim.model.tape import Function
from pcsim.run.plan import Refine
from pcsim.schemes.mixture.tuning import Hearing, tune
from pcsim.schemes.mixture.wiring import SENSORY, PopulationCode, wire_copies
from pcsim.schemes.sampled.gains import Gains
from pcsim.schemes.sampled.wiring import READOUT, Wiring
from pcsim.support import limits

Finer = tuple[tuple[float, int], ...]  # times, each with the sweep's steps from then on
_STRAY = 0.05  # s.d. of a piece that a sweep may stray from the model's flow
_AMPLE_STEPS = 256  # of a split belief's sweep; past them, a copy that strays stands on a knife's edge
_MEMORY, _OFTEN = 8, 0.25  # samples over which such strays are averaged, and the share that calls for finer steps
_UNSETTLED = 0.02  # s.d. from its mode that a copy may end


class Splitting(Gains):
    """The means that it splits are the units', and the sample is what the error units hear.

    It follows the flow again for each piece, from where its copy began. Whatever else a copy's sweep did, as under a
    lesion, moves its pieces too.

    Attributes:
        shares: (sample, copy) of the block.
        means, sds: (sample, copy, channel), for the sample `lag` rows earlier.
        latest: the shares, and the means and s.d.s of the last sample and those before it.
        misfit: (sample,), the mean square of its errors' normal scores.
        predictions: of the block's samples.
    """

    carried, inherits = ("latest", "_strays"), True

    def __init__(self, wiring: Wiring, code: PopulationCode, finer: Finer) -> None:
        wiring, self._jumps, own = wire_copies(wiring, code)
        super().__init__(wiring, learning=False)
        self.filter, dynamics = MixtureFilter(self.latents, wiring.start, wiring.lag, True), self.latents.model.dynamics
        self._finer, self._strays, channels = finer, 0.0, self.latents.observation.channels
        self.steps = (0, *sorted({steps for _, steps in finer}))
        self._heard = at(wiring.innovations[0], "heard")
        self._predicted = [Port(f"{name}.prediction") for name in dynamics.observed]
        self._shown = wiring.hidden + wiring.reported + [READOUT] * bool(wiring.lag)
        self.reads = [*self._heard, *self._predicted, *wiring.reported]

        values = dynamics.observe.outputs + dynamics.readout.outputs
        self._function = Function(dynamics.graph, [*dynamics.arguments], values, dynamics.parts["noises"].stop)
        spread = [
            (place + (channels if name not in dynamics.observed else 0), point)
            for name in code.spread
            for point in range(1, len(code.masses))
            for place in np.r_[dynamics.observed.get(name, dynamics.reported[name])]
        ]
        arguments = self.filter.arguments
        self._hearing = Hearing(
            *self._function.slopes[1:], arguments, arguments[code.bent], code.masses,
            np.array(spread, int).reshape(-1, 2), self.latents.observation.root, wiring.support, own,
        )  # fmt: skip
        self._at_rest: dict[str, Any] = {"jump": 0.0, "offset": 0.0, "explained": 0.0} | (
            {"spread": 0.0} if spread else {}
        )

    def parts(self) -> list:
        return [self.filter]

    def begin(self, block: Any) -> None:
        super().begin(block)
        count, self._pending = len(block.trial), -1
        self.shares, self.misfit = np.zeros((count, COMPONENTS)), np.zeros(count)
        self.means, self.sds = np.zeros((2, count, COMPONENTS, self.latents.noise_channels))
        self.predictions = Predictions(np.zeros(block.trial.observed.shape), np.zeros(count))
        self.constant[:] = self.blur[:] = 0

    def __call__(self, presentation: int, step: int, read: Reader) -> Changes:
        block, row = self.block, self.block.rows[presentation]
        if step == self.wiring.hold.start:
            return self._split(presentation, read) if block.arrives[presentation] else {}
        if step:
            return {"pace": 0.0, "stride": 0.0} if step == self._steps(row) else {}
        self.end(read)
        if block.departs[presentation]:
            self._departed = self.filter.belief.mean[:, : self.latents.size].copy()
            self.filter.predict(block.intervals[row], block.start[row], block.end[row])
            self._passage = self.filter.crossed and self.filter.crossed.transit
        changes, stride = self._pacing(presentation), self.wiring.hold.start / self._steps(row)
        listening = np.diag(block.seen[row] * block.arrives[presentation])[self._lower]
        return changes | self._at_rest | {"pace": changes["pace"] * stride, "stride": stride, "precision": listening}

    def _steps(self, row: int) -> int:
        return next(steps for time, steps in self._finer[::-1] if time <= self.block.trial.time[row])

    def _refine(self, row: int, factor: int, problem: str) -> Refine:
        time, steps = self.block.trial.time[row], min(factor * self._steps(row), limits.SWEEP_STEPS)
        finer = (*(each for each in self._finer if each[0] < time), (time, steps))
        return Refine(f"at time {time:g}, {problem}", {"finer": finer})

    def _too_fast(self, row: int) -> Refine:
        way = self._passage.way if self._passage else None
        needed = way.steps * way.pieces / self.block.pieces[self.block.rows == row][0] if way else 0
        problem = (
            "the states move too fast for the circuit to follow between samples. Check the equations and the start."
        )
        return self._refine(row, max(2, 2 ** math.ceil(math.log2(max(needed / 2 / self._steps(row), 1)))), problem)

    def diverged(self, presentation: int) -> None:
        row, way = self.block.rows[presentation], self._passage and self._passage.way
        if way and not self.excused and self._steps(row) < 4 * way.steps * way.pieces:
            raise self._too_fast(row)

    def _swept(self, row: int, units: np.ndarray) -> np.ndarray:
        """(copy, latent), how far the sweep took each copy from the model's flow, unless its steps are to blame."""
        belief, size, passage = self.filter.belief, self.latents.size, self._passage
        apart = units - (follow(passage, self._departed) if passage else self._departed)
        if self.excused or not passage:
            return np.nan_to_num(apart)
        root = belief.root[:, :size]
        spread = np.sqrt(belief.weight @ np.einsum("krc,krc->kr", root, root))
        allowed = _STRAY * spread + 1e-5 * np.maximum(np.abs(units), np.abs(self._departed)) + 1e-12
        excess = (np.abs(apart) / allowed).max(1)
        strayed = ~(excess <= 1)
        self._strays += (self.latest[0] @ strayed - self._strays) / _MEMORY
        if not strayed.any():
            return apart
        if (
            (self.filter.crossed and self.filter.crossed.split)
            or self.latents.model.dynamics.jumps_with_states
            or len(units) > 1
        ):
            if (self._strays > _OFTEN or not excess.max() < 1e4) and self._steps(row) < _AMPLE_STEPS:
                raise self._too_fast(row)
            return np.where(strayed[:, None], 0.0, apart)
        if len(passage.cuts):  # even steps' error at a switch falls only in proportion to them
            raise self._refine(
                row,
                math.ceil(min(2 * excess[0], 16)),
                "the equations have switched too sharply since the last sample for the circuit's even steps. "
                "Give the pulse as an input with hold = true and a row at each of its edges, or use the reference.",
            )
        raise self._too_fast(row)

    def _split(self, presentation: int, read: Reader) -> Changes:
        block, basis, size, filter_ = self.block, self.basis, self.latents.size, self.filter
        row, units = block.rows[presentation], joined(read, self.wiring.hidden + [READOUT] * bool(self.wiring.lag))
        units[:, self.latents.held] = 0
        moves = self._swept(row, basis.latents(units[:, :size]))
        heard, cut = joined(read, self._heard)[0], None
        if self.severed:  # a sample must not reach by splitting what its errors cannot reach
            cut = self.severed("gain", presentation).reshape(-1, len(heard))
            heard[cut[:size].all(0)] = 0
        sample = np.where(block.seen[row], heard + joined(read, self._predicted)[0], np.nan)
        surprise, errors = filter_.observe(sample, block.now[row], moves)
        self.predictions.errors[row], self.predictions.surprise[row] = errors, surprise
        errors = errors[errors == errors]
        self.misfit[row] = errors @ errors / len(errors) if len(errors) else np.nan

        slopes, shares = self._function.slopes, filter_.belief.weight
        curve = filter_.curve(self._function, block.now[row])
        curve = curve._replace(tape=slopes.tape, outputs=curve.outputs + len(slopes.rows))
        tuning = tune(curve, self._hearing, sample, filter_.belief, filter_.before)
        squares, self.blur[row] = shares @ tuning.figures
        self.constant[row], self._pending, self._start = surprise - squares, row, tuning.start

        jump, count, gain = basis.units(tuning.start), len(shares), tuning.gain
        if cut is not None:
            deaf = cut[: jump.shape[1], heard != 0].all(1)
            jump[:, deaf] = np.pad(units[filter_.belief.origin], [(0, 0), (0, jump.shape[1] - units.shape[1])])[:, deaf]
        jump[:, : units.shape[1]] -= for_copies(units, count)
        explained = tuning.explained[:, :, basis.support]
        if basis.links:
            gain, explained = np.array([*map(basis.gain, gain)]), np.array([*map(basis.explained, tuning.explained)])
        return {
            SHARES: shares,
            "jump": jump[:, self._jumps],
            "precision": tuning.precision[:, self._lower],
            "explained": explained.reshape(count, -1),
            "gain": gain.reshape(count, -1),
            "offset": tuning.offset,
            SENSORY.population: tuning.weigh.reshape(count, -1),
        } | ({"spread": tuning.spread} if tuning.spread.size else {})

    def end(self, read: Reader) -> None:
        """Close any sample whose hold has just ended."""
        if (row := self._pending) < 0:
            return
        self._pending, size, belief = -1, self.latents.size, self.filter.belief
        means = joined(read, self._shown)
        means[:, :size] = self.basis.latents(means[:, :size])
        left = np.abs(means[:, :size] - belief.mean[:, :size]) - 1e-7 * (
            np.abs(self._start[:, :size]) + np.abs(means[:, :size])
        )
        spread = np.einsum("krc,krc->kr", *[belief.root[:, :size]] * 2)
        if (
            not self.excused
            and (belief.weight[:, None] * np.maximum(left, 0) ** 2 > _UNSETTLED**2 * spread + 1e-30).any()
        ):
            tau = self.phases[1].seconds / self.phases[1].steps / self.wiring.span
            raise Refine(
                f"at time {self.block.trial.time[row]:g}, the units did not settle. "
                "Check the outputs' equations, and that their noise is not far too small.",
                {"tau": max(tau / 3, 1e-5)},
            )
        self.latest = shares, mean, sd = belief.weight, *self.filter.commit(self.block.now[row], means)
        count, width = len(shares), self.latents.noise_channels
        self.shares[row, :count], self.means[row, :count], self.sds[row, :count] = (
            shares,
            mean[:, -width:],
            sd[:, -width:],
        )
