"""The keys of a model file and the values each may take."""

import math
from pathlib import Path
from typing import Annotated, Any, Literal, get_args
from zipfile import BadZipFile
from zlib import error as BadCompression

import numpy as np
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Discriminator,
    Field,
    PlainSerializer,
    PlainValidator,
    Tag,
    ValidationError,
    ValidationInfo,
    model_validator,
)
from scipy.sparse import coo_array, issparse, load_npz

from pcsim.errors import ModelError
from pcsim.model.sparsity import Numbers, dense, tidied
from pcsim.support import limits
from pcsim.support.spelling import suggestion

FORMAT = 1


_SPARSE_KEYS = ("shape", "rows", "columns", "values")


def is_prior(value: Any) -> bool:
    """Whether it is a table of keys, and not one that stands for an array, in a file or sparse."""
    if not isinstance(value, dict) or issparse(value):  # one of SciPy's formats is a dict
        return isinstance(value, Table)
    return set(value) != {"file"} and value.keys().isdisjoint(_SPARSE_KEYS[1:])


def _read(path: Path) -> Any:
    zipped = path.suffix.lower() == ".npz"
    try:
        if not zipped:
            return np.load(path, mmap_mode="r", allow_pickle=False)
        with path.open("rb") as file:
            matrix = load_npz(file)  # it never unpickles
        if hasattr(matrix, "check_format"):
            matrix.check_format()  # SciPy would follow a damaged index out of its arrays
        return matrix
    except (OSError, ValueError, TypeError, EOFError, KeyError, BadZipFile, BadCompression) as problem:
        kind, saver = ("sparse matrix", "scipy.sparse.save_npz") if zipped else (".npy file of numbers", "numpy.save")
        reason = getattr(problem, "strerror", None) or f"it is not a {kind}"
        raise ValueError(f'cannot read "{path}": {reason}. Save it with {saver}') from None


def _from_lists(table: dict) -> coo_array:
    try:
        shape, rows, columns, values = (np.asarray(table[key]) for key in _SPARSE_KEYS)
        whole = all(part.dtype.kind in "iu" or not part.size for part in (shape, rows, columns))
        if whole and len(table) == len(_SPARSE_KEYS):
            return coo_array((np.broadcast_to(values, rows.shape), (rows, columns)), tuple(shape.tolist()))
    except (KeyError, ValueError, TypeError, OverflowError):
        pass
    raise ValueError(
        "it is not a sparse matrix. Give shape, rows, columns and values alone: a row and a column for each value, "
        "counted from 0 and within the shape"
    )


def _as_lists(array: Numbers) -> Any:
    if isinstance(array, np.ndarray):
        return array.tolist()
    listed = array.tocoo()
    return dict(zip(_SPARSE_KEYS, (list(listed.shape), *(part.tolist() for part in (*listed.coords, listed.data)))))


def _numbers(value: Any, info: ValidationInfo) -> Numbers:
    if isinstance(value, dict) and not (issparse(value) or is_prior(value)):
        value = _read(Path(info.context or ".") / str(value["file"])) if set(value) == {"file"} else _from_lists(value)
    if not issparse(value):
        return _checked(value)
    if value.dtype.kind not in "biuf" or value.ndim > 2 or not math.prod(value.shape):
        raise ValueError("it is not a matrix of real numbers. Give one, or a boolean mask")
    if max(value.nnz, *value.shape) > limits.ARRAY_ENTRIES:
        raise ValueError(
            f"it is past the limit of {limits.ARRAY_ENTRIES:,} non-zeros, rows or columns. Make it smaller"
        )
    if value.ndim == 1:
        return _checked(value.toarray().astype(float))
    matrix = tidied(value)
    if matrix.nnz:
        matrix.data = _checked(matrix.data)
    return matrix


def _checked(value: Any) -> np.ndarray:
    try:
        array = np.asarray(value)
    except ValueError:
        raise ValueError("its rows differ in length. Give every row the same length") from None
    if array.dtype.kind not in "iuf" or array.ndim > 2 or not array.size:
        raise ValueError("it is not numbers. Give a number, a list of numbers or a list of rows")
    if array.size > limits.ARRAY_ENTRIES:
        raise ValueError(f"it is past the limit of {limits.ARRAY_ENTRIES:,} entries. Make it smaller")
    if not np.isfinite(array).all():
        raise ValueError("it holds NaN or infinity. Give finite numbers")
    array = np.array(array, float)
    array.flags.writeable = False
    return array


def _not_negative(array: Numbers) -> Numbers:
    if array.min() < 0:
        raise ValueError("it is negative. Give a standard deviation, 0 or more")
    return array


def _listed(value: Any) -> Any:
    value = value.tolist() if isinstance(value, np.ndarray) else value
    return list(value) if isinstance(value, list | tuple | range) else [value]


