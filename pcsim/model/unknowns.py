"""Everything that a model learns, as one vector."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import issparse, sparray

from pcsim.errors import InputError
from pcsim.model.dynamics import spans
from pcsim.model.model import Model
from pcsim.model.quantities import Parameter
from pcsim.model.schema import LogNormal
from pcsim.model.sparsity import Numbers, non_zeros, sparse_matrix, values_at
from pcsim.model.spectral import SPECTRAL
from pcsim.support.spelling import suggestion

SHARED = -1  # the unit of an entry that serves several units
_NUDGE = 0.01  # of the prior s.d.: enough to leave a saddle at the prior mean


@dataclass(frozen=True, eq=False)
class Quantity:
    """One learnt array: a parameter, "x.lateral", "x.noise", "x.smoothness" or the model's "smoothness".

    Attributes:
        variables: those whose noise it describes.
        index: an array of its shape, giving each place's entry among its own, or -1 where fixed.
        base: the value at fixed places; for a noise or smoothness, what the exponential multiplies.
        mean, sd, init, prunable: per entry. `init` is NaN where the model gives none.
        stored: of a sparse parameter, the places that are learnt or not 0. `index` and `base` cover only these.
    """

    kind: Literal["weight", "lateral", "noise", "smoothness"]
    variables: tuple[str, ...]
    index: np.ndarray
    base: np.ndarray
    mean: np.ndarray
    sd: np.ndarray
    init: np.ndarray
    prunable: np.ndarray
    shape: tuple[int, ...]
    stored: np.ndarray | None = None

    @property
    def logarithmic(self) -> bool:
        return self.kind in ("noise", "smoothness")

    @property
    def sparse(self) -> bool:
        return self.stored is not None

    @cached_property
    def places(self) -> np.ndarray:
        """Where each entry first stands in the flattened array."""
        entries, first = np.unique(self.index, return_index=True)
        return first[entries >= 0] if self.stored is None else self.stored[first[entries >= 0]]

    def laid_out(self, entries: np.ndarray, fixed: Any) -> Numbers:
        """Its own (..., entry) values in its shape, with `fixed` where nothing is learnt.

        A sparse parameter's are a sparse matrix. A stack of them stays as it is.
        """
        if self.sparse and entries.ndim > 1:
            return entries
        values = np.where(self.index >= 0, entries[..., self.index], fixed)
        return values if self.stored is None else sparse_matrix(self.shape, self.stored, values)


class Unknowns:
    """The vector [weights as in `Model.weights`, lateral weights, log noises, log smoothnesses].

    `at(vector)` is the quick model to filter or learn with. In `fixed`, zeros are no synapses.

    Attributes:
        quantities, spans: each learnt array, and where its entries lie in the vector.
        mean, sd, precision: (entry,), the independent normal prior. A flat one has infinite `sd`.
        prunable, logarithmic: (entry,) masks.
    """

    def __init__(self, model: Model) -> None:
        self.model = model
        self.quantities = dict(_quantities(model))
        sizes = {key: len(quantity.mean) for key, quantity in self.quantities.items()}
        self.spans, self.size = spans(sizes), sum(sizes.values())
        self.mean, self.sd, self._init, prunable = (
            np.concatenate([np.empty(0), *(getattr(q, field) for q in self.quantities.values())])
            for field in ("mean", "sd", "init", "prunable")
        )
        self.prunable, self.precision = prunable > 0, self.sd**-2
        self.logarithmic = np.repeat([q.logarithmic for q in self.quantities.values()], list(sizes.values())) > 0

    def init(self, seed: int = 0) -> np.ndarray:
        """Where learning starts: the model's `init`, or else the prior mean with the weights nudged."""
        reach = _NUDGE * np.minimum(self.sd, np.maximum(np.abs(self.mean), 1)) * ~self.logarithmic
        nudged = self.mean + reach * np.random.default_rng(seed).standard_normal(self.size)
        return np.where(np.isnan(self._init), nudged, self._init)

    @cached_property
    def names(self) -> list[str]:
        """Each entry's name, such as "gain", "A[1,0]" or "y.noise[2]"."""
        names = []
        for key, quantity in self.quantities.items():
            if math.prod(quantity.shape) == 1 or (quantity.logarithmic and not quantity.index.any()):
                names.append(key)
                continue
            places = np.transpose(np.unravel_index(quantity.places, quantity.shape)).tolist()
            names += [f"{key}[{','.join(map(str, place))}]" for place in places]
        return names

    def arrays(self, entries: np.ndarray, fixed: Any = 0) -> dict[str, Numbers]:
        """Any (..., entry) values laid out as each quantity, with `fixed` where nothing is learnt."""
        return {key: q.laid_out(entries[..., self.spans[key]], fixed) for key, q in self.quantities.items()}

    def values(self, vector: np.ndarray) -> dict[str, Numbers]:
        """Each quantity on its own scale, from a vector or a (..., entry) stack of them.

        A sparse parameter is a sparse matrix, or in a stack its learnt entries alone.
        """
        values = {}
        for key, quantity in self.quantities.items():
            value = quantity.laid_out(vector[..., self.spans[key]], quantity.base)
            values[key] = quantity.base * np.exp(value) if quantity.logarithmic else value
        return values

    def vector(self, values: Mapping[str, ArrayLike | sparray], rest: np.ndarray | None = None) -> np.ndarray:
        """The inverse of `values`. Quantities left out are taken from `rest`, by default the prior mean."""
        vector = np.array(self.mean if rest is None else rest)
        for key, given in values.items():
            quantity = self._quantity(key)
            try:
                value = _by_entry(quantity, given)
            except (ValueError, TypeError):
                raise InputError(f"{key}: it does not fit. Give numbers of shape {quantity.shape}.") from None
            if not np.isfinite(value).all() or (quantity.logarithmic and (value <= 0).any()):
                raise InputError(f"{key}: it is out of range. Give finite weights and positive noises.")
            vector[self.spans[key]] = (
                np.log(value / quantity.base.take(quantity.places)) if quantity.logarithmic else value
            )
        return vector

    def select(self, chosen: Any) -> np.ndarray:
        """The (entry,) mask for names of quantities or entries, or for a boolean array by quantity."""
        mask = np.zeros(self.size, bool)
        if isinstance(chosen, Mapping):
            for key, given in chosen.items():
                quantity = self._quantity(key)
                if np.shape(given) not in ((), quantity.shape):
                    raise InputError(f"{key}: the mask does not fit. Give shape {quantity.shape}.")
                places = np.arange(quantity.index.size) if quantity.stored is None else quantity.stored
                marks = given if issparse(given) else np.asarray(given, bool)
                entries = quantity.index.ravel()[values_at(marks, places, quantity.shape) != 0]
                mask[self.spans[key]][entries[entries >= 0]] = True
            return mask
        for name in [chosen] if isinstance(chosen, str) else () if chosen is None else chosen:
            name = str(name).replace(" ", "")
            if name in self._entry_named:
                mask[self._entry_named[name]] = True
            else:
                mask |= self.select({name: True})
        return mask

    @cached_property
    def _entry_named(self) -> dict[str, int]:
        return {name: entry for entry, name in enumerate(self.names)}

    def _quantity(self, key: str) -> Quantity:
        if key not in self.quantities:
            remedy = suggestion(str(key), self.quantities) or f" Use one of: {', '.join(self.quantities)}."
            raise InputError(f'the model does not learn "{key}".{remedy}')
        return self.quantities[key]

    def at(self, vector: np.ndarray) -> Model:
        """`Model.at` these values. Filters and circuits built from it use the chains that suit learning."""
        values = self.values(vector)
        if "smoothness" in values and self.quantities["smoothness"].logarithmic:
            shared = values.pop("smoothness")
            values |= {f"{name}.smoothness": shared for name in self.quantities["smoothness"].variables}
        model = self.model.at(values)
        for name, variable in model.variables.items():
            if variable.smoothness and variable.kernel == "gaussian":
                model.variables[name] = replace(variable, kernel=SPECTRAL)
        return model

    def fixed(self, vector: np.ndarray) -> Model:
        """The model with nothing left to learn. A weight of exactly 0 is no synapse in its circuits."""
        return self.model.updated({key: v if issparse(v) else v.tolist() for key, v in self.values(vector).items()})

    def log_prior(self, vector: np.ndarray, kept: np.ndarray) -> float:
        """The log density of the kept entries. A flat prior counts as density 1 in the logarithm."""
        proper = kept & np.isfinite(self.sd)
        deviation, sd = (vector - self.mean)[proper], self.sd[proper]
        return -float(0.5 * ((deviation / sd) ** 2).sum() + np.log(np.sqrt(2 * np.pi) * sd).sum())

    @cached_property
    def unit(self) -> np.ndarray:
        """(entry,), the channel of `Dynamics.noises` whose equation or noise it serves, or `SHARED`.

        An output that shows a single state counts as that state's unit; a lateral weight, as its first end.
        """
        dynamics = self.model.dynamics
        graph, parts, arguments = dynamics.graph, dynamics.parts, list(dynamics.arguments)
        states, channels = parts["states"].stop, parts["noises"].stop - parts["noises"].start
        outputs = dynamics.observe.outputs
        owner = np.arange(channels)
        for row, gradient in enumerate(graph.gradients(outputs, arguments[:states]), channels - len(outputs)):
            if len(gradient) == 1:
                owner[row] = next(iter(gradient))
        unit = np.full(self.size, SHARED)
        sides = [*dynamics.flow.outputs, *dynamics.readout.outputs[states:]]
        causes = slice(states, channels - len(outputs))
        users: dict[int, set[int]] = {}
        for row, gradient in enumerate(graph.gradients(sides, arguments[parts["weights"]])):
            for entry in gradient:
                users.setdefault(entry, set()).add(row)
        for entry, rows in users.items():
            # Equations that use a cause also feel its weights, which are still the cause's own.
            own = {owner[row] for row in [r for r in rows if causes.start <= r < causes.stop] or rows}
            unit[entry] = own.pop() if len(own) == 1 else SHARED
        for key, quantity in self.quantities.items():
            if quantity.kind in ("lateral", "noise"):
                own_channels = owner[dynamics.noises[quantity.variables[0]]]
                if quantity.kind == "lateral" or len(quantity.mean) == len(own_channels):
                    rows_of = np.unravel_index(quantity.places, quantity.shape)[0]
                    unit[self.spans[key]] = own_channels[rows_of]
        return unit

    def blocks(self, among: np.ndarray | None = None) -> list[np.ndarray]:
        """The entries of each unit, the shared ones first: all of them, or those in the mask `among`."""
        entries = np.arange(self.size) if among is None else np.flatnonzero(among)
        entries = entries[np.argsort(self.unit[entries], kind="stable")]
        return np.split(entries, 1 + np.flatnonzero(np.diff(self.unit[entries]))) if len(entries) else []


