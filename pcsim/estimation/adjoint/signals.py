"""The errors and activities of an adjoint pass whose products make up each learnt entry's score."""

import math
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy.fft import rfft, rfftfreq

from pcsim.discretisation.exponential import exponential
from pcsim.discretisation.invariant import InvariantSystem
from pcsim.discretisation.latents import NoiseSource
from pcsim.estimation.adjoint.coactivity import Products, Spectrum
from pcsim.estimation.adjoint.passes import AdjointPass, Adjoints
from pcsim.model.dynamics import Dynamics
from pcsim.model.model import Model
from pcsim.model.noise import Chain
from pcsim.model.tape import Function
from pcsim.model.unknowns import Unknowns

_RAMP = 32  # samples of taper, which keeps slow activity out of the high bands, where a smooth model's errors are large
_REACH = 4  # samples into a gap, past which signals have faded and would dilute the spectra


class Dependence(NamedTuple):
    """A matrix leans on `entry` at (`row`, `column`) by `slope`. Columns are [states, noises, inputs, time, 1]."""

    entry: np.ndarray
    row: np.ndarray
    column: np.ndarray
    slope: np.ndarray


def dependences(model: Model) -> Iterator[Dependence]:
    """Of the flow's matrix, and then of the outputs'."""
    dynamics = model.dynamics
    point = np.concatenate([np.zeros(dynamics.parts["weights"].start), model.weights])
    for function in (dynamics.flow, dynamics.observe):
        entry, row, column, slopes = _formulas(dynamics, function)
        yield Dependence(entry, row, column, slopes(point))


@lru_cache(2)
def _formulas(dynamics: Dynamics, function: Function) -> tuple[np.ndarray, np.ndarray, np.ndarray, Function]:
    graph, arguments, known = dynamics.graph, function.arguments, dynamics.parts["weights"].start
    by_weight = graph.gradients(function.outputs, arguments[known:])
    firsts = [(entry, row, slope) for row, slopes in enumerate(by_weight) for entry, slope in slopes.items()]
    seconds = graph.gradients([slope for *_, slope in firsts], arguments[:known])
    terms = [
        (entry, row, column, slope)
        for (entry, row, first), slopes in zip(firsts, seconds)
        for column, slope in (slopes | {known: first}).items()
    ]
    entry, row, column = (np.array([term[k] for term in terms], int) for k in range(3))
    return entry, row, column, Function(graph, arguments, [term[3] for term in terms])


