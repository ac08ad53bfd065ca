"""The held circuit, sized for a trial, and its estimates."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from pcsim.circuit.network import Probe
from pcsim.data.trial import Trial
from pcsim.model.model import Model
from pcsim.result.estimate import Estimate
from pcsim.run.plan import Detail, Plan, Recording
from pcsim.schemes.held.rules import Allowance, Echo
from pcsim.schemes.held.wiring import DESCENT_STEP, held_equations, sweep_for, wire_held
from pcsim.schemes.sampled.plan import assemble, gains_for, lay_out
from pcsim.schemes.sampled.readout import SampledReadout
from pcsim.schemes.sampled.wiring import Wiring


def held(
    model: Model,
    trial: Trial,
    lookahead: int,
    order: int,
    jitter: Mapping[str, np.ndarray] | None,
    baselines: Mapping[str, np.ndarray],
    sweep_steps: int = 0,
    tau: float = DESCENT_STEP,
) -> Plan:
    """Its rules end with the `Echo`. `jitter` is that of `Allowance`, and diffuse states start at their `baselines`."""
    steps = max(sweep_steps, sweep_for(model, trial, order))
    wiring, system = lay_out(model, trial, lookahead, held_equations(model), order, tau, steps)
    gains = gains_for(wire_held(_resting(wiring, baselines)), system)
    allowance = Allowance(echo := Echo(gains, np.isfinite(trial.observed).any(1).sum()), jitter)
    return assemble(gains.wiring, [allowance, gains, echo], HeldReadout(allowance))


def _resting(wiring: Wiring, baselines: Mapping[str, np.ndarray]) -> Wiring:
    """That changes no estimate, and saves a long jump."""
    populations, first = dict(wiring.circuit.populations), 0
    for name, _ in wiring.hidden if baselines else ():
        units = populations[name]
        if (diffuse := wiring.start[2][first : (first := first + units.size)].any(1)).any():
            populations[name] = replace(
                units, start={"value": np.where(diffuse, baselines[name], units.start["value"])}
            )
    return wiring._replace(circuit=replace(wiring.circuit, populations=populations))


class HeldReadout(SampledReadout):
    """The free energy is read from the error units, since precise senses would magnify the others' noise.

    It adds two series. "saturation" is `Allowance.saturated`, and "allowance" (sample, channel) is the variance that
    the s.d.s were given for each sample's own jitter and losses.
    """

    carried = ("recent", "_owed")

    def __init__(self, allowance: Allowance) -> None:
        super().__init__(allowance.gains)
        self.allowance, self._owed = allowance, np.zeros((self.lag, self.latents.noise_channels))

    def place_probes(self, detail: Detail) -> None:
        super().place_probes(detail)
        ports = self.wiring.hidden + self.wiring.innovations[0]
        self.probes = {**self.probes, "ends": [Probe(port, self.energy_steps[-1:]) for port in ports]}

    def begin(self, block: Any) -> None:
        super().begin(block)
        self._ends = np.empty((len(block.trial), self.latents.size + block.seen.shape[1]))

    def read(self, presentations: slice, recorded: Recording) -> None:
        super().read(presentations, recorded)
        shown, rows = self.block.shown(presentations)
        self._ends[rows] = recorded["ends"][shown, 0]

    def report(self, estimate: Estimate) -> None:
        super().report(estimate)
        rule, series, (latent, innovation) = self.allowance, estimate.series, np.hsplit(self._ends, [self.latents.size])
        squares = (innovation**2 * self.block.seen).sum(1)
        series["free_energy"] = np.where(rule.diffuse, series["free_energy"], squares / 2 + series["constant"])
        series["misfit"] = squares / self.gains.scored
        series["accuracy"] = series["complexity"] - series["free_energy"]
        series["saturated"], series["saturation"] = rule.saturated.sum(1).astype(float), rule.saturated
        series["allowance"] = self._reported(rule.jitter[rule.echo.stage] ** 2 + rule.losses**2, latent)
        due, self._owed = np.vsplit(np.vstack([self._owed, series["allowance"]]), [len(latent)])
        estimate.sd = np.sqrt(estimate.sd**2 + due)

    def pending(self) -> Estimate:
        rest = super().pending()
        return replace(rest, sd=np.sqrt(rest.sd**2 + self._owed))

    def _reported(self, variances: np.ndarray, latent: np.ndarray) -> np.ndarray:
        """What independent variances (sample, latent) of the latents' units give the reported channels."""
        model, arguments = self.latents.model, self.wiring.basis.slopes(self.latents.arguments())

        def squared_slopes(row: int) -> np.ndarray:
            point = np.concatenate([arguments @ latent[row], self.block.now[row], model.weights])
            return (model.dynamics.readout.linearise(point)[1][:, : len(arguments)] @ arguments) ** 2

        if model.dynamics.invariant or not variances.any():
            return variances @ squared_slopes(0).T
        return np.array([squared_slopes(row) @ variance for row, variance in enumerate(variances)])