def _by_entry(quantity: Quantity, given: Any) -> np.ndarray:
    if issparse(given) and given.shape != quantity.shape:
        raise ValueError
    return values_at(given if issparse(given) else np.asarray(given, float), quantity.places, quantity.shape)


def _quantities(model: Model) -> Iterator[tuple[str, Quantity]]:
    for name, parameter in model.parameters.items():
        if len(parameter.places):
            yield name, _weights(parameter)
    noisy = model.having("state", "cause", "output")
    for variable in noisy:
        if variable.lateral and len(variable.lateral.places):
            yield f"{variable.name}.lateral", _weights(variable.lateral, variable.name)
    tables = model.table.variables
    for variable in noisy:
        if isinstance(given := tables[variable.name].noise, LogNormal):
            about = np.broadcast_to(given.about, variable.size)
            yield f"{variable.name}.noise", _scales("noise", (variable.name,), given, about)
    for variable in noisy:
        if isinstance(own := tables[variable.name].smoothness, LogNormal):
            yield (f"{variable.name}.smoothness", _scales("smoothness", (variable.name,), own, own.about.reshape(())))
    following = tuple(variable.name for variable in noisy if tables[variable.name].smoothness is None)
    if following and isinstance(common := model.table.smoothness, LogNormal):
        yield "smoothness", _scales("smoothness", following, common, common.about.reshape(()))


