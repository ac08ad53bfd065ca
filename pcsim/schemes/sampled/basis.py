"""The map between the whitened latents that rules work with, and the error units of linked noises.

Such a noise is σ root z, with z whitened and `root` a dense root of (I - Γ)⁻¹. Its units instead hold u = T z
and pass on M u, where M = I + cΓ is their links. With T = M⁻¹ root the noise is σ M u, so no other synapse
crosses its channels. All channels follow the same chain, so u moves as z does. M is the symmetric root to first
order in Γ, and the gains carry the rest. Sensory error units pass on (I - cΓ) times their innovations.
"""

from typing import NamedTuple

import numpy as np

from pcsim.discretisation.latents import Latents, per_channel
from pcsim.model.quantities import Variable
from pcsim.schemes.links import Blocks, candidates, mixed


class Links(NamedTuple):
    """The (unit, unit) synapses of one variable."""

    weights: np.ndarray
    pattern: np.ndarray


class Basis:
    """For a model without lateral links, every method returns its argument.

    Attributes:
        links: by linked variable.
        noises: by variable, (channel, error unit), the weights from its error units to its prediction units.
        relays: by state whose white noise is linked, (latent, error unit), how what they share corrects the latents.
        sensory: the outputs whose links join their sensory error units.
        support: the latents that the outputs depend on. It has all of a linked noise's channels, or none.
    """

    def __init__(self, latents: Latents) -> None:
        model, dynamics = latents.model, latents.model.dynamics
        self.links: dict[str, Links] = {}
        self.noises = {s.variable.name: per_channel(s.mixing, np.eye(1, s.form.size)) for s in latents.sources}
        self.relays: dict[str, np.ndarray] = {}
        self._to_units: Blocks = []
        self._white: Blocks = []
        self._routes: Blocks = []
        self._senses: Blocks = []
        self._white_size = latents.white.shape[1]

        felt = latents.arguments()[dynamics.felt].any(0)
        for variable, form, _, span in latents.sources:
            if variable.lateral:
                self._to_units.append((span, self._link(variable, form.size, 1.0)[0]))
                felt[span][:: form.size] = felt[span].any()
        self.support = np.flatnonzero(felt)
        self._from_units = [(span, np.linalg.inv(turn)) for span, turn in self._to_units]
        self._slopes = [(span, back.T) for span, back in self._from_units]
        within = ((slice(*np.searchsorted(self.support, [span.start, span.stop])), by) for span, by in self._slopes)
        self._supported = [(span, by) for span, by in within if span.stop > span.start]

        for name, span in latents.white_spans.items():
            if model.variables[name].lateral:
                turn, passed = self._link(model.variables[name], 1, latents.tick**0.5)
                self.relays[name] = np.zeros((latents.size, len(turn)))
                self.relays[name][latents.states][dynamics.states[name]] = self.noises[name]
                self._white.append((span, turn))
                self._routes.append((span, self.relays[name] @ passed))
        self.sensory = [v.name for v in model.having("output") if v.lateral and v.name not in self.links]
        for name in self.sensory:
            variable = model.variables[name]
            self.links[name] = Links(-_halved(variable), candidates(variable))
            self._senses.append((dynamics.observed[name], np.eye(variable.size) + self.links[name].weights))
        self._unshare = [(span, np.linalg.inv(passed)) for span, passed in self._senses]

    def _link(self, variable: Variable, orders: int, scale: float) -> tuple[np.ndarray, np.ndarray]:
        """Note the synapses of a noise whose units have this many `orders`. Returns T and M."""
        mixing, noise = variable.mixing, variable.noise
        live, head = mixing.any(0), np.diag(np.arange(orders) == 0)
        among = np.ix_(live, live)
        root = mixing / np.where(noise > 0, noise, 1)[:, None] + np.diag(noise == 0)
        weights = _halved(variable)[among]
        self.links[variable.name] = Links(per_channel(weights, head), per_channel(candidates(variable)[among], head))
        self.noises[variable.name] = per_channel(scale * np.diag(noise)[:, live], head[:1])
        passed = np.eye(len(weights)) + weights
        return np.linalg.solve(passed, root[among]), passed

    def matrices(self) -> dict[str, np.ndarray]:
        """By projection, the (target, source) weights of the noises and their links."""
        noises = {f"{name}.noise": weights for name, weights in self.noises.items()}
        return noises | {f"{name}.lateral": links.weights for name, links in self.links.items()}

    def latents(self, units: np.ndarray) -> np.ndarray:
        """The latents (..., latent) that these values of the units stand for."""
        return mixed(units.T, self._from_units).T

    def units(self, latents: np.ndarray) -> np.ndarray:
        """A copy of these latents (..., [latents, any]), as values of the units."""
        return mixed(latents.T, self._to_units).T.copy()

    def slopes(self, slopes: np.ndarray) -> np.ndarray:
        """Slopes (row, latent) in the latents, as slopes in the units."""
        return mixed(slopes.T, self._slopes).T

    def prior_errors(self, units: np.ndarray) -> np.ndarray:
        """The latents' prior errors (support,), from the values of the prior error units."""
        return mixed(units, [(span, np.linalg.inv(by)) for span, by in self._supported])

    def explained(self, slopes: np.ndarray) -> np.ndarray:
        """The "explained" weights (channel, support), for these slopes in the latents."""
        return mixed(slopes.take(self.support, 1).T, self._supported).T

    def gain(self, gain: np.ndarray) -> np.ndarray:
        """The "gain" weights. Rows are latents, read-outs, white errors and prior errors; columns, innovations.

        What reaches the states through linked white error units is taken out of their own rows.
        """
        if not self.links:
            return gain
        gain = mixed(gain, self._to_units).copy()
        white, prior = self._last_rows(gain)
        white[:], prior[:] = mixed(white, self._white), mixed(prior, self._supported)
        for span, route in self._routes:
            gain[: len(route)] -= route @ white[span]
        return mixed(gain.T, self._unshare).T

    def direct(self, weights: np.ndarray) -> np.ndarray:
        """How far a unit of each innovation corrects each unit, through the senses' links and these "gain" weights."""
        return mixed(weights.T, self._senses).T

    def overall(self, direct: np.ndarray) -> np.ndarray:
        """The same, with what `relays` add."""
        gain = direct.copy() if self.relays else direct
        for span, route in self._routes:
            gain[: len(route)] += route @ self._last_rows(direct)[0][span]
        return gain

    def _last_rows(self, gain: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Views of the rows of the white errors, and of the prior errors."""
        prior = len(gain) - len(self.support)
        return gain[prior - self._white_size : prior], gain[prior:]


def _halved(variable: Variable) -> np.ndarray:
    """cΓ, with c a half, or less if need be to keep the eigenvalues of I ± cΓ between ½ and 1½."""
    assert variable.lateral
    links = variable.lateral.value
    return links / (2 * max(1.0, np.abs(np.linalg.eigvalsh(links)).max()))
