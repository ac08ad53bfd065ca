"""Finding model files: the shipped circuits by name, and any other by path."""

from pathlib import Path
from typing import TYPE_CHECKING

from pcsim.errors import ModelError, within_memory
from pcsim.support.files import PathLike

if TYPE_CHECKING:
    from pcsim.model.model import Model

_PACKAGE = Path(__file__).parents[1]
# A wheel holds the circuits inside the package; a checkout, beside it.
_CIRCUITS = _PACKAGE / "circuits" if (_PACKAGE / "circuits").is_dir() else _PACKAGE.parent / "circuits"


def shipped() -> dict[str, Path]:
    """The ready-made model files, by name."""
    return {path.stem: path for path in sorted(_CIRCUITS.glob("*.toml"))}


def read_model_file(source: PathLike) -> tuple[Path, str]:
    """The path and text of a model file, or of the shipped circuit with that name."""
    path = Path(source) if Path(source).is_file() else shipped().get(str(source).lower())
    if path is None:
        raise ModelError(f'there is no model "{source}". Give a model file, or one of: {", ".join(shipped())}.')
    try:
        return path, path.read_text(encoding="utf-8-sig").replace("\N{NO-BREAK SPACE}", " ")
    except OSError as problem:
        raise ModelError(f"{path}: {problem.strerror}. Check the file.") from None
    except UnicodeDecodeError:
        raise ModelError(f"{path}: it is not UTF-8 text, which TOML requires. Save it as UTF-8.") from None


@within_memory
def load_model(source: PathLike) -> "Model":
    """The model in a TOML file, or the shipped circuit with that name."""
    from pcsim.model.model import Model  # brings Numba, which listing the models does not need

    path, text = read_model_file(source)
    try:
        return Model.from_toml(text, path.parent)
    except ModelError as problem:
        raise ModelError(f"{path.name}: {problem}") from None