def _weights(parameter: Parameter, lateral_of: str | None = None) -> Quantity:
    places = np.flatnonzero(np.triu(parameter.learnt)) if lateral_of else parameter.places
    stored = np.union1d(non_zeros(parameter.mean)[0], places) if parameter.sparse else None
    base = parameter.mean if stored is None else values_at(parameter.mean, stored)
    index = np.full(base.shape, -1)
    index.put(places if stored is None else np.searchsorted(stored, places), np.arange(len(places)))
    mean = values_at(parameter.mean, places)
    return Quantity(
        "lateral" if lateral_of else "weight",
        (lateral_of,) if lateral_of else (),
        np.maximum(index, index.T) if lateral_of else index,
        base,
        mean,
        values_at(parameter.sd, places),
        mean * np.nan if parameter.init is None else values_at(parameter.init, places),
        (mean == 0) & parameter.prune,
        parameter.mean.shape,
        stored,
    )


def _scales(
    kind: Literal["noise", "smoothness"], variables: tuple[str, ...], prior: LogNormal, about: np.ndarray
) -> Quantity:
    index = np.zeros(about.shape, int) if prior.shared else np.arange(about.size).reshape(about.shape)
    mean = np.atleast_1d(np.log(about).mean() if prior.shared else np.log(about))
    base = about / np.exp(mean[0]) if prior.shared else np.ones(about.shape)
    sd = np.full(len(mean), np.log(prior.factor))
    return Quantity(kind, variables, index, base, mean, sd, mean, np.zeros(len(mean), bool), about.shape)
