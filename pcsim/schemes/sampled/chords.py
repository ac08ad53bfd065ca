"""Slopes taken across the belief, for where the tangent at its mean would hide what the data say."""

from collections.abc import Callable
from contextlib import suppress

import numpy as np

from pcsim._kernels import narrow
from pcsim.discretisation.routes import Interval
from pcsim.discretisation.varying import Move, VaryingSystem
from pcsim.errors import NumericalError
from pcsim.schemes.flats import REACH, diagonals

_MISJUDGED = 3.0  # predicted s.d. by which the tangent must miss; chords for less cost time, and gain nothing on a song
_NEAR = 0.1  # of the fall in free energy that an aim offered; the tangent can find the rest


def across_flow(
    system: VaryingSystem, move: Move, latent: np.ndarray, root: np.ndarray, interval: Interval
) -> tuple[np.ndarray, np.ndarray]:
    """The matrix and noise of a `move` from `latent`, mended along each axis of `root` that its tangent misjudges.

    There the slope is the chord's, and the bend counts as noise.
    """
    states, arguments, size = system.latents.states, system.latents.arguments(), len(root)
    rays = np.vstack([REACH * root.T, diagonals(size) @ root.T])
    centre = np.concatenate([arguments @ latent, interval.start, system.weights])
    steps = np.pad(np.array([rays, -rays]) @ arguments.T, [(0, 0), (0, 0), (0, len(centre) - len(arguments))])
    rates, slopes = system.dynamics.flow.linearise(centre)
    spread = np.linalg.norm(np.hstack([move.matrix[states] @ root, move.noise[states]]), axis=1)
    with np.errstate(all="ignore"):
        missed = system.dynamics.flow(centre + steps) - rates - steps[..., : slopes.shape[1]] @ slopes.T
        bent = (np.abs(missed @ move.held[:, : len(rates)].T) > _MISJUDGED * spread).any((0, 2))
    if not bent.any():
        return move.matrix, move.noise
    bent[size:] &= ~bent[:size].any()  # diagonals are for the products that no axis shows
    matrix, bends, dual = move.matrix.copy(), np.zeros((size, len(rays))), np.linalg.pinv(root)
    for k in np.flatnonzero(bent):
        with suppress(NumericalError):  # that end of the belief lies outside an equation's domain
            up, down = (system.route(latent + side * rays[k], interval)[2][states] for side in (1, -1))
            bends[states, k] = ((up + down) / 2 - move.mean[states]) / (
                REACH if k < size else (len(rays) - size) ** 0.5
            )
            if k < size:
                matrix[states] += np.outer((up - down) / (2 * REACH) - move.matrix[states] @ root[:, k], dual[k])
    return matrix, np.hstack([move.noise, bends[:, bent]])


class Approach:
    """Leads a hold's units off a flat place in the outputs, by the chord to a point of lower free energy.

    A `place` is the move of the `support` from the `prior` latents, in units of its spread.
    """

    def __init__(
        self, system: VaryingSystem, support: np.ndarray, sample: tuple[np.ndarray, ...], root: np.ndarray
    ) -> None:
        """`sample` is its values, its [inputs, time] and the prior latents, whose covariance has this `root`."""
        (self._values, drive, self._prior), self.system, self.support = sample, system, support
        self._root = narrow(root[support])
        self._inverse, arguments = np.linalg.pinv(self._root), system.latents.arguments()
        self._centre = np.concatenate([arguments @ self._prior, drive, system.weights])
        self._steps = np.zeros((len(support), len(self._centre)))
        self._steps[:, : len(arguments)] = (arguments[:, support] @ self._root).T
        self._whiten = system.latents.observation.whitener(~np.isnan(self._values))

    def _outputs(self, places: np.ndarray) -> np.ndarray:
        return self.system.dynamics.observe(self._centre + places @ self._steps)

    def _errors(self, places: np.ndarray) -> np.ndarray:
        return np.concatenate([(self._outputs(places) - np.nan_to_num(self._values)) @ self._whiten.T, places], axis=-1)

    def _place(self, latent: np.ndarray) -> np.ndarray:
        return self._inverse @ (latent - self._prior)[self.support]

    def aim(self, latent: np.ndarray, slope: np.ndarray, search: Callable[..., np.ndarray | None]) -> bool:
        """Whether a `search` of `flats` finds such a point, from `latent` where the outputs have this `slope`."""
        here = self._place(latent)
        errors, slopes = self._errors(here), self._whiten @ slope[:, self.support] @ self._root
        move = search(lambda moves: self._errors(here + moves), errors, np.vstack([slopes, np.eye(len(here))]))
        if move is not None:
            self._aim = here + move
            self._enough = _NEAR * errors @ errors + (1 - _NEAR) * (self._errors(self._aim) ** 2).sum()
        return move is not None

    def chord(self, latent: np.ndarray, slope: np.ndarray) -> np.ndarray | None:
        """That `slope`, turned to pass through the aim. None once the units are near it."""
        here = self._place(latent)
        if (self._errors(here) ** 2).sum() <= self._enough:
            return None
        way, chord = self._aim - here, slope.copy()
        missed = self._outputs(self._aim) - self._outputs(here) - slope[:, self.support] @ self._root @ way
        chord[:, self.support] += np.outer(missed, way @ self._inverse / (way @ way))
        return chord
