"""A `sampled` plan on the wiring that suits spikes, with gains that allow for their noise and limits."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from pcsim.circuit.network import Changes, Port, Probe, Reader
from pcsim.gaussian.kalman import predict
from pcsim.result.estimate import Estimate
from pcsim.schemes.plan import Following
from pcsim.schemes.sampled.basis import Basis
from pcsim.schemes.sampled.gains import Gains
from pcsim.schemes.sampled.path_gains import PathGains
from pcsim.spiking.code import FAST_TRACE, Pools
from pcsim.spiking.held_wiring import DESCENT_STEP, ECHO, HOLD_SECONDS, REPORT, wire_held
from pcsim.spiking.ranges import START_UP, stages


class _Jittered:
    """A system whose latents' units each take on independent noise of s.d. `jitter` before every sample."""

    def __init__(self, system: Any, size: int, basis: Basis) -> None:
        self._system, self.jitter, self._basis = system, np.zeros(size), basis

    def __getattr__(self, name: str) -> Any:
        return getattr(self._system, name)

    def _noisier(self, step: Any) -> Any:
        return step._replace(noise=np.hstack([step.noise, self._basis.latents(np.diag(self.jitter)).T]))

    def transition(self, *interval: Any) -> Any:
        return self._noisier(self._system.transition(*interval))

    def move(self, *interval: Any) -> Any:
        return self._noisier(self._system.move(*interval))