class Signals:
    """Lays out the signals at the samples, and at Gauss-Legendre nodes between them."""

    def __init__(self, unknowns: Unknowns, system: InvariantSystem) -> None:
        self.unknowns, self.leans = unknowns, list(dependences(system.latents.model))
        pace = np.abs(system.rates).max(initial=0) * system.latents.tick
        nodes, weights = np.polynomial.legendre.leggauss(min(8, max(2, math.ceil(1.3 * math.sqrt(pace)))))
        self.nodes = list(zip((nodes + 1) / 2, weights / 2)) if len(system.rates) else []
        self.products = Products(*(np.zeros(0, int),) * 4)

    def spectra(self, group: AdjointPass, adjoints: Adjoints, weights: np.ndarray) -> list[Spectrum]:
        """One spectrum per trial. `products` then says how to pair their signals."""
        system = group.system
        rows = np.convolve(group.seen.any(1), np.ones(2 * _REACH + 1))[_REACH:-_REACH] > 0
        if not rows.any():
            return []
        frequency = rfftfreq(rows.sum())
        edge = np.minimum(np.arange(rows.sum()), np.arange(rows.sum())[::-1]) + 0.5
        taper = np.sin(np.pi / 2 * np.minimum(edge / min(_RAMP, rows.sum() / 6), 1))[:, None, None] ** 2
        taper /= np.sqrt(np.mean(taper**2))
        columns: list[np.ndarray] = []
        products = []

        def add(signals: np.ndarray) -> np.ndarray:
            first = sum(column.shape[-1] for column in columns)
            columns.append(signals)
            return first + np.arange(signals.shape[-1])

        for sampled, *sides in self._slices(group, adjoints):
            errors, activity = (rfft(side[rows] * taper, axis=0, norm="ortho") for side in sides)
            lean = self.leans[sampled]
            there = lean.slope != 0
            wanted, which = np.unique(lean.column[there], return_inverse=True)
            pairs = add(errors)[lean.row[there]], add(activity[..., wanted])[which]
            products.append((lean.entry[there], *pairs, lean.slope[there]))
            for entry, force, noise, (i, j) in self._noise_pairs(system, sampled, errors, activity, frequency):
                products.append((entry, add(force)[i], add(noise)[j], np.ones(len(entry))))
        self.products = Products(*map(np.concatenate, zip(*products)))
        values, count = np.concatenate(columns, -1), np.where(frequency % 0.5, 2.0, 1.0)
        return [Spectrum(frequency, values[:, k], weight * count) for k, weight in enumerate(weights)]

    def _slices(self, group: AdjointPass, adjoints: Adjoints) -> Iterator[tuple[bool, np.ndarray, np.ndarray]]:
        """Whether it is at the samples, the equations' errors, and [states, noises, inputs, time, 1]."""
        system, latents = group.system, group.system.latents
        arguments, noises = latents.arguments(), latents.model.dynamics.parts["noises"]
        values, on_latents, on_outputs = adjoints
        activity = np.concatenate([np.tensordot(values, arguments, (2, 1)), group.now], -1)
        sensed = slice(noises.stop - latents.observation.channels, noises.stop)
        activity[..., sensed] += np.tensordot(on_outputs, latents.observation.covariance, 1)
        yield True, on_outputs, activity
        for (share, weight), (rest, _) in zip(self.nodes, reversed(self.nodes)):
            errors, activity = np.zeros((*values.shape[:2], noises.start)), np.zeros(activity.shape)
            for length, rows in group.intervals():
                early, late = system.transition(0.0, length * share), system.transition(0.0, length * rest)
                matrix, noise, onward = early.matrix.copy(), early.noise.copy(), late.matrix
                # A white cause keeps its value until the next sample.
                matrix[latents.held, latents.held], noise[latents.held] = 1, 0
                error = np.tensordot(on_latents[rows], onward[:, latents.states], 1)
                now = np.tensordot(values[rows - 1], arguments @ matrix, (2, 1))
                now += np.tensordot(on_latents[rows], onward @ (noise @ (arguments @ noise).T), 1)
                now[..., : noises.start] += group.forced(rows, length, share)
                now[..., noises] += np.tensordot(error, system.white[latents.states] @ latents.white.T, 1)
                activity[rows] = np.concatenate([now, group.begin[rows] + share * group.rise[rows]], -1)
                errors[rows] = error * (weight * length * latents.tick)
            yield False, errors, activity

    def _noise_pairs(
        self, system: InvariantSystem, sampled: bool, errors: np.ndarray, activity: np.ndarray, frequency: np.ndarray
    ) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray, tuple[np.ndarray, np.ndarray]]]:
        """Entries, the errors on a variable's noise, that noise, and which of their channels pair up."""
        model, latents = system.latents.model, system.latents
        noises = model.dynamics.parts["noises"]
        felt = (system.observe if sampled else system.flow).latent[:, noises]
        for key, quantity in self.unknowns.quantities.items():
            entries = self.unknowns.spans[key].start + quantity.index
            for variable in (model.variables[name] for name in quantity.variables):
                span, own = model.dynamics.noises[variable.name], np.arange(variable.size)
                if not felt[:, span].any():
                    continue
                force, noise = np.tensordot(errors, felt[:, span], 1), activity[..., noises][..., span]
                if quantity.kind == "noise":
                    yield entries, force, noise, (own, own)
                elif quantity.kind == "lateral":
                    i, j = np.nonzero(np.triu(quantity.index >= 0))
                    scale = 1 / np.where(variable.noise > 0, variable.noise, np.inf)
                    covariance = variable.mixing @ variable.mixing.T
                    yield entries[i, j], np.tensordot(force, covariance * scale, 1), noise * scale, (i, j)
                else:
                    source = next(source for source in latents.sources if source.variable is variable)
                    tilt = _tilt(source, frequency, latents.tick, sampled)
                    yield np.full(variable.size, entries), force, noise * tilt[:, None, None], (own, own)


def _tilt(source: NoiseSource, frequency: np.ndarray, tick: float, sampled: bool) -> np.ndarray:
    """The slope of a noise's log amplitude spectrum in its log smoothness, with aliases if `sampled`."""
    chain, angle = source.form, 2j * np.pi * frequency[:, None, None]
    assert isinstance(chain, Chain)
    eye, floor = np.eye(chain.size), source.variable.floor**2 * (source.variable.role == "output")

    def log_power(stretch: float) -> np.ndarray:
        drift = chain.drift * tick / stretch
        if not sampled:
            return np.log((np.abs(np.linalg.solve(angle * eye - drift, chain.diffusion)[:, 0, 0]) ** 2) / stretch)
        return np.log(2 * np.linalg.inv(eye - exponential(drift) * np.exp(-angle))[:, 0, 0].real - 1 + floor + 1e-9)

    return (log_power(math.exp(1e-3)) - log_power(math.exp(-1e-3))) / 4e-3
