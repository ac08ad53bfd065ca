"""A trial as the circuit is given it: polynomials for the senses, the known inputs and the time."""

import numpy as np

from pcsim.circuit.network import Port
from pcsim.data.trial import Trial
from pcsim.schemes.generalised.pulses import check_pulses
from pcsim.schemes.generalised.windows import Presentations
from pcsim.schemes.generalised.wiring import FlowWiring


class Stimulus(Presentations):
    """`inputs` holds, by port, the derivatives that its units are given as each presentation begins.

    Attributes:
        senses, signals: (presentation, unit), those of the outputs and of `wiring.signals`, end to end.
        samples: (sample, row of its window, channel), 0 where missing.
    """

    def __init__(self, wiring: FlowWiring, trial: Trial, lengths: np.ndarray, new: slice) -> None:
        model = wiring.model
        check_pulses(model, trial, wiring.local)
        super().__init__(trial, lengths, new, wiring.shape.behind, wiring.shape.ahead, wiring.static)
        self.samples = self.around(np.nan_to_num(trial.observed), 0.0)
        sensed, known = self.polynomials(self.samples, wiring.carried), self._known(wiring, trial, lengths, new)
        found = {f"{name}.sense": sensed[:, span] for name, span in model.dynamics.observed.items()} | known
        self.inputs = {Port(name, "sample"): rows.reshape(len(self), -1) for name, rows in found.items()}
        self.senses = sensed.reshape(len(self), -1)
        self.signals = np.hstack([self.senses[:, :0], *(self.inputs[Port(name, "sample")] for name in known)])

    def _known(self, wiring: FlowWiring, trial: Trial, lengths: np.ndarray, new: slice) -> dict[str, np.ndarray]:
        """An input's ".line" is its true course. Its ".input" is interpolated as the outputs are."""
        dynamics, rows = wiring.model.dynamics, new.start + self.rows
        if not wiring.signals:
            return {}
        held = np.array([v.hold for v in wiring.model.having("input") for _ in range(v.size)] + [False])
        now = np.column_stack([trial.inputs, trial.time])
        before = np.concatenate([now[:1], now[:-1]])
        end = np.where(held, before, now)
        slope = ((end - before) / np.where(lengths, lengths, 1)[:, None])[rows]
        slope[:, -1], left = wiring.tick, self.left[:, None]
        lines = np.stack([np.where(left > 0, end[rows] - slope * left, now[rows]), slope], axis=2)
        # The states feel a step half a sample later than a curve through its values would suggest.
        columns = dynamics.parts["inputs"].start + np.arange(len(held))
        nodes = np.where(held & ~np.isin(columns, dynamics.readout.slopes.columns), (now + before) / 2, now)
        curves = self.polynomials(self.around(nodes[:, :-1], 0.0), max(2, wiring.carried), complete=True)
        curves[~self.arrives] = 0
        curves[~self.arrives, :, :2] = lines[~self.arrives, :-1]
        found = {"clock": lines[:, -1:]}
        for name, span in dynamics.inputs.items():
            found |= {f"{name}.input": curves[:, span], f"{name}.line": lines[:, span]}
        return {port.population: found[port.population] for port in wiring.signals}
