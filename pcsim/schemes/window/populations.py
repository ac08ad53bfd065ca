"""A window's populations, and the synapses that lie within one channel."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from pcsim.circuit.network import Population, Port, Projection
from pcsim.model.model import Model
from pcsim.model.syntax import parse_equations
from pcsim.schemes.window import ERROR, GATES, KNOWN, NOISE, PREDICTION, RELAY, RELAYED_ERROR, SENSE, STRETCHED_ERROR
from pcsim.schemes.window.layout import HASTY, TWIN, WINDOW, Lanes, Rows, Start, WindowLayout, WindowShape
from pcsim.schemes.window.levels import CLOCK, Level

TAU = 0.001  # seconds
# A step in time constants, by whether the model is linear. Scaling keeps every rate below 1, so under 2 is stable.
_STRIDE = {True: 1.8, False: 1.5}
_DAMPING = 4.0, 1.3  # ringing falls by this many e-folds in a sample, and so many more for each e-fold of its steps
_FOLLOWING = 3.0  # the slow copy's rate over the damping's
_CLAMPED = 1e-12  # an s.d. of 0 is taken as this, whose leak outweighs any synapse
# What a unit's variables are where it has no use for them.
_UNUSED = dict.fromkeys(("bias", "leak", "jolt", "present", "newest", "own", "rest", "first", "edge", "origin"), 0.0)
_UNUSED |= dict.fromkeys(("start_precision", "arrival_precision"), 0.0)
_UNUSED |= dict.fromkeys(("length", "open", "seen", "eager"), 1.0)
_SHIFTED = {"value": "earlier", "length": "earlier", "bias": "earlier_bias", "seen": "earlier_seen"}


class Joint(NamedTuple):
    """Synapses both ways between rows of `errors` and of `predictions`.

    Attributes:
        level: the one whose noise they carry, if any. The s.d. of one of its `units` then multiplies each weight.
    """

    errors: Rows
    predictions: Rows
    error_rows: np.ndarray
    prediction_rows: np.ndarray
    weights: np.ndarray
    level: Level | None
    units: np.ndarray


class Channels(WindowLayout):
    """A window whose channels are not yet joined to one another.

    If it is `whole`, each presentation fills it afresh. If it is `kicked`, its states' errors can be `given` a jump.
    """

    def __init__(
        self,
        model: Model,
        tick: float,
        shape: WindowShape,
        lanes: Lanes,
        start: Start,
        seed: int,
        whole: bool,
        kicked: bool,
    ) -> None:
        super().__init__(model, tick, shape, lanes, start)
        self.seed, self.whole, self._kicked, self._random = seed, whole, kicked, np.random.default_rng(seed)
        self.projections, self.joints = dict[str, Projection](), dict[str, Joint]()
        self._moments, self.stride = (False, True)[: 1 + bool(shape.nodes)], _STRIDE[model.linear]
        steps = np.where(lanes.kinds == HASTY, shape.steps - shape.steps // 2, shape.steps)
        damping = np.minimum((_DAMPING[0] + _DAMPING[1] * np.log(steps)) / steps, 1 / _FOLLOWING)
        self._pace = {"inertia": 1 + damping, "damping": damping / (1 + damping) / self.stride}
        self._pace |= {"following": _FOLLOWING * damping / self.stride, "eager": 1.0 * (lanes.kinds != HASTY)}
        self._add_known()
        for level in self.levels:
            {"state": self._add_state, "cause": self._add_cause, "output": self._add_output}[level.role](level)
            if level.taps:
                self._add_noise(level)
        self._add_gates()

    def noise_levels(self, model: Model) -> dict[Any, np.ndarray]:
        """The weights and leaks that follow that model's noise levels."""
        changes: dict[Any, np.ndarray] = {}
        for name, joint in self.joints.items():
            if joint.level:
                changes[name] = changes[f"{name}.back"] = joint.weights * joint.level.sd(model)[joint.units]
        for level in (level for level in self.levels if level.leak.any()):
            variance = level.sd(model) ** 2 * np.resize(level.leak, level.size)
            leak = variance[:, None] / (self.nodes.weights if level.role == "state" else 1)
            changes[self.own_errors(level).ports("leak")[0]] = leak.reshape(-1, 1, 1)
        return changes

    def project(
        self, name: str, sources: tuple[Port, ...], targets: tuple[Port, ...], pre: np.ndarray, post: np.ndarray,
        weights: Any = 1.0, **more: Any,
    ) -> None:  # fmt: skip
        weights = np.broadcast_to(weights, pre.size).astype(float)
        self.projections[name] = Projection(name, sources, targets, pre.ravel(), post.ravel(), weights, **more)

    def _place(
        self, kind: Population, name: str, owner: str, units: int, each: int = 1, *, lags: int = 0,
        moving: int | None = None, gates: Mapping[str, str] | None = None, held: Sequence[str] = (), **given: Any,
    ) -> Rows:  # fmt: skip
        """A population with `each` rows to a unit. What is `given` is a constant, or an array that it starts with."""
        start = {key: value for key, value in given.items() if isinstance(value, np.ndarray)}
        relaxes, lags, gates = bool(kind.tuned), int(lags or self.span), dict(gates or {})
        held = sorted({*kind.held, *held, *start.keys() - {"value"}})
        gates |= {gate: gate for gate in self._pace if relaxes and self.lanes.checked}
        constants = _UNUSED | {"tau": TAU, "stride": self.stride} | {k: float(v[0]) for k, v in self._pace.items()}
        constants = {key: value for key, value in (constants | given).items() if key not in (*held, *gates, "value")}
        on_enter = {
            phase: "\n".join(line for line in text.splitlines() if line.split()[0] not in constants)
            for phase, text in kind.on_enter.items()
        }
        texts = kind.equations, *on_enter.values()
        used = {name for text in texts for equation in parse_equations(text).values() for name in equation.uses}
        self.populations[name] = replace(
            kind,
            name=name,
            size=units * each * lags,
            variable=owner,
            orders=each * lags * (units // self.model.variables[owner].size if owner else 1),
            constants={key: value for key, value in constants.items() if key in used},
            held=tuple(held),
            on_enter=on_enter,
            start=start,
            tuned=tuple(variable for variable in kind.tuned if variable in held),
            lags=lags,
            moving=moving,
            links={key: Port(WINDOW, gate) for key, gate in gates.items()},
        )
        rows = np.arange(units * each)
        for variable, target in () if self.whole or lags == 1 else _SHIFTED.items():
            if target in used and variable in (*held, "value" * relaxes):
                ports, suffix = ((Port(name, variable),), (Port(name, target),)), target.removeprefix("earlier")
                self.project(f"{name}.shift{suffix}", *ports, rows, rows, shifts=-1, throughout=True)
        return Rows((name,), rows.reshape(units, each))

    def _join(self, name: str, errors: Rows, predictions: Rows, taps: np.ndarray, noise: Level | None = None) -> None:
        """Every unit's `taps` (error's row, prediction's row, lag), and the same synapses back.

        They carry that level's `noise`, which adds to what is expected; or else what that is compared with.
        """
        own, other, lag = np.nonzero(taps)
        count, post, pre = len(errors.place), errors.place[:, own].ravel(), predictions.place[:, other].ravel()
        weights, shifts = np.tile(taps[own, other, lag], count), np.tile(lag, count)
        targets, sent = errors.ports("expected" if noise else "drive"), errors.ports()
        if noise and noise.relayed:
            targets = self.values[noise.name, errors is self.errors.get((noise.name, True))].ports("expected")
        self.project(name, predictions.ports(), targets, pre, post, weights, shifts=shifts)
        back = weights if noise else -weights
        self.project(f"{name}.back", sent, predictions.ports("drive"), post, pre, back, shifts=-shifts)
        self.joints[name] = Joint(errors, predictions, post, pre, weights, noise, np.arange(count).repeat(len(own)))

    def _draws(self, *shape: int) -> np.ndarray:
        """(*shape, lane), standard normal in the twins and 0 elsewhere."""
        draws = np.zeros((*shape, self.lanes.size))
        draws[..., self.lanes.kinds == TWIN] = self._random.standard_normal((*shape, self.lanes.twins))
        return draws

    def _add_known(self) -> None:
        known = [(name, f"{name}.input", name, span) for name, span in self.model.dynamics.inputs.items()]
        if any("t" in equation.uses for equation in self.model.dynamics.equations.values()):
            known.append((CLOCK, CLOCK, "", slice(-1, None)))
        for name, population, owner, span in known:
            for at_nodes in self._moments:
                population, each = (f"{name}.path", self.shape.nodes) if at_nodes else (population, 1)
                first = self.start.drives[span].repeat(each)[:, None, None]
                rows = self._place(KNOWN, population, owner, len(first) // each, each, value=first)
                self.values[name, at_nodes] = rows

    def _add_errors(self, level: Level, at_nodes: bool, held: Sequence[str] = ()) -> Rows:
        name = f"{level.name}.path.error" if at_nodes and level.role == "cause" else f"{level.name}.error"
        if level.leak.any():
            held = [*held, "leak", *["jolt", "bias"] * bool(self.lanes.twins)]
        kind, gates = ERROR, {"open": "interval" if at_nodes else "sample"}
        if level.role == "state" and self.shape.longest:
            kind, gates = STRETCHED_ERROR, gates | {"length": "length"}
        each, lags = self.shape.nodes if at_nodes else 1, self.shape.lags
        rows = self._place(kind, name, level.variable.name, level.size, each, moving=lags, gates=gates, held=held)
        self.errors[level.name, at_nodes] = rows
        return rows

    def _add_state(self, level: Level) -> None:
        """The last node of an interval is its sample's, so it has a population of its own."""
        name, owner, size, (lags, nodes, *_), start = (
            level.name,
            level.variable.name,
            level.size,
            self.shape,
            self.start,
        )
        mean, sd, diffuse, arrival_sd = np.zeros(size), level.sd(self.model), np.zeros(size, bool), np.zeros(size)
        if not level.chain:
            span, everywhere = self.model.dynamics.states[name], np.broadcast_to(self.shape.arrival_sd, len(start.mean))
            mean, sd, diffuse, arrival_sd = (part[span] for part in (start.mean, start.sd, start.diffuse, everywhere))
        first, tethers = mean[:, None, None] + sd[:, None, None] * self._draws(size, 1), {}
        if not diffuse.all():
            tethers = {"origin": first, "start_precision": (~diffuse / sd.clip(_CLAMPED) ** 2)[:, None, None]}
        if self.tethered:
            tethers["arrival_precision"] = arrival_sd.clip(_CLAMPED)[:, None, None] ** -2
        follows = {} if self.whole else {"newest": "newest"}
        gates = follows | {"open": "state"} | ({"first": "first", "edge": "edge"} if tethers else {})
        ends = self._place(
            PREDICTION, f"{name}.prediction", owner, size, moving=lags + self.tethered, gates=gates,
            held=("leak", "bias") * bool(tethers), value=first, own=1.0, **tethers,
        )  # fmt: skip
        gates, first = follows | {"open": "interval"}, first.repeat(nodes - 1, 0)
        inner = self._place(PREDICTION, f"{name}.path", owner, size, nodes - 1, moving=lags, gates=gates, value=first)
        if follows:
            self.project(
                f"{name}.latest", ends.ports(), inner.ports("latest"), ends.place.repeat(nodes - 1), inner.place
            )
        path = Rows(ends.populations + inner.populations, np.hstack([ends.place, size + inner.place]))
        self.values[name, False], self.values[name, True] = ends, path
        taps = np.zeros((nodes, nodes, 2))
        taps[:, :, 0], taps[:, 0, 1] = self.nodes.slope[:, :-1], self.nodes.slope[:, -1]
        self._join(f"{name}.slope", self._add_errors(level, True, ("bias", "given") * self._kicked), path, taps)

    def _add_cause(self, level: Level) -> None:
        """A held noise or input jumps at a sample, so a cause there is not that of the interval's last node."""
        name, size = level.name, level.size
        for at_nodes in self._moments:
            each, gate, stem = (self.shape.nodes, "interval", f"{name}.path") if at_nodes else (1, "sample", name)
            own = stem if at_nodes else f"{name}.prediction"
            if level.relayed:
                self.values[name, at_nodes] = self._place(RELAY, own, name, size, each)
                self.errors[name, at_nodes] = self._place(RELAYED_ERROR, f"{stem}.error", name, size, each)
                continue
            given: dict[str, Any] = {"value": self.scatter[name][:, 0].repeat(each)[:, None, None]}
            given |= {"rest": given["value"]} if self.model.static else {"own": 1.0}
            gates = {"open": gate} | ({} if self.model.static else {"newest": "newest"})
            values = self._place(PREDICTION, own, name, size, each, moving=self.shape.lags, gates=gates, **given)
            self.values[name, at_nodes] = values
            self._join(f"{stem}.identity", self._add_errors(level, at_nodes), values, np.eye(each)[:, :, None])

    def _add_output(self, level: Level) -> None:
        name, size, (lags, nodes, *_) = level.name, level.size, self.shape
        sense = self._place(SENSE, f"{name}.sense", name, size, lags=lags if self.whole else 1)
        self.values[name, False] = predicted = self._place(RELAY, f"{name}.prediction", name, size, lags=lags)
        errors = self._add_errors(level, False, ("bias", "seen", "present"))
        self.project(f"{name}.sample", sense.ports(), errors.ports("given"), sense.place, errors.place)
        self.project(f"{name}.expectation", predicted.ports(), errors.ports("expected"), sense.place, errors.place)
        if nodes and self.lanes.twins:  # only for its motion
            kind = replace(RELAY, role="readout")
            self.values[name, True] = self._place(kind, f"{name}.path", name, size, nodes, lags=1)

    def _add_noise(self, level: Level) -> None:
        """Bumps that are centred before the window are frozen with it."""
        assert level.taps
        name, (nodes, sample, ahead) = level.name, level.taps
        each, lags = sample.shape[1], self.shape.lags + sample.shape[2] - 1
        given = {"open": 1.0 * (np.arange(lags)[:, None] < ahead + self.reach)} if self.lanes.checked else {}
        if self.lanes.twins:
            given["bias"] = given["value"] = self._draws(level.size * each, lags)
        units = self._place(
            NOISE, f"{name}.noise", name, level.size, each, lags=lags, moving=self.shape.lags + ahead,
            held=["jolt"] * bool(self.lanes.twins), leak=1.0, **given,
        )  # fmt: skip
        for at_nodes, taps in ((False, sample), (True, nodes * (self.tick if level.role == "state" else 1))):
            if errors := self.errors.get((name, at_nodes)):
                stem = f"{name}.path" if at_nodes and level.role == "cause" else name
                self._join(f"{stem}.noise", errors, units, taps, level)

    def _add_gates(self) -> None:
        lag = np.arange(max(population.lags for population in self.populations.values()), dtype=float)[:, None]
        given: dict[str, Any] = {
            "lag": lag,
            "newest": 1.0 * (lag == 0),
            "reach": 1.0 * self.reach,
            "length": np.ones(1),
        }
        given |= {"age": self.reach - 1.0 if self.whole else -np.ones(1), "ageing": float(not self.whole)}
        self._place(GATES, WINDOW, "", 1, lags=len(lag), tethered=float(self.tethered), **given | self._pace)
