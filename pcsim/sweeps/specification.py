"""All that decides a sweep's runs, and the running of any one of them."""

import hashlib
import json
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import product
from typing import Any

import xarray as xr

from pcsim import __version__
from pcsim.data.export import to_json
from pcsim.errors import Error, InputError
from pcsim.inference import infer
from pcsim.model.model import Model
from pcsim.result.contents import current_versions
from pcsim.result.result import Result
from pcsim.simulation import simulate
from pcsim.support.threads import one_thread
from pcsim.sweeps import grid
from pcsim.sweeps.scores import Score, as_numbers, default_scores

Outcome = dict[str, Any]  # "scores", or else "failure" and whether the input was "refused"


@dataclass(eq=False)
class Specification:
    """Run k has combination `k // len(seeds)` of the grids, and seed `k % len(seeds)` of the seeds.

    Attributes:
        model: the text of its model file.
        data: the recording; or if `simulated`, the times and known inputs, unless `samples` says all.
        scoring: the fingerprint of `score`.
    """

    model: str
    grids: list[grid.Grid]
    seeds: list[int]
    settings: dict[str, Any]
    simulated: bool
    samples: int
    scoring: str
    release: str
    data: xr.Dataset
    score: Score | None = None

    def __len__(self) -> int:
        return len(self._combinations) * len(self.seeds)

    @cached_property
    def _combinations(self) -> list[dict[str, Any]]:
        """Each grid's in turn, last name fastest."""
        return [dict(zip(each, values)) for each in self.grids for values in product(*each.values())]

    @property
    def names(self) -> list[str]:
        """What is varied."""
        return list(dict.fromkeys(name for each in self.grids for name in each))

    def labels(self, run: int) -> dict[str, Any]:
        combination, seed = divmod(run, len(self.seeds))
        return self._combinations[combination] | {"seed": self.seeds[seed]}

    @cached_property
    def data_digest(self) -> str:
        digest = hashlib.sha256()
        for name in sorted(self.data.variables, key=str):
            array = self.data[name].values
            digest.update(to_json([name, array.shape]).encode())
            digest.update(array.astype(float).tobytes() if array.dtype.kind in "biuf" else to_json(array).encode())
        return digest.hexdigest()

    @cached_property
    def _common_digest(self) -> str:
        return _digest([self.model, self.simulated, self.samples, self.scoring, self.release, self.data_digest])

    def key(self, run: int) -> str:
        """A name for all that decides a run's numbers. Its place in the sweep is no part of that."""
        return _digest([self._common_digest, sorted(self.settings.items()), sorted(self.labels(run).items())])

    def check_release(self) -> None:
        if self.release != __version__:
            raise InputError(
                f"the sweep was specified with pcsim {self.release}, and this is {__version__}. "
                "Install that release, or specify the sweep again."
            )

    def solve(self, run: int, record: bool) -> tuple[Result, xr.Dataset]:
        """A run's result and data."""
        self.check_release()
        labels = self.labels(run)
        seed = labels.pop("seed")
        choices = grid.sort_choices(_model(self.model, "{}"), labels)
        data = self.data
        if self.simulated:
            world = _model(self.model, to_json(choices["world"]))
            data = simulate(world, self.samples or data["time"].values, seed, data or None)
        settings: dict[str, Any] = {"record": record} | self.settings | choices["setting"]
        if str(settings.get("solver")).lower() == "spiking":
            settings["seed"] = seed
        return infer(_model(self.model, to_json(choices["assumed"])), data, **settings), data

    def outcome(self, run: int) -> Outcome:
        """A run's scores, or why it has none. One thread does the algebra, so that sums keep their order."""
        try:
            with one_thread():
                scores = (self.score or default_scores)(*self.solve(run, record=self.score is not None))
            taken = {*self.names, *grid.OWN_COLUMNS}
            return {"scores": as_numbers(scores, taken), "versions": current_versions()}
        except Exception as problem:
            kind = "" if isinstance(problem, Error) else f"{type(problem).__name__}: "
            return {"failure": f"{kind}{problem}", "refused": isinstance(problem, InputError)}


def _digest(value: Any) -> str:
    return hashlib.sha256(to_json(value).encode()).hexdigest()[:32]  # 128 bits, too many to collide


@lru_cache(4)  # room for the model as given, and a run's two changed ones
def _model(text: str, changes: str) -> Model:
    """The model with these changes, which are JSON so that they can be hashed."""
    return Model.from_toml(text) if changes == "{}" else _model(text, "{}").updated(json.loads(changes))
