"""Every automatic choice of method, for `fit`, `sleep`, `wake` and the reference.

A choice rests on the model's structure, on sizes, or on a comparison of likelihoods. So it repeats on any machine.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np

from pcsim.data.trial import Trial
from pcsim.discretisation.invariant import InvariantSystem
from pcsim.discretisation.latents import Clock, Latents
from pcsim.discretisation.routes import Interval
from pcsim.discretisation.varying import VaryingSystem
from pcsim.errors import ModelError, NumericalError
from pcsim.model.model import Model
from pcsim.model.spectral import SPECTRAL
from pcsim.model.unknowns import Unknowns

# Batch learning: what is chosen


@dataclass(frozen=True)
class Options:
    """How a likelihood is approximated. Equal options give the same likelihood.

    Attributes:
        gradient: "traces" perturbs a filter per entry. "adjoint", for fixed matrices, runs backwards once.
            "differences" are wide ones of the Gaussian-sum filter, which chooses its own steps and has no anchors.
        order: of the noise chains; None for exact noise.
        substeps, iterated, second_order: as in `FilterOptions`.
        start: of states with no `start_sd`. "wide" is provisional, and suits stable and unstable values alike.
        anchors: each trial's `Anchor`, or None. `places` is where each most likely began.
        first_order_traces: whether traces leave out the second order; None until that is decided.
        free: the options that `revised` may still raise. `anchorings` counts its searches for anchors.
    """

    gradient: Literal["traces", "adjoint", "differences"]
    order: int | None
    substeps: int
    iterated: bool
    second_order: bool
    start: Literal["stationary", "diffuse", "wide"]
    anchors: tuple[Any, ...]
    places: tuple[np.ndarray, ...] = field(compare=False)
    free: frozenset[str] = field(compare=False)
    anchorings: int = field(default=0, compare=False)
    first_order_traces: bool | None = None

    @property
    def settings(self) -> dict[str, Any]:
        """As a result reports them."""
        return {
            "order": self.order,
            "substeps": self.substeps,
            "iterated": self.iterated,
            "bent": self.second_order,
            "score": "sweep" if self.gradient == "adjoint" else self.gradient,
            "start": self.start,
            "anchored": any(self.anchors),
            "first-order traces": bool(self.second_order and self.first_order_traces),
        }


class Estimation(Protocol):
    """What the choices need of `estimation.likelihood.TrialsLikelihood`."""

    @property
    def unknowns(self) -> Unknowns: ...
    @property
    def trials(self) -> Sequence[Trial]: ...
    @property
    def clocks(self) -> Sequence[Clock]: ...
    @property
    def replay(self) -> object: ...
    def model(self, vector: np.ndarray, options: Options) -> Model: ...
    def value(self, vector: np.ndarray, options: Options) -> float: ...
    def anchors(self, vector: np.ndarray, options: Options) -> Sequence[tuple[Any, np.ndarray]]: ...


# Batch learning: choices by size. Each limit is on a number of filters times their `_size`.

_FEW_ENTRIES = 12  # up to here traces are kept whatever the size, since they give Fisher's curvature in full
_TRACES = 3e9  # a filter per entry, at every step; past it the adjoint pass, or first-order traces, take over
_STATIC_TRACES = 40 * _TRACES  # with no states, a filter is little more than its outputs
_DRAWN_STARTS = 2e8  # a filter per entry; far lower, since each of the `_DRAWS` is a whole climb
_FINISH = 2e10  # Fisher's curvature, or exact noise; higher, since they are worked out only at the end
_LONGER_CHAINS = 3e11  # the filters of one step; highest, since short chains change the answer itself
# A filter per pair of entries. `_size` counts neither a second-order filter's extra paths nor a circuit's steps.
_OBSERVED, _OBSERVED_SECOND_ORDER, _OBSERVED_REPLAY = 3e10, 1.5e9, 4.5e8
_DIFFERENCES = 4e9  # a Gaussian-sum filter per entry, which costs some twenty times what `_size` counts
_EFFORT, _MOST_EFFORT = 1000, 4  # entries times samples times effort; and enough for a stiff oscillator
_JOINT_ADJOINT = 2000  # entries, past which the adjoint's curvature is taken unit by unit: its solves are cubic
_DRAWS = 4  # starts from the prior; few, since each is a whole climb
_ORDERS = (2, 3, 5, 8)  # of the noise chains, tried in turn


def _size(problem: Estimation, order: int | None, model: Model | None = None) -> float:
    """Of one filter over the trials: its width cubed for each covariance, and squared for each mean.

    The width is the latents and outputs, plus 32 since small matrices are not cheap in proportion. A covariance
    is counted as settled 20 samples after a change, and each distinct interval as 8 more, for its exponential.
    """
    model = model or problem.unknowns.model
    try:
        latents = Latents(model, problem.clocks[0].tick, order)
    except ModelError:
        return math.inf
    settles = model.dynamics.invariant and not any(bumps.spacing > 1 for _, bumps in latents.bumps)
    width, covariances = latents.size + latents.observation.channels + 32.0, 0
    for trial, clock in zip(problem.trials, problem.clocks):
        gaps = np.isnan(trial.observed)
        changes = 1 + int(((gaps[1:] != gaps[:-1]).any(1) | (np.diff(clock.lengths) != 0)).sum())
        covariances += min(len(trial), changes * (20 if latents.size else 1)) if settles else len(trial)
        covariances += 8 * len(np.unique(clock.lengths))
    return float(covariances * width**3 + sum(map(len, problem.trials)) * width**2)


def first_options(
    problem: Estimation, vector: np.ndarray, order: int | None = None, resume: Mapping[str, Any] | None = None
) -> Options:
    """The cheapest that may do at `vector`. A given `order` stays; `resume` holds an earlier result's settings."""
    model, entries, resume = problem.unknowns.model, problem.unknowns.size, resume or {}
    dynamics, count = model.dynamics, len(problem.trials)
    many = dynamics.invariant and entries > _FEW_ENTRIES
    adjoint = many and entries * _size(problem, 4) > (_STATIC_TRACES if model.static else _TRACES)
    free = {
        "order": order is None and _chained(model),
        "second_order": not dynamics.linear_flow,
        "iterated": not dynamics.linear_outputs and "iterated" not in resume,
    }
    return Options(
        gradient="adjoint" if adjoint else "traces",
        order=resume.get("order", _least_order(problem, model)) if order is None else order,
        substeps=resume.get("substeps", 2),
        iterated=resume.get("iterated", False),
        second_order=resume.get("bent", False),
        start="wide" if _unset_start(model) and dynamics.weights and not resume else _start(problem, vector),
        anchors=(None,) * count,
        places=(np.zeros(dynamics.parts["states"].stop),) * count,
        free=frozenset(name for name in free if free[name]),
    )


