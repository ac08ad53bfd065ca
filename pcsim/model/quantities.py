"""A model's variables and parameters, with every default filled in."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy.sparse import csr_array, issparse

from pcsim.errors import ModelError
from pcsim.model.schema import LogNormal, ModelTable, Normal, VariableTable
from pcsim.model.sparsity import Numbers, dense, non_zeros, sparse_matrix, values_at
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
    """An array of weights, dense or sparse. Entries whose prior `sd` is above 0 are learnt.

    Attributes:
        places: of the learnt entries, in row-major order.
    """

    value: Numbers
    mean: Numbers
    sd: Numbers
    places: np.ndarray
    init: Numbers | None = None
    prune: bool = False

    @property
    def learnt(self) -> Numbers:
        return self.sd > 0

    @property
    def sparse(self) -> bool:
        return issparse(self.mean)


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
        check_dense_channels(self.size)
        if self.lateral is None:
            return np.diag(self.noise)
        try:
            root = np.linalg.cholesky(np.linalg.inv(np.eye(self.size) - self.lateral.value))
        except np.linalg.LinAlgError:
            raise ModelError(
                f"variables.{self.name}.lateral: I minus these weights is not positive definite. Shrink them."
            ) from None
        return self.noise[:, None] * root


def check_dense_channels(channels: int) -> None:
    """Refuse, for a method that keeps a matrix over channels."""
    if channels > limits.DENSE_CHANNELS:
        raise ModelError(
            f"model: this method keeps dense matrices, and {channels:,} channels are past its limit of "
            f'{limits.DENSE_CHANNELS:,}. Use infer with scheme="window", or a smaller model.'
        )


def make_parameter(place: str, given: Numbers | Normal, shape: tuple[int, ...] | None = None) -> Parameter:
    if not isinstance(given, Normal):
        sd = csr_array(given.shape) if issparse(given) else np.zeros(given.shape)
        return Parameter(given, given, sd, np.empty(0, int))
    sparse = issparse(given.mean) or issparse(given.sd)
    shapes = [given.mean.shape, given.sd.shape, tuple(given.shape or shape or ())]
    try:
        shape = np.broadcast_shapes(*shapes)
        parts = [part for part in (given.mean, given.sd, given.init) if part is not None]
        fits = all(shape == (p.shape if issparse(p) else np.broadcast_shapes(p.shape, shape)) for p in parts)
    except ValueError:
        fits = False
    if not fits or shape is None:
        raise ModelError(f"{place}: mean, sd, init and shape do not match. Give numbers, or one shape.")
    if given.diagonal is not None and (len(shape) != 2 or given.diagonal.shape not in ((), (min(shape),))):
        raise ModelError(f"{place}: diagonal does not fit shape {shape}. Give a matrix's shape and one number.")
    if sparse:
        return _sparse_prior(given, shape)
    if np.prod(shape, dtype=float) > limits.ARRAY_ENTRIES:
        raise ModelError(
            f"{place}: it is past the limit of {limits.ARRAY_ENTRIES:,} entries. Make it smaller, or give a sparse sd."
        )
    mean, sd, *init = (np.array(np.broadcast_to(dense(part), shape)) for part in parts)
    if given.diagonal is not None:
        np.fill_diagonal(mean, given.diagonal)
    return Parameter(mean, mean, sd, np.flatnonzero(sd), init[0] if init else None, given.prune)


def _sparse_prior(given: Normal, shape: tuple[int, ...]) -> Parameter:
    """A mean that is not a whole matrix applies where `sd` is not 0; such an `sd`, where the mean is not 0."""

    def spread(part: Numbers, other: Numbers) -> csr_array:
        places = non_zeros(part if part.shape == shape else other)[0]
        return sparse_matrix(shape, places, values_at(part, places, shape))

    mean = spread(given.mean, given.sd)
    if given.diagonal is not None:
        diagonal = np.arange(min(shape)) * (shape[1] + 1)
        places = np.union1d(non_zeros(mean)[0], diagonal)
        values = values_at(mean, places)
        values[np.searchsorted(places, diagonal)] = given.diagonal
        mean = sparse_matrix(shape, places, values)
    sd = spread(given.sd, mean)
    init = None if given.init is None else spread(given.init, sd)
    return Parameter(mean, mean, sd, non_zeros(sd)[0], init, given.prune)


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


def _lateral(place: str, given: Numbers | Normal, size: int) -> Parameter:
    """Always dense, as is the covariance that they make."""
    weights = make_parameter(place, given, (size, size))
    if weights.sparse and size**2 > limits.ARRAY_ENTRIES:
        raise ModelError(
            f"{place}: lateral weights are kept in full, and these are past the limit of "
            f"{limits.ARRAY_ENTRIES:,} entries. Use a smaller variable."
        )
    mean, sd = dense(weights.mean), dense(weights.sd) * (1 - np.eye(size)) if weights.sd.shape == (size, size) else None
    if sd is None or (mean != mean.T).any() or (sd != sd.T).any() or mean.diagonal().any():
        raise ModelError(f"{place}: it must be a symmetric {size} x {size} matrix with a zero diagonal.")
    if np.linalg.eigvalsh(mean).max() >= 1:
        raise ModelError(f"{place}: I minus these weights is not positive definite. Shrink them.")
    return Parameter(mean, mean, sd, np.flatnonzero(sd), dense(weights.init), weights.prune)
