"""A model's variables and parameters, with every default filled in."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from pcsim.errors import ModelError
from pcsim.model.schema import LogNormal, ModelTable, Normal, VariableTable
from pcsim.model.syntax import Equation
from pcsim.support import limits

Role = Literal["state", "cause", "output", "input"]

_CALLED = {"state": "a state", "cause": "a cause", "output": "an output", "input": "a known input"}
_NOISE_KEYS = {"noise", "smoothness", "kernel", "lateral"}
_KEYS: dict[Role, set[str]] = {
    "state": {"size", "start", "start_sd", *_NOISE_KEYS},
    "cause": {"size", *_NOISE_KEYS},
    "output": {"size", "columns", "transform", "floor", *_NOISE_KEYS},
    "input": {"size", "columns", "transform", "hold", "levels"},
}


@dataclass(frozen=True, eq=False)
class Parameter:
    """An array of weights. Entries whose prior `sd` is above 0 are learnt."""

    value: np.ndarray
    mean: np.ndarray
    sd: np.ndarray
    init: np.ndarray | None = None
    prune: bool = False

    @property
    def learnt(self) -> np.ndarray:
        return self.sd > 0


@dataclass(frozen=True, eq=False)
class Variable:
    """A state, cause, observed output or known input. Arrays have one entry per channel."""

    name: str
    role: Role
    size: int
    columns: tuple[str, ...]
    noise: np.ndarray
    smoothness: float
    kernel: str
    floor: float
    lateral: Parameter | None
    start: np.ndarray | None
    start_sd: np.ndarray | None
    transform: str | None
    hold: bool
    levels: tuple[float | str, ...] | None

    @property
    def channels(self) -> list[str]:
        """Its channels' names: "v" for size 1, otherwise "x[0]", "x[1]" and so on."""
        return [self.name] if self.size == 1 else [f"{self.name}[{k}]" for k in range(self.size)]

    @property
    def mixing(self) -> np.ndarray:
        """The matrix that turns independent unit noises into this variable's noise."""
        if self.lateral is None:
            return np.diag(self.noise)
        try:
            root = np.linalg.cholesky(np.linalg.inv(np.eye(self.size) - self.lateral.value))
        except np.linalg.LinAlgError:
            raise ModelError(
                f"variables.{self.name}.lateral: I minus these weights is not positive definite. Shrink them."
            ) from None
        return self.noise[:, None] * root


def make_parameter(place: str, given: np.ndarray | Normal, shape: tuple[int, ...] | None = None) -> Parameter:
    if not isinstance(given, Normal):
        return Parameter(given, given, np.zeros(given.shape))
    shapes = [given.mean.shape, given.sd.shape, tuple(given.shape or shape or ())]
    try:
        shape = np.broadcast_shapes(*shapes)
        if np.prod(shape, dtype=float) > limits.ARRAY_ENTRIES:
            raise ModelError(f"{place}: it is past the limit of {limits.ARRAY_ENTRIES:,} entries. Make it smaller.")
        mean, sd = (np.array(np.broadcast_to(part, shape)) for part in (given.mean, given.sd))
        init = None if given.init is None else np.array(np.broadcast_to(given.init, shape))
    except ModelError:
        raise
    except ValueError:
        raise ModelError(f"{place}: mean, sd, init and shape do not match. Give numbers, or one shape.") from None
    if given.diagonal is not None:
        if mean.ndim != 2 or given.diagonal.shape not in ((), (min(shape),)):
            raise ModelError(f"{place}: diagonal does not fit shape {shape}. Give a matrix's shape and one number.")
        np.fill_diagonal(mean, given.diagonal)
    return Parameter(mean, mean, sd, init, given.prune)


def make_variable(name: str, given: VariableTable, equation: Equation | None, model: ModelTable) -> Variable:
    place = f"variables.{name}"
    role = _role(place, given, equation)
    for key in sorted({key for key, value in given if value is not None} - _KEYS[role]):
        raise ModelError(f'{place}.{key}: "{name}" is {_CALLED[role]}, which has no {key}. Remove the key.')
    size = _size(place, given)

    def per_channel(key: str, value: np.ndarray | None) -> np.ndarray | None:
        if value is not None and value.shape not in ((), (1,), (size,)):
            raise ModelError(
                f'{place}.{key}: it has shape {value.shape}, but "{name}" has size {size}. '
                "Give one number, or one per channel."
            )
        return None if value is None else np.broadcast_to(value, size).astype(float)

    noise = per_channel("noise", given.noise.about if isinstance(given.noise, LogNormal) else given.noise)
    if noise is None and role != "input":
        raise ModelError(f"{place}: it has an equation but no noise. Add noise = its standard deviation.")
    noise = np.zeros(size) if noise is None else noise
    if role == "output" and not noise.all():
        raise ModelError(f"{place}.noise: an observed variable's noise cannot be 0. Give a positive s.d.")
    smoothness = model.smoothness if given.smoothness is None else given.smoothness
    if isinstance(smoothness, LogNormal):
        if smoothness.about.size != 1:
            raise ModelError(f"{place}.smoothness: a variable has one smoothness. Give one number.")
        smoothness = smoothness.about.item()
    return Variable(
        name=name,
        role=role,
        size=size,
        columns=tuple(given.columns or ()),
        noise=noise,
        smoothness=0.0 if role == "input" else smoothness,
        kernel=given.kernel or model.kernel,
        floor=given.floor or 0.01,  # adds 0.01% to the variance, and keeps close samples from being singular
        lateral=None if given.lateral is None else _lateral(f"{place}.lateral", given.lateral, size),
        start=per_channel("start", given.start),
        start_sd=per_channel("start_sd", given.start_sd),
        transform=given.transform,
        hold=bool(given.hold or given.levels),
        levels=tuple(given.levels) if given.levels else None,
    )


def _role(place: str, given: VariableTable, equation: Equation | None) -> Role:
    if equation is None:
        if not given.columns:
            raise ModelError(f"{place}: it has neither an equation nor columns. Give it one, or remove it.")
        return "input"
    if not equation.differential:
        return "output" if given.columns else "cause"
    if given.columns:
        raise ModelError(
            f'{place}.columns: a state is hidden. Add an output, as in "y = {equation.name}", '
            "and give that the columns."
        )
    return "state"


def _size(place: str, given: VariableTable) -> int:
    if given.levels and (len(given.columns or ()) != 1 or given.transform):
        raise ModelError(f"{place}.levels: event codes come from one column, as they are. Name one, untransformed.")
    listed = given.levels or given.columns
    if listed and len(set(listed)) < len(listed):
        raise ModelError(f"{place}: a column or level is listed twice. List each once.")
    if listed and given.size not in (None, len(listed)):
        raise ModelError(f"{place}.size: it is {given.size}, but {len(listed)} channels are listed. Remove size.")
    return len(listed) if listed else given.size or 1


def _lateral(place: str, given: np.ndarray | Normal, size: int) -> Parameter:
    weights = make_parameter(place, given, (size, size))
    mean, sd = weights.mean, weights.sd * (1 - np.eye(size)) if weights.sd.shape == (size, size) else None
    if sd is None or (mean != mean.T).any() or (sd != sd.T).any() or mean.diagonal().any():
        raise ModelError(f"{place}: it must be a symmetric {size} x {size} matrix with a zero diagonal.")
    if np.linalg.eigvalsh(mean).max() >= 1:
        raise ModelError(f"{place}: I minus these weights is not positive definite. Shrink them.")
    return Parameter(mean, mean, sd, weights.init, weights.prune)