def replay_settings(model: Model) -> dict[str, Any]:
    """To resume from. Traces must suit a circuit that integrates finely, and a rougher climb would save nothing."""
    return {} if model.linear else {"substeps": 4, "bent": not model.dynamics.linear_flow}


def tolerance(problem: Estimation, options: Options) -> float:
    """How near the optimum is worth getting, in posterior s.d. The gradient is no nearer than this."""
    model = problem.unknowns.model
    if options.first_order_traces or model.dynamics.jumps or (problem.replay and not model.linear):
        return 0.1
    return 0.02 if options.gradient == "adjoint" or problem.replay or not model.linear else 2e-4


def joint_curvature(options: Options, entries: int) -> bool:
    return options.gradient == "traces" or entries <= _JOINT_ADJOINT


def drawn_starts(problem: Estimation, options: Options) -> int:
    """How many starts may be drawn from the prior."""
    return _DRAWS if problem.unknowns.size * _size(problem, options.order) < _DRAWN_STARTS else 0


def wants_second_climb(unknowns: Unknowns, options: Options) -> bool:
    """Even if the first fits: in a small nonlinear model, a fixed state noise may let the filter leave the data.

    With no state noise at all there is one path, and white residuals show that it is the data's.
    """
    states = unknowns.model.having("state")
    fixed = any(f"{s.name}.noise" not in unknowns.quantities for s in states) and any(s.noise.any() for s in states)
    return fixed and not unknowns.model.linear and not options.first_order_traces


def finishes_by_traces(problem: Estimation, options: Options, entries: int) -> bool:
    """The adjoint's curvature lends a little information to directions that have none; that of traces does not."""
    return options.gradient == "adjoint" and entries * _size(problem, options.order) <= _FINISH


def finishes_by_mixture(problem: Estimation) -> bool:
    return circuit_belief(problem.unknowns.model) == "mixture"


def takes_differences(problem: Estimation, options: Options) -> bool:
    return problem.unknowns.size * _size(problem, options.order) <= _DIFFERENCES


