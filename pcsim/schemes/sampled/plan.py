"""The `sampled` circuit set up for a trial, and its estimates read from the units."""

import math
from collections.abc import Sequence

import numpy as np

from pcsim._kernels import narrow
from pcsim.circuit.network import Port, Probe
from pcsim.data.trial import Trial
from pcsim.discretisation.invariant import InvariantSystem
from pcsim.discretisation.latents import Clock, Latents
from pcsim.discretisation.varying import VaryingSystem
from pcsim.errors import InputError
from pcsim.gaussian.record import check_lookahead
from pcsim.model.generalised import motion
from pcsim.model.model import Model
from pcsim.result.estimate import Estimate
from pcsim.schemes.marginal import passed_on, unabsorbed
from pcsim.schemes.plan import Plan
from pcsim.schemes.sampled import schedule as timing
from pcsim.schemes.sampled.gains import Gains, InvariantGains
from pcsim.schemes.sampled.path_gains import PathGains
from pcsim.schemes.sampled.wiring import CLOCK, PHASE_SECONDS, PRIOR, READOUT, wire_sampled
from pcsim.support import limits
from pcsim.support.checks import number, whole_number
from pcsim.support.rows import distinct_rows


class SampledPlan(Plan):
    """Settings:

    order: how many derivatives each Gaussian-kernel noise carries.
    tau: the units' time constant in seconds: 0.004, or 0.002 where errors have further to fall.
    sweep_steps: integration steps between samples; by default as many as the model's rates need.
    """

    rule: Gains

    def __init__(
        self,
        model: Model,
        trial: Trial,
        lookahead: int,
        *,
        order: int = 8,
        tau: float | None = None,
        sweep_steps: int = 0,
    ) -> None:
        self.model, self.trial, self.lag = model, trial, min(lookahead, len(trial) - 1)
        dynamics = model.dynamics
        clock = Clock(trial.time)
        self.latents = latents = Latents(model, clock.tick, whole_number("order", order, 0, 16))
        check_lookahead(self.lag, latents.noise_channels, latents.size)
        self.schedule = schedule = timing.Schedule(clock, bridge=not model.static)
        self.rows, self.shown = schedule.rows, schedule.arrives
        self.drive = latents.drives(trial)[0]

        linear = InvariantSystem(latents, self.drive[0]) if dynamics.linear else None
        longest = schedule.lengths.max() * clock.tick
        needed = timing.sweep_steps(latents, linear.rates if linear else np.empty(0), longest)
        sweep = whole_number("sweep_steps", sweep_steps) or max(needed, 0 if dynamics.invariant else 16)
        if sweep > limits.SWEEP_STEPS:
            raise InputError(
                f"the circuit would take {sweep:.3g} steps between samples, past the limit of "
                f"{limits.SWEEP_STEPS:,}. Write its fastest states as causes, and its roughest noise as white."
            )
        start = linear.start(self.drive[0]) if linear else latents.given_start()
        tau = timing.time_constant(latents, start, linear) if tau is None else number("tau", tau, 1e-5, 0.008)
        hold = math.ceil(PHASE_SECONDS / tau - 1e-9)
        self.wiring = wiring = wire_sampled(latents, start[0], self.lag, tau, sweep, hold, self.drive[0])
        self.circuit = wiring.circuit
        self._system = linear if linear and dynamics.invariant else VaryingSystem(latents, tolerance=1e-6)
        self._start = start
        self.rule = self.rule_for(trial, clock)
        self.inputs = self._inputs()
        self.trace_steps = tuple(range(sweep, sweep + hold + 1))
        self._place_probes()

        width, orders = latents.noise_channels, 1 if model.static else 7 if dynamics.invariant else 5
        self._mean, self._motion = (np.empty((len(trial) + self.lag, width)), np.empty((len(trial), orders, width)))
        # The settled sensory and prior half squares, the sensor's log normaliser, and the hold's mean energy.
        self._series = np.empty((4, len(trial)))
        self._noise_orders, drift = [latents.arguments()[dynamics.parts["noises"]]], latents.noise_flow()[0]
        while len(self._noise_orders) < orders:
            self._noise_orders.append(self._noise_orders[-1] @ drift)

    def _place_probes(self) -> None:
        wiring, dynamics, held, end = (self.wiring, self.model.dynamics, self.trace_steps, self.trace_steps[-1:])
        first = np.cumsum([0] + [self.circuit.populations[port.population].size for port in wiring.latents])
        supports = [wiring.support[(wiring.support >= a) & (wiring.support < b)] - a for a, b in zip(first, first[1:])]
        self._groups = {
            "mismatch": [Probe(Port(f"{name}.sense", "mismatch"), held) for name in dynamics.observed],
            "prior": [Probe(PRIOR, held)] if len(wiring.support) else [],
            "moved": [Probe(p._replace(variable="moved"), held, u) for p, u in zip(wiring.latents, supports) if len(u)],
            "latent": [Probe(port, end) for port in wiring.latents],
            "now": [Probe(port, end) for port in wiring.reported],
            "earlier": [Probe(READOUT, end)] if self.lag else [],
        }
        self.probes = [probe for group in self._groups.values() for probe in group]

    def excuse(self) -> None:
        if isinstance(self.rule, PathGains):
            self.rule.lesioned = True

    def rule_for(self, trial: Trial, clock: Clock) -> Gains:
        """A rule at the model's start, for a trial that is presented on `schedule`."""
        parts = self.latents, self.wiring, trial, clock, self.schedule, self._start, self.lag
        if isinstance(self._system, InvariantSystem):
            (fixed := InvariantGains(*parts)).follow(self._system)
            return fixed
        (varying := PathGains(*parts)).follow(self._system, trial)
        return varying

    def _inputs(self) -> dict[Port, np.ndarray]:
        dynamics, schedule, rows = self.model.dynamics, self.schedule, self.rows
        observed = np.nan_to_num(self.trial.observed[rows])
        inputs = {Port(f"{name}.sense"): observed[:, span] for name, span in dynamics.observed.items()}
        now, start, end = (drive[rows] for drive in self.latents.drives(self.trial))
        change = (end - start) / schedule.pieces[:, None]
        reached = np.where(schedule.arrives[:, None], now, start + schedule.share[:, None] * (end - start) + change)
        spans = {f"{name}.input": span for name, span in dynamics.inputs.items()} | {CLOCK.population: slice(-1, None)}
        for name, span in spans.items():
            if name in self.circuit.populations:
                inputs[Port(name, "slope")], inputs[Port(name, "sample")] = (
                    change[:, span] / PHASE_SECONDS,
                    reached[:, span],
                )
        return inputs

    def read(self, presentations: slice, recorded: Sequence[np.ndarray]) -> np.ndarray:
        shown, taken = self.shown[presentations], iter(recorded)
        rows = self.rows[presentations][shown]
        energy = np.zeros((len(shown), len(self.trace_steps)))
        if not len(rows):
            return energy
        keep = slice(None) if shown.all() else shown

        def gather(count: int) -> np.ndarray:
            parts = [next(taken)[keep] for _ in range(count)] or [np.zeros((len(rows), 1, 0))]
            return parts[0] if len(parts) == 1 else np.concatenate(parts, axis=2)

        mismatch, prior, moved, latent, now, earlier = (gather(len(group)) for group in self._groups.values())
        width = now.shape[2]
        self._mean[rows] = (earlier if self.lag else now)[:, 0, -width:]
        self._last = np.append(now[-1], earlier[-1]).reshape(-1, width)[: self.lag][::-1]
        latent = self.wiring.basis.latents(latent[:, 0])
        self._final = latent[-1]
        noises = np.stack([latent @ order.T for order in self._noise_orders], axis=1)
        states = latent[:, self.latents.states]
        self._motion[rows] = motion(self.model.dynamics, self.model.weights, states, noises, self.drive[rows])

        sensory, constant = self._sensory(mismatch, self.rule.seen[rows])
        complexity = 0.5 * np.einsum("sku,sku->sk", prior, moved)
        trace = sensory + complexity
        if passed_on(self.latents):
            trace = complexity + self._unabsorbed(rows, latent, mismatch, moved)
        energy[keep] = trace
        action = (trace.sum(1) - (trace[:, 0] + trace[:, -1]) / 2) / (trace.shape[1] - 1)
        self._series[:, rows] = sensory[:, -1], complexity[:, -1], constant, action
        return energy

    def _sensory(self, mismatch: np.ndarray, seen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Half the squared errors in units of the sensor's noise, and that noise's log normaliser."""
        sensor, half_log_tau = self.latents.sensor, 0.5 * math.log(2 * math.pi)
        if not np.tril(sensor, -1).any():
            weighted = np.einsum("sku,sku,su->sk", mismatch, mismatch, seen / sensor.diagonal() ** 2)
            return 0.5 * weighted, seen @ (np.log(sensor.diagonal()) + half_log_tau)
        squares, constant = np.empty(mismatch.shape[:2]), np.empty(len(seen))
        first, kind = distinct_rows(seen)
        for k, present in enumerate(seen[first]):
            root = narrow(sensor[present])
            squares[kind == k] = ((mismatch[kind == k][..., present] @ np.linalg.inv(root).T) ** 2).sum(2)
            constant[kind == k] = (np.log(root.diagonal()) + half_log_tau).sum()
        return 0.5 * squares, constant

    def _unabsorbed(self, rows: np.ndarray, latent: np.ndarray, mismatch: np.ndarray, moved: np.ndarray) -> np.ndarray:
        """The sensory half squares as in `passed_on`, with what that adds to the prior's. `latent` is settled."""
        latents, seen = self.latents, self.rule.seen[rows]
        own = np.r_[tuple(source.span for source in passed_on(latents))]
        arguments, weights = latents.arguments(), np.tile(self.model.weights, (len(rows), 1))
        slopes = self.model.dynamics.observe.linearise(np.hstack([latent @ arguments.T, self.drive[rows], weights]))[1]
        slopes = slopes[..., : len(arguments)] @ arguments[:, own]
        noises = moved @ self.wiring.basis.latents(np.eye(latents.size)[self.wiring.support])[:, own]
        squares, (first, kind) = -(noises**2).sum(2), distinct_rows(seen)
        for k, present in enumerate(seen[first]):
            whiten, alike = np.linalg.inv(narrow(latents.sensor[present])), kind == k
            errors = np.concatenate([mismatch[alike][..., present] @ whiten.T, -noises[alike]], axis=2)
            prior = np.tile(np.eye(len(own)), (alike.sum(), 1, 1))
            squares[alike] += (unabsorbed(errors, np.hstack([whiten @ slopes[alike][:, present], prior])) ** 2).sum(2)
        return 0.5 * squares

    def estimate(self) -> Estimate:
        rule, count = self.rule, len(self.trial)
        if isinstance(rule, PathGains):
            rule.settle(self._final)
        self._mean[count:] = self._last
        sensory, prior, normaliser, action = self._series
        self.constants = constant = rule.constant - self.trial.log_jacobian
        self.actions = action + constant
        energy, accuracy = (sensory + prior + constant, self.trial.log_jacobian - sensory - normaliser - rule.blur)
        return Estimate(
            self._mean[self.lag :],
            rule.finish(),
            {"free_energy": energy, "accuracy": accuracy, "complexity": energy + accuracy},
            {"free_action": float(self.actions.sum())},
            self._motion,
        )
