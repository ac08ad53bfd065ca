"""A trial as the circuit is given it: polynomials for the senses, the known inputs and the time."""

import numpy as np

from pcsim.circuit.network import Port
from pcsim.data.trial import Trial
from pcsim.discretisation.latents import Clock
from pcsim.schemes.generalised.windows import Presentations
from pcsim.schemes.generalised.wiring import Wiring


class Stimulus:
    """`inputs` holds, by port, the derivatives that its units are given as each presentation begins.

    `senses` and `signals` (presentation, unit) are those of the outputs and of `wiring.signals`, end to end.
    """

    def __init__(self, wiring: Wiring, trial: Trial, clock: Clock) -> None:
        self.trial, self.clock, model = trial, clock, wiring.model
        _, behind, ahead, _ = wiring.shape
        self.shown = shown = Presentations(clock, ~np.isnan(trial.observed), behind, ahead, model.static)
        sensed, known = shown.polynomials(trial.observed, wiring.carried), self._known(wiring)
        found = {f"{name}.sense": sensed[:, span] for name, span in model.dynamics.observed.items()} | known
        self.inputs = {Port(name, "sample"): rows.reshape(len(shown), -1) for name, rows in found.items()}
        self.senses = sensed.reshape(len(shown), -1)
        self.signals = np.hstack([self.senses[:, :0], *(self.inputs[Port(name, "sample")] for name in known)])

    def _known(self, wiring: Wiring) -> dict[str, np.ndarray]:
        """An input's ".line" is its true course. Its ".input" is interpolated as the outputs are."""
        shown, dynamics = self.shown, wiring.model.dynamics
        held = np.array([v.hold for v in wiring.model.having("input") for _ in range(v.size)] + [False])
        now = np.column_stack([self.trial.inputs, self.trial.time])
        before = np.concatenate([now[:1], now[:-1]])
        end = np.where(held, before, now)
        slope = ((end - before) / np.where(self.clock.lengths, self.clock.lengths, 1)[:, None])[shown.rows]
        slope[:, -1], left = self.clock.tick, shown.left[:, None]
        lines = np.stack([np.where(left > 0, end[shown.rows] - slope * left, now[shown.rows]), slope], axis=2)
        # The states feel a step half a sample later than a curve through its values would suggest.
        columns = dynamics.parts["inputs"].start + np.arange(len(held))
        nodes = np.where(held & ~np.isin(columns, dynamics.readout.slopes.columns), (now + before) / 2, now)
        curves = shown.polynomials(nodes[:, :-1], max(2, wiring.carried), complete=True)
        curves[~shown.arrives] = 0
        curves[~shown.arrives, :, :2] = lines[~shown.arrives, :-1]
        found = {"clock": lines[:, -1:]}
        for name, span in dynamics.inputs.items():
            found |= {f"{name}.input": curves[:, span], f"{name}.line": lines[:, span]}
        return {port.population: found[port.population] for port in wiring.signals}
