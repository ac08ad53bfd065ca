"""The populations and projections of the `continuous` and `local` schemes.

`continuous` has a synapse for each entry of G. In `local`, errors return along the model's own links.
The error units of a noise with `lateral` are not whitened across channels: they pass on (I - Γ) ξ.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from pcsim.circuit.builder import TONIC, Builder, units
from pcsim.circuit.network import Circuit, Phase, Population, Port, at
from pcsim.discretisation.latents import per_channel
from pcsim.model.algebra import Sum
from pcsim.model.model import Model
from pcsim.model.tape import Function
from pcsim.schemes.generalised import ERROR, PREDICTION, SENSE, SIGNAL, STATIC_ERROR, STATIC_PREDICTION
from pcsim.schemes.generalised.derivatives import Generalised, Table, as_redrawn, generalise, is_redrawn
from pcsim.schemes.generalised.noises import Noise, Shape, hidden_noises
from pcsim.schemes.links import SHARED, Blocks, candidates, linked, mixed, wire_links
from pcsim.schemes.sampled.wiring import READOUT, error_population

SECONDS = 0.2  # of neural time for each sample


class Jacobians(NamedTuple):
    """Jacobians in the free units of the weighted hidden errors, the outputs, D and what is reported."""

    hidden: np.ndarray
    outputs: np.ndarray
    motion: np.ndarray
    report: np.ndarray


class FlowWiring:
    """A circuit, and what its rule needs to know of it. The free units are those with a state of their own.

    Attributes:
        signals: the ports that carry known inputs and time.
        free: where the free units lie among `own`, the prediction units' states end to end.
        heads: which free units are the states' values; each of the rest has one hidden error unit.
        shares: by hidden error unit, the independent values per tick that weigh its square in F.
        depth: how many hidden errors at most depend on one another in turn.
        lower: the pattern of the "precision" synapses.

    `seen` is the trial's (sample, output channel) mask of what is not missing.
    """

    def __init__(self, model: Model, tick: float, shape: Shape, tau: float, local: bool, seen: np.ndarray) -> None:
        self.model, self.tick, self.shape, self.tau, self.local = model, tick, shape, tau, local
        self.orders, self.carried = shape.order + 1, shape.behind + shape.ahead + 1
        self.static, self._builder = shape.static, Builder(tau=tau)
        self.noises = hidden_noises(model, tick, shape)
        self.shares = self.by_error([1.0 if local else noise.share for noise in self.noises.values()])
        self.redrawn = any(map(is_redrawn, self.noises.values()))
        self.signals: list[Port] = []
        self.hidden: list[Port] = []
        self.hidden_scales = np.empty(0)
        self._drives: list[Sum] = []  # of the hidden error units
        self._whitening: dict[Port, np.ndarray] = {}  # for linked error units, a triangular root of I - Γ

        graph, (known, lines) = self._builder.graph, self._add_signals()
        own = self._add_predictions()
        equations = generalise(model, graph, tick, self.noises, own, known, None if local else lines)
        self._wire_predictions(equations)
        self.depth = (self.orders + 1) * len(self.own) * local
        hidden = [item for noise in self.noises.values() for item in self._add_errors(noise, equations)]
        self._add_senses(seen)
        ends = np.cumsum([0] + [self._builder.size([port]) for port in self.sensory + self.hidden])
        spans = zip(self.sensory + self.hidden, map(slice, ends, ends[1:]))
        self._whiten: Blocks = [(span, self._whitening[port]) for port, span in spans if port in self._whitening]
        self._colour: Blocks = [(span, np.linalg.inv(matrix)) for span, matrix in self._whiten]
        values = {name: equations.drives[name] + np.where(equations.free[name], own[name], 0) for name in own}
        outputs = list(_joined({name: values[name] for name in model.dynamics.observed}))
        symbols = list(_joined(own)[self.free])
        if local:
            self._return_errors(self._drives, outputs, symbols)
        else:
            self._add_gain(len(hidden) + len(outputs))

        report = self._report(equations, values, own | known)
        parts = [hidden, outputs, list(_joined(equations.motions)[self.free]), report]
        self._ends = np.cumsum([len(part) for part in parts])[:-1]
        # The last argument is unused; it gives one to a model with nothing to infer.
        arguments = [*symbols, *self._signal_symbols, *graph.symbols(1)]
        self._function = Function(graph, arguments, [item for part in parts for item in part], len(symbols))
        self._unweighted = Function(graph, arguments, list(_joined(equations.errors)))
        self._unheard = self._by_draws(equations, own | known, arguments) if self.redrawn and not shape.ahead else None

    def _by_draws(self, equations: Generalised, units: Table, arguments: list[Sum]) -> tuple[Function, int]:
        """The report, with slopes in the white causes' standard draws for the coming interval; and their number."""
        graph, errors = self._builder.graph, dict(equations.errors)
        draws: list[Sum] = []
        for name, noise in self.noises.items():
            if is_redrawn(noise):
                draws += list(own := graph.symbols(len(noise.channels)))
                errors[name] = np.full(errors[name].shape, graph.constant(0))
                errors[name][:, 0] = [graph.total(own, row) for row in noise.mixing]
        report = list(_joined(as_redrawn(self.model, graph, self.noises, errors, units, 1)))
        return Function(graph, [*draws, *arguments], report, len(draws)), len(draws)

    def _wire_predictions(self, equations: Generalised) -> None:
        self.own = [Port(f"{name}.prediction", "own") for name in equations.free]
        self.free = np.flatnonzero(_joined(equations.free))
        heads = {name: np.zeros_like(free) for name, free in equations.free.items()}
        for name, head in heads.items():
            head[:, 0] = name in self.model.dynamics.states
            for port, sums in (("drive", equations.drives[name]), ("motion", equations.motions[name])):
                self._builder.wire(f"{name}.{port}", [Port(f"{name}.prediction", port)], list(sums.ravel()), name)
        self.heads = _joined(heads)[self.free]
        if not self.model.linear:
            self._builder.project("nudge", [TONIC], at(self.own, "nudge"), 0 * self.free, self.free, 0.0 * self.free)

    def _report(self, equations: Generalised, values: Table, symbols: Table) -> list[Sum]:
        """The reported channels. Where a white cause shows late, read-out units hold them."""
        if not self.redrawn:
            noiseless = values | {name: equations.drives[name] for name in self.model.dynamics.observed}
            return [item for table in noiseless.values() for item in table[:, 0]]
        graph, ahead = self._builder.graph, self.shape.ahead
        report = list(_joined(as_redrawn(self.model, graph, self.noises, equations.errors, symbols, ahead)))
        self._builder.place(units("readout", "value = drive"), READOUT.population, len(report))
        self._builder.wire("readout", [READOUT._replace(variable="drive")], report)
        return report

    def _add_gain(self, errors: int) -> None:
        pattern = np.zeros((self._builder.size(self.own), errors))
        pattern[self.free] = 1
        self._builder.connect(
            "gain", self._passed_on(self.sensory + self.hidden), at(self.own, "gain"), 0 * pattern, pattern
        )

    def _link(self, port: Port, links: np.ndarray, pattern: np.ndarray, whitening: np.ndarray) -> None:
        """Have error units inhibit each other by Γ, at every order."""
        self._builder.add(errors := linked(self._builder.populations[port.population]))
        variable, each = self.model.variables[errors.variable], np.eye(errors.orders)
        wire_links(self._builder, variable, port, per_channel(-links, each), per_channel(pattern, each))
        self._whitening[port] = whitening

    def _passed_on(self, errors: list[Port]) -> list[Port]:
        return [port._replace(variable=SHARED) if port in self._whitening else port for port in errors]

    def whitened(self, values: np.ndarray) -> np.ndarray:
        """The whitened errors that these values (..., unit) of the error units stand for, sensory then hidden."""
        return mixed(values.T, self._whiten).T

    def precision_weights(self, whiten: np.ndarray) -> np.ndarray:
        """The matrix of the "precision" synapses, which leave to the links what they can of `whiten`."""
        return mixed(whiten, self._colour)

    def gain_weights(self, gain: np.ndarray) -> np.ndarray:
        """The "gain" synapses for G, (free unit, whitened error)."""
        return mixed(gain.T, self._colour).T.ravel()

    def units_of(self, names: list[str]) -> np.ndarray:
        """Which free units serve these variables."""
        own = [self._builder.populations[port.population] for port in self.own]
        return np.repeat([units.variable in names for units in own], [units.size for units in own])[self.free]

    def by_error(self, values: list[float]) -> np.ndarray:
        """A value for each noise, repeated for each of its error units."""
        return np.repeat(values, [len(n.channels) * n.orders for n in self.noises.values()]).astype(float)

    def _add_error(self, name: str, size: int, variable: str, orders: int) -> Port:
        return self._builder.place(STATIC_ERROR if self.static else ERROR, name, size, variable, orders=orders)

    def _add_signal(self, name: str, size: int, orders: int, variable: str, kind: Population = SIGNAL) -> Port:
        """Units that are given a polynomial as each presentation begins, and carry it forward."""
        port = self._builder.place(kind, name, size * orders, variable, orders=orders)
        if orders > 1:
            shift = per_channel(np.eye(size), np.eye(orders, k=1))
            self._builder.connect(f"{name}.shift", [port], [port._replace(variable="next")], shift)
        return port

    def _add_signals(self) -> tuple[Table, Table]:
        self._signal_symbols: list[Sum] = []

        def add(name: str, size: int, orders: int, variable: str) -> np.ndarray:
            port = self._add_signal(name, size, orders, variable)
            symbols = self._builder.symbols(port)
            self.signals.append(port)
            self._signal_symbols += list(symbols)
            return symbols.reshape(size, orders)

        inputs = self.model.having("input")
        known = {v.name: add(f"{v.name}.input", v.size, max(2, self.carried), v.name) for v in inputs}
        lined = inputs if self.model.dynamics.states and not self.local else []
        lines = {v.name: add(f"{v.name}.line", v.size, 2, v.name) for v in lined}
        if any("t" in equation.uses for equation in self.model.dynamics.equations.values()):
            known["t"] = lines["t"] = add("clock", 1, 2, "")
        return known, lines

    def _add_predictions(self) -> Table:
        own, kind = {}, STATIC_PREDICTION if self.static else PREDICTION
        kind = kind if self.model.linear else replace(kind, equations=f"{kind.equations} + nudge")
        for v in self.model.having("state", "cause", "output"):
            orders = self.orders + (v.role == "state")
            port = self._builder.place(kind, f"{v.name}.prediction", v.size * orders, v.name, orders=orders)
            own[v.name] = self._builder.symbols(port._replace(variable="own")).reshape(v.size, orders)
        return own

    def _add_errors(self, noise: Noise, equations: Generalised) -> list[Sum]:
        name, graph = noise.variable.name, self._builder.graph
        errors, unmix = equations.errors[name].ravel(), np.tril(np.linalg.inv(noise.mixing))

        def weighted(across: np.ndarray) -> tuple[list[Sum], np.ndarray]:
            weights = per_channel(across, np.tril(np.linalg.inv(noise.root)))
            weights *= 1.0 if self.local else noise.share**0.5
            return [graph.total(errors[row != 0], row[row != 0]) for row in weights], weights.diagonal()

        whitened, scales = weighted(unmix)
        drives = weighted(np.diag(1 / noise.scale))[0] if noise.variable.lateral else whitened
        port = self._add_error(error_population(noise.variable), len(drives), name, noise.orders)
        self._builder.wire(f"{name}.equation", [port._replace(variable="drive")], drives, name)
        if noise.variable.lateral:
            self._link(port, *noise.links(), unmix * noise.scale)
        self.hidden.append(port)
        self._drives += drives
        self.hidden_scales = np.append(self.hidden_scales, scales)
        return whitened

    def _add_senses(self, seen: np.ndarray) -> None:
        outputs, self.sensory, self.senses = self.model.having("output"), [], []
        crossed = []  # whether an output's "precision" must cross its channels
        for v in outputs:
            sense = self._add_signal(f"{v.name}.sense", v.size, self.carried, v.name, SENSE)
            expected = per_channel(np.eye(v.size), np.eye(self.carried, self.orders))
            self._builder.connect(
                f"{v.name}.expected", [Port(f"{v.name}.prediction")], [sense._replace(variable="expected")], expected
            )
            self.senses.append(sense)
            self.sensory.append(self._add_error(f"{v.name}.error", v.size * self.orders, v.name, self.orders))
            if v.lateral and v.name not in self.noises:
                self._link(self.sensory[-1], v.lateral.value, candidates(v), np.linalg.inv(v.mixing) * v.noise)
            own = seen[:, self.model.dynamics.observed[v.name]]
            # Γ is the precision of all the channels together, and not of some of them.
            crossed.append(bool(v.lateral) and (v.name in self.noises or (own != own[:, :1]).any()))
        owner = np.repeat(np.arange(len(outputs)), [v.size for v in outputs])
        joined = (
            np.eye(len(owner), dtype=bool) | (owner == owner[:, None]) & np.array(crossed)[owner] | (not self.local)
        )
        self.lower = np.tril(per_channel(joined, np.ones((self.orders, self.orders), bool)))
        pattern = self.lower @ per_channel(np.eye(len(owner)), np.eye(self.orders, self.carried))
        mismatches = at(self.senses, "mismatch")
        self._builder.connect("precision", mismatches, at(self.sensory, "drive"), np.zeros(pattern.shape), pattern)

    def _return_errors(self, hidden: list[Sum], outputs: list[Sum], symbols: list[Sum]) -> None:
        """Wire -∂F/∂μ: each error goes back to the units that its equation reads."""
        builder, graph = self._builder, self._builder.graph
        weighted = [
            builder.place(units("dendrite", "value = drive"), f"{v.name}.weighted", v.size * self.orders, v.name)
            for v in self.model.having("output")
        ]
        drives = at(weighted, "drive")
        builder.connect("weighted", self._passed_on(self.sensory), drives, np.zeros(self.lower.shape), self.lower.T)
        errors = np.concatenate([builder.symbols(port) for port in weighted + self._passed_on(self.hidden)])
        returning: dict[int, list[Sum]] = {}
        for error, gradient in zip(errors, graph.gradients(outputs + [-item for item in hidden], symbols)):
            for k, slope in gradient.items():
                returning.setdefault(self.free[k], []).append(slope * error)
        first = 0
        for port in self.own:
            population = builder.populations[port.population]
            sums = [graph.total(returning.get(first + k, [])) for k in range(population.size)]
            builder.wire(f"{population.variable}.ascent", [port._replace(variable="gain")], sums, population.variable)
            first += population.size

    def slopes(self, units: np.ndarray, signals: np.ndarray) -> Jacobians:
        """At these values of the free units and the signals."""
        return Jacobians(*np.split(self._function.linearise(_point(units, signals))[1], self._ends))

    def unheard(self, units: np.ndarray, signals: np.ndarray) -> np.ndarray | float:
        """By reported channel, the s.d. from white causes whose draw no sample has yet shown."""
        if self._unheard is None:
            return 0.0
        function, draws = self._unheard
        return np.linalg.norm(function.linearise(np.append(np.zeros(draws), _point(units, signals)))[1], axis=1)

    def values(self, units: np.ndarray, signals: np.ndarray) -> list[np.ndarray]:
        """The weighted hidden errors and the generalised outputs, at each row of `units`."""
        return np.split(self._function(_point(units, signals)), self._ends, axis=-1)[:2]

    def motion(self, units: np.ndarray, signals: np.ndarray) -> np.ndarray:
        """The states' motion per tick, at each row of `units`."""
        return np.split(self._function(_point(units, signals)), self._ends, axis=-1)[2][..., self.heads]

    def fault(self, units: np.ndarray, signals: np.ndarray) -> str:
        return self._function.fault(_point(units, signals)) or "an equation diverged"

    def at_rest(self, states: np.ndarray, signals: np.ndarray) -> np.ndarray:
        """The free units' values at these states, with every hidden error zero."""
        units = np.zeros(len(self.free))
        units[self.heads] = states
        # Each error is its own unit less a function of earlier ones.
        for _ in range(self.depth):
            errors = self._unweighted(_point(units, signals))
            units[~self.heads] -= np.nan_to_num(errors, posinf=0, neginf=0)
        return units

    def circuit(self, steps: int, units: np.ndarray, seconds: float) -> Circuit:
        """With `steps` a sample, and the free units starting at `units`."""
        populations = self._builder.populations
        sizes = [populations[port.population].size for port in self.own]
        start = np.zeros(sum(sizes))
        start[self.free] = units
        for port, values in zip(self.own, np.split(start, np.cumsum(sizes))):
            variable = "origin" if self.static else "own"
            self._builder.add(replace(populations[port.population], start={variable: values}))
        return self._builder.circuit([Phase("flow", seconds, steps)], {"pace": 0.0, "rate": 1 / seconds})


def _point(units: np.ndarray, signals: np.ndarray) -> np.ndarray:
    point = np.zeros((*units.shape[:-1], units.shape[-1] + len(signals) + 1))
    point[..., : units.shape[-1]], point[..., units.shape[-1] : -1] = units, signals
    return point


def _joined(table: Table) -> np.ndarray:
    return np.concatenate([part.ravel() for part in table.values()] or [np.empty(0)])