class Held(Following):
    """`plan` is any `sampled` plan, and `gains` the part of its rule that follows the covariance.

    It is its own rule.

    Attributes:
        stage: (sample,), as in `ranges.stages`.
        reach: (stage, row of the gain), the largest correction that one s.d. of innovation has asked for.
    """

    plan: Any

    def __init__(self, plan: Any, gains: Gains, slowness: int = 1) -> None:
        super().__init__(plan)
        self.gains, self.wiring, self._inner = gains, gains.wiring, plan.rule
        self._spans = {Port(f"{name}.error"): span for name, span in gains.latents.model.dynamics.observed.items()}
        self.outputs = [port.population for port in self._spans]
        self.circuit = wire_held(self.wiring._replace(circuit=plan.circuit), self.outputs, slowness)
        self.stage, self.starts_diffuse = stages(gains.seen.any(1)), bool(gains.belief.flat.any())

        self._descends = ECHO.population in self.circuit.populations
        if isinstance(gains, PathGains):
            gains.longest_coast = 1  # spikes stray from its forecasts
        sweep, hold = (phase.steps for phase in self.wiring.circuit.phases)
        begins = sweep + (self.circuit.phases[1].name != "hold")
        stretch = 1 if self._descends else (self.circuit.steps - begins) / hold
        new = [*range(sweep), *(begins + round(k * stretch) for k in range(hold)), self.circuit.steps]
        self.renumber(new.__getitem__)
        self.probes = [self._redirected(probe) for probe in self.probes]
        self._calls = {new[step]: step for step in self._inner.steps}
        self.rule, self.steps = self, tuple(self._calls)
        self._channels = len(gains.latents.sensor)
        self.gain = np.zeros((len(self.circuit.projections["gain"].weights) // self._channels, self._channels))
        self._explained = np.zeros((self._channels, len(self.wiring.support)))
        self.reach = np.zeros((START_UP + 1, len(self.gain)))

    def _redirected(self, probe: Probe) -> Probe:
        """Estimates are read from the units that average them, and innovations from "explained" alone."""
        if probe.port.population in self.outputs and probe.port.variable == "value":
            return probe._replace(port=probe.port._replace(variable="listening"))
        if probe.port not in self.wiring.reported or probe.steps != (self.circuit.steps,):
            return probe
        ends = np.cumsum([0] + [self.circuit.populations[p.population].size for p in self.wiring.reported])
        units = np.arange(*ends[self.wiring.reported.index(probe.port) :][:2])
        return Probe(REPORT, probe.steps, units if probe.units is None else units[probe.units])

    def idle_until(self, sample: int) -> int:
        return sample

    def __call__(self, sample: int, step: int, read: Reader) -> Changes:
        if self._inner.idle_until(sample) > sample:
            changes = {}
        else:
            changes = dict(self._inner(sample, self._calls[step], self._reader(read, bool(step))))
        if "gain" in changes:
            basis = self.gains.basis
            direct = basis.direct(np.reshape(changes["gain"], self.gain.shape))
            self.gain = basis.overall(direct)
            self._explained = np.reshape(changes["explained"], self._explained.shape)
            echo = np.hstack([part[basis.support] for part in (direct, *basis.relays.values())])
            changes |= {"echo": echo.ravel()} if self._descends else {"explained": (self._explained @ echo).ravel()}
        reach = self.reach[self.stage[self.rows[sample]]]
        np.maximum(reach, np.sqrt((self.gain**2).sum(1)), out=reach)
        return changes

    def _reader(self, read: Reader, holding: bool = False) -> Reader:
        """The rule takes a sensory error's value for what is not yet explained."""

        def translated(port: Port) -> np.ndarray:
            if port not in self._spans:
                return read(port)
            if holding and self._descends:
                return read(port) - self._explained[self._spans[port]] @ read(ECHO)
            return 0 * read(port)

        return translated

    def staged(self, pools: Mapping[str, Pools]) -> dict[str, Pools]:
        """Pools whose quanta are (stage, unit), with those of each presentation instead."""
        return {name: code._replace(quantum=code.quantum[self.stage[self.rows]]) for name, code in pools.items()}

    def least_ranges(self) -> dict[str, np.ndarray | float]:
        """By population, the drive (stage, unit) that ordinary innovations ask for, whatever the data."""
        least: dict[str, np.ndarray | float] = dict.fromkeys(self.outputs, 3 / FAST_TRACE)
        reach, first = np.maximum.accumulate(self.reach[::-1])[::-1], 0
        correcting = 2 * DESCENT_STEP if self._descends else HOLD_SECONDS
        for port in self.circuit.projections["gain"].targets:
            size = self.circuit.populations[port.population].size
            seconds = correcting if Port(port.population) in self.wiring.latents else FAST_TRACE
            least[port.population], first = 2 * reach[:, first : first + size] / seconds, first + size
        return least


class HeldInference(Held):
    """`jitter` is, by population, the s.d. (stage, unit) of the noise that its spikes add at each sample.

    The gains take it for noise in the model, which keeps precise data from amplifying it. Whatever drive a
    pool reports lost widens the covariance too, so the circuit leans on new samples until it has recovered.

    Attributes:
        losses: (sample, latent), how far the loss of drive has set each unit back.
        saturated: (sample, population of `pooled`), whether it lost any.
        allowance: (sample, channel), the variance that `estimate` adds for each sample's own jitter and losses.
    """

    allowance: np.ndarray | float = 0.0

    def __init__(self, plan: Any, slowness: int = 1, jitter: Mapping[str, np.ndarray] | None = None) -> None:
        super().__init__(plan, plan.rule, slowness)
        size, ports = self.gains.latents.size, self.wiring.latents
        parts = [jitter[port.population] for port in ports] if jitter else [np.zeros((START_UP + 1, size))]
        self._jitter = np.hstack([np.zeros((START_UP + 1, 0)), *parts])
        self._system = plan.rule.system = _Jittered(plan.rule.system, size, self.gains.basis)
        self.pooled = [*(port.population for port in ports), *self.outputs]
        self._lossy = [Port(name, "lost") for name in self.pooled]
        self._firsts = np.cumsum([0] + [self.circuit.populations[name].size for name in self.pooled[:-1]])
        self.saturated = np.zeros((len(self.stage), len(self.pooled)), bool)
        self._lost = np.zeros(size + self._channels)
        self.losses, self._diffuse = np.zeros((len(self.stage), size)), np.zeros(len(self.stage), bool)
        end = (self.circuit.steps,)
        innovations = [Port(name, "explained") for name in self.outputs]
        self.probes += [Probe(port, end) for port in (*ports, *self._lossy, *innovations)]
        self._squares = np.zeros(len(self.stage))
        self._latent: list[np.ndarray] = []

    def rest_at(self, pools: Mapping[str, Pools]) -> None:
        """Start diffuse states at their pools' baselines. That changes no estimate, and saves a long jump."""
        populations, first = dict(self.circuit.populations), 0
        for name, _ in self.wiring.latents:
            population = populations[name]
            diffuse = self.gains.belief.flat[first : (first := first + population.size)].any(1)
            if diffuse.any():
                start = np.where(diffuse, pools[name].baseline, population.start["value"])
                populations[name] = replace(population, start={"value": start})
        self.circuit = replace(self.circuit, populations=populations)

    def take_over(self, other: "HeldInference", read: Reader) -> None:
        self.gains.take_over(other.gains, self._reader(read))

    def __call__(self, sample: int, step: int, read: Reader) -> Changes:
        row, gains = self.rows[sample], self.gains
        if step == 0 and gains.schedule.departs[sample]:
            gains.close(self._reader(read))
            self._diffuse[row] = gains.belief.flat.any()
            loss = self._hear_losses(max(row - 1, 0), np.concatenate([read(port) for port in self._lossy]))
            if loss.any():
                widening = np.ascontiguousarray(gains.basis.latents(np.vstack([loss, np.diag(loss) / 2])).T)
                root, _, gone = predict(*gains.belief[1:3], np.eye(len(loss)), widening)
                gains.belief = gains.belief._replace(root=root, spent=gains.belief.spent + (gone**2).sum(1))
            jitter = self._jitter[self.stage[max(row - 1, 0)]]  # the last hold's errors are still there
            if loss.any() or (jitter != self._system.jitter).any():
                self._system.jitter = jitter
                gains.take_over(gains, read)  # its gains are no longer settled
        return super().__call__(sample, step, read)

    def _hear_losses(self, row: int, lost: np.ndarray) -> np.ndarray:
        size = self.losses.shape[1]
        own, errors = np.split(lost - self._lost, [size])
        self.saturated[row] |= np.logical_or.reduceat(lost != self._lost, self._firsts)
        self._lost = lost
        self.losses[row] += own + self.gain[:size] @ errors * (FAST_TRACE / HOLD_SECONDS)
        return self.losses[row]

    def read(self, presentations: slice, recorded: Sequence[np.ndarray]) -> np.ndarray:
        shown = self.shown[presentations]
        rows, size = self.rows[presentations][shown], self.losses.shape[1]
        ends = np.concatenate(recorded[len(self.plan.probes) :], axis=2)[shown, 0]
        latent, lost, innovation = np.split(ends, [size, -self._channels], axis=1)
        if presentations.stop == len(self.rows):
            self._hear_losses(rows[-1], lost[-1])
        self._squares[rows] = (innovation**2 * self.gains.seen[rows]).sum(1)
        self._latent.append(latent)
        return super().read(presentations, recorded)

    def estimate(self) -> Estimate:
        """The free energy is read from the error units: precise senses would magnify the others' noise."""
        estimate = super().estimate()
        series = estimate.series
        series["free_energy"] = np.where(self._diffuse, series["free_energy"], self._squares / 2 + self.constants)
        series["accuracy"] = series["complexity"] - series["free_energy"]
        series["saturated"] = self.saturated.sum(1).astype(float)
        variances = self._jitter[self.stage] ** 2 + self.losses**2
        if variances.any():
            self.allowance = self._reported(variances)
            estimate.sd = np.sqrt(estimate.sd**2 + self.allowance)
        return estimate

    def _reported(self, variances: np.ndarray) -> np.ndarray:
        """What independent variances (sample, latent) of the latents' units give the reported channels."""
        latents, latent = self.gains.latents, np.concatenate(self._latent)
        model, arguments = latents.model, self.gains.basis.slopes(latents.arguments())

        def squared_slopes(row: int) -> np.ndarray:
            point = np.concatenate([arguments @ latent[row], self.plan.drive[row], model.weights])
            return (model.dynamics.readout.linearise(point)[1][:, : len(arguments)] @ arguments) ** 2

        if model.dynamics.invariant:
            return variances @ squared_slopes(0).T
        return np.array([squared_slopes(row) @ variance for row, variance in enumerate(variances)])