def rough_effort(problem: Estimation) -> int:
    """Times the usual, for a Gaussian-sum filter whose likelihood has proved rough."""
    return max(1, min(_MOST_EFFORT, _EFFORT // (max(problem.unknowns.size, 1) * sum(map(len, problem.trials)))))


def by_differences(options: Options) -> Options:
    """The Gaussian-sum filter needs none of a single Gaussian's allowances."""
    anchors = (None,) * len(options.anchors)
    return replace(options, gradient="differences", iterated=False, second_order=False, anchors=anchors)


def starts_rough(problem: Estimation) -> bool:
    """A short record shows a split flow's roughness too faintly to be told, and the remedy then costs little."""
    return not problem.unknowns.model.dynamics.linear_flow and rough_effort(problem) == _MOST_EFFORT


def takes_exact_noise(problem: Estimation, model: Model) -> bool:
    """Whether the evidence of the fitted `model` is worked out with exact noise in place of chains."""
    return model.dynamics.invariant and _chained(problem.unknowns.model) and _size(problem, None, model) <= _FINISH


def takes_observed_curvature(problem: Estimation, options: Options, entries: int) -> bool:
    limit = _OBSERVED_REPLAY if problem.replay else _OBSERVED_SECOND_ORDER if options.second_order else _OBSERVED
    return options.gradient == "traces" and 0 < entries**2 * _size(problem, options.order) < limit


# Batch learning: choices by comparing likelihoods

_SAME = 0.1  # nats between two discretisations that count as one
_CLEAR = 2.0  # nats by which one filter is clearly better than another
_GLARING = 10.0  # nats that finer steps change when precise data show the error of a step across a jump
_ALIKE = 0.01  # nats an observation, within which the first-order filter's traces will do
_ERRATIC = 0.02  # of the misfit: far from the data a nonlinear filter is erratic, and all changes seem to matter
_ANCHORINGS = 6  # each moves the optimum and so the next anchor, which must end
# Past these steps a tick, a change in the likelihood may be only the filter's caprice, or that of a jump.
_USUAL_SUBSTEPS, _JUMPY_SUBSTEPS = 256, 16
# The squared differences of two filters' surprises and errors: their mean, and their mean over the samples that tell
# most about some entry. Within both, a single Gaussian's traces are nearly as good as the mixture's own.
_APART, _TELLING = 0.1, 0.35


def filters_alike(apart: float, telling: float) -> bool:
    return apart < _APART and telling < _TELLING


def revised(
    problem: Estimation, options: Options, vector: np.ndarray, reached: float, misfit: float, converged: bool
) -> Options:
    """The options with one change that suits `vector` better; or equal ones, if there is none.

    A climb `reached` that log likelihood there, with that `Score.misfit`; NaN and 0 if the filter failed.
    """
    model = problem.unknowns.model
    slack = 0.0 if model.linear else _ERRATIC * max(misfit, 0)
    if options.start != "stationary" and math.isfinite(reached) and (start := _start(problem, vector)) != options.start:
        return replace(options, start=start)
    if (other := with_second_order(problem, options, vector)) != options:
        return other
    if options.iterated and not converged:  # the modes jump about, which leaves the likelihood rough
        return replace(options, iterated=False, free=options.free - {"iterated"})
    if "iterated" in options.free and not options.iterated:
        # Where an output saturates, its mode is no better a guide than the prior's spread.
        at_modes = problem.value(vector, other := replace(options, iterated=True))
        if math.isnan(reached) or at_modes > (-math.inf if model.static else reached + _CLEAR):
            return other
    if problem.replay and ("order" in options.free or not model.dynamics.invariant):
        reached = problem.value(vector, options)
    if math.isfinite(reached):
        before, options = options, with_anchors(problem, options, vector)
        if options != before:
            return options
    if model.dynamics.states and not model.dynamics.invariant and _too_coarse(problem, options, vector, reached, slack):
        return replace(options, substeps=2 * options.substeps)
    if options.second_order and not converged:  # as where points straddle a jump in the flow
        return replace(options, second_order=False, free=options.free - {"second_order"})
    other, gain = _longer_chains(problem, options, vector, reached)
    if abs(gain) > _order_margin(problem, options) + slack:
        return other
    # Each such check costs as much as one of the adjoint's steps.
    return replace(options, free=options.free - {"order"}) if options.gradient == "adjoint" and converged else options


def eased(problem: Estimation, options: Options, vector: np.ndarray, reached: float) -> Options:
    """During a slow climb, a filter that may suit it better."""
    if (other := with_second_order(problem, options, vector)) != options:
        return other
    other, gain = _longer_chains(problem, options, vector, reached)
    return other if gain > _order_margin(problem, options) else options


def with_second_order(problem: Estimation, options: Options, vector: np.ndarray) -> Options:
    """Counting the flow's curvature, if the filter can bear it."""
    other = replace(options, second_order=True)
    wanted = "second_order" in options.free and not options.second_order
    return other if wanted and not math.isnan(problem.value(vector, other)) else options


def with_traces(problem: Estimation, options: Options, vector: np.ndarray) -> Options:
    """Deciding, once, whether second-order traces are too large and first-order ones much the same."""
    if not options.second_order or options.first_order_traces is not None:
        return options
    entries = problem.unknowns.size
    if entries <= _FEW_ENTRIES or entries * _size(problem, options.order) <= _TRACES:
        return replace(options, first_order_traces=False)
    gap = problem.value(vector, options) - problem.value(vector, replace(options, second_order=False))
    observations = sum(np.isfinite(trial.observed).sum() for trial in problem.trials)
    return options if math.isnan(gap) else replace(options, first_order_traces=bool(abs(gap) < _ALIKE * observations))


def with_anchors(problem: Estimation, options: Options, vector: np.ndarray) -> Options:
    """With each trial's anchor set afresh, if that changes the likelihood and does it no clear harm."""
    model = problem.unknowns.model
    if model.linear or not model.dynamics.states or options.anchorings >= _ANCHORINGS:
        return options
    anchors, places = zip(*problem.anchors(vector, options))
    options = replace(options, places=places, anchorings=options.anchorings + 1)
    if (other := replace(options, anchors=anchors)) == options:
        return options
    change = problem.value(vector, other) - np.nan_to_num(problem.value(vector, options), nan=-np.inf)
    return other if change > _SAME or -_CLEAR < change < -_SAME else options


def _too_coarse(problem: Estimation, options: Options, vector: np.ndarray, reached: float, slack: float) -> bool:
    """Whether the steps matter: past the usual number, only if they are unstable or finer ones clearly differ."""
    steps, jumps = options.substeps, problem.unknowns.model.dynamics.jumps
    if options.iterated and math.isfinite(plain := problem.value(vector, other := replace(options, iterated=False))):
        options, reached = other, plain  # modes can jump at the least change
    finer = problem.value(vector, replace(options, substeps=2 * steps))
    if abs(finer - reached) < _SAME / 10 + slack:
        return False
    if steps < (_JUMPY_SUBSTEPS if jumps else _USUAL_SUBSTEPS):
        return True
    finest = problem.value(vector, replace(options, substeps=4 * steps))
    same = max(2 * abs(finest - finer), (_CLEAR if jumps else _SAME) + slack)
    if math.isfinite(finest) and not abs(finest - reached) <= same:
        return True
    if jumps and steps < _USUAL_SUBSTEPS and min(abs(finer - reached), abs(finest - reached)) > _GLARING + slack:
        return True
    with suppress(NumericalError):
        return any(rate > steps for rate in _free_rates(problem, problem.model(vector, options), options.order))
    return False


def _free_rates(problem: Estimation, model: Model, order: int | None) -> Iterator[float]:
    """The flow's fastest rate, per tick, in each interval of a noiseless run."""
    for trial, clock in zip(problem.trials, problem.clocks):
        system = VaryingSystem(Latents(model, clock.tick, order), tolerance=1e-3)
        latent, (_, begin, end) = system.latents.given_start()[0], system.latents.drives(trial)
        for interval in map(Interval, clock.ticks - clock.lengths, clock.lengths, begin, end):
            _, passage, latent = system.route(latent, interval)
            yield passage.rate * clock.tick


def _longer_chains(problem: Estimation, options: Options, vector: np.ndarray, reached: float) -> tuple[Options, float]:
    """The next longer chains, and the nats that they gain; 0 if there are none to try."""
    if "order" not in options.free or options.order is None or options.order >= _ORDERS[-1] or math.isnan(reached):
        return options, 0.0
    least = _least_order(problem, problem.unknowns.at(vector))
    longer = replace(options, order=next(order for order in _ORDERS if order > options.order and order >= least))
    if (1 if options.gradient == "adjoint" else problem.unknowns.size) * _size(problem, longer.order) > _LONGER_CHAINS:
        return options, 0.0
    return longer, math.inf if options.order < least else problem.value(vector, longer) - reached


def _order_margin(problem: Estimation, options: Options) -> float:
    """In nats. The adjoint's many entries share the difference among them."""
    return _SAME * (problem.unknowns.size if options.gradient == "adjoint" else 2.5)


def _least_order(problem: Estimation, model: Model) -> int:
    """Oversampled output noise leaves a deep trough in the spectrum, which short chains would fill."""
    widest = max((v.smoothness for v in model.having("output") if v.kernel in ("gaussian", SPECTRAL)), default=0)
    samples = widest / min(clock.tick for clock in problem.clocks)
    return _ORDERS[int(samples > 0.7) + int(samples > 1.0)]


def _start(problem: Estimation, vector: np.ndarray) -> Literal["stationary", "diffuse"]:
    """Stationary if there are states with no `start_sd`, and the model is stable at `vector`."""
    if _unset_start(problem.unknowns.model):
        drive = np.append(problem.trials[0].inputs[0], problem.trials[0].time[0])
        # The likelihood reports values that the model cannot take.
        with np.errstate(all="ignore"), suppress(ModelError, NumericalError, np.linalg.LinAlgError):
            if InvariantSystem(Latents(problem.unknowns.at(vector), 1.0, 0), drive).stable:
                return "stationary"
    return "diffuse"


def _unset_start(model: Model) -> bool:
    return any(state.start_sd is None for state in model.having("state"))


def _chained(model: Model) -> bool:
    return any(variable.smoothness and variable.kernel == "gaussian" for variable in model.variables.values())


# The reference


def reference_method(model: Model, wanted: str) -> str:
    """The `wanted` one serves nonlinear models. Laplace's is exact for a linear model whose matrices change."""
    return "exact" if model.dynamics.invariant else "laplace" if model.linear else wanted


# Waking

SMALL = 120  # latents: past this, gains settle sooner, chains are shorter and more samples are pooled
_EXACT_TRACES = 100_000  # entries times squared latents: exact traces run a filter, with its covariance, per entry
_JOINT_ENTRIES = 500  # past this each unit keeps its own precision, since every change of weights solves with it
_REVIEWED_TRACES = 40  # entries, past which a filter for each costs more than the waking that it checks


class Pooling(NamedTuple):
    """One change of weights pools a `share` of the samples remembered, and `least` at least.

    Evidence fades quickly for the first `youth` samples.
    """

    share: float
    least: int
    youth: int


def waking_order(model: Model) -> int:
    """The longest noise chains that keep the circuit `SMALL`."""
    return next((order for order in (8, 4) if _latents(model, order) <= SMALL), 2)


def waking_filter(model: Model, spiking: bool) -> tuple[bool, bool]:
    """Whether the outputs are taken at their mode, and whether the flow is taken to second order.

    Spikes cannot carry a unit's jump or latch. At a kink's flat side, descent would never leave the prior.
    """
    return spiking or not model.dynamics.kinked_outputs, not spiking and not model.dynamics.linear_flow


def waking_traces(entries: int, latents: int) -> Literal["exact", "local"]:
    return "exact" if latents and entries * (latents + 8) ** 2 <= _EXACT_TRACES else "local"


def waking_curvature(entries: int, traces: str) -> Literal["joint", "by unit"]:
    return "joint" if traces == "exact" or entries <= _JOINT_ENTRIES else "by unit"


def waking_pooling(unknowns: Unknowns, latents: int, samples: float) -> Pooling:
    """For a learner that will have heard that many `samples` by the end of the day."""
    share, least, youth = (1 / 16, 1, 128) if not latents else (1 / 8, 1, 128) if latents <= SMALL else (1 / 5, 16, 256)
    return Pooling(share, least, min(youth, int(samples) // 4) * waking_goes_stale(unknowns, latents))


def waking_goes_stale(unknowns: Unknowns, latents: int) -> bool:
    """Whether evidence depends on the weights at which it was gathered. Only a linear regression's does not."""
    dynamics = unknowns.model.dynamics
    degree = dynamics.graph.degree(dynamics.observe.outputs, dynamics.arguments[dynamics.parts["weights"]])
    return bool(latents or degree > 1 or unknowns.size > len(unknowns.model.weights))


def review_options(unknowns: Unknowns, options: Options) -> Options:
    """A review's, given those of a batch climb. It need not be as fine, and must cost little beside waking."""
    many = unknowns.model.dynamics.invariant and unknowns.size > _REVIEWED_TRACES
    return replace(options, gradient="adjoint") if many else options


def _latents(model: Model, order: int) -> float:
    try:
        return Latents(model, 1.0, order).size
    except ModelError:
        return math.inf


# Inference by the default circuit

_MIXED = 32  # states, or unknowns that the outputs feel: each costs a piece four more paths or points


def circuit_belief(model: Model) -> Literal["mixture", "point"]:
    dynamics = model.dynamics
    return "point" if model.linear or max(dynamics.parts["states"].stop, len(dynamics.felt)) > _MIXED else "mixture"
