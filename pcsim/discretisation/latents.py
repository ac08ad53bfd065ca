"""The latent vector that makes a model Markov: the numbers that realise its noises, then its states."""

import copy
from typing import NamedTuple

import numpy as np

from pcsim.data.trial import Trial
from pcsim.errors import ModelError
from pcsim.model.model import Model
from pcsim.model.noise import Bumps, Chain, Held, gaussian_chain, matern_chain
from pcsim.model.observation import Observation
from pcsim.model.quantities import Variable, check_dense_channels
from pcsim.model.spectral import SPECTRAL, spectral_chain
from pcsim.support import limits

_SHARED_FLOOR = 1e-6  # the sensor's share of a white output noise that others also feel; 0 could not be whitened


class NoiseSource(NamedTuple):
    """One variable's noise: `mixing` times independent channels, each a `form` laid end to end in `span`."""

    variable: Variable
    form: Bumps | Chain | Held
    mixing: np.ndarray
    span: slice

    @property
    def channels(self) -> int:
        return self.mixing.shape[1]


class Clock:
    """Sample times in ticks of the usual interval. Rounding error is removed, so equal steps are equal."""

    def __init__(self, time: np.ndarray) -> None:
        gaps = np.diff(time)
        if len(gaps) and gaps.min() == gaps.max():
            self.tick, self.ticks = float(gaps[0]), np.arange(len(time), dtype=float)
            self.lengths = np.minimum(self.ticks, 1)
            return
        self.tick = float(np.partition(gaps, len(gaps) // 2)[len(gaps) // 2]) if len(gaps) else 1.0
        lengths = gaps / self.tick
        whole = np.rint(lengths)
        slack = 1e-7 + 4 * np.spacing(max(abs(time[0]), abs(time[-1]))) / self.tick
        regular = (np.abs(lengths - whole) <= slack * whole) & (whole > 0)
        if len(gaps):
            self.tick = float(gaps[regular].sum() / whole[regular].sum())
        self.lengths = np.concatenate([[0.0], np.where(regular, whole, gaps / self.tick)])
        self.ticks = np.cumsum(self.lengths)

    def part(self, rows: slice) -> "Clock":
        """These rows, in the same ticks. No time passes before the first."""
        part = copy.copy(self)
        part.lengths, part.ticks = self.lengths[rows].copy(), self.ticks[rows]
        part.lengths[0] = 0
        return part

    def onward(self, row: int, length: float) -> "Clock":
        """That row, and a new one `length` ticks after it."""
        onward = copy.copy(self)
        onward.lengths = np.array([0.0, length])
        onward.ticks = self.ticks[row] + onward.lengths
        return onward


class Latents:
    """Where each noise and state lies, and how the noises enter the equations.

    Gaussian-kernel noise is exact with `order=None`, and otherwise a chain with that many derivatives.

    Attributes:
        white: (noise channel, source), the white noise on the states, per square root of time.
        observation: the white noise on each sample.
    """

    def __init__(self, model: Model, tick: float, order: int | None) -> None:
        self.model, self.tick = model, tick
        dynamics = model.dynamics
        noises = dynamics.parts["noises"]
        self.noise_channels = noises.stop - noises.start
        check_dense_channels(dynamics.channels)
        outputs = sum(variable.size for variable in model.having("output"))
        sensor = np.zeros((outputs, outputs))
        self.white_spans: dict[str, slice] = {}
        white = [np.zeros((self.noise_channels, 0))]
        felt = set().union(*dynamics.parents.values())
        forms: list[tuple[Variable, Bumps | Chain | Held, np.ndarray]] = []
        for variable in model.having("state", "cause", "output"):
            mixing = variable.mixing
            if variable.role == "output":
                share = variable.floor if variable.smoothness else _SHARED_FLOOR if variable.name in felt else 1
                rows = dynamics.observed[variable.name]
                sensor[rows, rows] = share * mixing
            mixing = np.ascontiguousarray(mixing[:, mixing.any(0)])
            if not mixing.size:
                continue
            if variable.smoothness:
                forms.append((variable, _smooth_form(variable, tick, order), mixing))
            elif variable.role == "state":
                first = sum(block.shape[1] for block in white)
                self.white_spans[variable.name] = slice(first, first + mixing.shape[1])
                white.append(np.zeros((self.noise_channels, mixing.shape[1])))
                white[-1][dynamics.noises[variable.name]] = mixing
            elif variable.role == "cause" or variable.name in felt:
                forms.append((variable, Held(), mixing))
        self.white, self.observation = np.hstack(white), Observation(sensor)
        self.sources: list[NoiseSource] = []
        end = 0
        for variable, form, mixing in sorted(forms, key=lambda item: not isinstance(item[1], Bumps)):
            self.sources.append(NoiseSource(variable, form, mixing, slice(end, end + form.size * mixing.shape[1])))
            end = self.sources[-1].span.stop
        self.size = end + dynamics.parts["states"].stop
        self.states = slice(end, self.size)
        if self.size > limits.LATENTS:
            raise ModelError(
                f"its states and smooth noises take {self.size:,} latent numbers, past the limit of "
                f'{limits.LATENTS:,}. Use white noise or kernel = "matern32" on the largest variables.'
            )
        self.bumps = [(s, s.form) for s in self.sources if isinstance(s.form, Bumps)]
        self.held = np.array(
            [k for s in self.sources if isinstance(s.form, Held) for k in range(s.span.start, s.span.stop)], int
        )
        self._held_inputs = np.array([v.hold for v in model.having("input") for _ in range(v.size)] + [False])

    def arguments(self, ticks: float = 0.0) -> np.ndarray:
        """The matrix from the latent vector to [states, noises], the first arguments of the dynamics."""
        states = self.states.stop - self.states.start
        matrix = np.zeros((states + self.noise_channels, self.size))
        matrix[:states, self.states] = np.eye(states)
        for variable, form, mixing, span in self.sources:
            head = np.eye(1, form.size)
            if isinstance(form, Bumps):
                head = form.heights(np.array([ticks]), form.newest(ticks), form.size)
            matrix[states:][self.model.dynamics.noises[variable.name], span] = per_channel(mixing, head)
        return matrix

    def noise_flow(self) -> tuple[np.ndarray, np.ndarray]:
        """The drift (latent, latent) and diffusion (latent, source) of the chains."""
        drift, diffusion = np.zeros((self.size, self.size)), [np.zeros((self.size, 0))]
        for source in self.sources:
            if isinstance(source.form, Chain):
                each = np.eye(source.channels)
                drift[source.span, source.span] = per_channel(each, source.form.drift)
                diffusion.append(np.zeros((self.size, source.channels)))
                diffusion[-1][source.span] = per_channel(each, source.form.diffusion)
        return drift, np.hstack(diffusion)

    def fastest_chain(self) -> float:
        """The largest size of any chain's poles, per unit of time; 0 if there is no chain."""
        drifts = [source.form.drift for source in self.sources if isinstance(source.form, Chain)]
        return max((np.abs(np.linalg.eigvals(drift)).max() for drift in drifts), default=0.0)

    def drives(self, trial: Trial) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """[inputs, time] at each sample, and at the start and end of the interval that leads to it."""
        now = np.column_stack([trial.inputs, trial.time])
        start = np.concatenate([now[:1], now[:-1]])
        return now, start, np.where(self._held_inputs, start, now)

    def given_start(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The mean, root and flat directions at the first sample; states with no `start_sd` are diffuse."""
        mean, sd, diffuse = np.zeros(self.size), np.ones(self.size), np.zeros(self.size, bool)
        for state in self.model.having("state"):
            span = self.model.dynamics.states[state.name]
            mean[self.states][span] = 0 if state.start is None else state.start
            sd[self.states][span] = 0 if state.start_sd is None else state.start_sd
            diffuse[self.states][span] = state.start_sd is None
        return mean, np.diag(sd), np.ascontiguousarray(np.eye(self.size)[:, diffuse])


def per_channel(mixing: np.ndarray, block: np.ndarray) -> np.ndarray:
    """The Kronecker product: `block` for each pair of channels, scaled by `mixing`."""
    both = mixing[:, None, :, None] * block[:, None, :]
    return both.reshape(len(mixing) * len(block), mixing.shape[1] * block.shape[1])


def _smooth_form(variable: Variable, tick: float, order: int | None) -> Bumps | Chain:
    if variable.kernel == SPECTRAL:
        return Bumps(variable.smoothness, tick) if order is None else spectral_chain(variable.smoothness, order)
    if variable.kernel != "gaussian":
        return matern_chain(variable.smoothness, variable.kernel)
    return Bumps(variable.smoothness, tick) if order is None else gaussian_chain(variable.smoothness, order)