def _columns(value: Any) -> Any:
    return [str(name) if isinstance(name, int) else name for name in _listed(value)]


Matrix = Annotated[Numbers, PlainValidator(_numbers), PlainSerializer(_as_lists)]  # stays sparse
Array = Annotated[np.ndarray, PlainValidator(_numbers), AfterValidator(dense), PlainSerializer(_as_lists)]
Spread = Annotated[Array, AfterValidator(_not_negative)]
Positive = Annotated[float, Field(gt=0)]
Duration = Annotated[float, Field(ge=0)]
Kernel = Literal["gaussian", "matern12", "matern32", "matern52"]


class Table(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        folded = {str(key).lower(): value for key, value in given.items()}
        if len(folded) < len(given):
            raise ValueError("a key is given twice, in different letter case. Keep one")
        for key in folded.keys() - cls.model_fields.keys():
            remedy = suggestion(key, cls.model_fields) or f" Use one of: {', '.join(cls.model_fields)}."
            raise ValueError(f'unknown key "{key}".{remedy}')
        return folded


class LogNormal(Table):
    """A learnt noise level or smoothness: `factor` is one s.d. of its logarithm."""

    about: Spread
    factor: Annotated[float, Field(gt=1, allow_inf_nan=True)] = 10.0  # a guess that is right to an order of magnitude
    shared: bool = False

    @model_validator(mode="after")
    def _positive(self) -> "LogNormal":
        if not self.about.all():
            raise ValueError("about is 0, which has no logarithm. Give a rough positive value")
        return self


class Normal(Table):
    """A learnt parameter's prior."""

    mean: Matrix = np.array(0.0)
    sd: Annotated[Matrix, AfterValidator(_not_negative)]
    shape: Annotated[list[Annotated[int, Field(gt=0)]], BeforeValidator(_listed), Field(max_length=2)] | None = None
    diagonal: Array | None = None
    init: Matrix | None = None
    prune: bool = False


def _kind(value: Any) -> str:
    return "<learnt>" if is_prior(value) else "<fixed>"


_either = Discriminator(_kind)
_Scale = Annotated[LogNormal, Tag("<learnt>")]
Noise = Annotated[Annotated[Spread, Tag("<fixed>")] | _Scale, _either]
Smoothness = Annotated[Annotated[Duration, Tag("<fixed>")] | _Scale, _either]
Weights = Annotated[Annotated[Matrix, Tag("<fixed>")] | Annotated[Normal, Tag("<learnt>")], _either]


def _lower(value: Any) -> Any:
    return value.lower() if isinstance(value, str) else value


class VariableTable(Table):
    size: Annotated[int, Field(gt=0, le=limits.CHANNELS)] | None = None
    columns: Annotated[list[str], BeforeValidator(_columns), Field(min_length=1)] | None = None
    noise: Noise | None = None
    smoothness: Smoothness | None = None
    kernel: Annotated[Kernel, BeforeValidator(_lower)] | None = None
    floor: Positive | None = None
    lateral: Weights | None = None
    start: Array | None = None
    start_sd: Spread | None = None
    transform: Annotated[Literal["log"], BeforeValidator(_lower)] | None = None
    hold: bool | None = None
    levels: Annotated[list[float | str], BeforeValidator(_listed), Field(min_length=1)] | None = None


class ModelTable(Table):
    format: int = FORMAT
    description: str = ""
    equations: str
    time: str | None = None
    dt: Positive | None = None
    smoothness: Smoothness = 0.0
    kernel: Annotated[Kernel, BeforeValidator(_lower)] = get_args(Kernel)[0]
    memory: Positive | None = None
    variables: dict[str, VariableTable]
    parameters: dict[str, Weights] = {}


def check_keys(keys: dict[str, Any], folder: Path | None = None) -> ModelTable:
    """The checked keys of a model. Arrays in files are read from `folder`."""
    if isinstance(version := keys.get("format"), int) and version > FORMAT:
        raise ModelError(f"format: this model has format {version}, and this pcsim reads {FORMAT}. Upgrade pcsim.")
    try:
        return ModelTable.model_validate(keys, context=folder)
    except ValidationError as problems:
        problem = problems.errors()[0]
    place = ".".join(str(part) for part in problem["loc"] if not str(part).startswith("<")) or "model"
    if problem["type"] == "missing":
        fact = "it is missing. Add it"
    elif problem["type"] == "value_error":
        fact = str(problem["ctx"]["error"])
    elif problem["type"] in ("model_type", "dict_type"):
        fact = f"it is {problem['input']!r:.40}. Give a table of keys, as in {{ noise = 0.1 }}"
    else:
        fact = f"it is {problem['input']!r:.40}. {problem['msg'].replace('Input', 'It', 1)}"
    raise ModelError(f"{place}: {fact}{'' if fact[-1] in '.?' else '.'}")
