"""A generative model, checked when it is made."""

import copy
import tomllib
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import tomli_w
from numpy.typing import ArrayLike
from scipy.sparse import issparse, sparray

from pcsim.errors import InputError, ModelError, within_memory
from pcsim.model.dynamics import Dynamics
from pcsim.model.quantities import Role, Variable, make_parameter, make_variable
from pcsim.model.schema import FORMAT, ModelTable, check_keys, is_prior
from pcsim.model.sparsity import dense, tidied, values_at
from pcsim.model.syntax import Equation, canonical, check_name, parse_equations
from pcsim.support import limits
from pcsim.support.files import PathLike, replacing
from pcsim.support.spelling import suggestion


class Model:
    """Equations, variables and parameters, given with the keys of a model file.

    >>> Model(equations="dx/dt = -x\\ny = x", dt=1,
    ...       variables={"x": {"noise": 1}, "y": {"columns": ["y"], "noise": 0.5}}).linear
    True
    """

    @within_memory
    def __init__(self, **keys: Any) -> None:
        self._build(check_keys(keys))

    @classmethod
    def from_toml(cls, text: str, folder: Path | None = None) -> "Model":
        """The model in a model file's text. Arrays in files are read from `folder`."""
        try:
            keys = tomllib.loads(text)
        except tomllib.TOMLDecodeError as problem:
            raise ModelError(f"it is not valid TOML: {problem}. Correct that line.") from None
        except RecursionError:
            raise ModelError("its brackets are nested too deeply. Arrays have at most two levels.") from None
        if "hmm" in keys:
            raise ModelError(
                "it is a hidden Markov model, which has no equations. Read it with pcsim.discrete.load_hmm, "
                "or give it to the commands pcsim compare and pcsim learn."
            )
        model = cls.__new__(cls)
        model._build(check_keys(keys, folder))
        return model

    def _build(self, table: ModelTable) -> None:
        self.table = table
        self.time, self.dt, self.memory = table.time, table.dt, table.memory
        equations = parse_equations(table.equations)
        _check_names(table, equations)
        self.variables = {
            name: make_variable(name, given, equations.get(name), table) for name, given in table.variables.items()
        }
        self.parameters = {
            name: make_parameter(f"parameters.{name}", given) for name, given in table.parameters.items()
        }
        self._check_variables(equations)
        self.dynamics = Dynamics(equations, self.variables, self.parameters)
        for state in self.having("state"):
            if state.start_sd is None and not self.linear:
                raise ModelError(
                    f"variables.{state.name}: a nonlinear model has no default start. Give start and start_sd."
                )

    def _check_variables(self, equations: dict[str, Equation]) -> None:
        if sum(variable.size for variable in self.variables.values()) > limits.CHANNELS:
            raise ModelError(f"variables: they are past the limit of {limits.CHANNELS:,} channels. Use fewer.")
        if not self.having("output"):
            raise ModelError("variables: nothing is observed. Give columns to a variable that has an equation.")
        if self.time is not None and self.dt is not None:
            raise ModelError("model: it has both time and dt. Keep time if the data have a time column, else dt.")
        for variable in self.variables.values():
            if self.static and (variable.role == "state" or variable.smoothness):
                raise ModelError(
                    f"variables.{variable.name}: states and smooth noise need a clock. "
                    'Add time = "the time column", or dt = the sample interval.'
                )
        for equation in equations.values():
            if self.static and "t" in equation.uses:
                raise equation.error('t needs a clock. Add time = "the time column", or dt = the sample interval.')

    @property
    def static(self) -> bool:
        """Whether it has no clock, so that its rows are independent."""
        return self.time is None and self.dt is None

    @property
    def linear(self) -> bool:
        """Whether its posterior is exactly Gaussian."""
        return self.dynamics.linear

    def having(self, *roles: Role) -> list[Variable]:
        """Its variables of these roles, role by role."""
        return [variable for role in roles for variable in self.variables.values() if variable.role == role]

    @property
    def weights(self) -> np.ndarray:
        """The present values of the parameters' learnt entries, as `dynamics` takes them."""
        return np.concatenate(
            [np.empty(0), *(values_at(p.value, p.places) for p in self.parameters.values() if len(p.places))]
        )

    def updated(self, changes: Mapping[str, Any]) -> "Model":
        """A new model with keys changed, as in `{"A": A, "y.noise": 0.1, "smoothness": 0}`.

        A key is a parameter, "variable.key", "parameter.key" or a top-level key. None removes it.
        """
        keys = self.to_dict()
        for key, value in changes.items():
            owner, dot, leaf = key.removeprefix("variables.").removeprefix("parameters.").rpartition(".")
            if not dot:
                table = keys["parameters"] if leaf in self.parameters else keys
            else:
                table = keys["variables"].get(owner, keys["parameters"].get(owner))
            if owner in self.parameters and not is_prior(table):
                table = None
            if not isinstance(table, dict) or (table is keys and leaf not in ModelTable.model_fields):
                known = [*self.variables, *self.parameters, *ModelTable.model_fields]
                raise ModelError(
                    f'cannot change "{key}": the model has no such key.{suggestion(owner or leaf, known)} '
                    'Name a parameter, or a variable\'s key such as "y.noise".'
                )
            if value is None:
                table.pop(leaf, None)
            else:
                table[leaf] = value
        return Model(**keys)

    def at(self, values: Mapping[str, ArrayLike | sparray]) -> "Model":
        """A quick, unchecked copy at other values of what is learnt, sharing the compiled equations.

        Keys are parameters, "x.noise", "x.smoothness" and "x.lateral". Its `to_dict` still gives the priors.
        """
        model = copy.copy(self)
        model.variables, model.parameters = dict(self.variables), dict(self.parameters)
        for key, given in values.items():
            name, _, field = key.partition(".")
            value: Any = tidied(given) if issparse(given) else np.asarray(given, float)
            if not field:
                model.parameters[name] = replace(self.parameters[name], value=value)
                continue
            variable = model.variables[name]
            if field == "lateral" and variable.lateral:
                value = replace(variable.lateral, value=dense(value))
            else:
                value = value.item() if field == "smoothness" else value * np.ones(variable.size)
            model.variables[name] = replace(variable, **{field: value})
        return model

    def to_dict(self) -> dict[str, Any]:
        """Its keys, with arrays, sparse or not, in lists: `Model(**model.to_dict())` is the same model."""
        return {"format": FORMAT, "parameters": {}} | self.table.model_dump(exclude_unset=True, exclude_none=True)

    def to_toml(self) -> str:
        return tomli_w.dumps(self.to_dict(), multiline_strings=True)

    def save(self, path: PathLike) -> None:
        with replacing(path) as scratch:
            scratch.write_text(self.to_toml(), encoding="utf-8")

    def __copy__(self) -> "Model":
        model = object.__new__(type(self))
        model.__dict__.update(self.__dict__)
        return model

    def __reduce__(self) -> tuple:
        return partial(Model, **self.to_dict()), ()

    def __repr__(self) -> str:
        sizes = ", ".join(f"{v.role} {v.name} ({v.size})" for v in self.variables.values())
        return f"<Model, {'linear' if self.linear else 'nonlinear'}: {sizes}>"


def check_model(model: object) -> None:
    if not isinstance(model, Model):
        raise InputError(f"model: it is {model!r:.40}, not a Model. Use pcsim.load_model or pcsim.Model.")


def _check_names(table: ModelTable, equations: dict[str, Equation]) -> None:
    taken: dict[str, str] = {}
    abbreviations = [name for name in equations if name not in table.variables]
    for group, names in (
        ("variables", table.variables),
        ("parameters", table.parameters),
        ("equations", abbreviations),
    ):
        for name in names:
            check_name(name, group)
            if canonical(name) in taken:
                raise ModelError(f'{group}: "{name}" is already in {taken[canonical(name)]}. Rename one.')
            taken[canonical(name)] = group
    for name in abbreviations:
        if equations[name].differential:
            raise equations[name].error(
                f'the state "{name}" is not in [variables].{suggestion(name, table.variables)} '
                f"Add {name} = {{ noise = ... }}."
            )
